"""Following one run of a bundle through its commit, to the results of its members and its own."""

import copy
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from dataraft_core.commit.bundle import BundlePublication, BundleRunRecord
from dataraft_core.commit.part import Part
from dataraft_core.commit.shared import Shared
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import BundleRelease
from dataraft_core.errors import HeldUpError, PublishError, WaitingError, wrap
from dataraft_core.execution.bundle_check import BundleCheck
from dataraft_core.execution.executor import Graph
from dataraft_core.execution.publishing import follow
from dataraft_core.execution.result import BundleResult, Event
from dataraft_core.execution.run import Run
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.plan import Options
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.stop import RunStoppedError

_GRAVEST_FIRST = ("error", "blocked", "missing")


@dataclass
class BundleRun:
    check: BundleCheck
    stopped: RunStoppedError | None = None
    """Why it has failed, if no member is to blame."""
    release: BundleRelease | None = None

    @classmethod
    def recalled(
        cls, plan: BundlePlan, stored: BundleRunRecord, parts: Mapping[str, Part], options: Options, shared: Shared
    ) -> "BundleRun":
        """Return a run as it left its gates."""
        record, scratch = Record.of(stored.provenance), plan.own.workdir.scratch()
        context = plan.context(stored.run_id, record.slice, scratch=scratch)
        own = Checked(plan.own, context, record, started_at=datetime.fromisoformat(stored.started_at))
        check = BundleCheck(plan, Run(own, options, BundleResult), Graph(scratch, shared))
        check.runs = {id: Run(part.checked, plan.member_options(id, options)) for id, part in parts.items()}
        check.note_verdicts()
        return cls(check, release=plan.home.release_of_run(stored.run_id))

    @property
    def own(self) -> Run:
        return self.check.own

    @property
    def has_failed(self) -> bool:
        """Whether any check blocks it, or anything could not be read."""
        runs = (self.own, *self.check.runs.values())
        return self.stopped is not None or any(run.result.failure or run.result.record.blocked for run in runs)

    def write(
        self, record: BundleRunRecord, parts: Sequence[Part], waits_for: WaitingError | None
    ) -> Generator[Event, None, BundlePublication]:
        """Commit what the lake and the ports have yet to get, and end the members' runs."""
        publication = BundlePublication(
            parts,
            self.check.graph.shared,
            waits_for=waits_for,
            plan=self.check.plan,
            record=record,
            recheck=self._check_again,
        )

        yield from follow(publication.steps(), list(self.check.runs.values()))
        self.release = self.release or publication.release
        if publication.is_dropped and not publication.blamed and not self.own.checked.record.blocked:
            assert publication.error
            doing = f"{self.own.result.title} could not be published"
            self.stopped = RunStoppedError(wrap(PublishError, doing, publication.error), publication.error)
        return publication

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
        own.update(unfinished=any(member.unfinished for member in members.values()), release=self.release)
        if self.has_failed:
            own.stop(self._failure())
        elif not own.options.write:
            own.update(status="completed")
        elif self.release:
            own.update(status="published")
        else:
            manifest = plan.home.log.current()
            is_published = any(member.status == "published" for member in members.values())
            own.update(
                status="published" if is_published else "cached", release=manifest and plan.home.release_of(manifest)
            )
        yield own.finish()

    def _check_again(self, delivered: Mapping[str, Checked]) -> Record:
        try:
            return self.check.check_again(delivered)
        except RunStoppedError as stopped:
            raise stopped.failure from stopped.cause

    def _failure(self) -> RunStoppedError:
        """Return one error that tells of every problem."""
        own, stops = self.own, [self.stopped] if self.stopped else []
        for result in (run.result for run in self.check.runs.values()):
            if result.failure:
                stops.append(RunStoppedError(result.failure, result.error, result.status))
        # A member that only waits for another has nothing to add.
        stops = [stop for stop in stops if not isinstance(stop.cause, HeldUpError)] or stops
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
