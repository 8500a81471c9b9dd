"""What a cell or a line looks like. It only ever raises a doubt, or informs `init`: no run reads by it."""

import re
from collections.abc import Sequence

from dataraft_core.delivery.spelling import CURRENCY

_VALUE = re.compile(
    rf"[-+(\u2212]?(?:{CURRENCY})? ?-?[.,]?\d[\d.,' \u00a0]*(?:[eE][-+]?\d+)? ?(?:{CURRENCY}|%)?[-)]?"
    r"|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:[T ].*)?|\d\d?[- ]?[A-Za-z]{3,9}[- ]?\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4}"
    r"|\d\d?:\d\d.*|(?i:true|false)"
)
_MISSING = re.compile(r"(?i)#?n/?a|nan|null|none|\\N|[-.:x\u2013\u2026]*")
_TOTAL_WORD = (
    r"(?:(?:grand|sub|overall)[ -]?)?(?:total[se]?|totaal|totaux|sum|summ[ae]|gesamt\w*|insgesamt|razem)\b"
    r"|合計|合计|总计|итого|всего"
)
_TOTAL = re.compile(rf"(?i)\W*(?:{_TOTAL_WORD})|.* total\W*$")
_BARE_TOTAL = re.compile(rf"(?i)\W*(?:{_TOTAL_WORD})\W*")
_NOTE = re.compile(
    r"(?i)[*©]|[_=]{3}|\W*(?:(?:data )?sources?|(?:foot)?notes?|quelle|generated|exported|copyright)\b[^:]*:"
)


def is_value(cell: str) -> bool:
    """Return whether it looks like a number, a date, a time or a truth value."""
    return len(cell) < 60 and _VALUE.fullmatch(cell.strip()) is not None


def is_word(cell: str) -> bool:
    """Return whether it is text that stands neither for a value nor for a missing one."""
    return not is_value(cell) and not _MISSING.fullmatch(cell.strip())


def is_total(cell: str) -> bool:
    return len(cell) < 100 and _TOTAL.match(cell) is not None


def is_bare_total(cell: str) -> bool:
    """Return whether it is a word for a total and nothing else, unlike the name `Total Recall`."""
    return len(cell) < 100 and _BARE_TOTAL.fullmatch(cell) is not None


def is_note(cell: str) -> bool:
    """Return whether it begins as a source line or a footnote does."""
    return _NOTE.match(cell[:200].strip()) is not None


def filled(cells: Sequence[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def holds_values(cells: Sequence[str]) -> bool:
    """Return whether a column's cells are numbers or dates, with no word among them."""
    return any(map(is_value, cells)) and not any(map(is_word, cells))
