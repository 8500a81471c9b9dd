"""Bringing one delivery to one port, exactly once and never over a later one."""

import contextlib
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from dataraft_core.commit.journal import PortState
from dataraft_core.commit.ledger import Head, Slot
from dataraft_core.commit.order import Order, slots_of
from dataraft_core.commit.preflight import ask_port
from dataraft_core.commit.twins import appended_by_twin
from dataraft_core.definition import sla
from dataraft_core.definition.dates import as_instant
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.partitions import only_partitions
from dataraft_core.errors import DefinitionError, PublishError
from dataraft_core.plan.adapter import Port
from dataraft_core.prepare.checked import Checked
from dataraft_core.storage.lease import confirm_locks


@dataclass(frozen=True)
class PortWriter:
    checked: Checked
    port: Port
    order: Order

    def deliver(self, delivery: Delivery) -> None:
        """Leave the port finished, or raise."""
        state, journal, ledger = self._state, self.order.journal, self.order.ledger
        place = self.port.place(self._context)
        state.address, state.place, state.held, state.message = place.shown, place.key, False, ""
        with ledger.locked(self.port):
            self._look_for_earlier_write()
            if not state.finished:
                self._write_in_order(delivery)
        if state.committed_at and (day := self._context.business_date):
            ledger.note_delivery(self.port, day, datetime.fromisoformat(state.committed_at))
        # A finished run is closed next. Until then, a target that can confirm its write needs no stored receipt.
        if not (journal.finished and state.status == "published" and self.port.can_confirm):
            journal.save()

    @property
    def _state(self) -> PortState:
        return self.order.journal.ports[self.port.name]

    @property
    def _context(self) -> Context:
        return self.checked.plan.at_port(self.checked.context, self.port)

    def _look_for_earlier_write(self) -> None:
        """Finish the port without a write if it has the delivery: from an earlier attempt, or from the run's twin."""
        state, name = self._state, self.port.name
        if state.attempted and self._confirm():
            return
        if state.in_doubt and state.repeats and not self.port.can_confirm:
            raise PublishError(
                "an earlier write was cut off, and the target cannot say whether it landed. Look, then retry with "
                f"assume={{{name!r}: 'published'}} or assume={{{name!r}: 'failed'}}."
            )
        if state.repeats and (twin := appended_by_twin(self.order, self.port, self.checked.is_new)):
            state.supersede(f"run {twin} has sent the port the same delivery")

    def _write_in_order(self, delivery: Delivery) -> None:
        port, journal, context, journals = self.port, self.order.journal, self._context, self.order.store.home
        if (
            self.checked.is_new
            and port.is_first
            and port.mode != "strict"
            and journals.last_number() != journal.sequence
        ):
            # Of racing runs, the one that writes the first port last is the latest.
            with journals.numbering():
                journals.number_last(journal)
        slots = slots_of(port, context)
        overtaken = self.order.overtaken(port, self.checked.is_new)
        own = [slot for slot in slots if slot not in overtaken]
        if overtaken and port.mode == "replace":
            if not own:
                self._state.supersede("a later delivery has overtaken it")
                return
            delivery = only_partitions(delivery, str(context.partition_by), own)
            context = replace(context, partitions=tuple(own))
        provenance = {**journal.provenance, "sequence": journal.sequence}
        context = replace(context, overtaken=bool(overtaken), provenance=provenance)
        if port.name not in self.checked.accepted_by and context.contract is None:
            # Only this keeps an empty or foreign delivery out of a port that was down when the run began.
            ask_port(port, delivery, context)
        self._write(journal.as_retained(delivery), context, own)

    def _write(self, delivery: Delivery, context: Context, slots: list[Slot]) -> None:
        """Store the intent, claim the slots, and write. After a write that surely failed, the claim is given back."""
        port, state, journal, ledger = self.port, self._state, self.order.journal, self.order.ledger
        state.attempted = state.in_doubt = True
        journal.save()
        before, head = ledger.heads(port, slots), Head(journal.sequence)
        ledger.set_heads(port, dict.fromkeys(slots, head))
        try:
            confirm_locks()
            self._record(port.write(delivery, context))
        except Exception as error:
            landed = self._landed_despite(error)
            if landed is False:
                state.in_doubt = False
                ledger.set_heads(port, {slot: before.get(slot) for slot in slots})
            if not landed:
                raise
        if port.is_first and (mark := port.change_mark(context)):
            ledger.set_heads(port, dict.fromkeys(slots, replace(head, mark=mark)))

    def _landed_despite(self, error: Exception) -> bool | None:
        """Ask whether only the commit's reply was lost. None if the target does not answer."""
        if getattr(error, "wrote_nothing", False):
            return False
        try:
            return self._confirm()
        except Exception:
            return None

    def _confirm(self) -> bool:
        """Ask the target whether the run's write landed, and record it if so."""
        details = self.port.committed(self._context)
        if details is not None:
            self._record(details)
        return details is not None

    def _record(self, details: dict[str, Any]) -> None:
        state = self._state
        state.details, state.committed_at = details, sla.now().isoformat()
        # A target may say when it committed. Anything but an instant stays one of its details.
        with contextlib.suppress(DefinitionError):
            if said := as_instant(details.get("committed_at")):
                state.committed_at = said.isoformat()
                del details["committed_at"]
        state.status, state.in_doubt = "published", False
