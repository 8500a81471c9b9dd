"""The executor: it validates plans, prepares their deliveries, and commits them. Every interface comes through here."""

import contextlib
import functools
import importlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

from dataraft_core.changes.gate import Basis
from dataraft_core.commit import resume
from dataraft_core.commit.commit import commit
from dataraft_core.commit.preflight import preflight
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.engines.local import LocalEngine
from dataraft_core.errors import DefinitionError, PublishError, member_alone, refuse
from dataraft_core.execution import cache
from dataraft_core.execution.result import Event, Result
from dataraft_core.execution.run import Run
from dataraft_core.execution.upstream import (
    failed_like,
    is_only_read,
    options_upstream_of,
    published_input,
    read_release_if_gone,
    read_release_if_withdrawn,
    result_input,
)
from dataraft_core.plan import validation
from dataraft_core.plan.describe import describe
from dataraft_core.plan.graph import walk
from dataraft_core.plan.inputs import Input, PublishedInput, ResultInput
from dataraft_core.plan.plan import Options, Plan, ProductInput
from dataraft_core.plan.releases import CurrentReleases
from dataraft_core.prepare.basis import basis_of, with_cursor
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.prepare import prepare
from dataraft_core.prepare.reader import Reader, Snapshots
from dataraft_core.prepare.replacing import Replacing
from dataraft_core.prepare.stop import RunStoppedError, stopping
from dataraft_core.storage.scratch import Scratch

Job = tuple[Plan, Options]


def execute(*jobs: Job) -> Generator[Event]:
    """Run plans: all are checked before any is published. A mistake in a definition raises; all else is a result."""
    for plan, options in jobs:
        validation.validate([plan], options)
        if options.write and (bundle := plan.bundle_id()):
            raise DefinitionError(member_alone(plan.id, bundle))
    graph = Graph(scratch_for([jobs[0][0]], jobs[0][1]))
    yield from graph.follow(graph.run(jobs))


def retry(plan: Plan, options: Options, assume: Mapping[str, str], release: Release | None = None) -> Generator[Event]:
    """Write the unfinished ports of the run `options.run_id`.

    `assume` settles those whose outcome is unknown, and `release` is the run's own if its journal does not name it.
    """
    journal = resume.journal_of(plan, options.run_id)
    if bundle := journal.record.notes.get("bundle"):
        raise DefinitionError(f"This is a part of run {bundle['run_id']} of the bundle {bundle['id']}. Retry that.")
    refuse([*journal.changes(plan), *resume.assumption_problems(journal, assume)])
    refuse(validation.wiring_problems([plan], journal.record.business_date))
    run = Run(resume.without_rows(plan, journal), options)
    run.update(release=release)
    try:
        with stopping(PublishError, f"{run.result.title} could not be resumed"):
            run.take(replace(resume.reopen(plan, journal, assume), held=options.held))
    except RunStoppedError as stopped:
        run.stop(stopped)
        yield run.finish()
        return
    yield from _publish([run])


def _publish(runs: Sequence[Run]) -> Iterator[Event]:
    """Commit the runs' deliveries. An earlier run that is finished on the way gets its events and its evidence too."""
    followed = {run.result.run_id: run for run in runs}
    for number, run in enumerate(runs, 1):
        run.followers = [later.result.title for later in runs[number:]]
    with contextlib.closing(commit([run.checked for run in runs])) as steps:
        progress = next(steps, None)
        while progress:
            run_id = progress.checked.context.run_id
            if run_id not in followed:
                followed[run_id] = Run(progress.checked, runs[0].options)
            try:
                event = followed[run_id].follow(progress)
            except Exception as error:
                # Such as evidence that cannot be stored. The commit stops, and ends the run with the error.
                progress = steps.throw(error)
                continue
            if event:
                yield event
            progress = next(steps, None)


@dataclass
class Graph:
    """What the runs of one call share."""

    scratch: Scratch
    results: dict[tuple[str, date | None], Result] = field(default_factory=dict)
    snapshots: Snapshots = field(default_factory=dict)
    releases: CurrentReleases = field(default_factory=CurrentReleases)

    def follow(self, work: Generator[Event | Job]) -> Generator[Event]:
        """Yield the events of some work. When it yields a job, it waits while that one runs."""
        # They are stacked here, so depth is no limit.
        running = [work]
        try:
            while running:
                step = next(running[-1], None)
                if step is None:
                    running.pop()
                elif isinstance(step, Event):
                    self.results[step.result.product, step.result.business_date] = step.result
                    yield step
                else:
                    running.append(self.run([step]))
        finally:
            for unfinished in reversed(running):
                unfinished.close()

    def run(self, jobs: Sequence[Job]) -> Generator[Event | Job]:
        runs = []
        for plan, options in jobs:
            run = Run(self.unchecked(plan, options), options)
            try:
                yield from self.prepare(run)
            except RunStoppedError as stopped:
                run.stop(stopped)
            if run.result.status != "running":
                yield run.finish()
                return
            runs.append(run)
        yield from _publish(runs)

    def unchecked(self, plan: Plan, options: Options) -> Checked:
        """Return a run before it has read anything."""
        product, notes = plan.product, {**options.notes, "workdir": plan.workdir.root.address}
        if plan.bypassed:
            notes["bypassed"] = plan.bypassed
        promises = (product.code_version, describe(product.contract), describe(product.partition_by))
        record = Record(options.business_date, plan.engine, *promises, notes=notes)
        context = plan.context(options.run_id, options.business_date, scratch=self.scratch)
        return Checked(plan, context, record, held=options.held)

    def prepare(self, run: Run) -> Iterator[Event | Job]:
        """Take a run as far as its first port. One that has nothing to write gets its final status."""
        plan, options, title = run.checked.plan, run.options, run.result.title
        publishing = options.write and bool(plan.ports)

        yield run.enter("reading")
        with stopping(PublishError, f"{title} could not look at its table"):
            basis = basis_of(run.checked, options)
        run.take(with_cursor(run.checked, basis))
        replacing = Replacing(plan, options)
        try:
            reader = yield from self.read(run, basis)
        except RunStoppedError as stopped:
            if stopped.status == "missing" and read_release_if_gone(run, replacing):
                return
            raise
        with reader.reading("input"):
            if read_release_if_withdrawn(run, replacing, reader):
                return
            if publishing and cache.reuse(run):
                return

        run.accept((yield from prepare(run.checked, reader, options, replacing, basis, run.enter)))
        if plan.ports:
            with stopping(PublishError, f"{title} cannot be published"):
                ready = preflight(run.checked)
            if ready.record.blocked:
                run.accept(ready)
            run.take(ready)
        yield run.enter("checked")

        if not publishing:
            run.update(status="completed")
            return
        assert run.checked.delivery
        if run.checked.delivery.files and not plan.publishes_files:
            return
        with stopping(PublishError, f"{title} could not be published"):
            run.take(replace(run.checked, delivery=reader.engine.encode(run.checked.delivery, self.scratch)))

    def read(self, run: Run, basis: Basis | None) -> Generator[Job, None, Reader]:
        """Read all that a run needs, and note in its record which delivery that is."""
        plan = run.checked.plan
        reader = Reader(plan, run.checked.context, _engine(plan.engine), self.snapshots)
        run.take(replace(run.checked, record=replace(run.checked.record, inputs=reader.described)))
        for name, source in plan.inputs.items():
            reader.read_input(name, (yield from self.resolved(run, source)))
        for name, source in plan.rule_inputs.items():
            reader.read_rule_input(name, (yield from self.resolved(run, source)))
        for name, source in plan.references.items():
            with reader.reading(f"reference:{name}"):
                published = published_input(source, reader, self.releases)
            reader.read_reference(name, published or (yield from self.resolved(run, source)))
        identity = reader.identity(basis.reading) if basis else reader.identity()
        run.take(replace(run.checked, record=replace(run.checked.record, identity=identity)))
        return reader

    def resolved(self, run: Run, source: Input) -> Generator[Job, None, Input]:
        """Return what to read for an input. For an upstream product that is its result, and it runs if it has none."""
        if isinstance(source, ProductInput):
            key = (source.plan.id, run.options.business_date)
            if key not in self.results and is_only_read(source.plan, run.options):
                return PublishedInput(functools.partial(self.releases.of, source.plan.first_port), not source.whole)
            if key not in self.results:
                options = options_upstream_of(run)
                refuse(
                    [*validation.missing_options(source.plan, options), *validation.run_problems(source.plan, key[1])]
                )
                yield source.plan, options
            upstream = self.results[key]
        elif isinstance(source, ResultInput) and isinstance(source.result, Result) and not source.result.delivery:
            upstream = source.result
        else:
            return source
        if upstream.failure or isinstance(source, ProductInput):
            run.update(upstream=FrozenDict({**run.result.upstream, **upstream.upstream, upstream.product: upstream}))
        if upstream.failure:
            raise failed_like(run.result, upstream, upstream.failure)
        return result_input(upstream, whole=isinstance(source, ProductInput) and source.whole)


def scratch_for(roots: Sequence[Plan], options: Options) -> Scratch:
    """Return the room for the snapshots of one call."""
    root, plans = roots[0], list(walk(roots))
    if any(plan.engine != "local" for plan in plans):
        return root.workdir.scratch(copies="none")
    if options.write and any(plan.ports for plan in plans):
        return root.workdir.scratch()
    return Scratch()


def _engine(name: str) -> LocalEngine:
    if name == "spark":
        return importlib.import_module("dataraft_core.engines.spark").SparkEngine()
    return LocalEngine()
