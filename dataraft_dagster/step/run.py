"""One product's step: what was selected decides what the executor is asked."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dataraft_core import DefinitionError, Result
from dataraft_dagster.step.ancestry import bound_release, run_to_continue
from dataraft_dagster.step.failures import redacting, refuse_unsafe_executor
from dataraft_dagster.step.reporter import Reporter, Reports
from dataraft_dagster.step.request import Request


def run_step(request: Request, data: Any) -> Iterator[Any]:
    report = Reporter(request)
    with redacting(request.product.id, request.hosted.execution.workdir, request.show_values):
        refuse_unsafe_executor(request.context.job_def.executor_def)
        if request.config.data:
            data = request.config.data
        elif data is None:
            data = request.sensed_file
        result = yield from _selected(request, report, data)
        if result and not result.ok:
            raise report.failure(result)


def _selected(request: Request, report: Reporter, data: Any) -> Reports:
    hosted, options, ports, context = request.hosted, request.options, request.selected_ports, request.context
    if request.config.dry_run:
        # It is an observation, since check results would stand beside a release that they are not about.
        *_, last = hosted.deliver(replace(options, write=False), request.published, data)
        report.observe(last.result, f"dry run: {last.result.status}")
        return last.result

    if ports:
        run_id, begun = run_to_continue(hosted, context.run, context.instance)
        if begun and set(ports) <= begun.ports.keys():
            return (yield from report.publication(hosted.resume(replace(options, run_id=run_id)), run_id))
        if request.first_port in ports:
            # A run of format 1 may have had only some of the ports, and is over for the others.
            options = options if begun else replace(options, run_id=run_id)
            return (yield from report.publication(hosted.deliver(options, request.published, data), options.run_id))
    if request.config.data and not context.run.parent_run_id:
        raise DefinitionError(
            f"Without the first port of {request.product.id}, this run would use the current release and not the file "
            "in `data`. Select that port too, or set `dry_run` to check the file."
        )
    return (yield from _from_release(request, report))


def _from_release(request: Request, report: Reporter) -> Reports:
    """Run the selected checks on what is already published, and then send that to the selected ports."""
    hosted, options, context = request.hosted, request.options, request.context
    ports = [port for port in request.selected_ports if port not in options.held]
    release = functools.partial(bound_release, hosted, context.run, context.instance)
    result: Result | None = None
    if request.wants_gate_checks:
        result = hosted.recheck(release(), options, request.published)
        if result.checks:
            yield from report.gate(result)
    yield from report.standing(hosted.plan.ports.keys() - ports)
    if not ports or (result and not result.ok):
        return result
    run_id, events = hosted.send_on(ports, options, release)
    return (yield from report.publication(events, run_id, forwarding=True))
