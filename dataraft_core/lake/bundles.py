"""Releasing the members of a bundle as one. Each table commits first, and a manifest then makes all of that count."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.definition import sla
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import ConflictError, DataRaftError
from dataraft_core.lake.summary import voiding
from dataraft_core.lake.table import STILL_CURRENT, Table, milliseconds
from dataraft_core.storage.bundle_log import BundleLog, Manifest


@dataclass
class Pending:
    """A release of a bundle that is being written."""

    number: int
    written: dict[str, str] = field(default_factory=dict)
    """The release id of each member that has committed to its table."""
    manifest: Manifest | None = None


@contextlib.contextmanager
def releasing(log: BundleLog, tables: Sequence[Table], run_id: str, record: Mapping[str, Any]) -> Iterator[Pending]:
    """Release what the block commits to the members' tables, or none of it. Only under the bundle's lock."""
    pending = Pending(log.last_number() + 1)
    members = {table.product: release.id if (release := table.current()) else None for table in tables}
    try:
        yield pending
        members |= pending.written
        current = log.current()
        if current and current["members"] == members:
            return
        pending.manifest = commit_manifest(log, pending.number, run_id, {**record, "members": members})
    except Exception:
        # If this fails too, the next run does it.
        with contextlib.suppress(OSError, DataRaftError):
            take_back(tables)
            # Only the reply may have been lost.
            pending.manifest = log.manifest(pending.number)
        if not pending.manifest or pending.manifest["run_id"] != run_id:
            raise
    for table in tables:
        if table.product in pending.written:
            table.note_latest()


def commit_manifest(log: BundleLog, number: int, run_id: str, contents: Mapping[str, Any]) -> Manifest:
    """Commit a release of the bundle. Raises `ConflictError` if its number is taken."""
    identity = {"id": f"{number}-{digest_of(run_id)[:8]}", "version": number, "run_id": run_id}
    manifest = {**contents, **identity, "published_at": sla.now().isoformat()}
    if not log.create(number, manifest):
        raise ConflictError(f"Another run of {log.bundle} came first.")
    return log.manifest(number) or manifest


def take_back(tables: Iterable[Table]) -> None:
    """Undo each commit that no manifest has released, so that any Delta reader gets the last release again."""
    for table in tables:
        while record := table.unreleased(table.snapshot().version):
            assert record.bundle and record.bundle_version
            # A run that has lost its lock may still be about to commit its manifest. One of the two gets the number.
            table.bundle_log(record.bundle.id).void(record.bundle_version)
            if table.unreleased(record.version):
                _restore(table)


def _restore(table: Table) -> None:
    """Try to commit the files and the columns of the current release again."""
    current = table.current()
    released = table.snapshot_at(current.version if current else 0)
    changes, _ = table.snapshot().changes_to(released.files, milliseconds())
    actions = [{"metaData": released.metadata}, *changes, voiding(table.snapshot().version)]
    table.commit("RESTORE", {STILL_CURRENT: released.version}, actions)
