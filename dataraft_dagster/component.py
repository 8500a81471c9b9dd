"""A project file as Dagster definitions, directly or as a component."""

import os
from typing import Any

import dagster as dg
from pydantic import Field

from dataraft_core.config.project import Project, load_project
from dataraft_dagster.dbt import DbtBinding
from dataraft_dagster.definitions import build_definitions
from dataraft_dagster.resource import DataRaftResource


def definitions_from_project(
    project: Project | str | os.PathLike[str] = "dataraft.yaml", **options: Any
) -> dg.Definitions:
    """A code location with the lake, workdir and evidence that the command uses. Options go to `build_definitions`."""
    project = project if isinstance(project, Project) else load_project(project)
    return build_definitions(
        list(project.products.values()),
        dbt=DbtBinding(project.dbt, project.dbt_sources) if project.dbt else None,
        metrics=list(project.metrics.values()),
        # Each product of a YAML file carries its workdir, which one set here would override.
        **{"resource": DataRaftResource(lake=project.lake, evidence=project.evidence), **options},
    )


class DataRaftComponent(dg.Component, dg.Model, dg.Resolvable):
    """The products, metrics and dbt project of a DataRaft project file, which the `dataraft` command runs too."""

    # The products are not attributes, because Dagster's YAML reader would turn `NO` and `1.10` into False and 1.1.
    file: str = Field(default="dataraft.yaml", description="The project file, relative to the component's folder.")

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return definitions_from_project(context.path / self.file)
