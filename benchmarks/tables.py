"""Two seeded tables with decimals, instants, and quoted and non-ASCII text, in each form that a source can have."""

import functools
import sqlite3
from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import dataraft_core as dr
from benchmarks.workloads import AWAY, DATA

FIRST_DAY, DAYS = date(2026, 1, 1), 30
STATUSES = ["new", "paid", "shipped", "returned"]
_NAMES = ["Müller, Jörg", 'the "Blue" shop', "Zoë", "Smith", "株式会社", "O'Neil & Sons", "Østergaard", "Garcia"]


@dataclass(frozen=True)
class Table:
    """`sales` has 8 columns. `events` has 15, with longer text and more nulls, and is never profiled."""

    shape: str
    rows: int

    @functools.cached_property
    def product(self) -> dr.Product:
        """It has five checks: the key, a bound, a set of values, a required column and a rule."""
        optional = functools.partial(dr.Column, required=False)
        columns = {
            "id": dr.Column("int64"),
            "day": dr.Column("date"),
            "booked": optional("timestamptz"),
            "customer": dr.Column("string"),
            "status": optional("string", allowed=STATUSES),
            "quantity": optional("int32"),
            "amount": optional("decimal(12,2)", min=0),
            "weight": optional("float64"),
        }
        if self.shape == "events":
            more = {"url": "string", "device": "string", "seen": "timestamptz", "fee": "decimal(18,4)"}
            columns |= {name: optional(kind) for name, kind in more.items()}
            columns |= {"clicks": optional("int64"), "score": optional("float64"), "note": optional("string")}
        return dr.Product(self.shape, contract=dr.Contract(columns, key="id"), rules={"light": "weight < 1000"})

    def arrow(self) -> pa.Table:
        return pq.read_table(self.path("parquet"))

    def path(self, form: str):
        """The rows as a file, made on first use."""
        path = DATA / f"{self.shape}-{self.rows}.{form}"
        if not path.exists():
            self._write(draft := path.with_name(f"draft-{path.name}"), form)
            draft.rename(path)
        return path

    def _write(self, path, form):
        import duckdb
        import polars as pl

        if form == "parquet":
            return pq.write_table(self._made(), path, row_group_size=122_880)
        frame = pl.from_arrow(self.arrow())
        instants = pl.col(pl.Datetime).dt.to_string("%Y-%m-%dT%H:%M:%SZ")
        if form == "narrow.parquet":
            frame.cast({"quantity": pl.Int16}).write_parquet(path, compression="snappy", row_group_size=122_880)
        elif form == "csv":
            frame.with_columns(instants).write_csv(path)
        elif form == "local.csv":
            days = pl.col(pl.Date).dt.to_string("%d.%m.%Y")
            frame.with_columns(days, instants).write_csv(path, separator=";", decimal_comma=True)
        elif form in ("jsonl", "json"):
            plain = frame.with_columns(instants, pl.col(pl.Decimal).cast(pl.Float64))
            plain.write_ndjson(path) if form == "jsonl" else plain.write_json(path)
        elif form == "xlsx":
            frame.with_columns(instants).write_excel(path)
        elif form == "duckdb":
            with duckdb.connect(path) as connection:
                connection.from_arrow(self.arrow()).create("t")
        elif form == "sqlite":
            dr.run(self.product, self.arrow(), lake=dr.Database(lambda: sqlite3.connect(path), "t"), execution=AWAY)
        return None

    def _made(self) -> pa.Table:
        random, count = np.random.default_rng(7 if self.shape == "sales" else 1848), self.rows

        def pick(values):
            return pa.array(values).take(random.integers(0, len(values), count))

        def numbered(values, most):
            return pc.binary_join_element_wise(
                pick(values), pa.array(random.integers(0, most, count)).cast("string"), " "
            )

        def money(most, scale):
            units = pa.array(random.integers(0, most, count)).cast(pa.decimal128(38, 0))
            return units.view(pa.decimal128(38, scale))

        def sparse(values, share):
            return pc.if_else(random.random(count) < share, None, values)

        seconds = (FIRST_DAY - date(1970, 1, 1)).days * 86_400 + np.sort(random.integers(0, DAYS * 86_400, count))
        columns = {
            "id": np.arange(count) + 1000 if self.shape == "sales" else random.permutation(count) * 7919,
            "day": (seconds // 86_400).astype(np.int32),
            "booked": seconds * 10**6,
            "customer": numbered(_NAMES, 5000),
            "status": pick(STATUSES),
            "quantity": random.integers(1, 100, count),
            "amount": money(10**6, 2),
            "weight": np.round(random.gamma(2, 3, count), 3),
        }
        if self.shape == "events":
            columns |= {
                "url": numbered(
                    ["https://shop.example/käse?q=a,b&page=", "https://shop.example/checkout/step/"], 10**7
                ),
                "device": sparse(pick(["phone", "tablet", "desktop"]), 0.3),
                "seen": sparse(pa.array((seconds + random.integers(0, 10**5, count)) * 10**6), 0.5),
                "fee": sparse(money(10**9, 4), 0.2),
                "clicks": random.zipf(1.5, count) % 10**9,
                "score": random.random(count),
                "note": sparse(pick(["call back\nafter 5", "—", "ok; really"]), 0.9),
            }
        return pa.table(columns).cast(self.product.contract.schema)
