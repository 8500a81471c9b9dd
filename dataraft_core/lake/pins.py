"""Pins keep releases from being cleaned. They are stored in the lake, so they hold for everyone who uses it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from dataraft_core.definition.product import safe_name
from dataraft_core.lake.table import FORMAT, Table
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import LockedError, locked


def pin(table: Table, name: str, run_id: str, held: bool = False) -> None:
    """Keep a run's files, and its release once it has one."""
    _folder(table).write_record(f"{safe_name(name)}.json", {"run_id": run_id, "held": held}, FORMAT)


def run_pin(run_id: str) -> str:
    return f"run-{run_id}"


def unpin(table: Table, name: str) -> None:
    _folder(table).delete(f"{safe_name(name)}.json")


@contextlib.contextmanager
def holding(table: Table, name: str) -> Iterator[None]:
    """While this is held, a `held` pin of that name counts. It lapses if the process is killed."""
    try:
        with locked(_folder(table), name):
            yield
    finally:
        unpin(table, name)
        if table.folder.local:
            _folder(table).delete(f"{name}.lock")


def pinned_runs(table: Table) -> dict[str, list[str]]:
    """The names of the pins on each run."""
    found: dict[str, list[str]] = {}
    for file in _folder(table).names():
        name = file.removesuffix(".json")
        if name != file and (record := _folder(table).read_record(file, FORMAT)) and _counts(table, name, record):
            found.setdefault(record["run_id"], []).append(name)
    return found


def no_cleaning(table: Table) -> contextlib.AbstractContextManager[None]:
    """Pinning an old release and cleaning exclude each other."""
    return locked(table.private, "clean")


def _counts(table: Table, name: str, record: dict[str, Any]) -> bool:
    if not record["held"]:
        return True
    try:
        with locked(_folder(table), name, patience=0):
            return False
    except LockedError:
        return True


def _folder(table: Table) -> Folder:
    return table.private / "pins"
