"""The expected periods for which a release has no delivery."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta

from dataraft_core.definition.each import Each
from dataraft_core.definition.period import Period, plain_days
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.metrics.metric import Metric
from dataraft_core.metrics.selection import Selection

Span = tuple[date, date]
"""A first and a last business date."""


def missing_spans(release: Release | None, metric: Metric, selection: Selection) -> tuple[Span, ...]:
    """Return the runs of missing periods. Only the release is asked, so a copy of the lake gives the same answer."""
    if not (release and release.period and selection.span):
        return ()
    period = release.period
    if selection.at and period.unit == "day" and not release.record.each:
        # With no rows for its one date, there is no figure.
        return ()
    first, last = _periods_asked(period, metric, selection)
    lacking = {part.period for part in absent_values(release, metric, selection)}
    days = (part.period for part in release.record.division.slices(release.partitions()))
    held = sorted({day for day in days if day and first <= day <= last} - lacking)
    starts = [first, *map(period.after, held)]
    ends = [*map(period.before, held), last]
    spans = []
    for start, end in zip(starts, ends, strict=True):
        if expected := next(period.expected(start, end), None):
            while not period.is_open(end):
                end = period.before(end)
            spans.append((expected, end))
    return tuple(spans)


def absent_values(release: Release, metric: Metric, selection: Selection) -> list[Slice]:
    """Return the expected values that a release lacks, in those chosen periods for which it has any."""
    if not release.record.each:
        return []
    each, since, period = Each(**release.record.each), release.first_periods(), release.period
    held = set(release.record.division.slices(release.partitions()))
    days: Sequence[date | None] = [None]
    if period:
        first, last = _periods_asked(period, metric, selection)
        starts = {part.period for part in held if part.period and first <= part.period <= last}
        days = sorted(filter(period.expects, starts))
    chosen, absent = selection.where.get(each.column), []
    for day in days:
        values = each.expected(since, day or release.published_at.date(), period)
        absent += [Slice(day, value) for value in values if chosen is None or value in chosen]
    return [part for part in absent if part not in held]


def _periods_asked(period: Period, metric: Metric, selection: Selection) -> Span:
    """Return the first and the last period that a measurement is about."""
    first, last = periods_touched(period, selection.span or (date.min, date.max), str(metric.timezone))
    return max(first, period.start or first), min(last, period.end or last)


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
