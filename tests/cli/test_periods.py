"""Periods and calendars in a project file, and running a whole project."""

from pathlib import Path

import pytest
from support import file

import dataraft_core as dr

PROJECT = """
products:
  close:
    source: trades
    transform: SELECT $period_start AS month, count(*) AS trades FROM input
    partition_by: {column: month, every: month, start: 2026-04}
    outputs:
      lake: {lake: lake, sla: {available_by: "18:00", working_days_after: 3, calendar: {country: US}}}
  trades:
    source: in/{business_date}.csv
    rules: {known: {reference: symbol, to: symbols}}
    partition_by: {column: day, start: 2026-04-27, calendar: {market: NYSE, holidays: [2026-04-29]}}
    outputs: {lake: lake, log: {database: "sqlite:///log.db", table: trades, mode: append}}
  symbols:
    source: symbols.csv
metrics:
  trades: {expression: count(*), product: trades, time: day, kind: flow}
"""


@pytest.fixture(autouse=True)
def project():
    Path("dataraft.yaml").write_text(PROJECT)
    file("symbols.csv", "symbol", "A")
    for day in (27, 28, 30):
        file(f"in/2026-04-{day}.csv", "day,symbol", f"2026-04-{day},A")


def test_a_range_leaves_out_closed_days_and_one_closed_day_is_refused(dataraft):
    dataraft("run symbols")
    answer = dataraft("run trades --date 2026-04-27..2026-05-03")
    assert "3 published (3 rows), 1 missing" in answer.out
    assert "2026-04-29 is closed" in dataraft("run trades --date 2026-04-29").err
    assert "close for 2026-04: published" in dataraft("run close --date 2026-04").out
    assert "does not name one month" in dataraft("run close --date 2026-04-17").err
    assert "2026-04 lake late by" in dataraft("status close --date 2026-04").words
    assert "2026-05-05 18:00 UTC" in dataraft("status --date 2026-04-17").words
    assert "2026-04-01 3" in dataraft("measure trades --by month").words


def test_all_products_run_once_and_in_order(dataraft):
    answer = dataraft("run --all --date 2026-04 --json")
    assert answer.code == 0
    assert [run["product"] for run in answer.json["runs"]] == ["symbols", "trades", "trades", "trades", "close"]
    assert dr.check(dr.Product("log", dr.Database("sqlite:///log.db", table="trades"))).rows == 3
    assert dr.Lake("lake").release("close").collect()["trades"].to_pylist() == [3]


def test_what_needs_a_failed_product_is_not_run(dataraft):
    file("in/2026-04-28.csv", "day,symbol", "2026-04-28,B")
    answer = dataraft("run --all --date 2026-04")
    assert answer.code == 3
    assert "close: not run, since trades did not succeed" in answer.out
    assert dr.Lake("lake").release("trades").rows == 2


def test_with_no_date_each_product_takes_the_one_that_is_due(dataraft, clock):
    clock("2026-04-29T07:00Z")
    answer = dataraft("run --all --json")
    assert [(run["product"], run["business_date"]) for run in answer.json["runs"]] == [
        ("symbols", None),
        ("trades", "2026-04-28"),
    ]
    assert [run["product"] for run in dataraft("run --all --json").json["runs"]] == ["symbols"]
