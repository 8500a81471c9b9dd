"""Findings that need no limit: old rows again, a column that is suddenly empty or constant, a category that is gone."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from dataraft_core.history.finding import COURSE, Finding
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

    def __init__(self, past: Sequence[Past], is_dated: bool) -> None:
        self._past, self._is_dated = past, is_dated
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
            yield Finding(None, said, self._is_dated or original is not self._past[-1], course)
        for name, column in profile.columns.items():
            if name in self._columns and profile.sampled >= _FEWEST_ROWS:
                yield from self._of_column(name, column)

    def _of_column(self, name: str, column: ColumnProfile) -> Iterator[Finding]:
        earlier = self._columns[name]
        if not column.filled:
            yield from _all_of_it(name, earlier, "nulls", "it is empty, where values were expected")
        elif column.is_constant and column.filled >= _FEWEST_ROWS:
            yield from _all_of_it(name, earlier, "commonest", "it has one value, where different ones were expected")
        if column.categories is None:
            return
        gone = {value: share for value, share in self._steady[name].items() if value not in column.categories}
        if not gone or (share := max(gone.values())) * column.filled < _EXPECTED_TO_WARN:
            return
        value = max(gone, key=lambda value: gone[value])
        known = {value for each in earlier[-COURSE:] for value in each.categories or ()}
        new = sum(count for value, count in column.categories.items() if value not in known)
        # One that a new value has replaced may be a window that has moved on, such as the last twelve months.
        is_strong = share >= 0.04 and share * column.filled >= _EXPECTED_TO_BLOCK and new < share * column.filled / 2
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
    return {value: float(np.median([_share_of(value, column) for column in columns])) for value in sorted(steady)}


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


def _is_serial(column: ColumnProfile) -> bool:
    return column.statistics.get("whole") == 1 and column.statistics["commonest"] * column.filled < 1.5
