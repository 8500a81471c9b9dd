"""Values and patterns, as the standard writes them and as the gate needs them."""

import contextlib
import re
from typing import Any

import pyarrow as pa

from dataraft_core.definition.contract import Column
from dataraft_core.definition.sql import literal
from dataraft_core.errors import DefinitionError

_ANYTHING = "(?s:.*)"


def anchored(pattern: str) -> str:
    """Anchor a column's pattern, which must match all of a value. The standard's may match anywhere in one."""
    return f"^(?:{pattern})$"


def whole(pattern: str) -> str:
    """Return the pattern that matches a whole value exactly when the standard's `pattern` is found in it."""
    Column("string", pattern=pattern)
    inner = pattern.removeprefix("^(?:").removesuffix(")$")
    if anchored(inner) == pattern:
        # In `^(?:a)|(?:b)$` the outer brackets are no pair, and what they enclose is no pattern.
        with contextlib.suppress(DefinitionError):
            Column("string", pattern=inner)
            return inner
    if re.fullmatch(r"\^[^|?*{][^|]*(?<!\\)\$", pattern):
        return pattern
    return f"{_ANYTHING}(?:{pattern}){_ANYTHING}"


def declared(column: Column, value: Any) -> Any:
    """Read a value from the document as one for this column, since unquoted YAML makes a number of the text `1`."""
    if column.type in ("string", "binary") and isinstance(value, int | float):
        return str(value).lower()
    return str(value) if isinstance(value, str) else value


def constant(column: Column, value: Any) -> str:
    """Spell a value of the column's type in SQL. DuckDB reads quoted text as the type that it is compared with."""
    value = declared(column, value)
    spelled = Column(column.type, allowed=[value]).promises["allowed"][0]
    if pa.types.is_integer(column.arrow_type):
        return spelled
    return f"encode({literal(spelled)})" if column.type == "binary" else literal(spelled)
