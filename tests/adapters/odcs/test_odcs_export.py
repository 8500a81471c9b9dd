import datetime
import json
from decimal import Decimal

import duckdb
import jsonschema
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import file, public_data, table

import dataraft_core as dr
from dataraft_core.adapters.odcs.exporting import export_odcs_yaml

VERSIONS = ["3.0", "3.1", "3.2"]
NOON = datetime.datetime(2026, 5, 4, 12)
VALUES = {
    "string": ["", "1.10", "NO", "it's"],
    "binary": [b"a", b"bc"],
    "bool": [False, True],
    "int8": [-128, 0, 7],
    "int16": [1, 2],
    "int32": [1, 2],
    "int64": [-1, 2**53 + 1, 2**63 - 1],
    "float32": [0.1, 3.0],
    "float64": [-0.0, 0.0, 1e-7, 1e22, float("inf")],
    "decimal(38,20)": [Decimal(0), Decimal("0.1"), Decimal("0.10000000000000000001"), Decimal(10**17)],
    "date": [NOON.date(), datetime.date.max],
    "timestamp": [NOON, NOON.replace(microsecond=1)],
    "timestamptz": [NOON.replace(tzinfo=datetime.UTC)],
    "list<list<int8>>": [[], [[1], [2]]],
    'struct<"a b": timestamptz, c: list<binary>>': [{"a b": None, "c": [b"a"]}],
}
CHECKS = [
    "n > 0",
    "input.n <> 1 -- note",
    "sum(n) > 1",
    "n >= lag(n) OVER (ORDER BY n)",
    "n < (SELECT max(n) FROM input)",
]


@st.composite
def columns(draw):
    kind = draw(st.sampled_from(list(VALUES)))
    value, options = st.sampled_from(VALUES[kind]), {}
    if "<" not in kind:
        low, high = sorted([draw(value), draw(value)])
        options = {"min": low, "max": high, "allowed": draw(st.lists(value, min_size=1, max_size=3)), "unique": True}
    if kind.startswith(("string", "binary", "list")):
        options |= {"min_length": draw(st.integers(0, 1)), "max_length": 2}
    if kind == "string":
        options["pattern"] = draw(st.sampled_from(["NO|1", "^N.$", "(?i)no", ""]))
    chosen = {name: option for name, option in options.items() if draw(st.booleans())}
    return dr.Column(kind, draw(st.booleans()), **chosen), draw(st.lists(st.none() | value, min_size=3, max_size=3))


@st.composite
def rules(draw):
    check = draw(st.sampled_from(CHECKS))
    action = draw(st.sampled_from(["block", "warn", "quarantine"][: 2 if "sum" in check else 3]))
    threshold = draw(st.sampled_from([0.0, 1e-7, 1 / 3, 1.0] + [None] * (action != "quarantine")))
    return dr.Rule(check, action, threshold, draw(st.sampled_from(["fail", "pass"])))


@st.composite
def products(draw):
    drawn = draw(st.dictionaries(st.sampled_from(["no", "a b", 'q"', "1", "select"]), columns(), max_size=3))
    declared = {name: column for name, (column, _) in drawn.items()} | {"n": dr.Column("int64", required=False)}
    keyable = [name for name, column in declared.items() if column.required and "<" not in column.type]
    contract = dr.Contract(
        declared,
        key=draw(st.permutations(keyable))[: draw(st.integers(0, 2))],
        version=draw(st.sampled_from([None, "1.10"])),
        allow_extra=draw(st.booleans()),
        allow_empty=draw(st.booleans()),
    )
    data = pa.table({name: values for name, (_, values) in drawn.items()} | {"n": [1, None, 2]}, contract.schema)
    named = draw(st.dictionaries(st.sampled_from(["r", "on", "a rule"]), rules(), max_size=2))
    return dr.Product(
        "p",
        data[: draw(st.integers(0, 3))],
        contract=contract,
        rules=named,
        owner=draw(st.sampled_from([None, "team:ops"])),
    )


def verdicts(product, data):
    return {name: (check.status, check.failed) for name, check in dr.check(product, data=data).checks.items()}


def assert_valid(exported):
    schema = json.loads((public_data("odcs") / f"schema/odcs-json-schema-{exported['apiVersion']}.json").read_text())
    jsonschema.Draft201909Validator(schema).validate(json.loads(json.dumps(exported, allow_nan=False)))


@settings(max_examples=80, suppress_health_check=list(HealthCheck))
@given(products(), st.sampled_from(VERSIONS))
def test_a_round_trip_keeps_the_fingerprint_and_the_verdicts(product, version):
    for source in (dr.export_odcs(product, version), file("p.yaml", export_odcs_yaml(product, version))):
        again = dr.import_odcs(source).product
        assert again.contract.describe() == product.contract.describe()
        assert (again.id, again.owner, again.rules) == (product.id, product.owner, product.rules)
    assert verdicts(again, product.source) == verdicts(product, product.source)


@settings(max_examples=80, suppress_health_check=list(HealthCheck))
@given(products(), st.sampled_from(VERSIONS))
def test_an_export_validates_against_the_schema_of_its_version(product, version):
    assert_valid(dr.export_odcs(product, version))


AIRPORTS = dr.Product("airports", table(faa=["JFK"]))
FLIGHTS = dr.Product(
    "flights",
    contract=dr.Contract({"day": "date", "dest": dr.Column("string", description="Where to"), "n": "int64"}),
    rules={
        "known": dr.Reference("dest", to=AIRPORTS, on="faa", action="warn", threshold=0.1),
        "today": "day = $business_date",
    },
    partition_by=dr.Daily("day", start="2013-01-01", timezone="America/New_York"),
    description="Flights",
)


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_references_partitions_and_prose_come_back(version):
    exported = dr.export_odcs(FLIGHTS, version)
    again = dr.import_odcs(exported, references={"airports": AIRPORTS}).product
    assert (again.rules, again.partition_by, again.description) == (FLIGHTS.rules, FLIGHTS.partition_by, "Flights")
    assert again.contract.columns == FLIGHTS.contract.columns
    assert_valid(exported)


def test_what_cannot_be_exported_is_written_as_prose_that_an_import_refuses():
    exported = dr.export_odcs(FLIGHTS.replace(rules={**FLIGHTS.rules, "python": lambda rows: True}), "3.0")
    with pytest.raises(dr.DefinitionError, match="(?s)the known rule.*the python rule"):
        dr.import_odcs(exported)


@pytest.mark.parametrize("nulls", ["fail", "pass"])
@pytest.mark.parametrize(
    ("check", "threshold"), [("n > 0", None), ("n > 1", 0.4), ("max(n) > 2", None), ("input.n > 0", None)]
)
def test_another_tool_that_runs_the_query_gets_the_same_verdict(check, threshold, nulls):
    contract = dr.Contract({"n": dr.Column("int64", required=False)})
    product = dr.Product(
        "p", table(n=[1, None, 2]), contract=contract, rules={"r": dr.Rule(check, "block", threshold, nulls)}
    )
    entry = dr.export_odcs(product)["schema"][0]["quality"][1]
    with duckdb.connect() as database:
        ((measured,),) = database.register("p", product.source).sql(entry["query"].format(object="p")).fetchall()
    assert (measured <= entry.get("mustBeLessOrEqualTo", 0)) == (dr.check(product).status == "completed")


def test_an_edited_query_wins_over_the_rule_that_it_was_exported_from():
    exported = dr.export_odcs(dr.Product("p", contract=dr.Contract({"n": "int64"}), rules={"r": "n > 0"}))
    entry = exported["schema"][0]["quality"][1]
    entry["query"] = entry["query"].replace("n > 0", "n > 5")
    assert verdicts(dr.import_odcs(exported).product, table(n=[3]))["r"] == ("failed", 1)


def test_a_bare_contract_is_exported_under_a_name_and_mistakes_are_refused():
    assert dr.export_odcs(FLIGHTS.contract, "v3.1.0", name="flights")["schema"][0]["name"] == "flights"
    with pytest.raises(dr.DefinitionError, match="versions are: 3.0, 3.1, 3.2"):
        dr.export_odcs(FLIGHTS, "2.2")
    with pytest.raises(dr.DefinitionError, match="not UTF-8"):
        dr.export_odcs(dr.Contract({"b": dr.Column("binary", allowed=[b"\xff"])}))
