"""dagster-dbt's specs for a bound project, and the step that builds them through the core."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings, dbt_assets

from dataraft_core import DataRaftError, NoReleaseError, Release
from dataraft_core.api.orchestration import DbtBuild, DbtGraph, build_dbt, check_names
from dataraft_dagster import internals
from dataraft_dagster.specs.dbt import DbtBinding, model_key
from dataraft_dagster.specs.dbt_tests import with_tests_on_assets
from dataraft_dagster.specs.names import RESOURCE_KEY, plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator
from dataraft_dagster.step.config import DbtConfig

_ID = "dagster_dbt/unique_id"
_WAITS_FOR_PORTS = 600
"""A sensor starts the build when the lake has a release, which may be seconds or minutes before the warehouse does."""


def project_assets(
    binding: DbtBinding, translator: DagsterDataRaftTranslator | None, options: Mapping[str, Any]
) -> dg.AssetsDefinition:
    graph = DbtGraph(binding.project.manifest())
    check_names(graph, binding.sources)
    bound = {graph.sources[name]["unique_id"] for name in binding.sources}
    # A bound seed is the product's asset.
    if excluded := [graph.selector(id) for id in sorted(bound) if id in graph.tables]:
        options = {**options, "exclude": " ".join([options.get("exclude") or "", *excluded]).strip()}

    @dbt_assets(
        manifest=with_tests_on_assets(graph, bound),
        dagster_dbt_translator=_Translator(binding, graph, translator or DagsterDataRaftTranslator()),
        required_resource_keys={RESOURCE_KEY},
        **{"name": f"dbt_{plain_name(binding.project.place.project.name)}", **options},
    )
    def assets(context: dg.AssetExecutionContext, config: DbtConfig) -> Iterator[Any]:
        with context.resources.dataraft.redacting(next(iter(binding.sources.values()), None)):
            outcome = _build(context, binding, graph, config)
            yield from _events(context, outcome)
            if failure := _failure(context, outcome):
                raise failure

    return assets


class _Translator(DagsterDbtTranslator):
    def __init__(self, binding: DbtBinding, graph: DbtGraph, products: DagsterDataRaftTranslator) -> None:
        settings = DagsterDbtTranslatorSettings(enable_duplicate_source_asset_keys=True, enable_source_metadata=False)
        super().__init__(settings)
        self._keys = {id: model_key(binding.project.model(graph.label(id))) for id in graph.tables} | {
            graph.sources[name]["unique_id"]: products.key_of(product) for name, product in binding.sources.items()
        }

    def get_asset_key(self, dbt_resource_props: Mapping[str, Any]) -> dg.AssetKey:
        return self._keys.get(dbt_resource_props["unique_id"]) or super().get_asset_key(dbt_resource_props)

    def get_group_name(self, dbt_resource_props: Mapping[str, Any]) -> str:
        return "dbt"


def _build(context: dg.AssetExecutionContext, binding: DbtBinding, graph: DbtGraph, config: DbtConfig) -> DbtBuild:
    """A selected model's tests run even if their checks are not selected. Checks alone test what was last built."""
    models = {id for id, key in _model_keys(context).items() if key in context.selected_asset_keys}
    arguments = ["--full-refresh"] if config.full_refresh else []
    if internals.is_subset(context):
        read = {node for id in models for node in graph.reads(id, ["ephemeral"])} - _model_keys(context).keys()
        tests = {test for id in (*models, *read) for test in graph.tests.get(id, ())} | set(_check_keys(context))
        arguments += ["--indirect-selection=empty", *(f"--select={graph.selector(id)}" for id in (*models, *tests))]
    sources = dict(_releases(context, binding, graph, models)) if models else None
    return build_dbt(binding.project.place, sources, arguments, binding.project.vars, _WAITS_FOR_PORTS)


def _releases(
    context: dg.AssetExecutionContext, binding: DbtBinding, graph: DbtGraph, models: set[str]
) -> Iterator[tuple[str, Release]]:
    """A product with no release yet stops only the models that read it."""
    needed = {node for id in models for node in graph.reads(id)}
    for name, product in binding.sources.items():
        try:
            yield name, context.resources.dataraft.release(context, product)
        except NoReleaseError:
            if graph.sources[name]["unique_id"] in needed:
                raise


def _events(context: dg.AssetExecutionContext, outcome: DbtBuild) -> Iterator[Any]:
    """As with a blocked product, a failed build gives its checks and no materialization."""
    models, checks = _model_keys(context), _check_keys(context)
    for node in outcome.nodes.values():
        if outcome.ok and node.status == "success" and models.get(node.id) in context.selected_asset_keys:
            details = {"built_from": dg.MetadataValue.json(outcome.built_from[node.id]), "seconds": node.seconds}
            yield dg.MaterializeResult(asset_key=models[node.id], metadata=_about(outcome) | details)
    for node in outcome.nodes.values():
        if node.id in checks and node.status != "skipped":
            yield dg.AssetCheckResult(
                passed=node.status == "pass",
                asset_key=checks[node.id].asset_key,
                check_name=checks[node.id].name,
                severity=dg.AssetCheckSeverity.WARN if node.status == "warn" else dg.AssetCheckSeverity.ERROR,
                metadata={"status": node.status, "failures": node.failures, "log": dg.MetadataValue.path(outcome.log)},
            )


def _failure(context: dg.AssetExecutionContext, outcome: DbtBuild) -> dg.Failure | None:
    try:
        outcome.raise_for_status()
    except DataRaftError as error:
        if bad_data := any(node.status == "fail" for node in outcome.nodes.values()):
            internals.forbid_run_retries(context)
        return dg.Failure(str(error), _about(outcome), allow_retries=not bad_data)
    return None


def _about(outcome: DbtBuild) -> dict[str, Any]:
    bindings = {name: f"{bound['product']} {bound['release']}" for name, bound in outcome.sources.items()}
    return {"bindings": dg.MetadataValue.json(bindings), "build": outcome.id, "log": dg.MetadataValue.path(outcome.log)}


def _model_keys(context: dg.AssetExecutionContext) -> dict[str, dg.AssetKey]:
    return {spec.metadata[_ID]: spec.key for spec in context.assets_def.specs}


def _check_keys(context: dg.AssetExecutionContext) -> dict[str, dg.AssetCheckKey]:
    selected = context.selected_asset_check_keys
    return {spec.metadata[_ID]: spec.key for spec in context.assets_def.check_specs if spec.key in selected}
