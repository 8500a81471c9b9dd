"""Finding, resuming and giving up unfinished publications."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from dataraft_core.api.bundles import bundle_plan
from dataraft_core.api.planning import Path, config_of, evidence_folder, options_for, plan_for
from dataraft_core.api.run import finish
from dataraft_core.commit.attempts import Attempts
from dataraft_core.commit.journaled import resume
from dataraft_core.commit.shared import Shared
from dataraft_core.commit.stored_runs import (
    StoredRun,
    stored_bundle_run,
    stored_run,
    unfinished_bundle_runs,
    unfinished_publications,
)
from dataraft_core.commit.unfinished import abandon as abandon_part
from dataraft_core.commit.unfinished import as_it_was
from dataraft_core.definition.address import scrub
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product, safe_name
from dataraft_core.errors import DefinitionError
from dataraft_core.execution import catalogs
from dataraft_core.execution.bundle import abandon_bundle, retry_bundle
from dataraft_core.execution.evidence import FORMAT
from dataraft_core.execution.publishing import retry, stored_part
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
    """Finish a publication from its checked rows. No source is read, and no published port is written again.

    Args:
        product: The product or the bundle, with the contract, the partitioning and the order of ports that the run had.
        run: The run's result or id.
        assume: `"published"` or `"failed"` for each port whose outcome is `unknown`, once you have looked.
            A bundle's ports are named `<member>/<port>`.
        evidence, stop_on_failure, execution, notify, progress: As for `run`.

    Returns:
        The run's result, under the same run id.

    Raises:
        DefinitionError: The run cannot be found, or the product has changed since.
        PublishError: A port could still not be written.
    """
    if isinstance(product, Bundle):
        bundle, run_id = _bundle_of_run(product, run, execution)
        events = retry_bundle(bundle, options_for(bundle.own, None, evidence, run_id=run_id), assume or {})
        return finish(events, stop_on_failure, notify, progress)
    plan, run_id = _plan_of_run(product, run, evidence, execution)
    events = retry(plan, options_for(plan, None, evidence=evidence, run_id=run_id), assume or {})
    return finish(events, stop_on_failure, notify, progress)


def abandon(product: Product | Bundle, run: Result | str, *, execution: ExecutionConfig | None = None) -> None:
    """Give up an unfinished publication. Ports that have the delivery keep it, and the others will not get it.

    A run that was blocked or failed can be given up too, so that `status` no longer waits for its correction.

    Args:
        product: The product.
        run: The run's result or id.
        execution: Takes the place of the product's own, to name the workdir.

    Raises:
        DefinitionError: There is no such run.
    """
    if _abandon_attempt(product, run.run_id if isinstance(run, Result) else run, execution):
        return
    if isinstance(product, Bundle):
        abandon_bundle(*_bundle_of_run(product, run, execution))
        return
    plan, run_id = _plan_of_run(product, run, None, execution)
    plan = next((earlier for earlier in as_it_was(plan) if stored_run(earlier, run_id)), plan)
    if plan.follows_log:
        abandon_part(stored_part(plan, run_id, Shared()))
    else:
        resume.abandon(plan, run_id)


def unfinished_runs(product: Product | Bundle, *, execution: ExecutionConfig | None = None) -> list[dict[str, Any]]:
    """List the publications that are under way or waiting for a retry.

    Args:
        product: The product.
        execution: Takes the place of the product's own, to name the workdir.

    Returns:
        For each, in the order of their deliveries: its `run_id`, its `business_date`, and the status of its `ports`.
        With an `Each`, also its `partition`. A bundle's ports are named `<member>/<port>`.
    """
    if isinstance(product, Bundle):
        runs = unfinished_bundle_runs(bundle_plan(product, execution))
    else:
        runs = unfinished_publications(plan_for(product, execution), asking=True)
    return [
        {"run_id": run.run_id, "business_date": scrub(run.record.business_date), "ports": dict(run.ports)}
        | ({"partition": run.record.partition} if run.record.partition else {})
        for run in runs
    ]


def has_failed_attempt(product: Product | Bundle, run_id: str) -> bool:
    """Return whether a run is the last of its slice, and was blocked or failed before its first port."""
    with contextlib.suppress(OSError):
        attempts = _attempts(product, None)
        return attempts is not None and attempts.find(run_id) is not None
    return False


def _abandon_attempt(product: Product | Bundle, run_id: str, execution: ExecutionConfig | None) -> bool:
    with contextlib.suppress(OSError):
        attempts = _attempts(product, execution)
        return attempts is not None and attempts.abandon(run_id)
    return False


def _attempts(product: Product | Bundle, execution: ExecutionConfig | None) -> Attempts | None:
    if isinstance(product, Bundle):
        config = config_of(product.as_product, execution)
        plan = plan_for(product.lead, config)
    else:
        plan = plan_for(product, execution)
    return Attempts.of(plan, product.id) if plan.ports else None


def has_run(product: Product | Bundle, run_id: str) -> bool:
    """Return whether a run, finished or not, is one of the product's publications."""
    if _stored(product, run_id):
        return True
    return not isinstance(product, Bundle) and resume.is_unsettled(plan_for(product), run_id)


def is_over(product: Product | Bundle, run_id: str) -> bool:
    """Return whether a publication has been finished or abandoned."""
    found = _stored(product, run_id)
    is_listed = any(run["run_id"] == run_id for run in unfinished_runs(product))
    return found is not None and not found.unfinished and not is_listed


def _stored(product: Product | Bundle, run_id: str) -> StoredRun | None:
    if isinstance(product, Bundle):
        return stored_bundle_run(bundle_plan(product), safe_name(run_id))
    plan = plan_for(product)
    return next(filter(None, (stored_run(each, safe_name(run_id)) for each in (plan, *as_it_was(plan)))), None)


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
    if workdir and not stored_run(plan, run_id):
        plan = replace(plan, workdir=Workdir(workdir))
    return plan, run_id
