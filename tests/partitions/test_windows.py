"""Deliveries that have more than one period, or more than one file, and periods in their zones."""

import random
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import deltalake
import pyarrow as pa
import pytest
from sender_support import in_lake, in_port, may
from support import Breakable, failures, file, seeds, table

import dataraft_core as dr

CONTRACT = dr.Contract({"id": "int64", "day": "date", "shop": "string"}, allow_empty=True)
WHY = {"by": "team:ops", "reason": "A test"}


def rolling(period=None, **options):
    period = period or dr.Daily("day", start="2026-05-01", covers=3)
    return dr.Product("tx", **{"contract": CONTRACT, "partition_by": period, "outputs": "lake", **options})


def rows(*pairs, shop="a"):
    """Rows as `(day of the month, id)`."""
    return pa.Table.from_pylist([{"id": id, "day": may(day), "shop": shop} for day, id in pairs], CONTRACT.schema)


def send(product, day, *pairs, **options):
    return dr.run(product.replace(source=rows(*pairs)), business_date=may(day), stop_on_failure=False, **options)


def pairs(found):
    return [(day, id) for _, day, id in found]


def test_a_rolling_file_replaces_all_of_its_days_but_none_that_a_later_one_has_covered(db):
    ports = {"lake": "lake", "db": db(), "copy": dr.Lake("copy"), "files": "out/{business_date}.parquet"}
    product = rolling(outputs=ports)
    send(product, 4, (2, 1), (3, 1), (4, 1))
    send(product, 5, (4, 2), (5, 2))
    again = send(product, 4, (2, 3), (3, 3), (4, 3))
    for found in (in_lake(), in_port(db()), in_lake(lake="copy"), in_port("out")):
        assert pairs(found) == [(2, 3), (4, 2), (5, 2)]
    assert "leaves alone 2 days" in repr(again)
    assert failures(send(product, 5, (2, 9))) == {"partition": 1}


def test_and_through_dlt(dlt_port):
    product = rolling(outputs={"lake": "lake", "db": dlt_port()})
    send(product, 1, (1, 1)), send(product, 3, (1, 2), (2, 2), (3, 2)), send(product, 4, (4, 3))
    assert send(product, 1, (1, 9)).ok
    assert pairs(in_port(dlt_port())) == pairs(in_lake()) == [(1, 2), (4, 3)]


def test_a_later_date_that_commits_first_keeps_its_days():
    product, others = rolling(), [lambda: send(rolling(), 5, (4, 2))]
    send(product, 4, (2, 1), (4, 1), progress=lambda event: event.state == "publishing" and others and others.pop()())
    assert pairs(in_lake()) == [(2, 1), (4, 2)]


def test_a_rollback_takes_back_only_the_days_that_it_names_and_withdraws_the_file():
    product = rolling()
    good = send(product, 4, (2, 1), (3, 1), (4, 1)).release
    send(product, 5, (3, 2), (4, 2), (5, 2))
    dr.rollback(product, good, partitions=["2026-05-03"], **WHY)
    assert pairs(in_lake()) == [(2, 1), (3, 1), (4, 2), (5, 2)]
    assert failures(send(product, 5, (3, 2), (4, 2), (5, 2))) == {"withdrawn": 1}


def test_a_daily_consumer_gets_one_day_of_it():
    consumer = dr.Product("copy", rolling(source=rows((3, 1), (4, 2))), partition_by=dr.Daily("day"), outputs="lake")
    for write in (False, True):
        assert dr.run(consumer, business_date=may(4), write=write).collect()["id"].to_pylist() == [2]


@pytest.mark.parametrize("seed", seeds(6))
def test_in_any_order_each_day_ends_as_the_latest_file_that_covers_it(sqlite, seed):
    chance, files = random.Random(seed), {}
    ports = {"lake": "lake", "db": Breakable(sqlite()), "files": "out/{shop}_{business_date}.parquet"}
    product = rolling([dr.Daily("day", start="2026-05-01", covers=3), dr.Each("shop")], outputs=ports)
    for step in range(25):
        shop, day = chance.choice("ab"), chance.randint(1, 8)
        files[shop, day] = [(each, step) for each in range(max(day - 2, 1), day + 1) if chance.random() < 0.7]
        ports["db"].broken = chance.random() < 0.4
        delivery = product.replace(source=rows(*files[shop, day], shop=shop))
        dr.run(delivery, business_date=may(day), partition=shop, stop_on_failure=False)
    ports["db"].broken = False
    dr.sync(product)
    expected = []
    for shop in "ab":
        for day in range(1, 9):
            if covering := [last for last in range(day, day + 3) if (shop, last) in files]:
                expected += [(shop, *row) for row in files[shop, covering[-1]] if row[0] == day]
    assert in_lake() == in_port(sqlite()) == in_port("out") == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"outputs": {"lake": "lake", "log": dr.Database("sqlite:///a.db", table="t", mode="append")}},
            "each row again",
        ),
        ({"outputs": "out/{business_date}.csv"}, "its first port must be a Lake"),
        ({"rules": {"usual": dr.History()}}, "a delivery that covers several"),
    ],
)
def test_what_covers_cannot_work_with_is_refused(options, message):
    with pytest.raises(dr.DefinitionError, match=message):
        dr.validate(rolling(**options))


WORKING = dr.Daily("day", start="2026-05-01", calendar=dr.Calendar())


def test_mondays_delivery_brings_the_rows_of_the_weekend(sqlite):
    dr.run(dr.Product("source", rows((1, 1), (2, 2), (4, 4)), outputs=sqlite("source")))
    query = sqlite(query="SELECT * FROM source WHERE day >= $period_start AND day < $period_end")
    product = rolling(
        WORKING, source=query, outputs={"lake": "lake", "db": sqlite(), "f": "out/{business_date}.parquet"}
    )
    consumer = dr.Product("copy", product, partition_by=WORKING, outputs="lake")
    for day in (1, 4):
        good = dr.run(consumer, business_date=may(day)).upstream["tx"].release
    for found in (in_lake(), in_port(sqlite()), in_port("out"), in_lake("copy")):
        assert pairs(found) == [(1, 1), (2, 2), (4, 4)]
    assert good.partitions() == [may(1), may(2), may(4)]

    send(product, 4, (4, 5))
    assert pairs(in_lake()) == pairs(in_port(sqlite())) == [(1, 1), (4, 5)]
    dr.rollback(product, good, partitions=[may(4)], **WHY)
    assert pairs(in_lake()) == pairs(in_port(sqlite())) == [(1, 1), (2, 2), (4, 4)]
    assert failures(send(product, 4, (1, 9))) == {"partition": 1}


def test_a_day_that_was_delivered_before_it_was_closed_stays():
    send(rolling(dr.Daily("day")), 2, (2, 2))
    send(rolling(WORKING), 4, (4, 4))
    assert pairs(in_lake()) == [(2, 2), (4, 4)]


def test_without_a_lake_the_rows_of_a_weekend_are_refused(sqlite):
    assert send(rolling(WORKING, outputs=sqlite()), 4, (4, 4)).ok
    assert "rows of closed periods" in str(send(rolling(WORKING, outputs=sqlite()), 4, (2, 2), (4, 4)).failure)


@pytest.mark.parametrize("kind", ["duck", "postgres", "transform"])
def test_a_date_in_a_query_begins_at_midnight_in_the_zone_of_its_period(request, kind):
    instants = table(at=[datetime(2026, 5, 3, 15, 30, tzinfo=UTC), datetime(2026, 5, 4, 15, 30, tzinfo=UTC)])
    query = 'SELECT $business_date AS d, "at" FROM input WHERE "at" >= $period_start AND "at" < $period_end'
    options = {"source": instants, "transform": query}
    if kind != "transform":
        db = request.getfixturevalue(kind)
        dr.run(dr.Product("source", instants, outputs=db("input")))
        options = {"source": db(query=query)}
    product = dr.Product(
        "tokyo",
        contract=dr.Contract({"d": "date", "at": "timestamptz"}),
        rules={"inside": '"at" >= $period_start', "utc": 'hour("at") = 15'},
        partition_by=dr.Daily("d", timezone="Asia/Tokyo"),
        **options,
    )
    result = dr.run(product, business_date=may(4))
    assert result.collect()["at"].to_pylist() == instants["at"].to_pylist()[:1]


def test_hours_follow_their_zone(sqlite):
    ports = {"lake": "lake", "db": sqlite()}
    product = dr.Product(
        "hours", "in/{business_date:%Y%m%d%H}.csv", outputs=ports, partition_by=dr.Hourly("at", timezone="Asia/Kolkata")
    )
    for hour in (10, 11, 10):
        file(f"in/20260504{hour}.csv", "at", f"2026-05-04T{hour}:00+05:30", f"2026-05-04T{hour}:59+05:30")
        release = dr.run(product, business_date=f"2026-05-04T{hour}:00+05:30").release
    first = datetime(2026, 5, 4, 4, 30, tzinfo=UTC)
    assert release.partitions() == [first, first + timedelta(hours=1)]
    assert (release.rows, len(sqlite.rows())) == (4, 4)
    with pytest.raises(dr.DefinitionError, match=r"Write it like 2026-05-04T13:00\+05:30"):
        dr.run(product, business_date="2026-05-04T10:00Z")


def test_a_local_hour_that_comes_twice_is_not_read_or_written_twice():
    path, period = "in/{business_date:%Y%m%d%H}.csv", dr.Hourly("at", timezone="Europe/Berlin")
    file("in/2026102502.csv", "at", "2026-10-25T00:10Z")
    product = dr.Product("hours", path, partition_by=period)
    assert dr.check(product, business_date="2026-10-25T00:00Z").ok
    assert "The clocks go back" in str(dr.check(product, business_date="2026-10-25T01:00Z").failure)
    with pytest.raises(dr.DefinitionError, match="needs %z"):
        dr.validate(dr.Product("hours", partition_by=period, outputs=path))


@pytest.mark.parametrize(
    ("period", "name", "first", "last", "other"),
    [
        (dr.Quarterly("day"), "2026-Q2", date(2026, 4, 1), date(2026, 6, 30), dr.Monthly("day")),
        (dr.Yearly("day"), "2026", date(2026, 1, 1), date(2026, 12, 31), dr.Yearly("day", starts_in=2)),
        (dr.Yearly("day", starts_in=4), "2026-04-01", date(2026, 4, 1), date(2027, 3, 31), dr.Quarterly("day")),
        (dr.Weekly("day", starts_on="sunday"), "2026-05-03", may(3), may(9), dr.Weekly("day")),
    ],
)
def test_quarters_years_and_other_weeks(duck, period, name, first, last, other):
    product, one = dr.Product("p", partition_by=period, outputs={"lake": "lake", "db": duck()}), timedelta(1)
    assert failures(dr.check(product, table(day=[first - one, first, last, last + one]), business_date=name)) == {
        "partition": 2
    }
    dr.run(product, table(day=[last + one]), business_date=last + one)
    for _ in range(2):
        assert dr.run(product, table(day=[first, last]), business_date=name).title == f"p for {name}"
    assert (
        deltalake.DeltaTable("lake/products/p").to_pyarrow_table(engine="datafusion").num_rows == len(duck.rows()) == 3
    )
    with pytest.raises(dr.PublishError, match="cannot change"):
        dr.run(product.replace(partition_by=other), table(day=[first]), business_date=other.containing(first))


def parts(**options):
    return rolling(dr.Daily("day"), source=dr.Csv("in/{business_date}_*.csv", **options))


def arrive(name, id):
    return file(f"in/2026-05-04_{name}.csv", "id,day,shop", f"{id},2026-05-04,a")


def run(product, **options):
    return dr.run(product, business_date=may(4), stop_on_failure=False, **options)


def test_a_file_that_was_delivered_and_is_gone_blocks_its_period():
    arrive("am", 1), run(parts())
    arrive("am", 2), arrive("noon", 3)
    assert run(parts()).ok
    Path("in/2026-05-04_noon.csv").rename("in/2026-05-04_midday.csv")
    assert run(parts()).ok

    Path("in/2026-05-04_am.csv").unlink(), arrive("pm", 4)
    blocked = run(parts())
    assert "lacks 2026-05-04_am.csv" in blocked.checks["missing_files"].message
    assert pairs(in_lake()) == [(4, 2), (4, 3)]
    assert run(parts(), waiver=dr.Waiver("missing_files", blocked.digest, **WHY)).ok
    assert pairs(in_lake()) == [(4, 3), (4, 4)]
    assert run(parts()).ok


def test_with_latest_only_the_last_file_by_name_counts():
    arrive("v9", 9), run(parts(files="latest"))
    arrive("v10", 10), arrive("v2", 2), Path("in/2026-05-04_v9.csv").unlink()
    assert run(parts(files="latest")).ok
    assert pairs(in_lake()) == [(4, 10)]
