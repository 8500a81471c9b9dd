"""Taking erased rows out of dbt's database: its bindings, its models, and the logs that may quote them."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from dataraft_core.dbt.build import build
from dataraft_core.dbt.code import HIDDEN
from dataraft_core.dbt.manifest import parse
from dataraft_core.dbt.project import DbtProject
from dataraft_core.dbt.selection import window_models
from dataraft_core.dbt.sites.duck import DuckSite
from dataraft_core.dbt.sites.opening import for_reading
from dataraft_core.dbt.window import NO_TIME
from dataraft_core.delivery.matching import Matcher

_KEEP_ROWS = ("incremental", "snapshot")


def erase_copies(
    project: DbtProject, matchers: Mapping[str, Matcher], current: Callable[[Mapping[str, Any]], Any], apply: bool
) -> Iterator[str]:
    """Build the models of some products again. Yields a sentence for each that someone must see to.

    Args:
        project: The project.
        matchers: For the id of each product that has lost rows, what matches them by the columns that were named.
        current: Gives the current release for what a source was bound to.
        apply: Whether to change anything.
    """
    place = project.place
    with for_reading(place, project.vars) as site:
        state = site.load()
    affected = {id: held for id, held in state.models.items() if any(b["product"] in matchers for b in held.built_from)}
    if not affected and not any(bound["product"] in matchers for bound in state.bindings.values()):
        return
    keeping = {id: held for id, held in affected.items() if held.materialized in _KEEP_ROWS}
    matcher = Matcher({key: found for each in matchers.values() for key, found in each.wanted.items()})
    with for_reading(place, project.vars) as site:
        for held in keeping.values():
            if not (isinstance(site, DuckSite) and site.delete_rows(held, state, matcher, apply)):
                yield f"dbt's model {held.name} keeps its rows. Delete them there, or give it a full refresh."
    if not apply:
        return
    if any(HIDDEN in str(value) for value in state.vars.values()):
        yield f"dbt was last given a variable that is not stored. Build {place.project} again."
        return
    request = project.request(more_variables=state.vars, only=state.models.keys() - keeping.keys(), changed_only=True)
    code = parse(place, request.parsing_variables).code(request.all_variables)
    by_window = {
        each for id in keeping if id in code.graph.tables for each in window_models(id, code, request.window_vars)
    }
    request = replace(request, window=NO_TIME if by_window else None)
    # Tables that are made from those models have the rows too, although no parent of theirs is built.
    with for_reading(place, project.vars) as site:
        state = site.load()
        outdated = {id: replace(state.models[id], made_of="") for id in affected}
        site.save(replace(state, models={**state.models, **outdated}))
    outcome = build(place, {each["source"]: current(each) for each in state.bindings.values()}, request)
    if not outcome.ok:
        yield f"dbt could not build all models of {place.project} again, so those keep their rows."
    with for_reading(place, project.vars) as site:
        if isinstance(site, DuckSite):
            site.compact(state)
        for area in ("builds", "reads"):
            for home in place.area(area).glob("*/"):
                shutil.rmtree(home)
