"""dbt Labs' Jaffle Shop, unmodified, in Dagster. Its seeds are products here, so their rows pass a gate first."""

import dagster as dg
import pytest
from support import public_data

import dataraft_core as dr
import dataraft_dagster as drd

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("database", ["duckdb", "postgres"])
def test_jaffle_shop_runs_on_gated_releases(database, lake, request):
    folder = public_data("jaffle_shop_duckdb")
    before = sorted(folder.rglob("*"))
    project = dr.DbtProject(folder, "shop.duckdb" if database == "duckdb" else request.getfixturevalue(database).url)
    raw = {
        name: dr.Product(name, folder / "seeds" / f"{name}.csv", rules={"numbered": "id > 0"}, outputs=lake)
        for name in ("raw_customers", "raw_orders", "raw_payments")
    }
    imported = dr.import_dbt(folder / "models" / "schema.yml", "customers").product
    customers = imported.replace(source=project.model("customers"), outputs=lake)
    defs = drd.build_definitions([customers], dbt=drd.DbtBinding(project, raw))
    run = dg.materialize(defs.assets, resources=defs.resources)

    tests = [check for check in run.get_asset_check_evaluations() if check.asset_key.path[0] == folder.name]
    assert [check.passed for check in tests] == [True] * 20
    release = lake.release("customers")
    assert release.rows == 100
    assert sum(filter(None, release.collect()["number_of_orders"].to_pylist())) == 99
    built_from = release.provenance["inputs"]["input"]["built_from"]
    assert {bound["release"] for bound in built_from} == {lake.release(name).id for name in raw}
    assert sorted(folder.rglob("*")) == before
