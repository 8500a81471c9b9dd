"""A bundle's commit under kills, failed writes and races, while a reader watches."""

import contextlib
import itertools
import shutil
import threading
from pathlib import Path

import pytest
from bundle_support import close, delivery, sums
from deltalake import DeltaTable
from durability import children
from support import table

import dataraft_core as dr

pytestmark = pytest.mark.slow


def sending(total, db):
    ports = {"orders_to": {"warehouse": db("orders")}, "lines_to": {"warehouse": db("lines"), "copy": "lines.csv"}}
    return close(sources=tuple(delivery(total).values()), **ports)


@contextlib.contextmanager
def watching(lake):
    """Read all the while. The totals only grow, so a member that is read later is never behind one read earlier."""
    stop, faults = threading.Event(), []

    def total(id):
        return lake.release(id).collect().to_pylist()[0]["total" if id == "orders" else "net"]

    def read():
        while not stop.wait(0.005):
            try:
                seen = [total("orders"), total("lines"), *sums(lake.bundle("close")), total("lines"), total("orders")]
            except Exception as error:
                faults.append(error)
            else:
                faults.extend([seen] if seen != sorted(seen) or seen[2] != seen[3] else [])

    reader = threading.Thread(target=read)
    reader.start()
    try:
        yield
    finally:
        stop.set()
        reader.join()
    assert faults == []


def assert_whole(lake, db, total=None):
    orders, lines = sums(lake.bundle("close"))
    assert orders == lines == (total or orders)
    assert {id: lake.release(id) for id in ("orders", "lines")} == dict(lake.bundle("close"))
    assert db.rows(table="orders") == db.rows(table="lines")


def assert_finished(lake, db, bundle):
    total = sums(lake.bundle("close"))[0]
    assert dr.unfinished_runs(bundle) == []
    assert db.rows(table="lines") == [(1, total)]
    assert Path("lines.csv").read_text().splitlines()[1:] == [f"1,{total}"]
    for id, release in lake.bundle("close").items():
        assert DeltaTable(release.uri).file_uris() == DeltaTable(release.uri, release.version).file_uris(), id


@pytest.mark.parametrize("fate", ["killed", "failed"])
def test_no_step_of_the_commit_shows_a_mix_and_any_process_finishes_it(fate, lake, sqlite, processes):
    dr.run(sending(1, sqlite))
    with watching(lake):
        for step in itertools.count():
            bundle = sending(2 * step + 2, sqlite)
            if fate == "killed":
                is_past_the_end = children.survives(processes, children.run, bundle, step, children.all_steps)
            else:
                [is_past_the_end] = children.in_children(processes, children.run_failing_at, (bundle, step))
            assert_whole(lake, sqlite)
            shutil.rmtree(".dataraft", ignore_errors=True)
            if step % 2:
                dr.run(sending(2 * step + 3, sqlite))
                assert_whole(lake, sqlite, 2 * step + 3)
            if step % 4 == 0:
                dr.sync(bundle)
            elif step % 4 == 2:
                dr.run(bundle)
            for run in dr.unfinished_runs(bundle):
                # One that was cut off as it began has not kept its rows, and is closed.
                with contextlib.suppress(dr.PublishError):
                    dr.retry_ports(bundle, run["run_id"])
            assert_finished(lake, sqlite, bundle)
            if is_past_the_end:
                break
    assert step > 15
    assert lake.verify().ok


def test_runs_that_race_end_as_one_after_the_other(lake, sqlite, processes):
    bundles = [(sending(total, sqlite),) for total in range(1, 5)]
    assert children.in_children(processes, children.status_of_run, *bundles) == ["published"] * 4
    assert sorted(map(sums, lake.bundle_releases("close"))) == [(total, total) for total in range(1, 5)]
    assert_finished(lake, sqlite, bundles[0][0])


def test_a_run_is_checked_again_on_what_a_faster_one_has_left(lake):
    bundle = close(rules={})
    dr.run(bundle, sources={"orders": delivery(5, 7)["orders"], "lines": delivery(5)["lines"]})

    def drop_the_order(event):
        if event.state == "checked" and event.result.product == "close":
            dr.run(bundle, sources={"orders": delivery(5)["orders"]}, members=["orders"])

    lines = {"lines": table(order_id=[2], net=[7])}
    slow = dr.run(bundle, sources=lines, members=["lines"], progress=drop_the_order, stop_on_failure=False)
    assert (slow.status, sums(lake.bundle("close")), dr.unfinished_runs(bundle)) == ("blocked", (5, 5), [])
