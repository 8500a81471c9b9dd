"""When a business date is due, and whether it was delivered in time."""

import zoneinfo
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from dataraft_core.definition.frozen import Definition, definition
from dataraft_core.errors import DefinitionError, choices

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def as_date(value: Any) -> date:
    """A business date from a date, from ISO text, or from a midnight with no zone, as pandas gives dates."""
    try:
        return date.fromisoformat(str(value).removesuffix(" 00:00:00"))
    except ValueError:
        raise DefinitionError(f"{value!r} is not a date. Write it like 2026-05-04.") from None


def now() -> datetime:
    """The one clock that runs and SLAs read."""
    return datetime.now(UTC)


def _zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise DefinitionError(f"There is no time zone {name!r}. Use a name like 'America/New_York'.") from None
    return name


def _clock_time(value: Any) -> str:
    text = str(value)
    if text.count(":") == 2:
        text = text.removesuffix(":00")
    try:
        return datetime.strptime(text, "%H:%M").strftime("%H:%M")
    except ValueError:
        raise DefinitionError(f"{value!r} is not a time of day. Write it like '08:00'.") from None


def _weekday(value: Any) -> int:
    for number, name in enumerate(WEEKDAYS):
        if str(value).lower() in (str(number), name, name[:3]):
            return number
    raise DefinitionError(f"{value!r} is not a weekday. Use 0 (Monday) to 6, or: {choices(WEEKDAYS)}.")


Date = Annotated[date, BeforeValidator(as_date)]
Zone = Annotated[str, AfterValidator(_zone)]


@definition
class SLA(Definition):
    """Data is due at `available_by`, `days_after` days after each business date that falls on one of `weekdays`.

    Attributes:
        available_by: A local time of day, such as `08:00`.
        timezone: The zone of that clock, such as `Europe/Berlin`.
        days_after: How many days after the business date the deadline falls.
        weekdays: The business dates that count, as names or as 0 (Monday) to 6. By default all do.

    Raises:
        DefinitionError: There is no such time, zone or weekday.
    """

    available_by: Annotated[str, BeforeValidator(_clock_time)]
    timezone: Zone = "UTC"
    days_after: Annotated[int, Field(ge=0, le=366)] = 0
    weekdays: Annotated[tuple[Annotated[int, BeforeValidator(_weekday)], ...], Field(min_length=1)] | None = None

    def covers(self, business_date: date) -> bool:
        """Tell whether data is due for a business date.

        Args:
            business_date: The date that the data is about.

        Returns:
            Whether it falls on one of `weekdays`.
        """
        return self.weekdays is None or business_date.weekday() in self.weekdays

    def deadline(self, business_date: date) -> datetime:
        """Work out when the data of a business date is due.

        Args:
            business_date: The date that the data is about.

        Returns:
            The first instant, in UTC, at which the local clock has reached `available_by`, even on a day that skips
            that time.
        """
        zone = zoneinfo.ZoneInfo(self.timezone)
        due = datetime.combine(business_date + timedelta(self.days_after), time.fromisoformat(self.available_by))
        early, late = sorted(due.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        instants = [early + timedelta(minutes=n) for n in range((late - early) // timedelta(minutes=1) + 1)]
        return next(instant for instant in instants if instant.astimezone(zone).replace(tzinfo=None) >= due)


@dataclass(frozen=True)
class SlaVerdict:
    """A business date's standing.

    Attributes:
        status: `met` or `late` once it is published, and `pending` or `missing` until then. `not_due` is for a weekday
            that the SLA leaves out.
        business_date: The date that the data is about.
        deadline: When it is due, in UTC.
        delivered_at: When it was first published, if it was.
    """

    status: Literal["met", "late", "pending", "missing", "not_due"]
    business_date: date
    deadline: datetime
    delivered_at: datetime | None = None


def check_sla(
    sla: SLA, business_date: date | str, delivered_at: datetime | str | None = None, at: datetime | str | None = None
) -> SlaVerdict:
    """Judge one business date against an SLA.

    Args:
        sla: The SLA.
        business_date: A date, or its ISO text.
        delivered_at: When it was first published, if it was. An instant needs a time zone.
        at: The instant to judge at, by default now. A delivery after a given `at` does not count.

    Returns:
        The date's standing and its deadline.

    Raises:
        DefinitionError: An argument is not an SLA, a date or an instant with a time zone.
    """
    if not isinstance(sla, SLA):
        raise DefinitionError(f"check_sla takes an SLA, such as SLA('08:00'), not a {type(sla).__name__}.")
    day, delivered, seen = as_date(business_date), as_instant(delivered_at), as_instant(at)
    deadline = sla.deadline(day)
    if delivered and seen and delivered > seen:
        delivered = None
    if not sla.covers(day):
        return SlaVerdict("not_due", day, deadline, delivered)
    if delivered and delivered <= deadline:
        return SlaVerdict("met", day, deadline, delivered)
    if delivered:
        return SlaVerdict("late", day, deadline, delivered)
    if (seen or now()) < deadline:
        return SlaVerdict("pending", day, deadline)
    return SlaVerdict("missing", day, deadline)


def as_instant(value: datetime | str | None) -> datetime | None:
    if value is None:
        return None
    try:
        instant = datetime.fromisoformat(str(value))
        if instant.tzinfo:
            return instant.astimezone(UTC)
    except ValueError:
        pass
    raise DefinitionError(f"{value!r} is not an instant with a time zone. Write it like 2026-05-04T08:00:00Z.")
