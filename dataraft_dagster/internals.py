"""Every use of what Dagster does not mark as public. Check this file against each new version of Dagster."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import dagster as dg

FROM_ASSET_FAILURE = "dagster/is_asset_resume_retry"
"""The tag of a re-execution "from asset failure". Later re-executions inherit it."""
_RESUME_TAGS = ("dagster/is_resume_retry", "dagster/retry_number")


def add_tags(run: dg.DagsterRun, instance: dg.DagsterInstance, tags: Mapping[str, str]) -> None:
    instance.add_run_tags(run.run_id, tags)


def forbid_run_retries(context: dg.AssetExecutionContext) -> None:
    """Retries of a whole run look at this tag, and not at a failure's `allow_retries`."""
    add_tags(context.run, context.instance, {"dagster/retry_on_asset_or_op_failure": "false"})


def is_tagged_as_resume(run: dg.DagsterRun) -> bool:
    return any(tag in run.tags for tag in _RESUME_TAGS)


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


def has_note(run_id: str, instance: dg.DagsterInstance, note: str) -> bool:
    entries = instance.all_logs(run_id, of_type=dg.DagsterEventType.ENGINE_EVENT)
    return any(entry.get_dagster_event().message == note for entry in entries)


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


def latest_check_result(context: dg.SensorEvaluationContext, key: dg.AssetCheckKey) -> Any:
    """Return a check's newest stored result, or None. A sensor that is called in a test may have no storage."""
    with contextlib.suppress(dg.DagsterInvariantViolationError):
        return context.instance.event_log_storage.get_latest_asset_check_execution_by_key([key]).get(key)
    return None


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


def has_queued_run(context: dg.SensorEvaluationContext, sensor: str) -> bool:
    queued = dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED], tags={"dagster/sensor_name": sensor})
    with contextlib.suppress(dg.DagsterInvariantViolationError):
        return bool(context.instance.get_runs(queued, limit=1))
    return False


def data_version_tags(version: str) -> dict[str, str]:
    """Return the tags that give a data version to a materialization which no output stands behind."""
    return {"dagster/data_version": version, "dagster/data_version_is_user_provided": "true"}
