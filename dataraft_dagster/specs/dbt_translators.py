"""dagster-dbt's translators: the default one, and one that puts products in the place of bound sources."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings

from dataraft_core import DbtProject
from dataraft_core.api.orchestration import DbtGraph
from dataraft_dagster.specs.dbt import dagster_meta, default_key


class DefaultTranslator(DagsterDbtTranslator):
    """Unless `meta.dagster` says otherwise, a model is `<project folder>/<name>` in the group `dbt`."""

    def __init__(self, project: DbtProject, graph: DbtGraph) -> None:
        super().__init__(DagsterDbtTranslatorSettings(enable_source_metadata=False))
        self._project, self._graph = project, graph

    def get_asset_key(self, dbt_resource_props: Mapping[str, Any]) -> dg.AssetKey:
        id = dbt_resource_props["unique_id"]
        if id in self._graph.tables:
            return default_key(self._project.model(self._graph.label(id)), dbt_resource_props)
        return super().get_asset_key(dbt_resource_props)

    def get_group_name(self, dbt_resource_props: Mapping[str, Any]) -> str:
        return dagster_meta(dbt_resource_props).get("group") or "dbt"


class BoundTranslator(DagsterDbtTranslator):
    """It gives what another translator does, but whatever reads a bound source depends on its product."""

    def __init__(self, theirs: DagsterDbtTranslator, products: Mapping[str, dg.AssetKey]) -> None:
        """`products` has the key of the product behind each bound source or seed, by dbt's id."""
        super().__init__(replace(theirs.settings, enable_duplicate_source_asset_keys=True))
        self._theirs, self._products = theirs, products

    def get_asset_spec(self, manifest: Mapping[str, Any], unique_id: str, project: Any) -> dg.AssetSpec:
        if unique_id in self._products:
            return dg.AssetSpec(self._products[unique_id])
        spec = self._theirs.get_asset_spec(manifest, unique_id, project)
        moved = {self._theirs.get_asset_spec(manifest, id, project).key: key for id, key in self._products.items()}
        deps = {}
        for dep in spec.deps:
            if key := moved.get(dep.asset_key):
                deps[key] = dg.AssetDep(key, partition_mapping=dep.partition_mapping)
            else:
                deps[dep.asset_key] = dep
        return spec.replace_attributes(deps=list(deps.values()))

    def get_asset_check_spec(
        self, asset_spec: dg.AssetSpec, manifest: Mapping[str, Any], unique_id: str, project: Any
    ) -> dg.AssetCheckSpec | None:
        return self._theirs.get_asset_check_spec(asset_spec, manifest, unique_id, project)
