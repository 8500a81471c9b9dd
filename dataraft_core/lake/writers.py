"""Telling the files that a running writer has staged from those that a killed one has left.

On a disk, writers share a lock. In an object store that would cost each run requests, so there a file's age tells.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from dataraft_core.errors import ConflictError
from dataraft_core.lake.table import Table
from dataraft_core.storage import disk

LEFT_AFTER = 24 * 3600
"""Seconds after which a staged file is a leftover. A writer gives up after half of that, since clocks differ."""


@contextlib.contextmanager
def writing(table: Table) -> Iterator[Callable[[], None]]:
    """Keep `clean` from the files that the block stages. Yields a function that raises if they may be gone."""
    began = time.time()

    def confirm() -> None:
        if time.time() - began > LEFT_AFTER / 2:
            raise ConflictError("Its files were staged so long ago that clean may have removed them.")

    with disk.shared_lock(_lock(table)) if table.folder.local else contextlib.nullcontext():
        yield confirm


def left_before(table: Table) -> float:
    """Return the time, in nanoseconds, before which a file that is there by now and never committed is a leftover."""
    if table.folder.local and not disk.is_locked(_lock(table)):
        return float("inf")
    return (time.time() - LEFT_AFTER) * 1e9


def _lock(table: Table) -> Path:
    return Path(table.private.uri("writers.lock"))
