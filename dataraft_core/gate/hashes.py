"""Finding repeated 64-bit hashes, one bucket at a time, so that the work fits the cache and the rest may be on disk."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dataraft_core.definition.sql import quote
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import Mask, Positions, whole
from dataraft_core.delivery.sql import fetch_again
from dataraft_core.storage.scratch import Scratch

Hashes = NDArray[np.uint64]

BUCKET_ROWS = 1 << 18
_MOST_BUCKET_BITS = 7
_SPREAD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Run:
    """One part's hashes in order of their buckets, in memory or in a file, and where each bucket starts in them."""

    hashes: Hashes | str
    starts: Positions

    @classmethod
    def of(cls, hashes: Hashes, rows_in_all: int, scratch: Scratch) -> "Run":
        starts = np.array([0, len(hashes)])
        if bits := min((rows_in_all // BUCKET_ROWS).bit_length(), _MOST_BUCKET_BITS):
            buckets = (hashes >> np.uint64(64 - bits)).astype(np.uint8)
            order = np.argsort(buckets, kind="stable")
            starts = np.searchsorted(buckets.take(order), np.arange(2**bits + 1, dtype=np.uint8))
            hashes = hashes.take(order)
        if scratch.reserve(hashes.nbytes):
            return cls(hashes, starts)
        folder, name = scratch.new_file(".keys")
        hashes.tofile(folder.uri(name))
        return cls(folder.uri(name), starts)

    def bucket(self, index: int) -> Hashes:
        start, end = self.starts[index : index + 2]
        if isinstance(self.hashes, str):
            with open(self.hashes, "rb", buffering=0) as file:  # noqa: PTH123
                return np.frombuffer(os.pread(file.fileno(), 8 * (end - start), 8 * start), np.uint64)
        return self.hashes[start:end]


def hashes_of(keys: pa.Table) -> Hashes:
    """Equal keys get equal hashes, spread evenly over 64 bits."""
    if is_integer(keys):
        return whole(keys.column(0)).to_numpy().astype(np.int64, copy=False).view(np.uint64) * _SPREAD
    hashed = fetch_again(f"SELECT hash({', '.join(map(quote, keys.column_names))}) FROM input", keys)
    return whole(hashed.column(0)).to_numpy() * _SPREAD


def is_integer(keys: pa.Table) -> bool:
    return keys.num_columns == 1 and pa.types.is_integer(keys.schema.types[0])


def suspicion(runs: Sequence[Run]) -> Callable[[pa.Table], Mask] | None:
    """If some hash came twice, a test for the keys that have such a hash."""

    def in_bucket(index: int) -> Hashes:
        return _repeated(np.concatenate([run.bucket(index) for run in runs]))

    found = list(in_parallel(in_bucket, range(len(runs[0].starts) - 1))) if runs else []
    if not any(map(len, found)):
        return None
    suspects = np.unique(np.concatenate(found))
    bits = min(len(suspects).bit_length() + 8, 26)
    likely, shift = np.zeros(1 << bits, bool), np.uint64(64 - bits)
    likely[suspects >> shift] = True

    def is_suspect(keys: pa.Table) -> Mask:
        hashes = hashes_of(keys)
        near = likely.take((hashes >> shift).view(np.int64))
        hashes = hashes[near]
        near[near] = suspects.take(np.searchsorted(suspects, hashes), mode="clip") == hashes
        return near

    return is_suspect


def _repeated(hashes: Hashes) -> Hashes:
    """Each hash claims a slot, and only the few that lose theirs need sorting."""
    size = 4 << len(hashes).bit_length()
    slots, numbers = (hashes >> np.uint64(24)).view(np.int64) & (size - 1), np.arange(len(hashes), dtype=np.int32)
    owners = np.empty(size, np.int32)
    owners[slots] = numbers
    winners = owners.take(slots)
    lost = np.flatnonzero(winners != numbers)
    losers = hashes.take(lost)
    ordered = np.sort(losers)
    return np.concatenate([losers[losers == hashes.take(winners.take(lost))], ordered[1:][ordered[1:] == ordered[:-1]]])
