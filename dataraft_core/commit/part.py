"""One product's part in a run whose first port is a lake: its release, and how each of its ports stands."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from dataraft_core.commit.arrivals import Arrivals, port_folder
from dataraft_core.commit.follower import Follower
from dataraft_core.commit.journal import Journal, changes_since, recalled
from dataraft_core.commit.receipts import OVERTAKEN, UNCHANGED, Progress, Receipt, State
from dataraft_core.commit.retained import Retained, reopened
from dataraft_core.commit.shared import Shared
from dataraft_core.definition.decision import Decision, Kind
from dataraft_core.definition.release import Release
from dataraft_core.plan.bundle import member_run_id
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.release_log import ReleaseLog
from dataraft_core.prepare.checked import Checked
from dataraft_core.storage.lock import locked


@dataclass(eq=False)
class Part:
    checked: Checked
    shared: Shared
    release: Release | None = None
    """The release that has its rows."""
    is_unchanged: bool = False
    """The lake had that release before, and no port was known to lack it."""
    journal: Journal | None = None
    follows: list[str] = field(default_factory=list)
    """The retained runs that have been committed in order that they come before it."""
    noted: dict[str, Receipt] = field(default_factory=dict)
    """The receipts that only this process knows, such as why a port waits."""
    _standings: dict[tuple[str, datetime | None], Any] = field(default_factory=dict)

    @classmethod
    def find(cls, plan: Plan, run_id: str, shared: Shared) -> "Part | None":
        """Return a run as it is stored, without its rows."""
        log = shared.log(plan)
        retained = Retained(plan, log)
        try:
            release = log.release_of_run(run_id)
            if release and release.record.publishing:
                return cls.of(plan, run_id, release, shared)
            retained.waiting()
            journal = retained.find(run_id)
        except OSError:
            if journal := retained.in_workdir.load(run_id):
                return cls(_with_log(journal.without_rows(plan), log), shared, journal=journal)
            raise
        if journal:
            part = cls(_with_log(journal.without_rows(plan), log), shared, release, journal=journal)
            if not release and not journal.retained and (named := journal.release_id):
                part.release = _release_at(log, int(named.partition("-")[0]))
                part.is_unchanged = plan.merges
            return part
        if release:
            return cls.of(plan, run_id, release, shared)
        for due in filter(None, (follower.due(run_id) for follower in shared.followers(plan))):
            part = cls.of(plan, run_id, due.release, shared, business_date=due.business_date)
            part.is_unchanged = plan.merges
            return part
        return None

    @classmethod
    def of(cls, plan: Plan, run_id: str, release: Release, shared: Shared, **changes: Any) -> "Part":
        """Return a run whose rows a release has, without loading them."""
        record, asked = release.record, release.record.publishing
        started_at = datetime.fromisoformat(asked.started_at) if asked else release.published_at
        checked = recalled(plan, run_id, replace(record, **changes), started_at, asked.reject_file if asked else None)
        if record.partitions is not None:
            checked = replace(checked, context=replace(checked.context, partitions=_partitions(release)))
        return cls(_with_log(checked, shared.log(plan)), shared, release)

    @property
    def plan(self) -> Plan:
        return self.checked.plan

    @property
    def log(self) -> ReleaseLog:
        return self.shared.log(self.plan)

    @property
    def followers(self) -> list[Follower]:
        return self.shared.followers(self.plan)

    @property
    def whole_run_id(self) -> str:
        """The id of the bundle's run of which it is a part, or else its own."""
        run_id = self.checked.run_id
        return run_id.removesuffix(member_run_id("", self.plan.id)) if self.checked.record.bundle else run_id

    @property
    def is_superseded(self) -> bool:
        """Whether it was retained, and a later delivery has taken its place."""
        state = self.journal.first_state if self.journal else None
        return state is not None and state.status == "superseded"

    @property
    def is_retained(self) -> bool:
        return not self.release and self.journal is not None and self.journal.retained

    @property
    def is_unfinished(self) -> bool:
        """Whether the lake, or a port as far as its mark knows, has yet to get it."""
        return self.is_retained or any(self.run_at(each) in each.unmarked() for each in self.followers if self.release)

    @property
    def is_abandoned(self) -> bool:
        if not self.release:
            return self.journal is not None and not self.journal.retained and not self.is_superseded
        return any((due := each.due(self.run_at(each))) and due.kind == "abandoned" for each in self.followers)

    def changes(self) -> Iterator[str]:
        """Yield each way in which the product has changed, so that the run cannot be finished with it."""
        asked = self.release.record.publishing if self.release else None
        order = asked.order if asked else list(self.plan.ports)
        if self.journal:
            order = self.journal.port_order
        return changes_since(self.plan, self.checked.run_id, self.checked.record, order)

    def run_at(self, follower: Follower) -> str:
        """Return the run whose delivery a port gets for this one: its own, unless it repeats another."""
        own, release = self.checked.run_id, self.release
        if release is None or self.plan.merges or follower.due(own):
            return own
        asked = release.record.publishing
        return asked.spared.get(follower.port.name, release.run_id) if asked else release.run_id

    def receipts(self) -> dict[str, Receipt]:
        """Return how each port stands."""
        plan, journal = self.plan, self.journal
        stored = {name: state.receipt(name) for name, state in journal.ports.items()} if journal else {}
        found = {}
        if self.release:
            details = {"release": self.release.id, "version": self.release.version}
            if self.is_unchanged:
                details[UNCHANGED] = True
            lake = plan.first_port.name
            found[lake] = Receipt(lake, "published", self.release.published_at, None, self.release.uri, details)
            for follower in self.followers:
                run_id = self.run_at(follower)
                receipt = follower.receipt(run_id, follower.unmarked())
                if receipt and receipt.finished and self.release.run_id == self.checked.run_id != run_id:
                    receipt = Receipt(receipt.port, "superseded", message=f"run {run_id} has sent it the same rows")
                if receipt:
                    found[receipt.port] = receipt
        receipts = {}
        for name, port in plan.ports.items():
            receipt = self.noted.get(name) or found.get(name) or stored.get(name)
            if receipt or self.checked.is_new:
                receipts[name] = receipt or Receipt(name, address=port.place(self.checked.context).shown)
        return receipts

    def progress(self, state: State, port: str | None = None, **more: Any) -> Progress:
        """Return how far the run has come. The standing of its date is looked up once for each outcome."""
        receipts, arrivals = self.receipts(), Arrivals(self.plan, self.log)
        for name, receipt in receipts.items():
            if self.plan.ports[name].sla and (receipt.finished or state == "ended"):
                key = (name, receipt.committed_at)
                if key not in self._standings:
                    self._standings[key] = arrivals.judged(receipt, self.checked.record.slice).sla
                receipts[name] = replace(receipt, sla=self._standings[key])
        release = self.release if self.checked.delivery else None
        return Progress(self.checked, state, receipts, port, release=release, **more)

    def decide(self, kind: Kind, ports: Collection[str]) -> None:
        """Put on record what some ports are to get of the run from now on."""
        assert self.release
        by_run: dict[str, dict[str, str]] = {}
        for follower in self.followers:
            if follower.port.name in ports:
                by_run.setdefault(self.run_at(follower), {})[follower.port.name] = follower.port.fingerprint
        day = self.checked.record.business_date
        for run_id, named in by_run.items():
            dues = (follower.due(run_id) for follower in self.followers)
            is_whole = any(due and due.is_whole for due in dues)
            self.log.decide(Decision(kind, run_id, self.release.version, named, day, is_whole))
        self.shared.turns.clear()

    def ports_that_are(self, kind: str) -> list[str]:
        """Return the ports that have yet to get the run, and for which it is `requested` or `held`."""
        dues = {each.port.name: each.unmarked().get(self.run_at(each)) for each in self.followers if self.release}
        return [name for name, due in dues.items() if due and due.is_wanted == (kind == "requested")]

    def in_doubt(self) -> list[str]:
        """Return the ports at which its write was cut off."""
        return [each.port.name for each in self.followers if self.release and each.mark.intent == self.run_at(each)]

    def assume(self, outcomes: Mapping[str, str]) -> None:
        """Settle the ports whose outcome the user has looked up."""
        for follower in (each for each in self.followers if each.port.name in outcomes):
            with locked(port_folder(self.plan, follower.port), "turn"):
                follower.forget()
                follower.look()
                due = follower.owed.get(self.run_at(follower))
                if due and follower.mark.intent == due.run_id:
                    follower.mark.intent = None
                    if outcomes[follower.port.name] == "published":
                        follower.settle([due], follower.published(due, {}))
                    follower.save()

    def close_journal(self) -> None:
        """Delete the retained rows. Unless the log has the run, a closed journal says what became of it."""
        journal, release = self.journal, self.release
        if release and release.run_id == self.checked.run_id:
            if journal and journal.retained:
                journal.delete()
            return
        retained = Retained(self.plan, self.log)
        if journal is None:
            journal = self.journal = Journal.new(self.checked, retained.in_lake.workdir)
            journal.retained = False
        if release:
            state = journal.ports[self.plan.first_port.name]
            state.status, state.details = "published", {"release": release.id}
        journal.close()

    def supersede(self) -> None:
        assert self.journal
        for state in self.journal.ports.values():
            state.supersede(OVERTAKEN)

    def abandon(self) -> None:
        """Give the run up: its retained rows are deleted, and ports that lack it will not get it."""
        if self.journal and self.is_retained:
            with reopened(self.journal) as journal:
                if journal and journal.retained:
                    journal.close()
        for follower in self.followers if self.release else ():
            follower.look_without_writing()
        if lacking := [*self.ports_that_are("requested"), *self.ports_that_are("held")]:
            self.decide("abandoned", lacking)
        self.settle()

    def settle(self) -> None:
        """Let targets drop what they kept for a retry. If that fails, they only keep it longer."""
        for port in self.plan.later_ports:
            with contextlib.suppress(Exception):
                port.settle(self.plan.at_port(self.checked.context, port))


def _with_log(checked: Checked, log: ReleaseLog) -> Checked:
    return replace(checked, context=replace(checked.context, log=log))


def _release_at(log: ReleaseLog, version: int) -> Release | None:
    entry = log.entry(version)
    return entry if isinstance(entry, Release) else None


def _partitions(release: Release) -> tuple[Any, ...]:
    return tuple(part.partition for part in release.record.slices)
