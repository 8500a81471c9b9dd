"""What DataRaft needs to know of a manifest: names, relations, parents and tests."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from dataraft_core.definition.sql import quote

Node = Mapping[str, Any]
TABLES = ("model", "seed", "snapshot")


@dataclass(frozen=True)
class Graph:
    manifest: Mapping[str, Any]

    @functools.cached_property
    def nodes(self) -> dict[str, Node]:
        return {**self.manifest["sources"], **self.manifest["nodes"], **self.manifest.get("unit_tests", {})}

    @functools.cached_property
    def sources(self) -> dict[str, Node]:
        """What a release can be bound to: sources by `<source>.<table>`, and seeds by name."""
        seeds = {id: node for id, node in self.tables.items() if node["resource_type"] == "seed"}
        return {self.label(id): node for id, node in {**seeds, **self.manifest["sources"]}.items()}

    @functools.cached_property
    def tables(self) -> dict[str, Node]:
        """The models, seeds and snapshots by id, ephemeral ones included."""
        return {id: node for id, node in self.nodes.items() if node["resource_type"] in TABLES}

    @functools.cached_property
    def tests(self) -> Mapping[str, list[str]]:
        """The tests of each node: those declared on it, and the singular and unit tests that read it."""
        found = defaultdict(list)
        for id, node in self.nodes.items():
            if node["resource_type"] not in ("test", "unit_test"):
                continue
            if node.get("attached_node"):
                found[node["attached_node"]].append(id)
            else:
                for owner in self.parents(id):
                    found[owner].append(id)
        return found

    def parents(self, id: str) -> list[str]:
        return [parent for parent in self.nodes[id].get("depends_on", {}).get("nodes", ()) if parent in self.nodes]

    def materialized(self, id: str) -> str | None:
        return self.nodes[id].get("config", {}).get("materialized")

    def reads(self, id: str, through: Collection[str] = ("view", "ephemeral")) -> set[str]:
        """The nodes that a node's query reaches. Views hold no rows, so it reaches their parents too."""
        found: set[str] = set()
        waiting = [id]
        while waiting:
            for parent in set(self.parents(waiting.pop())) - found:
                found.add(parent)
                if self.materialized(parent) in through:
                    waiting.append(parent)
        return found

    def label(self, id: str) -> str:
        """What `DbtProject.model` calls a node: as `ref` does, but `<name>.v<n>` for a version not the latest."""
        node = self.nodes[id]
        if node["resource_type"] == "source":
            return f"{node['source_name']}.{node['name']}"
        label = node["name"]
        if (
            id in self.tables
            and node.get("version") is not None
            and str(node["version"]) != str(node["latest_version"])
        ):
            label += f".v{node['version']}"
        is_ambiguous = id in self.tables and len(self._packages[node["name"]]) > 1
        if is_ambiguous and node["package_name"] != self.manifest["metadata"]["project_name"]:
            return f"{node['package_name']}.{label}"
        return label

    def selector(self, id: str) -> str:
        """Return what selects a node, since dbt cannot select by id. A name alone would also select such a folder."""
        node = self.nodes[id]
        terms = (f"fqn:{'.'.join(node['fqn'])}", f"file:{node['original_file_path'].rpartition('/')[2]}")
        return ",".join(re.sub(r"[\s,]", "?", term) for term in terms)

    @functools.cached_property
    def _packages(self) -> Mapping[str, set[str]]:
        found = defaultdict(set)
        for node in self.tables.values():
            found[node["name"]].add(node["package_name"])
        return found

    def unbindable(self, name: str) -> Iterator[str]:
        """Why a view in the source's place would not be what dbt reads."""
        source = self.sources[name]
        if is_seed(source):
            return
        options = {*source["source_meta"], *source["meta"], *source["config"], *(source["config"].get("meta") or ())}
        for option in ("external_location", "plugin"):
            if option in options:
                yield f"The source {name} has {option}, so dbt would read that and not the release. Remove it."
        for node in self.tables.values():
            if relation(node).casefold() == relation(source).casefold():
                yield f"The source {name} is the table that the {node['resource_type']} {node['name']} writes."


def is_seed(node: Node) -> bool:
    return node["resource_type"] == "seed"


def parts(node: Node) -> tuple[str, str, str]:
    return node["database"], node["schema"], node.get("identifier") or node["alias"]


def relation(node: Node) -> str:
    return ".".join(map(quote, parts(node)))
