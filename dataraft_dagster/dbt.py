"""A dbt project as assets, downstream of the products that are bound to its sources."""

from typing import Any

import dagster as dg

from dataraft_core.api.orchestration import require
from dataraft_dagster.specs.dbt import DbtBinding
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator


def build_dbt_assets(
    binding: DbtBinding, *, translator: DagsterDataRaftTranslator | None = None, **options: Any
) -> dg.AssetsDefinition:
    """Return a project's models as assets, and its tests as their checks.

    Args:
        binding: The project, and the products that its sources read.
        translator: That of those products. Its `dbt` is the default for `dagster_dbt_translator`.
        **options: Those of `dagster_dbt.dbt_assets`, such as `select`, `exclude` and `partitions_def`.

    Raises:
        DefinitionError: An option cannot work with a bound project.
        DependencyError: The extra `dbt` is not installed.
    """
    require("dagster_dbt", "A dbt project in Dagster", "dbt")
    from dataraft_dagster.dbt_assets import project_assets

    return project_assets(binding, translator, options)
