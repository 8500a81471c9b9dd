"""Which deliveries are withdrawn: those that a rollback replaced, and those of the source that `data=` corrected.

Each release hands the list on: to the next release of its period or, if the product has none, of its table.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from dataraft_core.definition.release import Release
from dataraft_core.errors import MissingSourceError
from dataraft_core.plan.adapter import Port

ROLLBACK, CORRECTION = "rollback", "correction"
_REMEMBERED = 100

Withdrawn = Mapping[str, str]
"""What withdrew each delivery, by its digest, the oldest first."""


def withdrawn_in(release: Release, port: Port) -> Withdrawn:
    """Return the list that a release hands on."""
    record = release.provenance
    if "withdrawn" in record or ROLLBACK not in record:
        return record.get("withdrawn", {})
    # Version 0.3.0 stored a rollback without the list.
    try:
        restored = port.release(record[ROLLBACK]["to"])
    except MissingSourceError:
        return {}
    return after_rollback({}, restored, record.get("partitions"), port)


def after_rollback(
    before: Withdrawn, restored: Release, partitions: Sequence[Any] | None, port: Port
) -> dict[str, str]:
    """Return the list once some partitions, or the whole table, are rolled back to a release."""
    withdrawn = dict(before)
    origins = restored.origins(partitions)
    for origin in origins:
        withdrawn |= origin.provenance.get("withdrawn", {})
    for later in port.releases(after=restored.version):
        if ROLLBACK not in later.provenance and _overlaps(later, partitions):
            withdrawn[later.provenance["digest"]] = ROLLBACK
    for origin in origins:
        withdrawn.pop(origin.provenance["digest"], None)
    return withdrawn


def after_correction(before: Withdrawn, replaced: Iterable[Release]) -> Withdrawn:
    """Return the list once the rows of these releases are replaced by others than the source's."""
    withdrawn = dict(before)
    for record in (release.provenance for release in replaced):
        if ROLLBACK not in record and not record.get("is_correction"):
            withdrawn.setdefault(record["digest"], CORRECTION)
    return withdrawn


def handed_on(withdrawn: Withdrawn, digest: str) -> Withdrawn:
    """Return the list as a release stores it. Its own delivery stands, and so is withdrawn no longer."""
    others = [(other, cause) for other, cause in withdrawn.items() if other != digest]
    return dict(others[-_REMEMBERED:])


def _overlaps(release: Release, partitions: Sequence[Any] | None) -> bool:
    """Return whether a release's delivery replaced any of the partitions."""
    delivered = release.provenance.get("partitions")
    if partitions is None or delivered is None:
        return True
    return not set(map(str, delivered)).isdisjoint(map(str, partitions))
