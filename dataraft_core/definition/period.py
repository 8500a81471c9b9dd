"""Periods: the hours, days, weeks, months, quarters or years for each of which a product gets one delivery.

A period is a half-open interval, and is named by its start. That is its business date: a `date` or, for an hour, a
`datetime` in UTC.
"""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, ClassVar
from zoneinfo import ZoneInfo

import pyarrow as pa
from pydantic import Field

from dataraft_core.definition.calendar import Calendar
from dataraft_core.definition.dates import WEEKDAYS, Weekday, Zone, as_hour, as_span, first_instant, names_an_hour
from dataraft_core.definition.frozen import Definition, Text, definition
from dataraft_core.errors import DefinitionError, choices

_YEARS_BACK, _YEARS_AHEAD = 30, 2
"""How far around today the holidays of an endless calendar are written out, unless `start` and `end` say."""
_DAY, _HOUR = timedelta(days=1), timedelta(hours=1)
_LONGEST_CLOSURE = timedelta(days=400)


@definition
class Period(Definition):
    """One partition for each period.

    Args:
        column: A column of dates or timestamps, in which every row must fall inside its run's period.
        start: The first period, or a date in it. Dagster needs one.
        end: The last period, or a date in it.
        timezone: Where days begin and end.
        calendar: A period with no working day has no delivery, and is never missing. Any rows of it come with the next.

    Raises:
        DefinitionError: An argument is wrong.
    """

    column: Text
    start: Any = None
    end: Any = None
    timezone: Zone = "UTC"
    _: KW_ONLY
    calendar: Calendar | None = None

    unit: ClassVar[str]
    _example: ClassVar[str]

    def __post_init__(self) -> None:
        if type(self) is Period:
            raise DefinitionError("Use Hourly, Daily, Weekly, Monthly, Quarterly or Yearly.")
        if self.start is not None:
            vars(self)["start"] = self.span(self.start)[0]
        if self.end is not None:
            vars(self)["end"] = self.span(self.end)[1]
        super().__post_init__()

    def problems(self) -> Iterator[str]:
        if self.start and self.end and self.start > self.end:
            yield f"start {self.label(self.start)} is after end {self.label(self.end)}."

    def rank(self) -> int:
        """Return a number that is greater for a longer kind of period."""
        return list(KINDS).index(self.unit)

    @property
    def kind(self) -> str:
        """What one period is, such as `day` or `week from Sunday`. Periods of one kind have the same names."""
        return self.unit

    def containing(self, day: date) -> date:
        """Return the period in which a day begins."""
        raise NotImplementedError

    def after(self, start: date) -> date:
        """Return the next period, whether it is expected or not."""
        raise NotImplementedError

    def before(self, start: date) -> date:
        """Return the previous period, whether it is expected or not."""
        return self.containing(start - _DAY)

    def at(self, moment: datetime) -> date:
        """Return the period in which an instant lies."""
        return self.containing(moment.astimezone(ZoneInfo(self.timezone)).date())

    def days(self, start: date) -> tuple[date, date]:
        """Return a period's first and last day."""
        return start, self.after(start) - _DAY

    def instants(self, start: date) -> tuple[datetime, datetime]:
        """Return when a period begins and when it is over, in UTC."""
        return first_instant(start, time(), self.timezone), first_instant(self.after(start), time(), self.timezone)

    def bounds(self, start: date, arrow: pa.DataType) -> tuple[date, date]:
        """Return a period's start, and that of the next, as values of a column of this type."""
        if not pa.types.is_timestamp(arrow):
            return start, self.after(start)
        if arrow.tz:
            return self.instants(start)
        return _without_zone(start), _without_zone(self.after(start))

    def spans(self, starts: Iterable[date], arrow: pa.DataType) -> list[tuple[date, date]]:
        """Return the `bounds` of each unbroken stretch of some periods."""
        spans: list[tuple[date, date]] = []
        for start in sorted(starts):
            first, end = self.bounds(start, arrow)
            if spans and spans[-1][1] == first:
                first = spans.pop()[0]
            spans.append((first, end))
        return spans

    def fits(self, arrow: pa.DataType) -> bool:
        """Return whether a column of this type tells each row's period."""
        return arrow == pa.date32() or pa.types.is_timestamp(arrow)

    @property
    def column_types(self) -> str:
        """The types that `fits` accepts, for a message."""
        return "timestamp or date"

    def is_one_value(self, arrow: pa.DataType) -> bool:
        """Return whether all rows of a period hold the same value in a column of this type."""
        return False

    def label(self, start: date) -> str:
        """Return a period's name for people, which `named` reads back."""
        return start.isoformat()

    def named(self, value: Any) -> date:
        """Return the period that a business date names. Raises `DefinitionError` unless it is exactly one."""
        first, last = as_span(value)
        if first != self.containing(first) or last not in (first, self.days(first)[1]):
            raise DefinitionError(
                f"{str(value)!r} does not name one {self.unit}, or its first day. Write it like {self._example}."
            )
        return first

    def span(self, value: Any) -> tuple[date, date]:
        """Return the first and the last period that a month, a week, a date or an hour touches."""
        if names_an_hour(value):
            return self.at(as_hour(value)), self.at(as_hour(value))
        first, last = as_span(value)
        return self.containing(first), self.containing(last)

    def is_open(self, start: date) -> bool:
        """Return whether a period has a working day."""
        if not self.calendar:
            return True
        first, last = self.days(start)
        return any(self.calendar.is_open(first + timedelta(days)) for days in range((last - first).days + 1))

    def expects(self, start: date) -> bool:
        """Return whether a period is expected: it lies between `start` and `end`, and has a working day."""
        return (self.start or start) <= start <= (self.end or start) and self.is_open(start)

    def each(self, first: date, last: date) -> Iterator[date]:
        """Yield the periods from one to another, both included, whether they are expected or not."""
        while first < last:
            yield first
            first = self.after(first)
        if first == last:
            yield last

    def expected(self, first: date, last: date) -> Iterator[date]:
        """Yield the expected periods from one to another, both included."""
        return filter(self.is_open, self.each(max(first, self.start or first), min(last, self.end or last)))

    def back(self, start: date, count: int) -> date:
        """Return the open period that lies so many before another, or else the first of all."""
        for _ in range(count):
            earlier = self.before(self.after_last_open(start))
            if self.start and earlier < self.start:
                break
            start = earlier
        return start

    def after_last_open(self, start: date) -> date:
        """Return the first of the closed periods that lead up to one, or else that one."""
        first = start
        while self.calendar and first != self.start and start - first < _LONGEST_CLOSURE:
            if self.is_open(self.before(first)):
                break
            first = self.before(first)
        return first

    @property
    def restated(self) -> int:
        """How many periods before its own a delivery has too."""
        return 0

    def window(self, start: date, restates: bool = True) -> list[date]:
        """Return the periods whose rows a delivery may have: its own, restated ones, and closed ones before it."""
        first = self.after_last_open(start)
        if restates and self.restated:
            first = min(first, max(start - timedelta(days=self.restated), self.start or date.min))
        return list(self.each(first, start))

    def overlapping(self, other: "Period", start: date) -> tuple[date, date]:
        """Return the first and the last of these periods that overlap one of another kind.

        Days, weeks and months meet by their dates, whatever their time zones.
        """
        if "hour" in (self.unit, other.unit):
            begins, ends = other.instants(start)
            return self.at(begins), self.at(ends - timedelta(microseconds=1))
        first, last = other.days(start)
        return self.containing(first), self.containing(last)

    @property
    def years(self) -> range:
        """The years whose holidays are written out for a release and for Dagster."""
        this_year = datetime.now(UTC).year
        first = self.start.year if self.start else this_year - _YEARS_BACK
        last = max(first, this_year) + _YEARS_AHEAD
        if self.end:
            last = min(last, self.end.year)
        return range(min(first, last), last + 1)

    def describe(self) -> dict[str, Any]:
        """Return JSON-ready data from which `period_of` makes the same periods again."""
        described: dict[str, Any] = {
            "column": self.column,
            "start": self.start and self.start.isoformat(),
            "end": self.end and self.end.isoformat(),
            "timezone": self.timezone,
        }
        if self.unit != "day":
            described["every"] = self.unit
        if self.calendar:
            described["calendar"] = self._described_calendar
        return described

    @functools.cached_property
    def _described_calendar(self) -> dict[str, Any] | None:
        return self.calendar.describe(self.years) if self.calendar else None


@definition
class Hourly(Period):
    """One partition for each hour, named by its start in UTC. It takes the arguments of `Period`.

    `timezone` says when an hour begins, to which day it belongs, and what `%H` means in a path.
    """

    unit = "hour"

    @functools.cached_property
    def minute(self) -> int:
        """The minute, in UTC, at which each hour begins."""
        return datetime(2026, 1, 1, tzinfo=ZoneInfo(self.timezone)).astimezone(UTC).minute

    @property
    def kind(self) -> str:
        return f"hour from :{self.minute} in UTC" if self.minute else "hour"

    def containing(self, day: date) -> date:
        return self.at(first_instant(day, time(), self.timezone))

    def after(self, start: date) -> date:
        return start + _HOUR

    def before(self, start: date) -> date:
        return start - _HOUR

    def at(self, moment: datetime) -> date:
        shifted = moment.astimezone(UTC) - timedelta(minutes=self.minute)
        return shifted.replace(minute=self.minute, second=0, microsecond=0)

    def days(self, start: date) -> tuple[date, date]:
        day = self.instants(start)[0].astimezone(ZoneInfo(self.timezone)).date()
        return day, day

    def instants(self, start: date) -> tuple[datetime, datetime]:
        assert isinstance(start, datetime)
        return start, start + _HOUR

    def fits(self, arrow: pa.DataType) -> bool:
        """A local time with no zone would not do, since an hour of it comes twice when the clock goes back."""
        return pa.types.is_timestamp(arrow) and (arrow.tz is not None or self.timezone == "UTC")

    @property
    def column_types(self) -> str:
        return "timestamp" if self.timezone == "UTC" else "timestamptz"

    def label(self, start: date) -> str:
        return f"{start:%Y-%m-%dT%H:%M}Z"

    def named(self, value: Any) -> date:
        hour = as_hour(value)
        if hour.minute != self.minute:
            example = datetime(2026, 5, 4, 13, tzinfo=ZoneInfo(self.timezone)).isoformat(timespec="minutes")
            raise DefinitionError(
                f"{value!r} is not the start of an hour in {self.timezone}. "
                f"Write it like {example.replace('+00:00', 'Z')}."
            )
        return hour

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"minute": self.minute} if self.minute else {})

    def span(self, value: Any) -> tuple[date, date]:
        if names_an_hour(value) or isinstance(value, datetime):
            return self.named(value), self.named(value)
        first, last = as_span(value)
        ends = first_instant(last + _DAY, time(), self.timezone)
        return self.containing(first), self.at(ends - timedelta(microseconds=1))


@definition
class Daily(Period):
    """One partition for each date. It takes the arguments of `Period`.

    Args:
        covers: How many days each delivery restates, up to its business date. It replaces all of them, but for those
            that a later business date has covered.
    """

    _: KW_ONLY
    covers: Annotated[int, Field(ge=1, le=366, strict=True)] = 1

    unit, _example = "day", "2026-05-04"

    @property
    def restated(self) -> int:
        return self.covers - 1

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"covers": self.covers} if self.restated else {})

    def containing(self, day: date) -> date:
        return day

    def after(self, start: date) -> date:
        return start + _DAY

    def days(self, start: date) -> tuple[date, date]:
        return start, start

    def is_one_value(self, arrow: pa.DataType) -> bool:
        return not pa.types.is_timestamp(arrow)


@definition
class Weekly(Period):
    """One partition for each week, named by its first day. It takes the arguments of `Period`.

    Args:
        starts_on: A weekday. A week that starts on Monday can also be named as `2026-W19`.
    """

    _: KW_ONLY
    starts_on: Weekday = 0

    unit, _example = "week", "its first day or, if that is a Monday, 2026-W19"

    @property
    def kind(self) -> str:
        return f"week from {WEEKDAYS[self.starts_on].title()}" if self.starts_on else "week"

    def containing(self, day: date) -> date:
        return day - timedelta(days=(day.weekday() - self.starts_on) % 7)

    def after(self, start: date) -> date:
        return start + timedelta(weeks=1)

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"starts_on": WEEKDAYS[self.starts_on]} if self.starts_on else {})


@definition
class Monthly(Period):
    """One partition for each month, named by its first day or as `2026-05`. It takes the arguments of `Period`."""

    unit, _example = "month", "2026-05"

    def containing(self, day: date) -> date:
        return day.replace(day=1)

    def after(self, start: date) -> date:
        return _months_on(start, 1)

    def label(self, start: date) -> str:
        return start.isoformat()[:7]


@definition
class Quarterly(Period):
    """One partition for each quarter, named by its first day or as `2026-Q2`. It takes the arguments of `Period`."""

    unit, _example = "quarter", "2026-Q2"

    def containing(self, day: date) -> date:
        return _months_on(day, -((day.month - 1) % 3))

    def after(self, start: date) -> date:
        return _months_on(start, 3)

    def label(self, start: date) -> str:
        return f"{start.year}-Q{(start.month + 2) // 3}"


@definition
class Yearly(Period):
    """One partition for each year, named by its first day. It takes the arguments of `Period`.

    Args:
        starts_in: The number of its first month. A year that starts in January can also be named as `2026`.
    """

    _: KW_ONLY
    starts_in: Annotated[int, Field(ge=1, le=12, strict=True)] = 1

    unit, _example = "year", "its first day or, if that is in January, 2026"

    @property
    def kind(self) -> str:
        return f"year from month {self.starts_in}" if self.starts_in > 1 else "year"

    def containing(self, day: date) -> date:
        return _months_on(day, -((day.month - self.starts_in) % 12))

    def after(self, start: date) -> date:
        return _months_on(start, 12)

    def label(self, start: date) -> str:
        return start.isoformat() if self.starts_in > 1 else str(start.year)

    def describe(self) -> dict[str, Any]:
        return super().describe() | ({"starts_in": self.starts_in} if self.starts_in > 1 else {})


KINDS: Mapping[str, type[Period]] = {kind.unit: kind for kind in (Hourly, Daily, Weekly, Monthly, Quarterly, Yearly)}


def period_of(described: Mapping[str, Any]) -> Period:
    """Make periods from what `describe` gave, or a project file holds."""
    options = dict(described)
    unit = options.pop("every", "day")
    if unit not in KINDS:
        raise DefinitionError(f"every must be one of: {choices(KINDS)}.")
    options.pop("minute", None)
    if isinstance(options.get("calendar"), Mapping):
        options["calendar"] = Calendar(**options["calendar"])
    return KINDS[unit](**options)


def stored_period(described: Mapping[str, Any]) -> Period:
    """Make the periods of a stored record. Before format 3, hours began with those of UTC in every zone."""
    is_whole_hour = described.get("every") == "hour" and "minute" not in described
    if is_whole_hour and Hourly("hour", timezone=described["timezone"]).minute:
        described = {**described, "timezone": "UTC"}
    return period_of(described)


def partitioning(described: Mapping[str, Any] | str | None) -> tuple[str | None, str]:
    """Return the column and the kind of period of a stored `partition_by`. A plain column is like days."""
    if isinstance(described, Mapping):
        return described["column"], stored_period(described).kind
    return described, "day"


def plain_days(timezone: str = "UTC") -> Period:
    """Return the periods of a product that has none of its own: each business date is a day."""
    return Daily("day", timezone=timezone)


def period_named_by(value: Any, timezone: str = "UTC") -> Period:
    """Return the kind of period that a business date's spelling shows."""
    if names_an_hour(value):
        return Hourly("hour", timezone=timezone)
    first, last = as_span(value)
    if first == last:
        return plain_days(timezone)
    kinds = (kind(kind.unit, timezone=timezone) for kind in (Weekly, Monthly, Quarterly, Yearly))
    return next(period for period in kinds if period.days(first)[1] == last)


def _months_on(day: date, months: int) -> date:
    """Return the first day of the month that lies so many after that of a day."""
    years, month = divmod(day.month - 1 + months, 12)
    return date(day.year + years, month + 1, 1)


def _without_zone(start: date) -> datetime:
    if isinstance(start, datetime):
        return start.replace(tzinfo=None)
    return datetime.combine(start, time())
