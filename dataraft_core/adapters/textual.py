"""What the formats of untyped text share: their options, and joining the blocks that they read into one delivery."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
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


@dataclass(frozen=True)
class Block:
    """Some rows of a file as string columns, the line of each, and the records that could not become rows."""

    place: str
    table: pa.Table
    lines: Positions | range
    flaws: Sequence[Flaw] = ()
    strings: Collection[str] = ()
    """Columns in which the format marks as text what looks like a number, so that no type is inferred for them."""


@definition
class TextFile(File):
    """Its cells are read as text, which the gate then types exactly: by the contract, by `types`, or by inference."""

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
        if self.date_format and not is_date_format(self.date_format):
            yield "date_format must give the year, the month and the day, as '%d/%m/%Y' does, and a zone only as %z."

    def blocks(self, blob: Blob, expected: Expected) -> Iterator[Block]:
        """At least one block. A column may have an empty name."""
        raise NotImplementedError

    def decode(self, blobs: tuple[Blob, ...], context: Context, scratch: Scratch) -> Delivery:
        declared = {name: arrow_type(kind) for name, kind in self.types.items()}
        declared |= (
            {name: column.arrow_type for name, column in context.contract.columns.items()} if context.contract else {}
        )
        joined = _Joined(declared, self.sparse)
        for blob in blobs:
            for block in self.blocks(blob, declared):
                joined.add(block, scratch)
        if unknown := [name for name in self.types if name not in joined.names and joined.names]:
            raise SourceError(f"types= names {choices(unknown)}, which {blobs[0].label} does not have.")
        notation = Notation(self.decimal, self.date_format, joined.commas_seen and not self.decimal)
        types = dict.fromkeys(joined.strings, "string") | dict(self.types)
        origin = Origin(blobs, notation, types, tuple(joined.flaws), _Lines(joined.lines).locate)
        schema = pa.schema([(name, pa.string()) for name in joined.names if name not in joined.unused])
        pieces = (ConvertedPiece(piece, own, schema) if self.sparse else piece for piece, own in joined.pieces)
        return Delivery(schema, tuple(pieces), origin)

    def peek(self, blob: Blob) -> tuple[list[str], bool]:
        names: list[str] = []
        for block in self.blocks(blob, {}):
            names = block.table.column_names
            if block.table.num_rows:
                return names, True
        return names, False

    @contextlib.contextmanager
    def opened(self, blob: Blob, encoding: str, remedy: str) -> Iterator[pa.NativeFile]:
        """The file as a stream of UTF-8, for a block that raises `UnicodeError` where it is not."""
        compression = compression_of(blob.label)
        try:
            with blob.open() as file:
                yield pa.transcoding_input_stream(pa.input_stream(file, compression=compression), encoding, "utf-8")
        except UnicodeError:
            # The exception holds the file's bytes, so it is not kept as the cause.
            raise SourceError(f"{blob.label} is not {encoding} text. {remedy}") from None
        except OSError as error:
            if compression and not error.errno and not isinstance(error, StorageError):
                raise SourceError(
                    f"{blob.label} is not a whole {compression} file. Is it still being written?"
                ) from error
            raise

    def nulled(self, text: pa.Array) -> pa.Array:
        return pc.if_else(pc.is_in(text, pa.array(self.null, pa.string())), None, text) if self.null else text

    def typed_block(
        self,
        place: str,
        names: Sequence[str],
        columns: Sequence[Sequence[Any]],
        spell: Callable[[Any], str],
        lines: Sequence[int],
        flaws: Sequence[Flaw],
        expected: Expected,
    ) -> Block:
        """A block from a format whose cells have types of their own. Cells that are not text go through `spell`."""
        arrays, strings = [], []
        for number, (name, cells) in enumerate(zip(names, columns, strict=True), 1):
            kinds = set(map(type, cells)) - {type(None)}
            text = pa.nulls(len(cells), pa.string())
            if str in kinds:
                only = cells if len(kinds) == 1 else [cell if type(cell) is str else None for cell in cells]
                text = self.nulled(pa.array(only, pa.string()))
                if pc.any(matches(text, _NUMBER_OR_BOOL)).as_py():
                    strings.append(name or f"column_{number}")
            if kinds - {str}:
                spelled = pa.array([None if c is None or type(c) is str else spell(c) for c in cells], pa.string())
                if self.decimal == "," and is_number(expected.get(name, pa.int8())):
                    spelled = pc.replace_substring_regex(spelled, r"^(-?\d+)\.", r"\1,")
                text = pc.coalesce(text, spelled)
            arrays.append(text)
        return Block(place, pa.table(arrays, names=names), np.array(lines, np.int64), flaws, strings)


@dataclass
class _Joined:
    declared: Expected
    sparse: bool
    names: list[str] = field(default_factory=list)
    unused: set[str] = field(default_factory=set)
    """Columns with neither a name nor a value, such as those that a trailing separator makes."""
    strings: set[str] = field(default_factory=set)
    pieces: list[tuple[Piece, pa.Schema]] = field(default_factory=list)
    lines: list[tuple[str, Positions | range]] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
    commas_seen: bool = False

    def add(self, block: Block, scratch: Scratch) -> None:
        names = [name or f"column_{number}" for number, name in enumerate(block.table.column_names, 1)]
        table = block.table.rename_columns(names)
        if not self.lines:
            self.names, self.unused = names, set(names) - set(block.table.column_names)
        elif self.sparse:
            self.names = list(dict.fromkeys([*self.names, *names]))
        elif sorted(names) != sorted(self.names):
            raise SourceError(f"{block.place} does not have the same columns as {self.lines[0][0]}.")
        self.unused = {name for name in self.unused if table[name].null_count == table.num_rows}
        self.strings.update(block.strings)
        self.pieces += [(hold(table, scratch), table.schema)] if table.num_rows else []
        self.lines.append((block.place, block.lines))
        self.flaws += block.flaws
        if len(self.flaws) > MOST_FLAWS:
            first = self.flaws[0]
            raise SourceError(
                f"Over {MOST_FLAWS:,} lines are not rows: line {first.line} of {first.file} {first.reason}."
            )
        numeric = (
            values
            for name, values in zip(names, table.columns, strict=True)
            if is_number(self.declared.get(name, pa.string() if name in block.strings else pa.int8()))
        )
        self.commas_seen = self.commas_seen or any(_has_decimal_comma(whole(values)) for values in numeric)


def _has_decimal_comma(text: pa.Array) -> bool:
    return bool((text_bytes(text) == ord(",")).any() and pc.any(matches(text, DECIMAL_COMMA)).as_py())


@dataclass(frozen=True)
class _Lines:
    blocks: Sequence[tuple[str, Positions | range]]

    def locate(self, positions: Positions) -> tuple[list[str], list[int]]:
        places: list[str] = []
        found: list[int] = []
        start = 0
        for place, lines in self.blocks:
            rows = within(positions, start, len(lines))
            places += [place] * len(rows)
            found += (rows + lines.start if isinstance(lines, range) else lines[rows]).tolist()
            start += len(lines)
        return places, found


def empty_rows(table: pa.Table) -> Mask:
    """The rows in which no cell holds anything."""
    empty = np.ones(table.num_rows, bool)
    for column in table.columns:
        if not (empty := empty & as_mask(pc.equal(column, ""), nulls=True)).any():
            break
    return empty
