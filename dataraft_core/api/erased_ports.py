"""An erasure at the later ports. Each is owed it until it has had it, and again if it is restored from before it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from dataraft_core.adapters.file import File
from dataraft_core.api.run import run
from dataraft_core.commit.arrivals import port_folder
from dataraft_core.definition.address import canonical
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.matching import Matcher
from dataraft_core.errors import MissingSourceError
from dataraft_core.lake import erasing, erasures
from dataraft_core.lake.erasures import Hashes
from dataraft_core.lake.table import Table
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import locked

FORMAT = 1


@dataclass(frozen=True)
class ErasedPort:
    plan: Plan
    port: Port

    @property
    def table(self) -> Table:
        return self.plan.first_port.raw.table(self.plan.id)

    def matcher(self, matcher: Matcher) -> Matcher:
        """Return the part of a matcher whose columns the port gets as they are."""
        view = self.port.view
        wanted = {key: found for key, found in matcher.wanted.items() if not view or all(map(view.keeps, key))}
        return replace(matcher, wanted=wanted)

    def can_delete(self, matcher: Matcher) -> bool:
        is_known = self.port.is_lake or self.port.has("erase") or isinstance(self.port.raw, File)
        return is_known and bool(self.matcher(matcher))

    def owed(self, index: Any) -> list[str]:
        """Return the ids of the erasures that it has yet to get. A database is asked, and so may raise."""
        hashes = Hashes(self.table.private)
        ids = [id for id in erasures.begun_in(index) if self.port.name in hashes.notes(id)["ports"]]
        return [id for id in ids if not self._has(id)]

    def delete(self, id: str, matcher: Matcher, apply: bool = True) -> int:
        """Delete the matching rows, or only count them. Returns how many there are."""
        matcher = self.matcher(matcher)
        if self.port.has("erase"):
            return self.port.raw.erase(matcher, self._context(id), apply)
        if self.port.is_lake:
            return self._of_lake(id, matcher, apply)
        with locked(port_folder(self.plan, self.port), "turn") if apply else contextlib.nullcontext():
            count = sum(self._of_file(folder, name, matcher, apply) for folder, name in self._files())
        if apply:
            self._marks.write_record(self._mark(id), {}, FORMAT)
        return count

    def _has(self, id: str) -> bool:
        if self.port.has("has_erased"):
            return self.port.raw.has_erased(self._context(id))
        if self.port.is_lake:
            table = self.port.raw.table(self.plan.id)
            return not table.current() or bool(erasures.done_at(table.snapshot().index, id))
        return bool(self._marks.file(self._mark(id)))

    def _of_lake(self, id: str, matcher: Matcher, apply: bool) -> int:
        table, own = self.port.raw.table(self.plan.id), Hashes(self.table.private)
        if not table.current():
            return 0
        scan = erasing.Scan(table)
        scan.search(matcher)
        if apply:
            if id not in erasures.begun_in(table.snapshot().index):
                # Its readers get no hashes. Only the first lake keeps rows from coming back.
                erasing.begin(table, id, Matcher(), {**own.notes(id), "ports": []})
            erasing.finish(table, id, scan, matcher)
        return sum(map(len, scan.found.values()))

    def _files(self) -> Iterator[tuple[Folder, str]]:
        target = self.port.raw
        with contextlib.suppress(MissingSourceError):
            listed = target.listing(canonical(self.plan.context().path(target.path).pattern()))
            yield from ((folder, entry.name) for folder, entry in listed)

    def _of_file(self, folder: Folder, name: str, matcher: Matcher, apply: bool) -> int:
        """Read a file in the types that it was written from, and write it again without the rows."""
        target = self.port.raw.replace(path=folder.uri(name))
        result = run(Product(self.plan.id, target.as_written(), contract=self._types), write=False)
        assert result.findings
        rows = result.checked().select(result.findings.read.schema.names)
        positions = matcher.positions(rows)
        if apply and len(positions):
            target.write(Delivery(rows.schema, rows.without(positions).pieces), Context("", self.plan.id))
        return len(positions)

    @cached_property
    def _types(self) -> Contract:
        release = self.plan.first_port.raw.release(self.plan.id)
        context = self.plan.context(run=release.record.slice)
        schema = self.port.shown(Delivery(release.schema, ()), context)[0].schema
        return Contract({each.name: Column(each.type, False) for each in schema}, allow_extra=True, allow_empty=True)

    def _context(self, id: str) -> Context:
        return Context(id, self.plan.id)

    @property
    def _marks(self) -> Folder:
        return self.table.private / "ports"

    def _mark(self, id: str) -> str:
        return f"{self.port.name}@{id}.json"
