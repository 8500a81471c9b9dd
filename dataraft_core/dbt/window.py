"""The stretch of time that one build is for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time

from dataraft_core.errors import DefinitionError


@dataclass(frozen=True)
class Window:
    """It has its start, and not its end. Times with no zone are local to whatever they are compared with."""

    start: datetime
    end: datetime

    @classmethod
    def of(cls, bounds: Sequence[date | str]) -> "Window":
        """Read a start and an end: dates, times, or ISO text of either."""
        try:
            start, end = (datetime.fromisoformat(str(bound)) for bound in bounds)
            if start < end:
                return cls(start, end)
        except (ValueError, TypeError):
            pass
        raise DefinitionError("A window is a start and a later end, such as ('2026-05-04', '2026-05-05') for one day.")

    @property
    def has_time(self) -> bool:
        return self.start < self.end

    def variables(self, names: Sequence[str]) -> dict[str, str]:
        """Return the bounds as dbt's variables. Midnights are written as dates."""
        bounds = (self.start, self.end)
        if all(bound.time() == time() for bound in bounds):
            return {name: bound.date().isoformat() for name, bound in zip(names, bounds, strict=True)}
        return {name: bound.isoformat(" ") for name, bound in zip(names, bounds, strict=True)}

    def arguments(self) -> list[str]:
        """Return the options that give it to microbatch models, whose time is UTC."""
        return [
            f"--event-time-start={_in_utc(self.start):%Y-%m-%d %H:%M:%S}",
            f"--event-time-end={_in_utc(self.end):%Y-%m-%d %H:%M:%S}",
        ]

    def covers(self, other: "Window") -> bool:
        if other.start.tzinfo:
            return _in_utc(self.start) <= other.start and other.end <= _in_utc(self.end)
        return self.start.replace(tzinfo=None) <= other.start and other.end <= self.end.replace(tzinfo=None)


NO_TIME = Window(datetime(1970, 1, 1), datetime(1970, 1, 1))


def joined(windows: Iterable[Window]) -> list[Window]:
    """Return the same stretches of time in order, with those that touch as one."""
    found: list[Window] = []
    for window in sorted(windows, key=lambda window: _in_utc(window.start)):
        if found and _in_utc(window.start) <= _in_utc(found[-1].end):
            found[-1] = hull([found[-1], window])
        else:
            found.append(window)
    return found


def hull(windows: Sequence[Window]) -> Window:
    """Return the shortest window that has all of some others."""
    return Window(min((each.start for each in windows), key=_in_utc), max((each.end for each in windows), key=_in_utc))


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
