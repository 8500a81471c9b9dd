"""One build: check and pin the bindings, take the lock, bind, run dbt, and record what the database now holds."""

import contextlib
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dataraft_core.dbt import binding
from dataraft_core.dbt.command import FAILED, LOG, SUCCEEDED, run_dbt
from dataraft_core.dbt.graph import Graph
from dataraft_core.dbt.manifest import PARTIAL_PARSE, parse
from dataraft_core.dbt.outcome import Build, node_results
from dataraft_core.dbt.place import Place, prune, refusal
from dataraft_core.dbt.state import State
from dataraft_core.definition import sla
from dataraft_core.errors import LakeError
from dataraft_core.lake.release import LakeRelease


def build(
    place: Place, sources: Mapping[str, Any] | None, arguments: Sequence[str], variables: Mapping[str, Any]
) -> Build:
    """Run `dbt build` with these arguments, and return its outcome even if dbt fails.

    With `sources=None` the last bindings stay, for running tests alone.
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

        stack.enter_context(place.lock())
        state = State.load(place)
        if sources is not None:
            state = _bind(place, graph, bound, state)
        state.interrupted().save(place)
        home = place.area("builds") / f"{sla.now():%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:8]}"
        home.mkdir()
        prune(home.parent)
        (home / PARTIAL_PARSE).write_bytes(partial_parse)
        status = run_dbt(place, home, ["build", "--no-fail-fast", *arguments], variables, state.databases)
        return _conclude(place, home, status, state)


def _bind(place: Place, graph: Graph, bound: Mapping[str, binding.Bindable], state: State) -> State:
    try:
        views = {name: binding.stage(place, graph.sources[name], rows) for name, rows in bound.items()}
    except OSError as error:
        raise refusal(error, "The files of a binding could not be staged") from error
    databases = sorted({view.source["database"] for view in views.values()})
    with place.connected(databases, writing=True) as connection:
        binding.check_room(connection, views)
        state.interrupted().save(place)
        binding.rebind(place, connection, views)
    bindings = {views[name].source["unique_id"]: {"source": name, **binding.identity(bound[name])} for name in bound}
    return state.rebound(bindings, databases)


def _conclude(place: Place, home: Path, status: int, state: State) -> Build:
    sources = {bound["source"]: bound for bound in state.bindings.values()}
    outcome = Build(home.name, False, {}, sources, str(home / LOG))
    try:
        graph = Graph(json.loads((home / "manifest.json").read_bytes()))
        nodes = node_results(json.loads((home / "run_results.json").read_bytes())["results"], graph)
    except (FileNotFoundError, ValueError):
        return outcome
    broken = [node.id for node in nodes.values() if node.status == "error" and node.id in graph.nodes]
    read = {node for id in broken for node in graph.reads(id)}
    unbound = [id for id in read if id.startswith("source.") and id not in state.bindings]
    outcome = replace(outcome, ok=status == SUCCEEDED, nodes=nodes, unbound=tuple(sorted(map(graph.label, unbound))))
    if status in (SUCCEEDED, FAILED):
        state = state.after(outcome, graph)
        state.save(place)
    built_from = {id: held.built_from for id, held in state.models.items() if held.build == home.name}
    return replace(outcome, built_from=built_from)
