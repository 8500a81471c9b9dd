"""What a consumer gets of an upstream product: the rows of its run, its release, or its failure."""

from dataclasses import replace
from typing import Any

from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import BlockedError, DataRaftError, MissingSourceError, SourceError, wrap
from dataraft_core.execution.result import Result
from dataraft_core.plan.inputs import DerivedInput, Input, ReleaseInput, ResultInput
from dataraft_core.plan.plan import Plan, ProductInput
from dataraft_core.plan.releases import CurrentReleases
from dataraft_core.prepare.afterwards import Afterwards, kept_partitions
from dataraft_core.prepare.reader import Reader
from dataraft_core.prepare.stop import RunStoppedError


def result_input(upstream: Result, whole: bool) -> Input:
    """Return an upstream run's delivery or, with `whole`, all partitions with that delivery among them."""
    if upstream.definition.changes and upstream.release:
        return ReleaseInput(upstream.release)
    if not (whole and upstream.definition.partition_by and upstream.plan.keeps_releases):
        return ResultInput(upstream)
    if upstream.release:
        return ReleaseInput(upstream.release)
    return DerivedInput(lambda _: _as_if_published(upstream), upstream.describe_as_input())


def published_input(source: Input, reader: Reader, releases: CurrentReleases) -> Input | None:
    """Return what a referenced product's first port holds now, if it can be read and holds anything."""
    if not isinstance(source, ProductInput) or not source.plan.ports:
        return None
    plan, port = source.plan, source.plan.first_port
    if plan.keeps_releases:
        release = releases.or_none(port)
        return ReleaseInput(release) if release else None
    if not port.has("read"):
        return None
    context = replace(reader.context, product=plan.id, contract=plan.product.contract)
    try:
        rows = reader.engine.take_in(port.as_source().read(context), context.scratch)
    except (MissingSourceError, FileNotFoundError):
        return None
    return DerivedInput(lambda _: rows, describe_first_port(plan, context))


def describe_first_port(plan: Plan, context: Context) -> dict[str, Any]:
    """Describe a product's first port, read as an input."""
    return plan.first_port.describe() | {"product": plan.id, "address": plan.first_port.place(context).address}


def failed_like(consumer: Result, upstream: Result, failure: DataRaftError) -> RunStoppedError:
    """Return the stop that gives a consumer the status of its upstream run."""
    kind = BlockedError if upstream.status == "blocked" else SourceError
    cause = None if upstream.error is failure else upstream.error
    return RunStoppedError(wrap(kind, f"{consumer.title} needs {upstream.product}", failure), cause, upstream.status)


def _as_if_published(result: Result) -> Delivery:
    """Return the whole table that a partitioned product would hold after a run that wrote nothing."""
    plan, new = result.plan, result.checked()
    context = plan.context(business_date=result.business_date)
    return Afterwards(kept_partitions(plan, context, new, plan.first_port.current_release()), new).table
