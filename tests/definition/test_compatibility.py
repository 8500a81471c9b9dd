import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import checked, public_data, table

import dataraft_core as dr
from dataraft_core import Column, Contract, Rule
from dataraft_core.api.impact import affected

NEITHER, PRODUCERS, CONSUMERS, BOTH = (False, False), (True, False), (False, True), (True, True)
OPTIONAL = Column("string", required=False)


def sides(old, new):
    return [(change.breaks_producers, change.breaks_consumers) for change in dr.diff_contracts(old, new).changes]


@pytest.mark.parametrize(
    ("looser", "stricter"),
    [
        (OPTIONAL, "string"),
        ("string", Column("string", unique=True)),
        ("string", Column("string", pattern="a+")),
        ("int64", Column("int64", min=0)),
        (Column("int64", min=9), Column("int64", min=10)),
        (Column("date", max="2027-01-01"), Column("date", max="2026-12-31")),
        (Column("string", max_length=10), Column("string", max_length=9)),
        (Column("string", allowed=["a", "b"]), Column("string", allowed=["a"])),
    ],
)
def test_tightening_breaks_producers_and_loosening_consumers(looser, stricter):
    old, new = Contract({"x": looser}), Contract({"x": stricter})
    assert (sides(old, new), sides(new, old)) == ([PRODUCERS], [CONSUMERS])


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("int32", "int64", CONSUMERS),
        ("int32", "float64", CONSUMERS),
        ("int64", "float64", BOTH),
        ("int64", "int32", BOTH),
        ("int32", "string", BOTH),
        ("int32", "decimal(12,2)", CONSUMERS),
        ("decimal(9,2)", "decimal(9,3)", BOTH),
        (Column("int32", min=1), Column("decimal(12,2)", min=1), CONSUMERS),
        (Column("string", pattern="a"), Column("string", pattern="b"), BOTH),
        (Column("string", allowed=["a"]), Column("string", allowed=["b"]), BOTH),
    ],
)
def test_other_changes_of_a_column(old, new, expected):
    assert sides(Contract({"x": old}), Contract({"x": new})) == [expected]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"key": "a"}, [PRODUCERS]),
        ({"key": "a"}, {}, [CONSUMERS]),
        ({"key": "a"}, {"key": ["a", "b"]}, [CONSUMERS]),
        ({"key": ["a", "b"]}, {"key": "a"}, [PRODUCERS]),
        ({"key": "a"}, {"key": "b"}, [BOTH]),
        ({"key": ["a", "b"]}, {"key": ["b", "a"], "description": "prose"}, []),
        ({}, {"allow_empty": True}, [CONSUMERS]),
        ({"allow_extra": True}, {}, [PRODUCERS]),
    ],
)
def test_changes_of_the_table(before, after, expected):
    columns = {"a": "int64", "b": "int64"}
    assert sides(Contract(columns, **before), Contract(columns, **after)) == expected


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"r": "x > 0"}, [PRODUCERS]),
        ({}, {"r": Rule("x > 0", action="warn")}, [NEITHER]),
        ({"r": "x > 0"}, {}, [CONSUMERS]),
        ({"r": "x > 0"}, {"r": "x>0 -- positive"}, []),
        ({"r": "x > 0"}, {"s": "x > 0"}, [NEITHER]),
        ({"r": "x > 0"}, {"r": "x > 1"}, [BOTH]),
        ({"r": "x::TEXT <> 'a'"}, {"r": "x::TEXT <> 'A'"}, [BOTH]),
        ({"r": "x > 0"}, {"r": Rule("x > 0", threshold=0.1)}, [CONSUMERS]),
        ({"r": "x > 0"}, {"r": Rule("x > 0", "quarantine", 0.1)}, [NEITHER]),
        ({"r": Rule("x > 0", nulls="pass")}, {"r": "x > 0"}, [PRODUCERS]),
        ({"r": dr.Reference("x", to=dr.Product("a"))}, {"r": dr.Reference("x", to=dr.Product("a", "new.csv"))}, []),
        ({"r": dr.Reference("x", to=dr.Product("a"))}, {"r": dr.Reference("x", to=dr.Product("b"))}, [BOTH]),
    ],
)
def test_changes_of_rules(before, after, expected):
    product = dr.Product("p", contract=Contract({"x": "int64"}))
    assert sides(product.replace(rules=before), product.replace(rules=after)) == expected


def test_an_optional_column_is_compatible_and_a_rename_is_not():
    old = Contract({"id": "int64", "dest": "string"}, version="1.0")
    added = dr.diff_contracts(old, Contract({"gate": OPTIONAL, **old.columns}, version="1.1"))
    assert (added.breaking, added.version_reused) == (False, False)
    renamed = dr.diff_contracts(old, Contract({"id": "int64", "to": "string", "gate": OPTIONAL}, version="1.0"))
    assert str(renamed).splitlines() == [
        "dest: renamed to to (breaks producers and consumers)",
        "gate: added as optional string (compatible)",
        "The promises changed but the version did not. Give the new contract a new version.",
    ]
    assert json.loads(json.dumps(renamed.describe()))["breaking"]


def test_a_product_with_no_contract_is_refused():
    with pytest.raises(dr.DefinitionError, match="p has no contract"):
        dr.diff_contracts(dr.Product("p"), dr.Product("p"))


def test_the_published_pair_of_versions():
    folder = public_data("datacontract-cli")
    old, new = (dr.import_odcs(folder / f"changelog_integration_v{n}.yaml", "orders").product for n in (1, 2))
    assert str(dr.diff_contracts(old, new)).splitlines() == [
        "customer_id: removed (breaks producers and consumers)",
        "order_date: type changed from string to date (breaks producers and consumers)",
        "total_amount: now required (breaks producers)",
        "region: added as optional string (compatible)",
    ]


columns = st.builds(
    Column,
    st.just("int64"),
    st.booleans(),
    min=st.sampled_from([None, 0, 1]),
    max=st.sampled_from([None, 1, 2]),
    allowed=st.sampled_from([None, [1], [0, 1]]),
    unique=st.booleans(),
)


@settings(max_examples=60)
@given(columns, columns, st.lists(st.sampled_from([None, 0, 1, 2]), min_size=1, max_size=2))
def test_what_is_called_compatible_is(old, new, values):
    diff = dr.diff_contracts(Contract({"x": old}), Contract({"x": new}))
    passed, passes = (checked(table(x=values), {"x": column}).status == "completed" for column in (old, new))
    assert bool(diff.changes) == diff.version_reused
    assert passes or not passed or any(change.breaks_producers for change in diff.changes)
    assert passed or not passes or any(change.breaks_consumers for change in diff.changes)


FLIGHTS = dr.Product("flights", contract=Contract({"day": "date", "dest": "string", "delay": "int32"}))


def reached(new, *products, metrics=()):
    diff = dr.diff_contracts(FLIGHTS, FLIGHTS.contract.replace(**new))
    return {one.name: one.reason for one in affected("flights", diff, products, metrics)}


def test_a_rename_reaches_those_that_use_the_column_and_all_below_them():
    routes = dr.Product("routes", FLIGHTS, transform="SELECT DISTINCT DEST FROM input")
    delays = dr.Product("delays", FLIGHTS, transform="SELECT day, count(*) AS n FROM input GROUP BY day")
    products = [
        dr.Product("map", dr.Product("middle", routes)),
        dr.Product("weekly", delays),
        dr.Product("python", FLIGHTS, transform=lambda frame: frame),
        dr.Product("bags", rules={"known": dr.Reference("to", to=FLIGHTS, on="dest")}),
        dr.Product("days", rules={"known": dr.Reference("day", to=FLIGHTS)}),
    ]
    metrics = [
        dr.Metric("mean", "avg(delay)", product=FLIGHTS),
        dr.Metric("by_dest", "avg(delay)", product=FLIGHTS, dimensions=["dest"]),
        dr.Metric("route_count", "count(*)", product=routes),
    ]
    assert reached({"columns": {"day": "date", "to": "string", "delay": "int32"}}, *products, metrics=metrics) == {
        "python": "uses dest of flights",
        "bags": "its reference known uses dest of flights",
        "routes": "uses dest of flights",
        "middle": "depends on routes",
        "map": "depends on middle",
        "by_dest": "uses dest of flights",
        "route_count": "is measured on routes",
    }
    assert {"delays", "mean"} <= set(reached({"allow_empty": True}, *products, metrics=metrics))
    assert reached({"key": "day"}, *products, metrics=metrics) == {}


def test_a_new_column_reaches_only_those_that_would_pass_it_into_a_closed_contract():
    copy = dr.Product("copy", FLIGHTS, contract=FLIGHTS.contract)
    star = copy.replace(id="star", transform="SELECT * FROM input")
    named = copy.replace(id="named", transform="SELECT day, dest, delay FROM input")
    found = reached(
        {"columns": {**FLIGHTS.contract.columns, "gate": OPTIONAL}}, copy, star, named, dr.Product("open", FLIGHTS)
    )
    assert found == dict.fromkeys(["copy", "star"], "passes on gate of flights, which its own contract lacks")
