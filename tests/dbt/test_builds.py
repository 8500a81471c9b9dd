import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
import state_support as state
from support import file, files_here, table

import dataraft_core as dr

pytestmark = pytest.mark.slow


def until(condition):
    for _ in range(2400):
        if found := condition():
            return found
        time.sleep(0.05)
    pytest.fail("It never happened.")


def in_another_process(code, **values):
    script = f"import pickle, dataraft_core as dr; globals().update(pickle.loads({pickle.dumps(values)!r})); {code}"
    return subprocess.Popen([sys.executable, "-c", script])


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip() and not state.strip().startswith("Z")


def test_a_release_of_changes_is_bound_as_the_whole_table(shop):
    contract = dr.Contract({"id": "int64", "shop": "string", "kg": "int64", "note": "string"}, key="id")
    product = shop.orders.replace(contract=contract, changes=dr.Changes("kg"))
    dr.run(product)
    shop.build(dr.run(product, shop.rows(5, 0).slice(0, 1)))
    assert shop.column("totals", "total") == [10, 30]


def test_a_project_is_built_unmodified_and_released_with_its_origins(shop):
    project_files = sorted(Path(shop.project.path).rglob("*"))
    assert dr.check(shop.totals).status == "missing"
    release = shop.publish(1, 10)
    build = shop.build(release)
    assert sorted(Path(shop.project.path).rglob("*")) == project_files
    assert (build.nodes["totals"].status, build.nodes["only_north"].status) == ("success", "warn")
    assert f"raw.orders is orders {release.id}" in repr(build)

    assert in_another_process("dr.run(product)", product=shop.totals).wait() == 0
    published = shop.lake.release("totals")
    assert published.collect().to_pydict() == {"shop": ["north", "south"], "total": [2, 30]}
    about = published.provenance["inputs"]["input"]
    assert (about["model"], about["build"], about["warnings"]) == ("totals", build.id, ["only_north"])
    assert about["built_from"] == [
        {"source": "raw.orders", "product": "orders", "release": release.id, "uri": release.uri}
    ]
    assert (shop.column("rates", "rate"), shop.column("shops", "shop")) == ([2, 3], ["north", "south"])
    assert shop.releases_behind("shops") == [None]

    # A view outlives the release that it reads.
    later = shop.publish(5, 5)
    shop.lake.clean(keep=1, apply=True)
    assert shop.column("staged", "kg") == [1, 10]

    # Bad bindings are refused before dbt starts, and change nothing.
    blocked = dr.check(shop.orders.replace(rules={"heavy": "kg > 100"}))
    with duckdb.connect(shop.project.database) as connection:
        connection.execute('DROP VIEW raw."Order Lines"; CREATE TABLE raw."Order Lines" AS SELECT 1')
    for sources, kind, message in [
        (
            {"raw.order": later},
            dr.DefinitionError,
            "no source or seed 'raw.order'. It has: rates, raw.orders, raw.files, crm.shops",
        ),
        ({"raw.orders": blocked}, dr.DefinitionError, "status is blocked"),
        ({"raw.orders": table(id=[1])}, dr.DefinitionError, "not to a Table"),
        ({"raw.orders": release}, dr.LakeError, "removed by clean"),
        ({"raw.files": later}, dr.DefinitionError, "external_location"),
        ({"raw.orders": later}, dr.DefinitionError, "table or view of its own"),
    ]:
        with pytest.raises(kind, match=message) as caught:
            shop.project.build(sources)
        assert isinstance(caught.value, dr.DbtError)
    assert sum(any(folder.rglob("run_results.json")) for folder in shop.builds()) == 1
    assert shop.column("totals", "total") == [2, 30]


def test_a_model_is_available_only_while_it_is_what_a_good_build_tested(shop):
    first = shop.publish(1, 10)
    shop.build(first)

    # A selection leaves other tables as they were, but the view now shows rows that were never tested.
    second = shop.publish(2, 20, first_id=3)
    shop.build(second, select=["history", "totals"], exclude="positive")
    assert (shop.column("history", "id"), shop.releases_behind("history")) == ([1, 2, 3, 4], [second.id, first.id])
    assert shop.column("rates", "rate") == [2, 3]
    assert "it is a view, and what it reads has changed" in str(shop.read("staged").failure)
    with pytest.raises(dr.DbtError, match="its test positive did not run"):
        dr.run(shop.totals)

    with pytest.raises(dr.DbtError) as caught:
        shop.project.build({"raw.orders": shop.publish(-1, 1, first_id=5, note="MARKER")})
    error = caught.value
    statuses = {name: error.nodes[name].status for name in ("totals", "positive", "history", "shops")}
    assert statuses == {"totals": "success", "positive": "fail", "history": "error", "shops": "error"}
    assert "test positive: fail (1 found)" in str(error) and "No release is bound to: crm.shops" in str(error)
    assert "MARKER" in Path(error.log).read_text() and "MARKER" not in f"{error} {error.nodes}"
    assert "positive failed" in str(shop.read("totals").failure)
    assert "could not build" in str(shop.read("history").failure)
    assert shop.column("staged", "kg") == [-1, 1] and "The other models can" in str(error)
    assert shop.lake.releases("totals") == []

    shop.build(first, full_refresh=True, vars={"factor": 10})
    assert (shop.column("history", "id"), shop.column("totals", "total")) == ([1, 2], [20, 300])


def test_builds_wait_their_turn_keep_their_releases_and_may_be_killed(shop, monkeypatch):
    monkeypatch.setenv("PAUSE", str(pause := Path(file("pause")).absolute()))
    first = shop.publish(1, 10)
    with ThreadPoolExecutor() as pool:
        try:
            running = pool.submit(shop.build, first)
            until(lambda: pause.read_text() or running.done())
            second = shop.publish(2, 20, first_id=3)
            assert list(shop.lake.clean(keep=1, apply=True).pinned) == [f"orders/{first.id}"]
            waiting = pool.submit(shop.build, second, select="history")
            reading = pool.submit(shop.column, "totals", "total")
        finally:
            pause.unlink()
        assert running.result().ok and waiting.result().ok and reading.result() == [2, 30]
    assert (shop.releases_behind("totals"), shop.releases_behind("history")) == ([first.id], [second.id, first.id])

    pause.touch()
    try:
        builder = in_another_process(
            "project.build({'raw.orders': it}, select='+totals')", project=shop.project, it=second
        )
        dbt = int(until(pause.read_text))
        builder.kill()
        builder.wait()
        until(lambda: not is_running(dbt))
    finally:
        pause.unlink()
    assert "a later build did not finish" in str(shop.read("totals").failure)
    assert shop.lake.clean("orders", keep=1).pinned == {}


def test_a_versioned_model_of_a_release_on_s3_with_an_added_column(bucket, s3_server):
    lake = dr.Lake(bucket, storage_options=s3_server)
    product = dr.Product("t", partition_by="week", outputs=lake)
    dr.run(product, data=table(week=["w=1"], x=[1]))
    result = dr.run(product, data=table(week=["w=2"], x=[2], **{'new "one"': ["n"]}))
    file("p/dbt_project.yml", "{name: p}")
    file("p/models/s.yml", "sources: [{name: raw, tables: [{name: t}]}]")
    file("p/models/m.yml", "models: [{name: m, latest_version: 2, versions: [{v: 1}, {v: 2}]}]")
    file("p/models/m_v1.sql", "select 1 as x")
    file("p/models/m_v2.sql", "select * from {{ source('raw', 't') }} order by x")
    project = dr.DbtProject("p", "p.duckdb")
    project.build({"raw.t": result})
    assert dr.check(dr.Product("m", project.model("m"))).collect() == result.release.collect()
    assert dr.check(dr.Product("m", project.model("m.v1"))).rows == 1


def test_the_manifest_follows_the_files_and_the_variables_that_they_name(monkeypatch):
    parses = []

    def counted(dbt, *arguments):
        parses.append(dbt.home)
        for name in ("manifest.json", "partial_parse.msgpack"):
            file(dbt.home / name, "{}")
        return 0

    def reparsed():
        before = len(parses)
        dr.DbtProject("p", "p/p.duckdb").manifest()
        return len(parses) > before

    monkeypatch.setattr("dataraft_core.dbt.command.Dbt.run", counted)
    file("p/dbt_project.yml", "model-paths: [sql]")
    assert reparsed() and not reparsed()
    assert file("p/inbox/a.csv", "x") and not reparsed()
    assert file("p/sql/deep/a.sql", "select {{ env_var('WANTED') }}") and reparsed()
    assert file("p/dbt_packages/utils/macros/m.sql", "") and reparsed()
    monkeypatch.setenv("WANTED", "1")
    assert reparsed() and not reparsed()


def test_mistakes_in_a_project():
    with pytest.raises(dr.DefinitionError, match="analytics.duckdb"):
        dr.DbtProject("p", ":memory:")
    with pytest.raises(dr.DbtError, match="no dbt_project.yml"):
        dr.DbtProject("p", "p.duckdb").build()
    assert files_here() == []
    file("p/dbt_project.yml", "name: [")
    with pytest.raises(dr.DbtError, match="could not parse") as caught:
        dr.DbtProject("p", "p.duckdb").build()
    assert "Syntax error" in Path(caught.value.log).read_text()


@pytest.mark.slow
def test_gaps_waivers_and_staleness_pass_through_dbt_and_sync_builds_it_again():
    file("small/dbt_project.yml", "{name: small, profile: small}")
    file("small/models/sources.yml", "sources: [{name: raw, tables: [{name: sales}]}]")
    file("small/models/by_day.sql", "select day, sum(kg)::bigint as kg from {{ source('raw', 'sales') }} group by 1")
    project, sales, lake = dr.DbtProject("small", database="small.duckdb"), state.sales_with(), dr.Lake("lake")
    mart = dr.Product("mart", project.model("by_day"), outputs=lake)
    state.waive(sales, 1, -1), state.deliver(sales, 2, -2), state.deliver(sales, 3, 3)
    project.build({"raw.sales": lake.release("sales")})
    release = dr.run(mart).release
    assert (release.gaps, [each["by"] for each in release.waivers]) == ([("sales", state.may(2), None)], ["team:ops"])
    state.deliver(sales, 2, 2)
    assert state.problems(sales, mart) == [("stale", "mart", None)]
    dr.sync([mart, sales])
    assert (state.weights(mart), dr.status([sales, mart]).ok) == ({1: -1, 2: 2, 3: 3}, True)
