"""200 senders for 90 days: what one more delivery costs, and one date of all of them against a plain loop."""

import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

import deltalake
import numpy as np

import dataraft_core as dr
from benchmarks.workloads import DATA

SENDERS = [f"m{number:03}" for number in range(200)]
DAYS = [date(2026, 1, 1) + timedelta(days) for days in range(91)]
ROWS, AT_ONCE = 1_000, 20
PROJECT = """
products:
  tx:
    source: "in/{merchant}/tx_{business_date}.csv"
    contract:
      key: id
      columns:
        id: int64
        day: date
        merchant: string
        status: {type: string, allowed: [paid, refunded]}
        amount: {type: float64, min: 0}
    partition_by: [{column: day, start: 2026-01-01}, {each: merchant}]
    outputs: lake
"""
LOOP = """
import sys
from datetime import date
from pathlib import Path
sys.modules["pyspark"] = None  # Else pandera imports it.
import pandera.polars as pa, polars as pl
from deltalake import DeltaTable, write_deltalake

day, table = date.fromisoformat(sys.argv[1]), None
schema = pa.DataFrameSchema(
    {
        "id": pa.Column(pl.Int64, unique=True),
        "day": pa.Column(pl.Date, pa.Check.eq(day)),
        "merchant": pa.Column(pl.String),
        "status": pa.Column(pl.String, pa.Check.isin(["paid", "refunded"])),
        "amount": pa.Column(pl.Float64, pa.Check.ge(0)),
    },
    strict=True,
)
for path in sorted(Path("in").glob(f"*/tx_{day}.csv")):
    merchant = path.parent.name
    rows = pl.read_csv(path, schema_overrides={"day": pl.Date}).with_columns(merchant=pl.lit(merchant))
    own = f"day = '{day}' AND merchant = '{merchant}'"
    rows = schema.validate(rows)
    write_deltalake(table or "delta", rows, mode="overwrite", predicate=own, partition_by=["day", "merchant"])
    table = table or DeltaTable("delta")
"""
"""It keeps its table open, and does not check that a key is unique across senders."""


def send(folder, day):
    """Write each sender's file of a day. Their ids come from one sequence."""
    chance = np.random.default_rng(day.toordinal())
    for number, sender in enumerate(SENDERS):
        first = (DAYS.index(day) * len(SENDERS) + number) * ROWS
        amounts = chance.integers(1, 100_000, ROWS).tolist()
        lines = (
            f"{first + n},{day},{'paid' if cents % 9 else 'refunded'},{cents / 100}" for n, cents in enumerate(amounts)
        )
        path = folder / "in" / sender / f"tx_{day}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(["id,day,status,amount", *lines, ""]))


def seconds(folder, *command):
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def run(folder, day, *senders):
    named = [word for sender in senders for word in ("--partition", sender)]
    return seconds(folder, Path(sys.executable).with_name("dataraft"), "run", "tx", "--date", str(day), *named)


def in_python(folder, sender):
    product, started = dr.load_project(folder / "dataraft.yaml").product("tx"), time.perf_counter()
    dr.run(product, business_date=DAYS[-1], partition=sender)
    return time.perf_counter() - started


def new_project(folder):
    folder.mkdir()
    (folder / "dataraft.yaml").write_text(PROJECT)
    send(folder, DAYS[-1])
    return folder


def loop(folder, day):
    return seconds(folder, sys.executable, "-c", LOOP, str(day))


def one_date_of_all():
    with tempfile.TemporaryDirectory(dir=DATA) as room:
        ours, theirs = [], []
        for attempt in range(3):
            folder = new_project(Path(room, str(attempt)))
            ours.append(run(folder, DAYS[-1]))
            theirs.append(loop(folder, DAYS[-1]))
            assert deltalake.DeltaTable(folder / "delta").count() == dr.Lake(folder / "lake").release("tx").rows
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    return f"{ours:.1f} s, against {theirs:.1f} s for a pandera and deltalake loop: {theirs / ours:.1f} times as fast"


def loop_on_last_date(folder):
    """Time the loop on a table that has the earlier dates, from one commit."""
    release = dr.Lake(folder / "lake").release("tx")
    table = folder / "delta"
    deltalake.write_deltalake(table, release.delivery(DAYS[:-2]).reader(), partition_by=["day", "merchant"])
    deltalake.DeltaTable(table).create_checkpoint()
    send(folder, DAYS[-2])
    return loop(folder, DAYS[-2])


def one_more_delivery():
    with tempfile.TemporaryDirectory(dir=DATA) as room:
        empty, full = new_project(Path(room, "empty")), new_project(Path(room, "full"))
        for day in DAYS[:-1]:
            send(full, day)
            last_date = run(full, day)
            for path in full.glob(f"in/*/tx_{day}.csv"):
                path.unlink()
        theirs, times = loop_on_last_date(full), {}
        for way, deliver in (("command", lambda *at: run(at[0], DAYS[-1], at[1])), ("python", in_python)):
            senders = SENDERS[:9] if way == "command" else SENDERS[10:19]
            for folder in (empty, full):
                times[way, folder] = statistics.median(deliver(folder, sender) for sender in senders)
        before = dr.Lake(full / "lake").release("tx").rows
        with ThreadPoolExecutor(AT_ONCE) as pool:
            list(pool.map(lambda sender: run(full, DAYS[-1], sender), SENDERS[-AT_ONCE:]))
        assert deltalake.DeltaTable(full / "lake/products/tx").count() == before + AT_ONCE * ROWS
    command, python = ((times[way, full], times[way, empty]) for way in ("command", "python"))
    return (
        f"{command[0]:.2f} s through the command, against {command[1]:.2f} s in an empty lake: "
        f"{command[0] / command[1]:.2f} times as long. In a running process {python[0] * 1000:.0f} ms against "
        f"{python[1] * 1000:.0f} ms. The last whole date took {last_date:.1f} s, against {theirs:.1f} s for the loop. "
        f"{AT_ONCE} commands at once lost nothing"
    )
