"""A table's log as runs see it: releases, and decisions on what later ports are to get."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from dataraft_core.definition.decision import Decision
from dataraft_core.definition.record import FORMAT
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.matching import Matcher
from dataraft_core.errors import ConflictError
from dataraft_core.lake import erasures, index
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.snapshot import indexed
from dataraft_core.lake.table import DECISION, STILL_CURRENT, Table
from dataraft_core.lake.transaction import ATTEMPTS, release_to_follow
from dataraft_core.storage.folder import Folder


@dataclass(eq=False)
class LakeLog:
    """Implements `ReleaseLog`."""

    table: Table
    _entries: dict[int, LakeRelease | Decision] = field(default_factory=dict)

    @property
    def product(self) -> str:
        return self.table.product

    @property
    def private(self) -> Folder:
        return self.table.private

    @property
    def identity(self) -> str:
        return self.table.snapshot().metadata.get("id", "")

    @property
    def head(self) -> int:
        return self.table.snapshot().version

    def refresh(self) -> None:
        self.table.refresh()

    def bundle_id(self) -> str | None:
        log = self.table.bundle()
        return log.bundle if log else None

    def current_release(self) -> LakeRelease | None:
        record = self.table.current()
        return self._release(record.version) if record else None

    def entry(self, version: int) -> LakeRelease | Decision | None:
        if version not in self._entries:
            if record := self.table.record(version):
                self._entries[version] = LakeRelease.of(self.table, record)
            elif stored := self.table.stored_in(self.table.info(version), DECISION, version):
                self._entries[version] = Decision.of(stored["decision"])
        return self._entries.get(version)

    def read_ahead(self, versions: Iterable[int]) -> None:
        self.table.read_ahead(list(versions))

    def removed(self) -> set[int]:
        return self.table.removed()

    def erased(self) -> tuple[int, Matcher]:
        return self._index.get(erasures.LAST, 0), self.table.erased()

    def release_of_run(self, run_id: str) -> LakeRelease | None:
        return self._release(self._index.get(run_id))

    def first_release_for(self, run: Slice) -> LakeRelease | None:
        return self._release(self._index.get(index.first_for(run)))

    def positions(self, port: str) -> Mapping[str, int]:
        return index.positions(self._index, port)

    def position(self, port: str, run_id: str) -> int | None:
        return self._index.get(index.decided(port, run_id)) or self._index.get(run_id)

    def decisions(self, port: str) -> list[int]:
        return list(index.decisions(self._index, port).values())

    def ports(self) -> list[str]:
        return index.ports(self._index)

    def span(self, port: str) -> range:
        return index.span_of(self._index, port)

    def decide(self, decision: Decision) -> None:
        text = json.dumps({"format": FORMAT, "decision": decision.stored()})
        for _ in range(ATTEMPTS):
            current = release_to_follow(self.table)
            version = self.head + 1
            actions = [indexed(index.decided(port, decision.run_id), version) for port in decision.ports]
            actions += index.naming(self._index, decision.ports, version, anew=decision.kind == "reset")
            info = {DECISION: text, STILL_CURRENT: current.version if current else 0}
            if self.table.commit("DATARAFT DECISION", info, actions):
                self.table.note_latest()
                return
        raise ConflictError(f"Other writers to {self.table.folder.address} came first {ATTEMPTS} times in a row.")

    @property
    def _index(self) -> Mapping[str, int]:
        return self.table.snapshot().index

    def _release(self, version: int | None) -> LakeRelease | None:
        entry = self.entry(version) if version else None
        return entry if isinstance(entry, LakeRelease) else None
