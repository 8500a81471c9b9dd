"""Parquet files as pieces, and deliveries as Parquet files."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataraft_core.definition.types import SCALARS
from dataraft_core.delivery.convert import ConvertedPiece
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import Loader, Piece, piece_rows
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

FILE_ROWS = 1 << 21
_SHORT = {pa.large_string(): pa.string(), pa.string_view(): pa.string(), pa.large_binary(): pa.binary()}
_FOOTERS: WeakKeyDictionary[Blob, tuple[pq.FileMetaData, pa.Schema, pa.Schema]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ParquetPiece:
    """Some row groups of a file."""

    blob: Blob
    metadata: pq.FileMetaData
    schema: pa.Schema
    groups: Sequence[int]
    rows: int

    def parts(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        size = piece_rows(len(self.schema))
        if self.rows <= 3 * size:
            yield self.rows, functools.partial(self._load, columns, encoded)
            return
        # A row group can only be decoded from its start, so a huge one is streamed to the threads that work on it.
        with self.blob.open() as file:
            for batch in self._reader(file, columns, encoded).iter_batches(size, self.groups, columns):
                yield batch.num_rows, functools.partial(self._shaped, pa.Table.from_batches([batch]), columns, encoded)

    def _load(self, columns: Sequence[str], encoded: bool) -> pa.Table:
        with self.blob.open() as file:
            table = self._reader(file, columns, encoded).read_row_groups(self.groups, columns, use_threads=False)
        if table.num_rows != self.rows:
            raise pa.ArrowInvalid("The footer's row count is wrong.")
        return self._shaped(table, columns, encoded)

    def _reader(self, file: pa.NativeFile, columns: Sequence[str], encoded: bool) -> pq.ParquetFile:
        dictionaries = [name for name in self._repetitive if name in columns] if encoded else None
        buffer = 1 << 20 if self.rows > 3 * piece_rows(len(self.schema)) else 0
        return pq.ParquetFile(
            file,
            metadata=self.metadata,
            read_dictionary=dictionaries,
            buffer_size=buffer,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    @functools.cached_property
    def _repetitive(self) -> list[str]:
        """The string columns that are stored in few bytes a row, which means as a small dictionary."""
        if self.rows * 8 < piece_rows(len(self.schema)):
            return []
        group = self.metadata.row_group(self.groups[0])
        strings = {field.name for field in self.schema if field.type == pa.string()}
        chunks = (group.column(index) for index in range(group.num_columns))
        return [
            chunk.path_in_schema
            for chunk in chunks
            if chunk.has_dictionary_page
            and chunk.total_uncompressed_size < 4 * group.num_rows
            and chunk.path_in_schema in strings
        ]

    def _shaped(self, table: pa.Table, columns: Sequence[str], encoded: bool) -> pa.Table:
        def shaped(name: str) -> pa.ChunkedArray:
            column, target = table[name], self.schema.field(name).type
            stays = column.type == target or (encoded and pa.types.is_dictionary(column.type))
            return column if stays else column.cast(target)

        if table.schema.equals(self.schema) and table.column_names == columns:
            return table.replace_schema_metadata()
        return pa.table([shaped(name) for name in columns], names=columns) if columns else table


def read_parquet(blobs: Iterable[Blob], schema: pa.Schema | None = None) -> Delivery:
    """Parquet files as one delivery: with the first file's columns, or with `schema`, where absent ones are null."""
    pieces: list[Piece] = []
    files, exact = tuple(blobs), True
    for blob, (metadata, stored, own) in zip(files, map(footer, files), strict=True):
        schema = own if schema is None else schema
        groups: list[Piece] = [ParquetPiece(blob, metadata, own, *run) for run in _runs(metadata, piece_rows(len(own)))]
        same = _by_name(own) == _by_name(schema)
        pieces += groups if same else [ConvertedPiece(piece, own, schema) for piece in groups]
        exact &= same and len(stored) == len(own) and not any(pa.types.is_dictionary(field.type) for field in own)
    return Delivery(pa.schema([]) if schema is None else schema, tuple(pieces), files=files if exact else ())


def encoded(delivery: Delivery, scratch: Scratch) -> Delivery:
    """The same delivery with its `files`, which are written now unless it already has them."""
    if delivery.files:
        return delivery
    return replace(delivery, files=tuple(in_parallel(lambda share: write_blob(share, scratch), shares(delivery))))


def shares(delivery: Delivery) -> list[Delivery]:
    """Consecutive slices of about equal size, one for each file, and enough of them to keep all cores writing."""
    threads, rows = pa.cpu_count(), delivery.rows
    count = threads * -(-rows // (FILE_ROWS * threads)) if rows > piece_rows(len(delivery.schema)) else 1
    grouped: dict[int, list[Piece]] = {0: []}
    for start, piece in delivery.placed():
        grouped.setdefault(start * count // max(rows, 1), []).append(piece)
    return [Delivery(delivery.schema, tuple(pieces)) for pieces in grouped.values()]


def write_blob(delivery: Delivery, scratch: Scratch) -> Blob:
    """One Parquet file, written by the calling thread."""
    names = delivery.schema.names
    # Strings that arrive as dictionaries are written as such. Only Parquet's own types then say what a column is.
    encoded = all(arrow in SCALARS.values() for arrow in delivery.schema.types)
    tables = (load().combine_chunks() for _, _, load in delivery.parts(names, encoded))
    if delivery.rows <= piece_rows(len(names)) and scratch.reserve(8 * delivery.rows * len(names)):
        sink = pa.BufferOutputStream()
        write_parquet(tables, delivery.schema, sink)
        return Blob("delivery", sink.getvalue())
    folder, name = scratch.new_file(".parquet")
    write_parquet(tables, delivery.schema, folder.path(name))
    return Blob("delivery", (folder, name), scratch)


def write_parquet(tables: Iterator[pa.Table], schema: pa.Schema, sink: str | pa.NativeFile) -> None:
    first = next(tables, schema.empty_table())
    dictionaries = [field.name for field in first.schema if pa.types.is_dictionary(field.type)]
    options = {
        "use_dictionary": dictionaries + _repeating_columns(first),
        # The bounds of strings cost a sixth of the time, and seldom let a reader skip anything.
        "write_statistics": [field.name for field in first.schema if field.type != pa.string()],
        "store_decimal_as_integer": True,
        "store_schema": not dictionaries,
    }
    with pq.ParquetWriter(sink, first.schema, **options) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table if table.schema == first.schema else table.cast(first.schema))


def _repeating_columns(table: pa.Table) -> list[str]:
    """Building a dictionary is slow, and pays only for strings that repeat."""
    sample = table.slice(0, 1024)
    strings = (field.name for field in sample.schema if field.type == pa.string())
    return [name for name in strings if 2 * len(pc.unique(sample[name])) <= sample.num_rows]


def footer(blob: Blob) -> tuple[pq.FileMetaData, pa.Schema, pa.Schema]:
    """A file's metadata, its stored schema, and the schema that it is read with: without an unnamed pandas index."""
    if blob in _FOOTERS:
        return _FOOTERS[blob]
    with blob.open() as file:
        reader = pq.ParquetFile(file)
        stored = reader.schema_arrow
    fields = [
        (field.name, _SHORT.get(field.type, field.type))
        for field in stored
        if not field.name.startswith("__index_level_")
    ]
    return _FOOTERS.setdefault(blob, (reader.metadata, stored, pa.schema(fields)))


def _runs(metadata: pq.FileMetaData, size: int) -> Iterator[tuple[list[int], int]]:
    """Row groups gathered into runs of about `size` rows."""
    groups, rows = [], 0
    for index in range(metadata.num_row_groups):
        groups.append(index)
        rows += metadata.row_group(index).num_rows
        if rows * 3 >= size * 2:
            yield groups, rows
            groups, rows = [], 0
    if rows:
        yield groups, rows


def _by_name(schema: pa.Schema) -> dict[str, pa.DataType]:
    return dict(zip(schema.names, schema.types, strict=True))
