"""What is declared is obeyed, what has one meaning is read, and anything else is refused with its remedy."""

import json
import zipfile
from datetime import date
from pathlib import Path

import pytest
from support import checked, failures, file

import dataraft_core as dr

STOCK = {"sku": "string", "qty": "int64"}
ROWS = [{"sku": "A", "qty": 1}, {"sku": "B", "qty": 2}]


def rows(source, columns=None):
    result = checked(source, columns)
    result.raise_for_status()
    return result.checked().collect().to_pylist()


def refusal(source, columns=None):
    result = checked(source, columns)
    assert not result.ok
    return str(result)


def archive(name, **members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as out:
        for member, text in members.items():
            out.writestr(member.replace("_", "."), text)
    return name


@pytest.mark.parametrize("columns", [STOCK, None], ids=["contract", "no contract"])
@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (["A,1", "B,2"], {"header": False, "columns": ["sku", "qty"]}),
        (["sku,qty", "A,1", "B,2", "***END OF FILE***"], {"footer": 1}),
        (["# made at 9, by the till", "sku,qty", "A,1", "# a break", "B,2"], {"comment": "#"}),
        (["x,x", "A,1", "B,2"], {"header": 1, "columns": ["sku", "qty"]}),
        (["account,7", "balance,9", "sku,qty", "A,1", "B,2"], {"header": 3}),
        (["sku,", ",qty", "A,1", "B,2"], {"header": [1, 2]}),
        (["sku,qty", "'A',1", "'B',2"], {"quote": "'"}),
        (["Stock in May", "", "sku;qty", "A;1", ";", "B;2"], {}),
        (["sku,qty", "A,1", "sku,qty", "B,2"], {"header": 1}),
    ],
)
def test_layouts_that_are_read(lines, options, columns):
    assert rows(dr.Csv(file("t.csv", *lines), **options), columns) == ROWS


@pytest.mark.parametrize(
    ("lines", "columns", "remedy"),
    [
        (["A,1", "B,2", "sku,qty", "C,3"], STOCK, "header=3"),
        (["A,1", "B,2", "C,3"], None, "header=False"),
        (["sku,qty", "text,pieces", "A,1", "B,2", "C,3"], None, "header=[1, 2]"),
        (["sku,qty", "A,1", "B,2", "Total,3"], None, "footer=1"),
        (["sku,qty", "A,1", "B,2", "Total,3"], STOCK, "footer=1"),
        (["sku,qty", "A,1", "B,2", "Subtotal,3", "C,1", "Grand total,4"], STOCK, "footer=1"),
        (["sku,qty", "A,1", "B,2", "Total,3", "Average,2"], STOCK, "footer=2"),
        (["Made by the till", "on Monday", "sku,qty", "A,1", "B,2"], None, "header=3"),
        (["sku,qty", "A,1", "B,2", "Source: the till,"], None, "footer=1"),
        (["sku,qty", "A,1", "B,2", "***END OF FILE***"], STOCK, "footer=1"),
        (["sku,name", "A,x", "sku,name", "B,y"], None, "repeats the header"),
    ],
)
def test_doubts_name_their_remedy(lines, columns, remedy):
    assert remedy in refusal(file("t.csv", *lines), columns)


@pytest.mark.parametrize("last", ["3,C,7", "3,C", "3"])
def test_a_file_that_was_cut_short_loses_no_row_as_its_footer(last):
    source = dr.Csv(file("t.csv", "id,sku,qty", "11,A,1", "12,B,2", last), footer=1)
    assert "line 4 is skipped as the footer, but looks like a row" in refusal(source)


@pytest.mark.parametrize("last", ["9,TRAILER,3", "Total,,3", ",,3", "2", "9,0002", "END", "Rows,2"])
def test_a_footer_may_be_shaped_like_a_row_if_it_adds_up(last):
    assert len(rows(dr.Csv(file("t.csv", "id,sku,qty", "11,A,1", "12,B,2", last), footer=1))) == 2


def test_a_footer_that_a_rule_reads_is_that_rules_to_judge():
    source = dr.Csv(file("t.csv", "id,sku,qty", "11,A,1", "12,B,2", "9,LARGEST,2"), footer=1)
    largest = "(select max(qty) from input) = (select c3::int from footer)"
    assert not dr.check(dr.Product("p", source)).ok
    assert dr.check(dr.Product("p", source, rules={"largest": largest})).ok


def test_a_total_that_is_declared_a_row_is_one():
    assert len(rows(dr.Csv(file("t.csv", "sku,qty", "A,1", "B,2", "Total,3"), footer=0))) == 3


@pytest.mark.parametrize(
    "lines",
    [
        ["title,year", "Alien,1979", "Heat,1995", "Total Recall,1990"],
        ["id,note", "1,a", "2,b", "3,Total loss"],
        ["task,who,when", "Shop,Al,today", "Cook,,", "Clean up the garden,,"],
    ],
)
def test_a_last_row_that_only_resembles_a_footer_is_read(lines):
    assert len(rows(file("t.csv", *lines))) == 3


def test_a_comma_in_a_name_does_not_split_a_semicolon_file():
    assert list(rows(file("t.csv", "id;amount, EUR", "1;2", "2;3"))[0]) == ["id", "amount, EUR"]


def test_a_stray_quote_swallows_no_rows():
    path = file("t.tsv", "sku\tqty", '"Jump\t1', "B\t2", '12"\t3', "D\t4")
    assert "quote=None" in refusal(path, STOCK)
    assert [row["sku"] for row in rows(dr.Csv(path, quote=None), STOCK)] == ['"Jump', "B", '12"', "D"]


def test_an_escape_character():
    assert rows(dr.Csv(file("t.csv", "sku,qty", r"A\,B,1"), escape="\\"), STOCK) == [{"sku": "A,B", "qty": 1}]


def test_where_all_is_quoted_so_are_nulls():
    source = dr.Csv(file("t.csv", '"k","v",', '"a","",', '"b","5",', '"c","NA",'), null="NA")
    assert [row["v"] for row in rows(source)] == [None, 5, None]
    assert failures(checked(source, {"k": "string", "v": "string"})) == {"not_null:v": 2}


def test_later_files_may_gain_an_optional_column():
    file("in/1.csv", "sku,qty", "A,1"), file("in/2.csv", "sku,qty,day", "B,2,2026-05-04")
    read = rows(dr.Csv("in"), STOCK | {"day": dr.Column("date", required=False)})
    assert [row["day"] for row in read] == [None, date(2026, 5, 4)]


def test_an_archive_is_read_like_a_folder():
    path = archive("t.zip", a_csv="sku,qty\nA,1\n", b_csv="sku,qty\nB,2\n", readme_md="Hello")
    assert rows(path, STOCK) == ROWS
    assert rows("t.zip/b*.csv", STOCK) == ROWS[1:]
    assert "not a whole zip file" in refusal(file("cut.zip", "PK"))


def test_a_document_is_read_at_its_records():
    Path("top.json").write_text(json.dumps(ROWS, indent=1))
    Path("deep.json").write_text(json.dumps({"count": 2, "data": {"items": ROWS}}))
    Path("bare.json").write_text(json.dumps({"data": [["A", 1]]}))
    assert rows("top.json", STOCK) == rows(dr.Json("deep.json", records="data.items")) == ROWS
    assert "records= to one of: data.items" in refusal("deep.json")
    assert "no array of objects" in refusal("bare.json")


def test_input_past_a_limit_is_refused():
    Path("t.jsonl").write_text('{"sku": "' + "x" * (33 << 20) + '"}\n')
    assert "32 MB" in refusal("t.jsonl")
    with zipfile.ZipFile("t.zip", "w", zipfile.ZIP_DEFLATED) as out, out.open("t.csv", "w") as member:
        for _ in range(140):
            member.write(b"0" * (1 << 20))
    assert "unpack" in refusal("t.zip")


def test_a_port_takes_no_layout():
    with pytest.raises(dr.DefinitionError, match="takes no footer"):
        dr.run(dr.Product("p", file("t.csv", "a", "x"), outputs=dr.Csv("out.csv", footer=1)))
