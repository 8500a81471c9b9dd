"""A release in a lake."""

import contextlib
import functools
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.dates import as_business_date
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery, Origin
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.errors import DefinitionError, LakeError, NoReleaseError
from dataraft_core.lake import pins
from dataraft_core.lake.delta_log import entry_name
from dataraft_core.lake.evolution import schema_of
from dataraft_core.lake.manifest import read_manifest
from dataraft_core.lake.table import Table, partition_of, run_of
from dataraft_core.storage.amendments import is_intact
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder


@dataclass(frozen=True)
class LakeRelease(Release):
    """A release in a lake. It adds partitions, files and pins to the fields of `Release`.

    Attributes:
        table: The Delta table of which it is a version.
        selected: The partitions that it has, if it is a view made by `only`.
    """

    table: Table = field(repr=False, compare=False)
    selected: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, table: Table, record: ReleaseRecord) -> "LakeRelease":
        """Return the release that a record in the table's log describes."""
        identity = (table.product, record.id, record.version, table.folder.address)
        return cls(*identity, record.table_rows, record.published_at, record.run_id, record.as_read, table)

    @property
    def schema(self) -> pa.Schema:
        """The columns and their types."""
        return schema_of(self.record.columns)

    @property
    def partition_column(self) -> str | None:
        """The column by which the table is partitioned, if there is one."""
        return self.record.partition_column

    def partitions(self) -> list[Any]:
        """Return the partitions that it holds, in order: the values of their column, or the starts of their periods.

        Raises:
            DefinitionError: The product has no partitions.
        """
        return sorted(self._held)

    def holds(self, partition: Any) -> bool:
        """Return whether a partition has been published, even with no rows."""
        return self._typed([partition])[0].as_py() in self._held

    def partition_rows(self, partitions: Sequence[Any]) -> dict[Any, int]:
        """Count the rows of each of some partitions."""
        if all(map(self._is_still_to_come, partitions)):
            return dict.fromkeys(partitions, 0)
        sizes = Counter[Any]()
        for value, rows in zip(
            self._partition_values().to_pylist(), self._listing["num_records"].to_pylist(), strict=True
        ):
            sizes[value] += rows
        return {name: sizes[value] for name, value in zip(partitions, self._typed(partitions).to_pylist(), strict=True)}

    def only(self, partitions: Sequence[Any]) -> "LakeRelease":
        """Return a view of the release that has only some of its partitions. Its `rows` counts those."""
        files = self._listing.filter(pc.is_in(self._partition_values(), self._typed(partitions)))
        return replace(
            self,
            selected=tuple(files["partition"].unique().to_pylist()),
            rows=pc.sum(files["num_records"]).as_py() or 0,
        )

    def files(self, partitions: Sequence[Any] | None = None) -> list[str]:
        """Return the names of the Parquet files, which are in the folder `uri`, in the order of their rows.

        Args:
            partitions: Values of the partition column, or business dates. By default, all of them.

        Raises:
            DefinitionError: The product has no partitions, or these are not of its column's type.
            NoReleaseError: The release has been cleaned away.
        """
        self._require_kept()
        return self._names(partitions)

    def _names(self, partitions: Sequence[Any] | None) -> list[str]:
        listed = self._listing
        if partitions is not None:
            listed = listed.filter(pc.is_in(self._partition_values(), self._typed(partitions)))
        return listed["path"].to_pylist()

    def files_by_partition(self) -> dict[Any, list[str]]:
        """Return the names of each partition's files."""
        found: dict[Any, list[str]] = {}
        for partition, name in zip(self._partition_values().to_pylist(), self.files(), strict=True):
            found.setdefault(partition, []).append(name)
        return found

    def delivery(self, partitions: Sequence[Any] | None = None) -> Delivery:
        """Return the rows, without loading them.

        Args:
            partitions: Values of the partition column, or business dates. By default, all of them.

        Raises:
            LakeError: A file is missing or damaged, or the release has been cleaned away.
        """
        rows = self.read_files(self.files(partitions))
        return replace(rows, origin=Origin(stands="whole")) if self.record.merge else rows

    def verified(self, partitions: Sequence[Any] | None = None) -> Delivery:
        """Return the same rows as `delivery`. Raises `LakeError` if a file differs from its digest."""
        names = self.files(partitions)
        if damage := self.damage({name: self._record_of(run_of(name)).files[name] for name in names}):
            raise LakeError(f"{damage[0]} It is not what passed the gate.")
        return self.read_files(names)

    def read_files(self, names: Sequence[str]) -> Delivery:
        """Return the rows of some of the `files`. Raises `LakeError` if one is missing or damaged."""
        try:
            return read_parquet(map(self.table.blob, names), self.schema)
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise LakeError(
                f"Release {self.id} of {self.product} has a missing or damaged file. Run verify()."
            ) from error

    def origin(self, partition: Any) -> "LakeRelease | None":
        """Return the release that delivered the rows which this one holds for `partition`, if it holds any."""
        if not self.partition_column:
            return self
        return next(iter(self.origins([partition])), None)

    def origins(self, partitions: Sequence[Any] | None = None) -> list["LakeRelease"]:
        """Return the releases that delivered the rows of this one, or of some of its `partitions`.

        Rows of changes are not traced one by one. Their origins are this release, and those that had a waiver.
        """
        if self.record.merge:
            return [*(LakeRelease.of(self.table, self._record_of(run)) for run in self.record.waived_in), self]
        if partitions and all(map(self._is_still_to_come, partitions)):
            return []
        # The run that wrote a file may only have written another's rows again, in wider types.
        writers = {file: self._record_of(run_of(file)) for file in self._names(partitions)}
        runs = (record.rewritten.get(file, record.run_id) for file, record in writers.items())
        return [LakeRelease.of(self.table, self._record_of(run_id)) for run_id in dict.fromkeys(runs)]

    def later(self) -> list["LakeRelease"]:
        """Return the product's kept releases after this one, oldest first."""
        return releases_of(Table(self.product, self.table.folder), self.version)

    def digests(self) -> dict[str, str]:
        """Return the SHA-256 that each file had when it was published, by its name."""
        return {name: self._record_of(run_of(name)).files[name] for name in self.files()}

    def damage(self, digests: Mapping[str, str] | None = None) -> list[str]:
        """Check the files against their digests.

        Args:
            digests: The SHA-256 of each file to check. By default, the recorded ones.

        Returns:
            A sentence for each file that is missing or changed.
        """
        if digests is None:
            digests = self.digests()
        return file_damage(self.table.folder, digests)

    def pin(self, name: str, held: bool = False) -> None:
        """Keep the release from being cleaned, until `unpin(name)`.

        Args:
            name: The pin's name. Several releases may have the same.
            held: For `pinned`: the pin counts only while a process holds its lock.

        Raises:
            NoReleaseError: The release has been cleaned away.
        """
        with pins.no_cleaning(self.table):
            self._require_kept()
            pins.pin(self.table, name, self.run_id, held)

    def unpin(self, name: str) -> None:
        """Remove this release's pin of that name. Other releases keep theirs."""
        pins.unpin(self.table, name, self.run_id)

    @contextlib.contextmanager
    def pinned(self, purpose: str) -> Iterator[None]:
        """Keep the release while the block runs. The pin lapses if the process is killed.

        Args:
            purpose: The start of the pin's name, which `clean` shows.
        """
        name = f"{purpose}-{uuid.uuid4().hex}"
        with pins.holding(self.table, name, self.run_id):
            self.pin(name, held=True)
            yield

    @functools.cached_property
    def _listing(self) -> pa.Table:
        """The `path` and `num_records` of each file, after its `partition` if there are any, in order."""
        snapshot = self.table.snapshot_at(self.version)
        if snapshot.rows != self.record.table_rows:
            raise self.table.damaged(f"no longer gives release {self.id} the rows that it had")
        files = snapshot.files
        counts = pa.array([file.rows for file in files.values()], pa.int64())
        listed = pa.table({"path": pa.array(list(files), pa.string()), "num_records": counts})
        if self.record.merge:
            in_key_order = [file.name for file in read_manifest(self.table, self.record)[0]]
            return listed.take(pc.sort_indices(pc.index_in(listed["path"], pa.array(in_key_order, pa.string()))))
        if self.partition_column:
            values = self._parsed(pa.array(list(map(partition_of, files, files.values())), pa.string()))
            listed = listed.add_column(0, "partition", values)
            if self.selected is not None:
                listed = listed.filter(pc.is_in(values, pa.array(self.selected, values.type)))
        return listed.sort_by([(name, "ascending") for name in listed.column_names])

    def _parsed(self, texts: pa.Array) -> pa.Array:
        """Return partitions, which the log has as text, as the values of their column or the starts of periods."""
        if not self.period:
            return texts.cast(self.schema.field(self.partition_column).type)
        if self.period.unit == "hour":
            return texts.cast(pa.timestamp("us")).cast(pa.timestamp("us", "UTC"))
        return texts.cast(pa.date32())

    @functools.cached_property
    def _held(self) -> set[Any]:
        return set(self._partition_values().to_pylist())

    def _is_still_to_come(self, partition: Any) -> bool:
        """Return whether a period is later than all that it holds. The usual run can tell that without the log."""
        last = self.record.last_period
        return bool(last and self.period and self.period.named(partition) > self.period.named(as_business_date(last)))

    def _partition_values(self) -> pa.ChunkedArray:
        if not self.partition_column:
            raise DefinitionError(f"{self.product} has no partitions.")
        return self._listing["partition"]

    def _typed(self, partitions: Sequence[Any]) -> pa.Array:
        """Return the names of some partitions as values like those of the listing."""
        if self.period:
            partitions = [self.period.named(value) for value in partitions]
        try:
            return pa.array(partitions).cast(self._partition_values().type)
        except pa.ArrowException:
            kind = self.record.columns[str(self.partition_column)]
            raise DefinitionError(f"Name the partitions of {self.product} in a list of {kind} values.") from None

    def _record_of(self, run_id: str | None) -> ReleaseRecord:
        record = self.record if run_id == self.run_id else self.table.record_of_run(run_id or "")
        if record is None:
            raise LakeError(f"Release {self.id} of {self.product} has a file that DataRaft did not publish.")
        return record

    def _require_kept(self) -> None:
        if self.version in self.table.removed():
            raise NoReleaseError(f"Release {self.id} of {self.product} has been removed by clean.")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("record", "_listing", "_held")}


def releases_of(table: Table, after: int) -> list[LakeRelease]:
    """Return the kept releases of a later version, oldest first."""
    current = table.current()
    if current is None or current.version <= after:
        return []
    removed, entries = table.removed(), table.log.listing(after)
    versions = range(after + 1, current.version + 1)
    kept = [version for version in versions if version not in removed and entry_name(version) in entries]
    table.read_ahead(kept)
    return [LakeRelease.of(table, record) for record in map(table.record, kept) if record]


def file_damage(folder: Folder, digests: Mapping[str, str]) -> list[str]:
    """Return a sentence for each file that is missing, or differs from its digest."""

    def inspect(name: str) -> str | None:
        try:
            if is_intact(folder, name, Blob(name, (folder, name)).sha256, digests[name]):
                return None
        except FileNotFoundError:
            return f"{folder.uri(name)} is missing."
        return f"{folder.uri(name)} has changed since it was published."

    return list(filter(None, in_parallel(inspect, digests)))
