"""Findings from statistics: each is held against its forecast, within a limit that its own past errors have set."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta

import numpy as np

from dataraft_core.history.finding import COURSE, Finding
from dataraft_core.history.forecast import FEWEST_ERRORS, forecast, limit_by_past, quantile
from dataraft_core.history.measures import ROWS, SHARES, Key, Measure, as_share, measures, sentence
from dataraft_core.history.profile import Past, Profile

_SAMPLING_ERRORS = 4
_USUAL_COLUMNS, _MOST_WIDENING = 20, 1.5
_GROSS, _GROSS_ROWS = 8, 1.7
"""A gross error is so many times the least change and the usual error. For rows, it is a factor."""
_FAR_FEWER_ROWS = 4
"""However much the rows vary, it is a finding if the smallest delivery so far had so many times as many."""
_NEAR_HOLIDAY = 2
"""The limit on rows is so many times as wide."""


class Limits:
    """What is expected of the next delivery's statistics."""

    def __init__(self, past: Sequence[Past], moment: date, near_holiday: Sequence[bool]) -> None:
        """`near_holiday` has an entry for each earlier delivery, and one for the next."""
        self._seen: dict[str, set[str]] = {}
        measured = []
        for each in past:
            measured.append(measures(each.profile, self._seen))
            for name, column in each.profile.columns.items():
                if column.categories is not None:
                    self._seen.setdefault(name, set()).update(column.categories)
        self._keys = _followed(measured)
        self._values, least, deviation, counts = np.stack([self._row(found) for found in measured], axis=1)
        self._least, self._deviation = quantile(least[-COURSE:], 0.5), quantile(deviation[-COURSE:], 0.5)

        values, self._rows = self._values.copy(), self._keys.index(ROWS)
        values[np.array(near_holiday[:-1]), self._rows] = np.nan
        if np.isfinite(values[:, self._rows]).sum() < 2 * FEWEST_ERRORS:
            values = self._values
        moments = [*(each.moment for each in past), moment]
        forecasts = forecast(values, _seasons(moments))
        self._expected, self._errors = forecasts[-1], values - forecasts[:-1]
        self._level = quantile(values[-COURSE:], 0.5)
        ordinary = self._without_gross(np.abs(self._errors))
        self._by_past = limit_by_past(ordinary)

        # A table with many or restless columns would otherwise have some finding on most days. The largest of n
        # errors grows as the root of the logarithm of n.
        breadth = math.sqrt(math.log(max(len(past[-1].profile.columns), _USUAL_COLUMNS), _USUAL_COLUMNS))
        worst = np.nan_to_num(ordinary / self._limits(counts)).max(axis=1)
        self._widening = np.full(len(self._keys), breadth * np.clip(np.quantile(worst, 0.98), 1, _MOST_WIDENING))
        self._widening[self._rows] = _NEAR_HOLIDAY if near_holiday[-1] else 1
        self._precedents = list(_precedents(moments))

    def findings(self, profile: Profile) -> Iterator[Finding]:
        """Yield a finding for each statistic that is beyond its limit, the furthest first."""
        values, _, _, counts = self._row(measures(profile, self._seen))
        limits, errors = self._limits(counts) * self._widening, values - self._expected
        if errors[self._rows] < 0:
            fewest = self._values[:, self._rows].min() - math.log(_FAR_FEWER_ROWS)
            limits[self._rows] = min(
                limits[self._rows], max(self._expected[self._rows] - fewest, self._least[self._rows])
            )
        scores = np.nan_to_num(np.abs(errors) / limits)
        for earlier in (self._errors[rows] for rows in self._precedents):
            went_alike = (earlier * np.sign(errors) > limits / 2).all(axis=0) & (np.abs(errors - earlier[-1]) <= limits)
            scores[went_alike] = 0
        for index in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 1)]:
            key, expected, found, limit = self._keys[index], self._expected[index], values[index], limits[index]
            course = (*self._values[-COURSE:, index].tolist(), float(found))
            is_strong = _is_strong(key, expected, found, scores[index])
            if key == ROWS and found > expected:
                # More rows are a fault if they are all there twice. In a whole sample, the repeats show that.
                is_strong = is_strong and profile.sampled < profile.rows and found - expected < math.log(2.4)
            if abs(found - self._level[index]) <= limit:
                # It is only unusual for its season, of which few deliveries are known.
                is_strong = False
            usual = (float(expected - limit), float(expected + limit))
            yield Finding(key[0], sentence(key, expected, found), bool(is_strong), course, usual)

    def _without_gross(self, errors: np.ndarray) -> np.ndarray:
        """Leave out the errors of bad deliveries that nobody noticed, or the limits would let the same in again."""
        # A mean has no scale of its own on which an error is gross: any rain is far more than none.
        gross = np.where([statistic == "mean" for _, statistic in self._keys], np.inf, _GROSS * self._least)
        gross[self._rows] = math.log(_GROSS_ROWS)
        return np.where(errors > np.maximum(gross, _GROSS * quantile(errors, 0.75)), np.nan, errors)

    def _row(self, found: dict[Key, Measure]) -> np.ndarray:
        """Return the values, the least changes, the deviations and the counts, each in the order of the keys."""
        unknown = Measure(np.nan, np.nan, np.nan, np.nan)
        each = (found.get(key, unknown) for key in self._keys)
        return np.array([(one.value, one.least, one.deviation, one.count) for one in each]).T

    def _limits(self, counts: np.ndarray) -> np.ndarray:
        """Return the largest of the least change, the sampling errors and the past errors. NaN is no limit."""
        sampling = _SAMPLING_ERRORS * self._deviation / np.sqrt(np.maximum(counts, 1))
        limits = np.maximum(np.maximum(self._least, sampling), self._by_past)
        # A mean that has always been zero has no scale. The share of zeros tells when that ends.
        return np.where(limits > 0, limits, np.nan)


def _followed(measured: Sequence[Mapping[Key, Measure]]) -> list[Key]:
    """Return the statistics to follow. A mean that suits its column only now and then would be judged by chance."""
    counts = Counter(key for found in measured for key in found)
    steady = (key for key, count in counts.items() if key[1] != "mean" or count >= 0.9 * counts[key[0], "zeros"])
    return sorted(steady, key=str)


def _is_strong(key: Key, expected: float, found: float, score: float) -> bool:
    """Return whether a change is one that real data all but never makes from one delivery to the next."""
    statistic, change = key[1], abs(found - expected)
    if statistic == "rows":
        return change >= math.log(_GROSS_ROWS) and score >= 1.5
    if statistic in ("size", "length"):
        return (change >= math.log(10) and score >= 1.5) or (change >= math.log(1.3) and score >= 4)
    if statistic == "nulls" and found < expected:
        return False
    if statistic == "repeats":
        return as_share(found) - as_share(expected) >= 0.3 and score >= 2
    return statistic in SHARES and statistic not in ("commonest", "zeros") and change >= 1.2 and score >= 2


def _seasons(moments: Sequence[date]) -> list[Sequence[Hashable]]:
    """Return the seasons that the deliveries may have: of the week, of the day and, for months, of the year."""
    if all(not isinstance(moment, datetime) and moment.day == 1 for moment in moments):
        return [[moment.month for moment in moments]]
    weekdays, hours = [moment.weekday() for moment in moments], [getattr(moment, "hour", 0) for moment in moments]
    if len(set(hours)) == 1:
        return [weekdays]
    at_weekend = [weekday >= 5 for weekday in weekdays]
    return [weekdays, hours, list(zip(at_weekend, hours, strict=True)), list(zip(weekdays, hours, strict=True))]


def _precedents(moments: Sequence[date]) -> Iterator[list[int]]:
    """Yield pairs of earlier deliveries. If both erred as the next one does, that is no finding.

    They are the last two, after a lasting change, and those at the same end of the last two months.
    """
    last = len(moments) - 1
    yield [last - 2, last - 1]
    if isinstance(moments[-1], datetime):
        return
    for place in (lambda day: day.day, _days_left):
        alike = [row for row in range(last) if place(moments[row]) == place(moments[-1])]
        if len(alike) >= 2:
            yield alike[-2:]


def _days_left(day: date) -> int:
    return ((day.replace(day=28) + timedelta(4)).replace(day=1) - day).days
