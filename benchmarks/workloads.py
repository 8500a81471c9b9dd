"""Seeded tables and the checks on them. Every contender gets the same files and the same `Product`."""

import functools
import itertools
import string
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
import pyarrow.parquet as pq

import dataraft_core as dr

DATA = Path(".bench/data").resolve()
CUSTOMERS = 100_000
STATUSES, CURRENCIES = ["new", "paid", "shipped", "returned"], ["EUR", "GBP", "USD"]
COUNTRIES = [a + b for a in "DEFGN" for b in "BELR"]
_CHUNK = 1_000_000
AWAY = dr.ExecutionConfig(workdir=DATA / "work")


@dataclass(frozen=True)
class Workload:
    """`shape` varies the orders table. `dirt` is `clean`, `dirty` (0.1% of rows break a check) or `quarantine`."""

    rows: int
    shape: str = "orders"
    dirt: str = "clean"

    def path(self, suffix: str = "parquet") -> Path:
        """The data as a file, or as a folder of many, made on first use."""
        path = DATA / f"{self.shape}-{self.rows}-{self.dirt}.{suffix}"
        if not path.exists():
            DATA.mkdir(parents=True, exist_ok=True)
            self._write(draft := path.with_suffix(".draft"), suffix)
            draft.rename(path)
        return path

    @functools.cached_property
    def product(self) -> dr.Product:
        if self.shape == "flights":
            from examples.flights import products, vendor

            airports = pacsv.read_csv(vendor.packaged("airports.csv")).select(["faa"])
            rules = {"goes_somewhere": "dest <> origin", "known_dest": dr.Reference("dest", airports, "faa", "warn")}
            return dr.Product("flights", contract=products.flights.contract, rules=rules)
        sieve = {"action": "quarantine", "threshold": 0.01} if self.dirt == "quarantine" else {}
        rules = {
            "ships_later": dr.Rule("shipped >= ordered", nulls="pass", **sieve),
            "total_in_range": dr.Rule("total <= price * quantity", nulls="pass", **sieve),
            "known_customer": dr.Reference("customer_id", pa.table({"id": np.arange(CUSTOMERS)}), "id", **sieve),
        }
        return dr.Product("orders", contract=dr.Contract(self._columns(), key="order_id"), rules=rules)

    def _columns(self) -> dict[str, dr.Column]:
        optional = functools.partial(dr.Column, required=False)
        return {
            "order_id": dr.Column("string" if self.shape == "string key" else "int64"),
            "customer_id": dr.Column("int64"),
            "sku": dr.Column("string", pattern="[A-Z]{3}-[0-9]{5}"),
            "country": optional("string", pattern="[A-Z]{2}"),
            "status": dr.Column("string", allowed=STATUSES),
            "currency": optional("string", allowed=CURRENCIES),
            "quantity": dr.Column("int32", min=1, max=100),
            "price": dr.Column("float64", min=0),
            "discount": optional("float64", min=0, max=1),
            "total": optional("float64"),
            "ordered": dr.Column("date"),
            "shipped": optional("date"),
            **{f"m{n}": dr.Column("float64", min=0) for n in range(188 if self.shape == "200 columns" else 0)},
        }

    def _write(self, path: Path, suffix: str) -> None:
        chunks = iter([_flights(self.product.contract)]) if self.shape == "flights" else self._chunks()
        if self.shape == "1,000 small files":
            path.mkdir()
            for number, batch in enumerate(pa.concat_tables(chunks).to_batches(self.rows // 1000)):
                pq.write_table(pa.table(batch), path / f"{number:04}.parquet")
        else:
            first = next(chunks)
            with (pacsv.CSVWriter if suffix == "csv" else pq.ParquetWriter)(path, first.schema) as writer:
                for chunk in itertools.chain([first], chunks):
                    for batch in chunk.to_batches(122_880):
                        writer.write_batch(batch)

    def _chunks(self):
        random = np.random.default_rng(2013)
        ids, schema = random.permutation(self.rows), self.product.contract.schema
        if self.shape == "encoded again":
            schema = schema.set(schema.get_field_index("quantity"), pa.field("quantity", pa.int16()))
        for start in range(0, self.rows, _CHUNK):
            columns = _orders(random, ids[start : start + _CHUNK].copy())
            _spoil(random, columns, self.dirt)
            yield pa.table(self._reshaped(random, columns)).cast(schema)

    def _reshaped(self, random, columns):
        count = len(columns["order_id"])
        if self.shape == "string key":
            columns["order_id"] = pc.binary_join_element_wise("ORD", pa.array(columns["order_id"]).cast("string"), "-")
        extra = [name for name in self.product.contract.columns if name not in columns]
        return columns | {name: random.integers(0, 10_000, count) / 100 for name in extra}


def _orders(random, ids):
    count = len(ids)
    letters = np.frombuffer(string.ascii_uppercase.encode(), np.uint8)
    sku = np.hstack([random.choice(letters, (count, 3)), np.full((count, 1), 45), random.integers(48, 58, (count, 5))])
    quantity, price = random.integers(1, 101, count), random.integers(50, 50_000, count) / 100
    discount, ordered = random.integers(0, 50, count) / 100, random.integers(20_000, 20_365, count, np.int32)
    return {
        "order_id": ids,
        "customer_id": random.integers(0, CUSTOMERS, count),
        "sku": pa.array(sku.astype(np.uint8).view("S9").ravel()).cast("string"),
        "country": _pick(random, COUNTRIES, count),
        "status": _pick(random, STATUSES, count),
        "currency": _pick(random, CURRENCIES, count),
        "quantity": quantity,
        "price": price,
        "discount": discount,
        "total": np.floor(price * quantity * (1 - discount) * 99) / 100,
        "ordered": ordered,
        "shipped": pa.array(ordered + random.integers(0, 9, count, np.int32), mask=random.random(count) < 0.1),
    }


def _spoil(random, columns, dirt):
    """Break 0.1% of the rows: evenly over ten kinds of fault, or over the three that can be quarantined."""
    count = len(columns["order_id"])
    faults = {"shipped": 0, "total": 1e9, "customer_id": CUSTOMERS + 5}
    if dirt == "dirty":
        faults |= {"sku": "bad", "country": "x1", "status": None, "currency": "XXX", "quantity": 101, "discount": 2.0}
        rows = random.choice(count // 2, count // 20_000 or 1, replace=False) * 2
        columns["order_id"][rows] = columns["order_id"][rows + 1]
    for name, value in faults.items() if dirt != "clean" else ():
        values = pa.array(columns[name])
        chosen = random.random(count) < 0.001 / (len(faults) + (dirt == "dirty"))
        columns[name] = pc.if_else(chosen, pa.scalar(value, values.type), values)


def _pick(random, values, count):
    return pa.array(values).take(random.integers(0, len(values), count))


def _flights(contract):
    from examples.flights.vendor import daily_files

    options = pacsv.ConvertOptions(column_types=contract.schema, null_values=["NA"], strings_can_be_null=True)
    days = (pacsv.read_csv(pa.BufferReader(text.encode()), convert_options=options) for text in daily_files().values())
    return pa.concat_tables(days).combine_chunks()
