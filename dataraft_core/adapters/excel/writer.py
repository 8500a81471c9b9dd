"""Writing a workbook in which no value is rounded and no text is a formula."""

import functools
import math
import tempfile
from collections.abc import Callable
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.types import is_number
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.json_text import as_text
from dataraft_core.delivery.pieces import as_mask, whole
from dataraft_core.errors import UnfitError, require

MOST_ROWS = 1_048_575
MOST_COLUMNS = 16_384
LONGEST_TEXT = 32_767
_DIGITS = 15
_EPOCH = datetime(1899, 12, 30)
_FIRST_DAY = date(1900, 3, 1)
"""Excel's calendar is wrong before this day."""
_MISESCAPED = r"_x[[:xdigit:]]{4}(_x[[:xdigit:]]{4}_|(_x[[:xdigit:]]{4})?[\x00-\x08\x0b-\x1f\x{fffe}\x{ffff}])"
"""XlsxWriter escapes text such as `_x0041_`, but not where another escape overlaps it."""


class _AllDigits(float):
    """A float that keeps its digits in any format. XlsxWriter asks for 16, and a double needs up to 17."""

    def __format__(self, _: str) -> str:
        return repr(self).removesuffix(".0")


def examine(delivery: Delivery, null: str) -> tuple[set[str], set[int]]:
    """Find the columns that must be text, and the rows that need the marker. Raises if a sheet will not do."""
    if delivery.rows > MOST_ROWS or len(delivery.schema) > MOST_COLUMNS:
        raise UnfitError(
            f"a sheet holds {MOST_ROWS:,} rows and {MOST_COLUMNS:,} columns, and the delivery has {delivery.rows:,} "
            f"and {len(delivery.schema):,}. Write it to CSV or Parquet."
        )
    _check_text(pa.array(delivery.schema.names), "the header")
    # One cell that needs text makes its whole column text, since a sum would silently skip a few text cells.
    textual = set().union(*delivery.map(lambda _, table: _text_columns(table)))
    empty = set().union(*delivery.map(lambda start, table: _empty_rows(start, table, null)))
    return textual, empty


def write_workbook(delivery: Delivery, path: Path, sheet_name: str, null: str) -> None:
    """Write a workbook of one sheet. `null` marks a row that would otherwise be empty, since readers skip those."""
    xlsxwriter = require("xlsxwriter", "Writing Excel files", "excel")
    textual, empty = examine(delivery, null)
    with tempfile.TemporaryDirectory() as temporary, path.open("wb") as file:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": temporary, "use_zip64": True})
        sheet, bold = book.add_worksheet(sheet_name), book.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        writers = []
        for column, field in enumerate(delivery.schema):
            width = 20 if pa.types.is_timestamp(field.type) else 12
            sheet.set_column(column, column, max(len(field.name) + 2, width))
            sheet.write_string(0, column, field.name, bold)
            writers.append(_writer(book, sheet, field.type, field.name in textual))
        row = 0
        for batch in delivery.batches():
            columns = (as_text(batch[name]) if name in textual else batch[name] for name in batch.schema.names)
            for cells in zip(*(values.to_pylist() for values in columns), strict=True):
                row += 1
                for column, cell in enumerate(cells):
                    if cell is not None:
                        writers[column](row, column, cell)
                if row in empty:
                    sheet.write_string(row, cells.index(None), null)
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def _empty_rows(start: int, table: pa.Table, null: str) -> set[int]:
    """Number, from 1, the rows that have nothing to show. Raises unless the marker can stand in each."""
    nulls = np.array([as_mask(values.is_null()) for values in table.columns])
    blanks = nulls.copy()
    for index, values in enumerate(table.columns):
        if values.type == pa.string():
            blanks[index] |= as_mask(pc.equal(values, ""))
    rows = np.flatnonzero(blanks.all(axis=0))
    if len(rows) and not (null and nulls[:, rows].any(axis=0).all()):
        raise UnfitError(
            "a row holds only nulls or empty text, and readers skip an empty row. "
            "Drop such rows in a transform, or give nulls a marker, as in Excel(path, null='NA')."
        )
    return set((rows + start + 1).tolist())


def _text_columns(table: pa.Table) -> set[str]:
    names = {name for name in table.column_names if not _has_cell_type(whole(table[name]))}
    for name in names:
        _check_text(as_text(whole(table[name])), name)
    return names


def _check_text(text: pa.Array, place: str) -> None:
    if (pc.max(pc.utf8_length(text)).as_py() or 0) > LONGEST_TEXT:
        raise UnfitError(f"a cell holds {LONGEST_TEXT:,} characters, and {place} has longer text.")
    if pc.any(pc.match_substring_regex(text, _MISESCAPED)).as_py():
        raise UnfitError(f"{place} has text that Excel would take for escaped characters. Write it to CSV.")


def _has_cell_type(values: pa.Array) -> bool:
    """Whether Excel's numbers, dates or booleans hold every one of the values."""
    kind = values.type
    if pa.types.is_boolean(kind) or pa.types.is_floating(kind) or values.null_count == len(values):
        return True
    if is_number(kind):
        digits = pc.utf8_trim(pc.replace_substring(values.cast(pa.string()), ".", ""), "-0")
        largest = max(abs(bound.as_py()) for bound in pc.min_max(values).values())
        return largest < 10**_DIGITS and pc.max(pc.binary_length(digits)).as_py() <= _DIGITS
    if pa.types.is_timestamp(kind) and not kind.tz:
        whole_milliseconds = pc.all(pc.equal(pc.microsecond(values), 0)).as_py()
        return whole_milliseconds and _has_cell_type(values.cast(pa.date32()))
    return pa.types.is_date(kind) and pc.min(values).as_py() >= _FIRST_DAY


def _writer(book: Any, sheet: Any, kind: pa.DataType, is_text: bool) -> Callable[[int, int, Any], object]:
    """Choose the function that writes the cells of one column."""

    def number(row: int, column: int, value: Any) -> None:
        if math.isfinite(value):
            sheet.write_number(row, column, _AllDigits(value))
        else:
            sheet.write_string(row, column, str(value))

    def moment(epoch: date, shown: Any, row: int, column: int, value: Any) -> None:
        sheet.write_number(row, column, _AllDigits((value - epoch) / timedelta(days=1)), shown)

    if is_text:
        return sheet.write_string
    if pa.types.is_date(kind):
        return functools.partial(moment, _EPOCH.date(), book.add_format({"num_format": "yyyy-mm-dd"}))
    if pa.types.is_timestamp(kind):
        return functools.partial(moment, _EPOCH, book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}))
    return sheet.write_boolean if pa.types.is_boolean(kind) else number
