"""The headers of the pages in a Parquet file, which Arrow does not show.

A header that is not as the format has it raises `ValueError`, `IndexError` or `KeyError`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.delivery import thrift

MALFORMED = (ValueError, IndexError, KeyError, RecursionError)
_USUAL_HEADER = 1 << 9
_LARGEST_HEADER = 1 << 20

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
        header = _header_at(file, position)
        yield _page(header, position)
        size = header.integers[_STORED_SIZE]
        if size < 0:
            raise ValueError
        position += header.span.stop + size
    if position != span.stop:
        raise ValueError


def _header_at(file: pa.NativeFile, position: int) -> thrift.Struct:
    try:
        return thrift.read(file.read_at(_USUAL_HEADER, position), 0, depth=1)
    except IndexError:
        return thrift.read(file.read_at(_LARGEST_HEADER, position), 0, depth=1)


def _page(header: thrift.Struct, position: int) -> Page:
    ((kind, inner),) = header.structs.items()
    values = inner.integers[_VALUES]
    size = header.integers[_UNPACKED_SIZE]
    if kind == _DICTIONARY:
        return Page(True, False, values, size, range(0))
    encoding_id, statistics_id = _DATA_PAGES[kind]
    uses_dictionary = inner.integers[encoding_id] in _BY_DICTIONARY
    if statistics_id not in inner.structs:
        return Page(False, uses_dictionary, values, size, range(0))
    statistics = inner.structs[statistics_id].span
    if statistics.stop + 1 != inner.span.stop:
        raise ValueError
    return Page(False, uses_dictionary, values, size, range(position + statistics.start, position + statistics.stop))
