"""The pieces of a delivery. Each can be loaded alone, by any thread or process, as often as needed."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

PIECE_ROWS = 1 << 17
PIECE_BYTES = 1 << 25
FULLEST = 6
"""The most `fullness` that is worked on at once."""

Mask = NDArray[np.bool_]
Positions = NDArray[np.int64]
Loader = Callable[[], pa.Table]

NO_POSITIONS: Positions = np.empty(0, np.int64)


class Piece(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def size(self) -> int:
        """Roughly the bytes that it takes in memory."""

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        """The row count and a loader for each batch: one batch, unless the piece is too large to hold at once.

        With `encoded`, a string column may come as a dictionary array, which is quicker to check.
        """


def fullness(rows: int, columns: int, size: float) -> float:
    """How much that is to work on at a time, where 1 is about right."""
    return max(rows / PIECE_ROWS, max(size, 8 * rows * columns) / PIECE_BYTES)


def size_of(table: pa.Table) -> int:
    """Roughly the bytes of its values. A dictionary may be shared with far more rows, so it counts in proportion."""

    def of_chunk(values: pa.Array) -> int:
        if not pa.types.is_dictionary(values.type):
            return values.nbytes
        return len(values) * values.dictionary.nbytes // max(len(values.dictionary), 1)

    return sum(of_chunk(values) for column in table.columns for values in column.chunks)


@dataclass(frozen=True, eq=False)
class MemoryPiece:
    table: pa.Table

    @property
    def rows(self) -> int:
        return self.table.num_rows

    @functools.cached_property
    def size(self) -> int:
        return size_of(self.table)

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        yield self.rows, lambda: self.table.select(columns)


@dataclass(frozen=True, eq=False)
class LoadedPiece(MemoryPiece):
    """A batch as it was loaded with `encoded`: its dictionaries stand for plain strings."""

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        if encoded:
            yield from super().loaders(columns, encoded)
        else:
            yield self.rows, lambda: decoded(self.table.select(columns))


@dataclass(frozen=True, eq=False)
class SpilledPiece:
    """A table that did not fit in memory, as an Arrow file."""

    blob: Blob
    rows: int
    size: int
    names: Sequence[str]

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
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

    @property
    def size(self) -> int:
        return self.piece.size * self.rows // max(self.piece.rows, 1)

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        start = 0
        for rows, load in self.piece.loaders(columns, encoded):
            dropped = within(self.dropped, start, rows)
            yield rows - len(dropped), functools.partial(_load_without, load, dropped)
            start += rows


@dataclass(frozen=True, eq=False)
class LabelledPiece:
    """A piece with more columns, each of one value."""

    piece: Piece
    rows: int
    size: int
    constants: Mapping[str, str | None]

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, Loader]]:
        for rows, load in self.piece.loaders([name for name in columns if name not in self.constants], encoded):
            yield rows, functools.partial(self._load, load, rows, columns)

    def _load(self, load: Loader, rows: int, columns: Sequence[str]) -> pa.Table:
        table = load()
        for name, value in self.constants.items():
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), rows))
        return table.select(columns)


def hold(table: pa.Table, scratch: Scratch) -> Piece:
    """Keep a table in memory while there is room, else in a file."""
    if scratch.reserve(table.nbytes):
        return MemoryPiece(table)
    folder, name = scratch.new_file(".arrow")
    options = pa.ipc.IpcWriteOptions(unify_dictionaries=True)
    with pa.ipc.new_file(folder.uri(name), table.schema, options=options) as writer:
        writer.write_table(table)
    return SpilledPiece(Blob(name, (folder, name), scratch), table.num_rows, size_of(table), table.column_names)


def within(positions: Positions, start: int, rows: int) -> Positions:
    """Those of the sorted positions that fall in a range of rows, counted from its start."""
    low, high = np.searchsorted(positions, [start, start + rows])
    return positions[low:high] - start


def before_dropping(kept: Positions, dropped: Positions) -> Positions:
    """Where rows stood before those at the sorted positions `dropped` were taken out."""
    return kept + np.searchsorted(dropped - np.arange(len(dropped)), kept, side="right")


def whole(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """A column as one array, copied only if it is in several chunks."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def plain_array(column: pa.ChunkedArray) -> pa.Array:
    """Return a column as one array that is no dictionary."""
    values = whole(column)
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def as_mask(flags: pa.ChunkedArray | pa.Array, nulls: bool = False) -> Mask:
    """Convert Arrow's booleans to numpy's, with `nulls` for each null. numpy unpacks bits faster than Arrow."""
    bits = whole(flags)

    def unpacked(buffer: pa.Buffer | None) -> Mask:
        packed, skipped = np.frombuffer(buffer or b"", np.uint8)[bits.offset // 8 :], bits.offset % 8
        return np.unpackbits(packed, count=skipped + len(bits), bitorder="little")[skipped:].view(bool)

    validity, values = bits.buffers()
    if not bits.null_count:
        return unpacked(values)
    return unpacked(values) | ~unpacked(validity) if nulls else unpacked(values) & unpacked(validity)


def stored_numbers(values: pa.Array) -> NDArray[Any]:
    """The buffer of an integer or float array, without a copy. What stands in the place of a null is arbitrary."""
    kind = np.dtype(values.type.to_pandas_dtype())
    return np.frombuffer(values.buffers()[1] or b"", kind, len(values), values.offset * kind.itemsize)


def as_flags(mask: Mask) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, pa.py_buffer(np.packbits(mask, bitorder="little"))], 0)


def joined(loaders: Sequence[Loader]) -> pa.Table:
    """Several small batches as one. A column stays a dictionary only if it is one in all of them."""
    tables = [load() for load in loaders]
    if not tables[0].num_columns:
        return pa.table([pa.nulls(sum(table.num_rows for table in tables))], names=["rows"]).select([])
    if any(table.schema != tables[0].schema for table in tables):
        tables = [decoded(table) for table in tables]
    return pa.concat_tables(tables)


def decoded(table: pa.Table) -> pa.Table:
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in table.schema.types]
    if kinds == table.schema.types:
        return table
    return table.cast(pa.schema(zip(table.column_names, kinds, strict=True)))


def _load_without(load: Loader, dropped: Positions) -> pa.Table:
    return without_rows(load(), dropped)


def without_rows(table: pa.Table, dropped: Positions) -> pa.Table:
    if not len(dropped):
        return table
    if not table.num_columns:
        return table.slice(len(dropped))
    keep = np.ones(table.num_rows, bool)
    keep[dropped] = False
    # Filtering column by column copies whole runs of rows, where `Table.filter` takes one row at a time.
    flags = as_flags(keep)
    return pa.table([column.filter(flags) for column in table.columns], schema=table.schema)
