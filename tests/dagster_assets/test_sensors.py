import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg
import pytest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin
from dagster_support import Location, colours
from support import Breakable, file, table

import dataraft_core as dr
import dataraft_dagster as drd

DAY = "2026-05-04"


def parcels(**changes):
    return dr.Product(
        "parcels",
        "in/parcels_{business_date}.csv",
        rules={"sign": "kg > 0"},
        partition_by=dr.Daily("day", start="2026-05-01", end="2026-05-31"),
        outputs={"lake": dr.Output("lake", sla=dr.SLA("08:00")), "partner": "out/{business_date}.csv"},
    ).replace(**changes)


def deliver(day, *weights):
    return file(f"in/parcels_{day}.csv", "day,kg", *(f"{day},{kg}" for kg in weights))


def requested(tick):
    return [request.partition_key for request in tick.run_requests]


def test_one_run_for_each_whole_file_and_none_for_the_same_bytes():
    product = parcels()
    location = Location([product], sensors=[drd.delivery_sensor(product, quiet_seconds=0)])

    def ticks(count):
        return [requested(location.tick("parcels_deliveries")) for _ in range(count)]

    assert ticks(1) == [[]]
    for weights in ([1], [1, 2]):
        deliver(DAY, *weights)
        assert ticks(1) == [[]]
    assert ticks(2) == [[DAY], []]
    os.utime(deliver(DAY, 1, 2), (1, 1))
    deliver("2026-06-01", 1)
    deliver("2026-13-45", 1)
    assert ticks(3) == [[], [], []]
    deliver(DAY, 3)
    assert ticks(2) == [[], [DAY]]


def test_a_marker_says_that_a_file_is_whole_and_the_run_reads_that_file():
    product = dr.Product("p", "in/*.csv", outputs="lake")
    location = Location([product], sensors=[drd.delivery_sensor(product, marker=".done")])
    file("in/a.csv", "kg", "1")
    file("in/b.csv", "kg", "2")
    assert location.tick("p_deliveries").run_requests == []
    file("in/b.csv.done")
    (request,) = location.tick("p_deliveries").run_requests
    location.run(tags=request.tags)
    assert dr.Lake("lake").release("p").collect() == table(kg=[2])


def test_no_release_is_skipped_and_each_run_reads_its_own():
    product = dr.Product("p", outputs="lake")

    @dg.asset
    def total(p):
        return int(p.kg.sum())

    location = Location(
        [product], assets=[total], sensors=[drd.release_sensor(product, dg.AssetSelection.assets(total))]
    )
    for kg in (1, 2, 3):
        dr.run(product, table(kg=[kg]))
    requests = location.tick("p_releases").run_requests
    assert [location.run("total", tags=request.tags).output_for_node("total") for request in requests] == [1, 2, 3]
    assert location.tick("p_releases").run_requests == []


def test_latest_only_queues_no_second_run_and_loses_no_release():
    product = dr.Product("p", table(kg=[1]), outputs="lake")
    location = Location([product], metrics=[dr.Metric("rows", "count(*)", product)])
    dr.run(product)
    tags = {"dagster/sensor_name": "analytics_on_release"}
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("here"), "defs"), "analytics")
    queued = dg.DagsterRun("analytics", status=dg.DagsterRunStatus.QUEUED, tags=tags, remote_job_origin=origin)
    location.instance.add_run(queued)
    assert location.tick("analytics_on_release").run_requests == []
    location.instance.report_run_canceled(queued)
    assert len(location.tick("analytics_on_release").run_requests) == 1


def test_a_partitioned_job_gets_the_releases_date():
    product = parcels()
    after = dr.Product("after", product, partition_by=product.daily)
    location = Location([after], sensors=[drd.release_sensor(product, dg.define_asset_job("follow", ["after"]))])
    deliver(DAY, 1)
    location.run("parcels", day=DAY)
    assert requested(location.tick("parcels_releases_to_follow")) == [DAY]


def test_releases_from_outside_dagster_are_reported_with_who_and_why():
    product = parcels()
    location = Location([product])
    deliver(DAY, 1)
    location.run(day=DAY)
    assert location.tick("dataraft_releases").asset_events == []
    result = dr.rollback(product, dr.Lake("lake").release("parcels"), partitions=DAY, by="team:ops", reason="withdrawn")
    primary, *_, check, partner = location.tick("dataraft_releases").asset_events
    assert (check.check_name, check.partition, check.passed) == ("sign", DAY, True)
    assert (primary.partition, primary.tags["dagster/data_version"]) == (DAY, result.release.id)
    assert (primary.metadata["rollback"].value["reason"], partner.asset_key) == (
        "withdrawn",
        dg.AssetKey("parcels_partner"),
    )


def test_a_date_can_be_released_outside_dagster_again_and_again():
    product = parcels()
    location, shown = Location([product]), []
    for releases in (2, 1):
        for _ in range(releases):
            dr.run(product, deliver(DAY, 1), business_date=DAY)
        events = location.tick("dataraft_releases").asset_events
        shown += [event for event in events if getattr(event, "check_name", None) == "sign"]
    assert [check.partition for check in shown] == [DAY, None, None]
    assert [check.metadata["business_date"].value for check in shown] == [DAY] * 3


def test_plain_asset_sensors_and_automation_conditions_work_on_products():
    product = dr.Product("p", table(kg=[1]))

    @dg.asset(deps=["p"], automation_condition=dg.AutomationCondition.eager())
    def follower():
        return None

    @dg.asset_sensor(asset_key=dg.AssetKey("p"), job=dg.define_asset_job("follow", [follower]))
    def plain():
        return dg.RunRequest()

    location = Location([product], assets=[follower], sensors=[plain])
    before = dg.evaluate_automation_conditions(location.defs, location.instance)
    location.run("p")
    after = dg.evaluate_automation_conditions(location.defs, location.instance, cursor=before.cursor)
    assert (before.total_requested, after.total_requested, len(location.tick("plain").run_requests)) == (0, 1, 1)


@pytest.fixture
def clock(monkeypatch):
    def at(day, hour, minute=0):
        monkeypatch.setattr(
            "dataraft_core.definition.sla.now", lambda: datetime(2026, 5, day, hour, minute, tzinfo=UTC)
        )

    return at


def test_a_missing_date_goes_red_with_no_run_and_a_backfill_does_not_fool_it(clock):
    alerts = []
    location = Location([parcels()], on_alert=alerts.append)

    def shown():
        return [
            (check.metadata["business_date"].value, check.metadata["status"].value)
            for check in location.tick("dataraft_sla").asset_events
        ]

    clock(4, 7)
    assert shown() == []
    deliver("2026-05-01", 1)
    location.run(day="2026-05-01")
    clock(4, 8)
    assert [shown(), shown()] == [[(DAY, "missing")], []]
    location.run(day="2026-05-01")
    assert shown() == [(DAY, "missing")]
    clock(4, 8, 40)
    deliver(DAY, 1)
    location.run(day=DAY)
    assert [shown(), shown()] == [[(DAY, "late")], []]
    assert [(alert.kind, alert.business_date, alert.port) for alert in alerts] == [
        ("missing", DAY, "lake"),
        ("late", DAY, "lake"),
    ]


def test_a_blocked_restatement_keeps_its_dates_standing_and_hides_no_missing_date(clock):
    location = Location([parcels()])
    clock(3, 7)
    location.tick("dataraft_sla")
    deliver("2026-05-03", 1)
    location.run(day="2026-05-03")
    clock(4, 9)
    assert [check.partition for check in location.tick("dataraft_sla").asset_events] == ["2026-05-03", DAY]
    deliver("2026-05-03", -1)
    assert colours(location.run(day="2026-05-03"))["sla"] == "green"
    shown = [[check.description[:19] for check in location.tick("dataraft_sla").asset_events] for _ in range(2)]
    assert shown == [[f"{DAY}: missing"], []]


def test_blocked_and_partial_runs_alert_once_even_if_the_callback_first_fails():
    alerts, outages = [], [RuntimeError()]

    def on_alert(alert):
        if outages:
            raise outages.pop()
        alerts.append(alert)

    product = parcels(outputs={"lake": "lake", "partner": Breakable(dr.Csv("out/{business_date}.csv"))})
    location = Location([product], on_alert=on_alert, retry_policy=dg.RetryPolicy(2))
    location.tick("dataraft_sla")
    for kg in (-1, 1):
        deliver(DAY, kg)
        location.run(day=DAY)
    for _ in range(3):
        location.tick("dataraft_sla")
    assert sorted((alert.kind, alert.business_date) for alert in alerts) == [("blocked", DAY), ("partial", DAY)]


def test_a_date_that_comes_in_several_files_is_published_whole():
    product = parcels(source="in/{business_date}/*.csv")
    location = Location([product], sensors=[drd.delivery_sensor(product, marker=".done")])
    for kg in (1, 2):
        file(f"in/{DAY}/{kg}.csv", "day,kg", f"{DAY},{kg}")
    file(f"in/{DAY}/1.csv.done")
    assert location.tick("parcels_deliveries").run_requests == []
    file(f"in/{DAY}/2.csv.done")
    (request,) = location.tick("parcels_deliveries").run_requests
    location.run(day=request.partition_key, tags=request.tags)
    assert dr.Lake("lake").release("parcels").collect()["kg"].to_pylist() == [1, 2]


def test_a_release_made_outside_shows_its_own_checks_and_each_port_once_it_commits():
    product = dr.Product("p", table(kg=[1]), rules={"sign": "kg > 0"}, outputs={"lake": "lake", "partner": "out/p.csv"})
    location, obstacle = Location([product]), file("out", "not a folder")
    unchecked = product.replace(rules={})
    result = dr.run(unchecked, stop_on_failure=False)
    _, check = location.tick("dataraft_releases").asset_events
    assert (check.passed, check.metadata["status"].value) == (False, "skipped")
    Path(obstacle).unlink()
    dr.retry_ports(unchecked, result)
    ticks = [[event.asset_key.path for event in location.tick("dataraft_releases").asset_events] for _ in range(2)]
    assert ticks == [[["p_partner"]], []]


def test_no_release_is_skipped_when_the_lake_is_made_anew():
    product = dr.Product("p", table(kg=[1]), outputs="lake")
    location = Location([product], sensors=[drd.release_sensor(product, dg.AssetSelection.assets("p"))])
    for count in (2, 1, 3):
        shutil.rmtree("lake", ignore_errors=True)
        for _ in range(count):
            dr.run(product)
        assert len(location.tick("p_releases").run_requests) == count


def test_sensors_can_be_called_directly(clock):
    product, resources = parcels(), {"dataraft": drd.DataRaftResource()}
    deliver(DAY, 1)
    dr.run(product, business_date=DAY)
    for job in (dg.AssetSelection.assets("next"), dg.define_asset_job("follow", ["next"])):
        assert len(drd.release_sensor(product, job)(dg.build_sensor_context(resources=resources)).run_requests) == 1
    assert drd.release_sensor(product)(dg.build_sensor_context(resources=resources)).asset_events
    sensor, instance, cursor = drd.sla_sensor(product), dg.DagsterInstance.ephemeral(), None
    for hour in (7, 9):
        clock(5, hour)
        tick = sensor(dg.build_sensor_context(instance, cursor, resources=resources))
        cursor = tick.cursor
    assert [check.metadata["status"].value for check in tick.asset_events] == ["missing"]


@pytest.mark.parametrize("daily", [True, False])
def test_a_file_that_was_published_by_hand_is_not_delivered_again(daily):
    product = parcels() if daily else dr.Product("parcels", "in/*.csv", outputs="lake")
    location = Location([product], sensors=[drd.delivery_sensor(product, quiet_seconds=0)])
    dr.run(product, deliver(DAY, 1), business_date=DAY)
    deliver("2026-05-05", 1)
    assert [len(location.tick("parcels_deliveries").run_requests) for _ in range(3)] == [0, 1, 0]


@pytest.mark.parametrize("daily", [True, False])
def test_a_file_that_goes_back_to_earlier_bytes_is_delivered_again(daily):
    product = (
        parcels(source="in/{business_date:%Y%m%d}.csv") if daily else dr.Product("parcels", "in/*.csv", outputs="lake")
    )
    location, keys = Location([product], sensors=[drd.delivery_sensor(product, quiet_seconds=0)]), set()
    for number, kg in enumerate([1, 2, 1, 2]):
        os.utime(file("in/20260504.csv", "day,kg", f"{DAY},{kg}"), (number, number))
        location.tick("parcels_deliveries")
        (request,) = location.tick("parcels_deliveries").run_requests
        keys.add(request.run_key)
        location.run(day=request.partition_key, tags=request.tags)
        assert dr.Lake("lake").release("parcels").collect()["kg"].to_pylist() == [kg]
    assert len(keys) == 4


def test_a_tick_asks_a_store_nothing_about_each_old_file(bucket, s3):
    for day in range(1, 21):
        s3.client.put_object(Bucket=bucket.removeprefix("s3://"), Key=f"in/2026-05-{day:02}.csv", Body=b"kg\n1\n")
    product = parcels(source=dr.Csv(bucket + "/in/{business_date}.csv", storage_options=s3.options))
    location, requests = Location([product], sensors=[drd.delivery_sensor(product, quiet_seconds=0)]), []
    location.tick("parcels_deliveries")
    assert len(location.tick("parcels_deliveries").run_requests) == 20
    with s3.failing(requests.append):
        location.tick("parcels_deliveries")
    assert len(requests) < 5


def test_the_default_sensors_need_no_history_of_checks(monkeypatch):
    """Dagster+ has none to give."""

    def refuse(*arguments, **options):
        raise NotImplementedError

    product = parcels()
    location = Location([product])
    monkeypatch.setattr(type(location.instance.event_log_storage), "get_asset_check_execution_history", refuse)
    monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: datetime(2026, 5, 5, 7, tzinfo=UTC))
    location.tick("dataraft_sla")
    for kg in (1, 2):
        dr.run(product, deliver(DAY, kg), business_date=DAY)
        assert location.tick("dataraft_releases").asset_events
    monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: datetime(2026, 5, 5, 9, tzinfo=UTC))
    (missing,) = location.tick("dataraft_sla").asset_events
    assert (missing.check_name, missing.partition, missing.passed) == ("sla", "2026-05-05", False)


def test_a_target_that_cannot_list_its_releases_shows_its_current_one():
    port = Breakable(dr.Rds("versions"), broken=False)
    port.releases = None
    product = dr.Product("p", table(kg=[1]), outputs=port)
    location, release = Location([product]), dr.run(product).release
    (event,) = location.tick("dataraft_releases").asset_events
    assert event.metadata["release"].value == release.id
    assert location.tick("dataraft_releases").asset_events == []
