"""What is bound in a seed's place has the seed's types. Plain dbt says what the models should hold."""

import subprocess
import sys
from pathlib import Path

import duckdb
import pytest
from support import file, table

import dataraft_core as dr

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project_files():
    file(
        "p/dbt_project.yml",
        "{name: p, profile: p, seeds: {p: {orders: {+column_types: {status: smallint, zip: text}}}}}",
    )
    file(
        "p/seeds/orders.csv",
        "id,status,zip,day,paid,kg",
        "1,5,01067,2026-05-04,true,2.5",
        "2,5,10115,2026-05-05,false,3",
    )
    file("p/models/s.yml", "sources: [{name: raw, schema: main, tables: [{name: orders}]}]")
    file(
        "p/models/keys.sql",
        "-- depends_on: {{ ref('orders') }}",
        "select md5(concat_ws('-', id, status, zip, day, paid, kg)) as key from {{ source('raw', 'orders') }}",
    )


def keys(database):
    with duckdb.connect(database, read_only=True) as connection:
        return connection.sql("FROM keys ORDER BY 1").fetchall()


def dataraft(*arguments):
    subprocess.run([Path(sys.executable).with_name("dataraft"), *arguments], check=True)


def test_a_drafted_project_and_a_release_of_other_types_give_the_keys_of_plain_dbt(lake):
    file("profiles.yml", "p: {target: t, outputs: {t: {type: duckdb, path: plain.duckdb}}}")
    plain = [Path(sys.executable).with_name("dbt"), "build", "--project-dir=p", "--profiles-dir=."]
    subprocess.run([*plain, "--no-send-anonymous-usage-stats"], check=True)

    dataraft("init", "p")
    project = dr.load_project("dataraft.yaml")
    release = dr.run(project.product("orders")).release
    assert [str(kind) for kind in release.schema.types] == ["int32", "int16", "string", "date32[day]", "bool", "double"]
    assert "orders" not in project.build_dbt().nodes
    assert keys("analytics.duckdb") == keys("plain.duckdb")

    # The source is bound, in the place of the seed.
    floats, other = dr.Product("floats", outputs=lake), dr.DbtProject("p", "other.duckdb")
    rows = release.collect().drop_columns("status")
    other.build({"raw.orders": dr.run(floats, rows.append_column("status", [[5.0, 5.0]]))})
    assert keys("other.duckdb") == keys("plain.duckdb")
    assert dr.check(dr.Product("p", other.model("keys"))).inputs["input"]["built_from"][0]["product"] == "floats"
    with pytest.raises(dr.DefinitionError, match="declares status as int16"):
        other.build({"raw.orders": dr.run(floats, rows.append_column("status", [[5.0, 5.5]]))})


def test_an_imported_seed_has_its_column_types():
    file("seeds.yml", "seeds: [{name: orders, config: {column_types: {status: smallint}}}]")
    product = dr.import_dbt("seeds.yml").product
    assert dr.check(product, table(status=[5.0])).collect().schema.field("status").type == "int16"
