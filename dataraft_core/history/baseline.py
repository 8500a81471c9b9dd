"""The earlier deliveries of a product, ready to judge the next."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta

from dataraft_core.definition.product import Product
from dataraft_core.history.exact import Habits
from dataraft_core.history.finding import Finding
from dataraft_core.history.limits import Limits
from dataraft_core.history.profile import Delivered, Past, Profile

_SPANS = {"hour": 504, "day": 91, "week": 78, "month": 48, "quarter": 40, "year": 30, "pull": 168}
_HOLIDAY_REACH = 2


def span_of(product: Product) -> int:
    """Return how many earlier deliveries count: enough for three weeks of hours, or a quarter of days."""
    if product.changes:
        return _SPANS["pull"]
    return _SPANS[product.dated_by.unit if product.dated_by else "day"]


def trusted(deliveries: Sequence[Delivered], span: int) -> list[Delivered]:
    """Return those that make the history: from the last new normal on, and without the others that were waived."""
    start = max((number for number, each in enumerate(deliveries) if each.is_new_normal), default=0)
    return [each for each in deliveries[start:] if each.is_new_normal or not each.is_waived][-span:]


class Baseline:
    def __init__(self, product: Product, ignore: Collection[str], past: Sequence[Past], moment: date) -> None:
        self._product, self._constant = product, _constant_columns(past)
        self._ignored = {*ignore, *(name for name in self._constant if _is_label(past, name))}
        if column := product.each.column if product.each else product.value_column:
            self._ignored.add(column)
        if product.changes:
            self._ignored.update(product.changes.order)
        past = [replace(each, profile=self._without_ignored(each.profile)) for each in past]
        near_holiday = [_is_near_holiday(product, day) for day in (*(each.moment for each in past), moment)]
        # With no business date, the same rows may be only the same run again.
        is_dated = bool(product.dated_by) or not isinstance(moment, datetime)
        self._habits, self._limits = Habits(past, moment, is_dated), Limits(past, moment, near_holiday)

    def findings(self, profile: Profile) -> list[Finding]:
        """Return the gravest finding for each column, and those about the whole delivery. Strong ones come first."""
        profile = self._without_ignored(profile)
        found = [*self._habits.findings(profile), *self._limits.findings(profile)]
        if self._product.changes:
            # After an outage one pull has all that was missed, and to block it would only make the next one larger.
            found = [replace(each, is_strong=each.is_strong and each.column is not None) for each in found]
        # One constant in place of another may be a label that has moved on, such as the quarter.
        moved_on = [name for name in self._constant if name in profile.columns and profile.columns[name].is_constant]
        found = [replace(each, is_strong=each.is_strong and each.column not in moved_on) for each in found]
        gravest: dict[str, Finding] = {}
        for finding in sorted(found, key=lambda finding: not finding.is_strong):
            gravest.setdefault(finding.column or finding.sentence, finding)
        return list(gravest.values())

    def _without_ignored(self, profile: Profile) -> Profile:
        columns = {name: column for name, column in profile.columns.items() if name not in self._ignored}
        return replace(profile, columns=columns)


def _constant_columns(past: Sequence[Past]) -> list[str]:
    """Return the columns that mostly have one value in all rows of a delivery."""
    found = []
    for name in past[-1].profile.columns:
        columns = [each.profile.columns[name] for each in past if name in each.profile.columns]
        columns = [column for column in columns if column.filled > 1]
        if columns and sum(column.is_constant for column in columns) >= 0.7 * len(columns):
            found.append(name)
    return found


def _is_label(past: Sequence[Past], name: str) -> bool:
    """Return whether a constant column only says which delivery it is, such as its month or its batch."""
    columns = [each.profile.columns[name] for each in past if name in each.profile.columns]
    values = {tuple(column.categories or ()) for column in columns if column.is_constant}
    return len(values) > 2 or all(_names_its_date(each, name) for each in past[-3:])


def _names_its_date(past: Past, name: str) -> bool:
    column, day = past.profile.columns.get(name), past.moment
    parts = (day.year, day.month, (day.month + 2) // 3, day.year * 100 + day.month, f"{day:%Y-%m}", f"{day:%B}")
    return bool(column and column.categories and column.categories.keys() & set(map(str, parts)))


def _is_near_holiday(product: Product, moment: date) -> bool:
    """Return whether a calendar of the product or of an SLA has a holiday close by. Most months have one."""
    period = product.dated_by
    if period and period.unit in ("month", "quarter", "year"):
        return False
    calendars = [
        period and period.calendar,
        *(output.sla and output.sla.calendar for output in product.outputs.values()),
    ]
    first, last = period.days(moment) if period else [date(moment.year, moment.month, moment.day)] * 2
    days = [first + timedelta(offset) for offset in range(-_HOLIDAY_REACH, (last - first).days + _HOLIDAY_REACH + 1)]
    return any(calendar.is_holiday(day) for calendar in calendars if calendar for day in days)
