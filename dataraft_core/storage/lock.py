"""Locks between processes, on a disk or on S3. The lock of a killed process frees itself."""

import contextlib
import random
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from dataraft_core.errors import BackendError
from dataraft_core.storage.folder import Folder

PATIENCE = 3600.0
"""Seconds to wait for a lock."""
LEASE = 60.0
"""Seconds after which an S3 lock that is no longer renewed counts as free."""


class LockedError(BackendError):
    """Someone else holds the lock."""


@contextlib.contextmanager
def locked(folder: Folder, name: str, patience: float = PATIENCE) -> Iterator[None]:
    hold = _on_disk if folder.local else _on_object_store
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(hold(folder, f"{name}.lock", patience))
        except TimeoutError:
            raise LockedError(f"Another process holds the lock {folder.uri(name)}.lock. Try again later.") from None
        yield


@contextlib.contextmanager
def _on_disk(folder: Folder, name: str, patience: float) -> Iterator[None]:
    lock = filelock.FileLock(folder.path(name), timeout=patience)
    # A holder may remove the folder as its last act, just as a waiter makes sure of it.
    for attempts_left in reversed(range(100)):
        try:
            Path(folder.path()).mkdir(parents=True, exist_ok=True)
            held = lock.acquire(poll_interval=0.01)
            break
        except (FileExistsError, FileNotFoundError):
            if not attempts_left:
                raise
    with held:
        yield


@contextlib.contextmanager
def _on_object_store(folder: Folder, name: str, patience: float) -> Iterator[None]:
    """Write a claim, then list the claims. S3 lists all that was written, so two cannot both see themselves alone."""
    claims, mine, give_up = folder / name, uuid.uuid4().hex, time.monotonic() + patience
    while True:
        claims.write(mine, b"")
        written = {info.base_name: info.mtime_ns / 1e9 for info in claims.entries() if info.is_file}
        # The claim is gone if the last holder has just removed the folder.
        claimed_at = written.pop(mine, None)
        if claimed_at and all(claimed_at - other > LEASE for other in written.values()):
            break
        claims.delete(mine)
        if time.monotonic() >= give_up:
            raise TimeoutError
        time.sleep(random.uniform(0.05, 0.5))

    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE / 6):
            with contextlib.suppress(OSError):
                claims.write(mine, b"")

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        for claim in (mine, *written):
            claims.delete(claim)
