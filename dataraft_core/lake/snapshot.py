"""A Delta table as it stands at one version: what applying the actions of its log gives."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

Action = Mapping[str, Any]
"""One line of a log entry, or one row of a checkpoint, such as `{"add": {...}}`."""


class DataFile(NamedTuple):
    size: int
    rows: int
    partition: Mapping[str, str]
    """Its value in the column by which Delta partitions the table, if there is one."""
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

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "Snapshot":
        """Read one from the JSON of its fields."""
        files = {path: DataFile(*file) for path, file in stored["files"].items()}
        return cls(**{**stored, "files": files})

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files.values())

    @property
    def partition_column(self) -> str | None:
        return next(iter(self.metadata["partitionColumns"]), None)

    @property
    def contents(self) -> tuple[Any, ...]:
        """All that decides which rows and columns a reader gets."""
        files = {path: (file.partition, file.has_vector) for path, file in self.files.items()}
        mapping = self.metadata["configuration"].get("delta.columnMapping.mode", "none")
        return files, json.loads(self.metadata["schemaString"]), mapping

    def copy(self) -> "Snapshot":
        return replace(self, files=dict(self.files), index=dict(self.index), sources=dict(self.sources))

    def apply(self, version: int, actions: Iterable[Action]) -> None:
        """Take in a commit or a checkpoint. It may remove a file and add it again, in any order."""
        self.version, self.info = version, None
        added = {}
        for action in actions:
            if "add" in action:
                added[action["add"]["path"]] = DataFile.of(action["add"])
            elif "remove" in action:
                self.files.pop(action["remove"]["path"], None)
            elif "txn" in action:
                self.index[action["txn"]["appId"]] = action["txn"]["version"]
            elif "metaData" in action:
                self.metadata = action["metaData"]
            elif "protocol" in action:
                self.protocol = action["protocol"]
            elif "commitInfo" in action:
                self.info = action["commitInfo"]
        self.files |= added

    def changes_to(self, files: Mapping[str, DataFile], at: int) -> Iterator[Action]:
        """Yield the actions that leave it with these files."""
        for path in self.files.keys() - files.keys():
            yield self.files[path].removal(path, at)
        for path in sorted(files.keys() - self.files.keys()):
            yield files[path].addition(path)

    def actions(self) -> Iterator[Action]:
        """Yield the actions that make it from nothing."""
        yield {"protocol": self.protocol}
        yield {"metaData": self.metadata}
        for name, version in self.index.items():
            yield indexed(name, version)
        for path, file in self.files.items():
            yield file.addition(path)


def indexed(name: str, version: int) -> Action:
    """Return the action that enters a version in the index."""
    return {"txn": {"appId": name, "version": version}}
