"""Finding, resuming and giving up unfinished publications."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from dataraft_core.api.bundles import bundle_plan
from dataraft_core.api.planning import Path, evidence_folder, options_for, plan_for
from dataraft_core.api.run import finish
from dataraft_core.commit import resume
from dataraft_core.commit.bundle_journal import BundleJournal
from dataraft_core.commit.store import Store
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product, safe_name
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.execution import catalogs
from dataraft_core.execution.bundle import abandon_bundle, retry_bundle
from dataraft_core.execution.evidence import FORMAT
from dataraft_core.execution.executor import retry
from dataraft_core.execution.result import BundleResult, Event, Result
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.plan import Plan, ports_key
from dataraft_core.storage.workdir import Workdir


def retry_ports(
    product: Product | Bundle,
    run: Result | str,
    *,
    evidence: Path | None = None,
    stop_on_failure: bool = True,
    execution: ExecutionConfig | None = None,
    assume: Mapping[str, str] | None = None,
    notify: Callable[[Result], object] | None = None,
    progress: Callable[[Event], object] | None = None,
) -> Result:
    """Finish a publication from its retained rows. No source is read, and no published port is written again.

    Args:
        product: The product or the bundle, with the contract, the partitioning and the order of ports that the run had.
        run: The run's result or id.
        assume: `"published"` or `"failed"` for each port whose outcome is `unknown`, once you have looked.
            A bundle's ports are named `<member>/<port>`.
        evidence, stop_on_failure, execution, notify, progress: As for `run`.

    Returns:
        The run's result, under the same run id.

    Raises:
        DefinitionError: The run's journal cannot be found, or the product has changed since.
        PublishError: A port could still not be written.
    """
    if isinstance(product, Bundle):
        bundle, run_id = _bundle_of_run(product, run, execution)
        events = retry_bundle(bundle, options_for(bundle.own, None, evidence, run_id=run_id), assume or {})
        return finish(events, stop_on_failure, notify, progress)
    plan, run_id = _plan_of_run(product, run, evidence, execution)
    journal = resume.journal_of(plan, run_id)
    if journal.record.notes.get("bypassed") == ports_key(plan.ports):
        raise DefinitionError(
            f"Run {run_id} went to {choices(state.address for state in journal.ports.values())} instead of the ports "
            f"of {product.id}. Retry it with product.replace(outputs=...), naming that place."
        )
    events = retry(plan, options_for(plan, None, evidence=evidence, run_id=run_id), assume or {})
    return finish(events, stop_on_failure, notify, progress)


def abandon(product: Product | Bundle, run: Result | str, *, execution: ExecutionConfig | None = None) -> None:
    """Give up an unfinished publication. Its rows and its pin go, and ports that have the delivery keep it.

    Args:
        product: The product.
        run: The run's result or id.
        execution: Takes the place of the product's own, to name the workdir.

    Raises:
        DefinitionError: There is no such run.
    """
    if isinstance(product, Bundle):
        abandon_bundle(*_bundle_of_run(product, run, execution))
    else:
        resume.abandon(*_plan_of_run(product, run, None, execution))


def unfinished_runs(product: Product | Bundle, *, execution: ExecutionConfig | None = None) -> list[dict[str, Any]]:
    """List the publications that are under way or waiting for a retry.

    Args:
        product: The product.
        execution: Takes the place of the product's own, to name the workdir.

    Returns:
        For each, in the order of their deliveries: its `run_id`, its `business_date`, and the status of its `ports`.
        A bundle's ports are named `<member>/<port>`.
    """
    if isinstance(product, Bundle):
        plan = bundle_plan(product, execution)
        return [_described(plan, journal) for journal in BundleJournal.unfinished(plan)]
    return [
        {
            "run_id": journal.record.notes.get("bundle", {}).get("run_id", journal.run_id),
            "business_date": journal.provenance["business_date"],
            "ports": {name: state.status for name, state in journal.ports.items()},
        }
        for journal in Store(plan_for(product, execution)).unfinished()
    ]


def has_run(product: Product | Bundle, run_id: str) -> bool:
    """Return whether a run, finished or not, is one of the product's publications."""
    if isinstance(product, Bundle):
        return BundleJournal.find(bundle_plan(product), run_id) is not None
    plan = plan_for(product)
    return bool(Store(plan).find(safe_name(run_id))) or resume.is_unsettled(plan, run_id)


def is_over(product: Product | Bundle, run_id: str) -> bool:
    """Return whether a publication has been finished or abandoned."""
    if isinstance(product, Bundle):
        return not BundleJournal.load(bundle_plan(product), run_id).is_unfinished
    journal = Store(plan_for(product)).find(run_id)
    return journal is not None and not journal.retained


def resend_catalogs(product: Product, *, execution: ExecutionConfig | None = None) -> int:
    """Send the product's catalogs the records that they missed.

    Args:
        product: The product.
        execution: Takes the place of the product's own, to name the workdir.

    Returns:
        How many records are still pending.
    """
    return catalogs.resend(plan_for(product, execution))


def _bundle_of_run(bundle: Bundle, run: Result | str, execution: ExecutionConfig | None) -> tuple[BundlePlan, str]:
    """Return the bundle's plan and the run's id. A result also tells the lake of a run that had `lake=`."""
    if not isinstance(run, Result):
        return bundle_plan(bundle, execution), safe_name(run)
    if not isinstance(run, BundleResult) or run.product != bundle.id:
        raise DefinitionError(f"Run {run.run_id} is of {run.product}, not of {bundle.id}.")
    lake = next((member.plan.first_port.raw for member in run.members.values() if member.plan.bypassed), None)
    return bundle_plan(bundle, execution, lake=lake), run.run_id


def _described(plan: BundlePlan, journal: BundleJournal) -> dict[str, Any]:
    day = journal.provenance["business_date"]
    return {"run_id": journal.run_id, "business_date": day, "ports": journal.port_statuses(plan)}


def _plan_of_run(
    product: Product, run: Result | str, evidence: Path | None, execution: ExecutionConfig | None
) -> tuple[Plan, str]:
    """Return the plan with the run's own ports and workdir, as far as its result or its evidence tells them."""
    plan, workdir = plan_for(product, execution), None
    if isinstance(run, Result):
        if run.product != product.id:
            raise DefinitionError(f"Run {run.run_id} is of {run.product}, not of {product.id}.")
        run_id, workdir = run.run_id, run.workdir
        if not plan.ports or run.plan.bypassed == ports_key(plan.ports):
            plan = replace(plan, ports=run.plan.ports, bypassed=run.plan.bypassed)
    else:
        run_id = safe_name(run)
        if (folder := evidence_folder(evidence)) and (record := folder.read_record(f"{run_id}.json", FORMAT)):
            workdir = record["workdir"]
    if workdir and not Store(plan).find(run_id):
        plan = replace(plan, workdir=Workdir(workdir))
    return plan, run_id
