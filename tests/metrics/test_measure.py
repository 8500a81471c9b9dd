import pickle
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import pyarrow as pa
import pytest
from support import table

import dataraft_core as dr
from dataraft_core.metrics.measure import latest_date


def unpublished(data):
    return dr.check(dr.Product("p", data))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"expression": "amount + 1"}, "must aggregate"),
        ({"expression": "sum(amount); DROP TABLE t"}, "exactly one"),
        ({"expression": "sum(amount) + (SELECT count(*) FROM read_csv('x.csv'))"}, "never files"),
        ({"expression": "count(*) FILTER (day < current_date)"}, "clock"),
        ({"kind": None}, "needs kind="),
        ({"kind": "stock", "time": None}, "needs time="),
        ({"dimensions": ["shoop"]}, "no column 'shoop'. It has: day, shop"),
        ({"dimensions": ["value"], "product": "sales"}, "cannot be named"),
    ],
)
def test_mistakes_are_refused_on_construction(revenue, arguments, message):
    with pytest.raises(dr.DefinitionError, match=message):
        revenue.replace(**arguments)


def test_decimals_stay_exact_and_sums_of_integers_are_integers(revenue, release):
    assert dr.measure(revenue, release).value == Decimal("9007199254740989.31")
    tills = dr.measure(revenue.replace(expression="sum(till) -- of all shops"), release).value
    assert (tills, type(tills)) == (10, int)
    assert dr.measure(dr.Metric("n", "count(*)"), release).value == 5


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"at": "2026-05-01"}, "0.30"),
        ({"between": (date(2026, 5, 2), "2026-05-03"), "where": {"till": 1}}, "-5.00"),
        ({"where": {"shop": "o'hare"}}, "-5.00"),
        ({"where": {"shop": ["south", None]}}, "1.20"),
        ({"where": {"shop": None}}, "1.00"),
        ({"where": {"day": {"2026-05-01", "2026-05-03"}, "till": "1"}}, "-4.90"),
    ],
)
def test_filters(revenue, release, arguments, expected):
    assert dr.measure(revenue, release, **arguments).value == Decimal(expected)


def test_groups_come_in_order_and_print(revenue, release):
    by_shop = dr.measure(revenue, release, by="shop", at="2026-05-01")
    assert by_shop.collect().to_pydict() == {"shop": ["north", "south"], "value": [Decimal("0.10"), Decimal("0.20")]}
    assert f"revenue (at 2026-05-01, by shop): 2 groups, from 2 rows of release {release.id}" in repr(by_shop)
    assert pickle.loads(pickle.dumps(by_shop)).agrees_with(by_shop)
    with pytest.raises(dr.MetricError, match="collect"):
        _ = by_shop.value


def test_a_subquery_sees_the_filtered_rows(revenue, release):
    share = revenue.replace(expression="count(*) / (SELECT count(*) FROM input)")
    assert dr.measure(share, release, by="shop", at="2026-05-01").collect()["value"].to_pylist() == [0.5, 0.5]


def test_a_stock_is_taken_one_date_at_a_time(revenue, release):
    balance, span = revenue.replace(kind="stock"), ("2026-05-01", "2026-05-02")
    for arguments in ({}, {"between": span}, {"by": "shop"}):
        with pytest.raises(dr.MetricError, match="is a stock"):
            dr.measure(balance, release, **arguments)
    assert dr.measure(balance, release, at="2026-05-01").value == Decimal("0.30")
    assert dr.measure(balance, release, by="day", between=span).collect().num_rows == 2
    assert dr.measure(revenue, release, between=span).value == Decimal("9007199254740994.31")
    assert latest_date(balance, release) == date(2026, 5, 3)


@pytest.mark.parametrize(
    ("expression", "arguments", "message"),
    [
        ("sum(amount)", {"by": "kg"}, "no dimension 'kg'. It has: shop, till, day"),
        ("sum(amount)", {"where": {"amount": 1}}, "no dimension"),
        ("sum(amount)", {"where": "till = 1"}, "maps dimensions"),
        ("sum(amount)", {"where": {"till": 2.6}}, "not of type int32"),
        ("count(*)", {"where": {"shop": "x' OR '1'='1"}}, "no row"),
        ("count(*)", {"where": {"shop": []}}, "no row"),
        ("count(*)", {"by": "shop", "at": "2020-01-01"}, "no row"),
        ("count(*)", {"at": "05/01/2026"}, "takes a date"),
        ("count(*)", {"between": ("2026-05-02", "2026-05-01")}, "after its end"),
        ("count(*)", {"at": "2026-05-01", "between": ("2026-05-01", "2026-05-01")}, "not both"),
        ("sum(till) / 0", {}, "divides by zero|could not be computed"),
        ("sum(till) // 0", {}, "divides by zero|could not be computed"),
        ("max(shop)", {}, "must be a number"),
        ("sum(amont)", {}, 'no column "amont"'),
        ("sum(shop::int)", {}, "raised ConversionException.$"),
    ],
)
def test_a_doubtful_figure_is_an_error(revenue, release, expression, arguments, message):
    with pytest.raises(dr.MetricError, match=message):
        dr.measure(revenue.replace(expression=expression), release, **arguments)


def test_nan_counts_as_null(revenue, release):
    assert dr.measure(revenue.replace(expression="count(*) FILTER (kg > 0)"), release).value == 3


def test_only_the_needed_partitions_and_columns_are_read(revenue, release, monkeypatch):
    for name in release.files([date(2026, 5, 2), date(2026, 5, 3)]):
        Path(release.uri, name).unlink()
    read, reader = set(), dr.Delivery.reader
    monkeypatch.setattr(dr.Delivery, "reader", lambda rows: read.update(rows.schema.names) or reader(rows))
    assert dr.measure(revenue, release, at="2026-05-01").value == Decimal("0.30")
    assert read == {"day", "amount"}


def test_a_result_is_measured_only_if_it_passed(revenue, sales, release):
    with pytest.raises(dr.MetricError, match="status is blocked"):
        dr.measure(revenue, dr.check(sales, data=release.collect()))
    with pytest.raises(dr.MetricError, match="metric of sales, not of p"):
        dr.measure(revenue, unpublished(release))
    with pytest.raises(dr.MetricError, match="not on a Table"):
        dr.measure(revenue, release.collect())
    trial = dr.measure(revenue.replace(product=None), unpublished(release), at="2026-05-03")
    assert (trial.value, trial.release) == (Decimal("-5.00"), None)


def test_instants_fall_on_the_days_of_the_metrics_zone():
    rows = unpublished(table(at=[datetime(2026, 5, 1, 23, 59, tzinfo=UTC), datetime(2026, 5, 2, 3, tzinfo=UTC)]))
    count = dr.Metric("n", "count(*)", time="at", kind="flow")
    assert dr.measure(count, rows, between=("2026-05-01", "2026-05-01")).value == 1
    assert dr.measure(count.replace(timezone="America/New_York"), rows, at="2026-05-01").value == 2


def test_odd_column_names():
    rows = unpublished(pa.table({'a "b?': ["x", "y"], "select": [1, 2]}))
    metric = dr.Metric("m", 'sum("select")', dimensions=['a "b?'])
    assert dr.measure(metric, rows, by='a "b?', where={'a "b?': "y"}).collect().to_pylist() == [
        {'a "b?': "y", "value": 2}
    ]


@hypothesis.settings(max_examples=30)
@hypothesis.given(st.lists(st.tuples(st.sampled_from(["a", "b", "'"]), st.integers(-(2**62), 2**62)), min_size=1))
def test_grouped_sums_equal_plain_ones(rows):
    result = unpublished(table(g=[g for g, _ in rows], x=[x for _, x in rows]))
    found = dr.measure(dr.Metric("m", "sum(x)", dimensions="g"), result, by="g").collect().to_pydict()
    assert dict(zip(*found.values(), strict=True)) == {g: sum(x for h, x in rows if h == g) for g, _ in rows}


def test_a_day_begins_where_the_daily_products_does(lake):
    daily = dr.Daily("day", start="2026-05-01", timezone="America/New_York")
    product = dr.Product("p", partition_by=daily, outputs=lake)
    late_evening = datetime.fromisoformat("2026-05-02T03:00Z")
    result = dr.run(product, pa.table({"day": [date(2026, 5, 1)], "at": [late_evening]}), business_date="2026-05-01")
    count = dr.Metric("n", "count(*)", product, time="at", kind="flow", approved_by="team:ops")
    dr.freeze_report(lake, "may", dr.measure(count, result, at="2026-05-01"))
    assert dr.verify_report(lake, "may").figures[0].recomputed.value == 1
    assert dr.measure(count.replace(timezone="UTC"), result, at="2026-05-02").value == 1
