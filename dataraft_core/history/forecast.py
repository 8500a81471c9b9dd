"""What each statistic should be next, and how far such forecasts have been off.

A table of values has a row for each delivery, in order, and a column for each statistic. NaN is an unknown value.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

_LEVEL_SPAN, _SEASON_SPAN, _RECENT_SPAN = 14, 5, 3
_FIRST_JUDGED = 3
"""The forecasts from fewer deliveries than this say little about later ones."""
_BETTER = 0.8
"""A less plain forecast is taken only where it has erred a fifth less."""
FEWEST_ERRORS = 5
_PAST_ERRORS = 2
"""A limit is at least so many times the 95th percentile of the past errors."""
_DOUBT = 12
"""That percentile is unsure while the errors are few, so it counts for `1 + _DOUBT / errors` as much."""


def forecast(values: np.ndarray, seasons: Sequence[Sequence[Hashable]]) -> np.ndarray:
    """Return each delivery's forecast from those before it, and in one more row that of the next.

    Args:
        values: The earlier deliveries.
        seasons: For each kind of season, such as the weekday, that of each delivery and of the next.
    """
    values = np.vstack([values, np.full(values.shape[1], np.nan)])
    best = _median_before(values, _LEVEL_SPAN)
    best[:_FIRST_JUDGED] = np.nan
    level, least = best, quantile(np.abs(values - best), 0.9)
    for other in _other_forecasts(values, level, seasons):
        error = quantile(np.abs(values - other)[_FIRST_JUDGED:], 0.9)
        is_tried = np.isfinite(values - other).sum(axis=0) >= _SEASON_SPAN
        is_better = is_tried & np.isfinite(other[-1]) & (error < _BETTER * least)
        best, least = np.where(is_better, other, best), np.where(is_better, error, least)
    return np.where(np.isnan(level), np.nan, best)


def limit_by_past(errors: np.ndarray) -> np.ndarray:
    """Return, for each column of errors, the size that the past has all but never reached. NaN if too few are known."""
    known = np.isfinite(errors).sum(axis=0)
    limits = _PAST_ERRORS * quantile(errors, 0.95) * (1 + _DOUBT / np.maximum(known, 1))
    return np.where(known < FEWEST_ERRORS, np.nan, limits)


def quantile(values: np.ndarray, share: float) -> np.ndarray:
    """Return a quantile of the known values along the first axis. numpy's own is slow where some are NaN."""
    ordered, last = np.sort(values, axis=0), np.isfinite(values).sum(axis=0, keepdims=True) - 1
    place = np.maximum(last, 0) * share
    below, above = (np.take_along_axis(ordered, rounded(place).astype(int), 0) for rounded in (np.floor, np.ceil))
    return (below + (above - below) * (place % 1))[0]


def _other_forecasts(
    values: np.ndarray, level: np.ndarray, seasons: Sequence[Sequence[Hashable]]
) -> Iterator[np.ndarray]:
    """Yield the level with growth, the latest deliveries with their trend, and each season without growth and with."""
    yield level + _median_before(values - level, _LEVEL_SPAN)
    step = _median_before(np.diff(values, axis=0, prepend=np.nan), _LEVEL_SPAN)
    yield _median_before(values, _RECENT_SPAN) + 2 * step
    for slots in seasons:
        groups: dict[Hashable, list[int]] = {}
        for row, slot in enumerate(slots):
            groups.setdefault(slot, []).append(row)
        if len(groups) == 1 or len(groups[slots[-1]]) == 1:
            continue
        seasonal = np.empty_like(values)
        for rows in groups.values():
            seasonal[rows] = _median_before(values[rows], _SEASON_SPAN)
        yield seasonal
        yield seasonal + _median_before(values - seasonal, _SEASON_SPAN)


def _median_before(values: np.ndarray, span: int) -> np.ndarray:
    """Return, for each row, the median of the known values in so many rows before it."""
    padded = np.vstack([np.full((span, values.shape[1]), np.nan), values])
    return quantile(np.stack([padded[start : start + len(values)] for start in range(span)]), 0.5)
