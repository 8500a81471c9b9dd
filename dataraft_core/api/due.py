"""Which of a product's business dates are meant at a given moment."""

from datetime import date, datetime, timedelta

from dataraft_core.definition.period import Period, plain_days
from dataraft_core.definition.product import Product
from dataraft_core.definition.sla import SLA
from dataraft_core.plan.graph import graph


def slas_of(product: Product) -> list[SLA]:
    return [output.sla for output in product.outputs.values() if output.sla]


def periods_of(product: Product) -> Period:
    """Return what the product's business dates name or, if nothing says, the days of its first SLA's time zone."""
    return product.dated_by or plain_days(next((sla.timezone for sla in slas_of(product)), "UTC"))


def recent_periods(product: Product, count: int, at: datetime) -> list[date]:
    """Return up to so many periods, expected or not, that end with the one of a moment."""
    period = periods_of(product)
    current = period.at(at)
    days = [min(current, period.end or current)]
    while len(days) < count and days[0] != period.start:
        days.insert(0, period.before(days[0]))
    return days


def comes_early(product: Product) -> bool:
    """Return whether a period's data is expected before the period is over. With no SLA at all, only a day's is."""
    unit, setters = periods_of(product).unit, _pace_setters(product)
    if not setters or unit == "hour":
        return unit == "day"
    return all(any(map(_is_on_last_day, slas_of(setter))) for setter in setters)


def due_now(product: Product, at: datetime) -> list[date]:
    """Return the expected periods whose deadline falls on that day. With no such deadlines, the one being delivered."""
    period = periods_of(product)
    last = _latest_due(product, at)
    if last is None:
        return list(filter(period.expects, [_being_delivered(product, at)]))
    first = period.after(_latest_due(product, at - timedelta(days=1)) or last)
    return list(period.expected(first, last))


def due_date(product: Product, at: datetime) -> date:
    """Return the one period that a run is for when it names none. Closed ones are passed over."""
    period = periods_of(product)
    if due := due_now(product, at):
        return due[-1]
    day = _latest_due(product, at) if period.unit == "day" else None
    day = day or _being_delivered(product, at)
    while not period.is_open(day) and day.year >= period.years.start:
        day = period.before(day)
    return day


def _latest_due(product: Product, at: datetime) -> date | None:
    """Return the latest period that is due by the end of the day, or None if deadlines do not go by days."""
    period, found = periods_of(product), []
    for setter in _pace_setters(product):
        if period.unit != "hour" and (slas := [sla for sla in slas_of(setter) if sla.within is None]):
            found.append(max(sla.due_that_day(at, setter.dated_by) for sla in slas))
    return min(*found, period.at(at)) if found else None


def _being_delivered(product: Product, at: datetime) -> date:
    period = periods_of(product)
    if period.unit == "day" and comes_early(product):
        return period.at(at)
    return period.before(period.at(at))


def _is_on_last_day(sla: SLA) -> bool:
    return sla.within is None and not sla.days_after and not sla.working_days_after


def _pace_setters(product: Product) -> list[Product]:
    """Return the product if it has an SLA, else its nearest inputs with the same kind of period that have one."""
    unit = periods_of(product).unit

    def inputs(member: Product) -> list[Product]:
        parts = [] if slas_of(member) else member.inputs.values()
        return [part for part in parts if isinstance(part, Product) and part.dated_by and part.dated_by.unit == unit]

    return list(filter(slas_of, graph(product, needs=inputs).values()))
