"""Verifying a table against its digests, and cleaning old releases away."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from deltalake.exceptions import DeltaError

from dataraft_core.definition import sla
from dataraft_core.errors import DataRaftError
from dataraft_core.lake import pins
from dataraft_core.lake.history import History
from dataraft_core.lake.publish import foreign_change
from dataraft_core.lake.release import file_damage
from dataraft_core.lake.table import FORMAT, Table, run_of


@dataclass
class Verification:
    releases: int = 0
    files: int = 0
    findings: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.findings


@dataclass
class Cleaning:
    """What was removed or, unless `applied`, what would be. Releases are named `<product>/<release id>`."""

    applied: bool
    releases: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    bytes: int = 0
    pinned: dict[str, list[str]] = field(default_factory=dict)
    """The old releases that stay, and the pins that keep them."""


def verify(table: Table, outcome: Verification) -> None:
    try:
        history = History.of(table)
        files = history.files_of(history.records)
        outcome.findings += _log_damage(table, history, files)
    except (ValueError, KeyError, OSError, DeltaError, DataRaftError) as error:
        outcome.findings.append(f"The log of {table.folder.address} cannot be read ({type(error).__name__}).")
        return
    outcome.releases += len(history.records)
    outcome.files += len(files)
    outcome.findings += file_damage(
        table, {name: history.digests[name] for name in sorted(files & history.digests.keys())}
    )


def clean(table: Table, keep: int, older_than: timedelta, outcome: Cleaning) -> None:
    with pins.no_cleaning(table):
        # In this order: a writer pins before it stages a file, and commits before it lets go of the pin.
        stored = {info.base_name: info.size for info in table.folder.entries() if run_of(info.base_name)}
        pinned = pins.pinned_runs(table)
        history = History.of(table)

        doomed, cutoff = set(), sla.now() - older_than
        for version, record in list(history.records.items())[:-keep]:
            label = f"{table.product}/{record['id']}"
            if record["run_id"] in pinned:
                outcome.pinned[label] = pinned[record["run_id"]]
            elif datetime.fromisoformat(record["published_at"]) <= cutoff:
                doomed.add(version)
                outcome.releases.append(label)
        needed = history.files_of(history.records.keys() - doomed)
        unused = [name for name in stored if name not in needed and run_of(name) not in pinned]
        outcome.files += map(table.folder.uri, unused)
        outcome.bytes += sum(stored[name] for name in unused)
        if outcome.applied:
            table.private.write_record("removed.json", {"versions": sorted(table.removed() | doomed)}, FORMAT)
            for name in unused:
                table.folder.delete(name)


def _log_damage(table: Table, history: History, files: set[str]) -> Iterator[str]:
    delta = table.open()
    if delta.version() > table.head():
        yield f"The log of {table.folder.address} lacks version {table.head() + 1}."
    if change := foreign_change(table, delta, table.latest_record(delta.version())):
        yield change
    for name in sorted(files - history.digests.keys()):
        yield f"{table.folder.uri(name)} is part of a release, but has no recorded digest."
    for version, record in history.records.items():
        for name in record["files"]:
            if not any(version in span for span in history.spans.get(name, ())):
                yield f"Release {record['id']} of {table.product} no longer lists {name}."
