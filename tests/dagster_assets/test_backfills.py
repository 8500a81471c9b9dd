"""A range is one run, in which each period has its own gate, materializations and check results."""

from datetime import UTC, date, datetime

import dagster as dg
import pyarrow as pa
import pytest
from dagster_support import Location, between, failure, values
from support import Breakable, Recorder, file, table

import dataraft_core as dr
import dataraft_dagster as drd

DAYS = [f"2026-05-0{day}" for day in (4, 5, 6)]
RANGE = between(DAYS[0], DAYS[-1])


def deliver(day, kg=1):
    file(f"in/{day}.csv", "day,kg", f"{day},{kg}")


def parcels(**ports):
    return dr.Product(
        "p",
        "in/{business_date}.csv",
        rules={"light": "kg < 10"},
        partition_by=dr.Daily("day", start="2026-05-01"),
        outputs={"lake": dr.Output("lake", dr.SLA("08:00", days_after=1)), **ports},
    )


def published(run, key="p"):
    events = (event.materialization for event in run.get_asset_materialization_events())
    return [event.partition for event in events if event.asset_key == dg.AssetKey(key)]


def verdicts(run, name):
    return {check.partition: check.passed for check in run.get_asset_check_evaluations() if check.check_name == name}


def standing(location, name):
    """Each partition's latest result, as the list of checks has it. One that is still planned shows as failed."""
    key = dg.AssetCheckKey(dg.AssetKey("p"), name)
    found = location.instance.event_log_storage.get_asset_check_partition_info([key])
    return {info.partition_key: info.latest_execution_status.value for info in found}


@pytest.fixture(autouse=True)
def delivered():
    for day in DAYS:
        deliver(day)


def test_a_blocked_period_is_red_and_the_others_go_on():
    deliver(DAYS[1], kg=99)
    location = Location([parcels(feed=Recorder())])
    run = location.run(tags=RANGE)
    assert published(run) == published(run, "p_feed") == [DAYS[0], DAYS[2]]
    assert verdicts(run, "light") == {DAYS[0]: True, DAYS[1]: False, DAYS[2]: True}
    assert list(verdicts(run, "sla")) == DAYS
    told = failure(run).description
    assert told.splitlines()[-1].startswith("After the repair, re-execute from failure")
    assert "2 published (2 rows), 1 blocked" in told
    partitions = location.defs.resolve_asset_graph().get(dg.AssetKey("p")).partitions_def
    assert location.instance.get_status_by_partition(dg.AssetKey("p"), DAYS, partitions)[DAYS[1]].value == "FAILED"


def test_each_check_result_points_at_its_own_periods_materialization():
    location = Location([parcels()])
    run = location.run(tags=RANGE)
    records = location.instance.fetch_materializations(dg.AssetKey("p"), 10).records
    ids = {record.partition_key: record.storage_id for record in records}
    assert len(records) == 3
    assert len({record.asset_materialization.tags["dagster/data_version"] for record in records}) == 3
    for check in run.get_asset_check_evaluations():
        assert check.target_materialization_data.storage_id == ids[check.partition]


def test_consumers_in_the_same_run_get_the_range():
    product, got = parcels(), {}
    after = dr.Product("after", product, partition_by=product.period)
    partitions = drd.DagsterDataRaftTranslator().spec_of(product).partitions_def

    @dg.asset(partitions_def=partitions)
    def own(after: pa.Table, p: dr.Release) -> None:
        got.update(table=after.num_rows, release=p.collect().num_rows, rows=p.rows)

    deliver("2026-05-01")
    dr.run(product, business_date="2026-05-01")
    with pytest.warns(UserWarning, match="varying BackfillPolicies"):
        run = Location([after], assets=[own]).run(tags=RANGE)
    assert published(run, "after") == DAYS
    assert got == {"table": 3, "release": 3, "rows": 3}


def test_a_retry_writes_only_what_is_unfinished():
    class Flaky(Recorder):
        capabilities = dr.Capabilities(write=True, appends=True)

        def write(self, delivery, context):
            self.broken = str(context.business_date) == DAYS[1] and not self.broken
            return super().write(delivery, context)

        def committed(self, context):
            return None

    feed = Flaky()
    run = Location([parcels(feed=feed)], retry_policy=dg.RetryPolicy(1)).run(tags=RANGE)
    assert run.success
    assert [str(rows["day"][0]) for rows in feed.written] == DAYS
    assert published(run) == published(run, "p_feed") == DAYS
    assert len(dr.Lake("lake").releases("p")) == 3


def test_a_port_that_is_down_stops_the_range_and_is_caught_up_alone():
    port = Breakable(dr.Csv("out/{business_date}.csv"))
    location = Location([parcels(out=port)])
    assert "1 partial, 2 not run" in failure(location.run(tags=RANGE)).description
    port.broken = False
    caught_up = location.run("p_out", tags=RANGE)
    assert published(caught_up, "p_out") == DAYS[:1]
    assert "1 published (1 row), 2 missing" in failure(caught_up).description


def test_a_blocked_dry_run_leaves_a_published_period_green():
    location = Location([parcels()])
    location.run(day=DAYS[0])
    deliver(DAYS[0], kg=99)
    dry = location.run(day=DAYS[0], config={"p": {"dry_run": True}})
    assert dry.success
    assert standing(location, "light") == {DAYS[0]: "SUCCEEDED"}
    assert values(dry.asset_observations_for_node("p")[0])["dataraft/status"] == "dry run: blocked"


def test_a_waiver_holds_when_the_same_delivery_is_run_again_and_for_no_other():
    deliver(DAYS[0], kg=99)
    location = Location([parcels()])
    digest = failure(location.run(day=DAYS[0])).metadata["digest"].value
    waiver = {"checks": ["light"], "digest": digest, "by": "team:ops", "reason": "a piano"}
    location.run(day=DAYS[0], config={"p": {"waiver": waiver}})
    again = location.run(day=DAYS[0])
    assert again.success
    assert verdicts(again, "light") == {DAYS[0]: False}
    deliver(DAYS[0], kg=98)
    assert "stands" in failure(location.run(day=DAYS[0])).description


def test_only_the_sla_speaks_of_an_absent_file(tmp_path):
    location = Location([parcels()])
    location.run(day=DAYS[0])
    for day in DAYS[:2]:
        (tmp_path / f"in/{day}.csv").unlink()
        assert "\nMaterialize it again once its data has arrived" in failure(location.run(day=day)).description
    assert standing(location, "light") == {DAYS[0]: "SUCCEEDED"}
    assert standing(location, "sla")[DAYS[1]] == "FAILED"


@pytest.mark.parametrize(
    ("period", "keys", "rows"),
    [
        (dr.Monthly("at", start="2026-01"), ["2026-01-01", "2026-02-01"], date),
        (dr.Weekly("at", start="2026-01-01"), ["2025-12-29", "2026-01-05"], date),
        (dr.Daily("at", start="2026-07-01", calendar=dr.Calendar(country="US")), ["2026-07-02", "2026-07-06"], date),
        (dr.Hourly("at", start="2026-05-01"), ["2026-05-01-23:00", "2026-05-02-00:00"], datetime),
        (
            dr.Hourly("at", start="2026-05-01", timezone="Europe/Berlin", calendar=dr.Calendar()),
            ["2026-05-01-21:00", "2026-05-03-22:00"],
            datetime,
        ),
    ],
)
def test_each_kind_of_period_is_a_partition(period, keys, rows):
    product = dr.Product("p", lambda business_date: table(at=[business_date]), partition_by=period, outputs="lake")
    location = Location([product])
    assert published(location.run(tags=between(*keys))) == keys
    assert published(location.run(day=keys[1])) == keys[1:]
    assert [type(day) for day in dr.Lake("lake").release("p").partitions()] == [rows, rows]


def test_a_monthly_product_gets_the_days_of_its_month():
    days = parcels().replace(partition_by=dr.Daily("day", start=DAYS[0], end=DAYS[-1]))
    month = dr.Product("month", days, partition_by=dr.Monthly("day", start="2026-05"))
    location = Location([month])
    location.run("p", tags=between(*DAYS[:2]))
    assert "has not published 2026-05-06" in failure(location.run("month", day="2026-05-01")).description
    location.run("p", day=DAYS[2])
    assert location.run("month", day="2026-05-01").success
    assert dr.Lake("lake").release("month").rows == 3


@pytest.mark.parametrize(("days_after", "asked"), [(0, "2026-05-05"), (1, "2026-05-04")])
def test_dagsters_own_schedule_asks_for_the_date_that_is_due(days_after, asked):
    product = parcels().replace(outputs=dr.Output("lake", dr.SLA("08:00", days_after=days_after)))
    partitions = drd.DagsterDataRaftTranslator().spec_of(product).partitions_def
    assert partitions.get_partition_keys(datetime(2026, 5, 5, 7, tzinfo=UTC))[-1] == asked
