"""The standard's logical and physical types, to and from a contract's."""

import re
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from dataraft_core.adapters.odcs.standard import filled
from dataraft_core.definition.sql import quote
from dataraft_core.definition.types import type_name
from dataraft_core.errors import DefinitionError

# A contract's type: its logical type, its format, and the physical types that mean it. The first is exported.
_SCALARS = {
    "string": ("string", None, "varchar"),
    "binary": ("string", None, "blob, bytea, bytes, binary, varbinary"),
    "bool": ("boolean", None, "boolean, bool"),
    "int8": ("integer", "i8", "tinyint"),
    "int16": ("integer", "i16", "smallint, int2, smallserial"),
    "int32": ("integer", "i32", "integer, int, int4, serial"),
    "int64": ("integer", "i64", "bigint, int8, int64, long, bigserial"),
    "float32": ("number", "f32", "real, float4"),
    "float64": ("number", "f64", "double, float8, float64, float, double precision"),
    "date": ("date", None, "date"),
    "timestamp": ("timestamp", None, "timestamp, timestamp_ntz, datetime, datetime2, timestamp without time zone"),
    "timestamptz": ("timestamp", None, "timestamp_tz, timestamptz, timestamp_ltz, timestamp with time zone"),
}
_PHYSICAL = {physical: name for name, (_, _, known) in _SCALARS.items() for physical in known.split(", ")}
_EXPORTED = {"float32": "float"}
"""datacontract-cli knows no `real`. Beside its format, `float` is just as clear."""
_FORMATS = {form: name for name, (_, form, _) in _SCALARS.items() if form}
_FORMATS |= {"u8": "int16", "u16": "int32", "u32": "int64", "u64": "decimal(20,0)"}
_FORMATS |= dict.fromkeys(("i128", "u128"), "decimal(38,0)")
# A logical type: the type that it means by default, and the kinds of physical type that can make it more exact.
_LOGICAL = {
    "string": ("string", ("binary",)),
    "time": ("string", ()),
    "boolean": ("bool", ()),
    "integer": ("int64", ("int", "decimal")),
    "number": ("float64", ("int", "decimal", "float")),
    "date": ("date", ("timestamp",)),
    "timestamp": ("timestamp", ("timestamp",)),
}
_DECIMAL = re.compile(r"(?:decimal|numeric|number)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)")
_SIZED_TEXT = re.compile(r"(?:n?varchar2?|n?char|character(?: varying)?)\s*[(\[](\d{1,18})[)\]]", re.IGNORECASE)


def column_name(element: Mapping[str, Any]) -> str:
    """Return the name that a property has in the data."""
    return element.get("physicalName") or element["name"]


def imported_type(element: Mapping[str, Any]) -> str:
    """Return the contract's type for a property. Raises a `DefinitionError` if there is none."""
    logical, options = element.get("logicalType"), element.get("logicalTypeOptions", {})
    if "items" in element:
        return f"list<{imported_type(element['items'])}>"
    if members := element.get("properties"):
        return f"struct<{', '.join(f'{quote(column_name(field))}: {imported_type(field)}' for field in members)}>"
    if logical == "vector":
        return "list<float64>" if options.get("elementType") == "float64" else "list<float32>"
    physical = physical_type(element.get("physicalType", "").strip().lower())
    if logical is None and physical:
        return physical
    if logical is None:
        raise DefinitionError("has no logicalType")
    if logical not in _LOGICAL:
        lacks = {"array": "is an array without items", "object": "is an object without properties"}
        raise DefinitionError(lacks.get(logical, "is a map, which no column can be"))
    if logical in ("integer", "number") and "format" in options:
        return _FORMATS[options["format"]]
    if logical == "timestamp" and "timezone" in options:
        return "timestamptz" if options["timezone"] else "timestamp"
    usual, refinements = _LOGICAL[logical]
    if physical and physical.startswith(refinements):
        return physical
    return usual


def physical_length(element: Mapping[str, Any]) -> int | None:
    """Return the n of varchar(n)."""
    match = _SIZED_TEXT.fullmatch(element.get("physicalType", "").strip())
    return int(match[1]) if match else None


def exported_type(arrow: pa.DataType, has_timestamps: bool) -> dict[str, Any]:
    """Return the keys of a property that say its type. Version 3.0 calls a timestamp a date."""
    if pa.types.is_list(arrow):
        return {"logicalType": "array", "items": exported_type(arrow.value_type, has_timestamps)}
    if pa.types.is_struct(arrow):
        members = [{"name": field.name, **exported_type(field.type, has_timestamps)} for field in arrow]
        return {"logicalType": "object", "properties": members}
    name = type_name(arrow)
    if pa.types.is_decimal(arrow):
        return {"logicalType": "number", "physicalType": name}
    logical, form, physical = _SCALARS[name]
    options = filled(format=form)
    if logical == "timestamp" and has_timestamps:
        options["timezone"] = name == "timestamptz"
    elif logical == "timestamp":
        logical = "date"
    physical = _EXPORTED.get(name, physical.partition(",")[0])
    return filled(logicalType=logical, physicalType=physical, logicalTypeOptions=options)


def physical_type(text: str) -> str | None:
    """Return the contract's type for that of a database, in lower case, if it has a clear one."""
    if match := _DECIMAL.fullmatch(text):
        return f"decimal({match[1]},{match[2] or 0})"
    return _PHYSICAL.get(re.sub(r"\s*[(\[][\d\s,]+[)\]]", "", text))
