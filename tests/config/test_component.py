import dagster as dg
from dagster.components.testing import create_defs_folder_sandbox
from support import file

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
        assert (folder / ".dataraft/finished/places").is_dir()
