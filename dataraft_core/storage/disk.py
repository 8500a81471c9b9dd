"""Files on a disk. Each is written as a hidden draft, made durable, and then renamed into its place."""

import contextlib
import fcntl
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from dataraft_core.storage.entry import Entry

DRAFTS = ".dataraft-*.tmp"
"""The names of files that are being written."""


class Disk:
    """The local disk, with the methods of `Bucket`. A `confirm` function is called just before a write takes effect."""

    def info(self, path: str) -> Entry | None:
        try:
            found = Path(path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Entry(path.rpartition("/")[2], not stat.S_ISDIR(found.st_mode), found.st_size, found.st_mtime_ns)

    def names(self, path: str) -> list[str]:
        try:
            return os.listdir(path)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError):
            return []

    def entries(self, path: str, recursive: bool) -> Iterator[Entry]:
        for name in self.names(path):
            entry = self.info(f"{path}/{name}")
            if entry is None:
                continue
            yield entry
            if recursive and not entry.is_file:
                for inner in self.entries(f"{path}/{name}", recursive):
                    yield inner._replace(name=f"{name}/{inner.name}")

    def files_after(self, path: str, name: str) -> Iterator[Entry]:
        later = (self.info(f"{path}/{each}") for each in self.names(path) if each > name)
        return (entry for entry in later if entry and entry.is_file)

    def open(self, path: str) -> pa.NativeFile:
        return pa.OSFile(path)

    def read(self, path: str) -> bytes:
        return Path(path).read_bytes()

    def write(self, path: str, content: bytes, confirm: Callable[[], None] | None) -> None:
        with self.writing(path, confirm) as written:
            written.write_bytes(content)

    @contextlib.contextmanager
    def writing(self, path: str, confirm: Callable[[], None] | None) -> Iterator[Path]:
        """Yield a draft, which takes the place of the file when the block ends.

        A file that is replaced keeps who may read it, and a symbolic link keeps leading to it.
        """
        target = Path(path)
        if target.is_symlink():
            target = Path(os.path.realpath(target))
        target.parent.mkdir(parents=True, exist_ok=True)
        replaces = target.is_file()
        with draft(target.parent, private=replaces) as written:
            yield written
            if replaces:
                _copy_access(target, written)
            sync(written)
            if confirm:
                confirm()
            written.replace(target)
        sync(target.parent)

    def create(self, path: str, content: bytes) -> bool:
        """Write a file whole and durably, unless there is one. Returns whether it was written."""
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft(target.parent, private=False) as written:
            written.write_bytes(content)
            sync(written)
            try:
                target.hardlink_to(written)
            except FileExistsError:
                return False
        sync(target.parent)
        return True

    def link(self, source: str, path: str) -> bool:
        """Give a file a second name, if the disk allows it and the name is free."""
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        sync(Path(source))
        try:
            target.hardlink_to(source)
        except OSError:
            return False
        sync(target.parent)
        return True

    def delete(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            Path(path).unlink()


@contextlib.contextmanager
def draft(folder: Path, private: bool) -> Iterator[Path]:
    """An empty hidden file. It is locked while the block runs, which tells it from that of a killed process."""
    while True:
        path = folder / DRAFTS.replace("*", uuid.uuid4().hex)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # Until it was locked, another process could take it for a leftover.
            if path.exists():
                yield path
                return
        finally:
            path.unlink(missing_ok=True)
            os.close(descriptor)


@contextlib.contextmanager
def abandoned(path: Path) -> Iterator[bool]:
    """Whether nobody is writing a draft. If so, nobody can begin to while the block runs."""
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            yield False
        else:
            yield True


@contextlib.contextmanager
def shared_lock(path: Path) -> Iterator[None]:
    """Hold a lock that any number of processes can hold at once, and that `is_locked` tells of."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    """Return whether anyone holds a `shared_lock`. If that cannot be told, someone may."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:
        return True
    return False


def remove_abandoned_drafts(folder: Path) -> None:
    """Delete the drafts of killed processes, as far as this process may."""
    with contextlib.suppress(OSError):
        for path in folder.glob(DRAFTS):
            with abandoned(path) as is_abandoned:
                if is_abandoned:
                    path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Make a file, or a folder's list of names, outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _copy_access(old: Path, new: Path) -> None:
    """Give a new file the owner, group, mode and access list of the old one, as far as this process may."""
    before = old.stat()
    with contextlib.suppress(PermissionError):
        os.chown(new, -1, before.st_gid)
        os.chown(new, before.st_uid, -1)
    # Some mounted file systems have no modes to set.
    with contextlib.suppress(PermissionError):
        shutil.copystat(old, new)
        os.utime(new)
        if new.stat().st_gid != before.st_gid:
            others = before.st_mode & stat.S_IRWXO
            new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG | others << 3)
