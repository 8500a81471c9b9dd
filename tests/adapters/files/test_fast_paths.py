"""The fast readers agree with plain ones: `read_value` for cells, and Python's csv module for records."""

import csv
import io
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import checked, file

import dataraft_core as dr
from dataraft_core.adapters.batch import Expected
from dataraft_core.definition.types import arrow_type
from dataraft_core.delivery.spelling import ConversionError, Notation, read_value
from dataraft_core.delivery.text import read_text
from dataraft_core.storage.blob import Blob


def joined(*parts):
    return st.tuples(*(st.sampled_from(part) if isinstance(part, list) else part for part in parts)).map("".join)


DIGITS = st.text("0123456789", min_size=1, max_size=4) | st.text("09", max_size=20)
NUMBERS = st.one_of(
    joined(["", "", "-", "+", " "], DIGITS, ["", ".", ".", ","], DIGITS | st.just(""), ["", "", "", "e2", "e999", " "]),
    st.integers(-(1 << 64), 1 << 64).map(str),
    st.floats().map(repr),
    joined(
        ["", "-", "(", "$", "-$", "$-", "€ "],
        ["1,234", "12.345", "1 234", "0", "7"],
        ["", ".50", ",5"],
        ["", "-", ")", " €"],
    ),
    st.text("01.-+,x", max_size=5),
    joined(["", "-", "EUR ", "A"], ["1.5", "1.50", "2.05", "1E2", "7", "NaN", "Infinity", "n/a"], ["", " EUR", "kg"]),
    st.sampled_from(["0x1F", "-0", "1_0", "128", "-128", "9007199254740993", "1e-999", "0." + "0" * 400 + "1"]),
)
MOMENTS = joined(
    ["2026", "2026", "0000", "0001", "0999", "9999"],
    ["-02-03", "-2-3", "11", "-02-03", "-02-30", "-12-31", "-13-01", "-01-01", "0203"],
    ["", "T10", " 10:30", "T10:30:05", " 24:00:00", " 23:59:60", "T23:30:05.123456", " 00:00:00.0000001", "T00:00"],
    ["", "", "Z", "+02", "-0530", "-05:30", "+24:00", "+05:99"],
)
NOTATIONS = [
    Notation(),
    Notation("."),
    Notation(","),
    Notation(commas_seen=True),
    Notation(currency="$"),
    Notation(currency="EUR"),
    Notation(".", currency="$"),
    Notation(",", currency="€"),
    Notation(date_format="%Y%m%d"),
    Notation(date_format="%Y-%m-%d %H:%M"),
    Notation(date_format="%d/%m/%Y"),
    Notation(date_format="%Y-%d-%m"),
]


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        *((name, NUMBERS) for name in ("int8", "int64", "float32", "float64")),
        *((f"decimal({digits})", NUMBERS) for digits in ("9,2", "2,2", "38,0", "12,4")),
        *((name, MOMENTS) for name in ("date", "timestamp", "timestamptz")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@settings(max_examples=80)
@given(data=st.data())
def test_columns_read_as_their_cells_do(name, texts, data):
    cells = data.draw(st.lists(texts | st.none(), min_size=1, max_size=6))
    target, notation = arrow_type(name), data.draw(st.sampled_from(NOTATIONS))
    expected, wrong = [], []
    for cell in cells:
        try:
            expected.append(None if cell is None else read_value(cell, target, notation))
            wrong.append(False)
        except ConversionError:
            expected.append(None)
            wrong.append(True)
    # Alone, a cell may take a faster path than it does among others.
    for part in (slice(None), *(slice(n, n + 1) for n in range(len(cells)))):
        values, misfits = read_text(pa.array(cells, pa.string())[part], target, notation)
        assert repr(values.to_pylist()) == repr(pa.array(expected[part], target).to_pylist())
        assert ([False] * len(values) if misfits is None else misfits.tolist()) == wrong[part]


DELIMITED = "dataraft_core.adapters.delimited"
FIELDS = st.text(["a", "é", ",", '"', "\n", "\r", " ", "\ufeff"], max_size=4)


@settings(max_examples=300)
@given(
    st.lists(st.lists(FIELDS, min_size=2, max_size=4).filter(lambda row: "a" in "".join(row)), max_size=8),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(1, 40),
    st.booleans(),
)
def test_records_and_lines_are_those_of_the_csv_module(records, newline, block_bytes, ends_in_newline):
    def line(record):
        csv.writer(text := io.StringIO()).writerow(record)
        return text.getvalue().removesuffix("\r\n")

    content = newline.join(["x,y,z", *map(line, records)]) + newline * ends_in_newline
    reader, start, rows, ragged = csv.reader(io.StringIO(content, newline="")), 2, [], []
    next(reader)
    for record in reader:
        rows.append((start, record)) if len(record) == 3 else ragged.append(start)
        start = reader.line_num + 1
    source = dr.Csv("f", delimiter=",", quote='"', header=1)
    with mock.patch(f"{DELIMITED}.blocks.BLOCK_BYTES", block_bytes), mock.patch(f"{DELIMITED}.top.HEAD_BYTES", 12):
        batches = list(source.batches(Blob("f", pa.py_buffer(content.encode())), Expected()))
    found = [
        (number, [cell or "" for cell in row.values()])
        for batch in batches
        for number, row in zip(batch.lines, batch.table.to_pylist(), strict=True)
    ]
    assert found == rows
    assert [flaw.line for batch in batches for flaw in batch.flaws] == ragged


@pytest.mark.parametrize("block_bytes", [7, 64, 1 << 20])
def test_lines_do_not_depend_on_where_blocks_end(block_bytes, monkeypatch):
    monkeypatch.setattr(f"{DELIMITED}.blocks.BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(f"{DELIMITED}.top.HEAD_BYTES", 32)
    lines = ["Title", "", "s,n", *['"two\r\nlines",1', "", "b,2"] * 10, "c,x", "d", '"e,1', "f,2"]
    result = checked(file("o.csv", *lines, newline="\r\n"), {"s": "string", "n": "int8"})
    assert result.failing_rows()["_line"].to_pylist() == [44, 45, 46]


def test_a_file_of_nothing_but_flaws_is_refused_early(monkeypatch):
    monkeypatch.setattr("dataraft_core.adapters.joined.MOST_FLAWS", 5)
    error = checked(file("o.csv", "a,b", *["1,2,3"] * 9), {"a": "int8", "b": "int8"}).error
    assert isinstance(error, dr.SourceError)
    assert "line 2" in str(error)
