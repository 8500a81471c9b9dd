"""The order of deliveries: which came later than a run's own, and which earlier ones a port still waits for.

A delivery gets its number where its first port keeps its journals. Runs that share no such place, as with a database
and two workdirs, are put in order by that port's own log. A clock orders nothing; at most it raises a doubt.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from dataraft_core.commit.journal import Journal
from dataraft_core.commit.ledger import Ledger, Slot
from dataraft_core.commit.resume import changes
from dataraft_core.commit.store import Store
from dataraft_core.definition.protocols import Context, LoggedDelivery
from dataraft_core.delivery.digest import partition_key
from dataraft_core.errors import ConflictError
from dataraft_core.plan.adapter import Port


def slots_of(port: Port, context: Context) -> Sequence[Slot]:
    """Return what a delivery takes up in a port. A port that merges is one slot, since a key may move."""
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

    def overtaken(self, port: Port, is_new: bool) -> set[Slot]:
        """Return the port's slots that belong to a later delivery. Raises `ConflictError` if nobody can tell."""
        slots = slots_of(port, self.context)
        heads = self.ledger.heads(port, slots)
        later = {slot for slot, head in heads.items() if head.sequence > self.journal.sequence}
        if is_new or port.mode == "append":
            return later
        later |= self._overtaken_elsewhere(port, [slot for slot in slots if slot not in later])
        if len(later) < len(slots):
            self._refuse_changed_first_port()
        if port.is_first and self.journal.numbered_late:
            starts = [head.started_at for slot, head in heads.items() if slot not in later and head.started_at]
            if any(datetime.fromisoformat(start) > self.journal.started for start in starts):
                raise _in_doubt("the lake could not be reached when this run began, and has taken another delivery")
        return later

    def earlier_unfinished(self, port: Port) -> list[Journal]:
        """Return the earlier runs that still owe the port their delivery, in order."""
        own = self.journal
        rivals = [rival for rival in self.store.rivals(own) if rival.run_id not in own.twins]
        earlier = [rival for rival in rivals if rival.sequence < own.sequence and rival.owes(port.name)]
        # A run that wrote nothing, for a product that has changed since, cannot be retried and leaves no gap.
        return [rival for rival in earlier if rival.may_have_written or not any(changes(self.store.plan, rival))]

    def earlier_elsewhere(self, port: Port) -> list[str]:
        """Return the ids of earlier runs whose journals are in another workdir, and which may owe the port too."""
        if port.is_first:
            return []
        log = self.store.plan.first_port.delivery_log(self.context)
        position = self._position(log) or 0
        unsettled = [entry for entry in log if entry.unsettled and entry.position < position]
        return list(dict.fromkeys(entry.run_id for entry in self._foreign(unsettled)))

    def note_log_position(self) -> None:
        """Note where the first port's log ends. Whatever it takes from now on is later than this run."""
        with contextlib.suppress(Exception):
            log = self.store.plan.first_port.delivery_log(self.context)
            self.journal.log_position = max((entry.position for entry in log), default=0)

    def _overtaken_elsewhere(self, port: Port, slots: Sequence[Slot]) -> set[Slot]:
        log = self.store.plan.first_port.delivery_log(self.context) if slots else ()
        position = self._position(log)
        if position is None:
            after = [entry for entry in log if entry.committed_at > self.journal.started]
        else:
            after = [entry for entry in log if entry.position > position]
        later = set()
        for entry in self._foreign(after):
            later |= {slot for slot in slots if self._takes(entry, slot)}
            if later and position is None:
                raise _in_doubt(f"the first port was down when this run began, and has taken run {entry.run_id}")
        return later

    def _position(self, log: Sequence[LoggedDelivery]) -> int | None:
        """Return the run's place in the first port's log: where it first tried to write, or else where it landed."""
        landed = next((entry.position for entry in log if entry.run_id == self.journal.run_id), None)
        if self.journal.log_position is None or (landed and self.store.plan.first_port.mode == "append"):
            return landed
        return self.journal.log_position

    def _foreign(self, log: Sequence[LoggedDelivery]) -> list[LoggedDelivery]:
        """The ledger has already put the runs of this workdir in order."""
        return [entry for entry in log if not self.store.home.load(entry.run_id)]

    def _takes(self, entry: LoggedDelivery, slot: Slot) -> bool:
        if slot is None:
            return True
        if self.context.partitions is None:
            return entry.business_date == str(slot)
        return entry.partitions is None or partition_key(slot) in entry.partitions

    def _refuse_changed_first_port(self) -> None:
        """A file keeps no log, but it does show that a run which this workdir never saw has replaced it."""
        first = self.store.plan.first_port
        marks = [head.mark for head in self.ledger.heads(first, slots_of(first, self.context)).values() if head.mark]
        if marks and first.change_mark(self.context) not in (None, *marks):
            raise _in_doubt("the first port has been written from outside this workdir")


def _in_doubt(what: str) -> ConflictError:
    return ConflictError(
        f"{what} since. This one could undo a newer delivery, so abandon it, and run again if need be."
    )
