from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from support import failures, file, table

import dataraft_core as dr

ODD = 'a "b"'
AIRPORTS = dr.Product("airports", table(faa=["EWR"]), contract=dr.Contract({"faa": "string"}, key="faa"))
CONTRACT = dr.Contract(
    {
        "id": dr.Column("int32", min=1, max=3, description="{{ not a template }} {% raw %}"),
        "order": dr.Column("string", allowed=["NO", "1.10"], min_length=2, max_length=4),
        ODD: dr.Column("string", required=False, allowed=["it's", "{{ x }}"], pattern=r"it's|\{+ x \}+"),
        "kg": dr.Column("float64", min=0),
        "price": dr.Column("decimal(9,2)", max="9.99", unique=True),
        "day": dr.Column("date", min="2026-01-01"),
        "dest": dr.Column("string", required=False),
    },
    key=["id", "order"],
)
RULES = {
    "far": "dest <> 'JFK' -- {{ a comment }}",
    "far_or_null": dr.Rule("dest <> 'JFK'", "warn", nulls="pass"),
    "known": dr.Reference("dest", AIRPORTS, "faa"),
    "mostly": dr.Rule("kg > 1", threshold=0.9),
    "enough": "count(*) > 0",
    "python": lambda frame: True,
}
GOOD = (1, "NO", "it's", 1.5, Decimal("1.00"), date(2026, 1, 1), "EWR")
ROWS = [
    GOOD,
    (2, "1.10", "{{ x }}", 0.0, Decimal("9.99"), date(2026, 1, 2), "EWR"),
    (3, "NO", None, float("nan"), Decimal("2.00"), date(2026, 1, 2), None),
    (0, "x", "xit's", -1.0, Decimal("10.00"), date(2025, 1, 2), "JFK"),
    (4, None, None, 2.0, Decimal("3.00"), date(2026, 1, 2), "EWR"),
    GOOD,
]
FLIGHTS = dr.Product("flights", contract=CONTRACT, rules=RULES)


@pytest.mark.slow
def test_dbt_finds_what_the_gate_finds(lake):
    rows = pa.Table.from_pylist([dict(zip(CONTRACT.columns, row, strict=True)) for row in ROWS], CONTRACT.schema)
    file("p/dbt_project.yml", "{name: p}")
    file("p/models/sources.yml", dr.export_dbt([AIRPORTS, FLIGHTS]).yaml)
    file("p/models/models.yml", dr.export_dbt([AIRPORTS, FLIGHTS], "model").yaml)
    file("p/models/unchecked.yml", "sources: [{name: copy, tables: [{name: flights}, {name: airports}]}]")
    for name in ("flights", "airports"):
        file(f"p/models/{name}.sql", f"select * from {{{{ source('copy', '{name}') }}}}")
    bound = {"flights": dr.run(dr.Product("unchecked", rows, outputs=lake)), "airports": dr.check(AIRPORTS)}
    project = dr.DbtProject("p", "p.duckdb")
    with pytest.raises(dr.DbtError) as caught:
        project.build({f"{source}.{name}": it for source in ("raw", "copy") for name, it in bound.items()})

    gate = failures(dr.check(FLIGHTS, data=rows))
    assert len(gate) == 17
    del gate["mostly"]
    # dbt's unique test counts repeated values, where the gate counts their rows.
    gate |= {"unique_key": 1, "unique:price": 1}
    nodes = caught.value.nodes
    assert {node.status for node in nodes.values()} == {"success", "pass", "fail", "warn"}, caught.value
    for kind in ("source", "model"):
        found = {name: node.failures for name, node in nodes.items() if name.startswith(kind) and node.failures}
        names = {check: "".join(c if c.isalnum() else "_" for c in f"{kind}_flights_{check}") for check in gate}
        assert found == {names[check]: count for check, count in gate.items()}
        assert nodes[f"{kind}_flights_far_or_null"].status == "warn"
    described = project.manifest()["nodes"]["model.p.flights"]["columns"]["id"]["description"]
    assert described == CONTRACT.columns["id"].description


def test_what_dbt_cannot_check_is_listed():
    omitted = [line.partition(":")[0].removeprefix("flights ") for line in dr.export_dbt(FLIGHTS).omitted]
    assert omitted == ["schema and types", "nonempty", "known", "mostly", "enough", "python"]
    with pytest.raises(dr.DefinitionError, match="with a contract"):
        dr.export_dbt(dr.Product("p"))
    with pytest.raises(dr.DefinitionError, match="'source' or 'model'"):
        dr.export_dbt(FLIGHTS, "seed")
