"""Seeds that stand for products, versioned and external models, and tests that are on no one model."""

from pathlib import Path

import dagster as dg
import pyarrow.parquet as pq
import pytest
from support import file, table

import dataraft_core as dr
import dataraft_dagster as drd

pytestmark = pytest.mark.slow

FILES = {
    "dbt_project.yml": "name: shop",
    "seeds/raw_orders.csv": "id,kg\n1,5\n2,7",
    "models/schema.yml": """
seeds: [{name: raw_orders, columns: [{name: id, data_tests: [unique]}]}]
models:
  - {name: heavy, columns: [{name: id, data_tests: [not_null]}]}
  - {name: dim, latest_version: 1, versions: [{v: 1}]}
  - name: mart
    columns:
      - name: kg
        data_tests:
          - accepted_values: {arguments: {values: [5, 7, 9]}}
          - accepted_values: {arguments: {values: [5, '7 ', 9]}, config: {severity: warn}}
          - relationships: {arguments: {to: ref('raw_orders'), field: kg}}
unit_tests:
  - {name: keeps_ids, model: dim, given: [{input: ref('mart'), rows: [{id: 1}]}], expect: {rows: [{id: 1}]}}
""",
    "models/heavy.sql": "{{ config(materialized='ephemeral') }} select * from {{ ref('raw_orders') }}",
    "models/mart.sql": """{{ config(materialized='incremental') }} select * from {{ ref('heavy') }}
        {% if is_incremental() %} where id not in (select id from {{ this }}) {% endif %}""",
    "models/dim_v1.sql": "select id from {{ ref('mart') }}",
    "models/outside.sql": "{{ config(materialized='external', location='out.parquet') }} from {{ ref('mart') }}",
    "tests/same_ids.sql": "select id from {{ ref('mart') }} except select id from {{ ref('dim') }}",
}


@pytest.fixture
def project():
    for name, text in FILES.items():
        file(f"analytics/{name}", text)
    return dr.DbtProject("analytics", "analytics.duckdb")


def column(project, model, name):
    return sorted(dr.check(dr.Product("p", project.model(model))).collect()[name].to_pylist())


def test_versioned_and_external_models_can_be_released_and_a_seed_bound_later(project, lake):
    assert project.build().nodes["keeps_ids"].status == "pass"
    assert column(project, "dim.v1", "id") == column(project, "dim", "id") == [1, 2]
    pq.write_table(table(kg=[-1]), "out.parquet")
    assert column(project, "outside", "kg") == [5, 7]

    release = dr.run(dr.Product("orders", table(id=[3], kg=[9]), outputs=lake)).release
    project.build({"raw_orders": release}, full_refresh=True)
    assert column(project, "outside", "kg") == [9]
    assert dr.check(dr.Product("p", project.model("raw_orders"))).status == "missing"


def test_in_dagster_a_seed_is_its_product_and_every_test_is_a_check(project, lake):
    orders = dr.Product("orders", "analytics/seeds/raw_orders.csv", rules={"positive": "kg > 0"}, outputs=lake)
    mart = dr.Product("mart", project.model("mart"), outputs=lake)
    with pytest.raises(dr.DefinitionError, match="unchecked, as the seed raw_orders"):
        drd.build_definitions([orders, mart], dbt=drd.DbtBinding(project))

    defs = drd.build_definitions([mart], dbt=drd.DbtBinding(project, {"raw_orders": orders}))
    assert defs.resolve_asset_graph().get(dg.AssetKey(["analytics", "mart"])).parent_keys == {dg.AssetKey("orders")}
    run = dg.materialize(defs.assets, resources=defs.resources)
    checks = [each for each in run.get_asset_check_evaluations() if each.asset_key.path[0] == "analytics"]
    assert len({check.check_name for check in checks}) == 6
    assert {check.check_name: check.asset_key.path[1] for check in checks}["same_ids"] == "dim"

    # The seed's file is bad, and its product blocked. The mart is built again, from the release.
    Path(orders.source).write_text("id,kg\n1,-5\n")
    assert dr.run(orders, stop_on_failure=False).status == "blocked"
    analytics, afresh = defs.resolve_job_def("analytics"), {"dbt_analytics": drd.DbtConfig(full_refresh=True)}
    assert analytics.execute_in_process(dg.RunConfig(afresh)).success
    assert lake.release("mart").collect()["kg"].to_pylist() == [5, 7]

    dr.run(orders, table(id=[1], kg=[9]))
    assert analytics.execute_in_process(dg.RunConfig(afresh)).success
    assert lake.release("mart").collect()["kg"].to_pylist() == [9]
