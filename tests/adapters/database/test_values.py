import contextlib
import dataclasses
import random
import sqlite3
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from support import failures, table

import dataraft_core as dr
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.types import arrow_type

EXTREMES = {
    "string": ["", "00420", "1e5", "NULL", "it's \\N\t\n\r€😀 "],
    "bool": [True, False],
    "int16": [-(2**15), 2**15 - 1],
    "int32": [-(2**31), 2**31 - 1],
    "int64": [-(2**63), 2**63 - 1, 9007199254740993],
    "float32": [0.1, 3.4028234e38, float("-inf")],
    "float64": [0.1, 5e-324, 1.7976931348623157e308, float("inf"), 1.0],
    "decimal(9,2)": [Decimal("4.50"), Decimal("-0.01"), Decimal("9999999.99"), Decimal("1.00")],
    "decimal(38,0)": [Decimal("9" * 38), Decimal(0), Decimal(10000)],
    "decimal(38,20)": [Decimal("0E-20"), Decimal("1E-20"), Decimal("-123456789012345678.12345678901234567891")],
    "date": [date(1, 1, 1), date(9999, 12, 31), date(2026, 3, 4)],
    "timestamp": [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)],
    "timestamptz": [datetime(1800, 1, 1, tzinfo=UTC), datetime(2026, 10, 25, 0, 30, 0, 1, tzinfo=UTC)],
    "binary": [b"", b"\x00\xff", b"text"],
}
NESTED = {
    "list<int64>": [[], [9007199254740993, None]],
    "list<string>": [["", 'a,"b"', "NULL", None]],
    "list<float64>": [[0.1, 5e-324, float("inf")]],
    "list<float32>": [[0.1]],
    "list<bool>": [[True, None]],
    "list<date>": [[date(2026, 3, 4)]],
    "list<timestamptz>": [[datetime(2026, 10, 25, 0, 30, 0, 1, tzinfo=UTC)]],
    "list<list<int64>>": [[[1], [2, 3], None]],
    'struct<"a b": decimal(9,2), c: list<string>>': [{"a b": Decimal("1.26"), "c": None}],
}


def read(source, **product):
    return dr.run(dr.Product("back", source, **product)).collect()


def write(port, data, run_id="run"):
    port.write(data, Context(run_id, "p"))


def column(values, kind):
    return table(x=pa.array(values, arrow_type(kind) if isinstance(kind, str) else kind))


def test_every_scalar_type_comes_back_exactly(db, small_pieces):
    padded = {kind: pa.array([*values, *[None] * 6][:6], arrow_type(kind)) for kind, values in EXTREMES.items()}
    write(db(), pa.table(padded))
    assert read(db()) == pa.table(padded)
    assert read(db(query="SELECT * FROM t")).to_pylist() == pa.table(padded).to_pylist()


@pytest.mark.parametrize("precision", [1, 2, 5, 9, 12, 18, 19, 20, 28, 35, 36, 38])
def test_decimals_of_every_width_and_scale_reach_postgres_with_their_digits(postgres, precision):
    draw, most = random.Random(precision), 10**precision - 1
    units = [0, most, -most, *(10**power for power in range(precision)), *(-(10**power) for power in range(precision))]
    units += [draw.randint(-most, most) // 10 ** draw.randrange(precision) for _ in range(50)]
    units += [unit - unit % 10 ** draw.randrange(precision) for unit in map(abs, units)]
    # Long runs of zeros before a last digit are what ADBC once got wrong.
    units += [5 * 10**power + 1 for power in range(precision)]
    columns = {
        f"s{scale}": pa.array(
            [None, *(Decimal(f"{unit}E-{scale}") for unit in units), None], pa.decimal128(precision, scale)
        )
        for scale in range(precision + 1)
    }
    rows = pa.table(columns).slice(1)
    write(postgres(), rows)
    spelled = [tuple(value if value is None else f"{value:f}" for value in row.values()) for row in rows.to_pylist()]
    assert postgres.rows(", ".join(f"{name}::text" for name in columns)) == sorted(spelled, key=repr)


@pytest.mark.parametrize("most_values", [8, 30, 32766])
def test_sqlite_takes_every_row_however_few_values_a_statement_may_have(most_values):
    connection = sqlite3.connect(":memory:")
    connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, most_values)
    rows = [(number, None if number % 7 else f"text {number}", number / 3) for number in range(9001)]
    write(dr.Database(connection, "t"), pa.table(list(zip(*rows, strict=True)), names=["a", "b", "c"]))
    assert connection.execute("SELECT * FROM t").fetchall() == rows


def test_nested_types_come_back_exactly_or_are_refused(db):
    kept = 0
    for number, (kind, values) in enumerate(NESTED.items()):
        data, port = column([*values, None], kind), db(f"t{number}")
        try:
            write(port, data)
        except dr.PublishError as error:
            assert f"cannot hold x, of type {kind}" in str(error)
        else:
            assert read(port, contract=dr.Contract({"x": dr.Column(kind, required=False)})) == data
            kept += 1
    assert kept == {"duckdb": 9, "postgres": 9, "sqlite": 0}[db.name]


def test_nan_stays_nan_or_is_refused(db):
    if db.name == "sqlite":
        with pytest.raises(dr.PublishError, match="NaN"):
            write(db(), table(x=[float("nan")]))
    else:
        write(db(), table(x=[float("nan"), None]))
        assert str(read(db())["x"].to_pylist()) == "[nan, None]"


def test_a_nul_character_is_kept_or_refused(db):
    if db.name == "postgres":
        with pytest.raises(dr.PublishError, match="does not fit"):
            write(db(), table(x=["a\0b"]))
    else:
        write(db(), table(x=["a\0b"]))
        assert read(db()) == table(x=["a\0b"])


def test_categories_that_change_from_day_to_day_share_one_text_column(db):
    for state in ("new", "paid"):
        dr.run(dr.Product("p", pd.DataFrame({"state": pd.Categorical([state])}), outputs=db(mode="append")))
    assert db.rows() == [("new",), ("paid",)]


def test_the_repeated_hour_of_a_clock_change_stays_two_instants(db):
    instants = pd.to_datetime(["2026-10-25 00:30Z", "2026-10-25 01:30Z"])
    dr.run(dr.Product("p", pd.DataFrame({"at": instants.tz_convert("Europe/Berlin")}), outputs=db()))
    assert read(db())["at"].to_pylist() == list(instants)


def test_a_large_id_with_a_null_survives_a_pandas_transform(db):
    dr.run(dr.Product("p", table(id=[9007199254740993, None]), transform=lambda frame: frame, outputs=db()))
    assert db.rows() == [(9007199254740993,), (None,)]


@pytest.mark.parametrize(
    ("declared", "data"),
    [
        ("BIGINT", column([2.6], "float64")),
        ("BIGINT", column([float("nan")], "float64")),
        ("BIGINT", column(["00420"], "string")),
        ("DOUBLE PRECISION", column([9007199254740993], "int64")),
        ("DECIMAL(9,2)", column([Decimal("4.5670000000000000001")], "decimal(29,19)")),
        ("TEXT", column([1.5], "float64")),
        ("DATE", column([datetime(2026, 5, 4, 12)], "timestamp")),
        ("TIMESTAMP", column([datetime(2026, 5, 4, 12, tzinfo=UTC)], "timestamptz")),
        ("TIMESTAMP", column([1], pa.timestamp("ns"))),
        ("UUID", column(["00420"], "string")),
    ],
)
def test_a_value_that_the_tables_type_would_change_is_refused(db, declared, data):
    db.sql(f"CREATE TABLE t (x {declared})")
    with pytest.raises(dr.PublishError, match="would not keep its values exactly"):
        write(db(mode="append"), data)
    assert db.rows("count(*)") == [(0,)]


ID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
NOON = datetime(2026, 5, 4, 12)


@pytest.mark.parametrize(
    ("db", "declared", "kept", "changed"),
    [
        ("postgres", "uuid", ID, ID.upper()),
        ("postgres", "uuid", ID, "no id"),
        ("postgres", "uuid[]", [ID], [ID.upper()]),
        ("postgres", "jsonb", '{"a": [1, 2]}', '{"a": 1, "a": 2}'),
        ("postgres", "mood", "sad", "SAD"),
        ("postgres", "code", "ab", "abc"),
        ("postgres", "positive", 5, -5),
        ("postgres", "char(2)", "DE", "D"),
        ("postgres", "time", "10:30:00", "10:30"),
        ("postgres", "timestamp(0)", NOON, NOON.replace(microsecond=1)),
        ("postgres", "timestamptz(3)", NOON.replace(microsecond=1000, tzinfo=UTC), NOON),
        ("postgres", "date", NOON.replace(hour=0), NOON),
        ("duck", "UUID", ID, ID.upper()),
        ("duck", "ENUM('sad', 'ok')", "sad", "SAD"),
        ("duck", "JSON", '{"a":1}', "{"),
        ("duck", "TIME", "10:30:00", "10:30"),
        ("duck", "TIMESTAMP_S", NOON, NOON.replace(microsecond=1)),
        ("sqlite", "DATETIME", NOON, "20260504"),
        ("sqlite", "UUID", ID.upper(), "1e5"),
        ("sqlite", "DECIMAL(9,2)", Decimal("4.50"), Decimal("4.50000000000000000001")),
    ],
    indirect=["db"],
    ids=str,
)
def test_a_column_takes_values_that_read_back_the_same_and_no_port_gets_others(db, lake, declared, kept, changed):
    if db.name == "postgres":
        db.sql(
            "CREATE TYPE mood AS ENUM ('sad', 'ok')",
            "CREATE DOMAIN code AS varchar(2)",
            "CREATE DOMAIN positive AS integer CHECK (VALUE > 0)",
        )
    db.sql(f"CREATE TABLE t (x {declared})")
    product = dr.Product("p", outputs={"lake": lake, "table": db(mode="append")})
    with pytest.raises(dr.PublishError, match="column x .* would not keep its values exactly"):
        dr.run(product, table(x=[changed]))
    assert lake.products() == []
    data = table(x=[kept, None])
    dr.run(product, data)
    back = db(query="SELECT CAST(x AS TEXT) AS x FROM t") if declared == "TIME" else db()
    assert read(back, contract=dr.Contract({"x": dr.Column(data["x"].type, required=False)})) == data


def test_a_new_duckdb_file_is_in_a_format_that_older_versions_open(duck):
    write(duck(), table(x=[1]))
    write(duck(), table(x=[2]), "later")
    assert duck.sql("SELECT tags['storage_version'] FROM duckdb_databases() WHERE path IS NOT NULL") == [("v1.0.0+",)]


def test_anothers_table_takes_values_of_a_type_that_the_database_lacks(duck):
    duck.sql("CREATE TABLE t (x DECIMAL(18,2))")
    dr.run(dr.Product("p", column([Decimal("1.5")], pa.decimal256(50, 2)), outputs=duck(mode="append")))
    assert duck.rows() == [(Decimal("1.50"),)]


def test_numbers_that_fit_another_type_exactly_are_taken(db):
    db.sql("CREATE TABLE t (a DOUBLE PRECISION, B INTEGER, c BIGINT, d VARCHAR(9), e UUID, filled INTEGER DEFAULT 7)")
    write(db(mode="append"), table(a=[1], b=[3.0], c=pa.array([None], pa.string()), d=["ok"]))
    assert db.rows("a, b, c, d, filled") == [(1.0, 3, None, "ok", 7)]


def test_postgres_neither_cuts_nor_pads_text_and_takes_any_number_as_numeric(postgres):
    postgres.sql("CREATE TABLE t (v varchar(2), c char(4), n numeric)")
    for data in (table(v=["ab  "]), table(c=["ab"])):
        with pytest.raises(dr.PublishError, match="too long|exactly"):
            write(postgres(mode="append"), data)
    write(postgres(mode="append"), table(n=[Decimal("1.500"), Decimal("22")]))
    assert read(postgres(query="SELECT n FROM t"))["n"].to_pylist() == [Decimal("1.5"), Decimal(22)]


def test_what_arrow_cannot_hold_of_postgres_comes_as_text(postgres):
    values = {
        "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "ARRAY[[1, 2], [3, 4]]": "[[1,2],[3,4]]",
        "'NaN'::numeric": "NaN",
        "1e40::numeric": "1" + "0" * 40,
        "'10.0.0.0/8'::cidr": "10.0.0.0/8",
        "'12.34'::money": "$12.34",
        "'{\"a\": 1}'::jsonb": '{"a": 1}',
    }
    query = "SELECT " + ", ".join(f"{value} AS c{n}" for n, value in enumerate(values))
    assert list(read(postgres(query=query)).to_pylist()[0].values()) == list(values.values())


@pytest.mark.parametrize(
    "value", ["'infinity'::date", "'-infinity'::date", "'infinity'::timestamp", "'-infinity'::timestamptz"]
)
@pytest.mark.parametrize("db", ["duck", "postgres"], indirect=True)
def test_an_infinite_time_is_refused_rather_than_read_as_some_day(db, value):
    db.sql("SELECT 1")
    with pytest.raises(dr.SourceError, match="infinite time|does not fit"):
        read(db(query=f"SELECT {value} AS x"))


@pytest.mark.parametrize("db", ["duck", "postgres"], indirect=True)
def test_a_query_that_fails_late_gives_no_rows_and_names_no_value(db):
    db.sql("SELECT 1")
    cell = "CASE WHEN n < 150000 THEN '1' ELSE 'marker' END"
    with pytest.raises(dr.SourceError, match="does not fit") as caught:
        read(db(query=f"SELECT CAST({cell} AS INTEGER) AS x FROM generate_series(1, 150000) AS g(n)"))
    assert "marker" not in str(caught.value)


def test_a_stray_sqlite_value_late_in_a_column_is_a_type_failure(sqlite):
    many = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9000) SELECT 1, 1, NULL FROM n"
    sqlite.sql(
        "CREATE TABLE t (qty INTEGER, kg NUMERIC, day DATE)",
        f"INSERT INTO t {many}",
        "INSERT INTO t VALUES (2.6, 2.5, '2026-05-04'), ('hold', 1, 'soon')",
    )
    contract = dr.Contract({"qty": "int64", "kg": "float64", "day": dr.Column("date", required=False)})
    assert failures(dr.check(dr.Product("p", sqlite(), contract=contract))) == {"type:qty": 2, "type:day": 1}
    assert read(sqlite())["kg"].to_pylist()[-2:] == [2.5, 1.0]


def test_postgres_keeps_values_whatever_the_databases_encoding_and_float_digits(postgres):
    import adbc_driver_postgresql.dbapi

    latin = dataclasses.replace(postgres, url=f"{postgres.url}_latin")
    name = latin.url.rpartition("/")[2]
    with adbc_driver_postgresql.dbapi.connect(postgres.url, autocommit=True) as server:
        postgres.on(server, f"CREATE DATABASE {name} ENCODING 'LATIN1' TEMPLATE template0")
        postgres.on(server, f"ALTER DATABASE {name} SET extra_float_digits = 0")
    write(latin(), data := table(größe=["größe"], x=[[0.1 + 0.2]]))
    with pytest.raises(dr.PublishError, match="encoding"):
        write(latin(), table(größe=["東京"]), "later")
    assert (read(latin()), latin.sql("SELECT length(a) FROM t AS t(a)")) == (data, [(5,)])


def test_what_arrow_would_garble_of_duckdb_comes_as_text_or_is_refused(duck):
    duck.sql("SELECT 1")
    query = "SELECT '12:00:00+02'::TIMETZ AS a, '101'::BIT AS b, [123::BIGNUM] AS c, {BIT: 7::UHUGEINT} AS d"
    assert read(duck(query=query)).to_pylist() == [{"a": "12:00:00+02", "b": "101", "c": ["123"], "d": {"BIT": 7}}]
    for value in (f"{2**128 - 1}::UHUGEINT", f"{2**127 - 1}::HUGEINT"):
        with pytest.raises(dr.SourceError, match="does not fit"):
            read(duck(query=f"SELECT {value} AS x"))


@pytest.mark.parametrize("value", ["['infinity'::date]", "{a: 'infinity'::timestamp}", "'infinity'::timestamptz"])
def test_an_infinite_time_is_found_at_any_depth_and_in_any_zone(value):
    with (
        duckdb.connect().execute("SET TimeZone = 'Europe/Berlin'") as mine,
        pytest.raises(dr.SourceError, match="infinite"),
    ):
        read(dr.Database(mine, query=f"SELECT {value} AS x"))


def test_sqlite_refuses_a_day_that_has_no_iso_text(sqlite):
    with pytest.raises(dr.PublishError, match="years 1 to 9999"):
        write(sqlite(), column([0, 1 << 29], "date"))


def test_a_sqlite_query_runs_once_so_that_changing_answers_keep_their_values():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        answers = iter([2.5, 1, 3.5])
        connection.create_function("answer", 0, lambda: next(answers))
        found = [read(dr.Database(connection, query="SELECT answer() AS x")) for _ in range(3)]
    assert found == [table(x=[2.5]), table(x=[1]), table(x=[3.5])]


def test_sqlite_columns_whose_kind_shows_late_keep_their_early_values(sqlite, monkeypatch, small_pieces):
    monkeypatch.setattr("dataraft_core.adapters.database.sqlite.BATCH_ROWS", 1)
    sqlite.sql("CREATE TABLE t (a, b, c, d)", "INSERT INTO t VALUES (NULL, NULL, 0.1, 1), (7, x'ff', 'n/a', 2.5)")
    assert read(sqlite()) == table(a=[None, 7], b=[None, b"\xff"], c=["0.1", "n/a"], d=[1.0, 2.5])
