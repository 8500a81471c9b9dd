"""Finding rows that share a key: look for repeated 64-bit hashes, then compare the suspects' real values."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import Mask, Piece, Positions, as_mask, hold, stored_numbers, whole
from dataraft_core.delivery.sql import fetch, fetch_again
from dataraft_core.gate.part import without_nan
from dataraft_core.gate.rows import POSITION
from dataraft_core.storage.scratch import Scratch

Hashes = NDArray[np.uint64]

BUCKET_ROWS = 1 << 18
_MOST_BUCKET_BITS = 7
_MOST_TICKS = 1 << 29
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class _Run:
    """One part's hashes in order of their buckets, in memory or in a file, and where each bucket starts in them."""

    hashes: Hashes | str
    starts: Positions

    def bucket(self, index: int) -> Hashes:
        start, end = self.starts[index : index + 2]
        if isinstance(self.hashes, str):
            with open(self.hashes, "rb", buffering=0) as file:  # noqa: PTH123
                return np.frombuffer(os.pread(file.fileno(), 8 * (end - start), 8 * start), np.uint64)
        return self.hashes[start:end]


@dataclass(frozen=True)
class _Ids:
    piece: Piece
    low: int
    high: int


@dataclass(frozen=True)
class Duplicates:
    """`observe` sees each part, and `finish` gets what it returned. Rows with a null in the key are left out."""

    delivery: Delivery
    columns: Sequence[str]
    scratch: Scratch

    def observe(self, table: pa.Table) -> _Run | _Ids:
        """Integer keys are kept as they are, since they may need no hashing."""
        keys = _complete(table.select(self.columns))[0]
        if not (_is_integer(keys) and keys.num_rows):
            return self._run(keys)
        ids = stored_numbers(whole(keys.column(0)))
        return _Ids(hold(keys, self.scratch), int(ids.min()), int(ids.max()))

    def finish(self, notes: Sequence[_Run | _Ids]) -> Positions:
        kept, runs = (
            [note for note in notes if isinstance(note, _Ids)],
            [note for note in notes if isinstance(note, _Run)],
        )
        if kept:
            ids = Delivery(self.delivery.select(self.columns).schema, tuple(note.piece for note in kept))
            if _dense_and_distinct(ids, min(note.low for note in kept), max(note.high for note in kept)):
                return np.empty(0, np.int64)
            runs = list(ids.map(lambda _, keys: self._run(keys)))
        if not runs:
            return np.empty(0, np.int64)

        def repeated(index: int) -> Hashes:
            return _repeated(np.concatenate([run.bucket(index) for run in runs]))

        suspects = np.concatenate(list(in_parallel(repeated, range(2**self._bits))))
        return self._confirm(np.unique(suspects)) if len(suspects) else np.empty(0, np.int64)

    def _run(self, keys: pa.Table) -> _Run:
        hashes = _hashes(keys)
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

    @functools.cached_property
    def _bits(self) -> int:
        """How many of a hash's top bits choose its bucket."""
        return min((self.delivery.rows // BUCKET_ROWS).bit_length(), _MOST_BUCKET_BITS)

    def _confirm(self, suspects: Hashes) -> Positions:
        bits = min(len(suspects).bit_length() + 8, 26)
        likely, shift = np.zeros(1 << bits, bool), np.uint64(64 - bits)
        likely[suspects >> shift] = True

        def candidates(start: int, table: pa.Table) -> pa.Table:
            keys, present = _complete(without_nan(table))
            hashes = _hashes(keys)
            near = np.flatnonzero(likely.take((hashes >> shift).view(np.int64)))
            near = near[suspects.take(np.searchsorted(suspects, hashes[near]), mode="clip") == hashes[near]]
            positions = near if present is None else np.flatnonzero(present)[near]
            return keys.take(near).append_column(POSITION, pa.array(positions + start))

        rows = Delivery.of(self.delivery.map(candidates, self.columns), self.scratch)
        columns = ", ".join(map(quote, self.columns))
        query = f'SELECT "{POSITION}" FROM input QUALIFY count(*) OVER (PARTITION BY {columns}) > 1'
        return np.sort(fetch(query, {"input": rows}).column(0).to_numpy())


def _complete(keys: pa.Table) -> tuple[pa.Table, Mask | None]:
    """The keys that hold no null and, unless that is all of them, which they are."""
    if not any(column.null_count for column in keys.columns):
        return keys, None
    present = np.logical_and.reduce([as_mask(column.is_valid()) for column in keys.columns])
    return keys.filter(present), present


def _is_integer(keys: pa.Table) -> bool:
    return keys.num_columns == 1 and pa.types.is_integer(keys.schema.types[0])


def _dense_and_distinct(ids: Delivery, low: int, high: int) -> bool:
    """Ids from a narrow range each tick a byte. They are distinct if there are as many ticks as ids."""
    if not ids.rows <= high - low + 1 <= min(8 * ids.rows, _MOST_TICKS):
        return False
    ticks = np.zeros(high - low + 1, bool)

    def tick(_: int, part: pa.Table) -> None:
        ticks[np.subtract(stored_numbers(whole(part.column(0))), low, dtype=np.int64)] = True

    list(ids.map(tick))
    return np.count_nonzero(ticks) == ids.rows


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
    if _is_integer(keys):
        return whole(keys.column(0)).to_numpy().astype(np.int64, copy=False).view(np.uint64) * _SPREAD
    hashed = fetch_again(f"SELECT hash({', '.join(map(quote, keys.column_names))}) FROM input", keys)
    return whole(hashed.column(0)).to_numpy() * _SPREAD
