"""The ports of a product with changes. The lake merges each delivery, and the others are brought to its table."""

import functools
from dataclasses import dataclass, replace

import pyarrow as pa

from dataraft_core.changes.merge import Merge
from dataraft_core.changes.rebase import rebased
from dataraft_core.commit.journal import Journal
from dataraft_core.commit.order import Order, slots_of
from dataraft_core.commit.port_writer import PortWriter, Write
from dataraft_core.definition.protocols import Context, Update, left_out_test
from dataraft_core.definition.release import Release
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.delivery.sql import derive
from dataraft_core.engines.local import LocalEngine
from dataraft_core.errors import NoReleaseError
from dataraft_core.gate.gate import Gate
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.viewing import kept_key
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

    def _write_in_order(self) -> Write | None:
        merge: Merge = self.checked.context.merge
        if merge.makes_release:
            return super()._write_in_order()
        self.record({"release": merge.stored.release_id, UNCHANGED: True})
        return None


@dataclass(frozen=True)
class TableWriter(PortWriter):
    """Writes a later port. It gets the current release, so no order of runs and retries can take it back."""

    def note_written(self, write: Write) -> None:
        super().note_written(write)
        self._state.details["table_release"] = self._release.id

    def _look_for_earlier_write(self) -> None:
        """Do nothing. Whichever run wrote the port, it is asked which release it holds."""

    def _write_in_order(self) -> Write | None:
        port, context = self.port, self._context
        if port.dated and self.order.overtaken(port, self.checked.is_new):
            self._state.supersede("a later delivery has overtaken it")
            return None
        held = self._held()
        repairs = self._merges and context.provenance["merge"].get("reading") == "full"
        if held == self._name(self._release.id) and not repairs:
            self.record({"table_release": self._release.id, UNCHANGED: True})
            return None
        context = replace(
            context, provenance={name: said for name, said in context.provenance.items() if name != "merge"}
        )
        old, deleted = self._release_named(held), None
        if old and not repairs:
            rows, deleted, context = self._changes_since(old, context)
        else:
            rows, context = port.shown(Delivery.of(self._release.delivery()), context)
        if port.merges:
            record = self._release.provenance
            left_out = left_out_test(
                [*record["columns"], *record.get("merge", {}).get("dropped", ())], rows.schema.names
            )
            update = Update(self._name(self._release.id), held if old else None, deleted, left_out)
            context = replace(context, update=update)
        return Write(rows, context, slots_of(port, self._context))

    def _confirm(self) -> bool:
        # Only a repair writes a port that has the release already, and no one can tell whether that landed.
        is_repair = self._context.provenance["merge"].get("reading") == "full"
        if is_repair or self._held() != self._name(self._release.id):
            return False
        self.record({})
        return True

    def _mark(self, context: Context) -> str | None:
        """Return text that stays the same while a port that cannot be asked holds the release, as it was written."""
        port = self.port
        if port.merges:
            return None
        return digest_of(
            self._name(self._release.id), port.place(context).key, port.describe(), port.change_mark(context)
        )

    @functools.cached_property
    def _release(self) -> Release:
        """The current release. A file that is named by the date gets that of the date's run."""
        return self.checked.plan.first_port.release(self.order.journal.release_id if self.port.dated else None)

    @property
    def _merges(self) -> bool:
        """Whether the port can be sent only some rows. For that it needs the key."""
        view = self.port.view
        return self.port.merges and (not view or bool(kept_key(view, self.checked.context)))

    def _name(self, release_id: str) -> str:
        """Name a release as the port gets it."""
        return f"{release_id} {digest_of(self.port.view.text)[:12]}" if self.port.view else release_id

    def _held(self) -> str | None:
        """Return the name of the release that the port holds, if that is known and matters."""
        port, context = self.port, self._context
        if port.merges:
            return port.held_release(context)
        marks = [head.mark for head in self.order.ledger.heads(port, slots_of(port, context)).values()]
        return self._name(self._release.id) if marks == [self._mark(context)] else None

    def _release_named(self, held: str | None) -> Release | None:
        """Return the release that the port holds, if only what differs from it need be sent."""
        if not (held and self._merges) or held != self._name(release_id := held.partition(" ")[0]):
            return None
        try:
            old = self.checked.plan.first_port.release(release_id)
        except NoReleaseError:
            # It has been cleaned away, or is of another lake.
            return None
        return old if old.provenance["columns"] == self._release.provenance["columns"] else None

    def _changes_since(self, old: Release, context: Context) -> tuple[Delivery, pa.Table, Context]:
        """Return the rows that are new or changed since a release, the keys that have gone, and their context."""
        assert context.contract
        key, merge, port = context.contract.key, self.checked.context.merge, self.port
        is_own = self._release.run_id == self.order.journal.run_id
        # A view may drop a row that is only updated, and must not show the keys of rows that it never had.
        if merge and is_own and merge.stored.release_id == old.id and not port.view:
            return stacked(merge.stored.rows.schema, merge.rows), merge.deletes.select(key), context
        before, after = self.checked.plan.first_port.differing_rows(old, self._release)
        before, (after, context) = port.shown(before, context)[0], port.shown(after, context)
        rows = derive(
            "SELECT * FROM new EXCEPT SELECT * FROM old", {"old": before, "new": after}, None, context.scratch
        )
        columns, keys = ", ".join(map(quote, key)), {"old": before.select(key), "new": after.select(key)}
        gone = derive(f"SELECT {columns} FROM old ANTI JOIN new USING ({columns})", keys, None, context.scratch)
        return stacked(after.schema, rows), gone.collect().cast(keys["new"].schema), context


def writer_of(checked: Checked, port: Port, order: Order) -> PortWriter:
    """Return what brings a run's delivery to a port."""
    if not port.takes_changes:
        return PortWriter(checked, port, order)
    if port.is_first:
        return MergeWriter(checked, port, order)
    return TableWriter(checked, port, order)
