"""Taking a run through its commit, for the first time or again, and telling of it in events."""

import contextlib
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from dataclasses import replace

from dataraft_core.commit.journaled import resume
from dataraft_core.commit.journaled.commit import commit
from dataraft_core.commit.journals import no_such_run
from dataraft_core.commit.part import Part
from dataraft_core.commit.publication import Publication
from dataraft_core.commit.receipts import Progress
from dataraft_core.commit.retained import Retained, needs_every_delivery
from dataraft_core.commit.shared import Shared
from dataraft_core.commit.unfinished import as_it_was, unfinished
from dataraft_core.definition.product import safe_name
from dataraft_core.errors import (
    ConflictError,
    DataRaftError,
    DefinitionError,
    OutOfOrderError,
    PublishError,
    WaitingError,
    choices,
    refuse,
    wrap,
)
from dataraft_core.execution.result import BundleResult, Event
from dataraft_core.execution.run import Run
from dataraft_core.plan import validation
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.prepare.stop import RunStoppedError, stopping


def publish(run: Run, shared: Shared) -> Iterator[Event]:
    """Commit a run that has just passed its gate."""
    plan = run.checked.plan
    for earlier in as_it_was(plan):
        for part in unfinished(earlier, Shared()):
            if part.release:
                error = ConflictError(
                    f"the run {part.checked.run_id} is unfinished, and had {earlier.first_port.name} as its first "
                    "port. Restore the order of the ports and retry it, or abandon it."
                )
                run.stop(
                    RunStoppedError(wrap(PublishError, f"{run.result.title} could not be published", error), error)
                )
                yield run.finish()
                return
    if plan.follows_log:
        yield from _in_order(run, Part(run.checked, shared))
    else:
        yield from follow(commit(run.checked), [run])


def retry(plan: Plan, options: Options, assume: Mapping[str, str]) -> Generator[Event]:
    """Write the unfinished ports of the run `options.run_id`. `assume` settles those whose outcome is unknown."""
    for earlier in as_it_was(plan):
        if (part := Part.find(earlier, safe_name(options.run_id), Shared())) and part.is_unfinished:
            raise DefinitionError(
                f"The run has the ports {choices(earlier.ports)}, in that order, not {choices(plan.ports)}."
            )
    if not plan.follows_log:
        yield from _retry_journal(plan, options, assume)
        return
    part = stored_part(plan, options.run_id, options.shared or Shared())
    refuse([*part.changes(), *assumption_problems(assume, part.in_doubt())])
    refuse(validation.wiring_problems([plan], part.checked.record.slice))
    part.checked = replace(part.checked, held=options.held)
    run = Run(part.checked, options)
    try:
        with stopping(PublishError, f"{run.result.title} could not be resumed"):
            if part.is_abandoned:
                raise PublishError("the run was abandoned or blocked. Run the product again.")
            part.assume(assume)
    except RunStoppedError as stopped:
        run.stop(stopped)
        yield run.finish()
        return
    yield from _in_order(run, part)


def stored_part(plan: Plan, run_id: str, shared: Shared) -> Part:
    """Return a run of a product whose first port is a lake. Raises `DefinitionError` unless it has one of its own."""
    if not (part := Part.find(plan, safe_name(run_id), shared)):
        raise no_such_run(plan, run_id)
    if bundle := part.checked.record.bundle:
        raise DefinitionError(f"This is a part of run {part.whole_run_id} of the bundle {bundle.id}. Name that one.")
    return part


def assumption_problems(assume: Mapping[str, str], doubtful: Collection[str]) -> Iterator[str]:
    if any(name not in doubtful or outcome not in ("published", "failed") for name, outcome in assume.items()):
        yield f"assume takes 'published' or 'failed' for a port whose outcome is unknown: {choices(doubtful)}."


def send(part: Part, options: Options, ports: Collection[str]) -> Iterator[Event]:
    """Bring some ports up to the log, and tell of one run there. The other ports stay as they are."""
    part.checked = replace(part.checked, held=[name for name in part.plan.ports if name not in ports])
    return _through_lake(Run(part.checked, options), Publication([part], part.shared, records_holds=False))


def follow(
    steps: Generator[Progress], runs: Collection[Run], before_end: Callable[[], Iterator[Event]] | None = None
) -> Iterator[Event]:
    """Yield the events of a commit. An earlier run that it writes on the way gets its own too."""
    followed = {run.result.run_id: run for run in runs}
    with contextlib.closing(steps):
        progress = next(steps, None)
        while progress:
            run_id = progress.checked.run_id
            if run_id not in followed:
                followed[run_id] = Run(progress.checked, next(iter(runs)).options)
            if progress.state == "ended" and before_end:
                yield from before_end()
                before_end = None
            try:
                event = followed[run_id].follow(progress)
            except Exception as error:
                # Such as evidence that cannot be stored. The commit stops, and ends the run with the error.
                progress = steps.throw(error)
                continue
            if event:
                yield event
            progress = next(steps, None)


def last_events(events: Iterator[Event]) -> Iterator[Event]:
    """Let an earlier run be ended on the way, which gives it its evidence. If it cannot be, it stays as it is."""
    with contextlib.suppress(DataRaftError, OSError):
        yield from (event for event in events if event.state == "finished")


def going_first(events: Iterator[Event]) -> Generator[Event, None, WaitingError | None]:
    """Yield the events of a retained run's retry. If the lake may yet take it, return why later runs must wait."""
    try:
        for event in events:
            yield event
    except (DefinitionError, PublishError):
        # It cannot be finished as the product is now.
        return None
    result = event.result
    for run in result.members.values() if isinstance(result, BundleResult) else [result]:
        lake = run.ports.get(run.plan.first_port.name)
        if run.unfinished and lake and lake.status == "failed" and not isinstance(result.error, OutOfOrderError):
            return WaitingError(f"it waits for the earlier run {result.run_id}, which failed: {lake.message}")
    return None


def _in_order(run: Run, part: Part) -> Iterator[Event]:
    """Publish a run after the retained runs that a port could not do without, and before those of the same delivery."""
    plan, own, earlier = part.plan, part.checked, []
    if not part.release and plan.id not in part.shared.has_none_retained:
        with contextlib.suppress(OSError, DataRaftError):
            earlier = Retained(plan, part.log).own_waiting()
    order = [journal.run_id for journal in earlier]
    if own.run_id in order:
        earlier = earlier[: order.index(own.run_id)]
    twins = [journal for journal in earlier if journal.record.digest == own.record.digest and not plan.merges]
    options = replace(run.options, shared=None)
    publication = Publication([part], part.shared)
    for journal in earlier:
        if journal not in twins and needs_every_delivery(plan) and not publication.waits_for:
            held = [name for name, state in journal.ports.items() if state.held]
            events = retry(plan, replace(options, run_id=journal.run_id, held=held), {})
            publication.waits_for = yield from going_first(events)
            part.shared.start_afresh()
            part.follows.append(journal.run_id)
    yield from _through_lake(run, publication, [journal.run_id for journal in twins])


def _through_lake(run: Run, publication: Publication, twins: Collection[str] = ()) -> Iterator[Event]:
    [part] = publication.parts

    def end_earlier_runs() -> Iterator[Event]:
        run_ids = publication.finished_on_the_way()
        if part.release and not publication.error and not part.checked.held:
            run_ids += twins
        for run_id in run_ids:
            options = replace(run.options, run_id=run_id, held=(), shared=part.shared)
            yield from last_events(retry(part.plan, options, {}))

    return follow(publication.steps(), [run], end_earlier_runs)


def _retry_journal(plan: Plan, options: Options, assume: Mapping[str, str]) -> Iterator[Event]:
    journal = resume.journal_of(plan, options.run_id)
    doubtful = [name for name, state in journal.ports.items() if state.in_doubt]
    refuse([*journal.changes(plan), *assumption_problems(assume, doubtful)])
    refuse(validation.wiring_problems([plan], journal.record.slice))
    run = Run(journal.without_rows(plan), options)
    try:
        with stopping(PublishError, f"{run.result.title} could not be resumed"):
            run.take(replace(resume.reopen(plan, journal, assume), held=options.held))
    except RunStoppedError as stopped:
        run.stop(stopped)
        yield run.finish()
        return
    yield from follow(commit(run.checked), [run])
