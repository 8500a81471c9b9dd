"""SQL as it is shown to people: without the constants that may be secrets, such as the salt of a hash."""

import re

import sqlglot
from sqlglot import TokenType

MASK = "'***'"
_HASHING = re.compile(r"\b(md5\w*|sha\d*|hash)\s*\(", re.IGNORECASE)
_CONSTANTS = (
    TokenType.STRING,
    TokenType.NUMBER,
    TokenType.HEREDOC_STRING,
    TokenType.BYTE_STRING,
    TokenType.HEX_STRING,
    TokenType.RAW_STRING,
)


def masked(text: str, everywhere: bool = False) -> str:
    """Return SQL with a mask for each constant that goes into a hash or, with `everywhere`, for every one."""
    if not everywhere and not _HASHING.search(text):
        return text
    try:
        tokens = sqlglot.tokenize(text, dialect="duckdb")
    except sqlglot.errors.TokenError:
        # A quote is never closed, so no one can tell where the constants are.
        return text.partition("'")[0] + MASK
    parts = []
    end = 0
    # For each bracket that is open, whether it is that of a hash function.
    hashing: list[bool] = []
    previous = ""
    for token in tokens:
        if token.token_type == TokenType.L_PAREN:
            hashing.append(bool(_HASHING.match(f"{previous}(")))
        elif token.token_type == TokenType.R_PAREN and hashing:
            hashing.pop()
        elif token.token_type in _CONSTANTS and (everywhere or any(hashing)):
            parts += [text[end : token.start], MASK]
            end = token.end + 1
        previous = token.text
    return "".join([*parts, text[end:]])
