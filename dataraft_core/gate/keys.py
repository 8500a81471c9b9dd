"""Finding rows that share a key: sort 64-bit hashes to find suspects, then compare the suspects' real values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import Positions, whole
from dataraft_core.delivery.sql import fetch
from dataraft_core.gate.part import without_nan
from dataraft_core.storage.scratch import Scratch

Hashes = NDArray[np.uint64]

BUCKET_ROWS = 1 << 19
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_FILTER_BITS = 22
_POSITION = " position"


@dataclass(frozen=True)
class _Run:
    """One part's sorted hashes, in memory or in a file, and where each bucket starts in them."""

    hashes: Hashes | str
    starts: Positions

    def bucket(self, index: int) -> Hashes:
        start, end = self.starts[index : index + 2]
        if isinstance(self.hashes, str):
            return np.fromfile(self.hashes, np.uint64, end - start, offset=8 * start)
        return self.hashes[start:end]


@dataclass(frozen=True)
class Duplicates:
    """`observe` sees each part, and `finish` gets what it returned. Rows with a null in the key are left out."""

    delivery: Delivery
    columns: Sequence[str]
    scratch: Scratch

    def observe(self, table: pa.Table) -> _Run:
        keys = table.select(self.columns)
        hashes = _hashes(keys.drop_null() if any(column.null_count for column in keys.columns) else keys)
        hashes.sort()
        bounds = np.arange(self._buckets, dtype=np.uint64) * np.uint64(((1 << 64) - 1) // self._buckets)
        starts = np.append(np.searchsorted(hashes, bounds), len(hashes))
        if self.scratch.reserve(hashes.nbytes):
            return _Run(hashes, starts)
        folder, name = self.scratch.new_file(".keys")
        hashes.tofile(folder.path(name))
        return _Run(folder.path(name), starts)

    def finish(self, runs: Sequence[_Run]) -> Positions:
        def repeated(index: int) -> Hashes:
            hashes = np.concatenate([run.bucket(index) for run in runs])
            hashes.sort()
            return hashes[1:][hashes[1:] == hashes[:-1]]

        suspects = np.concatenate(list(in_parallel(repeated, range(self._buckets)))) if runs else np.empty(0, np.uint64)
        return self._confirm(suspects) if len(suspects) else np.empty(0, np.int64)

    @property
    def _buckets(self) -> int:
        return self.delivery.rows // BUCKET_ROWS + 1

    def _confirm(self, suspects: Hashes) -> Positions:
        shift = np.uint64(64 - _FILTER_BITS)
        likely = np.zeros(1 << _FILTER_BITS, bool)
        likely[suspects >> shift] = True

        def candidates(start: int, table: pa.Table) -> pa.Table:
            numbered = without_nan(table).append_column(_POSITION, pa.array(np.arange(start, start + table.num_rows)))
            numbered = numbered.drop_null() if any(column.null_count for column in numbered.columns) else numbered
            hashes = _hashes(numbered.select(self.columns))
            near = np.flatnonzero(likely[(hashes >> shift).view(np.int64)])
            nearest = suspects.take(np.searchsorted(suspects, hashes[near]), mode="clip")
            return numbered.take(near[nearest == hashes[near]])

        rows = Delivery.of(self.delivery.map(candidates, self.columns), self.scratch)
        columns = ", ".join(map(quote, self.columns))
        query = f'SELECT "{_POSITION}" FROM input QUALIFY count(*) OVER (PARTITION BY {columns}) > 1'
        return np.sort(fetch(query, {"input": rows}).column(0).to_numpy())


def _hashes(keys: pa.Table) -> Hashes:
    """Equal keys get equal hashes, spread evenly over 64 bits."""
    if keys.num_columns == 1 and pa.types.is_integer(keys.schema.types[0]):
        return whole(keys.column(0)).to_numpy().astype(np.int64, copy=False).view(np.uint64) * _SPREAD
    hashed = fetch(f"SELECT hash({', '.join(map(quote, keys.column_names))}) FROM input", {"input": keys})
    return whole(hashed.column(0)).to_numpy() * _SPREAD
