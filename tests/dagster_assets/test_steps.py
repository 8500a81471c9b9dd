from pathlib import Path

import dagster as dg
import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from dagster_duckdb import DuckDBResource
from dagster_support import QUIET, Location, colours, failure, materialized, metadata
from support import Counted, Recorder, file, files_here, table

import dataraft_core as dr
import dataraft_dagster as drd

DAY, NEXT = "2026-05-04", "2026-05-05"
MARKER = "s3cr3t-marker"


def parcels(**changes):
    file(f"in/{DAY}.csv", "day,kg", f"{DAY},2", f"{DAY},3")
    file(f"in/{NEXT}.csv", "day,kg", f"{NEXT},70")
    return dr.Product(
        "parcels",
        "in/{business_date}.csv",
        contract=dr.Contract({"day": "date", "kg": dr.Column("int64", min=0)}),
        rules={"light": "kg < 50", "even": dr.Rule("kg % 2 = 0", action="warn")},
        partition_by=dr.Daily("day", start="2026-05-01"),
        outputs={"lake": dr.Output("lake", sla=dr.SLA("08:00")), "partner": "out/{business_date}.csv"},
    ).replace(**changes)


def releases(product="parcels"):
    return dr.Lake("lake").releases(product)


def checks_only(location, day):
    return location.run(selection=dg.AssetSelection.all_asset_checks(), tags=day and {"dagster/partition": day})


def test_a_good_delivery_materializes_each_port_and_then_its_checks():
    run = Location([parcels()]).run(day=DAY)
    assert (run.success, materialized(run)) == (True, ["parcels", "parcels_partner"])
    assert {name for name, colour in colours(run).items() if colour != "green"} == {"even", "sla"}
    assert all(check.target_materialization_data for check in run.get_asset_check_evaluations())
    shown = metadata(run, "parcels")
    assert (shown["release"], shown["dagster/row_count"], shown["dagster/partition_row_count"]) == (
        releases()[0].id,
        2,
        2,
    )
    versions = [event.materialization.tags["dagster/data_version"] for event in run.get_asset_materialization_events()]
    assert versions == [releases()[0].id] * 2


@pytest.mark.parametrize("with_checks", [True, False])
def test_a_blocked_delivery_is_red_stops_consumers_and_is_never_retried(with_checks):
    product = parcels()
    location = Location([dr.Product("next", product, partition_by=product.daily)], retry_policy=dg.RetryPolicy(2))
    run = location.run(
        day=NEXT, selection=dg.AssetSelection.all() if with_checks else dg.AssetSelection.all().without_checks()
    )
    assert (run.success, materialized(run), releases(), Path("out").exists()) == (False, [], [], False)
    assert colours(run).get("light") == ("red" if with_checks else None)
    assert not [event for event in run.all_events if event.is_step_up_for_retry]
    assert Path(failure(run).metadata["reject_file"].value).is_file()
    assert "Not accepted" in Path(failure(run).metadata["report_file"].value).read_text()
    assert location.instance.get_run_by_id(run.run_id).tags["dagster/retry_on_asset_or_op_failure"] == "false"


def test_a_waiver_in_the_run_config_is_amber_and_stays_so_when_only_the_checks_run():
    location = Location([parcels()])
    digest = failure(location.run(day=NEXT)).metadata["digest"].value
    waiver = {"checks": ["light"], "digest": digest, "by": "team:ops", "reason": "a piano"}
    run = location.run(day=NEXT, config={"parcels": {"waiver": waiver}})
    assert (run.success, colours(run)["light"], metadata(run, "parcels")["waivers"]) == (True, "amber", [waiver])

    file(f"in/{NEXT}.csv", "not", "read")
    before = files_here()
    again = checks_only(location, NEXT)
    assert (again.success, materialized(again), colours(again)) == (True, [], colours(run))
    assert [name for name in files_here() if name not in before and "bindings" not in name] == []
    latest = checks_only(location, None)
    assert latest.success
    assert colours(latest) == colours(run)
    assert {check.partition for check in latest.get_asset_check_evaluations()} == {NEXT}
    assert not checks_only(location, DAY).success


def test_a_replacement_file_and_a_dry_run():
    location, other = Location([parcels()]), file("other.csv", "kg;day", f"8;{NEXT}")
    dry = location.run(day=NEXT, config={"parcels": {"data": other, "dry_run": True}})
    assert (dry.success, materialized(dry), colours(dry), releases()) == (True, [], {}, [])
    assert dry.asset_observations_for_node("parcels")[0].metadata["validation"].value == "passed"
    assert not location.run(day=NEXT, config={"parcels": {"dry_run": True}}).success
    location.run(day=NEXT, config={"parcels": {"data": other}})
    assert releases()[0].collect()["kg"].to_pylist() == [8]


def test_a_later_port_alone_gets_the_current_release_once():
    feed = Recorder()
    product = parcels(outputs={"lake": "lake", "partner": "out/{business_date}.csv", "feed": feed})
    location = Location([product])
    assert not location.run("parcels_partner", day=DAY).success
    dr.run(product.replace(outputs={"lake": "lake"}), business_date=DAY)
    file(f"in/{DAY}.csv", "day,kg", f"{DAY},-1")
    for _ in range(2):
        assert materialized(location.run("parcels_partner", "parcels_feed", day=DAY)) == [
            "parcels_partner",
            "parcels_feed",
        ]
    assert Path(f"out/{DAY}.csv").read_text() == f"day,kg\n{DAY},2\n{DAY},3\n"
    assert (len(feed.written), len(releases()), dr.unfinished_runs(product)) == (1, 1, [])


def test_a_retry_policy_resumes_only_the_unpublished_ports():
    class Flaky(Recorder):
        def write(self, delivery, context):
            self.broken = not self.broken
            return super().write(delivery, context)

    source, first, flaky = Counted(table(kg=[1])), Recorder(), Flaky()
    product = dr.Product(
        "p", source, rules={"sign": "kg > 0"}, outputs={"lake": "lake", "first": first, "flaky": flaky}
    )
    run = Location([dr.Product("next", product)], retry_policy=dg.RetryPolicy(1)).run()
    assert (run.success, sorted(materialized(run))) == (True, ["next", "p", "p_first", "p_flaky"])
    assert (source.reads, len(first.written), len(flaky.written), len(releases("p"))) == (1, 1, 1, 1)


def test_consumers_get_a_date_or_the_whole_and_never_rerun_their_upstream():
    product = parcels(rules={})

    @dg.asset(partitions_def=dg.DailyPartitionsDefinition("2026-05-01", end_offset=1))
    def one_day(parcels: pa.Table):
        return parcels["kg"].to_pylist()

    @dg.asset
    def all_days(parcels: pd.DataFrame):
        return parcels.kg.tolist()

    daily, whole = dr.Product("daily", product, partition_by=product.daily), dr.Product("whole", product)
    location = Location([daily, whole], assets=[one_day, all_days])
    location.run("parcels", day=DAY)
    run = location.run(day=NEXT)
    assert (run.output_for_node("one_day"), run.output_for_node("all_days")) == ([70], [2, 3, 70])
    assert ([release.rows for release in releases("daily") + releases("whole")], len(releases())) == ([1, 3], 2)
    assert "has not published 2026-05-01" in failure(location.run("daily", day="2026-05-01")).description


def test_a_consumer_of_all_dates_is_stale_after_any_date_is_published():
    location = Location([dr.Product("whole", parcels(rules={}))])
    location.run(day=DAY)
    assert not location.is_stale("whole")
    location.run("parcels", day=NEXT)
    assert location.is_stale("whole")
    for selection in (dg.AssetSelection.groups("products"), dg.AssetSelection.assets("whole").upstream()):
        assert (location.run(selection=selection, day=NEXT).success, location.is_stale("whole")) == (True, False)
    assert dg.materialize(location.defs.assets, QUIET, resources=location.defs.resources, partition_key=DAY).success


def test_all_steps_of_a_run_read_one_release():
    base = dr.Product("base", table(kg=[1]), outputs="lake")
    dr.run(base)

    def publish_meanwhile(rows):
        dr.run(base, table(kg=[2]))
        return rows

    first = dr.Product("first", base, transform=publish_meanwhile)
    second = dr.Product("second", first, rules={"known": dr.Reference("kg", to=base)})
    assert colours(Location([second]).run("first", "second")) == {"known": "green"}


@pytest.mark.parametrize("show_values", [False, True])
@pytest.mark.parametrize(
    "change", [{"contract": dr.Contract({"name": "int64"})}, {"transform": "SELECT name::INT FROM input"}]
)
def test_cell_values_reach_dagster_only_if_asked_for(change, show_values):
    product = dr.Product("p", table(name=[MARKER])).replace(**change)
    location = Location([product], resource=drd.DataRaftResource(show_values=show_values))
    run = location.run()
    assert (run.success, MARKER in repr(location.instance.all_logs(run.run_id))) == (False, show_values)


def test_dagster_duckdb_supplies_a_ports_connection():
    port = dr.Database(DuckDBResource(database="warehouse.duckdb"), table="kg")
    assert Location([dr.Product("p", table(kg=[1]), outputs={"lake": "lake", "warehouse": port})]).run().success
    with duckdb.connect("warehouse.duckdb") as connection:
        assert connection.sql("FROM kg").fetchall() == [(1,)]


def test_a_file_is_not_taken_for_checked_when_only_the_release_would_be():
    location = Location([dr.Product("p", table(kg=[1]), rules={"sign": "kg > 0"})])
    location.run()
    config = {"p": {"data": file("candidate.csv", "kg", "-1")}}
    run = location.run(selection=dg.AssetSelection.all_asset_checks(), config=config)
    assert (colours(run), "dry_run" in failure(run).description) == ({}, True)


def test_the_sla_check_alone_reports_a_date_that_never_came():
    only = dg.AssetSelection.checks(dg.AssetCheckKey(dg.AssetKey("parcels"), "sla"))
    assert colours(Location([parcels()]).run(selection=only, tags={"dagster/partition": DAY})) == {"sla": "red"}


def test_a_product_with_no_partitions_takes_the_date_of_a_partitioned_run():
    daily = parcels(rules={})
    raw = dr.Product("raw", daily.source)
    assert Location([daily.replace(source=raw)]).run(day=DAY).success
    assert releases("raw")[0].provenance["business_date"] == DAY


def test_a_bodys_own_config_is_not_mistaken_for_ours_and_our_file_replaces_its_data():
    class Own(dg.Config):
        data: int = 3

    @drd.dataraft_assets(product=dr.Product("own"))
    def own(context: dg.AssetExecutionContext, dataraft: drd.DataRaftResource, config: Own):
        yield from dataraft.run(context, data=table(kg=[config.data]))

    @drd.dataraft_assets(product=dr.Product("ours"))
    def ours(context: dg.AssetExecutionContext, dataraft: drd.DataRaftResource):
        yield from dataraft.run(context, data=table(kg=[3]))

    Location([], assets=[own, ours]).run(config={"ours": {"data": file("fixed.csv", "kg", "4")}})
    assert [releases(name)[0].collect()["kg"].to_pylist() for name in ("own", "ours")] == [[3], [4]]


@pytest.mark.parametrize("port", ["base.csv", dr.Database("sqlite:///base.sqlite", table="base")])
def test_consumers_of_a_port_with_no_releases_get_the_contracts_types(port):
    contract = dr.Contract({"code": "string", "price": "decimal(9,2)"})
    product = dr.Product("base", table(code=["12"], price=["1.10"]), contract=contract, outputs=port)

    @dg.asset
    def plain(base: pa.Table):
        return base.to_pylist()

    copy = dr.Product("copy", product, rules={"known": dr.Reference("code", to=product)})
    run, rows = Location([copy], assets=[plain]).run(), dr.check(product).collect().to_pylist()
    assert run.output_for_node("plain") == releases("copy")[0].collect().to_pylist() == rows


@pytest.mark.parametrize("show_values", [False, True])
@pytest.mark.parametrize("consumer", ["next", "plain", "metrics/rows"])
def test_a_foreign_exception_outside_the_executor_is_kept_private_too(consumer, show_values, monkeypatch):
    def refuse(*_):
        raise RuntimeError(MARKER)

    @dg.asset
    def plain(p):
        return None

    product = dr.Product("p", table(kg=[1]), outputs="lake")
    location = Location(
        [dr.Product("next", product)],
        assets=[plain],
        metrics=[dr.Metric("rows", "count(*)", product=product)],
        resource=drd.DataRaftResource(show_values=show_values),
    )
    monkeypatch.setattr(dr.Lake, "release", refuse)
    run = location.run(consumer)
    assert (run.success, MARKER in repr(location.instance.all_logs(run.run_id))) == (False, show_values)
    assert show_values or MARKER in Path(failure(run).metadata["traceback"].value).read_text()
