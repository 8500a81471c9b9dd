"""Comparing ports with their releases."""

import sqlite3
from pathlib import Path

import pytest
from change_support import feed, orders
from state_support import deliver, sales_with
from support import Recorder

import dataraft_core as dr


def with_port(port, **options):
    sales = sales_with(outputs={"lake": "lake", "port": port}, **options)
    deliver(sales, 1, 1, 2), deliver(sales, 2, 3), deliver(sales, 1, 4, 5)
    return sales


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl", "xlsx"])
def test_files_agree_until_one_is_exchanged(ending):
    sales = with_port(f"out/{{business_date}}.{ending}")
    assert vars(dr.verify_ports(sales)) == {"compared": 2, "findings": [], "skipped": []}
    Path(f"out/2026-05-01.{ending}").replace(f"out/2026-05-02.{ending}")
    outcome = dr.verify_ports(sales)
    assert outcome.findings == [
        "The port port of sales for 2026-05-02 lacks 1 row of the release, and has 2 rows that the release does not. "
        "To write it again: dataraft sync sales --port port --date 2026-05-02"
    ]
    assert "no file for 1 partition" in outcome.skipped[0]


@pytest.mark.parametrize("view", [None, "SELECT day, kg * 2 AS twice FROM input WHERE kg > 3"])
def test_a_database_agrees(db, view):
    assert vars(dr.verify_ports(with_port(dr.Output(db("sales"), view=view)))) == {
        "compared": 1,
        "findings": [],
        "skipped": [],
    }


@pytest.mark.parametrize(
    "change", ["UPDATE s SET kg = 9 WHERE kg = 3", "INSERT INTO s SELECT * FROM s", "UPDATE s SET day = 'x'"]
)
def test_another_programs_change_is_found_and_a_reset_undoes_it(change):
    sales = with_port(dr.Database("sqlite:///d.db", table="s"))
    with sqlite3.connect("d.db") as connection:
        connection.execute(change)
    [finding] = dr.verify_ports(sales).findings
    assert (dr.status(sales).ok, finding.endswith("dataraft sync sales --port port --reset")) == (True, True)
    dr.sync(sales, port="port", reset=True)
    assert dr.verify_ports(sales).ok


def test_a_mirror_and_a_table_of_changes_agree(sqlite):
    product = orders(outputs={"lake": "lake", "mirror": dr.Lake("mirror"), "db": sqlite()})
    dr.run(product, feed((1, 1, 1), (2, 1, 2))), dr.run(product, feed((1, 2, 5)))
    assert vars(dr.verify_ports(product)) == {"compared": 2, "findings": [], "skipped": []}


def test_what_cannot_be_read_is_named_and_a_port_that_appends_must_have_the_releases_rows():
    port = Recorder()
    log = dr.Database("sqlite:///d.db", table="s", mode="append")
    product = dr.Product("p", [{"n": 1}], outputs={"lake": "lake", "api": port, "log": log})
    dr.run(product)
    assert (dr.verify_ports(product).compared, dr.verify_ports(product).skipped) == (
        1,
        ["The port api of p cannot be read."],
    )
    dr.run(product, [{"n": 2}])
    assert dr.verify_ports(product).ok
    Path("d.db").unlink()
    assert "cannot be read" in dr.verify_ports(product).findings[0]
    assert [each.action for each in dr.status(product).problems] == ["dataraft sync p --port log --reset"]
