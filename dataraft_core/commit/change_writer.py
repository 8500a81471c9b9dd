"""The ports of a product with changes. The lake merges each delivery, and the others are brought to its table."""

import contextlib
import functools
from dataclasses import dataclass, replace

from dataraft_core.changes.merge import Merge
from dataraft_core.changes.rebase import rebased
from dataraft_core.commit.journal import Journal
from dataraft_core.commit.ledger import Head
from dataraft_core.commit.order import slots_of
from dataraft_core.commit.port_writer import PortWriter
from dataraft_core.definition.protocols import Context, Update
from dataraft_core.definition.release import Release
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.engines.local import LocalEngine
from dataraft_core.errors import NoReleaseError
from dataraft_core.gate.gate import Gate
from dataraft_core.prepare.checked import Checked

UNCHANGED = "unchanged"
"""In a receipt's details: the port held the table already, so nothing was written."""


def on_current_release(checked: Checked, journal: Journal) -> Checked:
    """Return the changes as they are merged into the current release. Their record says so if that blocks them.

    Only once all earlier runs have written the lake. Later ones wait, so it will be this release that they follow.
    """
    plan, context, record = checked.plan, checked.context, checked.record
    lake = plan.first_port
    if journal.ports[lake.name].attempted and lake.committed(context) is not None:
        return checked
    current = lake.current_release()
    if context.merge and context.merge.stored.release_id == (current and current.id):
        return checked
    assert checked.delivery
    stored = lake.stored_table(context, may_write=True)
    deletes = stored.deletes.schema.empty_table() if checked.deletes is None else checked.deletes
    gate = Gate(plan.product, checked.delivery, {}, context, LocalEngine())
    merge = rebased(gate, deletes, record.notes["merge"], stored)
    checks = dict(record.checks)
    for name, check in gate.checks.items():
        if not (checks[name].status == "waived" and check.status == "failed"):
            checks[name] = check
    before = record.changes
    assert before
    lost = before.inserted + before.updated + before.deleted
    lost -= merge.counts.inserted + merge.counts.updated + merge.counts.deleted
    counts = replace(merge.counts, unchanged=before.unchanged + lost, set_aside=before.set_aside)
    checked = replace(checked, record=replace(record, checks=checks, rows=merge.rows.rows), delivery=merge.rows)
    return checked.with_merge(replace(merge, counts=counts))


@dataclass(frozen=True)
class MergeWriter(PortWriter):
    """Writes the lake that is the first port."""

    def _write_in_order(self, delivery: Delivery) -> None:
        merge: Merge = self.checked.context.merge
        if merge.makes_release:
            super()._write_in_order(delivery)
        else:
            self._record({"release": merge.stored.release_id, UNCHANGED: True})


@dataclass(frozen=True)
class TableWriter(PortWriter):
    """Writes a later port. It gets the current release, so no order of runs and retries can take it back."""

    def _look_for_earlier_write(self) -> None:
        """Do nothing. Whichever run wrote the port, it is asked which release it holds."""

    def _write_in_order(self, delivery: Delivery) -> None:
        port, ledger = self.port, self.order.ledger
        if port.dated and self.order.overtaken(port, self.checked.is_new):
            self._state.supersede("a later delivery has overtaken it")
            return
        release, held = self._release, self._held()
        if held == release.id:
            self._record({"table_release": release.id, UNCHANGED: True})
            return
        rows, update = self._update(held)
        provenance = {**self.order.journal.provenance, "sequence": self.order.journal.sequence}
        provenance.pop("merge")
        slots = list(slots_of(port, self._context))
        self._write(rows, replace(self._context, provenance=provenance, update=update), slots)
        self._state.details["table_release"] = release.id
        if not port.merges:
            ledger.set_heads(port, dict.fromkeys(slots, Head(self.order.journal.sequence, self._mark(self._context))))

    def _confirm(self) -> bool:
        if landed := self._held() == self._release.id:
            self._record({})
        return landed

    @functools.cached_property
    def _release(self) -> Release:
        """The current release. A file that is named by the date gets that of the date's run."""
        return self.checked.plan.first_port.release(self.order.journal.release_id if self.port.dated else None)

    def _held(self) -> str | None:
        """Return the id of the release that the port holds, if that is known and matters."""
        port, context = self.port, self._context
        if port.merges:
            return port.held_release(context)
        marks = [head.mark for head in self.order.ledger.heads(port, slots_of(port, context)).values()]
        return self._release.id if marks == [self._mark(context)] else None

    def _mark(self, context: Context) -> str:
        """Return text that stays the same while a port that cannot be asked holds the release, as it was written."""
        return digest_of(
            self._release.id, self.port.place(context).key, self.port.describe(), self.port.change_mark(context)
        )

    def _update(self, held: str | None) -> tuple[Delivery, Update]:
        """Return what to write: the rows that differ from the release that is held, if they are known, or else all."""
        release, lake, merge = self._release, self.checked.plan.first_port, self.checked.context.merge
        assert self.checked.context.contract
        key = self.checked.context.contract.key
        # The release that the port holds may have been cleaned away, or be of another lake.
        with contextlib.suppress(NoReleaseError):
            old = lake.release(held) if held else None
            if old and old.provenance["columns"] == release.provenance["columns"]:
                if merge and merge.stored.release_id == held and release.run_id == self.order.journal.run_id:
                    rows = stacked(merge.stored.rows.schema, merge.rows)
                    return rows, Update(release.id, release.rows, held, merge.deletes.select(key))
                changed, update = lake.update_between(old, release, key)
                return Delivery.of(changed), update
        return Delivery.of(release.delivery()), Update(release.id, release.rows)
