"""What a small run costs in an object store, on the S3 emulator, and how large the log's checkpoints become."""

import contextlib
import sqlite3
import statistics
import tempfile
import time
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa

import dataraft_core as dr
from benchmarks.cell import in_fresh_process
from benchmarks.workloads import DATA

LATENCY = 0.03
ROWS = 100
CONTRACT = dr.Contract({"day": "date", "id": "int64", "kg": dr.Column("int64", min=0)}, key="id")


def day_of(number):
    return date(2020, 1, 1) + timedelta(number)


def rows_of(number):
    ids = range(number * ROWS, (number + 1) * ROWS)
    return pa.table({"day": [day_of(number)] * ROWS, "id": ids, "kg": ids})


def by_dataraft(address, options, folder, number):
    ports = {"lake": dr.Lake(address, storage_options=options), "db": dr.Database(f"sqlite:///{folder}/db", table="t")}
    execution = dr.ExecutionConfig(workdir=f"{folder}/work")
    product = dr.Product("p", contract=CONTRACT, partition_by=dr.Daily("day"), outputs=ports, execution=execution)
    dr.run(product, rows_of(number), business_date=day_of(number))


def by_deltalake(address, options, folder, number):
    from deltalake import write_deltalake

    rows, day = rows_of(number), day_of(number).isoformat()
    options = options | {"AWS_ALLOW_HTTP": "true"}
    layout = {"partition_by": ["day"], "predicate": f"day = '{day}'"}
    write_deltalake(f"{address}/peer", rows, mode="overwrite", storage_options=options, **layout)
    with contextlib.closing(sqlite3.connect(f"{folder}/peer.db")) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS t (day, id, kg)")
        database.execute("DELETE FROM t WHERE day = ?", [day])
        database.executemany("INSERT INTO t VALUES (?, ?, ?)", [(day, id, id) for id in rows["id"].to_pylist()])


def pull(address, options, folder, number):
    contract = dr.Contract({"id": "int64", "kg": "int64"}, key="id")
    source = dr.Database(f"sqlite:///{folder}/source.db", table="t")
    execution = dr.ExecutionConfig(workdir=f"{folder}/work")
    if not Path(folder, "source.db").exists():
        dr.run(dr.Product("source", rows_of(number).select(["id", "kg"]), outputs=source, execution=execution))
    ports = {"lake": dr.Lake(address, storage_options=options), "db": dr.Database(f"sqlite:///{folder}/db", table="c")}
    dr.run(dr.Product("c", source, contract=contract, changes=dr.Changes("kg"), outputs=ports, execution=execution))


def timed(write, address, options, *arguments):
    """Time one write, after two to another bucket, which load what is imported lazily."""
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        for number in range(2):
            write(f"s3://other/{Path(folder).name}", options, folder, number)
    start = time.perf_counter()
    write(address, options, *arguments)
    return time.perf_counter() - start


@contextlib.contextmanager
def emulator():
    """Yield the server, and the place of a lake in it and of a database beside it."""
    from s3 import Server

    server = Server()
    for bucket in ("bench", "other"):
        server.client.create_bucket(Bucket=bucket)
    try:
        with tempfile.TemporaryDirectory(dir=DATA) as folder:
            yield server, ("s3://bench/lake", server.options, folder)
    finally:
        server.stop()


def watched(server, write, *arguments):
    """Return the seconds and the requests of a write from a fresh process, with each request slowed down."""
    requests = []

    def slow_down(request):
        if request.path.startswith("/bench"):
            requests.append((request.method, request.path))
            time.sleep(LATENCY)

    with server.failing(slow_down):
        return in_fresh_process(timed, write, *arguments), requests


def small_run(releases):
    medians, counts = [], []
    with emulator() as (server, place):
        for write in (by_deltalake, by_dataraft):
            for number in range(releases):
                write(*place, number)
            runs = [watched(server, write, *place, number) for number in range(releases, releases + 5)]
            medians.append(statistics.median(seconds for seconds, _ in runs))
            counts.append(max(len(requests) for _, requests in runs))
    writes = max(max(Counter(path for method, path in made if method == "PUT").values()) for _, made in runs)
    theirs, ours = medians
    return (
        f"{counts[1]} requests in {ours:.2f} s, against {counts[0]} in {theirs:.2f} s: {theirs / ours:.1f} times as "
        f"fast. At most {writes} write to an object"
    )


def empty_pull():
    with emulator() as (server, place):
        pull(*place, 0)
        seconds, requests = watched(server, pull, *place, 0)
    return f"{len(requests)} requests in {seconds:.2f} s"


def checkpoints():
    sizes = {}
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        for number in range(4000):
            by_dataraft(f"{folder}/lake", None, folder, number)
            if number + 1 in (1000, 4000):
                dr.Lake(f"{folder}/lake").clean(apply=True)
                sizes[number + 1] = sum(path.stat().st_size for path in Path(folder).rglob("*.checkpoint.parquet"))
    growth = sizes[4000] / sizes[1000]
    return f"{sizes[4000] / 1e6:.2f} MB at 4,000 releases: {growth:.1f} times as much as at 1,000"
