"""Releasing the members of a bundle as one. Each table commits first, and a manifest then makes all of that count."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from deltalake import CommitProperties

from dataraft_core.definition import sla
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import ConflictError, DataRaftError
from dataraft_core.lake.table import Table
from dataraft_core.lake.transaction import KEEP_THE_LOG
from dataraft_core.storage.bundle_log import BundleLog
from dataraft_core.storage.lease import confirm_locks


@dataclass(frozen=True)
class Pending:
    """A release of a bundle that is being written."""

    number: int
    written: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """The record of each member that has committed to its table."""


@contextlib.contextmanager
def releasing(log: BundleLog, tables: Sequence[Table], run_id: str, record: Mapping[str, Any]) -> Iterator[Pending]:
    """Release what the block commits to the members' tables, or none of it. Only under the bundle's lock."""
    take_back(tables)
    pending, before = Pending(log.last_number() + 1), {table.product: table.current() for table in tables}
    try:
        yield pending
    except Exception:
        # If this fails too, the next run does it.
        with contextlib.suppress(OSError, DataRaftError):
            take_back(tables)
        raise
    members = {product: release["id"] if release else None for product, release in (before | pending.written).items()}
    current = log.current()
    if current and current["members"] == members:
        return
    commit_manifest(log, pending.number, run_id, {**record, "members": members})
    for table in tables:
        if table.product in pending.written:
            table.note_latest(pending.written[table.product]["version"])


def commit_manifest(log: BundleLog, number: int, run_id: str, contents: Mapping[str, Any]) -> None:
    """Commit a release of the bundle. Raises `ConflictError` if its number is taken."""
    identity = {"id": f"{number}-{digest_of(run_id)[:8]}", "version": number, "run_id": run_id}
    if not log.create(number, {**contents, **identity, "published_at": sla.now().isoformat()}):
        raise ConflictError(f"Another run of {log.bundle} came first.")


def take_back(tables: Iterable[Table]) -> None:
    """Undo each commit that no manifest has released, so that any Delta reader gets the last release again."""
    for table in tables:
        head = table.head()
        if head < 1 or not (record := table.unreleased(head)):
            continue
        # A run that has lost its lock may still be about to commit its manifest. One of the two gets the number.
        table.bundle_log(record["bundle"]["id"]).void(record["bundle_version"])
        if not table.unreleased(head):
            continue
        released, delta = table.latest_record(head), table.open()
        confirm_locks()
        with table.explained():
            delta.restore(
                released["version"] if released else 0,
                commit_properties=CommitProperties(max_commit_retries=0),
                post_commithook_properties=KEEP_THE_LOG,
            )
        table.make_durable(delta.version())
