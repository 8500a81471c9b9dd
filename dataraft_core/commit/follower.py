"""One port that follows a lake: what it holds, and what has become of each run there."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.commit.owed import Due, Mark, due_of, dues_at, earlier_dues, in_order, unmarked
from dataraft_core.commit.receipts import HELD, Receipt
from dataraft_core.definition.dates import as_instant
from dataraft_core.definition.protocols import Context, Following, Holding
from dataraft_core.errors import ResetNeededError
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.release_log import ReleaseLog

RECEIPTS_KEPT = 400


@dataclass(eq=False)
class Follower:
    plan: Plan
    port: Port
    log: ReleaseLog
    owed: dict[str, Due] = field(default_factory=dict)
    """What `look` found, less what has been settled since."""
    settled: dict[str, tuple[Due, Receipt]] = field(default_factory=dict)
    """What it has been found to hold, or has been sent, since its mark was saved."""
    was_emptied: bool = False
    """It appends, and `look` found none of the deliveries that it had. They are not sent again unasked."""
    _unmarked: tuple[Any, dict[str, Due]] = (None, {})
    _seen: int = 0
    """The log's head when `look` last found what is owed."""

    @property
    def has_looked(self) -> bool:
        return self._seen > 0

    @property
    def last_named(self) -> int:
        """The last version that names the port."""
        return self.log.span(self.port.name).stop - 1

    @functools.cached_property
    def mark(self) -> Mark:
        return Mark.read(self.log, self.port.name)

    def forget(self) -> None:
        """Drop all that is not stored, so that the mark is read again."""
        vars(self).pop("mark", None)
        self.owed, self.settled, self._seen = {}, {}, 0

    def due(self, run_id: str) -> Due | None:
        return due_of(self.log, self.port.name, run_id)

    def unmarked(self) -> dict[str, Due]:
        """Return what it is owed as far as its mark knows, without asking the target."""
        state = (self.log.head, self.mark.through, self.mark.since, list(self.mark.lacks))
        if state != self._unmarked[0]:
            self._unmarked = (state, unmarked(self.log, self.port.name, self.mark))
        return self._unmarked[1]

    def context(self, due: Due | None = None, **more: Any) -> Context:
        """Return what the target is told when it is asked, or sent a delivery."""
        current = self.log.current_release()
        following = Following(self.log.identity, current.run_id if current else "")
        run = (due.run_id, due.slice) if due else ()
        return self.plan.at_port(self.plan.context(*run, following=following, **more), self.port)

    def look(self, transaction: Any = None, asking: bool = True) -> None:
        """Work out what the port is owed. The target is asked first, and the mark speaks for one that cannot say.

        Raises:
            ResetNeededError: The port has a release that the lake lacks.
        """
        self.settled = {}
        if not self._is_in_log(self.mark.current_run) or self.mark.since > self.log.head:
            self.log.refresh()
        if self.mark.since != (since := self.log.span(self.port.name).start):
            self.mark = Mark(since)
        self.owed, self._seen = dict(self.unmarked()), self.log.head
        holding = Holding({})
        if asking and self.port.can_confirm:
            holding = self._ask([*self.owed, self.mark.witness], transaction)
            if not self._is_in_log(holding.current_run):
                # Another run may only have been faster.
                self.log.refresh()
                if self.log.head > self._seen:
                    self.look(transaction)
                    return
        is_reset = any(due.kind == "reset" for due in self.owed.values())
        if not is_reset and not all(map(self._is_in_log, (holding.current_run, self.mark.current_run))):
            raise ResetNeededError("it has a release that the lake lacks, as after the lake was restored.")
        if not (asking and self.port.can_confirm):
            return
        is_unproven = self.mark.witness is None or self.mark.witness not in holding.receipts
        if is_unproven and not is_reset:
            holding = self._look_at_all(transaction)
        for run_id, due in list(self.owed.items()):
            if run_id in holding.receipts:
                self.mark.witness = run_id
                self.settle([due], self.published(due, holding.receipts[run_id]))

    def look_without_writing(self) -> None:
        """Let the mark, in memory only, say what the target says. If that cannot be asked, it stays as it is."""
        try:
            self.look()
            self._note_in_mark()
        except Exception:
            raise_if_interrupted()
            self.forget()

    def published(self, due: Due, answer: Mapping[str, Any]) -> Receipt:
        return Receipt.published(self.port.name, self.port.place(self.context(due)).shown, answer)

    def settle(self, dues: Iterable[Due], receipt: Receipt) -> None:
        """Note that the port needs nothing more of some runs."""
        for due in dues:
            self.owed.pop(due.run_id, None)
            self.settled[due.run_id] = (due, receipt)

    def save(self) -> None:
        """Store the mark, after the arrival of each date that has been settled."""
        arrivals = Arrivals(self.plan, self.log)
        for due, receipt in self.settled.values():
            if receipt.committed_at and due.business_date:
                arrivals.note(self.port, due.slice, receipt.committed_at)
        self._note_in_mark()
        self.mark.save(self.log, self.port.name)

    def _note_in_mark(self) -> None:
        mark = self.mark
        for run_id, (_, receipt) in self.settled.items():
            mark.receipts.pop(run_id, None)
            mark.receipts[run_id] = {name: said for name, said in vars(receipt).items() if said and name != "port"}
        mark.receipts = dict(list(mark.receipts.items())[-RECEIPTS_KEPT:])
        mark.lacks = {run_id: mark.lacks.get(run_id, "") for run_id in self.owed if self._is_in_log(run_id)}
        mark.through = self._seen
        if self.settled and (current := self.log.current_release()):
            mark.current_run = current.run_id
        self.settled = {}

    def receipt(self, run_id: str, owed: Mapping[str, Due]) -> Receipt | None:
        """Return what has become of a run at the port, given those that it is `owed`. None if it was not to get it."""
        name, due = self.port.name, owed.get(run_id) or self.due(run_id)
        if run_id in self.settled:
            return self.settled[run_id][1]
        if run_id not in owed and (stored := self.mark.receipts.get(run_id)):
            return Receipt(name, **{**stored, "committed_at": as_instant(stored.get("committed_at"))})
        if due is None:
            return None
        pending = Receipt(name, address=self.port.place(self.context(due)).shown)
        if due.kind == "abandoned":
            return replace(pending, message="its run was abandoned")
        if run_id not in owed:
            # Its receipt is no longer kept.
            return replace(pending, status="published", committed_at=due.release.published_at)
        if due.kind == "held":
            return replace(pending, message=HELD)
        message = self.mark.lacks.get(run_id, "")
        if self.mark.intent == run_id:
            return replace(pending, status="unknown", message=message)
        return replace(pending, status="failed" if message else "pending", message=message)

    def _ask(self, runs: Iterable[str | None], transaction: Any) -> Holding:
        return self.port.holding(self.context(transaction=transaction), [run_id for run_id in runs if run_id])

    def _is_in_log(self, run_id: str | None) -> bool:
        return run_id is None or self.log.position(self.port.name, run_id) is not None

    def _look_at_all(self, transaction: Any) -> Holding:
        """Ask about every run, since the target is new to us or has lost writes. What it lost is owed again."""
        log, name, mark = self.log, self.port.name, self.mark
        positions = log.positions(name)
        holding = self._ask(positions, transaction)
        confirmed = sorted(holding.receipts, key=positions.__getitem__)
        if mark.witness is None:
            mark.had = [run_id for run_id in confirmed if positions[run_id] < mark.since]
        lost = [run_id for run_id, at in positions.items() if run_id not in holding.receipts and at <= mark.through]
        if self.port.mode != "replace":
            # It takes deliveries in order, so only those after its last can have been lost to a restore.
            lost = [run_id for run_id in lost if not confirmed or positions[run_id] > positions[confirmed[-1]]]
        if self.port.repeats and not confirmed:
            self.was_emptied, lost = mark.witness is not None, []
        dues = [due for due in dues_at(log, name, map(positions.__getitem__, lost)).values() if due.is_wanted]
        self.owed = in_order([*dues, *earlier_dues(log, name, mark, lost), *self.owed.values()])
        mark.witness = confirmed[-1] if confirmed else mark.witness
        return holding
