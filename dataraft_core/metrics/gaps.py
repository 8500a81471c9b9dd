"""The expected periods for which a release has no delivery."""

from collections.abc import Iterable, Iterator
from datetime import date, timedelta

from dataraft_core.definition.period import Period, plain_days
from dataraft_core.definition.release import Release
from dataraft_core.metrics.metric import Metric
from dataraft_core.metrics.selection import Selection

Span = tuple[date, date]
"""A first and a last business date."""


def missing_spans(release: Release | None, metric: Metric, selection: Selection) -> tuple[Span, ...]:
    """Return the runs of missing periods. Only the release is asked, so a copy of the lake gives the same answer."""
    if not (release and release.period and selection.span):
        return ()
    period = release.period
    if selection.at and period.unit == "day":
        # With no rows for its one date, there is no figure.
        return ()
    first, last = periods_touched(period, selection.span, str(metric.timezone))
    first, last = max(first, period.start or first), min(last, period.end or last)
    held = [day for day in release.partitions() if first <= day <= last]
    starts = [first, *map(period.after, held)]
    ends = [*map(period.before, held), last]
    spans = []
    for start, end in zip(starts, ends, strict=True):
        if expected := next(period.expected(start, end), None):
            while not period.is_open(end):
                end = period.before(end)
            spans.append((expected, end))
    return tuple(spans)


def periods_touched(period: Period, days: Span, timezone: str, margin: timedelta = timedelta(0)) -> Span:
    """Return the first and the last period that some days in a time zone touch, with a margin on each side."""
    if period.unit == "day" and not margin:
        return days
    # An open-ended range is often written with the least or the greatest date, around which nothing can be counted.
    first, last = max(days[0], date(1900, 1, 1)) - margin, min(days[1], date(9000, 1, 1)) + margin
    local = plain_days(timezone)
    return period.overlapping(local, first)[0], period.overlapping(local, last)[1]


def each_missing(period: Period, spans: Iterable[Span]) -> Iterator[date]:
    for first, last in spans:
        yield from period.expected(first, last)
