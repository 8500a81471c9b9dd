"""Sets of row positions. They stay small even when every row of a large delivery fails."""

import array
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64 as RowSet

from dataraft_core.delivery.pieces import NO_POSITIONS, Positions

__all__ = ["POSITION", "RowSet", "numbered", "positions_of", "row_set", "rows_of"]


POSITION = " position"
"""The column that carries each row's position through a query."""


def numbered(table: pa.Table, start: int = 0) -> pa.Table:
    return table.append_column(POSITION, pa.array(np.arange(start, start + table.num_rows)))


def row_set(positions: Positions) -> RowSet:
    return RowSet(array.array("Q", positions.astype(np.uint64).tobytes()))


def positions_of(rows: RowSet) -> Positions:
    return np.frombuffer(rows.to_array(), np.int64) if rows else NO_POSITIONS


def rows_of(failures: Mapping[str, RowSet], names: Iterable[str]) -> RowSet:
    """The rows that broke any of the named checks."""
    return RowSet().union(RowSet(), *(failures[name] for name in names if name in failures))
