import copy
import datetime
from decimal import Decimal

import pytest
from support import failures, file, public_data, table

import dataraft_core as dr
from dataraft_core.adapters.yamltext import load_yaml

HEAD = {"apiVersion": "v3.2.0", "kind": "DataContract", "id": "c", "version": "1"}


def document(*properties, version="v3.2.0", **more):
    return HEAD | {"apiVersion": version, "schema": [{"name": "t", "properties": list(properties), **more}]}


def column(logical, **more):
    return {"name": "x", "logicalType": logical, **more}


def broken(contract, *values):
    """How many rows fail, over all checks; a verdict on the table counts as one."""
    result = dr.check(dr.import_odcs(contract).product, data=table(x=list(values)))
    assert not result.rule_errors
    return sum(failures(result).values())


def test_every_valid_example_imports_or_says_why_not():
    paths = [*public_data("odcs").rglob("examples/**/*.yaml"), *public_data("datacontract-cli").glob("*.yaml")]
    imported = 0
    for path in paths:
        data = load_yaml(path)
        if not any(one.get("properties") for one in data.get("schema", ())):
            with pytest.raises(dr.DefinitionError, match=r"line \d+: .*has no (schema|properties)"):
                dr.import_odcs(path)
            continue
        for one in data["schema"]:
            alone = data | {"schema": [one]}
            found = dr.import_odcs(alone, skip_unsupported=True)
            imported += 1
            if found.skipped:
                with pytest.raises(dr.DefinitionError) as caught:
                    dr.import_odcs(alone)
                assert all(rule in str(caught.value) and rule in "".join(found.notes) for rule in found.skipped)
            if found.product.rules:
                assert not dr.check(found.product, data=found.product.contract.schema.empty_table()).rule_errors
    assert len(paths) == 25 and imported > 90


def test_every_invalid_example_is_refused_as_invalid():
    paths = list(public_data("odcs").rglob("invalid/*.yaml"))
    assert len(paths) == 28
    for path in paths:
        with pytest.raises(
            dr.DefinitionError, match=r"yaml, line \d+: .*(lacks|must|needs exactly|standard|apiVersion)"
        ):
            dr.import_odcs(path, skip_unsupported=True)


def test_several_tables_need_a_name_and_keys_need_their_tables():
    path = public_data("odcs") / "examples/all/full-example.odcs.yaml"
    for name in (None, "absent"):
        with pytest.raises(dr.DefinitionError, match="by name: tbl, receivers"):
            dr.import_odcs(path, name)
    with pytest.raises(dr.DefinitionError, match="line 108: .*needs the rows of receivers"):
        dr.import_odcs(path, "tbl")
    product = dr.import_odcs(path, "tbl", references={"receivers": table(id=["a"], country_code=["NO"])}).product
    result = dr.check(product, data=table(rcvr_id=["a", "b"], rcvr_cntry_code=["SE", "NO"]))
    assert failures(result) == {"rcvr_id_in_receivers": 1, "rcvr_id_rcvr_cntry_code_in_receivers": 2, "tbl_rowCount": 1}
    assert (product.source, product.description) == (None, "Provides core payment metrics")


def test_yaml_changes_no_value():
    path = file(
        "c.yaml",
        "{apiVersion: v3.2.0, kind: DataContract, id: 7, version: 1.10, schema: [{name: t, properties: [",
        " {name: on, logicalType: string, required: True,",
        "  enum: [{value: NO}, {value: 10:30}, {value: 1.10}, {value: 7}]},",
        " {name: day, logicalType: date, logicalTypeOptions: {minimum: 2026-05-04}},",
        " {name: d, logicalType: number, physicalType: 'decimal(38,20)',",
        "  logicalTypeOptions: {maximum: 0.10000000000000000001}}]}]}",
    )
    contract = dr.import_odcs(path).product.contract
    assert (contract.version, contract.columns["on"].allowed) == ("1.10", ("NO", "10:30", "1.10", "7"))
    assert (contract.columns["day"].min, contract.columns["d"].max) == ("2026-05-04", Decimal("0.10000000000000000001"))


def test_a_mapping_is_left_as_it_was_and_may_hold_dates():
    options = {"minimum": datetime.date(2026, 5, 4), "exclusiveMinimum": True}
    given = document(column("date", logicalTypeOptions=options), version="v3.0.2")
    before = copy.deepcopy(given)
    assert broken(given, "2026-05-04", "2026-05-05") == 1 and given == before


@pytest.mark.parametrize(
    ("logical", "options", "good", "bad"),
    [
        ("integer", {"exclusiveMinimum": 0, "maximum": 5}, [1, 5, None], [0, 6]),
        ("integer", {"multipleOf": 5}, [-5, 0, None], [7]),
        ("integer", {"format": "u8"}, [0, 255], [-1, 256]),
        ("number", {"exclusiveMaximum": 0.1}, [0.09], [0.1]),
        ("string", {"pattern": "^AC"}, ["ACC", "AC\n"], ["xAC"]),
        ("string", {"pattern": "^a|b$"}, ["ax", "xb"], ["xa"]),
        ("string", {"pattern": "^(?:a)|(?:b)$"}, ["ax", "xb"], ["xa"]),
        ("string", {"pattern": "^[0-9]+$"}, ["12"], ["12x", "1\n"]),
        ("string", {"format": "uuid"}, ["53581432-6c55-4ba2-a65f-72344A91553A", None], ["5358"]),
        ("string", {"format": "ipv4"}, ["10.0.0.255"], ["10.0.0.256"]),
        ("time", {"minimum": "08:00:00"}, ["08:00", "23:59:59.5"], ["07:59:59", "noon"]),
        ("vector", {"dimensions": 2}, [[0.5, 1.0]], [[0.5]]),
    ],
)
def test_options_are_enforced(logical, options, good, bad):
    contract = document(column(logical, logicalTypeOptions=options))
    assert (broken(contract, *good), broken(contract, *good, *bad)) == (0, len(bad))


def test_lists_and_structs_are_checked():
    listed = column("array", items={"logicalType": "integer"}, logicalTypeOptions={"uniqueItems": True, "maxItems": 2})
    assert broken(document(listed), [1, 2], None, [], [1, 1], [1, 2, 3]) == 2
    nested = column("object", properties=[{"name": "a b", "logicalType": "integer", "required": True}])
    assert broken(document(nested), {"a b": 1}, None, {"a b": None}) == 1


@pytest.mark.parametrize(
    ("entry", "passes", "fails"),
    [
        ({"metric": "nullValues", "mustBe": 0}, ["a"], ["a", None]),
        ({"metric": "nullValues", "mustBeLessThan": 2}, ["a", None], ["a", None, None]),
        ({"metric": "nullValues", "mustBeLessOrEqualTo": 50, "unit": "percent"}, ["a", None], ["a", None, None]),
        ({"metric": "nullValues", "mustBeLessThan": 50, "unit": "percent"}, ["a", "a", None], ["a", None]),
        ({"metric": "missingValues", "mustBe": 0}, ["a"], [""]),
        ({"metric": "missingValues", "arguments": {"missingValues": ["n'a"]}, "mustBe": 0}, ["a", None], ["n'a"]),
        ({"metric": "invalidValues", "arguments": {"validValues": ["a", 1]}, "mustBe": 1}, ["1", "b", None], ["a"]),
        ({"metric": "invalidValues", "arguments": {"pattern": "^a"}, "mustBe": 0}, ["ab", None], ["ba"]),
        ({"metric": "duplicateValues", "mustBe": 0}, ["a", None, None], ["a", "a"]),
        ({"metric": "duplicateValues", "arguments": {"properties": ["x"]}, "mustBe": 0}, ["a", "b"], ["a", "a"]),
        ({"metric": "rowCount", "mustBeBetween": [1, 3]}, ["a", "b"], ["a"]),
        ({"metric": "rowCount", "mustNotBeBetween": [1, 3]}, ["a"], ["a", "b"]),
        ({"type": "sql", "query": "SELECT count({property}) FROM {object};", "mustNotBe": 1}, ["a", "b"], ["a"]),
        ({"type": "sql", "query": "SELECT bool_and(t.x <> 't') FROM shop.T -- all", "mustBe": True}, ["a"], ["t"]),
        ({"type": "sql", "query": "SELECT avg(length(x)) FROM t", "mustBeGreaterThan": 1.5}, ["ab"], ["a", "ab"]),
        ({"rule": "nullCheck"}, ["a"], ["a", None]),
        ({"rule": "validValues", "validValues": ["a"]}, ["a"], ["b"]),
        ({"rule": "duplicateCount", "mustBeLessThan": 2}, ["a", "a"], ["a", "a", "a"]),
    ],
)
def test_quality_entries_are_enforced(entry, passes, fails):
    contract = document(column("string", quality=[entry]), version="v3.0.2" if "rule" in entry else "v3.2.0")
    product = dr.import_odcs(contract).product
    results = [dr.check(product, data=table(x=values)) for values in (passes, fails)]
    assert [(result.status, result.rule_errors) for result in results] == [("completed", {}), ("blocked", {})]


def test_rules_keep_their_severity_and_never_replace_each_other():
    entry = {"name": "schema", "metric": "nullValues", "mustBe": 0}
    rules = dr.import_odcs(document(column("string", quality=[entry, entry | {"severity": "warning"}]))).product.rules
    assert {name: rule.action for name, rule in rules.items()} == {"schema_2": "block", "schema_3": "warn"}


@pytest.mark.parametrize(
    ("declared", "told"),
    [
        (column("string", quality=[{"type": "text", "description": "Verified"}]), "prose"),
        (column("string", quality=[{"type": "custom", "engine": "soda", "implementation": "x"}]), "engine soda"),
        (column("string", quality=[{"type": "sql", "query": "SELECT count(*) FROM other", "mustBe": 0}]), "other"),
        (column("string", quality=[{"type": "sql", "query": "FROM read_csv('a.csv')", "mustBe": 0}]), "never files"),
        (column("string", quality=[{"type": "sql", "query": "SELECT 1; SELECT 2", "mustBe": 0}]), "one SQL"),
        (column("string", quality=[{"metric": "rowCount", "mustBe": "1 OR true"}]), "needs a number"),
        (column("string", quality=[{"metric": "nullValues", "mustBe": 0, "arguments": {"where": "y"}}]), "where"),
        (
            column("string", quality=[{"metric": "invalidValues", "mustBe": 0, "arguments": {"pattern": None}}]),
            "pattern",
        ),
        (column("string", logicalTypeOptions={"pattern": "(?=a)"}), "RE2"),
        (column("string", logicalTypeOptions={"format": "iban"}), "iban"),
        (column("number", logicalTypeOptions={"multipleOf": 0.1}), "multipleOf"),
        (column("integer", logicalTypeOptions={"minimum": 0.5}), "minimum"),
        (column("array", items={"logicalType": "string", "logicalTypeOptions": {"maxLength": 2}}), "maxLength inside"),
        (column("array", primaryKey=True), "without items. Not checked either: primaryKey"),
        (column("number", semanticType="measure", required=True), "measure"),
    ],
)
def test_a_rule_that_cannot_be_enforced_is_never_dropped_silently(declared, told):
    contract = document(declared, {"name": "id", "logicalType": "integer", "primaryKey": True})
    with pytest.raises(dr.DefinitionError, match=f"(?s)At schema.0.properties.0.*{told}.*skip_unsupported"):
        dr.import_odcs(contract)
    found = dr.import_odcs(contract, skip_unsupported=True)
    assert len(found.skipped) == 1 and told in found.notes[0]
    assert found.product.contract.key == (() if declared.get("primaryKey") else ("id",))


def test_a_deeply_nested_type_imports():
    inner = {"logicalType": "string"}
    for _ in range(30):
        inner = {"logicalType": "array", "items": inner}
    assert dr.import_odcs(document({"name": "x", **inner})).product.contract.columns["x"].type.count("list") == 30


@pytest.mark.parametrize("text", ["", "- a", "apiVersion: v2.2.2", "apiVersion: [v3.2.0]"])
def test_other_yaml_is_refused(text):
    with pytest.raises(dr.DefinitionError, match="c.yaml, line 1.*apiVersion"):
        dr.import_odcs(file("c.yaml", text))


def test_servers_of_version_3_0_are_not_held_to_later_rules():
    table = {"name": "t", "properties": [{"name": "a", "logicalType": "string"}]}
    top = {"apiVersion": "v3.0.2", "kind": "DataContract", "id": "x", "version": "1", "status": "active"}
    server = {"server": "s", "type": "postgres", "host": "db", "port": 5432, "team": "sales"}
    assert list(dr.import_odcs({**top, "schema": [table], "servers": [server]}).product.columns) == ["a"]
