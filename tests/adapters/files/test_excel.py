import zipfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
import xlsxwriter
from python_calamine import CalamineWorkbook
from support import checked, failures, table

import dataraft_core as dr


def workbook(corner=(0, 0), **sheets):
    """A cell that is a tuple is a formula with its result."""
    with xlsxwriter.Workbook("book.xlsx", {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.add_write_handler(
                tuple, lambda sheet, r, c, cell, *_: sheet.write_formula(r, c, cell[0], None, cell[1])
            )
            for number, row in enumerate(rows, corner[0]):
                sheet.write_row(number, corner[1], row)
    return "book.xlsx"


def test_cells_that_are_not_integers_fail_with_sheet_and_row():
    result = checked(workbook(Stock=[["qty"], *[[1]] * 1500, [2.6], ["hold"]]), {"qty": "int64"})
    rows = result.failing_rows("type:qty").to_pylist()
    assert [(row["qty"], row["_line"]) for row in rows] == [("2.6", 1502), ("hold", 1503)]
    assert rows[0]["_file"].endswith("book.xlsx[Stock]")


@pytest.mark.parametrize("contract", [{"zip": "string", "code": "string", "n": "int64"}, None])
def test_text_cells_stay_text(contract):
    source = workbook(S=[["zip", "code", "n"], ["00420", "420", 420]])
    assert checked(source, contract).collect().to_pylist() == [{"zip": "00420", "code": "420", "n": 420}]


def test_cells_keep_their_types_with_no_contract():
    noon, midnight = datetime(2026, 5, 4, 12), datetime(2026, 5, 5)
    rows = [["day", "at", "ok", "x"], [date(2026, 5, 4), noon, True, 1e-7], [None, midnight, False, ("=1+1", 2)]]
    expected = table(day=[date(2026, 5, 4), None], at=[noon, midnight], ok=[True, False], x=[1e-7, 2])
    assert checked(workbook(S=rows)).collect() == expected


@pytest.mark.parametrize("corner", [(0, 0), (3, 2), (200, 0)])
def test_rows_are_numbered_as_in_the_sheet(corner, monkeypatch):
    monkeypatch.setattr("dataraft_core.adapters.excel.excel.BATCH_CELLS", 2)
    source = workbook(corner, S=[["Stock"], [], [" SKU", "Qty"], ["a", 1], [], ["b", "x"]])
    result = checked(source, {"sku": "string", "qty": "int8"})
    assert (result.rows_read, result.failing_rows()["_line"].to_pylist()) == (2, [corner[0] + 6])


def test_an_error_cell_is_a_failure_even_in_an_optional_text_column():
    source = workbook(S=[["n", "note"], [1, ("=NA()", "#N/A")]])
    columns = {"n": "int8", "note": dr.Column("string", required=False)}
    assert "line 2 has an error cell in the column note" in checked(source, columns).checks["schema"].message
    assert checked(dr.Excel(source, null="#N/A"), columns).collect()["note"].to_pylist() == [None]


def test_a_number_whose_digits_excel_may_have_cut_is_no_integer():
    assert failures(checked(workbook(S=[["card"], [4111111111111110.0]]), {"card": "int64"})) == {"type:card": 1}


def test_the_sheet_is_found_by_the_contract_or_named():
    source = workbook(Empty=[], Notes=[["Read me"]], May=[["qty"], [1]])
    assert checked(source, {"qty": "int8"}).rows == checked(dr.Excel(source, sheet="May")).rows == 1
    assert "Set sheet= to one of: Notes, May" in str(checked(source).error)
    assert "Its sheets are: Empty, Notes, May" in str(checked(dr.Excel(source, sheet="June")).error)
    assert "Set sheet=" in str(checked(workbook(May=[["qty"], [1]], June=[["qty"], [2]]), {"qty": "int8"}).error)


@pytest.mark.parametrize("block_bytes", [7, 1 << 20])
@pytest.mark.parametrize(
    ("cell", "refused"),
    [
        ('<c r="B2"><f>A2*2</f><v></v></c>', True),
        ('<c r="B2" s="0"><f>A2*2</f><v /></c>', True),
        ('<c r="B2"><f t="shared" si="0"/></c>', True),
        ('<c r="B2"><f>A2*2</f><v>2</v></c>', False),
        ('<c r="B2" t="str"><f>""</f><v></v></c>', False),
    ],
)
def test_a_formula_that_was_never_calculated_is_not_taken_for_null(cell, refused, block_bytes, monkeypatch):
    monkeypatch.setattr("dataraft_core.adapters.excel.markup.BLOCK_BYTES", block_bytes)
    original = workbook(other=[["a", "b"], [1, 8]], data=[["a", "b"], [1, 7]])
    with zipfile.ZipFile(original) as old, zipfile.ZipFile("edited.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<c r="B2"><v>7</v></c>', cell.encode()))
    result = checked(dr.Excel("edited.xlsx", sheet="data"))
    assert (result.ok, "no stored result in B2" in str(result.error)) == (not refused, refused)
    assert checked(dr.Excel("edited.xlsx", sheet="other")).ok


def test_text_is_never_a_formula():
    texts = ["=1+1", "{=1+1}", "@A1", "http://example.org", "<r></r></is><f>1+1</f><is><r></r>"]
    dr.run(dr.Product("p", table(**{"=A2": texts}), outputs="t.xlsx"))
    with zipfile.ZipFile("t.xlsx") as book:
        markup = book.read("xl/worksheets/sheet1.xml")
    assert b"<f" not in markup
    assert b"hyperlink" not in markup
    assert checked("t.xlsx").collect()["=A2"].to_pylist() == texts


def test_a_column_that_numbers_cannot_hold_is_written_as_text():
    rows = table(
        n=[1, 2], id=[1, 10**15 + 1], price=[Decimal("1.25"), None], x=[0.1 + 0.2, 1], day=[date(2026, 5, 4)] * 2
    )
    dr.run(dr.Product("p", rows, outputs=dr.Excel("t.xlsx", sheet="May")))
    assert CalamineWorkbook.from_path("t.xlsx").get_sheet_by_name("May", load_merged_cells=False).to_python()[1:] == [
        [1, "1", 1.25, 0.30000000000000004, date(2026, 5, 4)],
        [2, "1000000000000001", "", 1, date(2026, 5, 4)],
    ]


@pytest.mark.parametrize("port", [dr.Excel("t.xls"), dr.Excel("t.xlsx", sheet="a/b")])
def test_a_workbook_that_excel_would_not_open_is_not_written(port):
    with pytest.raises(dr.PublishError, match="xlsx files|name of a sheet"):
        dr.run(dr.Product("p", table(n=[1]), outputs=port))


def test_a_sheet_with_a_cell_far_out_is_refused():
    with xlsxwriter.Workbook("far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", "b")
    assert "too large" in str(checked("far.xlsx").error)


def test_the_zero_that_xlsxwriter_stores_for_a_formula_is_not_taken_for_its_result():
    source = workbook(S=[["a", "b", "c"], [4, ("=A2<0", False), "=A2*2"]])
    assert "no stored result in C2" in str(checked(source).error)
    with zipfile.ZipFile(source) as old, zipfile.ZipFile("calculated.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b' fullCalcOnLoad="1"', b"").replace(b"A2*2", b"A2*0"))
    assert checked("calculated.xlsx").collect()["c"].to_pylist() == [0]


@pytest.mark.parametrize(("sheets", "sheet"), [(["May", "Notes"], None), (["May", "Notes"], "May"), (["Notes"], "May")])
def test_a_port_destroys_no_other_sheet(sheets, sheet):
    before = Path(workbook(**{name: [["n"], [1]] for name in sheets})).read_bytes()
    with pytest.raises(dr.ConflictError, match="also has the sheet Notes"):
        dr.run(dr.Product("p", table(n=[2]), outputs=dr.Excel("book.xlsx", sheet=sheet)))
    assert Path("book.xlsx").read_bytes() == before


@pytest.mark.parametrize("sheet", [None, "May"])
def test_a_port_replaces_a_workbook_of_its_one_sheet(sheet):
    port = dr.Excel(workbook(May=[["n"], [1]]), sheet=sheet)
    dr.run(dr.Product("p", table(n=[2]), outputs=port))
    assert checked(port).collect() == table(n=[2])


def test_a_row_with_nothing_to_show_is_marked_or_refused(small_pieces):
    rows = table(note=[None, "a", None, None, "", None], n=[None, None, 0, None, None, None])
    marked = dr.Excel("t.xlsx", null="NA")
    dr.run(dr.Product("p", rows, outputs=marked))
    for port, data in ((dr.Excel("t.xlsx"), rows), (marked, table(note=["a", ""]))):
        with pytest.raises(dr.PublishError, match="readers skip an empty row"):
            dr.run(dr.Product("p", data, outputs=port))
    assert checked(marked).collect() == rows


def test_a_name_that_excel_would_change_is_refused():
    with pytest.raises(dr.PublishError, match="the header has text"):
        dr.run(dr.Product("p", table(_x0041_x0042_=[1]), outputs="t.xlsx"))
