"""Reading flat JSON objects with Arrow, which is far faster than Python, wherever it is sure to read them exactly."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pajson

from dataraft_core.adapters.batch import Expected

_EXTREME = r":\s*-?[\d.]+[eE][+-]?\d{3}|[\d.]{90}"
"""A number that a float might hold as zero, or that is too long to be read as text."""


def schema_for(sample: Sequence[Mapping[str, Any]], expected: Expected) -> pa.Schema | None:
    """Return the types to read, given some first rows in which numbers are bytes. None unless all are declared."""
    numbers = {key for row in sample for key, value in row.items() if type(value) is bytes}
    keys = dict.fromkeys(key for row in sample for key in row)
    if not keys or not keys.keys() <= expected.keys():
        return None
    texts = {key for row in sample for key, value in row.items() if type(value) is str} - numbers
    return pa.schema([(key, pa.string() if key in texts else _json_type(expected[key])) for key in keys])


def read_objects(data: bytes, schema: pa.Schema) -> pa.Table | None:
    """Read objects that only white space separates. Returns None if one is not of the schema, or may be misread."""
    try:
        table = pajson.read_json(
            pa.BufferReader(data),
            pajson.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pajson.ParseOptions(schema, newlines_in_values=True, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except pa.ArrowInvalid:
        return None
    sizes = [pc.abs(values) for values in table.columns if values.type == pa.float64()]
    if not all(pc.all(pc.less(values, 2.0**53), min_count=0).as_py() for values in sizes):
        return None
    decimals = [field.name for field in schema if pa.types.is_decimal(field.type)]
    if (sizes or decimals) and pc.match_substring_regex(data, _doubtful(decimals)).as_py():
        return None
    return table


def _doubtful(decimals: Collection[str]) -> str:
    """Return a pattern for extreme numbers, and for a decimal in quotes, whose notation is yet to be settled."""
    keys = {json.dumps(key, ensure_ascii=escaped) for key in decimals for escaped in (True, False)}
    return "|".join([_EXTREME, *(rf'(?i:{re.escape(key)})\s*:\s*"' for key in sorted(keys))])


def _json_type(declared: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(declared):
        return pa.int64()
    if pa.types.is_floating(declared):
        return pa.float64()
    # Arrow spells a decimal with more than six zeros after its point with an exponent.
    if pa.types.is_decimal(declared) and declared.scale <= 6:
        return pa.decimal128(38, declared.scale)
    return declared if declared == pa.bool_() else pa.string()
