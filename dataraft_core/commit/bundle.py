"""Writing one run of a bundle: the lake as one release, and then each database in one transaction."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dataraft_core.commit.bundle_journal import BundleJournal
from dataraft_core.commit.change_writer import on_current_release, writer_of
from dataraft_core.commit.commit import Progress, State, WaitingError, note_failure
from dataraft_core.commit.ledger import Head, Ledger
from dataraft_core.commit.lifecycle import opened
from dataraft_core.commit.order import Order, slots_of
from dataraft_core.commit.port_writer import Transaction, deliver
from dataraft_core.commit.receipts import receipts_of
from dataraft_core.commit.store import Store
from dataraft_core.definition.record import Record
from dataraft_core.errors import ConflictError, DataRaftError, KeyClashError, UnfitError, choices
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.prepare.checked import Checked

Recheck = Callable[[Mapping[str, Checked]], Record]
"""Judges the bundle again, with these deliveries and the other members as they are released now."""


@dataclass
class BundleCommit:
    """One run of a bundle, whose lock is held."""

    plan: BundlePlan
    journal: BundleJournal
    members: dict[str, Checked]
    """Those that it writes."""
    recheck: Recheck
    error: Exception | None = None
    failed_port: Port | None = None
    is_dropped: bool = False
    """The lake can never take the run, so its rows are not kept for a retry."""
    _orders: dict[str, Order] = field(default_factory=dict)

    def write(self, earlier: Sequence[BundleJournal]) -> Iterator[Progress]:
        """Write the unfinished ports until one fails, or is still owed to one of the `earlier` runs."""
        with contextlib.ExitStack() as stack:
            for id, checked in self.members.items():
                store = Store(checked.plan)
                journal, outage = stack.enter_context(opened(store, checked))
                if outage:
                    raise outage
                self._orders[id] = Order(store, Ledger(checked.plan), journal, checked.context)
                self._spare_ports(id)
            yield from (self.progress(id, "begun") for id in self.members)
            lakes = [self.plan.members[id].first_port for id in self.plan.members]
            for group in (lakes, *self.plan.port_groups()):
                ports = [port for port in group if port.product in self.members]
                unfinished = [port for port in ports if self._orders[port.product].journal.owes(port.name)]
                yield from (self.progress(port.product, "publishing", port.name) for port in unfinished)
                try:
                    if group is lakes:
                        self._write_lake(unfinished)
                    elif unfinished:
                        self._wait_for(earlier, group)
                        self._write_later(unfinished)
                except Exception as error:
                    raise_if_interrupted()
                    self._stop(unfinished, error, is_lake=group is lakes)
                    return
                yield from (self.progress(port.product, "committed", port.name) for port in ports)
            self._close()

    def progress(self, id: str, state: State, port: str | None = None) -> Progress:
        """Return how far a member has come."""
        checked = self.members[id]
        return Progress(checked, state, receipts_of(checked.plan, self._orders[id].journal), port)

    def _spare_ports(self, id: str) -> None:
        """Count the ports that append, and have a member's rows from an earlier run, as having this delivery."""
        order = self._orders[id]
        for name in filter(order.journal.owes, self.journal.spared[id]):
            port = self.plan.members[id].ports[name]
            order.ledger.set_heads(port, dict.fromkeys(slots_of(port, order.context), Head(order.journal.sequence)))
            order.journal.ports[name].supersede("it has these rows from an earlier run")

    def _write_lake(self, ports: Sequence[Port]) -> None:
        for port in ports:
            if port.takes_changes:
                journal = self._orders[port.product].journal
                self.members[port.product] = on_current_release(self.members[port.product], journal)
                if self.members[port.product].record.blocked:
                    self.failed_port = port
                    raise UnfitError("its changes fail a check on the table as another run has left it.")
                journal.note_record(self.members[port.product].record)
        if self.journal.release(self.plan) or not self.journal.is_unfinished:
            self._deliver(ports, None)
            return
        if self.members and not ports:
            # Its changes were none, so it made no release.
            return
        self._check_again()
        members, run = list(self.plan.members), self.journal
        self._deliver(ports, functools.partial(self.plan.home.releasing, members, run.run_id, run.provenance))

    def _check_again(self) -> None:
        """Judge the bundle again, if a member has had another release since."""
        releases = {id: plan.first_port.current_release() for id, plan in self.plan.members.items()}
        onto = {id: release.id if release else None for id, release in releases.items()}
        if onto != self.journal.onto:
            record = self.recheck(self.members)
            self.journal.provenance = record.provenance()
            if record.blocked:
                raise UnfitError("it fails a check on the members as another run has left them.")
            self.journal.onto = onto
            self.journal.save(self.plan)

    def _write_later(self, ports: Sequence[Port]) -> None:
        in_database = ports[0].database_key() is not None
        self._deliver(ports, functools.partial(ports[0].transaction, ports) if in_database else None)

    def _deliver(self, ports: Sequence[Port], transaction: Transaction | None) -> None:
        writers = [writer_of(self.members[port.product], port, self._orders[port.product]) for port in ports]
        deliver(writers, transaction, even_if_empty=not ports or ports[0].is_first)

    def _wait_for(self, earlier: Sequence[BundleJournal], group: Sequence[Port]) -> None:
        """Raise if an earlier run has yet to write one of these ports, which could then hold a mix of the two."""
        owing = []
        for run in earlier:
            journals = run.of_members(self.plan)
            if any(port.product in journals and journals[port.product].owes(port.name) for port in group):
                owing.append(run.run_id)
        if owing:
            raise WaitingError(f"it takes the bundle's runs in order, and waits for {choices(owing)}.")

    def _stop(self, ports: Sequence[Port], error: Exception, is_lake: bool) -> None:
        """Record why a group of ports was not written. A run that the lake can never take is not kept."""
        blamed = [port for port in ports if (port.product, port.name) == vars(error).get("dataraft_port")]
        self.error, self.failed_port = error, self.failed_port or next(iter([*blamed, *ports]), None)
        for port in ports:
            journal, cause = self._orders[port.product].journal, error
            if self.failed_port and port is not self.failed_port and not isinstance(error, WaitingError):
                cause = ConflictError(f"it commits together with {self.failed_port}, which failed.")
            if journal.owes(port.name) or (is_lake and not self.journal.release(self.plan)):
                note_failure(journal, port, cause)
            with contextlib.suppress(OSError, DataRaftError):
                journal.save()
        if is_lake and isinstance(error, UnfitError | KeyClashError):
            self.is_dropped = True
            self._close()

    def _close(self) -> None:
        """End the run. If that fails, the bundle's next run does it."""
        with contextlib.suppress(OSError, DataRaftError):
            if self.journal.is_unfinished:
                self.journal.close(self.plan, {id: order.journal for id, order in self._orders.items()})
