"""A sender's Parquet file with its rows, and without all else that it says.

Readers believe a file's statistics, indexes and bloom filters, and skip rows by them. The gate has checked only the
rows, so only their pages are copied. That takes far less time than to encode them again.
"""

import bisect
import hashlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.delivery import thrift
from dataraft_core.delivery.dictionaries import has_unused_values, is_encoded
from dataraft_core.delivery.pages import MALFORMED, Page, columns_in, pages_in, read_at, span_of
from dataraft_core.storage.blob import SMALL, Blob
from dataraft_core.storage.scratch import Scratch

MAGIC = b"PAR1"
_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class _Chunk:
    """The pages of one column in one row group."""

    group: int
    column: pq.ColumnChunkMetaData
    span: range
    pages: list[Page]


class _Cuts:
    """What is left out of a file: the statistics of each page, by which DuckDB skips it, and all that is no page."""

    def __init__(self, chunks: list[_Chunk], size: int) -> None:
        """Raises `ValueError` if two chunks overlap."""
        self.spans: list[range] = []
        end = len(MAGIC)
        for chunk in sorted(chunks, key=lambda chunk: chunk.span.start):
            if chunk.span.start < end or chunk.span.stop > size:
                raise ValueError
            self.spans.append(range(end, chunk.span.start))
            self.spans += [page.statistics for page in chunk.pages if page.statistics]
            end = chunk.span.stop
        self.spans.append(range(end, size))
        self._totals = list(itertools.accumulate(map(len, self.spans), initial=0))

    def moved(self, position: int) -> int:
        """Return where in the copy a position of the file comes to lie."""
        return position - self._totals[bisect.bisect_right(self.spans, position, key=lambda span: span.stop)]


def without_claims(blob: Blob, scratch: Scratch) -> Blob | None:
    """Return a copy that has only the rows, or None if they must be encoded again."""
    with blob.open() as file:
        reader = pq.ParquetFile(file)
        metadata = reader.metadata
        try:
            chunks = _chunks(file, metadata)
            cuts = _Cuts(chunks, file.size())
            footer = _footer(footer_of(file), chunks, cuts)
        except MALFORMED:
            return None
        ending = footer + len(footer).to_bytes(4, "little") + MAGIC
        if not _reads_the_same(ending, reader) or any(_may_hide_values(file, metadata, chunk) for chunk in chunks):
            return None
        return _written(_blocks(file, cuts, ending), file.size(), scratch)


def footer_of(file: pa.NativeFile) -> bytes:
    """Return a file's footer, without the length and the mark that follow it."""
    end = file.size() - 8
    length = int.from_bytes(read_at(file, end, 4), "little")
    return read_at(file, end - length, length)


def _reads_the_same(ending: bytes, original: pq.ParquetFile) -> bool:
    """Return whether a new footer gives the rows that were checked. Arrow keeps some types in the metadata."""
    metadata = pq.read_metadata(pa.BufferReader(MAGIC + ending))
    rows = sum(metadata.row_group(number).num_rows for number in range(metadata.num_row_groups))
    return rows == metadata.num_rows and _types(metadata.schema.to_arrow_schema()) == _types(original.schema_arrow)


def _types(schema: pa.Schema) -> list[str]:
    """Name the types, whatever form Arrow gives text and lists in memory."""
    return [str(arrow).replace("large_", "").replace("_view", "") for arrow in schema.types]


def _chunks(file: pa.NativeFile, metadata: pq.FileMetaData) -> list[_Chunk]:
    """Return the chunks in the order of the footer."""
    chunks = []
    for number in range(metadata.num_row_groups):
        for column in columns_in(metadata, number):
            span = span_of(column)
            chunks.append(_Chunk(number, column, span, list(pages_in(file, span))))
    return chunks


def _may_hide_values(file: pa.NativeFile, metadata: pq.FileMetaData, chunk: _Chunk) -> bool:
    """Return whether a chunk's dictionary may hold text that none of its rows has, and so no check has seen."""
    if not is_encoded(chunk.column):
        return False
    dictionary, *pages = chunk.pages
    if all(page.uses_dictionary for page in pages):
        return has_unused_values(file, metadata, chunk.group, chunk.column.path_in_schema)
    # A writer stops using a dictionary that has grown too large. If the rows filled it, they are at least as many.
    return dictionary.values > sum(page.values for page in pages if page.uses_dictionary)


def _footer(original: bytes, chunks: list[_Chunk], cuts: _Cuts) -> bytes:
    """Return a footer that says only what the columns are, and where their pages now lie."""
    saved = [len(chunk.span) - (cuts.moved(chunk.span.stop) - cuts.moved(chunk.span.start)) for chunk in chunks]
    # The ids are those of parquet.thrift: 6 and 7 are sizes, and 2, 9 and 11 are positions.
    column: thrift.Kept = {
        **dict.fromkeys([1, 2, 3, 4, 5]),
        6: _less_each(saved),
        7: _less_each(saved),
        9: cuts.moved,
        11: cuts.moved,
    }
    row_group: thrift.Kept = {1: {2: cuts.moved, 3: column}, 2: None, 3: None}
    return thrift.only(original, 0, {1: None, 2: None, 3: None, 4: row_group, 6: None})[0]


def _less_each(amounts: list[int]) -> Callable[[int], int]:
    """Return a function that takes the next of some amounts off its argument."""
    remaining = iter(amounts)
    return lambda size: size - next(remaining)


def _blocks(file: pa.NativeFile, cuts: _Cuts, ending: bytes) -> Iterator[bytes | pa.Buffer]:
    """Yield the bytes of the copy."""
    position = 0
    for cut in cuts.spans:
        file.seek(position)
        for start in range(position, cut.start, _BLOCK_BYTES):
            yield file.read_buffer(min(_BLOCK_BYTES, cut.start - start))
        position = cut.stop
    yield ending


def _written(blocks: Iterator[bytes | pa.Buffer], size: int, scratch: Scratch) -> Blob:
    if size <= SMALL and scratch.reserve(size):
        return Blob("delivery", pa.py_buffer(b"".join(blocks)))
    folder, name = scratch.new_file(".parquet")
    digest = hashlib.sha256()
    with pa.OSFile(folder.uri(name), "wb") as sink:
        for block in blocks:
            digest.update(block)
            sink.write(block)
    return Blob("delivery", (folder, name), scratch).hashed_elsewhere(digest.hexdigest())
