"""What a consumer gets of an upstream product: the rows of its run, its release, or its failure."""

from dataclasses import replace
from datetime import date
from typing import Any

from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import BlockedError, DataRaftError, DefinitionError, MissingSourceError, SourceError, wrap
from dataraft_core.execution.cache import end_as_released
from dataraft_core.execution.result import Result
from dataraft_core.execution.run import Run
from dataraft_core.plan.graph import walk
from dataraft_core.plan.inputs import DerivedInput, Input, ReleaseInput, ResultInput
from dataraft_core.plan.plan import Options, Plan, ProductInput, new_run_id
from dataraft_core.plan.releases import CurrentReleases
from dataraft_core.plan.validation import needs_releases
from dataraft_core.prepare.afterwards import Afterwards, kept_partitions
from dataraft_core.prepare.reader import Reader
from dataraft_core.prepare.replacing import Replacing
from dataraft_core.prepare.stop import RunStoppedError, stopping
from dataraft_core.prepare.withdrawal import file_parts


def is_only_read(upstream: Plan, options: Options) -> bool:
    """Return whether an upstream product does not run. A member is published only with its bundle."""
    if options.upstream or not upstream.ports:
        return bool(upstream.bundle_id())
    if not upstream.keeps_releases:
        raise DefinitionError(needs_releases(upstream.id, "upstream=False"))
    if _is_given_data(upstream):
        raise DefinitionError(f"The data that is given would go to {upstream.id}, which upstream=False does not run.")
    return True


def options_upstream_of(consumer: Run) -> Options:
    """Return the options of a product that runs for another. It writes nothing if that one is sent elsewhere."""
    options = replace(
        consumer.options,
        run_id=new_run_id(),
        held=(),
        carried=(),
        replayed=None,
        verdicts={},
        rollback=None,
        bundle=None,
        dagster_run_id=None,
        shared=None,
        is_upstream=True,
    )
    if consumer.checked.plan.is_redirected:
        return replace(options, write=False, is_trial=True)
    return options


def read_release_if_withdrawn(run: Run, replacing: Replacing, reader: Reader) -> bool:
    """End an upstream product's run with its release if its source holds only what is withdrawn."""
    if not run.options.is_upstream:
        return False
    cause = replacing.wholly_withdrawn_by(run.checked.record, reader.parts)
    if not cause:
        return False
    return _read_release(run, replacing, f"its source holds what a {cause} replaced")


def read_release_if_gone(run: Run, replacing: Replacing) -> bool:
    """End an upstream product's run with its release if its delivery is gone, and no part of a new one has come."""
    plan, day = run.checked.plan, run.options.business_date
    if not (run.options.is_upstream and (origin := replacing.origin)):
        return False
    sources = list(plan.inputs.values())
    is_inbox = all(source.has_files for source in sources) or (
        len(sources) == 1 and isinstance(sources[0], ProductInput)
    )
    # What a function or a database lacks may be anything, so for those it takes a date to say which delivery is meant.
    if not is_inbox and not (day and origin.record.business_date == day):
        return False
    with stopping(SourceError, f"{run.result.title} could not read its source"):
        if replacing.has_news(file_parts([blob for source in sources for blob in source.files(run.checked.context)])):
            return False
    return _read_release(run, replacing, "its source is gone")


def _read_release(run: Run, replacing: Replacing, why: str) -> bool:
    """End a run with what is published for its business date, if anything is."""
    plan = run.checked.plan
    if _is_given_data(plan):
        return False
    with stopping(SourceError, f"{run.result.title} could not read its release"):
        release, origin = replacing.release, replacing.origin
        if not (release and origin and _is_published(plan, origin, run.options.business_date)):
            return False
        end_as_released(run, release, origin, why)
    return True


def _is_given_data(plan: Plan) -> bool:
    return any(each.is_given for each in walk([plan]))


def _is_published(plan: Plan, origin: Release, day: date | None) -> bool:
    """Return whether a release stands for a business date. A table with no partitions holds only its latest."""
    delivered = origin.record.business_date
    if day is None or delivered in (None, day):
        return True
    has_all_dates = plan.product.changes or plan.product.partition_by
    return bool(has_all_dates) and Arrivals(plan).was_delivered(plan.first_port, day)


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
