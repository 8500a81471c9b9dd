"""The report for the person who sent a file."""

import html
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from support import file, table

import dataraft_core as dr

CONTRACT = dr.Contract(
    {"sku": "string", "qty": dr.Column("int32", min=0), "price": "decimal(9,2)", "unit": "string"}, key=["sku"]
)
BAD = ("Stock", "", "SKU;Qty;Price;Unit", "=1+1;twelve;1.250,00;kg", "B;-4;2,00;<script>x()</script>", "C;1;2,00;kg;x")
GOOD = ("SKU;Qty;Price;Unit", "=1+1;12;1.250,00;kg", "B;4;2,00;kg")


def stock(*lines, **options):
    options.setdefault("rules", {"cheap": dr.Rule("price < 1000", action="warn")})
    return dr.Product("stock", file("private/in.csv", *lines), contract=CONTRACT, owner="ops@example.com", **options)


def words(path):
    page = re.sub(r"(?s)<style>.*</style>", "", Path(path).read_text())
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def test_it_speaks_in_the_senders_terms(tmp_path):
    product = stock(*BAD, outputs={"lake": dr.Output("lake", sla=dr.SLA("09:00"))})
    dr.check(product, business_date="2026-05-04").write_report("r.html")
    said = words("r.html")
    order = [
        "Not accepted",
        "2026-05-04 09:00",
        "ops@example.com",
        "Qty: not a number",
        "Line 4",
        "twelve",
        "below 1000",
    ]
    assert [said.index(part) for part in order] == sorted(said.index(part) for part in order)
    assert "Qty must be at least 0" in said and "Line 6" in said
    assert not re.search(rf"<script|https?:|src=|private|{re.escape(str(tmp_path))}", Path("r.html").read_text())


def test_markup_in_a_cell_stays_text():
    dr.check(stock(GOOD[0], "A;<script>x()</script>;1;kg")).write_report("r.html")
    assert "<script>x()</script>" in words("r.html") and "<script" not in Path("r.html").read_text()


def test_a_blocked_run_leaves_one_and_the_next_says_what_was_fixed(lake):
    first = dr.publish(stock(*BAD), lake, stop_on_failure=False)
    assert "Not accepted" in words(first.report_file) and first.report_file in str(first)
    second = dr.publish(stock(*(line.replace("twelve", "12") for line in BAD)), lake, stop_on_failure=False)
    said = words(second.report_file)
    assert "Qty: not a number" in said.partition("Fixed")[2] and "Remains" in said
    third = dr.publish(stock(*GOOD), lake)
    assert third.report_file is None
    assert "Accepted" in words(third.write_report("r.html"))


def test_the_workbook_is_marked_and_can_be_delivered_again(lake):
    product = stock(*BAD)
    dr.check(product).write_report("r.xlsx")
    with zipfile.ZipFile("r.xlsx") as parts:
        assert not any(re.search(b"<f[ >]|private", parts.read(name)) for name in parts.namelist() if "sheet" in name)
    assert not dr.check(product, data="r.xlsx").ok

    book = openpyxl.load_workbook("r.xlsx")
    sheet = book["Table to correct"]
    assert [cell.value for cell in sheet[2]][:4] == ["=1+1", "twelve", "1.250,00", "kg"]
    assert [cell.fill.fill_type for cell in sheet[2]][:4] == [None, "solid", "solid", None]
    sheet["B2"], sheet["B3"] = 12, 4
    sheet.delete_rows(4)
    book.save("r.xlsx")
    dr.publish(product, lake, data="r.xlsx")
    assert [(row["qty"], row["price"]) for row in lake.release("stock").collect().to_pylist()] == [(12, 1250), (4, 2)]


def test_a_huge_failure_is_summarised_with_every_row_beside_it():
    dr.check(stock(GOOD[0], *(f"{n};=x{n};1;kg" for n in range(30_000)))).write_report("r.html")
    assert "30,000 rows" in words("r.html") and "r.rows.csv" in words("r.html")
    assert Path("r.html").stat().st_size < 20_000
    listed = Path("r.rows.csv").read_text()
    assert len(listed.splitlines()) == 30_001 and not re.search(r'(?m)(^|,)"?=', listed)


@pytest.mark.parametrize("name", ["r.html", "r.xlsx"])
def test_it_holds_no_value_of_another_table(name):
    inputs = {"sent": file("in.csv", "sku,qty", "A,1"), "ours": table(sku=["A"], cost=["SECRET"])}
    joined = "SELECT sku, cost FROM sent JOIN ours USING (sku)"
    product = dr.Product("p", inputs, transform=joined, contract=dr.Contract({"sku": "string", "cost": "int32"}))
    path = dr.check(product).write_report(name)
    said = words(path) if name == "r.html" else str([list(sheet.values) for sheet in openpyxl.load_workbook(path)])
    assert "cost" in said and "SECRET" not in said


def test_a_file_that_cannot_be_read_is_named_without_its_folder(tmp_path):
    product = dr.Product("p", file("private/in.csv", "name", "Zoë", encoding="cp1252"))
    said = words(dr.check(product).write_report("r.html"))
    assert "in.csv" in said and "private" not in said and str(tmp_path) not in said


def test_another_ending_is_refused():
    with pytest.raises(dr.DefinitionError, match=r"\.html or \.xlsx"):
        dr.check(stock(*GOOD)).write_report("r.pdf")


def test_no_data_is_replaced_by_a_report():
    product = stock(*BAD)
    dr.publish(dr.Product("other", table(a=[1])), "other.xlsx")
    for _ in range(2):
        dr.check(product).write_report("r.xlsx")
    for result, name in [(dr.check(product), "other.xlsx"), (dr.check(product, data="r.xlsx"), "r.xlsx")]:
        before = Path(name).read_bytes()
        with pytest.raises(dr.DefinitionError, match="holds data"):
            result.write_report(name)
        assert Path(name).read_bytes() == before


def test_only_a_chain_of_single_inputs_leads_to_an_upstream_file():
    ours = dr.Product("ours", file("ours.csv", "k,pay", "1,SECRET"), contract=dr.Contract({"k": "int8", "pay": "int8"}))
    sent, ragged = file("sent.csv", "k", "1"), file("pay.csv", "k,pay", "1,2", "1,2,SECRET")
    for product in (
        dr.Product("p", sent, rules={"known": dr.Reference("k", ours, "k")}),
        dr.Product("p", {"a": sent, "b": ours}, transform="FROM a"),
        dr.Product("p", {"a": sent, "b": ragged}, transform="FROM a", contract=dr.Contract({"x": "int8"})),
    ):
        said = words(dr.check(product).write_report("r.html"))
        assert "SECRET" not in said and "header is missing" not in said
    assert "SECRET" in words(dr.check(dr.Product("p", ours)).write_report("r.html"))


@pytest.mark.parametrize(
    ("source", "columns"),
    [
        (lambda: table(v=["a", None]), {"v": "string"}),
        (lambda: table(v=["a", ""]), {"v": "string"}),
        (lambda: table(v=["1", "2"]), None),
        (lambda: file("t.jsonl", '{"v": "1"}'), None),
        (lambda: file("t.jsonl", '{"v": 1.234}', '{"v": "2,5"}'), {"v": "float64"}),
    ],
)
def test_a_table_that_would_come_back_changed_is_left_out(source, columns):
    dr.check(dr.Product("p", source(), contract=columns and dr.Contract(columns))).write_report("r.xlsx")
    assert len(openpyxl.load_workbook("r.xlsx").sheetnames) == 1


@pytest.mark.parametrize("later", [(GOOD[0], "B;-4x;2;kg"), ("foo;bar", "1;2"), GOOD[:1]])
def test_what_could_not_be_seen_is_not_called_fixed(later, lake):
    dr.publish(stock(GOOD[0], "B;-4;2;kg"), lake, stop_on_failure=False)
    assert "Fixed" not in words(dr.check(stock(*later)).write_report("r.html"))


def test_files_of_one_name_are_told_apart():
    for folder in "ab":
        file(f"private/{folder}/x.csv", "qty", f"many {folder}")
    product = dr.Product("p", dr.Csv("private"), contract=dr.Contract({"qty": "int8"}))
    said = words(dr.check(product).write_report("r.html"))
    assert "a/x.csv, line 2" in said and "b/x.csv, line 2" in said and "private" not in said
