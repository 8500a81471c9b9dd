"""What a build leaves alone, what a failure stops, and what a model's release says of its making."""

import subprocess
from pathlib import Path

import dagster as dg
import pytest
from support import file, table

import dataraft_core as dr
import dataraft_dagster as drd

pytestmark = pytest.mark.slow

FILES = {
    "dbt_project.yml": """
name: p
models: {+materialized: table}
vars: {floor: 0}
on-run-end: "{{ var('last_hook', 'select 1') }}"
""",
    "macros/m.sql": """{% macro twice(x) %} {{ return(adapter.dispatch('twice')(x)) }} {% endmacro %}
        {% macro default__twice(x) %} 2 * {{ x }} {% endmacro %}""",
    "models/s.yml": """
sources: [{name: raw, tables: [{name: a}, {name: b}]}]
models:
  - {name: from_a, columns: [{name: n, data_tests: [unique]}]}
  - {name: from_b, columns: [{name: n, data_tests: [unique]}]}
""",
    "models/from_a.sql": "select * from {{ source('raw', 'a') }} where n > {{ var('floor') }}",
    "models/from_b.sql": "select {{ twice('n') }} as n from {{ source('raw', 'b') }}",
    "models/both.sql": "select n from {{ ref('from_a') }} union all select n from {{ ref('from_b') }}",
}


@pytest.fixture
def project():
    for name, text in FILES.items():
        file(f"p/{name}", text)
    return dr.DbtProject("p", "p.duckdb")


@pytest.fixture
def products(lake):
    return {f"raw.{id}": dr.Product(id, table(n=[1, 2]), outputs=lake) for id in "ab"}


def built(outcome):
    return {name for name, node in outcome.nodes.items() if node.kind == "model"}


def test_only_what_changed_is_built_and_with_no_change_dbt_is_not_started(project, products, monkeypatch):
    bound = {name: dr.run(product).release for name, product in products.items()}

    def build(**options):
        return built(project.build(bound, changed_only=True, **options))

    assert build() == {"from_a", "from_b", "both"}
    with monkeypatch.context() as patched:
        patched.setattr(subprocess, "Popen", None)
        assert repr(project.build(bound, changed_only=True)).startswith("dbt build succeeded: 3 unchanged")

    bound["raw.a"] = dr.run(products["raw.a"], table(n=[5])).release
    assert build() == {"from_a", "both"}
    file("p/macros/m.sql", FILES["macros/m.sql"].replace("2 *", "3 *"))
    assert build() == {"from_b", "both"}
    assert sorted(dr.check(dr.Product("p", project.model("both"))).collect()["n"].to_pylist()) == [3, 5, 6]
    assert build(vars={"floor": 1, "unused": 1}) == {"from_a", "both"}

    file("p/models/clock.sql", "select current_date as day")
    file("p/models/stray.sql", "-- depends_on: {{ ref('from_b') }}\nselect * from raw.a")
    assert build() == {"from_a", "both", "clock", "stray"}
    assert build() == {"clock", "stray"}


def test_a_release_records_the_variables_the_sql_and_every_source_but_no_secret(project, products, lake, monkeypatch):
    monkeypatch.setenv("VENDOR_PASSWORD", "hunter-two")
    file("p/models/s.yml", FILES["models/s.yml"].replace("{name: b}", "{name: b, meta: {external_location: b.csv}}"))
    file("p/b.csv", "n\n4")
    file(
        "p/models/both.sql",
        "select md5(n || '{{ var('mix') }}') as n, '{{ var('region') }}' as region, '{{ var('api_token') }}' = '' as a,"
        " '{{ var('login') }}' = '' as b from (from {{ ref('from_a') }} union all from {{ ref('from_b') }})",
    )
    secrets = {"mix": "grain-of-it", "api_token": "abc-123-xyz", "login": "ana:hunter-two"}
    bound = {"raw.a": dr.run(products["raw.a"])}
    project.build(bound, vars={"floor": 1, "region": "north", **secrets})
    about = dr.run(dr.Product("both", project.model("both"), outputs=lake)).release.provenance["inputs"]["input"]
    assert about["vars"] == {"floor": 1, "region": "north", **dict.fromkeys(secrets, "***")}
    assert {each["source"]: each["product"] for each in about["built_from"]} == {"raw.a": "a", "raw.b": None}
    stored = b"".join(path.read_bytes() for path in Path(lake.release("both").uri).rglob("*") if path.is_file())
    assert not [secret for secret in secrets.values() if secret.encode() in stored]

    result = dr.check(dr.Product("from_a", project.model("from_a")))
    assert (result.validation, "1 of 1 dbt tests passed" in repr(result)) == ("passed", True)
    assert dr.check(dr.Product("other", project.model("from_a"), transform="FROM input")).validation == "unvalidated"

    file("p/models/from_a.sql", FILES["models/from_a.sql"] + " and true")
    outcome = project.build(bound, vars={"floor": 1, "region": "north", **secrets}, changed_only=True)
    assert built(outcome) == {"from_a", "from_b", "both"}
    assert dr.check(dr.Product("both", project.model("both"))).inputs["input"]["sql"] != about["sql"]


def test_a_failed_hook_leaves_the_models_available(project, products):
    with pytest.raises(dr.DbtError, match="operation"):
        project.build({name: dr.run(each) for name, each in products.items()}, vars={"last_hook": "select nothing"})
    assert dr.check(dr.Product("p", project.model("both"))).rows == 4


def test_the_job_analytics_builds_what_changed_and_a_failure_stops_only_descendants(project, products, lake):
    marts = [dr.Product(f"mart_{name}", project.model(name), outputs=lake) for name in ("from_a", "from_b", "both")]
    job = drd.build_definitions(marts, dbt=drd.DbtBinding(project, products)).resolve_job_def("analytics")
    instance = dg.DagsterInstance.ephemeral()

    def run():
        result = job.execute_in_process(instance=instance, raise_on_error=False)
        return result.success, {event.asset_key.path[-1] for event in result.get_asset_materialization_events()}

    project.build({name: dr.run(each) for name, each in products.items()})
    every_mart = {mart.id for mart in marts}
    assert run() == (True, {"from_a", "from_b", "both", *every_mart})
    dr.run(products["raw.a"], table(n=[7]))
    assert run() == (True, {"from_a", "both", *every_mart})

    dr.run(products["raw.a"], table(n=[8, 8])), dr.run(products["raw.b"], table(n=[50]))
    assert run() == (False, {"from_b"})
    with pytest.warns(UserWarning, match="dbt build failed"):
        dr.sync([*marts, *products.values()])
    assert lake.release("mart_from_b").collect()["n"].to_pylist() == [100]
    assert "dbt skipped it" in str(dr.check(marts[2]).failure)
