"""Bringing deliveries to ports, each exactly once and never over a later one."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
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
from dataraft_core.definition.types import type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.partitions import only_partitions
from dataraft_core.errors import DefinitionError, PublishError
from dataraft_core.plan.adapter import Port
from dataraft_core.prepare.checked import Checked
from dataraft_core.storage.lease import confirm_locks

Transaction = Callable[[], contextlib.AbstractContextManager[Any]]
"""Encloses the writes of several ports, and commits them as one. What it yields is given to each."""


@dataclass(frozen=True)
class Write:
    """What a port is about to be sent."""

    rows: Delivery
    context: Context
    slots: Sequence[Slot]
    earlier_heads: dict[Slot, Head] = field(default_factory=dict)


def deliver(
    writers: Sequence["PortWriter"], transaction: Transaction | None = None, even_if_empty: bool = False
) -> None:
    """Leave all of the ports finished, or raise. The transaction is made if any needs a write, or `even_if_empty`."""
    with contextlib.ExitStack() as locks:
        for writer in writers:
            locks.enter_context(writer.order.ledger.locked(writer.port))
        writes = [(writer, write) for writer in writers if (write := writer.next_write())]
        if writes or even_if_empty:
            _write(writes, transaction or contextlib.nullcontext)
    for writer in writers:
        writer.store_receipt()


def _write(writes: Sequence[tuple["PortWriter", Write]], transaction: Transaction) -> None:
    for writer, write in writes:
        writer.claim(write)
    answers: list[dict[str, Any]] = []
    try:
        confirm_locks()
        with transaction() as shared:
            for writer, write in writes:
                answers.append(writer.write(write, shared))
    except Exception as error:
        landed = [writer.has_landed_despite(error, write) for writer, write in writes]
        if not (landed and all(landed)):
            raise
    else:
        for (writer, _), details in zip(writes, answers, strict=True):
            writer.record(details)
    for writer, write in writes:
        writer.note_written(write)


@dataclass(frozen=True)
class PortWriter:
    """One run at one port. All but `store_receipt` is done under the port's lock."""

    checked: Checked
    port: Port
    order: Order

    def next_write(self) -> Write | None:
        """Return what the port must be sent. If that is nothing, it is left finished."""
        state, place = self._state, self.port.place(self._context)
        state.address, state.place, state.held, state.message = place.shown, place.key, False, ""
        self._look_for_earlier_write()
        return None if state.finished else self._write_in_order()

    def claim(self, write: Write) -> None:
        """Store the intent to write, and claim the slots."""
        journal, ledger = self.order.journal, self.order.ledger
        self._state.attempted = self._state.in_doubt = True
        journal.save()
        write.earlier_heads.update(ledger.heads(self.port, write.slots))
        ledger.set_heads(self.port, dict.fromkeys(write.slots, Head(journal.sequence)))

    def write(self, write: Write, transaction: Any) -> dict[str, Any]:
        """Send the rows. An error says which port raised it, since several may commit together."""
        try:
            return self.port.write(write.rows, replace(write.context, transaction=transaction))
        except Exception as error:
            vars(error)["dataraft_port"] = (self.port.product, self.port.name)
            raise

    def has_landed_despite(self, error: Exception, write: Write) -> bool:
        """Ask whether only the commit's reply was lost. After a write that surely failed, the claim is given back."""
        try:
            if not getattr(error, "wrote_nothing", False) and self._confirm():
                return True
        except Exception:
            return False
        self._state.in_doubt = False
        self.order.ledger.set_heads(self.port, {slot: write.earlier_heads.get(slot) for slot in write.slots})
        return False

    def record(self, details: dict[str, Any]) -> None:
        """Note that the port has the delivery."""
        state = self._state
        state.details, state.committed_at = details, sla.now().isoformat()
        # A target may say when it committed. Anything but an instant stays one of its details.
        with contextlib.suppress(DefinitionError):
            if said := as_instant(details.get("committed_at")):
                state.committed_at = said.isoformat()
                del details["committed_at"]
        state.status, state.in_doubt = "published", False

    def note_written(self, write: Write) -> None:
        """Note what a later run, or a catalog, must know of a write that has landed."""
        if self.port.view:
            columns = {column.name: type_name(column.type) for column in write.rows.schema}
            self._state.details["view"] = {"rows": write.rows.rows, "columns": columns}
        if mark := self._mark(write.context):
            self.order.ledger.set_heads(self.port, dict.fromkeys(write.slots, Head(self.order.journal.sequence, mark)))

    def store_receipt(self) -> None:
        state, journal = self._state, self.order.journal
        if state.committed_at and (day := self._context.business_date):
            self.order.ledger.note_delivery(self.port, day, datetime.fromisoformat(state.committed_at))
        # A finished run is closed next. Until then, a target that can confirm its write needs no stored receipt.
        if not (journal.finished and state.status == "published" and self.port.can_confirm):
            journal.save()

    @property
    def _state(self) -> PortState:
        return self.order.journal.ports[self.port.name]

    @property
    def _context(self) -> Context:
        journal = self.order.journal
        context = replace(self.checked.context, provenance={**journal.provenance, "sequence": journal.sequence})
        return self.checked.plan.at_port(context, self.port)

    def _mark(self, context: Context) -> str | None:
        """Return what the ledger keeps of the port's state after a write."""
        return self.port.change_mark(context) if self.port.is_first else None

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

    def _write_in_order(self) -> Write | None:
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
                self._state.supersede("a later delivery has overtaken it")
                return None
            delivery = only_partitions(delivery, str(context.partition_by), own)
            context = replace(context, partitions=tuple(own))
        context = replace(context, overtaken=bool(overtaken))
        if port.name not in self.checked.accepted_by and context.contract is None:
            # Only this keeps an empty or foreign delivery out of a port that was down when the run began.
            ask_port(port, delivery, context)
        return Write(*port.shown(journal.as_retained(delivery), context), own)

    def _confirm(self) -> bool:
        """Ask the target whether the run's write landed, and record it if so."""
        details = self.port.committed(self._context)
        if details is not None:
            self.record(details)
        return details is not None
