"""Asking a lake: SQL on a year of daily slices, and a preview of one changed product among 40."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

import dataraft_core as dr
from benchmarks.workloads import DATA

DAYS = [date(2025, 1, 1) + timedelta(days) for days in range(365)]
CHAINS, STEPS = 10, 4


def seconds(work, repeats=5):
    found = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        found.append(time.perf_counter() - started)
    return statistics.median(found[1:])


def sales(day, rows):
    random = np.random.default_rng(day.toordinal())
    numbers = {name: random.integers(0, 1000, rows) for name in ("kg", "cents", "customer")}
    shops = pa.array([f"shop {number}" for number in range(50)]).take(random.integers(0, 50, rows))
    return pa.table({"day": pa.repeat(day, rows), "id": np.arange(rows), "shop": shops, **numbers})


def sql_on_a_year():
    with tempfile.TemporaryDirectory(dir=DATA) as room, contextlib.chdir(room):
        lake = dr.Lake("lake")
        product = dr.Product("sales", partition_by=dr.Daily("day"), outputs=lake)
        for day in DAYS:
            dr.run(product, sales(day, 20_000), business_date=day)
        told = []
        for name, first in (("the year", DAYS[0]), ("its last month", DAYS[-31])):
            query = f"SELECT shop, sum(kg)::BIGINT AS kg FROM sales WHERE day >= '{first}' GROUP BY 1 ORDER BY 1"

            def by_polars(first=first):
                rows = pl.scan_delta("lake/products/sales").filter(pl.col("day") >= first)
                return rows.group_by("shop").agg(pl.col("kg").sum()).sort("shop").collect()

            assert lake.sql(query).to_pylist() == by_polars().to_dicts()
            ours, theirs = seconds(lambda query=query: lake.sql(query)), seconds(by_polars)
            told.append(f"{name} takes {ours:.3f} s, against {theirs:.3f} s for polars ({theirs / ours:.2f}x)")
    return f"A total by shop for {', and for '.join(told)}"


def write_projects(factor):
    """Ten chains of four tables each, for DataRaft and for SQLMesh. `factor` is in the second table of one chain."""
    products = ["products:"]
    for chain in range(CHAINS):
        for step in range(STEPS):
            name, before = f"t{chain}_{step}", f"t{chain}_{step - 1}"
            select = f"SELECT id, shop, kg * {factor if (chain, step) == (0, 1) else 1} + 1 AS kg FROM"
            if step:
                products.append(f"  {name}: {{source: {{product: {before}}}, transform: '{select} input'}}")
            else:
                products.append(f"  {name}: {{source: sales.parquet}}")
            query = f"{select} shop.{before}" if step else "SELECT id, shop, kg FROM raw.sales"
            Path(f"models/{name}.sql").write_text(f"MODEL (name shop.{name}, kind FULL);\n{query}")
    Path("dataraft.yaml").write_text("\n".join(products))


def command(*words):
    quiet = {"SQLMESH__DISABLE_ANONYMIZED_ANALYTICS": "true", "SQLMESH_HOME": str(Path("home").absolute())}
    return subprocess.run(words, check=True, capture_output=True, text=True, env=os.environ | quiet).stdout


def preview_of_one():
    """SQLMesh needs its own version of sqlglot, so the variable SQLMESH names its command in another environment."""
    ours, peer = Path(sys.executable).with_name("dataraft"), os.environ.get("SQLMESH")
    with tempfile.TemporaryDirectory(dir=DATA) as room, contextlib.chdir(room):
        Path("models").mkdir()
        rows = sales(DAYS[0], 200_000)
        duckdb.from_arrow(rows).write_parquet("sales.parquet")
        write_projects(1)
        command(ours, "run", "--all")
        if peer:
            settings = "gateways: {local: {connection: {type: duckdb, database: peer.db}}}"
            Path("config.yaml").write_text(f"{settings}\nmodel_defaults: {{dialect: duckdb}}")
            load = "CREATE SCHEMA raw; CREATE TABLE raw.sales AS FROM 'sales.parquet'"
            command(Path(peer).with_name("python"), "-c", f"import duckdb; duckdb.connect('peer.db').sql({load!r})")
            command(peer, "plan", "--auto-apply", "--no-prompts")
        factors = iter(range(2, 99))

        def changed(*words):
            write_projects(next(factors))
            return command(*words)

        assert "3 products tried, 37 unchanged" in changed(ours, "preview")
        own = seconds(lambda: changed(ours, "preview"), 3)
        if not peer:
            return f"The command runs 3 products in {own:.1f} s"
        theirs = seconds(lambda: changed(peer, "plan", "dev", "--auto-apply", "--no-prompts"), 3)
    return (
        f"The command runs 3 products in {own:.1f} s, against {theirs:.1f} s for SQLMesh's plan ({theirs / own:.1f}x)"
    )
