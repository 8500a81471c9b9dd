"""Values as JSON text, with every digit of their numbers."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dataraft_core.definition.types import is_list, is_number
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import whole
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


def json_objects(table: pa.Table, date_format: str | None) -> NDArray[np.uint8]:
    """Spell each row as one line of JSON."""
    members = _members(table.column_names, map(whole, table.columns), date_format)
    return text_bytes(joined("{", *members, "}\n"))


def json_texts(values: pa.Array, date_format: str | None = None) -> pa.Array:
    """Spell each value as JSON. Nulls stay null. NaN and infinity, which JSON lacks, become strings."""
    return joined(*_parts(values, date_format))


def _members(names: Sequence[str], columns: Iterable[pa.Array], date_format: str | None) -> list[Any]:
    parts: list[Any] = []
    for number, (name, values) in enumerate(zip(names, columns, strict=True)):
        parts.append(f"{',' if number else ''}{_quote(name)}:")
        if values.null_count:
            parts.append(json_texts(values, date_format).fill_null("null"))
        else:
            parts += _parts(values, date_format)
    return parts


def _parts(values: pa.Array, date_format: str | None) -> list[Any]:
    """Return what is joined to spell the values. Each join copies them, so a row's parts are joined at once."""
    kind = values.type
    if pa.types.is_struct(kind):
        members = _members(kind.names, values.flatten(), date_format)
        return [pc.if_else(values.is_valid(), joined("{", *members, "}"), None)]
    if is_list(kind):
        offsets = np.concatenate([[0], np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy())])
        items = json_texts(values.flatten(), date_format).fill_null("null")
        lists = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=values.is_null())
        return ["[", pc.binary_join(lists, ","), "]"]
    text = as_text(values, date_format)
    if pa.types.is_floating(kind):
        return _float_parts(values, text)
    if is_number(kind) or pa.types.is_boolean(kind):
        return [text]
    return ['"', _escaped(text), '"']


def _float_parts(values: pa.Array, text: pa.Array) -> list[Any]:
    # A whole float keeps its point, or a reader with no contract would take it for an integer.
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    parts = [text, pc.if_else(is_whole, ".0", "")]
    if pc.all(finite := pc.is_finite(values)).as_py() is False:
        mark = pc.if_else(finite, "", '"')
        return [mark, *parts, mark]
    return parts


def _escaped(text: pa.Array) -> pa.Array:
    codes = text_bytes(text)
    marks = ["\\", '"', *map(chr, np.unique(codes[codes < ord(" ")]))]
    for mark in marks:
        if (codes == ord(mark)).any():
            text = pc.replace_substring(text, mark, _quote(mark)[1:-1])
    return text


def clock_parts(values: pa.Array) -> tuple[pa.Array, str]:
    """Spell times with a space before the hour, and return what follows each. Arrow is slow to spell a zone."""
    if values.type.tz == "UTC":
        return values.cast(pa.timestamp(values.type.unit)).cast(pa.string()), "Z"
    return values.cast(pa.string()), ""


def as_text(values: pa.Array, date_format: str | None = None) -> pa.Array:
    """Spell values so that they read back exactly: times as ISO 8601, and lists and structs as JSON."""
    if pa.types.is_nested(values.type):
        return json_texts(values, date_format)
    if date_format and pa.types.is_date(values.type):
        text = pc.strftime(values, date_format)
        if not read_text(text, values.type, Notation(date_format=date_format))[0].equals(values):
            raise UnfitError("some dates would read back as other dates. Give date_format a four-digit year.")
        return text
    if pa.types.is_timestamp(values.type):
        text, zone = clock_parts(values)
        return joined(pc.replace_substring(text, " ", "T"), zone)
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        raise UnfitError("a binary column holds bytes that are not text. Write it to Parquet or a lake.") from None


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


def joined(*parts: Any) -> pa.Array:
    """Join arrays of text and constants, value by value. A null in any makes a null."""
    merged: list[Any] = []
    for is_constant, run in itertools.groupby(parts, lambda part: isinstance(part, str)):
        found = list(run)
        merged += ["".join(found)] if is_constant else found
    return merged[0] if len(merged) == 1 else pc.binary_join_element_wise(*merged, "")
