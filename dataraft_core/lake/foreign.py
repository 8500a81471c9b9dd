"""Noticing what other programs have done to a table."""

from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.errors import choices
from dataraft_core.lake.table import STILL_CURRENT, Table

_FOREVER = "interval 36500 days"
SETTINGS = {
    # By default Delta forgets commits after 30 days, and with them the releases.
    "delta.enableExpiredLogCleanup": "false",
    "delta.logRetentionDuration": _FOREVER,
    "delta.deletedFileRetentionDuration": _FOREVER,
}
_HARMLESS_FEATURES = {
    "appendOnly",
    "changeDataFeed",
    "columnMapping",
    "deletionVectors",
    "invariants",
    "timestampNtz",
    "vacuumProtocolCheck",
}
"""Those that ask nothing more of a writer which adds and removes whole files."""


def foreign_change(table: Table, release: ReleaseRecord | None) -> str | None:
    """What is wrong, if a Delta reader gets other rows or columns than those of the last release.

    The commit of a bundle's unfinished run is none of another program's.
    """
    snapshot, released = table.snapshot(), release.version if release else 0
    if released == snapshot.version or STILL_CURRENT in table.info(snapshot.version):
        return None
    if table.unreleased(snapshot.version) or table.record(snapshot.version):
        # Its bundle may have released it in this very moment.
        return None
    if unknown := set(snapshot.protocol.get("writerFeatures") or ()) - _HARMLESS_FEATURES:
        return (
            f"Another program gave {table.folder.address} the feature {choices(sorted(unknown))}, which DataRaft does "
            "not write. Drop the feature, or publish under a new id."
        )
    if table.snapshot_at(released).contents == snapshot.contents:
        return None
    return (
        f"Another program changed {table.folder.address} after its last release, so it holds unchecked rows. "
        f"Restore version {released} with DeltaTable.restore."
    )


def changed_settings(table: Table) -> str | None:
    """What is wrong, if the table's settings would let another program forget its releases."""
    found = table.snapshot().metadata.get("configuration", {})
    changes = [f"{name} to {value!r}" for name, value in SETTINGS.items() if found.get(name) != value]
    if "delta.setTransactionRetentionDuration" in found:
        changes.append("delta.setTransactionRetentionDuration to nothing")
    if not changes:
        return None
    return (
        f"Another program changed the retention settings of {table.folder.address}, so its releases may be deleted. "
        f"Set {choices(changes)}."
    )
