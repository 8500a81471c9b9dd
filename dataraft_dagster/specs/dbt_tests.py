"""Each dbt test as a check of its own. dagster-dbt merges those of one name, and drops those on no one asset."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from dataraft_core.api.orchestration import DbtGraph


def with_tests_on_assets(graph: DbtGraph, bound: Collection[str]) -> dict[str, Any]:
    """Return a manifest for Dagster alone, in which each test has one asset and a name that is unique there.

    Args:
        graph: The project.
        bound: The ids of the sources and seeds that products stand for.
    """
    assets = {id for id in graph.tables if id not in bound and graph.materialized(id) != "ephemeral"}
    manifest = {**graph.manifest, **{part: dict(graph.manifest[part]) for part in ("nodes", "parent_map", "child_map")}}
    tests = {id: node for id, node in graph.nodes.items() if node["resource_type"] == "test"}
    owners = {id: _owner(graph, id, assets) for id in tests}
    names = Counter((owners[id], node["name"]) for id, node in tests.items())
    for id, node in tests.items():
        if not (owner := owners[id]):
            continue
        parents = [owner, *(parent for parent in graph.parents(id) if parent in assets and parent != owner)]
        name = node["name"] if names[owner, node["name"]] == 1 else f"{node['name']}_{id.rpartition('.')[2]}"
        depends_on = {**node["depends_on"], "nodes": parents}
        manifest["nodes"][id] = {**node, "name": name, "attached_node": owner, "depends_on": depends_on}
        manifest["parent_map"][id] = parents
        for other in {*graph.parents(id), owner}:
            children = [child for child in manifest["child_map"][other] if child != id]
            manifest["child_map"][other] = [*children, id] if other in parents else children
    return manifest


def _owner(graph: DbtGraph, test: str, assets: Collection[str]) -> str | None:
    """Return the tested asset that is built last. For a source or an ephemeral model, the first that reads it."""

    def place(id: str) -> tuple[int, str]:
        return len(graph.reads(id, through={str(graph.materialized(each)) for each in graph.tables})), id

    tested = [graph.nodes[test]["attached_node"]] if graph.nodes[test].get("attached_node") else graph.parents(test)
    own = [id for id in tested if id in assets]
    if len(own) == 1:
        return own[0]
    if own:
        return max(own, key=place)
    return min((id for id in assets if graph.reads(id, ["ephemeral"]) & set(tested)), key=place, default=None)
