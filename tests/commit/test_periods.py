"""A delivery replaces exactly its period in every kind of port, and each reader gets exactly its own."""

from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import deltalake
import pandas as pd
import pyarrow as pa
import pytest
from support import Breakable, failures, file, table

import dataraft_core as dr

BERLIN = "Europe/Berlin"
CASES = {
    "months of dates": (dr.Monthly("at"), "date", "2024-02"),
    "months of instants": (dr.Monthly("at", timezone=BERLIN), "timestamptz", "2026-03"),
    "weeks of local times": (dr.Weekly("at"), "timestamp", "2020-W53"),
    "a day of 25 hours": (dr.Daily("at", timezone=BERLIN), "timestamptz", "2026-10-25"),
    "hours": (dr.Hourly("at"), "timestamptz", "2026-10-25T00:00Z"),
    "hours with no zone": (dr.Hourly("at"), "timestamp", "2026-12-31T23:00Z"),
}


def product_of(period, kind, **more):
    contract = dr.Contract({"at": kind, "n": "int64"}, allow_empty=True)
    return dr.Product("p", contract=contract, partition_by=period, **more)


def edges(product, start, n):
    """The first and the last value that a period can hold."""
    arrow = product.columns["at"].arrow_type
    first, end = product.period.bounds(start, arrow)
    step = timedelta(days=1) if arrow == pa.date32() else timedelta(microseconds=1)
    return table(at=pa.array([first, end - step], arrow), n=[n, n])


def numbers(product, source):
    rows = dr.check(dr.Product("p", source, contract=product.contract)).collect()
    return rows.sort_by("at")["n"].to_pylist()


@pytest.mark.parametrize("case", CASES)
def test_a_correction_replaces_its_period_and_leaves_both_neighbours(case, db, lake):
    period, kind, name = CASES[case]
    warehouse = Breakable(dr.Database(db.url, table="p"), broken=False)
    product = product_of(period, kind, outputs={"lake": lake, "db": warehouse, "file": "out/{business_date}.csv"})
    start = period.named(name)
    for n, day in enumerate([period.before(start), start, period.after(start)]):
        last = dr.run(product, edges(product, day, n), business_date=day)

    warehouse.broken = True
    failed = dr.run(product, edges(product, start, 7).slice(1), business_date=name, stop_on_failure=False)
    warehouse.broken = False
    assert dr.retry_ports(product, failed.run_id).status == "published"
    release = lake.release("p")
    plain = deltalake.DeltaTable(release.uri).to_pyarrow_dataset().to_table()
    assert plain.column_names == ["at", "n"]
    for source in (release, plain, warehouse.target, "out/*.csv"):
        assert numbers(product, source) == [0, 0, 7, 2, 2]
    assert release.partitions() == [period.before(start), start, period.after(start)]
    assert release.delivery([name]).rows == 1

    dr.rollback(product, last.release, partitions=name, by="team:ops", reason="wrong")
    dr.run(product, edges(product, start, 0).slice(0, 0), business_date=period.after(start))
    for source in (lake.release("p"), warehouse.target, "out/*.csv"):
        assert numbers(product, source) == [0, 0, 1, 1]
    assert dr.clean(product, keep=1, apply=True).releases
    assert lake.verify().ok


@pytest.mark.parametrize("case", CASES)
def test_a_row_just_outside_the_period_blocks(case):
    period, kind, name = CASES[case]
    product, start = product_of(period, kind), period.named(name)
    rows = pa.concat_tables(edges(product, day, 0) for day in (period.before(start), start, period.after(start)))
    assert failures(dr.check(product, rows, business_date=name)) == {"partition": 4}


@pytest.mark.parametrize("case", CASES)
def test_sql_and_functions_get_the_bounds_of_the_period(case, db):
    period, kind, name = CASES[case]
    product, start = product_of(period, kind), period.named(name)
    days = (period.before(start), start, period.after(start))
    rows = pa.concat_tables(edges(product, day, n) for n, day in enumerate(days))
    dr.run(dr.Product("all", rows, outputs=dr.Database(db.url, table="everything")))
    inside = '"at" >= $period_start AND "at" < $period_end'

    def pulled(period_start, period_end):
        return rows.filter([period_start <= value < period_end for value in rows["at"].to_pylist()])

    for changes in (
        {"source": rows, "transform": f"SELECT * FROM input WHERE {inside}", "rules": {"inside": inside}},
        {"source": dr.Database(db.url, query=f"SELECT * FROM everything WHERE {inside}")},
        {"source": pulled},
    ):
        assert dr.run(product.replace(**changes), business_date=name).collect()["n"].to_pylist() == [1, 1]


def test_bounds_that_have_no_one_meaning_are_refused():
    transform = "SELECT * FROM input WHERE d >= $period_start"
    with pytest.raises(dr.DefinitionError, match="has no periods"):
        dr.validate(dr.Product("p", "in.csv", transform=transform))
    with pytest.raises(dr.DefinitionError, match="Declare it in a contract"):
        dr.validate(dr.Product("p", "in.csv", transform=transform, partition_by=dr.Monthly("d", timezone=BERLIN)))


def test_with_no_contract_the_column_holds_dates_unless_it_has_times(lake):
    monthly = dr.Product("p", partition_by=dr.Monthly("at"))
    dates = pd.DataFrame({"at": pd.to_datetime(["2026-05-04"])})
    assert dr.check(monthly, dates, business_date="2026-05").collect().schema.types == [pa.date32()]
    hourly = dr.Product("p", partition_by=dr.Hourly("at"), outputs=lake)
    dr.run(hourly, file("a.csv", "at", "2026-05-04T13:59:00Z"), business_date="2026-05-04T13:00Z")
    assert lake.release("p").partitions() == [datetime(2026, 5, 4, 13, tzinfo=UTC)]


def test_a_new_column_keeps_the_other_months_and_who_delivered_them(lake):
    product = dr.Product("p", partition_by=dr.Monthly("at"), outputs=lake)
    may = dr.run(product, table(at=[date(2026, 5, 9)]), business_date="2026-05").release
    june = dr.run(product, table(at=[date(2026, 6, 9)], note=["x"]), business_date="2026-06").release
    assert june.collect()["note"].to_pylist() == [None, "x"]
    assert deltalake.DeltaTable(june.uri).to_pyarrow_dataset().to_table().sort_by("at")["note"].to_pylist() == [
        None,
        "x",
    ]
    assert june.origin("2026-05") == may


def test_a_key_stays_unique_across_months(lake):
    contract = dr.Contract({"at": "date", "id": "int64"}, key="id")
    product = dr.Product("p", contract=contract, partition_by=dr.Monthly("at"), outputs=lake)
    for day in (9, 10):
        dr.run(product, table(at=[date(2026, 5, day)], id=[1]), business_date="2026-05")
    with pytest.raises(dr.BlockedError, match="unique_key"):
        dr.run(product, table(at=[date(2026, 6, 9)], id=[1]), business_date="2026-06")


@pytest.mark.parametrize("other", [dr.Daily("at", timezone=BERLIN), dr.Monthly("at"), None])
def test_a_lake_refuses_to_cut_a_table_in_another_way(lake, other):
    product = product_of(dr.Monthly("at", timezone=BERLIN), "timestamptz", outputs=lake)
    rows = table(at=[datetime(2026, 5, 1, 12, tzinfo=UTC)], n=[1])
    dr.run(product, rows, business_date="2026-05")
    with pytest.raises(dr.PublishError, match="partitioned by each month of at"):
        dr.run(product.replace(partition_by=other), rows, business_date="2026-05-01")


def test_a_port_that_could_not_replace_a_whole_period_is_refused():
    class ByValue:
        capabilities = dr.Capabilities(write=True, partitions=True)

        def write(self, delivery, context):
            raise AssertionError

    with pytest.raises(dr.DefinitionError, match="periods=True"):
        dr.validate(dr.Product("p", "in.csv", partition_by=dr.Monthly("at"), outputs=ByValue()))
    with pytest.raises(dr.PublishError, match="periods=True"):
        daily = dr.Product("p", partition_by=dr.Daily("at"), outputs=ByValue())
        dr.run(daily, table(at=[datetime(2026, 5, 4, 9)]), business_date="2026-05-04")
    with pytest.raises(dr.DefinitionError, match="day and hour"):
        dr.validate(dr.Product("p", "in.csv", partition_by=dr.Hourly("at"), outputs="{business_date:%Y%m%d}.csv"))


def test_a_week_may_be_named_by_its_number_in_a_path():
    product = dr.Product("p", partition_by=dr.Weekly("at"), outputs="{business_date:%G-W%V}.csv")
    dr.run(product, table(at=[date(2021, 1, 2)]), business_date="2020-12-28")
    assert Path("2020-W53.csv").exists()


def test_a_monthly_consumer_waits_for_every_working_day_and_gets_only_its_month(lake):
    period = dr.Daily("at", start="2026-04-30", calendar=dr.Calendar(country="US"))
    days = dr.Product("days", lambda business_date: table(at=[business_date]), partition_by=period, outputs=lake)
    month = dr.Product("month", days, partition_by=dr.Monthly("at"), outputs=lake)
    assert dr.check(month, business_date="2026-05").status == "missing"
    *first, friday, monday = period.expected(date(2026, 4, 30), date(2026, 6, 1))
    for day in (*first, monday):
        dr.run(days, business_date=day)
    with pytest.raises(dr.MissingSourceError, match=r"days has not published 2026-05-29\."):
        dr.run(month, business_date="2026-05")
    dr.run(days, business_date=friday)
    assert dr.run(month, business_date="2026-05").rows == 20
    assert dr.check(month, table(at=[friday]), business_date="2026-05").rows == 1
    with pytest.raises(dr.DefinitionError, match="2026-05-25 is closed"):
        dr.run(days, business_date="2026-05-25")


def test_a_consumer_of_the_same_months_gets_one_month(lake):
    months = dr.Product(
        "months", lambda period_start: table(at=[period_start]), partition_by=dr.Monthly("at"), outputs=lake
    )
    dr.run(months, business_date="2026-05")
    assert dr.run(dr.Product("same", months, partition_by=dr.Monthly("at")), business_date="2026-06").rows == 1
    assert dr.run(dr.Product("whole", months), business_date="2026-06").rows == 2


def test_new_holidays_rewrite_no_verdict(lake, monkeypatch):
    def product(*closed):
        period = dr.Daily("at", calendar=dr.Calendar(holidays=closed))
        return dr.Product("p", partition_by=period, outputs=dr.Output(lake, dr.SLA("08:00", working_days_after=1)))

    monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: datetime(2026, 5, 11, 9, tzinfo=UTC))
    friday = date(2026, 5, 8)
    late = dr.run(product(), table(at=[friday]), business_date=friday).ports["primary"].sla
    assert late.status == "late"
    assert dr.sla_status(product("2026-05-11"), friday)["primary"] == late
    assert dr.sla_status(product(), "2026-05-09")["primary"].status == "not_due"


def test_a_month_gets_only_its_own_days_of_a_week(lake):
    def week(period_start):
        return table(at=[period_start + timedelta(days) for days in range(7)])

    weeks = dr.Product("weeks", week, partition_by=dr.Weekly("at"), outputs=lake)
    for monday in weeks.period.each(date(2026, 4, 27), date(2026, 5, 25)):
        dr.run(weeks, business_date=monday)
    assert dr.run(dr.Product("month", weeks, partition_by=dr.Monthly("at")), business_date="2026-05").rows == 31


def test_a_month_never_runs_one_day_of_what_lies_behind_a_product_with_no_periods(lake):
    days = dr.Product(
        "days", lambda business_date: table(at=[business_date]), partition_by=dr.Daily("at"), outputs=lake
    )
    month = dr.Product("month", dr.Product("all", days, outputs=lake), partition_by=dr.Monthly("at"))
    assert dr.run(month, business_date="2026-05", stop_on_failure=False).status == "missing"
    assert lake.releases("days") == []
