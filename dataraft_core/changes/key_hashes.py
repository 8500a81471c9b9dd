"""Telling, without reading a data file, that it holds none of some keys. It works for random keys, as ranges do not.

A file that was read in vain gets a list of its keys' hashes. Its name says what it holds, so a list can be absent
but never out of date. A damaged one counts as absent.
"""

import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa

from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.gate.hashes import Hashes, hashes_of
from dataraft_core.storage.entry import Entry
from dataraft_core.storage.folder import Folder

FORMAT = 1


@dataclass(frozen=True)
class KeyHashes:
    """The lists of one table's files."""

    folder: Folder
    may_write: bool = True

    def may_hold(self, file: str, columns: pa.Schema, wanted: Callable[[], Hashes]) -> bool | None:
        """Return whether the file has one of the sorted hashes that `wanted` gives. None if it has no list."""
        try:
            content = memoryview(self.folder.read(_name(file, columns)))
        except (FileNotFoundError, NotADirectoryError):
            return None
        if len(content) < 8 or _checksum(content[8:]) != content[:8]:
            return None
        fewer, more = sorted((np.frombuffer(content[8:], "<u8"), wanted()), key=len)
        return bool(len(fewer) and (more.take(np.searchsorted(more, fewer), mode="clip") == fewer).any())

    def remember(self, file: str, keys: Delivery) -> None:
        """Store the list of a file, given all of its keys."""
        if self.may_write:
            content = sorted_hashes(keys).astype("<u8", copy=False).tobytes()
            self.folder.write_hint(_name(file, keys.schema), _checksum(content) + content)

    def others_than(self, files: Collection[str]) -> Iterator[Entry]:
        """Yield the lists that belong to none of these files."""
        lists = (entry for entry in self.folder.entries() if entry.name.endswith(".keys"))
        return (entry for entry in lists if entry.name.partition("@")[0] not in files)


def sorted_hashes(keys: Delivery) -> Hashes:
    """Hash each key that holds no null."""
    found = keys.map(lambda _, table: hashes_of(table.drop_null()))
    return np.sort(np.concatenate([np.empty(0, np.uint64), *found]))


def _name(file: str, columns: pa.Schema) -> str:
    """Name a list after all that decides its hashes. Another DuckDB may hash in another way."""
    how = digest_of(FORMAT, duckdb.__version__, columns.names, list(map(str, columns.types)))
    return f"{file}@{how[:12]}.keys"


def _checksum(content: bytes | memoryview) -> bytes:
    return (zlib.crc32(content) + (1 << 32)).to_bytes(8, "little")
