"""A product's periods as Dagster's partitions, and its SLA as a freshness policy."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import Any

import dagster as dg

from dataraft_core import SLA, Bundle, DefinitionError, Period, Product
from dataraft_core.api.orchestration import comes_early, graph, periods_of, products_in, targets_of

_HOUR_KEY = "%Y-%m-%d-%H:%M"
"""Dagster's own, so that a consumer's `HourlyPartitionsDefinition` has the same keys."""
_MOST_A_RUN = 10_000


def partition_key(day: date) -> str:
    return day.strftime(_HOUR_KEY) if isinstance(day, datetime) else day.isoformat()


def partitions_of(product: Product) -> dg.TimeWindowPartitionsDefinition | None:
    """Return a partition for each expected period.

    One appears once its period is over, so that a schedule asks for the last whole one. It appears at its start only
    where its data is expected by then.
    """
    period = product.period
    if period is None:
        return None
    if period.start is None:
        raise DefinitionError(f"In Dagster, the {type(period).__name__} partitions of {product.id} need a start date.")
    start = partition_key(period.start)
    options: dict[str, Any] = {
        "end_date": period.end and partition_key(period.after(period.end)),
        "end_offset": int(comes_early(product)),
        "exclusions": list(_closed(period)),
    }
    if period.unit == "hour":
        return dg.HourlyPartitionsDefinition(start, timezone="UTC", **options)
    if period.unit == "week":
        return dg.WeeklyPartitionsDefinition(start, day_offset=1, timezone=period.timezone, **options)
    kind = dg.MonthlyPartitionsDefinition if period.unit == "month" else dg.DailyPartitionsDefinition
    return kind(start, timezone=period.timezone, **options)


def mapping_between(upstream: Product, consumer: Product) -> dg.PartitionMapping | None:
    """Return which partitions of an input a product reads, or None where Dagster's default is right."""
    if not (upstream.period and consumer.period):
        return None
    if upstream.period.unit == consumer.period.unit:
        return dg.IdentityPartitionMapping()
    if _zone(upstream.period) != _zone(consumer.period):
        # Dagster maps no time windows across zones. The step itself reads just those that overlap.
        return dg.AllPartitionMapping()
    return dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)


def backfill_policy_of(subject: Product | Bundle) -> dg.BackfillPolicy | None:
    """Return the policy by which a range is one run.

    Dagster puts assets with the same policy into one run, where one blocked period would hold up a consumer's whole
    range. So a product's policy differs from those of all that it reads.
    """
    if not subject.period:
        return None
    own = {product.id: product for product in products_in([subject])}
    if upstream := [id for id, other in graph(*own.values()).items() if other.period and id not in own]:
        return dg.BackfillPolicy.multi_run(_MOST_A_RUN + len(upstream))
    return dg.BackfillPolicy.single_run()


def partition_problems(product: Product, partitions: Any) -> Iterator[str]:
    """Each partition in Dagster must be one business date, and keep its rows when another is materialized."""
    if partitions is None or isinstance(partitions, dg.DynamicPartitionsDefinition):
        return
    period, keys = periods_of(product), []
    if isinstance(partitions, dg.TimeWindowPartitionsDefinition):
        cadence = {"hour": "HOURLY", "day": "DAILY", "week": "WEEKLY", "month": "MONTHLY"}[period.unit]
        in_utc = period.unit != "hour" or partitions.timezone == "UTC"
        if getattr(partitions.schedule_type, "name", "DAILY") == cadence and in_utc:
            keys = [partitions.start.strftime(partitions.fmt)]
    elif isinstance(partitions, dg.StaticPartitionsDefinition):
        keys = list(partitions.get_partition_keys())
    if not keys or not all(_is_key(period, key) for key in keys):
        example = partition_key(period.containing(date(2026, 5, 4)))
        yield (
            f"Each partition of {product.id} in Dagster must be one {period.unit}, with a key such as {example}. "
            "For other periods, give the product partition_by=Hourly, Weekly or Monthly."
        )
    elif not product.period:
        ports = targets_of(product).values()
        if product.partition_by or not ports or any(port.mode == "replace" and not port.dated for port in ports):
            yield f"The dates of {product.id} would not be kept apart. Give it partition_by=Daily(...) instead."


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
        return partition_key(period.named(key)) == key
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
        yield f"0 {hours} * * {','.join(str((weekday + 1) % 7) for weekday in sorted(weekend))}"
    for start in period.each(period.start, period.span(date(period.years[-1], 12, 31))[1]):
        if start.weekday() not in weekend and not period.is_open(start):
            yield start if isinstance(start, datetime) else datetime.combine(start, time())
