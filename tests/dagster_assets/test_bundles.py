"""A bundle as one step, with its sensor and its schedule."""

import json
from datetime import date

import dagster as dg
import pyarrow as pa
import pytest
from bundle_support import close, delivery, sums
from dagster_support import QUIET, Location, between, colours, failure, materialized, metadata
from support import Recorder, file, table

import dataraft_core as dr
import dataraft_dagster as drd

MONTHS = dr.Monthly("month", start="2026-01")
PATHS = ("in/orders_{business_date:%Y%m}.csv", "in/lines_{business_date:%Y%m}.csv")


def sending(rows, **options):
    return close(sources=(lambda: rows["orders"], lambda: rows["lines"]), **options)


def arrive(month, total, net=None, only=("orders", "lines")):
    lines = {
        "orders": ("id,total,month", f"{month},{total},2026-0{month}-01"),
        "lines": ("order_id,net,month", f"{month},{net or total},2026-0{month}-01"),
    }
    for name in only:
        file(f"in/{name}_20260{month}.csv", *lines[name])


def test_a_bundle_is_one_step_with_every_port_and_check(lake):
    run = Location(sending(delivery(5), lines_to={"partner": "lines.csv"})).run()
    assert [event.step_key for event in run.get_step_success_events()] == ["close"]
    assert materialized(run) == ["orders", "lines", "lines_partner", "close"]
    assert metadata(run, "close")["members"] == dict(lake.bundle("close").release_ids)
    assert set(colours(run).values()) == {"green"}
    assert {"adds_up", "references_lines_known", "positive"} <= colours(run).keys()


def test_a_blocked_run_materializes_nothing_and_its_advice_waives_it():
    alerts = []
    location = Location(
        sending({"orders": table(id=[1], total=[5]), "lines": table(order_id=[1], net=[-1])}), on_alert=alerts.append
    )
    location.tick("dataraft_sla")
    blocked = location.run()
    assert materialized(blocked) == []
    assert {name for name, colour in colours(blocked).items() if colour == "red"} == {"adds_up", "positive"}
    location.tick("dataraft_sla")
    assert [(alert.kind, alert.product) for alert in alerts] == [("blocked", "close")]

    advice = next(line for line in failure(blocked).description.splitlines() if "run config" in line)
    config = json.loads(advice[advice.index("{") :].replace("WHO", "team:finance").replace("WHY", "A credit"))
    waived = location.run(config={"close": config["ops"]["close"]["config"]})
    assert (waived.success, colours(waived)["adds_up"], colours(waived)["positive"]) == (True, "amber", "amber")
    assert location.run().success


def test_run_config_names_members_and_files_and_a_dry_run_writes_nothing(lake):
    location = Location(sending(delivery(5)))
    assert materialized(location.run(config={"close": {"dry_run": True}})) == lake.products() == []
    location.run()
    split = file("split.csv", "order_id,net", "1,2", "1,3")
    run = location.run(config={"close": {"members": ["lines"], "sources": {"lines": split}}})
    assert (materialized(run), lake.release("lines").rows) == (["lines", "close"], 2)


def test_a_retry_writes_only_the_port_that_failed(lake):
    class Flaky(Recorder):
        def write(self, delivery, context):
            try:
                return super().write(delivery, context)
            finally:
                self.broken = False

    rows, port = delivery(5), Flaky(broken=True)
    run = Location(sending(rows, lines_to={"partner": port}), retry_policy=dg.RetryPolicy(1)).run()
    assert (run.success, materialized(run)) == (True, ["orders", "lines", "lines_partner", "close"])
    assert (len(port.written), len(lake.bundle_releases("close"))) == (1, 1)


def test_a_run_reads_members_that_belong_together_whatever_is_published_meanwhile():
    rows, seen = delivery(5), []
    bundle = sending(rows)

    @dg.asset
    def first(orders: pa.Table):
        seen.append(orders["total"].to_pylist())
        dr.run(bundle, sources=delivery(len(seen) + 10))

    @dg.asset(deps=[first])
    def second(lines: pa.Table):
        seen.append(lines["net"].to_pylist())

    location = Location(bundle, assets=[first, second])
    assert location.run().success
    assert location.run("first", "second").success
    assert seen == [[5], [5], [11], [11]]


def test_a_range_goes_on_past_a_blocked_month_with_a_member_that_has_no_periods(lake):
    bundle = close(sources=PATHS, partition_by=MONTHS)
    shops = dr.Product("shops", table(shop=["a"]), contract=dr.Contract({"shop": "string"}), outputs="lake")
    location = Location(bundle.replace(members=[*bundle.members, shops]))
    for month, net in ((1, 5), (2, 4), (3, 5)):
        arrive(month, 5, net)
    run = location.run(tags=between("2026-01-01", "2026-03-01"))
    assert "2 published" in failure(run).description
    assert lake.release("orders").partitions() == [date(2026, 1, 1), date(2026, 3, 1)]
    arrive(2, 5)
    assert location.run(tags=between("2026-01-01", "2026-03-01")).success
    assert location.run(day="2026-02-01").success
    assert len(location.instance.get_materialized_partitions(dg.AssetKey("close"))) == 3


def test_the_sensor_waits_for_all_files_of_a_period(lake):
    manifest = {"manifest": "in/total_{business_date:%Y%m}.csv"}
    rules = {"sent": dr.Rule("(SELECT max(net) FROM lines) >= (FROM manifest)", inputs=manifest)}
    bundle = close(sources=PATHS, partition_by=MONTHS, rules=rules)
    location = Location(bundle, sensors=[drd.delivery_sensor(bundle, quiet_seconds=0)])

    def requested():
        return location.run_requested("close_deliveries") + location.run_requested("close_deliveries")

    arrive(1, 5, only=["orders"])
    assert requested() == []
    arrive(1, 5, only=["lines"])
    assert requested() == []
    file("in/total_202601.csv", "total", "5")
    assert (requested(), requested()) == ([("2026-01-01", True)], [])
    location.cursors.clear()
    assert requested() == []
    file("in/lines_202601.csv", "order_id,net,month", "1,7,2026-01-01")
    assert (requested(), sums(lake.bundle("close"))) == ([("2026-01-01", True)], (5, 7))


def test_a_product_waits_for_its_control_file_and_is_not_published_twice():
    rule = dr.Rule("sum(total) = (FROM manifest)", inputs={"manifest": "in/total_{business_date:%Y%m}.csv"})
    orders = close(sources=PATHS, partition_by=MONTHS).members[0].replace(rules={"sent": rule})
    location = Location(orders, sensors=[drd.delivery_sensor(orders, quiet_seconds=0)])
    arrive(1, 5)
    assert [location.run_requested("orders_deliveries") for _ in range(2)] == [[], []]
    file("in/total_202601.csv", "total", "5")
    assert [location.run_requested("orders_deliveries") for _ in range(2)] == [[], [("2026-01-01", True)]]
    location.cursors.clear()
    assert [location.run_requested("orders_deliveries") for _ in range(2)] == [[], []]


def test_a_schedule_runs_the_whole_bundle():
    bundle = sending(delivery(5))
    location = Location(bundle, schedules=[drd.product_schedule(bundle, "0 7 * * *")])
    assert materialized(location.defs.resolve_job_def("close_schedule_job").execute_in_process(QUIET))[-1] == "close"


def test_releases_made_elsewhere_are_shown_and_bind_a_job_to_all_members():
    bundle = sending(delivery(5))
    job = dg.define_asset_job("after", "report")
    report = dg.asset(lambda: None, name="report")
    location = Location(bundle, assets=[report], sensors=[drd.release_sensor(bundle.members[0], job)])
    first = dr.run(bundle)
    dr.run(bundle, sources=delivery(6))
    shown = [each for each in location.tick("dataraft_releases").asset_events if each.asset_key.path == ["close"]]
    assert [getattr(each, "check_name", None) for each in shown] == [None, "adds_up", "references_lines_known"] * 2
    tags = location.tick("orders_releases_to_after").run_requests[0].tags
    assert tags["dataraft/release.lines"] == first.release["lines"].id


def test_a_product_between_two_members_is_refused():
    first = dr.Product("first", table(n=[1]))
    last = dr.Product("last", dr.Product("middle", first, outputs="lake"))
    with pytest.raises(dr.DefinitionError, match="middle reads a member of close"):
        drd.build_definitions(dr.Bundle("close", [first, last]))


def test_the_sensor_waits_for_a_file_that_has_no_date():
    bundle = close(sources=PATHS, partition_by=MONTHS)
    bundle = bundle.replace(members=[*bundle.members, dr.Product("shops", "in/shops.csv", outputs="lake")])
    location = Location(bundle, sensors=[drd.delivery_sensor(bundle, quiet_seconds=0)])
    arrive(1, 5)
    assert [location.run_requested("close_deliveries") for _ in range(2)] == [[], []]
    file("in/shops.csv", "shop,size", "a,1")
    assert [location.run_requested("close_deliveries") for _ in range(2)] == [[], [("2026-01-01", True)]]
