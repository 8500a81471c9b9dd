"""The pieces of a delivery. Each can be loaded alone, by any thread or process, as often as needed."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

PIECE_ROWS = 1 << 17
PIECE_CELLS = 1 << 22

Mask = NDArray[np.bool_]
Positions = NDArray[np.int64]
Loader = Callable[[], pa.Table]


class Piece(Protocol):
    @property
    def rows(self) -> int: ...

    def parts(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        """The row count and a loader for each part: one part, unless the piece is too large to hold at once.

        With `encoded`, a string column may come as a dictionary array, which is quicker to check.
        """


def piece_rows(columns: int) -> int:
    """How many rows to work on at a time."""
    return max(1, min(PIECE_ROWS, PIECE_CELLS // max(columns, 1)))


@dataclass(frozen=True, eq=False)
class MemoryPiece:
    table: pa.Table

    @property
    def rows(self) -> int:
        return self.table.num_rows

    def parts(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        yield self.rows, lambda: self.table.select(columns)


@dataclass(frozen=True, eq=False)
class SpilledPiece:
    """A table that did not fit in memory, as an Arrow file."""

    blob: Blob
    rows: int
    names: Sequence[str]

    def parts(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        yield self.rows, functools.partial(self._load, columns)

    def _load(self, columns: Sequence[str]) -> pa.Table:
        fields = [self.names.index(name) for name in columns] or [0]
        with self.blob.open() as file:
            options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
            return pa.ipc.open_file(file, options=options).read_all().select(columns)


@dataclass(frozen=True, eq=False)
class FilteredPiece:
    """Another piece without the rows at the sorted positions `dropped`."""

    piece: Piece
    dropped: Positions

    @property
    def rows(self) -> int:
        return self.piece.rows - len(self.dropped)

    def parts(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        start = 0
        for rows, load in self.piece.parts(columns, encoded):
            dropped = within(self.dropped, start, rows)
            yield rows - len(dropped), functools.partial(_without, load, dropped)
            start += rows


def hold(table: pa.Table, scratch: Scratch) -> Piece:
    """Keep a table in memory while there is room, else in a file."""
    if scratch.reserve(table.nbytes):
        return MemoryPiece(table)
    folder, name = scratch.new_file(".arrow")
    with pa.ipc.new_file(
        folder.path(name), table.schema, options=pa.ipc.IpcWriteOptions(unify_dictionaries=True)
    ) as writer:
        writer.write_table(table)
    return SpilledPiece(Blob(name, (folder, name), scratch), table.num_rows, table.column_names)


def within(positions: Positions, start: int, rows: int) -> Positions:
    """Those of the sorted positions that fall in a range of rows, counted from its start."""
    low, high = np.searchsorted(positions, [start, start + rows])
    return positions[low:high] - start


def whole(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """A column as one array, copied only if it is in several chunks."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def as_mask(flags: pa.ChunkedArray | pa.Array, nulls: bool = False) -> Mask:
    return whole(flags.fill_null(nulls) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def _without(load: Loader, dropped: Positions) -> pa.Table:
    table = load()
    if not len(dropped):
        return table
    keep = np.ones(table.num_rows, bool)
    keep[dropped] = False
    # Filtering column by column copies whole runs of rows, where `Table.filter` takes one row at a time.
    flags = pa.array(keep)
    kept = [column.filter(flags) for column in table.columns]
    return pa.table(kept, schema=table.schema) if kept else table.slice(len(dropped))
