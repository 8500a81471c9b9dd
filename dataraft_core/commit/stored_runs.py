"""What is stored of runs, whichever kind of first port they have."""

from collections.abc import Mapping
from dataclasses import dataclass

from dataraft_core.commit.bundle import BundleRunRecord, retained_runs
from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journaled.store import Store
from dataraft_core.commit.part import Part
from dataraft_core.commit.receipts import PortStatus
from dataraft_core.commit.shared import Shared
from dataraft_core.commit.unfinished import as_it_was, unfinished
from dataraft_core.definition.record import Record
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.plan import Plan


@dataclass(frozen=True)
class StoredRun:
    """A run that has begun to write its ports."""

    run_id: str
    record: Record
    ports: Mapping[str, PortStatus]
    release_id: str | None
    unfinished: bool


def stored_run(plan: Plan, run_id: str, shared: Shared | None = None) -> StoredRun | None:
    if plan.follows_log:
        part = Part.find(plan, run_id, shared or Shared())
        return _of_part(part) if part else None
    journal = Store(plan).find(run_id)
    return _of_journal(journal) if journal else None


def unfinished_publications(plan: Plan, asking: bool = False) -> list[StoredRun]:
    """Return a product's unfinished runs, in order. With `asking`, targets say what they hold."""
    found = [_of_part(part) for earlier in as_it_was(plan) for part in unfinished(earlier, Shared()) if part.release]
    if plan.follows_log:
        return found + list(map(_of_part, unfinished(plan, Shared(), asking)))
    return found + list(map(_of_journal, Store(plan).unfinished()))


def stored_bundle_run(plan: BundlePlan, run_id: str, shared: Shared | None = None) -> StoredRun | None:
    if not (record := BundleRunRecord.find(plan, run_id)):
        return None
    parts = record.parts(plan, shared or Shared())
    ports = {f"{id}/{name}": each.status for id, part in parts.items() for name, each in part.receipts().items()}
    release, is_unfinished = plan.home.release_of_run(run_id), any(part.is_unfinished for part in parts.values())
    return StoredRun(run_id, Record.of(record.provenance), ports, release.id if release else None, is_unfinished)


def unfinished_bundle_runs(plan: BundlePlan) -> list[StoredRun]:
    """Return a bundle's unfinished runs, in order. Targets say what they hold."""
    shared = Shared()
    parts = [part for member in plan.members.values() for part in unfinished(member, shared, asking=True)]
    released = [(part.release.record.bundle_version or 0, part.whole_run_id) for part in parts if part.release]
    run_ids = [run_id for _, run_id in sorted(released)] + [each.run_id for each in retained_runs(plan, shared)]
    return list(filter(None, (stored_bundle_run(plan, run_id, shared) for run_id in dict.fromkeys(run_ids))))


def _of_part(part: Part) -> StoredRun:
    ports = {name: receipt.status for name, receipt in part.receipts().items()}
    return StoredRun(
        part.whole_run_id, part.checked.record, ports, part.release.id if part.release else None, part.is_unfinished
    )


def _of_journal(journal: Journal) -> StoredRun:
    ports = {name: state.status for name, state in journal.ports.items()}
    return StoredRun(journal.run_id, journal.record, ports, journal.release_id, journal.retained)
