"""Which part of a table, and how a delivery changes its table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from dataraft_core.definition.dates import as_business_date
from dataraft_core.definition.period import Period


@dataclass(frozen=True)
class Slice:
    """A part of a table: all of it, a period, a value, or a period and a value."""

    period: date | None = None
    """The start of its period. None stands for all periods."""
    value: Any = None
    """Its value in the column that divides the table. None stands for all values."""

    @classmethod
    def of(cls, described: Sequence[Any]) -> "Slice":
        """Read what `describe` gave."""
        period, value = described
        return cls(as_business_date(period) if period else None, value)

    def describe(self) -> list[Any]:
        """Return it as JSON-ready data. A date among the values becomes text."""
        period = self.period.isoformat() if self.period else None
        return [period, str(self.value) if isinstance(self.value, date) else self.value]

    @property
    def partition(self) -> Any:
        """Its name among a release's partitions."""
        return self.period or self.value


WHOLE = Slice()


class SliceSet:
    """Some slices, which can be asked whether they have all of another one, or any of it."""

    def __init__(self, slices: Iterable[Slice] = ()) -> None:
        self._slices = set(slices)

    def add(self, slices: Iterable[Slice]) -> None:
        self._slices.update(slices)

    def covers(self, part: Slice) -> bool:
        """Return whether one of the slices has every row of a part."""
        wider = (part, Slice(period=part.period), Slice(value=part.value), WHOLE)
        return not self._slices.isdisjoint(wider)

    def overlaps(self, part: Slice) -> bool:
        """Return whether one of the slices could share a row with a part."""

        def meet(own: Any, other: Any) -> bool:
            return own is None or other is None or own == other

        return self.covers(part) or any(
            meet(own.period, part.period) and meet(own.value, part.value) for own in self._slices
        )


@dataclass(frozen=True)
class ReplacesSlices:
    """A delivery takes the place of its period, of the values that it has in a column, or of the whole table."""

    period: Period | None = None
    column: str | None = None
    """The column whose values divide the table."""

    def slices(self, partitions: Sequence[Any] | None) -> tuple[Slice, ...]:
        """Return the slices that some partitions name. A value is spelled as a release's record has it."""
        if partitions is None:
            return (WHOLE,)
        if self.period:
            return tuple(Slice(period=as_business_date(name)) for name in partitions)
        return tuple(Slice(value=str(name) if isinstance(name, date) else name) for name in partitions)


@dataclass(frozen=True)
class MergesByKey:
    """A delivery inserts, updates and deletes rows anywhere in the table."""

    key: tuple[str, ...]

    def slices(self, partitions: Sequence[Any] | None) -> tuple[Slice, ...]:
        return (WHOLE,)


TableChange = ReplacesSlices | MergesByKey
