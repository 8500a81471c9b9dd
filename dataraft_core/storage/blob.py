"""A file's bytes, held so that what is checked is what is published."""

import contextlib
import hashlib
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from weakref import WeakKeyDictionary

import pyarrow as pa

from dataraft_core.definition.address import redact
from dataraft_core.errors import MissingSourceError, SourceError
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.remote import RemoteFolder, is_web
from dataraft_core.storage.scratch import Scratch

SMALL = 32 << 20
"""Files up to this size are held in memory."""
_WORTH_A_THREAD = 4 << 20
_HASHING: "WeakKeyDictionary[Blob, threading.Lock]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Blob:
    """Bytes in memory, or a file that does not change. `label` tells people where they came from."""

    label: str
    content: pa.Buffer | tuple[Folder, str] = field(repr=False)
    owner: Scratch | None = field(default=None, repr=False)
    """Keeps a temporary file in being."""
    stamp: tuple[int, int] | None = None
    """The size and time of a file that is someone else's. Reading fails if they change."""
    is_senders: bool = False
    """It is a source's file, of which only the rows are checked."""

    @classmethod
    def snapshot(cls, folder: Folder, name: str, scratch: Scratch, read_once: bool = False) -> "Blob":
        """Take hold of a source file. A large one that is only `read_once` is not worth a copy on the same machine."""
        if is_web(folder.address):
            # One request gives one version, and many servers make their files anew for each.
            return cls(redact(folder.uri(name)), (folder, name), is_senders=True)._copied(scratch)
        info, label = folder.file(name), folder.uri(name)
        if info is None:
            raise MissingSourceError(f"There is no file {label}.")
        original = cls(label, (folder, name), stamp=(info.size, info.mtime_ns), is_senders=True)
        if isinstance(folder, RemoteFolder):
            return original._copied(scratch)
        large = info.size > SMALL
        if scratch.copies != "none" and not large and scratch.reserve(info.size):
            with original.open() as source:
                snapshot = replace(original, content=source.read_buffer(), stamp=None)
        elif scratch.copies == "none" or (folder.local and (scratch.copies == "small" or (read_once and large))):
            snapshot = original
        elif folder.local and large:
            # Copying keeps only one core busy.
            original._hash_ahead(original)
            snapshot = original._copied(scratch)
            snapshot._hash_ahead(original)
            return snapshot
        else:
            snapshot = original._copied(scratch)
        if scratch.copies == "all" and info.size > _WORTH_A_THREAD:
            snapshot._hash_ahead(snapshot)
        return snapshot

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        self._check_unchanged()
        try:
            if isinstance(self.content, tuple):
                file = self.content[0].open(self.content[1])
            else:
                file = pa.BufferReader(self.content)
            with file:
                yield file
        finally:
            self._check_unchanged()

    @property
    def size(self) -> int:
        with self.open() as file:
            return file.size()

    @property
    def sha256(self) -> str:
        with _HASHING.setdefault(self, threading.Lock()):
            if "_sha256" not in vars(self):
                digest = hashlib.sha256()
                with self.open() as file:
                    while block := file.read_buffer(self._block_bytes):
                        digest.update(block)
                vars(self)["_sha256"] = digest.hexdigest()
        return vars(self)["_sha256"]

    def hashed_elsewhere(self, sha256: str, owner: Scratch | None = None) -> "Blob":
        """The same file, with the digest that another process has worked out."""
        known = replace(self, owner=owner or self.owner)
        vars(known)["_sha256"] = sha256
        return known

    def store(self, folder: Folder, name: str) -> None:
        """Put the bytes in a folder whose files are never changed."""
        if isinstance(self.content, tuple) and not self.stamp:
            folder.adopt(name, *self.content)
            return
        with self.open() as file:
            folder.store(name, file)

    def copy_to(self, path: Path) -> None:
        """Write the bytes to a local file."""
        with self.open() as file, path.open("wb") as copy:
            shutil.copyfileobj(file, copy, self._block_bytes)

    @property
    def _block_bytes(self) -> int:
        """How much to read at a time. Each read from an object store is a request."""
        if isinstance(self.content, tuple) and not self.content[0].local:
            return 8 << 20
        return 1 << 20

    def _copied(self, scratch: Scratch) -> "Blob":
        (folder, name), (home, copy) = self.content, scratch.new_file("")
        if folder.local:
            with self.open():
                shutil.copyfile(folder.uri(name), home.uri(copy))
        else:
            self.copy_to(Path(home.uri(copy)))
        return replace(self, content=(home, copy), owner=scratch, stamp=None)

    def _hash_ahead(self, same: "Blob") -> None:
        """Take the digest of a file with the same bytes, while the gate runs. If that fails, it is hashed later."""

        def take() -> None:
            with contextlib.suppress(OSError, SourceError):
                vars(self).setdefault("_sha256", same.sha256)

        threading.Thread(target=take, daemon=True).start()

    def _check_unchanged(self) -> None:
        if self.stamp:
            info = self.content[0].file(self.content[1])
            if info is None or (info.size, info.mtime_ns) != self.stamp:
                raise SourceError(f"{self.label} changed while it was in use. Run again once it is complete.")
