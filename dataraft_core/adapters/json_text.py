"""Values as JSON text, with every digit of their numbers."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.types import is_list, is_number
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import as_mask, whole
from dataraft_core.delivery.spelling import Notation
from dataraft_core.delivery.text import read_text, text_bytes
from dataraft_core.errors import UnfitError

_quote = json.JSONEncoder(ensure_ascii=False).encode


def json_value(value: Any) -> str:
    """A parsed value as JSON again, where a number is the bytes that spelled it."""
    if type(value) is bytes:
        return value.decode()
    if type(value) is bool:
        return "true" if value else "false"
    if isinstance(value, dict):
        return "{" + ",".join(f"{_quote(key)}:{json_value(item)}" for key, item in value.items()) + "}"
    return "[" + ",".join(map(json_value, value)) + "]" if isinstance(value, list) else _quote(value)


def json_objects(table: pa.Table, date_format: str | None) -> bytes:
    """One line for each row."""
    rows = pa.StructArray.from_arrays(list(map(whole, table.columns)), table.column_names)
    return text_bytes(_joined(json_texts(rows, date_format), "\n")).tobytes()


def json_texts(values: pa.Array, date_format: str | None = None) -> pa.Array:
    """Each value as JSON. Nulls stay null. NaN and infinity, which JSON lacks, become strings."""
    kind = values.type
    if pa.types.is_struct(kind):
        parts: list[Any] = []
        for name, child in zip(kind.names, values.flatten(), strict=True):
            parts += [f"{',' if parts else ''}{_quote(name)}:", json_texts(child, date_format).fill_null("null")]
        return pc.if_else(values.is_valid(), _joined("{", *parts, "}"), None)
    if is_list(kind):
        offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy())])
        items = json_texts(values.flatten(), date_format).fill_null("null")
        lists = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=values.is_null())
        return _joined("[", pc.binary_join(lists, ","), "]")
    text = as_text(values, date_format)
    if pa.types.is_floating(kind):
        # A whole float keeps its point, or a reader with no contract would take it for an integer.
        pointed = pc.if_else(pc.match_substring_regex(text, "[.e]"), text, _joined(text, ".0"))
        return pc.if_else(pc.is_finite(values), pointed, _joined('"', text, '"'))
    if is_number(kind) or pa.types.is_boolean(kind):
        return text
    quoted, special = _joined('"', text, '"'), as_mask(pc.match_substring_regex(text, r'["\\\x00-\x1f]'))
    escaped = pa.array(map(_quote, text.filter(special).to_pylist()), pa.string())
    return pc.replace_with_mask(quoted, special, escaped)


def as_text(values: pa.Array, date_format: str | None = None) -> pa.Array:
    """Values in a spelling that reads back exactly: ISO 8601 for times, and JSON for lists and structs."""
    if pa.types.is_nested(values.type):
        return json_texts(values, date_format)
    if date_format and pa.types.is_date(values.type):
        text = pc.strftime(values, date_format)
        if not read_text(text, values.type, Notation(date_format=date_format))[0].equals(values):
            raise UnfitError("some dates would read back as other dates. Give date_format a four-digit year.")
        return text
    try:
        text = values.cast(pa.string())
    except pa.ArrowInvalid:
        raise UnfitError("a binary column holds bytes that are not text. Write it to Parquet or a lake.") from None
    return pc.replace_substring(text, " ", "T") if pa.types.is_timestamp(values.type) else text


def refuse_unspellable(delivery: Delivery, date_format: str | None) -> None:
    """Raise if `as_text` would, for any value."""
    doubtful = [
        field.name
        for field in delivery.schema
        if pa.types.is_nested(field.type) or field.type == pa.binary() or (date_format and pa.types.is_date(field.type))
    ]
    for table in delivery.tables(doubtful) if doubtful else ():
        for values in table.columns:
            as_text(whole(values), date_format)


def _joined(*parts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
