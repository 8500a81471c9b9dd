"""dbt on PostgreSQL, and on a team's own profile."""

import json
from pathlib import Path

import dagster as dg
import pytest
from adapters.database.server import PASSWORD
from support import Breakable, file, files_here, table

import dataraft_core as dr
import dataraft_dagster as drd
from dataraft_core.dbt.profile import postgres_settings

pytestmark = pytest.mark.slow

FILES = {
    "dbt_project.yml": "{name: shop, profile: team}",
    "seeds/rates.csv": "shop,rate\nnorth,-1",
    "models/schema.yml": """
sources: [{name: raw, tables: [{name: orders}]}]
seeds: [{name: rates, columns: [{name: shop, data_tests: [unique]}]}]
""",
    "models/staged.sql": "select * from {{ source('raw', 'orders') }}",
    "models/totals.sql": """{{ config(materialized='table', post_hook=var('hook', 'select 1')) }}
        select shop, sum(kg * rate)::numeric(9, 1) as total
        from {{ ref('staged') }} join {{ ref('rates') }} using (shop) group by 1""",
}


@pytest.fixture(autouse=True)
def project_files():
    for name, text in FILES.items():
        file(f"analytics/{name}", text)


def own_profile(output):
    file("team/profiles.yml", json.dumps({"team": {"target": "live", "outputs": {"live": output}}}))
    return dr.DbtProject("analytics", profiles_dir="team")


def own_postgres(postgres):
    return own_profile({"type": "postgres", "schema": "marts", **postgres_settings(postgres.url)})


def read(project, model):
    return dr.check(dr.Product("p", project.model(model)))


def total(project):
    return read(project, "totals").collect()["total"][0].as_py()


def orders_of(kg, **more):
    return table(shop=["north"], kg=[kg], **more)


def test_postgres_builds_on_exact_releases_and_keeps_its_record_itself(postgres, lake, monkeypatch):
    project = dr.DbtProject("analytics", postgres.url, schema="marts")
    orders, rates = dr.Product("orders", outputs=lake), dr.Product("rates", outputs=lake)
    first, second = dr.run(orders, orders_of(1)).release, dr.run(orders, orders_of(10, note=["new"])).release
    rate = dr.run(rates, table(shop=["north"], rate=[2])).release

    build = project.build({"raw.orders": first, "rates": rate})
    assert "rates" not in build.nodes
    assert build.nodes["unique_rates_shop"].status == "pass"
    assert total(project) == 2
    assert not [name for name in files_here() if PASSWORD.encode() in Path(name).read_bytes()]

    # A release with other columns, and only a part of the project.
    project.build({"raw.orders": second, "rates": rate}, select="+totals")
    monkeypatch.setenv("DATARAFT_WORKDIR", "another machine")
    result = read(project, "totals")
    assert result.collect()["total"][0].as_py() == 20
    assert {bound["release"] for bound in result.inputs["input"]["built_from"]} == {second.id, rate.id}
    assert PASSWORD not in f"{result.inputs} {project} {project.model('totals')}"

    with pytest.raises(dr.DbtError, match="No release is bound to: raw.orders"):
        project.build({"rates": rate})
    assert "raw.orders, to which no release was bound" in str(read(project, "totals").failure)


def test_postgres_leaves_a_table_that_is_someone_elses(postgres, lake):
    postgres.sql("CREATE SCHEMA raw", "CREATE TABLE raw.orders AS SELECT 'theirs' AS shop")
    release = dr.publish(dr.Product("orders", orders_of(1)), to=lake).release
    with pytest.raises(dr.ConflictError, match="no port has written it"):
        dr.DbtProject("analytics", postgres.url).build({"raw.orders": release})
    assert postgres.rows("shop", "raw.orders") == [("theirs",)]


def test_an_own_profile_builds_only_while_the_ports_table_holds_the_release(postgres, lake):
    project, port = own_postgres(postgres), Breakable(postgres("raw.orders"), broken=False)
    orders = dr.Product("orders", outputs={"lake": lake, "warehouse": port})
    first = dr.run(orders, orders_of(1)).release
    project.build({"raw.orders": first})
    assert read(project, "staged").inputs["input"]["built_from"][0]["release"] == first.id

    port.broken = True
    owed = dr.run(orders, orders_of(10), stop_on_failure=False)
    with pytest.raises(dr.ConflictError, match="its port has not been written yet"):
        project.build({"raw.orders": owed.release})
    port.broken = False
    dr.retry_ports(orders, owed.run_id)
    with pytest.raises(dr.ConflictError, match="it has a later release"):
        project.build({"raw.orders": first})
    assert total(project) == -1
    assert "has been written since it was tested" in str(read(project, "staged").failure)

    with pytest.raises(dr.ConflictError, match="raw.orders was written during the build"):
        project.build({"raw.orders": owed.release}, vars={"hook": "insert into raw.orders select * from raw.orders"})
    assert isinstance(read(project, "totals").failure, dr.DbtError)


@pytest.mark.parametrize("is_own", [True, False])
def test_a_model_has_the_types_that_postgres_declares(postgres, is_own):
    project = own_postgres(postgres) if is_own else dr.DbtProject("analytics", postgres.url)
    file("analytics/models/kinds.sql", "select 1.5::numeric(12,2) a, null::bigint b, interval '1 month' c")
    file("analytics/models/endless.sql", "select 'infinity'::date as day")
    file("analytics/models/huge.sql", f"select {'9' * 45}::numeric as n")
    project.build(select="kinds endless huge")
    rows = read(project, "kinds").collect()
    assert [str(kind) for kind in rows.schema.types] == ["decimal128(12, 2)", "int64", "string"]
    assert rows["c"][0].as_py() == "1 mon"
    assert "infinite" in str(read(project, "endless").failure)
    assert read(project, "huge").checks["type:n"].blocks


@pytest.mark.parametrize("dlt_port", ["duckdb"], indirect=True)
def test_in_dagster_an_own_profile_reads_the_changes_that_dlt_has_written(dlt_port, lake, tmp_path):
    project = own_profile({"type": "duckdb", "path": str(tmp_path / "warehouse.duckdb")})
    contract = dr.Contract({"shop": "string", "kg": "int64"}, key="shop")
    ports = {"lake": lake, "warehouse": dlt_port(dataset="raw", table="orders")}
    orders = dr.Product("orders", orders_of(3), contract=contract, changes=dr.Changes("kg"), outputs=ports)
    totals = dr.Product("totals", project.model("totals"), outputs=lake)
    defs = drd.build_definitions([totals], dbt=drd.DbtBinding(project, {"raw.orders": orders}))
    assert dg.materialize(defs.assets, resources=defs.resources).success
    assert lake.release("totals").collect()["total"][0].as_py() == -3


def test_each_date_of_a_table_with_periods_must_have_reached_the_port(postgres, lake):
    port = Breakable(postgres("raw.orders"), broken=False)
    orders = dr.Product("orders", partition_by=dr.Daily("day"), outputs={"lake": lake, "warehouse": port})

    def deliver(day, kg):
        return dr.run(orders, [{"shop": "north", "kg": kg, "day": day}], business_date=day, stop_on_failure=False)

    contract = dr.Contract({"shop": "string", "kg": "int64", "day": "date"})
    orders = orders.replace(contract=contract)
    deliver("2026-05-04", 1)
    port.broken = True
    dr.abandon(orders, deliver("2026-05-04", 2))
    port.broken = False
    release, project = deliver("2026-05-05", 10).release, dr.DbtProject("analytics", postgres.url)
    with pytest.raises(dr.ConflictError, match="not been written yet"):
        project.build({"raw.orders": release})
    dr.sync(orders, port="warehouse", business_date="2026-05-04")
    project.build({"raw.orders": release})
    assert total(project) == -12


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "needs a database"),
        ({"database": "snowflake://account/db"}, "give profiles_dir="),
        ({"database": "postgresql:///db"}, "one host, a user and a database"),
        ({"database": "postgresql://ana@db/x?options=-c"}, "cannot be given options"),
        ({"profiles_dir": "team", "schema": "marts"}, "the profile names the schema"),
    ],
)
def test_a_place_that_dbt_cannot_be_given_is_refused(options, said):
    with pytest.raises(dr.DefinitionError, match=said):
        dr.DbtProject("analytics", **options)
