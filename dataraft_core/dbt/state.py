"""What the database holds: for each model, the build and the releases that it came from, and whether it may be read."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dataraft_core.dbt.holding import Watched
from dataraft_core.dbt.incremental import Bound
from dataraft_core.dbt.place import refusal
from dataraft_core.errors import MissingSourceError, choices

FORMAT = 3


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
    tests: list[str] = field(default_factory=list)
    """Those that passed."""
    sql: str = ""
    """A hash of its code, and of that of every model before it."""
    earlier_sql: list[str] = field(default_factory=list)
    """Those of other code, from which an incremental model may have kept rows."""
    vars: Mapping[str, Any] = field(default_factory=dict)
    """The given variables that it and those models used, without secrets."""
    made_of: str = ""
    """It needs no build while this stays the same."""
    reads_undeclared: bool = False

    @property
    def kept(self) -> list[Bound]:
        """The earlier releases of which it may have corrected rows, or which lacked some that it should have."""
        return [bound for bound in self.built_from if "kept" in bound]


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
    vars: Mapping[str, Any] = field(default_factory=dict)
    """What the last build was given beyond the project's own variables, without secrets."""
    places: Mapping[str, str] = field(default_factory=dict)
    """By id, a hash of where each binding is, and of the types that it was given."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "State":
        models = {id: Held(**held) for id, held in record["models"].items()}
        watched = {id: Watched(**table) for id, table in record.get("watched", {}).items()}
        others = {name: record[name] for name in ("running", "vars", "places") if name in record}
        return cls(record["bindings"], record["databases"], models, watched, **others)

    def model(self, name: str) -> Held:
        """Return a model by its name. Raises an error that is a `MissingSourceError` if no build has made it."""
        built = {known: held for held in self.models.values() for known in (*held.aliases, held.name)}
        if name not in built:
            raise refusal(MissingSourceError(f"No build has made the model {name}. Built: {choices(built)}."))
        return built[name]

    def interrupted(self, build: str | None = None) -> "State":
        """What is true from the moment that a build starts until its results are known."""
        why = "a later build did not finish, and may have changed it"
        models = {}
        for id, held in self.models.items():
            models[id] = replace(held, sound=False, refusal=why)
            if held.materialized == "incremental":
                read = {bound["source"] for bound in held.built_from}
                may_have = [bound for bound in self.bindings.values() if bound["source"] in read]
                models[id] = replace(models[id], built_from=distinct([*held.built_from, *may_have]))
        return replace(self, models=models, running=build)

    def rebound(self, bindings: Mapping[str, Bound], databases: list[str], watched: Mapping[str, Watched]) -> "State":
        changed = {id for id in {*bindings, *self.bindings} if bindings.get(id) != self.bindings.get(id)}
        models = {id: held for id, held in self.models.items() if id not in bindings}
        watched = {**self.watched, **watched}
        return State(bindings, databases, outdating(models, changed), watched, None, self.vars, self.places)

    def is_stale(self, source: str, written: Collection[str]) -> bool:
        """Return whether a source is a table that still holds whichever release it once had, since none is bound."""
        return source in self.watched and source not in self.bindings and source not in written


def distinct(bindings: Iterable[Bound]) -> list[Bound]:
    return list({repr(sorted(bound.items())): bound for bound in bindings}.values())


def outdating(models: Mapping[str, Held], changed: set[str]) -> dict[str, Held]:
    """Return the models, with a refusal for each view that reads one of the changed nodes."""
    why = "it is a view, and what it reads has changed since it was tested"
    outdated = [id for id, held in models.items() if changed.intersection(held.live) and not held.refusal]
    return {**models, **{id: replace(models[id], refusal=why) for id in outdated}}
