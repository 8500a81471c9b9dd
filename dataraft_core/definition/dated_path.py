"""Paths that name a business date, as `{business_date}` or in a format of their own, as `{business_date:%Y%m%d}`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime

DATE_MARK = "{business_date}"
_MARK = re.compile(r"\{business_date(?::([^{}]*))?\}")
_CODE = re.compile(r"%(.?)", re.DOTALL)
_DIGITS = {"Y": 4, "y": 2, "m": 2, "d": 2, "j": 3}
"""The `strftime` codes that mean the same in every locale, and the width of each."""


@dataclass(frozen=True)
class DatedPath:
    template: str

    @property
    def dated(self) -> bool:
        return _MARK.search(self.template) is not None

    @property
    def names_day(self) -> bool:
        """Whether no two business dates give the same path."""
        codes = set(self._codes())
        return bool(codes & {"Y", "y"}) and ("j" in codes or {"m", "d"} <= codes)

    def problems(self) -> Iterator[str]:
        if any(code not in _DIGITS for code in self._codes()) or not all("%" in form for form in self._formats()):
            yield "The format in {business_date:...} is made of %Y, %y, %m, %d and %j, as in {business_date:%Y%m%d}."

    def on(self, day: date | None) -> str:
        """Return the path of a date or, with none, the template."""
        if day is None:
            return self.template
        return _MARK.sub(lambda mark: day.strftime(_format(mark)), self.template)

    def pattern(self) -> str:
        """Return a glob for the paths of all dates."""
        return _MARK.sub(lambda mark: _CODE.sub(lambda code: "[0-9]" * _DIGITS[code[1]], _format(mark)), self.template)

    def day_of(self, path: str) -> date | None:
        """Return the date whose path this is, or lies under. None if its digits are those of no date."""
        expression, end = "", 0
        for mark in _MARK.finditer(self.template):
            between = re.escape(self.template[end : mark.start()]).replace(r"\*", ".*?").replace(r"\?", ".")
            digits = _CODE.sub(lambda code: f"([0-9]{{{_DIGITS[code[1]]}}})", re.escape(_format(mark)))
            expression, end = expression + between + digits, mark.end()
        if not self.dated or not (match := re.match(expression, path)):
            return None
        found = list(zip(self._codes(), match.groups(), strict=True))
        values = dict(found)
        try:
            day = datetime.strptime(" ".join(values.values()), " ".join(f"%{code}" for code in values)).date()
        except ValueError:
            return None
        return day if all(day.strftime(f"%{code}") == text for code, text in found) else None

    def _formats(self) -> list[str]:
        return [_format(mark) for mark in _MARK.finditer(self.template)]

    def _codes(self) -> list[str]:
        return [code for form in self._formats() for code in _CODE.findall(form)]


def _format(mark: re.Match[str]) -> str:
    return "%Y-%m-%d" if mark[1] is None else mark[1]
