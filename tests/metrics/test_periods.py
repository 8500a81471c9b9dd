"""Figures by week, month, quarter and year, and gaps by a product's own periods and calendar."""

from datetime import UTC, date, datetime

import pytest
from support import table

import dataraft_core as dr


def metric(kind="flow", **more):
    return dr.Metric("n", "sum(n)", time="at", kind=kind, approved_by="team:ops", **more)


@pytest.fixture
def months(lake):
    product = dr.Product("p", partition_by=dr.Monthly("at", start="2025-12"), outputs=lake)
    for year, month in ((2025, 12), (2026, 1), (2026, 2), (2026, 4)):
        rows = table(at=[date(year, month, 1), date(year, month, 28)], n=[1, 10])
        dr.run(product, rows, business_date=date(year, month, 1))
    return lake.release("p")


def test_time_is_grouped_by_the_first_day_of_each_group(months):
    assert dr.measure(metric(), months, by="year").collect().to_pydict() == {
        "year": [date(2025, 1, 1), date(2026, 1, 1)],
        "value": [11, 33],
    }
    assert dr.measure(metric(), months, by="quarter").collect()["value"].to_pylist() == [11, 22, 11]
    assert dr.measure(metric(), months, by="week", at="2026-02").collect()["week"][0].as_py() == date(2026, 1, 26)


def test_a_range_that_cuts_through_months_gets_only_its_days(months):
    assert dr.measure(metric(), months, between=("2026-01-15", "2026-02-15")).value == 11


def test_a_stock_is_never_added_up_within_a_group(months):
    by_day = dr.measure(metric("stock"), months, by="at").figures
    closing = {day.replace(day=1): value for (day,), value in by_day.items()}
    assert dr.measure(metric("stock"), months, by="month").figures == {(day,): value for day, value in closing.items()}


def test_a_missing_month_refuses_the_report(lake, months):
    figure = dr.measure(metric(), months, between=("2025-01", "2026-04"), by="month")
    with pytest.raises(dr.MetricError, match=r"no rows for 2026-03\."):
        dr.freeze_report(lake, "r", figure)
    dr.freeze_report(lake, "r", figure, allow_gaps=True)
    assert dr.verify_report(lake, "r").ok


def test_closed_days_are_no_gaps(lake):
    product = dr.Product("p", partition_by=dr.Daily("at", calendar=dr.Calendar(market="NYSE")), outputs=lake)
    for day in (date(2026, 4, 2), date(2026, 4, 6)):
        dr.run(product, table(at=[day], n=[1]), business_date=day)
    assert dr.measure(metric(), lake.release("p"), between=("2026-04-02", "2026-04-06")).missing == ()
    longer = dr.measure(metric(), lake.release("p"), between=("2026-04-02", "2026-04-12"))
    assert longer.missing == ((date(2026, 4, 7), date(2026, 4, 10)),)


def test_a_day_of_hours_is_whole_only_with_each_of_them(lake):
    period, zoned = dr.Hourly("at"), metric(timezone="America/New_York")
    product = dr.Product("p", partition_by=period, outputs=lake)
    for hour in period.each(datetime(2026, 3, 8, 4, tzinfo=UTC), datetime(2026, 3, 9, 2, tzinfo=UTC)):
        dr.run(product, table(at=[hour], n=[1]), business_date=hour)
    figure = dr.measure(zoned, lake.release("p"), at="2026-03-08")
    assert figure.value == 22
    assert "no rows for 2026-03-09T03:00Z." in figure.gaps
    dr.freeze_report(lake, "r", figure, allow_gaps=True)
    assert dr.verify_report(lake, "r").ok


def test_a_range_may_be_open_ended(months):
    assert dr.measure(metric(), months, between=("2026-04", date.max)).missing[0][0] == date(2026, 5, 1)
