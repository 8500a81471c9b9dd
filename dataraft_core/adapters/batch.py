"""What a reader of text is told to look for, and the batches that it gives."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.contract import Contract
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.definition.types import arrow_type
from dataraft_core.delivery.delivery import Flaw, Skipped
from dataraft_core.delivery.pieces import Mask, Positions, as_mask

MOST_FLAWS = 100_000


class Expected(dict[str, pa.DataType]):
    """The columns that the contract or `types` declares."""

    def __init__(
        self, types: Mapping[str, str] = FrozenDict(), contract: Contract | None = None, filled: str | None = None
    ) -> None:
        """`filled` is a column that the run fills in, if a file lacks it."""
        super().__init__({name: arrow_type(kind) for name, kind in types.items()})
        self.contract, self.required = contract, set()
        if contract:
            self.update({name: column.arrow_type for name, column in contract.columns.items()})
            self.required = {name for name, column in contract.columns.items() if column.required}
        self.aliases = contract.aliases if contract else {}
        self.enough = len(self.keys() - {filled})
        """How many of them a line must have, for the search for the header to end there."""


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
    numbers: Collection[str] = ()
    """Columns with numbers that the format itself has as such, and that are spelled with a point."""
    texts: Collection[str] = ()
    """Columns with cells that such a format has as text."""
    skipped: Sequence[Skipped] = ()
    headers: Sequence[str] = ()
    """In a file's first batch, the names as they are written there."""
    delimiter: str | None = None

    def starting_at(self, line: int) -> "Batch":
        """Return it with its lines counted from this one, and not from 0."""
        lines = range(line, line + len(self.lines)) if isinstance(self.lines, range) else line + self.lines
        flaws = [replace(flaw, line=line + flaw.line) for flaw in self.flaws]
        skipped = [replace(each, line=line + each.line) for each in self.skipped]
        return replace(self, lines=lines, flaws=flaws, skipped=skipped)


def numbered_name(number: int) -> str:
    """Return the name of a column that has none, by its position from 1."""
    return f"column_{number}"


def empty_batch(place: str, names: Collection[str] = (), flaws: Sequence[Flaw] = ()) -> Batch:
    """Return a batch with these columns and no rows."""
    return Batch(place, pa.table([pa.array([], pa.string())] * len(names), names=list(names)), range(0), flaws)


def empty_rows(table: pa.Table) -> Mask:
    """Find the rows of string columns in which no cell holds anything."""
    empty = np.ones(table.num_rows, bool)
    for column in table.columns:
        empty &= as_mask(pc.equal(column, ""), nulls=True)
        if not empty.any():
            break
    return empty
