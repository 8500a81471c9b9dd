"""One build: check and pin the bindings, take the lock, bind, run dbt, and record what the database now holds."""

import contextlib
import functools
import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from dataraft_core.dbt import binding
from dataraft_core.dbt.code import Code
from dataraft_core.dbt.command import FAILED, SUCCEEDED, Dbt
from dataraft_core.dbt.graph import Graph
from dataraft_core.dbt.incremental import sources_of
from dataraft_core.dbt.manifest import parse
from dataraft_core.dbt.outcome import Build, node_results
from dataraft_core.dbt.place import Place, refusal
from dataraft_core.dbt.recording import Recording
from dataraft_core.dbt.request import Request
from dataraft_core.dbt.selection import arguments_for, chosen_nodes
from dataraft_core.dbt.sites.opening import for_building
from dataraft_core.dbt.sites.site import Site
from dataraft_core.dbt.state import State
from dataraft_core.errors import ConflictError, LakeError, choices
from dataraft_core.lake.release import LakeRelease


def build(place: Place, sources: Mapping[str, Any] | None, request: Request) -> Build:
    """Run `dbt build`, and return its outcome even if dbt fails.

    With None for `sources` the last bindings stay, for running tests alone.
    """
    bound = binding.accepted(sources or {})
    with contextlib.ExitStack() as stack:
        for name, release in bound.items():
            try:
                if isinstance(release, LakeRelease) and request.may_pin:
                    stack.enter_context(release.pinned("dbt"))
            except (LakeError, OSError) as error:
                raise refusal(error, f"{name} cannot be bound") from error
        parsed = parse(place, request.parsing_variables)
        code = parsed.code(request.all_variables)
        binding.check_names(code.graph, bound)

        site, dbt = stack.enter_context(for_building(place, request.all_variables, parsed.partial_parse))
        state = site.load()
        if sources is not None:
            state = _bind(site, code.graph, bound, state, request)
        dbt.databases = state.databases
        ids, unchanged = chosen_nodes(request, code, state, functools.partial(parsed.matching, dbt))
        outcome = Build(dbt.home.name, True, {}, {each["source"]: each for each in state.bindings.values()}, None)
        if ids is not None and not ids:
            return _with_models(outcome, state, code.graph, unchanged)

        site.save(state.interrupted(outcome.id))
        selecting = request.selectors if ids is None else arguments_for(code.graph, ids)
        status = dbt.run("build", *request.options(), *selecting)
        if place.is_file:
            dbt.close()
        outcome = replace(outcome, ok=False, log=dbt.log)
        if not (recording := _recording(dbt, state, request, code, bound)):
            return outcome
        outcome = _with_results(outcome, recording, status)
        if status not in (SUCCEEDED, FAILED):
            return outcome
        _require_undisturbed(
            site, state, outcome.id, wrote=any(id in recording.graph.tables for id in recording.results)
        )
        state = recording.state()
        site.finish(recording.graph, state)
        site.save(state)
        return _with_models(outcome, state, recording.graph, unchanged)


def _bind(site: Site, graph: Graph, bound: Mapping[str, binding.Bindable], state: State, request: Request) -> State:
    bindings = binding.by_id(graph, bound)
    places = binding.places(graph, bound)
    if request.changed_only and (bindings, places) == (state.bindings, state.places):
        is_whole = not any(held.refusal for held in state.models.values())
        if is_whole and not site.changed([table for id, table in state.watched.items() if id in bindings]):
            return state
    watched = site.bind(graph, bound, state, request.wait)
    databases = sorted({graph.sources[name]["database"] for name in bound})
    state = replace(state.rebound(bindings, databases, watched), places=places)
    site.save(state)
    return state


def _recording(
    dbt: Dbt, state: State, request: Request, code: Code, bound: Mapping[str, binding.Bindable]
) -> Recording | None:
    """Return None if dbt has left no results."""
    try:
        graph = Graph(json.loads((dbt.home / "manifest.json").read_bytes()))
        results = json.loads((dbt.home / "run_results.json").read_bytes())["results"]
    except (FileNotFoundError, ValueError):
        return None
    if not graph.nodes.keys() <= code.graph.nodes.keys():
        code = Code(graph, code.folder, code.variables, code.defaults)
    by_id = {result["unique_id"]: result for result in results}
    return Recording(state, dbt.home.name, request, graph, code, sources_of(bound.values()), by_id)


def _with_results(outcome: Build, recording: Recording, status: int) -> Build:
    graph, state = recording.graph, recording.before
    statuses = {id: result["status"] for id, result in recording.results.items() if id in graph.nodes}
    broken = {read for id, said in statuses.items() if said == "error" for read in graph.reads(id)}
    unbound = {id for id in broken if id.startswith("source.") and id not in state.bindings}
    stale = {
        read for id in statuses if id in graph.tables for read in graph.reads(id) if state.is_stale(read, statuses)
    }
    nodes = node_results(recording.results.values(), graph)
    labels = tuple(sorted(map(graph.label, unbound | stale)))
    return replace(outcome, ok=status == SUCCEEDED and not stale, nodes=nodes, unbound=labels)


def _with_models(outcome: Build, state: State, graph: Graph, unchanged: Collection[str]) -> Build:
    names = tuple(graph.label(id) for id in graph.in_order(unchanged))
    return replace(outcome, models=state.models, unchanged=names)


def _require_undisturbed(site: Site, state: State, build: str, wrote: bool) -> None:
    """Raise if it is not known what the models were built from. All of them then stay refused."""
    if (current := site.load()).running != build:
        site.save(current.interrupted())
        raise refusal(ConflictError("Another build of this target ran at the same time. Build again."))
    if wrote and (changed := site.changed([table for id, table in state.watched.items() if id in state.bindings])):
        raise refusal(ConflictError(f"The table of {choices(changed)} was written during the build. Build again."))
