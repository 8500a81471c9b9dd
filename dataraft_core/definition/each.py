"""`Each`: one partition for each value of a column, such as each sender."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import KW_ONLY
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from dataraft_core.definition import sla as clock
from dataraft_core.definition.dates import Date
from dataraft_core.definition.frozen import Definition, Frozen, FrozenDict, Text, definition
from dataraft_core.definition.period import Period
from dataraft_core.definition.sla import SLA
from dataraft_core.errors import DefinitionError, choices

MOST_VALUES = 10_000
_LONGEST = 100
_SYNTAX = re.compile(r"[/\\|*?\[\]{}\x00-\x1f\x7f\ud800-\udfff]|\.\.\.|^[\s.~]|\s$")
"""What a path, a glob or a key in Dagster would not take as text."""


def as_value(value: Any) -> str:
    """Return a partition's value. Raises `DefinitionError` unless it is text that can stand in a path as it is."""
    if not isinstance(value, str):
        raise DefinitionError(f"A partition's value is text, unlike {value!r}. Put it in quotes.")
    if not 0 < len(value) <= _LONGEST or _SYNTAX.search(value):
        raise DefinitionError(
            f"{value[:_LONGEST]!r} cannot name a partition. A name has up to {_LONGEST} characters, none of "
            "/ \\ | * ? [ ] { } and no '...'. It does not begin with . or ~, nor begin or end with a space."
        )
    return value


Value = Annotated[str, BeforeValidator(as_value)]


@definition
class Each(Definition):
    """One partition for each value of a text column, alone or beside a period. Each value is delivered by itself.

    Args:
        column: The column. `{<column>}` in a path stands for the value, and a file that lacks the column gets it.
        values: All that are expected. With none, any value may come, and is expected from its first delivery on.
        sla: For some values, the SLA that takes the place of those of the ports.
        until: For some values, the last date for which they are expected.

    Raises:
        DefinitionError: A value cannot name a partition, or two differ only by letter case.
    """

    column: Text
    values: Annotated[tuple[Value, ...], Field(min_length=1, max_length=MOST_VALUES)] | None = None
    _: KW_ONLY
    sla: Annotated[Mapping[Value, SLA], Frozen] = FrozenDict()
    until: Annotated[Mapping[Value, Date], Frozen] = FrozenDict()

    @property
    def mark(self) -> str:
        """What stands for the value in a path."""
        return f"{{{self.column}}}"

    def problems(self) -> Iterator[str]:
        if self.column == "business_date":
            yield "Each needs another column than business_date, which stands for the date in a path."
        seen: dict[str, str] = {}
        for value in self.values or ():
            if value.casefold() in seen:
                yield f"Each has {seen[value.casefold()]!r} and {value!r}, which some disks and databases take for one."
            seen[value.casefold()] = value
        for option in ("sla", "until"):
            if self.values and (unknown := getattr(self, option).keys() - set(self.values)):
                yield f"{option}= of Each names {choices(sorted(unknown))}, which is none of its values."

    def named(self, value: Any) -> str:
        """Read a value as a user gave it. Raises `DefinitionError` unless it may be delivered."""
        value = as_value(value)
        if self.values and value not in self.values:
            more = f" and {len(self.values) - 10:,} more" if len(self.values) > 10 else ""
            raise DefinitionError(f"{value!r} is no {self.column}. There are: {choices(self.values[:10])}{more}.")
        return value

    def problem_of(self, value: Any) -> str | None:
        """Return why `named` refuses a value, if it does."""
        try:
            self.named(value)
        except DefinitionError as error:
            return str(error)
        return None

    def expected(self, since: Mapping[str, date | None], day: date | None, period: Period | None) -> list[str]:
        """Return the values that are expected for a business date.

        Args:
            since: The first period of each value that has been delivered, or None if there are no periods.
            day: The business date. The default is today.
            period: The product's periods.
        """
        values: Iterable[str] = self.values or ()
        if not self.values:
            values = sorted(value for value, first in since.items() if not (first and day) or first <= day)
        if day and period:
            day = period.days(day)[0]
        day = day or clock.now().date()
        return [value for value in values if day <= self.until.get(value, day)]

    def describe(self) -> dict[str, Any]:
        """Return JSON-ready data from which `Each(**data)` makes it again, but for its SLAs."""
        described: dict[str, Any] = {"column": self.column}
        if self.values:
            described["values"] = list(self.values)
        if self.until:
            described["until"] = {value: day.isoformat() for value, day in self.until.items()}
        return described
