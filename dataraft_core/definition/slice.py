"""Which part of a table, and how a delivery changes its table."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from dataraft_core.definition.dates import as_business_date, file_name
from dataraft_core.definition.period import Period


class Slice(NamedTuple):
    """A part of a table: all of it, a period, a value, or a period and a value. A run is for one too."""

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
        """Its name among a release's partitions: its period, its value or, if it has both, itself."""
        if self.period and self.value is not None:
            return self
        return self.period or self.value

    def label(self, period: Period | None) -> str:
        """Return its name for people, such as `m01 on 2026-05-04`."""
        day = period.label(self.period) if period and self.period else self.period
        word = " on " if period is None or period.unit == "day" else " in "
        return word.join(str(part) for part in (self.value, day) if part is not None)

    @property
    def file_name(self) -> str:
        """Its name in a path or an id. A hash stands for the value, which may be any text."""
        day = file_name(self.period) if self.period else "undated"
        if self.value is None:
            return day
        return f"{day}-{hashlib.sha256(str(self.value).encode()).hexdigest()[:12]}"


WHOLE = Slice()


def labels(slices: Sequence[Slice], period: Period | None, most: int = 10) -> str:
    """Name the first of some slices, for a message."""
    named = ", ".join(part.label(period) for part in slices[:most])
    return f"{named} and {len(slices) - most:,} more" if len(slices) > most else named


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
    """A delivery takes the place of its period, of its values in a column, of both, or of the whole table."""

    period: Period | None = None
    column: str | None = None
    """The column whose values divide the table."""

    def slices(self, partitions: Sequence[Any] | None) -> tuple[Slice, ...]:
        """Return the slices that some partitions name. A value is spelled as a release's record has it."""
        if partitions is None:
            return (WHOLE,)
        if self.period and self.column:
            return tuple(map(Slice.of, partitions))
        if self.period:
            return tuple(Slice(period=as_business_date(name)) for name in partitions)
        return tuple(Slice(value=str(name) if isinstance(name, date) else name) for name in partitions)

    def own(self, run: Slice) -> Slice:
        """Return the part of the table that a run is for. Its business date means nothing to one with no periods."""
        return run if self.period else Slice(value=run.value)


@dataclass(frozen=True)
class MergesByKey:
    """A delivery inserts, updates and deletes rows anywhere in the table."""

    key: tuple[str, ...]

    def slices(self, partitions: Sequence[Any] | None) -> tuple[Slice, ...]:
        return (WHOLE,)

    def own(self, run: Slice) -> Slice:
        return WHOLE


TableChange = ReplacesSlices | MergesByKey


class Gap(NamedTuple):
    """A slice of an input that was expected, and had not come when a partial consumer ran."""

    product: str
    business_date: date | None
    partition: str | None


def absent_by_product(gaps: Iterable[Gap]) -> dict[str, str]:
    """Name the slices of some gaps, by their product."""
    found: dict[str, list[Slice]] = {}
    for gap in gaps:
        found.setdefault(gap.product, []).append(Slice(gap.business_date, gap.partition))
    return {product: labels(slices, None) for product, slices in found.items()}
