"""The slices that should be there by now.

An SLA says when a period is due. Without one, a period is missing only if a later one has come, if it is asked for, or
if the product is made from others that have it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property

from dataraft_core.api.due import periods_of, recent_periods
from dataraft_core.api.state.inputs import Inputs
from dataraft_core.api.state.problem import Finding, date_options
from dataraft_core.api.state.survey import Look
from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.definition.period import Period
from dataraft_core.definition.sla import SLA
from dataraft_core.definition.slice import WHOLE, Slice
from dataraft_core.display.text import clock
from dataraft_core.lake.timeline import Timeline, slice_of

RECENT_PERIODS = 7
_DUE = "due"


@dataclass
class Missing:
    look: Look
    inputs: Inputs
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
            if reason == _DUE:
                reason = self._overdue(parts)
            yield look.finding("missing", parts, reason, look.run_command(parts))
        yield from self._at_later_ports({*absent, *self.told})

    def _absent(self) -> list[Slice]:
        """Return the expected slices that its first port lacks, whether they are due or not."""
        product, timeline = self.look.product, self.look.timeline
        days: Sequence[date | None] = [None]
        if timeline and product.period:
            days = [day for day in self.asked or self._periods(timeline, product.period) if product.period.expects(day)]
        elif self.look.hosted.needs_date:
            return self._undelivered()
        elif not (timeline and (timeline.current or self.inputs)):
            return []
        assert timeline
        absent = {*timeline.absent(product.period, product.each, days), *self.inputs.new_values(timeline, days)}
        return sorted(absent, key=lambda part: (str(part.period), str(part.value)))

    def _undelivered(self) -> list[Slice]:
        """Return the recent or the named dates that have not come, where no lake's partitions tell."""
        plan, values = self.look.plan, self.look.hosted.values()
        days = filter(periods_of(plan.product).expects, self.asked or self._recent())
        runs = [run for day in days for run in values.expected(day)]
        delivered = {run for run in runs if self._arrivals.was_delivered(plan.first_port, run)}
        if not (self.asked or plan.keeps_each_date):
            # To deliver an earlier date now would put old rows in the place of new ones.
            runs = [run for run in runs if not any(other.value == run.value and other > run for other in delivered)]
        return [run for run in runs if run not in delivered]

    def _periods(self, timeline: Timeline, period: Period) -> list[date]:
        """Return the periods from its first to the last that is there or due, and those that its inputs have."""
        known = [slice_of(part).period for part in (*timeline.parts[:1], *timeline.parts[-1:])]
        bounds = [day for day in (*known, *(part.period for part in self.told)) if day]
        bounds = [day for day in bounds if day <= period.at(self.now)] or self._recent()[:1]
        if self._slas:
            due = max(sla.latest_due(self.now, period) for sla in self._slas)
            bounds += [day for day in (period.start, min(due, period.end or due)) if day and day <= due]
        own = set(period.each(min(bounds), max(bounds))) if bounds else set()
        return sorted(own.union(self.inputs.periods(timeline, period, min(bounds, default=None))))

    def _why(self, part: Slice) -> str | None:
        """Return why an absent slice is a problem, `_DUE` if its deadline has passed, or None if it is none yet."""
        day = part.period
        if day and self._slas_of(part):
            return _DUE if self._deadline(part) else None
        is_over = day is None or day < periods_of(self.look.product).at(self.now)
        if not self.inputs:
            return "it has not been delivered." if is_over or day in self.asked else None
        if not (lacking := self.inputs.lacking(part)):
            if self.inputs.is_partial and not is_over:
                return None
            return "it has not been made, though its inputs are there."
        if self.asked:
            is_expected = is_over and day is not None and not self.inputs.has_shorter_periods
        else:
            is_expected = day is not None and day < (self._last_period or day)
        return f"it waits for {' and '.join(lacking)}. That comes first." if is_expected else None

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
        for port in look.plan.later_ports:
            if not port.sla:
                continue
            days = self.asked or [port.sla.latest_due(self.now, look.product.dated_by)]
            runs = (run for day in days for run in look.hosted.values().expected(day) if run not in absent)
            verdicts = ((run, self._arrivals.standing(port, run, self.now)) for run in runs)
            lacking = [run for run, verdict in verdicts if verdict.status == "missing"]
            if lacking := [run for run in lacking if self._arrivals.was_delivered(look.plan.first_port, run)]:
                command = look.run_command(lacking)
                if look.plan.follows_log:
                    dates = date_options((run.period for run in lacking), look.product.dated_by)
                    command = ["sync", look.run_as, "--port", port.name, *dates]
                reason = f"the port {port.name} was never sent it."
                yield look.finding("missing", lacking, reason, command, port=port.name)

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
    def _arrivals(self) -> Arrivals:
        plan = self.look.plan
        return Arrivals(plan, self.look.shared.log(plan) if plan.follows_log else None)
