"""A sender's Parquet file with its rows, and without all else that it says.

Readers believe a file's statistics, indexes and bloom filters, and skip rows by them. The gate has checked only the
rows, so only their pages are copied. That takes far less time than to encode them again.
"""

import bisect
import hashlib
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.delivery import thrift
from dataraft_core.delivery.dictionaries import dictionary_reader, has_unused_values, is_encoded
from dataraft_core.delivery.pages import MALFORMED, Page, columns_in, pages_in, span_of
from dataraft_core.storage.blob import SMALL, Blob
from dataraft_core.storage.scratch import Scratch

MAGIC = b"PAR1"
_BLOCK_BYTES = 2 << 20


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


@dataclass(frozen=True)
class Pages:
    """Where a file's rows lie, and the footer of a copy that has only those."""

    blob: Blob
    metadata: pq.FileMetaData
    chunks: list[_Chunk]
    cuts: _Cuts
    ending: bytes

    @classmethod
    def of(cls, blob: Blob) -> "Pages | None":
        """Look through a file. Returns None if its rows must be encoded again."""
        with blob.open() as file:
            reader = pq.ParquetFile(file)
            try:
                chunks = _chunks(file, reader.metadata)
                cuts = _Cuts(chunks, file.size())
                footer = _footer(footer_of(file), chunks, cuts)
            except MALFORMED:
                return None
            ending = footer + len(footer).to_bytes(4, "little") + MAGIC
            return cls(blob, reader.metadata, chunks, cuts, ending) if _reads_the_same(ending, reader) else None

    def copy(self, scratch: Scratch) -> Blob | None:
        """Return the copy, or None if a dictionary holds more than the rows do."""
        with self.blob.open() as file:
            copy = _written(_blocks(file, self.cuts, self.ending), file.size(), scratch)
            reader = dictionary_reader(file, self.metadata)
            return None if any(_may_hide_values(reader, chunk) for chunk in self.chunks) else copy


def without_claims(blob: Blob, scratch: Scratch) -> Blob | None:
    """Return a copy that has only the rows, or None if they must be encoded again."""
    pages = Pages.of(blob)
    return pages.copy(scratch) if pages else None


def footer_of(file: pa.NativeFile) -> bytes:
    """Return a file's footer, without the length and the mark that follow it."""
    end = file.size() - 8
    length = int.from_bytes(file.read_at(4, end), "little")
    return file.read_at(length, end - length)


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


def _may_hide_values(reader: pq.ParquetFile, chunk: _Chunk) -> bool:
    """Return whether a chunk's dictionary may hold text that none of its rows has, and so no check has seen."""
    if not is_encoded(chunk.column):
        return False
    dictionary, *pages = chunk.pages
    if all(page.uses_dictionary for page in pages):
        return has_unused_values(reader, chunk.group, chunk.column.path_in_schema)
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


def _blocks(file: pa.NativeFile, cuts: _Cuts, ending: bytes) -> Iterator[bytes]:
    """Yield the bytes of the copy. Each call to a file makes a thread wait for its turn, so they are few and large."""
    kept = deque(range(before.stop, after.start) for before, after in itertools.pairwise([range(0), *cuts.spans]))
    while kept:
        start = kept[0].start
        end = min(start + _BLOCK_BYTES, kept[-1].stop)
        block = memoryview(file.read_at(end - start, start))
        parts = []
        while kept and kept[0].start <= end:
            span = kept.popleft()
            parts.append(block[span.start - start : span.stop - start])
            if span.stop > end:
                kept.appendleft(range(end, span.stop))
                break
        yield b"".join(parts)
    yield ending


def _written(blocks: Iterator[bytes], size: int, scratch: Scratch) -> Blob:
    if size <= SMALL and scratch.reserve(size):
        return Blob("delivery", pa.py_buffer(b"".join(blocks)))
    folder, name = scratch.new_file(".parquet")
    digest = hashlib.sha256()
    with pa.OSFile(folder.uri(name), "wb") as sink:
        for block in blocks:
            digest.update(block)
            sink.write(block)
    # The gate is still at work, so the wait for the disk costs little now.
    folder.sync(name)
    return Blob("delivery", (folder, name), scratch).hashed_elsewhere(digest.hexdigest())
