"""The one loop for a lake as first port: commit there, and then bring each later port up to the log.

Products, bundles, changes, rollbacks, retries and requests for a port all come through here.
"""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace

from dataraft_core.commit import lake_commit
from dataraft_core.commit.catch_up import CatchUp
from dataraft_core.commit.follower import Follower
from dataraft_core.commit.owed import Due
from dataraft_core.commit.part import Part
from dataraft_core.commit.receipts import PortStatus, Progress, Receipt
from dataraft_core.commit.retained import Retained
from dataraft_core.commit.shared import Shared
from dataraft_core.errors import (
    DataRaftError,
    HeldUpError,
    KeyClashError,
    NotNowError,
    ResetNeededError,
    UnfitError,
    WaitingError,
    choices,
    explain,
)
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.plan.adapter import Port

_NAMED = 10


@dataclass
class Publication:
    """One run. A bundle's adds only its manifest, and the transactions that its ports share."""

    parts: Sequence[Part]
    shared: Shared
    records_holds: bool = True
    """Whether a port that it leaves out is held back from now on, and one that it writes no longer is."""
    waits_for: WaitingError | None = None
    """Why the lake must not take it yet."""
    error: Exception | None = None
    blamed: Port | None = None
    advice: str = ""
    is_dropped: bool = False
    """The lake can never take it, so its rows are not kept for a retry."""
    _earlier: dict[str, Part] = field(default_factory=dict)
    _attempted: Sequence[str] = ()

    def steps(self) -> Generator[Progress]:
        """Write the lake, and then the later ports in order. The first failure stops all the rest.

        No error is raised: it is in the last steps. One that the caller throws in ends the run in the same way.
        """
        try:
            yield from (part.progress("begun") for part in self.parts)
            yield from self._lake()
            if not self.error and self.groups():
                if self.shared.is_range and any(part.checked.is_new for part in self.parts):
                    yield self.parts[0].progress("waiting")
                yield from self._later_ports()
        except Exception as error:
            raise_if_interrupted()
            if not self.error:
                self.error, self.blamed = error, None
        for part in self.parts:
            self.shared.at_hand.pop(part.checked.run_id, None)
        yield from map(self._end, self.parts)

    def finished_on_the_way(self) -> list[str]:
        """Return the ids of the earlier runs that have no port left to write now."""
        finished = (part for part in self._earlier.values() if not part.is_unfinished)
        return list(dict.fromkeys(part.whole_run_id for part in finished))

    def groups(self) -> Sequence[Sequence[Follower]]:
        """Return the later ports in the order of their commits. Those of a group commit as one."""
        return [[follower] for follower in self.parts[0].followers]

    def commit(self) -> None:
        """Commit what the lake does not have yet."""
        [part] = self.parts
        self.blamed = part.plan.first_port
        lake_commit.commit_alone(part)
        if part.journal or not (part.plan.merges or (part.release and part.release.run_id == part.checked.run_id)):
            part.close_journal()

    def retain(self, message: str) -> None:
        """Keep the rows of a new run that the lake has not taken."""
        for part in self.parts:
            part.journal = Retained(part.plan, part.log).keep(part.checked, message, part.follows)

    def _lake(self) -> Iterator[Progress]:
        waiting = [part for part in self.parts if not part.release and not part.is_superseded]
        yield from (part.progress("publishing", part.plan.first_port.name) for part in waiting)
        with contextlib.ExitStack() as locks:
            for part in waiting:
                if part.journal:
                    lake_commit.reopen(part, locks)
            try:
                if any(not part.release for part in waiting):
                    if self.waits_for:
                        self.blamed = waiting[0].plan.first_port
                        raise self.waits_for
                    self.commit()
            except Exception as error:
                raise_if_interrupted()
                self._stop_at_lake(waiting, error)
                return
        self.blamed = None
        if waiting:
            self.shared.turns.clear()
        for part in self.parts:
            self.shared.at_hand[part.checked.run_id] = part.checked
            self._note_holds(part)
        yield from (part.progress("committed", part.plan.first_port.name) for part in self.parts)

    def _stop_at_lake(self, waiting: Sequence[Part], error: Exception) -> None:
        self.error, message = error, explain(error)
        is_new = all(part.checked.is_new for part in waiting)
        self.is_dropped = isinstance(error, UnfitError) or (is_new and isinstance(error, KeyClashError | NotNowError))
        for part in waiting:
            lake = part.plan.first_port
            part.release, part.is_unchanged = None, False
            part.noted[lake.name] = replace(part.receipts()[lake.name], status="failed", message=message)
        try:
            if self.is_dropped:
                for part in waiting:
                    if part.journal:
                        part.journal.close()
            elif is_new:
                self.retain(message)
        except (OSError, DataRaftError):
            self.is_dropped = is_new

    def _note_holds(self, part: Part) -> None:
        if not self.records_holds:
            return
        if requested := [name for name in part.ports_that_are("held") if name not in part.checked.held]:
            part.decide("requested", requested)
        if held := [name for name in part.ports_that_are("requested") if name in part.checked.held]:
            part.decide("held", held)

    def _later_ports(self) -> Iterator[Progress]:
        by_product = {part.plan.id: part for part in self.parts}
        for group in self.groups():
            own = [(by_product[each.plan.id], each) for each in group if each.plan.id in by_product]
            if not own or any(each.port.name in part.checked.held for part, each in own):
                continue
            owed = {each: each.unmarked() for each in group}
            for part, each in own:
                if (part.checked.is_new and not part.is_unchanged) or part.run_at(each) in owed[each]:
                    yield part.progress("publishing", each.port.name)
            self._take_turn(group, own)
            yield from self._earlier_runs(owed, own)
            if self.error:
                self._stop_at(own)
                return
            yield from (
                part.progress("committed", each.port.name) for part, each in own if each.port.name in part.receipts()
            )

    def _take_turn(self, group: Sequence[Follower], own: Sequence[tuple[Part, Follower]]) -> None:
        """Bring some ports up to the log, unless that has been tried since the last release."""
        turns = self.shared.turns
        tables = {each: table for part, each in own if (table := _table_for(part, each))}
        if group[0] not in turns or (tables and not turns[group[0]]):
            release = own[0][0].release
            last = release.version if release and len(group) == 1 and not self.shared.is_range else None
            turn = CatchUp(group, self.shared.at_hand, own[0][0].checked.context.scratch, last, tables)
            turns[group[0]] = None
            try:
                turn.run()
            except Exception as error:
                raise_if_interrupted()
                turns[group[0]] = (turn, error)
        for part, each in own:
            if each in tables and part.is_unchanged and (receipt := each.receipt(part.checked.run_id, each.owed)):
                part.noted[each.port.name] = receipt
        if failure := turns[group[0]]:
            turn, self.error = failure
            self.blamed = turn.blamed.port if turn.blamed else None
            self._attempted = turn.attempted

    def _earlier_runs(
        self, before: dict[Follower, dict[str, Due]], own: Sequence[tuple[Part, Follower]]
    ) -> Iterator[Progress]:
        """Tell of the unfinished runs that the ports have just got as well."""
        own_runs = {*self.shared.at_hand, *(part.run_at(each) for part, each in own)}
        for follower, owed in before.items():
            left = follower.unmarked()
            for run_id, due in owed.items():
                if run_id not in left and run_id not in own_runs:
                    part = Part.of(follower.plan, run_id, due.release, self.shared, business_date=due.business_date)
                    self._earlier[run_id] = part
                    yield part.progress("publishing", follower.port.name)
                    yield part.progress("committed", follower.port.name)
        for part, follower in own:
            if (
                part.release
                and part.run_at(follower) != part.checked.run_id
                and part.run_at(follower) in before[follower]
            ):
                run_id = part.run_at(follower)
                self._earlier[run_id] = Part.of(part.plan, run_id, before[follower][run_id].release, self.shared)

    def _stop_at(self, own: Sequence[tuple[Part, Follower]]) -> None:
        """Note why each of some ports that commit together was not written."""
        error = self.error
        assert error and self.blamed
        message = explain(error, path=self.blamed.is_built_in)
        status: PortStatus = "failed"
        blamed = next((each for _, each in own if each.port.product == self.blamed.product), own[0][1])
        own_runs = {part.run_at(each) for part, each in own}
        earlier = [run_id for run_id, due in blamed.unmarked().items() if due.is_wanted and run_id not in own_runs]
        if isinstance(error, WaitingError):
            status = "pending"
        elif earlier and self._attempted and not isinstance(error, ResetNeededError):
            named = choices(earlier[:_NAMED])
            if blamed.port.mode != "replace" and own_runs.isdisjoint(self._attempted):
                status = "pending"
                message = f"it takes deliveries in order, and waits for the earlier runs {named}. One failed: {message}"
                self.error = WaitingError(message)
                self.error.__cause__ = error
            else:
                self.advice = f"The port is also owed the runs {named}. Abandon any that it can never take."
        for part, each in own:
            name = each.port.name
            receipt = part.receipts().get(name) or Receipt(name)
            if receipt.status != "unknown":
                said = message if each is blamed else f"it commits together with {self.blamed}, which failed."
                part.noted[name] = replace(receipt, status=status, message=said, committed_at=None)
        for part in self.parts:
            if part.plan.merges and part.is_unchanged:
                # It made no release, so nothing else says what its ports are owed.
                with contextlib.suppress(OSError, DataRaftError):
                    part.decide(
                        "requested", [name for name, receipt in part.receipts().items() if not receipt.finished]
                    )

    def _end(self, part: Part) -> Progress:
        try:
            end = part.progress("ended", closed=self.is_dropped)
        except (OSError, DataRaftError) as error:
            return Progress(part.checked, "ended", error=self.error or error)
        unfinished = [receipt for receipt in end.receipts.values() if not receipt.finished]
        if not self.error:
            if not unfinished:
                part.settle()
            return end
        if self.is_dropped and not self.blamed:
            return end
        if self.blamed is None or self.blamed.product == part.plan.id:
            return replace(end, port=self.blamed.name if self.blamed else None, error=self.error, advice=self.advice)
        if not unfinished or self.is_dropped:
            return end
        cause = HeldUpError(unfinished[0].message or f"it comes after {self.blamed}, which failed.")
        return replace(end, port=unfinished[0].port, error=cause)


def _table_for(part: Part, follower: Follower) -> Due | None:
    """Return the table that a run of changes brings a port to, even if the log says that nothing is owed."""
    release, checked = part.release, part.checked
    if not (part.plan.merges and release):
        return None
    if not part.is_unchanged and (checked.is_new or follower.port.dated or checked.run_id in follower.unmarked()):
        return None
    if follower.port.dated and not checked.delivery:
        return None
    return Due(checked.run_id, part.log.head, release, checked.record.business_date)
