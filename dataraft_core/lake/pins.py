"""Pins keep releases from being cleaned. They are stored in the lake, so they hold for everyone who uses it."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from dataraft_core.definition.product import safe_name
from dataraft_core.lake.table import Table
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import LockedError, lock_file, locked

FORMAT = 2
"""A pin on a whole release is stored as format 1."""


def pin(table: Table, name: str, run_id: str, held: bool = False) -> None:
    """Keep a run's release. Many runs may have a pin of the same name."""
    _folder(table).write_record(_file(name, run_id), {"run_id": run_id, "held": held}, 1)


def pin_files(table: Table, name: str, run_id: str, files: Iterable[str]) -> None:
    """Keep some files of a run's release, which may itself be cleaned."""
    _folder(table).write_record(_file(name, run_id), {"run_id": run_id, "held": False, "files": sorted(files)}, FORMAT)


def pinned_files(table: Table, run_id: str | None = None) -> set[str]:
    """Return the files that are pinned by themselves: all, or those of one run's release."""
    records = (record for _, _, record in _stored(table) if run_id in (None, record["run_id"]))
    return {file for record in records for file in record.get("files", ())}


def unpin(table: Table, name: str, run_id: str) -> None:
    folder = _folder(table)
    folder.delete(_file(name, run_id))
    # A pin's file may also be named without its run.
    record = folder.read_record(f"{name}.json", FORMAT)
    if record and record["run_id"] == run_id:
        folder.delete(f"{name}.json")


@contextlib.contextmanager
def holding(table: Table, name: str, run_id: str) -> Iterator[None]:
    """Take the lock that makes a `held` pin of that name count. It lapses if the process is killed."""
    folder = _folder(table)
    try:
        with locked(folder, name):
            yield
    finally:
        _remove_held(folder, name, _file(name, run_id))


def pinned_runs(table: Table) -> dict[str, list[str]]:
    """The names of the pins on each run."""
    found: dict[str, list[str]] = {}
    for name, _, record in _stored(table):
        if "files" not in record and not _has_lapsed(table, name, record):
            found.setdefault(record["run_id"], []).append(name)
    return found


def remove_lapsed(table: Table) -> None:
    """Delete the pins that killed processes were holding."""
    for name, file, record in _stored(table):
        if _has_lapsed(table, name, record):
            _remove_held(_folder(table), name, file)


def no_cleaning(table: Table) -> contextlib.AbstractContextManager[None]:
    """Return the lock with which pinning an old release and cleaning exclude each other."""
    return locked(table.private, "clean")


def _stored(table: Table) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each pin's name, file and record."""
    folder = _folder(table)
    for file in folder.names():
        if file.endswith(".json") and (record := folder.read_record(file, FORMAT)):
            yield file.removesuffix(".json").partition("@")[0], file, record


def _has_lapsed(table: Table, name: str, record: dict[str, Any]) -> bool:
    if not record["held"]:
        return False
    try:
        with locked(_folder(table), name, timeout=0):
            return True
    except LockedError:
        return False


def _remove_held(folder: Folder, name: str, file: str) -> None:
    folder.delete(file)
    if folder.local:
        folder.delete(lock_file(folder, name))


def _file(name: str, run_id: str) -> str:
    return f"{safe_name(name)}@{run_id}.json"


def _folder(table: Table) -> Folder:
    return table.private / "pins"
