import json
import os
import textwrap
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, file, files_here

import dataraft_core as dr
from dataraft_core.config.environment import Environment, escaped
from dataraft_core.config.jsonschema import json_schema
from dataraft_core.config.writing import product_data, project_text

EVERYTHING = """
version: 1
evidence: runs
products:
  flights:
    inputs:
      raw: {csv: "inbox/{business_date}.csv", "null": NA, types: {n: int32}, delimiter: ;}
      places: airports
      sheet: {excel: a.xlsx, sheet: 2026}
      lines: {jsonlines: a.jsonl}
      old: {rds: versions, version: 2}
      rows: {database: "sqlite:///a.db", query: SELECT 1}
      copy: {lake: "s3://bucket/lake", storage_options: {AWS_SECRET_ACCESS_KEY: "${SECRET}"}}
    transform: [SELECT * FROM raw, {python: "copy:copy"}]
    contract:
      version: 1.0
      key: dest
      columns: {day: date, dest: {type: string, max_length: 3}, fare: {type: "decimal(9,2)", min: 0.10}}
    rules:
      plain: fare < 100
      most: {check: fare < 50, threshold: 0.2, action: quarantine}
      coded: {python: "operator:truth", action: warn}
      known: {reference: dest, to: {product: airports}, "on": faa, action: warn}
    partition_by: {column: day, start: "2026-01-01"}
    outputs:
      lake: {lake: lake, layer: gold, sla: {available_by: "08:00", weekdays: [mon, 1]}}
      warehouse: {database: "postgresql://etl:${SECRET}@127.0.0.1/dwh", table: flights, mode: upsert}
      partner: out/{business_date}.parquet
    catalogs:
      - {openlineage: "http://127.0.0.1:1", token: "${SECRET}"}
      - {openmetadata: "http://127.0.0.1:1", database: dwh, schema: gold}
    execution: {engine: local}
  airports: {source: {parquet: airports}, outputs: lake}
  delays: {source: {dbt_model: delays}}
metrics:
  fares: {expression: sum(fare), product: flights, time: day, kind: flow}
dbt: {project: analytics, database: analytics.duckdb, sources: {raw.flights: flights}}
"""


def load(text, name="dataraft.yaml"):
    return dr.load_project(file(name, textwrap.dedent(text).lstrip("\n")))


def problems(text):
    with pytest.raises(dr.DefinitionError) as raised:
        load(text)
    return [problem.removeprefix("dataraft.yaml, ") for problem in raised.value.problems]


def test_everything_can_be_declared_and_paths_start_at_the_file(monkeypatch, tmp_path):
    monkeypatch.setenv("SECRET", "hunter2")
    project, home = load(EVERYTHING, "team/p.yml"), tmp_path / "team"
    flights, airports = project.products["flights"], project.products["airports"]
    assert flights.inputs["raw"] == dr.Csv(
        home / "inbox/{business_date}.csv", null="NA", types={"n": "int32"}, delimiter=";"
    )
    assert flights.inputs["rows"] == dr.Database(f"sqlite:///{home}/a.db", query="SELECT 1")
    assert flights.inputs["copy"] == dr.Lake("s3://bucket/lake", storage_options={"AWS_SECRET_ACCESS_KEY": "hunter2"})
    assert flights.inputs["places"] is flights.rules["known"].to is airports
    assert flights.rules["most"] == dr.Rule("fare < 50", "quarantine", 0.2)
    assert flights.outputs["lake"] == dr.Output(dr.Lake(home / "lake", "gold"), dr.SLA("08:00", weekdays=[0, 1]))
    assert airports.primary == project.product("delays").primary == dr.Lake(home / "lake")
    assert project.metrics["fares"].product is project.dbt_sources["raw.flights"] is flights
    assert (project.evidence, project.workdir) == (str(home / "runs"), str(home / ".dataraft"))
    assert flights.execution == dr.ExecutionConfig("local", workdir=project.workdir)
    assert flights.defined_at == (str(home / "p.yml"), 4)
    assert "hunter2" not in repr(project) + json.dumps(dr.inspect(flights))
    assert files_here() == ["team/p.yml"]


def test_the_published_schema_is_current_and_agrees_with_the_loader():
    published = json.loads((ROOT / "docs/dataraft.schema.json").read_text())
    assert published == json_schema(), "python -m dataraft_core.config.jsonschema > docs/dataraft.schema.json"
    editor = jsonschema.Draft202012Validator(published)
    editor.validate(yaml.safe_load(EVERYTHING))
    assert not editor.is_valid(yaml.safe_load(EVERYTHING.replace("delimiter", "separator")))


def test_text_that_looks_like_something_else_stays_text():
    product = load("""
        products:
          p:
            source: {csv: p.csv, null: [NA, -999]}
            contract:
              version: 1.10
              columns: {code: {type: string, allowed: [NO, 0755, 10:30, 7, true, 1.50]}}
            outputs: {lake: {lake: lake, sla: {available_by: 10:30}}}
    """).products["p"]
    assert product.contract.columns["code"].allowed == ("NO", "0755", "10:30", "7", "true", "1.50")
    assert (product.contract.version, product.outputs["lake"].sla.available_by) == ("1.10", "10:30")
    assert product.source.null == ("NA", "-999")


def test_all_mistakes_come_at_once_each_with_its_line():
    found = problems("""
        products:
          a:
            source: {csv: a.csv, separator: x}
            contract:
              columns:
                n: {type: int64, min: 5, max: 3}
                m: integer
                o: {type: string, required: no}
            rules: {sum: n + 1}
            outputs: {x: {folder: y}}
          b: {source: a}
          c: {source: {product: z}, transform: {python: "absent_steps:f"}}
          d: {source: "${UNSET_FOLDER}"}
          e: {source: a.csv, inputs: {x: b.csv}}
        metrics: {m: {product: b}}
        colour: red
    """)
    expected = [
        "line 3: products.a.source.separator: there is no such option. The options are: csv, storage_options,",
        "line 6: products.a.contract.columns.n: min 5 is above max 3.",
        "line 7: products.a.contract.columns.m: There is no type 'integer'.",
        "line 8: products.a.contract.columns.o.required: must be true or false.",
        "line 9: products.a.rules.sum: ",
        "line 10: products.a.outputs.x: must be a path, or a mapping with one of the keys csv, parquet,",
        "line 12: products.c.source.product: there is no product 'z'. The products are: a, b, c, d, e.",
        "line 12: products.c.transform.0: absent_steps: ModuleNotFoundError",
        "line 13: products.d.source: the environment variable UNSET_FOLDER is not set.",
        "line 14: products.e: give source for one input, or inputs for several",
        "line 15: metrics.m.expression: is required.",
        "line 16: colour: there is no such option.",
    ]
    assert len(found) == len(expected)
    assert [problem[: len(start)] for problem, start in zip(found, expected, strict=True)] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must be a mapping"),
        ("products: [a]", "products: must be a mapping"),
        ("version: 2\nproducts: {}", "version: should be 1"),
        ("products: {a: {source: b}, b: {source: a}}", "cycle: a -> b -> a"),
        ("products: {a/b: {source: a.csv}}", "not a valid name"),
        ("products: {a: {source: {dbt_model: m}}}", "needs the section dbt"),
        (
            "products: {a: {}}\ndbt: {project: p, database: d.db, sources: {raw.b: b}}",
            "line 2: dbt.sources.raw.b: there is no product",
        ),
        ("products: {a: {source: {python: os}}}", "module:name"),
        ("products: {a: {source: {csv: a, parquet: b}}}", "parquet: there is no such option"),
        ("products: {a: {source: a.csv}", "not valid YAML"),
    ],
)
def test_one_mistake_is_one_problem(text, message):
    [problem] = problems(text)
    assert message in problem


def test_a_chain_too_long_to_resolve_is_refused_with_the_remedy():
    chain = [f"  p{n}: {{source: p{n + 1}}}" for n in range(200)] + ["  p200: {source: a.csv}"]
    assert "Declare upstream ones first" in problems("\n".join(["products:", *chain]))[0]
    assert len(load("\n".join(["products:", *reversed(chain)])).products) == 201


def test_no_error_shows_the_value_of_a_variable(monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2\\'\nx")
    found = problems("""
        products:
          a:
            source: {csv: a.csv, encoding: "${SECRET}"}
            transform: "${SECRET}"
            partition_by: {column: d, start: "${SECRET}"}
            outputs: {x: {database: "mysql://u:${SECRET}@h/d", table: t}, y: "${SECRET}.doc"}
    """)
    assert (len(found), "hunter2" in str(found)) == (5, False)


def test_the_workdir_is_the_files_then_the_environments(monkeypatch, tmp_path):
    monkeypatch.setenv("DATARAFT_WORKDIR", "shared")
    assert load("products: {a: {}}", "team/a.yaml").product().execution.workdir == str(tmp_path / "shared")
    assert load("workdir: w\nproducts: {a: {}}", "team/a.yaml").workdir == str(tmp_path / "team/w")


def test_a_yaml_graph_runs_with_its_neighbours_code():
    file("team/a.csv", "n", "1", "2")
    file("team/doubling.py", "def twice(frame):", "    return frame * 2")
    text = """
        products:
          total: {inputs: {x: doubled, y: a.csv}, transform: "SELECT sum(x.n + y.n)::INT AS n FROM x, y"}
          doubled: {source: a.csv, transform: {python: "doubling:twice"}}
    """
    project = load(text, "team/dataraft.yaml")
    assert project.products["total"].inputs["y"] is project.products["doubled"].source
    assert dr.run(project.product("total")).release.collect().to_pydict() == {"n": [18]}
    assert os.listdir() == ["team"]  # noqa: PTH208

    file("other/doubling.py", "def twice(frame):", "    return frame")
    with pytest.raises(dr.DefinitionError, match="Another module called doubling is already loaded"):
        load(text, "other/dataraft.yaml")


@given(st.text(alphabet="${}A_1 "))
def test_any_text_can_be_escaped(text):
    assert Environment().fill(escaped(text)) == text


@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=6) | st.sampled_from(["${A}", "1e3"]), min_size=1))
def test_a_written_contract_is_read_back_unchanged(values):
    contract = dr.Contract({"c": dr.Column("string", allowed=values), "d": dr.Column("float64", min=0.1)})
    Path("p.yaml").write_text(project_text("p", product_data(dr.Product("p", contract=contract))), encoding="utf-8")
    assert dr.load_project("p.yaml").products["p"].contract.fingerprint == contract.fingerprint


_WORDS = st.sampled_from("products source inputs contract columns rules outputs csv type dbt metrics a b".split())  # noqa: SIM905


@given(
    st.recursive(_WORDS | st.none() | st.integers(0, 2), lambda part: st.dictionaries(_WORDS, part) | st.lists(part))
)
def test_any_shape_loads_or_is_refused_with_a_line(shape):
    for data in (shape, {"products": {"a": shape}}, {"products": {"a": {"source": shape, "contract": shape}}}):
        try:
            assert isinstance(load(json.dumps(data)).products, dict)
        except dr.DefinitionError as error:
            assert all(problem.startswith("dataraft.yaml, line 1: ") for problem in error.problems)


def test_the_manuals_first_example_loads(monkeypatch):
    monkeypatch.setenv("WAREHOUSE_PASSWORD", "hunter2")
    example = (ROOT / "docs/yaml.md").read_text().split("```yaml\n")[1].split("```")[0]
    assert list(load(example).products) == ["airports", "flights", "carrier_delays"]
