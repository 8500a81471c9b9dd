"""dbt in a preview: the project is built in a DuckDB file of the scratch folder, whatever its own database is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dataraft_core.dbt.build import build
from dataraft_core.dbt.code import HIDDEN, Code
from dataraft_core.dbt.incremental import is_microbatch, sources_of
from dataraft_core.dbt.manifest import parse
from dataraft_core.dbt.project import DbtModel, DbtProject
from dataraft_core.dbt.window import hull
from dataraft_core.definition.address import scrub
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DbtError, choices
from dataraft_core.lake.release import LakeRelease


@dataclass
class ScratchDbt:
    production: DbtProject
    room: Path
    sources: Mapping[str, str]
    """The id of the product behind each bound source."""
    _hashes: dict[str, str] = field(default_factory=dict)

    @cached_property
    def project(self) -> DbtProject:
        """dbt knows a database by its file's name, so that stays."""
        own = self.production
        name = Path(str(own.database)).name if own.place.is_file else "analytics.duckdb"
        folder = self.room / "dbt" / digest_of(repr(own.place))[:16]
        folder.mkdir(parents=True, exist_ok=True)
        return own.replace(database=folder / name, profiles_dir=None)

    def products_read(self, model: str) -> set[str]:
        return {self.sources[name] for name in self._sources_read(model)}

    def has_changed(self, model: str, described: Mapping[str, Any]) -> bool:
        """Return whether a model's code or variables differ from those that a release has on record."""
        if self._sql(self._id(model)) != described.get("sql"):
            return True
        then, code = described.get("vars", {}), self._code
        before = [id for id in self._before(model) if id in code.graph.tables]
        used = [name for name in self.project.vars if any(code.names_variable(id, [name]) for id in before)]
        return any(then.get(name) not in (HIDDEN, scrub(self.project.vars[name])) for name in used)

    def built(self, model: str, releases: Mapping[str, LakeRelease]) -> DbtModel:
        """Build a model from nothing, with all before it, for all periods. `releases` are by their products' ids."""
        graph, before = self._code.graph, self._before(model)
        if outside := [graph.label(id) for id in before if graph.materialized(id) == "external"]:
            raise DbtError(f"A preview does not build {choices(outside)}, which would write production's own file.")
        bound = {name: releases[id] for name, id in self.sources.items() if id in releases}
        names, window = self.project.window_vars, None
        models = [id for id in before if id in graph.tables]
        if any(is_microbatch(graph.nodes[id]) or self._code.names_variable(id, names) for id in models):
            windows = [found for source in sources_of(bound.values()).values() if (found := source.all_time())]
            window = hull(windows) if windows else None
        only = {*models, *graph.tests_for(models)}
        request = self.project.request(only=only, window=window, changed_only=True, full_refresh=True, may_pin=False)
        outcome = build(self.project.place, bound, request)
        if not outcome.has(model):
            outcome.raise_for_status()
        return self.project.model(model)

    @cached_property
    def _code(self) -> Code:
        return parse(self.project.place, self.project.vars).code(self.project.vars)

    @cached_property
    def _bound(self) -> dict[str, str]:
        graph = self._code.graph
        return {id: name for name in self.sources if name in graph.sources for id in graph.at_place_of(name)}

    def _id(self, model: str) -> str:
        if not (id := self._code.graph.model_id(model)):
            raise DbtError(f"The dbt project has no model {model}.")
        return id

    def _before(self, model: str) -> set[str]:
        """Return the ids of a model and of all that it is made from."""
        graph, id = self._code.graph, self._id(model)
        return {id, *graph.reads(id, {str(graph.materialized(each)) for each in graph.tables})}

    def _sources_read(self, model: str) -> set[str]:
        return {self._bound[id] for id in self._before(model) if id in self._bound}

    def _sql(self, id: str) -> str:
        if id not in self._hashes:
            parents = self._code.graph.built_parents(id, self._bound)
            self._hashes[id] = self._code.sql(id, [self._sql(parent) for parent in parents])
        return self._hashes[id]
