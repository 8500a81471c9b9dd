"""What DataRaft needs to know of a manifest: names, relations, parents and tests."""

import functools
import graphlib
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
        parts = ("sources", "nodes", "unit_tests", "functions")
        return {id: node for part in parts for id, node in self.manifest.get(part, {}).items()}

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
            if not self.is_test(id):
                continue
            if node.get("attached_node"):
                found[node["attached_node"]].append(id)
            else:
                for owner in self.parents(id):
                    found[owner].append(id)
        return found

    def tests_for(self, models: Collection[str]) -> list[str]:
        """Return the tests that run with some models: their own, and those of what they read but do not build."""
        read = {each for id in models for each in self.reads(id, ["ephemeral"])}
        unbuilt = {id for id in read if id not in self.tables or self.is_inlined(id) or is_seed(self.nodes[id])}
        return sorted({test for id in {*models, *unbuilt} for test in self.tests.get(id, ())})

    @property
    def adapter(self) -> str:
        return self.manifest["metadata"]["adapter_type"]

    def is_test(self, id: str) -> bool:
        return id.startswith(("test.", "unit_test."))

    def is_inlined(self, id: str) -> bool:
        """Return whether a node has no rows of its own, and is only code that others use."""
        return self.materialized(id) == "ephemeral" or id.startswith("function.")

    def in_order(self, ids: Collection[str]) -> list[str]:
        """Return some nodes, each after those that it reads."""
        order = graphlib.TopologicalSorter({id: self.parents(id) for id in self.tables})
        wanted = set(ids)
        return [id for id in order.static_order() if id in wanted]

    def built_parents(self, id: str, bound: Collection[str]) -> list[str]:
        """Return the models and seeds whose rows a node's query reaches."""
        tables = (each for each in sorted(self.reads(id)) if each in self.tables and each not in bound)
        return [each for each in tables if not self.is_inlined(each)]

    def model_id(self, name: str) -> str | None:
        """Return the id of what `DbtProject.model` calls by a name."""
        for id, node in self.tables.items():
            if name in (self.label(id), f"{node['name']}.v{node.get('version')}"):
                return id
        return None

    def at_place_of(self, name: str) -> list[str]:
        """Return the ids of a source, and of the other sources and the seeds that are the same table."""
        return self._by_place[relation(self.sources[name]).casefold()]

    def seed_at(self, name: str) -> Node | None:
        return next(filter(is_seed, (self.nodes[id] for id in self.at_place_of(name))), None)

    @functools.cached_property
    def _by_place(self) -> Mapping[str, list[str]]:
        found = defaultdict(list)
        for id, node in self.nodes.items():
            if node["resource_type"] in ("source", "seed"):
                found[relation(node).casefold()].append(id)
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
        options = {*meta_of(source), *source["config"]}
        for option in ("external_location", "plugin"):
            if option in options:
                yield f"The source {name} has {option}, so dbt would read that and not the release. Remove it."
        for node in self.tables.values():
            if not is_seed(node) and relation(node).casefold() == relation(source).casefold():
                yield f"The source {name} is the table that the {node['resource_type']} {node['name']} writes."


def is_seed(node: Node) -> bool:
    return node["resource_type"] == "seed"


def meta_of(node: Node) -> dict[str, Any]:
    return {**node.get("source_meta", {}), **node.get("meta", {}), **(node["config"].get("meta") or {})}


def parts(node: Node) -> tuple[str, str, str]:
    return node["database"], node["schema"], node.get("identifier") or node["alias"]


def relation(node: Node) -> str:
    return ".".join(map(quote, parts(node)))
