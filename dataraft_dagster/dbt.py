"""A dbt project as assets in the group `dbt`, downstream of the products that are bound to its sources."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

import dagster as dg

from dataraft_core.api.shorthand import resolved
from dataraft_core.dbt.project import DbtModel, DbtProject
from dataraft_core.definition.frozen import Definition, Frozen, FrozenDict, Text, definition
from dataraft_core.definition.product import Product
from dataraft_core.errors import require
from dataraft_core.execution.plan import needs_releases
from dataraft_dagster.names import plain_name

if TYPE_CHECKING:
    from dataraft_dagster.translator import DagsterDataRaftTranslator


@definition
class DbtBinding(Definition):
    """A dbt project, and the product whose release each `"<source>.<table>"` reads."""

    project: DbtProject
    sources: Annotated[Mapping[Text, Product], Frozen] = FrozenDict()

    def problems(self) -> Iterator[str]:
        for name, product in self.sources.items():
            if product.outputs and not resolved(product).keeps_releases:
                yield needs_releases(product, f"Binding the dbt source {name}")


def build_dbt_assets(
    binding: DbtBinding, *, translator: "DagsterDataRaftTranslator | None" = None, **options: Any
) -> dg.AssetsDefinition:
    """Models are assets and tests are checks. Options such as `retry_policy` and `pool` go to `dbt_assets`."""
    require("dagster_dbt", "A dbt project in Dagster", "dbt")
    from dataraft_dagster.dbt_assets import project_assets

    return project_assets(binding, translator, options)


def model_key(source: Any) -> dg.AssetKey | None:
    """The asset of a `project.model(name)`, or None for any other source.

    It starts with the name of the project's folder, so a product can be named like the model that it releases.
    """
    if not isinstance(source, DbtModel):
        return None
    return dg.AssetKey([plain_name(source.project.place.project.name), plain_name(source.name)])
