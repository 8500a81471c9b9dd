"""A sheet is read as a person sees it, or refused."""

import zipfile
from decimal import Decimal

import pytest
import xlsxwriter
from support import checked, file

import dataraft_core as dr


@pytest.fixture
def book():
    return xlsxwriter.Workbook("t.xlsx")


def sheet_of(book, *lines):
    sheet = book.add_worksheet()
    for number, cells in enumerate(lines):
        sheet.write_row(number, 0, cells)
    return sheet


def rows(book, columns=None, **options):
    book.close()
    result = checked(dr.Excel("t.xlsx", **options), columns)
    result.raise_for_status()
    return [tuple(row.values()) for row in result.checked().collect().to_pylist()]


def test_formats_and_digits(book):
    sheet = sheet_of(book, ["code", "sum", "time"])
    sheet.write(1, 0, 420, book.add_format({"num_format": "00000"}))
    sheet.write_formula(1, 1, "=4.35*100", None, 4.35 * 100)
    sheet.write(1, 2, 1.5, book.add_format({"num_format": "[h]:mm:ss"}))
    columns = {"code": "string", "sum": "decimal(9,2)", "time": "string"}
    assert rows(book, columns) == [("00420", Decimal(435), "36:00:00")]


def test_a_merged_cell_holds_for_each_of_its_rows(book):
    sheet_of(book, ["town", "qty"], [None, 1], [None, 2]).merge_range(1, 0, 2, 0, "Ulm")
    assert rows(book) == [("Ulm", 1), ("Ulm", 2)]


def test_a_marked_totals_row_is_no_data(book):
    columns = [{"header": "town", "total_string": "All"}, {"header": "qty", "total_function": "sum", "total_value": 3}]
    sheet_of(book).add_table(0, 0, 3, 1, {"data": [["Ulm", 1], ["Rom", 2]], "columns": columns, "total_row": True})
    assert rows(book, {"town": "string", "qty": "int64"}) == [("Ulm", 1), ("Rom", 2)]


def test_a_label_above_the_table_is_not_its_header(book):
    sheet_of(book, ["Report:", "Stock"], ["town", "sku", "qty"], ["Ulm", "A", 1], ["Rom", "B", 2])
    assert rows(book) == [("Ulm", "A", 1), ("Rom", "B", 2)]


def test_a_declared_layout(book):
    sheet_of(book, ["a", "b"], ["town", "qty"], ["Ulm", 1], ["# checked", 0], ["Rom", 2], ["Sum", 3])
    assert rows(book, header=2, footer=1, comment="#") == [("Ulm", 1), ("Rom", 2)]


def test_text_that_is_named_like_a_workbook():
    assert "is text" in str(checked(file("t.xls", "a,b", "1,2")))


def test_an_open_document_spreadsheet():
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    lines = "".join(f"<table:table-row>{cell.format(text)}</table:table-row>" for text in ("town", "Ulm"))
    with zipfile.ZipFile("t.ods", "w") as parts:
        parts.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        parts.writestr("META-INF/manifest.xml", "<manifest/>")
        parts.writestr("content.xml", f'<d><table:table table:name="S">{lines}</table:table></d>')
    assert checked("t.ods").checked().collect().to_pylist() == [{"town": "Ulm"}]


def test_a_small_workbook_with_too_much_text_is_refused(book):
    sheet_of(book, ["note"], *[["x" * 32_000]] * 20_000)
    book.close()
    assert "over 500 MB of text" in str(checked("t.xlsx"))
