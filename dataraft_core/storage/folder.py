"""The one door to storage: a folder on a disk or in an object store, whose files appear whole or not at all."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from dataraft_core.definition.address import canonical, is_url, redact
from dataraft_core.errors import DataRaftError, DefinitionError
from dataraft_core.storage import disk
from dataraft_core.storage.entry import Entry
from dataraft_core.storage.lease import confirm_locks, holds_lease
from dataraft_core.storage.settings import PREFIXES, StoreSettings

if TYPE_CHECKING:
    from dataraft_core.storage.bucket import Bucket

_DISK = disk.Disk()


class Folder:
    """Holds no connection and touches nothing until it is used. `options` are an object store's settings.

    A thread that has lost a lock cannot write: each write first confirms the thread's leases.
    """

    def __init__(self, address: str | os.PathLike[str], options: Mapping[str, str] | None = None) -> None:
        self.address = canonical(address)
        self.options = dict(options or {})
        self.local = not is_url(self.address)
        if not self.local and self.address.partition("://")[0] not in PREFIXES:
            raise DefinitionError(
                f"{redact(self.address)} is neither a local path nor an s3://, az:// or gs:// address."
            )

    def __truediv__(self, name: str) -> "Folder":
        # The address is canonical already, and making it so again is slow.
        child = object.__new__(type(self))
        child.address, child.options, child.local = self.uri(name), self.options, self.local
        return child

    def __repr__(self) -> str:
        return f"Folder({redact(self.address)!r})"

    def uri(self, name: str = "") -> str:
        """A file's whole address, which on a disk is its path."""
        return f"{self.address.rstrip('/')}/{name}" if name else self.address

    def settings(self) -> StoreSettings:
        return StoreSettings.of(self.address.partition("://")[0], self.options)

    def bucket(self) -> "Bucket":
        # Loading the client takes time that a run on a disk should not pay.
        from dataraft_core.storage.bucket import bucket_at

        return bucket_at("/".join(self.address.split("/")[:3]), self.settings(), os.getpid())

    def exists(self) -> bool:
        """Whether the folder is there. In an object store, that means that it holds something."""
        return Path(self.address).is_dir() if self.local else bool(self.entries())

    def file(self, name: str) -> Entry | None:
        """The size and time of a file, or None if there is no such file."""
        entry = self._store.info(self.uri(name))
        return entry if entry and entry.is_file else None

    def entries(self, recursive: bool = False) -> list[Entry]:
        """The files and folders, in order of their names. Empty if the folder is not there."""
        return sorted(self._store.entries(self.address, recursive))

    def files_after(self, name: str) -> list[Entry]:
        """The files whose names come after this one, in order. A store lists no others."""
        return sorted(self._store.files_after(self.address, name))

    def names(self) -> list[str]:
        """The names of the finished entries, in order. Those being written start with a dot."""
        return sorted(name for name in self._store.names(self.address) if not name.startswith("."))

    def open(self, name: str) -> pa.NativeFile:
        return self._store.open(self.uri(name))

    def read(self, name: str) -> bytes:
        return self._store.read(self.uri(name))

    def write(self, name: str, content: bytes) -> None:
        self._store.write(self.uri(name), content, _confirmation())

    def writing(self, name: str) -> contextlib.AbstractContextManager[Path]:
        """A local path to write. When the block ends, that file durably takes the place of `name`."""
        return self._store.writing(self.uri(name), _confirmation())

    def write_hint(self, name: str, content: bytes) -> None:
        """Write a file that may be lost or damaged at no harm. It is not made durable, and a failure is ignored."""
        with contextlib.suppress(OSError):
            if self.local:
                Path(self.address).mkdir(exist_ok=True)
                with disk.draft(Path(self.address), private=False) as written:
                    written.write_bytes(content)
                    written.replace(self.uri(name))
            else:
                self.bucket().write_once(self.uri(name), content)

    def store(self, name: str, file: pa.NativeFile) -> None:
        """Store an open file's bytes, under a name that no other bytes will ever have."""
        if self.local:
            with _DISK.writing(self.uri(name), None) as path, path.open("wb") as copy:
                shutil.copyfileobj(file, copy, 8 << 20)
        else:
            self.bucket().upload(self.uri(name), file, None)

    def adopt(self, name: str, source: "Folder", source_name: str) -> None:
        """`store` a file that nobody will change, as a hard link where the disk allows it."""
        if self.local and source.local and _DISK.link(source.uri(source_name), self.uri(name)):
            return
        with source.open(source_name) as file:
            self.store(name, file)

    def sync(self, name: str) -> None:
        """Make durable a file that a library wrote."""
        if self.local:
            disk.sync(Path(self.uri(name)))
            disk.sync(Path(self.uri(name)).parent)

    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""
        self._store.delete(self.uri(name))

    def remove_abandoned_drafts(self) -> None:
        """Delete what killed processes were writing here. An object store shows nothing until it is whole."""
        if self.local:
            disk.remove_abandoned_drafts(Path(self.address))

    def write_record(self, name: str, record: Mapping[str, Any], version: int) -> None:
        self.write(name, json.dumps({"format": version, **record}, default=str).encode())

    def create_record(self, name: str, record: Mapping[str, Any], version: int) -> bool:
        """Store a record unless the name is taken. Of several writers, exactly one gets True."""
        return self.create(name, json.dumps({"format": version, **record}, default=str).encode())

    def create(self, name: str, content: bytes) -> bool:
        """Store a file unless the name is taken. Of several writers, exactly one gets True."""
        confirm_locks()
        return self._store.create(self.uri(name), content)

    def require_conditions(self) -> None:
        """Raise if `create` could succeed for two writers. A store is tried on an object in this folder."""
        if not self.local:
            self.bucket().require_conditions(self.address, ["create"])

    def read_record(self, name: str, version: int) -> dict[str, Any] | None:
        """A stored record of this format or an earlier one, or None if there is none."""
        try:
            content = self.read(name)
        except (FileNotFoundError, NotADirectoryError):
            return None
        try:
            record = json.loads(content)
        except ValueError as error:
            raise DataRaftError(f"{self.uri(name)} is damaged: it is not JSON.") from error
        return check_format(record, version, self.uri(name))

    @property
    def _store(self) -> "disk.Disk | Bucket":
        return _DISK if self.local else self.bucket()


def check_format(record: Any, version: int, place: str) -> dict[str, Any]:
    """A record from a later DataRaft is refused, never guessed at."""
    found = record.get("format") if isinstance(record, dict) else None
    if found not in range(1, version + 1):
        raise DataRaftError(f"{place} has format {found}, but this DataRaft reads format {version}. Upgrade DataRaft.")
    return record


def split(address: str | os.PathLike[str], options: Mapping[str, str] | None = None) -> tuple[Folder, str]:
    """A file's folder and name. A bucket has no folder above it, so its name is empty."""
    whole = canonical(address)
    if is_url(whole) and whole.count("/") == 2:
        return Folder(whole, options), ""
    parent, _, name = whole.rpartition("/")
    return Folder(parent or "/", options), name


def _confirmation() -> Callable[[], None] | None:
    return confirm_locks if holds_lease() else None
