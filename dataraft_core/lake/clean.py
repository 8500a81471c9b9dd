"""Cleaning a table: old releases, the files that only they need, and what killed processes left behind."""

import bisect
import json
import re
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

from dataraft_core.commit.owed import owed_releases
from dataraft_core.commit.prune import Cleaning, prune_workdir
from dataraft_core.definition import sla
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.definition.retention import Retention
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import LakeError, wrap
from dataraft_core.lake import pins, writers
from dataraft_core.lake.delta_log import checkpoints_in, entry_name
from dataraft_core.lake.file_names import run_of
from dataraft_core.lake.history import History
from dataraft_core.lake.lake_log import LakeLog
from dataraft_core.lake.profiles import outdated
from dataraft_core.lake.table import Table
from dataraft_core.plan.place import Place
from dataraft_core.storage.archive import Archive
from dataraft_core.storage.entry import Entry
from dataraft_core.storage.lease import confirm_locks
from dataraft_core.storage.workdir import SharedWorkdir, Workdir

KEPT = 10
"""How many releases stay by default."""
_UNFINISHED_BY_DELTALAKE = re.compile(r"(\d{20})\..*#\d+")
"""On a disk, deltalake writes a file of the log under such a name first."""


def clean(
    table: Table,
    keep: int | None,
    older_than: timedelta,
    workdir: Workdir,
    outcome: Cleaning,
    first_port: str | None = None,
    retention: Retention | None = None,
) -> None:
    """Add to the outcome what can go and, if it is `applied`, remove it. Raises `LakeError` on any doubt.

    The default `retention` is that of the current release, whose least age for releases holds in any case.
    """
    with pins.no_cleaning(table):
        # In this order: a writer is known to be at work from before it stages a file until it has committed.
        stored = {entry.name: entry for entry in table.folder.entries() if run_of(entry.name)}
        state_files = [entry for entry in table.merge_state.entries() if run_of(entry.name)]
        profiles = list(table.profiles.entries())
        left_before = writers.left_before(table)
        history = _whole_history(table, stored)
        pinned = _pinned_runs(table)

        current = table.current()
        recorded = Retention.of(current and current.retention)
        retention = retention or recorded
        ages = [age for age in (retention.releases, recorded.releases) if age is not None]
        keep = keep or (1 if ages else KEPT)
        cutoff = sla.now() - max([older_than, *ages])
        expired = _expired(history, keep, cutoff, pinned, outcome)
        kept = history.records.keys() - expired
        needed = history.files_of({*kept, history.head}) | pins.pinned_files(table)
        if outcome.applied and expired:
            table.mark_removed(expired)
        confirm_locks()
        for name, entry in stored.items():
            # A run that is still under way may yet commit the files that it has staged.
            is_staged = name not in history.files and entry.mtime_ns > left_before
            if name not in needed and not is_staged:
                outcome.remove(table.folder, entry)
        _remove_merge_state(table, history, state_files, kept, left_before, outcome)
        kept_runs = {*pinned, *(history.run_ids[version] for version in kept)}
        delivering = {history.origins.get(name) or run_of(name) or "" for name in needed}
        for entry in outdated(profiles, kept_runs, delivering):
            outcome.remove(table.profiles, entry)
        _remove_archived(Archive(table.private), retention.archive, outcome)
        _remove_leftovers(table, history, outcome)
        _remove_checkpoints(table, kept, outcome)
        if outcome.applied:
            pins.remove_lapsed(table)
            table.forget_old_ranges()
            remove_bounds(table, history, history.files.keys() - needed)

    before, runs_in_use = None, kept_runs | delivering
    if history.records:
        oldest_kept = list(history.records.values())[-keep:][0]
        before = min(cutoff, oldest_kept.published_at)
    prune_workdir(SharedWorkdir(table.private), table.product, before, runs_in_use, outcome)
    if log := table.bundle():
        prune_workdir(SharedWorkdir(log.folder), log.bundle, before, (), outcome)
    own_runs, own_ports = set(history.run_ids.values()), {None, Place(table.folder.address).key, first_port}

    def is_own(run_id: str, port: str | None) -> bool:
        return run_id in own_runs or port in own_ports

    for address in sorted({workdir.root.address, *history.workdirs}):
        prune_workdir(Workdir(address), table.product, before, runs_in_use, outcome, is_own, retention.rejects)


def _whole_history(table: Table, stored: Mapping[str, Entry]) -> History:
    """The table's history, once it is proven to be what deltalake reads, and the current release is there."""
    try:
        history = History.of(table)
        if history.problems:
            raise LakeError(history.problems[0])
        for name in history.files_of([history.head]):
            entry, uri = stored.get(name) or table.folder.file(name), table.folder.uri(name)
            if entry is None or entry.size != history.files[name].size:
                raise LakeError(f"{uri} is missing or changed, so an older release may hold the only good rows.")
    except LakeError as error:
        raise wrap(LakeError, f"Nothing of {table.product} is cleaned", error) from error
    return history


def _pinned_runs(table: Table) -> dict[str, list[str]]:
    """Return what keeps each run's release: the names of its pins, and the ports that are still owed it."""
    found = pins.pinned_runs(table)
    for port, release in owed_releases(LakeLog(table)):
        found.setdefault(release.run_id, []).append(f"the port {port}")
    return found


def _expired(
    history: History, keep: int, cutoff: datetime, pinned: Mapping[str, list[str]], outcome: Cleaning
) -> set[int]:
    """The versions of the releases that go. They, and those that only a pin keeps, are noted in the outcome."""
    expired, records = set(), list(history.records.items())
    newest, bundled = dict(records[-keep:]), _kept_by_bundle(history.table, keep, cutoff)
    for version, record in records[:-1]:
        label = f"{history.table.product}/{record.id}"
        if record.run_id in pinned and version in newest:
            continue
        if record.run_id in pinned:
            outcome.pinned[label] = pinned[record.run_id]
        elif bundled.get(record.id, version in newest):
            continue
        elif _has_live_waiver(history, record):
            outcome.pinned[label] = ["its waiver"]
        elif record.published_at <= cutoff:
            expired.add(version)
            outcome.releases.append(label)
    return expired


def _has_live_waiver(history: History, record: ReleaseRecord) -> bool:
    """Return whether a release has a waiver, and no file but current ones. Keeping it then keeps no old row."""
    return bool(record.waivers and not record.merge) and history.files_of([record.version]) <= history.files_of(
        [history.head]
    )


def _kept_by_bundle(table: Table, keep: int, cutoff: datetime) -> dict[str, bool]:
    """Return whether each release that a member's bundle names stays, so that all members keep the same ones.

    Those of the bundle's newest and young releases stay, and those of the first that has any pinned release.
    """
    if not (log := table.bundle()) or not (manifests := list(log.manifests())):
        return {}
    kept = manifests[:keep] + [each for each in manifests if datetime.fromisoformat(each["published_at"]) > cutoff]
    for member in manifests[0]["members"]:
        for run_id in _pinned_runs(table.beside(member)):
            ending = f"-{digest_of(run_id)[:8]}"
            kept += [each for each in manifests if (each["members"].get(member) or "").endswith(ending)][-1:]
    named = {each["members"].get(table.product): False for each in manifests}
    return named | {each["members"].get(table.product): True for each in kept}


def _remove_merge_state(
    table: Table, history: History, entries: Iterable[Entry], kept: set[int], left_before: float, outcome: Cleaning
) -> None:
    """Remove the manifests and deleted keys that no kept release has, and the hashes of all but current files."""
    needed, committed = history.state_files_of(kept), set(history.run_ids.values())
    for entry in entries:
        is_staged = entry.mtime_ns > left_before and run_of(entry.name) not in committed
        if entry.name not in needed and not is_staged:
            outcome.remove(table.merge_state, entry)
    hashes = table.key_hashes()
    for entry in hashes.others_than({*history.files_of([history.head]), *history.state_files_of(sorted(kept)[-1:])}):
        outcome.remove(hashes.folder, entry)


def _remove_archived(archive: Archive, age: timedelta | None, outcome: Cleaning) -> None:
    """Remove the files that no younger run has delivered again, and then the records of the older runs."""
    if age is None:
        return
    files, runs, cutoff = archive.files.entries(), list(archive.runs()), sla.now() - age
    needed = {digest for run in runs if run.at > cutoff for digest in run.digests}
    for entry in files:
        if entry.name not in needed:
            outcome.remove(archive.files, entry)
    for run in runs:
        if run.at <= cutoff and (listed := archive.index.file(run.name)):
            outcome.remove(archive.index, listed._replace(name=run.name))


def _remove_leftovers(table: Table, history: History, outcome: Cleaning) -> None:
    outcome.remove_drafts(table.folder)
    if not table.folder.local:
        return
    for entry in table.log.folder.entries():
        match = _UNFINISHED_BY_DELTALAKE.fullmatch(entry.name)
        if match and int(match[1]) < history.head:
            outcome.remove(table.log.folder, entry)


def _remove_checkpoints(table: Table, kept: Collection[int], outcome: Cleaning) -> None:
    """Remove the checkpoints that no kept release starts from, and enough of the others that the rest stay small.

    Each has the whole table, so only the newest two stay in any case. Before those, each is at most half as far into
    the log as the next.
    """
    listing = table.log.listing()
    checkpoints = checkpoints_in(listing)
    starts = sorted(checkpoints)
    used = {starts[place - 1] for version in kept if (place := bisect.bisect_right(starts, version))}
    staying = starts[::-1][:2]
    for start in starts[::-1][2:]:
        if start in used and start <= staying[-1] / 2:
            staying.append(start)
            continue
        for name in checkpoints[start]:
            outcome.remove(table.log.folder, Entry(name, True, listing[name]))


def remove_bounds(table: Table, history: History, deleted: Iterable[str]) -> None:
    """Take the key values of deleted files out of the log, where format 1 kept them as statistics."""
    names = {name for name in deleted if history.files[name].has_bounds}
    if not names:
        return
    spans = [span for name in names for span in history.files[name].spans]
    # Checkpoints only repeat the entries. They go first, since the entries tell that there is work to do.
    table.log.folder.delete("_last_checkpoint")
    for name in table.log.folder.names():
        if ".checkpoint." in name and any(int(name[:20]) in span for span in spans):
            table.log.folder.delete(name)
    for version in sorted({span.start for span in spans}):
        actions = table.log.actions(version)
        for action in actions:
            if (added := action.get("add")) and added["path"] in names:
                added["stats"] = json.dumps({"numRecords": history.files[added["path"]].rows})
        table.log.folder.write(entry_name(version), "\n".join(map(json.dumps, actions)).encode())
    table.refresh()
    table.log.write_checkpoint(table.snapshot())
