import json
from datetime import date
from decimal import Decimal
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import checked, failures, file, table

import dataraft_core as dr


def test_numbers_keep_every_digit():
    source = file("t.jsonl", '{"id": 9007199254740993, "big": 18446744073709551617, "price": 0.10000000000000000001}')
    rows = checked(source, {"id": "int64", "big": "decimal(20,0)", "price": "decimal(21,20)"}).collect()
    assert list(rows.to_pylist()[0].values()) == [9007199254740993, (1 << 64) + 1, Decimal("0.10000000000000000001")]


def test_with_no_contract_a_string_stays_a_string():
    source = file(
        "t.jsonl", '{"zip": "420", "ok": "true", "n": 420, "b": true, "day": "2026-05-04", "o": {"a": [1.10]}}'
    )
    assert checked(source).collect().to_pylist() == [
        {"zip": "420", "ok": "true", "n": 420, "b": True, "day": date(2026, 5, 4), "o": '{"a":[1.10]}'}
    ]


def test_a_decimal_comma_applies_to_strings_only():
    source = dr.JsonLines(file("t.jsonl", '{"x": 1.234}', '{"x": "1.234"}'), decimal=",")
    assert checked(source, {"x": "float64"}).collect()["x"].to_pylist() == [1.234, 1234]


def test_nested_values_are_typed_by_the_contract():
    source = file("t.jsonl", '{"o": {"a": [1, 2]}}', '{"o": {"a": [2.5]}}', '{"o": {"b": 1}}')
    result = checked(source, {"o": "struct<a: list<int8>>"})
    assert result.failing_rows("type:o")["_line"].to_pylist() == [2, 3]


@pytest.mark.parametrize("block", [1, 12, 100])
def test_a_key_may_first_appear_on_any_line_of_any_file(block, monkeypatch):
    monkeypatch.setattr("dataraft_core.adapters.jsonlines.BLOCK_CHARACTERS", block)
    file("in/a.jsonl", '\ufeff{"a": 1}', "", '{"b": 2, "a": null}', '{"b": "3"}', newline="\r\n")
    file("in/b.jsonl", '{"c": true}')
    expected = table(a=[1, None, None, None], b=[None, "2", "3", None], c=[None, None, None, True])
    assert checked(dr.JsonLines("in")).collect() == expected


@pytest.mark.parametrize(
    "line",
    ['{"a": 1', '{"a": 1} {"a": 2}', "[1]", "{}", '{"a": 1, "a": 2}', '{"a": "\\ud800"}', "[" * 100_000],
    ids=lambda line: line[:20],
)
def test_a_bad_line_blocks_and_is_shown(line):
    result = checked(file("t.jsonl", '{"a": 1}', "", line, '{"a": 3}'))
    assert (result.status, result.rows_read) == ("blocked", 3)
    assert result.failing_rows().select(["_line", "_text"]).to_pylist() == [{"_line": 3, "_text": line}]


def test_a_json_array_is_named_as_the_cause():
    assert "line 1 is not one whole JSON object" in checked(file("t.jsonl", '[{"a": 1}]')).checks["schema"].message


def test_an_empty_file_has_no_rows():
    assert failures(checked(file("t.jsonl"), {"a": "int8"})) == {"nonempty": 1}


def test_keys_that_are_data_are_refused():
    assert "different keys" in str(checked(file("t.jsonl", *(f'{{"k{n}": 1}}' for n in range(2001)))).error)


def test_written_lines_are_strict_json():
    dr.run(dr.Product("p", table(f=[1.0, float("inf")], s=['"\n', None], items=[[1], []]), outputs="t.jsonl"))
    rows = [json.loads(line, parse_constant=pytest.fail) for line in Path("t.jsonl").read_text().splitlines()]
    assert repr(rows) == repr([{"f": 1.0, "s": '"\n', "items": [1]}, {"f": "inf", "s": None, "items": []}])


def mostly(usual, odd):
    return st.sampled_from(usual * 12 + odd)


NUMBERS = ["1.0", "1e2", "-0", "01", "300", "9007199254740993", "9223372036854775808", "1e999", "1e-999", "NaN", '"7"']
VALUES = {
    "n": mostly(["1", "-7", "null"], NUMBERS),
    "x": mostly(
        ["0", "0.1", "-2.50", "1e-7", "0.30000000000000004", "null"],
        [*NUMBERS, "-Infinity", "Inf", "1e00001", "0." + "1" * 250, "true"],
    ),
    "m": mostly(["1.5", "-0.25", "7", "1.234", "null"], [*NUMBERS, '"1.234"', '"1,5"', "0.0001", "1e-2", "1e7"]),
    "b": mostly(["true", "false"], ["1", '"yes"']),
    "s": mostly(
        ['"a"', '""', '"NA"', '"\\u00e9\\n"'],
        ["5", '"},{"', '"}]"', "[1]", '"\\ud800"', '"\\udc00"', '"\\u0000"', '"\t"'],
    ),
}
LINES = st.builds(
    lambda cells, form: form % ",".join(f'"{key}":{value}' for key, value in cells.items()),
    st.fixed_dictionaries({}, optional=VALUES),
    mostly(["{%s}"] * 3, [" {%s}", '{%s}{"n":1}', '{%s,"n":1}', '{%s,"z":1}', "{%s}\n", "{\n%s}", "{%s", "{%s} null"]),
)
STARTS = mostly(["["], ["[,", "[1,"])
COMMAS = mostly([",\n", ",", " , "], ["", ",,", ",1,"])


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(lines=st.lists(LINES, min_size=1, max_size=4), start=STARTS, between=COMMAS)
@pytest.mark.parametrize("kind", [dr.JsonLines, dr.Json])
def test_arrow_reads_what_the_json_module_reads(kind, lines, start, between):
    def outcome():
        columns = {"n": "int8", "x": "float64", "m": "decimal(6,3)", "b": "bool", "s": "string"}
        path = file("t.json", *lines) if kind is dr.JsonLines else file("t.json", start, between.join(lines), "]")
        result = checked(kind(path, null="NA"), {name: dr.Column(arrow, False) for name, arrow in columns.items()})
        if result.status == "error":
            return str(result.error)
        return result.checks, repr(result.findings.typed.collect().to_pylist()), result.failing_rows()["_line"]

    with mock.patch.object(kind, "_at_once", return_value=None):
        plain = outcome()
    assert outcome() == plain
