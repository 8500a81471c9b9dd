"""What a lake stores of one bundle: a manifest for each release, and a record of each run that made none.

releases/<number>.json                the commit point. It is created only if absent, and never changed
unfinished/<run id>.json              while its rows are retained
finished/<bundle>/<run id>.json       afterwards, or if it had nothing to release
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import LOCK_TIMEOUT, locked

FORMAT = 1
Manifest = dict[str, Any]


@dataclass(frozen=True)
class BundleLog:
    bundle: str
    folder: Folder

    @classmethod
    def in_layer(cls, layer: Folder, bundle: str) -> "BundleLog":
        return cls(bundle, layer / "_bundles" / bundle)

    @staticmethod
    def names_in(layer: Folder) -> list[str]:
        return (layer / "_bundles").names()

    def locked(self, timeout: float = LOCK_TIMEOUT) -> contextlib.AbstractContextManager[None]:
        """Hold the lock under which a run writes the members' tables."""
        return locked(self.folder, "commit", timeout)

    def last_number(self) -> int:
        """Return the number of the latest manifest, void or not, or 0."""
        return max(self._numbers(), default=0)

    def manifest(self, number: int) -> Manifest | None:
        """Return the release with this number. A number that was given up is void, and is none."""
        stored = (self.folder / "releases").read_record(_name(number), FORMAT)
        return None if stored is None or stored.get("void") else stored

    def manifests(self, after: int = 0) -> Iterator[Manifest]:
        """Yield the releases with a later number, the newest first."""
        numbers = sorted((number for number in self._numbers() if number > after), reverse=True)
        return filter(None, map(self.manifest, numbers))

    def current(self) -> Manifest | None:
        return next(self.manifests(), None)

    def create(self, number: int, manifest: Mapping[str, Any]) -> bool:
        """Commit a release, unless its number is taken."""
        return (self.folder / "releases").create_record(_name(number), manifest, FORMAT)

    def void(self, number: int) -> None:
        """Take a number, unless it is taken, so that a run which was given up can never commit under it."""
        self.create(number, {"void": True})

    def has_member(self, product: str) -> bool:
        """Return whether the current release has the product, or an unfinished run is about to add it."""
        # In this order: a run commits before it is finished.
        records = [*self.unfinished_runs(), self.current()]
        return any(product in record["members"] for record in records if record)

    def unfinished_runs(self) -> list[dict[str, Any]]:
        """Return the records of the unfinished runs, in order."""
        folder = self.folder / "unfinished"
        records = (folder.read_record(name, FORMAT) for name in folder.names())
        return sorted(filter(None, records), key=lambda record: record["sequence"])

    def run(self, run_id: str) -> dict[str, Any] | None:
        """Return the record of a run that was retained, or that released nothing."""
        name = f"{run_id}.json"
        return (self.folder / "unfinished").read_record(name, FORMAT) or self._finished.read_record(name, FORMAT)

    def save_run(self, record: Mapping[str, Any]) -> None:
        (self.folder / "unfinished").write_record(f"{record['run_id']}.json", record, FORMAT)

    def close_run(self, record: Mapping[str, Any]) -> None:
        self._finished.write_record(f"{record['run_id']}.json", record, FORMAT)
        (self.folder / "unfinished").delete(f"{record['run_id']}.json")

    @property
    def _finished(self) -> Folder:
        return self.folder / "finished" / self.bundle

    def _numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in (self.folder / "releases").names())
        return [int(stem) for stem in stems if stem.isdecimal()]


def with_run(run: Mapping[str, Any]) -> Manifest:
    """Return what a manifest says of the run that makes it, given the run's record."""
    return {**run["provenance"], "run": {name: value for name, value in run.items() if name != "provenance"}}


def run_in(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """Return the record of the run that made a manifest. An older one has only who its members were."""
    known = {"run_id": manifest["run_id"], "started_at": manifest["published_at"], "members": list(manifest["members"])}
    return {**known, "written": [], "onto": {}, **manifest.get("run", {}), "provenance": manifest}


def _name(number: int) -> str:
    return f"{number:020}.json"
