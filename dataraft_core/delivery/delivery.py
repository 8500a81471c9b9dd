"""A delivery: one snapshot of a table, as an ordered set of pieces."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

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
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

R = TypeVar("R")
T = TypeVar("T")


@dataclass(frozen=True)
class Flaw:
    """A record of a file that could not become a row. `reason` holds no cell value; `text` does."""

    file: str
    line: int
    reason: str
    text: str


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


@dataclass(frozen=True, eq=False)
class Delivery:
    schema: pa.Schema
    pieces: tuple[Piece, ...] = field(repr=False)
    origin: Origin = field(default=Origin(), repr=False)
    files: tuple[Blob, ...] = field(default=(), repr=False)
    """Parquet files that hold exactly these rows and types, if there are any: they can be published as they are."""

    @classmethod
    def of(cls, data: Any, scratch: Scratch | None = None) -> "Delivery":
        """From a pandas, Arrow or polars table, or from a stream or iterable of them."""
        if isinstance(data, Delivery):
            return data
        if (table := frames.as_table(data)) is not None:
            chunks = (pa.Table.from_batches([batch]) for batch in table.to_batches())
            return cls(table.schema, tuple(map(MemoryPiece, _regrouped(chunks))))
        schema, tables = frames.as_stream(data)
        room = scratch or Scratch()
        return cls(schema, tuple(hold(table, room) for table in _regrouped(tables)))

    @property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def fullness(self) -> float:
        """How many parts of the usual size it makes."""
        return fullness(self.rows, len(self.schema), sum(piece.size for piece in self.pieces))

    def map(
        self, work: Callable[[int, pa.Table], R], columns: Sequence[str] | None = None, encoded: bool = False
    ) -> Iterator[R]:
        """Call `work(position of the first row, rows)` for each part, on all cores. Results come in order."""
        return in_parallel(lambda part: work(part[0], part[2]()), self.loaders(columns, encoded))

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        return self.map(lambda _, table: table, columns)

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        return (batch for table in self.tables(columns) for batch in table.to_batches(PIECE_ROWS))

    def reader(self, columns: Sequence[str] | None = None) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self._schema_of(columns), self.batches(columns))

    def collect(self, columns: Sequence[str] | None = None) -> pa.Table:
        return self._joined(self.tables(columns), columns)

    def to_pandas(self) -> Any:
        return frames.to_pandas(self.collect())

    def take(self, positions: Positions, columns: Sequence[str] | None = None) -> pa.Table:
        """The rows at sorted positions. Only the parts that hold one are read."""
        wanted = ((within(positions, start, rows), load) for start, rows, load in self.loaders(columns, True))
        tables = in_parallel(
            lambda part: part[1]().take(part[0]).cast(self._schema_of(columns)),
            (part for part in wanted if len(part[0])),
        )
        return self._joined(tables, columns)

    def without(self, positions: Positions) -> "Delivery":
        """This delivery less the rows at sorted positions."""
        if not len(positions):
            return self
        pieces = (FilteredPiece(piece, within(positions, start, piece.rows)) for start, piece in self.placed())
        return replace(self, pieces=tuple(pieces), files=())

    def select(self, columns: Sequence[str]) -> "Delivery":
        same = set(columns) == set(self.schema.names)
        return replace(self, schema=self._schema_of(columns), files=self.files if same else ())

    def placed(self) -> Iterator[tuple[int, Piece]]:
        """Each piece, with the position of its first row."""
        return zip(itertools.accumulate((piece.rows for piece in self.pieces), initial=0), self.pieces, strict=False)

    def loaders(self, columns: Sequence[str] | None, encoded: bool) -> Iterator[tuple[int, int, Loader]]:
        """Each part's first position, row count and loader. Small ones are joined, since each has a fixed cost."""
        start, names = 0, self._schema_of(columns).names
        found = (
            ((rows, load), fullness(rows, len(self.schema), piece.size * rows / piece.rows))
            for piece in self.pieces
            for rows, load in piece.loaders(names, encoded)
            if rows
        )
        for group in _gathered(found):
            counts, loaders = zip(*group, strict=True)
            yield start, sum(counts), loaders[0] if len(group) == 1 else functools.partial(joined, loaders)
            start += sum(counts)

    def _schema_of(self, columns: Sequence[str] | None) -> pa.Schema:
        if columns is None:
            return self.schema
        if unknown := set(columns) - set(self.schema.names):
            raise DefinitionError(f"There is no column {choices(unknown)}. There are: {choices(self.schema.names)}.")
        return pa.schema([self.schema.field(name) for name in columns])

    def _joined(self, tables: Iterable[pa.Table], columns: Sequence[str] | None) -> pa.Table:
        return pa.concat_tables(list(tables) or [self._schema_of(columns).empty_table()])


def _regrouped(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows in tables of about the usual size."""

    def slices(table: pa.Table) -> Iterator[tuple[pa.Table, float]]:
        count = math.ceil(weight := fullness(table.num_rows, table.num_columns, size_of(table)))
        even = math.ceil(table.num_rows / count)
        return ((table.slice(start, even), weight / count) for start in range(0, table.num_rows, even))

    return map(pa.concat_tables, _gathered(part for table in tables if table.num_rows for part in slices(table)))


def _gathered(weighed: Iterable[tuple[T, float]]) -> Iterator[list[T]]:
    """Consecutive items, in groups that are at least half full."""
    group, total = [], 0.0
    for item, weight in weighed:
        group.append(item)
        if (total := total + weight) >= 0.5:
            yield group
            group, total = [], 0.0
    if group:
        yield group
