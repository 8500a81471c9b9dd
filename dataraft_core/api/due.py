"""Which of a product's business dates is meant at a given moment."""

from datetime import date, datetime

from dataraft_core.definition.period import Period, plain_days
from dataraft_core.definition.product import Product
from dataraft_core.definition.sla import SLA
from dataraft_core.plan.graph import graph


def slas_of(product: Product) -> list[SLA]:
    return [output.sla for output in product.outputs.values() if output.sla]


def periods_of(product: Product) -> Period:
    """Return the product's periods or, if it has none, the days of its first SLA's time zone."""
    return product.period or plain_days(next((sla.timezone for sla in slas_of(product)), "UTC"))


def comes_early(product: Product) -> bool:
    """Return whether a period's data is expected before the period is over.

    With no SLA, that of its inputs decides, so that they can share a job. With none at all, only a day's comes early.
    """
    unit, slas = periods_of(product).unit, slas_of(product)
    if not slas:
        members = graph(product, needs=_deciding_inputs).values()
        return unit == "day" and all(comes_early(member) for member in members if slas_of(member))
    if unit == "hour":
        return False
    return any(sla.within is None and not sla.days_after and not sla.working_days_after for sla in slas)


def _deciding_inputs(product: Product) -> list[Product]:
    """Return the inputs with periods of a product that has no SLA of its own."""
    if slas_of(product):
        return []
    return [part for part in product.inputs.values() if isinstance(part, Product) and part.period]


def due_date(product: Product, at: datetime) -> date:
    """Return the period that a run is for when it names none.

    For days that is the latest which is due that day. For other periods it is the latest that is over, unless the
    current one is due that day. Closed ones are passed over.
    """
    period = periods_of(product)
    current = period.at(at)
    due = [sla.due_that_day(at, product.period) for sla in slas_of(product) if sla.within is None]
    if period.unit == "day" and due:
        day = max(due)
    elif comes_early(product) and (not due or max(due) >= current):
        day = current
    else:
        day = period.before(current)
    day = min(day, current)
    while not period.is_open(day) and day.year >= period.years.start:
        day = period.before(day)
    return day
