"""Bringing one delivery to one port, exactly once and never over a later one."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from dataraft_core.definition import sla
from dataraft_core.definition.address import scrub
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, capabilities_of
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.partitions import only_partitions
from dataraft_core.errors import DefinitionError, PublishError, explain
from dataraft_core.execution.describe import address_of
from dataraft_core.execution.journal import Journal, PortState
from dataraft_core.execution.ledger import Ledger
from dataraft_core.execution.plan import is_dated
from dataraft_core.execution.preflight import ask_port


@dataclass(frozen=True)
class PortWriter:
    product: Product
    name: str
    journal: Journal
    ledger: Ledger
    context: Context
    asked: bool = False
    """The target has just said that it takes the delivery."""

    def deliver(self, delivery: Delivery, fresh: bool) -> None:
        """Leave the port finished, or raise. A `fresh` delivery takes the last place in the primary's history."""
        state = self._state
        state.address, state.message = address_of(self._target, self.context), ""
        try:
            with self.ledger.turn(self.name) if self._ordered else contextlib.nullcontext():
                if not (state.attempted and self._already_landed()):
                    self._write_in_order(delivery, fresh)
        except Exception as error:
            cannot_tell = state.in_doubt and state.repeats and not hasattr(self._target, "committed")
            state.status, state.message = "unknown" if cannot_tell else "failed", explain(error)
            with contextlib.suppress(OSError):
                self.journal.save()
            raise
        if state.committed_at and self.context.business_date:
            self.ledger.note_delivery(self.name, self.context.business_date, datetime.fromisoformat(state.committed_at))
        self.journal.save()

    @property
    def _target(self) -> Any:
        return self.product.outputs[self.name].target

    @property
    def _state(self) -> PortState:
        return self.journal.ports[self.name]

    @property
    def _is_primary(self) -> bool:
        return self.name == self.journal.port_order[0]

    @property
    def _ordered(self) -> bool:
        """Order matters to a port that overwrites, and it is the primary that sets the order for all."""
        targets = [output.target for output in self.product.outputs.values()] if self._is_primary else [self._target]
        return any(capabilities_of(target).replaces or capabilities_of(target).idempotent for target in targets)

    def _already_landed(self) -> bool:
        """Settle an earlier attempt by asking the target."""
        if hasattr(self._target, "committed"):
            answer = self._target.committed(self.context)
            if landed := answer is not None and answer is not False:
                self._record(answer)
            return landed
        if self._state.in_doubt and self._state.repeats:
            raise PublishError(
                "an earlier write was cut off, and the target cannot say whether it landed. Look, then retry with "
                f"assume={{{self.name!r}: 'published'}} or assume={{{self.name!r}: 'failed'}}."
            )
        return False

    def _write_in_order(self, delivery: Delivery, fresh: bool) -> None:
        journal, context = self.journal, self.context
        slots = (
            context.partitions
            if context.partitions is not None
            else (context.business_date if is_dated(self._target) else None,)
        )
        heads = self.ledger.heads(self.name, slots) if self._ordered else {}
        if fresh and self._is_primary:
            journal.sequence = max(journal.sequence, max(heads.values(), default=0) + 1)
        mine = [slot for slot in slots if heads.get(slot, 0) <= journal.sequence]
        overtaken = len(mine) < len(slots)
        if overtaken and capabilities_of(self._target).replaces:
            if not mine:
                self._state.status, self._state.in_doubt = "superseded", False
                self._state.message = "a later delivery has already been sent to the port"
                return
            delivery = only_partitions(delivery, str(context.partition_by), mine)
            context = replace(context, partitions=tuple(mine))
        context = replace(context, overtaken=overtaken, provenance={**context.provenance, "sequence": journal.sequence})

        if not self.asked and context.contract is None:
            # Only this keeps an empty or foreign delivery out of a port that was down when the run began.
            ask_port(self._target, delivery, context)

        self._state.attempted = self._state.in_doubt = True
        journal.save()
        claimed = {slot: heads[slot] for slot in mine if slot in heads}
        self.ledger.set_heads(self.name, dict.fromkeys(claimed, journal.sequence))
        try:
            self._record(self._write(delivery, context))
        except Exception as error:
            # The commit may have gone through, and only its acknowledgement been lost.
            landed = self._landed_despite(error)
            if landed is False:
                self._state.in_doubt = False
                self.ledger.set_heads(self.name, claimed)
            if not landed:
                raise

    def _landed_despite(self, error: Exception) -> bool | None:
        """None if the target does not answer. The heads then stay claimed, so that no older run writes over it."""
        if getattr(error, "wrote_nothing", False) or not hasattr(self._target, "committed"):
            return False
        with contextlib.suppress(Exception):
            return self._already_landed()
        return None

    def _write(self, delivery: Delivery, context: Context) -> Any:
        if self._is_primary and hasattr(self._target, "execute"):
            return self._target.execute(lambda: delivery, context)
        return self._target.write(delivery, context)

    def _record(self, answer: Any) -> None:
        state = self._state
        state.details = scrub(dict(answer)) if isinstance(answer, Mapping) else {}
        state.committed_at = sla.now().isoformat()
        # A target may say when it committed. Anything but an instant stays one of its details.
        with contextlib.suppress(DefinitionError):
            if said := sla.as_instant(state.details.get("committed_at")):
                state.committed_at = said.isoformat()
                del state.details["committed_at"]
        state.status, state.in_doubt = "published", False
