"""Counting integer keys from a narrow range, such as serial ids, in one byte each. They need no hashing."""

import threading

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]

MOST_COUNTERS = 1 << 29
_INT64 = np.iinfo(np.int64)


class Counters:
    """Covers a range around the first ids that it sees. Only the stretch that is used takes up memory."""

    def __init__(self, rows: int) -> None:
        self._size = min(16 * rows, MOST_COUNTERS)
        self._guard = threading.Lock()
        self._counts: NDArray[np.uint8] | None = None
        self._base = self._total = self._end = 0
        self._start = self._size

    def count(self, ids: Ids) -> Ids:
        """Returns those outside the range."""
        counts = self._placed(ids)
        if not len(counts):
            return ids
        offsets, outside = np.subtract(ids, self._base, dtype=np.int64).view(np.uint64), ids[:0]
        if (last := offsets.max()) >= len(counts):
            inside = offsets < len(counts)
            offsets, outside = offsets[inside], ids[~inside]
            last = offsets.max(initial=0)
        first = offsets.min(initial=self._size)
        with self._guard:
            np.add.at(counts, offsets.view(np.int64), np.uint8(1))
            self._start, self._end = min(self._start, int(first)), max(self._end, int(last) + 1)
            self._total += len(offsets)
        return outside

    def repeated(self) -> Ids | None:
        """The ids that were counted more than once, or None if one came so often that its byte overflowed."""
        if self._counts is None or np.count_nonzero(used := self._counts[self._start : self._end]) == self._total:
            return np.empty(0, np.int64)
        repeated = np.flatnonzero(used > 1)
        whole = np.count_nonzero(used) - len(repeated) + int(used[repeated].sum()) == self._total
        return repeated + (self._base + self._start) if whole else None

    def _placed(self, ids: Ids) -> NDArray[np.uint8]:
        with self._guard:
            if self._counts is None:
                low, high = int(ids.min()), int(ids.max())
                self._base = min(max((low + high - self._size) // 2, _INT64.min), _INT64.max - self._size)
                self._counts = np.zeros(self._size if high - low < self._size else 0, np.uint8)
            return self._counts
