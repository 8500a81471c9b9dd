"""A few late rows cannot take the place of a whole partition."""

from datetime import UTC, date, datetime

import pytest
from dagster_support import Location, colours
from support import table

import dataraft_core as dr

MONDAY, TUESDAY = date(2026, 5, 4), date(2026, 5, 5)


def days(monday, tuesday=0):
    return table(day=[MONDAY] * monday + [TUESDAY] * tuesday, n=range(monday + tuesday))


def sales(port="lake", **options):
    return dr.Product("sales", **{"partition_by": "day", "outputs": port, **options})


def assert_a_late_row_is_blocked_until_waived(port):
    product = sales(port)
    dr.run(product, days(200))
    late = dr.run(product, days(1, 200), stop_on_failure=False)
    assert late.status == "blocked"
    assert "with 1 of 200" in late.checks["max_deleted"].message
    assert dr.check(dr.Product("sales", port)).rows == 200
    waiver = dr.Waiver(["max_deleted"], digest=late.digest, by="team:ops", reason="Monday was cancelled")
    assert dr.run(product, days(1, 200), waiver=waiver).rows_replaced == 200
    assert dr.check(dr.Product("sales", port)).rows == 201


def test_in_a_lake(lake):
    assert_a_late_row_is_blocked_until_waived(lake)


def test_in_a_database(db):
    assert_a_late_row_is_blocked_until_waived(db())


def test_through_dlt(dlt_port):
    assert_a_late_row_is_blocked_until_waived(dlt_port())


@pytest.mark.parametrize("port", ["lake", "out/{business_date}.csv", dr.Database("sqlite:///a.db", table="t")])
def test_a_period_is_guarded_too(port):
    product = sales(port, partition_by=dr.Daily("day"))
    dr.run(product, days(200), business_date=MONDAY)
    assert dr.run(product, days(1), business_date=MONDAY, stop_on_failure=False).status == "blocked"
    assert dr.run(product, days(0, 1), business_date=TUESDAY).rows_replaced == 0


@pytest.mark.parametrize(
    ("before", "after", "share", "status"),
    [
        (100, 50, None, "published"),
        (100, 49, None, "blocked"),
        (99, 1, None, "published"),
        (100, 90, 0.1, "published"),
        (100, 89, 0.1, "blocked"),
        (100, 1, 1, "published"),
    ],
)
def test_where_the_limit_lies(before, after, share, status):
    product = sales(max_deleted=share)
    dr.run(product, days(before))
    assert dr.run(product, days(after), stop_on_failure=False).status == status


@pytest.mark.parametrize(("share", "status"), [(None, "published"), (0.5, "blocked")])
def test_a_whole_table_is_guarded_on_request(share, status):
    product = sales(partition_by=None, max_deleted=share)
    dr.run(product, days(200))
    result = dr.run(product, days(1), stop_on_failure=False)
    assert (result.status, result.rows_replaced) == (status, 200)


def test_a_check_foresees_it_and_a_rollback_is_not_held_up():
    product = sales()
    small = dr.run(product, days(1)).release
    dr.run(product, days(200))
    assert dr.check(product, days(2)).status == "blocked"
    assert dr.rollback(product, small.id, partitions=[MONDAY], by="team:ops", reason="A test file").release.rows == 1


def test_in_dagster_it_is_a_red_check():
    dr.run(sales(), days(200))
    run = Location([sales(source=days(1))]).run()
    assert (run.success, colours(run)["contract_delivery"]) == (False, "red")


@pytest.mark.parametrize(
    ("period", "first", "second"),
    [
        (dr.Daily("at"), MONDAY, TUESDAY),
        (dr.Monthly("at"), date(2026, 4, 1), date(2026, 5, 1)),
        (dr.Hourly("at"), datetime(2026, 5, 4, 9, tzinfo=UTC), datetime(2026, 5, 4, 10, tzinfo=UTC)),
    ],
)
def test_the_latest_period_is_guarded_after_an_earlier_one_is_published(period, first, second):
    product = sales(partition_by=period)
    for start in (second, first):
        assert dr.run(product, table(at=[start] * 200), business_date=start).rows_replaced == 0
    for start in (second, first):
        assert dr.check(product, table(at=[start]), business_date=start).status == "blocked"
