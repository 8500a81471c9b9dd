"""Which Arrow type stands for which of PostgreSQL's, and how each is fetched."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.adapters.database.session import StoredColumn
from dataraft_core.definition.sql import quote
from dataraft_core.definition.types import SCALARS, type_name
from dataraft_core.delivery.delivery import Delivery

_TYPES = {
    "string": "text",
    "bool": "boolean",
    "int8": "smallint",
    "int16": "smallint",
    "int32": "integer",
    "int64": "bigint",
    "float32": "real",
    "float64": "double precision",
    "date": "date",
    "timestamp": "timestamp without time zone",
    "timestamptz": "timestamp with time zone",
    "binary": "bytea",
}
_EXACT = {declared: SCALARS[name] for name, declared in _TYPES.items()}
_LISTS = ("string", "bool", "int16", "int32", "int64", "float32", "float64", "date", "timestamp", "timestamptz")


def declared_type(arrow: pa.DataType) -> str | None:
    """Return the type of a new column for these values, if there is one."""
    if pa.types.is_decimal(arrow):
        return f"numeric({arrow.precision},{arrow.scale})"
    if pa.types.is_list(arrow) and type_name(arrow.value_type) in _LISTS:
        return f"{declared_type(arrow.value_type)}[]"
    return "jsonb" if pa.types.is_nested(arrow) else _TYPES.get(type_name(arrow))


def exact_type(declared: str) -> pa.DataType | None:
    """Return the type whose values a column keeps exactly, if there is one."""
    if declared.endswith("[]"):
        item = exact_type(declared[:-2])
        return pa.list_(item) if item and type_name(item) in _LISTS else None
    if declared.startswith("character varying"):
        return pa.string()
    if declared == "numeric":
        return pa.decimal256(76, 38)
    if (match := re.fullmatch(r"numeric\((\d+),(\d+)\)", declared)) and int(match[2]) <= int(match[1]) <= 38:
        return pa.decimal128(int(match[1]), int(match[2]))
    return _EXACT.get(declared.replace("(6)", ""))


def nearest_type(declared: str) -> pa.DataType:
    """Return the type that an inexact column reads back as: text, unless it is a number or a time."""
    if declared.endswith("[]"):
        item = nearest_type(declared[:-2])
        if type_name(item) not in _LISTS:
            item = pa.string()
        return pa.list_(item)
    return exact_type(declared) or exact_type(re.sub(r"\(.*\)", "", declared)) or pa.string()


def fetched(column: StoredColumn) -> str:
    """Return what selects a column: as text, unless ADBC reads it exactly."""
    name, declared = quote(column.name), re.sub(r"\(.*\)", "", column.declared)
    if declared.endswith("[]"):
        return f"to_json({name})::text AS {name}"
    return name if declared in _EXACT else f"{name}::text AS {name}"


def widest_decimal(delivery: Delivery, name: str) -> pa.DataType:
    """Choose the type for numbers that declare no scale: that of the one with the most digits after its point."""

    def scale(_: int, table: pa.Table) -> int:
        return pc.max(pc.binary_length(pc.replace_substring_regex(table[name], r"^[^.]*\.?", ""))).as_py() or 0

    return pa.decimal128(38, min(38, max(delivery.map(scale, [name]), default=0)))
