"""Runs that share a database as first port, but no workdir and so no ledger. The database's own log orders them."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journaled.ledger import Slot
from dataraft_core.commit.journaled.store import Store
from dataraft_core.definition.protocols import Context, LoggedDelivery
from dataraft_core.delivery.digest import partition_key
from dataraft_core.errors import OutOfOrderError
from dataraft_core.plan.adapter import Port


def in_doubt(what: str) -> OutOfOrderError:
    return OutOfOrderError(f"{what} since. This run could undo a newer delivery.")


@dataclass(frozen=True)
class OtherWorkdirs:
    """Their runs, as one run sees them. With a first port that keeps no log, there are none."""

    store: Store
    journal: Journal
    context: Context

    def later(self, port: Port, slots: Sequence[Slot]) -> set[Slot]:
        """Return those of a port's slots that their later deliveries take up."""
        log = self._log()
        own, position = self._own(log), self.journal.log_position
        # A run's place is where it first tried to write. One that appends is never left out, so it is where it landed.
        if own and (position is None or self.store.plan.first_port.mode == "append"):
            position = own.position
        if position is None:
            after = [entry for entry in log if entry.committed_at > self.journal.started]
        else:
            after = [entry for entry in log if entry.position > position]
        if own and own.unsettled and port.mode == "strict":
            # Those that landed after this run wait for it there.
            after = [entry for entry in after if entry.position < own.position]
        taken = {slot for entry in self._theirs(after) for slot in slots if self._takes(entry, slot)}
        if taken and position is None:
            raise in_doubt("the first port was down when this run began, and has taken another delivery")
        return taken

    def earlier_unsettled(self) -> list[str]:
        """Return the ids of their earlier runs that may still owe a strict port their delivery."""
        log = self._log()
        own = self._own(log)
        earlier = [entry for entry in log if own and entry.unsettled and entry.position < own.position]
        return list(dict.fromkeys(entry.run_id for entry in self._theirs(earlier)))

    def note_position(self) -> None:
        """Note where the log ends. Whatever the first port takes from now on is later than this run."""
        with contextlib.suppress(Exception):
            self.journal.log_position = max((entry.position for entry in self._log()), default=0)

    def _log(self) -> Sequence[LoggedDelivery]:
        return self.store.plan.first_port.delivery_log(self.context)

    def _own(self, log: Sequence[LoggedDelivery]) -> LoggedDelivery | None:
        return next((entry for entry in log if entry.run_id == self.journal.run_id), None)

    def _theirs(self, entries: Iterable[LoggedDelivery]) -> list[LoggedDelivery]:
        return [entry for entry in entries if not self.store.home.load(entry.run_id)]

    def _takes(self, entry: LoggedDelivery, slot: Slot) -> bool:
        if slot is None:
            return True
        if self.context.partitions is None:
            return entry.business_date == str(slot)
        return entry.partitions is None or partition_key(slot) in entry.partitions
