"""What CSV files and sheets share: the options that say where the table is, and the doubts where they do not."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field

from dataraft_core.adapters.batch import Batch, Expected, empty_batch
from dataraft_core.adapters.footer import footer_rows, last_rows
from dataraft_core.adapters.header import SEARCHED_RECORDS, Header, Record, find_header
from dataraft_core.adapters.textual import TextFile
from dataraft_core.definition.frozen import Names, Text, definition, one_or_many
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery, Flaw, Skipped
from dataraft_core.delivery.pieces import as_mask
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.storage.blob import Blob

MOST_LINES = 1000
"""How far down a header may be, and how long a footer."""


def _header(value: Any) -> Any:
    if value is None or value is False:
        return value
    lines = one_or_many(value)
    if not lines or not all(type(line) is int and 1 <= line <= MOST_LINES for line in lines):
        raise DefinitionError(f"It takes the header's line from 1 to {MOST_LINES:,}, a list of lines, or false.")
    return tuple(sorted(set(lines))) if len(lines) > 1 else lines[0]


@definition
class TabularFile(TextFile):
    """A file with a header, and rows below it."""

    _: KW_ONLY
    header: Annotated[bool | int | tuple[int, ...] | None, BeforeValidator(_header)] = None
    columns: Names = ()
    footer: Annotated[int, Field(ge=0, le=MOST_LINES, strict=True)] | None = None
    comment: Text | None = None

    def top_records(self, blob: Blob, expected: Expected) -> list[Record]:
        """Return a file's first records, in which its header is looked for."""
        raise NotImplementedError

    def port_problems(self, context: Context) -> Iterator[str]:
        yield from super().port_problems(context)
        if named := self.describe().keys() & {"header", "columns", "footer", "comment", "quote", "escape"}:
            yield f"A port writes one header and its rows, so it takes no {choices(sorted(named))}."

    def as_written(self) -> TextFile:
        return super().as_written().replace(header=1, footer=0)

    def end_flaws(self, rows: Delivery, flaws: Sequence[Flaw], expected: Expected) -> Sequence[Flaw]:
        """Add a flaw if the last rows look like a total or notes. With `footer=0` they are rows."""
        if self.footer == 0 or not rows.origin.locate or len(set(rows.schema.names)) < len(rows.schema):
            return flaws
        last = [flaw for flaw in flaws[-1:] if flaw.is_row]
        places, lines = rows.origin.locate(np.arange(max(rows.rows - 1, 0), rows.rows))
        end = max([0, *lines, *(flaw.line for flaw in last)])
        if count := footer_rows(rows, expected.contract is not None):
            [place], [line] = rows.origin.locate(np.array([rows.rows - count]))
            remedy = f"Set footer={end - line + 1 + (self.footer or 0)} to skip it, or footer=0 if it is a row"
            text = ", ".join(last_rows(rows)[-count]).strip(", ")
            return [Flaw(place, line, "looks like a total or a note below the table", text, remedy), *flaws]
        if last and places and last[0].line > lines[0] and not last[0].remedy:
            first = min(flaw.line for flaw in flaws if flaw.line > lines[0])
            remedy = f"If it is no row, set footer={end - first + 1 + (self.footer or 0)}"
            if rows.rows < 3 and len(flaws) > rows.rows and self.header is None:
                remedy = f"If the table begins here, set header={first}"
            return [replace(flaw, remedy=remedy) if flaw.line == first else flaw for flaw in flaws]
        return flaws

    @property
    def _header_lines(self) -> tuple[int, ...] | None:
        if self.header is None:
            return None
        return () if self.header is False else one_or_many(self.header)

    @property
    def _top_lines(self) -> int:
        """How many lines must be looked at for the header, and for what follows it."""
        return max(self._header_lines or (), default=0) + 2 * SEARCHED_RECORDS

    def _header_in(self, records: Sequence[Record], expected: Expected) -> Header | None:
        return find_header(records, expected, self._header_lines, self.columns)

    def _header_batch(self, place: str, header: Header | None, delimiter: str = "\t") -> Batch:
        """Return a file's first batch, which has no rows."""
        if header is None:
            if self._header_lines:
                return empty_batch(
                    place, (), [Flaw(place, self._header_lines[0], "holds no header", "", "Correct header=")]
                )
            return empty_batch(place)

        def text(record: Record) -> str:
            return delimiter.join(record.cells).rstrip(delimiter)

        flaws = [Flaw(place, each.line, reason, text(each), remedy) for each, reason, remedy in header.doubts]
        above = [*header.above, *(header.records if self.columns else ())]
        skipped = [Skipped(place, each.line, "above the header", text(each)) for each in above if text(each)]
        return replace(empty_batch(place, header.names, flaws), headers=header.written, skipped=skipped)

    def _footer_batch(
        self, place: str, header: Header, lines: Sequence[tuple[int, str]], split: Callable[[str], Sequence[str]]
    ) -> Batch:
        """Return a text file's last batch, which has no rows."""
        footer = [Skipped(place, number, "footer", text, split(text)) for number, text in lines if text.strip()]
        return replace(empty_batch(place, header.names), skipped=footer)

    def _without_headers(self, batch: Batch, header: Header, expected: Expected) -> Batch:
        """Take out the rows that repeat the header. They are skipped if they cannot be rows, else flaws."""
        repeats = np.zeros(batch.table.num_rows, bool)
        if len(header.names) > 1 or self.header is None:
            for record in header.records:
                repeats |= _rows_like(batch.table, record.cells)
        if not repeats.any():
            return batch
        lines, text = np.asarray(batch.lines), ", ".join(header.written)
        batch = replace(batch, table=batch.table.filter(~repeats), lines=lines[~repeats])
        if self.header is not None or any(expected.get(name, pa.string()) != pa.string() for name in header.names):
            more = [Skipped(batch.place, line, "repeated header", text) for line in lines[repeats].tolist()]
            return replace(batch, skipped=[*batch.skipped, *more])
        remedy = f"Set header={header.records[0].line} to skip each repetition, or to read a lone column as it is"
        flaws = [Flaw(batch.place, line, "repeats the header", text, remedy) for line in lines[repeats].tolist()]
        return replace(batch, flaws=[*batch.flaws, *flaws])


def _rows_like(table: pa.Table, cells: Sequence[str]) -> Any:
    """Find the rows that have a header's names. In files that were joined, the first may follow a byte-order mark."""
    named = [(column, cell.strip()) for column, cell in zip(table.columns, cells, strict=False) if cell.strip()]
    found = np.full(table.num_rows, bool(named))
    for number, (column, name) in enumerate(reversed(named)):
        # Comparing all values of one column exactly is quick, and as a rule leaves nothing to compare.
        if number == 0 and len(named) > 1:
            found = as_mask(pc.is_in(column, pa.array([name, f" {name}", f"{name} ", name.lower(), name.upper()])))
        elif found.any():
            found[found] = as_mask(
                pc.equal(pc.utf8_lower(pc.utf8_trim(column.filter(found), ' \ufeff"')), name.lower())
            )
    return found
