"""Following one run of a bundle through its commit, to the results of its members and its own."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from dataraft_core.commit import resume
from dataraft_core.commit.bundle import BundleCommit
from dataraft_core.commit.bundle_journal import BundleJournal
from dataraft_core.commit.change_writer import UNCHANGED
from dataraft_core.commit.commit import Progress
from dataraft_core.commit.ledger import Ledger
from dataraft_core.commit.receipts import Receipt
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.definition.record import Record
from dataraft_core.errors import ConflictError, DefinitionError, MissingSourceError, PublishError, choices, wrap
from dataraft_core.execution.bundle_check import BundleCheck
from dataraft_core.execution.executor import Graph
from dataraft_core.execution.result import BundleResult, Event
from dataraft_core.execution.run import Run
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.plan import Options
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.stop import RunStoppedError

_GRAVEST_FIRST = ("error", "blocked", "missing")


@dataclass
class BundleRun:
    check: BundleCheck
    journal: BundleJournal | None = None
    stopped: RunStoppedError | None = None
    """Why it has failed, if no member is to blame."""

    @classmethod
    def recalled(
        cls, plan: BundlePlan, journal: BundleJournal, options: Options, assume: Mapping[str, str]
    ) -> "BundleRun":
        """Return a run as it left its gates. Raises `DefinitionError` if the bundle has changed since."""
        if set(journal.members) != set(plan.members):
            raise DefinitionError(
                f"Run {journal.run_id} of {plan.bundle.id} has the members {choices(journal.members)}. "
                "Restore them to finish it, or abandon it."
            )
        record, options = Record.of(journal.provenance), replace(options, run_id=journal.run_id)
        scratch = plan.own.workdir.scratch()
        context = plan.context(journal.run_id, record.business_date, scratch=scratch)
        own = Checked(plan.own, context, record, started_at=datetime.fromisoformat(journal.started_at))
        check = BundleCheck(plan, Run(own, options, BundleResult), Graph(scratch))
        for id, stored in journal.of_members(plan).items():
            member = plan.members[id]
            assumed = {name.removeprefix(f"{id}/"): how for name, how in assume.items() if name.startswith(f"{id}/")}
            check.runs[id] = Run(resume.reopen(member, stored, assumed), plan.member_options(id, options))
        for id, provenance in journal.kept.items():
            member, own_options = plan.members[id], plan.member_options(id, options)
            context = member.context(own_options.run_id, record.business_date, scratch=scratch)
            check.runs[id] = Run(
                Checked(member, context, Record.of(provenance), started_at=own.started_at), own_options
            )
        check.runs = {id: check.runs[id] for id in plan.members if id in check.runs}
        check.note_verdicts()
        return cls(check, journal)

    @property
    def own(self) -> Run:
        return self.check.own

    @property
    def has_failed(self) -> bool:
        """Whether any check blocks it, or anything could not be read."""
        runs = (self.own, *self.check.runs.values())
        return self.stopped is not None or any(run.result.failure or run.result.record.blocked for run in runs)

    def write(self, earlier: Sequence[BundleJournal]) -> Iterator[Event]:
        """Commit what the journal has yet to write, and end the members' runs."""
        journal, runs, plan = self.journal, self.check.runs, self.check.plan
        assert journal
        commit = BundleCommit(plan, journal, {id: runs[id].checked for id in journal.written}, self._check_again)
        try:
            for progress in commit.write(earlier):
                if event := runs[progress.checked.plan.id].follow(progress):
                    yield event
        except Exception as error:
            raise_if_interrupted()
            self.fail(error)
            return
        if commit.error and not commit.failed_port:
            self.fail(commit.error)
        for id in journal.written:
            end = self._end_of(commit, id)
            if end is None:
                runs[id].update(ports=FrozenDict(), unfinished=False, release=None)
            elif event := runs[id].follow(end):
                yield event
        if not self.has_failed or journal.release(plan):
            for id in journal.kept:
                yield from self._keep_release(runs[id], journal.onto[id])

    def fail(self, error: Exception) -> None:
        """Note a failure that is no member's."""
        if not self.own.checked.record.blocked:
            self.stopped = RunStoppedError(
                wrap(PublishError, f"{self.own.result.title} could not be published", error), error
            )

    def finish(self) -> Iterator[Event]:
        """End the members' runs that are still open, and then the bundle's own."""
        own, runs, plan = self.own, self.check.runs, self.check.plan
        for run in runs.values():
            if not run.result.finished_at:
                if run.result.status == "running":
                    run.update(status="completed")
                yield run.finish()
        members = FrozenDict({id: run.result for id, run in runs.items()})
        upstream = {name: result for member in members.values() for name, result in member.upstream.items()}
        own.update(members=members, upstream=FrozenDict({**own.result.upstream, **upstream, **members}))
        release = None
        if self.journal:
            release = self.journal.release(plan)
            own.update(unfinished=self.journal.is_unfinished and self.has_failed, release=release)
        if self.has_failed:
            own.stop(self._failure())
        elif not own.options.write:
            own.update(status="completed")
        elif release:
            own.update(status="published")
        else:
            manifest = plan.home.log.current()
            own.update(status="cached", release=manifest and plan.home.release_of(manifest))
        yield own.finish()

    def _keep_release(self, run: Run, release_id: str | None) -> Iterator[Event]:
        """End the run of a member whose delivery its ports have already."""
        plan, day, receipts = run.checked.plan, run.result.business_date, {}
        try:
            release = plan.first_port.release(release_id)
        except MissingSourceError:
            # The release of a run that ended long ago may have been cleaned away.
            run.update(status="cached")
            return
        for name, port in plan.ports.items():
            standing = Ledger(plan).standing(port, day) if port.sla and day else None
            address, details = port.place(run.checked.context).shown, {"release": release.id, UNCHANGED: True}
            receipts[name] = Receipt(name, "published", release.published_at, standing, address, details)
        run.update(status="cached", release=release, ports=FrozenDict(receipts))
        yield from (run.enter("committed", name) for name in receipts)

    def _check_again(self, delivered: Mapping[str, Checked]) -> Record:
        try:
            return self.check.check_again(delivered)
        except RunStoppedError as stopped:
            raise stopped.failure from stopped.cause

    def _end_of(self, commit: BundleCommit, id: str) -> Progress | None:
        """Return how a member's commit has ended. None if another's failure has ended the run before any port."""
        end, failed = commit.progress(id, "ended"), commit.failed_port
        if failed and failed.product == id and not self.own.checked.record.blocked:
            return replace(end, port=failed.name, error=commit.error, closed=commit.is_dropped)
        if commit.is_dropped:
            return None
        for receipt in end.receipts.values():
            if not receipt.finished:
                error = ConflictError(receipt.message or f"it comes after {failed}, which failed.")
                return replace(end, port=receipt.port, error=error)
        return end

    def _failure(self) -> RunStoppedError:
        """Return one error that tells of every problem."""
        own, stops = self.own, [self.stopped] if self.stopped else []
        for result in (run.result for run in self.check.runs.values()):
            # A member that only waits for another has nothing to add.
            if result.failure and not (result.unfinished and type(result.error) is ConflictError and stops):
                stops.append(RunStoppedError(result.failure, result.error, result.status))
        if own.checked.record.blocked:
            stops.append(own.blocked())
        status = min((stop.status for stop in stops), key=_GRAVEST_FIRST.index)
        gravest = next(stop for stop in stops if stop.status == status)
        if status == "blocked" and own.options.write:
            own.store_report()
        lines = [str(stop.failure) for stop in stops]
        if not own.result.unfinished and not (len(stops) == 1 and own.checked.record.blocked):
            lines.insert(0, f"No member of {own.result.title} was published.")
        failure = copy.copy(gravest.failure)
        failure.args = ("\n".join(lines),)
        failure.__cause__ = gravest.failure.__cause__
        return RunStoppedError(failure, gravest.cause if gravest.cause is not gravest.failure else None, status)
