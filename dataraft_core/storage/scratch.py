"""Temporary room for one run's snapshots: memory up to a budget, then files."""

import contextlib
import functools
import shutil
import tempfile
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import filelock

from dataraft_core.storage.folder import Folder

MEMORY_BUDGET = 256 << 20

Copies = Literal["all", "small", "none"]
"""Which source files are copied. The others are read in place, and reading fails if they change."""


class Scratch:
    """One run's room. Its folder is made on first use, and removed when the last piece that lives in it is dropped."""

    def __init__(self, parent: Callable[[], str | None] = lambda: None, *, copies: Copies = "small") -> None:
        self.copies = copies
        self._parent = parent
        self._room = MEMORY_BUDGET
        self._guard = threading.Lock()

    def reserve(self, size: int) -> bool:
        """Claim memory for `size` more bytes, and say whether there was room."""
        with self._guard:
            if size > self._room:
                return False
            self._room -= size
            return True

    def spare(self, size: int) -> bool:
        """Claim memory for what merely saves work. Half of the budget is left to what would otherwise be written."""
        return self._room - size > MEMORY_BUDGET // 2 and self.reserve(size)

    def new_file(self, suffix: str) -> tuple[Folder, str]:
        with self._guard:
            return self._folder, uuid.uuid4().hex + suffix

    @functools.cached_property
    def _folder(self) -> Folder:
        parent = Path(self._parent() or tempfile.gettempdir())
        for leftover in abandoned_folders(parent):
            shutil.rmtree(leftover, ignore_errors=True)
        path = Path(tempfile.mkdtemp(prefix="dataraft-scratch-", dir=parent))
        owner = filelock.FileLock(path / "owner.lock", thread_local=False)
        owner.acquire()
        (path / "owned").touch()
        weakref.finalize(self, _discard, path, owner)
        return Folder(path)

    def __reduce__(self) -> tuple[object, ...]:
        """Give another process the same folder, without owning it, and no memory: its pieces must be files."""
        return Scratch, (), {"_folder": self._folder, "_room": 0}


def _discard(path: Path, owner: filelock.BaseFileLock) -> None:
    shutil.rmtree(path, ignore_errors=True)
    owner.release()


def abandoned_folders(parent: Path) -> Iterator[Path]:
    """The scratch folders of killed processes. Each stays locked until the next is asked for."""
    for folder in parent.glob("dataraft-scratch-*"):
        with contextlib.suppress(OSError):
            if (folder / "owned").exists():
                with filelock.FileLock(folder / "owner.lock", timeout=0):
                    yield folder
