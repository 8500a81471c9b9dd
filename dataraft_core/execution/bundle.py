"""Running a bundle: all members are checked, the retained runs go first, and then all are committed as one."""

import contextlib
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace

from dataraft_core.commit.bundle import BundleRunRecord, retained_runs
from dataraft_core.commit.part import Part
from dataraft_core.commit.shared import Shared
from dataraft_core.commit.unfinished import abandon
from dataraft_core.definition.product import safe_name
from dataraft_core.definition.record import Record
from dataraft_core.errors import DataRaftError, DefinitionError, PublishError, choices, refuse
from dataraft_core.execution.bundle_check import BundleCheck
from dataraft_core.execution.bundle_run import BundleRun
from dataraft_core.execution.executor import Graph, Job, scratch_for
from dataraft_core.execution.publishing import assumption_problems, going_first, last_events
from dataraft_core.execution.result import BundleResult, Event
from dataraft_core.execution.run import Run
from dataraft_core.plan.bundle import BundlePlan, member_run_id
from dataraft_core.plan.plan import Options
from dataraft_core.plan.validation import validate_bundle, wiring_problems
from dataraft_core.prepare.stop import RunStoppedError


def execute_bundle(plan: BundlePlan, options: Options, jobs: Mapping[str, Job] | None = None) -> Generator[Event]:
    """Run a bundle. `jobs` replay released rows in place of its members' sources, and then no other input is read."""
    if jobs is not None:
        plan = replace(plan, own=replace(plan.own, rule_inputs={}))
    else:
        validate_bundle(plan, options)
        jobs = {id: (plan.members[id], plan.member_options(id, options)) for id in plan.delivered}
    graph = Graph(scratch_for([*plan.members.values(), plan.own], options), options.shared or Shared())
    graph.shared.refresh()
    unchecked = graph.unchecked(plan.own, options)
    context = plan.context(options.run_id, options.slice, scratch=graph.scratch)
    run = BundleRun(BundleCheck(plan, Run(replace(unchecked, context=context), options, BundleResult), graph))

    def check() -> Generator[Event | Job]:
        yield run.own.enter("reading")
        try:
            yield from run.check.check_members(jobs)
            yield from run.check.check_own()
        except RunStoppedError as stopped:
            run.stopped = stopped

    yield from graph.follow(check())
    if not run.has_failed:
        yield run.own.enter("checked")
    if options.write and not run.has_failed:
        record = BundleRunRecord(
            run_id=options.run_id,
            started_at=run.own.result.started_at.isoformat(),
            members=list(plan.members),
            written=list(run.check.runs),
            onto={id: member.release.id if member.release else None for id, member in run.check.members.items()},
            provenance=run.own.checked.record.provenance(),
        )
        yield from _in_order(run, record, [Part(each.checked, graph.shared) for each in run.check.runs.values()])
    yield from run.finish()


def retry_bundle(plan: BundlePlan, options: Options, assume: Mapping[str, str]) -> Generator[Event]:
    """Write the unfinished ports of the run `options.run_id`. `assume` names ports as `<member>/<port>`."""
    shared, record = options.shared or Shared(), stored_run(plan, options.run_id)
    if set(record.members) != set(plan.members):
        raise DefinitionError(
            f"Run {record.run_id} of {plan.bundle.id} has the members {choices(record.members)}. "
            "Restore them to finish it, or abandon it."
        )
    parts = record.parts(plan, shared)
    refuse(assumption_problems(assume, [f"{id}/{name}" for id, part in parts.items() for name in part.in_doubt()]))
    refuse([*wiring_problems(plan.members.values()), *(change for part in parts.values() for change in part.changes())])
    if not parts.keys() >= set(record.written) or any(part.is_abandoned for part in parts.values()):
        raise PublishError(f"Run {record.run_id} was abandoned, blocked or cut off as it began. Run the bundle again.")
    for id, part in parts.items():
        part.assume({name.removeprefix(f"{id}/"): how for name, how in assume.items() if name.startswith(f"{id}/")})
    run = BundleRun.recalled(plan, record, parts, options, shared)
    yield from _in_order(run, record, list(parts.values()))
    yield from run.finish()


def abandon_bundle(plan: BundlePlan, run_id: str) -> None:
    """Give up an unfinished run. If the lake has not released it, no member's table keeps anything of it."""
    shared, record = Shared(), stored_run(plan, run_id)
    parts = record.parts(plan, shared)
    for part in (part for part in parts.values() if part.is_retained):
        part.abandon()
    with plan.home.log.locked():
        plan.home.take_back([shared.log(member) for member in plan.members.values()])
        for part in (part for part in parts.values() if part.release):
            if not part.is_unchanged or part.plan.merges or len(record.kept) == len(parts):
                abandon(part)
    retained_runs(plan, shared)


def stored_run(plan: BundlePlan, run_id: str) -> BundleRunRecord:
    """Return what is stored of a run, or raise `DefinitionError`."""
    if record := BundleRunRecord.find(plan, safe_name(run_id)):
        return record
    raise DefinitionError(
        f"The lake holds no publication {run_id!r} of {plan.bundle.id}. A run that was blocked, or that stopped "
        "before its first port, is simply run again."
    )


def _in_order(run: BundleRun, record: BundleRunRecord, parts: list[Part]) -> Iterator[Event]:
    """Publish a run after those that were retained before it, and before those of the same deliveries."""
    plan, shared, earlier = run.check.plan, run.check.graph.shared, []
    options = replace(run.own.options, shared=None)
    if not all(part.release for part in parts):
        with contextlib.suppress(OSError, DataRaftError):
            earlier = [each for each in retained_runs(plan, shared) if not 0 < record.sequence <= each.sequence]
    twins = [each.run_id for each in earlier if Record.of(each.provenance).digest == run.own.result.digest]
    waits_for = None
    for each in earlier:
        if each.run_id not in twins and not waits_for:
            waits_for = yield from going_first(retry_bundle(plan, replace(options, run_id=each.run_id), {}))
            shared.start_afresh()
            for part in parts:
                part.follows.append(member_run_id(each.run_id, part.plan.id))
    publication = yield from run.write(record, parts, waits_for)
    for run_id in [*publication.finished_on_the_way(), *([] if publication.error else twins)]:
        yield from last_events(retry_bundle(plan, replace(options, run_id=run_id, shared=shared), {}))
