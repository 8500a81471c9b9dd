"""Locks between processes, on a disk or in an object store. The lock of a killed process frees itself."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from dataraft_core.errors import BackendError
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lease import leased

LOCK_TIMEOUT = 3600.0
"""Seconds to wait for a lock."""


class LockedError(BackendError):
    """Someone else holds the lock."""


@contextlib.contextmanager
def locked(folder: Folder, name: str, timeout: float = LOCK_TIMEOUT) -> Iterator[None]:
    """Hold the lock of this name in a folder while the block runs. Raises `LockedError` after `timeout` seconds."""
    address = folder.uri(lock_file(folder, name))
    lock = _on_disk(Path(address), timeout) if folder.local else leased(folder.bucket, address, timeout)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock)
        except TimeoutError:
            raise LockedError(f"Another process holds the lock {address}. Try again later.") from None
        yield


def lock_file(folder: Folder, name: str) -> str:
    return f"{name}.lock" if folder.local else f"{name}.lease"


@contextlib.contextmanager
def _on_disk(path: Path, timeout: float) -> Iterator[None]:
    lock = filelock.FileLock(path, timeout=timeout)
    # A holder may remove the folder as its last act, just as a waiter makes sure of it.
    for attempts_left in reversed(range(100)):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            held = lock.acquire(poll_interval=0.01)
            break
        except (FileExistsError, FileNotFoundError):
            if not attempts_left:
                raise
    with held:
        yield
