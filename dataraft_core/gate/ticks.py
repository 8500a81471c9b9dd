"""Integer keys from a narrow range, such as serial ids, need no hashing: each ticks a bit of its own."""

import threading
from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Mask, stored_numbers, whole

Ids = NDArray[np.int64]
Bits = NDArray[np.uint8]

_MOST_TICKS = 1 << 30
_STRETCH_BITS = 17
_INT64 = np.iinfo(np.int64)


class Ticks:
    """Covers a range around the first ids that it sees. Only the part that is used takes up memory.

    A tick is added to its byte. An id that comes twice makes a carry, and so leaves fewer bits set than there were ids.
    """

    def __init__(self, rows: int) -> None:
        self._size = min(16 * rows, _MOST_TICKS)
        self._guard = threading.Lock()
        self._ticks: Bits | None = None
        self._base = self._total = self._end = 0
        self._start = self._size

    def tick(self, ids: Ids) -> Ids:
        """Returns the ids that are outside the range."""
        if not len(ticks := self._placed(ids)):
            return ids
        offsets, outside = _split(ids, self._base, self._size)
        places, bits = offsets >> 3, np.uint8(1) << (offsets.astype(np.uint8) & 7)
        start, end = int(places.min(initial=len(ticks))), int(places.max(initial=-1)) + 1
        with self._guard:
            np.add.at(ticks, places, bits)
            self._start, self._end = min(self._start, start), max(self._end, end)
            self._total += len(offsets)
        return outside

    def suspicion(self, keys: Delivery) -> Callable[[pa.Table], Mask] | None:
        """If some id came twice, a test for those in a short stretch that got more ids than it has ticks."""
        if self._ticks is None:
            return None
        counts = np.bitwise_count(self._ticks[self._start : self._end])
        if counts.sum(dtype=np.int64) == self._total:
            return None
        low, span = self._base + 8 * self._start, 8 * len(counts)
        bits = max(span.bit_length() - _STRETCH_BITS, 4)
        ticked = np.add.reduceat(counts, np.arange(0, len(counts), 1 << (bits - 3)), dtype=np.int32)

        def count(start: int, part: pa.Table) -> NDArray[np.int64]:
            offsets, _ = _split(stored_numbers(whole(part.column(0)).drop_null()), low, span)
            return np.bincount(offsets >> bits, minlength=len(ticked))

        def in_crowded(part: pa.Table) -> Mask:
            offsets = np.subtract(stored_numbers(whole(part.column(0))), low, dtype=np.int64)
            return crowded.take((offsets >> bits) + 1, mode="clip")

        # The first and the last entry stand for all ids outside the range.
        crowded = np.pad(sum(keys.map(count)) > ticked, 1)
        return in_crowded

    def _placed(self, ids: Ids) -> Bits:
        with self._guard:
            if self._ticks is None:
                low, high = int(ids.min()), int(ids.max())
                self._base = min(max((low + high - self._size) // 2, _INT64.min), _INT64.max - self._size)
                self._ticks = np.zeros(self._size // 8 if high - low < self._size else 0, np.uint8)
            return self._ticks


def _split(ids: Ids, low: int, size: int) -> tuple[Ids, Ids]:
    """The offsets of the ids that are in a range, and the other ids. Seen as unsigned, a negative offset is huge."""
    offsets = np.subtract(ids, low, dtype=np.int64)
    if offsets.view(np.uint64).max(initial=0) < size:
        return offsets, ids[:0]
    inside = offsets.view(np.uint64) < size
    return offsets[inside], ids[~inside]
