"""A process is really killed at every step of a publication, and other processes finish it."""

import itertools
import random
import re
import shutil
from pathlib import Path

import pytest
from adapters.database.server import running_postgres
from durability import children
from durability.children import held, survives
from support import file, files_here

import dataraft_core as dr

pytestmark = pytest.mark.slow

CONTRACT = dr.Contract({"week": "int64", "id": "int64"})
PORTS = {
    "lake first": {
        "lake": dr.Lake("lake"),
        "log": dr.Database("duckdb:///store.duckdb", table="log", mode="append"),
        "copy": dr.Database("sqlite:///store.db", table="copy"),
        "file": dr.Csv("out.csv"),
    },
    "database first, in partitions": {
        "copy": dr.Database("duckdb:///store.duckdb", table="copy"),
        "log": dr.Database("sqlite:///store.db", table="log", mode="append"),
        "lake": dr.Lake("lake"),
    },
}


def deliver(rows):
    file("in.csv", "week,id", *(f"{week},{id}" for week, id in rows))


@pytest.mark.parametrize("ports", PORTS)
def test_after_a_kill_at_any_step_a_retry_leaves_each_row_once_in_each_port(ports, processes, tmp_path, monkeypatch):
    partitioned, chance = "partitions" in ports, random.Random(4)
    product = dr.Product(
        "p", "in.csv", contract=CONTRACT, partition_by="week" if partitioned else None, outputs=PORTS[ports]
    )
    old = sorted((week, chance.randrange(1000)) for week in (1, 2) * 3)
    new = sorted((week, chance.randrange(1000)) for week in (2, 3) * 4)
    replaced = sorted(new + [row for row in old if partitioned and row[0] == 1])
    after = [sorted(old + new) if name == "log" else replaced for name in product.outputs]

    def seen():
        """Which ports hold the new delivery. The others must hold exactly the old one, and come later."""
        found = [held(port) for port in PORTS[ports].values()]
        done = sum(rows == final for rows, final in zip(found, after, strict=True))
        assert found == after[:done] + [old] * (len(after) - done)
        return done

    (start := tmp_path / "start").mkdir()
    monkeypatch.chdir(start)
    deliver(old)
    dr.run(product)
    deliver(new)

    stages = set()
    for step in itertools.count():
        monkeypatch.chdir(shutil.copytree(start, tmp_path / str(step)))
        if survives(processes, children.run, product, step):
            break
        stages.add(done := seen())
        if unfinished := dr.unfinished_runs(product):
            Path("in.csv").unlink()
            run_id = unfinished[0]["run_id"]
            if not survives(processes, children.retry, product, run_id, chance.randrange(80)):
                assert seen() >= done
                assert survives(processes, children.retry, product, run_id)
        elif done < len(after):
            assert done == 0
            dr.run(product)
        assert seen() == len(after)
        assert (len(dr.Lake("lake").releases("p")), dr.Lake("lake").verify().ok) == (2, True)
        dr.clean(product, apply=True)
        assert not [name for name in files_here() if re.search(r"unfinished/p|\.tmp$|scratch-.*parquet", name)]
    assert stages == set(range(len(after) + 1))


def kill_each_delivery_one_step_later(processes, ports, kinds, after_kill=lambda: None):
    """For ports on a server, whose state cannot be copied. Returns how many deliveries were published."""
    product = dr.Product("p", "in.csv", contract=CONTRACT, partition_by="week", outputs=ports)
    deliver(first := [(1, 0), (2, 0)])
    dr.run(product)
    old, stages = [first] * len(ports), set()
    for step in itertools.count():
        deliver(new := [(2, step + 1)] * 2)
        after = [(rows if name == "log" else first[:1]) + new for name, rows in zip(ports, old, strict=True)]
        if survives(processes, children.run, product, step, kinds):
            break
        after_kill()
        found = list(map(held, ports.values()))
        stages.add(done := sum(rows == final for rows, final in zip(found, after, strict=True)))
        assert found == after[:done] + old[done:]
        if unfinished := dr.unfinished_runs(product):
            Path("in.csv").unlink()
            dr.retry_ports(product, unfinished[0]["run_id"])
        elif done == 0:
            dr.run(product)
        assert (list(map(held, ports.values())), dr.unfinished_runs(product)) == (after, [])
        old = after
    assert stages == set(range(len(ports) + 1))
    return step + 2


def test_after_a_kill_at_any_step_in_postgres_a_retry_leaves_each_row_once(processes):
    with running_postgres() as server:
        table = dr.Database(f"{server}/postgres", table="copy")
        ports = {"copy": table, "log": table.replace(table="log", mode="append")}
        assert kill_each_delivery_one_step_later(processes, ports, children.postgres_steps) >= 10


@pytest.mark.parametrize("dlt_port", ["duckdb", "postgres", "mariadb"], indirect=True)
def test_after_a_kill_at_any_step_through_dlt_a_retry_leaves_each_row_once(processes, dlt_port):
    ports = {"copy": dlt_port(), "log": dlt_port(table="log", mode="append")}
    assert kill_each_delivery_one_step_later(processes, ports, children.dlt_steps) >= 10


def test_after_a_kill_at_any_step_on_s3_a_retry_makes_one_release(processes, bucket, s3):
    lake = dr.Lake(f"{bucket}/lake", storage_options=s3.options)
    published = kill_each_delivery_one_step_later(
        processes, {"lake": lake}, children.s3_steps, lambda: s3.end_leases(bucket)
    )
    assert (len(lake.releases("p")), lake.verify().ok) == (published, True)


def test_a_kill_during_the_wait_for_a_catalog_leaves_each_catalog_its_record(processes):
    deliver([(1, 1)])
    catalogs = [children.Register("first"), children.Register("second")]
    product = dr.Product("p", "in.csv", outputs=dr.Lake("lake"), catalogs=catalogs)
    deadly = product.replace(catalogs=[children.Register("first", deadly=True), catalogs[1]])
    assert not survives(processes, children.run, deadly, None)

    run_id = dr.Lake("lake").release("p").run_id
    assert dr.resend_catalogs(product) == 0
    assert [catalog.path.read_text() for catalog in catalogs] == [f"{run_id} published\n"] * 2

    assert dr.retry_ports(product, run_id).ok and len(dr.Lake("lake").releases("p")) == 1
    assert catalogs[0].path.read_text() == f"{run_id} published\n" * 2
