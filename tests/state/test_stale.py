"""What is stale, and what `sync` makes of it."""

import datetime
import shutil
from pathlib import Path

import pytest
from state_support import build, deliver, drop, made_from, mart_of, may, problems, sales_with, stamps, weights
from support import file, table

import dataraft_core as dr

SALES = sales_with()
TOTALS = made_from(SALES)
MART = mart_of(TOTALS)
ALL = [SALES, TOTALS, MART]
LAKE = dr.Lake("lake")
RATES = dr.Product("rates", outputs=LAKE)
PRICED = "SELECT day, (sum(kg) * any_value(rate))::BIGINT AS kg FROM sales, rates GROUP BY day"


@pytest.fixture
def three_days():
    first = [deliver(SALES, day, day) for day in (1, 2, 3)]
    build(TOTALS, 1, 2, 3), build(MART)
    return first


def rebuilt(products, **options):
    return [(each.product, each.business_date and each.business_date.day) for each in dr.sync(products, **options)]


def roll_back(product, to, *days):
    return dr.rollback(product, to.release, partitions=list(map(may, days)), by="team:ops", reason="Wrong")


def test_a_correction_is_one_line_through_any_number_of_steps_and_sync_does_that_day_only(three_days):
    deliver(SALES, 2, 20)
    assert problems(*ALL) == [("stale", "mart", None), ("stale", "totals", 2)]
    assert repr(dr.status(ALL)).splitlines()[0] == (
        "stale    totals for 2026-05-02; mart: since it was made, sales for 2026-05-02 was replaced. Run: dataraft sync"
    )
    assert rebuilt(MART) == [("totals", 2), ("mart", None)]
    assert (weights(MART), dr.status(ALL).ok) == ({1: 1, 2: 20, 3: 3}, True)
    before = stamps()
    assert (dr.sync(ALL), stamps()) == ([], before)


def test_the_same_rows_again_make_nothing_stale(three_days):
    deliver(SALES, 2, 2)
    dr.run(TOTALS, business_date=may(1))
    deliver(SALES, 3, 30), deliver(SALES, 3, 3)
    assert dr.status(ALL).ok


def test_a_rebuild_that_comes_out_the_same_goes_no_further(three_days):
    deliver(SALES, 2, 1, 1)
    assert (rebuilt(ALL), dr.status(ALL).ok) == ([("totals", 2)], True)


def test_the_order_of_a_transforms_rows_is_no_change(three_days):
    shuffled = made_from(SALES, "shuffled", "SELECT day, kg + n AS kg FROM input, range(50) t(n) ORDER BY random()")
    mart = mart_of(shuffled, "sum")
    build(shuffled, 1), build(mart), build(shuffled, 1)
    assert problems(mart) == []


def test_a_rollback_makes_stale_what_read_the_withdrawn_rows_and_only_that(three_days):
    deliver(SALES, 2, 20), roll_back(SALES, three_days[2], 2)
    assert dr.status(ALL).ok
    deliver(SALES, 3, 30), dr.sync(ALL), roll_back(SALES, three_days[2], 3)
    assert "sales for 2026-05-03 was rolled back" in dr.status(ALL).problems[0].reason
    dr.sync(ALL)
    assert weights(MART) == {1: 1, 2: 2, 3: 3}


def test_a_day_that_arrives_makes_stale_what_would_have_read_it():
    week = made_from(
        dr.Input(SALES, lookback=1, partial=True),
        transform="SELECT $business_date AS day, sum(kg)::BIGINT AS kg FROM input",
    )
    deliver(SALES, 1, 1), deliver(SALES, 3, 3), deliver(SALES, 4, 4), build(week, 1, 2, 3, 4), deliver(SALES, 2, 20)
    assert problems(week) == [("stale", "totals", 2), ("stale", "totals", 3)]
    dr.sync(week)
    assert weights(week) == {1: 1, 2: 21, 3: 23, 4: 7}


def test_staleness_is_known_in_a_copy_of_the_lake_and_after_clean(three_days):
    deliver(SALES, 2, 20)
    LAKE.clean(keep=1, apply=True)
    shutil.move("lake", "copy")
    sales = sales_with(outputs="copy")
    assert problems(made_from(sales, outputs="copy")) == [("stale", "totals", 2)]


def test_an_input_that_was_made_anew_is_a_change(three_days):
    shutil.rmtree("lake/products/sales")
    for day in (1, 2, 3):
        deliver(SALES, day, 7)
    dr.sync(ALL)
    assert weights(MART) == {1: 7, 2: 7, 3: 7}


def priced(rates):
    return made_from({"sales": SALES, "rates": rates}, "priced", PRICED)


def test_a_table_that_moves_on_makes_all_days_stale_unless_it_is_a_lookup(three_days):
    dr.run(RATES, table(rate=[2])), build(priced(RATES), 1, 2, 3), dr.run(RATES, table(rate=[3]))
    [finding] = dr.status(priced(RATES)).findings
    assert ("Input(rates, lookup=True)" in finding.reason, len(finding.problems())) == (True, 3)
    product = priced(dr.Input(RATES, lookup=True))
    assert dr.status(product).ok
    deliver(SALES, 2, 20), dr.sync(product)
    assert weights(product) == {1: 2, 2: 40, 3: 6}


@pytest.mark.parametrize("options", [{"lookup": True}, {"as_of": "period_end"}])
def test_a_lookup_that_a_rollback_withdrew_is_not_read_again(monkeypatch, options):
    monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: datetime.datetime(2026, 5, 1, tzinfo=datetime.UTC))
    product, good = priced(dr.Input(RATES, **options)), dr.run(RATES, table(rate=[2]))
    dr.run(RATES, table(rate=[2000])), deliver(SALES, 1, 1), build(product, 1)
    monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: datetime.datetime(2026, 5, 9, tzinfo=datetime.UTC))
    roll_back(RATES, good), dr.run(RATES, table(rate=[5]))
    assert problems(product) == [("stale", "priced", 1)]
    dr.sync(product)
    assert (weights(product), dr.status(product).ok) == ({1: 2}, True)


def test_a_lookup_that_was_cleaned_is_left_to_a_person(three_days):
    product = priced(dr.Input(RATES, lookup=True))
    dr.run(RATES, table(rate=[2])), build(product, 1, 2, 3), dr.run(RATES, table(rate=[3]))
    dr.clean(RATES, keep=1, apply=True), deliver(SALES, 2, 20)
    with pytest.warns(UserWarning, match="has been cleaned.*dataraft run priced --date 2026-05-02 --no-upstream"):
        assert dr.sync(product) == []


def test_a_reference_is_a_lookup(three_days):
    known = dr.Product("known", outputs=LAKE)
    product = made_from(SALES, rules={"known": dr.Reference("kg", known)})
    dr.run(known, table(kg=[1, 2, 3])), build(product, 1, 2, 3), dr.run(known, table(kg=[1, 2, 3, 4]))
    assert dr.status(product).ok


def test_the_next_dates_table_is_no_correction_of_this_ones():
    snapshot = sales_with(partition_by=None)
    history = made_from(snapshot, transform="SELECT $business_date AS day, sum(kg)::BIGINT AS kg FROM input")
    for day in (1, 2):
        drop(day, day), dr.run(history, business_date=may(day))
    assert dr.status(history).ok
    deliver(snapshot, 1, 10), deliver(snapshot, 2, 2)
    assert (rebuilt(history), weights(history)) == ([("totals", 1)], {1: 10, 2: 2})


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_file_is_read_again_only_if_it_has_the_recorded_bytes(three_days, in_memory):
    rates = file("rates.csv", "rate", "2")
    product = priced(dr.Product("in_memory", rates) if in_memory else rates)
    build(product, 1, 2, 3), deliver(SALES, 1, 10)
    assert (rebuilt(product), weights(product)[1]) == ([("priced", 1)], 20)
    deliver(SALES, 2, 20), file("rates.csv", "rate", "3")
    with pytest.warns(
        UserWarning,
        match="has changed since it was read, so sync leaves it. Run: dataraft run priced --date 2026-05-02",
    ):
        assert dr.sync(product) == []
    assert [each.action for each in dr.status(product).problems] == [
        "dataraft run priced --date 2026-05-02 --no-upstream"
    ]
    file("rates.csv", "rate", "2")
    assert rebuilt(product) == [("priced", 2)]


def test_staleness_passes_through_a_product_with_no_port(three_days):
    mart = mart_of(dr.Product("tokens", SALES, transform="SELECT day, kg * 2 AS kg FROM input"), "doubled")
    build(mart), deliver(SALES, 2, 20)
    assert (rebuilt(mart), weights(mart)) == ([("doubled", None)], {1: 2, 2: 40, 3: 6})


def test_sync_never_undoes_a_rollback(three_days):
    before = LAKE.release("totals")
    deliver(SALES, 2, 20), dr.sync(TOTALS)
    dr.rollback(TOTALS, before, partitions=[may(2)], by="team:ops", reason="Wait")
    with pytest.warns(UserWarning, match="rolled back.*dataraft run totals --date 2026-05-02 --no-upstream"):
        assert dr.sync(ALL) == []


def test_sync_never_rebuilds_into_a_port_that_appends(three_days):
    product = made_from(
        SALES, "logged", outputs={"lake": LAKE, "log": dr.Database("sqlite:///d.db", table="t", mode="append")}
    )
    build(product, 1, 2, 3), deliver(SALES, 2, 20)
    with pytest.warns(UserWarning, match="port log would get the rows a second time"):
        assert dr.sync(product) == []


def test_a_rebuild_goes_through_the_gate_and_holds_up_no_other(three_days):
    strict = made_from(SALES, "strict", rules={"light": "kg < 10"})
    build(strict, 1, 2, 3), deliver(SALES, 2, 20)
    with pytest.raises(dr.BlockedError, match="strict for 2026-05-02"):
        dr.sync([strict, *ALL])
    assert problems(strict, *ALL) == [("blocked", "strict", 2), ("stale", "strict", 2)]


def test_members_of_a_bundle_are_rebuilt_as_one(three_days):
    first = made_from(SALES, "first")
    bundle = dr.Bundle(
        "close", [first, made_from(first, "second"), dr.Product("own", file("own.csv", "n", "1"), outputs=LAKE)]
    )
    build(bundle, 1, 2, 3), deliver(SALES, 2, 20), Path("own.csv").unlink()
    assert problems(bundle) == [("stale", "first", 2), ("stale", "second", 2)]
    assert (rebuilt(bundle), weights(bundle.products["second"])[2], dr.status(bundle).ok) == ([("close", 2)], 20, True)


def test_changes_make_stale_only_if_rows_changed_and_are_never_rebuilt_by_sync():
    contract = dr.Contract({"id": "int64", "v": "int64", "kg": "int64"}, key="id")
    options = {"contract": contract, "changes": dr.Changes(order_by="v"), "outputs": LAKE}
    orders = dr.Product("orders", **options)
    heavy = dr.Product("heavy", orders, transform="SELECT * FROM input WHERE kg > 5", **options)
    dr.run(orders, table(id=[1], v=[1], kg=[9])), build(heavy), dr.run(orders, table(id=[1], v=[1], kg=[9]))
    assert dr.status(heavy).ok
    dr.run(orders, table(id=[2], v=[2], kg=[1]))
    assert [each.action for each in dr.status(heavy).problems] == ["dataraft run heavy --no-upstream"]
    build(heavy)
    assert dr.status(heavy).ok


def test_a_window_that_follows_a_window_is_not_stale():
    window = dr.Daily("day", start="2026-05-01", covers=3)
    sales = sales_with(partition_by=window)
    totals = made_from(sales, partition_by=window)
    for last in (3, 4, 5):
        days = list(map(may, range(last - 2, last + 1)))
        dr.run(totals, table(day=days, id=[1, 2, 3], kg=[last] * 3), business_date=may(last))
    assert problems(totals) == []


def test_a_period_reads_its_own_dates_release_of_a_table_that_each_date_replaces():
    snapshot = sales_with(partition_by=None)
    history = made_from(snapshot, transform="SELECT $business_date AS day, sum(kg)::BIGINT AS kg FROM input")
    deliver(snapshot, 1, 1), deliver(snapshot, 2, 2), build(history, 1, 2)
    assert weights(history) == {1: 1, 2: 2}


def test_sync_does_not_leave_the_old_rows_of_a_value_that_no_longer_occurs():
    by_weight = made_from(SALES, transform="SELECT kg, count(*) AS n FROM input GROUP BY kg", partition_by="kg")
    deliver(SALES, 1, 1, 2), build(by_weight), deliver(SALES, 1, 1, 2, 3)
    assert rebuilt(by_weight) == [("totals", None)]
    deliver(SALES, 1, 1, 3)
    with pytest.warns(UserWarning, match="A kg no longer occurs, and a run would keep its old rows"):
        assert (dr.sync(by_weight), problems(by_weight)) == ([], [("stale", "totals", None)])
