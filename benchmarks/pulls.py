"""An hourly pull from PostgreSQL, against dlt's own incremental merge."""

import statistics
import tempfile
import time

import duckdb

import dataraft_core as dr
from benchmarks.cell import in_fresh_process
from benchmarks.paths import adbc, new_database
from benchmarks.workloads import DATA

ROWS, CHANGES, HOURS = 1_000_000, 5_000, 6
CONTRACT = dr.Contract(
    {
        "id": "int64",
        "customer": "int32",
        "status": dr.Column("string", allowed=["new", "paid", "shipped"]),
        "total": dr.Column("float64", min=0),
        "note": "string",
        "updated_at": "timestamptz",
    },
    key="id",
)
_START = "timestamptz '2026-05-04 00:00Z'"
_INSERT = (
    "INSERT INTO orders SELECT n, n % 50000, 'new', n % 997, md5(n::text), {stamp} FROM generate_series({ids}) AS n"
)
_SUMS = "SELECT count(*), sum(total), count(*) FILTER (WHERE status = 'paid') FROM {table}"


def execute(url, *statements):
    with adbc(url) as connection, connection.cursor() as cursor:
        rows = [cursor.execute(statement).fetchall() for statement in statements][-1]
        connection.commit()
    return rows


def load(url):
    columns = "id bigint PRIMARY KEY, customer int, status text, total float8, note text, updated_at timestamptz"
    rows = _INSERT.format(stamp=f"{_START} - ({ROWS} - n) * interval '2 s'", ids=f"1, {ROWS}")
    execute(url, f"CREATE TABLE orders ({columns})", rows, "CREATE INDEX ON orders (updated_at)", "ANALYZE orders")


def an_hour_passes(url, hour):
    """Of its changes, 40% are new orders, and the others are updates among the newest 100,000."""
    new, stamp = CHANGES * 2 // 5, f"{_START} + ({hour} + random()) * interval '1 hour'"
    end = ROWS + hour * new
    some = f"SELECT {end} - (random() * 100000)::bigint FROM generate_series(1, {CHANGES - new})"
    update = f"UPDATE orders SET status = 'paid', total = total + 1, updated_at = {stamp} WHERE id IN ({some})"
    execute(
        url, f"SELECT setseed({hour} / 100.0)::text", update, _INSERT.format(stamp=stamp, ids=f"{end + 1}, {end + new}")
    )


def by_dataraft(url, folder, has_warehouse=True):
    outputs = {"lake": f"{folder}/lake"}
    if has_warehouse:
        outputs["warehouse"] = dr.Database(f"duckdb:///{folder}/out.duckdb", "d.orders")
    product = dr.Product(
        "orders",
        dr.Database(url, "orders"),
        contract=CONTRACT,
        changes=dr.Changes("updated_at"),
        outputs=outputs,
        execution=dr.ExecutionConfig(workdir=f"{folder}/work"),
    )
    return lambda: dr.run(product)


def to_lake_alone(url, folder):
    return by_dataraft(url, folder, has_warehouse=False)


def by_dlt(url, folder):
    """Its fastest form: Arrow from ADBC, loaded as Parquet. It has the same lag, but no lake and no checks."""
    import dlt

    dlt.config["runtime.log_level"] = "ERROR"

    @dlt.resource(primary_key="id", write_disposition="merge")
    def orders(updated_at=dlt.sources.incremental("updated_at", lag=300, primary_key=())):  # noqa: B008
        since = f" WHERE updated_at >= '{updated_at.start_value}'" if updated_at.start_value else ""
        with adbc(url) as connection, connection.cursor() as cursor:
            yield cursor.execute(f"SELECT * FROM orders{since}").fetch_arrow_table()

    destination = dlt.destinations.duckdb(f"{folder}/out.duckdb")
    pipeline = dlt.pipeline("peer", folder, destination=destination, dataset_name="d")
    return lambda: pipeline.run(orders, loader_file_format="parquet")


def timed(contender, url):
    load(url)
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        pull, times = contender(url, folder), []
        pull()
        for hour in range(HOURS):
            an_hour_passes(url, hour)
            start = time.perf_counter()
            pull()
            times.append(time.perf_counter() - start)
        with duckdb.connect(f"{folder}/out.duckdb") as warehouse:
            if contender is to_lake_alone:
                warehouse.sql("CREATE SCHEMA d")
                warehouse.from_arrow(dr.Lake(f"{folder}/lake").release("orders").collect()).create("d.orders")
            if warehouse.sql(_SUMS.format(table="d.orders")).fetchall() != execute(url, _SUMS.format(table="orders")):
                raise SystemExit(f"{contender.__name__} has left another table than the source")
    return statistics.median(times[1:])


def hourly_pull():
    from adapters.database.server import running_postgres

    with running_postgres() as server:
        contenders = (to_lake_alone, by_dataraft, by_dlt)
        alone, both, theirs = (in_fresh_process(timed, each, new_database(server)) for each in contenders)
    return (
        f"{alone:.2f} s to a lake and {both:.2f} s to a lake and DuckDB, against {theirs:.2f} s for dlt to DuckDB: "
        f"{theirs / alone:.1f} and {theirs / both:.1f} times as fast"
    )
