"""`latest.json`: the latest version that counts, so that a log which has lost its end is noticed, and a cache of it.

The cache has the snapshot, and the key ranges of its files. Most of that of a large table is in `base.json`, which is
seldom written. `latest.json` then has only what differs, so that a commit writes little however many files there are.
"""

import contextlib
import functools
import json
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dataraft_core.lake.snapshot import Snapshot
from dataraft_core.storage.folder import Folder

MOST_DIFFERENCES = 400
_LATEST, _BASE = "latest.json", "base.json"
_UNREADABLE = (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError)


class Cached(NamedTuple):
    snapshot: Snapshot
    key_ranges: Mapping[str, Any]


@dataclass
class Latest:
    folder: Folder
    base: Cached = field(default_factory=lambda: Cached(Snapshot(), {}))

    def read(self) -> tuple[int, Cached | None]:
        """Return the latest version that is known, or -1, and the cache if there is a sound one."""
        version = -1
        with contextlib.suppress(*_UNREADABLE):
            stored = json.loads(self.folder.read(_LATEST))
            version = int(stored["version"])
            if stored["format"] != 2:
                return version, None
            if stored["base"]:
                self.base = _read_base(_BaseFile(self.folder.address, stored["base"], self.folder))
            if self.base.snapshot.base != stored["base"]:
                # A racing writer has replaced it. The log leads on from this one as well.
                return version, self.base
            snapshot = self.base.snapshot.with_difference(stored["snapshot"])
            return version, Cached(snapshot, {**self.base.key_ranges, **stored["key_ranges"]})
        return version, None

    def note(self, snapshot: Snapshot, key_ranges: Mapping[str, Any]) -> None:
        """Store a snapshot, if that can be done."""
        base = self.base.snapshot
        difference = snapshot.difference_from(base)
        follows_base = snapshot.base == base.base or base.index.keys() <= snapshot.index.keys()
        if not follows_base or sum(len(difference[part]) for part in ("files", "removed", "index")) > MOST_DIFFERENCES:
            snapshot.as_base(uuid.uuid4().hex)
            self.base = Cached(snapshot, _of_files(key_ranges, snapshot.files))
            whole = snapshot.difference_from(Snapshot())
            self.folder.write_hint(_BASE, _stored(whole, self.base.key_ranges, id=self.base.snapshot.base))
            difference = snapshot.difference_from(snapshot)
        unstored = [name for name in key_ranges if name not in self.base.key_ranges and name in snapshot.files]
        ranges = _of_files(key_ranges, [*unstored, *difference["files"]])
        self.folder.write_hint(_LATEST, _stored(difference, ranges, base=self.base.snapshot.base))

    def forget_old_ranges(self, snapshot: Snapshot, key_ranges: Mapping[str, Any]) -> None:
        """Leave no range of a file that a snapshot lacks. Raises if that cannot be done."""
        if key_ranges.keys() - snapshot.files.keys():
            self.start_afresh(snapshot, _of_files(key_ranges, snapshot.files))
        elif not self.base.snapshot.base:
            self.folder.delete(_BASE)

    def start_afresh(self, snapshot: Snapshot, key_ranges: Mapping[str, Any] | None = None) -> None:
        """Store a snapshot whole, with no other ranges than these. Raises if that cannot be done."""
        whole, self.base = snapshot.difference_from(Snapshot()), Cached(Snapshot(), {})
        self.folder.write(_LATEST, _stored(whole, key_ranges or {}, base=None))
        self.folder.delete(_BASE)


@dataclass(frozen=True)
class _BaseFile:
    address: str
    id: str
    folder: Folder = field(compare=False)


@functools.lru_cache(maxsize=4)
def _read_base(file: _BaseFile) -> Cached:
    stored = json.loads(file.folder.read(_BASE))
    snapshot = Snapshot().with_difference(stored["snapshot"])
    snapshot.as_base(stored["id"])
    return Cached(snapshot, stored["key_ranges"])


def _of_files(key_ranges: Mapping[str, Any], files: Iterable[str]) -> dict[str, Any]:
    return {name: key_ranges[name] for name in files if name in key_ranges}


def _stored(snapshot: Mapping[str, Any], key_ranges: Mapping[str, Any], **more: str | None) -> bytes:
    stored = {"format": 2, "version": snapshot["version"], **more, "snapshot": snapshot, "key_ranges": key_ranges}
    return json.dumps(stored, separators=(",", ":")).encode()
