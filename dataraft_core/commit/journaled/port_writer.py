"""Bringing a delivery to a port, exactly once and never over a later one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.commit.journal import PortState
from dataraft_core.commit.journaled.ledger import Head, Slot
from dataraft_core.commit.journaled.order import Order, slots_of
from dataraft_core.commit.journaled.twins import appended_by_twin
from dataraft_core.commit.preflight import ask_port
from dataraft_core.commit.receipts import OVERTAKEN, Receipt, cut_off, describe_view
from dataraft_core.definition.address import scrub
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import with_sequence
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.partitions import only_partitions
from dataraft_core.errors import PublishError
from dataraft_core.plan.adapter import Port
from dataraft_core.prepare.checked import Checked
from dataraft_core.storage.lease import confirm_locks


@dataclass(frozen=True)
class PortWriter:
    """One run at one port."""

    checked: Checked
    port: Port
    order: Order

    def deliver(self) -> None:
        """Leave the port finished, or raise."""
        state, journal, place = self._state, self.order.journal, self.port.place(self._context)
        with self.order.ledger.locked(self.port):
            state.address, state.place, state.held, state.message = place.shown, place.key, False, ""
            self._look_for_earlier_write()
            if not state.finished:
                self._write_in_order()
        if state.committed_at and self._context.business_date:
            Arrivals(self.checked.plan).note(self.port, self._context.slice, datetime.fromisoformat(state.committed_at))
        # A finished run is closed next. Until then, a target that can confirm its write needs no stored receipt.
        if not (journal.finished and state.status == "published" and self.port.can_confirm):
            journal.save()

    def _write(self, rows: Delivery, context: Context, slots: Sequence[Slot]) -> None:
        """Store the intent, claim the slots, and write. After a write that surely failed, the claim is given back."""
        port, state, journal, ledger = self.port, self._state, self.order.journal, self.order.ledger
        state.attempted = state.in_doubt = True
        journal.save()
        earlier_heads = ledger.heads(port, slots)
        ledger.set_heads(port, dict.fromkeys(slots, Head(journal.sequence)))
        try:
            confirm_locks()
            self._record(port.write(rows, context))
        except Exception as error:
            try:
                has_landed = not getattr(error, "wrote_nothing", False) and self._confirm()
            except Exception:
                raise error from error.__cause__
            if not has_landed:
                state.in_doubt = False
                ledger.set_heads(port, {slot: earlier_heads.get(slot) for slot in slots})
                raise
        if port.view:
            state.details["view"] = describe_view(rows)
        if port.is_first and (mark := port.change_mark(context)):
            ledger.set_heads(port, dict.fromkeys(slots, Head(journal.sequence, mark)))

    def _record(self, answer: Mapping[str, Any]) -> None:
        """Note that the port has the delivery."""
        state, receipt = self._state, Receipt.published(self.port.name, None, answer)
        state.details, state.committed_at = dict(receipt.details), scrub(receipt.committed_at)
        state.status, state.in_doubt = "published", False

    @property
    def _state(self) -> PortState:
        return self.order.journal.ports[self.port.name]

    @property
    def _context(self) -> Context:
        journal = self.order.journal
        context = replace(self.checked.context, provenance=with_sequence(journal.provenance, journal.sequence))
        return self.checked.plan.at_port(context, self.port)

    def _look_for_earlier_write(self) -> None:
        """Finish the port without a write if it has the delivery: from an earlier attempt, or from the run's twin."""
        state, name = self._state, self.port.name
        if state.attempted and self._confirm():
            return
        if state.in_doubt and state.repeats and not self.port.can_confirm:
            raise PublishError(cut_off(name))
        if state.repeats and (twin := appended_by_twin(self.order, self.port, self.checked.is_new)):
            state.supersede(f"run {twin} has sent the port the same delivery")

    def _write_in_order(self) -> None:
        port, journal, journals, delivery = self.port, self.order.journal, self.order.store.home, self.checked.delivery
        assert delivery
        can_move_up = self.checked.is_new and port.is_first and port.mode != "strict"
        if can_move_up and journals.last_number() != journal.sequence:
            # Of racing runs, the one that writes the first port last is the latest.
            with journals.numbering():
                journals.number_last(journal)
        context = self._context
        overtaken = self.order.overtaken(port, self.checked.is_new)
        own = [slot for slot in slots_of(port, context) if slot not in overtaken]
        if overtaken and port.mode == "replace":
            if not own:
                self._state.supersede(OVERTAKEN)
                return
            context = replace(context, partitions=tuple(own))
            delivery = only_partitions(delivery, context)
        context = replace(context, overtaken=bool(overtaken))
        if port.name not in self.checked.accepted_by and context.contract is None:
            # Only this keeps an empty or foreign delivery out of a port that was down when the run began.
            ask_port(port, delivery, context)
        self._write(*port.shown(delivery, context), own)

    def _confirm(self) -> bool:
        """Ask the target whether the run's write landed, and record it if so."""
        details = self.port.committed(self._context)
        if details is not None:
            self._record(details)
        return details is not None
