"""Which partitions a delivery replaces. That may depend on its rows, and on what is published."""

from datetime import date
from typing import Any

from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.partitions import partition_sizes, period_sizes
from dataraft_core.plan.plan import Plan


def window_of(plan: Plan, record: Record) -> list[date]:
    """Return the periods whose rows a run may have. A rollback restates nothing."""
    period, day = plan.product.period, record.business_date
    return period.window(day, restates=not record.rollback) if period and day else []


def has_window(plan: Plan, record: Record) -> bool:
    """Return whether a delivery may replace more than its own slice, or less."""
    period = plan.product.period
    return period is not None and (period.restated > 0 or len(window_of(plan, record)) > 1)


def partitions_of(plan: Plan, record: Record, rows: Delivery, release: Release | None = None) -> tuple[Any, ...] | None:
    """Return the partitions that a delivery replaces in a release, in order, or None for the whole table."""
    if plan.merges or not plan.product.partition_by:
        return None
    return tuple(sorted(sizes_of(plan, record, rows, release)))


def sizes_of(plan: Plan, record: Record, rows: Delivery, release: Release | None) -> dict[Any, int]:
    """Count a delivery's rows in each partition that it replaces. None stands for the whole table."""
    product, window = plan.product, window_of(plan, record)
    if not product.partition_column:
        return {None: rows.rows}
    if (product.period and not window) or (product.each and not record.partition) or product.value_column:
        # A check need not say which slice it is for.
        return {} if product.period else partition_sizes(rows, product.partition_column)
    if not has_window(plan, record):
        return {plan.change.own(record.slice).partition: rows.rows}
    assert product.period and record.business_date
    sizes = {}
    for start, count in period_sizes(rows, product.period, window).items():
        name = Slice(start, record.partition).partition
        origin = release.origin(name) if release and release.period else None
        delivered = origin.record.business_date if origin else None
        if delivered and delivered > record.business_date and product.period.restated and not record.rollback:
            continue
        # A closed period is a partition only while it has rows. Those of a delivery of its own stay.
        if count or product.period.is_open(start) or (delivered and delivered != start):
            sizes[name] = count
    return sizes
