"""A sheet's cells as a person sees them."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from dataraft_core.adapters.header import Header, Record
from dataraft_core.delivery.usual_text import clock_text

Row = Sequence[Any]
Corner = tuple[int, int]


@dataclass
class Sheet:
    """Lines count from 1, as the sheet's rows do."""

    name: str
    cells: Any
    """The sheet as calamine has it."""
    merged_ranges: Sequence[Any] = ()
    header: Header | None = None
    _merged: dict[int, list[tuple[Corner, Corner]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for first, last in self.merged_ranges:
            for row in range(first[0], min(last[0], self.cells.end[0]) + 1):
                self._merged.setdefault(row + 1, []).append((first, last))

    @property
    def first_column(self) -> int:
        """The number, from 1, of the column with which each row begins."""
        return self.cells.start[1] + 1

    def rows(self, across: Sequence[int] = ()) -> Iterator[tuple[int, Row]]:
        """Yield each line and its cells.

        A merged cell's value stands in each of its rows. It stands in each of its columns only in the lines `across`.
        """
        values, offset = dict[Corner, Any](), self.cells.start[1]
        for line, row in enumerate(self.cells.iter_rows(preserve_errors=True, empty_as_none=True), 1):
            for first, last in self._merged.get(line, ()):
                columns = range(first[1] - offset, min(last[1] - offset + 1, len(row)))
                if columns and columns[0] >= 0:
                    value = values.setdefault(first, row[columns[0]])
                    if first[0] + 1 < line and type(value) is float:
                        value = MergedNumber(value)
                    for column in columns if line in across else columns[:1]:
                        row[column] = value
            yield line, row

    def records(self, most: int, comment: str | None, across: Sequence[int]) -> list[Record]:
        """Return the first lines as text, without comments."""
        found = (
            Record(line, line, list(map(spelled, row)))
            for line, row in self.rows(across)
            if not is_comment(row, comment)
        )
        return list(itertools.islice(found, self.cells.start[0] + most))


@dataclass(frozen=True)
class MergedNumber:
    """A number that is merged down from a row above. Whether it counts for each row, or once, cannot be told."""

    value: float


def is_empty(row: Row) -> bool:
    return row.count(None) + row.count("") == len(row)


def is_comment(row: Row, comment: str | None) -> bool:
    return bool(comment) and type(row[0]) is str and row[0].startswith(str(comment))


def split_footer(
    rows: Iterator[tuple[int, Row]], lines: int, footer: list[tuple[int, Row]]
) -> Iterator[tuple[int, Row]]:
    """Yield the rows that are not empty, but add those of the last so many lines to `footer` instead."""
    held = collections.deque[tuple[int, Row]]()
    for line, row in rows:
        if not is_empty(row):
            held.append((line, row))
            while held and held[0][0] <= line - lines:
                yield held.popleft()
    footer += held


def uniform_moments(cells: Row) -> Row:
    """Make timestamps of the dates among timestamps. Midnight comes as a date, which would spoil the inference."""
    if not {date, datetime} <= set(map(type, cells)):
        return cells
    return [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]


def spelled(cell: Any, as_shown: bool = True) -> str:
    """Spell a cell. A number has the 15 digits that Excel shows or, if not `as_shown`, all that its double has."""
    if type(cell) is float:
        if abs(cell) >= 1e15:
            # Excel keeps 15 digits of what is typed. In scientific notation, the number is never taken for an integer.
            return f"{Decimal(repr(cell)).normalize():e}"
        return repr(float(f"{cell:.15g}") if as_shown else cell).removesuffix(".0")
    if type(cell) is bool:
        return str(cell).lower()
    if type(cell) is timedelta:
        return clock_text(round(cell / timedelta(milliseconds=1)) * 10**6)
    if cell is None:
        return ""
    value = getattr(cell, "value", cell)
    return spelled(value) if type(value) is float else str(value)
