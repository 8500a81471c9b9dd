"""pandera schemas as rules."""

from datetime import datetime

import pandera.pandas as pandas_schemas
import pandera.polars as polars_schemas
import pytest
from support import checked, failures, file, table

import dataraft_core as dr

ROWS = table(id=[1, 2, 2, 4], kg=[1.0, -1.0, 3.0, 4.0], note=["a", "b", "c", None])


@pytest.fixture(params=[pandas_schemas, polars_schemas], ids=["pandas", "polars"])
def pa(request):
    return request.param


def test_a_schema_names_its_failing_rows_and_no_cell(pa):
    columns = {"id": pa.Column(int), "kg": pa.Column(float, pa.Check.gt(0)), "note": pa.Column(str)}
    result = checked(ROWS, rules={"theirs": pa.DataFrameSchema(columns, drop_invalid_rows=True)})
    assert failures(result) == {"theirs": 2}
    assert result.failing_rows("theirs")["id"].to_pylist() == [2, 4]
    assert "kg greater_than" in result.checks["theirs"].message
    assert "-1" not in result.checks["theirs"].message


def test_a_model_can_quarantine_and_changes_no_row(pa, lake):
    class Parcel(pa.DataFrameModel):
        id: str = pa.Field(coerce=True)
        kg: float = pa.Field(gt=0)

    dr.run(dr.Product("p", ROWS, rules={"theirs": dr.Rule(Parcel, "quarantine", 0.5)}, outputs=lake))
    assert lake.release("p").collect() == ROWS.take([0, 2, 3])


def test_a_missing_column_or_a_wrong_type_fails_the_table(pa):
    for columns in ({"absent": pa.Column(int)}, {"note": pa.Column(int, nullable=True)}):
        result = checked(ROWS, rules={"theirs": pa.DataFrameSchema(columns)})
        assert (result.status, result.rule_errors) == ("blocked", {})


def test_pandas_gets_the_types_that_its_schema_asks_for():
    pa, rows = pandas_schemas, table(a=[1], b=[1], c=[True], at=[datetime(2026, 5, 4)], s=["x"])
    types = {"a": int, "b": "Int64", "c": bool, "at": "datetime64[ns]", "s": str}
    schema = pa.DataFrameSchema({name: pa.Column(kind) for name, kind in types.items()})
    assert checked(rows, rules={"theirs": schema}).ok


def test_a_null_among_integers_is_that_rows_fault_alone():
    schema = pandas_schemas.DataFrameSchema({"a": pandas_schemas.Column(int)})
    result = checked(table(a=[1, None, 3]), rules={"theirs": schema})
    assert result.failing_rows("theirs")["a"].to_pylist() == [None]


def test_its_own_switch_does_not_turn_the_gate_off(pa):
    from pandera.config import config_context

    with config_context(validation_enabled=False):
        assert not checked(ROWS, rules={"theirs": pa.DataFrameSchema({"id": pa.Column(int, unique=True)})}).ok


def test_in_yaml_a_model_is_named_like_any_python_object():
    file(
        "parcel_model.py",
        "import pandera.pandas as pa",
        "class Parcel(pa.DataFrameModel):",
        "    kg: int = pa.Field(gt=0)",
    )
    file("in.csv", "kg", "1", "0")
    file("dataraft.yaml", "products: {p: {source: in.csv, rules: {theirs: {python: 'parcel_model:Parcel'}}}}")
    product = dr.load_project("dataraft.yaml").product("p")
    assert failures(dr.check(product)) == {"theirs": 1}
    assert "Parcel" in str(dr.inspect(product))


def test_what_pandera_would_repair_or_leave_unlisted_fails(pa):
    def failed(column, **options):
        return failures(checked(table(a=[1, -1, -2, None]), rules={"r": pa.DataFrameSchema(column, **options)}))

    assert failed({"a": pa.Column(checks=pa.Check.ge(0, n_failure_cases=1), nullable=True)}) == {"r": 2}
    assert failed({"a": pa.Column(checks=pa.Check.ge(0), nullable=True, drop_invalid_rows=True)}) == {"r": 2}
    assert failed({"a": pa.Column(default=0)}) == {"r": 1}
    assert failed({"b": pa.Column(int, default=0)}, add_missing_columns=True) == {"r": 1}
    assert failed({}, strict="filter") == {"r": 1}


def test_a_failure_of_the_whole_column_is_not_lost_among_those_of_rows():
    pa = pandas_schemas
    schema = pa.DataFrameSchema({"a": pa.Column(int, [pa.Check(lambda s: s > 0), pa.Check(lambda s: s.sum() > 100)])})
    assert not checked(table(a=[1, -1, 2]), rules={"r": dr.Rule(schema, "quarantine", 0.9)}).ok


def test_parsers_and_an_index_are_refused():
    pa = pandas_schemas
    for options, said in (({"parsers": pa.Parser(abs)}, "parsers"), ({"index": pa.Index(str)}, "no index")):
        with pytest.raises(dr.DefinitionError, match=said):
            dr.Rule(pa.DataFrameSchema({}, **options))
