"""All that version 0.3.0 stored opens, and its unfinished runs can be finished."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from bundle_support import delivery, sums
from formats import stored_0_3_0 as stored
from support import file, table

import dataraft_core as dr
from dataraft_core.api.hosted import Hosted

LAKE = dr.Lake("lake")


@pytest.fixture(autouse=True)
def unpacked(own_folder):
    with tarfile.open(stored.ARCHIVE) as archive:
        archive.extractall(filter="data")
    Path("register").mkdir()


def finish(subject):
    (waiting,) = dr.unfinished_runs(subject)
    assert dr.retry_ports(subject, waiting["run_id"]).ok
    assert dr.unfinished_runs(subject) == []


def in_sqlite(query):
    with closing(sqlite3.connect("store.db")) as connection:
        return connection.execute(query).fetchall()


def in_duckdb(path, query):
    with duckdb.connect(path) as connection:
        return connection.execute(query).fetchall()


def test_releases_reports_bindings_and_evidence_open():
    first, corrected, restored, waived = LAKE.releases("parcels")
    weights = [release.collect()["kg"].to_pylist() for release in (first, corrected, restored, waived)]
    assert weights == [[5, 7], [5, 49], [5, 7], [5, 7, 70]]
    assert restored.provenance["rollback"]["reason"] == "A wrong scale"
    assert waived.provenance["waivers"][0]["reason"] == "A piano"
    assert LAKE.verify().ok
    assert dr.verify_report(LAKE, "may").figures[0].recomputed.value == 12
    assert Hosted(stored.parcels()).bound_release("a-reader", None) == waived
    assert {run["status"] for run in dr.list_runs("runs")} == {"published", "blocked", "error"}
    assert dr.sla_status(stored.parcels(), "2026-05-04")["lake"].status == "late"
    assert dr.Rds("people_for_r").release("people").rows == 4999


def test_the_file_that_its_rollback_replaced_is_withdrawn():
    result = dr.check(stored.parcels(), business_date="2026-05-04")
    assert result.checks["withdrawn"].status == "failed"


@pytest.mark.skipif(duckdb.__version__ < "2", reason="dlt made its warehouse with DuckDB 2, whose files 1 cannot open")
def test_a_products_unfinished_run_is_finished_and_publishing_goes_on():
    product = stored.parcels()
    finish(product)
    assert dr.resend_catalogs(product) == 0
    assert LAKE.releases("parcels")[0].run_id in Path("register/runs.txt").read_text()
    assert duckdb.sql("SELECT kg FROM 'parcels/2026-05-05.csv'").fetchall() == [(70,)]
    file("inbox/parcels_2026-05-06.csv", "day,id,kg", "2026-05-06,4,8")
    dr.run(product, business_date="2026-05-06")
    for path, name in (("store.duckdb", "parcels"), ("warehouse.duckdb", "raw.parcels")):
        assert in_duckdb(path, f"SELECT kg FROM {name} ORDER BY id") == [(5,), (7,), (70,), (8,)]


def test_an_unfinished_run_of_changes_is_finished_and_deleted_keys_stay_deleted():
    product = stored.members()
    finish(product)
    assert duckdb.sql("SELECT count(*), min(name) FILTER (id = 'm0000') FROM 'members/all.csv'").fetchall() == [
        (4999, "Renamed")
    ]
    result = dr.run(product, table(id=["m4999", "m5000"], at=[1, 4], name=["Back", "New"], op=["U", "U"]))
    assert (result.changes.inserted, result.changes.unchanged) == (1, 1)
    assert in_sqlite("SELECT id FROM members WHERE id > 'm4998'") == [("m5000",)]


def test_an_unfinished_run_of_a_bundle_is_finished():
    bundle = stored.closing()
    finish(bundle)
    assert duckdb.sql("SELECT net FROM 'lines/all.csv'").fetchall() == [(9,)]
    dr.run(bundle, sources=delivery(1, 2))
    assert list(map(sums, LAKE.bundle_releases("close"))) == [(12, 12), (9, 9), (3, 3)]
    assert in_sqlite("SELECT sum(total) FROM orders") == in_sqlite("SELECT sum(net) FROM lines") == [(3,)]


def test_an_unfinished_run_with_no_lake_is_finished_and_appends_nothing_twice():
    finish(stored.journal())
    assert duckdb.sql("SELECT id FROM 'journal/last.csv'").fetchall() == [(2,)]
    assert in_sqlite("SELECT id FROM journal") == [(1,), (2,)]


def test_dbts_model_is_read_with_the_release_behind_it():
    result = dr.check(dr.Product("total", stored.analytics().model("total")))
    assert result.collect() == table(kg=[12])
    assert [bound["release"] for bound in result.inputs["input"]["built_from"]] == [LAKE.releases("parcels")[2].id]
