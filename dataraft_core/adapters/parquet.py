"""Parquet files as a source and as a target."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dataraft_core.adapters.archive import is_archive, split_archive
from dataraft_core.adapters.file import File
from dataraft_core.adapters.parquet_size import measured
from dataraft_core.definition.frozen import definition
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.convert import lossless
from dataraft_core.delivery.delivery import Delivery, Origin, refuse_wide
from dataraft_core.delivery.encoding import own_files, write_parquet
from dataraft_core.delivery.parquet import ParquetFile, delivery_of, opened
from dataraft_core.delivery.pieces import LabelledPiece
from dataraft_core.errors import SourceError, StorageError, choices
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@definition
class Parquet(File):
    """Parquet files, as a source or a target. A folder named `column=value` adds a column.

    A file that has the contract's types is published without being encoded again.

    Args:
        path: A file or, for a source, also a folder or a glob. `{business_date}` in it is filled in.
        storage_options: Settings for an object store.
        allow_repeats: Whether two files of one delivery may have the same bytes. Each then counts.
        files: Which of the files that a source finds are its delivery: `all`, or the `latest` by name.

    Raises:
        DefinitionError: An option is invalid.
    """

    suffixes: ClassVar = (".parquet", ".pq")
    takes_files: ClassVar = True

    def decode(self, blobs: tuple[Blob, ...], context: Context, scratch: Scratch) -> Delivery:
        """Open files as one delivery, whose rows are loaded when they are needed.

        Args:
            blobs: The files, in order.
            context: The run, whose business date completes the path.
            scratch: Not needed for Parquet.

        Returns:
            The rows, in the one schema that holds every file's values.

        Raises:
            SourceError: A file is incomplete, cannot be read exactly, or does not fit the others' columns.
        """
        files = opened(blobs, _checked)
        schema = _common(files)
        in_folders = self.folder_columns(self.address(context), [blob.label for blob in blobs])
        constants = [{name: found[name] for name in found if name not in schema.names} for found in in_folders]
        if not any(constants):
            return replace(delivery_of(files, schema), origin=Origin(blobs))
        added = dict.fromkeys(name for found in constants for name in found)
        pieces = []
        for file, found in zip(files, constants, strict=True):
            for piece in delivery_of([file], schema).pieces:
                pieces.append(LabelledPiece(piece, piece.rows, piece.size, added | found))
        schema = pa.schema([*schema, *(pa.field(name, pa.string()) for name in added)])
        return Delivery(schema, tuple(pieces), Origin(blobs))

    def selection(self, address: str, files: Sequence[str]) -> dict[str, Any]:
        columns = self.folder_columns(address, files)
        return {"folder_columns": columns} if any(columns) else self._members_named(address, files)

    def folder_columns(self, address: str, files: Sequence[str]) -> list[dict[str, str | None]]:
        """Return, for each file, the values of its folders named `column=value`. A file named outright has none."""
        if files[0] == address:
            return [{}]
        archive = split_archive(files[0])[0]
        if is_archive(archive):
            return [_named_values(file.removeprefix(split_archive(file)[0])) for file in files]
        root = self.searched(address)[0].address.rpartition("/")[0]
        return [_named_values(file.removeprefix(root)) for file in files]

    def peek(self, blob: Blob) -> tuple[list[str], bool]:
        """Return the names of a file's columns, and whether it has any row."""
        file = ParquetFile.of(blob)
        return file.layout.schema.names, file.metadata.num_rows > 0

    def encode(self, delivery: Delivery, path: Path) -> None:
        """Write the rows to a local file. A delivery that is one Parquet file already is copied."""
        files = own_files(delivery, Scratch()) if len(delivery.files) == 1 else ()
        if not files:
            write_parquet(delivery.tables(), delivery.schema, str(path))
            return
        files[0].copy_to(path)


def _checked(blob: Blob, previous: ParquetFile | None) -> ParquetFile:
    try:
        file = measured(ParquetFile.of(blob, previous))
    except StorageError:
        raise
    except (pa.ArrowInvalid, OSError) as error:
        raise SourceError(f"{blob.label} is not a whole Parquet file. Is it still being written?") from error
    refuse_wide(blob.label, file.metadata.num_columns)
    if file.layout.int96:
        _refuse_wrapped(blob, file.layout.int96)
    return file


def _refuse_wrapped(blob: Blob, columns: list[str]) -> None:
    """Raise for INT96 timestamps outside 1677 to 2262. Arrow reads them as nanoseconds, and silently wraps those."""
    with blob.open() as file:
        for batch in pq.ParquetFile(file, coerce_int96_timestamp_unit="ms").iter_batches(columns=columns):
            for name, values in zip(batch.schema.names, batch.columns, strict=True):
                times = pa.types.is_timestamp(values.type)
                if not times or (pc.max(pc.abs(values.cast(pa.int64()))).as_py() or 0) >= (1 << 63) // 1_000_000:
                    raise SourceError(f"{blob.label} has INT96 timestamps in {name} that cannot be read exactly.")


def _common(files: Sequence[ParquetFile]) -> pa.Schema:
    """Return the one schema that holds every file's values."""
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


def _named_values(path: str) -> dict[str, str | None]:
    found = {unquote(name): unquote(value) for name, value in re.findall(r"([^/=]+)=([^/]*)(?=/)", path)}
    return {name: None if value == _HIVE_NULL else value for name, value in found.items()}
