"""DataRaft among a team's existing assets."""

import dagster as dg
import pandas as pd
import pyarrow as pa
import pytest
from dagster_support import check_of, colours, materialized
from support import file, files_here, table

import dataraft_core as dr
import dataraft_dagster as drd

PARCELS = dr.Product("parcels", contract=dr.Contract({"kg": "int64"}), rules={"sign": "kg > 0"})


@pytest.mark.parametrize(("kg", "colour", "made"), [(1, "green", ["theirs", "after"]), (-1, "red", ["theirs"])])
def test_checks_on_an_existing_asset_hold_back_its_consumers_and_write_nothing(kg, colour, made):
    @dg.asset
    def theirs():
        return pd.DataFrame({"kg": [kg]})

    @dg.asset
    def after(theirs):
        return len(theirs)

    run = dg.materialize_to_memory([theirs, after, drd.build_contract_checks(theirs, PARCELS)], raise_on_error=False)
    assert (colours(run)["sign"], colours(run)["contract_types"]) == (colour, "green")
    assert materialized(run) == made
    assert files_here() == []


def test_an_asset_that_stores_its_own_dates_is_read_through_the_products_source():
    @dg.asset(partitions_def=dg.DailyPartitionsDefinition("2026-05-01"), key_prefix="team")
    def theirs(context) -> None:
        file(f"out/{context.partition_key}.csv", "kg", "0")

    checks = drd.build_contract_checks(theirs, PARCELS.replace(source="out/{business_date}.csv"))
    run = dg.materialize([theirs, checks], partition_key="2026-05-04", raise_on_error=False)
    assert (check_of(run, "sign").passed, check_of(run, "sign").partition) == (False, "2026-05-04")


@pytest.mark.parametrize("changes", [{"transform": "FROM input"}, {"rules": {"r": dr.Rule("kg > 0", "quarantine", 1)}}])
def test_a_product_that_would_change_the_rows_is_refused(changes):
    with pytest.raises(dr.DefinitionError, match="other rows than the asset holds"):
        drd.build_contract_checks("theirs", PARCELS.replace(**changes))


def test_product_assets_take_a_prefix_tags_and_an_io_manager(lake):
    parcels = PARCELS.replace(source=table(kg=[1, 2]), outputs={"lake": lake, "file": "out.csv"})
    heavy = dr.Product("heavy", parcels, transform="FROM input WHERE kg > 1", outputs=lake)

    class Theirs(dg.IOManager):
        def handle_output(self, context, obj):
            raise AssertionError("Rows reach a port only through the gate.")

        def load_input(self, context):
            return lake.release(context.asset_key.path[-1]).collect()

    @dg.asset(ins={"heavy": dg.AssetIn(key_prefix="marts")})
    def count(heavy: pa.Table):
        return heavy.num_rows

    first = drd.build_product_assets(parcels, key_prefix=["raw", "erp"], tags={"tier": "1"})
    second = drd.build_product_assets(heavy, key_prefix="marts", io_manager_key="theirs")
    assert [spec.tags["tier"] for spec in first.specs] == ["1", "1"]
    run = dg.materialize([count, second, first], resources={"dataraft": drd.DataRaftResource(), "theirs": Theirs()})
    assert materialized(run) == ["raw/erp/parcels", "raw/erp/parcels_file", "marts/heavy", "count"]
    assert run.output_for_node("count") == 1


def test_a_translators_prefix_holds_for_all_products_and_their_sensors(lake):
    parcels, keys = PARCELS.replace(source="in.csv", outputs=lake), drd.DagsterDataRaftTranslator(key_prefix="erp")
    sensors = [drd.delivery_sensor(parcels, translator=keys)]
    defs = drd.build_definitions([dr.Product("copy", parcels, outputs=lake)], translator=keys, sensors=sensors)
    dg.Definitions.validate_loadable(defs)
    assert defs.resolve_asset_graph().get(dg.AssetKey(["erp", "copy"])).parent_keys == {dg.AssetKey(["erp", "parcels"])}
