"""A project file as Dagster definitions, directly or as a component."""

import functools
import os
from typing import Any

import dagster as dg
from pydantic import Field

from dataraft_core import Bundle, Product, load_project
from dataraft_core.api.orchestration import Trigger, frozen
from dataraft_dagster.definitions import build_definitions
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.sensors.deliveries import delivery_sensor
from dataraft_dagster.sensors.inputs import inputs_sensor
from dataraft_dagster.sensors.schedule import product_schedule
from dataraft_dagster.specs.dbt import DbtBinding
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator


def definitions_from_project(project: Any = "dataraft.yaml", **options: Any) -> dg.Definitions:
    """Return a code location with the project's `runs` and `alerts`, and the places that the command uses.

    Args:
        project: The path of a project file, or what `load_project` returned.
        **options: Those of `build_definitions`.

    Raises:
        DefinitionError: With every mistake in the project.
    """
    if isinstance(project, str | os.PathLike):
        project = load_project(project)
    sensors, schedules = list(options.pop("sensors", ())), list(options.pop("schedules", ()))
    translator = options["translator"] = options.get("translator") or DagsterDataRaftTranslator()
    for id, triggers in project.triggers.items():
        for trigger in triggers:
            made = _started_by(trigger, project.bundles.get(id) or project.products[id], translator)
            if trigger.kind == "schedule":
                schedules.append(made)
            else:
                sensors.append(made)
    return build_definitions(
        [*project.products.values(), *project.bundles.values()],
        dbt=DbtBinding(project.dbt, project.dbt_sources) if project.dbt else None,
        metrics=list(project.metrics.values()),
        sensors=sensors,
        schedules=schedules,
        on_alert=[*project.alerts, *frozen.one_or_many(options.pop("on_alert", None))],
        **{"resource": project.resource or _resource(project.lake, project.evidence), **options},
    )


def _started_by(trigger: Trigger, product: Product | Bundle, translator: DagsterDataRaftTranslator) -> Any:
    """Return the sensor or the schedule, switched on."""
    if trigger.kind == "schedule":
        running = dg.DefaultScheduleStatus.RUNNING
        return product_schedule(product, translator=translator, default_status=running, **trigger.options)
    make: Any = delivery_sensor if trigger.kind == "on_arrival" else inputs_sensor
    return make(product, translator=translator, default_status=dg.DefaultSensorStatus.RUNNING, **trigger.options)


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
