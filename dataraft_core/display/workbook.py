"""A sender's report as a workbook: the report, and their table with the bad cells marked. No cell is a formula."""

import contextlib
import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dataraft_core.display.sender_report import Problem, SenderReport, SenderTable
from dataraft_core.errors import require

REPORT_SHEET, TABLE_SHEET = "DataRaft report", "Table to correct"
SEMICOLONS = "The file had semicolons, so a point in a number may separate thousands."
"""The reader of a workbook that comes back looks for this sentence, so that it is as careful as that of the file."""
LONGEST_TEXT = 32_767
_MOST_COMMENTS = 2000
_STYLES: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 15},
    "heading": {"bold": True, "font_size": 13},
    "problem": {"bold": True, "text_wrap": True},
    "text": {"text_wrap": True},
    "example": {"text_wrap": True, "indent": 2},
    "header": {"bold": True, "num_format": "@"},
    "cell": {"num_format": "@"},
    "must fix": {"num_format": "@", "bg_color": "#FFC7CE"},
    "noted": {"num_format": "@", "bg_color": "#FFEB9C"},
}


def is_report(content: bytes) -> bool:
    """Return whether a file is a workbook with a report's sheet."""
    with contextlib.suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(io.BytesIO(content)) as book:
        return f'name="{REPORT_SHEET}"'.encode() in book.read("xl/workbook.xml")
    return False


def write_report_workbook(path: Path, report: SenderReport, table: SenderTable | None) -> None:
    xlsxwriter = require("xlsxwriter", "A report as a workbook", "excel")
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        styles = {name: book.add_format(style) for name, style in _STYLES.items()}
        sheet = book.add_worksheet(REPORT_SHEET)
        sheet.set_column(0, 0, 110)
        sheet.hide_gridlines(2)
        rows = _write_table(book.add_worksheet(TABLE_SHEET), table, styles) if table else {}
        for number, (style, text) in enumerate(_lines(report, table, rows)):
            _write_text(sheet, number, 0, text[:LONGEST_TEXT], styles[style])


def _write_table(sheet: Any, table: SenderTable, styles: Mapping[str, Any]) -> dict[tuple[str, int], int]:
    """Write the table, and return the sheet's row for each file and line that has a mark."""
    marked, comments = {}, 0
    sheet.freeze_panes(1, 0)
    for column, name in enumerate(table.header.cells):
        sheet.set_column(column, column, min(max(len(name or "") + 3, 14), 40), styles["cell"])
    for number, row in enumerate([table.header, *table.rows()]):
        if row.must_fix or row.noted:
            marked[row.file, row.line] = number + 1
        for column, text in enumerate(row.cells):
            style, remark = "cell" if number else "header", row.must_fix.get(column) or row.noted.get(column)
            if remark:
                style = "must fix" if column in row.must_fix else "noted"
            if remark and comments < _MOST_COMMENTS:
                sheet.write_comment(number, column, remark[:1000], {"x_scale": 2})
                comments += 1
            if text or remark:
                _write_text(sheet, number, column, text or "", styles[style])
    return marked


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if not text:
        sheet.write_blank(row, column, None, style)
    elif re.fullmatch(r"<r>.*</r>", text, re.DOTALL):
        # XlsxWriter would take it for markup of its own.
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:], style)
    else:
        sheet.write_string(row, column, text, style)


def _lines(
    report: SenderReport, table: SenderTable | None, rows: Mapping[tuple[str, int], int]
) -> Iterator[tuple[str, str]]:
    """Yield the style and the text of each line of the report."""
    yield "title", f"{report.verdict}: {report.title}"
    yield "text", report.summary
    yield from (("text", f"{label}: {text}") for label, text in report.facts.items())
    if report.must_fix and table:
        yield (
            "text",
            f"Correct the red cells on the sheet “{TABLE_SHEET}”, keep both sheets, and send this workbook back.",
        )
    elif report.must_fix:
        yield "text", "This workbook has no copy of the table. Correct the original file, and send that again."
    if table and table.has_semicolons:
        yield "text", SEMICOLONS
    if report.fixed:
        yield from [("text", ""), ("heading", "Fixed since the last delivery")]
        yield from (("text", sentence) for sentence in report.fixed)
    for heading, problems in (("Must be fixed", report.must_fix), ("Only noted", report.noted)):
        if problems:
            yield from [("text", ""), ("heading", heading)]
        for problem in problems:
            yield from _problem_lines(report, problem, rows)


def _problem_lines(
    report: SenderReport, problem: Problem, rows: Mapping[tuple[str, int], int]
) -> Iterator[tuple[str, str]]:
    details = ", ".join(filter(None, [problem.extent, report.progress(problem).lower()]))
    yield "problem", f"{problem.sentence} ({details})" if details else problem.sentence
    if problem.advice:
        yield "text", problem.advice
    for example in problem.examples:
        row = rows.get((example.file, example.line), example.line)
        here = f" (row {row} here)" if row != example.line else ""
        yield "example", f"{report.where(example)}{here}: {example.found}"
    if problem.examples and problem.count > len(problem.examples):
        yield "example", f"And {problem.count - len(problem.examples):,} more. All are listed in {report.rows_file}."
