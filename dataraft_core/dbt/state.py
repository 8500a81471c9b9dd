"""What the database holds: for each model, the build and the releases that it came from, and whether it may be read."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dataraft_core.dbt.graph import Graph, relation
from dataraft_core.dbt.outcome import Build
from dataraft_core.dbt.place import Place

FORMAT = 1
_FILE = "models.json"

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


@dataclass(frozen=True)
class State:
    bindings: Mapping[str, Bound] = field(default_factory=dict)
    """By the id of the source."""
    databases: list[str] = field(default_factory=list)
    models: Mapping[str, Held] = field(default_factory=dict)

    @classmethod
    def load(cls, place: Place) -> "State":
        record = place.private.folder("state").read_record(_FILE, FORMAT)
        if not record or not place.database.exists():
            return cls()
        return cls(record["bindings"], record["databases"], {id: Held(**held) for id, held in record["models"].items()})

    def save(self, place: Place) -> None:
        place.private.prepared("state").write_record(_FILE, asdict(self), FORMAT)

    def interrupted(self) -> "State":
        """What is true from the moment that a build starts until its results are known."""
        why = "a later build did not finish, and may have changed it"
        return replace(self, models={id: replace(held, sound=False, refusal=why) for id, held in self.models.items()})

    def rebound(self, bindings: Mapping[str, Bound], databases: list[str]) -> "State":
        changed = {id for id in {*bindings, *self.bindings} if bindings.get(id) != self.bindings.get(id)}
        return State(bindings, databases, _outdating(self.models, changed))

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
            models[id] = replace(held, name=graph.label(id))
        return replace(self, models=models)

    def _written(
        self, id: str, build: str, graph: Graph, statuses: Mapping[str, str], models: Mapping[str, Held]
    ) -> Held:
        reads, kind = sorted(graph.reads(id)), graph.materialized(id)
        held = Held(graph.label(id), relation(graph.nodes[id]), build, kind)
        if kind == "view":
            held = replace(held, live=reads)
        if statuses[id] != "success":
            return replace(held, refusal="dbt could not build it")
        parents = [parent for parent in reads if parent in graph.tables and graph.materialized(parent) != "ephemeral"]
        if unsound := [parent for parent in parents if parent not in models or not models[parent].sound]:
            return replace(held, refusal=f"it was built on {graph.label(unsound[0])}, whose last build did not succeed")
        origins = [self.bindings[source] for source in reads if source in self.bindings]
        origins += [bound for parent in parents if not models[parent].live for bound in models[parent].built_from]
        tests = {graph.label(test): statuses.get(test) for test in graph.tests.get(id, ())}
        if unchecked := [test for test, status in tests.items() if status not in ("pass", "warn")]:
            held = replace(held, refusal=f"its test {unchecked[0]} did not run")
        distinct = {repr(sorted(bound.items())): bound for bound in origins}
        warnings = [test for test, status in tests.items() if status == "warn"]
        return replace(held, built_from=list(distinct.values()), warnings=warnings, sound=True)


def _outdating(models: Mapping[str, Held], changed: set[str]) -> dict[str, Held]:
    """Return the models, with a refusal for each view that reads one of the changed nodes."""
    why = "it is a view, and what it reads has changed since it was tested"
    outdated = [id for id, held in models.items() if changed.intersection(held.live) and not held.refusal]
    return {**models, **{id: replace(models[id], refusal=why) for id in outdated}}
