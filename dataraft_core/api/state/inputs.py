"""What the inputs of a derived product have, and so which of its slices could be made."""

from collections.abc import Collection, Iterator, Mapping
from datetime import date

from dataraft_core.api.state.survey import Look
from dataraft_core.definition.input import Input
from dataraft_core.definition.made_from import IN_MEMORY
from dataraft_core.definition.period import Period
from dataraft_core.definition.slice import Slice
from dataraft_core.errors import NoReleaseError
from dataraft_core.lake.timeline import Timeline, part_of, slice_of
from dataraft_core.plan.reading import Held, Reading, shares_values


class Inputs:
    """It is empty, and so false, unless the product is published by itself and reads only products in lakes."""

    def __init__(self, look: Look, known: Mapping[str, Timeline]) -> None:
        self._look, self._product = look, look.product
        self._tables = [] if runs_in_memory(look, known) else _tables_read(look, known)

    def __bool__(self) -> bool:
        return bool(self._tables)

    @property
    def is_partial(self) -> bool:
        return any(reading.partial for reading, _ in self._tables)

    @property
    def has_shorter_periods(self) -> bool:
        own, theirs = self._product.period, (reading.product.period for reading, _ in self._tables)
        return own is not None and any(period.rank() < own.rank() for period in theirs if period)

    def periods(self, timeline: Timeline, period: Period, first: date | None) -> Iterator[date]:
        """Yield the periods that an input has. Before the product's first, only those that came after it began."""
        began = min((summary.at for summary in timeline.summaries.values()), default=0)
        own = {text for text, _ in timeline.parts}
        for reading, upstream in self._tables:
            theirs = reading.product.period
            if not theirs or reading.is_lookup:
                continue
            for part in upstream.parts:
                if (theirs.kind == period.kind and part[0] in own) or not (start := slice_of(part).period):
                    continue
                is_later = upstream.summaries[upstream.first_origin(part).version].at > began
                days = period.each(*period.overlapping(theirs, start))
                yield from (day for day in days if is_later or (first and day > first))

    def new_values(self, timeline: Timeline, days: Collection[date | None]) -> Iterator[Slice]:
        """Yield the slices that the product lacks, and that an input with the same `Each` and periods has."""
        each = self._product.each
        if not (each and timeline.current):
            return
        wanted = {part_of(Slice(day))[0] for day in days}
        for reading, upstream in self._tables:
            kinds = {product.period and product.period.kind for product in (self._product, reading.product)}
            if shares_values(reading.product.each, each) and len(kinds) == 1:
                for part in upstream.parts:
                    if part[0] in wanted and not timeline.origin(part) and not each.problem_of(part[1]):
                        yield slice_of(part)

    def lacking(self, part: Slice) -> list[str]:
        """Return the ids of the inputs for which a slice's run would have to wait."""
        ids = (reading.product.id for reading, upstream in self._tables if not self._has(part, reading, upstream))
        return list(dict.fromkeys(ids))

    def _has(self, part: Slice, reading: Input, upstream: Timeline) -> bool:
        period = self._product.period
        if not upstream.current:
            return False
        try:
            Reading(period is not None, reading).chosen(_held(reading, upstream), self._look.plan.context(run=part))
        except NoReleaseError:
            return False
        if not (period and part.period):
            return True
        if reading.as_of:
            return upstream.summaries[min(upstream.summaries)].at <= period.instants(part.period)[1].timestamp() * 1000
        is_dated = upstream.summaries[upstream.current.version].kind == "dated" and not reading.is_lookup
        return not is_dated or part_of(part)[0] in upstream.last_of_date


def _tables_read(look: Look, known: Mapping[str, Timeline]) -> list[tuple[Input, Timeline]]:
    readings = list(look.product.readings.values())
    if len(readings) < len(look.product.inputs) or not all(each.product.id in known for each in readings):
        return []
    tables = [(each, known[each.product.id]) for each in readings]
    return tables if all(upstream.current or each.product.outputs for each, upstream in tables) else []


def runs_in_memory(look: Look, known: Mapping[str, Timeline]) -> bool:
    """Return whether a product has never been published, since its consumers run it for themselves."""
    if look.timeline and look.timeline.current:
        return False
    reads = (read for each in known.values() if each.current for read in each.reads(each.current.version))
    return any(read.product == look.id and read.release.startswith(IN_MEMORY) for read in reads)


def _held(reading: Input, timeline: Timeline) -> Held:
    product = reading.product

    def holds(name: object) -> bool:
        if not isinstance(name, Slice):
            name = Slice(name) if isinstance(name, date) and product.period else Slice(value=name)
        if name.period is None and product.period:
            return name.value in timeline.first_periods
        return timeline.origin(part_of(name)) is not None

    last = slice_of(timeline.parts[-1]).period if timeline.parts else None
    return Held(product.id, product.period, product.each, holds, lambda: timeline.first_periods, last)
