"""How much a sender's Parquet file holds once it is read. A dictionary lets a few bytes stand for gigabytes."""

import contextlib
import itertools
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataraft_core.delivery.dictionaries import dictionary_batches, dictionary_reader, is_encoded, leaves
from dataraft_core.delivery.pages import MALFORMED, columns_in, pages_in, span_of
from dataraft_core.delivery.parquet import ParquetFile
from dataraft_core.delivery.pieces import FULLEST, PIECE_BYTES
from dataraft_core.errors import SourceError

MOST_GROWTH = 2_000
"""Columns that hold one value throughout take next to no room, so this is far above the limit for text."""
_ALWAYS_ALLOWED = 512 << 20
_SHORT_TEXT = 1 << 10
"""A batch of values that are no longer than this fits in memory."""
_MEASURED_BYTES = 2 << 20
"""Measuring means reading twice, so only this much of a file is measured: the columns that take the least room."""
_SAMPLED_ROWS = 16


@dataclass(frozen=True)
class _Chunk:
    group: int
    column: pq.ColumnChunkMetaData

    @property
    def most_bytes(self) -> int:
        """What its text would take if each value were as long as all of them are stored."""
        return self.column.total_uncompressed_size * self.column.num_values


def measured(file: ParquetFile) -> ParquetFile:
    """Return the file with the true size of each row group. Raises `SourceError` if it holds far too much."""
    metadata = file.metadata
    sizes = [0] * metadata.num_row_groups
    total = 0
    texts = []
    for group in range(metadata.num_row_groups):
        for index, column in enumerate(columns_in(metadata, group)):
            width = metadata.schema.column(index).length if column.physical_type == "FIXED_LEN_BYTE_ARRAY" else 8
            total += max(column.total_uncompressed_size, width * column.num_values)
            # Batches allow for 8 bytes in each cell, but a cell may be wider, or be a list.
            more = width * column.num_values - 8 * metadata.row_group(group).num_rows
            sizes[group] += max(column.total_uncompressed_size, more)
            if column.physical_type == "BYTE_ARRAY":
                texts.append(_Chunk(group, column))
    repeating = []
    if sum(chunk.most_bytes for chunk in texts) > FULLEST * PIECE_BYTES:
        repeating = [chunk for chunk in texts if chunk.most_bytes > PIECE_BYTES]
    with file.blob.open() as source:
        _refuse_growth(file, total, source.size())
        for chunk in _worth_measuring(source, repeating):
            size = _text_bytes(source, metadata, chunk)
            sizes[chunk.group] += size
            total += size
            _refuse_growth(file, total, source.size())
    return replace(file, group_sizes=sizes)


def _refuse_growth(file: ParquetFile, unpacked: int, stored: int) -> None:
    if unpacked > max(_ALWAYS_ALLOWED, MOST_GROWTH * stored):
        raise SourceError(
            f"{file.blob.label} unpacks to {unpacked >> 20:,} MB or more, past the limit of {MOST_GROWTH:,} times its "
            "size. If it is right, have it written without dictionaries and compression."
        )


def _worth_measuring(source: pa.NativeFile, chunks: list[_Chunk]) -> list[_Chunk]:
    found = []
    stored = 0
    for chunk in sorted(chunks, key=lambda chunk: chunk.column.total_compressed_size):
        if stored < _MEASURED_BYTES and _may_repeat_long_text(source, chunk.column):
            found.append(chunk)
            stored += chunk.column.total_compressed_size
    return found


def _may_repeat_long_text(source: pa.NativeFile, column: pq.ColumnChunkMetaData) -> bool:
    if not is_encoded(column):
        # Each value of this encoding may begin with all of the one before it.
        return "DELTA_BYTE_ARRAY" in column.encodings
    with contextlib.suppress(StopIteration, *MALFORMED):
        return next(pages_in(source, span_of(column))).unpacked_size > _SHORT_TEXT
    return True


def _text_bytes(source: pa.NativeFile, metadata: pq.FileMetaData, chunk: _Chunk) -> int:
    """Return the length of a chunk's values, or 0 if it fits one batch. With no dictionary, its first rows tell."""
    path = chunk.column.path_in_schema
    if is_encoded(chunk.column):
        reader = dictionary_reader(source, metadata)
        # The first row brings the whole dictionary, which as a rule shows that there is nothing to fear.
        for values in itertools.islice(dictionary_batches(reader, chunk.group, path, rows=1), 1):
            longest = pc.max(pc.binary_length(values.dictionary)).as_py()
            if longest and longest * chunk.column.num_values <= PIECE_BYTES:
                return 0
        batches = dictionary_batches(reader, chunk.group, path)
        return sum(_sum(pc.binary_length(values.dictionary).take(values.indices)) for values in batches)
    batch = next(pq.ParquetFile(source, metadata=metadata).iter_batches(_SAMPLED_ROWS, [chunk.group], [path]))
    size = sum(values.nbytes for column in batch.columns for values in leaves(column))
    return size * metadata.row_group(chunk.group).num_rows // batch.num_rows


def _sum(numbers: pa.Array) -> int:
    return pc.sum(numbers).as_py() or 0
