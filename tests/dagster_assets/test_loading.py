import dagster as dg
import pytest
from dagster_support import QUIET, materialized
from support import Counted, Recorder, files_here, table

import dataraft_core as dr
import dataraft_dagster as drd

CONTRACT = dr.Contract({"day": "date", "kg": dr.Column("int64", min=0, description="Weight")}, key="day")
APPENDED = dr.Database("sqlite:///fed.sqlite", table="fed", mode="append")


def parcels(**changes):
    sla = dr.SLA("08:30", timezone="Europe/Berlin", days_after=1, weekdays=["fri", "sun"])
    return dr.Product(
        "parcels",
        Counted(table(day=["2026-05-04"], kg=[1])),
        contract=CONTRACT,
        rules={"light": "kg < 50", "even kg": dr.Rule("kg % 2 = 0", action="warn")},
        partition_by=dr.Daily("day", start="2026-05-01", end="2026-05-05"),
        outputs={"lake": dr.Output("lake", sla=sla), "partner": "out/{business_date}.csv"},
        owner="Parcel desk",
    ).replace(**changes)


def test_a_product_is_one_multi_asset_and_loading_touches_nothing():
    product = parcels()
    totals = dr.Product("totals", product, transform="SELECT sum(kg) AS total FROM input")
    defs = drd.build_definitions([totals])
    dg.Definitions.validate_loadable(defs)
    first, second, total = (
        defs.resolve_assets_def(key).get_asset_spec(dg.AssetKey(key))
        for key in ("parcels", "parcels_partner", "totals")
    )
    assert (product.source.reads, files_here()) == (0, [])
    assert [dep.asset_key for dep in (*second.deps, *total.deps)] == [first.key, first.key]
    assert (first.owners, first.kinds, second.kinds) == (["team:Parcel_desk"], {"deltalake"}, {"csv"})
    assert first.partitions_def.get_partition_keys() == [f"2026-05-0{day}" for day in range(1, 6)]
    assert (first.freshness_policy.deadline_cron, first.freshness_policy.timezone) == ("30 8 * * 1,6", "Europe/Berlin")
    assert [column.description for column in first.metadata["dagster/column_schema"].columns] == [None, "Weight"]
    assert first.metadata["dagster/code_references"].code_references[0].file_path == __file__
    assert total.metadata["dagster/column_lineage"].deps_by_column == {"total": [dg.TableColumnDep(first.key, "kg")]}
    blocking = {spec.name: spec.blocking for spec in defs.resolve_assets_def("parcels").check_specs}
    contract = [f"contract_{part}" for part in ("schema", "delivery", "types", "not_null", "key", "values")]
    assert blocking == dict.fromkeys([*contract, "light"], True) | {"even_kg": False, "sla": False}


@pytest.mark.parametrize(
    ("product", "message"),
    [
        (parcels(rules={"a.b": "true", "a_b": "true"}), "same name as the rule 'a.b'"),
        (parcels(rules={"sla": "true"}), "built-in check"),
        (parcels(partition_by=dr.Daily("day")), "start date"),
        (parcels(outputs="out.csv"), "erase"),
        (dr.Product("p", dr.Product("fed", table(kg=[1]), outputs=Recorder())), "needs releases"),
        (dr.Product("p", dr.Product("fed", table(kg=[1]), outputs=APPENDED)), "needs releases"),
    ],
)
def test_mistakes_are_found_when_the_location_loads(product, message):
    with pytest.raises(dr.DefinitionError, match=message):
        drd.build_definitions([product])


def test_an_executor_that_ignores_blocking_checks_is_refused():
    @dg.executor(name="dask")
    def dask(context):
        return dg.in_process_executor.executor_creation_fn(context)

    with pytest.raises(dr.DefinitionError, match="Dask"):
        drd.build_definitions([parcels()], executor=dask)


def test_products_sit_among_other_assets_with_a_translator_and_a_decorator():
    class Prefixed(drd.DagsterDataRaftTranslator):
        def get_asset_spec(self, product, port):
            spec = super().get_asset_spec(product, port)
            return spec.replace_attributes(key=spec.key.with_prefix("gated"))

    @dg.asset
    def weighed():
        return table(kg=[4])

    clean, translator = dr.Product("clean", rules={"sign": "kg > 0"}), Prefixed()

    @drd.dataraft_assets(product=clean, deps=[weighed], group_name="mine", pool="few", translator=translator)
    def clean_assets(context: dg.AssetExecutionContext, dataraft: drd.DataRaftResource, weighed):
        yield from dataraft.run(context, data=weighed)

    doubled = drd.build_product_assets(
        dr.Product("doubled", clean, transform="SELECT kg * 2 AS kg FROM input"), translator=translator
    )

    @dg.asset(ins={"doubled": dg.AssetIn(["gated", "doubled"])})
    def shipped(doubled):
        return doubled["kg"].tolist()

    resources = {"dataraft": drd.DataRaftResource(lake="mine")}
    run = dg.materialize([weighed, clean_assets, doubled, shipped], resources=resources, run_config=QUIET)
    assert materialized(run) == ["weighed", "gated/clean", "gated/doubled", "shipped"]
    assert (run.output_for_node("shipped"), dr.Lake("mine").products()) == ([8], ["clean", "doubled"])
    assert (clean_assets.op.pool, list(clean_assets.group_names_by_key.values())) == ("few", ["mine"])
