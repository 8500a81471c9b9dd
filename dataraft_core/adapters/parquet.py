"""Parquet files as a source and as a target."""

import functools
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataraft_core.adapters.file import File
from dataraft_core.definition.frozen import definition
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.convert import lossless
from dataraft_core.delivery.delivery import Delivery, Origin
from dataraft_core.delivery.encoding import write_parquet
from dataraft_core.delivery.parquet import ParquetFile, delivery_of, opened
from dataraft_core.delivery.pieces import Loader, Piece
from dataraft_core.errors import SourceError, StorageError, choices
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch


@definition
class Parquet(File):
    """A file with the contract's types is published byte for byte. A folder named `column=value` adds a column."""

    suffixes: ClassVar = (".parquet", ".pq")

    def decode(self, blobs: tuple[Blob, ...], context: Context, scratch: Scratch) -> Delivery:
        files = opened(blobs, _checked)
        delivery = delivery_of(files, _common(files))
        root = self.searched(self.address(context))[0].address.rpartition("/")[0]
        constants = [_folder_columns(blob.label.removeprefix(root), delivery.schema) for blob in blobs]
        if any(constants) and blobs[0].label != self.address(context):
            delivery = _with_constants(files, constants, delivery.schema)
            return replace(delivery, origin=Origin(blobs, selection={"folder_columns": constants}))
        return replace(delivery, origin=Origin(blobs))

    def peek(self, blob: Blob) -> tuple[list[str], bool]:
        file = ParquetFile.of(blob)
        return file.layout.schema.names, file.metadata.num_rows > 0

    def encode(self, delivery: Delivery, path: Path) -> None:
        if len(delivery.files) != 1:
            write_parquet(delivery.tables(), delivery.schema, str(path))
            return
        with delivery.files[0].open() as checked, path.open("wb") as copy:
            shutil.copyfileobj(checked, copy)


def _checked(blob: Blob, previous: ParquetFile | None) -> ParquetFile:
    try:
        file = ParquetFile.of(blob, previous)
    except StorageError:
        raise
    except (pa.ArrowInvalid, OSError) as error:
        raise SourceError(f"{blob.label} is not a whole Parquet file. Is it still being written?") from error
    if file.layout.int96:
        _refuse_wrapped(blob, file.layout.int96)
    return file


def _refuse_wrapped(blob: Blob, columns: list[str]) -> None:
    """Arrow reads the old INT96 timestamps as nanoseconds, and silently wraps those outside 1677 to 2262."""
    with blob.open() as file:
        for batch in pq.ParquetFile(file, coerce_int96_timestamp_unit="ms").iter_batches(columns=columns):
            for name, values in zip(batch.schema.names, batch.columns, strict=True):
                times = pa.types.is_timestamp(values.type)
                if not times or (pc.max(pc.abs(values.cast(pa.int64()))).as_py() or 0) >= (1 << 63) // 1_000_000:
                    raise SourceError(f"{blob.label} has INT96 timestamps in {name} that cannot be read exactly.")


def _common(files: Sequence[ParquetFile]) -> pa.Schema:
    """The one schema that holds every file's values."""
    first, common = files[0].blob, files[0].layout.schema
    for blob, schema in ((file.blob, file.layout.schema) for file in files):
        if schema == common:
            continue
        if differing := set(schema.names) ^ set(common.names):
            raise SourceError(f"{blob.label} and {first.label} differ in the columns {choices(sorted(differing))}.")
        for index, field in enumerate(common):
            other = schema.field(field.name).type
            if lossless(field.type, other):
                common = common.set(index, pa.field(field.name, other))
            elif not lossless(other, field.type):
                raise SourceError(f"{field.name} is {other} in {blob.label}, but {field.type} in earlier files.")
    return common


def _folder_columns(path: str, schema: pa.Schema) -> dict[str, str | None]:
    pairs = ((unquote(name), unquote(value)) for name, value in re.findall(r"([^/=]+)=([^/]*)(?=/)", path))
    return {
        name: None if value == "__HIVE_DEFAULT_PARTITION__" else value
        for name, value in pairs
        if name not in schema.names
    }


def _with_constants(
    files: Sequence[ParquetFile], constants: Sequence[Mapping[str, str | None]], schema: pa.Schema
) -> Delivery:
    names = list(dict.fromkeys(name for found in constants for name in found))
    pieces = (
        _Labelled(piece, {name: found.get(name) for name in names})
        for file, found in zip(files, constants, strict=True)
        for piece in delivery_of([file], schema).pieces
    )
    return Delivery(pa.schema([*schema, *(pa.field(name, pa.string()) for name in names)]), tuple(pieces))


@dataclass(frozen=True, eq=False)
class _Labelled:
    """A piece with more columns, each of one value."""

    piece: Piece
    constants: Mapping[str, str | None]

    @property
    def rows(self) -> int:
        return self.piece.rows

    @property
    def size(self) -> int:
        return self.piece.size

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        for rows, load in self.piece.loaders([name for name in columns if name not in self.constants], encoded):
            yield rows, functools.partial(self._load, load, rows, columns)

    def _load(self, load: Loader, rows: int, columns: Sequence[str]) -> pa.Table:
        table = load()
        for name, value in self.constants.items():
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), rows))
        return table.select(columns)
