import random
from pathlib import Path

import pytest
from durability import children
from durability.children import held, in_children
from support import table

import dataraft_core as dr

PORTS = {
    "lake": dr.Lake("out/lake"),
    "duckdb": dr.Database("duckdb:///out/store.duckdb", table="p"),
    "sqlite": dr.Database("sqlite:///out/store.db", table="p"),
    "csv": dr.Csv("out/p.csv"),
    "parquet": dr.Parquet("out/p.parquet"),
}
OLD = [(1, 1)]
ROWS = 50_000


def published(port):
    product = dr.Product("p", outputs=PORTS[port])
    dr.run(product, table(week=[1], id=[1]))
    return product


def set_modes(top, folders, files):
    for path in (Path(top), *Path(top).rglob("*")):
        path.chmod(folders if path.is_dir() else files)


@pytest.mark.parametrize(("port", "top"), [*((port, "out") for port in PORTS), ("duckdb", ".dataraft")])
def test_an_unwritable_folder_gives_a_clear_error_and_leaves_the_last_delivery_whole(processes, port, top):
    product = published(port)
    Path(top).mkdir(exist_ok=True)
    set_modes(top, 0o555, 0o444)
    [(run_id, is_publish_error, message)] = in_children(
        processes, children.publish_unprivileged, (product, {"week": [2], "id": [2]})
    )
    set_modes(top, 0o755, 0o644)
    assert (is_publish_error, held(PORTS[port])) == (True, OLD)
    assert "Permission denied" in message or "read-only" in message
    dr.retry_ports(product, run_id) if top == "out" else dr.run(product, table(week=[2], id=[2]))
    assert held(PORTS[port]) == [(2, 2)]


@pytest.mark.parametrize("port", PORTS)
def test_a_disk_that_fills_at_any_size_gives_a_clear_error_and_leaves_the_last_delivery_whole(processes, port):
    product, ids = published(port), random.Random(4).choices(range(2**62, 2**62 + 100), k=ROWS)
    data, new = {"week": [2] * ROWS, "id": ids}, sorted((2, id) for id in ids)
    for largest_file in (4**power for power in range(3, 14)):
        [(_, is_publish_error, message)] = in_children(
            processes, children.publish_within, (product, data, largest_file)
        )
        if message == "None":
            break
        assert is_publish_error
        assert "File too large" in message or "disk is full" in message
        assert held(PORTS[port]) == OLD
    assert (held(PORTS[port]), largest_file > 1024, dr.unfinished_runs(product)) == (new, True, [])
    assert port != "lake" or PORTS[port].verify().ok
    assert not list(Path("out").glob(".*.tmp"))
