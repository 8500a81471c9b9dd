"""Comparing orders, which are tables of one or more columns, and finding those that cannot be believed."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition import sla
from dataraft_core.delivery.pieces import Mask, as_mask

FURTHEST_AHEAD = timedelta(days=1)
"""Enough for any time zone."""
FURTHEST_ABOVE = 100
"""A number that is so many times the others is in another unit, such as milliseconds among seconds."""
_UNIX_TIME = 1e9
"""Smaller numbers may leap, as from the 0 of a first load to a position in a log."""


@dataclass(frozen=True)
class Line:
    """The greatest order that can be believed. None if any can."""

    limit: pa.Scalar | None = None

    @classmethod
    def of(cls, orders: pa.ChunkedArray, cursor: Any) -> "Line":
        """Return the line for a delivery's orders. Numbers are set against the cursor, or else against their median."""
        if pa.types.is_temporal(orders.type):
            return cls(pa.scalar(sla.now() + FURTHEST_AHEAD).cast(orders.type, safe=False))
        usual = cursor
        if usual is None:
            numbers = orders.cast(pa.float64(), safe=False)
            if (pc.max(numbers).as_py() or 0) < _UNIX_TIME * FURTHEST_ABOVE:
                return cls()
            usual = pc.quantile(numbers, interpolation="lower")[0].as_py()
        return cls(pa.scalar(float(usual) * FURTHEST_ABOVE) if usual >= _UNIX_TIME else None)

    def is_beyond(self, orders: pa.ChunkedArray) -> Mask:
        if self.limit is None:
            return np.zeros(len(orders), bool)
        return as_mask(pc.greater(orders.cast(self.limit.type, safe=False), self.limit), nulls=False)


def is_no_order(values: pa.ChunkedArray) -> Mask:
    """Find the values that are null or infinite."""
    if pa.types.is_floating(values.type):
        return ~as_mask(pc.is_finite(values), nulls=False)
    return as_mask(values.is_null())


def compared(new: pa.Table, old: pa.Table, line: Line) -> tuple[Mask, Mask]:
    """Return which new orders are less than the old ones, and which are equal.

    An old order beyond the line is greater than none, or its key could never change again.
    """
    is_less, is_equal = np.zeros(new.num_rows, bool), np.ones(new.num_rows, bool)
    for own, theirs in zip(new.columns, old.columns, strict=True):
        is_less |= is_equal & as_mask(pc.less(own, theirs))
        is_equal &= as_mask(pc.equal(own, theirs))
    return is_less & ~line.is_beyond(old.column(0)), is_equal
