"""What the database holds: for each model, the build and the releases that it came from, and whether it may be read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dataraft_core.dbt.graph import Graph, relation
from dataraft_core.dbt.holding import Watched
from dataraft_core.dbt.outcome import Build

FORMAT = 2

Bound = Mapping[str, Any]
"""A source's name, with the product and the release that were bound to it."""


@dataclass(frozen=True)
class Held:
    """One model, seed or snapshot."""

    name: str
    relation: str
    build: str
    materialized: str | None
    built_from: list[Bound] = field(default_factory=list)
    live: list[str] = field(default_factory=list)
    """For a view, the nodes that it reads each time that it is read."""
    warnings: list[str] = field(default_factory=list)
    sound: bool = False
    """It was built whole, from known and sound parents, and no test of it has failed. Others may be built on it."""
    refusal: str | None = None
    """Why it cannot be released."""
    aliases: list[str] = field(default_factory=list)
    """For a model's latest version, `<name>.v<n>`."""
    rendered: str | None = None
    """Its relation as dbt spells it for the database."""


@dataclass(frozen=True)
class State:
    bindings: Mapping[str, Bound] = field(default_factory=dict)
    """By the id of the source."""
    databases: list[str] = field(default_factory=list)
    models: Mapping[str, Held] = field(default_factory=dict)
    watched: Mapping[str, Watched] = field(default_factory=dict)
    """By id, the sources that are tables on a server and have ever been bound, with what they then held."""
    running: str | None = None
    """The build that has begun, and has not ended."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "State":
        models = {id: Held(**held) for id, held in record["models"].items()}
        watched = {id: Watched(**table) for id, table in record.get("watched", {}).items()}
        return cls(record["bindings"], record["databases"], models, watched, record.get("running"))

    def interrupted(self, build: str | None = None) -> "State":
        """What is true from the moment that a build starts until its results are known."""
        why = "a later build did not finish, and may have changed it"
        models = {id: replace(held, sound=False, refusal=why) for id, held in self.models.items()}
        return replace(self, models=models, running=build)

    def rebound(self, bindings: Mapping[str, Bound], databases: list[str], watched: Mapping[str, Watched]) -> "State":
        changed = {id for id in {*bindings, *self.bindings} if bindings.get(id) != self.bindings.get(id)}
        models = {id: held for id, held in self.models.items() if id not in bindings}
        return State(bindings, databases, _outdating(models, changed), {**self.watched, **watched})

    def after(self, build: Build, graph: Graph) -> "State":
        """Return the state after a build.

        Results come in the order in which they finished, so parents are settled before their children.
        """
        statuses = {node.id: node.status for node in build.nodes.values()}
        written = [id for id, status in statuses.items() if id in graph.tables and status not in ("skipped", "no-op")]
        # A model that has been removed or renamed leaves a table that another may since have taken.
        places = {id: relation(node) for id, node in graph.tables.items()}
        standing = {id: held for id, held in self.models.items() if places.get(id) == held.relation}
        models = _outdating(standing, set(written))
        for id in written:
            models[id] = self._written(id, build.id, graph, statuses, models)
        for id, held in models.items():
            tests = graph.tests.get(id, ())
            if failed := [graph.label(test) for test in tests if statuses.get(test) in ("fail", "error")]:
                held = replace(held, sound=False, refusal=f"its test {failed[0]} failed")
            elif not build.ok and id in statuses and (held.sound or not held.refusal):
                held = replace(held, refusal="its last build failed")
            node = graph.nodes[id]
            aliases = [] if node.get("version") is None else [f"{node['name']}.v{node['version']}"]
            models[id] = replace(held, name=graph.label(id), aliases=aliases)
        watched = {id: table for id, table in self.watched.items() if id not in written}
        return replace(self, models=models, watched=watched, running=None)

    def is_stale(self, source: str, written: Collection[str]) -> bool:
        """Return whether a source is a table that still holds whichever release it once had, since none is bound."""
        return source in self.watched and source not in self.bindings and source not in written

    def _written(
        self, id: str, build: str, graph: Graph, statuses: Mapping[str, str], models: Mapping[str, Held]
    ) -> Held:
        reads, kind = sorted(graph.reads(id)), graph.materialized(id)
        held = Held(graph.label(id), relation(graph.nodes[id]), build, kind, rendered=graph.nodes[id]["relation_name"])
        if kind == "view":
            held = replace(held, live=reads)
        if statuses[id] != "success":
            return replace(held, refusal="dbt could not build it")
        if unbound := [source for source in reads if self.is_stale(source, statuses)]:
            return replace(held, refusal=f"it was built on {graph.label(unbound[0])}, to which no release was bound")
        tables = [parent for parent in reads if parent in graph.tables and parent not in self.bindings]
        parents = [parent for parent in tables if graph.materialized(parent) != "ephemeral"]
        if unsound := [parent for parent in parents if parent not in models or not models[parent].sound]:
            return replace(held, refusal=f"it was built on {graph.label(unsound[0])}, whose last build did not succeed")
        origins = [self.bindings[source] for source in reads if source in self.bindings]
        origins += [bound for parent in parents if not models[parent].live for bound in models[parent].built_from]
        tests = [(graph.label(test), statuses.get(test)) for test in graph.tests.get(id, ())]
        if unchecked := [test for test, status in tests if status not in ("pass", "warn")]:
            held = replace(held, refusal=f"its test {unchecked[0]} did not run")
        distinct = {repr(sorted(bound.items())): bound for bound in origins}
        warnings = [test for test, status in tests if status == "warn"]
        return replace(held, built_from=list(distinct.values()), warnings=warnings, sound=True)


def _outdating(models: Mapping[str, Held], changed: set[str]) -> dict[str, Held]:
    """Return the models, with a refusal for each view that reads one of the changed nodes."""
    why = "it is a view, and what it reads has changed since it was tested"
    outdated = [id for id, held in models.items() if changed.intersection(held.live) and not held.refusal]
    return {**models, **{id: replace(models[id], refusal=why) for id in outdated}}
