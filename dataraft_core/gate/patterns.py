"""Matching patterns. A code such as `[A-Z]{3}-[0-9]{5}` is compared as byte ranges, many times faster than by RE2."""

import functools
import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dataraft_core.delivery.pieces import as_flags, as_mask
from dataraft_core.delivery.text import matches, text_bytes

_STEP = re.compile(r"(\[(?!\^\])[^][\\]+\]|\\[dw]|\\[^A-Za-z0-9]|[A-Za-z0-9 _:/#@-])(?:\{([1-9]\d?)\})?")
_TILE = 512


def matching(pattern: str, text: pa.Array) -> pa.Array | None:
    """Whether each value matches, or None if all do. RE2 judges any value that the ranges do not accept."""
    if len(text) < _TILE or (ranges := _byte_ranges(pattern)) is None:
        return matches(text, pattern)
    width = ranges.shape[2] // _TILE
    doubtful = np.diff(np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, text.offset * 4)) != width
    if text.null_count:
        doubtful |= as_mask(text.is_null())
    if not doubtful.any():
        doubtful[_outside(text_bytes(text), ranges) // width] = True
    else:
        fitting = np.flatnonzero(~doubtful)
        doubtful[fitting[_outside(text_bytes(text.filter(as_flags(~doubtful))), ranges) // width]] = True
    if not doubtful.any():
        return None
    passing = ~doubtful
    passing[doubtful] = as_mask(matches(text.filter(as_flags(doubtful)), pattern))
    return as_flags(passing)


def _outside(data: NDArray[np.uint8], ranges: NDArray[np.uint8]) -> NDArray[np.int64]:
    """The offsets of the bytes that are in none of the ranges for their place."""
    size = ranges.shape[2]
    tail = len(data) - len(data) % size
    found = []
    for start, tiles in ((0, data[:tail].reshape(-1, size)), (tail, data[tail:].reshape(1, -1))):
        # Bytes wrap around, so one comparison checks both ends of a range.
        misses = (tiles - low > span for low, span in ranges[:, :, : tiles.shape[1]])
        found.append(np.flatnonzero(functools.reduce(np.logical_and, misses)) + start)
    return np.concatenate(found)


@functools.lru_cache(maxsize=256)
def _byte_ranges(pattern: str) -> NDArray[np.uint8] | None:
    """Each alternative range's low byte and span, at each place of `_TILE` values. None if the width can vary."""
    steps = list(_STEP.finditer(pattern))
    if not steps or "".join(step[0] for step in steps) != pattern:
        return None
    ascii_characters = pa.array([chr(code) for code in range(128)])
    places = []
    for step in steps:
        edges = np.flatnonzero(np.diff(as_mask(matches(ascii_characters, step[1])), prepend=False, append=False))
        places += [[(start, end - start - 1) for start, end in edges.reshape(-1, 2)]] * int(step[2] or 1)
    if not all(places) or (most := max(map(len, places))) > 4:
        return None
    padded = np.array([(place * most)[:most] for place in places], np.uint8)
    return np.tile(padded.transpose(1, 2, 0), _TILE)
