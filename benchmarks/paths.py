"""Every source, port, transform and rule, each beside a bare polars script that makes the same checks in one query.

A job gets the table outside the timing, and returns a function for each contender. That is timed in an empty folder.
The script has no journal, digest or fsync, and takes whatever polars makes of a file.
"""

import functools
import uuid
from dataclasses import dataclass
from typing import Any

import duckdb
import pandas as pd
import polars as pl

import dataraft_core as dr
from benchmarks import functions
from benchmarks.tables import STATUSES
from benchmarks.workloads import DATA

_BROKEN = (
    pl.col("id").n_unique() != pl.len(),
    (pl.col("amount") < 0).any(),
    (~pl.col("status").is_in(STATUSES)).any(),
    pl.any_horizontal(pl.col("id", "day", "customer").is_null()).any(),
    (pl.col("weight") >= 1000).any(),
)


def checked(rows, *more):
    frame = rows.lazy().collect()
    assert not frame.select(pl.any_horizontal(*_BROKEN, *more)).item()
    return frame


@dataclass(frozen=True)
class Publishing:
    """DataRaft's side of a job. With no port, it only checks."""

    product: dr.Product
    source: Any
    port: Any = lambda folder: folder / "lake"

    def product_in(self, folder):
        execution = dr.ExecutionConfig(workdir=folder / "work")
        return self.product.replace(
            source=self.source, outputs=self.port(folder) if self.port else {}, execution=execution
        )

    def __call__(self, folder):
        dr.run(self.product_in(folder))


@dataclass(frozen=True)
class Reading:
    """DataRaft's side of a job on releases, and the command that does the same."""

    work: Any
    project: tuple
    words: list[str] | None

    def __call__(self, _):
        self.work()


def to_release(product, source, read, *more):
    script = lambda folder: checked(read(), *more).write_delta(folder / "lake")  # noqa: E731
    return {"dataraft": Publishing(product, source), "script": script}


def _types(table):
    return pl.from_arrow(table.product.contract.schema.empty_table()).schema


def _typed(frame, table):
    """Give types to the columns that a reader leaves as text or as plain numbers."""
    types = _types(table)
    texts = [name for name, kind in frame.collect_schema().items() if kind == pl.String and types[name].is_temporal()]
    return frame.with_columns(pl.col(name).str.strptime(types[name]) for name in texts).cast(dict(types))


def from_parquet(table, form="parquet"):
    path = table.path(form)
    return to_release(table.product, path, lambda: pl.scan_parquet(path).cast(dict(_types(table))))


def from_csv(table):
    path = table.path("csv")
    return to_release(table.product, path, lambda: pl.scan_csv(path, schema=_types(table)))


def from_local_csv(table):
    path, types = table.path("local.csv"), {**_types(table), "day": pl.String}
    day = pl.col("day").str.to_date("%d.%m.%Y")
    scan = functools.partial(pl.scan_csv, path, schema=types, separator=";", decimal_comma=True)
    return to_release(table.product, dr.Csv(path, date_format={"day": "%d.%m.%Y"}), lambda: scan().with_columns(day))


def from_csv_without_contract(table):
    path = table.path("csv")
    return to_release(table.product.replace(contract=None), path, lambda: pl.scan_csv(path, try_parse_dates=True))


def from_json(table, form):
    path, read = table.path(form), pl.scan_ndjson if form == "jsonl" else pl.read_json
    return to_release(table.product, path, lambda: _typed(read(path), table))


def from_excel(table):
    from python_calamine import CalamineWorkbook

    def read():
        names, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()
        columns = {
            name: [None if cell == "" else cell for cell in cells] for name, *cells in zip(names, *rows, strict=True)
        }
        return _typed(pl.DataFrame(columns), table)

    path = table.path("xlsx")
    return to_release(table.product, path, read)


def from_frame(table, library):
    frame = pl.from_arrow(table.arrow()) if library is pl else table.arrow().to_pandas(types_mapper=pd.ArrowDtype)
    return to_release(table.product, frame, lambda: frame if library is pl else pl.from_pandas(frame))


def from_dicts(table):
    rows = table.arrow().to_pylist()
    return to_release(table.product, rows, lambda: pl.from_dicts(rows, _types(table)))


def from_database(table, kind, server=None):
    if kind == "postgres":
        url = new_database(server)
        Publishing(table.product, table.arrow(), lambda _: dr.Database(url, "t"))(DATA)
    else:
        url = f"{kind}:///{table.path(kind)}"

    def read():
        if kind == "duckdb":
            with duckdb.connect(table.path(kind), read_only=True) as connection:
                return _typed(connection.table("t").pl(), table)
        spelled = {name for name, arrow in _types(table).items() if arrow.is_decimal() and kind == "postgres"}
        columns = ", ".join(f"{name}::text" if name in spelled else name for name in _types(table))
        with adbc(url) as connection:
            return _typed(pl.read_database(f"SELECT {columns} FROM t", connection), table)

    return to_release(table.product, dr.Database(url, "t"), read)


def to_file(table, suffix):
    write = {"csv": "write_csv", "jsonl": "write_ndjson", "parquet": "write_parquet", "xlsx": "write_excel"}[suffix]
    path = table.path("parquet")

    def script(folder):
        frame = checked(pl.scan_parquet(path))
        if suffix == "xlsx":
            frame = frame.with_columns(pl.col(pl.Datetime).dt.to_string())
        getattr(frame, write)(folder / f"out.{suffix}")

    return {"dataraft": Publishing(table.product, path, lambda folder: folder / f"out.{suffix}"), "script": script}


def to_database(table, kind, server=None, through_dlt=False):
    """Each run fills a new table. dlt checks nothing."""
    import dlt

    path, database = table.path("parquet"), server and new_database(server)

    def url(folder):
        return database or f"{kind}:///{folder}/out.{kind}"

    def destination(folder):
        return dlt.destinations.postgres(database) if database else dlt.destinations.duckdb(f"{folder}/out.duckdb")

    def port(folder):
        if through_dlt:
            return dr.Dlt(destination(folder), dataset="d", table=folder.name)
        return dr.Database(url(folder), folder.name)

    def script(folder):
        frame = checked(pl.scan_parquet(path))
        if kind == "duckdb":
            with duckdb.connect(folder / "out.duckdb") as connection:
                connection.from_arrow(frame.to_arrow()).create("t")
            return
        if kind == "sqlite":
            frame = frame.with_columns(pl.col(pl.Decimal).cast(pl.String))
        with adbc(url(folder)) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(folder.name, frame.to_arrow())
            connection.commit()

    def by_dlt(folder):
        pipeline = dlt.pipeline("peer", str(folder), destination=destination(folder), dataset_name="d")
        pipeline.run(table.arrow(), table_name=folder.name, loader_file_format="parquet")

    peers = {"script": script, "dlt": by_dlt}
    if through_dlt or kind == "sqlite":
        del peers["script" if through_dlt else "dlt"]
    return {"dataraft": Publishing(table.product, path, port), **peers}


def partitioned(table):
    def script(folder):
        checked(pl.scan_parquet(path)).write_delta(folder / "lake", delta_write_options={"partition_by": ["day"]})

    path = table.path("parquet")
    return {"dataraft": Publishing(table.product.replace(partition_by="day"), path), "script": script}


def transformed(table, language):
    path = table.path("parquet")
    step = {
        "SQL": "SELECT * REPLACE (weight * 2 AS weight) FROM input",
        "pandas": functions.doubled_in_pandas,
        "polars": functions.doubled_in_polars,
    }

    def read():
        if language == "pandas":
            return pl.from_pandas(functions.doubled_in_pandas(pd.read_parquet(path))).cast(dict(_types(table)))
        return pl.scan_parquet(path).with_columns(pl.col("weight") * 2)

    return to_release(table.product.replace(transform=step[language]), path, read)


def with_rule(table, form):
    """The gate alone. The script reads only the columns that its checks use."""
    path, known = table.path("parquet"), pl.DataFrame({"quantity": pl.int_range(100, dtype=pl.Int32, eager=True)})
    rule, broken = {
        "an aggregate": ("sum(amount) > 0", pl.col("amount").sum() <= 0),
        "a window": ("count(*) OVER (PARTITION BY customer) < 1000", (pl.len().over("customer") >= 1000).any()),
        "a reference": (
            dr.Reference("quantity", known),
            (~pl.col("quantity").is_in(known["quantity"].implode())).any(),
        ),
        "a pandas function": (functions.positive_in_pandas, (pl.col("quantity") <= 0).any()),
        "a polars function": (functions.positive_in_polars, (pl.col("quantity") <= 0).any()),
    }[form]
    product = table.product.replace(rules={**table.product.rules, "more": rule})

    def script(_):
        assert not pl.scan_parquet(path).select(pl.any_horizontal(*_BROKEN, broken)).collect().item()

    return {"dataraft": Publishing(product, path, None), "script": script}


def on_releases(table, verb):
    """Two releases, of which the second has changed a hundredth of the rows."""
    import hashlib

    from deltalake import DeltaTable

    home, old = DATA / f"{table.shape}-{table.rows}-releases", pl.from_arrow(table.arrow())
    lake = dr.Lake(home / "lake")
    if not home.exists():
        for rows in (old, old.with_columns(pl.col("quantity") + (pl.col("id") % 100 == 0).cast(pl.Int32))):
            Publishing(table.product, rows)(home)
    first, second = lake.releases(table.shape)
    metric = dr.Metric("turnover", "sum(amount)", table.shape, dimensions=["status"])

    def files(release):
        return DeltaTable(release.uri, release.version).file_uris()

    def differing():
        both = pl.scan_parquet(files(first)).join(pl.scan_parquet(files(second)), on="id", how="full")
        changed = (pl.col(name).ne_missing(pl.col(f"{name}_right")) for name in old.columns)
        return both.filter(pl.any_horizontal(changed)).collect()

    def hashed():
        for name in (*files(first), *files(second)):
            with open(name, "rb") as file:  # noqa: PTH123
                hashlib.file_digest(file, "sha256")

    ours, theirs = {
        "read": (lambda: lake.release(table.shape).collect(), lambda: pl.read_parquet(files(second))),
        "diff": (lambda: lake.diff(first, second), differing),
        "measure": (
            lambda: dr.measure(metric, lake.release(table.shape), by="status"),
            lambda: pl.scan_parquet(files(second)).group_by("status").agg(pl.col("amount").sum()).collect(),
        ),
        "verify": (lake.verify, hashed),
    }[verb]
    words = {"diff": ["diff", table.shape], "measure": ["measure", "turnover", "--by=status"], "verify": ["verify"]}
    project = (table.product.replace(outputs=lake), metric)
    return {"dataraft": Reading(ours, project, words.get(verb)), "script": lambda _: theirs()}


def adbc(url):
    if url.startswith("sqlite"):
        import adbc_driver_sqlite.dbapi

        return adbc_driver_sqlite.dbapi.connect(url.removeprefix("sqlite:///"))
    import adbc_driver_postgresql.dbapi

    return adbc_driver_postgresql.dbapi.connect(url)


def new_database(server):
    name = f"bench_{uuid.uuid4().hex}"
    with adbc(f"{server}/postgres") as connection:
        connection.adbc_connection.set_autocommit(True)
        connection.execute(f"CREATE DATABASE {name}").close()
    return f"{server}/{name}"


def _job(function, *arguments, **options):
    return lambda table, **more: function(table, *arguments, **options, **more)


JOBS = {
    "From Parquet, as it came": _job(from_parquet),
    "From Parquet, encoded again": _job(from_parquet, "narrow.parquet"),
    "From CSV": _job(from_csv),
    "From CSV with decimal commas and day-first dates": _job(from_local_csv),
    "From CSV with no contract": _job(from_csv_without_contract),
    "From JSON lines": _job(from_json, "jsonl"),
    "From a JSON document": _job(from_json, "json"),
    "From Excel": _job(from_excel),
    "From dicts": _job(from_dicts),
    "From pandas": _job(from_frame, pd),
    "From polars": _job(from_frame, pl),
    "From DuckDB": _job(from_database, "duckdb"),
    "From SQLite": _job(from_database, "sqlite"),
    "From PostgreSQL": _job(from_database, "postgres"),
    "To a lake in 30 partitions": _job(partitioned),
    "To Parquet": _job(to_file, "parquet"),
    "To CSV": _job(to_file, "csv"),
    "To JSON lines": _job(to_file, "jsonl"),
    "To Excel": _job(to_file, "xlsx"),
    "To DuckDB": _job(to_database, "duckdb"),
    "To SQLite": _job(to_database, "sqlite"),
    "To PostgreSQL": _job(to_database, "postgres"),
    "To DuckDB through Dlt": _job(to_database, "duckdb", through_dlt=True),
    **{f"A transform in {language}": _job(transformed, language) for language in ("SQL", "pandas", "polars")},
    **{
        f"The gate with {form}": _job(with_rule, form)
        for form in ("an aggregate", "a window", "a reference", "a pandas function", "a polars function")
    },
    **{f"Releases: {verb}": _job(on_releases, verb) for verb in ("read", "diff", "measure", "verify")},
}
SLOW_FORMS = ("Excel", "dicts", "JSON document")
"""These get a tenth of the rows."""
