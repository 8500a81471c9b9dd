"""Bringing a database up to later releases: changed models are built, and incremental ones lose corrected rows."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from dataraft_core.dbt import binding
from dataraft_core.dbt.build import build
from dataraft_core.dbt.code import HIDDEN, Code
from dataraft_core.dbt.incremental import Increment, Source, is_microbatch, kept_rows, sources_of
from dataraft_core.dbt.manifest import parse
from dataraft_core.dbt.place import Place
from dataraft_core.dbt.request import Request
from dataraft_core.dbt.selection import changed_models, window_models
from dataraft_core.dbt.sites.opening import for_reading
from dataraft_core.dbt.state import Held, State
from dataraft_core.dbt.window import NO_TIME, Window, hull, joined
from dataraft_core.errors import DbtError


@dataclass(frozen=True)
class Step:
    """How a model is brought up to date: with one build for each window."""

    windows: tuple[Window | None, ...] = (None,)
    full_refresh: bool = False


def catch_up(place: Place, request: Request, model: str, current: Callable[[Mapping[str, Any]], Any]) -> None:
    """Build again, with the current release of each source that was bound, all models that have been built before.

    Raises `DbtError` if `model` cannot be brought up to date.
    """
    with for_reading(place, request.variables) as site:
        state = site.load()
    target = state.model(model)
    if not _is_behind(target, state, current):
        return
    if hidden := [name for name, value in state.vars.items() if HIDDEN in str(value)]:
        raise DbtError(f"dbt was last given {hidden[0]}, whose value is not stored, so sync leaves it.")
    request = replace(request, more_variables=state.vars)
    bound = {each["source"]: current(each) for each in state.bindings.values()}
    code = parse(place, request.parsing_variables).code(request.all_variables)
    graph, sources = code.graph, sources_of(bound.values())
    state = state.rebound(binding.by_id(graph, bound), state.databases, {})

    built = [id for id in state.models if id in graph.tables]
    steps: dict[str, Step] = {}
    changed = changed_models(request, code, state, built)
    for id in graph.in_order(built):
        held = state.models[id]
        if id in changed or held.kept or steps.keys() & graph.reads(id):
            steps[id] = _step_of(id, held, code, request, sources) if held.materialized == "incremental" else Step()
    while steps:
        step, models = _next_together(steps, code)
        only = models.union(*(window_models(id, code, request.window_vars) for id in models if step != Step()))
        for window in step.windows:
            outcome = build(place, bound, replace(request, only=only, window=window, full_refresh=step.full_refresh))
        failed = {id for id in models if not outcome.has(graph.label(id))}
        for id in list(steps):
            if failed.intersection(graph.reads(id)):
                failed.add(id)
            if id in models or id in failed:
                del steps[id]
        if target.name in map(graph.label, failed):
            outcome.raise_for_status()

    with for_reading(place, request.variables) as site:
        target = site.load().model(model)
    if target.refusal:
        raise DbtError(f"dbt could not make {model} again: {target.refusal}.")
    if target.kept:
        raise DbtError(
            f"An incremental model has old rows of {target.kept[0]['product']}, of which it may have the only copy. "
            "To drop them, add --full-refresh."
        )


def _is_behind(target: Held, state: State, current: Callable[[Mapping[str, Any]], Any]) -> bool:
    names = {bound["source"] for bound in state.bindings.values()}
    bound = [each for each in target.built_from if each["source"] in names]
    return bool(target.refusal) or any(
        (each["release"], each.get("amended", 0)) != (current(each).id, current(each).amended) for each in bound
    )


def _step_of(id: str, held: Held, code: Code, request: Request, sources: Mapping[str, Source]) -> Step:
    """Choose the least that leaves an incremental model with no old row, and loses none that is right."""
    node = code.graph.nodes[id]
    read = [source for uri, source in sources.items() if any(bound.get("uri") == uri for bound in held.built_from)]
    all_time = [window for source in read if (window := source.all_time())]
    has_variables = bool(window_models(id, code, request.window_vars))
    is_by_time = has_variables or is_microbatch(node)
    as_usual = Step((NO_TIME,)) if has_variables else Step()

    increment = Increment(node, code.graph.adapter, request.window_vars, all_time if is_by_time else None)
    left = [bound for bound in kept_rows(held.built_from, (), sources, increment) if bound["uri"] in sources]
    if not left:
        due = kept_rows(held.built_from, (), sources, replace(increment, windows=())) if is_by_time else []
        windows = joined(sources[bound["uri"]].window(*bound["kept"]) for bound in due if bound["uri"] in sources)
        return Step(tuple(windows)) if windows else as_usual
    whole = [bound for bound in left if not sources[bound["uri"]].release.period]
    if (
        node["config"].get("full_refresh") is False
        or any(source.is_replaced_each_date() for source in read)
        or any(sources[bound["uri"]].correction(bound, increment) == "by hand" for bound in whole)
        or (has_variables and not all_time)
    ):
        return as_usual
    return Step((hull(all_time) if is_by_time and all_time else None,), full_refresh=True)


def _next_together(steps: Mapping[str, Step], code: Code) -> tuple[Step, set[str]]:
    """Return the first model's step, and all models that can take it at the same time."""
    first = next(iter(steps.values()))
    together: set[str] = set()
    for id, step in steps.items():
        if step == first and _are_ready(code.graph.reads(id), steps, together):
            together.add(id)
    return first, together


def _are_ready(parents: Collection[str], steps: Collection[str], together: Collection[str]) -> bool:
    return all(parent in together or parent not in steps for parent in parents)
