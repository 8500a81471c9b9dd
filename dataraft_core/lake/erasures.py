"""What a table has on record of its erasures.

The log has an entry when one begins, one when its files have been written again, and one if it is lifted. They say who
and why. Whom it is about is only in `_dataraft/erasures/<id>.json`, as keyed hashes.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from dataraft_core.delivery.matching import Matcher
from dataraft_core.errors import LakeError
from dataraft_core.lake.snapshot import Action, indexed
from dataraft_core.storage.folder import Folder

FORMAT = 1
LAST = "erasure last"
"""In the index, the version of the last entry about any erasure."""
_BEGUN, _DONE, _REMOVED = "erasure begun ", "erasure done ", "erasure removed "


class Removal(NamedTuple):
    """The rows that an erasure took out of one file."""

    version: int
    """That of the entry which ended the erasure."""
    file: str
    rows: int
    first: int
    stop: int
    """The file was in the table from the version `first`, and no longer in `stop`, as far as was known then."""
    period: str | None
    value: str | None


def marking(id: str, stage: str, version: int) -> Iterator[Action]:
    """Yield the actions of an entry. The stage is `begun`, `done` or `lifted`."""
    yield indexed(LAST, version)
    yield indexed(f"erasure {stage} {id}", version)


def noting(removals: list[Removal], version: int) -> Action:
    return indexed(_REMOVED + json.dumps(removals, separators=(",", ":")), version)


def begun_in(index: Mapping[str, int]) -> dict[str, int]:
    """Return the version at which each erasure began, by its id."""
    if LAST not in index:
        return {}
    return {name.removeprefix(_BEGUN): version for name, version in index.items() if name.startswith(_BEGUN)}


def done_at(index: Mapping[str, int], id: str) -> int | None:
    return index.get(_DONE + id)


def unfinished_in(index: Mapping[str, int]) -> list[str]:
    return [id for id in begun_in(index) if not done_at(index, id)]


def removals_in(index: Mapping[str, int]) -> list[Removal]:
    if LAST not in index:
        return []
    texts = (name.removeprefix(_REMOVED) for name in index if name.startswith(_REMOVED))
    return [Removal(*fields) for text in texts for fields in json.loads(text)]


class Hashes:
    """The hashes of a table's erasures. All have the same key, so a delivery is hashed once."""

    def __init__(self, private: Folder) -> None:
        self.folder = private / "erasures"

    def key(self, fresh: str) -> str:
        """Return the table's key, which is `fresh` if it had none."""
        self.folder.create_record("key", {"key": fresh}, FORMAT)
        return self._stored("key")["key"]

    def store(self, id: str, matcher: Matcher, notes: Mapping[str, Any]) -> None:
        wanted = [[columns, found] for columns, found in matcher.wanted.items()]
        self.folder.write_record(f"{id}.json", {"key": matcher.key, "wanted": wanted, "notes": notes}, FORMAT)

    def notes(self, id: str) -> dict[str, Any]:
        return self._stored(f"{id}.json")["notes"]

    def matcher(self, *ids: str) -> Matcher:
        """Return what matches the rows of some erasures."""
        wanted: dict[tuple[str, ...], dict[str, str]] = {}
        key = None
        for record in (self._stored(f"{id}.json") for id in ids):
            key = record["key"]
            for columns, found in record["wanted"]:
                wanted.setdefault(tuple(columns), {}).update(found)
        return Matcher(wanted, key)

    def _stored(self, name: str) -> dict[str, Any]:
        if not (record := self.folder.read_record(name, FORMAT)):
            raise LakeError(f"{self.folder.uri(name)} is missing, so erased rows could come back. Restore it.")
        return record
