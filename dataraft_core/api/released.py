"""Taking released rows through the gate again: to check them as they stand, or to roll back to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from dataraft_core.api.planning import Path, options_for, plan_for
from dataraft_core.api.run import finish
from dataraft_core.definition.check import Check
from dataraft_core.definition.dates import as_business_date
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.definition.rule import Rule
from dataraft_core.errors import NoReleaseError, refuse
from dataraft_core.execution.executor import Job, execute
from dataraft_core.execution.result import Event, Result
from dataraft_core.plan.inputs import ReleaseInput
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.plan.validation import needs_releases


def rollback(
    product: Product,
    to: Release | str,
    *,
    partitions: Any = None,
    by: str,
    reason: str,
    evidence: Path | None = None,
    stop_on_failure: bool = True,
    execution: ExecutionConfig | None = None,
    progress: Callable[[Event], object] | None = None,
) -> Result:
    """Publish an earlier release's rows as a new release, through the gate and every port.

    Args:
        product: The product. Its first port must keep releases, and all of its ports must replace.
        to: The release, or its id.
        partitions: Those to roll back, which a partitioned product must name. Each period is a run
            of its own, and all are checked before any is published.
        by: Who rolls back. It is stored with the new release.
        reason: Why.
        evidence, stop_on_failure, execution, progress: As for `run`, whose errors this raises too.

    Returns:
        The result of the last run.

    Raises:
        NoReleaseError: The release is not kept, or does not hold one of the partitions.
    """
    plan, named = (
        plan_for(product, execution),
        one_or_many(sorted(partitions) if isinstance(partitions, set) else partitions),
    )
    refuse(_rollback_problems(plan, to, named, by, reason))
    release = to if isinstance(to, Release) else plan.first_port.release(to)
    notes = {"rollback": {"to": release.id, "by": by, "reason": reason}}
    groups: list[Any] = [[plan.business_date(day)] for day in named] if product.period else [list(named) or None]
    jobs = [replayed(plan, release, group, options_for(plan, None, evidence, notes=notes)) for group in groups]
    return finish(execute(*jobs), stop_on_failure, progress=progress)


def replayed(plan: Plan, release: Release, partitions: Sequence[Any] | None, options: Options) -> Job:
    """Return the plan with released rows as its input, and the options with their business date and their waivers."""
    for partition in partitions or ():
        if release.origin(partition) is None:
            raise NoReleaseError(f"Release {release.id} of {plan.id} does not hold {partition}.")
    origins, contract, day = release.origins(partitions), plan.product.contract, None
    waivers = tuple(waiver for origin in origins for waiver in origin.provenance["waivers"])
    recorded = max((origin.provenance["business_date"] or "" for origin in origins), default="")
    if recorded and (partitions or not plan.product.period):
        day = as_business_date(recorded)
    # A table keeps the columns of earlier contracts for its old partitions. They are no part of today's delivery.
    columns = contract.columns if contract and not contract.allow_extra else None
    plan = replace(
        plan, inputs={"input": ReleaseInput(release, partitions, columns=columns)}, transform=(), rule_inputs={}
    )
    options = replace(options, verdicts=_verdicts_as_delivered(plan.product, origins))
    return plan, replace(options, business_date=day, carried=waivers, replayed=release)


def _verdicts_as_delivered(product: Product, origins: Sequence[Release]) -> dict[str, Check]:
    """Return the verdicts of the rules that read other tables. Those came with the rows, and may have changed since."""
    verdicts, records = {}, [Record.of(origin.provenance) for origin in origins]
    for name, rule in product.rules.items():
        if not isinstance(rule, Rule) or not (rule.inputs or rule.reads_footer):
            continue
        found = [record.checks[name] for record in records if name in record.checks]
        if found and len(found) == len(records):
            check = max(found, key=lambda check: check.status != "passed")
            verdicts[name] = replace(check, message=f"{rule.summary}; as it was judged when the rows were delivered")
        else:
            verdicts[name] = Check(
                name, "skipped", message="needs tables that came with the delivery", action=rule.action
            )
    return verdicts


def _rollback_problems(plan: Plan, to: Any, partitions: Sequence[Any], by: str, reason: str) -> Iterator[str]:
    if not plan.keeps_releases:
        yield needs_releases(plan.id, "rollback")
    if not isinstance(to, Release | str):
        yield f"to= takes a release or its id, such as result.release, not a {type(to).__name__}."
    if isinstance(to, Release) and to.product != plan.id:
        yield f"Release {to.id} is of {to.product}, not of {plan.id}."
    if partitions and not plan.product.partition_by:
        yield f"{plan.id} has no partitions."
    if plan.product.partition_by and not partitions:
        yield f"{plan.id} is partitioned, so name the partitions to roll back."
    for name, port in plan.ports.items():
        if port.mode != "replace" and not port.takes_changes:
            yield (
                f"The port {name} adds rows instead of replacing them, so a rollback could not take any back. "
                "A target of your own that does replace them says so with Capabilities(idempotent=True)."
            )
    if not all(isinstance(text, str) and text.strip() for text in (by, reason)):
        yield "A rollback needs by= and reason=."
