"""Exact conversion between Arrow types. A cell either keeps its value or is reported as invalid."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.types import has_usual_text, is_list, is_number, is_text, storable, type_name
from dataraft_core.delivery.pieces import Loader, Mask, Piece, as_mask, whole
from dataraft_core.delivery.spelling import ConversionError, Notation, read_value
from dataraft_core.delivery.text import Converted, read_each, read_text
from dataraft_core.delivery.usual_text import usual_text
from dataraft_core.errors import choices

_UNDECLARED = Notation()
_POINT = Notation(decimal=".")


def convert(column: pa.Array | pa.ChunkedArray, target: pa.DataType, notation: Notation = _UNDECLARED) -> Converted:
    values = whole(column)
    source = values.type
    if source == target:
        return values, None
    if values.null_count == len(values):
        return pa.nulls(len(values), target), None
    if pa.types.is_dictionary(source):
        return convert(values.dictionary_decode(), target, notation)
    if isinstance(source, pa.JsonType) or (source == pa.uuid() and target == pa.binary()):
        return convert(values.storage, target, notation)
    if has_usual_text(source):
        if target == pa.string():
            return usual_text(values), None
        return pa.nulls(len(values), target), as_mask(values.is_valid())
    if is_list(source) and pa.types.is_list(target):
        return _list(values, target, notation)
    if pa.types.is_struct(source) and pa.types.is_struct(target) and sorted(source.names) == sorted(target.names):
        return _struct(values, target, notation)
    if storable(source) in (pa.string(), pa.binary()):
        return _bytes(values.cast(storable(source)), target, notation)
    if is_number(source):
        return _number(values, target)
    if _is_moment(source) and _is_moment(target) and _is_zoned(source) == _is_zoned(target):
        return _round_trip(values, target)
    if pa.types.is_date(source) and target == pa.string():
        return values.cast(target), None
    return pa.nulls(len(values), target), as_mask(values.is_valid())


def lossless(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether every value converts, so that there is nothing to check."""
    if pa.types.is_signed_integer(source) and pa.types.is_signed_integer(target):
        return source.bit_width <= target.bit_width
    return source in (target, pa.null()) or (storable(source) == target and target in (pa.string(), pa.binary()))


def conversion_problems(column: pa.ChunkedArray, invalid: Mask, target: pa.DataType, notation: Notation) -> list[str]:
    """Give the reasons that the first few invalid cells did not convert. They never hold a value."""
    if pa.types.is_timestamp(column.type) and column.type.unit == "ns" and storable(column.type) == target:
        return ["finer than a microsecond. Round its nanoseconds in a transform"]
    if pa.types.is_nested(target):
        keys = {key for value in column.filter(invalid)[:8].to_pylist() for key in _other_keys(value, target)}
        if keys:
            return [f"its objects have keys that the type lacks: {choices(sorted(keys))}"]
    if not is_text(column.type) or not _is_spelled(target):
        return [f"not exactly a value of type {type_name(target)}"]
    reasons = []
    for text in column.filter(invalid)[:8].to_pylist():
        try:
            read_value(text, target, notation)
        except ConversionError as error:
            reasons.append(str(error))
    return reasons


def _other_keys(value: object, target: pa.DataType) -> Iterator[str]:
    """Yield the keys of a nested value, or of its JSON text, that a type has no field for."""
    if isinstance(value, str) and pa.types.is_nested(target):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, list) and pa.types.is_list(target):
        for item in value:
            yield from _other_keys(item, target.value_type)
    if isinstance(value, dict) and pa.types.is_struct(target):
        for key, item in value.items():
            if key in target.names:
                yield from (f"{key}.{inner}" for inner in _other_keys(item, target.field(key).type))
            else:
                yield key[:60]


@dataclass(frozen=True, eq=False)
class ConvertedPiece:
    """Another piece, converted to `schema` each time it is loaded. Columns that it lacks are null."""

    piece: Piece
    source: pa.Schema
    schema: pa.Schema

    @property
    def rows(self) -> int:
        return self.piece.rows

    @property
    def size(self) -> int:
        return self.piece.size

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        present = [name for name in columns if self.source.get_field_index(name) >= 0]
        for rows, load in self.piece.loaders(present, encoded):
            yield rows, functools.partial(self._load, load, rows, columns, encoded)

    def _load(self, load: Loader, rows: int, columns: Sequence[str], encoded: bool) -> pa.Table:
        table = load()
        if not columns:
            return table
        present = dict(zip(table.column_names, table.columns, strict=True))

        def converted(name: str) -> pa.Array:
            target = self.schema.field(name).type
            if name not in present:
                return pa.nulls(rows, target)
            source = present[name].type
            if encoded and pa.types.is_dictionary(source) and storable(source) == target == pa.string():
                return present[name]
            return convert(present[name], target)[0]

        return pa.table([converted(name) for name in columns], names=columns)


def _bytes(values: pa.Array, target: pa.DataType, notation: Notation) -> Converted:
    if target in (values.type, pa.binary()):
        return values.cast(target), None
    if values.type == pa.binary():
        try:
            text, invalid = values.cast(pa.string()), None
        except pa.ArrowInvalid:
            text, invalid = read_each(values, bytes.decode, pa.string())
        converted, more = convert(text, target, notation)
        return _nulled(converted, invalid, more)
    if _is_spelled(target):
        return read_text(values, target, notation)
    if pa.types.is_nested(target):
        return read_each(values, lambda text: _from_json(text, target, notation), target)
    return pa.nulls(len(values), target), as_mask(values.is_valid())


def _number(values: pa.Array, target: pa.DataType) -> Converted:
    if values.type == pa.float16():
        values = values.cast(pa.float32())
    if not pa.types.is_floating(target):
        values = nan_as_null(values)
    if pa.types.is_decimal(values.type) or pa.types.is_decimal(target):
        if is_number(target):
            return _by_digits(values, target)
    elif is_number(target) or pa.types.is_boolean(target):
        return _round_trip(values, target)
    elif pa.types.is_integer(values.type) and target == pa.string():
        return values.cast(target), None
    return pa.nulls(len(values), target), as_mask(values.is_valid())


def _by_digits(values: pa.Array, target: pa.DataType) -> Converted:
    """Convert to or from a decimal. A float stands for the digits that it prints as, so 0.1 is exactly 0.10."""
    if not pa.types.is_floating(values.type) and not pa.types.is_floating(target):
        with contextlib.suppress(pa.ArrowInvalid):
            converted = values.cast(target)
            converted.validate(full=True)
            return converted, None
    if pa.types.is_integer(target):
        return read_each(values, lambda number: read_value(f"{number:f}", target, _POINT), target)
    converted, invalid = read_text(values.cast(pa.string()), target, _POINT)
    if pa.types.is_floating(target):
        back, _ = read_text(converted.cast(pa.string()), values.type, _POINT)
        invalid = ~as_mask(pc.equal(back, values)) & as_mask(values.is_valid())
    return _nulled(converted, invalid)


def _round_trip(values: pa.Array, target: pa.DataType) -> Converted:
    converted = values.cast(target, safe=False)
    invalid = as_mask(pc.not_equal(converted.cast(values.type, safe=False), values))
    if pa.types.is_floating(values.type):
        invalid = invalid & ~as_mask(pc.is_nan(values))
    # Wrapping and saturating casts come back unchanged too, so the ranges are checked apart.
    for held, other in ((values, target), (converted, values.type)):
        if pa.types.is_integer(other) and is_number(held.type):
            limits, numbers = np.iinfo(other.to_pandas_dtype()), held.fill_null(0).to_numpy()
            invalid = invalid | (numbers < limits.min) | (numbers >= limits.max + 1)
    return _nulled(converted, invalid)


def _list(values: pa.Array, target: pa.DataType, notation: Notation) -> Converted:
    items, invalid_items = convert(values.flatten(), target.value_type, notation)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    invalid = np.zeros(len(values), bool)
    if invalid_items is not None:
        invalid[np.repeat(np.arange(len(values)), lengths)[invalid_items]] = True
    return _nulled(pa.ListArray.from_arrays(offsets, items, target, mask=values.is_null()), invalid)


def _struct(values: pa.Array, target: pa.DataType, notation: Notation) -> Converted:
    children = dict(zip(values.type.names, values.flatten(), strict=True))
    converted = [convert(children[field.name], field.type, notation) for field in target]
    built = pa.StructArray.from_arrays([child for child, _ in converted], fields=list(target), mask=values.is_null())
    return _nulled(built, *(invalid for _, invalid in converted))


def _from_json(text: str, target: pa.DataType, notation: Notation) -> Any:
    """Read a list or struct that a text file holds as JSON."""
    if not text.strip():
        return None

    def typed(value: Any, arrow: pa.DataType) -> Any:
        if value is None or (isinstance(value, str) and arrow in (pa.string(), pa.binary())):
            return value
        if isinstance(value, list) and pa.types.is_list(arrow):
            return [typed(item, arrow.value_type) for item in value]
        if isinstance(value, dict) and pa.types.is_struct(arrow) and set(value) <= set(arrow.names):
            return {field.name: typed(value.get(field.name), field.type) for field in arrow}
        if isinstance(value, str | bool) and _is_spelled(arrow):
            return read_value(str(value), arrow, Notation(".", notation.date_format))
        raise ConversionError

    return typed(json.loads(text, parse_int=str, parse_float=str, parse_constant=str), target)


def nan_as_null(values: Any) -> Any:
    if not pa.types.is_floating(values.type) or not pc.any(nans := pc.is_nan(values)).as_py():
        return values
    return pc.if_else(nans, None, values)


def _nulled(values: pa.Array, *masks: Mask | None) -> Converted:
    """Put nulls where any of the masks marks a cell as invalid."""
    invalid = np.zeros(len(values), bool)
    for mask in masks:
        if mask is not None:
            invalid |= mask
    if not invalid.any():
        return values, None
    return values.take(pa.array(np.arange(len(values)), mask=invalid)), invalid


def _is_moment(arrow: pa.DataType) -> bool:
    return pa.types.is_date(arrow) or pa.types.is_timestamp(arrow)


def _is_zoned(arrow: pa.DataType) -> bool:
    return pa.types.is_timestamp(arrow) and arrow.tz is not None


def _is_spelled(arrow: pa.DataType) -> bool:
    return is_number(arrow) or _is_moment(arrow) or pa.types.is_boolean(arrow)
