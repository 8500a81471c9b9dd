"""Running a code location in this process, and reading what Dagster recorded."""

import dagster as dg
from dagster._core.definitions.data_version import CachingStaleStatusResolver, StaleStatus
from dagster._core.loader import LoadingContextForTest

import dataraft_dagster as drd

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


class Location:
    def __init__(self, products, instance=None, **options):
        build = drd.definitions_from_project if isinstance(products, str) else drd.build_definitions
        self.defs = build(products, **options)
        self.instance = instance or dg.DagsterInstance.ephemeral()
        self.cursors = {}

    def run(self, *keys, day=None, config=None, selection=None, tags=None):
        selection = selection or (dg.AssetSelection.assets(*keys) if keys else dg.AssetSelection.all())
        job = dg.Definitions.merge(self.defs, dg.Definitions(jobs=[dg.define_asset_job("chosen", selection)]))
        run_config = QUIET | ({"ops": {op: {"config": values} for op, values in config.items()}} if config else {})
        return job.resolve_job_def("chosen").execute_in_process(
            run_config, self.instance, day, raise_on_error=False, tags=tags
        )

    def run_requested(self, name):
        """Evaluate a sensor, and carry out what it asks for. Returns each run's partition, and whether it succeeded."""
        outcomes = []
        job = self.defs.resolve_job_def(f"{name}_job")
        for request in self.tick(name).run_requests:
            tags = {**request.tags, "dagster/run_key": request.run_key}
            run = job.execute_in_process(QUIET, self.instance, request.partition_key, raise_on_error=False, tags=tags)
            outcomes.append((request.partition_key, run.success))
        return outcomes

    def tick(self, name):
        """Evaluate a sensor as the daemon would, storing its events and then its cursor."""
        repository = self.defs.get_repository_def()
        # Dagster finds dynamic partitions only through the reference.
        stored = None if self.instance.is_ephemeral else self.instance.get_ref()
        with dg.build_sensor_context(
            self.instance,
            self.cursors.get(name),
            repository_def=repository,
            resources=self.defs.resources,
            instance_ref=stored,
        ) as context:
            outcome = repository.get_sensor_def(name).evaluate_tick(context)
        for request in outcome.dynamic_partitions_requests or ():
            self.instance.add_dynamic_partitions(request.partitions_def_name, request.partition_keys)
        for event in outcome.asset_events:
            self.instance.report_runless_asset_event(event)
        self.cursors[name] = outcome.cursor
        return outcome

    def is_stale(self, key):
        """What the UI calls unsynced."""
        resolver = CachingStaleStatusResolver(
            self.instance, self.defs.resolve_asset_graph(), LoadingContextForTest(self.instance)
        )
        return resolver.get_status(dg.AssetKey.from_user_string(key)) == StaleStatus.STALE


def between(first, last):
    """The tags of a run for a range of partitions."""
    return {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}


def materialized(run):
    return [event.asset_key.to_user_string() for event in run.get_asset_materialization_events()]


def metadata(run, key):
    (event,) = (e for e in run.get_asset_materialization_events() if e.asset_key.to_user_string() == key)
    return values(event.materialization)


def values(event):
    return {name: value.value for name, value in event.metadata.items()}


def check_of(run, name):
    (check,) = (check for check in run.get_asset_check_evaluations() if check.check_name == name)
    return check


def colours(run):
    """Each check as the UI shows it."""
    shades = {dg.AssetCheckSeverity.WARN: "amber", dg.AssetCheckSeverity.ERROR: "red"}
    return {
        check.check_name: "green" if check.passed else shades[check.severity]
        for check in run.get_asset_check_evaluations()
    }


def failure(run):
    return run.get_step_failure_events()[0].event_specific_data.user_failure_data
