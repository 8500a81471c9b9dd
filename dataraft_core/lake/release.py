"""A release in a lake."""

import contextlib
import functools
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.release import Release
from dataraft_core.definition.types import arrow_type
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.errors import DefinitionError, LakeError, NoReleaseError
from dataraft_core.lake import pins
from dataraft_core.lake.table import Table, live_files, run_of
from dataraft_core.storage.blob import Blob

if TYPE_CHECKING:
    from deltalake import DeltaTable


@dataclass(frozen=True)
class LakeRelease(Release):
    table: Table = field(repr=False, compare=False)

    @classmethod
    def of(cls, table: Table, record: Mapping[str, Any]) -> "LakeRelease":
        published_at = datetime.fromisoformat(record["published_at"])
        identity = (table.product, record["id"], record["version"], table.folder.address)
        return cls(*identity, record["table_rows"], published_at, record["run_id"], record, table)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([(name, arrow_type(kind)) for name, kind in self.provenance["columns"].items()])

    @property
    def partition_column(self) -> str | None:
        return self.provenance["partition_column"]

    def partitions(self) -> list[Any]:
        """The values of the partition column that the release holds, in order."""
        return sorted(set(self._partition_values().to_pylist()))

    def files(self, partitions: Sequence[Any] | None = None) -> list[str]:
        """The names of the Parquet files, in the folder `uri`, in the order of their rows."""
        self._require_kept()
        listed = self._listing
        if partitions is not None:
            values = self._partition_values()
            try:
                wanted = pa.array(partitions).cast(values.type)
            except pa.ArrowException:
                kind = self.provenance["columns"][self.partition_column]
                raise DefinitionError(f"Name the partitions of {self.product} in a list of {kind} values.") from None
            listed = listed.filter(pc.is_in(values, wanted))
        return listed["path"].to_pylist()

    def delivery(self, partitions: Sequence[Any] | None = None) -> Delivery:
        return self.read_files(self.files(partitions))

    def read_files(self, names: Sequence[str]) -> Delivery:
        try:
            return read_parquet(map(self._blob, names), self.schema)
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise LakeError(
                f"Release {self.id} of {self.product} has a missing or damaged file. Run verify()."
            ) from error

    def origin(self, partition: Any) -> "LakeRelease | None":
        if not self.partition_column:
            return self
        return self._maker(files[0]) if (files := self.files([partition])) else None

    def origins(self, partitions: Sequence[Any] | None = None) -> list["LakeRelease"]:
        one_each = {run_of(file): file for file in self.files(partitions)}
        return [self._maker(file) for file in one_each.values()]

    def digests(self) -> dict[str, str]:
        """The SHA-256 that each file had when it was published."""
        recorded = {name: digest for origin in self.origins() for name, digest in origin.provenance["files"].items()}
        return {name: recorded[name] for name in self.files()}

    def damage(self, digests: Mapping[str, str] | None = None) -> list[str]:
        """What differs between the files and their digests, by default the recorded ones. Empty if nothing does."""
        return file_damage(self.table, self.digests() if digests is None else digests)

    def pin(self, name: str, held: bool = False) -> None:
        """Keep the release from being cleaned, until `unpin(name)`."""
        with pins.no_cleaning(self.table):
            self._require_kept()
            pins.pin(self.table, name, self.run_id, held)

    def unpin(self, name: str) -> None:
        pins.unpin(self.table, name)

    @contextlib.contextmanager
    def pinned(self, purpose: str) -> Iterator[None]:
        """Keep the release while the block runs."""
        name = f"{purpose}-{uuid.uuid4().hex}"
        with pins.holding(self.table, name):
            self.pin(name, held=True)
            yield

    @functools.cached_property
    def _delta(self) -> "DeltaTable":
        return self.table.open(self.version)

    @functools.cached_property
    def _listing(self) -> pa.Table:
        order = [f"partition.{self.partition_column}"] * bool(self.partition_column) + ["path"]
        listed = live_files(self._delta).select(order)
        return listed.take(pc.sort_indices(listed, [(pc.field(name), "ascending") for name in order]))

    def _partition_values(self) -> pa.ChunkedArray:
        if not self.partition_column:
            raise DefinitionError(f"{self.product} has no partitions.")
        return self._listing.column(0).cast(self.schema.field(self.partition_column).type)

    def _maker(self, file: str) -> "LakeRelease":
        if not (record := self.table.record_of_run(self._delta, run_of(file) or "")):
            raise LakeError(f"{self.table.folder.uri(file)} was not published by DataRaft.")
        return LakeRelease.of(self.table, record)

    def _blob(self, name: str) -> Blob:
        return Blob(self.table.folder.uri(name), (self.table.folder, name))

    def _require_kept(self) -> None:
        if self.version in self.table.removed():
            raise NoReleaseError(f"Release {self.id} of {self.product} has been removed by clean.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_delta", "_listing")}


def file_damage(table: Table, digests: Mapping[str, str]) -> list[str]:
    def inspect(name: str) -> str | None:
        try:
            same = Blob(name, (table.folder, name)).sha256 == digests[name]
        except FileNotFoundError:
            return f"{table.folder.uri(name)} is missing."
        return None if same else f"{table.folder.uri(name)} has changed since it was published."

    return list(filter(None, in_parallel(inspect, digests)))
