"""The headers of the pages in a Parquet file, which Arrow does not show.

A header that is not as the format has it raises `ValueError`, `IndexError` or `KeyError`.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.delivery import thrift

MALFORMED = (ValueError, IndexError, KeyError, RecursionError)
_HEADER_BYTES = (1 << 9, 1 << 20)
"""So much is read for a header: the second amount if the first was too little."""

# The ids are those of parquet.thrift.
_UNPACKED_SIZE, _STORED_SIZE, _DICTIONARY = 2, 3, 7
_VALUES = 1
_DATA_PAGES = {5: (2, 5), 8: (4, 8)}
"""For the field of each version of a data page's header, the ids of its encoding and its statistics."""
_BY_DICTIONARY = (2, 8)


class Page(NamedTuple):
    is_dictionary: bool
    uses_dictionary: bool
    values: int
    unpacked_size: int
    statistics: range
    """Where in the file its statistics lie. They are the last field of their struct, so they can be cut out."""


def columns_in(metadata: pq.FileMetaData, number: int) -> list[pq.ColumnChunkMetaData]:
    """Return what a footer says of each column in one row group."""
    group = metadata.row_group(number)
    return [group.column(index) for index in range(group.num_columns)]


def span_of(chunk: pq.ColumnChunkMetaData) -> range:
    """Return where the pages of one column in one row group lie."""
    start = min(offset for offset in (chunk.dictionary_page_offset, chunk.data_page_offset) if offset)
    return range(start, start + chunk.total_compressed_size)


def pages_in(file: pa.NativeFile, span: range) -> Iterator[Page]:
    """Yield the pages that fill a span of a file."""
    position = span.start
    while position < span.stop:
        header, fields, length = _header_at(file, position)
        yield _page(header, fields, position)
        size = thrift.integer(header, fields[_STORED_SIZE].start)
        if size < 0:
            raise ValueError
        position += length + size
    if position != span.stop:
        raise ValueError


def read_at(file: pa.NativeFile, position: int, size: int) -> bytes:
    file.seek(position)
    return file.read(size)


def _header_at(file: pa.NativeFile, position: int) -> tuple[bytes, dict[int, thrift.Field], int]:
    for size in _HEADER_BYTES:
        header = read_at(file, position, size)
        with contextlib.suppress(IndexError):
            return header, *thrift.fields(header, 0)
    raise ValueError


def _page(header: bytes, fields: dict[int, thrift.Field], position: int) -> Page:
    (kind,) = fields.keys() & {_DICTIONARY, *_DATA_PAGES}
    inner = thrift.fields(header, fields[kind].start)[0]
    values = thrift.integer(header, inner[_VALUES].start)
    size = thrift.integer(header, fields[_UNPACKED_SIZE].start)
    if kind == _DICTIONARY:
        return Page(True, False, values, size, range(0))
    encoding_id, statistics_id = _DATA_PAGES[kind]
    uses_dictionary = thrift.integer(header, inner[encoding_id].start) in _BY_DICTIONARY
    statistics = inner.get(statistics_id)
    if statistics is None:
        return Page(False, uses_dictionary, values, size, range(0))
    if statistics.end + 1 != fields[kind].end:
        raise ValueError
    return Page(False, uses_dictionary, values, size, range(position + statistics.header, position + statistics.end))
