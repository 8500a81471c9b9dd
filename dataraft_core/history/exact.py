"""Findings that need no limit: old rows again, a column that is suddenly empty or constant, a category that is gone."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from dataraft_core.history.finding import COURSE, Finding
from dataraft_core.history.forecast import limit_by_past
from dataraft_core.history.measures import measures
from dataraft_core.history.profile import ColumnProfile, Past, Profile

FEWEST = 8
"""So many earlier deliveries make a history. It is under the 10 releases that `clean` keeps by default."""
_FEWEST_ROWS = 10
_STEADY = 0.95
"""What held in this share of the deliveries is the rule. The others may have been bad ones that nobody noticed."""
_EXPECTED_TO_WARN, _EXPECTED_TO_BLOCK = 8, 20
"""By chance, none comes of 8 expected rows once in 3,000 times."""


class Habits:
    """What has held in all but a few of the earlier deliveries."""

    def __init__(self, past: Sequence[Past], moment: date, is_dated: bool) -> None:
        self._past = past
        self._may_stand_still = not is_dated or _is_snapshot([each.profile for each in past])
        on_weekday = [each.profile.columns for each in past if each.moment.weekday() == moment.weekday()]
        self._week_before = on_weekday[-1] if on_weekday else {}
        self._columns: dict[str, list[ColumnProfile]] = {}
        for each in past:
            for name, column in each.profile.columns.items():
                self._columns.setdefault(name, []).append(column)
        self._columns = {name: found for name, found in self._columns.items() if len(found) >= FEWEST}
        self._steady = {name: _steady_shares(found[-COURSE:]) for name, found in self._columns.items()}
        repeats = sum(_original(each.profile, past[:number]) is not None for number, each in enumerate(past))
        self._rows_change = repeats <= (1 - _STEADY) * len(past)

    def findings(self, profile: Profile) -> Iterator[Finding]:
        if self._rows_change and (original := _original(profile, self._past)):
            course = (*(each.profile.rows for each in self._past[-COURSE:]), profile.rows)
            said = f"its rows are those of {original.label} again, where new ones were expected"
            yield Finding(None, said, not (self._may_stand_still and original is self._past[-1]), course)
        for name, column in profile.columns.items():
            if name in self._columns and profile.sampled >= _FEWEST_ROWS:
                found = list(self._of_column(name, column))
                # What was so on this weekday last time may be how its weeks go.
                is_weekly = found and name in self._week_before and any(self._of_column(name, self._week_before[name]))
                yield from (replace(each, is_strong=each.is_strong and not is_weekly) for each in found)
        for name in self._columns:
            if profile.sampled and name not in profile.columns and name in self._past[-1].profile.columns:
                course = (*(int(name in each.profile.columns) for each in self._past[-COURSE:]), 0)
                yield Finding(name, f"{name}: the column is absent, where it was expected", True, course)

    def _of_column(self, name: str, column: ColumnProfile) -> Iterator[Finding]:
        earlier = self._columns[name]
        if not column.filled:
            yield from _all_of_it(name, earlier, "nulls", "it is empty, where values were expected")
        elif column.is_constant and column.filled >= _FEWEST_ROWS:
            yield from _all_of_it(name, earlier, "commonest", "it has one value, where different ones were expected")
        if column.categories is None:
            return
        gone = {value: share for value, share in self._steady[name].items() if value not in column.categories}
        if not gone:
            return
        share, usual = max(gone.values()), limit_by_past(_absences(earlier))[0]
        if share * column.filled < max(_EXPECTED_TO_WARN, usual):
            return
        value = max(gone, key=lambda value: gone[value])
        known = {value for each in earlier[-COURSE:] for value in each.categories or ()}
        new = sum(count for value, count in column.categories.items() if value not in known)
        # One that a new value has replaced may be a window that has moved on, such as the last twelve months.
        is_large = share >= 0.04 and share * column.filled >= max(_EXPECTED_TO_BLOCK, 2 * usual)
        is_strong = bool(is_large and new < share * column.filled / 2)
        course = (*(_share_of(value, each) for each in earlier[-COURSE:]), 0)
        said = f"{name}: a value is absent, where about {share:.0%} of the rows were expected to have it"
        yield Finding(name, said, is_strong, course, value=value)


def _all_of_it(name: str, earlier: Sequence[ColumnProfile], statistic: str, said: str) -> Iterator[Finding]:
    """Yield a finding for a share that is now all of a column, unless it has come near that before."""
    shares = np.array([column.statistics.get(statistic, np.nan) for column in earlier])
    if np.isfinite(shares).sum() < FEWEST or (shares[-2:] == 1).all():
        return
    if (highest := np.nanquantile(shares, _STEADY, method="lower")) <= 0.9:
        yield Finding(name, f"{name}: {said}", bool(highest <= 0.75), (*shares[-COURSE:].tolist(), 1))


def _steady_shares(columns: Sequence[ColumnProfile]) -> dict[str, float]:
    """Return the usual share of each value that nearly every delivery has, and one of the last two."""
    present = Counter(value for column in columns for value in column.categories or ())
    latest = {value for column in columns[-2:] for value in column.categories or ()}
    steady = (value for value in latest if present[value] >= math.ceil(_STEADY * len(columns)))
    shares = {value: [_share_of(value, column) for column in columns] for value in sorted(steady)}
    # A value that is dying out is expected no more often than it came of late.
    return {value: min(float(np.median(found)), max(found[-2:])) for value, found in shares.items()}


def _absences(columns: Sequence[ColumnProfile]) -> np.ndarray:
    """Return, for each delivery, the rows that were expected of the commonest known value that it lacked.

    Rows come in clumps, such as the lines of an order, so only these tell how large an absence chance can make.
    """
    values = sorted({value for column in columns for value in column.categories or ()})
    shares = np.array([[_share_of(value, column) for value in values] for column in columns])
    is_absent = (shares == 0) & (np.cumsum(shares, axis=0) > 0)
    filled = np.array([[column.filled if column.categories else np.nan] for column in columns])
    return (is_absent * np.median(shares, axis=0) * filled).max(axis=1, keepdims=True)


def _share_of(value: str, column: ColumnProfile) -> float:
    return (column.categories or {}).get(value, 0) / max(column.filled, 1)


def _original(profile: Profile, past: Sequence[Past]) -> Past | None:
    """Return the earlier delivery that has the same rows, apart from their dates and perhaps one number for each."""
    candidates = [each for each in past if each.profile.rows == profile.rows >= _FEWEST_ROWS]
    if not candidates:
        return None
    own = profile.columns.items()
    varied = {name: column.digest for name, column in own if column.kind != "time" and column.digest}
    varied = {name: digest for name, digest in varied.items() if not profile.columns[name].is_constant}
    for each in reversed(candidates):
        theirs = each.profile.columns
        other = [name for name, digest in varied.items() if name not in theirs or theirs[name].digest != digest]
        is_renumbered = len(other) == 1 and len(varied) > 2 and _is_serial(profile.columns[other[0]])
        if varied and (not other or is_renumbered):
            return each
    return None


def _is_snapshot(profiles: Sequence[Profile]) -> bool:
    """Return whether each delivery has mostly the rows of the one before, so that a quiet day would repeat it."""
    growth = np.diff(np.log1p([profile.rows for profile in profiles]))
    if growth.any() and growth.min() > -0.01 and np.median(growth) < 0.01:
        return True
    # Different rows would move a statistic by about one sampling error.
    measured, steps = [measures(profile, {}) for profile in profiles[-FEWEST:]], []
    for old, new in itertools.pairwise(measured):
        moved = [
            abs(each.value - old[key].value) * math.sqrt(each.count) / each.deviation
            for key, each in new.items()
            if key in old and each.deviation
        ]
        steps.append(max(moved, default=0))
    return bool(np.median(steps) < 0.3)


def _is_serial(column: ColumnProfile) -> bool:
    return column.statistics.get("whole") == 1 and column.statistics["commonest"] * column.filled < 1.5
