"""Committing a checked delivery to its ports under a journal."""

import contextlib
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace

from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journaled.ledger import Ledger
from dataraft_core.commit.journaled.lifecycle import close_if_possible, opened, take_over_twins
from dataraft_core.commit.journaled.order import Order
from dataraft_core.commit.journaled.port_writer import PortWriter
from dataraft_core.commit.journaled.store import Store
from dataraft_core.commit.journaled.twins import newer_twins
from dataraft_core.commit.receipts import HELD, Progress, State
from dataraft_core.errors import ConflictError, DataRaftError, KeyClashError, UnfitError, WaitingError, choices, explain
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.plan.adapter import Port
from dataraft_core.prepare.checked import Checked
from dataraft_core.storage.lock import LOCK_TIMEOUT, LockedError


def commit(checked: Checked) -> Generator[Progress]:
    """Write a delivery to each of its unfinished ports, in order. The first failure stops all the rest.

    No error is raised: it is in the last step. One that the caller throws in ends the run in the same way.
    """
    store, publication = Store(checked.plan), None
    try:
        with opened(store, checked) as (journal, outage):
            publication = _Publication(checked, Order(store, Ledger(checked.plan), journal, checked.context), outage)
            yield publication.progress("begun")
            end = yield from publication.write_ports()
    except Exception as error:
        raise_if_interrupted()
        end = replace(publication.progress("ended") if publication else Progress(checked, "ended"), error=error)
    yield end


@dataclass
class _Publication:
    """One run, whose lock is held."""

    checked: Checked
    order: Order
    outage: Exception | None = None
    """Why the journal is not in the first port. Until it is, no port can be written."""

    def write_ports(self, catching_up: bool = False) -> Generator[Progress, None, Progress]:
        """Write the ports that are neither finished nor held, and return the run's end."""
        plan, journal = self.checked.plan, self.order.journal
        if not catching_up:
            self._hold_back()
        for name, state in journal.ports.items():
            if name in self.checked.held and not state.finished:
                continue
            port = plan.ports[name]
            if not state.finished:
                yield self.progress("publishing", name)
                try:
                    if self.outage:
                        raise self.outage
                    if port.mode == "strict" and not catching_up:
                        yield from self._finish_earlier_runs(port)
                    PortWriter(self.checked, port, self.order).deliver()
                except Exception as error:
                    raise_if_interrupted()
                    return self._stopped(port, error)
            yield self.progress("committed", name)
            if port.is_first:
                take_over_twins(self.order.store, journal)
        if journal.finished and journal.retained:
            close_if_possible(plan, journal)
        if not catching_up:
            self._refuse_empty_promise()
        return self.progress("ended")

    def progress(self, state: State, port: str | None = None) -> Progress:
        arrivals, run = Arrivals(self.checked.plan), self.checked.record.slice
        receipts = {name: arrivals.judged(each.receipt(name), run) for name, each in self.order.journal.ports.items()}
        return Progress(self.checked, state, receipts, port)

    def _hold_back(self) -> None:
        journal = self.order.journal
        if untried := [name for name in self.checked.held if journal.owes(name) and not journal.ports[name].attempted]:
            for name in untried:
                journal.ports[name].held, journal.ports[name].message = True, HELD
            journal.save()

    def _refuse_empty_promise(self) -> None:
        """A run that was taken over is not published while its twin still owes those ports."""
        if superseded := [name for name, state in self.order.journal.ports.items() if state.status == "superseded"]:
            for twin in newer_twins(self.order):
                if any(map(twin.owes, superseded)):
                    raise ConflictError(f"run {twin.run_id} took the delivery over, and is unfinished. Retry that one.")

    def _stopped(self, port: Port, error: Exception) -> Progress:
        """Record why a port was not written. A delivery that the first port can never take is not kept."""
        journal = self.order.journal
        _note_failure(journal, port, error)
        if port.is_first and self.checked.is_new and not journal.ports[port.name].in_doubt:
            self.order.elsewhere.note_position()
        with contextlib.suppress(OSError, DataRaftError):
            journal.save()
        clash = isinstance(error, KeyClashError) and self.checked.is_new
        closed = port.is_first and (clash or isinstance(error, UnfitError))
        if closed:
            close_if_possible(self.checked.plan, journal)
        return replace(self.progress("ended", port.name), error=error, closed=closed)

    def _finish_earlier_runs(self, port: Port) -> Iterator[Progress]:
        """Bring every earlier delivery to a port that takes them strictly in order, or raise `WaitingError`."""
        if not port.is_first and (elsewhere := self.order.elsewhere.earlier_unsettled()):
            raise _waiting(elsewhere, "Retry each from the workdir that has its rows, or abandon it.")
        deadline = time.monotonic() + LOCK_TIMEOUT
        waiting = self.order.earlier_unfinished(port)
        while waiting:
            try:
                yield from self._finish_earlier_run(waiting[0].run_id, port)
                del waiting[0]
            except LockedError:
                # That run is at work. It may yet take a later number, and then it waits for this one.
                if time.monotonic() > deadline:
                    raise
                waiting = self.order.earlier_unfinished(port)
            except (OSError, DataRaftError) as error:
                raise _waiting(
                    (journal.run_id for journal in waiting), f"The first failed: {explain(error)}"
                ) from error

    def _finish_earlier_run(self, run_id: str, port: Port) -> Iterator[Progress]:
        """Write an earlier run's ports as far as this one."""
        plan, store = self.checked.plan, self.order.store
        with store.home.locked(run_id, timeout=0.2):
            journal = store.home.load(run_id)
            if not (journal and journal.retained and journal.owes(port.name)):
                return
            if journal.sequence > self.order.journal.sequence:
                return
            earlier = replace(journal.recall(plan), held=self._ports_to_leave(journal, port))
            order = replace(self.order, journal=journal, context=earlier.context)
            end = yield from _Publication(earlier, order).write_ports(catching_up=True)
        yield end
        if end.error and not end.closed:
            raise DataRaftError(journal.ports[str(end.port)].message) from end.error

    def _ports_to_leave(self, earlier: Journal, port: Port) -> list[str]:
        """Return the ports after this one, and those before it that either run holds back."""
        names = list(self.checked.plan.ports)
        before, after = names[: names.index(port.name)], names[names.index(port.name) + 1 :]
        held = [name for name, state in earlier.ports.items() if state.held]
        return [name for name in before if name in held or name in self.checked.held] + after


def _note_failure(journal: Journal, port: Port, error: Exception) -> None:
    """Note in a journal why a port was not written."""
    state = journal.ports[port.name]
    state.message = explain(error, path=port.is_built_in)
    if state.in_doubt and state.repeats and not port.can_confirm:
        state.status = "unknown"
    elif not isinstance(error, WaitingError):
        state.status = "failed"


def _waiting(run_ids: Iterable[str], detail: str) -> WaitingError:
    return WaitingError(f"it takes deliveries in order, and waits for the earlier runs {choices(run_ids)}. {detail}")
