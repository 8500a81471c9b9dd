"""The row tests that a contract and a partition declare, as Arrow kernels."""

import functools
from collections.abc import Callable, Iterator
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
        values = whole(table.column(self.column))
        encoded = pa.types.is_dictionary(values.type)
        distinct = values.dictionary if encoded else values
        passing = self.acceptable(distinct)
        if passing is None or not passing.false_count:
            return _nulls(values) if self.nulls_fail else None
        failing = ~as_mask(passing, nulls=True)
        if encoded:
            failing = failing.take(stored_numbers(values.indices), mode="clip")
        if (nulls := _nulls(values)) is None:
            return failing
        return failing | nulls if self.nulls_fail else failing & ~nulls


def column_tests(name: str, column: Column) -> Iterator[tuple[str, RowTest]]:
    def typed(declared: Any) -> pa.Scalar:
        return pa.scalar(column.value(declared), column.arrow_type)

    if column.required:
        yield f"not_null:{name}", ValueTest(name, _anything, nulls_fail=True)
    if column.min is not None:
        yield f"min:{name}", ValueTest(name, functools.partial(_at_least, typed(column.min)))
    if column.max is not None:
        yield f"max:{name}", ValueTest(name, functools.partial(_at_most, typed(column.max)))
    if column.allowed is not None:
        allowed = pa.array([column.value(item) for item in column.allowed], column.arrow_type)
        yield f"allowed:{name}", ValueTest(name, functools.partial(among, allowed))
    if column.pattern is not None:
        yield f"pattern:{name}", ValueTest(name, functools.partial(matching, column.pattern))
    if (column.min_length, column.max_length) != (None, None):
        yield f"length:{name}", ValueTest(name, functools.partial(_length, column.min_length, column.max_length))


def partition_test(column: str, business_date: date | None) -> RowTest:
    """Every row carries the business date or, if there is none, a value that can name a partition."""
    acceptable = functools.partial(pc.equal, pa.scalar(business_date)) if business_date else _not_empty
    return ValueTest(column, acceptable, nulls_fail=True)


def among(allowed: pa.Array, values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        # Adding zero turns -0.0 into 0.0, which a hash table would tell apart.
        allowed, values = (pc.add(numbers, pa.scalar(0, values.type)) for numbers in (allowed, values))
    return pc.is_in(values, allowed)


def _anything(values: pa.Array) -> None:
    return None


def _not_empty(values: pa.Array) -> pa.Array | None:
    return pc.not_equal(values, "") if values.type == pa.string() else None


def _at_least(bound: pa.Scalar, values: pa.Array) -> pa.Array:
    return pc.greater_equal(values, bound)


def _at_most(bound: pa.Scalar, values: pa.Array) -> pa.Array:
    return pc.less_equal(values, bound)


def _length(least: int | None, most: int | None, values: pa.Array) -> pa.Array:
    measure = (
        pc.list_value_length
        if is_list(values.type)
        else pc.utf8_length
        if values.type == pa.string()
        else pc.binary_length
    )
    lengths = measure(values)
    long_enough = pc.greater_equal(lengths, least or 0)
    return long_enough if most is None else pc.and_(long_enough, pc.less_equal(lengths, most))


def _nulls(values: pa.Array) -> Mask | None:
    return as_mask(values.is_null()) if values.null_count else None
