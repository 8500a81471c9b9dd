import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest

import dataraft_core as dr
import dataraft_dagster as drd

pytestmark = pytest.mark.slow

TOTALS = dg.AssetKey(["analytics", "totals"])


def materialized(run):
    events = run.get_asset_materialization_events()
    return {event.asset_key.to_user_string(): event.materialization.metadata for event in events}


def checks(run):
    return {check.check_name: check.passed for check in run.get_asset_check_evaluations() if check.asset_key == TOTALS}


def test_from_product_to_model_to_product_to_metric(shop):
    binding = drd.DbtBinding(shop.project, {"raw.orders": shop.orders, "crm.shops": shop.shops})
    metric = dr.Metric("turnover", "sum(total)", "totals")
    defs = drd.build_definitions([shop.totals], dbt=binding, metrics=[metric])
    graph, everything = defs.resolve_asset_graph(), defs.resolve_implicit_global_asset_job_def()

    def parents(*key):
        return {parent.to_user_string() for parent in graph.get(dg.AssetKey(key)).parent_keys}

    assert parents("analytics", "staged") == {"orders"}
    assert parents("analytics", "totals") == {"analytics/staged", "analytics/rates", "analytics/pause"}
    assert (parents("totals"), parents("metrics", "turnover")) == ({"analytics/totals"}, {"totals"})
    assert graph.get(TOTALS).group_name == "dbt"

    run = everything.execute_in_process()
    made, first = materialized(run), shop.lake.release("orders")
    assert made["analytics/totals"]["bindings"].value["raw.orders"] == f"orders {first.id}"
    assert [bound["release"] for bound in made["analytics/totals"]["built_from"].value] == [first.id]
    assert checks(run) == {"not_null_totals_shop": True, "only_north": False, "positive": True}
    assert made["metrics/turnover"]["value"].value == 32
    released = shop.lake.release("totals")

    # A failing test releases nothing.
    shop.publish(-1, 10)
    run = defs.resolve_job_def("analytics").execute_in_process(raise_on_error=False)
    assert (run.success, checks(run)["positive"]) == (False, False)
    assert set(materialized(run)) == {f"analytics/{name}" for name in ("staged", "history", "pause", "rates", "shops")}
    assert shop.lake.release("totals") == released

    # A subset runs its models' tests, whether or not their checks are selected.
    shop.publish(2, 10)
    keys = [["analytics", name] for name in ("staged", "totals")]
    subset = dg.AssetSelection.assets(*keys, "totals").without_checks()
    run = dg.materialize(defs.assets, selection=subset, resources=defs.resources)
    assert list(materialized(run)) == ["analytics/staged", "analytics/totals", "totals"]
    assert shop.lake.release("totals").collect()["total"].to_pylist() == [4, 30]

    # Checks alone test what was built, and leave it available.
    shop.publish(-1, 10)
    only = dg.AssetSelection.checks(dg.AssetCheckKey(TOTALS, "positive"))
    run = dg.materialize(defs.assets, selection=only, resources=defs.resources)
    assert (materialized(run), checks(run), shop.column("staged", "kg")) == ({}, {"positive": True}, [2, 10])

    with pytest.raises(dr.DefinitionError, match="no source or seed 'raw.order'"):
        drd.build_dbt_assets(binding.replace(sources={"raw.order": shop.orders}))
    assert len(list(Path(shop.project.place.private.folder("manifests").address).glob("*/parsed"))) == 1


def test_nothing_of_dbt_is_imported_until_assets_are_built():
    code = (
        "import sys, dataraft_core as dr, dataraft_dagster as drd; drd.DbtBinding(dr.DbtProject('p', 'p.duckdb'));"
        "dr.export_dbt; assert not {'dbt', 'dagster_dbt'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
