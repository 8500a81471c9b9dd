"""Pulls that are really killed, from a PostgreSQL table that is written to all the while."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from durability import children

import dataraft_core as dr

pytestmark = pytest.mark.slow

PULLS = 200
CONTRACT = dr.Contract({"id": "int64", "kg": "int64", "updated_at": "timestamptz"}, key="id")


def keep_writing(postgres, writer, stop):
    """Insert, update and delete the keys of one writer. A fifth of its transactions commit long after their stamp."""
    chance, late = random.Random(writer), 0
    with contextlib.closing(postgres.connect()) as connection:
        while not stop.is_set():
            id, kg, gone = chance.randrange(2000) * 3 + writer, chance.randrange(100), chance.random() < 0.2
            values = f"{id}, {kg}, clock_timestamp(), {gone}"
            update = "kg = excluded.kg, updated_at = excluded.updated_at, gone = excluded.gone"
            postgres.on(connection, f"INSERT INTO source VALUES ({values}) ON CONFLICT (id) DO UPDATE SET {update}")
            is_late = chance.random() < 0.2
            time.sleep(0.6 if is_late else 0.005)
            connection.commit()
            late += is_late
    return late


def test_pulls_with_kills_end_equal_to_a_table_with_late_commits(postgres, processes):
    postgres.sql("CREATE TABLE source (id bigint PRIMARY KEY, kg bigint, updated_at timestamptz, gone boolean)")
    postgres.sql("INSERT INTO source SELECT n, 1, now(), false FROM generate_series(0, 999) AS n")
    ports = {"lake": dr.Lake("lake"), "warehouse": postgres("copy"), "file": dr.Parquet("copy.parquet")}
    changes = dr.Changes("updated_at", deleted="gone", lag="10 seconds")
    product = dr.Product("orders", postgres("source"), contract=CONTRACT, changes=changes, outputs=ports)
    chance, stop = random.Random(1), threading.Event()

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(keep_writing, postgres, writer, stop) for writer in range(3)]
        try:
            steps = [chance.randrange(70) for _ in range(PULLS)]
            survived = [children.survives(processes, children.run, product, step, children.all_steps) for step in steps]
        finally:
            stop.set()
    dr.run(product)

    assert sum(writer.result() for writer in writers) > PULLS / 10
    assert PULLS / 10 < sum(survived) < PULLS * 0.9
    expected = dr.check(dr.Product("p", postgres(query="SELECT id, kg, updated_at FROM source WHERE NOT gone")))
    for port in ports.values():
        assert dr.check(dr.Product("orders", port)).collect().sort_by("id") == expected.collect().sort_by("id")
    assert dr.unfinished_runs(product) == []
    assert ports["lake"].verify().ok
