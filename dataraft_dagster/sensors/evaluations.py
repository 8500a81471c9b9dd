"""Check results that a sensor reports, with no run."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from dataraft_dagster.internals import latest_check_result, may_have_runless_result


class Evaluations:
    """Makes them for one tick.

    Dagster stores only one for a check and a partition, and a second would fail its tick and every later one. So
    those go without their partition. The date is in their metadata.
    """

    def __init__(self, context: dg.SensorEvaluationContext) -> None:
        self._context = context
        self._taken: set[tuple[dg.AssetCheckKey, str]] = set()

    def new(self, asset: dg.AssetKey, day: str | None, outcome: Mapping[str, Any]) -> dg.AssetCheckEvaluation:
        if day is None:
            return dg.AssetCheckEvaluation(asset, **outcome)
        key = dg.AssetCheckKey(asset, outcome["check_name"])
        is_taken = (key, day) in self._taken or may_have_runless_result(self._context, key, day)
        self._taken.add((key, day))
        dated = {**outcome, "metadata": {"business_date": day, **outcome["metadata"]}}
        return dg.AssetCheckEvaluation(asset, partition=None if is_taken else day, **dated)

    def latest(self, key: dg.AssetCheckKey) -> tuple[int, dg.AssetCheckEvaluation] | None:
        """What the UI shows for the check, with its id, unless a run has yet to report it."""
        record = latest_check_result(self._context, key)
        if record and record.event and (evaluation := record.event.asset_check_evaluation):
            return record.id, evaluation
        return None
