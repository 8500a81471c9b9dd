"""Taking rows out of every file of a table.

An erasure begins with an entry in the log, after which no commit can bring its rows back. The files are then written
again under their own names, and a second entry says how many rows each has lost. Every step can be repeated.
"""

import contextlib
import functools
import json
import secrets
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.changes.keyed_files import KeyedFile
from dataraft_core.definition import sla
from dataraft_core.definition.record import FORMAT
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import write_parquet
from dataraft_core.delivery.matching import Matcher
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.delivery.pieces import Positions
from dataraft_core.delivery.rewriting import padded
from dataraft_core.errors import ConflictError, LakeError
from dataraft_core.lake import erasures, pins
from dataraft_core.lake.clean import remove_bounds
from dataraft_core.lake.erasures import Hashes, Removal
from dataraft_core.lake.file_names import run_of
from dataraft_core.lake.history import History
from dataraft_core.lake.manifest import manifest_of, read_manifest
from dataraft_core.lake.release import file_damage
from dataraft_core.lake.snapshot import Action, DataFile
from dataraft_core.lake.table import ERASURE, STILL_CURRENT, Table
from dataraft_core.lake.transaction import ATTEMPTS, release_to_follow
from dataraft_core.storage.amendments import amend, amendments_in
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.scratch import Scratch


@dataclass
class Scan:
    """The rows of a table's files that match. Each file is read once for each set of columns."""

    table: Table
    found: dict[str, Positions] = field(default_factory=dict)
    """By the file's name, for those with any."""
    _searched: set[tuple[str, tuple[str, ...], int]] = field(default_factory=set)
    _folders: dict[str, Folder] = field(default_factory=dict)

    def search(self, matcher: Matcher) -> None:
        """Search the files of rows, deleted keys and waiting rows, unless they have been for these values."""
        folders = (self.table.folder, self.table.merge_state)
        self._folders |= {name: folder for folder in folders for name in folder.names() if run_of(name)}

        def search_one(name: str) -> None:
            wanted = {
                key: found for key, found in matcher.wanted.items() if (name, key, len(found)) not in self._searched
            }
            if not wanted or not (rows := self.rows_of(name)):
                return
            positions = (matcher if len(wanted) == len(matcher.wanted) else Matcher(wanted, matcher.key)).positions(
                rows
            )
            if len(positions):
                self.found[name] = np.union1d(self.found.get(name, positions), positions)
            self._searched.update((name, key, len(found)) for key, found in wanted.items())

        list(in_parallel(search_one, list(self._folders)))

    def rows_of(self, name: str) -> Delivery | None:
        """Return None for a manifest, and for a file that its writer has taken away."""
        folder = self._folders[name]
        try:
            blob = Blob(folder.uri(name), (folder, name))
            return None if folder.address != self.table.folder.address and is_manifest(blob) else read_parquet([blob])
        except FileNotFoundError:
            return None
        except pa.ArrowInvalid as error:
            raise LakeError(f"Nothing is erased, since {folder.uri(name)} cannot be read. Run verify().") from error

    def matching_rows(self) -> Iterator[pa.Table]:
        for name, positions in self.found.items():
            if rows := self.rows_of(name):
                yield rows.take(positions, rows.schema.names)

    def folder_of(self, name: str) -> Folder:
        return self._folders[name]


def is_manifest(blob: Blob) -> bool:
    with blob.open() as file:
        return b"dataraft" in (pq.read_metadata(file).metadata or {})


def require_sound(scan: Scan, history: History) -> None:
    """Raise unless the log is whole, and each file to be written again is as it was published."""
    digests = _digests(history)
    problems = list(history.problems)
    for name in scan.found.keys() & digests.keys():
        problems += file_damage(scan.folder_of(name), {name: digests[name]})
    if problems:
        raise LakeError(f"Nothing is erased: {problems[0]}")


def begin(table: Table, id: str, matcher: Matcher, notes: Mapping[str, Any]) -> None:
    """Put an erasure on record. `notes` say who and why, and what its ports need."""
    hashes = Hashes(table.private)
    hashes.store(id, matcher.under(hashes.key(secrets.token_hex(32))), notes)
    commit(table, id, "begun", notes)


def finish(table: Table, id: str, scan: Scan | None = None, matcher: Matcher | None = None) -> None:
    """Write the files again, and end the erasure. Without the values at hand, their hashes do."""
    hashes = Hashes(table.private)
    with pins.no_cleaning(table):
        table.refresh()
        if erasures.done_at(table.snapshot().index, id):
            return
        scan = scan or Scan(table)
        scan.search(matcher or hashes.matcher(id))
        history = History.of(table)
        digests = _digests(history)

        def rewrite(name: str) -> None:
            if name in digests:
                _amend(scan, name, digests[name], id, matcher or hashes.matcher(id))
            else:
                # No release that is kept has it, and none can come to have it.
                scan.folder_of(name).delete(name)

        list(in_parallel(rewrite, list(scan.found)))
        lost = _rows_lost(table.folder, id)
        _amend_manifests(table, history, {*lost, *_rows_lost(table.merge_state, id)}, id)
        keys = table.key_hashes()
        for entry in keys.others_than(history.files.keys() - lost.keys()):
            keys.folder.delete(entry.name)
        remove_bounds(table, history, history.files.keys())
        notes = {**hashes.notes(id), "rows": sum(lost.values())}
        commit(table, id, "done", notes, functools.partial(_recounting, table, history, lost))
        table.forget_ranges()


def commit(
    table: Table,
    id: str,
    stage: str,
    notes: Mapping[str, Any],
    recounting: Callable[[int], Iterable[Action]] = lambda _: (),
) -> None:
    """Add an entry about an erasure to the log."""
    told = {name: notes[name] for name in ("by", "reason", "account", "rows") if name in notes}
    text = json.dumps({"format": FORMAT, "id": id, "stage": stage, "at": sla.now().isoformat(), **told})
    for _ in range(ATTEMPTS):
        with _members_still(table):
            table.refresh()
            current, version = release_to_follow(table), table.snapshot().version + 1
            actions = [*erasures.marking(id, stage, version), *recounting(version)]
            info = {ERASURE: text, STILL_CURRENT: current.version if current else 0}
            if table.commit("DATARAFT ERASURE", info, actions):
                table.note_latest()
                return
    raise ConflictError(f"Other writers to {table.folder.address} came first {ATTEMPTS} times in a row.")


def _members_still(table: Table) -> contextlib.AbstractContextManager[None]:
    """Keep a bundle's run from having a commit that it has yet to release."""
    log = table.bundle()
    return log.locked() if log else contextlib.nullcontext()


def _digests(history: History) -> dict[str, str]:
    """Return the recorded digest of each file that a release has had, and of the state files of the kept ones."""
    return history.digests | history.state_files_of(history.records)


def _amend(scan: Scan, name: str, recorded: str, id: str, matcher: Matcher) -> None:
    """Write a file again without its matching rows. It keeps its size if it can, since old versions rely on that."""
    folder, scratch = scan.folder_of(name), Scratch()
    if damage := file_damage(folder, {name: recorded}):
        raise LakeError(damage[0])
    old = Blob(folder.uri(name), pa.py_buffer(folder.read(name)))
    rows = read_parquet([old])
    # Another erasure may have moved the rows since they were found.
    kept = rows.without(matcher.positions(rows))
    for codec in (None, "zstd"):
        room, draft = scratch.new_file(".parquet")
        write_parquet(kept.tables(), kept.schema, room.uri(draft), codec=codec)
        content = Blob(old.label, (room, draft), scratch)
        if content.size <= old.size:
            content = padded(content, old.size, scratch)
            break
    amend(folder, name, recorded, content, erasure=id, rows_before=rows.rows)


def _rows_lost(folder: Folder, id: str) -> dict[str, int]:
    """Return how many rows each file has lost to an erasure, in all attempts at it."""
    before: dict[str, int] = {}
    for name, amendment in amendments_in(folder):
        if amendment.get("erasure") == id and "rows_before" in amendment and folder.file(name):
            before[name] = max(before.get(name, 0), amendment["rows_before"])
    return {name: rows - read_parquet([Blob(name, (folder, name))]).rows for name, rows in before.items()}


def _amend_manifests(table: Table, history: History, amended: Collection[str], id: str) -> None:
    """Give each kept manifest of changes the rows, and the first and last key, that its files have now."""
    known: dict[str, Delivery] = {}

    def as_it_is(files: Sequence[KeyedFile], folder: Folder) -> Iterator[KeyedFile]:
        for file in files:
            if file.name not in amended:
                yield file
                continue
            rows = known[file.name] = known.get(file.name) or read_parquet([Blob(file.name, (folder, file.name))])
            if rows.rows:
                assert file.bounds
                ends = [rows.take(np.array([at]), file.bounds.column_names) for at in (0, rows.rows - 1)]
                yield replace(file, rows=rows.rows, bounds=pa.concat_tables(ends).cast(file.bounds.schema))

    for record in history.records.values():
        if record.manifest and amended:
            rows, deletes = read_manifest(table, record)
            listed = [*rows, *deletes]
            if any(file.name in amended for file in listed):
                assert listed[0].bounds
                parts = list(as_it_is(rows, table.folder)), list(as_it_is(deletes, table.merge_state))
                manifest = manifest_of(listed[0].bounds.schema, *parts)
                amend(table.merge_state, record.manifest, record.state_files[record.manifest], manifest, erasure=id)


def _recounting(table: Table, history: History, lost: Mapping[str, int], version: int) -> Iterator[Action]:
    """Yield the actions that give current files their new size and count, and that note what all files have lost."""
    snapshot, current = table.snapshot(), table.current()
    assert current
    removals = []
    for name, rows in sorted(lost.items()):
        entry, file = table.folder.file(name), history.files[name]
        if entry and name in snapshot.files:
            yield snapshot.files[name]._replace(size=entry.size, rows=snapshot.files[name].rows - rows).addition(name)
        key = next(iter(snapshot.by_partition({name: DataFile(0, 0, file.partition, 0)})), (None, None))
        part = key if current.period else (None, key[0] if current.each else None)
        for span in file.spans:
            stop = min(span.stop, version)
            if span.stop > version and name not in snapshot.files:
                # A run has replaced it since the history was read.
                stop = next(at for at in range(history.head + 1, version) if name not in table.snapshot_at(at).files)
            removals.append(Removal(version, name, rows, span.start, stop, *part))
    yield erasures.noting(removals, version)


def new_id() -> str:
    return f"erasure-{sla.now():%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
