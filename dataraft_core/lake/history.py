"""Replaying a table's whole log: which releases there are, and which of them each file belongs to."""

import bisect
import contextlib
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import quote

import pyarrow as pa

from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.lake.foreign import foreign_change
from dataraft_core.lake.snapshot import Action
from dataraft_core.lake.table import Table, commit_info
from dataraft_core.storage.failures import is_store_failure, store_error


@dataclass
class File:
    size: int
    rows: int
    spans: list[range] = field(default_factory=list)
    """The versions in which it is part of the table."""
    has_bounds: bool = False
    """The log holds the least and greatest value of its keys, as format 1 wrote them."""
    partition: Mapping[str, str] = field(default_factory=dict)


@dataclass
class History:
    table: Table
    head: int
    records: dict[int, ReleaseRecord] = field(default_factory=dict)
    """The releases that are still kept, by version."""
    files: dict[str, File] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    run_ids: dict[int, str] = field(default_factory=dict)
    """The run of each release, kept or not."""
    origins: dict[str, str] = field(default_factory=dict)
    """For each file that was rewritten, the run that delivered its rows."""
    workdirs: set[str] = field(default_factory=set)
    """Those of the runs that published to the table where it now is."""
    problems: list[str] = field(default_factory=list)
    """Where the log contradicts a release's record, or what deltalake reads."""
    _live: set[str] = field(default_factory=set)
    _with_vectors: set[str] = field(default_factory=set)
    _rows: int = 0

    @classmethod
    def of(cls, table: Table) -> "History":
        """Replay the table's log. Raises `LakeError` if any version cannot be read."""
        table.refresh()
        table.current()
        history, removed = cls(table, table.snapshot().version), table.removed()
        for version, actions in enumerate(table.log.each(range(history.head + 1))):
            try:
                history._apply(actions, version)
                if record := table.record_in(commit_info(actions), version):
                    history._add_release(record, kept=version not in removed)
            except (KeyError, TypeError, ValueError):
                raise table.damaged(f"has a damaged entry for version {version}") from None
        history._compare_with_deltalake()
        return history

    def files_of(self, versions: Iterable[int]) -> set[str]:
        """Return the names of the files that any of these versions holds."""
        ordered = sorted(versions)

        def holds_any(span: range) -> bool:
            return bisect.bisect_left(ordered, span.start) < bisect.bisect_left(ordered, span.stop)

        return {name for name, file in self.files.items() if any(map(holds_any, file.spans))}

    def state_files_of(self, versions: Iterable[int]) -> dict[str, str]:
        """Return the digest of each manifest, and each file of deleted keys, of some kept releases."""
        files = (self.records[version].state_files for version in versions)
        return {name: sha256 for digests in files for name, sha256 in digests.items()}

    def _apply(self, actions: list[Action], version: int) -> None:
        """Note the files that a commit removes and adds.

        A commit may remove a file and add it again, in any order, to change its deletion vector.
        """
        for name in (action["remove"]["path"] for action in actions if "remove" in action):
            if name in self._live:
                file = self.files[name]
                file.spans[-1] = range(file.spans[-1].start, version)
                self._live.remove(name)
                self._with_vectors.discard(name)
                self._rows -= file.rows
        for added in (action["add"] for action in actions if "add" in action):
            name, statistics = added["path"], json.loads(added.get("stats") or "{}")
            file = self.files.setdefault(name, File(added["size"], statistics.get("numRecords", 0)))
            if name in self._live:
                # An erasure has written it again.
                self._rows += statistics.get("numRecords", 0) - file.rows
            file.size, file.rows = added["size"], statistics.get("numRecords", 0)
            file.partition = added.get("partitionValues") or {}
            file.has_bounds |= bool(statistics.get("minValues") or statistics.get("maxValues"))
            if added.get("deletionVector"):
                self._with_vectors.add(name)
            if name not in self._live:
                file.spans.append(range(version, sys.maxsize))
                self._live.add(name)
                self._rows += file.rows

    def _add_release(self, record: ReleaseRecord, kept: bool) -> None:
        self.digests |= record.files
        self.origins |= record.rewritten
        self.run_ids[record.version] = record.run_id
        if record.workdir and record.uri == self.table.folder.address:
            self.workdirs.add(record.workdir)
        if not kept:
            return
        self.records[record.version] = record
        release = f"Release {record.id} of {self.table.product}"
        if unlisted := sorted(record.files.keys() - self._live):
            self.problems.append(f"{release} no longer lists {unlisted[0]}.")
        elif self._with_vectors:
            self.problems.append(f"{release} has rows that another program deleted by a deletion vector.")
        elif self._rows != record.table_rows:
            self.problems.append(f"{release} had {record.table_rows:,} rows, but the log gives it {self._rows:,}.")

    def _compare_with_deltalake(self) -> None:
        """Note a problem if another reader, which starts from a checkpoint, gets other files than the entries give."""
        listed = _listed_by_deltalake(self.table, self.head)
        if listed is None:
            self.problems.append(f"deltalake cannot read the log of {self.table.folder.address}.")
        elif change := foreign_change(self.table, self.table.current()):
            self.problems.append(change)
        elif not listed == self._live == self.table.snapshot().files.keys():
            log = self.table.log.folder.address
            self.problems.append(f"The entries and the checkpoints of {log} list different files.")


def _listed_by_deltalake(table: Table, version: int) -> set[str] | None:
    """Return the files of a version, or None if deltalake cannot read it."""
    from deltalake import DeltaTable

    address, options = table.folder.address, None
    try:
        with contextlib.ExitStack() as stack:
            if not table.folder.local:
                settings = table.folder.settings()
                address = quote(address, safe=":/")
                options = stack.enter_context(settings.applied()) | {"max_retries": str(settings.retries)}
            delta = DeltaTable(address, version, options)
            return set(pa.table(delta.get_add_actions(flatten=True))["path"].to_pylist())
    except Exception as error:
        if not is_store_failure(error):
            return None
        failure = store_error(table.folder.address, error)
    # Raised out here, so that the client's own exception is not kept as its context.
    raise failure
