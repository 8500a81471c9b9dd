import pickle
from datetime import date

import pytest
from support import files_here, table

import dataraft_core as dr
from dataraft_core.definition.protocols import Context

NOWHERE = Context("", "p")


def test_a_query_gets_the_business_date(db):
    days = [date(2026, 5, 3), date(2026, 5, 4)]
    dr.run(dr.Product("p", table(day=days, kg=[5, 6]), outputs=db()))
    query = "SELECT day, kg, '$business_date' AS note FROM t WHERE day = $business_date -- one day\n;"
    product = dr.Product("q", db(query=query))
    assert dr.run(product, business_date=days[1]).collect() == table(day=days[1:], kg=[6], note=["$business_date"])
    with pytest.raises(dr.DefinitionError, match="business_date"):
        dr.run(product)


def test_an_absent_table_or_file_is_missing_and_is_not_created(db):
    assert (dr.check(dr.Product("p", db())).status, files_here()) == ("missing", [])
    db.sql("CREATE TABLE other (x INTEGER)")
    assert dr.check(dr.Product("p", db())).status == "missing"


def test_a_view_and_an_empty_table_keep_their_columns(db):
    db.sql("CREATE TABLE t (x BIGINT, y TEXT)", "CREATE VIEW v AS SELECT * FROM t")
    assert db("v").read(NOWHERE).collect() == table(x=[1], y=["a"]).slice(0, 0)


def test_two_columns_of_one_name_are_never_read_as_one(db):
    result = dr.check(dr.Product("p", db(query="SELECT 1 AS x, 2 AS x"), contract=dr.Contract({"x": "int64"})))
    assert not result.ok


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DELETE FROM t", "one SELECT"),
        ("SELECT 1; DELETE FROM t", "one SELECT"),
        ("SELECT * FROM absent", "table"),
        ("SELECT absent FROM t", "column"),
    ],
)
def test_a_wrong_query_says_why_and_changes_nothing(db, query, message):
    db.sql("CREATE TABLE t (x INTEGER)", "INSERT INTO t VALUES (1)")
    with pytest.raises(dr.SourceError, match=message):
        dr.run(dr.Product("p", db(query=query)))
    assert db.rows() == [(1,)]


def test_a_reference_reads_a_product_whose_first_port_is_a_table(db):
    places = dr.Product("places", table(code=["EWR"]), outputs=db())
    trips = dr.Product("trips", rules={"known": dr.Reference("to", to=places, on="code")})
    assert dr.run(trips, table(to=["EWR"])).ok
    assert dr.check(trips, table(to=["EWR", "XXX"])).checks["known"].failed == 1


def test_a_port_at_the_address_of_an_input_or_another_port_is_refused(db):
    default = "public" if db.name == "postgres" else "main"
    for source in (db(), db(f"{default}.t"), db(query="WITH w AS (SELECT * FROM T) SELECT * FROM w")):
        with pytest.raises(dr.DefinitionError, match="overwrite an input"):
            dr.run(dr.Product("p", source, outputs=db(adopt=True)))
    with pytest.raises(dr.DefinitionError, match="Both"):
        dr.run(dr.Product("p", table(x=[1]), outputs={"a": db(), "b": db(mode="append")}))
    dr.run(dr.Product("p", table(x=[1]), outputs=db()))
    assert dr.run(dr.Product("q", db(), outputs=db("t2"))).rows == 1


def test_every_table_of_a_query_has_an_address(duck):
    found = duck(query="SELECT * FROM a JOIN s.b USING (x) WHERE day = $business_date").addresses(NOWHERE)
    assert found == [duck("a").address(NOWHERE), duck("s.b").address(NOWHERE)]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ops:marker@db.example/shop",
        "postgres://ops:mar/k@er#marker@db.example:5432/shop?sslmode=require",
        "postgresql://db.example/shop?user=ops&password=marker",
        "postgresql://db.example/shop?user=ops@example&password=marker@marker",
        "postgresql://ops:marker@/shop?host=db.example",
    ],
)
def test_a_definition_shows_its_place_and_no_secret(url):
    port = pickle.loads(pickle.dumps(dr.Database(url, table="t")))
    assert port.address(NOWHERE) == "postgresql://db.example:5432/shop/public.t"
    assert "marker" not in f"{port!r} {dr.inspect(dr.Product('p', outputs=port))}"


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ("mysql://ops:marker@db.example/shop", {"table": "t"}, "duckdb:///relative"),
        ("duckdb://two-slashes.duckdb", {"table": "t"}, "duckdb:///relative"),
        ("sqlite:///:memory:", {"table": "t"}, "vanish"),
        (7, {"table": "t"}, "not a int"),
        ("sqlite:///a.db", {}, "either table= or query="),
        ("sqlite:///a.db", {"table": "t", "query": "SELECT 1"}, "either table= or query="),
        ("sqlite:///a.db", {"query": "SELECT 1", "mode": "append"}, "for a port"),
        ("sqlite:///a.db", {"table": "t", "mode": "merge"}, "'upsert'"),
        ("sqlite:///a.db", {"table": "a.b.c"}, "schema.name"),
        ("sqlite:///a.db", {"table": "_dataraft_runs"}, "Name another"),
    ],
)
def test_mistakes_are_refused_at_once(given, options, message):
    with pytest.raises(dr.DefinitionError, match=message) as caught:
        dr.Database(given, **options)
    assert ("marker" in str(caught.value), files_here()) == (False, [])


def test_a_timeout_in_the_middle_of_a_read_is_named(postgres):
    postgres.sql(f"ALTER DATABASE {postgres.url.rpartition('/')[2]} SET statement_timeout = '1s'")
    slow_at_the_end = "CASE WHEN n = 100000 THEN pg_sleep(5)::text ELSE 'x' END"
    source = postgres(query=f"SELECT n, {slow_at_the_end} AS note FROM generate_series(1, 100000) AS n")
    result = dr.check(dr.Product("p", source))
    assert (result.status, "statement_timeout" in str(result.failure)) == ("error", True)
