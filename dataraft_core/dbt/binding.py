"""What can be bound to a project's sources and seeds."""

from collections.abc import Mapping
from typing import Any

from dataraft_core.dbt.graph import Graph, relation
from dataraft_core.dbt.place import refusal
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.execution.result import Result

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
    return {"product": bound.product, "release": bound.id, "uri": bound.describe()["uri"]}


def check_names(graph: Graph, names: Mapping[str, Any]) -> None:
    """Raise unless each name is a source of the project that can be bound."""
    problems = []
    places: dict[str, str] = {}
    for name in names:
        if name not in graph.sources:
            problems.append(f"The project has no source or seed {name!r}. It has: {choices(graph.sources)}.")
            continue
        problems += graph.unbindable(name)
        first = places.setdefault(relation(graph.sources[name]).casefold(), name)
        if first != name:
            problems.append(f"The sources {first} and {name} are one table, so only one of them can be bound.")
    if problems:
        raise refusal(DefinitionError(*problems))


def rows_of(bound: Bindable) -> Delivery:
    return bound.as_input() if isinstance(bound, Result) else Delivery.of(bound.delivery())
