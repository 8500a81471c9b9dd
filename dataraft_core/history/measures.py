"""The statistics that are compared over time: their scales, their sampling errors, and their sentences."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from dataraft_core.history.profile import ColumnProfile, Profile

Key = tuple[str | None, str]
"""A column, or None for the whole delivery, and a statistic's name."""
ROWS: Key = (None, "rows")

SHARES = {
    "repeats": "of the rows repeat another",
    "nulls": "of it is empty",
    "commonest": "of it is one value",
    "unseen": "of it is values that have not come before",
    "zeros": "of it is zero",
    "negatives": "of it is negative",
    "whole": "of it is whole numbers",
    "upper": "of it is in upper case",
    "lower": "of it is in lower case",
    "digits": "of it is only digits",
}
"""These are compared as angles, whose sampling error is the same at any share."""
RATIOS = {"size": "its values are", "top": "its largest values are", "length": "its texts are"}
"""These are logarithms."""

_LEAST_SHARE = 0.15
"""From none to 2%, or from 50% to 65%."""
_LEAST_RATIO = {"rows": 1.25, "size": 1.25, "top": 3, "length": 1.15}
_LEAST_SHIFT = 0.3
"""Of a mean, in deviations of the column."""
_FEW_CELLS = 10
"""A few cells in a column that is mostly empty, such as notes, say nothing of the next ones."""


@dataclass(frozen=True)
class Measure:
    value: float
    least: float
    """The smallest change that is worth a word."""
    deviation: float
    """That of one row, from which the sampling error follows."""
    count: float
    """How many rows it rests on."""


def measures(profile: Profile, seen: Mapping[str, Collection[str]]) -> dict[Key, Measure]:
    """Return a profile's statistics on their scales. `seen` has the earlier values of each column with categories."""
    # The rows are counted, not sampled. How much they vary by chance shows in the past errors.
    found = {ROWS: Measure(math.log(profile.rows + 1), math.log(_LEAST_RATIO["rows"]), 0, 1)}
    if profile.sampled:
        found[None, "repeats"] = _share(profile.repeats, profile.sampled)
    for name, column in profile.columns.items():
        found |= {(name, statistic): measure for statistic, measure in _of_column(column, profile.sampled)}
        if (name, "length") in found and column.categories and name in seen:
            unseen = sum(count for value, count in column.categories.items() if value not in seen[name])
            found[name, "unseen"] = _share(unseen / column.filled, column.filled)
    return found


def as_share(angle: float) -> float:
    return math.sin(min(max(angle, 0), math.pi / 2)) ** 2


def sentence(key: Key, expected: float, found: float) -> str:
    """Say what came and what was expected, in counts, shares and ratios. Cell values are not for a check's message."""
    column, statistic = key
    if key == ROWS:
        return f"{math.expm1(found):,.0f} rows came, where about {max(math.expm1(expected), 0):,.0f} were expected"
    if statistic in SHARES:
        said = f"{as_share(found):.0%} {SHARES[statistic]}, where about {as_share(expected):.0%} was expected"
    elif statistic in RATIOS:
        ratio, what = math.exp(min(found - expected, 700)), "long" if statistic == "length" else "large"
        said = f"{RATIOS[statistic]} about {float(f'{ratio:.2g}'):,g} times as {what} as expected"
    else:
        said = f"its mean is far {'above' if found > expected else 'below'} what was expected"
    return f"{column}: {said}" if column else said


def _of_column(column: ColumnProfile, sampled: int) -> Iterator[tuple[str, Measure]]:
    found = column.statistics
    if column.filled < min(_FEW_CELLS, sampled / 2):
        yield "nulls", _share(found["nulls"], sampled)
        return
    for name in SHARES.keys() & found.keys():
        yield name, _share(found[name], sampled if name == "nulls" else column.filled)
    for name in RATIOS.keys() & found.keys():
        deviation = found["length_deviation"] if name == "length" else found["size_deviation"]
        count = column.filled * (1 - found.get("zeros", 0))
        # An extreme varies more than a mean does.
        yield name, Measure(found[name], math.log(_LEAST_RATIO[name]), deviation * (2 if name == "top" else 1), count)
    # Widely spread positive values, such as amounts, change by factors, which their size measures better.
    if "mean" in found and (found["zeros"] or found["negatives"] or found["deviation"] < found["mean"] / 2):
        least = max(_LEAST_SHIFT * found["deviation"], 0.05 * abs(found["mean"]))
        yield "mean", Measure(found["mean"], least, found["deviation"], column.filled)


def _share(share: float, count: int) -> Measure:
    return Measure(math.asin(math.sqrt(min(share, 1))), _LEAST_SHARE, 0.5, count)
