"""Parquet files as pieces."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.delivery.convert import ConvertedPiece
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import are_few
from dataraft_core.delivery.pieces import FULLEST, LoadedPiece, Loader, Piece, fullness
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import MEMORY_BUDGET, Scratch

_SHORT = {pa.large_string(): pa.string(), pa.string_view(): pa.string(), pa.large_binary(): pa.binary()}
_FEW_ROWS = 1 << 10
_STREAM_BUFFER = 1 << 20
_COMMON_CODECS = ("UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD")


@dataclass(frozen=True, eq=False)
class Layout:
    """What the footer of one file says of its columns. Consecutive files that agree share one."""

    metadata: pq.FileMetaData
    stored: pa.Schema

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """What the file is read as: without an unnamed pandas index."""
        named = (field for field in self.stored if not field.name.startswith("__index_level_"))
        return pa.schema([(field.name, _SHORT.get(field.type, field.type)) for field in named])

    @functools.cached_property
    def repetitive(self) -> dict[str, int]:
        """The string columns that start out as a small dictionary, stored in few bytes a row, and their places."""
        if not self.metadata.num_row_groups or (group := self.metadata.row_group(0)).num_rows < _FEW_ROWS:
            return {}
        found = {}
        for index, chunk in enumerate(map(group.column, range(group.num_columns))):
            small = chunk.has_dictionary_page and chunk.total_uncompressed_size < 4 * group.num_rows
            if small and self.types.get(chunk.path_in_schema) == pa.string():
                found[chunk.path_in_schema] = index
        return found

    @functools.cached_property
    def int96(self) -> list[str]:
        """The columns of timestamps in the old format."""
        return [column.path for column in self.metadata.schema if column.physical_type == "INT96"]

    @functools.cached_property
    def types(self) -> dict[str, pa.DataType]:
        return dict(zip(self.schema.names, self.schema.types, strict=True))

    @functools.cached_property
    def needs_casts(self) -> bool:
        """Whether some column is stored as another type than it is read as, or with a claim that it has no nulls."""
        return not self.stored.equals(self.schema)

    @functools.cached_property
    def publishable(self) -> bool:
        return len(self.stored) == len(self.schema) and not any(map(pa.types.is_dictionary, self.schema.types))


@dataclass(frozen=True, eq=False)
class ParquetFile:
    blob: Blob
    metadata: pq.FileMetaData
    layout: Layout
    group_sizes: Sequence[int] = ()
    """The bytes that each row group takes in memory, if they have been measured."""

    @classmethod
    def of(cls, blob: Blob, previous: "ParquetFile | None" = None) -> "ParquetFile":
        with blob.open() as file:
            reader = pq.ParquetFile(file)
            metadata, stored = reader.metadata, reader.schema_arrow
        if previous and previous.layout.stored.equals(stored) and previous.metadata.schema.equals(metadata.schema):
            return cls(blob, metadata, previous.layout)
        return cls(blob, metadata, Layout(metadata, stored))

    @property
    def widely_readable(self) -> bool:
        """Whether it is free of the codecs and encodings that some Delta readers, such as Spark, lack."""
        for group in map(self.metadata.row_group, range(self.metadata.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                if chunk.compression not in _COMMON_CODECS or "BYTE_STREAM_SPLIT" in chunk.encodings:
                    return False
        return True

    def pieces(self) -> Iterator[Piece]:
        """Gather the row groups into pieces of about the usual size."""
        run = _RowGroups(self)
        for index in range(self.metadata.num_row_groups):
            group = self.metadata.row_group(index)
            size = self.group_sizes[index] if self.group_sizes else group.total_byte_size
            run = _RowGroups(self, (*run.groups, index), run.rows + group.num_rows, run.size + size)
            if run.fullness >= 2 / 3:
                yield run
                run = _RowGroups(self)
        if run.rows:
            yield run


@dataclass(frozen=True, eq=False)
class _RowGroups:
    file: ParquetFile
    groups: Sequence[int] = ()
    rows: int = 0
    size: int = 0

    @property
    def fullness(self) -> float:
        return fullness(self.rows, len(self.file.layout.schema), self.size)

    @property
    def streamed(self) -> bool:
        """Whether it is too large to load at once. A row group only decodes from its start, so it is streamed."""
        return self.fullness > FULLEST

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        if not self.streamed:
            yield self.rows, functools.partial(self._load, columns, encoded)
            return
        with self.file.blob.open() as source:
            at_a_time = math.ceil(self.rows / self.fullness)
            for batch in self._reader(source, encoded).iter_batches(at_a_time, self.groups, columns):
                yield batch.num_rows, functools.partial(self._shaped, pa.Table.from_batches([batch]), columns, encoded)

    def _load(self, columns: Sequence[str], encoded: bool) -> pa.Table:
        with self.file.blob.open() as source:
            table = self._reader(source, encoded).read_row_groups(self.groups, columns, use_threads=False)
        if table.num_rows != self.rows:
            raise pa.ArrowInvalid("The footer's row count is wrong.")
        return self._shaped(table, columns, encoded)

    def _reader(self, source: pa.NativeFile, encoded: bool) -> pq.ParquetFile:
        return pq.ParquetFile(
            source,
            metadata=self.file.metadata,
            read_dictionary=self._dictionaries() if encoded else None,
            buffer_size=_STREAM_BUFFER if self.streamed else 0,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    def _dictionaries(self) -> list[str]:
        """Name the columns to read as dictionaries. Arrow cannot do that for strings in a delta encoding."""
        groups = list(map(self.file.metadata.row_group, self.groups))
        return [
            name
            for name, index in self.file.layout.repetitive.items()
            if not any("DELTA" in encoding for group in groups for encoding in group.column(index).encodings)
        ]

    def _shaped(self, table: pa.Table, columns: Sequence[str], encoded: bool) -> pa.Table:
        """Give a batch the types that the file is read as."""
        layout = self.file.layout
        if not columns:
            return table
        if not layout.needs_casts and table.schema.names == columns:
            return table.replace_schema_metadata()
        arrays = {name: table[name] for name in columns}
        for name, column in arrays.items():
            if column.type != layout.types[name] and not (encoded and pa.types.is_dictionary(column.type)):
                arrays[name] = column.cast(layout.types[name])
        return pa.table([arrays[name] for name in columns], names=columns)


def read_parquet(blobs: Iterable[Blob], schema: pa.Schema | None = None) -> Delivery:
    """Parquet files as one delivery: with the first file's columns, or with `schema`, where absent ones are null."""
    files = opened(blobs)
    if schema is None and files:
        schema = files[0].layout.schema
    return delivery_of(files, schema or pa.schema([]))


def opened(
    blobs: Iterable[Blob], open_one: Callable[[Blob, ParquetFile | None], ParquetFile] = ParquetFile.of
) -> list[ParquetFile]:
    files: list[ParquetFile] = []
    for blob in blobs:
        files.append(open_one(blob, files[-1] if files else None))
    return files


def delivery_of(files: Sequence[ParquetFile], schema: pa.Schema) -> Delivery:
    wanted = dict(zip(schema.names, schema.types, strict=True))
    fits = {layout: layout.types == wanted for layout in {file.layout for file in files}}
    pieces: list[Piece] = []
    for file in files:
        if fits[file.layout]:
            pieces += file.pieces()
        else:
            pieces += (ConvertedPiece(piece, file.layout.schema, schema) for piece in file.pieces())
    delivery = Delivery(schema, tuple(pieces))
    exact = all(fit and layout.publishable for layout, fit in fits.items())
    if exact and are_few(len(files), delivery) and all(file.widely_readable for file in files):
        return replace(delivery, files=tuple(file.blob for file in files))
    return delivery


def decoded_once(delivery: Delivery, scratch: Scratch) -> Delivery:
    """Return a delivery of Parquet files with its rows in memory, if there is room to spare for them all."""
    estimate = max(sum(piece.size for piece in delivery.pieces), 8 * delivery.rows * len(delivery.schema))
    if not delivery.files or estimate > MEMORY_BUDGET // 3:
        return delivery
    pieces = []
    for table in delivery.map(lambda _, table: table, encoded=True):
        if not scratch.spare(table.nbytes):
            return delivery
        pieces.append(LoadedPiece(table))
    return replace(delivery, pieces=tuple(pieces))
