"""Which slices of another product a run reads, and which of those it waits for."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from dataraft_core.definition.dates import file_name
from dataraft_core.definition.each import Each
from dataraft_core.definition.input import Input
from dataraft_core.definition.period import Period
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.release import Release, unpublished
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.partitions import only_between
from dataraft_core.errors import NoReleaseError


def runs_first(upstream: Product, consumer: Product) -> bool:
    """Return whether one run of an input gives what its consumer needs. Any other is read as it is published."""
    if consumer.dated_by and upstream.dated_by and consumer.dated_by.kind != upstream.dated_by.kind:
        return False
    if upstream.each and not shares_values(upstream.each, consumer.each):
        return False
    readings = (each for each in consumer.readings.values() if each.product.id == upstream.id)
    return not any(each.partial or each.as_of for each in readings)


def shares_values(upstream: Each | None, consumer: Each | None) -> bool:
    """Return whether a consumer's run gets only its own value of an input."""
    return upstream is not None and consumer is not None and upstream.column == consumer.column


@dataclass(frozen=True)
class Held:
    """What an input has published."""

    product: str
    period: Period | None
    each: Each | None
    holds: Callable[[Any], bool]
    first_periods: Callable[[], Mapping[str, date | None]] = dict
    last_period: date | None = None

    @classmethod
    def of(cls, release: Release, upstream: Product | None) -> "Held":
        """The product's definition, if it is known, says which values are expected now."""
        each = Each(**release.record.each) if release.record.each else None
        if each and upstream and upstream.each:
            each = upstream.each
        last = release.record.last_period
        last_period = release.period.named(last) if last and release.period else None
        return cls(release.product, release.period, each, release.holds, release.first_periods, last_period)


@dataclass(frozen=True)
class Reading:
    """How a run reads a product or a release."""

    by_date: bool = False
    """Of one with periods, only those that overlap the run's own are read."""
    options: Input | None = None
    """None for a bare release, and for what a reference points to."""
    is_pinned: bool = False
    """The release that it is given is the one to read, whatever the run's date."""

    @property
    def lookback(self) -> int:
        return self.options.lookback if self.options else 0

    @property
    def is_partial(self) -> bool:
        return self.options is not None and self.options.partial

    def release_for(self, current: Release, context: Context) -> Release:
        """Return the release that a run reads, given the current one."""
        if self.is_pinned or not (self.options and context.period and context.business_date):
            return current
        if not self.options.as_of:
            return current.of_date(context.business_date)
        return current.as_of(context.period.instants(context.business_date)[1]).unless_withdrawn()

    def chosen(self, held: Held, context: Context) -> tuple[list[Any] | None, list[Slice]]:
        """Return the partitions that a run reads, or None for all, and the expected slices that are absent.

        Raises:
            NoReleaseError: One is absent and the input is not partial, or there is none at all.
        """
        is_by_date = bool(self.by_date and held.period and context.period and context.business_date)
        value = context.partition if self.options and shares_values(held.each, context.each) else None
        if not is_by_date and not (held.each and self.options):
            return None, []
        periods = dict(self._periods(held, context) if is_by_date else [(self._date_of_whole(held, context), True)])
        wanted = dict(self._slices(held, periods, value, context))
        found = [part for part in wanted if held.holds(part.partition)]
        gaps = sorted({part for part, is_needed in wanted.items() if is_needed} - set(found))
        if gaps and not (self.is_partial and (found or not is_by_date)):
            raise unpublished(held.product, gaps, held.period)
        if is_by_date and held.each and not found:
            raise unpublished(held.product, [Slice(day, value) for day in periods], held.period)
        if is_by_date:
            return [part.partition for part in found], gaps
        if value is None:
            return None, gaps
        own = Slice(value=value) if held.period else value
        if not held.holds(own):
            raise NoReleaseError(f"{held.product} has not published {value}.")
        return [own], gaps

    def scope(self, held: Held, context: Context) -> list[str | None]:
        """Return the first and the last period, and the value, that a run reads whether they have come or not."""
        value = context.partition if self.options and shares_values(held.each, context.each) else None
        if not (self.by_date and held.period and context.period and context.business_date):
            return [None, None, value]
        starts = [file_name(start) for start, _ in self._periods(held, context) if start]
        return [starts[0], starts[-1], value]

    def inside(self, rows: Delivery, own: Period | None, context: Context) -> Delivery:
        """Leave out the rows of an hour, a week and so on that reach beyond a consumer's periods of another kind."""
        consumer, day = context.period, context.business_date
        if not (self.by_date and own and consumer and day) or own.kind == consumer.kind or own.rank() > consumer.rank():
            return rows
        if own.unit in ("day", "month"):
            return rows
        first = self._first(own, consumer, day)
        if own.unit == "hour":
            return only_between(rows, own.column, (consumer.instants(first)[0], consumer.instants(day)[1]))
        local, arrow = consumer.replace(timezone=own.timezone), rows.schema.field(own.column).type
        return only_between(rows, own.column, (local.bounds(first, arrow)[0], local.bounds(day, arrow)[1]))

    def _first(self, own: Period, consumer: Period, day: date) -> date:
        """Return the first of the consumer's periods whose rows a run gets."""
        first = consumer.back(day, self.lookback)
        return first if own.rank() > consumer.rank() else consumer.window(first)[0]

    def _periods(self, held: Held, context: Context) -> Iterator[tuple[date | None, bool]]:
        """Yield each of the input's periods that overlaps the run's, and whether the run waits for it."""
        own, consumer, day = held.period, context.period, context.business_date
        assert own and consumer and day
        first = own.overlapping(consumer, self._first(own, consumer, day))[0]
        for start in own.each(first, own.overlapping(consumer, day)[1]):
            is_closed = own.rank() <= consumer.rank() and not consumer.is_open(consumer.overlapping(own, start)[0])
            yield start, (own.kind == consumer.kind and start == day) or (own.expects(start) and not is_closed)

    def _date_of_whole(self, held: Held, context: Context) -> date | None:
        """Return the period for whose values a reader of the whole table waits: the run's, or else the latest."""
        if held.period and context.business_date:
            start = held.period.span(context.business_date)[0]
            if held.period.expects(start):
                return start
        return held.last_period

    def _slices(
        self, held: Held, periods: Mapping[Any, bool], value: str | None, context: Context
    ) -> Iterator[tuple[Slice, bool]]:
        """Yield each slice that the run may read, and whether it waits for it."""
        if not held.each:
            yield from ((Slice(start), is_needed) for start, is_needed in periods.items())
            return
        since = held.first_periods()
        values: Sequence[str] = [value] if value else sorted({*since, *(held.each.values or ())})
        for start, is_needed in periods.items():
            expected = set(held.each.expected(since, start or context.business_date, held.period))
            yield from ((Slice(start, each), is_needed and each in expected) for each in values)


AS_IT_IS = Reading()


def with_closed_periods(release: Release, run: Slice) -> list[Any]:
    """Return a slice's partition, after those of the closed periods whose rows came with it."""
    found = []
    for start in release.period.window(run.period, restates=False)[:-1] if release.period and run.period else ():
        name = Slice(start, run.value).partition
        if (origin := release.origin(name)) and origin.record.business_date != start:
            found.append(name)
    return [*found, run.partition]
