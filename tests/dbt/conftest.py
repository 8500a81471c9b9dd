"""A small project with each kind of node. A dbt command takes seconds, so tests each tell a story."""

from pathlib import Path

import pytest
from support import file, table

import dataraft_core as dr

FILES = {
    "dbt_project.yml": "{name: shop, profile: the_users_own}",
    "seeds/rates.csv": "shop,rate\nnorth,2\nsouth,3",
    "models/schema.yml": """
sources:
  - name: raw
    tables:
      - {name: orders, identifier: Order Lines, columns: [{name: id, data_tests: [unique]}]}
      - {name: files, meta: {external_location: files.csv}}
  - {name: crm, database: crm, tables: [{name: shops}]}
models:
  - name: totals
    columns:
      - name: shop
        data_tests:
          - not_null
          - accepted_values: {name: only_north, arguments: {values: [north]}, config: {severity: warn}}
""",
    "models/first stage/staged.sql": "select * from {{ source('raw', 'orders') }}",
    "models/shops.sql": "select * from {{ source('crm', 'shops') }}",
    "models/priced.sql": """{{ config(materialized='ephemeral') }}
        select shop, kg * rate as price from {{ ref('staged') }} join {{ ref('rates') }} using (shop)""",
    "models/totals.sql": """{{ config(materialized='table') }}
        -- depends_on: {{ ref('pause') }}
        select shop, sum(price) * {{ var('factor', 1) }} as total from {{ ref('priced') }} group by 1 order by 1""",
    "models/history.sql": """{{ config(materialized='incremental') }}
        select id, note::int as note from {{ ref('staged') }}
        {% if is_incremental() %} where id > (select max(id) from {{ this }}) {% endif %}""",
    "models/pause.py": """
import os, time

def model(dbt, session):
    dbt.config(materialized="table")
    if (signal := os.environ.get("PAUSE")) and os.path.exists(signal):
        with open(signal, "w") as file:
            file.write(str(os.getpid()))
        while os.path.exists(signal):
            time.sleep(0.05)
    return session.sql("select 1 as one")
""",
    "tests/positive.sql": "select * from {{ ref('totals') }} where total < 0",
}


class Shop:
    def __init__(self, folder):
        for name, text in FILES.items():
            file(folder / "analytics" / name, text)
        self.folder, self.lake = folder, dr.Lake(folder / "lake")
        self.project = dr.DbtProject(folder / "analytics", database=folder / "it's [a] {{ folder }}" / "dbt.duckdb")
        self.execution = dr.ExecutionConfig(workdir=folder / "work")
        self.orders = dr.Product("orders", self.rows(1, 10), outputs=self.lake, execution=self.execution)
        self.shops = self.orders.replace(id="shops", source=table(shop=["north", "south"]))
        contract = dr.Contract({"shop": "string", "total": "int64"}, key="shop")
        self.totals = self.orders.replace(id="totals", source=self.project.model("totals"), contract=contract)

    @staticmethod
    def rows(north, south, first_id=1, note="0"):
        return table(id=[first_id, first_id + 1], shop=["north", "south"], kg=[north, south], note=[note] * 2)

    def publish(self, *args, **kwargs):
        return dr.run(self.orders, data=self.rows(*args, **kwargs)).release

    def build(self, release, **options):
        return self.project.build({"raw.orders": release, "crm.shops": dr.check(self.shops)}, **options)

    def read(self, model):
        return dr.check(dr.Product("p", self.project.model(model)))

    def column(self, model, name):
        return self.read(model).collect()[name].to_pylist()

    def releases_behind(self, model):
        return [bound["release"] for bound in self.read(model).inputs["input"]["built_from"]]

    def builds(self):
        return sorted(Path(self.project.place.private.folder("builds").address).glob("2*"))


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)
