"""The row tests that a contract and a partition declare, as Arrow kernels."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.contract import Column
from dataraft_core.definition.types import is_list
from dataraft_core.delivery.pieces import Mask, as_mask, stored_numbers, whole
from dataraft_core.gate.batch_checks import RowTest
from dataraft_core.gate.patterns import matching


@dataclass(frozen=True)
class ValueTest:
    """Fails the rows whose value in `column` is not `acceptable`, which gives None if all are."""

    column: str
    acceptable: Callable[[pa.Array], pa.Array | None]
    nulls_fail: bool = False

    def __call__(self, start: int, table: pa.Table) -> Mask | None:
        values = distinct = whole(table.column(self.column))
        if pa.types.is_dictionary(values.type):
            distinct = values.dictionary
        passing = self.acceptable(distinct)
        if passing is None or not passing.false_count:
            if self.nulls_fail and values.null_count:
                return as_mask(values.is_null())
            return None
        failing = ~as_mask(passing, nulls=True)
        if distinct is not values:
            failing = failing.take(stored_numbers(values.indices), mode="clip")
        if values.null_count:
            failing[as_mask(values.is_null())] = self.nulls_fail
        return failing


def column_tests(name: str, column: Column) -> Iterator[tuple[str, RowTest]]:
    """Yield the name and the test of each of a column's constraints."""

    def compared(bound: Any, comparison: Callable[[pa.Scalar, pa.Array], pa.Array]) -> RowTest:
        return ValueTest(name, functools.partial(comparison, pa.scalar(column.value(bound), column.arrow_type)))

    if column.required:
        yield f"not_null:{name}", ValueTest(name, _anything, nulls_fail=True)
    if column.min is not None:
        yield f"min:{name}", compared(column.min, pc.less_equal)
    if column.max is not None:
        yield f"max:{name}", compared(column.max, pc.greater_equal)
    if column.allowed is not None:
        allowed = pa.array([column.value(item) for item in column.allowed], column.arrow_type)
        yield f"allowed:{name}", ValueTest(name, functools.partial(among, allowed))
    if column.pattern is not None:
        yield f"pattern:{name}", ValueTest(name, functools.partial(matching, column.pattern))
    if (column.min_length, column.max_length) != (None, None):
        yield f"length:{name}", ValueTest(name, functools.partial(_length, column.min_length, column.max_length))


def partition_test(column: str) -> RowTest:
    """Test that every row has a value that can name a partition."""
    return ValueTest(column, _not_empty, nulls_fail=True)


def period_test(column: str, arrow: pa.DataType, bounds: tuple[date, date]) -> RowTest:
    """Test that every row falls inside a period."""
    return ValueTest(column, functools.partial(_inside, *pa.array(bounds, arrow)), nulls_fail=True)


def value_test(column: str, value: str) -> RowTest:
    """Test that every row has one value."""
    return ValueTest(column, functools.partial(pc.equal, pa.scalar(value)), nulls_fail=True)


def all_of(tests: Sequence[RowTest]) -> RowTest:
    """Join tests into one, which fails the rows that any of them fails."""
    return tests[0] if len(tests) == 1 else functools.partial(_failing_any, tests)


def _failing_any(tests: Sequence[RowTest], start: int, table: pa.Table) -> Mask | None:
    masks = [mask for mask in (test(start, table) for test in tests) if mask is not None]
    return functools.reduce(operator.or_, masks) if masks else None


def _inside(start: pa.Scalar, end: pa.Scalar, values: pa.Array) -> pa.Array:
    return pc.and_(pc.greater_equal(values, start), pc.less(values, end))


def among(allowed: pa.Array, values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        # Adding zero turns -0.0 into 0.0, which a hash table would tell apart.
        allowed, values = (pc.add(numbers, pa.scalar(0, values.type)) for numbers in (allowed, values))
    return pc.is_in(values, allowed)


def _anything(values: pa.Array) -> None:
    return None


def _not_empty(values: pa.Array) -> pa.Array | None:
    return pc.not_equal(values, "") if values.type == pa.string() else None


def _length(least: int | None, most: int | None, values: pa.Array) -> pa.Array:
    if is_list(values.type):
        lengths = pc.list_value_length(values)
    elif values.type == pa.string():
        lengths = pc.utf8_length(values)
    else:
        lengths = pc.binary_length(values)
    long_enough = pc.greater_equal(lengths, least or 0)
    if most is None:
        return long_enough
    return pc.and_(long_enough, pc.less_equal(lengths, most))
