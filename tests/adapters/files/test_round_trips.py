"""What a file port writes reads back as the same values, or the write is refused."""

import tempfile
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import checked, table

import dataraft_core as dr
from dataraft_core.definition.types import arrow_type

PORTS = [
    dr.Csv("t.csv", formulas="keep"),
    dr.Parquet("t.parquet"),
    dr.JsonLines("t.jsonl"),
    dr.Json("t.json"),
    dr.Excel("t.xlsx"),
]
AWKWARD = [
    "",
    " a ",
    "NA",
    "00420",
    "=1+1",
    "a\r\nb\rc",
    "_x0041_",
    "<r>&</r>",
    "\0\x01\uffff",
    '"',
    "\\",
]
VALUES = {
    "string": st.text(max_size=5) | st.sampled_from(AWKWARD),
    "bool": st.booleans(),
    "int8": st.integers(-128, 127),
    "int64": st.integers(-(1 << 63), (1 << 63) - 1),
    "float32": st.floats(width=32),
    "float64": st.floats(),
    "decimal(9,2)": st.decimals("-9999999.99", "9999999.99", places=2),
    "decimal(38,18)": st.decimals(-(10**9), 10**9, places=18),
    "date": st.dates(),
    "timestamp": st.datetimes() | st.datetimes().map(lambda moment: moment.replace(microsecond=123_000)),
    "timestamptz": st.datetimes(timezones=st.just(UTC)),
    "list<float64>": st.lists(st.floats() | st.none(), max_size=2),
    "struct<a: list<string>, b: date>": st.fixed_dictionaries(
        {"a": st.lists(st.text(max_size=2), max_size=2), "b": st.dates() | st.none()}
    ),
}


def kind_of(port):
    return type(port).__name__


def round_trip(rows, port):
    columns = {field.name: dr.Column(field.type, required=False) for field in rows.schema}
    port.write(rows, dr.Context("run", "p"))
    return checked(port, columns, allow_empty=True).collect()


@pytest.mark.parametrize("port", [*PORTS, dr.Csv("t.csv", decimal=",", null="n/v", encoding="utf-16")], ids=kind_of)
@settings(max_examples=25)
@given(data=st.data(), count=st.integers(0, 3))
def test_every_type_reads_back(port, data, count):
    columns = {
        f"c{n}": pa.array(data.draw(st.lists(values | st.none(), min_size=count, max_size=count)), arrow_type(name))
        for n, (name, values) in enumerate(VALUES.items())
    }
    rows = table(n=pa.array(range(count), pa.int64()), **columns)
    with tempfile.TemporaryDirectory() as folder:
        found = round_trip(rows, port.replace(path=Path(folder, port.path)))
    for name in rows.column_names:
        assert repr(found[name].to_pylist()) == repr(rows[name].to_pylist())


@pytest.mark.parametrize("port", PORTS, ids=kind_of)
def test_awkward_text_and_names_read_back(port):
    rows = pa.table({'a "b", c': AWKWARD, "=select": range(len(AWKWARD))})
    assert round_trip(rows, port) == rows


@pytest.mark.parametrize("port", PORTS[:3], ids=kind_of)
def test_a_lone_column_keeps_its_nulls(port):
    assert round_trip(rows := table(x=[None, "a", None]), port) == rows


@pytest.mark.parametrize("port", PORTS, ids=kind_of)
def test_big_ids_survive_a_pandas_transform(port):
    rows = table(n=[1, 2], id=[9007199254740993, None])
    dr.run(dr.Product("p", rows, transform=lambda frame: frame.assign(n=frame.n), outputs=port))
    assert checked(port, {"n": "int64", "id": dr.Column("int64", required=False)}).collect() == rows


@pytest.mark.parametrize("port", [*PORTS, dr.Rds("rds")], ids=kind_of)
def test_the_hour_that_repeats_stays_two_instants(port):
    instants = [datetime(2026, 10, 25, hour, 30, tzinfo=UTC) for hour in (0, 1)]
    dr.run(dr.Product("p", table(at=pa.array(instants, pa.timestamp("us", "Europe/Berlin"))), outputs=port))
    assert checked(port).collect()["at"].to_pylist() == instants


def test_one_finer_decimal_among_thousands_is_exact():
    prices = [Decimal("1.5")] * 2500 + [Decimal("1.26")] + [Decimal("1.5")] * 2500
    dr.run(dr.Product("p", pd.DataFrame({"price": prices}), outputs="t.parquet"))
    assert checked("t.parquet").collect()["price"].to_pylist() == prices


def test_categoricals_of_different_days_share_a_column(lake):
    product = dr.Product("p", partition_by="day", outputs=lake)
    for day, state in enumerate(["new", "paid"]):
        dr.run(product, data=pd.DataFrame({"day": [day], "state": pd.Categorical([state])}))
    assert lake.release("p").collect()["state"] == pa.chunked_array([["new", "paid"]])


@pytest.mark.parametrize(
    ("port", "values", "remedy"),
    [
        (dr.Csv("t.csv", encoding="cp1252"), ["東京"], "encoding="),
        (dr.Csv("t.csv", date_format="%d/%m/%y"), [date(1950, 1, 1)], "four-digit year"),
        (dr.Csv("t.csv"), [b"\xff"], "not text"),
        (dr.JsonLines("t.jsonl"), [b"\xff"], "not text"),
        (dr.Excel("t.xlsx"), ["_x0041_x0042_"], "escaped characters"),
        (dr.Excel("t.xlsx"), ["x" * 32_768], "32,767 characters"),
        (dr.Excel("t.xlsx"), pa.nulls(1 << 20, pa.int8()), "1,048,575 rows"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_the_old_file_stays(port, values, remedy):
    dr.run(dr.Product("p", table(x=[1]), outputs=port))
    with pytest.raises(dr.PublishError, match=remedy):
        dr.run(dr.Product("p", table(x=values), outputs=port))
    assert checked(port).collect() == table(x=[1])
    assert [path.name for path in Path().iterdir() if path.is_file()] == [port.path]
