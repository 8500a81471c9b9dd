"""The step that builds a dbt project through the core, and tells Dagster what came of each model."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dagster as dg

from dataraft_core import DataRaftError, NoReleaseError, Release
from dataraft_core.api.orchestration import DbtBuild, DbtGraph, DbtHeld, DbtRequest, DbtWindow, build_dbt
from dataraft_dagster import internals
from dataraft_dagster.specs.dbt import DbtBinding
from dataraft_dagster.step.config import DbtConfig

CHANGED_ONLY = "dataraft/changed_only"
"""The tag of a job whose runs build only what has changed."""
_ID = "dagster_dbt/unique_id"
_WAITS_FOR_PORTS = 600
"""A sensor starts the build when the lake has a release, which may be seconds or minutes before the warehouse does."""


@dataclass
class DbtStep:
    context: dg.AssetExecutionContext
    config: DbtConfig
    binding: DbtBinding
    graph: DbtGraph
    selectors: Sequence[str]

    def events(self) -> Iterator[Any]:
        """As with a blocked product, a model that failed gives its checks and no materialization."""
        sources = dict(self._releases()) if self._models else None
        outcome = build_dbt(self.binding.project.place, sources, self._request())
        results = {node.id: node for node in outcome.nodes.values()}
        unchanged = {id for id in self._models if self.graph.label(id) in outcome.unchanged}
        unreported = self._unreported(unchanged, outcome)
        consumed = internals.consumed_in_run(self.context) if unchanged else None
        for id in self.graph.in_order(self._models):
            key, held = self._models[id], outcome.models.get(id)
            if held and held.sound and (held.build == outcome.id or id in unreported):
                yield _materialization(key, held, outcome, results[id].seconds if id in results else None)
            elif held and held.sound and id in unchanged and (consumed is None or key in consumed):
                yield internals.silent_output(key)
        yield from self._check_results(outcome, unreported)
        if unchanged:
            left = {self._models[id] for id in unchanged}
            internals.unplan_checks(self.context, [key for key in self._checks.values() if key.asset_key in left])
        self._raise_for(outcome, unchanged)

    @functools.cached_property
    def _models(self) -> dict[str, dg.AssetKey]:
        """Those that are selected, by dbt's id."""
        selected = self.context.selected_asset_keys
        return {spec.metadata[_ID]: spec.key for spec in self.context.assets_def.specs if spec.key in selected}

    @functools.cached_property
    def _checks(self) -> dict[str, dg.AssetCheckKey]:
        selected = self.context.selected_asset_check_keys
        return {spec.metadata[_ID]: spec.key for spec in self.context.assets_def.check_specs if spec.key in selected}

    def _check_results(self, outcome: DbtBuild, unreported: set[str]) -> Iterator[dg.AssetCheckResult]:
        results = {node.id: node for node in outcome.nodes.values()}
        earlier = {self._models[id]: outcome.models[id] for id in unreported}
        for id, check in self._checks.items():
            held, name = earlier.get(check.asset_key), self.graph.label(id)
            if id in results and results[id].status != "skipped":
                yield _check_result(check, results[id].status, results[id].failures, outcome.log)
            elif held and name in (*held.tests, *held.warnings):
                yield _check_result(check, "pass" if name in held.tests else "warn")

    def _request(self) -> DbtRequest:
        """A selected model's tests run even if their checks are not selected. Checks alone test what was last built."""
        context, changed_only = self.context, self.config.changed_only
        request = self.binding.project.request(
            changed_only=CHANGED_ONLY in context.run.tags if changed_only is None else changed_only,
            full_refresh=self.config.full_refresh,
            wait=_WAITS_FOR_PORTS,
        )
        if internals.is_subset(context):
            request = replace(request, only={*self._models, *self._checks})
        is_partitioned = any(context.assets_def.specs_by_key[key].partitions_def for key in self._models.values())
        if is_partitioned and (context.has_partition_key or context.has_partition_key_range):
            window = context.partition_time_window
            request = replace(request, window=DbtWindow.of([window.start, window.end]))
        return replace(request, selectors=self.selectors)

    def _releases(self) -> Iterator[tuple[str, Release]]:
        """A product with no release yet stops only the models that read it."""
        needed = {node for id in self._models for node in self.graph.reads(id)}
        for name, product in self.binding.sources.items():
            try:
                yield name, self.context.resources.dataraft.release(self.context, product)
            except NoReleaseError:
                if needed.intersection(self.graph.at_place_of(name)):
                    raise

    def _unreported(self, unchanged: set[str], outcome: DbtBuild) -> set[str]:
        """Return the unchanged models whose build Dagster has not heard of, since it ran elsewhere."""
        if not (unchanged and outcome.models):
            return set()
        if self.context.has_partition_key or self.context.has_partition_key_range:
            return unchanged
        events = self.context.instance.get_latest_materialization_events([self._models[id] for id in unchanged])
        builds = {}
        for key, event in events.items():
            if event and event.asset_materialization and (build := event.asset_materialization.metadata.get("build")):
                builds[key] = build.value
        return {id for id in unchanged if builds.get(self._models[id]) != outcome.models[id].build}

    def _raise_for(self, outcome: DbtBuild, unchanged: set[str]) -> None:
        try:
            outcome.raise_for_status()
        except DataRaftError as error:
            for id in unchanged:
                internals.unplan_materialization(self.context, self._models[id], None)
            if bad_data := any(node.status == "fail" for node in outcome.nodes.values()):
                internals.forbid_run_retries(self.context)
            raise dg.Failure(str(error), _about(outcome), allow_retries=not bad_data) from None


def _materialization(key: dg.AssetKey, held: DbtHeld, outcome: DbtBuild, seconds: float | None) -> Any:
    details = {"build": held.build, "built_from": dg.MetadataValue.json(held.built_from), "sql": held.sql}
    details |= {"vars": dg.MetadataValue.json(dict(held.vars)), "seconds": seconds}
    if held.kept:
        details["stale"] = "An incremental model has not followed every change of its sources."
    return dg.MaterializeResult(asset_key=key, metadata=_about(outcome) | details)


def _check_result(
    check: dg.AssetCheckKey, status: str, failures: int | None = None, log: str | None = None
) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        passed=status == "pass",
        asset_key=check.asset_key,
        check_name=check.name,
        severity=dg.AssetCheckSeverity.WARN if status == "warn" else dg.AssetCheckSeverity.ERROR,
        metadata={"status": status, "failures": failures, "log": log and dg.MetadataValue.path(log)},
    )


def _about(outcome: DbtBuild) -> dict[str, Any]:
    bindings = {name: f"{bound['product']} {bound['release']}" for name, bound in outcome.sources.items()}
    log = outcome.log and dg.MetadataValue.path(outcome.log)
    return {"bindings": dg.MetadataValue.json(bindings), "build": outcome.id, "log": log}
