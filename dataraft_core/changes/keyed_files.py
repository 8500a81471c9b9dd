"""Parquet files with one row for each key, and finding keys in them.

The `ordered` files follow each other in key order, and none overlaps another. New keys that are scattered over all of
them wait in `stray` files, until it pays to sort them in. Each of those is sorted too. An `unsorted` file is from a
release that was published without changes.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from dataraft_core.changes.holders import files_to_search, shared_values
from dataraft_core.changes.key_hashes import KeyHashes, sorted_hashes
from dataraft_core.changes.keys import matching, spans
from dataraft_core.delivery.arrange import all_but, stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.delivery.pieces import NO_POSITIONS, Positions, within
from dataraft_core.errors import LakeError
from dataraft_core.storage.amendments import is_intact
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder

Kind = Literal["ordered", "stray", "unsorted"]
_FETCHED_WHOLE = 2
"""How many full files' worth may be held in memory."""


@dataclass(frozen=True, eq=False)
class KeyedFile:
    name: str
    sha256: str
    rows: int
    weight: float
    """Its size in memory, where 1 is that of a full file."""
    kind: Kind
    bounds: pa.Table | None
    """Its first and its last key, unless it is unsorted."""
    is_cut: bool = False
    """It is kept small, since few changes at a time come to it and its neighbours."""


@dataclass(frozen=True)
class Found:
    """Those of some wanted keys that the files hold."""

    wanted: Positions
    """Where each is among the wanted keys."""
    positions: Positions
    """Where its row is, counted through all of the files."""
    rows: pa.Table


@dataclass(frozen=True, eq=False)
class KeyedFiles:
    """A set of such files, read in one schema. With no files, it needs no place."""

    schema: pa.Schema
    key: Sequence[str]
    files: Sequence[KeyedFile] = ()
    folder: Folder | None = None
    hashes: KeyHashes | None = None
    _fetched: dict[KeyedFile, pa.Buffer] = field(default_factory=dict, repr=False)

    @functools.cached_property
    def starts(self) -> list[int]:
        """The position of each file's first row, and then the number of rows."""
        return list(itertools.accumulate((file.rows for file in self.files), initial=0))

    @property
    def rows(self) -> int:
        return self.starts[-1]

    def spans(self, keys: pa.Table) -> list[range]:
        """Return, for each file, the positions of those sorted keys that fall in its range."""
        found = [range(keys.num_rows)] * len(self.files)
        bounded = [number for number, file in enumerate(self.files) if file.bounds]
        if bounded:
            bounds = pa.concat_tables(self.files[number].bounds for number in bounded).combine_chunks()
            firsts, lasts = (bounds.take(np.arange(side, bounds.num_rows, 2)) for side in (0, 1))
            for number, low, high in zip(bounded, *spans(firsts, lasts, keys), strict=True):
                found[number] = range(low, high)
        return found

    def find(self, keys: pa.Table, columns: Sequence[str]) -> Found:
        """Look up sorted, distinct keys. Only files that may hold one are read, and of those only some columns."""
        names = list(dict.fromkeys([*self.key, *columns]))
        found = [Found(NO_POSITIONS, NO_POSITIONS, self.schema.empty_table().select(columns))]

        def search(placed: tuple[int, range]) -> Found:
            (number, span), file = placed, self.files[placed[0]]
            wanted = keys.slice(span.start, len(span))
            assert self.hashes
            may_hold = self.hashes.may_hold(file.name, keys.schema, lambda: sorted_hashes(Delivery.of(wanted)))
            if may_hold is False:
                return found[0]
            held = self.read(file).collect(names)
            offsets, places = matching(held.select(self.key), wanted)
            if may_hold is None and not len(offsets):
                self.hashes.remember(file.name, Delivery.of(held.select(self.key)))
            return Found(places + span.start, offsets + self.starts[number], held.select(columns).take(offsets))

        found += list(in_parallel(search, [(number, span) for number, span in enumerate(self.spans(keys)) if span]))
        return Found(
            np.concatenate([each.wanted for each in found]),
            np.concatenate([each.positions for each in found]),
            pa.concat_tables(each.rows for each in found),
        )

    def only(self, positions: Positions) -> Delivery:
        """Return the rows at sorted positions, without loading them."""
        offsets = self.by_file(positions)
        parts = (self.read(file).without(all_but(own, file.rows)) for file, own in offsets.items() if len(own))
        return stacked(self.schema, *parts)

    def without(self, positions: Positions) -> Delivery:
        """Return all rows but those at sorted positions, without loading them."""
        return stacked(self.schema, *(self.read(file).without(own) for file, own in self.by_file(positions).items()))

    def holding(self, values: Delivery, ignored: Positions) -> pa.Table:
        """Return the values of some columns that a row already has, other than those at the sorted positions."""
        if not (self.hashes and self.files and values.rows):
            return values.schema.empty_table()
        columns, offsets = values.schema.names, self.by_file(ignored)
        files = {file.name: file for file in self.files}
        names = files_to_search(list(files), lambda name: self.read(files[name]).select(columns), values, self.hashes)
        held = [self.read(files[name]).without(offsets[files[name]]).select(columns) for name in names]
        return shared_values(held, values)

    def by_file(self, positions: Positions) -> dict[KeyedFile, Positions]:
        """Split sorted positions by file, each counted from the start of its own."""
        return {file: within(positions, start, file.rows) for file, start in zip(self.files, self.starts, strict=False)}

    def read(self, file: KeyedFile) -> Delivery:
        """Return a file's rows, without loading them."""
        assert self.folder
        try:
            return read_parquet([Blob(self.folder.uri(file.name), self._content(file))], self.schema)
        except (FileNotFoundError, pa.ArrowInvalid) as error:
            raise self._damaged(file) from error

    def verified(self, file: KeyedFile) -> Delivery:
        """Return the rows of a file that is to be written again. New digests must not vouch for damaged rows."""
        assert self.folder
        try:
            blob = Blob(self.folder.uri(file.name), pa.py_buffer(self.folder.read(file.name)))
        except FileNotFoundError as error:
            raise self._damaged(file) from error
        if not is_intact(self.folder, file.name, blob.sha256, file.sha256):
            raise self._damaged(file)
        return read_parquet([blob], self.schema)

    def _content(self, file: KeyedFile) -> pa.Buffer | tuple[Folder, str]:
        """Return where to read a file. The first few in an object store are fetched whole, with one request each."""
        assert self.folder
        weight = file.weight + sum(each.weight for each in list(self._fetched))
        if file not in self._fetched and not self.folder.local and weight <= _FETCHED_WHOLE:
            self._fetched[file] = pa.py_buffer(self.folder.read(file.name))
        return self._fetched.get(file, (self.folder, file.name))

    def _damaged(self, file: KeyedFile) -> LakeError:
        assert self.folder
        return LakeError(
            f"{self.folder.uri(file.name)} is missing or has changed since it was published. Run verify()."
        )
