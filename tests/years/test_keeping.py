"""The archive, retention, columns that were renamed, and tokens."""

import hmac
import shutil
import stat
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from byte_search import files_with
from state_support import deliver, may, sales_with
from support import file, table

import dataraft_core as dr
from dataraft_core.errors import DefinitionError

ARCHIVE = Path("lake/products/sales/_dataraft/archive")


def test_a_replay_reads_the_last_files_even_blocked_ones(lake):
    sales = sales_with(archive=True)
    deliver(sales, 1, 5), deliver(sales, 1, 6), deliver(sales, 1, 6)
    assert deliver(sales, 2, -1).status == "blocked"
    assert len(list((ARCHIVE / "files").iterdir())) == 3
    assert stat.S_IMODE(ARCHIVE.stat().st_mode) == 0o700
    shutil.rmtree("in")

    mended = sales.replace(transform="SELECT day, id, abs(kg) * 10 AS kg FROM input")
    assert all(dr.run(mended, business_date=may(day), replay=True).ok for day in (1, 2))
    assert sorted(lake.release("sales").collect()["kg"].to_pylist()) == [10, 60]
    assert dr.run(mended, business_date=may(3), replay=True, stop_on_failure=False).status == "missing"


def test_an_archived_file_that_was_changed_is_not_replayed():
    deliver(sales_with(archive=True), 1, 5)
    [kept] = (ARCHIVE / "files").iterdir()
    kept.chmod(0o600)
    kept.write_text("day,id,kg\n2026-05-01,10,9\n")
    result = dr.run(sales_with(archive=True), business_date=may(1), replay=True, stop_on_failure=False)
    assert "has changed since it was archived" in str(result.failure)


def test_an_archive_needs_a_lake_and_a_replay_an_archive():
    with pytest.raises(DefinitionError, match="first port must be a Lake"):
        deliver(sales_with(archive=True, outputs="out/{business_date}.csv"), 1, 5)
    with pytest.raises(DefinitionError, match="archive"):
        deliver(sales_with(), 1, 5, replay=True)


def test_clean_obeys_each_retention(lake, monkeypatch):
    retention = dr.Retention(releases="100 days", rejects="10 days", archive="50 days")
    sales = sales_with(archive=True, retention=retention)
    deliver(sales, 1, 5), deliver(sales, 1, 6), deliver(sales, 1, -777)

    def kept_after(days):
        monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: datetime.now(UTC) + timedelta(days))
        lake.clean(keep=1, older_than=timedelta(0), apply=True)
        rejects = [path for path in Path().rglob("*.parquet") if "rejects" in path.parts]
        return len(lake.releases("sales")), len(list((ARCHIVE / "files").iterdir())), len(rejects)

    assert [kept_after(days) for days in (5, 20, 60, 120)] == [(2, 3, 1), (2, 3, 0), (2, 0, 0), (1, 0, 0)]


@pytest.mark.parametrize("header", ["weight", "WEIGHT", "kg"])
def test_a_renamed_column_stays_one_column(lake, header):
    contract = dr.Contract({"day": "date", "id": "int64", "kg": dr.Column("int64", aliases=["weight"])}, version="2")
    deliver(sales_with(), 1, 5)
    file("in/sales_2026-05-02.csv", f"day,id,{header}", "2026-05-02,1,7")
    dr.run(sales_with(contract=contract), business_date=may(2))
    rows = lake.release("sales").collect()
    assert (rows.column_names, sorted(rows["kg"].to_pylist())) == (["day", "id", "kg"], [5, 7])


def test_two_names_of_a_column_are_an_error_and_a_rename_is_pointed_out():
    product = dr.Product("p", contract=dr.Contract({"id": "int64", "kg": dr.Column("int64", aliases=["weight"])}))
    assert dr.check(product, table(id=[1], weight=[1])).collect().to_pylist() == [{"id": 1, "kg": 1}]
    for both in (table(id=[1], kg=[1], weight=[2]), file("both.csv", "id,kg,weight", "1,1,2")):
        assert not dr.check(product, both).ok
    assert "aliases" in str(dr.check(product, table(id=[1], mass=[1])).failure)


@pytest.mark.parametrize("key", ["a long secret", "ü" * 70])
def test_a_token_is_an_hmac_whose_key_is_never_stored(lake, key):
    port = dr.Output("out.parquet", view="SELECT token(email) AS who FROM input", token_key=key)
    product = dr.Product("p", table(email=["zoë@example.org", None]), outputs={"lake": lake, "partner": port})
    result = dr.run(product, evidence="evidence")
    expected = hmac.new(key.encode(), "zoë@example.org".encode(), "sha256").hexdigest()
    assert pq.read_table("out.parquet")["who"].to_pylist() == [expected, None]
    assert (files_with(key), key in f"{product!r} {port!r} {result!r}") == ([], False)
    with pytest.raises(DefinitionError, match="token_key"):
        dr.Output("out.parquet", view="SELECT token(email) AS who FROM input")
