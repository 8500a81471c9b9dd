"""The key that a product's slice has among Dagster's partitions, whoever has defined those."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import dagster as dg

from dataraft_core import Each
from dataraft_core.api.orchestration import Slice, as_business_date

_HOUR_KEY = "%Y-%m-%d-%H:%M"
"""Dagster's own, so that a consumer's `HourlyPartitionsDefinition` has the same keys."""
_SEPARATOR = "|"


def period_key(day: date) -> str:
    return day.strftime(_HOUR_KEY) if isinstance(day, datetime) else day.isoformat()


@dataclass(frozen=True)
class Dimension:
    name: str
    definition: Any


@dataclass(frozen=True)
class PartitionKeys:
    definition: Any
    """Dagster's partitions, or None."""
    each: Each | None = None

    @property
    def time(self) -> Dimension | None:
        """The dimension whose keys are business dates."""
        return next((each for each in self._dimensions if self._is_time(each)), None)

    @property
    def values(self) -> Dimension | None:
        """The dimension whose keys are the values of the product's `Each`."""
        return next((each for each in self._dimensions if not self._is_time(each)), None)

    def key(self, run: Slice) -> str | None:
        """Return a run's key, or None if there are no partitions or it names none."""
        keys = {}
        for dimension in self._dimensions:
            keys[dimension.name] = run.value
            if self._is_time(dimension):
                keys[dimension.name] = run.period and period_key(run.period)
        if not keys or None in keys.values():
            return None
        return dg.MultiPartitionKey(keys) if len(keys) > 1 else keys[""]

    def slice(self, key: str) -> Slice:
        """Return what a key names. Raises `DefinitionError` if it should have a date, and has none."""
        names = [dimension.name for dimension in self._dimensions]
        keys = dict(zip(names, key.split(_SEPARATOR, len(names) - 1), strict=True))
        day = as_business_date(keys[self.time.name]) if self.time else None
        return Slice(day, keys[self.values.name] if self.values else None)

    def can_run(self, run: Slice) -> bool:
        """Return whether Dagster has a run's partition by now, or it can be added."""
        if run.period and self.time and not self.time.definition.has_partition_key(period_key(run.period)):
            return False
        return (
            not (run.value and self.values) or self._is_dynamic or self.values.definition.has_partition_key(run.value)
        )

    def additions(self, runs: Iterable[Slice], instance: dg.DagsterInstance) -> list[dg.AddDynamicPartitionsRequest]:
        """Return the request that adds the values of some runs to dynamic partitions, if any is new there."""
        values = {run.value for run in runs if run.value}
        if not (values and self.values and self._is_dynamic):
            return []
        definition = self.values.definition
        new = sorted(values.difference(instance.get_dynamic_partitions(definition.name)))
        return [definition.build_add_request(new)] if new else []

    @property
    def _is_dynamic(self) -> bool:
        return self.values is not None and isinstance(self.values.definition, dg.DynamicPartitionsDefinition)

    @property
    def _dimensions(self) -> list[Dimension]:
        """In the order that they have in a key."""
        if isinstance(self.definition, dg.MultiPartitionsDefinition):
            return [Dimension(each.name, each.partitions_def) for each in self.definition.partitions_defs]
        return [] if self.definition is None else [Dimension("", self.definition)]

    def _is_time(self, dimension: Dimension) -> bool:
        if isinstance(dimension.definition, dg.TimeWindowPartitionsDefinition):
            return True
        return self.each is None and not dimension.name
