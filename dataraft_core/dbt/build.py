"""One build: check and pin the bindings, take the lock, bind, run dbt, and record what the database now holds."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from dataraft_core.dbt import binding
from dataraft_core.dbt.command import FAILED, SUCCEEDED, Dbt
from dataraft_core.dbt.graph import Graph
from dataraft_core.dbt.manifest import parse
from dataraft_core.dbt.outcome import Build, node_results
from dataraft_core.dbt.place import Place, refusal
from dataraft_core.dbt.sites.opening import for_building
from dataraft_core.dbt.sites.site import Site
from dataraft_core.dbt.state import State
from dataraft_core.errors import ConflictError, LakeError, choices
from dataraft_core.lake.release import LakeRelease

_SELECTING = ("--select=", "--exclude=", "--indirect-selection=")


def build(
    place: Place,
    sources: Mapping[str, Any] | None,
    arguments: Sequence[str],
    variables: Mapping[str, Any],
    wait: float = 0,
) -> Build:
    """Run `dbt build` with these arguments, and return its outcome even if dbt fails.

    Args:
        place: The project and its database.
        sources: What to bind. With None the last bindings stay, for running tests alone.
        arguments: dbt's own.
        variables: dbt's variables.
        wait: Seconds to wait for a source's table whose port has yet to be written.
    """
    bound = binding.accepted(sources or {})
    with contextlib.ExitStack() as stack:
        for name, release in bound.items():
            try:
                if isinstance(release, LakeRelease):
                    stack.enter_context(release.pinned("dbt"))
            except (LakeError, OSError) as error:
                raise refusal(error, f"{name} cannot be bound") from error
        manifest, partial_parse = parse(place, variables)
        graph = Graph(manifest)
        binding.check_names(graph, bound)

        site, dbt = stack.enter_context(for_building(place, variables, partial_parse))
        state = site.load()
        if sources is not None:
            state = _bind(site, graph, bound, state, wait)
        site.save(state.interrupted(dbt.home.name))
        dbt.databases = state.databases
        status = dbt.run("build", "--no-fail-fast", *_without_bound_seeds(dbt, graph, state, arguments))
        if place.is_file:
            dbt.close()
        return _conclude(site, dbt, status, state)


def _bind(site: Site, graph: Graph, bound: Mapping[str, binding.Bindable], state: State, wait: float) -> State:
    watched, nodes = site.bind(graph, bound, state, wait), {name: graph.sources[name] for name in bound}
    bindings = {node["unique_id"]: {"source": name, **binding.identity(bound[name])} for name, node in nodes.items()}
    return state.rebound(bindings, sorted({node["database"] for node in nodes.values()}), watched)


def _without_bound_seeds(dbt: Dbt, graph: Graph, state: State, arguments: Sequence[str]) -> Sequence[str]:
    """Keep dbt from loading those seeds from their files. Excluding one in the usual way would exclude its tests."""
    if not (seeds := [id for id in state.bindings if id in graph.tables]):
        return arguments
    selecting = [argument for argument in arguments if argument.startswith(_SELECTING)]
    others = [argument for argument in arguments if argument not in selecting]
    if selecting and (ids := [id for id in dbt.selected(*selecting) if id in graph.nodes]):
        selecting = [f"--select={graph.selector(id)}" for id in ids]
    return [*others, *selecting, "--indirect-selection=empty", *(f"--exclude={graph.selector(id)}" for id in seeds)]


def _conclude(site: Site, dbt: Dbt, status: int, state: State) -> Build:
    sources, home = {bound["source"]: bound for bound in state.bindings.values()}, dbt.home
    outcome = Build(home.name, False, {}, sources, dbt.log)
    try:
        graph = Graph(json.loads((home / "manifest.json").read_bytes()))
        nodes = node_results(json.loads((home / "run_results.json").read_bytes())["results"], graph)
    except (FileNotFoundError, ValueError):
        return outcome
    statuses = {node.id: node.status for node in nodes.values() if node.id in graph.nodes}
    broken = {read for id, said in statuses.items() if said == "error" for read in graph.reads(id)}
    unbound = {id for id in broken if id.startswith("source.") and id not in state.bindings}
    stale = {
        read for id in statuses if id in graph.tables for read in graph.reads(id) if state.is_stale(read, statuses)
    }
    labels = tuple(sorted(map(graph.label, unbound | stale)))
    outcome = replace(outcome, ok=status == SUCCEEDED and not stale, nodes=nodes, unbound=labels)
    if status in (SUCCEEDED, FAILED):
        _require_undisturbed(site, state, home.name, wrote=any(id in graph.tables for id in statuses))
        state = state.after(outcome, graph)
        site.finish(graph, state)
        site.save(state)
    built_from = {id: held.built_from for id, held in state.models.items() if held.build == home.name}
    return replace(outcome, built_from=built_from)


def _require_undisturbed(site: Site, state: State, build: str, wrote: bool) -> None:
    """Raise if it is not known what the models were built from. All of them then stay refused."""
    if (current := site.load()).running != build:
        site.save(current.interrupted())
        raise refusal(ConflictError("Another build of this target ran at the same time. Build again."))
    if wrote and (changed := site.changed([table for id, table in state.watched.items() if id in state.bindings])):
        raise refusal(ConflictError(f"The table of {choices(changed)} was written during the build. Build again."))
