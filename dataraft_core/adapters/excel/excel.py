"""A sheet of a workbook as a source, and a workbook of one sheet as a target."""

import contextlib
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from dataraft_core.adapters.excel.formulas import uncalculated
from dataraft_core.adapters.excel.writer import examine, write_workbook
from dataraft_core.adapters.file import compression_of, format_suffix
from dataraft_core.adapters.header import SEARCHED_RECORDS, column_names, locate_header, looks_like_data
from dataraft_core.adapters.textual import Batch, Expected, TextFile, empty_batch
from dataraft_core.definition.frozen import Text, definition
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery, Flaw
from dataraft_core.errors import ConflictError, SourceError, UnfitError, choices, require
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import split

BATCH_CELLS = 1 << 19

Row = Sequence[Any]


@dataclass(frozen=True)
class _Sheet:
    name: str
    above: list[list[str]]
    """The rows down to the header, which is the last."""
    rows: Iterator[Row]
    hits: int
    """How many of the expected columns the header has."""


@definition
class Excel(TextFile):
    """A sheet of a workbook as a source, or a workbook of one sheet as a target. It needs the extra `excel`.

    Args:
        path: A file or, for a source, also a folder or a glob. `{business_date}` in it is filled in. Only `.xlsx` is
            written; `.xlsm`, `.xlsb`, `.xls` and `.ods` are read too.
        storage_options: Settings for an object store.
        null: Markers of a missing value, besides an empty cell. The first is written in a row of only nulls.
        types: Types of columns that no contract covers.
        decimal: `"."` or `","`, for numbers in text cells. The other mark then separates thousands.
        date_format: A `strptime` format with a year, a month and a day, for dates in text cells.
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
        calamine = require("python_calamine", "Reading Excel files", "excel")
        try:
            with blob.open() as file:
                sheet = self._chosen(calamine.CalamineWorkbook.from_filelike(file), calamine, blob.label, expected)
                if sheet and (cell := uncalculated(file, sheet.name, below=len(sheet.above))):
                    raise SourceError(
                        f"{blob.label}[{sheet.name}] has a formula with no stored result in {cell}. "
                        "Open the workbook in a spreadsheet program, recalculate it, and save it."
                    )
        except calamine.PasswordError as error:
            raise SourceError(f"{blob.label} is protected by a password. Save it without one.") from error
        except calamine.CalamineError as error:
            if "limit exceeded" in str(error):
                raise SourceError(f"A sheet of {blob.label} is too large. Has it a stray cell far out?") from error
            raise SourceError(f"{blob.label} is not a whole workbook. Is it still being written?") from error
        if sheet is None:
            yield empty_batch(blob.label)
            return
        place, (*titles, header) = f"{blob.label}[{sheet.name}]", sheet.above
        names = column_names(header, expected)
        flaws = [
            Flaw(place, number, "is a full row, but stands above the header", "\t".join(title))
            for number, title in enumerate(titles, 1)
            if looks_like_data(title, header)
        ]
        yield empty_batch(place, names, flaws)
        numbered = enumerate(sheet.rows, len(sheet.above) + 1)
        while some := list(itertools.islice(numbered, BATCH_CELLS // len(names) + 1)):
            yield self._batch(place, names, some, calamine.CellError, expected)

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

    def _chosen(self, book: Any, calamine: Any, label: str, expected: Expected) -> _Sheet | None:
        """Open the sheet that was named, or else the visible one that fits best. Returns None if it has no cells."""
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == calamine.SheetTypeEnum.WorkSheet]
        wanted = [sheet.name for sheet in sheets if sheet.visible == calamine.SheetVisibleEnum.Visible]
        if self.sheet:
            if self.sheet not in (names := [sheet.name for sheet in sheets]):
                raise SourceError(f"{label} has no sheet {self.sheet!r}. Its sheets are: {choices(names)}.")
            wanted = [self.sheet]
        opened = (_opened(book.get_sheet_by_name(name, load_merged_cells=False), expected) for name in wanted)
        found = [sheet for sheet in opened if sheet]
        best = [sheet for sheet in found if sheet.hits == max(sheet.hits for sheet in found)]
        if len(best) > 1:
            raise SourceError(f"{label} has several tables. Set sheet= to one of: {choices(s.name for s in best)}.")
        return best[0] if best else None

    def _batch(
        self, place: str, names: list[str], some: list[tuple[int, Row]], error: Any, expected: Expected
    ) -> Batch:
        """Make a batch of numbered rows. One with a cell of the class `error` is a flaw; an empty one is left out."""
        rows, lines, flaws = [], [], []
        for number, row in some:
            if error in map(type, row):
                row = [cell.value if type(cell) is error and cell.value in self.null else cell for cell in row]
                if broken := [name or "with no name" for name, c in zip(names, row, strict=True) if type(c) is error]:
                    text = "\t".join(map(_spelled, row))
                    flaws.append(Flaw(place, number, f"has an error cell in the column {choices(broken)}", text))
                    continue
            if row.count(None) + row.count("") < len(row):
                rows.append(row)
                lines.append(number)
        columns = [_uniform_moments(cells) for cells in zip(*rows, strict=True)] or [()] * len(names)
        table, strings = self._text_table(names, columns, _spelled, expected)
        return Batch(place, table, np.array(lines, np.int64), flaws, strings)


def _opened(sheet: Any, expected: Expected) -> _Sheet | None:
    if sheet.start is None:
        return None
    rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True)
    first = list(itertools.islice(rows, sheet.start[0] + SEARCHED_RECORDS))
    records = [list(map(_spelled, row)) for row in first]
    if not (found := locate_header(records, expected)):
        return None
    (hits, _), index = found
    return _Sheet(sheet.name, records[: index + 1], itertools.chain(first[index + 1 :], rows), hits)


def _uniform_moments(cells: Row) -> Row:
    """Make timestamps of the dates among timestamps. Midnight comes as a date, which would spoil the inference."""
    if not {date, datetime} <= set(map(type, cells)):
        return cells
    return [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]


def _spelled(cell: Any) -> str:
    if type(cell) is float:
        if abs(cell) >= 1e15:
            # Excel keeps 15 digits of what is typed. In scientific notation, the number is never taken for an integer.
            return f"{Decimal(repr(cell)).normalize():e}"
        return repr(cell).removesuffix(".0")
    if type(cell) is bool:
        return str(cell).lower()
    if cell is None:
        return ""
    return str(getattr(cell, "value", cell))
