"""Exact conversion between Arrow types. A cell either keeps its value or is reported as a misfit."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.types import is_list, is_number, storable, type_name
from dataraft_core.delivery.pieces import Loader, Mask, Piece, as_mask, whole
from dataraft_core.delivery.spelling import ConversionError, Notation, read_value
from dataraft_core.delivery.text import read_text

Converted = tuple[pa.Array, Mask | None]
"""The values, with nulls in place of misfits, and where the misfits are, if there are any."""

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
    if source == pa.uuid() and target == pa.string():
        return _each(values, str, target)
    if isinstance(source, pa.JsonType) or (source == pa.uuid() and target == pa.binary()):
        return convert(values.storage, target, notation)
    if is_list(source) and pa.types.is_list(target):
        return _list(values, target, notation)
    if pa.types.is_struct(source) and pa.types.is_struct(target) and sorted(source.names) == sorted(target.names):
        return _struct(values, target, notation)
    if storable(source) in (pa.string(), pa.binary()):
        return _bytes(values.cast(storable(source)), target, notation)
    if is_number(source):
        return _number(values.cast(pa.float32()) if source == pa.float16() else values, target)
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


def conversion_problem(value: Any, target: pa.DataType, notation: Notation) -> str:
    """The reason that a value did not convert. It never holds the value."""
    if isinstance(value, str) and _is_spelled(target):
        try:
            read_value(value, target, notation)
        except ConversionError as error:
            return str(error)
    return f"not exactly a value of type {type_name(target)}"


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
        present = dict(zip(table.column_names, table.columns, strict=True))

        def converted(name: str) -> pa.Array:
            target = self.schema.field(name).type
            if name not in present:
                return pa.nulls(rows, target)
            stays = (
                encoded
                and pa.types.is_dictionary(present[name].type)
                and storable(present[name].type) == target == pa.string()
            )
            return present[name] if stays else convert(present[name], target)[0]

        return pa.table([converted(name) for name in columns], names=columns) if columns else table


def _bytes(values: pa.Array, target: pa.DataType, notation: Notation) -> Converted:
    if target in (values.type, pa.binary()):
        return values.cast(target), None
    if values.type == pa.binary():
        try:
            text, misfits = values.cast(pa.string()), None
        except pa.ArrowInvalid:
            text, misfits = _each(values, bytes.decode, pa.string())
        converted, more = convert(text, target, notation)
        return converted, _either(misfits, more)
    if _is_spelled(target):
        return read_text(values, target, notation)
    if pa.types.is_nested(target):
        return _each(values, lambda text: _from_json(text, target, notation), target)
    return pa.nulls(len(values), target), as_mask(values.is_valid())


def _number(values: pa.Array, target: pa.DataType) -> Converted:
    source = values.type
    if pa.types.is_floating(source) and not pa.types.is_floating(target):
        values = nan_as_null(values)
    if pa.types.is_decimal(source) or pa.types.is_decimal(target):
        if not is_number(target):
            return pa.nulls(len(values), target), as_mask(values.is_valid())
        return _by_digits(values, target)
    if pa.types.is_integer(source) and target == pa.string():
        return values.cast(target), None
    if is_number(target) or pa.types.is_boolean(target):
        return _round_trip(values, target)
    return pa.nulls(len(values), target), as_mask(values.is_valid())


def _by_digits(values: pa.Array, target: pa.DataType) -> Converted:
    """To or from a decimal. A float stands for the digits that it prints as, so 0.1 is exactly 0.10."""
    if not pa.types.is_floating(values.type) and not pa.types.is_floating(target):
        with contextlib.suppress(pa.ArrowInvalid):
            converted = values.cast(target)
            converted.validate(full=True)
            return converted, None
    if pa.types.is_integer(target):
        return _each(values, lambda number: read_value(f"{number:f}", target, _POINT), target)
    converted, misfits = read_text(values.cast(pa.string()), target, _POINT)
    if pa.types.is_floating(target):
        back, _ = read_text(converted.cast(pa.string()), values.type, _POINT)
        misfits = _either(misfits, ~as_mask(pc.equal(back, values)) & as_mask(values.is_valid()))
    return _nulled(converted, misfits)


def _round_trip(values: pa.Array, target: pa.DataType) -> Converted:
    converted = values.cast(target, safe=False)
    misfits = as_mask(pc.not_equal(converted.cast(values.type, safe=False), values))
    if pa.types.is_floating(values.type):
        misfits = misfits & ~as_mask(pc.is_nan(values))
    # Wrapping and saturating casts come back unchanged too, so the ranges are checked apart.
    for held, other in ((values, target), (converted, values.type)):
        if pa.types.is_integer(other) and is_number(held.type):
            limits, numbers = np.iinfo(other.to_pandas_dtype()), held.fill_null(0).to_numpy()
            misfits = misfits | (numbers < limits.min) | (numbers >= limits.max + 1)
    return _nulled(converted, misfits)


def _list(values: pa.Array, target: pa.DataType, notation: Notation) -> Converted:
    items, item_misfits = convert(values.flatten(), target.value_type, notation)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    misfits = np.zeros(len(values), bool)
    if item_misfits is not None:
        misfits[np.repeat(np.arange(len(values)), lengths)[item_misfits]] = True
    return _nulled(pa.ListArray.from_arrays(offsets, items, target, mask=values.is_null()), misfits)


def _struct(values: pa.Array, target: pa.DataType, notation: Notation) -> Converted:
    children = dict(zip(values.type.names, values.flatten(), strict=True))
    converted = [convert(children[field.name], field.type, notation) for field in target]
    built = pa.StructArray.from_arrays([child for child, _ in converted], fields=list(target), mask=values.is_null())
    return _nulled(built, functools.reduce(_either, (misfits for _, misfits in converted), None))


def _from_json(text: str, target: pa.DataType, notation: Notation) -> Any:
    """A list or struct that a text file holds as JSON."""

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

    return typed(json.loads(text, parse_int=str, parse_float=str, parse_constant=str), target) if text.strip() else None


def _each(values: pa.Array, read: Callable[[Any], Any], target: pa.DataType) -> Converted:
    converted, misfits = [None] * len(values), np.zeros(len(values), bool)
    for index, value in enumerate(values.to_pylist()):
        try:
            converted[index] = None if value is None else read(value)
        except (ValueError, RecursionError):
            misfits[index] = True
    return _nulled(pa.array(converted, target), misfits)


def nan_as_null(values: Any) -> Any:
    if not pa.types.is_floating(values.type) or not pc.any(nans := pc.is_nan(values)).as_py():
        return values
    return pc.if_else(nans, None, values)


def _nulled(values: pa.Array, misfits: Mask | None) -> Converted:
    if misfits is None or not misfits.any():
        return values, None
    return values.take(pa.array(np.arange(len(values)), mask=misfits)), misfits


def _either(first: Mask | None, second: Mask | None) -> Mask | None:
    return first if second is None else second if first is None else first | second


def _is_moment(arrow: pa.DataType) -> bool:
    return pa.types.is_date(arrow) or pa.types.is_timestamp(arrow)


def _is_zoned(arrow: pa.DataType) -> bool:
    return pa.types.is_timestamp(arrow) and arrow.tz is not None


def _is_spelled(arrow: pa.DataType) -> bool:
    return is_number(arrow) or _is_moment(arrow) or pa.types.is_boolean(arrow)
