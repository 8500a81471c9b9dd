import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import checked, failures, table

import dataraft_core as dr

NAN = float("nan")


def as_parquet(data):
    pq.write_table(data, "data.parquet")
    return "data.parquet"


@pytest.mark.parametrize("form", [lambda data: data, pa.Table.to_pandas, pl.from_arrow, as_parquet])
def test_nan_counts_as_null_in_every_form(form):
    result = checked(form(table(x=[4.0, NAN, None])), {"x": dr.Column("float64", min=0)}, {"sign": "x >= 0"})
    assert failures(result) == {"not_null:x": 2, "sign": 2}


def test_nan_is_published_as_it_came():
    result = checked(table(x=[NAN, None]), {"x": dr.Column("float64", required=False)})
    assert str(result.collect()["x"].to_pylist()) == "[nan, None]"


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (pa.array([1, 2], pa.int32()), "int64", [1, 2]),
        (pa.array([3.0, 2.6, NAN, 2.0**63]), "int64", [3, "misfit", None, "misfit"]),
        (pa.array([127, 128, -129]), "int8", [127, "misfit", "misfit"]),
        (pa.array([1, 2**64 - 1], pa.uint64()), "int64", [1, "misfit"]),
        (pa.array([2**53, 2**53 + 1, 2**63 - 1]), "float64", [2.0**53, "misfit", "misfit"]),
        (pa.array([0.5, 0.1, 1e300]), "float32", [0.5, "misfit", "misfit"]),
        (pa.array([4.5, 4.567, 1e7]), "decimal(9,2)", [Decimal("4.50"), "misfit", "misfit"]),
        (pa.array([Decimal("4.500"), Decimal("4.567")]), "decimal(9,2)", [Decimal("4.50"), "misfit"]),
        (pa.array([Decimal("4.00"), Decimal("4.50")]), "int32", [4, "misfit"]),
        (pa.array([Decimal("0.10"), Decimal("12345678901234567.01")]), "float64", [0.1, "misfit"]),
        (pa.array([999, 1000]), "decimal(5,2)", [Decimal("999.00"), "misfit"]),
        (pa.array([0, 1, 2]), "bool", [False, True, "misfit"]),
        (pa.array([True]), "int64", ["misfit"]),
        (pa.array(["a", None]).dictionary_encode(), "string", ["a", None]),
        (pa.array(["7", "x"], pa.large_string()), "int16", [7, "misfit"]),
        (pa.array([b"a", b"\xff"]), "string", ["a", "misfit"]),
        (pa.array([1000, 1001], pa.timestamp("ns")), "timestamp", [datetime(1970, 1, 1, 0, 0, 0, 1), "misfit"]),
        (pa.array([0], pa.timestamp("s", "Asia/Tokyo")), "timestamptz", [datetime(1970, 1, 1, tzinfo=UTC)]),
        (pa.array([0], pa.timestamp("s")), "timestamptz", ["misfit"]),
        (pa.array([0, 1], pa.timestamp("s")), "date", [date(1970, 1, 1), "misfit"]),
        (pa.array([[1.0], [2.5], None, []]), "list<int8>", [[1], "misfit", None, []]),
        (pa.array([{"a": 1}, {"a": 300}, None]), "struct<a: int8>", [{"a": 1}, "misfit", None]),
        (pa.array(["[1, 2]", "[1.5]", "x"]), "list<int8>", [[1, 2], "misfit", "misfit"]),
        (pa.nulls(2), "float64", [None, None]),
    ],
)
def test_a_conversion_is_exact_or_a_type_failure(values, kind, expected):
    column = {"x": dr.Column(kind, required=False)}
    misfits = [row for row, value in enumerate(expected, 1) if value == "misfit"]
    assert checked(table(x=values), column).failing_rows("type:x")["_row"].to_pylist() == misfits
    fitting = checked(table(x=values.filter([value != "misfit" for value in expected])), column, allow_empty=True)
    assert fitting.collect()["x"].to_pylist() == [value for value in expected if value != "misfit"]
    assert fitting.collect().schema == fitting.definition.contract.schema


def test_a_cell_of_the_wrong_type_is_counted_once_and_all_else_still_runs():
    columns = {"x": dr.Column("int32", min=5), "y": "string"}
    result = checked(table(x=[2.5, 1.0, 9.0], y=["a", "b", None]), columns, {"big": "x > 3"})
    assert failures(result) == {"type:x": 1, "min:x": 1, "not_null:y": 1, "big": 1}
    assert result.failing_rows()["x"].to_pylist() == [2.5, 1.0, 9.0]
    assert result.failing_rows()["_checks"].to_pylist() == [["type:x"], ["min:x", "big"], ["not_null:y"]]


def test_mixed_python_objects_are_judged_cell_by_cell():
    assert failures(checked(pd.DataFrame({"x": [1, "2", "three"]}), {"x": "int64"})) == {"type:x": 1}
    days = pd.DataFrame({"x": [date(2026, 1, 1), datetime(2026, 1, 1, 9)]})
    assert failures(checked(days, {"x": "date"})) == {"type:x": 1}


def test_one_odd_decimal_among_many_is_exact():
    values = [Decimal("1.5")] * 2500 + [Decimal("1.26")] + [Decimal("1.5")] * 2499
    assert checked(pd.DataFrame({"x": values}), {"x": "decimal(9,2)"}).collect()["x"].to_pylist() == values


def test_a_pattern_must_match_the_whole_value():
    result = checked(table(x=["USD", "xUSD", "EURO", "EUR\n"]), {"x": dr.Column("string", pattern="EUR|USD")})
    assert result.failing_rows("pattern:x")["x"].to_pylist() == ["xUSD", "EURO", "EUR\n"]


def test_bounds_are_inclusive_and_nulls_pass():
    columns = {
        "n": dr.Column("float64", required=False, min=0, max=1, allowed=[0, 1]),
        "s": dr.Column("string", required=False, min_length=2, max_length=2, unique=True),
    }
    result = checked(table(n=[-0.0, 1, None, None, 2], s=["äö", "a", None, None, "äö"]), columns)
    assert failures(result) == {"max:n": 1, "allowed:n": 1, "length:s": 1, "unique:s": 2}


@pytest.mark.usefixtures("small_pieces")
def test_a_composite_key_counts_whole_groups_and_leaves_nulls_to_not_null():
    data = table(a=["k", "k", "ab", "a", "m", "m"], b=[None, None, "c", "bc", "1", "1"])
    assert failures(checked(data, {"a": "string", "b": "string"}, key=["a", "b"])) == {"not_null:b": 2, "unique_key": 2}


def test_columns_match_by_name_and_extras_need_permission():
    data, columns = table(b=[2], c=[3], a=[1]), {"a": "int64", "b": "int64"}
    assert "unexpected columns: c" in checked(data, columns).checks["schema"].message
    allowed = checked(data, columns, allow_extra=True)
    assert allowed.collect().to_pylist() == [{"a": 1, "b": 2, "c": 3}]
    assert "pass through: c" in allowed.checks["schema"].message


def test_a_missing_column_skips_its_checks_and_no_others():
    result = checked(table(a=[-1]), {"a": dr.Column("int64", min=0), "b": "int64"}, {"order": "a < b"})
    found = {name: check.status for name, check in result.checks.items() if check.status != "passed"}
    assert found == {"schema": "failed", "min:a": "failed"} | dict.fromkeys(
        ["type:b", "not_null:b", "order"], "skipped"
    )


def test_a_missing_optional_column_is_null_and_never_green():
    result = checked(table(a=[1]), {"a": "int64", "b": dr.Column("date", required=False)})
    assert (result.validation, result.collect().to_pylist()) == ("warning", [{"a": 1, "b": None}])


@pytest.mark.parametrize("names", [["Net", "net"], ["net", "net"]])
def test_ambiguous_columns_are_refused_before_any_rule_runs(names):
    result = checked(pa.table([[1], [2]], names=names), rules={"never": lambda rows: pytest.fail("the rule ran")})
    assert (result.status, result.checks["never"].status) == ("blocked", "skipped")
    assert "ambiguous" in result.checks["schema"].message


def test_odd_column_names_work_everywhere(lake):
    names = ["order id", 'say "hi"', "select", "a.b", "ü's"]
    data = pa.table({name: [1, 2] for name in names})
    contract = dr.Contract({name: dr.Column("int64", min=1) for name in names}, key=names[:4])
    rules = {"sql": '"order id" = "select" AND "say ""hi""" > 0', "known": dr.Reference(names[1:], to=data)}
    product = dr.Product("p", data, contract=contract, rules=rules, outputs=lake, partition_by="ü's")
    first, second = dr.run(product).release, dr.run(product, data.slice(1)).release
    assert second.collect() == data
    assert lake.diff(first, second).unchanged == 2
    assert failures(dr.check(product, pa.concat_tables([data, data]))) == {"unique_key": 4}


def test_without_a_contract_nothing_looks_validated():
    result = checked(table(x=pa.array([1], pa.uint8())), rules={"sign": "x > 0"})
    assert (result.status, result.validation, result.collect().schema.types) == (
        "completed",
        "unvalidated",
        [pa.int16()],
    )


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([date(2020, 1, 1), 5], "date"),
        ([datetime(2020, 1, 1), 5], "timestamp"),
        ([1.5, True], "float64"),
        ([pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-01 00:00:00.000000001")], "timestamp"),
        ([[date(2020, 1, 1)], [date(2020, 1, 1), datetime(2020, 1, 1, 5)]], "list<date>"),
        ([None, pd.Period("2020-01")], "int64"),
    ],
)
def test_python_objects_are_never_coerced_on_their_way_in(values, kind):
    result = checked(pd.DataFrame({"x": pd.Series(values, dtype=object)}), {"x": dr.Column(kind, required=False)})
    assert result.failing_rows("type:x")["_row"].to_pylist() == [2]


def test_uuids_and_sparse_columns_keep_their_values():
    frame = pd.DataFrame({"id": [uuid.UUID(int=65)], "n": pd.arrays.SparseArray([1])})
    assert checked(frame, {"id": "string"}, allow_extra=True).collect().to_pylist() == [
        {"id": str(frame.id[0]), "n": 1}
    ]


def test_a_column_named_like_an_added_one_survives_in_the_failing_rows():
    rows = checked(table(_row=[5, -7]), {"_row": dr.Column("int64", min=0)}).failing_rows()
    assert rows.select(["_row", "_row_"]).to_pylist() == [{"_row": 2, "_row_": -7}]


@pytest.mark.parametrize("rows", [10, 600])
def test_a_pattern_means_the_same_for_any_number_of_rows(rows):
    result = checked(table(code=["b"] * rows + ["]"]), {"code": dr.Column("string", pattern="[^][a]")})
    assert failures(result) == {"pattern:code": 1}
