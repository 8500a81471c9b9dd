"""Deciding which files to write again, and which new rows go into each. Nothing is read here."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dataraft_core.changes.keyed_files import KeyedFile, Kind
from dataraft_core.delivery.pieces import Positions

SMALL = 1 / 16
"""Neighbours that weigh no more than this together are always joined."""
HEAVIEST = 1.4
"""No files are joined beyond this weight. One of 1.5 is split."""
EFFORT = 16
"""To keep new rows in key order, files of up to so many times their weight are written again."""
MOST_SORTED_IN = 8
"""The weight of the stray files that one delivery sorts in, which bounds its memory."""
PIECES = 600
"""Few, scattered changes cut a table into so many files, of which 100 changes then touch a sixth."""
SMALLEST_PIECE = 1 / 64
LEAST_CUT = 1_000_000
"""A table of fewer rows is never cut."""


@dataclass
class Group:
    """The rows of some old files and some new rows, which are sorted together."""

    kind: Kind
    weight: float
    files: list[KeyedFile] = field(default_factory=list)
    new: list[Positions] = field(default_factory=list)
    """The places of the new rows among the sorted keys."""
    is_changed: bool = True
    piece: float | None = None
    """The weight of each of its files, if it is cut."""

    @property
    def new_rows(self) -> int:
        return sum(map(len, self.new))


@dataclass(frozen=True)
class Placement:
    files: Sequence[KeyedFile]
    losses: dict[KeyedFile, int]
    """How many rows each file loses."""
    rewrites_all: bool

    def is_touched(self, file: KeyedFile) -> bool:
        """Return whether the file is written again in any case."""
        return self.rewrites_all or self.losses[file] > 0

    def to_sort_in(self, new_weight: float) -> list[KeyedFile]:
        """Return the files whose rows now join the ordered ones: the unsorted, and the strays if that is cheap."""
        strays: list[KeyedFile] = []
        for file in self.files:
            if file.kind == "stray" and _weight(strays) < MOST_SORTED_IN:
                strays.append(file)
        untouched = [file for file in self.files if file.kind == "ordered" and not self.is_touched(file)]
        if _weight(untouched) > EFFORT * (new_weight + _weight(strays)):
            strays = []
        return [file for file in self.files if file.kind == "unsorted"] + strays

    def crowded(self, spans: Sequence[range], row_weight: float) -> list[KeyedFile]:
        """Return the ordered files whose range takes too many new rows to sort them together in memory."""
        pairs = zip(self.files, spans, strict=True)
        return [file for file, span in pairs if file.kind == "ordered" and len(span) * row_weight > 2]

    def groups(self, spans: Sequence[range], keys: int, row_weight: float) -> list[Group]:
        """Group all files and all new rows, given the span of sorted new keys that falls in each file's range."""
        ordered = [(file, span) for file, span in zip(self.files, spans, strict=True) if file.kind == "ordered"]
        only_for_order = [file for file, span in ordered if span and not self.is_touched(file)]
        keeps_order = _weight(only_for_order) <= max(HEAVIEST, EFFORT * keys * row_weight)
        groups, strays, placed = list[Group](), list[Positions](), 0
        for file, span in ordered:
            before, inside = np.arange(placed, span.start), np.arange(span.start, span.stop)
            if keeps_order:
                groups += _new_groups("ordered", before, row_weight)
            else:
                strays.append(before)
            if keeps_order or self.is_touched(file):
                groups.append(self._group(file, inside, row_weight))
            else:
                groups.append(self._group(file, inside[:0], row_weight))
                strays.append(inside)
            placed = span.stop
        groups += _new_groups("ordered", np.arange(placed, keys), row_weight)
        groups += (self._group(file, np.arange(0), row_weight) for file in self.files if file.kind == "stray")
        if strays:
            groups += _new_groups("stray", np.concatenate(strays), row_weight)
        return _joined([group for group in groups if group.weight])

    def _group(self, file: KeyedFile, new: Positions, row_weight: float) -> Group:
        weight = file.weight * (file.rows - self.losses[file]) / file.rows + len(new) * row_weight
        piece = self._piece if file in self._cut else None
        return Group(file.kind, weight, [file], [new], self.is_touched(file) or len(new) > 0, piece)

    @functools.cached_property
    def _piece(self) -> float:
        return max(SMALLEST_PIECE, _weight(self.files) / PIECES)

    @functools.cached_property
    def _cut(self) -> set[KeyedFile]:
        """The files that are small pieces afterwards. Pieces are joined again once a delivery touches most of them."""
        if self.rewrites_all or sum(file.rows for file in self.files) < LEAST_CUT:
            return set()
        cut = [file for file in self.files if file.is_cut]
        if _weight([file for file in cut if self.losses[file]]) > 3 / 4 * _weight(cut):
            return set()
        large = [file for file in self.files if file.kind == "ordered" and file.weight > 2 * self._piece]
        touched = [file for file in large if self.losses[file]]
        if len(touched) >= 4 and sum(self.losses[file] for file in touched) < _weight(touched) / self._piece / 2:
            cut += touched
        return set(cut)


def _new_groups(kind: Kind, new: Positions, row_weight: float) -> list[Group]:
    if not len(new):
        return []
    parts = np.array_split(new, min(len(new), math.ceil(len(new) * row_weight)))
    return [Group(kind, len(part) * row_weight, new=[part]) for part in parts]


def _joined(groups: Sequence[Group]) -> list[Group]:
    """Join each group to the one before it, unless that is over twice as heavy.

    A row that arrives in a small delivery is thus written again only a few times before its file is full.
    """
    joined: list[Group] = []
    for group in groups:
        while joined and joined[-1].kind == group.kind and not (joined[-1].piece or group.piece):
            before, weight = joined[-1], joined[-1].weight + group.weight
            if weight > SMALL and (weight > HEAVIEST or before.weight > 2 * group.weight):
                break
            joined.pop()
            group = Group(group.kind, weight, before.files + group.files, before.new + group.new)
        joined.append(group)
    return joined


def _weight(files: Sequence[KeyedFile]) -> float:
    return sum(file.weight for file in files)
