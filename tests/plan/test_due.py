"""A run each day that asks what is due reaches every expected period exactly once."""

from datetime import UTC, date, datetime, timedelta

import pytest

import dataraft_core as dr
from dataraft_core.api.due import due_now

WORK = dr.Calendar(country="US")


@pytest.mark.parametrize("derived", [False, True])
@pytest.mark.parametrize(
    ("period", "sla"),
    [
        (dr.Daily("d"), dr.SLA("08:00", days_after=2)),
        (dr.Daily("d"), dr.SLA("08:00", working_days_after=1)),
        (dr.Daily("d", calendar=WORK), dr.SLA("08:00", days_after=1)),
        (dr.Daily("d", calendar=WORK), dr.SLA("08:00", "America/New_York", working_days_after=2)),
        (dr.Daily("d", calendar=WORK), None),
        (dr.Weekly("d"), dr.SLA("08:00", working_days_after=1)),
        (dr.Monthly("d"), dr.SLA("08:00", days_after=45)),
    ],
)
def test_each_period_is_due_on_one_day(period, sla, derived):
    product = dr.Product("p", partition_by=period, outputs=dr.Output("lake", sla))
    if derived:
        product = dr.Product("q", product, partition_by=period)
    mornings = (datetime(2026, 1, 1, 7, tzinfo=UTC) + timedelta(days) for days in range(200))
    asked = [day for morning in mornings for day in due_now(product, morning)]
    assert asked == list(period.expected(asked[0], asked[-1]))
    assert asked[-1] >= date(2026, 5, 1)
