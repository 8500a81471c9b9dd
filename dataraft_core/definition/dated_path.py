"""Paths that name a slice: its date as `{business_date}` or `{business_date:%Y%m%d}`, and its value as `{<column>}`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from urllib.parse import quote
from zoneinfo import ZoneInfo

from dataraft_core.definition.dates import file_name
from dataraft_core.definition.period import Hourly, Period, plain_days
from dataraft_core.definition.slice import Slice
from dataraft_core.errors import DefinitionError

DATE_MARK = "{business_date}"
_MARK = re.compile(r"\{business_date(?::([^{}]*))?\}")
_CODE = re.compile(r"%(.?)", re.DOTALL)
_DIGITS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3, "H": 2, "M": 2, "G": 4, "V": 2, "q": 1, "z": 4}
"""The `strftime` codes that mean the same in every locale, and the digits of each. `%q` is the quarter."""
_PARTS = {
    "hour": "the year, month, day and hour",
    "day": "the year, month and day",
    "week": "the year, month and day, or the week as %G-W%V",
    "month": "the year and month",
    "quarter": "the year, and the month or the quarter as %q",
    "year": "the year",
}
_DAYS = plain_days()


@dataclass(frozen=True)
class DatedPath:
    template: str
    period: Period = _DAYS
    """The product's periods."""
    column: str | None = None
    """That of its `Each`."""

    @property
    def dated(self) -> bool:
        return _MARK.search(self.template) is not None

    @property
    def has_value(self) -> bool:
        """Whether it names the value of the product's `Each`."""
        return self.column is not None and self._value_mark in self.template

    @property
    def lacks(self) -> str | None:
        """What it must name, if two periods can have the same path."""
        codes = set(self._codes())
        has_year = bool(codes & {"Y", "y"})
        has_day = has_year and ("j" in codes or {"m", "d"} <= codes)
        has_month = has_day or (has_year and "m" in codes)
        enough = {
            "hour": has_day and "H" in codes,
            "day": has_day,
            "week": has_day or {"G", "V"} <= codes,
            "month": has_month,
            "quarter": has_month or (has_year and "q" in codes),
            "year": has_year,
        }
        return None if enough[self.period.unit] else _PARTS[self.period.unit]

    @property
    def repeats_an_hour(self) -> bool:
        """Whether it names local hours, of which one comes twice when the clocks go back."""
        if self.period.unit != "hour" or "z" in self._codes() or not all(mark[1] for mark in self._marks()):
            return False
        zone, year = ZoneInfo(self.period.timezone), datetime.now(UTC).year
        return (
            self.dated
            and datetime(year, 1, 1, tzinfo=zone).utcoffset() != datetime(year, 7, 1, tzinfo=zone).utcoffset()
        )

    def problems(self) -> Iterator[str]:
        forms = [self._format(mark) for mark in self._marks()]
        if any(code not in _DIGITS for code in self._codes()) or not all("%" in form for form in forms):
            yield (
                "The format in {business_date:...} is made of %Y, %y, %q, %m, %d, %j, %H, %M, %z, %G and %V, "
                "as in {business_date:%Y%m%d}."
            )
        mark = re.escape(self._value_mark)
        undated = _MARK.sub("/", self.template.partition("?")[0] if self._is_web else self.template)
        if self.has_value and re.search(rf"{mark}[^/]*[*?\[]|[*?\]][^/]*{mark}", undated):
            yield (
                f"A wildcard beside {self._value_mark} would also take the files of a {self.column} with a longer "
                "name. Put the date between the two, or give each a folder."
            )

    def on(self, part: Slice) -> str:
        """Return the path of a slice. A mark for which that has nothing stays."""
        path = self.template
        if day := part.period:
            path = _MARK.sub(lambda mark: self._spelled(day, mark), path)
        if self.column and part.value is not None:
            path = path.replace(self._value_mark, quote(part.value, safe="") if self._is_web else part.value)
        return path

    def refuse_repeated_hour(self, day: date | None) -> None:
        """Raise if the path of an hour is also that of the hour before."""
        if day and self.repeats_an_hour and self.on(Slice(day)) == self.on(Slice(day - timedelta(hours=1))):
            raise DefinitionError(
                f"The clocks go back in {self.period.timezone}, so the path of {self.period.label(day)} is that of the "
                "hour before too. Put %z into it, or give this hour's file as data."
            )

    def pattern(self) -> str:
        """Return a glob for the paths of all slices."""
        dated = _MARK.sub(lambda mark: _CODE.sub(lambda code: _glob(code[1]), self._format(mark)), self.template)
        return dated.replace(self._value_mark, "*") if self.column else dated

    def slice_of(self, path: str) -> Slice | None:
        """Return the slice whose path this is, or lies under. None if it is that of none."""
        marks = _MARK.pattern
        if self.column:
            marks += "|" + re.escape(self._value_mark)
        expression, end = "", 0
        for mark in re.finditer(marks, self.template):
            expression += _as_expression(self.template[end : mark.start()])
            end = mark.end()
            if _MARK.fullmatch(mark[0]):
                expression += _CODE.sub(lambda code: f"({_glob(code[1])})", re.escape(self._format(mark)))
            else:
                expression += "(?P=value)" if "(?P<value>" in expression else "(?P<value>[^/]+?)"
        if self.has_value:
            expression += _as_expression(self.template[end:].partition("/")[0]) + "(?:/|$)"
        if not (match := re.match(expression, path)):
            return None
        value = match.groupdict().get("value")
        digits = [text for number, text in enumerate(match.groups(), 1) if number != match.re.groupindex.get("value")]
        if not self.dated:
            return Slice(None, value)
        day = self._day_of(digits)
        return Slice(day, value) if day else None

    def _day_of(self, digits: list[str]) -> date | None:
        try:
            moment = _parsed(dict(zip(self._codes(), digits, strict=True)), self.period)
        except ValueError:
            return None
        day: date = moment.date()
        if isinstance(self.period, Hourly):
            zone = ZoneInfo(self.period.timezone) if all(mark[1] for mark in self._marks()) else UTC
            day = moment.replace(tzinfo=moment.tzinfo or zone).astimezone(UTC)
        spelled = "".join(self._spelled(day, mark) for mark in self._marks())
        found = iter(digits)
        written = "".join(_CODE.sub(lambda _: next(found), self._format(mark)) for mark in self._marks())
        return day if spelled == written else None

    @property
    def _value_mark(self) -> str:
        return f"{{{self.column}}}"

    @property
    def _is_web(self) -> bool:
        return self.template.lower().startswith(("http://", "https://"))

    def _spelled(self, day: date, mark: re.Match[str]) -> str:
        if mark[1] is None:
            return file_name(day)
        if isinstance(day, datetime):
            day = day.astimezone(ZoneInfo(self.period.timezone))
        return day.strftime(mark[1].replace("%q", str((day.month + 2) // 3)))

    def _format(self, mark: re.Match[str]) -> str:
        if mark[1] is not None:
            return mark[1]
        if isinstance(self.period, Hourly):
            return "%Y-%m-%dT%H%M" if self.period.minute else "%Y-%m-%dT%H"
        return "%Y-%m-%d"

    def _marks(self) -> list[re.Match[str]]:
        return list(_MARK.finditer(self.template))

    def _codes(self) -> list[str]:
        return [code for mark in self._marks() for code in _CODE.findall(self._format(mark))]


def _glob(code: str) -> str:
    """Return what a code stands for, in a form that is both a glob and a regular expression."""
    return ("[-+]" if code == "z" else "") + "[0-9]" * _DIGITS[code]


def _as_expression(glob: str) -> str:
    """Return the regular expression for a part of a path."""
    expression = re.escape(glob).replace(r"\*\*/", "(?:.*/)?").replace(r"\*", ".*?").replace(r"\?", ".")
    return re.sub(r"\\\[.+?\\\]", lambda choice: f"(?:{choice[0]}|.)", expression)


def _parsed(values: dict[str, str], period: Period) -> datetime:
    """Read the digits of each code. A week, a quarter or a year stands for its first day, unless that is named too."""
    if {"G", "V"} <= values.keys() and not values.keys() & {"d", "j"}:
        values = {"G": values["G"], "V": values["V"], "u": str(getattr(period, "starts_on", 0) + 1)}
    elif not values.keys() & {"m", "j"}:
        month = int(values["q"]) * 3 - 2 if "q" in values else getattr(period, "starts_in", 1)
        values = {**values, "m": str(month)}
    left_out = "q" if "u" in values else "GVq"
    values = {code: text for code, text in values.items() if code not in left_out}
    return datetime.strptime(" ".join(values.values()), " ".join(f"%{code}" for code in values))
