"""Reading dates, hours, durations, weekdays and time zones as users write them."""

import contextlib
import re
import zoneinfo
from calendar import monthrange
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from dataraft_core.errors import DefinitionError, choices

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_HOUR = re.compile(r"\d{4}-\d\d-\d\d[T -]\d\d.*")
_UNITS = {
    "seconds": ("s", "sec", "second", "seconds"),
    "minutes": ("m", "min", "minute", "minutes"),
    "hours": ("h", "hour", "hours"),
    "days": ("d", "day", "days"),
}


def as_date(value: Any) -> date:
    """Return a date from a date, from ISO text, or from a midnight with no zone, as pandas gives dates."""
    text = str(value).removesuffix(" 00:00:00")
    with contextlib.suppress(ValueError):
        # Python would take a whole week for its Monday.
        if not re.fullmatch(r"\d{4}-?W\d\d", text):
            return date.fromisoformat(text)
    raise DefinitionError(f"{value!r} is not a date. Write it like 2026-05-04.")


def as_hour(value: Any) -> datetime:
    """Return the start of an hour in UTC, which is also the zone of a value that has none.

    In some zones the hours begin at a quarter or a half of one in UTC.
    """
    with contextlib.suppress(ValueError):
        if _HOUR.fullmatch(str(value)):
            moment = datetime.fromisoformat(str(value))
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
            if moment == moment.replace(minute=moment.minute // 15 * 15, second=0, microsecond=0):
                return moment
    raise DefinitionError(f"{value!r} is not the start of an hour in UTC. Write it like 2026-05-04T13:00Z.")


def as_business_date(value: Any) -> date:
    """Return a stored business date: a date or, for an hour, a `datetime`."""
    return as_hour(value) if _HOUR.fullmatch(str(value)) else as_date(value)


def file_name(business_date: date) -> str:
    """Spell a business date for use in a name. `as_business_date` reads it back."""
    if isinstance(business_date, datetime):
        return business_date.strftime("%Y-%m-%dT%H%M" if business_date.minute else "%Y-%m-%dT%H")
    return business_date.isoformat()


def as_span(value: Any) -> tuple[date, date]:
    """Return the first and the last day of `2026`, `2026-Q2`, `2026-05`, `2026-W19` or one date."""
    with contextlib.suppress(ValueError):
        if re.fullmatch(r"\d{4}", str(value)):
            return date(int(value), 1, 1), date(int(value), 12, 31)
        if quarter := re.fullmatch(r"(\d{4})-?Q([1-4])", str(value)):
            year, last = int(quarter[1]), int(quarter[2]) * 3
            return date(year, last - 2, 1), date(year, last, monthrange(year, last)[1])
        if month := re.fullmatch(r"(\d{4})-(\d\d)", str(value)):
            year, number = int(month[1]), int(month[2])
            return date(year, number, 1), date(year, number, monthrange(year, number)[1])
        if re.fullmatch(r"\d{4}-?W\d\d", str(value)):
            monday = date.fromisoformat(str(value))
            return monday, monday + timedelta(days=6)
    day = as_date(value)
    return day, day


def names_an_hour(value: Any) -> bool:
    """Return whether a value has a time of day. A midnight with no zone is how pandas gives a date."""
    return _HOUR.fullmatch(str(value).removesuffix(" 00:00:00")) is not None


def as_instant(value: datetime | str | None) -> datetime | None:
    if value is None:
        return None
    with contextlib.suppress(ValueError):
        instant = datetime.fromisoformat(str(value))
        if instant.tzinfo:
            return instant.astimezone(UTC)
    raise DefinitionError(f"{value!r} is not an instant with a time zone. Write it like 2026-05-04T08:00:00Z.")


def first_instant(day: date, clock: time, zone: str) -> datetime:
    """Return when, in UTC, a zone's clock first reaches a time of a day, even if it skips that time or repeats it."""
    local, wanted = zoneinfo.ZoneInfo(zone), datetime.combine(day, clock)
    instant = min(wanted.replace(tzinfo=local, fold=fold).astimezone(UTC) for fold in (0, 1))
    while instant.astimezone(local).replace(tzinfo=None) < wanted:
        instant += timedelta(minutes=1)
    return instant


def _zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise DefinitionError(f"There is no time zone {name!r}. Use a name like 'America/New_York'.") from None
    return name


def _weekday(value: Any) -> int:
    for number, name in enumerate(WEEKDAYS):
        if str(value).lower() in (str(number), name, name[:3]):
            return number
    raise DefinitionError(f"{value!r} is not a weekday. Use 0 (Monday) to 6, or: {choices(WEEKDAYS)}.")


def as_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    if match := re.fullmatch(r"(\d{1,6}) *([a-z]+)", str(value)):
        for unit, spellings in _UNITS.items():
            if match[2] in spellings:
                return timedelta(**{unit: int(match[1])})
    raise DefinitionError(f"{value!r} is not a duration. Give a timedelta, or write it like '90 minutes' or '2 days'.")


Date = Annotated[date, BeforeValidator(as_date)]
Zone = Annotated[str, AfterValidator(_zone)]
Weekday = Annotated[int, BeforeValidator(_weekday)]
Weekdays = Annotated[tuple[Weekday, ...], Field(min_length=1)]
Duration = Annotated[timedelta, BeforeValidator(as_duration)]
