"""What can be bound to a project's sources and seeds."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from dataraft_core.dbt import seeds
from dataraft_core.dbt.graph import Graph, meta_of, relation
from dataraft_core.dbt.place import refusal
from dataraft_core.definition.release import Release
from dataraft_core.delivery.arrange import renamed
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.execution.result import Result
from dataraft_core.lake.release import LakeRelease

Bindable = Release | Result


def accepted(sources: Mapping[str, Any]) -> dict[str, Bindable]:
    """Return what to bind: only what has passed a gate. A result stands for its release, if it has one."""
    bound, problems = dict(sources), []
    for name, value in sources.items():
        if not isinstance(value, Release | Result):
            problems.append(f"{name} must be bound to a release or a result, not to a {type(value).__name__}.")
        elif isinstance(value, Result):
            bound[name] = value.release or value
            if not value.ok:
                problems.append(f"{name} is bound to a run of {value.product} whose status is {value.status}.")
    if problems:
        raise refusal(DefinitionError(*problems))
    return bound


def identity(bound: Bindable) -> dict[str, Any]:
    if isinstance(bound, Result):
        return {"product": bound.product, "release": None, "run_id": bound.run_id}
    described = bound.describe()
    return {name: described[name] for name in ("product", "release", "uri", "amended") if name in described}


def by_id(graph: Graph, bound: Mapping[str, Bindable]) -> dict[str, dict[str, Any]]:
    """Return the record of each binding, for every source and seed that is its table."""
    found: dict[str, dict[str, Any]] = {}
    for name, release in bound.items():
        for id in graph.at_place_of(name):
            found[id] = {"source": name, **identity(release)}
            settings = meta_of(graph.nodes[id]).get("dataraft")
            if isinstance(settings, Mapping) and settings.get("lookup"):
                found[id]["lookup"] = True
    return found


def places(graph: Graph, names: Iterable[str]) -> dict[str, str]:
    """Return, by id, what differs once a bound source moves or its seed declares other types."""
    found: dict[str, str] = {}
    for name in names:
        seed = graph.seed_at(name)
        place = digest_of(relation(graph.sources[name]), seed and seeds.declared_types(seed, graph.adapter))
        found |= dict.fromkeys(graph.at_place_of(name), place)
    return found


def check_names(graph: Graph, names: Mapping[str, Any]) -> None:
    """Raise unless each name is a source of the project that can be bound."""
    problems = []
    taken: dict[str, str] = {}
    for name in names:
        if name not in graph.sources:
            problems.append(f"The project has no source or seed {name!r}. It has: {choices(graph.sources)}.")
            continue
        problems += graph.unbindable(name)
        first = taken.setdefault(relation(graph.sources[name]).casefold(), name)
        if first != name:
            problems.append(f"The sources {first} and {name} are one table, so only one of them can be bound.")
    if problems:
        raise refusal(DefinitionError(*problems))


def schema_of(graph: Graph, name: str, bound: Bindable) -> pa.Schema:
    """Return the columns that dbt sees. In a seed's place, they have the types that the seed declares."""
    own = bound.schema if isinstance(bound, LakeRelease) else _own_rows(bound).schema
    return seeds.with_declared_types(own, graph.seed_at(name), graph.adapter)


def rows_of(graph: Graph, name: str, bound: Bindable) -> Delivery:
    rows, schema = _own_rows(bound), schema_of(graph, name, bound)
    if schema != rows.schema:
        rows = seeds.converted(name, rows, schema)
    if seeds.folds_names(graph.seed_at(name), graph.adapter):
        return renamed(rows, {column: column.lower() for column in schema.names})
    return rows


def _own_rows(bound: Bindable) -> Delivery:
    return bound.as_input() if isinstance(bound, Result) else Delivery.of(bound.delivery())
