"""What the formats of untyped text share: their options, and joining the blocks that they read into one delivery."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator

from dataraft_core.adapters.file import File
from dataraft_core.definition.contract import TypeName
from dataraft_core.definition.frozen import Frozen, FrozenDict, Text, definition, one_or_many
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.types import arrow_type, is_number
from dataraft_core.delivery.delivery import Delivery, Flaw, Origin
from dataraft_core.delivery.pieces import Mask, Piece, Positions, as_mask, hold, whole, within
from dataraft_core.delivery.spelling import DECIMAL_COMMA, Notation
from dataraft_core.delivery.text import matches, text_bytes
from dataraft_core.errors import SourceError, choices
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch


@dataclass(frozen=True)
class Block:
    """Some rows of a file as string columns, the line of each, and the records that could not become rows."""

    place: str
    table: pa.Table
    lines: Positions | range
    flaws: Sequence[Flaw] = ()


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

    def blocks(self, blob: Blob, expected: Collection[str]) -> Iterator[Block]:
        """At least one block. `expected` names the columns to look for. A column may have an empty name."""
        raise NotImplementedError

    def decode(self, blobs: tuple[Blob, ...], context: Context, scratch: Scratch) -> Delivery:
        declared = {name: arrow_type(kind) for name, kind in self.types.items()}
        declared |= (
            {name: column.arrow_type for name, column in context.contract.columns.items()} if context.contract else {}
        )
        joined = _Joined(declared)
        for blob in blobs:
            for block in self.blocks(blob, declared):
                joined.add(block, scratch)
        if unknown := [name for name in self.types if name not in joined.names and joined.names]:
            raise SourceError(f"types= names {choices(unknown)}, which {blobs[0].label} does not have.")
        notation = Notation(self.decimal, self.date_format, joined.commas_seen and not self.decimal)
        origin = Origin(blobs, notation, self.types, tuple(joined.flaws), _Lines(joined.lines).locate)
        kept = [name for name in joined.names if name not in joined.unused]
        return Delivery(pa.schema([(name, pa.string()) for name in kept]), tuple(joined.pieces), origin)


@dataclass
class _Joined:
    declared: Mapping[str, pa.DataType]
    names: list[str] = field(default_factory=list)
    unused: set[str] = field(default_factory=set)
    """Columns with neither a name nor a value, such as those that a trailing separator makes."""
    pieces: list[Piece] = field(default_factory=list)
    lines: list[tuple[str, Positions | range]] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
    commas_seen: bool = False

    def add(self, block: Block, scratch: Scratch) -> None:
        names = [name or f"column_{number}" for number, name in enumerate(block.table.column_names, 1)]
        table = block.table.rename_columns(names)
        if not self.lines:
            self.names, self.unused = names, set(names) - set(block.table.column_names)
        elif sorted(names) != sorted(self.names):
            raise SourceError(f"{block.place} does not have the same columns as {self.lines[0][0]}.")
        self.unused = {name for name in self.unused if table[name].null_count == table.num_rows}
        self.pieces += [hold(table, scratch)] if table.num_rows else []
        self.lines.append((block.place, block.lines))
        self.flaws += block.flaws
        numeric = (
            values
            for name, values in zip(names, table.columns, strict=True)
            if is_number(self.declared.get(name, pa.int8()))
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
