"""Bringing ports up to their lake. Asking, writing and marking happen in one transaction, or under one lock."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dataraft_core.commit.arrivals import port_folder
from dataraft_core.commit.changes import packed_table, stamp
from dataraft_core.commit.follower import Follower
from dataraft_core.commit.orphans import no_new_orphans
from dataraft_core.commit.owed import Due, in_order
from dataraft_core.commit.preflight import ask_port
from dataraft_core.commit.receipts import OVERTAKEN, UNCHANGED, Receipt, cut_off, describe_view
from dataraft_core.commit.shipments import Shipment, packed, shipments
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DataRaftError, PublishError, WaitingError, explain
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.prepare.checked import Checked
from dataraft_core.storage.lease import confirm_locks
from dataraft_core.storage.lock import locked
from dataraft_core.storage.scratch import Scratch


@dataclass
class CatchUp:
    """One turn at a port, or at all the ports of a bundle that are in one database."""

    followers: Sequence[Follower]
    at_hand: Mapping[str, Checked]
    """The runs whose rows this process has."""
    scratch: Scratch
    last: int | None = None
    """The last release that a port which does not replace is to get now."""
    tables: Mapping[Follower, Due] = field(default_factory=dict)
    """For ports of changes, the table to bring them to even if they are owed nothing."""
    blamed: Follower | None = None
    attempted: list[str] = field(default_factory=list)
    """The runs of the write that was last begun."""

    def run(self) -> None:
        """Leave the ports with all that they are owed, or raise."""
        first = self.followers[0]
        self.blamed = first
        if first.port.database_key() is not None:
            self._take_turn(first.port.transaction([each.port for each in self.followers]))
            return
        with locked(port_folder(first.plan, first.port), "turn"):
            first.forget()
            self._take_turn(contextlib.nullcontext())

    def _take_turn(self, transaction: contextlib.AbstractContextManager[Any]) -> None:
        witnesses = [each.mark.witness for each in self.followers]
        try:
            with transaction as session:
                self._look(session)
                with no_new_orphans(self.followers, session):
                    self._send_all(session)
        except Exception as error:
            raise_if_interrupted()
            if not self._has_landed_despite(error):
                with contextlib.suppress(OSError, DataRaftError):
                    self._note_failure(error)
                raise
        for follower, witness in zip(self.followers, witnesses, strict=True):
            # A pull that finds nothing leaves no trace.
            is_news = any(follower.due(run_id) or due.business_date for run_id, (due, _) in follower.settled.items())
            if is_news or follower.mark.witness != witness or follower.mark.through < follower.last_named:
                follower.save()

    def _look(self, session: Any) -> None:
        for follower in self.followers:
            self.blamed = follower
            follower.look(session)
            table = self.tables.get(follower)
            if table and table.run_id not in follower.owed and table.run_id not in follower.settled:
                if not follower.port.dated and (current := follower.log.current_release()):
                    table = replace(table, release=current)
                follower.owed = in_order([*follower.owed.values(), table])

    def _send_all(self, session: Any) -> None:
        work = ((each, shipment) for each in self.followers for shipment in shipments(each, self.last))
        if len(self.followers) == 1:
            for follower, shipment in work:
                self._send(follower, shipment, self._writes(follower, shipment, session))
            return
        ready = [(each, shipment, list(self._writes(each, shipment, session))) for each, shipment in work]
        # Members come after those that they refer to, and a foreign key needs the children's rows to go first.
        for follower, _, writes in reversed(ready):
            self.blamed = follower
            for rows, context in writes:
                follower.port.make_way(rows, context)
        for follower, shipment, writes in ready:
            self._send(follower, shipment, iter(writes))

    def _writes(self, follower: Follower, shipment: Shipment, session: Any) -> Iterator[tuple[Delivery, Context]]:
        self.blamed, self.attempted = follower, [due.run_id for due in shipment.dues]
        if follower.mark.intent == shipment.due.run_id:
            raise PublishError(cut_off(follower.port.name))
        context = follower.context(shipment.due, scratch=self.scratch, transaction=session)
        pack = packed_table if follower.plan.merges else packed
        checked = self.at_hand.get(shipment.due.run_id)
        for rows, shown in pack(follower, shipment, context, self.at_hand):
            if context.contract is None and not (checked and follower.port.name in checked.accepted_by):
                # Only this keeps an empty or foreign delivery out of a port that was down when the run began.
                ask_port(replace(follower.port, view=None), rows, shown)
            yield rows, shown

    def _send(self, follower: Follower, shipment: Shipment, writes: Iterator[tuple[Delivery, Context]]) -> None:
        self.blamed, self.attempted = follower, [due.run_id for due in shipment.dues]
        port, due, mark = follower.port, shipment.due, follower.mark
        needs_intent = port.repeats and not port.can_confirm
        details: dict[str, Any] = {UNCHANGED: True}
        for rows, context in writes:
            if needs_intent:
                mark.intent = due.run_id
                follower.save()
            confirm_locks()
            try:
                details = port.write(rows, context)
            except Exception:
                raise_if_interrupted()
                mark.intent = None
                raise
            mark.intent, mark.witness = None, due.run_id
            if port.view:
                details["view"] = describe_view(rows)
        overtaken = Receipt(port.name, "superseded", message=OVERTAKEN)
        if follower.plan.merges:
            # The table has the changes of all earlier releases.
            details["table_release"] = due.release.id
            overtaken = follower.published(due, details)
            if not port.merges:
                mark.stamp = stamp(port, due.release, follower.context(due))
        follower.settle(shipment.overtaken, overtaken)
        for each in shipment.dues:
            own = {"rows": each.release.record.rows} if len(shipment.dues) > 1 and not port.view else {}
            follower.settle([each], follower.published(each, details | own))
        if port.repeats and port.database_key() is None:
            follower.save()

    def _has_landed_despite(self, error: Exception) -> bool:
        """Ask whether only the reply was lost. What a failed transaction had written is forgotten either way."""
        first = self.followers[0]
        if first.port.database_key() is not None:
            for follower in self.followers:
                follower.forget()
                with contextlib.suppress(OSError, DataRaftError):
                    follower.look(asking=False)
        if not self.attempted or not first.port.can_confirm or getattr(error, "wrote_nothing", False):
            return False
        blamed = self.blamed
        try:
            self._look(None)
            return not any(next(shipments(each, self.last), None) for each in self.followers)
        except Exception:
            raise_if_interrupted()
            return False
        finally:
            self.blamed = blamed

    def _note_failure(self, error: Exception) -> None:
        """Store, with what has been written so far, why the next write failed."""
        follower = self.blamed
        assert follower
        if not follower.has_looked:
            follower.look(asking=False)
        if not isinstance(error, WaitingError):
            for run_id in self.attempted or follower.owed:
                follower.mark.lacks[run_id] = explain(error, path=follower.port.is_built_in)
        follower.save()
