"""Check results that a sensor reports, with no run."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from dataraft_dagster.internals import check_history

_ALL = 2**31 - 1


class Evaluations:
    """Makes them for one tick.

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
            self._taken[key] = {
                record.partition for record in check_history(self._context, key, _ALL) if not record.run_id
            }
        partition = None if day in self._taken[key] else day
        self._taken[key].add(day)
        dated = {**outcome, "metadata": {**outcome["metadata"], "business_date": day}}
        return dg.AssetCheckEvaluation(asset, partition=partition, **dated)

    def latest(self, key: dg.AssetCheckKey) -> tuple[int, dg.AssetCheckEvaluation] | None:
        """What the UI shows for the check, with its id, unless a run has yet to report it."""
        for record in check_history(self._context, key, 1):
            if record.event and (evaluation := record.event.asset_check_evaluation):
                return record.id, evaluation
        return None
