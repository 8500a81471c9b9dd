"""Re-execution in a new process, which has only the instance and the workdir to go on."""

from pathlib import Path

import dagster as dg
import pytest
from dagster_support import QUIET, materialized
from support import file

import dataraft_core as dr
import dataraft_dagster as drd


def job():
    feed = dr.Database("sqlite:///feed.sqlite", table="feed", mode="append")
    ports = {"lake": "lake", "feed": feed, "partner": "out/p.csv"}
    product = dr.Product("p", "in.csv", rules={"sign": "kg > 0"}, outputs=ports)

    @dg.asset(deps=["p_partner"])
    def announced():
        return None

    return drd.build_definitions(
        [product], assets=[announced], executor=dg.in_process_executor
    ).resolve_implicit_global_asset_job_def()


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "home").mkdir()
    with dg.instance_for_test(temp_dir=str(tmp_path / "home")) as instance:

        def launch(options=None):
            reexecution = options(instance) if options else None
            return dg.execute_job(dg.reconstructable(job), instance, QUIET, reexecution_options=reexecution)

        yield launch


def from_failure(run):
    return lambda instance: dg.ReexecutionOptions.from_failure(run.run_id, instance)


def fed():
    return dr.run(dr.Product("read", dr.Database("sqlite:///feed.sqlite", table="feed"))).collect()["kg"].to_pylist()


def test_reexecute_all_is_a_fresh_delivery(launch):
    file("in.csv", "kg", "1")
    first = launch()
    file("in.csv", "kg", "2")
    assert launch(lambda _: dg.ReexecutionOptions(first.run_id)).success
    assert fed() == [1, 2]


def test_a_blocked_delivery_starts_afresh(launch):
    file("in.csv", "kg", "-1")
    blocked = launch()
    file("in.csv", "kg", "1")
    run = launch(from_failure(blocked))
    assert (materialized(run), fed(), Path("out/p.csv").read_text()) == (
        ["p", "p_feed", "p_partner", "announced"],
        [1],
        "kg\n1\n",
    )
