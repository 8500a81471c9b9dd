"""One product's Delta table: where its files are, and how it stood when its log was last read."""

import contextlib
import functools
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.changes.key_hashes import KeyHashes
from dataraft_core.definition.record import FORMAT, ReleaseRecord
from dataraft_core.delivery.matching import Matcher
from dataraft_core.errors import LakeError, UnfitForLakeError
from dataraft_core.lake import erasures
from dataraft_core.lake.delta_log import DeltaLog, Listing, checkpoints_in, entry_name, version_of
from dataraft_core.lake.file_names import run_of
from dataraft_core.lake.latest import Latest
from dataraft_core.lake.snapshot import Action, Snapshot
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.bundle_log import BundleLog
from dataraft_core.storage.folder import Folder, check_format, split

CHECKPOINT_INTERVAL = 100
RELEASE, DECISION, CREATION, ERASURE = "dataraft", "dataraft_decision", "dataraft_table", "dataraft_erasure"
"""The keys under which our commits say, in their `commitInfo`, what they are."""
STILL_CURRENT = "dataraft_current"
"""In a commit of ours that is no release: the version of the release whose rows the table has, or 0."""

_BUNDLE = "bundle.json"


@dataclass(eq=False)
class Table:
    product: str
    folder: Folder
    key_ranges: dict[str, Any] = field(default_factory=dict, repr=False)
    """What is known of each file's keys. It is read with the snapshot, and stored with it for the current files."""
    _snapshot: Snapshot | None = field(default=None, repr=False)
    _is_fresh: bool = field(default=False, repr=False)
    _known: int = field(default=-1, repr=False)
    _alone_until: float = field(default=0, repr=False)
    _infos: dict[int, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    _removals: tuple[int, list[erasures.Removal]] = field(default_factory=lambda: (0, []), repr=False)
    _released: dict[int, ReleaseRecord] = field(default_factory=dict, repr=False)

    @property
    def private(self) -> Folder:
        """DataRaft's own records. Delta readers ignore a name that starts with an underscore."""
        return self.folder / "_dataraft"

    @property
    def merge_state(self) -> Folder:
        """The files, other than rows, that belong to releases of changes: their manifests and their deleted keys."""
        return self.private / "changes"

    @property
    def profiles(self) -> Folder:
        """What a history rule knows of each delivery."""
        return self.private / "profiles"

    def key_hashes(self, may_write: bool = True) -> KeyHashes:
        """Return the lists that tell which keys a file does not hold."""
        return KeyHashes(self.private / "keys", may_write)

    @property
    def log(self) -> DeltaLog:
        return DeltaLog(self.folder)

    @property
    def is_ours(self) -> bool:
        """Whether DataRaft created the table. If the start of the log is lost, its files tell."""
        if self.log.folder.file(entry_name(0)):
            return CREATION in self.info(0)
        return self._read_latest()[0] > 0 or self._has_data_files()

    def blob(self, name: str) -> Blob:
        """Return one of the data files."""
        return Blob(self.folder.uri(name), (self.folder, name))

    def refuse_foreign(self) -> None:
        """Raise unless DataRaft created the table, which must exist."""
        if not self.is_ours:
            raise UnfitForLakeError(
                f"{self.folder.address} is a Delta table that DataRaft did not create. Use another id or layer."
            )

    def snapshot(self) -> Snapshot:
        """Return the table as it was last read. Raises if there are signs of a later version that is lost."""
        if self._snapshot is None or not self._is_fresh:
            if self._snapshot is None:
                self._known, self._snapshot = self._read_latest()
            self._snapshot = self._brought_up_to_date(self._snapshot)
            self._is_fresh = True
            if self._snapshot.info is not None:
                self._infos[self._snapshot.version] = self._snapshot.info
        return self._snapshot

    def snapshot_at(self, version: int) -> Snapshot:
        if self._snapshot and self._snapshot.version == version:
            return self._snapshot
        return self.log.replay(version, self.log.listing())

    def refresh(self) -> None:
        """Read what others have committed meanwhile, when that is next needed."""
        self._is_fresh, self._alone_until = False, 0

    def commit(self, operation: str, info: Mapping[str, Any], actions: Sequence[Action]) -> bool:
        """Commit on top of the snapshot. Returns False if another writer came first."""
        snapshot = self.snapshot()
        self.private.require_conditions()
        info = {"timestamp": milliseconds(), "operation": operation, "operationParameters": {}, **info}
        # Whatever fails from here on, the log may have the entry.
        self.refresh()
        after = self.log.commit(snapshot, [{"commitInfo": {**info, "engineInfo": "DataRaft"}}, *actions])
        if after is None:
            return False
        self._snapshot, self._is_fresh, self._infos[after.version] = after, True, info
        if len(after.sources) > CHECKPOINT_INTERVAL:
            # Without a checkpoint readers only take longer, and the next commit tries again.
            with contextlib.suppress(OSError):
                self.log.write_checkpoint(after)
        return True

    def note_latest(self) -> None:
        """Store the snapshot, so that the next reader needs no entry of the log."""
        self._latest.note(self.snapshot(), self.key_ranges)

    def forget_old_ranges(self) -> None:
        """See to it that no key of a file that the table no longer has stays in a cache."""
        # Format 2 had the ranges in a file of their own.
        self.private.delete("key_ranges.json")
        self._latest.forget_old_ranges(self.snapshot(), self.key_ranges)

    def current(self) -> ReleaseRecord | None:
        """The record of the current release, if there is one."""
        record = self.latest_record(self.snapshot().version)
        known = self._known
        is_passed_over = known > 0 and (not record or known > record.version)
        if is_passed_over and STILL_CURRENT not in self.info(known):
            raise self.damaged(f"has lost the record of the release in version {known}")
        return record

    def latest_record(self, version: int) -> ReleaseRecord | None:
        """The last release at or before a version. It never looks past a version that it cannot read."""
        while version > 0:
            if record := self.record(version):
                return record
            version = self.info(version).get(STILL_CURRENT, version - 1)
        return None

    def info(self, version: int) -> Mapping[str, Any]:
        """The `commitInfo` of a version."""
        if version not in self._infos:
            self._infos[version] = commit_info(self.log.actions(version))
        return self._infos[version]

    def read_ahead(self, versions: Sequence[int]) -> None:
        """Fetch the entries of some versions, several at a time."""
        unread = [version for version in versions if version not in self._infos]
        self._infos.update(zip(unread, map(commit_info, self.log.each(unread)), strict=True))

    def record(self, version: int) -> ReleaseRecord | None:
        """The release that a version is, or None for a commit that is not one."""
        if version not in self._released:
            if not (record := self.record_in(self.info(version), version)):
                return None
            self._released[version] = record
        return self._released[version]

    def record_in(self, info: Mapping[str, Any], version: int) -> ReleaseRecord | None:
        """The release that a commit is. That of a bundle's member is one only if the bundle's manifest names it."""
        stored = self.stored_in(info, RELEASE, version)
        if stored is None:
            return None
        record = ReleaseRecord.of(stored)
        return record if self._is_named_by_bundle(record) else None

    def unreleased(self, version: int) -> ReleaseRecord | None:
        """The record of a member's commit that its bundle has not released, if the version is such a one."""
        if version < 1 or self.record(version):
            return None
        stored = self.stored_in(self.info(version), RELEASE, version)
        return ReleaseRecord.of(stored) if stored else None

    def stored_in(self, info: Mapping[str, Any], kind: str, version: int) -> dict[str, Any] | None:
        """Read the record of a release or a decision, if a commit has one."""
        if kind not in info:
            return None
        try:
            stored = json.loads(info[kind])
        except ValueError:
            raise self.damaged(f"has a damaged record in version {version}") from None
        return check_format(stored, FORMAT, self.log.folder.uri(entry_name(version)))

    def record_with_id(self, release_id: str) -> ReleaseRecord | None:
        """Return the record of the release with this id, which starts with its version."""
        version = str(release_id).partition("-")[0]
        if version.isdecimal() and self.log.folder.file(entry_name(int(version))):
            record = self.record(int(version))
            if record and record.id == release_id:
                return record
        return None

    def record_of_run(self, run_id: str) -> ReleaseRecord | None:
        """Return the record of a run's release. The index has its version under the run's id."""
        version = self.snapshot().index.get(run_id)
        return None if version is None else self.record(version)

    def bundle_log(self, bundle: str) -> BundleLog:
        return BundleLog.in_layer(self._layer, bundle)

    def beside(self, product: str) -> "Table":
        """The table of another product in the same layer."""
        return Table(product, self._layer / product)

    def bundle(self) -> BundleLog | None:
        """The bundle of which the product is a member now."""
        if not self.folder.local and time.monotonic() < self._alone_until:
            return None
        marker = self.private.read_record(_BUNDLE, 1)
        if not marker:
            # A short run then asks its store once, and not again just before its commit.
            self._alone_until = time.monotonic() + 1
        if marker and (log := self.bundle_log(marker["bundle"])).has_member(self.product):
            return log
        return None

    def join(self, bundle: str) -> None:
        """Note where to look up whether the product is a member."""
        self._alone_until = 0
        if self.private.read_record(_BUNDLE, 1) != {"format": 1, "bundle": bundle}:
            self.private.write_record(_BUNDLE, {"bundle": bundle}, 1)

    def removals(self) -> list[erasures.Removal]:
        """What erasures have taken out of its files, as far as its log has been read."""
        index = (self._snapshot or self.snapshot()).index
        if (last := index.get(erasures.LAST, 0)) != self._removals[0]:
            self._removals = (last, erasures.removals_in(index))
        return self._removals[1]

    def erased(self) -> Matcher:
        """Return what matches the rows that must not come back."""
        return erasures.Hashes(self.private).matcher(*erasures.begun_in(self.snapshot().index))

    def forget_ranges(self) -> None:
        """See to it that no cache has a key of any file. Raises if that cannot be done."""
        self.key_ranges = {}
        self.private.delete("key_ranges.json")
        self._latest.start_afresh(self.snapshot())

    def removed(self) -> set[int]:
        """The versions that `clean` has taken away."""
        record = self.private.read_record("removed.json", 1) or {"versions": []}
        return set(record["versions"])

    def mark_removed(self, versions: set[int]) -> None:
        self.private.write_record("removed.json", {"versions": sorted(self.removed() | versions)}, 1)

    def damaged(self, fault: str) -> LakeError:
        return self.log.damaged(fault)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.product, self.folder)

    @property
    def _layer(self) -> Folder:
        return split(self.folder.address, self.folder.options)[0]

    def _is_named_by_bundle(self, record: ReleaseRecord) -> bool:
        if not (record.bundle and record.bundle_version):
            return True
        manifest = self.bundle_log(record.bundle.id).manifest(record.bundle_version)
        return manifest is not None and manifest["members"].get(self.product) == record.id

    @functools.cached_property
    def _latest(self) -> Latest:
        return Latest(self.private)

    def _read_latest(self) -> tuple[int, Snapshot | None]:
        version, cached = self._latest.read()
        if not cached:
            return version, None
        self.key_ranges = dict(cached.key_ranges)
        return version, cached.snapshot

    def _brought_up_to_date(self, earlier: Snapshot | None) -> Snapshot:
        """Go on from an earlier snapshot if the log still has what that was made from, and otherwise start afresh."""
        if earlier and earlier.sources:
            listing = self.log.listing(version_of(min(earlier.sources)))
            is_intact = earlier.sources.items() <= listing.items()
            if is_intact and checkpoints_in(listing).keys() == checkpoints_in(earlier.sources).keys():
                return self.log.advanced(earlier, self._head_of(listing), listing)
        listing = self.log.listing()
        return self.log.replay(self._head_of(listing), listing)

    def _head_of(self, listing: Listing) -> int:
        head = max([self._known, *map(version_of, listing)])
        if head < 0 and self._has_data_files():
            head = 0
        # A writer may have come after the listing.
        if head >= 0 and entry_name(head) not in listing and not self.log.folder.file(entry_name(head)):
            raise self.damaged(f"lacks version {head}")
        return head

    def _has_data_files(self) -> bool:
        return any(map(run_of, self.folder.names())) and self.private.exists()


def commit_info(actions: Sequence[Action]) -> Mapping[str, Any]:
    return next((action["commitInfo"] for action in actions if "commitInfo" in action), {})


def milliseconds() -> int:
    """Return the time as Delta's log has it."""
    return time.time_ns() // 1_000_000
