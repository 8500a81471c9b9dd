"""Which days are working days."""

import functools
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Set
from dataclasses import KW_ONLY
from datetime import date, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator

from dataraft_core.definition.dates import Weekdays, as_date
from dataraft_core.definition.frozen import Definition, Text, definition, one_or_many
from dataraft_core.errors import DefinitionError

_MONDAY_TO_FRIDAY = (0, 1, 2, 3, 4)
LONGEST_CLOSURE = 731
"""The search for the next working day gives up after so many days."""


def _dates(value: Any) -> frozenset[date]:
    return frozenset(map(as_date, one_or_many(sorted(value, key=str) if isinstance(value, Set) else value)))


def _holidays(value: Any) -> Any:
    """Read a list of dates once. Any other container is asked day by day, since it may be endless."""
    if isinstance(value, str) or not isinstance(value, Container):
        raise DefinitionError("It takes dates, as a list or as any container such as holidays.US().")
    is_lazy = isinstance(value, Mapping) and type(value) is not dict
    if isinstance(value, Iterable) and not is_lazy:
        return frozenset(map(as_date, value))
    return value


@definition
class Calendar(Definition):
    """The working days. All others are closed: they are no partitions, are never missing, and count for no deadline.

    Args:
        weekdays: The days of the week that are worked, as names or as 0 (Monday) to 6. By default those of the
            country or market, with the weekend days that it works in place of holidays, or else Monday to Friday.
        holidays: Further closed days: any container of dates.
        country: Closes the public holidays of a country of the `holidays` package, such as `DE`.
        subdivision: A state or province of that country, such as `BY`.
        market: Closes the holidays of a market of that package, such as `NYSE` or `ECB`.
        working_days: Dates that are worked, whatever else is said of them.

    Raises:
        DefinitionError: There is no such weekday, country, subdivision or market.
    """

    weekdays: Weekdays | None = None
    holidays: Annotated[Any, BeforeValidator(_holidays)] = frozenset()
    _: KW_ONLY
    country: Text | None = None
    subdivision: Text | None = None
    market: Text | None = None
    working_days: Annotated[frozenset[date], BeforeValidator(_dates)] = frozenset()

    def is_open(self, day: date) -> bool:
        """Return whether a date is a working day."""
        if day in self.working_days:
            return True
        if self.weekdays is None and self._weeks:
            return all(week.is_working_day(day) for week in self._weeks) and day not in self.holidays
        return day.weekday() in (self.weekdays or _MONDAY_TO_FRIDAY) and not self.is_holiday(day)

    def closed_weekdays(self, years: range) -> set[int]:
        """Return the days of the week that are never worked in some years."""
        return set(range(7)) - {day.weekday() for day in _days_in(years) if self.is_open(day)}

    def working_days_after(self, day: date, count: int) -> date:
        """Return the working day that comes `count` of them after a date. For 0, the first from that date on.

        Raises:
            DefinitionError: The calendar stays closed for years.
        """
        if count == 0 and self.is_open(day):
            return day
        for _ in range(max(count, 1)):
            later = (day + timedelta(days) for days in range(1, LONGEST_CLOSURE))
            found = next(filter(self.is_open, later), None)
            if found is None:
                raise DefinitionError(f"The calendar has no working day in the two years after {day}.")
            day = found
        return day

    def describe(self, years: range) -> dict[str, Any]:
        """Return the closed days as JSON-ready arguments. Of an endless container, only those of some years."""
        weekdays = self._usual_weekdays(years)
        holidays = {day for day in _days_in(years) if self.is_holiday(day)}
        worked = set(self.working_days)
        if self.weekdays is None and self._weeks:
            worked |= {day for day in _days_in(years) if day.weekday() not in weekdays and self.is_open(day)}
            holidays |= {day for day in _days_in(years) if day.weekday() in weekdays and not self.is_open(day)}
        if isinstance(self.holidays, frozenset):
            holidays |= self.holidays
        described: dict[str, Any] = {"weekdays": sorted(weekdays), "holidays": sorted(map(str, holidays))}
        if worked:
            described["working_days"] = sorted(map(str, worked))
        return described

    def problems(self) -> Iterator[str]:
        if self.subdivision and not self.country:
            yield "Calendar subdivision: it needs a country."
        try:
            self.is_holiday(date(2000, 1, 1))
        except NotImplementedError as error:
            yield f"Calendar: the holidays package says: {error}."

    def __repr__(self) -> str:
        named = (f"{name}={getattr(self, name)!r}" for name in ("weekdays", "country", "market") if getattr(self, name))
        return f"Calendar({', '.join(named)})"

    def is_holiday(self, day: date) -> bool:
        """Return whether a day is one of its holidays, whatever its weekday."""
        return any(day in closed for closed in self._closures)

    @functools.cached_property
    def _closures(self) -> list[Container[date]]:
        found = [self.holidays]
        if self.country or self.market:
            import holidays

            if self.country:
                found.append(holidays.country_holidays(self.country, subdiv=self.subdivision))
            if self.market:
                found.append(holidays.financial_holidays(self.market))
        return found

    @functools.cached_property
    def _weeks(self) -> list[Any]:
        """The calendars of the `holidays` package among its closures. Each knows its own weekend."""
        return [closed for closed in self._closures if hasattr(closed, "is_working_day")]

    def _usual_weekdays(self, years: range) -> set[int]:
        """Return the days of the week that are worked in most weeks of some years."""
        if self.weekdays is not None or not self._weeks:
            return set(self.weekdays or _MONDAY_TO_FRIDAY)
        counts = Counter(day.weekday() for day in _days_in(years) if self.is_open(day))
        return {weekday for weekday, count in counts.items() if count > 26 * len(years)}


def _days_in(years: range) -> Iterator[date]:
    return map(date.fromordinal, range(date(years.start, 1, 1).toordinal(), date(years.stop, 1, 1).toordinal()))
