"""Taking released rows through the gate again: to check them as they stand, or to roll back to them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dataraft_core.api.bundles import bundle_plan
from dataraft_core.api.planning import Path, options_for, plan_for
from dataraft_core.api.run import finish
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.check import Check
from dataraft_core.definition.each import as_value
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.history import History
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.record import Record, Rollback
from dataraft_core.definition.release import BundleRelease, Release
from dataraft_core.definition.rule import Rule
from dataraft_core.definition.slice import Slice, labels
from dataraft_core.errors import DefinitionError, NoReleaseError, refuse
from dataraft_core.execution.bundle import execute_bundle
from dataraft_core.execution.executor import Job, execute
from dataraft_core.execution.result import Event, Result
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.inputs import ReleaseInput
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.plan.reading import with_closed_periods
from dataraft_core.plan.validation import needs_releases


def rollback(
    product: Product | Bundle,
    to: Release | BundleRelease | str,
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
        product: The product, or a bundle. Its first port must keep releases, and all of its ports must replace.
        to: The release, or its id.
        partitions: Those to roll back, which a partitioned product must name. With a period and an `Each`, a
            `(date, value)` pair in the list names one, and a date all of its values. Each period or value is a run
            of its own, and all are checked before any is published. A bundle's periods go one after another, and
            its members with no partitions are rolled back only if none is named.
        by: Who rolls back. It is stored with the new release.
        reason: Why.
        evidence, stop_on_failure, execution, progress: As for `run`, whose errors this raises too.

    Returns:
        The result of the last run.

    Raises:
        NoReleaseError: The release is not kept, or does not hold one of the partitions.
    """
    named = one_or_many(sorted(partitions) if isinstance(partitions, set) else partitions)
    if isinstance(product, Bundle):
        bundle = bundle_plan(product, execution)
        return finish(_bundle_rollback(bundle, to, named, by, reason, evidence), stop_on_failure, progress=progress)
    plan = plan_for(product, execution)
    refuse([*_release_problems(plan.id, to), *_rollback_problems(plan, named, by, reason)])
    release = to if isinstance(to, Release) else plan.first_port.release(str(to))
    why = Rollback(release.id, by, reason)
    groups: list[Any] = [list(named) or None]
    if product.period or product.each:
        groups = [[name] for given in named for name in _slices_named(plan, release, given)]
    jobs = [replayed(plan, release, group, options_for(plan, None, evidence, rollback=why)) for group in groups]
    return finish(execute(*jobs), stop_on_failure, progress=progress)


def _slices_named(plan: Plan, release: Release, given: Any) -> list[Any]:
    """Return the partitions that a date, a value or a pair of both names. A date alone names all of its values."""
    if not (plan.product.period and plan.product.each):
        return [plan.business_date(given) if plan.product.period else as_value(given)]
    if isinstance(given, tuple | list) and len(given) == 2:
        return [Slice(plan.business_date(given[0]), as_value(given[1]))]
    day, current = plan.business_date(given), plan.first_port.release()
    if since := sorted(set(current.only([day]).partitions()) - set(release.only([day]).partitions())):
        raise NoReleaseError(
            f"Release {release.id} of {plan.id} does not hold {labels(since, plan.product.period)}. Name each "
            f"{plan.product.each.column} to roll back."
        )
    return release.only([day]).partitions() or [day]


def _bundle_rollback(
    plan: BundlePlan, to: Any, partitions: Sequence[Any], by: str, reason: str, evidence: Path | None
) -> Iterator[Event]:
    bundle, lake = plan.bundle, next(iter(plan.members.values())).first_port
    if not isinstance(to, str | BundleRelease) or (isinstance(to, BundleRelease) and to.bundle != bundle.id):
        raise DefinitionError(f"to= takes a release of {bundle.id} or its id, such as result.release.")
    partitioned = [member for member in plan.members.values() if member.product.partition_by]
    if partitions and not partitioned:
        raise DefinitionError(f"{bundle.id} has no partitions.")
    for member in _rolled_back(plan, partitions) or partitioned:
        refuse(_rollback_problems(member, partitions, by, reason))
    release = to if isinstance(to, BundleRelease) else lake.bundle_release(bundle.id, to)
    groups: list[Any] = (
        [[plan.own.business_date(day)] for day in partitions] if bundle.period and partitions else [partitions]
    )
    why = Rollback(release.id, by, reason)
    runs = [
        replayed_bundle(plan, release, group, options_for(plan.own, None, evidence, rollback=why)) for group in groups
    ]
    for options, jobs in runs:
        for event in execute_bundle(plan, options, jobs):
            yield event
        if not event.result.ok:
            return


def _rolled_back(plan: BundlePlan, partitions: Sequence[Any]) -> list[Plan]:
    """Return the members that have such partitions or, if none is named, those that have none."""
    members = plan.members.values()
    if not partitions:
        return [member for member in members if not member.product.partition_by]
    return [each for each in members if (each.product.period if plan.bundle.period else each.product.partition_by)]


def replayed_bundle(
    plan: BundlePlan, release: BundleRelease, partitions: Sequence[Any], options: Options
) -> tuple[Options, dict[str, Job]]:
    """Return the options of a run whose members are their released rows, and those members' jobs."""
    jobs = {}
    for member in _rolled_back(plan, partitions):
        if (id := member.id) in release:
            own = plan.member_options(id, options)
            if options.rollback:
                own = replace(own, rollback=replace(options.rollback, to=release[id].id))
            jobs[id] = replayed(member, release[id], partitions or None, own)
    record = release.record
    day = partitions[0] if plan.bundle.period and partitions else record.business_date
    verdicts = _verdicts_as_delivered(plan.bundle.rules, [record])
    return replace(options, business_date=day, carried=record.waivers, verdicts=verdicts), jobs


def replayed(plan: Plan, release: Release, partitions: Sequence[Any] | None, options: Options) -> Job:
    """Return the plan with released rows as its input, and the options with their business date and their waivers."""
    for partition in partitions or ():
        if release.origin(partition) is None:
            shown = partition.label(plan.product.period) if isinstance(partition, Slice) else partition
            raise NoReleaseError(f"Release {release.id} of {plan.id} does not hold {shown}.")
    run = Slice()
    if partitions and (plan.product.period or plan.product.each):
        [run] = plan.change.slices(partitions)
        partitions = with_closed_periods(release, run)
    origins, contract, day = release.origins(partitions), plan.product.contract, None
    records = [origin.record for origin in origins]
    waivers = tuple(waiver for record in records for waiver in record.waivers)
    if not plan.product.period:
        day = max((record.business_date for record in records if record.business_date), default=None)
    # A table keeps the columns of earlier contracts for its old partitions. They are no part of today's delivery.
    columns = contract.columns if contract and not contract.allow_extra else None
    plan = replace(
        plan, inputs={"input": ReleaseInput(release, partitions, columns=columns)}, transform=(), rule_inputs={}
    )
    options = replace(options, verdicts=_verdicts_as_delivered(plan.product.rules, records))
    return plan, replace(
        options, business_date=run.period or day, partition=run.value, carried=waivers, replayed=release
    )


def _verdicts_as_delivered(rules: Mapping[str, Any], records: Sequence[Record]) -> dict[str, Check]:
    """Return the verdicts of the rules that read other tables or the history, which may have changed since."""
    verdicts = {}
    for name, rule in rules.items():
        if not isinstance(rule, History) and not (isinstance(rule, Rule) and (rule.inputs or rule.reads_footer)):
            continue
        found = [record.checks[name] for record in records if name in record.checks]
        if found and len(found) == len(records):
            check = max(found, key=lambda check: check.status != "passed")
            verdicts[name] = replace(check, message=f"{rule.summary}; as it was judged when the rows were delivered")
        else:
            verdicts[name] = Check(
                name, "skipped", message="is judged only when rows are delivered", action=rule.action
            )
    return verdicts


def _release_problems(product: str, to: Any) -> Iterator[str]:
    if not isinstance(to, Release | str):
        yield f"to= takes a release or its id, such as result.release, not a {type(to).__name__}."
    if isinstance(to, Release) and to.product != product:
        yield f"Release {to.id} is of {to.product}, not of {product}."


def _rollback_problems(plan: Plan, partitions: Sequence[Any], by: str, reason: str) -> Iterator[str]:
    if not plan.keeps_releases:
        yield needs_releases(plan.id, "rollback")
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
