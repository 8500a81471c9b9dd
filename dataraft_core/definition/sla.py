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
    try:
        return datetime.strptime(
            str(value).removesuffix(":00") if str(value).count(":") == 2 else value, "%H:%M"
        ).strftime("%H:%M")
    except (ValueError, TypeError):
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
    """Data is due at `available_by`, `days_after` days after each business date that falls on one of `weekdays`."""

    available_by: Annotated[str, BeforeValidator(_clock_time)]
    timezone: Zone = "UTC"
    days_after: Annotated[int, Field(ge=0, le=366)] = 0
    weekdays: Annotated[tuple[Annotated[int, BeforeValidator(_weekday)], ...], Field(min_length=1)] | None = None

    def covers(self, business_date: date) -> bool:
        return self.weekdays is None or business_date.weekday() in self.weekdays

    def deadline(self, business_date: date) -> datetime:
        """The first instant at which the local clock has reached `available_by`, even on a day that skips that time."""
        zone = zoneinfo.ZoneInfo(self.timezone)
        due = datetime.combine(business_date + timedelta(self.days_after), time.fromisoformat(self.available_by))
        early, late = sorted(due.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        instants = [early + timedelta(minutes=n) for n in range((late - early) // timedelta(minutes=1) + 1)]
        return next(instant for instant in instants if instant.astimezone(zone).replace(tzinfo=None) >= due)


@dataclass(frozen=True)
class SlaVerdict:
    """A business date's standing. `not_due` is for a weekday that the SLA leaves out."""

    status: Literal["met", "late", "pending", "missing", "not_due"]
    business_date: date
    deadline: datetime
    delivered_at: datetime | None = None


def check_sla(
    sla: SLA, business_date: date | str, delivered_at: datetime | str | None = None, at: datetime | str | None = None
) -> SlaVerdict:
    """The standing of `business_date` as seen at the instant `at`, by default now."""
    if not isinstance(sla, SLA):
        raise DefinitionError(f"check_sla takes an SLA, such as SLA('08:00'), not a {type(sla).__name__}.")
    day, delivered, seen = as_date(business_date), as_instant(delivered_at), as_instant(at)
    deadline = sla.deadline(day)
    if delivered and seen and delivered > seen:
        delivered = None
    if not sla.covers(day):
        return SlaVerdict("not_due", day, deadline, delivered)
    if delivered:
        return SlaVerdict("met" if delivered <= deadline else "late", day, deadline, delivered)
    return SlaVerdict("pending" if (seen or now()) < deadline else "missing", day, deadline)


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
