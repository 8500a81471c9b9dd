"""What a sensor asks of Dagster's storage. A sensor that is called in a test may have none."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

_ALL = 2**31 - 1


def has_queued_run(context: dg.SensorEvaluationContext, sensor: str) -> bool:
    queued = dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED], tags={"dagster/sensor_name": sensor})
    with _if_stored():
        return bool(context.instance.get_runs(queued, limit=1))
    return False


class Evaluations:
    """Check results with no run.

    Dagster stores only one for a check and a partition, and a second would fail its tick and every later one. So
    those go without their partition. The date is in their metadata.
    """

    def __init__(self, context: dg.SensorEvaluationContext) -> None:
        self._context = context
        self._taken: dict[dg.AssetCheckKey, set[str | None]] = {}

    def new(self, asset: dg.AssetKey, day: str | None, outcome: Mapping[str, Any]) -> dg.AssetCheckEvaluation:
        if day is None:
            return dg.AssetCheckEvaluation(asset, **outcome)
        key = dg.AssetCheckKey(asset, outcome["check_name"])
        if key not in self._taken:
            self._taken[key] = {record.partition for record in self._history(key, _ALL) if not record.run_id}
        partition = None if day in self._taken[key] else day
        self._taken[key].add(day)
        dated = {**outcome, "metadata": {**outcome["metadata"], "business_date": day}}
        return dg.AssetCheckEvaluation(asset, partition=partition, **dated)

    def latest(self, key: dg.AssetCheckKey) -> tuple[int, dg.AssetCheckEvaluation] | None:
        """What the UI shows for the check, with its id, unless a run has yet to report it."""
        for record in self._history(key, 1):
            if record.event and (evaluation := record.event.asset_check_evaluation):
                return record.id, evaluation
        return None

    def _history(self, key: dg.AssetCheckKey, limit: int) -> Sequence[Any]:
        with _if_stored():
            return self._context.instance.event_log_storage.get_asset_check_execution_history(key, limit)
        return ()


def _if_stored() -> contextlib.suppress:
    return contextlib.suppress(dg.DagsterInvariantViolationError)
