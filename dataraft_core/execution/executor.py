"""The executor: it validates plans, prepares their deliveries, and commits them. Every interface comes through here."""

import contextlib
import functools
import importlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace

from dataraft_core.commit.attempts import account
from dataraft_core.commit.preflight import preflight
from dataraft_core.commit.shared import Shared
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.digest import unordered_digest
from dataraft_core.engines.local import LocalEngine
from dataraft_core.errors import (
    DataRaftError,
    DefinitionError,
    LakeError,
    MissingSourceError,
    PublishError,
    UnfitError,
    member_alone,
    refuse,
)
from dataraft_core.execution import cache
from dataraft_core.execution.publishing import publish
from dataraft_core.execution.result import Event, Result
from dataraft_core.execution.run import Run
from dataraft_core.execution.upstream import (
    UpstreamInput,
    failed_like,
    is_only_read,
    options_upstream_of,
    published_input,
    read_release_if_gone,
    read_release_if_withdrawn,
)
from dataraft_core.plan import validation
from dataraft_core.plan.describe import describe, describe_partitioning
from dataraft_core.plan.fingerprint import fingerprint
from dataraft_core.plan.graph import walk
from dataraft_core.plan.inputs import PlannedInput, PublishedInput, ReleaseInput, ResultInput
from dataraft_core.plan.plan import Options, Plan, ProductInput
from dataraft_core.plan.reading import Reading
from dataraft_core.plan.release_log import ReleaseLog
from dataraft_core.plan.releases import CurrentReleases
from dataraft_core.prepare.basis import after_reading, basis_of, with_cursor
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.prepare import prepare
from dataraft_core.prepare.reader import Reader, Snapshots, without_pulls
from dataraft_core.prepare.replacing import Replacing
from dataraft_core.prepare.stop import RunStoppedError, stopping
from dataraft_core.storage.archive import Archive
from dataraft_core.storage.scratch import Scratch

Job = tuple[Plan, Options]

MOST_REPEATS = 2
"""How often overtaken changes go through the gate again. More would let short pulls starve a long full read."""


def execute(*jobs: Job) -> Generator[Event]:
    """Run plans: all are checked before any is published. A mistake in a definition raises; all else is a result."""
    for plan, options in jobs:
        validation.validate([plan], options)
    plan, options = jobs[0]
    graph = Graph(scratch_for([plan], options), options.shared or Shared())
    graph.shared.refresh()
    if options.write and (bundle := graph.bundle_of(plan)):
        raise DefinitionError(member_alone(plan.id, bundle))
    yield from graph.follow(graph.run(jobs))


@dataclass
class Graph:
    """What the runs of one call share."""

    scratch: Scratch
    shared: Shared = field(default_factory=Shared)
    results: dict[tuple[str, Slice], Result] = field(default_factory=dict)
    snapshots: Snapshots = field(default_factory=dict)
    releases: CurrentReleases = field(default_factory=CurrentReleases)
    _upstream: dict[str, Shared] = field(default_factory=dict)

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
                    self.results[step.result.product, step.result.record.slice] = step.result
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
        for number, run in enumerate(runs, 1):
            run.followers = [later.result.title for later in runs[number:]]
            yield from publish(run, self.shared_by(run.options))
            if not run.result.ok:
                return

    def shared_by(self, options: Options) -> Shared:
        """Return what a run shares. An upstream product's has its own, since its consumer does not wait for it."""
        if options.is_upstream:
            return self._upstream.setdefault(options.run_id, Shared())
        return self.shared

    def bundle_of(self, plan: Plan) -> str | None:
        """Return the bundle of which its lake has a product as a member. A lake that is down will say so itself."""
        if plan.follows_log:
            with contextlib.suppress(OSError, LakeError):
                return self.shared.look_at_lake(plan)
        return None

    def _position(self, log: ReleaseLog) -> int | None:
        """Return where a log ends. A lake that seems to have none may only be out of reach, such as not mounted."""
        with contextlib.suppress(OSError, DataRaftError):
            return log.head if log.head >= 0 else None
        return None

    def unchecked(self, plan: Plan, options: Options) -> Checked:
        """Return a run before it has read anything."""
        product = plan.product
        promises = (product.code_version, describe(product.contract), describe_partitioning(product))
        record = Record(
            options.business_date,
            plan.engine,
            *promises,
            workdir=plan.workdir.root.address,
            bypassed=plan.bypassed,
            rollback=options.rollback,
            bundle=options.bundle,
            dagster_run_id=options.dagster_run_id,
            each=product.each.describe() if product.each else None,
            partition=options.partition,
            is_dated=any(validation.date_users(plan, write=False)) if options.business_date else None,
            by=options.by,
            reason=options.reason,
            account=account(),
            retention=product.retention.describe() if product.retention else None,
            definition=_definition_of(plan, options),
        )
        context = plan.context(options.run_id, options.slice, scratch=self.scratch)
        if not plan.follows_log:
            return Checked(plan, context, record, held=options.held)
        shared = self.shared_by(options)
        context = replace(context, log=shared.log(plan), answers=shared.answers if shared.is_range else None)
        checked = Checked(plan, context, record, held=options.held, log_position=self._position(context.log))
        return replace(checked, may_end_failure=not (plan.pulls and plan.id in shared.has_none_retained))

    def prepare(self, run: Run, repeats: int = MOST_REPEATS) -> Generator[Event | Job]:
        """Take a run as far as its first port. One that has nothing to write gets its final status."""
        plan, options, title = run.checked.plan, run.options, run.result.title
        publishing = options.write and bool(plan.ports)

        yield run.enter("reading")
        with stopping(PublishError, f"{title} could not look at its table"):
            basis = basis_of(run.checked, options)
        run.take(with_cursor(run.checked, basis))
        replacing = Replacing(plan, options, run.checked.context.log)
        try:
            reader = yield from self.read(run)
        except RunStoppedError as stopped:
            if stopped.status == "missing" and read_release_if_gone(run, replacing):
                return
            raise
        if basis:
            basis = after_reading(basis, reader)
        identity = reader.identity(basis.reading) if basis else reader.identity()
        run.take(with_cursor(replace(run.checked, record=replace(run.checked.record, identity=identity)), basis))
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
            had = options.rebuild.values.get(plan.id, ()) if options.rebuild else ()
            if set(had) - set(plan.change.slices(ready.context.partitions)):
                raise _not_rebuilt(f"A {plan.product.value_column} no longer occurs, and a run would keep its old rows")
        yield run.enter("checked")

        if not publishing:
            run.update(status="completed")
            return
        if plan.transform and plan.follows_log and run.checked.delivery and not basis:
            contents = unordered_digest(run.checked.delivery)
            run.take(replace(run.checked, record=replace(run.checked.record, contents=contents)))
        if basis and repeats:
            run.take(replace(run.checked, again=functools.partial(self._prepare_again, plan, options, repeats - 1)))
        assert run.checked.delivery
        if run.checked.delivery.files and not plan.publishes_files:
            return
        with stopping(PublishError, f"{title} could not be published"):
            run.take(replace(run.checked, delivery=reader.engine.encode(run.checked.delivery, self.scratch)))

    def _prepare_again(self, plan: Plan, options: Options, repeats: int) -> Checked:
        """Return changes checked against a later release. A pull is read again, and so is a product with changes."""
        results = {key: result for key, result in self.results.items() if not result.definition.changes}
        graph = replace(
            self, results=results, snapshots=without_pulls(self.snapshots, plan.id), releases=CurrentReleases()
        )
        run = Run(graph.unchecked(plan, options), replace(options, upstream=False, is_upstream=False))
        try:
            for _ in graph.follow(graph.prepare(run, repeats)):
                pass
        except RunStoppedError as stopped:
            if not run.checked.record.blocked:
                raise UnfitError(f"another run came first, and then {stopped.failure}") from stopped.cause
        return run.checked

    def read(self, run: Run) -> Generator[Job, None, Reader]:
        """Read all that a run needs, and note in its record what that is."""
        plan = run.checked.plan
        options, rebuild = run.options, run.options.rebuild
        feeds_derived = options.write and (plan.is_derived or (options.is_upstream and not plan.ports))
        reader = Reader(plan, run.checked.context, _engine(plan.engine), self.snapshots, feeds_derived)
        run.take(replace(run.checked, record=replace(run.checked.record, inputs=reader.described)))
        reader.archived = options.archived.get(plan.id, {})
        if options.replay and plan.product.archive and plan.follows_log:
            with reader.reading("input"):
                reader.archived = Archive(run.checked.context.log.private).last(options.slice)
        for name, source in plan.inputs.items():
            label = f"{plan.id}/{name}"
            if rebuild and label in rebuild.releases:
                source = _as_recorded(plan, name, rebuild.releases[label])
            reader.read_input(name, (yield from self.resolved(run, source)))
            if rebuild and reader.described[name].get("digest") != rebuild.digests.get(label):
                raise _not_rebuilt(f"Its input {name} has changed since it was read")
        for name, source in plan.rule_inputs.items():
            reader.read_rule_input(name, (yield from self.resolved(run, source)))
        for name, source in plan.references.items():
            with reader.reading(f"reference:{name}"):
                published = published_input(source, reader, self.releases)
            reader.read_reference(name, published or (yield from self.resolved(run, source)))
        return reader

    def resolved(self, run: Run, source: PlannedInput) -> Generator[Job, None, PlannedInput]:
        """Return what to read for an input. For an upstream product that is its result, and it runs if it has none."""
        if isinstance(source, ProductInput):
            options = options_upstream_of(run, source.plan)
            key = (source.plan.id, options.slice)
            if key in self.shared.upstream:
                self.results[key] = self.shared.upstream[key]
            if key not in self.results and is_only_read(source.plan, run.options):
                return PublishedInput(functools.partial(self.releases.of, source.plan.first_port), source.reading)
            if key not in self.results:
                refuse(
                    [
                        *validation.missing_options(source.plan, options),
                        *validation.run_problems(source.plan, key[1].period),
                    ]
                )
                yield source.plan, options
                if run.options.partition and not options.partition:
                    self.shared.keep_upstream(key, self.results[key])
            upstream = self.results[key]
        elif isinstance(source, ResultInput) and isinstance(source.result, Result) and not source.result.delivery:
            upstream = source.result
        else:
            return source
        if upstream.failure or isinstance(source, ProductInput):
            run.update(upstream=FrozenDict({**run.result.upstream, **upstream.upstream, upstream.product: upstream}))
        if upstream.failure:
            raise failed_like(run.result, upstream, upstream.failure)
        return UpstreamInput(upstream, source.reading if isinstance(source, ProductInput) else None)


def scratch_for(roots: Sequence[Plan], options: Options) -> Scratch:
    """Return the room for the snapshots of one call."""
    root, plans = roots[0], list(walk(roots))
    if any(plan.engine != "local" for plan in plans):
        return root.workdir.scratch(copies="none")
    if options.write and any(plan.ports for plan in plans):
        return root.workdir.scratch()
    return Scratch()


def _definition_of(plan: Plan, options: Options) -> dict[str, str] | None:
    """Released rows that are read again were made by the code of their time."""
    if not (options.write and plan.follows_log):
        return None
    own = fingerprint(plan.product)
    if not options.replayed:
        return own
    origin = plan.origin(options.replayed, options.slice)
    return own | {"code": ((origin and origin.record.definition) or {}).get("code", "")}


def _engine(name: str) -> LocalEngine:
    if name == "spark":
        return importlib.import_module("dataraft_core.engines.spark").SparkEngine()
    return LocalEngine()


def _not_rebuilt(why: str) -> RunStoppedError:
    return RunStoppedError(MissingSourceError(why), None, "missing")


def _as_recorded(plan: Plan, name: str, release: Release) -> PlannedInput:
    """Return an input that reads one release in place of the current one."""
    return ReleaseInput(
        release, reading=Reading(plan.product.period is not None, plan.product.readings[name], is_pinned=True)
    )
