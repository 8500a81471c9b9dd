"""A sender's Parquet file with its rows, and without all else that it says.

Readers believe a file's statistics, indexes and bloom filters, and skip rows by them. The gate has checked only the
rows, so only their pages are copied. That takes far less time than to encode them again.
"""

import hashlib
from collections.abc import Iterator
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

# The ids are those of parquet.thrift. What is kept says only what the columns are, and where their pages lie.
_COLUMN: thrift.Kept = dict.fromkeys([1, 2, 3, 4, 5, 6, 7, 9, 11])
_ROW_GROUP: thrift.Kept = {1: {2: None, 3: _COLUMN}, 2: None, 3: None}
_FOOTER: thrift.Kept = {1: None, 2: None, 3: None, 4: _ROW_GROUP, 6: None}
_UNKNOWN_STRUCT = 15 << 4 | thrift.STRUCT
"""Marks a struct whose id is 15 past the one before. No header has such a field, so readers pass over it."""


@dataclass(frozen=True)
class _Chunk:
    """The pages of one column in one row group."""

    group: int
    column: pq.ColumnChunkMetaData
    span: range
    pages: list[Page]


def without_claims(blob: Blob, scratch: Scratch) -> Blob | None:
    """Return a copy that has only the rows, or None if they must be encoded again."""
    with blob.open() as file:
        reader = pq.ParquetFile(file)
        metadata = reader.metadata
        try:
            chunks = _chunks(file, metadata)
            footer = thrift.only(footer_of(file), 0, _FOOTER)[0]
        except MALFORMED:
            return None
        ending = footer + len(footer).to_bytes(4, "little") + MAGIC
        if not _reads_the_same(ending, reader) or any(_may_hide_values(file, metadata, chunk) for chunk in chunks):
            return None
        return _written(_blocks(file, chunks, ending), file.size(), scratch)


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
    """Return the chunks in the order of their bytes. Raises `ValueError` unless one follows another."""
    chunks = []
    for number in range(metadata.num_row_groups):
        for column in columns_in(metadata, number):
            span = span_of(column)
            chunks.append(_Chunk(number, column, span, list(pages_in(file, span))))
    chunks.sort(key=lambda chunk: chunk.span.start)
    end = len(MAGIC)
    for chunk in chunks:
        if not end <= chunk.span.start <= end + _BLOCK_BYTES:
            raise ValueError
        end = chunk.span.stop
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


def _blocks(file: pa.NativeFile, chunks: list[_Chunk], ending: bytes) -> Iterator[bytes | bytearray]:
    """Yield the bytes of the copy. Each page stays where it is, and what lies between chunks becomes zeros."""
    yield MAGIC
    end = len(MAGIC)
    for chunk in chunks:
        yield bytes(chunk.span.start - end)
        end = chunk.span.stop
        file.seek(chunk.span.start)
        for start in chunk.span[::_BLOCK_BYTES]:
            block = bytearray(min(_BLOCK_BYTES, end - start))
            file.readinto(block)
            for page in chunk.pages:
                # DuckDB skips a page by the statistics in its header.
                if page.statistics and start <= page.statistics < start + len(block):
                    block[page.statistics - start] = _UNKNOWN_STRUCT
            yield block
    yield ending


def _written(blocks: Iterator[bytes | bytearray], size: int, scratch: Scratch) -> Blob:
    if size <= SMALL and scratch.reserve(size):
        return Blob("delivery", pa.py_buffer(b"".join(blocks)))
    folder, name = scratch.new_file(".parquet")
    digest = hashlib.sha256()
    with pa.OSFile(folder.uri(name), "wb") as sink:
        for block in blocks:
            digest.update(block)
            sink.write(block)
    return Blob("delivery", (folder, name), scratch).hashed_elsewhere(digest.hexdigest())
