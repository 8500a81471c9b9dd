"""What people and programs save as CSV gives the clean file's rows, or a message that says what to change."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from support import checked, failures, file, public_data

import dataraft_core as dr

ORDERS = {"sku": "string", "qty": "int32", "day": "date"}
CLEAN = ["sku,qty,day", "A,1,2026-05-04", "B,2,2026-05-05"]
ROWS = [{"sku": "A", "qty": 1, "day": date(2026, 5, 4)}, {"sku": "B", "qty": 2, "day": date(2026, 5, 5)}]


def cells(kind, *texts, **options):
    """The result of checking one optional column with these cells."""
    source = dr.Csv(file("c.csv", "n|x", *(f"{n}|{text}" for n, text in enumerate(texts))), **options)
    return checked(source, {"n": "int64", "x": dr.Column(kind, required=False)})


@pytest.mark.parametrize("contract", [ORDERS, None])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "lines",
    [
        CLEAN,
        ["\ufeff" + CLEAN[0], *CLEAN[1:]],
        *([line.replace(",", mark) for line in CLEAN] for mark in (";", "\t", "|", ", ")),
        ["", CLEAN[0], "", CLEAN[1], ",,", "  ", CLEAN[2], "", ""],
        ["Orders of May", "", *CLEAN],
        ["Orders,,", ",,", *CLEAN],
        ["sep=;", *(line.replace(",", ";") for line in CLEAN)],
        [line + "," for line in CLEAN],
        ['"' + line.replace(",", '","') + '"' for line in CLEAN],
        ['"' + line.replace(",", '", "') + '"' for line in CLEAN],
        ["sku, qty, day", 'A,"1", 2026-05-04', "B, 2, 2026-05-05"],
        [" sku ,qty ,day", *CLEAN[1:]],
    ],
)
def test_layouts_give_the_clean_rows(lines, newline, contract):
    assert checked(file("o.csv", *lines, newline=newline), contract).collect().to_pylist() == ROWS


def test_the_header_matches_by_name_in_any_order_and_case():
    source = file("o.csv", "DAY, Qty,sku ", "2026-05-04,1,A", "2026-05-05,2,B")
    assert checked(source, ORDERS).collect().to_pylist() == ROWS


def test_spaces_in_values_stay_unless_every_delimiter_has_one():
    assert checked(file("o.csv", "a, b", "1, x", "2,y ")).collect()["b"].to_pylist() == [" x", "y "]
    assert checked(file("o.csv", "a, b", '1, "x, y"')).collect()["b"].to_pylist() == ["x, y"]


@pytest.mark.parametrize("text", ["2.6", "1_0", "0x1F", "1e2"])
def test_a_late_cell_that_is_no_integer_fails_with_its_line_and_text(text):
    result = checked(file("o.csv", "qty", *["1"] * 30_000, text), {"qty": "int64"})
    (row,) = result.failing_rows("type:qty").to_pylist()
    assert (row["qty"], row["_line"], Path(row["_file"]).name) == (text, 30_002, "o.csv")


@pytest.mark.parametrize("contract", [{"sku": "string", "qty": "int64"}, None])
def test_a_ragged_row_blocks(contract):
    result = checked(file("o.csv", "sku,qty", "A,1", "B,2", "C,3,x", "D,4"), contract)
    assert (result.status, result.rows_read) == ("blocked", 4)
    assert "line 4 has 3 fields, not 2" in result.checks["schema"].message
    assert result.failing_rows()["_text"].to_pylist() == ["C,3,x"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ('sku,qty,day\nA,1,2026-05-04\n"B,2,2026-05-05\nC,3,2026-05-06\n', "line 3 has a quote that is not closed"),
        ('sku,qty,day\n"A"x,1,2026-05-04\n', "line 2 has a quote"),
        ("sku,qty,day\nA,1,2026-05-04\nB,2", "line 3 has 2 fields, not 3"),
        ("A,1,2026-05-04\nsku,qty,day\nB,2,2026-05-05\n", "line 1 is a full row"),
        ("A,1,2026-05-04\n", "is the header missing?"),
        ("", "not even a header"),
    ],
)
def test_a_damaged_file_is_blocked_with_the_reason(content, problem):
    result = checked(file("o.csv", content, newline=""), ORDERS)
    assert result.status == "blocked"
    assert problem in result.checks["schema"].message


@pytest.mark.parametrize("header", ["Net,net", "net,net"])
@pytest.mark.parametrize("contract", [{"net": "int64"}, None])
def test_twin_columns_are_refused_before_any_rule(header, contract):
    result = checked(file("o.csv", header, "1,2"), contract, {"positive": "net > 0"})
    assert "ambiguous" in result.checks["schema"].message
    assert result.checks["positive"].status == "skipped"


@pytest.mark.parametrize(
    ("kind", "value", "texts"),
    [
        ("date", date(2026, 3, 14), ["2026-03-14", "2026/3/14", "14.03.2026", "3/14/2026", "14 Mar 2026", "20260314"]),
        ("date", date(2026, 3, 4), ["March 4, 2026", "04-MAR-2026", "2026-03-04 00:00:00", " 2026-03-04 "]),
        ("timestamp", datetime(2026, 3, 14, 13, 5), ["2026-03-14T13:05", "3/14/2026 1:05 PM", "14.03.2026 13:05:00"]),
        ("timestamptz", datetime(2026, 5, 5, 4, 30, tzinfo=UTC), ["2026-05-04 23:30:00-05:00", "2026-05-05 04:30 UTC"]),
        ("int64", 1234567, ["1234567", "+1234567", "1,234,567", "1 234 567", "1234567.0", "01234567"]),
        ("float64", -1234.5, ["-1234.5", "\u22121,234.50", "-1.2345e3", "-1'234.5"]),
        ("decimal(9,2)", Decimal("1234.50"), ["1234,5", "1.234,50", "1 234,5"]),
        ("decimal(9,2)", Decimal("4.50"), ["4.500", "4.5"]),
        ("bool", True, ["true", "TRUE", "Yes", "y", "1", "t"]),
        ("list<int64>", [1, 9007199254740993], ["[1, 9007199254740993]"]),
    ],
)
def test_spellings_with_one_meaning_are_read(kind, value, texts):
    assert cells(kind, *texts).collect()["x"].to_pylist() == [value] * len(texts)


@pytest.mark.parametrize(
    ("kind", "text", "reason"),
    [
        ("date", "03/04/2026", "day and month are ambiguous. Set date_format"),
        ("date", "03/04/26", "date_format"),
        ("date", "46085", "count of days"),
        ("date", "2026-02-30", "not a date"),
        ("date", "2026-05-04 23:30:00-05:00", "time zone"),
        ("timestamp", "2026-05-04 23:30:00-05:00", "time zone"),
        ("timestamptz", "2026-05-04 23:30:00", "no time zone"),
        ("timestamptz", "0001-01-01 00:00:00+05:00", "outside the years"),
        ("timestamp", "2026-05-04 23:30:00.0000001", "microsecond"),
        ("int64", "1,234", "decimal="),
        ("int64", "1.000", "decimal="),
        ("int64", "NA", "null="),
        ("int64", "0xFFFFFFFFFFFFFFFF", "not a number"),
        ("int8", "128", "range"),
        ("float64", "1e999", "range"),
        ("float64", "9007199254740993", "more digits"),
        ("decimal(9,2)", "4.567", "more digits"),
        ("decimal(3,2)", "12.5", "more digits"),
        ("bool", "maybe", "true or false"),
    ],
)
def test_other_spellings_fail_with_the_reason(kind, text, reason):
    result = cells(kind, text)
    assert failures(result) == {"type:x": 1}
    assert reason in result.checks["type:x"].message
    assert text not in result.checks["type:x"].message


def test_a_date_is_never_decided_by_its_neighbours():
    assert failures(cells("date", "13/04/2026", "03/04/2026")) == {"type:x": 1}


def test_a_decimal_comma_in_another_column_makes_a_point_ambiguous():
    assert failures(checked(file("o.csv", "a|x", "2,5|1.234"), {"a": "float64", "x": "float64"})) == {"type:x": 1}


@pytest.mark.parametrize(
    ("kind", "text", "options", "value"),
    [
        ("date", "03/04/2026", {"date_format": "%d/%m/%Y"}, date(2026, 4, 3)),
        ("date", "03/04/2026", {"date_format": "%m/%d/%Y"}, date(2026, 3, 4)),
        ("date", "2026-03-04", {"date_format": "%Y-%d-%m"}, date(2026, 4, 3)),
        ("timestamp", "03/04/2026 10:30", {"date_format": "%d/%m/%Y"}, datetime(2026, 4, 3, 10, 30)),
        ("float64", "1,234", {"decimal": ","}, 1.234),
        ("float64", "1.234", {"decimal": ","}, 1234),
        ("int64", "1,234", {"decimal": "."}, 1234),
        ("int64", "NA", {"null": "NA"}, None),
    ],
)
def test_options_settle_what_is_ambiguous(kind, text, options, value):
    assert cells(kind, text, **options).collect()["x"].to_pylist() == [value]


@pytest.mark.parametrize(
    "options",
    [
        {"date_format": "%d/%m"},
        {"date_format": "DD/MM/YYYY"},
        {"delimiter": "§"},
        {"encoding": "hex"},
        {"decimal": ";"},
    ],
)
def test_options_that_cannot_work_are_refused_at_once(options):
    with pytest.raises(dr.DefinitionError, match=next(iter(options))):
        dr.Csv("a.csv", **options)


def test_only_an_empty_cell_is_null_by_default():
    assert cells("string", "NA", "", "00420").collect()["x"].to_pylist() == ["NA", None, "00420"]
    result = cells("bool", "false", "", "maybe")
    assert result.failing_rows()["x"].to_pylist() == ["maybe"]
    assert cells("bool", "false", "").collect()["x"].to_pylist() == [False, None]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_names_the_option(encoding):
    path = file("o.csv", "city,n", "Köln,1", encoding=encoding)
    assert "encoding=" in str(checked(path).error)
    assert checked(dr.Csv(path, encoding=encoding)).collect()["city"].to_pylist() == ["Köln"]


@pytest.mark.parametrize(
    ("texts", "kind"),
    [
        (["1", "-20", ""], pa.int64()),
        (["1", "2.5", "1.5e-07", "NaN"], pa.float64()),
        (["2,5", "3"], pa.float64()),
        (["true", "FALSE"], pa.bool_()),
        (["2026-05-04", "4 May 2026"], pa.date32()),
        (["2026-05-04 10:00"], pa.timestamp("us")),
        (["2026-05-04T10:00:00Z"], pa.timestamp("us", "UTC")),
        *(
            (["1", text], pa.string())
            for text in ("00420", "+49", "12E34", "1,234", "NA", "9223372036854775808", "0.12345678901234567891")
        ),
        (["0.5", "9007199254740993"], pa.string()),
        (["13/04/2026"], pa.string()),
    ],
)
def test_with_no_contract_a_type_must_hold_every_value(texts, kind):
    source = file("c.csv", "n|x", *(f"{n}|{text}" for n, text in enumerate(texts)))
    assert checked(source).collect()["x"].type == kind


def test_a_date_format_and_types_apply_with_no_contract():
    source = dr.Csv(file("c.csv", "day,zip,n", "03/04/2026,1,2"), date_format="%d/%m/%Y", types={"zip": "string"})
    assert checked(source).collect().to_pylist() == [{"day": date(2026, 4, 3), "zip": "1", "n": 2}]
    assert "types= names nope" in str(checked(source.replace(types={"nope": "date"})).error)


def test_csv_spectrum():
    folder = public_data("csv-spectrum")
    paths = sorted((folder / "csvs").glob("*.csv"))
    assert paths
    for path in paths:
        expected = json.loads((folder / "json" / f"{path.stem}.json").read_text())
        assert checked(path, dict.fromkeys(expected[0], "string")).collect().to_pylist() == expected, path.name
