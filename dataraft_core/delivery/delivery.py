"""A delivery: one snapshot of a table, as an ordered set of pieces."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Literal, TypeVar

import pyarrow as pa

from dataraft_core.delivery import frames
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import (
    PIECE_ROWS,
    FilteredPiece,
    Loader,
    MemoryPiece,
    Piece,
    Positions,
    fullness,
    hold,
    joined,
    size_of,
    within,
)
from dataraft_core.delivery.spelling import Notation
from dataraft_core.errors import DefinitionError, SourceError, choices
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

R = TypeVar("R")
T = TypeVar("T")

MOST_COLUMNS = 16_384
"""As many as a spreadsheet has."""


@dataclass(frozen=True)
class Flaw:
    """A record of a file that could not become a row. `reason` holds no cell value; `text` does."""

    file: str
    line: int
    reason: str
    text: str
    remedy: str = ""
    """The option that settles it, as a sentence."""
    is_row: bool = False
    """It is only this record that is wrong, so all others have been read."""

    def __str__(self) -> str:
        return f"line {self.line} {self.reason}. {self.remedy}" if self.remedy else f"line {self.line} {self.reason}"


@dataclass(frozen=True)
class Skipped:
    """A line of a file that is no part of its table."""

    file: str
    line: int
    why: Literal["above the header", "repeated header", "comment", "footer"]
    text: str
    cells: Sequence[str] = ()
    """Those of a footer's line."""


@dataclass(frozen=True, eq=False)
class Origin:
    """What a reader knows of the files behind a delivery."""

    blobs: tuple[Blob, ...] = ()
    notation: Notation | None = None
    """Set if the string columns are untyped text, which the gate has yet to read as numbers, dates and so on."""
    types: Mapping[str, str] = field(default_factory=dict)
    """Types that the source declares, for columns that no contract covers."""
    flaws: tuple[Flaw, ...] = ()
    locate: Callable[[Positions], tuple[Sequence[str], Sequence[int]]] | None = None
    """The file (or sheet) and the line of the rows at sorted positions."""
    about: Mapping[str, Any] = field(default_factory=dict)
    """JSON-ready provenance that only the read itself could tell. It joins the record of the input."""
    selection: Mapping[str, Any] = field(default_factory=dict)
    """All that decided which rows the bytes gave, such as a sheet, the read options and the columns of folders."""
    notations: Mapping[str, Notation] = field(default_factory=dict)
    """Those of the columns that differ from `notation`."""
    delimiter: str | None = None
    texts: Collection[str] = ()
    """The columns that are declared as no numbers."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Each column's name as the file has it."""
    skipped: tuple[Skipped, ...] = ()
    sparse: bool = False
    """Whether a record may leave out columns, so that an absent column is only null."""
    stands: Literal["changed", "whole"] | None = None
    """Set if the rows are as a table has them now: those of a database that changed, or all of a product's changes."""
    open_for: timedelta | None = None
    """For how long the oldest transaction had been open that may yet add rows, if the database tells."""

    def notation_of(self, column: str) -> Notation:
        return self.notations.get(column) or self.notation or Notation()


@dataclass(frozen=True, eq=False)
class Delivery:
    """One snapshot of a table's rows. It can be read any number of times, batch by batch.

    Attributes:
        schema: The columns and their types.
        pieces: The stored runs of rows, in order. Each can be loaded again.
        origin: What the reader knows of the files behind the rows.
        files: Parquet files that hold exactly these rows and types, if there are any. They are not encoded again.
    """

    schema: pa.Schema
    pieces: tuple[Piece, ...] = field(repr=False)
    origin: Origin = field(default=Origin(), repr=False)
    files: tuple[Blob, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, data: Any, scratch: Scratch | None = None) -> "Delivery":
        """Make a delivery of rows that Python holds or yields.

        Args:
            data: A pandas, Arrow or polars table, or a stream or iterable of them. A delivery is returned as it is.
            scratch: Where a stream's rows are kept. By default they get room of their own.

        Returns:
            The delivery. A stream has been read to its end.

        Raises:
            DataRaftError: It is no table, or a stream is empty or changes its columns.
        """
        if isinstance(data, Delivery):
            return data
        if (table := frames.as_table(data)) is not None:
            batches = (pa.Table.from_batches([batch]) for batch in table.to_batches())
            return cls(table.schema, tuple(map(MemoryPiece, _regrouped(batches))))
        schema, tables = frames.as_stream(data)
        room = scratch or Scratch()
        return cls(schema, tuple(hold(table, room) for table in _regrouped(tables)))

    @property
    def rows(self) -> int:
        """How many rows it has."""
        return sum(piece.rows for piece in self.pieces)

    @property
    def fullness(self) -> float:
        """How many batches of the usual size it makes."""
        return fullness(self.rows, len(self.schema), sum(piece.size for piece in self.pieces))

    def map(
        self, work: Callable[[int, pa.Table], R], columns: Sequence[str] | None = None, encoded: bool = False
    ) -> Iterator[R]:
        """Call a function for each batch, on all cores.

        Args:
            work: Gets the position of the batch's first row, and the batch.
            columns: The columns to read, in this order. By default all.
            encoded: Whether a string column may come as a dictionary array.

        Returns:
            What `work` returned, in the order of the rows.
        """
        return in_parallel(lambda batch: work(batch[0], batch[2]()), self.loaders(columns, encoded))

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Read the rows as Arrow tables.

        Args:
            columns: The columns to read, in this order. By default all.

        Returns:
            One table for each batch, in order.
        """
        return self.map(lambda _, table: table, columns)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Read the rows as Arrow record batches.

        Args:
            columns: The columns to read, in this order. By default all.

        Returns:
            The record batches, in order.
        """
        return (batch for table in self.tables(columns) for batch in table.to_batches(PIECE_ROWS))

    def reader(self, columns: Sequence[str] | None = None) -> pa.RecordBatchReader:
        """Open the rows as an Arrow stream.

        Args:
            columns: The columns to read, in this order. By default all.

        Returns:
            A reader that can be read once.

        Raises:
            DefinitionError: There is no such column.
        """
        return pa.RecordBatchReader.from_batches(self._schema_of(columns), self.batches(columns))

    def collect(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Read all rows into memory.

        Args:
            columns: The columns to read, in this order. By default all.

        Returns:
            One Arrow table.

        Raises:
            DefinitionError: There is no such column.
        """
        return self._joined(self.tables(columns), columns)

    def to_pandas(self) -> Any:
        """Read all rows into a new pandas frame. Integers and booleans get nullable types."""
        return frames.to_pandas(self.collect())

    def take(self, positions: Positions, columns: Sequence[str] | None = None) -> pa.Table:
        """Read some rows. Only the batches that hold one are loaded.

        Args:
            positions: The rows' positions, from 0 and sorted.
            columns: The columns to read, in this order. By default all.

        Returns:
            One Arrow table.

        Raises:
            DefinitionError: There is no such column.
        """
        schema = self._schema_of(columns)
        placed = ((within(positions, start, rows), load) for start, rows, load in self.loaders(columns, True))
        wanted = ((offsets, load) for offsets, load in placed if len(offsets))
        return self._joined(in_parallel(lambda batch: batch[1]().take(batch[0]).cast(schema), wanted), columns)

    def without(self, positions: Positions) -> "Delivery":
        """Leave some rows out, reading nothing.

        Args:
            positions: The rows' positions, from 0 and sorted.

        Returns:
            A delivery of the other rows.
        """
        if not len(positions):
            return self
        pieces = (FilteredPiece(piece, within(positions, start, piece.rows)) for start, piece in self.placed())
        return replace(self, pieces=tuple(pieces), files=())

    def select(self, columns: Sequence[str]) -> "Delivery":
        """Narrow the delivery to some columns, reading nothing.

        Args:
            columns: The columns to keep, in this order.

        Returns:
            A delivery of the same rows.

        Raises:
            DefinitionError: There is no such column.
        """
        files = self.files if set(columns) == set(self.schema.names) else ()
        return replace(self, schema=self._schema_of(columns), files=files)

    def placed(self) -> Iterator[tuple[int, Piece]]:
        """Pair each piece with the position of its first row."""
        return zip(itertools.accumulate((piece.rows for piece in self.pieces), initial=0), self.pieces, strict=False)

    def loaders(self, columns: Sequence[str] | None, encoded: bool) -> Iterator[tuple[int, int, Loader]]:
        """Plan the batches. Small ones are joined, since each has a fixed cost.

        Args:
            columns: The columns to read, or None for all.
            encoded: Whether a string column may come as a dictionary array.

        Yields:
            Each batch's first position, its row count, and a function that loads it.
        """
        start, names = 0, self._schema_of(columns).names
        found = (
            ((rows, load), fullness(rows, len(self.schema), piece.size * rows / piece.rows))
            for piece in self.pieces
            for rows, load in piece.loaders(names, encoded)
            if rows
        )
        for group in _gathered(found):
            counts, loaders = zip(*group, strict=True)
            load = loaders[0] if len(loaders) == 1 else functools.partial(joined, loaders)
            yield start, sum(counts), load
            start += sum(counts)

    def _schema_of(self, columns: Sequence[str] | None) -> pa.Schema:
        if columns is None:
            return self.schema
        if unknown := set(columns) - set(self.schema.names):
            raise DefinitionError(f"There is no column {choices(unknown)}. There are: {choices(self.schema.names)}.")
        return pa.schema([self.schema.field(name) for name in columns])

    def _joined(self, tables: Iterable[pa.Table], columns: Sequence[str] | None) -> pa.Table:
        return pa.concat_tables(list(tables) or [self._schema_of(columns).empty_table()])


def refuse_wide(place: str, columns: int) -> None:
    """Raise `SourceError` if a source has more columns than any table does."""
    if columns > MOST_COLUMNS:
        raise SourceError(
            f"{place} has {columns:,} columns, past the limit of {MOST_COLUMNS:,}. Has it lost its line breaks?"
        )


def _regrouped(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Return the same rows in batches of about the usual size."""

    def slices() -> Iterator[tuple[pa.Table, float]]:
        for table in filter(len, tables):
            weight = fullness(table.num_rows, table.num_columns, size_of(table))
            even = math.ceil(table.num_rows / math.ceil(weight))
            for start in range(0, table.num_rows, even):
                yield table.slice(start, even), weight / math.ceil(weight)

    return map(pa.concat_tables, _gathered(slices()))


def _gathered(weighed: Iterable[tuple[T, float]]) -> Iterator[list[T]]:
    """Consecutive items, in groups that are at least half full."""
    group, total = [], 0.0
    for item, weight in weighed:
        group.append(item)
        total += weight
        if total >= 0.5:
            yield group
            group, total = [], 0.0
    if group:
        yield group
