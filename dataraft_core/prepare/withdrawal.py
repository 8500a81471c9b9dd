"""What is withdrawn: the deliveries that a rollback replaced, and those of the source that `data=` corrected.

A delivery is known by its digest and by its parts, so that a bad file is also recognised beside other files, or under
another date. Each release hands the list on: to the next release of its period or, if there is none, of its table.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from dataraft_core.definition.release import Release
from dataraft_core.errors import MissingSourceError
from dataraft_core.plan.adapter import Port
from dataraft_core.storage.blob import Blob

ROLLBACK, CORRECTION = "rollback", "correction"
PASSED_OVER = "passed over"
"""The source had this file when a correction was made, though it was not published. Only a direct run takes it."""
MOST_PARTS = 1_000
"""A delivery of more files is known only as a whole, and no more than this is remembered."""

Withdrawn = Mapping[str, str]
"""What withdrew each digest or part, the oldest first."""


def file_parts(blobs: Sequence[Blob]) -> list[str]:
    """Return the short hash by which each file is known."""
    return [blob.sha256[:16] for blob in blobs]


def marks_of(releases: Iterable[Release]) -> list[str]:
    """Return the digests and the parts of the deliveries that made some releases."""
    records = (release.record for release in releases)
    return [mark for record in records for mark in (str(record.digest), *(record.parts or ()))]


def withdrawn_in(release: Release, port: Port) -> Withdrawn:
    """Return the list that a release hands on."""
    record = release.record
    if record.withdrawn is not None or not record.rollback:
        return record.withdrawn or {}
    # Version 0.3.0 stored a rollback without the list.
    try:
        restored = port.release(record.rollback.to)
    except MissingSourceError:
        return {}
    return after_rollback({}, restored, record.partitions, port)


def after_rollback(
    before: Withdrawn, restored: Release, partitions: Sequence[Any] | None, port: Port
) -> dict[str, str]:
    """Return the list once some partitions, or the whole table, are rolled back to a release."""
    withdrawn = dict(before)
    origins = restored.origins(partitions)
    for origin in origins:
        withdrawn |= origin.record.withdrawn or {}
    later = (each for each in port.releases(after=restored.version) if not each.record.rollback)
    withdrawn |= dict.fromkeys(marks_of(each for each in later if _overlaps(each, partitions)), ROLLBACK)
    return handed_on(withdrawn, marks_of(origins))


def after_correction(before: Withdrawn, replaced: Iterable[Release], in_source: Iterable[str]) -> Withdrawn:
    """Return the list once other rows replace those of these releases, while the source has files of these parts."""
    delivered = (each for each in replaced if not each.record.rollback)
    marks = marks_of(each for each in delivered if not each.record.is_correction)
    withdrawn = {**before, **dict.fromkeys(marks, CORRECTION)}
    for part in in_source:
        withdrawn.setdefault(part, PASSED_OVER)
    return withdrawn


def handed_on(withdrawn: Withdrawn, standing: Collection[str]) -> dict[str, str]:
    """Return the list as a release stores it: without the marks of what that release holds."""
    standing = set(standing)
    others = [(mark, cause) for mark, cause in withdrawn.items() if mark not in standing]
    return dict(others[-MOST_PARTS:])


def _overlaps(release: Release, partitions: Sequence[Any] | None) -> bool:
    """Return whether a release's delivery replaced any of the partitions."""
    record, delivered = release.record, release.record.partitions
    if partitions is None or delivered is None:
        return True
    if record.period:
        return not set(record.slices).isdisjoint(record.division.slices(partitions))
    return not set(map(str, delivered)).isdisjoint(map(str, partitions))
