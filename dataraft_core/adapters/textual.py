"""What the formats of untyped text share: their options, and joining the batches that they read into one delivery."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator

from dataraft_core.adapters.file import File, compression_of
from dataraft_core.definition.contract import TypeName
from dataraft_core.definition.frozen import Frozen, FrozenDict, Text, definition, one_or_many
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.types import arrow_type, is_number
from dataraft_core.delivery.convert import ConvertedPiece
from dataraft_core.delivery.delivery import Delivery, Flaw, Origin
from dataraft_core.delivery.pieces import Mask, Piece, Positions, as_mask, hold, whole, within
from dataraft_core.delivery.spelling import DECIMAL_COMMA, Notation, is_date_format
from dataraft_core.delivery.text import matches, text_bytes
from dataraft_core.errors import SourceError, StorageError, choices
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

MOST_FLAWS = 100_000
_NUMBER_OR_BOOL = r"(?i)true|false|nan|-?inf(inity)?|-?\d+([.,]\d+)?(e[+-]?\d+)?"

Expected = Mapping[str, pa.DataType]
"""The columns that the contract or `types` declares."""
Lines = Positions | range
"""The line of each row. A range takes no memory."""


@dataclass(frozen=True)
class Batch:
    """Some rows of a file as string columns, the line of each, and the records that could not become rows."""

    place: str
    table: pa.Table
    lines: Lines
    flaws: Sequence[Flaw] = ()
    strings: Collection[str] = ()
    """Columns in which the format marks as text what looks like a number, so that no type is inferred for them."""


def empty_batch(place: str, names: Collection[str] = (), flaws: Sequence[Flaw] = ()) -> Batch:
    """Return a batch with these columns and no rows."""
    return Batch(place, pa.table([pa.array([], pa.string())] * len(names), names=list(names)), range(0), flaws)


@definition
class TextFile(File):
    """A file whose cells are read as text. The gate types them exactly: by the contract, `types`, or inference."""

    _: KW_ONLY
    null: Annotated[tuple[str, ...], BeforeValidator(one_or_many)] = ()
    """Markers of a missing value, besides an empty cell."""
    types: Annotated[Mapping[str, TypeName], Frozen] = field(default_factory=FrozenDict)
    decimal: Literal[".", ","] | None = None
    date_format: Text | None = None
    """A `strptime` format, such as `%d/%m/%Y`."""

    read_once: ClassVar = True
    sparse: ClassVar[bool] = False
    """Whether a record may leave out columns, which are then null."""

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        """Yield the mistakes in the options."""
        if self.date_format and not is_date_format(self.date_format):
            yield "date_format must give the year, the month and the day, as '%d/%m/%Y' does, and a zone only as %z."

    def batches(self, blob: Blob, expected: Expected) -> Iterator[Batch]:
        """Yield a file's rows in at least one batch. A column may have an empty name."""
        raise NotImplementedError

    def decode(self, blobs: tuple[Blob, ...], context: Context, scratch: Scratch) -> Delivery:
        """Read files as one delivery of string columns.

        Args:
            blobs: The files, in order.
            context: The run, whose contract names the columns to look for.
            scratch: Takes the rows that do not fit in memory.

        Returns:
            The rows. Their origin tells the line of each, and the records that could not become rows.

        Raises:
            SourceError: A file is unreadable, has other columns than the first, or lacks one that `types` names.
        """
        declared = {name: arrow_type(kind) for name, kind in self.types.items()}
        declared |= {name: column.arrow_type for name, column in context.columns.items()}
        joined = _Joined(declared, self.sparse)
        for blob in blobs:
            for batch in self.batches(blob, declared):
                joined.add(batch, scratch)
        if unknown := [name for name in self.types if name not in joined.names and joined.names]:
            raise SourceError(f"types= names {choices(unknown)}, which {blobs[0].label} does not have.")
        notation = Notation(self.decimal, self.date_format, joined.commas_seen and not self.decimal)
        types = dict.fromkeys(joined.strings, "string") | dict(self.types)
        origin = Origin(blobs, notation, types, tuple(joined.flaws), functools.partial(_locate, joined.lines))
        schema = pa.schema([(name, pa.string()) for name in joined.names if name not in joined.unused])
        pieces = [piece for piece, _ in joined.pieces]
        if self.sparse:
            pieces = [ConvertedPiece(piece, own, schema) for piece, own in joined.pieces]
        return Delivery(schema, tuple(pieces), origin)

    def peek(self, blob: Blob) -> tuple[list[str], bool]:
        """Return the names of a file's columns, and whether it has any row."""
        for batch in self.batches(blob, {}):
            if batch.table.num_rows:
                break
        return batch.table.column_names, batch.table.num_rows > 0

    @property
    def _null_marker(self) -> str:
        """What is written for a null."""
        return self.null[0] if self.null else ""

    @contextlib.contextmanager
    def _opened(self, blob: Blob, encoding: str, remedy: str) -> Iterator[pa.NativeFile]:
        """Open the file as a stream of UTF-8. A `UnicodeError` in the `with` body becomes a `SourceError`."""
        compression = compression_of(blob.label)
        try:
            with blob.open() as file:
                yield pa.transcoding_input_stream(pa.input_stream(file, compression=compression), encoding, "utf-8")
        except UnicodeError:
            # The exception holds the file's bytes, so it is not kept as the cause.
            raise SourceError(f"{blob.label} is not {encoding} text. {remedy}") from None
        except OSError as error:
            if compression and not error.errno and not isinstance(error, StorageError):
                message = f"{blob.label} is not a whole {compression} file. Is it still being written?"
                raise SourceError(message) from error
            raise

    def _nulled(self, values: pa.Array) -> pa.Array:
        """Make null the strings that are markers of a missing value."""
        if not self.null or values.type != pa.string():
            return values
        return pc.if_else(pc.is_in(values, pa.array(self.null, pa.string())), None, values)

    def _text_table(
        self, names: Sequence[str], columns: Iterable[Sequence[Any]], spell: Callable[[Any], str], expected: Expected
    ) -> tuple[pa.Table, list[str]]:
        """Make string columns of cells that have types of their own. Those that are not text go through `spell`.

        Returns:
            The table, and the columns for `Batch.strings`.
        """
        arrays, strings = [], []
        for number, (name, cells) in enumerate(zip(names, columns, strict=True), 1):
            kinds = set(map(type, cells)) - {type(None)}
            text = pa.nulls(len(cells), pa.string())
            if str in kinds:
                text = self._nulled(pa.array([cell if type(cell) is str else None for cell in cells], pa.string()))
                if pc.any(matches(text, _NUMBER_OR_BOOL)).as_py():
                    strings.append(name or f"column_{number}")
            if kinds - {str}:
                spelled = pa.array([None if c is None or type(c) is str else spell(c) for c in cells], pa.string())
                if self.decimal == "," and (name not in expected or is_number(expected[name])):
                    spelled = pc.replace_substring_regex(spelled, r"^(-?\d+)\.", r"\1,")
                text = pc.coalesce(text, spelled)
            arrays.append(text)
        return pa.table(arrays, names=names), strings


@dataclass
class _Joined:
    """The batches that have been read so far, from all files of a source."""

    declared: Expected
    sparse: bool
    names: list[str] = field(default_factory=list)
    unused: set[str] = field(default_factory=set)
    """Columns with neither a name nor a value, such as those that a trailing separator makes."""
    strings: set[str] = field(default_factory=set)
    pieces: list[tuple[Piece, pa.Schema]] = field(default_factory=list)
    lines: list[tuple[str, Lines]] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
    commas_seen: bool = False

    def add(self, batch: Batch, scratch: Scratch) -> None:
        names = [name or f"column_{number}" for number, name in enumerate(batch.table.column_names, 1)]
        table = batch.table.rename_columns(names)
        if not self.lines:
            self.names, self.unused = names, set(names) - set(batch.table.column_names)
        elif self.sparse:
            self.names = list(dict.fromkeys([*self.names, *names]))
        elif sorted(names) != sorted(self.names):
            raise SourceError(f"{batch.place} does not have the same columns as {self.lines[0][0]}.")
        self.unused = {name for name in self.unused if table[name].null_count == table.num_rows}
        self.strings.update(batch.strings)
        if table.num_rows:
            self.pieces.append((hold(table, scratch), table.schema))
        self.lines.append((batch.place, batch.lines))
        self.flaws += batch.flaws
        if len(self.flaws) > MOST_FLAWS:
            example = f"line {self.flaws[0].line} of {self.flaws[0].file} {self.flaws[0].reason}"
            raise SourceError(f"Over {MOST_FLAWS:,} lines are not rows: {example}.")
        types = {**dict.fromkeys(batch.strings, pa.string()), **self.declared}
        for name, values in zip(names, table.columns, strict=True):
            if not self.commas_seen and (name not in types or is_number(types[name])):
                self.commas_seen = _has_decimal_comma(whole(values))


def _has_decimal_comma(text: pa.Array) -> bool:
    return bool((text_bytes(text) == ord(",")).any() and pc.any(matches(text, DECIMAL_COMMA)).as_py())


def _locate(batches: Sequence[tuple[str, Lines]], positions: Positions) -> tuple[list[str], list[int]]:
    """Return the place and the line of the rows at sorted positions."""
    places, found, start = [], [], 0
    for place, lines in batches:
        rows = within(positions, start, len(lines))
        places += [place] * len(rows)
        if isinstance(lines, range):
            found += (lines.start + rows).tolist()
        else:
            found += lines[rows].tolist()
        start += len(lines)
    return places, found


def empty_rows(table: pa.Table) -> Mask:
    """Find the rows of string columns in which no cell holds anything."""
    empty = np.ones(table.num_rows, bool)
    for column in table.columns:
        empty &= as_mask(pc.equal(column, ""), nulls=True)
        if not empty.any():
            break
    return empty
