"""The quick ways into and out of functions, text and databases agree with plain ones."""

import csv
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from unittest import mock

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import checked, failures, table

import dataraft_core as dr
from dataraft_core.delivery import from_pandas, records
from dataraft_core.delivery.used_columns import used_columns

SEEDED = settings(max_examples=40, suppress_health_check=list(HealthCheck))
MONEY = st.decimals(-(10**30), 10**30, places=4, allow_nan=False)
CELLS = {
    "string": st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=5),
    "int8": st.integers(-128, 127),
    "float64": st.floats(allow_nan=False, allow_infinity=False),
    "bool": st.booleans(),
    "date": st.dates(),
    "timestamp": st.datetimes(),
    "timestamptz": st.datetimes(timezones=st.just(UTC)),
    "decimal(38,4)": MONEY,
}
COLUMNS = {f"c{number}": kind for number, kind in enumerate(CELLS)}
CONTRACT = dr.Contract({"id": "int64", **{name: dr.Column(kind, False) for name, kind in COLUMNS.items()}})
ROWS = st.lists(
    st.fixed_dictionaries({name: CELLS[kind] | st.none() for name, kind in COLUMNS.items()}), min_size=1, max_size=4
)


def numbered(rows):
    return [{"id": number, **row} for number, row in enumerate(rows)]


def published(rows, port):
    dr.run(dr.Product("p", pa.Table.from_pylist(rows, CONTRACT.schema), contract=CONTRACT, outputs=port))


@SEEDED
@given(rows=ROWS.map(numbered))
def test_pythons_own_readers_get_back_what_was_written_as_text(rows):
    readers = {
        "string": str,
        "int8": int,
        "float64": float,
        "bool": lambda cell: cell in ("true", True),
        "date": date.fromisoformat,
        "decimal(38,4)": Decimal,
    }

    def typed(cell, name):
        return readers.get(COLUMNS.get(name, "int8"), datetime.fromisoformat)(cell)

    published(rows, {"csv": "out.csv", "json": "out.jsonl"})
    lines = [json.loads(line, parse_float=str) for line in Path("out.jsonl").read_bytes().splitlines()]
    assert [{name: cell if cell is None else typed(cell, name) for name, cell in row.items()} for row in lines] == rows
    with Path("out.csv").open(newline="") as written:
        found = [{name: typed(cell, name) for name, cell in row.items() if cell} for row in csv.DictReader(written)]
    assert found == [{name: cell for name, cell in row.items() if cell not in (None, "")} for row in rows]


@SEEDED
@given(rows=ROWS.map(numbered))
def test_rows_that_are_not_staged_reach_a_database_unchanged(db, rows):
    published(rows, db())
    assert dr.check(dr.Product("p", db(), contract=CONTRACT)).collect().sort_by("id").to_pylist() == rows


@SEEDED
@given(st.sampled_from([*CELLS.values(), st.integers()]).flatmap(lambda cells: st.lists(cells | st.none())))
def test_a_column_of_dicts_is_spelled_as_its_cells_are(cells):
    assert records._column("c", cells, set()).to_pylist() == [records._spelled("c", cell) for cell in cells]


@SEEDED
@given(st.lists(st.one_of(st.none(), st.dates(), st.datetimes(), MONEY, st.integers(0, 9)), max_size=3))
def test_a_column_of_objects_is_converted_as_if_each_were_looked_at(cells):
    frame = pd.DataFrame({"c": pd.Series(cells, dtype=object)})
    with mock.patch.object(from_pandas, "_is_of_one_kind", return_value=False):
        plain = from_pandas.from_pandas(frame)
    assert from_pandas.from_pandas(frame) == plain


def reassigning(rows):
    rows = rows.dropna()
    return rows.a > 0


@pytest.mark.parametrize(
    ("function", "used"),
    [
        (lambda rows: rows["a"] > 0, {"a"}),
        (lambda rows: (rows.a > rows.b) & rows["size"].notna(), {"a", "b", "size"}),
        (lambda rows, business_date: business_date < rows.a, {"a"}),
        (lambda rows: duckdb.sql(f"SELECT * FROM rows WHERE a < {rows.a.max()}").df(), None),
        (lambda rows, sql=duckdb.sql: sql(f"SELECT * FROM rows WHERE a < {rows.a.max()}").df(), None),
        (lambda rows: rows.size > 3, None),
        (lambda rows: rows.a.notna() & rows.notna().all(axis=1), None),
        (lambda rows: rows[["a", "b"]].sum(axis=1) > 0, None),
        (lambda rows: rows["a" if len("x") else "b"] > 0, None),
        (lambda rows: all(rows[name].all() for name in "ab") and rows.a.all(), None),
        (lambda rows: rows.a > pd.eval("rows.b"), None),
        (lambda rows: rows["absent"], None),
        (reassigning, None),
    ],
)
def test_a_function_gets_fewer_columns_only_if_it_can_read_no_other(function, used):
    assert used_columns(function, ["a", "b", "size"], dir(pd.DataFrame)) == used


def test_polars_functions_take_and_return_frames_lazy_or_not():
    def doubled(rows: pl.LazyFrame):
        return rows.filter(pl.col("kg") != 9).with_columns(pl.col("kg") * 2)

    def light(rows: pl.LazyFrame):
        return rows.select(pl.col("kg") < 5)

    def few(rows: pl.LazyFrame):
        return rows.select(pl.len() == 3)

    def filled(rows: pl.DataFrame):
        return rows["note"].is_not_null()

    rows, rules = table(kg=[1, 3, 4, 9], note=["a", None, "c", "d"]), {"light": light, "few": few, "filled": filled}
    assert failures(dr.check(dr.Product("p", rows, transform=doubled, rules=rules))) == {"light": 2, "filled": 1}
    assert checked(rows, rules={"few": few}).status == "blocked"


@pytest.mark.parametrize("seed", range(8))
def test_rows_that_are_decoded_once_reach_each_port_as_those_that_are_decoded_again(seed, monkeypatch):
    random = np.random.default_rng(seed)
    count = random.choice([1, 3000, 9000])
    words = pa.array(["", "a,b", 'say "é"', None]).take(random.integers(0, 4, count))
    rows = pa.table({"id": random.permutation(count), "word": words, "part": random.choice(["x", "y"], count)})
    pq.write_table(rows, "in.parquet", row_group_size=random.choice([500, 2000, 9000]))
    monkeypatch.setattr("dataraft_core.delivery.pieces.PIECE_ROWS", int(random.choice([256, 4096])))

    def published(name):
        rules = {"even": dr.Rule("id % 2 = 0", action="quarantine", threshold=1)} if seed % 2 else {}
        ports = {"lake": name, "csv": f"{name}.csv", "json": f"{name}.jsonl"}
        whole = dr.run(dr.Product("p", "in.parquet", rules=rules, outputs=ports))
        split = dr.run(dr.Product("q", "in.parquet", rules=rules, outputs=name, partition_by="part"))
        files = [Path(path).read_bytes() for path in (ports["csv"], ports["json"])]
        return whole.checks, whole.release.collect(), split.release.collect(), files

    fast = published("fast")
    monkeypatch.setattr("dataraft_core.prepare.prepare.decoded_once", lambda delivery, scratch: delivery)
    assert fast == published("plain")
