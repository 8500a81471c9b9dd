"""A consumer gets exactly the dates that it asks for, and a partition never takes another's place."""

import dagster as dg
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dagster_support import Location, between, failure
from support import table

import dataraft_core as dr
import dataraft_dagster as drd

DAILY = dg.DailyPartitionsDefinition("2026-05-01", "2026-06-01")
PRODUCT = dr.Product(
    "p",
    lambda business_date: table(day=[business_date], number=[business_date.day]),
    partition_by=dr.Daily("day", start="2026-05-01", end="2026-05-31"),
    outputs="lake",
)


def publish(*days):
    for day in days:
        dr.run(PRODUCT, business_date=f"2026-05-{day:02}")


def consume(partitions, mapping=None, **run):
    @dg.asset(partitions_def=partitions, ins={"p": dg.AssetIn(partition_mapping=mapping)})
    def consumer(context: dg.AssetExecutionContext, p: pa.Table) -> None:
        got.extend(p["number"].to_pylist())

    got = []
    outcome = Location([PRODUCT], assets=[consumer]).run("consumer", **run)
    return got if outcome.success else failure(outcome).description


def test_a_range_in_one_run_gets_its_own_dates():
    publish(1, 2, 3, 5)
    assert consume(DAILY, tags=between("2026-05-01", "2026-05-02")) == [1, 2]
    assert "has not published 2026-05-04" in consume(DAILY, tags=between("2026-05-03", "2026-05-05"))


def test_a_mapping_decides_the_dates():
    publish(1, 2, 3, 31)
    assert consume(DAILY, dg.TimeWindowPartitionMapping(start_offset=-1), day="2026-05-03") == [2, 3]
    assert consume(DAILY, dg.AllPartitionMapping(), day="2026-05-03") == [1, 2, 3, 31]
    assert consume(None, dg.LastPartitionMapping()) == [31]
    assert consume(None) == [1, 2, 3, 31]


def test_a_monthly_consumer_waits_for_all_days():
    monthly = dg.MonthlyPartitionsDefinition("2026-05-01", "2026-06-01")
    publish(*range(1, 31))
    assert "has not published 2026-05-31" in consume(monthly, day="2026-05-01")
    publish(31)
    assert consume(monthly, day="2026-05-01") == list(range(1, 32))


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.Table, pl.DataFrame, pl.LazyFrame])
def test_a_consumer_gets_the_kind_of_table_that_it_names(kind):
    @dg.asset
    def consumer(p: kind) -> bool:
        return isinstance(p, kind)

    publish(1)
    assert Location([PRODUCT], assets=[consumer]).run("consumer").output_for_node("consumer") is True


@pytest.mark.parametrize(
    ("partitions", "changes", "message"),
    [
        (dg.MonthlyPartitionsDefinition("2026-05-01"), {"partition_by": "month"}, "must be one day"),
        (dg.MonthlyPartitionsDefinition("2026-05-01"), {}, "must be one day"),
        (dg.StaticPartitionsDefinition(["north", "south"]), {"partition_by": "region"}, "must be one day"),
        (DAILY, {}, "would not be kept apart"),
        (DAILY, {"partition_by": "day"}, "would not be kept apart"),
    ],
)
def test_partitions_that_could_not_be_true_are_refused_at_load(partitions, changes, message):
    with pytest.raises(dr.DefinitionError, match=message):
        drd.build_product_assets(dr.Product("p", "in.csv", **changes), partitions_def=partitions)


def test_days_that_each_have_a_file_need_no_partition_by():
    assets = drd.build_product_assets(
        dr.Product("p", table(kg=[1]), outputs="{business_date}.csv"), partitions_def=DAILY
    )
    assert dg.materialize([assets], partition_key="2026-05-04", resources={"dataraft": drd.DataRaftResource()}).success


def test_products_any_number_of_steps_after_a_new_release_look_stale():
    product = PRODUCT.replace(partition_by=dr.Daily("day", start="2026-05-01"))
    location = Location([dr.Product("far", dr.Product("near", product))])
    location.run("p", day="2026-05-01")
    location.run("near", "far")
    [shown] = location.tick("dataraft_releases").asset_events
    assert shown.asset_key.to_user_string() == "releases/p_all_dates"
    assert not location.is_stale("far")
    location.run("p", day="2026-05-02")
    assert location.is_stale("near")
    assert location.is_stale("far")


@pytest.mark.parametrize(("country", "days"), [("SA", [24, 25, 28, 29]), ("CN", [24, 25, 26, 28, 29])])
def test_a_countrys_working_days_are_its_partitions(country, days):
    period = dr.Daily("day", start="2025-09-24", calendar=dr.Calendar(country=country))
    graph = Location([dr.Product("p", "in.csv", partition_by=period, outputs="lake")]).defs.resolve_asset_graph()
    keys = graph.get(dg.AssetKey("p")).partitions_def.get_partition_keys()
    assert keys[: len(days)] == [f"2025-09-{day}" for day in days]
