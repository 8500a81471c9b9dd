"""Incremental models after corrections, rollbacks and late days. The source's release says what each should hold."""

from datetime import date

import duckdb
import pytest
from support import file, table

import dataraft_core as dr

pytestmark = pytest.mark.slow

SALES = "select day, id, kg from {{ source('raw', 'sales') }}"
IN_WINDOW = "day >= '{{ var('min_date') }}' and day < '{{ var('max_date') }}'"
MODELS = {
    "newest": f"""{{{{ config(materialized='incremental') }}}} {SALES}
        {{% if is_incremental() %}} where day > (select max(day) from {{{{ this }}}}) {{% endif %}}""",
    "batches": f"""{{{{ config(materialized='incremental', incremental_strategy='microbatch', event_time='day',
        begin='2026-05-01', batch_size='day') }}}} {SALES}""",
    "by_day": f"{{{{ config(materialized='incremental', unique_key='day') }}}} {SALES} where {IN_WINDOW}",
    "appended": f"{{{{ config(materialized='incremental') }}}} {SALES} where {IN_WINDOW}",
    "after": "{{ config(materialized='table') }} select * from {{ ref('batches') }}",
}


def project_of(models):
    file("p/dbt_project.yml", "name: p")
    file("p/models/s.yml", "sources: [{name: raw, tables: [{name: sales, config: {event_time: day}}]}]")
    for name, sql in models.items():
        file(f"p/models/{name}.sql", sql)
    return dr.DbtProject("p", "p.duckdb")


def rows(release):
    return sorted(tuple(row.values()) for row in release.collect().select(["day", "id", "kg"]).to_pylist())


def test_each_kind_of_incremental_model_is_stale_until_sync_makes_it_equal_to_its_source(lake):
    project = project_of(MODELS)
    sales = dr.Product("sales", partition_by=dr.Daily("day"), outputs=lake)
    marts = [dr.Product(name, project.model(name), outputs=lake) for name in MODELS]

    def deliver(day, *ids):
        when = date(2026, 5, day)
        return dr.run(sales, table(day=[when] * len(ids), id=ids, kg=[day] * len(ids)), business_date=when).release

    def build(first, end):
        outcome = project.build({"raw.sales": lake.release("sales")}, window=(date(2026, 5, first), date(2026, 5, end)))
        for mart in marts:
            dr.run(mart)
        return outcome

    def stale():
        return {problem.product for problem in dr.status([sales, *marts]).problems if problem.kind == "stale"}

    def assert_synced():
        dr.sync([sales, *marts])
        assert {name: rows(lake.release(name)) for name in MODELS} == dict.fromkeys(MODELS, rows(lake.release("sales")))
        assert not stale()

    deliver(1, 10), deliver(2, 20, 21)
    build(1, 3)
    good = deliver(4, 40)
    build(4, 5)
    assert not stale()
    about = lake.release("by_day").provenance["inputs"]["input"]
    assert (about["vars"], len(about["built_from"])) == ({"min_date": "2026-05-04", "max_date": "2026-05-05"}, 1)

    # A correction and a late day, and then a build that is for neither.
    deliver(2, 22), deliver(3, 30), deliver(5, 50)
    assert "model newest: stale" in repr(build(5, 6))
    assert stale() == set(MODELS)
    kept = [bound for bound in lake.release("after").provenance["inputs"]["input"]["built_from"] if "kept" in bound]
    assert [(bound["release"], bound["kept"]) for bound in kept] == [(good.id, ["2026-05-02", "2026-05-03"])]
    with pytest.raises(dr.MetricError, match="stale"):
        dr.freeze_report(
            lake,
            "r",
            [dr.measure(dr.Metric("kg", "sum(kg)", "after", approved_by="team:finance"), lake.release("after"))],
        )
    assert_synced()

    dr.rollback(sales, to=good, partitions="2026-05-02", by="team:ops", reason="Sent twice")
    assert_synced()


def test_sync_never_drops_rows_of_which_a_model_has_the_only_copy(lake):
    project = project_of({"all_sales": f"{{{{ config(materialized='incremental') }}}} {SALES}"})
    sales, mart = dr.Product("sales", outputs=lake), dr.Product("mart", project.model("all_sales"), outputs=lake)
    project.build({"raw.sales": dr.run(sales, table(day=[1], id=[1], kg=[1]))})
    dr.run(mart), dr.run(sales, table(day=[2], id=[2], kg=[2]))
    with pytest.warns(UserWarning, match="may have the only copy"):
        dr.sync([sales, mart])
    with duckdb.connect("p.duckdb", read_only=True) as connection:
        assert connection.sql("SELECT id FROM all_sales ORDER BY 1").fetchall() == [(1,), (2,)]

    file("p/models/s.yml", "sources: [{name: raw, tables: [{name: sales, meta: {dataraft: {lookup: true}}}]}]")
    project.build({"raw.sales": lake.release("sales")}, full_refresh=True)
    dr.run(mart), dr.run(sales, table(day=[3], id=[3], kg=[3]))
    assert dr.status([sales, mart]).ok


@pytest.mark.parametrize("window", [("2026-05-04",), ("2026-05-04", "2026-05-04"), ("May", "June"), "2026-05-04"])
def test_a_window_is_a_start_and_a_later_end(window):
    with pytest.raises(dr.DefinitionError, match="a start and a later end"):
        dr.DbtProject("p", "p.duckdb").build(window=window)
