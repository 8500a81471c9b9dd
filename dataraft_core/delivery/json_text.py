"""Values as JSON text, with every digit of their numbers."""

import json
from collections.abc import Iterator, Sequence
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
    """Spell a parsed value as JSON again. A number comes as the bytes that spelled it."""
    if type(value) is bytes:
        return value.decode()
    if type(value) is bool:
        return str(value).lower()
    if isinstance(value, dict):
        return "{" + ",".join(f"{_quote(key)}:{json_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(json_value, value)) + "]"
    return _quote(value)


def json_objects(table: pa.Table, date_format: str | None) -> bytes:
    """Spell each row as one line of JSON."""
    rows = pa.StructArray.from_arrays(list(map(whole, table.columns)), table.column_names)
    return text_bytes(_joined(json_texts(rows, date_format), "\n")).tobytes()


def json_texts(values: pa.Array, date_format: str | None = None) -> pa.Array:
    """Spell each value as JSON. Nulls stay null. NaN and infinity, which JSON lacks, become strings."""
    kind = values.type
    if pa.types.is_struct(kind):
        members, comma = [], ""
        for name, child in zip(kind.names, values.flatten(), strict=True):
            members += [f"{comma}{_quote(name)}:", json_texts(child, date_format).fill_null("null")]
            comma = ","
        return pc.if_else(values.is_valid(), _joined("{", *members, "}"), None)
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
    """Spell values so that they read back exactly: times as ISO 8601, and lists and structs as JSON."""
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


def needs_spelling(kind: pa.DataType, date_format: str | None) -> bool:
    """Whether values of this type can only be written through `as_text`, which may refuse some of them."""
    return pa.types.is_nested(kind) or kind == pa.binary() or bool(date_format and pa.types.is_date(kind))


def refuse_unspellable(delivery: Delivery, date_format: str | None) -> None:
    """Raise if `as_text` would, for any value."""
    doubtful = [field.name for field in delivery.schema if needs_spelling(field.type, date_format)]
    for _, values in arrays_of(delivery, doubtful):
        as_text(values, date_format)


def arrays_of(delivery: Delivery, names: Sequence[str]) -> Iterator[tuple[str, pa.Array]]:
    """Yield the name and the values of each of these columns, batch by batch. With no names, nothing is read."""
    if names:
        for table in delivery.tables(names):
            yield from zip(names, map(whole, table.columns), strict=True)


def _joined(*texts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*texts, "")
