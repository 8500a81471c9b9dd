"""Which products a dbt project reads, and the assets of its models."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import dagster as dg

from dataraft_core import DbtProject, Product
from dataraft_core.api.orchestration import DbtGraph, DbtModel, Hosted, frozen, is_seed, needs_releases
from dataraft_dagster.specs.names import plain_name


@frozen.definition
class DbtBinding(frozen.Definition):
    """A dbt project, bound to releases.

    Args:
        project: The project.
        sources: The product whose release each `"<source>.<table>"`, or seed, stands for.

    Raises:
        DefinitionError: One of the products keeps no releases.
    """

    project: DbtProject
    sources: Annotated[Mapping[frozen.Text, Product], frozen.Frozen] = frozen.FrozenDict()

    def problems(self) -> Iterator[str]:
        for name, product in self.sources.items():
            if product.outputs and not Hosted(product).plan.keeps_releases:
                yield needs_releases(product.id, f"Binding the dbt source {name}")


def unbound_seed_problems(binding: DbtBinding, products: Iterable[Product]) -> Iterator[str]:
    """Yield each seed that is a product's own file, and would take that file's rows past the product's gate."""
    graph, folder = DbtGraph(binding.project.manifest()), binding.project.place.project
    seeds = {folder / node["original_file_path"]: name for name, node in graph.sources.items() if is_seed(node)}
    for product in products:
        path = getattr(product.source, "path", product.source)
        name = seeds.get(Path(path).absolute()) if isinstance(path, str | Path) else None
        if name and not any(graph.sources[name]["unique_id"] in graph.at_place_of(each) for each in binding.sources):
            yield f"dbt would load the file of {product.id} unchecked, as the seed {name}. Bind that to the product."


def model_key(model: DbtModel, graph: DbtGraph | None, translator: Any) -> dg.AssetKey:
    """Return the asset of a `project.model(name)`.

    Args:
        model: The source.
        graph: Its project, if that can be parsed here.
        translator: The team's own `DagsterDbtTranslator`, if it has one.
    """
    if not graph or not (id := graph.model_id(model.name)):
        return default_key(model, {})
    if translator:
        return translator.get_asset_spec(graph.manifest, id, None).key
    return default_key(model.replace(name=graph.label(id)), graph.nodes[id])


def default_key(model: DbtModel, node: Mapping[str, Any]) -> dg.AssetKey:
    """It starts with the name of the project's folder, so a product can be named like the model that it releases."""
    if own := dagster_meta(node).get("asset_key"):
        return dg.AssetKey(own)
    return dg.AssetKey([plain_name(model.project.place.project.name), plain_name(model.name)])


def dagster_meta(node: Mapping[str, Any]) -> Mapping[str, Any]:
    return (node.get("config", {}).get("meta") or node.get("meta") or {}).get("dagster") or {}
