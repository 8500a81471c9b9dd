"""A delivery's profile: a few statistics of each column, taken from a sample of its rows. It holds cell values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import content_digest
from dataraft_core.gate.batch_checks import without_nan

_MOST_TEXTS, _MOST_CODES, _LONGEST_VALUE = 300, 50, 100
"""A column with more different values than these has no categories."""


@dataclass(frozen=True)
class ColumnProfile:
    kind: str
    """`number`, `text`, `flag`, `time` or `other`."""
    filled: int
    """How many of the sampled cells are not null."""
    statistics: Mapping[str, float]
    categories: Mapping[str, int] | None
    """How often each value was sampled, if there are few."""
    digest: str
    """Of its sampled values, in any order."""

    @property
    def is_constant(self) -> bool:
        return self.statistics.get("commonest") == 1


@dataclass(frozen=True)
class Profile:
    rows: int
    sampled: int
    repeats: float
    """The share of the sampled rows that repeat another."""
    columns: Mapping[str, ColumnProfile]

    @classmethod
    def of(cls, sample: pa.Table, rows: int) -> "Profile":
        """Return the profile of so many rows, of which these are a sample."""
        if not sample.num_rows:
            return cls(rows, 0, 0.0, {})
        sample = without_nan(sample)
        columns = {name: _column(sample[name].combine_chunks()) for name in sample.column_names}
        comparable = [name for name, column in columns.items() if column.kind != "other"]
        repeats = 0.0
        if comparable:
            numbered = sample.select(comparable).rename_columns(list(map(str, range(len(comparable)))))
            different = numbered.group_by(numbered.column_names, use_threads=False).aggregate([]).num_rows
            repeats = 1 - different / sample.num_rows
        return cls(rows, sample.num_rows, repeats, columns)

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "Profile":
        columns = {name: ColumnProfile(**column) for name, column in stored["columns"].items()}
        return cls(stored["rows"], stored["sampled"], stored["repeats"], columns)


@dataclass(frozen=True)
class Past:
    """An earlier delivery."""

    profile: Profile
    moment: date
    """Its business date, or else when it was published."""
    label: str


@dataclass(frozen=True)
class Delivered(Past):
    """An earlier delivery in a lake."""

    is_waived: bool
    is_new_normal: bool
    rows: Callable[[], Delivery | None]
    """Gives the rows of which the profile was made, if they can still be told."""


def _column(cells: pa.Array) -> ColumnProfile:
    kind, values = _kind(cells.type), cells.drop_null()
    statistics = {"nulls": cells.null_count / len(cells)}
    if kind == "other" or not len(values):
        return ColumnProfile(kind, len(values), statistics, None, "")
    counted = values.value_counts()
    counted = counted.take(pc.sort_indices(counted.field("values")))
    distinct, counts = counted.field("values"), counted.field("counts").to_numpy()
    statistics["commonest"] = float(counts.max() / len(values))
    if kind == "number":
        statistics |= _of_numbers(np.repeat(distinct.cast(pa.float64(), safe=False).to_numpy(), counts))
    if kind == "text":
        statistics |= _of_text(distinct, counts / len(values))
    categories = None
    is_code = (kind == "flag" or pa.types.is_integer(cells.type)) and len(distinct) <= _MOST_CODES
    if is_code or (kind == "text" and len(distinct) <= _MOST_TEXTS):
        categories = dict[str, int]()
        for value, count in zip(distinct.to_pylist(), counts.tolist(), strict=True):
            shown = str(value)[:_LONGEST_VALUE]
            categories[shown] = categories.get(shown, 0) + count
    digest = content_digest(Delivery.of(pa.table({"values": distinct, "counts": counts})))
    return ColumnProfile(kind, len(values), statistics, categories, digest[:16])


def _kind(arrow: pa.DataType) -> str:
    if pa.types.is_integer(arrow) or pa.types.is_floating(arrow) or pa.types.is_decimal(arrow):
        return "number"
    if pa.types.is_temporal(arrow):
        return "time"
    return {pa.string(): "text", pa.bool_(): "flag"}.get(arrow, "other")


def _of_numbers(ordered: np.ndarray) -> dict[str, float]:
    """Return shares, and measures of level that change smoothly. A quantile of small integers would jump."""
    numbers = ordered[np.abs(ordered) < 1e150]
    if not len(numbers):
        return {}
    found = {
        "zeros": np.mean(numbers == 0),
        "negatives": np.mean(numbers < 0),
        "whole": np.mean(numbers == np.round(numbers)),
    }
    extreme = len(numbers) // 50
    tamed = np.clip(numbers, numbers[extreme], numbers[-1 - extreme])
    found |= {"mean": tamed.mean(), "deviation": tamed.std()}
    if len(sizes := np.sort(np.log(np.abs(numbers[numbers != 0])))):
        found |= {"size": sizes.mean(), "size_deviation": sizes.std(), "top": sizes[math.ceil(0.96 * len(sizes)) - 1]}
    return {name: float(value) for name, value in found.items()}


def _of_text(distinct: pa.Array, shares: np.ndarray) -> dict[str, float]:
    tests = {"upper": pc.utf8_is_upper, "lower": pc.utf8_is_lower, "digits": pc.utf8_is_digit}
    found = {name: shares[test(distinct).to_numpy(zero_copy_only=False)].sum() for name, test in tests.items()}
    lengths = np.log1p(pc.utf8_length(distinct).to_numpy())
    found["length"] = shares @ lengths
    found["length_deviation"] = math.sqrt(shares @ (lengths - found["length"]) ** 2)
    return {name: float(value) for name, value in found.items()}
