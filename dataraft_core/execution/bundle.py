"""Running a bundle: all members are checked, the earlier runs are finished, and then all are committed as one."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace

from dataraft_core.commit.bundle_journal import BundleJournal
from dataraft_core.commit.store import Store
from dataraft_core.commit.unchanged import Owed, ports_behind, ports_with_rows
from dataraft_core.definition.release import Release
from dataraft_core.errors import ConflictError, DataRaftError, DefinitionError, PublishError, choices, explain, refuse
from dataraft_core.execution.bundle_check import BundleCheck
from dataraft_core.execution.bundle_run import BundleRun
from dataraft_core.execution.executor import Graph, Job, scratch_for
from dataraft_core.execution.result import BundleResult, Event
from dataraft_core.execution.run import Run
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.plan.bundle import BundlePlan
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
    graph = Graph(scratch_for([*plan.members.values(), plan.own], options))
    unchecked = graph.unchecked(plan.own, options)
    context = plan.context(options.run_id, options.business_date, scratch=graph.scratch)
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
        try:
            with plan.home.log.locked():
                earlier = yield from _finish_earlier_runs(plan, options, None)
                yield from _publish(run, earlier)
        except Exception as error:
            raise_if_interrupted()
            run.fail(error)
    yield from run.finish()


def retry_bundle(plan: BundlePlan, options: Options, assume: Mapping[str, str]) -> Generator[Event]:
    """Write the unfinished ports of the run `options.run_id`. `assume` names ports as `<member>/<port>`."""
    found = BundleJournal.load(plan, options.run_id)
    journals = found.of_members(plan)
    doubtful = [f"{id}/{name}" for id, each in journals.items() for name, state in each.ports.items() if state.in_doubt]
    if assume.keys() - set(doubtful) or set(assume.values()) - {"published", "failed"}:
        raise DefinitionError(
            f"assume takes 'published' or 'failed' for a port whose outcome is unknown: {choices(doubtful)}."
        )
    refuse(wiring_problems(plan.members.values()))
    with plan.home.log.locked():
        journal = BundleJournal.load(plan, options.run_id)
        if not _can_go_on(plan, journal):
            raise PublishError(
                f"Run {journal.run_id} was abandoned, blocked or cut off as it began. Run the bundle again."
            )
        run = BundleRun.recalled(plan, journal, options, assume)
        try:
            earlier = yield from _finish_earlier_runs(plan, options, journal)
        except ConflictError as error:
            run.fail(error)
        else:
            yield from run.write(earlier)
    yield from run.finish()


def abandon_bundle(plan: BundlePlan, run_id: str) -> None:
    """Give up an unfinished run. If the lake has not released it, no member's table keeps anything of it."""
    with plan.home.log.locked():
        journal = BundleJournal.load(plan, run_id)
        if journal.is_unfinished:
            journal.close(plan)


def _can_go_on(plan: BundlePlan, journal: BundleJournal) -> bool:
    """Return whether each of a run's members is finished or still has its rows. If not, the run is closed."""
    journals = journal.of_members(plan).values()
    if len(journals) == len(journal.written) and all(each.retained or each.finished for each in journals):
        return True
    if journal.is_unfinished:
        journal.close(plan)
    return False


def _finish_earlier_runs(
    plan: BundlePlan, options: Options, own: BundleJournal | None
) -> Generator[Event, None, list[BundleJournal]]:
    """Take each earlier run as far as it can go. Returns those that a later port still holds up.

    Raises:
        ConflictError: One cannot be finished, and no later run may pass it in the lake.
    """
    left: list[BundleJournal] = []
    for journal in BundleJournal.unfinished(plan):
        if own and (journal.sequence >= own.sequence or not own.is_unfinished):
            break
        if not _can_go_on(plan, journal):
            continue
        waits = f"it waits for the earlier run {journal.run_id}"
        try:
            run = BundleRun.recalled(plan, journal, options, {})
        except (OSError, DataRaftError) as error:
            raise ConflictError(f"{waits}, which cannot be resumed: {explain(error)}") from error
        yield from run.write(left)
        yield from run.finish()
        if journal.is_unfinished:
            journals = journal.of_members(plan).values()
            if not journal.release(plan) and any(each.owes(each.port_order[0]) for each in journals):
                raise ConflictError(f"{waits}, which the lake has not taken. Retry or abandon that, and run again.")
            left.append(journal)
    return left


def _publish(run: BundleRun, earlier: list[BundleJournal]) -> Iterator[Event]:
    """Begin a new run's journal, with the members that have changed, and write it."""
    check, plan = run.check, run.check.plan
    owed = {
        (id, port)
        for journal in earlier
        for id, each in journal.of_members(plan).items()
        for port in each.ports
        if each.owes(port)
    }
    releases = {id: member.first_port.current_release() for id, member in plan.members.items()}
    served = {id: ports_with_rows(member.checked, releases[id], owed) for id, member in check.runs.items()}
    unchanged = [id for id, ports in served.items() if len(ports) == len(plan.members[id].ports)]
    if len(unchanged) < len(served):
        _refuse_mix(run, releases, owed)
    if lacking := sorted({id for id, _ in owed if id in unchanged}):
        runs = choices(journal.run_id for journal in earlier)
        raise ConflictError(f"a port of {choices(lacking)} still lacks these rows. Retry the earlier runs {runs}.")
    run.journal = BundleJournal(
        run_id=run.own.result.run_id,
        sequence=max((journal.sequence for journal in earlier), default=0) + 1,
        started_at=run.own.result.started_at.isoformat(),
        members=list(plan.members),
        written=[id for id in check.runs if id not in unchanged],
        spared={id: [port for port in served[id] if plan.members[id].ports[port].mode == "append"] for id in served},
        kept={id: check.runs[id].checked.record.provenance() for id in unchanged},
        onto={id: member.release.id if member.release else None for id, member in check.members.items()},
        after=plan.home.log.last_number(),
        provenance=run.own.checked.record.provenance(),
    )
    run.journal.save(plan)
    try:
        _join(plan)
    except Exception:
        run.journal.close(plan)
        raise
    yield from run.write(earlier)


def _refuse_mix(run: BundleRun, releases: Mapping[str, Release | None], owed: Owed) -> None:
    """Raise if a member that is left out is behind its release in a database, as after a run that was abandoned."""
    plan, day = run.check.plan, run.own.result.business_date
    groups = [group for group in plan.port_groups() if any(port.product in run.check.runs for port in group)]
    for id, member in plan.members.items():
        ports = [port for group in groups for port in group if port.product == id]
        if id in run.check.runs or not ports or not (release := releases[id]):
            continue
        partitions = None
        if member.product.partition_by:
            partitions = (day,) if member.product.period else tuple(release.partitions())
        if behind := list(ports_behind(member, release, ports, member.context("", day, partitions=partitions), owed)):
            raise ConflictError(f"{choices(behind)} is behind its release, and would not match. Deliver {id} too.")


def _join(plan: BundlePlan) -> None:
    """Make the products members, unless one that is new has a run of its own under way."""
    current = plan.home.log.current()
    joining = [id for id in plan.members if not current or id not in current["members"]]
    plan.home.join(joining)
    for id in joining:
        if runs := [each.run_id for each in Store(plan.members[id]).unfinished() if "bundle" not in each.record.notes]:
            raise ConflictError(f"{id} cannot join it before its own runs are finished or abandoned: {choices(runs)}.")
