import datetime
import pickle
import subprocess
import sys

import pyarrow as pa
import pytest
from support import files_here

import dataraft_core as dr


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: dr.Column("int32", min=5, max=1), "above max"),
        (lambda: dr.Column("integer"), "The types are: string"),
        (lambda: dr.Column("int8", min=1000), "not a value of type int8"),
        (lambda: dr.Column("int32", allowed=[1.5]), "not a value"),
        (lambda: dr.Column("string", allowed=[False]), "not a value"),
        (lambda: dr.Column("timestamptz", min="2026-01-01T00:00"), "not a value"),
        (lambda: dr.Column("string", pattern="(?=a)b"), "RE2"),
        (lambda: dr.Column("string", pattern="a)|(b"), "RE2"),
        (lambda: dr.Column("int32", pattern="1"), "string column"),
        (lambda: dr.Column("string", nullable=True), "The options are: type, required"),
        (lambda: dr.Contract({"id": dr.Column("int64", required=False)}, key=["id"]), "must be required"),
        (lambda: dr.Contract({"Net": "int64", "net": "int64"}), "letter case"),
        (lambda: dr.Rule("kg + 1"), "neither true nor false"),
        (lambda: dr.Rule("1; DROP TABLE t"), "exactly one SQL statement"),
        (lambda: dr.Rule("LOAD httpfs"), "SQL"),
        (lambda: dr.Rule("true) FROM input; SELECT (true"), "SQL"),
        (lambda: dr.Rule("x IN (SELECT * FROM read_csv('secret.csv'))"), "never files"),
        (lambda: dr.Product("p", rules={"r": "x IN (SELECT * FROM 'secret.csv')"}), "can read only: input"),
        (lambda: dr.Rule("x > $limit"), "business_date"),
        (lambda: dr.Rule("x > 0", action="quarantine"), "needs a threshold"),
        (lambda: dr.Rule("count(*) > 0", action="quarantine", threshold=0.1), "no rows to quarantine"),
        (lambda: dr.Rule("x > 0", action="drop"), "'block', 'warn' or 'quarantine'"),
        (lambda: dr.SLA("8 o'clock"), "time of day"),
        (lambda: dr.SLA("08:00", timezone="Mars/Olympus"), "time zone"),
        (lambda: dr.Product("../up"), "not a valid name"),
        (lambda: dr.Product("p", 42), "an input is"),
        (lambda: dr.Product("p", {"a": "a.csv", "b": "b.csv"}), "need a transform"),
        (lambda: dr.Product("p", {"a": "a.csv"}, transform="SELECT * FROM b"), "can read only: a, input"),
        (lambda: dr.Product("p", "a.csv", transform="COPY input TO 'x'"), "one SQL query"),
        (lambda: dr.Product("p", rules={"schema": "true"}), "kept for contract checks"),
        (lambda: dr.Product("p", contract=dr.Contract({"d": "string"}), partition_by=dr.Daily("d")), "date column"),
    ],
)
def test_a_mistake_is_refused_with_guidance(build, message):
    with pytest.raises(dr.DefinitionError, match=message):
        build()


def test_all_mistakes_are_reported_at_once():
    with pytest.raises(dr.DefinitionError) as caught:
        dr.Contract({"a": "text", "b": "number", "c": {"type": "int8", "min": 2, "max": 1}})
    assert [problem.split(":")[0] for problem in caught.value.problems] == [f"Contract columns.{c}" for c in "abc"]


@pytest.mark.parametrize(
    ("build", "messages"),
    [
        (lambda: dr.Column("int8", required="no", min=2, max=1), ["Column required", "above max"]),
        (lambda: dr.Contract({"a": "text", "b": "int8"}, ["a", "c"]), ["columns.a", "key column 'c'"]),
        (lambda: dr.Rule("kg + 1", action="quarantine"), ["neither true nor false", "needs a threshold"]),
        (lambda: dr.Reference(["a", "b"], "t.csv", on="a", action="drop"), ["Reference action", "as many names"]),
        (
            lambda: dr.Product("a b", {"x": "x.csv", "y": "y.csv"}, rules={"odd": 3, "schema": "true"}),
            ["not a valid name", "rules.odd", "need a transform", "kept for contract checks"],
        ),
        # A field that has a mistake is not also reported as missing.
        (lambda: dr.Rule("kg > 0", action="quarantine", threshold=2), ["Rule threshold"]),
        (lambda: dr.Product("p", {"x": "x.csv", "y": "y.csv"}, transform="DROP TABLE x"), ["one SQL query"]),
        (lambda: dr.Product("p", contract={"d": "date"}, partition_by="d"), ["takes a Contract"]),
        (lambda: dr.Contract(["a"], key="a"), ["Contract columns"]),
    ],
)
def test_mistakes_between_fields_come_with_those_within_one(build, messages):
    with pytest.raises(dr.DefinitionError) as caught:
        build()
    for message, problem in zip(messages, caught.value.problems, strict=True):
        assert message in problem


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (int, "int64"),
        (datetime.date, "date"),
        (list[str], "list<string>"),
        (pa.timestamp("ns", "Europe/Berlin"), "timestamptz"),
        ("decimal( 9, 2 )", "decimal(9,2)"),
        (pa.struct({"a b": pa.list_(pa.int8())}), 'struct<"a b": list<int8>>'),
    ],
)
def test_types_have_one_name(given, name):
    assert dr.Column(given).type == name


def test_the_fingerprint_depends_on_promises_alone():
    base = dr.Contract({"a": dr.Column("float64", min=1, allowed=[2, 1]), "b": "date"}, key="b")
    reworded = dr.Contract(
        {"b": datetime.date, "a": dr.Column(float, min=1.0, allowed=[1, 2], description="x")},
        key=["b"],
        version="2",
        owner="team:x",
    )
    assert base.fingerprint == reworded.fingerprint
    assert base.fingerprint == "d6e045a76c3fa0a60fa223ce84dae61d56f61446fdd30c6db8aa82281b01d454"
    assert base.fingerprint != base.replace(allow_extra=True).fingerprint
    assert base.fingerprint != base.replace(key=()).fingerprint


def test_definitions_are_frozen_picklable_and_do_no_io():
    product = dr.Product(
        "p", dr.Csv("in.csv"), contract=dr.Contract({"a": "int64"}), rules={"r": "a > 0"}, outputs=dr.Lake("lake")
    )
    assert pickle.loads(pickle.dumps(product)) == product
    assert list(product.outputs) == ["primary"]
    assert (product.replace(owner="team:x").owner, product.owner) == ("team:x", None)
    with pytest.raises(AttributeError):
        product.id = "q"
    with pytest.raises(TypeError, match="frozen"):
        product.rules["more"] = "a < 9"
    assert files_here() == []


def test_the_core_loads_neither_dagster_nor_an_optional_package():
    code = "import sys, dataraft_core as dr; [getattr(dr, name) for name in dr.__all__]; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    optional = {"dagster", "dbt", "polars", "pyspark", "rdata", "python_calamine", "openlineage", "adbc_driver_manager"}
    assert "dataraft_core.api.run" in loaded
    assert not optional & set(loaded)


@pytest.mark.parametrize("form", ["list<{}>", "struct<n: {}>"])
def test_a_wider_number_inside_a_nested_type_breaks_no_producer(form):
    narrow, wide = (dr.Contract({"x": form.format(kind)}) for kind in ("int32", "int64"))
    rows = pa.table({"x": pa.array([[1]] if form.startswith("list") else [{"n": 1}], narrow.schema.types[0])})
    assert dr.check(dr.Product("p", rows, contract=wide)).validation == "passed"
    assert not dr.diff_contracts(narrow, wide).changes[0].breaks_producers
    assert dr.diff_contracts(wide, narrow).changes[0].breaks_producers


def test_storage_options_are_frozen():
    with pytest.raises(TypeError, match="frozen"):
        dr.Lake("lake", storage_options={"AWS_REGION": "us-east-1"}).storage_options.clear()
