"""Merging changes into a large table, against deltalake's own merge, and small deliveries over a long time."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import dataraft_core as dr
from benchmarks.cell import in_fresh_process, peak_megabytes
from benchmarks.workloads import DATA, Workload

ROWS, CHANGES, REPEATS = 10_000_000, 10_000, 5


def product_at(folder, shape):
    """The orders product with all of its checks, and a column that counts versions."""
    orders = Workload(0).product
    columns = {**orders.columns, "version": "int64"}
    if shape == "UUID":
        columns["order_id"] = "string"
    return orders.replace(
        contract=dr.Contract(columns, key="order_id"),
        changes=dr.Changes("version", deleted="op = 'D'"),
        outputs=f"{folder}/lake",
        execution=dr.ExecutionConfig(workdir=f"{folder}/work"),
    )


def as_changes(rows, ids, version, shape, deletes=0):
    """Give rows these keys and this version. The first so many of them are deletes."""
    keys = pa.array(ids)
    if shape == "UUID":
        with np.errstate(over="ignore"):
            spread = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        digits = np.stack([spread, spread * spread], axis=1).tobytes().hex().encode()
        keys = pa.array(np.frombuffer(digits, "S32")).cast(pa.string())
    rows = rows.set_column(0, "order_id", keys).append_column("version", pa.repeat(version, len(ids)))
    return rows.append_column("op", pc.if_else(pa.array(np.arange(len(ids)) < deletes), "D", "U"))


def load(folder, shape, rows):
    """Publish the table, and give deltalake the same rows in key order, in files of its own making."""
    from deltalake import write_deltalake

    table = pq.read_table(Workload(rows).path())
    table = as_changes(table, table["order_id"].to_numpy(), 0, shape)
    release = dr.run(product_at(folder, shape), table).release
    write_deltalake(f"{folder}/delta", release.delivery().reader())


def deliveries(shape):
    """Each has 10% deletes, 60% updates and 30% inserts. Recent ones touch the newest 50,000 rows."""
    random, template = np.random.default_rng(7), pq.read_table(Workload(CHANGES).path())
    old, new = CHANGES * 7 // 10, CHANGES * 3 // 10
    for version in range(1, REPEATS + 2):
        end = ROWS + (version - 1) * new
        ids = end - 1 - random.choice(50_000 if shape == "recent" else end, old, replace=False)
        yield as_changes(template, np.concatenate([ids, np.arange(end, end + new)]), version, shape, CHANGES // 10)


def by_dataraft(folder, shape):
    product = product_at(folder, shape)
    return _timed(lambda changes: dr.run(product, changes).release.rows, shape)


def by_deltalake(folder, shape):
    from deltalake import DeltaTable

    def merge(changes):
        table, values = DeltaTable(f"{folder}/delta"), {name: f"s.{name}" for name in changes.column_names[:-1]}
        # With the source in memory, deltalake skips the files that lie outside its range of keys.
        merger = table.merge(changes, "t.order_id = s.order_id", "s", "t", streamed_exec=False)
        merger = merger.when_matched_delete("s.op = 'D' AND s.version > t.version")
        merger = merger.when_matched_update(values, "s.version > t.version")
        merger.when_not_matched_insert(values, "s.op <> 'D'").execute()
        return table.count()

    return _timed(merge, shape)


def _timed(merge, shape):
    times = []
    for changes in deliveries(shape):
        start = time.perf_counter()
        rows = merge(changes)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), peak_megabytes(), rows


def merging(shape):
    folder = tempfile.mkdtemp(dir=DATA)
    try:
        in_fresh_process(load, folder, shape, ROWS)
        ours, memory, rows = in_fresh_process(by_dataraft, folder, shape)
        theirs, their_memory, their_rows = in_fresh_process(by_deltalake, folder, shape)
    finally:
        shutil.rmtree(folder)
    if rows != their_rows:
        raise SystemExit(f"DataRaft's table has {rows:,} rows, and deltalake's {their_rows:,}")
    against = f"against {theirs:.2f} s in {their_memory:,.0f} MB"
    return f"{ours:.2f} s in {memory:,.0f} MB, {against}: {ours / theirs:.2f} times as long"


def many_deliveries():
    """Into an empty table, each with 70 new rows and 30 updates or deletes among the newest 1,000."""
    random, template, times = np.random.default_rng(7), pq.read_table(Workload(CHANGES).path()).slice(0, 100), []
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        product = product_at(Path(folder), "recent")
        for version in range(1020):
            end = 1000 + 70 * version
            ids = np.concatenate([end - 1 - random.choice(1000, 30, replace=False), np.arange(end, end + 70)])
            changes = as_changes(template, ids, version, "recent", deletes=5)
            start = time.perf_counter()
            release = dr.run(product, changes).release
            times.append(time.perf_counter() - start)
        files = len(release.files())
    early, late = (1000 * statistics.mean(times[at - 20 : at + 20]) for at in (100, 1000))
    times_as_long = f"{late / early:.2f} times as long"
    return f"{late:.0f} ms for the 1,000th and {early:.0f} ms for the 100th: {times_as_long}. It ends in {files} files"


def few_scattered():
    """100 updates at a time, anywhere in 2 million rows. The share is of the bytes of the table as first loaded."""
    rows, random, template = 2_000_000, np.random.default_rng(11), pq.read_table(Workload(CHANGES).path()).slice(0, 100)
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        table, product = pq.read_table(Workload(rows).path()), product_at(folder, "scattered")
        dr.run(product, as_changes(table, table["order_id"].to_numpy(), 0, "scattered"))
        sizes, times = [_size(folder)], []
        for version in range(1, 12):
            changes = as_changes(template, random.choice(rows, 100, replace=False), version, "scattered")
            start = time.perf_counter()
            release = dr.run(product, changes).release
            times.append(time.perf_counter() - start)
            sizes.append(_size(folder))
        first, *later = np.diff(sizes) / sizes[0]
        return (
            f"{max(later):.0%} of the table at most, in {statistics.median(times[1:]):.2f} s. The first such delivery "
            f"writes {first:.0%} in {times[0]:.2f} s, and leaves {len(release.files())} files"
        )


def _size(folder):
    return sum(path.stat().st_size for path in Path(folder, "lake").rglob("*") if path.is_file())
