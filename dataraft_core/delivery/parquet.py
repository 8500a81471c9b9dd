"""Parquet files as pieces."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.delivery.convert import ConvertedPiece
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Loader, Piece, piece_rows
from dataraft_core.storage.blob import Blob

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
