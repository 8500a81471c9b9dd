"""Reading a lake with SQL, now and as it stood. DuckDB on all rows says what a pruned query must give."""

from datetime import UTC, date, datetime, timedelta

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import file, table

import dataraft_core as dr
from dataraft_core.lake.query import BoundQuery


def test_the_lake_as_it_stood(lake):
    head, line = (dr.Product(id, outputs=lake) for id in ("head", "Line-s"))
    close = dr.Bundle("close", [head, line])
    first = dr.run(close, sources={"head": table(n=[1]), "Line-s": table(n=[1])}).release
    second = dr.run(close, sources={"head": table(n=[2]), "Line-s": table(n=[2])}).release
    query = 'SELECT HEAD.n + l.n AS n FROM HEAD, "line-s" l'
    between = second["head"].published_at
    assert [lake.sql(query, at)["n"][0].as_py() for at in (None, first.published_at, between)] == [4, 2, 2]
    assert lake.release("head", as_of=between.isoformat()) == first["head"]
    with pytest.raises(dr.NoReleaseError, match="no release yet"):
        lake.sql(query, first.published_at - timedelta(days=1))
    with pytest.raises(dr.DefinitionError, match="not an instant"):
        lake.sql(query, "2026-05-04")
    lake.clean(keep=1, apply=True)
    with pytest.raises(dr.NoReleaseError, match="removed by clean"):
        lake.sql("SELECT count(*) FROM head", between)


@pytest.mark.parametrize(
    "query",
    ["FROM read_csv('a.csv')", "FROM 'a.csv'", 'FROM "../a"', "COPY t TO 'b.csv'", "FROM t; FROM t", "FROM main.t"],
)
def test_a_query_reads_products_alone(lake, query):
    file("a.csv", "n", "1")
    dr.run(dr.Product("t", table(n=[1]), outputs=lake))
    with pytest.raises(dr.DefinitionError):
        lake.sql(query)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sql")
    lake, execution = dr.Lake(folder / "lake"), dr.ExecutionConfig(workdir=folder / "work")
    days = [date(2026, 4, 29) + timedelta(number) for number in range(4)]
    noons = [datetime(day.year, day.month, day.day, 12, tzinfo=UTC) for day in days]
    for id, period, values in (("d", dr.Daily("t"), days), ("m", dr.Monthly("t"), days), ("z", dr.Daily("t"), noons)):
        product = dr.Product(id, partition_by=[period, dr.Each("shop")], outputs=lake, execution=execution)
        for start in sorted(set(map(period.containing, days))):
            own = [value for day, value in zip(days, values, strict=True) if period.containing(day) == start]
            for name in "ab":
                dr.run(product, table(t=own, n=[value.day for value in own]), business_date=start, partition=name)
    return lake


DAYS = st.sampled_from(["'2026-04-30'", "DATE '2026-05-01'", "'2026-04-01'"])
TIMES = st.sampled_from(["x.t", "x.t::DATE", "y.t", "coalesce(x.t, DATE '2026-05-01')"])
CONDITIONS = st.recursive(
    st.builds("{} {} {}".format, TIMES, st.sampled_from(["=", "<", ">=", "<>"]), DAYS)
    | st.builds("{} BETWEEN {} AND {}".format, TIMES, DAYS, DAYS)
    | st.sampled_from(["x.shop = 'a'", "y.shop IN ('b')", "x.t IS NULL", "y.t IS NULL", "x.n > 1", "month(x.t) = 5"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["AND", "AND", "OR", "AND NOT"]), inner),
    max_leaves=3,
)


@settings(max_examples=60)
@given(*[st.sampled_from("dmz")] * 2, st.sampled_from(["", "LEFT", "RIGHT", "FULL"]), CONDITIONS)
def test_leaving_out_partitions_changes_no_answer(tables, left, right, join, condition):
    query = (
        f"SELECT x.n AS a, y.n AS b FROM {left} x {join} JOIN {right} y ON x.n = y.n + 1 WHERE {condition} ORDER BY ALL"
    )
    with duckdb.connect() as oracle:
        oracle.execute("SET TimeZone = 'UTC'")
        for id in {left, right}:
            oracle.register(id, tables.release(id).collect())
        assert tables.sql(query).to_pylist() == oracle.sql(query).to_arrow_table().to_pylist()


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("SELECT n FROM d WHERE t = '2026-05-01' AND shop = 'a'", 1),
        ("SELECT n FROM m WHERE t >= '2026-05-02'", 2),
        ("SELECT n FROM z WHERE t::DATE BETWEEN '2026-04-30' AND '2026-05-01'", 4),
    ],
)
def test_only_the_slices_that_a_query_needs_are_read(tables, query, count):
    [partitions] = BoundQuery(query, tables.releases_in(query)).partitions().values()
    assert len(partitions) == count


def test_sql_takes_text_that_repeats_on_some_days_and_not_on_others(lake):
    product = dr.Product("notes", partition_by=dr.Daily("day"), outputs=lake)
    days = {1: ["a", "b", None] * 9000, 2: [f"note {number}" for number in range(90_000)], 3: ["b"] * 20_000}
    for day, texts in days.items():
        dr.run(product, table(day=[date(2026, 5, day)] * len(texts), text=texts), business_date=date(2026, 5, day))
    for first in (1, 2):
        found = lake.sql(f"SELECT text FROM notes WHERE day >= '2026-05-0{first}' ORDER BY text")
        texts = [text for day in range(first, 4) for text in days[day]]
        assert found["text"].to_pylist() == sorted(texts, key=lambda text: (text is None, text))
        assert str(found.schema.types[0]) == "string"
