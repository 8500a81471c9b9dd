"""Finding the fields of a struct in Thrift's compact protocol, in which Parquet writes its footer and page headers.

Arrow cannot take a field out of either, and Thrift's own package reads them too slowly for a file of many pages.
Bytes that are no such struct raise `ValueError` or `IndexError`.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)

Kept = Mapping[int, "Kept | Callable[[int], int] | None"]
"""The ids of a struct's fields. Each has those of its own structs, what becomes of its integer, or None if it stays."""


class Struct(NamedTuple):
    """What was wanted of a struct."""

    integers: dict[int, int]
    structs: dict[int, "Struct"]
    span: range
    """Where it lies, with the mark before it."""


def read(data: bytes, position: int, depth: int, mark_at: int = 0) -> Struct:
    """Read the integers of the struct at a position, and its own structs so many levels down, by their ids."""
    integers, structs = {}, {}
    number = 0
    while data[position]:
        number, kind, start = _field(data, position, number)
        if kind == _STRUCT and depth:
            structs[number] = read(data, start, depth - 1, position)
            position = structs[number].span.stop
        elif kind == _STRUCT:
            end = _end_of(data, start, kind)
            structs[number] = Struct({}, {}, range(position, end))
            position = end
        elif kind == _I32:
            integers[number], position = _integer(data, start)
        else:
            position = _end_of(data, start, kind)
    return Struct(integers, structs, range(mark_at, position + 1))


def only(data: bytes, position: int, kept: Kept) -> tuple[bytes, int]:
    """Return the struct at a position with only some of its fields, whose ids are below 16, and where it ended."""
    written = bytearray()
    number = previous = 0
    while data[position]:
        number, kind, start = _field(data, position, number)
        if number not in kept:
            position = _end_of(data, start, kind)
            continue
        if number <= previous:
            raise ValueError("The fields are out of order.")
        written.append((number - previous) << 4 | kind)
        previous = number
        inner = kept[number]
        if inner is None:
            position = _end_of(data, start, kind)
            written += data[start:position]
        elif callable(inner):
            value, position = _integer(data, start)
            written += _encoded(inner(value))
        elif kind == _STRUCT:
            item, position = only(data, start, inner)
            written += item
        else:
            count, position = _list_start(data, start)
            written += data[start:position]
            for _ in range(count):
                item, position = only(data, position, inner)
                written += item
    return bytes(written) + b"\0", position + 1


def _field(data: bytes, position: int, previous: int) -> tuple[int, int, int]:
    """Return the id and the kind of the field at a position, and where its value begins."""
    mark = data[position]
    if mark >> 4:
        return previous + (mark >> 4), mark & 15, position + 1
    number, start = _integer(data, position + 1)
    return number, mark & 15, start


def _integer(data: bytes, position: int) -> tuple[int, int]:
    """Read a signed integer, and return it with where it ends."""
    value, end = _varint(data, position)
    return (value >> 1) ^ -(value & 1), end


def _encoded(value: int) -> bytes:
    """Write a signed integer."""
    rest = (value << 1) ^ (value >> 63)
    written = bytearray()
    while rest > 127:
        written.append(rest & 127 | 128)
        rest >>= 7
    written.append(rest)
    return bytes(written)


def _end_of(data: bytes, position: int, kind: int) -> int:
    """Return where a value of some kind ends."""
    if _I16 <= kind <= _I64:
        while data[position] & 128:
            position += 1
        return position + 1
    if kind == _STRUCT:
        while mark := data[position]:
            position += 1
            if not mark >> 4:
                position = _varint(data, position)[1]
            position = _end_of(data, position, mark & 15)
        return position + 1
    if kind == _BINARY:
        length, position = _varint(data, position)
        return position + length
    if kind in (_TRUE, _FALSE):
        return position
    if kind in (_BYTE, _DOUBLE):
        return position + (1 if kind == _BYTE else 8)
    if kind not in (_LIST, _SET):
        raise ValueError("Parquet has no value of this kind.")
    item_kind = data[position] & 15
    count, position = _list_start(data, position)
    if item_kind in (_TRUE, _FALSE):
        return position + count
    for _ in range(count):
        position = _end_of(data, position, item_kind)
    return position


def _list_start(data: bytes, position: int) -> tuple[int, int]:
    """Return the length of a list, and where its first item is."""
    count = data[position] >> 4
    if count < 15:
        return count, position + 1
    count, position = _varint(data, position + 1)
    if count > len(data):
        raise ValueError("The list is longer than its bytes.")
    return count, position


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """Read an unsigned integer, and return it with where it ends."""
    if data[position] < 128:
        return data[position], position + 1
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
    raise ValueError("The integer is too long.")
