"""Finding rows that share a key: collect suspects by ticking or hashing, then compare their real values."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Mask, Positions, as_mask, stored_numbers, whole
from dataraft_core.delivery.sql import fetch
from dataraft_core.gate.batch_checks import without_nan
from dataraft_core.gate.hashes import Run, hashes_of, is_integer, suspicion
from dataraft_core.gate.rows import POSITION
from dataraft_core.gate.ticks import Ticks
from dataraft_core.storage.scratch import Scratch


class Duplicates:
    """`observe` sees each part, and `finish` gets what it returned. Rows with a null in the key are left out."""

    def __init__(self, columns: Sequence[str], rows: int, scratch: Scratch) -> None:
        self._columns, self._rows, self._scratch = columns, rows, scratch
        self._ticks = Ticks(rows)

    def observe(self, table: pa.Table) -> Run | None:
        """Return the hashes of those of a part's keys that could not be ticked."""
        keys = _complete(table.select(self._columns))[0]
        if is_integer(keys) and keys.num_rows:
            keys = pa.table({"id": self._ticks.tick(stored_numbers(whole(keys.column(0))))})
        return Run.of(hashes_of(keys), self._rows, self._scratch) if keys.num_rows else None

    def finish(self, notes: Sequence[Run | None], observed: Delivery) -> Positions:
        keys = observed.select(self._columns)
        tests = list(filter(None, [self._ticks.suspicion(keys), suspicion(list(filter(None, notes)))]))
        return self._confirmed(keys, tests) if tests else NO_POSITIONS

    def _confirmed(self, delivery: Delivery, tests: Sequence[Callable[[pa.Table], Mask]]) -> Positions:
        def candidates(start: int, table: pa.Table) -> pa.Table:
            keys, present = _complete(without_nan(table))
            near = np.flatnonzero(functools.reduce(np.logical_or, (test(keys) for test in tests)))
            positions = near if present is None else np.flatnonzero(present)[near]
            return keys.take(near).append_column(POSITION, pa.array(positions + start))

        rows = Delivery.of(delivery.map(candidates), self._scratch)
        columns = ", ".join(map(quote, delivery.schema.names))
        query = f'SELECT "{POSITION}" FROM input QUALIFY count(*) OVER (PARTITION BY {columns}) > 1'
        return np.sort(fetch(query, {"input": rows}).column(0).to_numpy())


def _complete(keys: pa.Table) -> tuple[pa.Table, Mask | None]:
    """The keys that hold no null and, unless that is all of them, which they are."""
    if not any(column.null_count for column in keys.columns):
        return keys, None
    present = np.logical_and.reduce([as_mask(column.is_valid()) for column in keys.columns])
    return keys.filter(present), present
