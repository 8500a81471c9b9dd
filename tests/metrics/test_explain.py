"""Queries, the reports that freeze them, and why a frozen figure has moved."""

from datetime import date

import pytest
from support import table

import dataraft_core as dr

APPROVED = {"approved_by": "team:finance"}
BY_MONTH = "SELECT date_trunc('month', day)::DATE AS day, shop, sum(kg)::BIGINT AS kg FROM input GROUP BY ALL"
WEIGHT = dr.Metric("weight", "sum(kg)", "mart", dimensions="shop", time="day", kind="flow", **APPROVED)
PRICED = dr.Query(
    "priced",
    "SELECT shop, sum(kg * rate) FROM sales JOIN rates USING (shop) WHERE day < '2026-05-02' GROUP BY 1",
    **APPROVED,
)


class Shop:
    def __init__(self, lake):
        contract = dr.Contract({"day": "date", "shop": "string", "kg": "int64"}, key=["day", "shop"])
        self.sales = dr.Product("sales", contract=contract, partition_by=dr.Daily("day"), outputs=lake)
        self.mart = dr.Product("mart", self.sales, transform=BY_MONTH, outputs=lake)
        self.rates = dr.Product("rates", table(shop=["north", "south"], rate=[2, 3]), outputs=lake)
        self.deliver("2026-04-30", 1, 10), self.deliver("2026-05-01", 2, 20)
        dr.run(self.mart, upstream=False), dr.run(self.rates)

    def deliver(self, day, north, south, **who):
        rows = table(day=[date.fromisoformat(day)] * 2, shop=["north", "south"], kg=[north, south])
        return dr.run(self.sales, rows, business_date=day, **who).release


@pytest.fixture
def shop(lake):
    return Shop(lake)


def test_each_group_is_followed_through_a_mart_to_its_own_correction(shop, lake):
    dr.freeze_report(lake, "r", [dr.measure(WEIGHT, lake, by=["month", "shop"])])
    assert not dr.explain_report(lake, "r").moved
    shop.deliver("2026-04-30", 1, 15, by="team:ops", reason="A scale was wrong")
    shop.deliver("2026-05-01", 0, 20), shop.deliver("2026-05-02", 0, 0)
    assert "mart is stale" in dr.explain_report(lake, "r").notes[0]
    dr.sync(shop.mart)
    lake.clean(keep=1, apply=True)

    explanation = dr.explain_report(lake, "r")
    april, may = explanation.moved
    assert (april.group, april.frozen, april.current) == ({"month": date(2026, 4, 1), "shop": "south"}, 10, 15)
    [cause] = april.deliveries
    assert (cause.product, cause.kind, cause.by, cause.through) == ("sales", "correction", "team:ops", ("mart",))
    assert (cause.diff.changed, cause.diff.sample(1)[0]["kg"]) == (1, (10, 15))
    assert [(each.business_date.day, each.kind) for each in may.deliveries] == [(1, "correction"), (2, "addition")]
    for told in (repr(explanation), explanation.html()):
        assert all(words in told for words in ("reported as 10, and is now 15: 5 more", "A scale was wrong", "10 → 15"))
    assert {"group": "month 2026-04-01, shop south", "frozen": 10, "recomputed": 10, "current": 15} in (
        dr.verify_report(lake, "r").figures[0].rows()
    )


def test_code_that_moved_a_figure_is_named(shop, lake):
    dr.freeze_report(lake, "r", [dr.measure(WEIGHT, lake)])
    dr.run(shop.mart.replace(transform=BY_MONTH.replace("sum(kg)", "sum(2 * kg)")), upstream=False)
    [moved] = dr.explain_report(lake, "r").moved
    assert moved.is_by_code and "No data has changed" in moved.sentence


def test_a_query_is_frozen_pinned_recomputed_and_explained(shop, lake):
    shop.deliver("2026-05-02", 100, 100)
    unread = lake.release("sales").files(["2026-05-02"])[0]
    measured = dr.measure(PRICED, lake)
    assert measured.collect().to_pydict() == {"shop": ["north", "south"], "value": [6, 90]}
    dr.freeze_report(lake, "r", measured)

    shop.deliver("2026-05-02", 0, 0), dr.run(shop.rates, table(shop=["north", "south"], rate=[2, 4]))
    lake.clean(keep=1, apply=True)
    assert dr.verify_report(lake, "r").ok and not lake.table("sales").folder.file(unread)
    [moved] = dr.explain_report(lake, "r").moved
    assert (moved.group, moved.current, [each.product for each in moved.deliveries]) == (
        {"shop": "south"},
        120,
        ["rates"],
    )


@pytest.mark.parametrize(
    ("where", "lacks"),
    [("day >= '2026-05-01'", "2026-05-02"), ("day BETWEEN '2026-05-03' AND '2026-05-04'", "2026-05-04")],
)
def test_a_query_is_not_frozen_over_a_day_that_it_would_have_read(shop, lake, where, lacks):
    shop.deliver("2026-05-03", 1, 1)
    with pytest.raises(dr.MetricError, match=f"sales has no rows for {lacks}\\."):
        dr.freeze_report(
            lake, "r", dr.measure(dr.Query("q", f"SELECT sum(kg) FROM sales WHERE {where}", **APPROVED), lake)
        )


@pytest.mark.parametrize(
    "sql", ["SELECT count(*) FROM t WHERE d < now()", "SELECT sum(n) FROM t USING SAMPLE 5", "SELECT 1"]
)
def test_a_query_that_could_change_by_itself_is_refused(sql):
    with pytest.raises(dr.DefinitionError, match="Query q"):
        dr.Query("q", sql)


def test_figures_that_rest_on_two_states_of_a_slice_are_not_frozen(shop, lake):
    earlier = dr.measure(WEIGHT.replace(product="sales"), lake)
    shop.deliver("2026-05-01", 3, 3)
    dr.sync(shop.mart)
    with pytest.raises(dr.MetricError, match="two states of sales for 2026-05-01"):
        dr.freeze_report(lake, "r", [earlier, dr.measure(WEIGHT, lake)])


def test_an_empty_group_is_named_and_a_stock_closes_each_month(shop, lake):
    heavy = dr.measure(dr.Metric("heavy", "sum(kg) FILTER (kg > 5)", "sales", dimensions="shop"), lake, by="shop")
    assert heavy.figures == {("north",): None, ("south",): 30} and "no figure for shop north" in repr(heavy)
    dr.run(shop.sales, table(day=[date(2026, 5, 2)], shop=["north"], kg=[7]), business_date="2026-05-02")
    stock = WEIGHT.replace(product="sales", kind="stock")
    assert list(dr.measure(stock, lake, by="month").figures.values()) == [11, 7]
    assert list(dr.measure(stock, lake, by="month", where={"shop": "south"}).figures.values()) == [10]
