"""A team's own keys, selections and partitions. dagster-dbt itself says what they should be."""

from datetime import date

import dagster as dg
import pytest
from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings, dbt_assets
from support import file, table

import dataraft_core as dr
import dataraft_dagster as drd

pytestmark = pytest.mark.slow

DAYS = dg.DailyPartitionsDefinition("2026-05-01")


class Theirs(DagsterDbtTranslator):
    def get_asset_key(self, dbt_resource_props):
        return super().get_asset_key(dbt_resource_props).with_prefix("warehouse")


@pytest.fixture
def binding(lake):
    file("p/dbt_project.yml", "name: p")
    file(
        "p/models/s.yml",
        "sources: [{name: raw, tables: [{name: sales}]}]",
        "models:",
        "  - name: days",
        "    config: {meta: {dagster: {asset_key: [finance, daily], group: finance}}}",
        "    columns: [{name: day, data_tests: [not_null]}]",
    )
    file(
        "p/models/days.sql",
        "{{ config(materialized='incremental', unique_key='day') }} select * from {{ source('raw', 'sales') }}",
        "where day >= '{{ var('min_date') }}' and day < '{{ var('max_date') }}'",
    )
    file("p/models/broken.sql", "select nothing from {{ ref('days') }}")
    sales = dr.Product("sales", partition_by=dr.Daily("day", start="2026-05-01"), outputs=lake)
    return drd.DbtBinding(dr.DbtProject("p", "p.duckdb"), {"raw.sales": sales})


def test_keys_groups_and_checks_are_those_of_dagster_dbt(binding, lake):
    @dbt_assets(manifest=binding.project.manifest(), dagster_dbt_translator=Theirs())
    def before(): ...

    after = drd.build_dbt_assets(binding, dagster_dbt_translator=Theirs())
    assert (after.group_names_by_key, after.check_keys) == (before.group_names_by_key, before.check_keys)
    assert after.dependency_keys == {dg.AssetKey("sales")} | before.dependency_keys & before.keys

    mart = dr.Product("mart", binding.project.model("days"), outputs=lake)
    for translator, key in [
        (None, ["finance", "daily"]),
        (drd.DagsterDataRaftTranslator(dbt=Theirs()), ["warehouse", "finance", "daily"]),
    ]:
        graph = drd.build_definitions([mart], dbt=binding, translator=translator).resolve_asset_graph()
        assert dg.AssetKey(key) in graph.get(dg.AssetKey("mart")).parent_keys
        assert graph.get(dg.AssetKey(key)).group_name == "finance"

    virtual = Theirs(DagsterDbtTranslatorSettings(enable_dbt_views_as_virtual_assets=True))
    for options, said in [
        ({"project": "p"}, "cannot take project"),
        ({"partitions_def": dg.StaticPartitionsDefinition(["a"])}, "window of time"),
        ({"selector": "nightly", "exclude": "days"}, "cannot go with"),
        ({"dagster_dbt_translator": virtual}, "enable_dbt_views_as_virtual_assets"),
    ]:
        with pytest.raises(dr.DefinitionError, match=said):
            drd.build_dbt_assets(binding, **options)


def test_a_partition_builds_its_own_window_of_what_is_selected(binding):
    for day in (1, 2, 3):
        dr.run(binding.sources["raw.sales"], table(day=[date(2026, 5, day)]), business_date=date(2026, 5, day))
    assets = drd.build_dbt_assets(binding, exclude="broken", partitions_def=DAYS)
    run = dg.materialize([assets], partition_key="2026-05-02", resources={"dataraft": drd.DataRaftResource()})
    assert [event.partition for event in run.get_asset_materialization_events()] == ["2026-05-02"]
    assert dr.check(dr.Product("p", binding.project.model("days"))).collect()["day"].to_pylist() == [date(2026, 5, 2)]
