"""Bringing ports up to their lakes, and derived products up to their inputs."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from datetime import date

from dataraft_core.api.bundles import bundle_plan
from dataraft_core.api.owed_erasures import finish_at_ports, finish_in_lake
from dataraft_core.api.planning import Path, options_for, plan_for
from dataraft_core.api.run import finish
from dataraft_core.api.state.rebuild import Rebuilding
from dataraft_core.api.state.survey import Survey
from dataraft_core.commit import unfinished as runs
from dataraft_core.commit.bundle import BundleRunRecord
from dataraft_core.commit.part import Part
from dataraft_core.commit.shared import Shared
from dataraft_core.definition import sla
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.slice import WHOLE
from dataraft_core.errors import DefinitionError, PublishError, choices, member_alone, refuse
from dataraft_core.execution.bundle import retry_bundle
from dataraft_core.execution.publishing import send
from dataraft_core.execution.result import Event, Result
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.plan.validation import wiring_problems


def sync(
    products: Product | Bundle | Sequence[Product | Bundle],
    *,
    port: str | None = None,
    business_date: date | str | None = None,
    partition: str | None = None,
    reset: bool = False,
    evidence: Path | None = None,
    stop_on_failure: bool = True,
    execution: ExecutionConfig | None = None,
    progress: Callable[[Event], object] | None = None,
) -> list[Result]:
    """Send ports what they have missed or lost, and rebuild the stale slices, each through its gate.

    What only a person may rebuild is left, with a warning that names the command.

    Args:
        products: Products or bundles. Stale ones upstream of them are rebuilt too.
        port: The only port to write. Nothing is rebuilt then.
        business_date: With `port`, also sends it this date as the lake has it, even if the port is not owed it.
        partition: The same for one value of an `Each`.
        reset: With `port`, loads it anew from the current release, in place of all that it has.
        evidence, stop_on_failure, execution, progress: As for `run`.

    Returns:
        A result for each product or bundle that had a port behind, and for each slice that was rebuilt. With nothing
        to do, nothing is written.

    Raises:
        DefinitionError: There is no such port after a lake.
        PublishError: A port could not be written. This, or a rebuild's error, is raised after all else is done.
    """
    failures: list[str] = []
    asked = (products, port, business_date, partition, reset, evidence, execution, progress)
    results = list(sync_ports(*asked, not_erased=failures.append))
    if not port:
        rebuilding = Rebuilding(Survey(products, execution), evidence, progress or (lambda _: None))
        results += rebuilding.results()
        for finding in rebuilding.left_over():
            warnings.warn(f"{finding.sentence} Run: {finding.action}", stacklevel=2)
    for result in results if stop_on_failure else ():
        result.raise_for_status()
    if failures and stop_on_failure:
        raise PublishError("\n".join(failures))
    for failure in failures:
        warnings.warn(failure, stacklevel=2)
    return results


def sync_ports(
    products: Product | Bundle | Sequence[Product | Bundle],
    port: str | None = None,
    business_date: date | str | None = None,
    partition: str | None = None,
    reset: bool = False,
    evidence: Path | None = None,
    execution: ExecutionConfig | None = None,
    progress: Callable[[Event], object] | None = None,
    *,
    not_erased: Callable[[str], object],
) -> Iterator[Result]:
    """Yield a result for each product or bundle that has a port behind, once that has had its turn.

    The ports then lose the rows that have been erased. `not_erased` is given a sentence for each where that fails.
    """
    if (business_date or partition or reset) and not port:
        raise DefinitionError("A date, or a reset, is asked for one port. Name it.")
    if (business_date or partition) and reset:
        raise DefinitionError("A reset loads every date. Give it no business date.")
    for subject in one_or_many(products):
        plan = bundle_plan(subject, execution) if isinstance(subject, Bundle) else plan_for(subject, execution)
        own, members = (plan.own, list(plan.members.values())) if isinstance(plan, BundlePlan) else (plan, [plan])
        for member in members:
            finish_in_lake(member)
        known = {each.name for member in members if member.follows_log for each in member.later_ports}
        if port and port not in known:
            raise DefinitionError(f"{subject.id} has no port {port!r} after a lake. It has: {choices(sorted(known))}.")
        if not known and not isinstance(plan, BundlePlan):
            continue
        refuse(wiring_problems(members))
        options = options_for(own, business_date, evidence, partition, shared=Shared())
        if isinstance(plan, BundlePlan):
            events = _of_bundle(plan, options, port, reset)
        else:
            events = _of_product(plan, options, port, reset)
        if events:
            yield finish(events, stop_on_failure=False, progress=progress)
        for member in members:
            for failure in finish_at_ports(member):
                not_erased(failure)


def _of_product(plan: Plan, options: Options, port: str | None, reset: bool) -> Iterator[Event] | None:
    if bundle := plan.bundle_id():
        raise DefinitionError(member_alone(plan.id, bundle))
    if not (part := _last_owed(plan, options, port, reset)):
        return None
    return send(part, replace(options, run_id=part.checked.run_id), [port] if port else list(plan.ports))


def _of_bundle(plan: BundlePlan, options: Options, port: str | None, reset: bool) -> Iterator[Event] | None:
    """Sync all members as one run, which releases nothing. It writes all of their ports, since some commit as one."""
    with plan.home.log.locked():
        plan.home.take_back([options.shared.log(member) for member in plan.members.values()])
        members = [member for member in plan.members.values() if port is None or port in member.ports]
        owed = {member.id: part for member in members if (part := _last_owed(member, options, port, reset))}
        manifest = plan.home.log.current()
        if not (owed and manifest):
            return None
        kept = {id: part.release.run_id for id, part in owed.items() if part.release}
        provenance = plan.home.release_of(manifest).record.provenance()
        record = BundleRunRecord(options.run_id, sla.now().isoformat(), list(plan.members), [], {}, provenance, kept)
        plan.home.log.close_run(asdict(record))
    return retry_bundle(plan, options, {})


def _last_owed(plan: Plan, options: Options, port: str | None, reset: bool) -> Part | None:
    """Put a request on record, if there is one. Returns the last run that a port is owed and not held back from."""
    shared = options.shared
    if port and reset:
        return runs.reset(plan, shared, [port])
    if port and options.slice != WHOLE:
        return runs.request(plan, shared, plan.first_port.release(), options.slice, [port])
    parts = runs.unfinished(plan, shared, asking=True)
    owed = [part for part in parts if any(port in (None, name) for name in part.ports_that_are("requested"))]
    # What the targets have said is not in the stored marks yet.
    shared.start_afresh()
    return owed[-1] if owed else None
