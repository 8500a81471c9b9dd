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
        if name and name not in binding.sources:
            yield f"dbt would load the file of {product.id} unchecked, as the seed {name}. Bind that to the product."


def model_key(source: Any) -> dg.AssetKey | None:
    """Return the asset of a `project.model(name)`, or None for any other source.

    It starts with the name of the project's folder, so a product can be named like the model that it releases.
    """
    if not isinstance(source, DbtModel):
        return None
    return dg.AssetKey([plain_name(source.project.place.project.name), plain_name(source.name)])
