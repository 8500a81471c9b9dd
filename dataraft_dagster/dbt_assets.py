"""dagster-dbt's assets for a bound project."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, dbt_assets

from dataraft_core.api.orchestration import DbtGraph, check_names, choices, refuse
from dataraft_dagster.specs.dbt import DbtBinding
from dataraft_dagster.specs.dbt_tests import with_tests_on_assets
from dataraft_dagster.specs.dbt_translators import BoundTranslator, DefaultTranslator
from dataraft_dagster.specs.names import RESOURCE_KEY, plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator
from dataraft_dagster.step.config import DbtConfig
from dataraft_dagster.step.dbt import DbtStep

_OPTIONS = (
    *("select", "exclude", "selector", "name", "io_manager_key", "partitions_def", "dagster_dbt_translator"),
    *("backfill_policy", "op_tags", "required_resource_keys", "retry_policy", "pool"),
)
_UNFIT_SETTINGS = ("enable_code_references", "enable_dbt_views_as_virtual_assets")


def project_assets(
    binding: DbtBinding, translator: DagsterDataRaftTranslator | None, options: Mapping[str, Any]
) -> dg.AssetsDefinition:
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(translator, DagsterDbtTranslator):
        translator = DagsterDataRaftTranslator(dbt=translator)
    translator = translator or DagsterDataRaftTranslator()
    project, graph = binding.project, DbtGraph(binding.project.manifest())
    check_names(graph, binding.sources)
    bound = {id: translator.key_of(each) for name, each in binding.sources.items() for id in graph.at_place_of(name)}
    theirs = options.pop("dagster_dbt_translator", translator.dbt) or DefaultTranslator(project, graph)
    # A bound seed is the product's asset.
    seeds = [graph.selector(id) for id in sorted(bound) if id in graph.tables]
    refuse(_problems(options, theirs, has_bound_seeds=bool(seeds)))

    if "selector" in options:
        selectors = [f"--selector={options['selector']}"]
    else:
        select, exclude = options.get("select") or project.select, options.get("exclude")
        selectors = list(project.request([select] if select else [], [exclude] if exclude else []).selectors)
        options["select"] = select or "fqn:*"
        options["exclude"] = " ".join(filter(None, [project.exclude, exclude, *seeds]))
    options["required_resource_keys"] = {RESOURCE_KEY, *options.get("required_resource_keys", ())}
    options.setdefault("name", f"dbt_{plain_name(project.place.project.name)}")

    @dbt_assets(
        manifest=with_tests_on_assets(graph, bound), dagster_dbt_translator=BoundTranslator(theirs, bound), **options
    )
    def assets(context: dg.AssetExecutionContext, config: DbtConfig) -> Iterator[Any]:
        with context.resources.dataraft.redacting(next(iter(binding.sources.values()), None)):
            yield from DbtStep(context, config, binding, graph, selectors).events()

    kinds = {type(spec.partitions_def) for spec in assets.specs if spec.partitions_def}
    refuse(
        f"dbt is told a partition's window of time, which a {kind.__name__} does not have."
        for kind in kinds
        if not issubclass(kind, dg.TimeWindowPartitionsDefinition)
    )
    return assets


def _problems(options: Mapping[str, Any], translator: DagsterDbtTranslator, has_bound_seeds: bool) -> Iterator[str]:
    if unknown := [name for name in options if name not in _OPTIONS]:
        yield f"build_dbt_assets cannot take {choices(unknown)}. Of dbt_assets, it takes: {choices(_OPTIONS)}."
    if "selector" in options and (has_bound_seeds or options.keys() & {"select", "exclude"}):
        yield "selector= cannot go with select=, exclude= or a bound seed. Use select= and exclude=."
    for setting in _UNFIT_SETTINGS:
        if getattr(translator.settings, setting):
            yield f"The translator's setting {setting} cannot be used with a bound project. Turn it off."
