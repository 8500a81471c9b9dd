"""A project file as Dagster definitions, directly or as a component."""

import functools
import os
from typing import Any

import dagster as dg
from pydantic import Field

from dataraft_core import load_project
from dataraft_dagster.definitions import build_definitions
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.specs.dbt import DbtBinding


def definitions_from_project(project: Any = "dataraft.yaml", **options: Any) -> dg.Definitions:
    """Return a code location with the lake, workdir and evidence that the command uses.

    Args:
        project: The path of a project file, or what `load_project` returned.
        **options: Those of `build_definitions`.

    Raises:
        DefinitionError: With every mistake in the project.
    """
    if isinstance(project, str | os.PathLike):
        project = load_project(project)
    return build_definitions(
        list(project.products.values()),
        dbt=DbtBinding(project.dbt, project.dbt_sources) if project.dbt else None,
        metrics=list(project.metrics.values()),
        **{"resource": project.resource or _resource(project.lake, project.evidence), **options},
    )


@functools.cache
def _resource(lake: str, evidence: str | None) -> DataRaftResource:
    """One object for the same places, so that projects can be merged. Their products carry their own workdir."""
    return DataRaftResource(lake=lake, evidence=evidence)


class DataRaftComponent(dg.Component, dg.Model, dg.Resolvable):
    """The products, metrics and dbt project of a DataRaft project file, which the `dataraft` command runs too."""

    # The products are not attributes, because Dagster's YAML reader would turn `NO` and `1.10` into False and 1.1.
    file: str = Field(default="dataraft.yaml", description="The project file, relative to the component's folder.")
    name: str | None = Field(default=None, description="A prefix for sensors and jobs, which a second component needs.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return definitions_from_project(context.path / self.file, name=self.name)
