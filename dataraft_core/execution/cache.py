"""Recognising a delivery that the first port already holds."""

from dataclasses import replace

from dataraft_core.commit.receipts import Receipt
from dataraft_core.commit.stored_runs import unfinished_publications
from dataraft_core.definition import sql
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.definition.rule import Rule
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.execution.rejects import find_rejects
from dataraft_core.execution.run import Run
from dataraft_core.plan.describe import describe
from dataraft_core.plan.plan import Plan


def reuse(run: Run) -> bool:
    """Note the run's cache key and, with `cache=True`, end it as `cached` if the current release has the same."""
    plan, record = run.checked.plan, run.checked.record
    if not (key := _cache_key(plan, record)):
        return False
    run.take(replace(run.checked, record=replace(record, cache_key=key)))
    if not run.options.cache or not (release := plan.first_port.current_release()):
        return False
    origin = plan.origin(release, record.slice)
    if not origin or origin.record.cache_key != key:
        return False
    if unfinished_publications(plan):
        # Its retry would otherwise put an older delivery in this one's place.
        return False
    end_as_released(run, release, origin)
    return True


def end_as_released(run: Run, release: Release, origin: Release, why: str = "") -> None:
    """End a run as `cached`, with the rows of the current release that `origin` delivered. Its receipt says `why`."""
    plan = run.checked.plan
    port = plan.first_port.name
    receipt = Receipt(
        port, "published", origin.published_at, address=release.uri, details={"release": origin.id}, message=why
    )
    run.is_stand_in = bool(why)
    run.update(
        status="cached",
        record=replace(origin.record, business_date=run.checked.record.business_date),
        release=release,
        ports=FrozenDict({port: receipt}),
        reject_file=find_rejects(plan, origin.run_id),
        delivery=Delivery.of(release.delivery(origin.record.partitions)),
    )


def _cache_key(plan: Plan, record: Record) -> str | None:
    """Return a hash of all that decides what a run publishes, or None if that cannot be known."""
    product = plan.product
    if product.changes or not (product.code_version and plan.keeps_releases and len(plan.ports) == 1):
        return None
    queries = [sql.query(step) for step in plan.transform if isinstance(step, str)]
    queries += [rule.sql for rule in product.rules.values() if isinstance(rule, Rule) and rule.sql]
    references = [record.inputs[f"reference:{name}"].get("release") for name in plan.references]
    if None in references or any(query.volatile for query in queries):
        return None
    code = [describe(part, redact=lambda said: said) for part in (*plan.transform, *product.rules.values())]
    promises = (list(product.rules), record.contract, record.partition_by, record.code_version)
    return digest_of(record.digest, references, code, promises)
