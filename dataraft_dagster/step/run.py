"""One product's step: what was selected decides what the executor is asked, for one slice or for each."""

import functools
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

from dataraft_core import DefinitionError, MissingSourceError, Result
from dataraft_core.api.orchestration import Backfill, Slice
from dataraft_dagster import internals
from dataraft_dagster.step.advice import RangeFailure
from dataraft_dagster.step.ancestry import claim_resume
from dataraft_dagster.step.config import ProductConfig
from dataraft_dagster.step.failures import redacting, refuse_unsafe_executor
from dataraft_dagster.step.reporter import Reporter, Reports
from dataraft_dagster.step.request import Request, Step

Work = Callable[[Reporter], Reports]
"""Runs one slice, and reports on it."""


def run_step(step: Step, data: Any) -> Iterator[Any]:
    with redacting(step.product.id, step.hosted.execution.workdir, step.show_values):
        refuse_unsafe_executor(step.context.job_def.executor_def)
        if _given_file(step):
            data = _given_file(step)
        elif data is None:
            data = step.sensed_file
        work = functools.partial(_selected, data=data)
        if step.is_range:
            written = yield from run_range(step, work)
            yield from (internals.silent_output(step.keys[port]) for port in written)
        else:
            yield from run_one(step, step.only_slice(), work)


def run_one(step: Step, run: Slice, work: Work) -> Iterator[Any]:
    report = Reporter(Request(step, run))
    result = None
    try:
        result = yield from work(report)
    finally:
        if not (result and result.ok) or step.config.dry_run or report.has_unreported_checks:
            internals.unplan_checks(step.context)
    if result and report.fails(result):
        failure = report.failure(result)
        if step.selected_ports and report.materialized.issuperset(step.selected_ports):
            _mark_unfinished(step)
        if not failure.allow_retries:
            internals.forbid_run_retries(step.context)
        raise failure


def run_range(step: Step, work: Work) -> Generator[Any, None, list[str]]:
    """Run each slice by itself, and return the ports that all have written.

    The step fails at the end, and Dagster then shows the unpublished ones in red.
    """
    backfill, failed = Backfill(step.slices()), RangeFailure(step)
    written = set(step.selected_ports)

    def one(run: Slice) -> Generator[Any]:
        report = Reporter(Request(step, run, backfill))
        try:
            result = yield from work(report)
        except MissingSourceError as error:
            # Only checks or later ports were selected, and the period has no release.
            backfill.statuses[run] = "missing"
            failed.add(run, str(error), can_retry=True)
        else:
            backfill.note(run, result)
            if result and report.fails(result):
                failure = report.failure(result)
                failed.add(run, str(failure.description), failure.allow_retries)
        written.intersection_update(report.materialized)
        count = f"{len(backfill.statuses):,} of {len(backfill.slices):,}"
        step.context.log.info(f"{count}, {run.label(step.product.dated_by)}: {backfill.statuses[run]}")

    try:
        yield from backfill.run(one)
    finally:
        # Also if the run is terminated.
        internals.unplan_checks(step.context)
    if failed.slices:
        if step.selected_ports:
            _mark_unfinished(step)
        if not failed.can_retry:
            internals.forbid_run_retries(step.context)
        raise failed.failure(backfill)
    step.context.log.info(backfill.summary())
    return [port for port in step.selected_ports if port in written]


def _mark_unfinished(step: Step) -> None:
    claim_resume(step.context.run, step.context.instance)
    internals.mark_unfinished(step.context, step.keys[step.selected_ports[0]])


def _given_file(step: Step) -> str | None:
    return step.config.data if isinstance(step.config, ProductConfig) else None


def _selected(report: Reporter, data: Any) -> Reports:
    request, step = report.request, report.step
    hosted, options, ports = step.hosted, request.options, step.selected_ports
    if isinstance(data, str) and data == step.sensed_file:
        options = replace(options, has_arrived=True)
    if step.config.dry_run:
        # It is an observation, since its check results would stand beside a release that they are not about.
        *_, last = hosted.deliver(replace(options, write=False), step.published, data)
        report.observe(last.result, f"dry run: {last.result.status}")
        return last.result

    if ports:
        run_id, begun = step.earlier.run_to_continue(hosted, request.slice_of_range)
        if begun and set(ports) <= begun.ports.keys():
            return (yield from report.publication(hosted.resume(replace(options, run_id=run_id)), run_id))
        if step.first_port in ports:
            # A run that had only some of today's ports is over for the others.
            options = options if begun else replace(options, run_id=run_id)
            return (yield from report.publication(hosted.deliver(options, step.published, data), options.run_id))
    if _given_file(step) and not step.context.run.parent_run_id:
        raise DefinitionError(
            f"Without the first port of {step.product.id}, this run would use the current release and not the file "
            "in `data`. Select that port too, or set `dry_run` to check the file."
        )
    return (yield from _from_release(report))


def _from_release(report: Reporter) -> Reports:
    """Run the selected checks on what is already published, and then send that to the selected ports."""
    step, options = report.step, report.request.options
    hosted, ports = step.hosted, [port for port in step.selected_ports if port not in options.held]
    release = functools.partial(step.release_of, step.product)
    result: Result | None = None
    if step.wants_gate_checks:
        result = hosted.recheck(release(), options, step.published)
        if result.checks:
            yield from report.gate(result)
    yield from report.standing(hosted.plan.ports.keys() - ports)
    if not ports or (result and not result.ok):
        return result
    run_id, events = hosted.send_on(ports, options, release)
    return (yield from report.publication(events, run_id, forwarding=True))
