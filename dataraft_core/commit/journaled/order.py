"""The order of deliveries: which came later than a run's own, and which earlier ones a port still waits for.

Each delivery is numbered where its first port keeps its journals, and the ledger says which number each port holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journaled.ledger import Ledger, Slot
from dataraft_core.commit.journaled.other_workdirs import OtherWorkdirs, in_doubt
from dataraft_core.commit.journaled.store import Store
from dataraft_core.definition.protocols import Context
from dataraft_core.errors import OutOfOrderError
from dataraft_core.plan.adapter import Port


def slots_of(port: Port, context: Context) -> Sequence[Slot]:
    """Return what a delivery takes up in a port. A strict port is one slot, since a key may move between dates."""
    if port.mode == "strict":
        return [None]
    if context.partitions is not None:
        return context.partitions
    return [context.business_date] if port.dated else [None]


@dataclass(frozen=True)
class Order:
    """One run's place among the others."""

    store: Store
    ledger: Ledger
    journal: Journal
    context: Context

    @property
    def elsewhere(self) -> OtherWorkdirs:
        return OtherWorkdirs(self.store, self.journal, self.context)

    def overtaken(self, port: Port, is_new: bool) -> set[Slot]:
        """Return the port's slots that belong to a later delivery.

        Raises:
            OutOfOrderError: The port is strict and has a later delivery, or nobody can tell which is the later one.
        """
        if self.journal.may_be_stale:
            raise in_doubt("the first port could not be reached when this run began, and has taken another delivery")
        slots = slots_of(port, self.context)
        if port.mode == "strict" and self.journal.is_format_1:
            # Nothing made later runs wait for this one, so it must still get in. Their heads were by partition.
            return set(slots) if self._later_here(port, [None, *(self.context.partitions or ())]) else set()
        later = self._later_here(port, slots)
        if not is_new and port.mode != "append" and (others := [slot for slot in slots if slot not in later]):
            later |= self.elsewhere.later(port, others)
            self._refuse_changed_first_port()
        if later and port.mode == "strict":
            raise OutOfOrderError("it takes deliveries in order, and has a later one.")
        return later

    def earlier_unfinished(self, port: Port) -> list[Journal]:
        """Return the earlier runs that still owe the port their delivery, in order."""
        own = self.journal
        rivals = [rival for rival in self.store.rivals(own) if rival.run_id not in own.twins]
        earlier = [rival for rival in rivals if rival.sequence < own.sequence and rival.owes(port.name)]
        # A run that wrote nothing, for a product that has changed since, cannot be retried and leaves no gap.
        return [rival for rival in earlier if rival.may_have_written or not any(rival.changes(self.store.plan))]

    def _later_here(self, port: Port, slots: Sequence[Slot]) -> set[Slot]:
        return {slot for slot, head in self.ledger.heads(port, slots).items() if head.sequence > self.journal.sequence}

    def _refuse_changed_first_port(self) -> None:
        """A file keeps no log, but it does show that a run which this workdir never saw has replaced it."""
        first = self.store.plan.first_port
        marks = [head.mark for head in self.ledger.heads(first, slots_of(first, self.context)).values() if head.mark]
        if marks and first.change_mark(self.context) not in (None, *marks):
            raise in_doubt("the first port has been written from outside this workdir")
