"""A value that is left out is in no byte that was written for readers, whatever the source and the port."""

import json
import random
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

import dlt
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from byte_search import files_with
from support import slow, table

import dataraft_core as dr

RARE = "Zebulon Quixote"
ROWS = 1_500
CHANGES = dr.Changes(order_by="at", deleted="age < 0")


def people(repeated, seed):
    """Rows of which one has the rare name, and is the only child. Returns them with its id."""
    chance = random.Random(seed)
    names = [f"Name {chance.randrange(50) if repeated else number}" for number in range(ROWS)]
    ages = [chance.randrange(18, 90) for _ in names]
    rare = chance.randrange(ROWS)
    names[rare], ages[rare] = RARE, 7
    return table(id=range(ROWS), at=[1] * ROWS, age=ages, name=names), rare


def with_dictionary(rows):
    return rows.set_column(3, "name", rows["name"].dictionary_encode())


def in_file(name, write):
    def source(rows):
        Path("inbox").mkdir(exist_ok=True)
        write(rows, f"inbox/{name}")
        return f"inbox/{name}"

    return source


def write_lines(rows, path):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows.to_pylist()))


def write_with_duckdb(rows, path):
    duckdb.from_arrow(rows).write_parquet(path)


def in_duckdb(rows):
    Path("inbox").mkdir(exist_ok=True)
    with duckdb.connect("inbox/source.duckdb") as connection:
        connection.execute("CREATE OR REPLACE TYPE names AS ENUM (SELECT DISTINCT name FROM rows)")
        connection.execute("CREATE OR REPLACE TABLE people AS SELECT * REPLACE (name::names AS name) FROM rows")
    return dr.Database("duckdb:///inbox/source.duckdb", table="people")


def in_sqlite(rows):
    Path("inbox").mkdir(exist_ok=True)
    with closing(sqlite3.connect("inbox/source.db")) as connection:
        rows.to_pandas().to_sql("people", connection, index=False, if_exists="replace")
    return dr.Database("sqlite:///inbox/source.db", table="people")


SOURCES = {
    "parquet": in_file("a.parquet", pq.write_table),
    "parquet of a dictionary": in_file("a.parquet", lambda rows, path: pq.write_table(with_dictionary(rows), path)),
    "parquet of DuckDB": in_file("a.parquet", write_with_duckdb),
    "csv": in_file("a.csv", pyarrow.csv.write_csv),
    "json lines": in_file("a.jsonl", write_lines),
    "json": in_file("a.json", lambda rows, path: Path(path).write_text(json.dumps(rows.to_pylist()))),
    "excel": in_file("a.xlsx", lambda rows, path: rows.to_pandas().to_excel(path, index=False)),
    "arrow": with_dictionary,
    "records": lambda rows: rows.to_pylist(),
    "pandas": lambda rows: rows.to_pandas().astype({"name": "category"}),
    "polars": lambda rows: pl.from_arrow(rows).cast({"name": pl.Categorical}),
    "duckdb": in_duckdb,
    "sqlite": in_sqlite,
    "release": lambda rows: dr.run(dr.Product("sent", rows, outputs="inbox/lake")).release,
}


def targets(every):
    few = {"lake": dr.Lake("lake"), "parquet": dr.Parquet("out/a.parquet"), "copy": dr.Lake("second")}
    if not every:
        return few
    return few | {
        "csv": dr.Csv("out/a.csv.gz"),
        "lines": dr.JsonLines("out/a.jsonl"),
        "json": dr.Json("out/a.json"),
        "excel": dr.Excel("out/a.xlsx"),
        "sqlite": dr.Database("sqlite:///out/a.db", table="people"),
        "duckdb": dr.Database("duckdb:///out/a.duckdb", table="people"),
        "dlt": dr.Dlt(dlt.destinations.duckdb("warehouse.duckdb"), dataset="raw", table="people"),
    }


def contract(version="1", **more):
    return dr.Contract({"id": "int64", "at": "int64", "age": "int64", **more}, key="id", version=version)


def product(ports, **options):
    return dr.Product("people", **{"contract": contract(name="string"), "outputs": ports, **options})


def quarantined(source, rows, rare, ports):
    rules = {"adult": dr.Rule("age >= 18", "quarantine", threshold=0.1), "usual": dr.History()}
    dr.run(product({**ports, "r": dr.Rds("for_r")}, rules=rules), source(rows))
    return ["rejects"]


def quarantined_by_a_window(source, rows, rare, ports):
    rules = {"not_youngest": dr.Rule("age > min(age) OVER ()", "quarantine", threshold=0.1)}
    dr.run(product(ports, rules=rules), source(rows))
    return ["rejects"]


def filtered_by_a_transform(source, rows, rare, ports):
    dr.run(product(ports, source=source(rows), transform="FROM input WHERE age >= 18"))
    return []


def hidden_by_a_view(source, rows, rare, ports):
    views = {name: dr.Output(target, view="FROM input WHERE age >= 18") for name, target in ports.items()}
    dr.run(product({"own": dr.Lake("own"), **views}), source(rows))
    return ["own"]


def in_a_hidden_column(source, rows, rare, ports):
    views = {name: dr.Output(target, view="SELECT id, age FROM input") for name, target in ports.items()}
    dr.run(product({"own": dr.Lake("own"), **views}), source(rows))
    return ["own"]


def changed(source, rows, ports, change, later=None):
    first = product(ports, changes=CHANGES, source=source(rows))
    dr.run(first)
    assert files_with(RARE, "inbox")
    dr.run(later or first, change)
    dr.clean(later or first, keep=1, apply=True)
    return []


def overwritten(source, rows, rare, ports):
    return changed(source, rows, ports, table(id=[rare], at=[2], age=[7], name=["Name 1"]))


def deleted(source, rows, rare, ports):
    return changed(source, rows, ports, table(id=[rare], at=[2], age=[-1], name=[RARE]))


def in_a_dropped_column(source, rows, rare, ports):
    later = product(ports, changes=CHANGES, contract=contract("2"))
    return changed(source, rows, ports, table(id=[ROWS], at=[2], age=[30]), later)


def replaced(source, rows, rare, ports):
    whole = product(ports, rules={"usual": dr.History()})
    dr.run(whole, source(rows))
    dr.run(whole, with_dictionary(rows).filter(pa.compute.field("age") >= 18))
    dr.clean(whole, keep=1, apply=True)
    return []


ONCE_PUBLISHED = [overwritten, deleted, in_a_dropped_column, replaced]
FATES = [
    quarantined,
    quarantined_by_a_window,
    filtered_by_a_transform,
    hidden_by_a_view,
    in_a_hidden_column,
    *ONCE_PUBLISHED,
]
QUICK = ("parquet", "pandas")


def assert_gone(fate, source, repeated, ports):
    rows, rare = people(repeated, f"{fate.__name__} {source}")
    private = fate(SOURCES[source], rows, rare, ports)
    assert dr.Lake("lake").release("people").rows >= ROWS - 1
    duckdb_files = [name for name in ("duckdb", "dlt") if name in ports]
    for name in duckdb_files:
        assert RARE not in str(dr.check(dr.Product("reader", ports[name])).collect().to_pylist())
    if duckdb_files and fate in ONCE_PUBLISHED:
        # DuckDB keeps a deleted row in its file until it reuses the block.
        private += ["a.duckdb", "warehouse.duckdb"]
    assert files_with(RARE, "inbox", *private) == []


@pytest.mark.parametrize("repeated", [True, slow(False)])
@pytest.mark.parametrize("source", [name if name in QUICK else slow(name) for name in SOURCES])
@pytest.mark.parametrize("fate", FATES)
def test_from_every_source(fate, source, repeated):
    assert_gone(fate, source, repeated, targets(every=False))


@pytest.mark.slow
@pytest.mark.parametrize("repeated", [True, False])
@pytest.mark.parametrize("fate", FATES)
def test_in_every_port(fate, repeated):
    assert_gone(fate, "parquet", repeated, targets(every=True))


@pytest.mark.parametrize("fate", [quarantined, quarantined_by_a_window, deleted])
def test_in_many_pieces_and_on_the_disk(fate, monkeypatch):
    monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_ROWS", 400)
    monkeypatch.setattr("dataraft_core.storage.scratch.MEMORY_BUDGET", 0)
    assert_gone(fate, "parquet", True, targets(every=False))


@pytest.mark.slow
@pytest.mark.parametrize("fate", [quarantined, hidden_by_a_view, overwritten, deleted, in_a_dropped_column])
def test_in_postgres(fate, postgres):
    assert_gone(fate, "parquet", True, {"lake": dr.Lake("lake"), "db": postgres("people")})
    assert len(held := postgres.rows(table="people")) >= ROWS - 1
    assert RARE not in str(held)


def test_the_search_finds_a_value_that_only_a_dictionary_has():
    rows = with_dictionary(people(True, 0)[0]).filter(pa.compute.field("age") >= 18)
    pq.write_table(rows, "a.parquet", compression="zstd", store_schema=False)
    assert RARE not in pq.read_table("a.parquet")["name"].to_pylist()
    assert files_with(RARE) == ["a.parquet"]


@pytest.mark.parametrize("nested", [False, True])
def test_a_value_that_the_sender_left_in_a_dictionary_is_not_published(nested):
    names = pa.DictionaryArray.from_arrays([0] * ROWS, ["Name", RARE])
    if nested:
        names = pa.ListArray.from_arrays(range(ROWS + 1), names)
    pq.write_table(table(name=names), "sent.parquet", store_schema=False)
    dr.run(dr.Product("people", "sent.parquet", outputs={"lake": "lake", "file": "out.parquet"}))
    assert files_with(RARE) == ["sent.parquet"]


def test_a_category_that_no_row_has_is_not_published():
    frame = pd.DataFrame({"name": pd.Categorical(["Name"] * ROWS, ["Name", RARE])})
    dr.run(dr.Product("people", frame, outputs={"lake": "lake", "file": "out.parquet", "r": dr.Rds("for_r")}))
    assert files_with(RARE) == []


def test_one_partition_has_no_value_of_another():
    rows, _ = people(True, 0)
    pq.write_table(rows.append_column("child", pa.compute.less(rows["age"], 18)), "sent.parquet")
    release = dr.run(dr.Product("people", "sent.parquet", partition_by="child", outputs="lake")).release
    assert [Path(name).name for name in files_with(RARE, "sent.parquet")] == release.files([True])


def test_a_history_profile_forgets_a_deleted_value_with_its_release():
    members = product({"lake": "lake"}, changes=CHANGES, rules={"usual": dr.History()})
    dr.run(members, table(id=[0], at=[1], age=[30], name=["Name"]))
    dr.run(members, table(id=[39], at=[1], age=[30], name=[RARE]))
    assert [name for name in files_with(RARE) if "profiles" in name]
    dr.run(members, table(id=[39], at=[2], age=[-1], name=["Name"]))
    dr.clean(members, keep=1, apply=True)
    assert files_with(RARE) == []


def test_a_history_rule_keeps_the_profiles_of_days_that_are_still_published():
    daily = dr.Product("days", partition_by=dr.Daily("day"), rules={"usual": dr.History()}, outputs="lake")
    for day in (date(2026, 5, 4) + timedelta(number) for number in range(3)):
        dr.run(daily, table(day=[day]), business_date=day)
    dr.clean(daily, keep=1, apply=True)
    assert len(dr.Lake("lake").table("days").profiles.names()) == 3


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_a_column_that_is_dropped_from_changes_is_emptied_in_a_database(db, mode):
    ports = {"lake": "lake", "db": db("people", mode=mode)}
    dr.run(product(ports, changes=CHANGES), table(id=[1, 2], at=[1, 1], age=[7, 8], name=[RARE, "Name"]))
    result = dr.run(product(ports, changes=CHANGES, contract=contract("2")), table(id=[2], at=[2], age=[9]))
    assert result.release.collect() == table(id=[1, 2], at=[1, 2], age=[7, 9])
    assert db.rows("id, age", "people") == [(1, 7), (2, 9)]
    assert "Name" not in str(db.rows(table="people")) and RARE not in str(db.rows(table="people"))


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_and_through_dlt(dlt_port, mode):
    ports = {"lake": "lake", "db": dlt_port(mode=mode)}
    dr.run(product(ports, changes=CHANGES), table(id=[1, 2], at=[1, 1], age=[7, 8], name=[RARE, "Name"]))
    dr.run(product(ports, changes=CHANGES, contract=contract("2")), table(id=[2], at=[2], age=[9]))
    held = dr.check(dr.Product("reader", ports["db"])).collect().sort_by("id")
    assert held["age"].to_pylist() == [7, 9]
    assert RARE not in str(held.to_pylist())
