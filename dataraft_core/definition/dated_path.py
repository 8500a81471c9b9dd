"""Paths that name a business date, as `{business_date}` or in a format of their own, as `{business_date:%Y%m%d}`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime

DATE_MARK = "{business_date}"
_MARK = re.compile(r"\{business_date(?::([^{}]*))?\}")
_CODE = re.compile(r"%(.?)", re.DOTALL)
_DIGITS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3, "H": 2, "M": 2, "G": 4, "V": 2}
"""The `strftime` codes that mean the same in every locale, and the width of each."""
_PARTS = {
    "hour": "the year, month, day and hour",
    "day": "the year, month and day",
    "week": "the year, month and day, or the week as %G-W%V",
    "month": "the year and month",
}


@dataclass(frozen=True)
class DatedPath:
    template: str
    unit: str = "day"
    """That of the product's periods."""

    @property
    def dated(self) -> bool:
        return _MARK.search(self.template) is not None

    @property
    def lacks(self) -> str | None:
        """What it must name, if two periods can have the same path."""
        codes = set(self._codes())
        has_year = bool(codes & {"Y", "y"})
        has_day = has_year and ("j" in codes or {"m", "d"} <= codes)
        enough = {
            "hour": has_day and "H" in codes,
            "day": has_day,
            "week": has_day or {"G", "V"} <= codes,
            "month": has_day or (has_year and "m" in codes),
        }
        return None if enough[self.unit] else _PARTS[self.unit]

    def problems(self) -> Iterator[str]:
        if any(code not in _DIGITS for code in self._codes()) or not all("%" in form for form in self._formats()):
            yield (
                "The format in {business_date:...} is made of %Y, %y, %m, %d, %j, %H, %M, %G and %V, "
                "as in {business_date:%Y%m%d}."
            )

    def on(self, day: date | None) -> str:
        """Return the path of a business date or, with none, the template."""
        if day is None:
            return self.template
        return _MARK.sub(lambda mark: day.strftime(self._format(mark)), self.template)

    def pattern(self) -> str:
        """Return a glob for the paths of all dates."""

        def digits(mark: re.Match[str]) -> str:
            return _CODE.sub(lambda code: "[0-9]" * _DIGITS[code[1]], self._format(mark))

        return _MARK.sub(digits, self.template)

    def day_of(self, path: str) -> date | None:
        """Return the business date whose path this is, or lies under. None if its digits are those of no date."""
        expression, end = "", 0
        for mark in _MARK.finditer(self.template):
            between = re.escape(self.template[end : mark.start()]).replace(r"\*", ".*?").replace(r"\?", ".")
            digits = _CODE.sub(lambda code: f"([0-9]{{{_DIGITS[code[1]]}}})", re.escape(self._format(mark)))
            expression, end = expression + between + digits, mark.end()
        if not self.dated or not (match := re.match(expression, path)):
            return None
        found = list(zip(self._codes(), match.groups(), strict=True))
        try:
            moment = _parsed(dict(found))
        except ValueError:
            return None
        day = moment if self.unit == "hour" else moment.date()
        return day if all(day.strftime(f"%{code}") == text for code, text in found) else None

    def _format(self, mark: re.Match[str]) -> str:
        if mark[1] is not None:
            return mark[1]
        return "%Y-%m-%dT%H" if self.unit == "hour" else "%Y-%m-%d"

    def _formats(self) -> list[str]:
        return [self._format(mark) for mark in _MARK.finditer(self.template)]

    def _codes(self) -> list[str]:
        return [code for form in self._formats() for code in _CODE.findall(form)]


def _parsed(values: dict[str, str]) -> datetime:
    """Read the digits of each code. A week's number stands for its Monday, unless a day is named too."""
    if {"G", "V"} <= values.keys() and not values.keys() & {"d", "j"}:
        values = {"G": values["G"], "V": values["V"], "u": "1"}
    else:
        values = {code: text for code, text in values.items() if code not in "GV"}
    return datetime.strptime(" ".join(values.values()), " ".join(f"%{code}" for code in values)).replace(tzinfo=UTC)
