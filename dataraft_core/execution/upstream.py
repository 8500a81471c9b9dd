"""What a consumer gets of an upstream product: the rows of its run, its release, or its failure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.partitions import only_partitions
from dataraft_core.errors import BlockedError, DataRaftError, DefinitionError, MissingSourceError, SourceError, wrap
from dataraft_core.execution.cache import end_as_released
from dataraft_core.execution.result import Result
from dataraft_core.execution.run import Run
from dataraft_core.plan.graph import walk
from dataraft_core.plan.inputs import DerivedInput, PlannedInput, ReleaseInput, ResultInput
from dataraft_core.plan.plan import Options, Plan, ProductInput, new_run_id
from dataraft_core.plan.reading import Held, Reading
from dataraft_core.plan.releases import CurrentReleases
from dataraft_core.plan.validation import needs_releases
from dataraft_core.prepare.afterwards import Afterwards, kept_partitions
from dataraft_core.prepare.reader import Reader
from dataraft_core.prepare.replacing import Replacing
from dataraft_core.prepare.stop import RunStoppedError, stopping
from dataraft_core.prepare.window import has_window, partitions_of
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


def options_upstream_of(consumer: Run, upstream: Plan) -> Options:
    """Return the options of a product that runs for another. It writes nothing if that one is sent elsewhere."""
    options = replace(
        consumer.options,
        partition=consumer.options.partition if upstream.product.each else None,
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
        if not (release and origin and _is_published(plan, origin, run.options.slice)):
            return False
        end_as_released(run, release, origin, why)
    return True


def _is_given_data(plan: Plan) -> bool:
    return any(each.is_given for each in walk([plan]))


def _is_published(plan: Plan, origin: Release, run: Slice) -> bool:
    """Return whether a release stands for a business date. A table with no partitions holds only its latest."""
    delivered = origin.record.business_date
    if run.period is None or delivered in (None, run.period):
        return True
    has_all_dates = plan.product.changes or plan.product.partition_by
    return bool(has_all_dates) and Arrivals(plan).was_delivered(plan.first_port, run)


@dataclass(frozen=True, eq=False)
class UpstreamInput(PlannedInput):
    """A product that has run for its consumer. Its rows may be more or less than that one reads."""

    result: Result
    reading: Reading | None
    """None for a result that the user gave as an input."""

    def resolved(self, context: Context) -> PlannedInput:
        result, reading, product = self.result, self.reading, self.result.definition
        if product.changes and result.release:
            return ReleaseInput(result.release)
        if not (reading and product.partition_by):
            return ResultInput(result)
        if reading.by_date and product.period:
            return self._periods(reading, context)
        if not result.plan.keeps_releases or (product.each and not product.period):
            return ResultInput(result)
        if result.release:
            return ReleaseInput(result.release, reading=reading).resolved(context)
        return DerivedInput(lambda _: _as_if_published(result, None), result.describe_as_input())

    def _periods(self, reading: Reading, context: Context) -> PlannedInput:
        result, plan = self.result, self.result.plan
        if not (context.period and context.business_date):
            return ResultInput(result)
        is_one_period = not reading.lookback and len(context.period.window(context.business_date)) == 1
        if is_one_period and not has_window(plan, result.record):
            return ResultInput(result)
        if result.release:
            return ReleaseInput(result.release, reading=reading).resolved(context)
        new = partitions_of(plan, result.record, result.checked()) or ()
        release = plan.first_port.current_release() if plan.ports else None

        def holds(name: Any) -> bool:
            return name in new or bool(release and release.holds(name))

        held = Held(plan.id, plan.product.period, plan.product.each, holds, release.first_periods if release else dict)
        wanted, _ = reading.chosen(held, context)
        return DerivedInput(lambda _: _as_if_published(result, wanted), result.describe_as_input())


def published_input(source: PlannedInput, reader: Reader, releases: CurrentReleases) -> PlannedInput | None:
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


def _as_if_published(result: Result, wanted: Sequence[Any] | None) -> Delivery:
    """Return some partitions, or all of its value, as a product would hold them after a run that made no release."""
    plan, new = result.plan, result.checked()
    release = plan.first_port.current_release() if plan.ports else None
    if release and result.partition:
        release = release.only([Slice(value=result.partition)])
    if plan.product.period and result.business_date:
        replaced = partitions_of(plan, result.record, new, release) or ()
        own = tuple(name for name in replaced if wanted is None or name in wanted)
        new = only_partitions(new, plan.context(run=result.record.slice, partitions=own))
    if release and wanted is not None:
        release = release.only(wanted)
    return Afterwards(kept_partitions(plan, result.record, result.checked(), release), new).table
