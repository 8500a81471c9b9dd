"""A product's periods and values as Dagster's partitions, and its SLA as a freshness policy."""

import warnings
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import Any

import dagster as dg

from dataraft_core import SLA, Bundle, DefinitionError, Input, Period, Product
from dataraft_core.api.orchestration import comes_early, graph, periods_of, products_in, shares_values, targets_of
from dataraft_dagster.specs.keys import PartitionKeys, period_key

_MOST_A_RUN = 10_000


def partitions_of(product: Product) -> dg.PartitionsDefinition[Any] | None:
    """Return a partition for each expected period, each value, or each pair of both."""
    period, each = product.period, product.each
    time = _periods(product, period) if period else None
    if not each:
        return time
    values: Any = dg.DynamicPartitionsDefinition(name=f"{_first_with_values(product).id}_{each.column}")
    if each.values:
        values = dg.StaticPartitionsDefinition(list(each.values))
    if not (period and time):
        return values
    if with_comma := [value for value in each.values or () if "," in value]:
        raise DefinitionError(f"Beside a date, Dagster takes no comma in a partition, unlike in {with_comma[0]!r}.")
    return dg.MultiPartitionsDefinition({period.column: time, each.column: values})


def _first_with_values(product: Product) -> Product:
    """Return the product at the start of a chain that has the same `Each`. Its consumers share its partitions."""
    while True:
        inputs = (reading.product for reading in product.readings.values())
        if not (upstream := next((each for each in inputs if shares_values(each.each, product.each)), None)):
            return product
        product = upstream


def _periods(product: Product, period: Period) -> dg.TimeWindowPartitionsDefinition:
    """Return a partition for each expected period.

    One appears once its period is over, so that a schedule asks for the last whole one. It appears at its start only
    where its data is expected by then.
    """
    if period.start is None:
        raise DefinitionError(f"In Dagster, the {type(period).__name__} partitions of {product.id} need a start date.")
    start = period_key(period.start)
    options: dict[str, Any] = {
        "end_date": period.end and period_key(period.after(period.end)),
        "end_offset": int(comes_early(product)),
        "exclusions": list(_closed(period)),
    }
    if period.unit == "hour":
        return dg.HourlyPartitionsDefinition(start, minute_offset=period.start.minute, timezone="UTC", **options)
    if period.unit == "week":
        return dg.WeeklyPartitionsDefinition(
            start, day_offset=period.start.isoweekday() % 7, timezone=period.timezone, **options
        )
    if period.unit in ("quarter", "year"):
        months = "1,4,7,10" if period.unit == "quarter" else period.start.month
        options["end"] = options.pop("end_date")
        return dg.TimeWindowPartitionsDefinition(
            start, cron_schedule=f"0 0 1 {months} *", fmt="%Y-%m-%d", timezone=period.timezone, **options
        )
    kind = dg.MonthlyPartitionsDefinition if period.unit == "month" else dg.DailyPartitionsDefinition
    return kind(start, timezone=period.timezone, **options)


def mapping_between(reading: Input, consumer: Product, theirs: Any, own: Any) -> dg.PartitionMapping | None:
    """Return which of an input's partitions, `theirs`, a product reads. None where Dagster's default is right."""
    upstream = reading.product
    by_time = _time_mapping(reading, consumer)
    if not (upstream.each or consumer.each):
        return by_time
    if theirs is None or own is None:
        return None
    above, below = PartitionKeys(theirs, upstream.each), PartitionKeys(own, consumer.each)
    by_value = shares_values(upstream.each, consumer.each)
    mappings = {}
    if by_time is not None and above.time and below.time:
        mappings[above.time.name] = (below.time.name, by_time)
    if by_value and above.values and below.values:
        mappings[above.values.name] = (below.values.name, dg.IdentityPartitionMapping())
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        if isinstance(theirs, dg.MultiPartitionsDefinition) and isinstance(own, dg.MultiPartitionsDefinition):
            if by_value and isinstance(by_time, dg.IdentityPartitionMapping):
                return (
                    by_time if all(name == other for name, (other, _) in mappings.items()) else _by_dimension(mappings)
                )
            return _by_dimension(mappings)
        if not mappings or isinstance(by_time, dg.AllPartitionMapping):
            return dg.AllPartitionMapping()
        if list(mappings.items()) == [("", ("", dg.IdentityPartitionMapping()))]:
            return dg.IdentityPartitionMapping()
        if by_time is None and above.values and below.values and above.values.definition != below.values.definition:
            return dg.AllPartitionMapping()
        # This one takes no offset, so it shows a lookback's own period only. The step reads all of them.
        return dg.MultiToSingleDimensionPartitionMapping()


def _by_dimension(mappings: Mapping[str, tuple[str, dg.PartitionMapping]]) -> dg.PartitionMapping:
    return dg.MultiPartitionMapping({name: dg.DimensionPartitionMapping(*below) for name, below in mappings.items()})


def _time_mapping(reading: Input, consumer: Product) -> dg.PartitionMapping | None:
    theirs, own = reading.product.period, consumer.period
    if not (theirs and own):
        return None
    earlier = reading.lookback + own.restated
    if theirs.kind == own.kind and not earlier:
        return dg.IdentityPartitionMapping()
    if _zone(theirs) != _zone(own):
        # Dagster maps no time windows across zones. The step itself reads just those that overlap.
        return dg.AllPartitionMapping()
    return dg.TimeWindowPartitionMapping(start_offset=-earlier, allow_nonexistent_upstream_partitions=True)


def backfill_policy_of(subject: Product | Bundle) -> dg.BackfillPolicy | None:
    """Return the policy by which a range is one run.

    Dagster puts assets with the same policy into one run, where one blocked period would hold up a consumer's whole
    range. So a product's policy differs from those of all that it reads.
    """
    own = {product.id: product for product in products_in([subject])}
    if not any(product.period or product.each for product in own.values()):
        return None
    if upstream := [id for id, other in graph(*own.values()).items() if (other.period or other.each) and id not in own]:
        return dg.BackfillPolicy.multi_run(_MOST_A_RUN + len(upstream))
    return dg.BackfillPolicy.single_run()


def partition_problems(product: Product, partitions: Any) -> Iterator[str]:
    """Each partition in Dagster must be one run of the product, and keep its rows when another is materialized."""
    if partitions is None:
        return
    keys, each = PartitionKeys(partitions, product.each), product.each
    if bool(keys.values) != bool(each) or (each and bool(keys.time) != bool(product.period)):
        wanted = "[Daily(...), Each(...)]" if isinstance(partitions, dg.MultiPartitionsDefinition) else "Each(...)"
        yield (
            f"The partitions of {product.id} in Dagster must be those of its partition_by: one dimension of time "
            f"windows for a period, and a static or dynamic one for an Each, as for partition_by={wanted}."
        )
        return
    if each and keys.values and isinstance(keys.values.definition, dg.StaticPartitionsDefinition):
        for problem in filter(None, map(each.problem_of, keys.values.definition.get_partition_keys())):
            yield f"A partition of {product.id} in Dagster is none of its own: {problem}"
    if keys.time:
        yield from _period_problems(product, keys.time.definition)


def _period_problems(product: Product, partitions: Any) -> Iterator[str]:
    period = periods_of(product)
    if not _are_periods(partitions, period):
        example = period_key(period.containing(date(2026, 5, 4)))
        yield (
            f"Each partition of {product.id} in Dagster must be one {period.kind}, with a key such as {example}. For "
            "other periods, give the product partition_by=Hourly, Weekly, Monthly, Quarterly or Yearly, and for "
            "other values Each."
        )
    elif not product.period:
        ports = targets_of(product).values()
        if product.partition_by or not ports or any(port.mode == "replace" and not port.dated for port in ports):
            yield (
                f"The dates of {product.id} would not be kept apart. Give it partition_by=Daily(...) instead or, "
                "if its partitions are no dates, Each(...)."
            )


def _are_periods(partitions: Any, period: Period) -> bool:
    if isinstance(partitions, dg.StaticPartitionsDefinition):
        return all(_is_key(period, key) for key in partitions.get_partition_keys())
    if not isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        # Dynamic keys are read when they are run.
        return True
    first = partitions.start.strftime(partitions.fmt)
    if not _is_key(period, first) or (period.unit == "hour" and partitions.timezone != "UTC"):
        return False
    if partitions.schedule_type:
        return partitions.schedule_type.name == {"day": "DAILY"}.get(period.unit, f"{period.unit.upper()}LY")
    days, months = [*partitions.cron_schedule.split(), "", "", "", ""][2:4]
    if period.unit in ("quarter", "year"):
        return days == "1" and months in (
            ("*/3", "1,4,7,10") if period.unit == "quarter" else (str(partitions.start.month),)
        )
    return period.unit == "day" and days == months == "*"


def freshness_of(product: Product, sla: SLA) -> dg.FreshnessPolicy:
    """Return a badge that is never red while the SLA is met. Where no cron fits the deadlines, it is a lenient one."""
    period = periods_of(product)
    has_calendar = period.calendar or sla.calendar or sla.working_days_after is not None
    if sla.available_by and (product.daily or not product.period) and not has_calendar:
        hour, minute = map(int, sla.available_by.split(":"))
        days = sorted({(weekday + sla.days_after + 1) % 7 for weekday in sla.weekdays or ()})
        cron = f"{minute} {hour} * * {','.join(map(str, days)) or '*'}"
        return dg.FreshnessPolicy.cron(cron, timedelta(hours=24), sla.timezone)
    last_year = date(datetime.now(UTC).year - 1, 1, 1)
    sample = period.each(period.containing(last_year), period.containing(last_year.replace(last_year.year + 2)))
    due = [day for day in sample if sla.covers(day, product.dated_by)]
    waits = (sla.deadline(later, product.dated_by) - period.instants(earlier)[0] for earlier, later in pairwise(due))
    return dg.FreshnessPolicy.time_window(max(waits, default=timedelta(days=366)))


def _is_key(period: Period, key: str) -> bool:
    try:
        return period_key(period.named(key)) == key
    except DefinitionError:
        return False


def _zone(period: Period) -> str:
    return "UTC" if period.unit == "hour" else period.timezone


def _closed(period: Period) -> Iterator[str | datetime]:
    """Yield Dagster's exclusions: a cron expression for closed weekdays if one fits, and each other closed period."""
    if not period.calendar:
        return
    weekend = set[int]()
    if period.unit in ("hour", "day") and _zone(period) == period.timezone:
        weekend = period.calendar.closed_weekdays(period.years)
    if weekend:
        hours = "*" if period.unit == "hour" else "0"
        days = ",".join(str((weekday + 1) % 7) for weekday in sorted(weekend))
        yield f"{period.start.minute if period.unit == 'hour' else 0} {hours} * * {days}"
    for start in period.each(period.start, period.span(date(period.years[-1], 12, 31))[1]):
        if start.weekday() not in weekend and not period.is_open(start):
            yield start if isinstance(start, datetime) else datetime.combine(start, time())
