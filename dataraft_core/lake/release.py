"""A release in a lake."""

import bisect
import contextlib
import functools
import operator
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Any

import pyarrow as pa

from dataraft_core.definition.dates import file_name
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Gap
from dataraft_core.definition.types import arrow_type
from dataraft_core.delivery.delivery import Delivery, Origin
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.errors import DefinitionError, LakeError, NoReleaseError
from dataraft_core.lake import pins
from dataraft_core.lake.delta_log import entry_name
from dataraft_core.lake.erasures import Removal
from dataraft_core.lake.evolution import schema_of
from dataraft_core.lake.file_names import run_of
from dataraft_core.lake.inherited import Inherited
from dataraft_core.lake.lineage import Lineage
from dataraft_core.lake.manifest import read_manifest
from dataraft_core.lake.partitions import Layout
from dataraft_core.lake.snapshot import DataFile, Key, Snapshot
from dataraft_core.lake.table import Table
from dataraft_core.lake.timeline import Part, Timeline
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
        rows = record.table_rows - sum(each.rows for each in _removals_from(table, record.version))
        return cls(*identity, rows, record.published_at, record.run_id, record.as_read, table)

    @property
    def amended(self) -> int:
        """The version of the last erasure that took rows out of it, or 0."""
        return max((each.version for each in _removals_from(self.table, self.version)), default=0)

    def describe(self) -> dict[str, Any]:
        """Return what names the release, as JSON-ready data."""
        return super().describe() | ({"amended": self.amended} if self.amended else {})

    @property
    def schema(self) -> pa.Schema:
        """The columns and their types."""
        return schema_of(self.record.columns)

    @property
    def partition_column(self) -> str | None:
        """The column by which the table is partitioned, if there is one."""
        return self.record.partition_column

    def partitions(self) -> list[Any]:
        """Return the partitions that it holds, in order: values of their column, starts of periods, or pairs of both.

        Raises:
            DefinitionError: The product has no partitions.
        """
        return list(self._in_order.values())

    def holds(self, partition: Any) -> bool:
        """Return whether a partition has been published, even with no rows."""
        return bool(self._keys([partition]))

    def partition_rows(self, partitions: Sequence[Any]) -> dict[Any, int]:
        """Count the rows of each of some partitions."""
        return {name: sum(self._files[file].rows for file in self._names([name])) for name in partitions}

    def only(self, partitions: Sequence[Any]) -> "LakeRelease":
        """Return a view of the release that has only some of its partitions. Its `rows` counts those."""
        selected = tuple(self._layout.names_of(self._keys(partitions)))
        return replace(self, selected=selected, rows=sum(self._files[file].rows for file in self._names(partitions)))

    def files(self, partitions: Sequence[Any] | None = None) -> list[str]:
        """Return the names of the Parquet files, which are in the folder `uri`, in the order of their rows.

        Args:
            partitions: Values of the partition column, business dates, or pairs of both. By default, all of them.

        Raises:
            DefinitionError: The product has no partitions, or these are not of its column's type.
            NoReleaseError: The release has been cleaned away.
        """
        if self.version not in self.table.removed():
            return self._names(partitions)
        if (pinned := pins.pinned_files(self.table, self.run_id)) and pinned.issuperset(self._names(partitions)):
            return self._names(partitions)
        raise self._cleaned()

    def _names(self, partitions: Sequence[Any] | None) -> list[str]:
        if self.record.merge and partitions is None:
            return [file.name for file in read_manifest(self.table, self.record)[0] if file.name in self._files]
        if partitions is None and not self.partition_column:
            return sorted(self._files)
        keys = self._in_order if partitions is None else self._keys(partitions)
        return [name for key in keys for name in sorted(self._by_key[key])]

    def files_by_partition(self) -> dict[Any, list[str]]:
        """Return the names of each partition's files."""
        self._require_kept()
        return {name: sorted(self._by_key[key]) for key, name in self._in_order.items()}

    def delivery(self, partitions: Sequence[Any] | None = None) -> Delivery:
        """Return the rows, without loading them.

        Args:
            partitions: Values of the partition column, business dates, or pairs of both. By default, all of them.

        Raises:
            LakeError: A file is missing or damaged, or the release has been cleaned away.
        """
        rows = self.read_files(self.files(partitions))
        return replace(rows, origin=Origin(stands="whole")) if self.record.merge else rows

    def verified(self, partitions: Sequence[Any] | None = None) -> Delivery:
        """Return the same rows as `delivery`. Raises `LakeError` if a file differs from its digest."""
        digests = self.digests(partitions)
        if damage := self.damage(digests):
            raise LakeError(f"{damage[0]} It is not what passed the gate.")
        return self.read_files(list(digests))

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
        # The run that wrote a file may only have written another's rows again, in wider types.
        writers = {file: self._record_of(run_of(file)) for file in self._names(partitions)}
        runs = (record.rewritten.get(file, record.run_id) for file, record in writers.items())
        return [LakeRelease.of(self.table, self._record_of(run_id)) for run_id in dict.fromkeys(runs)]

    def as_of(self, instant: datetime) -> "LakeRelease":
        """Return the release that was current at an instant: this one, or an earlier one.

        Raises:
            NoReleaseError: There was none yet.
        """

        def is_later(version: int) -> bool:
            record = self.table.latest_record(version)
            return record is not None and record.published_at > instant

        version = self.version
        if self.published_at > instant:
            version = bisect.bisect_left(range(version), True, key=is_later) - 1
        if not (record := self.table.latest_record(version)):
            raise NoReleaseError(f"{self.product} had no release yet at {instant:%Y-%m-%d %H:%M} UTC.")
        return LakeRelease.of(self.table, record)

    def of_date(self, business_date: date) -> "LakeRelease":
        """Return this release or, if each business date replaces its table, the last one of that date, if any."""
        record = self.record
        if not record.is_dated or record.partition_column or record.merge or record.business_date == business_date:
            return self
        version = Timeline(self.table).last_of_date.get(file_name(business_date), self.version)
        found = self.table.record(version) if version < self.version else None
        return LakeRelease.of(self.table, found).unless_withdrawn() if found else self

    def unless_withdrawn(self) -> "LakeRelease":
        """Return this release or, if a rollback has withdrawn any of its rows, the release that the rollback made."""
        timeline = Timeline(self.table)
        origins = ((part, timeline.origin(part, self.version)) for part in timeline.parts)
        rollbacks = [found.version for part, old in origins if old and (found := timeline.withdrawal(part, old))]
        record = self.table.record(max(rollbacks)) if rollbacks else None
        return LakeRelease.of(self.table, record).unless_withdrawn() if record else self

    @property
    def gaps(self) -> list[Gap]:
        """The expected slices that were missing when its rows were made, of any product upstream."""
        return self.inherited().gaps()

    @property
    def waivers(self) -> list[dict[str, Any]]:
        """The waivers behind its rows, also those upstream, each with its `product` and `business_date`."""
        return self.inherited().waivers()

    def inherited(self, partitions: Sequence[Any] | None = None) -> Inherited:
        """Return what is behind its rows, or those of some partitions."""
        lineage = Lineage()
        return Inherited.of(lineage, lineage.timeline(self.table), self.version, self.parts(partitions))

    def parts(self, partitions: Sequence[Any] | None) -> list[Part] | None:
        """Return some of its partitions as its timeline names them, or None for all."""
        partitions = self.selected if partitions is None else partitions
        if partitions is None or not (self.period or self.record.each):
            return None
        return [key if self.period else (None, key[0]) for key in self._keys(partitions)]

    def later(self) -> list["LakeRelease"]:
        """Return the product's kept releases after this one, oldest first."""
        return releases_of(Table(self.product, self.table.folder), self.version)

    def digests(self, partitions: Sequence[Any] | None = None) -> dict[str, str]:
        """Return the SHA-256 that each file, or each of some partitions, had when it was published, by its name."""
        return {name: self._record_of(run_of(name)).files[name] for name in self.files(partitions)}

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

    def pin_files(self, name: str, partitions: Sequence[Any] | None) -> None:
        """Keep the files of some partitions, or of all, as far as they are still there. Those stay readable."""
        with pins.no_cleaning(self.table):
            files = set(self._names(partitions))
            if self.version not in self.table.removed() and files == self._files.keys():
                pins.pin(self.table, name, self.run_id)
            else:
                pins.pin_files(self.table, name, self.run_id, files)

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

    @property
    def _files(self) -> Mapping[str, DataFile]:
        """All files of the table at this version, with the rows that they have now."""
        if not (removals := _removals_from(self.table, self.version)):
            return self._snapshot.files
        if "_amended_files" not in vars(self):
            files = vars(self)["_amended_files"] = dict(self._snapshot.files)
            for each in removals:
                files[each.file] = files[each.file]._replace(rows=files[each.file].rows - each.rows)
        return vars(self)["_amended_files"]

    @functools.cached_property
    def _snapshot(self) -> Snapshot:
        snapshot = self.table.snapshot_at(self.version)
        if snapshot.rows != self.record.table_rows:
            raise self.table.damaged(f"no longer gives release {self.id} the rows that it had")
        return snapshot

    @functools.cached_property
    def _layout(self) -> Layout:
        if not (column := self.partition_column):
            raise DefinitionError(f"{self.product} has no partitions.")
        beside = self.record.each_column if self.period else None
        return Layout(column, arrow_type(self.record.columns[column]), self.period, beside)

    @functools.cached_property
    def _by_key(self) -> Mapping[Key, Sequence[str]]:
        """The files of each partition that it has."""
        found = self._snapshot.partitions
        if self.selected is None:
            return found
        return {key: found[key] for key in map(self._layout.key_of, self.selected)}

    @functools.cached_property
    def _in_order(self) -> dict[Key, Any]:
        """The name of each partition that it has, in their order."""
        return self._sorted(self._by_key)

    def _sorted(self, keys: Collection[Key]) -> dict[Key, Any]:
        return dict(sorted(zip(keys, self._layout.names_of(keys), strict=True), key=operator.itemgetter(1)))

    def _keys(self, partitions: Sequence[Any]) -> list[Key]:
        """Return those of some partitions that it has, in order."""
        try:
            asked = set(self._layout.asked_for(partitions))
        except pa.ArrowException:
            kind = self.record.columns[str(self.partition_column)]
            raise DefinitionError(f"Name the partitions of {self.product} in a list of {kind} values.") from None
        last = self.record.last_period
        # The usual run is for a later period than all that are held, and so needs no list of the files.
        if last and all(period and period > last for period, _ in asked):
            return []
        found = self._by_key.keys() & asked
        if self._layout.beside and any(None in key for key in asked):
            found |= {key for key in self._by_key if (key[0], None) in asked or (None, key[1]) in asked}
        return list(self._sorted(found))

    def _record_of(self, run_id: str | None) -> ReleaseRecord:
        record = self.record if run_id == self.run_id else self.table.record_of_run(run_id or "")
        if record is None:
            raise LakeError(f"Release {self.id} of {self.product} has a file that DataRaft did not publish.")
        return record

    def _require_kept(self) -> None:
        if self.version in self.table.removed():
            raise self._cleaned()

    def _cleaned(self) -> NoReleaseError:
        return NoReleaseError(f"Release {self.id} of {self.product} has been removed by clean.")

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("record", "_snapshot", "_layout", "_by_key", "_in_order", "_amended_files")
        }


def _removals_from(table: Table, version: int) -> list[Removal]:
    return [each for each in table.removals() if each.first <= version < each.stop]


def releases_of(table: Table, after: int, most: int | None = None) -> list[LakeRelease]:
    """Return the kept releases of a later version, oldest first: all, or the first so many."""
    current = table.current()
    if current is None or current.version <= after:
        return []
    removed, entries = table.removed(), table.log.listing(after)
    versions = range(after + 1, current.version + 1)
    kept = [version for version in versions if version not in removed and entry_name(version) in entries]
    found: list[LakeRelease] = []
    while kept and len(found) != most:
        count = len(kept) if most is None else most - len(found)
        batch, kept = kept[:count], kept[count:]
        table.read_ahead(batch)
        found += [LakeRelease.of(table, record) for record in map(table.record, batch) if record]
    return found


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
