"""The business dates of a period for which a daily product's release has no rows."""

from collections.abc import Iterator, Sequence
from datetime import date
from itertools import pairwise

from dataraft_core.definition.port import Daily
from dataraft_core.definition.release import Release
from dataraft_core.lake.release import LakeRelease

Span = tuple[date, date]
"""A first and a last date."""


def missing_spans(release: Release | None, period: Span | None) -> tuple[Span, ...]:
    """Return the period's missing dates. Only the release is asked, so a copy of the lake gives the same answer."""
    daily = release and release.provenance.get("partition_by")
    if not (period and isinstance(release, LakeRelease) and isinstance(daily, dict)):
        return ()
    dates = Daily(**daily)
    first = max(period[0], dates.start or date.min).toordinal()
    last = min(period[1], dates.end or date.max).toordinal()
    held = [day for day in map(date.toordinal, release.partitions()) if first <= day <= last]
    return tuple(
        (date.fromordinal(before + 1), date.fromordinal(after - 1))
        for before, after in pairwise([first - 1, *held, last + 1])
        if after - before > 1
    )


def has_holes(release: Release | None, period: Span | None, missing: Sequence[Span]) -> bool:
    """Whether rows were clearly due: the release has most of the period, and other dates of a missing one's weekday.

    So a period that only bounds a few deliveries has no holes, nor has a product that rests at weekends.
    """
    if not (missing and period and isinstance(release, LakeRelease)):
        return False
    held = release.partitions()
    if sum(period[0] <= day <= period[1] for day in held) <= count_days(missing):
        return False
    return not {day.weekday() for day in held}.isdisjoint(day.weekday() for day in each_day(missing))


def count_days(spans: Sequence[Span]) -> int:
    return sum((last - first).days + 1 for first, last in spans)


def each_day(spans: Sequence[Span]) -> Iterator[date]:
    for first, last in spans:
        yield from map(date.fromordinal, range(first.toordinal(), last.toordinal() + 1))
