"""Products whose names or number are awkward for Dagster."""

import dagster as dg
import pytest
from dagster_support import QUIET, Location, materialized
from support import table

import dataraft_core as dr
import dataraft_dagster as drd


@pytest.mark.parametrize("name", ["sales-eu", "sales.eu", "2026", "x" * 100])
def test_an_odd_product_id_runs_and_can_be_read(name):
    product = dr.Product(name, table(kg=[1]), rules={"sign": "kg > 0"}, outputs={"lake": "lake", "to-b.v2": "b.csv"})
    consumer = dr.Product("next", product)
    location = Location([consumer], sensors=[drd.release_sensor(product, dg.AssetSelection.assets("next"), name="s")])
    run = location.run()
    assert (run.success, sorted(materialized(run))) == (True, sorted([name, f"{name}_to-b.v2", "next"]))
    (request,) = location.tick("s").run_requests
    assert location.run("next", tags=request.tags).success


@pytest.mark.parametrize("name", ["input", "class", "config"])
def test_a_word_that_dagster_reserves_gets_an_underscore(name):
    product = dr.Product(name, table(kg=[1]), outputs={"lake": "lake", "b": "b.csv"})
    run = Location([dr.Product("next", product)]).run(config={f"{name}_": {"dry_run": False}})
    assert (materialized(run), dr.Lake("lake").release(name).rows) == ([f"{name}_", f"{name}_b", "next"], 1)


def test_every_word_that_dagster_reserves_is_known():
    from dagster._core.definitions.utils import DISALLOWED_NAMES

    dg.Definitions.validate_loadable(drd.build_definitions([dr.Product(name, "x.csv") for name in DISALLOWED_NAMES]))


def test_a_product_named_like_the_analytics_job_needs_a_prefix():
    metrics = [dr.Metric("rows", "count(*)", dr.Product("analytics", table(kg=[1])))]
    with pytest.raises(dr.DefinitionError, match="name="):
        drd.build_definitions([], metrics=metrics)
    dg.Definitions.validate_loadable(drd.build_definitions([], metrics=metrics, name="shop"))


def test_named_definitions_can_be_merged():
    def team(name):
        product = dr.Product(name, table(kg=[1]))
        return drd.build_definitions(product, name=name, metrics=[dr.Metric(name, "count(*)", product)], on_alert=print)

    merged = dg.Definitions.merge(team("north"), team("south"))
    dg.Definitions.validate_loadable(merged)
    assert len(materialized(merged.resolve_implicit_global_asset_job_def().execute_in_process(QUIET))) == 4


@pytest.mark.parametrize(
    "products",
    [
        [dr.Product("a-b", "x.csv"), dr.Product("a_b", "x.csv")],
        [dr.Product("a", "x.csv", outputs={"lake": "lake", "b": "b.csv"}), dr.Product("a_b", "x.csv")],
        [dr.Product("a", "x.csv", outputs={"lake": "lake", "b": "b.csv"}, rules={"b": "true"})],
        [dr.Product("a", "x.csv", outputs={"lake": "lake", "b-c": "b.csv", "b_c": "c.csv"})],
    ],
)
def test_names_that_dagster_cannot_tell_apart_are_refused(products):
    with pytest.raises(dr.DefinitionError, match="Rename"):
        dg.Definitions.validate_loadable(drd.build_definitions(products))


def test_the_end_of_a_long_chain_loads_and_runs():
    chain = [dr.Product("p0", table(kg=[1]), outputs="lake")]
    for number in range(1, 300):
        chain.append(dr.Product(f"p{number}", chain[-1], outputs="lake"))
    dr.run(dr.Product("p298", table(kg=[1]), outputs="lake"))
    dg.Definitions.validate_loadable(drd.build_definitions(chain))
    last = drd.build_product_assets(chain[-1])
    assert dg.materialize([last], QUIET, resources={"dataraft": drd.DataRaftResource()}).success


def test_two_products_cannot_write_to_one_place():
    with pytest.raises(dr.DefinitionError, match=r"Both .* write to"):
        drd.build_definitions([dr.Product(name, "in.csv", outputs="out.csv") for name in "ab"])
