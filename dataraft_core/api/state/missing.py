"""The slices that should be there by now.

An SLA says when a period is due. Without one, a period is missing only if a later one has come, if it is asked for, or
if the product is made from others that have it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

from dataraft_core.api.due import periods_of, recent_periods
from dataraft_core.api.state.problem import Finding, date_options
from dataraft_core.api.state.survey import Look, Survey
from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.definition.input import Input
from dataraft_core.definition.made_from import IN_MEMORY
from dataraft_core.definition.period import Period
from dataraft_core.definition.sla import SLA
from dataraft_core.definition.slice import WHOLE, Slice
from dataraft_core.display.text import clock
from dataraft_core.errors import NoReleaseError
from dataraft_core.lake.timeline import Timeline, part_of, slice_of
from dataraft_core.plan.reading import Held, Reading, shares_values

RECENT_PERIODS = 7


@dataclass
class Missing:
    survey: Survey
    look: Look
    asked: Sequence[date]
    """The only business dates to judge, if any are named."""
    now: datetime
    told: Collection[Slice]
    """The slices that have another problem, which says more."""

    def findings(self) -> Iterator[Finding]:
        look, alike = self.look, dict[tuple[str, frozenset[str]], list[Slice]]()
        by_date: dict[tuple[str, date | None], list[Slice]] = {}
        absent = [part for part in self._absent() if part not in self.told]
        for part in absent:
            if reason := self._why(part):
                by_date.setdefault((reason, part.period), []).append(part)
        for (reason, _), parts in by_date.items():
            alike.setdefault((reason, frozenset(part.value for part in parts)), []).extend(parts)
        for (reason, _), parts in alike.items():
            if reason == "due":
                reason = self._overdue(parts)
            yield look.finding("missing", parts, reason, look.run_command(parts))
        yield from self._at_later_ports({*absent, *self.told})

    def _absent(self) -> list[Slice]:
        """Return the expected slices that its first port lacks, whether they are due or not."""
        product, timeline = self.look.product, self.look.timeline
        if timeline and product.period:
            days = list(filter(product.period.expects, self.asked or self._periods(timeline, product.period)))
            return sorted(
                {*timeline.absent(product.period, product.each, days), *self._new_values(timeline, days)}, key=str
            )
        days = [day for day in self.asked or self._recent() if self.look.hosted.needs_date]
        values, plan = self.look.hosted.values(), self.look.plan
        runs = [run for day in filter(periods_of(product).expects, days) for run in values.expected(day)]
        delivered = {run for run in runs if self._arrivals.was_delivered(plan.first_port, run)}
        if not (self.asked or plan.keeps_each_date):
            # To deliver an earlier date now would put old rows in the place of new ones.
            runs = [run for run in runs if not any(other.value == run.value and other > run for other in delivered)]
        runs = [run for run in runs if run not in delivered]
        if timeline and not self.look.hosted.needs_date and (timeline.current or self._inputs):
            return [*timeline.absent(None, product.each, [None]), *self._new_values(timeline, [None])]
        return runs

    def _periods(self, timeline: Timeline, period: Period) -> list[date]:
        """Return the periods from its first to the last that is there or due, and those that its inputs have."""
        known = [slice_of(part).period for part in (*timeline.parts[:1], *timeline.parts[-1:])]
        bounds = [day for day in (*known, *(part.period for part in self.told)) if day]
        bounds = [day for day in bounds if day <= period.at(self.now)] or self._recent()[:1]
        if self._slas:
            due = max(sla.latest_due(self.now, period) for sla in self._slas)
            bounds += [day for day in (period.start, min(due, period.end or due)) if day and day <= due]
        own = set(period.each(min(bounds), max(bounds))) if bounds else set()
        return sorted(own.union(self._periods_of_inputs(timeline, period, min(bounds, default=None))))

    def _periods_of_inputs(self, timeline: Timeline, period: Period, first: date | None) -> Iterator[date]:
        """Yield the periods that an input has. Before the product's first, only those that came after it began."""
        began = min((summary.at for summary in timeline.summaries.values()), default=0)
        own = {text for text, _ in timeline.parts}
        for reading, upstream in self._inputs:
            theirs = reading.product.period
            if not theirs or reading.is_lookup:
                continue
            for part in upstream.parts:
                if (theirs.kind == period.kind and part[0] in own) or not (start := slice_of(part).period):
                    continue
                is_later = upstream.summaries[upstream.first_origin(part).version].at > began
                days = period.each(*period.overlapping(theirs, start))
                yield from (day for day in days if is_later or (first and day > first))

    def _new_values(self, timeline: Timeline, days: Sequence[date | None]) -> Iterator[Slice]:
        """Yield the slices that it lacks, and that an input with the same `Each` and the same periods has."""
        product, wanted = self.look.product, {part_of(Slice(day))[0] for day in days}
        for reading, upstream in self._inputs:
            kinds = {each.period and each.period.kind for each in (product, reading.product)}
            if shares_values(reading.product.each, product.each) and len(kinds) == 1:
                absent = (part for part in upstream.parts if part[0] in wanted and not timeline.origin(part))
                yield from (
                    slice_of(part)
                    for part in absent
                    if timeline.current and product.each and not product.each.problem_of(part[1])
                )

    def _why(self, part: Slice) -> str | None:
        """Return why an absent slice is a problem, `due` if its deadline has passed, or None if it is none yet."""
        product, day = self.look.product, part.period
        if day and self._slas_of(part):
            return "due" if self._deadline(part) else None
        waits_for = self._lacking_inputs(part)
        is_over = day is None or day < periods_of(product).at(self.now)
        if self._inputs and not waits_for:
            is_partial = any(reading.partial for reading, _ in self._inputs)
            if (is_partial and not is_over) or self._runs_in_memory():
                return None
            return "it has not been made, though its inputs are there."
        if self._inputs:
            is_hole = day is not None and ((day in self.asked and is_over) or day < (self._last_period or day))
            is_longer = any(
                each.product.period and product.period and each.product.period.rank() < product.period.rank()
                for each, _ in self._inputs
            )
            if not is_hole or (is_longer and self.asked) or self._runs_in_memory():
                return None
            return f"it waits for {' and '.join(waits_for)}. That comes first."
        return "it has not been delivered." if is_over or day in self.asked else None

    def _overdue(self, parts: Sequence[Slice]) -> str:
        deadline, timezone = min(filter(None, map(self._deadline, parts)))
        which = "it was" if len({part.period for part in parts}) == 1 else "the first was"
        return f"{which} due at {clock(deadline, timezone)}."

    def _deadline(self, part: Slice) -> tuple[datetime, str] | None:
        """Return the first deadline that a slice has missed, with its time zone."""
        day, period = part.period, self.look.product.dated_by
        assert day
        deadlines = [
            (sla.deadline(day, period), sla.timezone) for sla in self._slas_of(part) if sla.covers(day, period)
        ]
        return min((each for each in deadlines if each[0] <= self.now), default=None)

    def _at_later_ports(self, absent: Collection[Slice]) -> Iterator[Finding]:
        """Yield the dates that a port has promised and is not owed, as when it was added later."""
        look = self.look
        for port in (port for port in look.plan.later_ports if port.sla):
            assert port.sla
            days = self.asked or [port.sla.latest_due(self.now, look.product.dated_by)]
            runs = (run for day in days for run in look.hosted.values().expected(day) if run not in absent)
            verdicts = ((run, self._arrivals.standing(port, run, self.now)) for run in runs)
            lacking = [run for run, verdict in verdicts if verdict.status == "missing"]
            if lacking := [run for run in lacking if self._arrivals.was_delivered(look.plan.first_port, run)]:
                dates = date_options((run.period for run in lacking), look.product.dated_by)
                command = (
                    ["sync", look.run_as, "--port", port.name, *dates]
                    if look.plan.follows_log
                    else look.run_command(lacking)
                )
                yield look.finding(
                    "missing", lacking, f"the port {port.name} was never sent it.", command, port=port.name
                )

    def _lacking_inputs(self, part: Slice) -> list[str]:
        context, lacking = self.look.plan.context(run=part), []
        for reading, upstream in self._inputs:
            try:
                Reading(self.look.product.period is not None, reading).chosen(_held(reading, upstream), context)
            except NoReleaseError:
                lacking.append(reading.product.id)
            else:
                lacking += [] if self._has_release_for(part, reading, upstream) else [reading.product.id]
        return list(dict.fromkeys(lacking))

    def _has_release_for(self, part: Slice, reading: Input, upstream: Timeline) -> bool:
        period = self.look.product.period
        if not (upstream.current and period and part.period):
            return upstream.current is not None
        if reading.as_of:
            return upstream.summaries[min(upstream.summaries)].at <= period.instants(part.period)[1].timestamp() * 1000
        is_dated = upstream.summaries[upstream.current.version].kind == "dated" and not reading.is_lookup
        return not is_dated or part_of(part)[0] in upstream.last_of_date

    def _runs_in_memory(self) -> bool:
        """Return whether it has never been published, since its consumers run it for themselves."""
        if self.look.timeline and self.look.timeline.current:
            return False
        consumers = (each for each in self.survey.lineage.known.values() if each.current)
        reads = (read for each in consumers if each.current for read in each.reads(each.current.version))
        return any(read.product == self.look.id and read.release.startswith(IN_MEMORY) for read in reads)

    def _recent(self) -> list[date]:
        return recent_periods(self.look.product, RECENT_PERIODS, self.now) if self._slas else []

    def _slas_of(self, part: Slice) -> list[SLA]:
        plan = self.look.plan
        return list(filter(None, (plan.sla_of(port, part.value) for port in plan.ports.values())))

    @cached_property
    def _slas(self) -> list[SLA]:
        each = self.look.product.each
        return [sla for value in (None, *(each.sla if each else ())) for sla in self._slas_of(Slice(value=value))]

    @cached_property
    def _last_period(self) -> date | None:
        timeline = self.look.timeline
        return (slice_of(timeline.parts[-1]) if timeline and timeline.parts else WHOLE).period

    @cached_property
    def _inputs(self) -> list[tuple[Input, Timeline]]:
        """The products that it reads, if it reads nothing else and all are in lakes."""
        product, known = self.look.product, self.survey.lineage.known
        readings = list(product.readings.values())
        if len(readings) < len(product.inputs) or not all(each.product.id in known for each in readings):
            return []
        found = [(each, known[each.product.id]) for each in readings]
        is_published = all(upstream.current or each.product.outputs for each, upstream in found)
        return found if is_published else []

    @cached_property
    def _arrivals(self) -> Arrivals:
        plan = self.look.plan
        return Arrivals(plan, self.look.shared.log(plan) if plan.follows_log else None)


def _held(reading: Input, timeline: Timeline) -> Held:
    product = reading.product

    def holds(name: object) -> bool:
        if not isinstance(name, Slice):
            name = Slice(name) if isinstance(name, date) and product.period else Slice(value=name)
        if name.period is None and product.period:
            return any(value == name.value for _, value in timeline.parts)
        return timeline.origin(part_of(name)) is not None

    last = slice_of(timeline.parts[-1]).period if timeline.parts else None
    return Held(product.id, product.period, product.each, holds, lambda: timeline.first_periods, last)
