"""From what `--date` says to a product's business dates."""

import itertools
from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING

import dataraft_core as dr
from dataraft_core.errors import DefinitionError, refuse

if TYPE_CHECKING:
    from dataraft_core.definition.period import Period

LONGEST_RANGE = 10_000


def span_of(text: str, period: "Period | None" = None) -> tuple[date, date]:
    """Return the first and the last period, by default day, that a date, a week, a month or a range touches."""
    from dataraft_core.definition.dates import as_span

    ends = list(map(period.span if period else as_span, text.split("..", 1)))
    first, last = ends[0][0], ends[-1][1]
    if first > last:
        raise DefinitionError(f"The range {text} ends before it starts.")
    return first, last


def days_of(written: Sequence[str] | None, subject: "dr.Product | dr.Bundle", any_date: bool = False) -> list[date]:
    """Return the business dates that `--date` names, each once and in order. A range leaves out the closed ones.

    Unless `any_date`, one that is not the product's is refused, so that a range does not stop half-way for that.
    """
    from dataraft_core.api.hosted_bundle import dating_product
    from dataraft_core.api.planning import plan_for
    from dataraft_core.definition.period import plain_days
    from dataraft_core.plan.validation import run_problems

    if not written:
        return []
    plan, days = plan_for(dating_product(subject)), set[date]()
    period = plan.product.dated_by or plain_days()
    for text in written:
        first, last = span_of(text, period)
        if first == last and ".." not in text:
            days.add(plan.business_date(text))
        elif found := [day for day in periods_in(text, period) if period.is_open(day)]:
            if ".." not in text and not any_date:
                # A week or a month may reach beyond the product's dates. The ends of a range were chosen, and may not.
                found = list(filter(period.expects, found)) or found
            days.update(found)
        else:
            days.add(first)
    if not any_date:
        refuse(problem for day in sorted({min(days), max(days)}) for problem in run_problems(plan, day))
    return sorted(days)


def days_ending_in(written: Sequence[str], period: "Period") -> list[date]:
    """Return the expected periods that end within what `--date` names."""
    from dataraft_core.definition.period import period_named_by

    days = set[date]()
    for text in written:
        last_named = text.split("..")[-1]
        named = period_named_by(last_named, period.timezone)
        ends = named.instants(named.named(last_named))[1]
        days.update(day for day in periods_in(text, period) if period.expects(day) and period.instants(day)[1] <= ends)
    return sorted(days)


def periods_in(text: str, period: "Period") -> list[date]:
    found = list(itertools.islice(period.each(*span_of(text, period)), LONGEST_RANGE + 1))
    if len(found) > LONGEST_RANGE:
        raise DefinitionError(f"The range {text} is longer than the limit of {LONGEST_RANGE:,} {period.unit}s.")
    return found
