"""Which slices of another product a consumer reads, and waits for."""

from datetime import UTC, date, datetime

import pytest
from sender_support import drop, may, send, triples, tx
from support import Recorder, table

import dataraft_core as dr

COUNT = "SELECT $business_date AS day, count(*) AS n FROM input"


def daily(source, transform=COUNT, id="totals", **options):
    return dr.Product(
        id, source, transform=transform, **{"partition_by": dr.Daily("day"), "outputs": "lake", **options}
    )


def count(product, day, **options):
    result = dr.run(product, business_date=day, stop_on_failure=False, **options)
    return result.collect()["n"][0].as_py() if result.ok else str(result.failure).rpartition(": ")[2]


def days(**options):
    period = dr.Daily("day", start="2026-05-01", **options)
    return dr.Product("days", lambda business_date: table(day=[business_date]), partition_by=period, outputs="lake")


def test_a_consumer_waits_for_every_value_that_is_expected():
    product = tx(["a", "b", "c"], each={"until": {"c": "2026-05-03"}})
    whole = dr.Product("whole", product, transform="SELECT count(*) AS n FROM input")
    send(product, "a", 4, 1)
    assert count(daily(product), may(4)) == count(whole, None) == "tx has not published b on 2026-05-04."
    send(product, "b", 4, 2), send(product, "b", 5, 3)
    assert (count(daily(product), may(4)), count(whole, may(4))) == (2, 3)
    assert len(dr.Lake("lake").releases("tx")) == 3


def test_of_open_values_it_waits_for_those_that_have_come_before():
    product = tx(None)
    send(product, "a", 4, 1), send(product, "b", 5, 2)
    assert [count(daily(product), may(day)) for day in (3, 4, 5)] == [
        "tx has not published 2026-05-03.",
        1,
        "tx has not published a on 2026-05-05.",
    ]
    assert count(daily(tx(None, each={"until": {"a": "2026-05-04"}})), may(5)) == 1


def test_a_partial_consumer_takes_what_has_come_and_records_the_gaps():
    weekly = daily(dr.Input(tx(), lookback=6, partial=True))
    send(tx(), "a", 1, 1), send(tx(), "b", 1, 2), send(tx(), "a", 2, 3), send(tx(), "a", 3, 4)
    result = dr.run(weekly, business_date=may(2))
    assert result.collect()["n"].to_pylist() == [3]
    assert result.gaps == result.release.gaps == [("tx", may(2), "b")]
    assert "tx has not published b on 2026-05-02" in repr(result)
    assert count(weekly, may(20)).startswith("tx has not published a on 2026-05-14")

    metric = dr.Metric("n", "sum(n)", time="day", kind="flow", approved_by="team:ops")
    with pytest.raises(dr.MetricError, match="totals was made when tx had no rows for b on 2026-05-02"):
        dr.freeze_report(dr.Lake("lake"), "may", dr.measure(metric, result, at=may(2)))
    send(tx(), "b", 2, 5)
    assert dr.run(weekly, business_date=may(2)).release.gaps == []


def test_a_consumer_with_the_same_each_gets_its_own_value_and_runs_it_first():
    clean = dr.Product("clean", dr.Input(tx(), lookback=1), partition_by=tx().partition_by, outputs="lake")
    clean = clean.replace(transform="SELECT $business_date AS day, shop, sum(id)::int AS id FROM input GROUP BY shop")
    send(tx(), "a", 4, 1), send(tx(), "b", 4, 2), drop("a", 5, 10)
    assert triples(dr.check(clean, business_date=may(5), partition="a").collect()) == [("a", 5, 11)]
    assert triples(dr.run(clean, business_date=may(5), partition="a").collect()) == [("a", 5, 11)]
    assert dr.Lake("lake").release("tx").holds((may(5), "a"))


def test_a_consumer_with_only_the_each_gets_all_dates_of_its_value():
    per_shop = dr.Product("shops", tx(), partition_by=dr.Each("shop", ["a", "b"]), outputs="lake")
    send(tx(), "a", 4, 1), send(tx(), "b", 4, 2), send(tx(), "a", 5, 3)
    for options in ({"upstream": False}, {"business_date": may(5)}, {"business_date": may(5), "write": False}):
        assert triples(dr.run(per_shop, partition="a", **options).collect()) == [("a", 4, 1), ("a", 5, 3)]


def test_a_reference_to_a_product_with_senders_is_to_all_that_it_has():
    lines = dr.Product("lines", table(id=[1]), rules={"known": dr.Reference("id", tx())})
    assert dr.check(lines).status == "missing"
    send(tx(), "a", 4, 1)
    assert dr.check(lines).ok


def test_a_lookback_waits_for_its_periods_and_counts_only_open_ones():
    assert count(daily(dr.Input(days(), lookback=2)), may(3)) == "days has not published 2026-05-01, 2026-05-02."
    assert [count(daily(dr.Input(days(), lookback=2)), may(day)) for day in (1, 2, 3, 4)] == [1, 2, 3, 3]

    work = dr.Calendar()
    weekdays = days(calendar=work).replace(id="weekdays")
    consumer = daily(dr.Input(weekdays, lookback=1), id="pairs", partition_by=dr.Daily("day", calendar=work))
    assert [count(consumer, may(day)) for day in (1, 4)] == [1, 2]


def test_a_lookback_is_in_the_consumers_periods():
    for day in range(1, 18):
        dr.run(days(), business_date=may(day))
    weeks = daily(dr.Input(days(), lookback=1), partition_by=dr.Weekly("day", starts_on="sunday"))
    assert count(weeks, may(10)) == 14


@pytest.mark.parametrize(
    ("condition", "enough"),
    [
        ("day > $business_date - 7", 6),
        ("day BETWEEN $business_date - INTERVAL 3 DAY AND $business_date", 3),
        ("date_diff('day', day, $business_date) < 2", 1),
        ("day >= date_trunc('month', $period_start)", 30),
        ("day = $business_date - 1", 1),
        ("day <= $business_date", 1),
    ],
)
def test_a_query_that_asks_for_more_days_than_it_gets_is_refused(condition, enough):
    query = f"{COUNT} WHERE {condition}"
    for lookback in {0, enough - 1}:
        with pytest.raises(dr.DefinitionError, match=r"Input\(days, lookback="):
            daily(dr.Input(days(), lookback=lookback), query)
    assert daily(dr.Input(days(), lookback=enough), query).readings["input"].lookback == enough


@pytest.mark.parametrize(
    "query",
    [
        f"{COUNT} WHERE day = $business_date",
        f"{COUNT} WHERE day >= $period_start AND day < $period_end",
        f"{COUNT} WHERE DATE '2026-05-01' > $business_date - 7",
        f"{COUNT} WHERE EXISTS (FROM rates WHERE rates.day > $business_date - 7)",
    ],
)
def test_other_conditions_on_dates_are_not(query):
    assert count(daily({"input": days(), "rates": table(day=[may(1)])}, query), may(4)) == 1


def test_as_of_reads_a_table_as_it_was_published_when_the_period_ended(monkeypatch):
    prices = dr.Product("prices", outputs="lake")
    for day, hour, price in ((2, 12, 10), (3, 23, 20), (4, 1, 30), (7, 0, 40)):
        now = datetime(2026, 5, day, hour, 30, tzinfo=UTC)
        monkeypatch.setattr("dataraft_core.definition.sla.now", lambda now=now: now)
        dr.run(prices, table(price=[price]))
    priced = daily(dr.Input(prices, as_of="period_end"), "SELECT $business_date AS day, price AS n FROM input")
    assert [count(priced, may(day)) for day in (2, 3, 4, 6, 9)] == [10, 20, 30, 30, 40]
    assert count(priced, may(1)) == "prices had no release yet at 2026-05-02 00:00 UTC."

    dr.Lake("lake").releases("prices")[0].pin("old")
    dr.Lake("lake").clean("prices", keep=1, apply=True)
    assert count(priced, may(3)).endswith("has been removed by clean.")


def test_a_quarter_takes_from_a_week_only_its_own_days():
    weeks = dr.Product("weeks", partition_by=dr.Weekly("day", "2026-06-28", starts_on="sunday"), outputs="lake")
    dr.run(weeks, table(day=[date(2026, 6, 30), date(2026, 7, 1)]), business_date="2026-06-28")
    assert count(daily(weeks, partition_by=dr.Quarterly("day")), "2026-Q2") == 1


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: dr.Input("days.csv"), "It takes a product"),
        (lambda: dr.Product("p", dr.Input(days(), lookback=1)), "needs both this product and days to have periods"),
        (lambda: daily(dr.Input(days(), as_of="period_end")), "days to have no partitions"),
        (lambda: daily(dr.Input(dr.Product("p", outputs="lake"), partial=True)), "needs p to have an Each"),
        (lambda: daily(dr.Input(days().replace(outputs=Recorder()), lookback=1)), "to be a Lake"),
    ],
)
def test_what_cannot_be_read_so_is_refused(define, message):
    with pytest.raises(dr.DefinitionError, match=message):
        dr.validate(define())
