"""Reading and writing the files of Delta's log: entries, which are JSON lines, and checkpoints, which are Parquet."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.errors import LakeError
from dataraft_core.lake.snapshot import Action, Snapshot
from dataraft_core.storage.folder import Folder

Listing = Mapping[str, int]
"""The size of each entry and checkpoint, by its name."""

REQUESTS_AT_ONCE = 16
_LOG_FILE = re.compile(r"\d{20}\.(json|checkpoint(\.\d{10}\.\d{10})?\.parquet)")
_TEXTS = pa.map_(pa.string(), pa.string())
_NAMES = pa.list_(pa.string())
_OF_A_FILE = {"path": pa.string(), "partitionValues": _TEXTS, "size": pa.int64(), "dataChange": pa.bool_()}
_CHECKPOINT = pa.schema(
    {
        "add": pa.struct({**_OF_A_FILE, "modificationTime": pa.int64(), "stats": pa.string()}),
        "remove": pa.struct({**_OF_A_FILE, "deletionTimestamp": pa.int64()}),
        "txn": pa.struct({"appId": pa.string(), "version": pa.int64(), "lastUpdated": pa.int64()}),
        "metaData": pa.struct(
            {
                "id": pa.string(),
                "name": pa.string(),
                "description": pa.string(),
                "format": pa.struct({"provider": pa.string(), "options": _TEXTS}),
                "schemaString": pa.string(),
                "partitionColumns": _NAMES,
                "createdTime": pa.int64(),
                "configuration": _TEXTS,
            }
        ),
        "protocol": pa.struct(
            {
                "minReaderVersion": pa.int32(),
                "minWriterVersion": pa.int32(),
                "readerFeatures": _NAMES,
                "writerFeatures": _NAMES,
            }
        ),
    }
)


@dataclass(frozen=True)
class DeltaLog:
    table: Folder

    @property
    def folder(self) -> Folder:
        return self.table / "_delta_log"

    def listing(self, first: int = 0) -> Listing:
        """List the files from a version on, with one request for each thousand."""
        entries = self.folder.files_after(f"{first:020}" if first else "")
        return {entry.name: entry.size for entry in entries if _LOG_FILE.fullmatch(entry.name)}

    def actions(self, version: int) -> list[Action]:
        try:
            lines = self.folder.read(entry_name(version)).splitlines()
            actions = [json.loads(line) for line in lines if line.strip()]
        except FileNotFoundError:
            raise self.damaged(f"lacks version {version}") from None
        except ValueError:
            actions = []
        if not actions or not all(isinstance(action, dict) for action in actions):
            raise self.damaged(f"has a damaged entry for version {version}")
        return actions

    def each(self, versions: Iterable[int]) -> Iterator[list[Action]]:
        """Yield the actions of some versions. A store is asked for several at a time."""
        if self.folder.local:
            return map(self.actions, versions)
        return in_parallel(self.actions, versions, spare=REQUESTS_AT_ONCE)

    def replay(self, version: int, listing: Listing) -> Snapshot:
        """Return the table at a version as a Delta reader gets it: from the last checkpoint, and the entries since."""
        snapshot = Snapshot()
        checkpoints = {start: names for start, names in checkpoints_in(listing).items() if start <= version}
        if checkpoints:
            start = max(checkpoints)
            try:
                snapshot.apply(start, (action for name in checkpoints[start] for action in self._rows_of(name)))
            except (pa.ArrowException, KeyError, TypeError, ValueError):
                raise self.damaged(f"has a damaged checkpoint for version {start}") from None
            snapshot.sources = {name: size for name, size in listing.items() if version_of(name) == start}
        return self.advanced(snapshot, version, listing)

    def advanced(self, snapshot: Snapshot, version: int, listing: Listing) -> Snapshot:
        """Return a snapshot with the entries up to a later version applied."""
        versions = range(snapshot.version + 1, version + 1)
        if versions:
            snapshot = snapshot.copy()
        for number, actions in zip(versions, self.each(versions), strict=True):
            try:
                snapshot.apply(number, actions)
            except (KeyError, TypeError, ValueError):
                raise self.damaged(f"has a damaged entry for version {number}") from None
            snapshot.sources[entry_name(number)] = listing.get(entry_name(number), 0)
        if snapshot.version >= 0 and not (snapshot.metadata and snapshot.protocol):
            raise self.damaged("has lost the table's description")
        return snapshot

    def commit(self, snapshot: Snapshot, actions: Sequence[Action]) -> Snapshot | None:
        """Write the entry that follows a snapshot, and return the table then. None if another writer came first."""
        version = snapshot.version + 1
        content = "\n".join(json.dumps(action, separators=(",", ":")) for action in actions).encode()
        if not self.folder.create(entry_name(version), content):
            return None
        after = snapshot.copy()
        after.apply(version, actions)
        after.sources[entry_name(version)] = len(content)
        return after

    def write_checkpoint(self, snapshot: Snapshot) -> None:
        """Store a snapshot for all Delta readers. It lists no removed file, since only `clean` may delete those."""
        rows, sink = pa.Table.from_pylist(list(snapshot.actions()), _CHECKPOINT), pa.BufferOutputStream()
        pq.write_table(rows, sink, store_schema=False)
        name, content = f"{snapshot.version:020}.checkpoint.parquet", sink.getvalue().to_pybytes()
        self.folder.write(name, content)
        latest = {"version": snapshot.version, "size": rows.num_rows}
        self.folder.write_hint("_last_checkpoint", json.dumps(latest).encode())
        own_entry = entry_name(snapshot.version)
        snapshot.sources = {own_entry: snapshot.sources.get(own_entry, 0), name: len(content)}

    def damaged(self, fault: str) -> LakeError:
        return LakeError(
            f"The log of {self.table.address} {fault}. Restore it from a backup, or publish under a new id."
        )

    def _rows_of(self, checkpoint: str) -> Iterator[Action]:
        rows = pq.ParquetFile(pa.BufferReader(self.folder.read(checkpoint))).read()
        for kind in ("protocol", "metaData", "txn", "add"):
            if kind in rows.column_names:
                for action in rows[kind].drop_null().to_pylist(maps_as_pydicts="strict"):
                    yield {kind: action}


def entry_name(version: int) -> str:
    return f"{version:020}.json"


def version_of(name: str) -> int:
    return int(name[:20])


def checkpoints_in(listing: Iterable[str]) -> dict[int, list[str]]:
    """Return the files of each checkpoint, by its version. Other programs may write one in parts."""
    found: dict[int, list[str]] = {}
    for name in listing:
        if name.endswith(".parquet"):
            found.setdefault(version_of(name), []).append(name)
    return found
