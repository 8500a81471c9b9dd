"""When a period is due, and whether it was delivered in time."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field

from dataraft_core.definition.calendar import Calendar
from dataraft_core.definition.dates import Duration, Weekdays, Zone, as_instant, first_instant
from dataraft_core.definition.frozen import Definition, definition
from dataraft_core.definition.period import Period, period_named_by, plain_days
from dataraft_core.errors import DefinitionError

_Days = Annotated[int, Field(ge=0, le=366)]


def now() -> datetime:
    """The one clock that runs and SLAs read."""
    return datetime.now(UTC)


def _clock_time(value: Any) -> str:
    text = str(value)
    if text.count(":") == 2:
        text = text.removesuffix(":00")
    try:
        return datetime.strptime(text, "%H:%M").strftime("%H:%M")
    except ValueError:
        raise DefinitionError(f"{value!r} is not a time of day. Write it like '08:00'.") from None


@definition
class SLA(Definition):
    """When each period is due: at `available_by` on a day after its last, or `within` a time of its end.

    Attributes:
        available_by: A local time of day, such as `08:00`.
        timezone: The zone of that clock, such as `Europe/Berlin`.
        days_after: How many days after the period's last day the deadline falls.
        weekdays: The business dates that count, as names or as 0 (Monday) to 6. By default all do.
        working_days_after: The same as `days_after`, in working days.
        within: In place of all of those, how long after the period's end it is due, such as `90 minutes`.
        calendar: The working days. The default is that of the product's periods, else Monday to Friday. Nothing is due
            for its closed days, unless it only counts `working_days_after` for a product that has periods of its own.

    Raises:
        DefinitionError: There is no such time, zone or weekday, or two ways to count are mixed.
    """

    available_by: Annotated[str, BeforeValidator(_clock_time)] | None = None
    timezone: Zone = "UTC"
    days_after: _Days = 0
    weekdays: Weekdays | None = None
    _: KW_ONLY
    working_days_after: _Days | None = None
    within: Duration | None = None
    calendar: Calendar | None = None

    def problems(self) -> Iterator[str]:
        if self.within is None:
            if self.available_by is None:
                yield "An SLA needs available_by, such as '08:00', or within."
            if self.days_after and self.working_days_after is not None:
                yield "An SLA takes days_after or working_days_after, not both."
        elif self.available_by or self.days_after or self.working_days_after is not None:
            yield "within counts from the period's end, so it takes no available_by, days_after or working_days_after."
        elif not timedelta(0) <= self.within <= timedelta(days=366):
            yield "within must be from 0 to 366 days."

    def covers(self, business_date: date, period: Period | None = None) -> bool:
        """Tell whether data is due for a business date.

        Args:
            business_date: The start of the period that the data is about.
            period: The product's periods. By default, days.
        """
        own = period or plain_days(self.timezone)
        if not own.is_open(business_date):
            return False
        if self.weekdays and own.days(business_date)[0].weekday() not in self.weekdays:
            return False
        if self.calendar and (period is None or self.working_days_after is None):
            return own.replace(calendar=self.calendar).is_open(business_date)
        return True

    def deadline(self, business_date: date, period: Period | None = None) -> datetime:
        """Work out when the data of a business date is due.

        Args:
            business_date: The start of the period that the data is about.
            period: The product's periods. By default, days.

        Returns:
            An instant in UTC. For `available_by`, the first at which the local clock has reached that time, even on a
            day that skips it.
        """
        period = period or plain_days(self.timezone)
        if self.within is not None:
            return period.instants(business_date)[1] + self.within
        last_day = period.days(business_date)[1]
        if self.working_days_after is None:
            due = last_day + timedelta(self.days_after)
        else:
            due = (self.calendar or period.calendar or Calendar()).working_days_after(last_day, self.working_days_after)
        return first_instant(due, time.fromisoformat(str(self.available_by)), self.timezone)

    def latest_due(self, by: datetime, period: Period | None = None) -> date:
        """Return the latest period whose deadline is no later than an instant, whether data is due for it or not."""
        period = period or plain_days(self.timezone)
        # A deadline may come before the period's end, and by a clock in another zone.
        start = period.at(by + timedelta(days=2))
        while self.deadline(start, period) > by:
            start = period.before(start)
        return start

    def due_that_day(self, at: datetime, period: Period | None = None) -> date:
        """Return the latest period that is due by the end of an instant's local day."""
        tomorrow = at.astimezone(ZoneInfo(self.timezone)).date() + timedelta(days=1)
        return self.latest_due(first_instant(tomorrow, time(), self.timezone) - timedelta(seconds=1), period)


@dataclass(frozen=True)
class SlaVerdict:
    """A business date's standing.

    Attributes:
        status: `met` or `late` once it is published, and `pending` or `missing` until then. `not_due` is for a closed
            day, or a weekday that the SLA leaves out.
        business_date: The start of the period that the data is about.
        deadline: When it is due, in UTC.
        delivered_at: When it was first published, if it was.
        partition: The value that it is about, if the product has an `Each`.
    """

    status: Literal["met", "late", "pending", "missing", "not_due"]
    business_date: date
    deadline: datetime
    delivered_at: datetime | None = None
    partition: str | None = None

    @property
    def gravity(self) -> int:
        """A number that is greater for a worse standing."""
        return ("not_due", "met", "pending", "late", "missing").index(self.status)


@dataclass(frozen=True)
class Terms:
    """What an SLA asks of one business date. They are stored with its first delivery, and then never change."""

    deadline: datetime
    is_due: bool

    @classmethod
    def of(cls, sla: SLA, business_date: date, period: Period | None) -> "Terms":
        return cls(sla.deadline(business_date, period), sla.covers(business_date, period))

    @classmethod
    def restore(cls, described: Mapping[str, Any]) -> "Terms":
        return cls(datetime.fromisoformat(described["deadline"]), described["is_due"])

    def describe(self) -> dict[str, Any]:
        return {"deadline": self.deadline.isoformat(), "is_due": self.is_due}

    def judge(self, day: date, delivered: datetime | None, at: datetime | None = None) -> SlaVerdict:
        """Return the standing at an instant, by default now. A later delivery does not count."""
        if delivered and at and delivered > at:
            delivered = None
        if not self.is_due:
            return SlaVerdict("not_due", day, self.deadline, delivered)
        if delivered and delivered <= self.deadline:
            return SlaVerdict("met", day, self.deadline, delivered)
        if delivered:
            return SlaVerdict("late", day, self.deadline, delivered)
        if (at or now()) < self.deadline:
            return SlaVerdict("pending", day, self.deadline)
        return SlaVerdict("missing", day, self.deadline)


def check_sla(
    sla: SLA,
    business_date: date | str,
    delivered_at: datetime | str | None = None,
    at: datetime | str | None = None,
    *,
    period: Period | None = None,
) -> SlaVerdict:
    """Judge one business date against an SLA.

    Args:
        sla: The SLA.
        business_date: A date, or text such as `2026-05-04`, `2026-05`, `2026-W19` or `2026-05-04T13:00Z`.
        delivered_at: When it was first published, if it was. An instant needs a time zone.
        at: The instant to judge at, by default now. A delivery after a given `at` does not count.
        period: The product's periods. By default, the kind that `business_date` spells.

    Returns:
        The date's standing and its deadline.

    Raises:
        DefinitionError: An argument is not an SLA, a date or an instant with a time zone.
    """
    if not isinstance(sla, SLA):
        raise DefinitionError(f"check_sla takes an SLA, such as SLA('08:00'), not a {type(sla).__name__}.")
    if period is None:
        period = period_named_by(business_date, sla.timezone).replace(calendar=sla.calendar)
    day = period.named(business_date)
    return Terms.of(sla, day, period).judge(day, as_instant(delivered_at), as_instant(at))
