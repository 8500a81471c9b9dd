"""The bytes of a product's delivered files.

files/<sha256>                       each content once
runs/<slice>@<run id>.json           the names and digests of the files that a run read, by input
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from dataraft_core.definition import sla
from dataraft_core.definition.address import redact
from dataraft_core.definition.slice import Slice
from dataraft_core.errors import MissingSourceError, SourceError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder

FORMAT = 1


@dataclass(frozen=True)
class ArchivedRun:
    name: str
    at: datetime
    inputs: Mapping[str, Sequence[Sequence[str]]]
    """The address and the digest of each file, by the name of its input."""

    @property
    def run_id(self) -> str:
        return self.name.removesuffix(".json").partition("@")[2]

    @property
    def digests(self) -> set[str]:
        return {digest for files in self.inputs.values() for _, digest in files}


@dataclass(frozen=True)
class Archive:
    private: Folder
    """The folder of a table's own records."""

    @property
    def files(self) -> Folder:
        return self.private / "archive" / "files"

    @property
    def index(self) -> Folder:
        return self.private / "archive" / "runs"

    def keep(self, run_id: str, run: Slice, inputs: Mapping[str, Sequence[Blob]]) -> None:
        """Store a run's files. Its record comes first, so that `clean` takes none of them for a leftover."""
        if self.private.local:
            Path(self.private.address).mkdir(parents=True, exist_ok=True)
            Path(self.private.uri("archive")).mkdir(mode=0o700, exist_ok=True)
        listed = {name: [(redact(blob.label), blob.sha256) for blob in blobs] for name, blobs in inputs.items()}
        self.index.write_record(
            f"{run.file_name}@{run_id}.json", {"at": sla.now().isoformat(), "inputs": listed}, FORMAT
        )
        for blob in (blob for blobs in inputs.values() for blob in blobs):
            if not self.files.file(blob.sha256):
                blob.store(self.files, blob.sha256)

    def runs(self, run: Slice | None = None) -> Iterator[ArchivedRun]:
        """Yield the records of all runs, or of a slice's."""
        for name in self.index.names():
            if (run is None or name.partition("@")[0] == run.file_name) and (found := self._read(name)):
                yield found

    def of_run(self, run_id: str, run: Slice) -> dict[str, list[Blob]]:
        """Return a run's files by input, or nothing unless all of them are there."""
        found = self._read(f"{run.file_name}@{run_id}.json")
        return self._blobs(found) if found and all(map(self.files.file, found.digests)) else {}

    def last(self, run: Slice) -> dict[str, list[Blob]]:
        """Return the files that were last delivered for a slice, by input."""
        if not (last := max(self.runs(run), key=lambda each: (each.at, each.name), default=None)):
            raise MissingSourceError("the archive has no file for it.")
        if not all(map(self.files.file, last.digests)):
            raise MissingSourceError("its last file is no longer in the archive, since it was erased or cleaned.")
        return self._blobs(last)

    def blob(self, label: str, digest: str) -> Blob:
        """Return an archived file. Raises `SourceError` if it is damaged."""
        blob = Blob(label, (self.files, digest), is_senders=True)
        if blob.sha256 != digest:
            raise SourceError(f"{self.files.uri(digest)} has changed since it was archived.")
        return blob

    def _blobs(self, run: ArchivedRun) -> dict[str, list[Blob]]:
        return {name: [self.blob(label, digest) for label, digest in files] for name, files in run.inputs.items()}

    def _read(self, name: str) -> ArchivedRun | None:
        record = self.index.read_record(name, FORMAT)
        return ArchivedRun(name, datetime.fromisoformat(record["at"]), record["inputs"]) if record else None
