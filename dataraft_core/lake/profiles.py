"""The profiles of a table's deliveries. They are a cache: one that is absent is made again from the rows."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import asdict
from datetime import date
from typing import Any

from dataraft_core.definition.dates import file_name
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.sample import sample_of
from dataraft_core.delivery.sql import derive
from dataraft_core.errors import DataRaftError
from dataraft_core.history.profile import Delivered, Profile
from dataraft_core.lake.diff import compare
from dataraft_core.lake.file_names import run_of
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.table import Table
from dataraft_core.storage.entry import Entry
from dataraft_core.storage.scratch import Scratch

FORMAT = 1
_NO_PERIOD = "all"


def earlier_deliveries(table: Table, before: Slice, most: int, may_write: bool) -> list[Delivered]:
    """Return the latest so many deliveries, oldest first: the current rows of earlier periods, or else releases.

    They are from before the slice's business date, and of its value, as far as it has those.
    """
    if not (record := table.current()):
        return []
    release = LakeRelease.of(table, record)
    found = _periods(release, before, may_write) if release.period else _releases(release, before, may_write)
    return [each for _, each in zip(range(most), found, strict=False)][::-1]


def keep_profile(table: Table, release: Release, profile: Profile) -> None:
    day = release.record.business_date if release.period else None
    table.profiles.write_record(_name(release.run_id, day), _record(release, profile), FORMAT)


def outdated(entries: Iterable[Entry], runs: Collection[str], delivering: Collection[str]) -> list[Entry]:
    """Return the profiles whose rows no kept release has.

    Args:
        entries: The profiles.
        runs: Those of the kept releases.
        delivering: Those that delivered the rows of their files. The profile of a period stays as long as these do.
    """
    found = []
    for entry in entries:
        run_id, _, period = entry.name.removesuffix(".json").rpartition("@")
        if run_id not in runs and (period == _NO_PERIOD or run_id not in delivering):
            found.append(entry)
    return found


def _periods(release: LakeRelease, run: Slice, may_write: bool) -> Iterator[Delivered]:
    """Yield the periods, the latest first."""
    if run.value:
        release = release.only([Slice(value=run.value)])
    assert release.period
    for partition, files in reversed(release.files_by_partition().items()):
        day = partition[0] if release.record.each else partition
        origin = functools.partial(release.origin, partition)
        if run.period and day >= run.period:
            continue
        # The rows of a closed period may have come with the next, and are then no delivery.
        if release.period.is_open(day) or (origin() or release).record.business_date == day:
            rows, name = functools.partial(release.read_files, files), _name(str(run_of(files[0])), day)
            stored = _stored(release.table, name) or _made(origin() or release, name, rows(), may_write)
            yield _delivered(stored, day, release.period.label(day), rows)


def _releases(current: LakeRelease, run: Slice, may_write: bool) -> Iterator[Delivered]:
    """Yield the kept releases that were deliveries, the latest first. Of one business date only the last counts."""
    table, days, before = current.table, set[date](), run.period
    removed = table.removed()
    for version in range(current.version, 0, -1):
        if version in removed or not (record := table.record(version)) or record.rollback:
            continue
        if run.value and record.partition != run.value:
            continue
        release = LakeRelease.of(table, record)
        moment: date = release.published_at
        label, name = f"release {release.id}", _name(release.run_id, None)
        if record.business_date and not record.merge:
            moment, label = record.business_date, record.business_date.isoformat()
            if moment in days or (type(before) is type(moment) and before and moment >= before):
                continue
            days.add(moment)
        rows, stored = functools.partial(_rows_delivered, release), _stored(table, name)
        if not stored and (delivery := rows()):
            stored = _made(release, name, delivery, may_write)
        if stored:
            yield _delivered(stored, moment, label, rows)


def _rows_delivered(release: LakeRelease) -> Delivery | None:
    """Return the rows that a release brought. Changes need the release before, so a first load has none."""
    if not release.record.merge:
        return release.delivery(release.record.partitions)
    record = release.table.latest_record(release.version - 1)
    if not record or record.version in release.table.removed():
        return None
    differing = compare(LakeRelease.of(release.table, record), release, ()).delivery
    changed = derive("SELECT * FROM rows WHERE _change <> 'removed'", {"rows": differing}, None, Scratch())
    return changed.select([name for name in release.schema.names if name in changed.schema.names])


def _stored(table: Table, name: str) -> Mapping[str, Any] | None:
    with contextlib.suppress(DataRaftError):
        return table.profiles.read_record(name, FORMAT)
    return None


def _made(origin: LakeRelease, name: str, rows: Delivery, may_write: bool) -> Mapping[str, Any]:
    record = _record(origin, Profile.of(sample_of(rows), rows.rows))
    if may_write:
        with contextlib.suppress(OSError):
            origin.table.profiles.write_record(name, record, FORMAT)
    return record


def _record(release: Release, profile: Profile) -> dict[str, Any]:
    waivers = release.record.waivers
    is_new_normal = any(waiver.get("new_normal") for waiver in waivers)
    return {"waived": bool(waivers), "new_normal": is_new_normal, "profile": asdict(profile)}


def _delivered(stored: Mapping[str, Any], moment: date, label: str, rows: Callable[[], Delivery | None]) -> Delivered:
    return Delivered(Profile.restore(stored["profile"]), moment, label, stored["waived"], stored["new_normal"], rows)


def _name(run_id: str, day: date | None) -> str:
    return f"{run_id}@{file_name(day) if day else _NO_PERIOD}.json"
