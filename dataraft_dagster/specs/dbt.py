"""Which products a dbt project reads, and the assets of its models."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import dagster as dg

from dataraft_core import DbtProject, Product
from dataraft_core.api.orchestration import DbtModel, Hosted, frozen, needs_releases
from dataraft_dagster.specs.names import plain_name


@frozen.definition
class DbtBinding(frozen.Definition):
    """A dbt project, bound to releases.

    Args:
        project: The project.
        sources: The product whose release each `"<source>.<table>"` reads.

    Raises:
        DefinitionError: One of the products keeps no releases.
    """

    project: DbtProject
    sources: Annotated[Mapping[frozen.Text, Product], frozen.Frozen] = frozen.FrozenDict()

    def problems(self) -> Iterator[str]:
        for name, product in self.sources.items():
            if product.outputs and not Hosted(product).plan.keeps_releases:
                yield needs_releases(product.id, f"Binding the dbt source {name}")


def model_key(source: Any) -> dg.AssetKey | None:
    """Return the asset of a `project.model(name)`, or None for any other source.

    It starts with the name of the project's folder, so a product can be named like the model that it releases.
    """
    if not isinstance(source, DbtModel):
        return None
    return dg.AssetKey([plain_name(source.project.place.project.name), plain_name(source.name)])
