"""Finding, resuming and giving up unfinished publications."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from dataraft_core.api.overrides import ports_key, with_destination
from dataraft_core.api.run import Place, config_of, finish, settings_for
from dataraft_core.api.shorthand import resolved
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product, safe_name
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.execution import announce, resume
from dataraft_core.execution.evidence import FORMAT
from dataraft_core.execution.journal import Journal, unfinished_ids
from dataraft_core.execution.result import Result
from dataraft_core.execution.settings import Event, Settings
from dataraft_core.storage.workdir import Workdir


def retry_ports(
    product: Product,
    run: Result | str,
    *,
    evidence: Place | None = None,
    stop_on_failure: bool = True,
    execution: ExecutionConfig | None = None,
    assume: Mapping[str, str] | None = None,
    notify: Callable[[Result], object] | None = None,
    progress: Callable[[Event], object] | None = None,
) -> Result:
    """Finish a publication from its retained rows. No source is read, and no published port is written again.

    `assume={"port": "published"}`, or `"failed"`, settles a port whose outcome is `unknown`.
    """
    graph, settings = _recall(product, run, evidence, execution)
    journal = Journal.load(settings.workdir, product.id, settings.run_id)
    if journal and journal.provenance.get("bypassed") == ports_key(graph):
        if not isinstance(run, Result):
            raise DefinitionError(
                f"Run {run} went to {choices(state.address for state in journal.ports.values())} instead of the ports "
                f"of {product.id}. Retry it with product.replace(outputs=...), naming that place."
            )
        graph = graph.replace(outputs=run.definition.outputs)
    return finish(resume.resume(graph, settings, assume), stop_on_failure, notify, progress)


def abandon(product: Product, run: Result | str, *, execution: ExecutionConfig | None = None) -> None:
    """Give up an unfinished publication: its retained rows and its pin go, and ports that have the delivery keep it."""
    resume.abandon(*_recall(product, run, None, execution))


def unfinished_runs(product: Product, *, execution: ExecutionConfig | None = None) -> list[dict[str, Any]]:
    """The publications that are under way or waiting for a retry, oldest first."""
    workdir = settings_for(product, execution).workdir
    journals = filter(
        None, (Journal.load(workdir, product.id, run_id) for run_id in unfinished_ids(workdir, product.id))
    )
    return [
        {
            "run_id": journal.run_id,
            "business_date": journal.provenance["business_date"],
            "ports": {name: state.status for name, state in journal.ports.items()},
        }
        for journal in sorted(journals, key=lambda journal: journal.started_at)
        if journal.retained
    ]


def resend_catalogs(product: Product, *, execution: ExecutionConfig | None = None) -> int:
    """Send the product's catalogs the records that they missed. Returns how many are still pending."""
    return announce.resend(product, settings_for(product, execution).workdir)


def _recall(
    product: Product, run: Result | str, evidence: Place | None, execution: ExecutionConfig | None
) -> tuple[Product, Settings]:
    """The run's own workdir is used if it is known, from the result or from the evidence."""
    graph = with_destination(resolved(product), None, config_of(product, execution))
    settings = settings_for(
        product, execution, evidence=evidence, run_id=safe_name(run.run_id if isinstance(run, Result) else run)
    )
    if isinstance(run, Result):
        if run.product != product.id:
            raise DefinitionError(f"Run {run.run_id} is of {run.product}, not of {product.id}.")
        graph, workdir = graph if graph.outputs else graph.replace(outputs=run.definition.outputs), run.workdir
    else:
        record = settings.evidence.read_record(f"{run}.json", FORMAT) if settings.evidence else None
        workdir = record["workdir"] if record else None
    if workdir and not Journal.load(settings.workdir, product.id, settings.run_id):
        settings = replace(settings, workdir=Workdir(workdir))
    return graph, settings
