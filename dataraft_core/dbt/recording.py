"""Working out what the database holds from what a build has done."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from dataraft_core.dbt.code import Code, reads_undeclared
from dataraft_core.dbt.graph import Graph, relation
from dataraft_core.dbt.incremental import Bound, Increment, Source, is_microbatch, kept_rows
from dataraft_core.dbt.request import Request
from dataraft_core.dbt.selection import made_of, window_models
from dataraft_core.dbt.state import Held, State, distinct, outdating
from dataraft_core.dbt.window import Window, joined
from dataraft_core.definition.made_from import NOTHING


@dataclass(frozen=True)
class Recording:
    before: State
    build: str
    request: Request
    graph: Graph
    code: Code
    sources: Mapping[str, Source]
    results: Mapping[str, Mapping[str, Any]]
    """dbt's, by id. They are in the order in which they finished, so parents come before their children."""

    def state(self) -> State:
        """Return the state after the build."""
        graph, statuses = self.graph, self._statuses
        written = [id for id, status in statuses.items() if id in graph.tables and status not in ("skipped", "no-op")]
        # A model that has been removed or renamed leaves a table that another may since have taken.
        places = {id: relation(node) for id, node in graph.tables.items()}
        standing = {id: held for id, held in self.before.models.items() if places.get(id) == held.relation}
        models = outdating(standing, set(written))
        for id, held in models.items():
            if failed := self._failed_test(id):
                models[id] = replace(held, sound=False, refusal=f"its test {failed} failed")
            elif statuses.get(id) == "skipped":
                models[id] = replace(held, refusal="dbt skipped it, since something before it failed")
        for id in written:
            models[id] = self._written(id, models)
        for id, held in models.items():
            node = graph.nodes[id]
            aliases = [] if node.get("version") is None else [f"{node['name']}.v{node['version']}"]
            models[id] = replace(held, name=graph.label(id), aliases=aliases)
        watched = {id: table for id, table in self.before.watched.items() if id not in written}
        state = replace(self.before, models=models, watched=watched, running=None)
        if not written:
            return state
        shown = {name: value for id in [*models, *written] for name, value in models[id].vars.items()}
        return replace(state, vars={name: shown[name] for name in self.request.more_variables if name in shown})

    @cached_property
    def _statuses(self) -> dict[str, str]:
        return {id: result["status"] for id, result in self.results.items() if id in self.graph.nodes}

    def _failed_test(self, id: str) -> str | None:
        failed = (test for test in self.graph.tests.get(id, ()) if self._statuses.get(test) in ("fail", "error"))
        return next(map(self.graph.label, failed), None)

    def _written(self, id: str, models: Mapping[str, Held]) -> Held:
        graph, node = self.graph, self.graph.nodes[id]
        reads, kind = sorted(graph.reads(id)), graph.materialized(id)
        parents = graph.built_parents(id, self.before.bindings)
        known = [models[each] for each in parents if each in models]
        compiled = self.results[id].get("compiled_code") or ""
        tests = {graph.label(test): self._statuses.get(test) for test in graph.tests.get(id, ())}
        held = Held(
            graph.label(id),
            relation(node),
            self.build,
            kind,
            built_from=distinct([*self._bound(reads), *(b for p in known if not p.live for b in p.built_from)]),
            live=reads if kind == "view" else [],
            tests=[name for name, status in tests.items() if status == "pass"],
            warnings=[name for name, status in tests.items() if status == "warn"],
            rendered=node["relation_name"],
            sql=self.code.sql(id, [parent.sql for parent in known]),
            earlier_sql=sorted({digest for parent in known for digest in parent.earlier_sql}),
            vars=_with_those_of(known, self.code.shown_variables(id, compiled)),
            made_of=made_of(id, self.code, replace(self.before, models=models)),
            reads_undeclared=bool(compiled) and node["language"] == "sql" and reads_undeclared(graph, id, compiled),
        )
        if kind == "incremental":
            held = self._with_kept_rows(id, held, models.get(id))
        if why := next(self._faults(id, reads, parents, models), None):
            return replace(held, refusal=why)
        if unchecked := [name for name, status in tests.items() if status not in ("pass", "warn")]:
            held = replace(held, refusal=f"its test {unchecked[0]} did not run")
        return replace(held, sound=True)

    def _faults(
        self, id: str, reads: Sequence[str], parents: Sequence[str], models: Mapping[str, Held]
    ) -> Iterator[str]:
        """Yield why nothing may be made from a model."""
        if self._statuses[id] != "success":
            yield "dbt could not build it"
        if failed := self._failed_test(id):
            yield f"its test {failed} failed"
        for source in reads:
            if self.before.is_stale(source, self._statuses):
                yield f"it was built on {self.graph.label(source)}, to which no release was bound"
            if source not in parents and (failed := self._failed_test(source)):
                yield f"it was built on {self.graph.label(source)}, whose test {failed} failed"
        for parent in parents:
            if parent not in models or not models[parent].sound:
                yield f"it was built on {self.graph.label(parent)}, whose last build did not succeed"

    def _bound(self, reads: Sequence[str]) -> Iterator[Bound]:
        for id in reads:
            if id in self.before.bindings:
                yield self.before.bindings[id]
            elif self.graph.nodes[id]["resource_type"] == "source":
                yield {"source": self.graph.label(id), "product": None, "release": None}

    def _with_kept_rows(self, id: str, held: Held, old: Held | None) -> Held:
        node = self.graph.nodes[id]
        if old and self._statuses[id] != "success":
            # Some of the new rows may be in it.
            return replace(held, built_from=distinct([*held.built_from, *old.built_from]), sql=old.sql)
        own_setting = node["config"].get("full_refresh")
        is_refreshed = self.request.full_refresh if own_setting is None else own_setting
        increment = Increment(node, self.graph.adapter, self.request.window_vars, self._windows(id))
        earlier: Sequence[Bound] = []
        if increment.windows is not None:
            earlier = [{**bound, "release": NOTHING} for bound in held.built_from if "kept" not in bound]
        if old and old.materialized == "incremental" and not is_refreshed:
            earlier = old.built_from
            held = replace(held, earlier_sql=sorted({*held.earlier_sql, *old.earlier_sql, old.sql} - {held.sql, ""}))
        kept = kept_rows(earlier, held.built_from, self.sources, increment)
        return replace(held, built_from=distinct([*held.built_from, *kept]))

    def _windows(self, id: str) -> list[Window] | None:
        """Return the stretches of time that were built of an incremental model, if it was built by time."""
        node = self.graph.nodes[id]
        if is_microbatch(node):
            batches = (self.results[id].get("batch_results") or {}).get("successful", ())
            begin = datetime.fromisoformat(str(node["config"]["begin"])).replace(tzinfo=UTC)
            return joined([Window(datetime(1, 1, 2, tzinfo=UTC), begin), *map(Window.of, batches)])
        if self.request.window and window_models(id, self.code, self.request.window_vars):
            return [self.request.window]
        return None


def _with_those_of(parents: Sequence[Held], variables: Mapping[str, Any]) -> dict[str, Any]:
    """Add the variables of a model's parents. One that had another value there is named `<parent>.<variable>`."""
    found = dict(variables)
    for parent in parents:
        for name, value in parent.vars.items():
            if found.setdefault(name, value) != value:
                found[f"{parent.name}.{name}"] = value
    return found
