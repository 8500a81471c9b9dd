"""A lock in an object store: one object, which is created, renewed and taken over only by conditional writes."""

import contextlib
import math
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from dataraft_core.errors import StorageError

if TYPE_CHECKING:
    from dataraft_core.storage.bucket import Bucket, Version

LEASE = 60.0
"""Seconds after which a lock that is no longer renewed counts as free."""
_LONGEST_PAUSE = 2.0
_WRITE_INTERVAL = 1.0
"""Google Cloud Storage may refuse a second write to an object within so many seconds."""
_this_thread = threading.local()


class LostLockError(StorageError):
    """A lease ran out, and another process has taken the lock."""


def confirm_locks() -> None:
    """Raise `LostLockError` unless the thread's leases will last. Every commit calls this as its last step but one."""
    for lease in _held():
        lease.confirm()


def holds_lease() -> bool:
    return bool(_held())


@contextlib.contextmanager
def leased(bucket: Callable[[], "Bucket"], address: str, timeout: float) -> Iterator[None]:
    """Hold the lock at an address, or raise `TimeoutError`."""
    lease, held, done = _Lease(bucket, address), _held(), threading.Event()

    def keep_renewing() -> None:
        while not done.wait(LEASE / 6):
            with contextlib.suppress(StorageError):
                lease.renew()

    bucket().require_conditions(address.rpartition("/")[0], ["create", "update"])
    try:
        lease.acquire(timeout)
    except StorageError:
        lease.release()
        raise
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    held.append(lease)
    try:
        yield
    finally:
        held.remove(lease)
        done.set()
        renewer.join()
        lease.release()


class _Lease:
    """One hold of a lock. The object has the holder's token and new bytes at each write, so no version comes twice."""

    def __init__(self, bucket: Callable[[], "Bucket"], address: str) -> None:
        self._bucket, self._address = bucket, address
        self._token = uuid.uuid4().hex.encode()
        self._version: Version | None = None
        self._written_at = -math.inf
        self._clock_offset: float | None = None
        self._guard = threading.Lock()

    def acquire(self, timeout: float) -> None:
        give_up, pause = time.monotonic() + timeout, 0.05
        if self._write("create"):
            return
        while not self._take_if_free():
            if time.monotonic() >= give_up:
                raise TimeoutError
            time.sleep(random.uniform(pause / 2, pause))
            pause = min(pause * 2, _LONGEST_PAUSE)

    def confirm(self) -> None:
        """See to it that the lease is ours, with most of its time left. A store may allow one write a second."""
        if time.monotonic() - self._written_at > LEASE / 3 or not self._is_ours():
            self.renew()

    def renew(self) -> None:
        with self._guard:
            if self._version and self._write(self._version):
                return
            # A reply may have been lost, so that the object is ours in a version that we never learned.
            with contextlib.suppress(FileNotFoundError):
                content, version, _ = self._bucket().get(self._address)
                if content.startswith(self._token) and (self._write(version) or self._is_ours()):
                    return
        raise LostLockError(
            f"This process did not renew the lock {self._address} for {LEASE:g} seconds, and another has taken it."
        )

    def release(self) -> None:
        """Delete the object if it is still ours. If that fails, the lease runs out."""
        for pause in (0, 0.1, _WRITE_INTERVAL):
            time.sleep(pause)
            try:
                self.confirm()
                self._bucket().delete_once(self._address)
            except LostLockError:
                return
            except StorageError:
                continue
            return

    def _take_if_free(self) -> bool:
        try:
            content, version, written_at = self._bucket().get(self._address)
        except FileNotFoundError:
            return self._write("create") or self._is_ours()
        if content.startswith(self._token):
            self._version = version
            return True
        return self._store_time() - written_at > LEASE and self._write(version)

    def _is_ours(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return self._bucket().get(self._address)[0].startswith(self._token)
        return False

    def _write(self, condition: "Version | str") -> bool:
        from dataraft_core.storage.bucket import ChangedError

        began = time.monotonic()
        try:
            self._version = self._bucket().put_if(self._address, self._token + uuid.uuid4().hex.encode(), condition)
        except ChangedError:
            return False
        self._written_at = began
        return True

    def _store_time(self) -> float:
        """The time by the store's own clock, which it tells by dating an object. It is never ahead of that clock."""
        if self._clock_offset is None:
            bucket, probe = self._bucket(), f"{self._address}.{self._token.decode()}.tmp"
            bucket.write(probe, b"", None)
            self._clock_offset = bucket.get(probe)[2] - time.monotonic()
            bucket.delete(probe)
        return time.monotonic() + self._clock_offset


def _held() -> list[_Lease]:
    return vars(_this_thread).setdefault("leases", [])
