"""Finding rows that share a key: look for repeated 64-bit hashes, then compare the suspects' real values."""

import functools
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

BUCKET_ROWS = 1 << 18
_MOST_BUCKET_BITS = 7
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_FILTER_BITS = 22
_POSITION = " position"


@dataclass(frozen=True)
class _Run:
    """One part's hashes in order of their buckets, in memory or in a file, and where each bucket starts in them."""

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
        starts = np.array([0, len(hashes)])
        if self._bits:
            buckets = (hashes >> np.uint64(64 - self._bits)).astype(np.uint8)
            order = np.argsort(buckets, kind="stable")
            hashes, starts = (
                hashes.take(order),
                np.searchsorted(buckets.take(order), np.arange(2**self._bits + 1, dtype=np.uint8)),
            )
        if self.scratch.reserve(hashes.nbytes):
            return _Run(hashes, starts)
        folder, name = self.scratch.new_file(".keys")
        hashes.tofile(folder.path(name))
        return _Run(folder.path(name), starts)

    def finish(self, runs: Sequence[_Run]) -> Positions:
        def repeated(index: int) -> Hashes:
            return _repeated(np.concatenate([run.bucket(index) for run in runs]))

        suspects = np.concatenate(list(in_parallel(repeated, range(2**self._bits)))) if runs else np.empty(0, np.uint64)
        return self._confirm(np.unique(suspects)) if len(suspects) else np.empty(0, np.int64)

    @functools.cached_property
    def _bits(self) -> int:
        """How many of a hash's top bits choose its bucket."""
        return min((self.delivery.rows // BUCKET_ROWS).bit_length(), _MOST_BUCKET_BITS)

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


def _repeated(hashes: Hashes) -> Hashes:
    """The hashes that occur more than once. Each claims a slot, and only the few that lose theirs need sorting."""
    size = 4 << len(hashes).bit_length()
    slots, numbers = (hashes >> np.uint64(24)).view(np.int64) & (size - 1), np.arange(len(hashes), dtype=np.int32)
    owners = np.empty(size, np.int32)
    owners[slots] = numbers
    winners = owners.take(slots)
    lost = np.flatnonzero(winners != numbers)
    losers = hashes.take(lost)
    ordered = np.sort(losers)
    return np.concatenate([losers[losers == hashes.take(winners.take(lost))], ordered[1:][ordered[1:] == ordered[:-1]]])


def _hashes(keys: pa.Table) -> Hashes:
    """Equal keys get equal hashes, spread evenly over 64 bits."""
    if keys.num_columns == 1 and pa.types.is_integer(keys.schema.types[0]):
        return whole(keys.column(0)).to_numpy().astype(np.int64, copy=False).view(np.uint64) * _SPREAD
    hashed = fetch(f"SELECT hash({', '.join(map(quote, keys.column_names))}) FROM input", {"input": keys})
    return whole(hashed.column(0)).to_numpy() * _SPREAD
