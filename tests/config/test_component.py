import tomllib

import dagster as dg
from dagster.components.core.package_entry import discover_package_objects
from dagster.components.testing import create_defs_folder_sandbox
from support import ROOT, file

import dataraft_core as dr
import dataraft_dagster as drd

PROJECT = """
products:
  places:
    source: places.csv
    contract: {version: 1.10, columns: {cc: {type: string, allowed: [NO]}}}
metrics:
  size: {expression: count(*), product: places}
"""


def test_the_component_runs_the_file_that_the_command_does():
    with create_defs_folder_sandbox() as sandbox:
        body = {"type": "dataraft_dagster.DataRaftComponent", "attributes": {"file": "products.yaml"}}
        folder = sandbox.scaffold_component(drd.DataRaftComponent, defs_yaml_contents=body)
        file(folder / "products.yaml", PROJECT), file(folder / "places.csv", "cc", "NO")
        with sandbox.load_component_and_build_defs(folder) as (_, defs):
            assert {key.path[-1] for key in defs.resolve_all_asset_keys()} == {"places", "size"}
            assert dg.materialize(defs.assets, resources=defs.resources).success
        assert dr.Lake(folder / "lake").release("places").provenance["contract"]["version"] == "1.10"


def test_dg_finds_the_component_through_the_entry_point():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    modules = list(declared["dagster_dg_cli.registry_modules"].values())
    found = {key.to_typename(): part for key, part in discover_package_objects(modules).items()}
    assert found["dataraft_dagster.DataRaftComponent"] is drd.DataRaftComponent


def test_projects_that_share_a_lake_can_be_merged():
    def project(name):
        return drd.definitions_from_project(
            file(f"{name}.yaml", "products:", f"  {name}: {{source: a.csv}}"), name=name
        )

    merged = dg.Definitions.merge(project("north"), project("south"))
    dg.Definitions.validate_loadable(merged)
    assert {key.path[0] for key in merged.resolve_all_asset_keys()} == {"north", "south"}
