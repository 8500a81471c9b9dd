"""dbt schema files as products."""

import random
import subprocess
import sys

import pyarrow as pa
import pytest
import yaml
from support import failures, file, table

import dataraft_core as dr

TESTS = [
    ("n", "not_null", {}),
    ("n", "unique", {}),
    ("s", "unique", {}),
    ("s", "not_null", {"config": {"where": "n > 2"}}),
    ("s", "unique", {"config": {"where": "n < 3"}}),
    ("s", "accepted_values", {"arguments": {"values": ["a", "B", "", "c "]}}),
    ("s", "accepted_values", {"arguments": {"values": ["a", "b", "it''s"]}, "config": {"severity": "warn"}}),
    ("n", "accepted_values", {"arguments": {"values": [1, 2, 3, 4], "quote": False}}),
    ("n", "accepted_values", {"arguments": {"values": [0, 1, 2, 3]}}),
    ("n", "relationships", {"arguments": {"to": "source('raw', 'parents')", "field": "id"}}),
    (None, "unique", {"arguments": {"column_name": "(n || s)"}}),
    (None, "not_null", {"arguments": {"column_name": "nullif(n, 0)"}}),
]


@pytest.mark.slow
def test_the_verdicts_are_those_of_dbt_test_on_random_tables():
    chance, parents = random.Random(5), table(id=[1, 2, 3, None])
    tables, entries = {}, []
    for number in range(10 * len(TESTS)):
        (column, test, settings), size = TESTS[number % len(TESTS)], chance.randrange(5)
        numbers, texts = [None, *range(5)], [None, "a", "A", "B", "", "c ", "it's"]
        cells = {"n": chance.choices(numbers, k=size), "s": chance.choices(texts, k=size)}
        tables[f"t{number}"] = pa.table(cells, pa.schema({"n": pa.int64(), "s": pa.string()}))
        types = {"n": "bigint", "s": "varchar"} if chance.random() < 0.5 else {"n": None, "s": None}
        columns = {name: {"name": name, "data_type": kind} for name, kind in types.items()}
        entries.append(entry := {"name": f"t{number}", "columns": list(columns.values())})
        columns.get(column, entry)["data_tests"] = [{test: {"name": f"of_t{number}", **settings}}]
    file("p/dbt_project.yml", "name: p")
    sources = [{"name": "raw", "tables": [*entries, {"name": "parents"}]}]
    schema = file("p/models/schema.yml", yaml.safe_dump({"sources": sources}))
    bound = {f"raw.{name}": dr.check(dr.Product(name, rows)) for name, rows in {**tables, "parents": parents}.items()}
    with pytest.raises(dr.DbtError) as raised:
        dr.DbtProject("p", "p.duckdb").build(bound)

    by_dbt = {name: raised.value.nodes[f"of_{name}"].status for name in tables}
    ours = {}
    for entry, (name, rows) in zip(entries, tables.items(), strict=True):
        file(schema, yaml.safe_dump({"sources": [{"name": "raw", "tables": [entry]}]}))
        result = dr.check(dr.import_dbt(schema, name, references={"parents": parents}).product, rows)
        assert not result.rule_errors
        ours[name] = {"blocked": "fail", "completed": "warn" if failures(result) else "pass"}[result.status]
    assert ours == by_dbt
    assert set(ours.values()) == {"pass", "warn", "fail"}


SCHEMA = """
models:
  - name: orders
    constraints: [{type: primary_key, columns: [id, line]}, {type: check, expression: kg < 100}]
    data_tests:
      - dbt_utils.expression_is_true: {expression: net <= gross}
      - dbt_utils.unique_combination_of_columns: {combination_of_columns: [id, code]}
      - dbt_utils.recency: {datepart: day, field: day, interval: 1}
    columns:
      - {name: id, data_type: integer, tests: [{not_null: {config: {enabled: false}}}]}
      - {name: kg, data_type: "numeric(9,2)", tests: [{dbt_utils.accepted_range: {min_value: 0, inclusive: false}}]}
      - {name: code, tests: [dbt_utils.not_empty_string, {unique: {config: {error_if: ">10"}}}]}
      - {name: follows, tests: [{relationships: {to: ref('orders'), field: id}}]}
      - {name: shop, tests: [{relationships: {to: ref('shops'), field: id}}, {not_null: {where: "{{ var('x') }}"}}]}
  - name: shops
"""


def test_what_cannot_be_enforced_is_named_and_the_rest_is_enforced():
    path = file("schema.yml", SCHEMA)
    with pytest.raises(dr.DefinitionError, match="choose one of its tables by name: orders, shops"):
        dr.import_dbt(path)
    with pytest.raises(dr.DefinitionError, match="skip_unsupported=True"):
        dr.import_dbt(path, "orders")
    imported = dr.import_dbt(path, "orders", skip_unsupported=True)
    lost = ["unique on code", "relationships on shop", "not_null on shop", "dbt_utils.recency on orders"]
    assert [line.partition(":")[0] for line in imported.skipped] == lost

    rows = table(id=[1, 1], line=[1, 1], kg=[0, 100], code=[" "] * 2, net=[2, None], gross=[1, 1], follows=[1, 3])
    assert failures(dr.check(imported.product, rows)) == {
        "accepted_range_kg": 1,
        "not_empty_string_code": 2,
        "relationships_follows": 1,
        "expression_is_true_rows": 1,
        "unique_combination_of_columns_rows": 2,
        "unique_id_line": 2,
        "check_rows": 1,
    }


@pytest.mark.parametrize("text", ["- a", "models: [x]", "models: [{name: a, columns: [{tests: [unique]}]}]"])
def test_a_file_that_is_no_schema_is_refused(text):
    with pytest.raises(dr.DefinitionError, match="not a schema file"):
        dr.import_dbt(file("schema.yml", text))


def test_the_command_prints_a_project_file():
    arguments = ["contract", "import", file("schema.yml", SCHEMA), "--table=orders", "--skip-unsupported"]
    command = [sys.executable, "-c", "from dataraft_core.cli.main import main; main()", *arguments]
    printed = subprocess.run(command, capture_output=True, text=True, check=True)
    product = dr.load_project(file("dataraft.yaml", printed.stdout)).product("orders")
    assert product.rules == dr.import_dbt("schema.yml", "orders", skip_unsupported=True).product.rules
    assert "dbt_utils.recency" in printed.stderr


def test_expressions_comments_and_versions_are_read_as_dbt_reads_them():
    columns = [
        {"name": "a || b", "tests": ["unique"]},
        {"name": "a", "tests": [{"relationships": {"to": "ref('c', v='2')", "field": "id"}}]},
        {"name": "b", "tests": [{"dbt_utils.expression_is_true": {"expression": "> 1 -- never one"}}]},
    ]
    path = file("schema.yml", yaml.safe_dump({"models": [{"name": "m", "columns": columns}]}))
    product = dr.import_dbt(path, references={"c": table(id=[1])}).product
    assert list(failures(dr.check(product, table(a=[1, 11], b=[11, 1]))).values()) == [2, 1, 1]
