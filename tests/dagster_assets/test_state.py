"""Dagster's colours, events and alerts say what `status` says."""

import shutil
from pathlib import Path

import dagster as dg
import pytest
from dagster_support import Location, between, colours, failure, materialized, values
from state_support import build, deliver, drop, made_from, may, problems, sales_with, weights
from support import table

import dataraft_core as dr
import dataraft_dagster as drd
from dataraft_dagster.sensors import budget

SALES = sales_with(outputs={"lake": "lake", "db": dr.Database("sqlite:///d.db", table="sales")})
TOTALS = made_from(SALES)
PORTS = ("sales", "sales_db")


@pytest.fixture
def instance(tmp_path):
    with dg.instance_for_test({"telemetry": {"enabled": False}}, temp_dir=str(tmp_path)) as instance:
        yield instance


def shades(location, day, keys=PORTS):
    """The colour of a day of May in each asset's bar."""
    names, found = {"MATERIALIZED": "green", "FAILED": "red"}, []
    for key in map(dg.AssetKey, keys):
        partitions = location.defs.resolve_asset_graph().get(key).partitions_def
        status = location.instance.get_status_by_partition(key, [str(may(day))], partitions)[str(may(day))]
        found.append(names[status.value] if status else "grey")
    return found


def break_port():
    shutil.move("d.db", "aside.db")
    Path("d.db").mkdir()


def repair_port():
    Path("d.db").rmdir()
    shutil.move("aside.db", "d.db")


def to_reexecute(location, run):
    """What "from asset failure" would select."""
    snapshot = location.instance.get_execution_plan_snapshot(run.dagster_run.execution_plan_snapshot_id)
    return {key.to_user_string() for key in location.instance.run_domain.get_keys_to_reexecute(run.run_id, snapshot)[0]}


def test_a_port_that_fails_is_red_whichever_button_was_pressed(instance):
    location = Location(SALES, instance)
    drop(1, 1), location.run("sales", day="2026-05-01")
    assert shades(location, 1) == ["green", "green"]
    drop(1, 2), break_port()
    failed = location.run("sales", day="2026-05-01")
    assert (failed.success, shades(location, 1), to_reexecute(location, failed)) == (False, ["green", "red"], {"sales"})


def test_a_blocked_day_is_red_at_each_port_until_a_waiver_on_the_products_own_page(instance):
    location = Location(SALES, instance)
    drop(1, -1), location.run("sales", day="2026-05-01"), location.run("sales", day="2026-05-02")
    assert shades(location, 1) == shades(location, 2) == ["red", "red"]
    waiver = {"checks": ["min:kg"], "digest": dr.log(dr.Lake("lake"))[0].digest, "by": "team:ops", "reason": "A return"}
    waived = location.run("sales", day="2026-05-01", config={"sales": {"waiver": waiver}})
    [port] = instance.get_asset_records([dg.AssetKey("sales_db")])
    assert (shades(location, 1), port.asset_entry.last_run_id) == (["green", "green"], waived.run_id)


def test_a_port_that_has_the_rows_is_not_red_after_a_blocked_resend(instance):
    location = Location(SALES, instance)
    drop(1, 1)
    good = location.run(day="2026-05-01")
    drop(1, -1), location.run(day="2026-05-01")
    [port] = instance.get_asset_records([dg.AssetKey("sales_db")])
    assert (shades(location, 1), port.asset_entry.last_run_id) == (["red", "green"], good.run_id)


def test_a_range_with_an_absent_day_can_be_reexecuted_from_asset_failure(instance):
    location = Location(SALES, instance)
    drop(1, 1)
    assert "sales" in to_reexecute(location, location.run(tags=between("2026-05-01", "2026-05-02")))


def test_the_sensor_shows_every_kind_that_status_names_and_takes_it_back(instance):
    alerts = []
    watch = drd.status_sensor([SALES, TOTALS], alerts.append, patience_seconds=0, name="watch")
    location = Location([SALES, TOTALS], instance, sensors=[watch])
    for day in (1, 2, 3, 5):
        deliver(SALES, day, day), build(TOTALS, day)
    shutil.copy("d.db", "backup.db")
    deliver(SALES, 1, 10), deliver(SALES, 2, -2)
    Path(drop(3)).write_bytes(b"\xff\xfe\x00"), dr.run(SALES, business_date=may(3), stop_on_failure=False)
    shutil.copy("backup.db", "d.db")
    location.tick("dataraft_releases")
    shown = {
        (values(event)["dataraft/problem"], event.asset_key.path[0].removesuffix("_db"), int(event.partition[-2:]))
        for event in location.tick("watch").asset_events
    }
    assert sorted(shown, key=str) == problems(SALES, TOTALS)
    assert sorted(alert.kind for alert in alerts) == ["behind", "blocked", "error", "missing", "missing", "stale"]
    assert [shades(location, day) for day in range(1, 6)] == [
        ["green", "red"],
        ["red", "green"],
        ["red", "green"],
        ["red", "red"],
        ["green", "green"],
    ]
    assert (location.tick("watch").asset_events, len(alerts)) == ([], 6)

    assert location.run_requested("dataraft_sync") == [(None, True)]
    assert weights(TOTALS)[1] == 10
    dr.abandon(SALES, next(each.run_id for each in dr.log(dr.Lake("lake")) if each.kind == "blocked"))
    deliver(SALES, 3, 3), deliver(SALES, 4, 4), build(TOTALS, 4)
    location.tick("dataraft_releases"), location.tick("watch")
    assert {shade for day in range(1, 6) for shade in shades(location, day, [*PORTS, "totals"])} == {"green"}
    assert (dr.status([SALES, TOTALS]).ok, location.run_requested("dataraft_sync")) == (True, [])


def test_what_a_run_is_about_to_put_right_is_not_shown_and_a_failed_run_raises_no_second_alert(instance):
    alerts = []
    location = Location([SALES, TOTALS], instance, on_alert=alerts.append)
    location.tick("dataraft_sla")
    drop(1, 1), drop(2, -2), location.run(*PORTS, day="2026-05-01"), location.run(*PORTS, day="2026-05-02")
    events = location.tick("dataraft_status").asset_events
    location.tick("dataraft_sla")
    assert ({values(event)["dataraft/problem"] for event in events}, [alert.kind for alert in alerts]) == (
        {"blocked"},
        ["blocked"],
    )
    assert len(instance.get_runs()) == 2


def test_a_good_file_that_is_put_back_after_a_blocked_one_gets_a_run(instance):
    location = Location(SALES, instance, sensors=[drd.delivery_sensor(SALES, quiet_seconds=0)])
    for kg, passes in ((1, True), (-11, False), (1, True)):
        drop(1, kg), location.tick("sales_deliveries")
        assert location.run_requested("sales_deliveries") == [("2026-05-01", passes)]
    assert shades(location, 1) == ["green", "green"]


def test_a_blocked_resend_of_a_bundle_says_that_the_date_stands_and_the_member_at_fault_has_an_event():
    location = Location(dr.Bundle("close", [SALES, TOTALS]))
    drop(1, 1), location.run(day="2026-05-01"), drop(1, -1)
    run = location.run(day="2026-05-01")
    assert failure(run).description.endswith("stands, and consumers still get those rows.")
    [event] = location.instance.fetch_observations(dg.AssetKey("sales"), 5).records
    assert "min:kg" in event.asset_observation.description


def test_a_terminated_range_takes_back_the_checks_that_it_did_not_reach(instance, monkeypatch):
    def source(context):
        if context.business_date == may(2):
            raise dg.DagsterExecutionInterruptedError
        return table(day=[may(1)], id=[1], kg=[1])

    location = Location(SALES.replace(source=source), instance)
    assert not location.run(tags=between("2026-05-01", "2026-05-03")).success
    key = dg.AssetCheckKey(dg.AssetKey("sales"), "contract_values")
    history = instance.event_log_storage.get_asset_check_execution_history(key, 10)
    assert [(each.partition, each.status.value) for each in history] == [("2026-05-01", "SUCCEEDED")]


def test_a_history_rule_with_too_little_to_compare_has_no_result_and_holds_up_no_consumer():
    sales = SALES.replace(rules={"usual": dr.History(action="block")})
    drop(1, 1)
    run = Location([sales, made_from(sales)]).run(day="2026-05-01")
    assert ("usual" in colours(run), "totals" in materialized(run)) == (False, True)


def test_a_blocked_run_of_changes_shows_no_counts_of_rows_written():
    contract = dr.Contract({"id": "int64", "v": dr.Column("int64", min=0)}, key="id")
    product = dr.Product("p", table(id=[1, 2], v=[1, -1]), contract=contract, changes=dr.Changes(order_by="v"))
    assert "rows_inserted" not in failure(Location(product).run()).metadata


def test_a_products_owner_is_its_group():
    specs = Location(
        [SALES.replace(owner="team:data-ops"), dr.Product("p", table(n=[1]))]
    ).defs.resolve_all_asset_specs()
    assert {spec.key.path[0]: spec.group_name for spec in specs} == {
        "sales": "data_ops",
        "sales_db": "data_ops",
        "p": "products",
    }


def test_another_code_location_reads_a_product_without_taking_it_over(instance):
    @dg.asset
    def rows(sales: dr.Release) -> int:
        return sales.rows

    location = Location(TOTALS, instance, external=SALES, assets=[rows])
    assert {key.path[0] for key in location.defs.resolve_asset_graph().materializable_asset_keys} == {"totals", "rows"}
    deliver(SALES, 1, 1, 2)
    assert location.run("totals", day="2026-05-01").success
    assert location.run("rows").output_for_node("rows") == 2
    shutil.move("d.db", "lost.db"), deliver(sales_with(), 1, 5)
    assert location.run_requested("dataraft_sync") == [(None, True)]
    assert (
        weights(TOTALS),
        Path("d.db").exists(),
        location.tick("dataraft_releases").asset_events[0].asset_key.path,
    ) == ({1: 5}, False, ["totals"])


def test_an_idle_tick_asks_each_lake_once(bucket, s3, instance):
    lake = dr.Lake(f"{bucket}/lake", storage_options=s3.options)
    products = [dr.Product(f"p{number}", table(n=[1]), outputs=lake) for number in range(3)]
    for product in products:
        dr.run(product)
    location, seen = Location(products, instance), []
    for name in ("dataraft_releases", "dataraft_releases", "dataraft_status"):
        location.tick(name)
    with s3.failing(lambda request: seen.append(request.path)):
        location.tick("dataraft_releases"), location.tick("dataraft_status")
    assert len(seen) == 3
    dr.run(products[1])
    assert [event.asset_key.path for event in location.tick("dataraft_releases").asset_events] == [["p1"]]


def test_a_tick_that_runs_out_of_time_stores_its_cursor_and_the_next_goes_on(monkeypatch):
    monkeypatch.setattr(budget, "SECONDS_A_TICK", 0)
    location = Location(SALES, sensors=[drd.delivery_sensor(SALES, quiet_seconds=0)])
    drop(1, 1), drop(2, 2), location.tick("sales_deliveries")
    ticks = [location.tick("sales_deliveries").run_requests for _ in range(3)]
    assert [[request.partition_key for request in tick] for tick in ticks] == [["2026-05-01"], ["2026-05-02"], []]
