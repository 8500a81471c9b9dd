"""Every use of what Dagster does not mark as public. Check this file against each new version of Dagster.

Nothing is looked up on import. What only makes the UI nicer is a `_nicety`, and is left out if Dagster has changed.
"""

import contextlib
import functools
import logging
import sys
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, ParamSpec, TypeVar, get_args

import dagster as dg
import sqlalchemy

FROM_ASSET_FAILURE = "dagster/is_asset_resume_retry"
"""The tag of a re-execution "from asset failure". Later re-executions inherit it."""
UNFINISHED = "dataraft_unfinished"
_RESUME_TAGS = ("dagster/is_resume_retry", "dagster/retry_number")
_CHANGED = (AttributeError, LookupError, NameError, NotImplementedError, TypeError, sqlalchemy.exc.SQLAlchemyError)
"""What the use of a name, an argument or a table that Dagster no longer has raises."""

P = ParamSpec("P")
R = TypeVar("R")


def _nicety(use: Callable[P, R]) -> Callable[P, R | None]:
    """Make a function return None if what it needs of Dagster is gone."""

    @functools.wraps(use)
    def guarded(*arguments: P.args, **options: P.kwargs) -> R | None:
        with contextlib.suppress(*_CHANGED):
            return use(*arguments, **options)
        return None

    return guarded


def add_tags(run: dg.DagsterRun, instance: dg.DagsterInstance, tags: Mapping[str, str]) -> None:
    instance.add_run_tags(run.run_id, tags)


@_nicety
def forbid_run_retries(context: dg.AssetExecutionContext) -> None:
    """Retries of a whole run look at this tag, and not at a failure's `allow_retries`."""
    add_tags(context.run, context.instance, {"dagster/retry_on_asset_or_op_failure": "false"})


def is_tagged_as_resume(run: dg.DagsterRun) -> bool:
    return any(tag in run.tags for tag in _RESUME_TAGS)


def is_range(run: dg.DagsterRun) -> bool:
    """Return whether the run is for several partitions."""
    return run.tags.get("dagster/asset_partition_range_start") != run.tags.get("dagster/asset_partition_range_end")


def builds_on_parent(run: dg.DagsterRun, instance: dg.DagsterInstance) -> bool:
    """Return whether the run's plan takes steps over from its parent's."""
    if not run.execution_plan_snapshot_id:
        return False
    known = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id).initial_known_state
    return bool(known and known.parent_state)


def materializations(run_id: str, instance: dg.DagsterInstance) -> Iterator[dg.AssetMaterialization]:
    entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
    return filter(None, (entry.asset_materialization for entry in entries))


def check_evaluations(run_id: str, instance: dg.DagsterInstance) -> list[dg.AssetCheckEvaluation]:
    entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    return [entry.asset_check_evaluation for entry in entries if entry.asset_check_evaluation]


def leave_note(context: dg.AssetExecutionContext, note: str) -> None:
    """Store a line in the run's log, whatever its log level. Unlike a tag, it cannot be lost to another step's."""
    context.instance.report_engine_event(note, context.run)


def notes(run_id: str, instance: dg.DagsterInstance) -> set[str | None]:
    entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.ENGINE_EVENT)
    return {entry.get_dagster_event().message for entry in entries}


def silent_output(key: dg.AssetKey) -> dg.MaterializeResult[Any]:
    """Return an output that lets consumers in the run start, for an asset whose partitions are already reported."""
    return dg.MaterializeResult(asset_key=key, metadata={"__source_asset_observation__": True})


@_nicety
def indivisible(assets: dg.AssetsDefinition) -> dg.AssetsDefinition:
    """Return assets that can only be selected together. Made that way at once, all their checks would need a result."""
    return dg.AssetsDefinition.dagster_internal_init(**{**assets.get_attributes_dict(), "can_subset": False})


@_nicety
def check_target(instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None) -> Any:
    """Return the partition's latest materialization, without which the UI takes a check's result to be out of date."""
    wanted = dg.AssetRecordsFilter(key, asset_partitions=[partition] if partition else None)
    for record in instance.fetch_materializations(wanted, limit=1).records:
        # Dagster takes this class in a public argument, but does not export it.
        target = get_args(dg.AssetCheckEvaluation.__new__.__annotations__["target_materialization_data"])[0]
        return target(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp)
    return None


@_nicety
def unplan_checks(context: dg.AssetExecutionContext, only: Collection[dg.AssetCheckKey] | None = None) -> None:
    """Take back those of a step's checks that it did not run, so that their earlier results stand.

    Dagster shows each as failed, and for a partition that never gets its data it does so for good. It has no call for
    this, so the step's own planned rows are deleted. Where that is not possible, as on Dagster+, they stay.
    """
    statement = sqlalchemy.text(
        "DELETE FROM asset_check_executions "
        "WHERE run_id = :run AND asset_key = :asset AND check_name = :name AND execution_status = 'PLANNED'"
    )
    storage: Any = context.instance.event_log_storage
    with storage.index_connection() as connection:
        for check in context.selected_asset_check_keys if only is None else only:
            own = {"run": context.run.run_id, "asset": check.asset_key.to_string(), "name": check.name}
            connection.execute(statement, own)


@_nicety
def consumed_in_run(context: dg.AssetExecutionContext) -> set[dg.AssetKey]:
    """Return the assets that other steps of the run wait for."""
    layer = context.job_def.asset_layer
    others = layer.executable_asset_keys - context.assets_def.keys
    return {parent for key in others for parent in layer.get(key).parent_keys}


def run_of_input(context: dg.InputContext) -> tuple[dg.DagsterRun, dg.DagsterInstance]:
    return context.step_context.dagster_run, context.instance


def wants_all_partitions(context: dg.InputContext) -> bool:
    """Return whether a consumer's mapping gives it every partition of an input, whichever of its own are running."""
    step = context.step_context
    consumer = next(iter(step.assets_def.keys), None) if step.assets_def else None
    if consumer is None:
        return True
    mapping = step.job_def.asset_layer.asset_graph.get_partition_mapping(consumer, context.asset_key)
    return isinstance(mapping, dg.AllPartitionMapping)


def config_fields(context: dg.AssetExecutionContext) -> Collection[str]:
    """Return the names of the fields that the step's run config has."""
    return getattr(context.op_execution_context.op_def.config_schema.config_type, "fields", {})


def is_subset(context: dg.AssetExecutionContext) -> bool:
    return context.op_execution_context.is_subset


@_nicety
def latest_check_result(context: dg.SensorEvaluationContext, key: dg.AssetCheckKey) -> Any:
    """Return a check's newest stored result, or None. A sensor that is called in a test may have no storage."""
    with contextlib.suppress(dg.DagsterInvariantViolationError):
        return context.instance.event_log_storage.get_latest_asset_check_execution_by_key([key]).get(key)
    return None


@_nicety
def may_have_runless_result(context: dg.SensorEvaluationContext, key: dg.AssetCheckKey, partition: str) -> bool:
    """Return whether a check's partition may have a result with no run. Dagster+ tells only if it has any result."""
    with contextlib.suppress(dg.DagsterInvariantViolationError):
        # Dagster exports no class for this filter, of which only the key is read.
        only: Any = SimpleNamespace(key=partition)
        storage = context.instance.event_log_storage
        try:
            results = storage.get_asset_check_execution_history(key, 2**31 - 1, partition_filter=only)
        except NotImplementedError:
            return key in storage.get_latest_asset_check_execution_by_key([key], partition_filter=only)
        return any(not result.run_id for result in results)
    return False


def run_with_key(context: dg.SensorEvaluationContext, run_key: str) -> dg.DagsterRun | None:
    return next(iter(context.instance.get_runs(dg.RunsFilter(tags={"dagster/run_key": run_key}), limit=1)), None)


def has_unfinished_run(context: dg.SensorEvaluationContext, sensor: str) -> bool:
    statuses = [dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")]
    return bool(
        context.instance.get_runs(dg.RunsFilter(statuses=statuses, tags={"dagster/sensor_name": sensor}), limit=1)
    )


@_nicety
def has_queued_run(context: dg.SensorEvaluationContext, sensor: str) -> bool:
    queued = dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED], tags={"dagster/sensor_name": sensor})
    with contextlib.suppress(dg.DagsterInvariantViolationError):
        return bool(context.instance.get_runs(queued, limit=1))
    return False


def materialization_tags(version: str, run: dg.DagsterRun | None = None) -> dict[str, str]:
    """Return the tags that give a data version, and its backfill, to a materialization that is no step's output."""
    tags = {"dagster/data_version": version, "dagster/data_version_is_user_provided": "true"}
    if run and "dagster/backfill" in run.tags:
        tags["dagster/backfill"] = run.tags["dagster/backfill"]
    return tags


@_nicety
def plan_materialization(
    instance: dg.DagsterInstance, run: dg.DagsterRun, key: dg.AssetKey, partition: str | None
) -> None:
    """Say that a run is to materialize an asset that it did not select. If the run fails without, that turns red."""
    planned = sys.modules[dg.DagsterEvent.__module__].AssetMaterializationPlannedData(key, partition)
    event = dg.DagsterEvent.build_asset_materialization_planned_event(run.job_name, key.to_python_identifier(), planned)
    instance.report_dagster_event(event, run.run_id, logging.DEBUG)


@_nicety
def unplan_materialization(context: dg.AssetExecutionContext, key: dg.AssetKey, partition: str | None) -> None:
    """Take back a materialization that a failed step had no need of, so that the asset keeps its colour."""
    own = {"run": context.run.run_id, "asset": key.to_string(), "partition": partition or ""}
    latest = context.instance.get_latest_materialization_event(key)
    storage: Any = context.instance.event_log_storage
    with storage.index_connection() as connection:
        planned = (
            "DELETE FROM event_logs WHERE run_id = :run AND asset_key = :asset "
            "AND dagster_event_type = 'ASSET_MATERIALIZATION_PLANNED' "
            "AND coalesce(event_logs.partition, '') = :partition"
        )
        connection.execute(sqlalchemy.text(planned), own)
        banner = "UPDATE asset_keys SET last_run_id = :last WHERE asset_key = :asset AND last_run_id = :run"
        connection.execute(sqlalchemy.text(banner), own | {"last": latest.run_id if latest else None})


@_nicety
def mark_unfinished(context: dg.AssetExecutionContext, key: dg.AssetKey) -> None:
    """Make "from asset failure" run a step again whose asset has a materialization, but which has more to do.

    Dagster does that only for an asset with a failed blocking check. No asset declares this one, so it shows nowhere
    but in the run's log.
    """
    description = "The step has more to write."
    evaluation = dg.AssetCheckEvaluation(key, UNFINISHED, False, description=description, blocking=True)
    event = dg.DagsterEvent(
        "ASSET_CHECK_EVALUATION", context.job_name, event_specific_data=evaluation, message=description
    )
    storage: Any = context.instance.event_log_storage
    storage.store_event(dg.EventLogEntry(None, logging.DEBUG, "", context.run.run_id, time.time(), dagster_event=event))


@_nicety
def show_as_failed(
    instance: dg.DagsterInstance, job: str, assets: Collection[tuple[dg.AssetKey, str | None]], why: Collection[str]
) -> None:
    """Turn assets, or partitions of them, red. Only a failed run can do that, so this stores one that has no steps."""
    tags = {"dagster/sensor_name": job, "dagster/max_retries": "0", "dagster/retry_on_asset_or_op_failure": "false"}
    run = instance.add_run(dg.DagsterRun(job, str(uuid.uuid4()), tags=tags, status=dg.DagsterRunStatus.STARTED))
    try:
        for key, partition in assets:
            plan_materialization(instance, run, key, partition)
    finally:
        instance.report_run_failed(run, "\n".join(why))


def colour_of(
    instance: dg.DagsterInstance, key: dg.AssetKey, partitions: Any, names: Collection[Any]
) -> dict[Any, str]:
    """Return `FAILED`, `IN_PROGRESS` or another word for some partitions, or under None for an asset with none."""
    if partitions:
        found = instance.get_status_by_partition(key, list(names), partitions) or {}
        return {name: status.value if (status := found.get(name)) else "" for name in names}
    entry = next((record.asset_entry for record in instance.get_asset_records([key])), None)
    run = instance.get_run_by_id(entry.last_run_id) if entry and entry.last_run_id else None
    if not (entry and run) or (entry.last_materialization and entry.last_materialization.run_id == run.run_id):
        return {None: ""}
    return {None: "FAILED" if run.is_failure else "" if run.is_finished else "IN_PROGRESS"}


@_nicety
def newest_event(instance: dg.DagsterInstance) -> int | None:
    """Return a number that grows with each event of any asset."""
    return instance.event_log_storage.get_maximum_record_id()
