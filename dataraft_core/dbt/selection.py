"""Which nodes a build runs."""

from collections.abc import Callable, Collection, Sequence

from dataraft_core.dbt.code import Code
from dataraft_core.dbt.graph import Graph
from dataraft_core.dbt.incremental import is_microbatch
from dataraft_core.dbt.request import Request
from dataraft_core.dbt.state import State
from dataraft_core.delivery.digest import digest_of


def chosen_nodes(
    request: Request, code: Code, state: State, matching: Callable[[Sequence[str]], list[str]]
) -> tuple[set[str] | None, set[str]]:
    """Return the ids of the nodes to run, and those of the models that need no build.

    The first is None if dbt's own selectors say it. `matching` gives the ids that those match.
    """
    graph = code.graph
    has_bound_seeds = not state.bindings.keys().isdisjoint(graph.tables)
    if request.only is None and not request.changed_only and not has_bound_seeds:
        return None, set()
    matched = set(matching(request.selectors) if request.selectors else graph.nodes)
    wanted = matched if request.only is None else matched.intersection(request.only)
    models = {id for id in wanted if id in graph.tables and id not in state.bindings and not graph.is_inlined(id)}
    tests = {id for id in wanted if graph.is_test(id)}
    functions = {id for id in wanted if id.startswith("function.")}
    if not (request.changed_only and models):
        return models | tests | functions | matched.intersection(graph.tests_for(models)), set()
    changed = changed_models(request, code, state, models)
    read = {each for id in changed for each in graph.reads(id, ["ephemeral"])}
    tests = {test for test in tests if changed.intersection(graph.parents(test))}
    tests |= matched.intersection(graph.tests_for(changed))
    return changed | tests | (functions & read), models - changed


def changed_models(request: Request, code: Code, state: State, among: Collection[str]) -> set[str]:
    """Return those of some models that a build could give other rows or verdicts, and their descendants among them."""
    changed: set[str] = set()
    for id in code.graph.in_order(among):
        if changed.intersection(code.graph.reads(id)) or _has_changed(id, request, code, state):
            changed.add(id)
    return changed


def made_of(id: str, code: Code, state: State) -> str:
    """Return what differs once a model's code does, or a release or a table that it reads."""
    reads = sorted(code.graph.reads(id))
    builds = [state.models[each].build for each in reads if each in state.models]
    bindings = [sorted(state.bindings[each].items()) for each in reads if each in state.bindings]
    return digest_of(code.fingerprint(id), builds, bindings, [state.places.get(each) for each in reads])


def window_models(id: str, code: Code, names: Collection[str]) -> set[str]:
    """Return the models to build for one window of an incremental model, or none if no variable tells it the window.

    Those are the model, and the tables and views before it that hold only that window.
    """
    graph = code.graph
    before = [each for each in graph.reads(id, ["ephemeral", "view", "table"]) if each in graph.tables]
    found: set[str] = set()
    for each in graph.in_order([id, *(each for each in before if graph.materialized(each) in ("view", "table"))]):
        if code.names_variable(each, names) or found.intersection(graph.reads(each)):
            found.add(each)
    return found


def arguments_for(graph: Graph, ids: Collection[str]) -> list[str]:
    """Return the options that select exactly these nodes."""
    return ["--indirect-selection=empty", *(f"--select={graph.selector(id)}" for id in sorted(ids))]


def _has_changed(id: str, request: Request, code: Code, state: State) -> bool:
    graph, held = code.graph, state.models.get(id)
    if not held or held.refusal or held.reads_undeclared or code.is_volatile(id):
        return True
    if held.materialized == "incremental" and request.full_refresh:
        return True
    if is_microbatch(graph.nodes[id]) and (request.window or held.kept):
        return True
    read = graph.reads(id).union(*map(graph.parents, graph.tests.get(id, ())))
    if any(each.startswith("source.") and each not in state.bindings for each in read):
        return True
    return held.made_of != made_of(id, code, state)
