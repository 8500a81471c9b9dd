"""Removing from a workdir what is no longer needed, and counting what any cleaning removes."""

import contextlib
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.commit.journals import Journals
from dataraft_core.definition import sla
from dataraft_core.storage import disk
from dataraft_core.storage.entry import Entry
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import LockedError, lock_file
from dataraft_core.storage.scratch import abandoned_folders
from dataraft_core.storage.workdir import Workdir

FIRST_PORT = "dataraft_first_port"
"""The entry of a reject file's footer with the key of its run's first port."""
RECEIPTS_KEPT = timedelta(days=30)
"""Receipts and bindings hold no rows, and re-executing a run needs them, so they stay at least this long."""


@dataclass
class Cleaning:
    """What was removed or, unless `applied`, what would be. Releases are named `<product>/<release id>`."""

    applied: bool
    releases: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    bytes: int = 0
    pinned: dict[str, list[str]] = field(default_factory=dict)
    """The old releases that stay, and the pins that keep them."""
    _counted: set[str] = field(default_factory=set, repr=False, compare=False)

    def remove(self, folder: Folder, entry: Entry) -> None:
        """Count a file and, unless this is a preview, delete it."""
        address = folder.uri(entry.name)
        if self.applied:
            folder.delete(entry.name)
        if address not in self._counted:
            self._counted.add(address)
            self.files.append(address)
            self.bytes += entry.size

    def remove_drafts(self, folder: Folder) -> None:
        """`remove` what killed processes were writing in a folder that is all DataRaft's. A store has no drafts."""
        if not folder.local:
            return
        for path in Path(folder.address).rglob(".*.tmp"):
            with disk.abandoned(path) as is_abandoned:
                parent = Folder(path.parent)
                if is_abandoned and (entry := parent.file(path.name)):
                    self.remove(parent, entry)


def prune_workdir(
    workdir: Workdir,
    product: str,
    before: datetime | None,
    runs_in_use: Collection[str],
    outcome: Cleaning,
    is_own: Callable[[str, str | None], bool] = lambda run_id, first_port: True,
    rejects_age: timedelta | None = None,
) -> None:
    """Remove what kills left behind, and a product's records from before a time, other than those of runs in use.

    `is_own` says, of a reject file's run and the key of its first port, whether the file is this cleaning's to remove.
    With `rejects_age`, its age alone says whether it goes.
    """
    journals = Journals(workdir, product)
    unfinished = {run_id for run_id in journals.unfinished_ids() if _is_alive(journals, run_id, outcome)}
    _remove_abandoned_scratch(workdir, outcome)
    areas = {name: workdir.folder(name) / product for name in ("rejects", "finished", "bindings", "problems")}
    areas["errors"] = workdir.folder("errors")
    for area, folder in areas.items():
        outcome.remove_drafts(folder)
        limit, needed = before, runs_in_use
        if area == "rejects" and rejects_age is not None:
            limit, needed = sla.now() - rejects_age, ()
        if limit is None:
            continue
        if area in ("finished", "bindings", "problems"):
            limit = min(limit, sla.now() - RECEIPTS_KEPT)
        # A report goes before its reject file, which says whose it is.
        for entry in sorted(folder.entries(), key=lambda entry: entry.name.endswith(".parquet")):
            run_id, _, ending = entry.name.replace(".rows.csv", ".csv").rpartition(".")
            in_use = run_id in needed or run_id in unfinished
            if (
                ending not in ("parquet", "json", "txt", "html", "csv")
                or in_use
                or entry.mtime_ns / 1e9 > limit.timestamp()
            ):
                continue
            if area == "errors" and entry.name.rpartition("@")[0] not in ("", product):
                continue
            if area != "rejects" or is_own(run_id, _first_port_of(folder, f"{run_id}.parquet")):
                outcome.remove(folder, entry)


def _first_port_of(folder: Folder, name: str) -> str | None:
    with contextlib.suppress(pa.ArrowInvalid, FileNotFoundError), folder.open(name) as file:
        return (pq.read_metadata(file).metadata or {}).get(FIRST_PORT.encode(), b"").decode() or None
    return None


def _is_alive(journals: Journals, run_id: str, outcome: Cleaning) -> bool:
    """Whether a run is under way or can be retried. If neither, a kill left its rows, and they are removed."""
    home = journals.run_folder(run_id)
    try:
        with journals.locked(run_id, timeout=0, clear=outcome.applied):
            if home.file("run.json"):
                outcome.remove_drafts(home)
                return True
            for entry in home.entries():
                if entry.is_file and entry.name != lock_file(home, "run"):
                    outcome.remove(home, entry)
    except LockedError:
        return True
    return False


def _remove_abandoned_scratch(workdir: Workdir, outcome: Cleaning) -> None:
    if not workdir.root.local:
        return
    for path in abandoned_folders(Path(workdir.folder("scratch").address)):
        folder = Folder(path)
        for entry in folder.entries():
            if entry.size:
                outcome.remove(folder, entry)
        if outcome.applied:
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(path)
