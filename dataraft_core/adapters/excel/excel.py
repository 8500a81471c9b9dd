"""A sheet of a workbook as a source, and a workbook of one sheet as a target."""

import contextlib
import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from dataclasses import KW_ONLY, replace
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np
import pyarrow as pa

from dataraft_core.adapters.batch import Batch, Expected, empty_batch, empty_rows
from dataraft_core.adapters.compression import compression_of
from dataraft_core.adapters.excel.markup import Markup, read_markup, refuse_huge, with_zeros
from dataraft_core.adapters.excel.sheet import (
    MergedNumber,
    Row,
    Sheet,
    is_comment,
    spelled,
    split_footer,
    uniform_moments,
)
from dataraft_core.adapters.excel.writer import examine, write_workbook
from dataraft_core.adapters.file import format_suffix
from dataraft_core.adapters.header import Header, Record
from dataraft_core.adapters.tabular import TabularFile
from dataraft_core.definition.frozen import Text, definition
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery, Flaw, Skipped
from dataraft_core.display.workbook import REPORT_SHEET, SEMICOLONS, TABLE_SHEET
from dataraft_core.errors import ConflictError, SourceError, UnfitError, choices, require
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import split

BATCH_CELLS = 1 << 19


@definition
class Excel(TabularFile):
    """A sheet of a workbook as a source, or a workbook of one sheet as a target. It needs the extra `excel`.

    Args:
        path: A file or, for a source, also a folder or a glob. `{business_date}` in it is filled in. Only `.xlsx` is
            written; `.xlsm`, `.xlsb`, `.xls` and `.ods` are read too.
        storage_options: Settings for an object store.
        allow_repeats: Whether two files of one delivery may have the same bytes. Each then counts.
        files: Which of the files that a source finds are its delivery: `all`, or the `latest` by name.
        null: Markers of a missing value, besides an empty cell. The first is written in a row of only nulls.
        types: Types of columns that no contract covers.
        decimal: `"."` or `","`, for numbers in text cells. The other mark then separates thousands.
        date_format: A `strptime` format with a year, a month and a day, for dates in text cells.
        header, columns, footer, comment: As for `Csv`, with the sheet's rows as lines.
        sheet: The sheet's name. By default the one visible sheet whose header fits the contract best is read, and
            `Sheet1` is written.

    Raises:
        DefinitionError: An option is invalid.
    """

    _: KW_ONLY
    sheet: Text | None = None

    suffixes: ClassVar = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

    def problems(self) -> Iterator[str]:
        """Yield the mistakes in the options."""
        yield from super().problems()
        if compression_of(self.path):
            yield "A workbook is compressed already. Give the path of the workbook itself."

    def batches(self, blob: Blob, expected: Expected) -> Iterator[Batch]:
        """Yield a sheet's rows as string columns, beginning with an empty batch for the header."""
        with _workbook(blob) as (book, file):
            if REPORT_SHEET in book.sheet_names and self.sheet != TABLE_SHEET:
                yield from self._corrected(book, blob, expected)
                return
            sheet = self._chosen(book, blob.label, expected)
            markup = read_markup(file, sheet.name) if sheet else Markup()
        place = f"{blob.label}[{sheet.name}]" if sheet else blob.label
        yield self._header_batch(place, sheet.header if sheet else None)
        if not (sheet and (header := sheet.header)):
            return

        footer, skipped = list[tuple[int, Row]](), list[Skipped]()
        rows = split_footer(sheet.rows(self._header_lines or ()), self.footer or 0, footer)
        rows = self._table_rows(place, sheet, header, rows, markup, expected, skipped)
        while some := list(itertools.islice(rows, BATCH_CELLS // len(header.names) + 1)):
            yield self._without_headers(self._batch(place, header.names, some, expected), header, expected)
        end = footer[0][0] if footer else sheet.cells.end[0] + 2
        for line, cell in markup.uncalculated:
            if header.last_line < line < end and line not in markup.totals:
                raise SourceError(
                    f"{place} has a formula with no stored result in {cell}. "
                    "Open the workbook in a spreadsheet program, recalculate it, and save it."
                )
        skipped += [Skipped(place, line, "footer", _text(row), list(map(spelled, row))) for line, row in footer]
        yield replace(empty_batch(place, header.names), skipped=skipped)

    def top_records(self, blob: Blob, expected: Expected) -> list[Record]:
        with _workbook(blob) as (book, _):
            sheet = self._chosen(book, blob.label, expected)
        return sheet.records(self._top_lines, self.comment, ()) if sheet else []

    def write(self, delivery: Any, context: Context) -> dict[str, Any]:
        """Replace the workbook, atomically, with one whose only sheet holds the rows.

        Args:
            delivery: A `Delivery`, or a pandas, Arrow or polars table.
            context: The run, whose business date completes the path.

        Returns:
            The receipt, with the number of `rows`.

        Raises:
            ConflictError: The workbook has another sheet, which would be lost.
            UnfitError: A sheet cannot hold the rows as they are.
        """
        held = self._sheets_at(self.address(context))
        replaced = self.sheet or next(iter(held), None)
        if lost := [name for name in held if name != replaced]:
            raise ConflictError(
                f"Writing {self.address(context)} replaces the whole workbook, which also has the sheet "
                f"{choices(lost)}. Give the port a workbook of its own."
            )
        return super().write(delivery, context)

    def refuse_unfit(self, delivery: Delivery, context: Context) -> None:
        """Raise `UnfitError` if the path or the sheet's name will not do, or a sheet cannot hold the rows."""
        self._sheet_to_write()
        examine(delivery, self._null_marker)

    def encode(self, delivery: Delivery, path: Path) -> None:
        """Write the workbook to a local file. Raises `UnfitError` as `refuse_unfit` does."""
        write_workbook(delivery, path, self._sheet_to_write(), self._null_marker)

    def _sheet_to_write(self) -> str:
        sheet = self.sheet or "Sheet1"
        if format_suffix(self.path) != ".xlsx":
            raise UnfitError("Excel writes only .xlsx files. Change the ending of the path.")
        if len(sheet) > 31 or re.search(r"[\[\]:*?/\\]|^'|'$", sheet):
            raise UnfitError("the name of a sheet has at most 31 characters, and none of [ ] : * ? / \\.")
        return sheet

    def _sheets_at(self, address: str) -> list[str]:
        """Return the names of a workbook's sheets, or none if there is no workbook."""
        calamine = require("python_calamine", "Writing Excel files", "excel")
        folder, name = split(address, self.storage_options)
        if folder.file(name):
            with contextlib.suppress(calamine.CalamineError):
                return calamine.CalamineWorkbook.from_filelike(io.BytesIO(folder.read(name))).sheet_names
        return []

    def _corrected(self, book: Any, blob: Blob, expected: Expected) -> Iterator[Batch]:
        """Read a report's workbook that has come back. Its layout is ours, whatever that of the sender's files is."""
        if TABLE_SHEET not in book.sheet_names:
            raise SourceError(f"{blob.label} is a report that has no table. Correct the original file instead.")
        notes = [
            cell for row in book.get_sheet_by_name(REPORT_SHEET, load_merged_cells=False).to_python() for cell in row
        ]
        plain = self.replace(sheet=TABLE_SHEET, header=1, columns=(), footer=0, comment=None)
        for batch in plain.batches(blob, expected):
            beside = batch.table.select([number for number, name in enumerate(batch.table.column_names) if not name])
            left = np.asarray(batch.lines)[~empty_rows(beside)].tolist()
            flaws = [Flaw(batch.place, line, "still has text beside the table", "") for line in left]
            # All of its cells were written as text, so that says nothing of their types.
            yield replace(
                batch, strings=(), flaws=[*batch.flaws, *flaws], delimiter=";" if SEMICOLONS in notes else None
            )

    def _chosen(self, book: Any, label: str, expected: Expected) -> Sheet | None:
        """Open the sheet that was named, or else the visible one that fits best. Returns None if it has no cells."""
        calamine = _calamine()
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
        wanted = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
        if self.sheet:
            if self.sheet not in (names := [sheet.name for sheet in sheets]):
                raise SourceError(f"{label} has no sheet {self.sheet!r}. Its sheets are: {choices(names)}.")
            wanted = [self.sheet]
        found, shows_merges = [], format_suffix(label) != ".ods"
        for name in wanted:
            cells = book.get_sheet_by_name(name, load_merged_cells=shows_merges)
            if cells.start is not None:
                found.append(sheet := Sheet(name, cells, (shows_merges and cells.merged_cell_ranges) or ()))
                lines = self._header_lines or ()
                records = sheet.records(self._top_lines, self.comment, lines if len(lines) > 1 else ())
                sheet.header = self._header_in(records, expected)
        hits = {sheet.name: sheet.header.hits for sheet in found if sheet.header}
        best = [sheet for sheet in found if sheet.header and sheet.header.hits == max(hits.values())]
        if len(best) > 1:
            raise SourceError(f"{label} has several tables. Set sheet= to one of: {choices(s.name for s in best)}.")
        return best[0] if best else None

    def _table_rows(
        self,
        place: str,
        sheet: Sheet,
        header: Header,
        rows: Iterator[tuple[int, Row]],
        markup: Markup,
        expected: Expected,
        skipped: list[Skipped],
    ) -> Iterator[tuple[int, Row]]:
        """Yield the rows below the header, with their leading zeros. Comments and totals are added to `skipped`."""
        texts = [number for number, name in enumerate(header.names) if expected.get(name, pa.string()) == pa.string()]
        for line, row in rows:
            if is_comment(row, self.comment):
                skipped.append(Skipped(place, line, "comment", _text(row)))
            elif line in markup.totals and _is_within(row, sheet.first_column, markup.totals[line]):
                skipped.append(Skipped(place, line, "footer", _text(row), list(map(spelled, row))))
            elif line > header.last_line:
                cells = [*row, *[None] * (len(header.names) - len(row))]
                for number in texts if markup.paddings else ():
                    padding, cell = markup.paddings.get((line, sheet.first_column + number)), cells[number]
                    if padding and type(cell) is float and cell.is_integer() and 0 <= cell < 1e15:
                        cells[number] = with_zeros(int(cell), padding)
                yield line, cells

    def _batch(self, place: str, names: list[str], some: list[tuple[int, Row]], expected: Expected) -> Batch:
        """Make a batch of numbered rows. One with an error cell, or a number that is merged into it, is a flaw."""
        error, rows, lines, flaws = _calamine().CellError, [], [], []
        for line, row in some:
            if not {error, MergedNumber}.isdisjoint(map(type, row)):
                row = [self._usable(cell, expected.get(name), error) for name, cell in zip(names, row, strict=True)]
                for kind, reason in ((error, "an error cell"), (MergedNumber, "a number merged with the row above")):
                    if broken := [
                        name or "with no name" for name, c in zip(names, row, strict=True) if type(c) is kind
                    ]:
                        flaws.append(
                            Flaw(place, line, f"has {reason} in the column {choices(broken)}", _text(row), "", True)
                        )
                        break
                if broken:
                    continue
            rows.append(row)
            lines.append(line)

        exact = {name for name in names if pa.types.is_floating(expected.get(name, pa.float64()))}
        columns = zip(names, list(map(uniform_moments, zip(*rows, strict=True))) or [()] * len(names), strict=True)
        batch = self._cells_batch(
            place, columns, np.array(lines, np.int64), lambda cell, name: spelled(cell, name not in exact), expected
        )
        return replace(batch, flaws=flaws)

    def _usable(self, cell: Any, declared: pa.DataType | None, error: Any) -> Any:
        """Return the value of an error cell that `null` lists, and of a merged number that is declared as text."""
        if (type(cell) is error and cell.value in self.null) or (
            type(cell) is MergedNumber and declared == pa.string()
        ):
            return cell.value
        return cell


def _calamine() -> Any:
    return require("python_calamine", "Reading Excel files", "excel")


@contextlib.contextmanager
def _workbook(blob: Blob) -> Iterator[tuple[Any, IO[bytes]]]:
    calamine = _calamine()
    try:
        with blob.open() as file:
            refuse_huge(file, blob)
            file.seek(0)
            yield calamine.CalamineWorkbook.from_filelike(file), file
    except calamine.PasswordError as error:
        raise SourceError(f"{blob.label} is protected by a password. Save it without one.") from error
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        if "limit exceeded" in str(error):
            raise SourceError(f"A sheet of {blob.label} is too large. Has it a stray cell far out?") from error
        with blob.open() as file:
            start = file.read(2)
        if start not in (b"PK", b"\xd0\xcf", b"P", b""):
            raise SourceError(
                f"{blob.label} is named like a workbook, but is text, such as CSV or a web page. "
                "Read it with Csv(path), or save it as a workbook."
            ) from error
        raise SourceError(f"{blob.label} is not a whole workbook. Is it still being written?") from error


def _is_within(row: Row, first_column: int, columns: range) -> bool:
    return all(cell is None or number in columns for number, cell in enumerate(row, first_column))


def _text(row: Row) -> str:
    return "\t".join(map(spelled, row)).rstrip("\t")
