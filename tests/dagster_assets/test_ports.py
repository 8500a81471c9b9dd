"""Every new delivery goes to every port, and a retry needs no disk in common if the first port is a lake."""

import shutil
from pathlib import Path

import dagster as dg
import pytest
from dagster_support import Location, failure, materialized, metadata, values
from support import Recorder, table

import dataraft_core as dr

DAY, NEXT = "2026-05-04", "2026-05-05"


def daily(**ports):
    return dr.Product(
        "p",
        lambda business_date: table(day=[business_date]),
        partition_by=dr.Daily("day", start="2026-05-01"),
        outputs={"lake": "lake", **ports},
    )


def shown(run):
    return [
        (event.asset_key.path[0], event.materialization.partition) for event in run.get_asset_materialization_events()
    ]


class FailsOnce(Recorder):
    def write(self, delivery, context):
        if self.broken:
            self.broken = False
            raise ConnectionError
        return super().write(delivery, context)


@pytest.fixture
def new_disk_for_each_attempt(monkeypatch):
    def run_step(request, data):
        shutil.rmtree(".dataraft", ignore_errors=True)
        return real(request, data)

    from dataraft_dagster.resource import run_step as real

    monkeypatch.setattr("dataraft_dagster.resource.run_step", run_step)


def test_a_new_delivery_goes_to_ports_that_were_not_selected_and_each_shows_it():
    feed = Recorder()
    run = Location([daily(partner="out/{business_date}.csv", feed=feed)]).run("p", day=DAY)
    assert shown(run) == [("p", DAY), ("p_partner", DAY), ("p_feed", DAY)]
    assert (
        len({event.materialization.tags["dagster/data_version"] for event in run.get_asset_materialization_events()})
        == 1
    )
    assert Path(f"out/{DAY}.csv").exists()
    assert len(feed.written) == 1


def test_a_port_that_is_held_back_is_visibly_pending_until_it_is_materialized():
    product = daily(partner=dr.Output("out/{business_date}.csv", sla=dr.SLA("08:00")), feed=Recorder())
    location = Location([product])
    run = location.run(day=DAY, config={"p": {"hold_back": ["partner"]}})
    assert run.success
    assert materialized(run) == ["p", "p_feed"]
    [observation] = run.asset_observations_for_node("p")
    assert observation.asset_key.path == ["p_partner"]
    assert "held back" in observation.description
    assert values(observation)["dataraft/status"] == "pending"
    assert dr.unfinished_runs(product)[0]["ports"]["partner"] == "pending"

    assert materialized(location.run("p_partner", day=DAY)) == ["p_partner"]
    assert dr.unfinished_runs(product) == []
    assert "after its first" in failure(location.run(day=DAY, config={"p": {"hold_back": ["lake"]}})).description


def test_an_earlier_date_that_is_finished_on_the_way_is_shown():
    feed = Recorder(broken=True)
    location = Location([daily(feed=feed)])
    assert not location.run(day=DAY).success
    feed.broken = False
    assert shown(location.run(day=NEXT)) == [("p", NEXT), ("p_feed", DAY), ("p_feed", NEXT)]


def test_an_older_date_is_not_sent_to_a_strict_port_that_has_a_later_one():
    for day in (DAY, NEXT):
        dr.run(daily(), business_date=day)
    product = daily(feed=Recorder())
    location = Location([product])
    assert location.run("p_feed", day=NEXT).success
    assert "in order" in failure(location.run("p_feed", day=DAY)).description
    assert dr.unfinished_runs(product) == []


@pytest.mark.usefixtures("new_disk_for_each_attempt")
def test_a_retry_policy_resumes_on_a_new_disk_from_the_lake_alone():
    reads, log, flaky = iter(range(1, 9)), Recorder(), FailsOnce(broken=True)
    product = dr.Product("p", lambda: table(kg=[next(reads)]), outputs={"lake": "lake", "log": log, "flaky": flaky})
    assert Location([product], retry_policy=dg.RetryPolicy(1)).run().success
    assert [release.collect() for release in dr.Lake("lake").releases("p")] == [table(kg=[1])]
    assert log.written == flaky.written == [table(kg=[1])]


@pytest.mark.usefixtures("new_disk_for_each_attempt")
def test_with_another_first_port_a_retry_on_a_new_disk_fails_and_says_why():
    log, flaky = Recorder(), FailsOnce(broken=True)
    run = Location(
        [dr.Product("p", table(kg=[1]), outputs={"log": log, "flaky": flaky})], retry_policy=dg.RetryPolicy(1)
    ).run()
    assert not run.success
    assert "its journal is not in the workdir" in failure(run).description
    assert log.written == [table(kg=[1])]


@pytest.mark.usefixtures("new_disk_for_each_attempt")
def test_a_retry_starts_afresh_if_no_port_was_begun():
    def source(attempts=iter([False, True])):  # noqa: B008
        if not next(attempts):
            raise ConnectionError
        return table(kg=[1])

    log = Recorder()
    assert Location([dr.Product("p", source, outputs=log)], retry_policy=dg.RetryPolicy(1)).run().success
    assert log.written == [table(kg=[1])]


@pytest.mark.parametrize("first", ["lake", "first.csv"])
def test_materializing_a_port_sends_it_all_that_was_held_back(first):
    feed, numbers = Recorder(), iter([1, 2, 3])
    feed.capabilities = dr.Capabilities(write=True, appends=True)
    product = dr.Product("p", lambda: table(kg=[next(numbers)]), outputs={"first": first, "feed": feed})
    location = Location([product])
    for _ in range(2):
        location.run(config={"p": {"hold_back": ["feed"]}})
    assert "still lacks" in metadata(location.run(), "p_feed")["still_pending"]
    assert location.run("p_feed").success
    assert feed.written == [table(kg=[3]), table(kg=[1]), table(kg=[2])]
    assert dr.unfinished_runs(product) == []


def test_materializing_one_port_does_not_revive_the_rest_of_an_abandoned_run():
    product = daily(partner="out/{business_date}.csv", feed=Recorder(broken=True))
    dr.abandon(product, dr.run(product, business_date=DAY, stop_on_failure=False))
    assert Location([product]).run("p_partner", day=DAY).success
    assert dr.unfinished_runs(product) == []


def test_a_lake_that_was_a_later_port_goes_on_with_its_numbers():
    for kg in range(3):
        dr.run(dr.Product("p", table(kg=[kg]), outputs={"file": "out.csv", "lake": "lake"}))
    location = Location([dr.Product("p", table(kg=[9]), outputs={"lake": "lake", "file": "out.csv"})])
    assert location.run("p_file").success
    assert location.run().success
    assert Path("out.csv").read_text() == "kg\n9\n"
