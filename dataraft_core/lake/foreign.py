"""Noticing what other programs have done to a table."""

from typing import TYPE_CHECKING, Any

from dataraft_core.errors import choices
from dataraft_core.lake.table import SETTINGS, Table, live_files

if TYPE_CHECKING:
    from deltalake import DeltaTable


def foreign_change(table: Table, delta: "DeltaTable", release: dict[str, Any] | None) -> str | None:
    """What is wrong, if a Delta reader gets other rows or columns than those of the last release.

    The commit of a bundle's unfinished run is none of another program's.
    """
    released = release["version"] if release else 0
    if released == delta.version() or table.unreleased(delta.version()):
        return None
    if released < delta.version() and table.record(delta.version()):
        # Its bundle has released it in this very moment.
        return None
    if not _deletes_rows(table, released, delta.version()):
        with table.explained():
            if _contents(table.open(released)) == _contents(delta):
                return None
    return (
        f"Another program changed {table.folder.address} after its last release, so it holds unchecked rows. "
        f"Restore version {released} with DeltaTable.restore."
    )


def changed_settings(table: Table, delta: "DeltaTable") -> str | None:
    """What is wrong, if the table's settings would let another program forget its releases."""
    found = delta.metadata().configuration
    changes = [f"{name} to {value!r}" for name, value in SETTINGS.items() if found.get(name) != value]
    if "delta.setTransactionRetentionDuration" in found:
        changes.append("delta.setTransactionRetentionDuration to nothing")
    if not changes:
        return None
    return (
        f"Another program changed the retention settings of {table.folder.address}, so its releases may be deleted. "
        f"Set {choices(changes)}."
    )


def _deletes_rows(table: Table, released: int, head: int) -> bool:
    """Whether a file has a deletion vector. The file itself stays the same, and deltalake's list does not show it."""
    has_vector: dict[str, bool] = {}
    for version in range(released + 1, head + 1):
        actions = table.actions(version)
        has_vector |= {action["remove"]["path"]: False for action in actions if "remove" in action}
        for added in (action["add"] for action in actions if "add" in action):
            has_vector[added["path"]] = bool(added.get("deletionVector"))
    return any(has_vector.values())


def _contents(delta: "DeltaTable") -> tuple[Any, ...]:
    files = live_files(delta)
    columns = [name for name in files.column_names if name == "path" or name.startswith("partition.")]
    mapping = delta.metadata().configuration.get("delta.columnMapping.mode", "none")
    return files.select(columns).sort_by("path").to_pylist(), delta.schema().to_arrow(), mapping
