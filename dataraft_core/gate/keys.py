"""Finding rows that share a key: collect suspects by counting or hashing, then compare their real values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Mask, MemoryPiece, Positions, as_mask, stored_numbers, whole
from dataraft_core.delivery.sql import fetch
from dataraft_core.gate.counters import Counters
from dataraft_core.gate.hashes import Hashes, Run, hashes_of, is_integer, repeated_in
from dataraft_core.gate.part import without_nan
from dataraft_core.gate.rows import POSITION
from dataraft_core.storage.scratch import Scratch


@dataclass(frozen=True)
class _Seen:
    """The hashes of a part's keys that were not counted and, if there was room, the keys for a second look."""

    run: Run | None
    keys: MemoryPiece | None


class Duplicates:
    """`observe` sees each part, and `finish` gets what it returned. Rows with a null in the key are left out."""

    def __init__(self, columns: Sequence[str], rows: int, scratch: Scratch) -> None:
        self._columns, self._rows, self._scratch = columns, rows, scratch
        self._counters = Counters(rows)

    def observe(self, table: pa.Table) -> _Seen:
        keys = table.select(self._columns)
        rest = _complete(keys)[0]
        if not (is_integer(keys) and rest.num_rows):
            return _Seen(self._run(rest), None)
        rest = pa.table({"id": self._counters.count(stored_numbers(whole(rest.column(0))))})
        keep = not rest.num_rows and self._scratch.spare(keys.nbytes)
        return _Seen(self._run(rest), MemoryPiece(keys) if keep else None)

    def finish(self, notes: Sequence[_Seen], observed: Delivery) -> Positions:
        held = tuple(note.keys for note in notes if note.keys)
        keys = observed.select(self._columns)
        keys = Delivery(keys.schema, held) if len(held) == len(notes) else keys
        if (counted := self._counters.repeated()) is None:
            found = repeated_in([run for run in keys.map(lambda _, part: self._run(_complete(part)[0])) if run])
        else:
            found = [hashes_of(pa.table({"id": counted})), *repeated_in([note.run for note in notes if note.run])]
        suspects = np.unique(np.concatenate(found))
        return self._confirmed(keys, suspects) if len(suspects) else NO_POSITIONS

    def _run(self, keys: pa.Table) -> Run | None:
        return Run.of(hashes_of(keys), self._rows, self._scratch) if keys.num_rows else None

    def _confirmed(self, delivery: Delivery, suspects: Hashes) -> Positions:
        bits = min(len(suspects).bit_length() + 8, 26)
        likely, shift = np.zeros(1 << bits, bool), np.uint64(64 - bits)
        likely[suspects >> shift] = True

        def candidates(start: int, table: pa.Table) -> pa.Table:
            keys, present = _complete(without_nan(table))
            hashes = hashes_of(keys)
            near = np.flatnonzero(likely.take((hashes >> shift).view(np.int64)))
            near = near[suspects.take(np.searchsorted(suspects, hashes[near]), mode="clip") == hashes[near]]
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
