"""A file's bytes, held so that what is checked is what is published."""

import contextlib
import functools
import hashlib
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.fs as pafs

from dataraft_core.errors import MissingSourceError, SourceError
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.scratch import Scratch

SMALL = 32 << 20
"""Files up to this size are held in memory."""


@dataclass(frozen=True, eq=False)
class Blob:
    """Bytes in memory, or a file that does not change. `label` tells people where they came from."""

    label: str
    content: pa.Buffer | tuple[Folder, str] = field(repr=False)
    owner: Scratch | None = field(default=None, repr=False)
    """Keeps a temporary file in being."""
    stamp: tuple[int, int] | None = None
    """The size and time of a file that is someone else's. Reading fails if they change."""

    @classmethod
    def snapshot(cls, folder: Folder, name: str, scratch: Scratch) -> "Blob":
        """Take hold of a source file."""
        info, label = folder.info(name), folder.uri(name)
        if not info.is_file:
            raise MissingSourceError(f"There is no file {label}.")
        original = cls(label, (folder, name), stamp=(info.size, info.mtime_ns))
        if scratch.copies == "none" or (scratch.copies == "small" and folder.local and info.size > SMALL):
            return original
        with original.open() as source:
            if info.size <= SMALL and scratch.reserve(info.size):
                return cls(label, source.read_buffer())
            home, copy = scratch.new_file("")
            if folder.local:
                shutil.copyfile(folder.path(name), home.path(copy))
            else:
                pafs.copy_files(folder.path(name), home.path(copy), folder.filesystem, home.filesystem)
        return cls(label, (home, copy), scratch)

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        self._check_unchanged()
        try:
            with (
                self.content[0].open(self.content[1])
                if isinstance(self.content, tuple)
                else pa.BufferReader(self.content) as file
            ):
                yield file
        finally:
            self._check_unchanged()

    @functools.cached_property
    def size(self) -> int:
        with self.open() as file:
            return file.size()

    @functools.cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        with self.open() as file:
            while block := file.read_buffer(1 << 20):
                digest.update(block)
        return digest.hexdigest()

    def hashed_elsewhere(self, sha256: str, owner: Scratch | None = None) -> "Blob":
        """The same file, with the digest that another process has worked out."""
        known = Blob(self.label, self.content, owner or self.owner, self.stamp)
        vars(known)["sha256"] = sha256
        return known

    def store(self, folder: Folder, name: str) -> None:
        """Put the bytes in a folder whose files are never changed."""
        if isinstance(self.content, tuple) and not self.stamp:
            folder.adopt(name, *self.content)
            return
        with self.open() as file:
            folder.write(name, file.read_buffer())

    def _check_unchanged(self) -> None:
        if self.stamp:
            info = self.content[0].info(self.content[1])
            if (info.size, info.mtime_ns) != self.stamp:
                raise SourceError(f"{self.label} changed while it was in use. Run again once it is complete.")
