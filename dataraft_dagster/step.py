"""One product's step: what was selected decides what the executor is asked."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dataraft_core.api.overrides import with_inputs
from dataraft_core.api.released import replayed
from dataraft_core.api.shorthand import resolved, with_parts
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.errors import DefinitionError
from dataraft_core.execution import resume
from dataraft_core.execution.executor import execute
from dataraft_core.execution.result import Result
from dataraft_dagster.releases import journal_of
from dataraft_dagster.reporter import Reporter, Reports
from dataraft_dagster.request import Request
from dataraft_dagster.runs import ancestry, refuse_unsafe_executor


def run_step(request: Request, data: Any) -> Iterator[Any]:
    report = Reporter(request)
    with request.resource.redacting(request.label.product):
        refuse_unsafe_executor(request.context.job_def.executor_def)
        result = yield from _selected(request, report, data)
        if not result.ok:
            raise report.failure(result)


def _selected(request: Request, report: Reporter, data: Any) -> Reports:
    product, settings, ports, context = request.product, request.settings, request.ports, request.context
    if request.config.dry_run:
        # It is an observation, since check results would stand beside a release that they are not about.
        *_, last = execute(_fed(request, data), replace(settings, write=False))
        report.observe(last.result, f"dry run: {last.result.status}")
        return last.result

    runs = ancestry(context.run, context.instance)
    journal = journal_of(product, runs, settings.workdir)
    if ports and journal and set(ports) <= journal.ports.keys():
        return (yield from report.publication(resume.resume(product, replace(settings, run_id=journal.run_id))))
    if request.primary in ports:
        return (yield from report.publication(execute(_fed(request, data), settings)))

    if request.config.data and not context.run.parent_run_id:
        raise DefinitionError(
            f"Without the first port of {product.id}, this run would use the current release and not the file in "
            "`data`. Select that port too, or set `dry_run` to check the file."
        )
    result = yield from _rechecked(request, report)
    if ports and result.ok:
        return (yield from report.publication(resume.forward(product, _release(request), settings)))
    return result


def _rechecked(request: Request, report: Reporter) -> Reports:
    """The selected checks, on what is already published."""
    product, settings, day = request.product, request.settings, request.settings.business_date
    result = Result(product, settings.run_id, day, status="completed")
    if request.wants_gate_checks:
        graph, settings = replayed(product, _release(request), [day] if product.daily else None, settings)
        *_, last = execute(_with_published(request, graph), replace(settings, write=False))
        result = last.result
        if result.checks:
            yield from report.gate(result)
    yield from report.standing(product.outputs.keys() - request.ports)
    return result


def _release(request: Request) -> Release:
    return request.resource.release(request.context, request.product)


def _fed(request: Request, data: Any) -> Product:
    """The product with its input: the run config's file, else the body's data, else the sensor's file."""
    data = request.config.data or (request.sensed_file if data is None else data)
    return with_inputs(_with_published(request, request.product), data, None)


def _with_published(request: Request, product: Product) -> Product:
    """The product with its upstream products replaced by what they have published, since no step reruns another."""

    def published(_: str | None, part: Any) -> Any:
        return request.resource.published(request.context, part) if isinstance(part, Product) else part

    return resolved(with_parts(product, published))
