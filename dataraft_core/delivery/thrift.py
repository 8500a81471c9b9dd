"""Finding the fields of a struct in Thrift's compact protocol, in which Parquet writes its footer and page headers.

Arrow cannot take a field out of either, and Thrift's own package reads them too slowly for a file of many pages.
Bytes that are no such struct raise `ValueError` or `IndexError`.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)

Kept = Mapping[int, "Kept | Callable[[int], int] | None"]
"""The ids of a struct's fields. Each has those of its own structs, what becomes of its integer, or None if it stays."""


class Field(NamedTuple):
    kind: int
    header: int
    """Where its id and kind are."""
    start: int
    """Where its value begins."""
    end: int


def fields(data: bytes, position: int) -> tuple[dict[int, Field], int]:
    """Return the fields of the struct at a position by their ids, and where it ends."""
    found = {}
    number = 0
    while mark := data[position]:
        start = position + 1
        if mark >> 4:
            number += mark >> 4
        else:
            number = integer(data, start)
            start = _varint(data, start)[1]
        end = _end_of(data, start, mark & 15)
        found[number] = Field(mark & 15, position, start, end)
        position = end
    return found, position + 1


def integer(data: bytes, position: int) -> int:
    """Read a signed integer."""
    value = _varint(data, position)[0]
    return (value >> 1) ^ -(value & 1)


def only(data: bytes, position: int, kept: Kept) -> tuple[bytes, int]:
    """Return the struct at a position with only some of its fields, whose ids are below 16, and where it ended."""
    found, end = fields(data, position)
    written = bytearray()
    previous = 0
    for number in sorted(kept.keys() & found.keys()):
        field, inner = found[number], kept[number]
        written.append((number - previous) << 4 | field.kind)
        previous = number
        if inner is None:
            written += data[field.start : field.end]
        elif callable(inner):
            written += _encoded(inner(integer(data, field.start)))
        elif field.kind == _STRUCT:
            written += only(data, field.start, inner)[0]
        else:
            count, position = _list_start(data, field.start)
            written += data[field.start : position]
            for _ in range(count):
                item, position = only(data, position, inner)
                written += item
    return bytes(written) + b"\0", end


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
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, position
    raise ValueError("The integer is too long.")
