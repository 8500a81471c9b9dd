"""Faults to plant in a delivery's rows, to see which of them a history would catch."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.history.profile import ColumnProfile, Profile


@dataclass(frozen=True)
class Fault:
    name: str
    is_gross: bool
    rows: pa.Table


@dataclass(frozen=True)
class Planter:
    """Plants each kind of fault once, in a column that it picks by chance from those which the fault would change."""

    rows: pa.Table
    profile: Profile
    spared: Collection[str]
    chance: np.random.Generator

    def faults(self, earlier: pa.Table | None) -> Iterator[Fault]:
        """Yield the faults that these rows allow. `earlier` has those of the delivery before."""
        count, numbers, texts = self.rows.num_rows, self._varied("number"), self._varied("text")
        anything = [*numbers, *texts]
        numbers = [name for name in numbers if self._of(name).statistics.get("zeros", 1) < 0.5]
        cased = [name for name in texts if self._of(name).statistics["digits"] < 0.5]
        yield Fault("half the rows", True, self.rows.slice(0, count // 2))
        yield Fault("all rows twice", True, pa.concat_tables([self.rows] * 2))
        yield Fault("a quarter of the rows lost", False, self.rows.slice(0, count * 3 // 4))
        yield Fault("a tenth of the rows twice", False, pa.concat_tables([self.rows, self.rows.slice(0, count // 10)]))
        if earlier is not None and anything and earlier.schema == self.rows.schema:
            yield Fault("the delivery before, again", True, earlier)
        changes: list[tuple[str, bool, Sequence[str], float, Callable[[pa.Array], Any]]] = [
            ("a column times 100", True, numbers, 1, _times(100)),
            ("a column times 60", True, numbers, 1, _times(60)),
            ("a column empty", True, anything, 1, _null),
            ("a column all default", True, anything, 1, _default),
            ("letter case changed", True, cased, 1, _other_case),
            ("a column times 1.6", False, numbers, 1, _times(1.6)),
            ("a tenth times 100", False, numbers, 0.1, _times(100)),
            ("10% empty", False, anything, 0.1, _null),
            ("30% empty", False, anything, 0.3, _null),
            ("30% default", False, anything, 0.3, _default),
            ("letter case changed in a tenth", False, cased, 0.1, _other_case),
        ]
        for name, is_gross, columns, share, change in changes:
            if columns:
                yield Fault(name, is_gross, self._changed(self._one_of(columns), share, change))
        if pairs := [(a, b) for a in anything for b in anything if a < b and self.rows[a].type == self.rows[b].type]:
            first, second = self._one_of(pairs)
            swapped = _with(_with(self.rows, first, self.rows[second]), second, self.rows[first])
            yield Fault("two columns swapped", True, swapped)
        yield from self._without_category("a category of 5% or more missing", True, texts, 0.05, 0.9)
        yield from self._without_category("a category of 1 to 5% missing", False, texts, 0.01, 0.05)

    def _of(self, name: str) -> ColumnProfile:
        return self.profile.columns[name]

    def _varied(self, kind: str) -> list[str]:
        """Return the columns of a kind that are mostly filled, and not mostly one value."""
        names = [name for name, column in self.profile.columns.items() if column.kind == kind]
        filled = [name for name in names if name not in self.spared and self._of(name).statistics["nulls"] < 0.5]
        return [name for name in filled if self._of(name).statistics["commonest"] < 0.9]

    def _one_of(self, items: Sequence[Any]) -> Any:
        return items[int(self.chance.integers(len(items)))]

    def _changed(self, name: str, share: float, change: Callable[[pa.Array], Any]) -> pa.Table:
        cells = self.rows[name].combine_chunks()
        if self._of(name).kind == "number" and not pa.types.is_integer(cells.type):
            cells = cells.cast(pa.float64(), safe=False)
        elif self._of(name).kind == "number":
            cells = cells.cast(pa.int64(), safe=False)
        chosen = self.chance.permutation(len(cells)) < share * len(cells)
        return _with(self.rows, name, pc.if_else(pa.array(chosen), change(cells), cells))

    def _without_category(
        self, name: str, is_gross: bool, texts: Sequence[str], least: float, most: float
    ) -> Iterator[Fault]:
        counted = [(column, *pair) for column in texts for pair in (self._of(column).categories or {}).items()]
        # A value that only a row or two have is no category.
        fitting = [
            each for each in counted if max(least * self.rows.num_rows, 5) <= each[2] < most * self.rows.num_rows
        ]
        if fitting:
            column, value, _ = self._one_of(fitting)
            yield Fault(name, is_gross, self.rows.filter(pc.not_equal(self.rows[column], value).fill_null(True)))


def _with(rows: pa.Table, name: str, cells: Any) -> pa.Table:
    return rows.set_column(rows.column_names.index(name), name, cells)


def _times(factor: float) -> Callable[[pa.Array], pa.Array]:
    return lambda cells: pc.multiply(cells.cast(pa.float64(), safe=False), factor).cast(cells.type, safe=False)


def _null(cells: pa.Array) -> pa.Scalar:
    return pa.scalar(None, cells.type)


def _default(cells: pa.Array) -> pa.Scalar:
    return pa.scalar("unknown" if cells.type == pa.string() else 0, cells.type)


def _other_case(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.utf8_is_upper(cells), pc.utf8_lower(cells), pc.utf8_upper(cells))
