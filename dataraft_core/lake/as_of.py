"""The releases that were current together: now, or at an instant."""

from collections.abc import Iterable
from datetime import UTC, datetime

from dataraft_core.errors import DefinitionError, NoReleaseError
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.table import Table
from dataraft_core.storage.bundle_log import Manifest


def as_instant(value: object) -> datetime:
    """Read a time, or ISO text of one. With no zone it is in UTC."""
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        moment = None
    if moment is None or len(str(value)) <= len("2026-05-04"):
        raise DefinitionError(f"{value!r} is not an instant. Write a date with its time, like 2026-05-04T18:00Z.")
    return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


def release_at(table: Table, instant: datetime) -> LakeRelease:
    """Return a product's release at an instant. That of a bundle's member counts from when the bundle had it."""
    if not (record := table.current()):
        raise NoReleaseError(f"{table.folder.address} holds no release of {table.product}.")
    record = LakeRelease.of(table, record).as_of(instant).record
    while record and record.bundle and record.bundle_version:
        manifest = table.bundle_log(record.bundle.id).manifest(record.bundle_version)
        if manifest and datetime.fromisoformat(manifest["published_at"]) <= instant:
            break
        record = table.latest_record(record.version - 1)
    if not record:
        raise NoReleaseError(f"{table.product} had no release yet at {instant:%Y-%m-%d %H:%M} UTC.")
    return LakeRelease.of(table, record)


def current_releases(tables: Iterable[Table]) -> dict[str, LakeRelease]:
    """Return the current release of each table. A bundle is looked up once, for all of its members."""
    manifests: dict[str, Manifest] = {}
    found = {}
    for table in tables:
        named = None
        if log := table.bundle():
            if log.folder.address not in manifests:
                manifests[log.folder.address] = log.current() or {"members": {}}
            named = manifests[log.folder.address]["members"].get(table.product)
            table.refresh()
        if not (record := table.record_with_id(named) if named else table.current()):
            raise NoReleaseError(f"{table.folder.address} holds no release of {table.product}.")
        found[table.product] = LakeRelease.of(table, record)
    return found
