"""A Delta table as it stands at one version: what applying the actions of its log gives."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dataraft_core.lake.file_names import period_in

Action = Mapping[str, Any]
"""One line of a log entry, or one row of a checkpoint, such as `{"add": {...}}`."""

Key = tuple[str, str | None]
"""A partition as text: its period or its one column's value, and then the value that it has beside a period."""

_SMALL_FIELDS = ("version", "protocol", "metadata", "info", "sources")


class DataFile(NamedTuple):
    size: int
    rows: int
    partition: Mapping[str, str]
    """Its values in the columns by which Delta partitions the table."""
    modified: int
    has_vector: bool = False
    """Another program has deleted some of its rows by a deletion vector."""

    @classmethod
    def of(cls, added: Mapping[str, Any]) -> "DataFile":
        rows = json.loads(added.get("stats") or "{}").get("numRecords", 0)
        partition, has_vector = dict(added["partitionValues"]), bool(added.get("deletionVector"))
        return cls(added["size"], rows, partition, added["modificationTime"], has_vector)

    def addition(self, path: str) -> Action:
        """Return the action that adds it. It has no statistics but the count, since the log is kept for good."""
        added = {"path": path, "partitionValues": self.partition, "size": self.size, "modificationTime": self.modified}
        return {"add": {**added, "dataChange": True, "stats": f'{{"numRecords": {self.rows}}}'}}

    def removal(self, path: str, at: int) -> Action:
        removed = {"path": path, "partitionValues": self.partition, "size": self.size, "deletionTimestamp": at}
        return {"remove": {**removed, "dataChange": True, "extendedFileMetadata": True}}


@dataclass
class Snapshot:
    """Only whoever has just made or copied one applies actions to it."""

    version: int = -1
    protocol: Mapping[str, Any] = field(default_factory=dict)
    metadata: Mapping[str, Any] = field(default_factory=dict)
    files: dict[str, DataFile] = field(default_factory=dict)
    index: dict[str, int] = field(default_factory=dict)
    """The version of each of Delta's application transactions. Checkpoints keep them, so they index the log."""
    info: Mapping[str, Any] | None = None
    """The `commitInfo` of its version, unless it was read from that version's checkpoint."""
    sources: dict[str, int] = field(default_factory=dict)
    """The size of each file of the log from which a Delta reader makes it: a checkpoint, and the entries since."""

    rows: int = 0
    partitions: dict[Key, tuple[str, ...]] = field(default_factory=dict)
    """The files of each partition."""
    base: str | None = None
    """The id of the stored snapshot that it was made from, if any."""
    touched: set[str] = field(default_factory=set)
    """The names in `files` and `index` that have come, gone or changed since that one."""

    @property
    def contents(self) -> tuple[Any, ...]:
        """All that decides which rows and columns a reader gets."""
        files = {path: (file.partition, file.has_vector) for path, file in self.files.items()}
        mapping = self.metadata["configuration"].get("delta.columnMapping.mode", "none")
        return files, json.loads(self.metadata["schemaString"]), mapping

    def copy(self) -> "Snapshot":
        files, index, sources = dict(self.files), dict(self.index), dict(self.sources)
        partitions, touched = dict(self.partitions), set(self.touched)
        return replace(self, files=files, index=index, sources=sources, partitions=partitions, touched=touched)

    def as_base(self, base: str) -> None:
        """Note that it is stored under an id, so that its copies know what has changed since."""
        self.base, self.touched = base, set()

    def difference_from(self, earlier: "Snapshot") -> dict[str, Any]:
        """Return as JSON-ready data what makes it from another one."""
        whole = {name: getattr(self, name) for name in _SMALL_FIELDS}
        names = self.touched
        if earlier.base is None or earlier.base != self.base:
            names = {*self.files, *self.index, *earlier.files}
        files, index = _differing(self.files, earlier.files, names), _differing(self.index, earlier.index, names)
        removed = [name for name in names if name in earlier.files and name not in self.files]
        return {**whole, "files": files, "removed": removed, "index": index}

    def with_difference(self, difference: Mapping[str, Any]) -> "Snapshot":
        """Return the snapshot of which `difference_from` this one gave the data."""
        later = replace(self.copy(), **{name: difference[name] for name in _SMALL_FIELDS})
        later.index |= difference["index"]
        later.touched.update(difference["index"])
        later._exchange(difference["removed"], {path: DataFile(*file) for path, file in difference["files"].items()})
        return later

    def apply(self, version: int, actions: Iterable[Action]) -> None:
        """Take in a commit or a checkpoint. It may remove a file and add it again, in any order."""
        self.version, self.info = version, None
        added, removed = {}, []
        for action in actions:
            if "add" in action:
                added[action["add"]["path"]] = DataFile.of(action["add"])
            elif "remove" in action:
                removed.append(action["remove"]["path"])
            elif "txn" in action:
                self.index[action["txn"]["appId"]] = action["txn"]["version"]
                self.touched.add(action["txn"]["appId"])
            elif "metaData" in action:
                self.metadata = action["metaData"]
            elif "protocol" in action:
                self.protocol = action["protocol"]
            elif "commitInfo" in action:
                self.info = action["commitInfo"]
        self._exchange(removed, added)

    def changes_to(self, files: Mapping[str, DataFile], at: int) -> tuple[list[Action], int]:
        """Return the actions that leave it with these files, and how many rows it has then."""
        removed = [path for path in self.files if path not in files]
        added = sorted(path for path in files if path not in self.files)
        rows = self.rows - sum(self.files[path].rows for path in removed) + sum(files[path].rows for path in added)
        removals = [self.files[path].removal(path, at) for path in removed]
        return [*removals, *(files[path].addition(path) for path in added)], rows

    def actions(self) -> Iterator[Action]:
        """Yield the actions that make it from nothing."""
        yield {"protocol": self.protocol}
        yield {"metaData": self.metadata}
        for name, version in self.index.items():
            yield indexed(name, version)
        for path, file in self.files.items():
            yield file.addition(path)

    def _exchange(self, removed: Iterable[str], added: Mapping[str, DataFile]) -> None:
        """Take files out and put others in."""
        leaving = {path: self.files.pop(path) for path in {*removed, *added} if path in self.files}
        self.files |= added
        self.touched.update(leaving, added)
        self.rows += sum(file.rows for file in added.values()) - sum(file.rows for file in leaving.values())
        for key in self.by_partition(leaving):
            if staying := tuple(path for path in self.partitions.pop(key, ()) if path not in leaving):
                self.partitions[key] = staying
        for key, paths in self.by_partition(added).items():
            self.partitions[key] = (*self.partitions.get(key, ()), *paths)

    def by_partition(self, files: Mapping[str, DataFile]) -> dict[Key, list[str]]:
        """Group the names of some files."""
        columns = self.metadata.get("partitionColumns", ())
        found: dict[Key, list[str]] = {}
        for path, file in files.items():
            texts = [file.partition.get(column, "") for column in columns]
            if period := period_in(path):
                texts.insert(0, period)
            if texts:
                found.setdefault((texts[0], texts[1] if texts[1:] else None), []).append(path)
        return found


def indexed(name: str, version: int) -> Action:
    """Return the action that enters a version in the index."""
    return {"txn": {"appId": name, "version": version}}


def _differing(later: Mapping[str, Any], earlier: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: later[name] for name in names if name in later and later[name] != earlier.get(name)}
