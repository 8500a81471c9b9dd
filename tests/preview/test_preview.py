"""A preview says what a real run then does, and leaves production as it was."""

from datetime import date
from pathlib import Path

import pytest
from support import file, table

import dataraft_core as dr

CONTRACT = dr.Contract({"day": "date", "id": "int64", "kg": "int64"}, key="id")
TOTALS = "SELECT day, sum(kg)::BIGINT AS kg FROM input GROUP BY day"


class Unreachable:
    """A port and a catalog that count how often they are reached."""

    calls = 0

    def write(self, delivery, context):
        self.calls += 1

    def publish(self, record):
        self.calls += 1


def may(day):
    return date(2026, 5, day)


def shop(lake, totals=TOTALS, outside=None, **changes):
    ports = {"lake": lake, **({"outside": outside} if outside else {})}
    options = {"partition_by": dr.Daily("day"), "outputs": ports, "catalogs": [outside] if outside else []}
    sales = dr.Product("sales", "in/{business_date}.csv", contract=CONTRACT, **options).replace(**changes)
    daily = dr.Product("daily", sales, transform=totals, **options)
    whole = dr.Product("whole", daily, transform="SELECT sum(kg)::BIGINT AS kg FROM input", outputs=lake)
    return [sales, daily, whole, dr.Product("other", table(x=[1]), outputs=lake)]


def published(products):
    for day in (1, 2, 3):
        file(f"in/{may(day)}.csv", "day,id,kg", f"{may(day)},{day}1,{day}", f"{may(day)},{day}2,{day * 10}")
        dr.run(products[1], business_date=may(day))
    dr.run(products[2], upstream=False), dr.run(products[3])
    return products


def everything(folder):
    return {str(path): path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*")}


def test_a_changed_transform_runs_with_its_descendants_and_nothing_is_written(lake, tmp_path):
    outside = Unreachable()
    assert not dr.preview(published(shop(lake, outside=outside))).products
    metric = dr.Metric("weight", "sum(kg)", "daily", time="day", kind="flow", approved_by="team:finance")
    dr.freeze_report(lake, "may", [dr.measure(metric, lake, between=(may(1), may(2)))])
    before, calls = everything(tmp_path), outside.calls

    changed = shop(lake, TOTALS.replace("input", "input WHERE kg > 2"), outside)
    found = dr.preview(changed, metrics=[metric])
    assert (everything(tmp_path), outside.calls) == (before, calls)
    assert {id: (each.why, each.status) for id, each in found.products.items()} == {
        "daily": ("code", "completed"),
        "whole": ("inputs", "completed"),
    }
    assert [(each.report, each.moves) for each in (*found.metrics, *found.figures)] == [
        (None, {"": (66, 63)}),
        ("may", {"": (33, 30)}),
    ]
    assert "fall by 4.55%" in found.markdown() and "63" not in found.markdown()
    assert "go from 66 to 63" in found.markdown(values=True) and "go from 33 to 30" in repr(found)

    old = {id: lake.release(id) for id in found.products}
    published(changed)
    for id, each in found.products.items():
        assert sorted(map(str, each.diff.sample(9))) == sorted(map(str, lake.diff(old[id], lake.release(id)).sample(9)))
    assert not dr.preview(changed).products


def test_production_on_s3_is_only_read(bucket, s3_server, monkeypatch):
    lake = dr.Lake(bucket, storage_options=s3_server)
    published(shop(lake))
    before = lake.folder.entries(recursive=True)
    for name in ("write", "writing", "create", "upload", "delete", "write_once"):
        monkeypatch.setattr(f"dataraft_core.storage.bucket.Bucket.{name}", lambda *_: pytest.fail("It was written."))
    found = dr.preview(shop(lake, TOTALS.replace("sum", "max")), business_date=may(2))
    assert (found.ok, found.products["daily"].runs, found.products["daily"].diff.added) == (True, 1, 1)
    assert lake.folder.entries(recursive=True) == before


def test_a_new_rule_is_tried_on_the_released_rows_of_every_day(lake):
    published(shop(lake))
    for path in Path("in").iterdir():
        path.unlink()
    found = dr.preview(shop(lake, rules={"light": "kg < 15"}), business_date=may(1))
    sales = found.products["sales"]
    assert (found.ok, sales.status, sales.checks["light"].failed) == (False, "blocked", 2)
    assert "light would block 2026-05-02, 2026-05-03 (2 rows)" in found.markdown()

    found = dr.preview(shop(lake, rules={"light": dr.Rule("kg < 25", "quarantine", threshold=0.5)}))
    assert [each.rows for each in found.products.values()] == ["1 removed", "1 added, 1 removed", "1 added, 1 removed"]
    assert dr.preview(shop(lake, transform="SELECT * FROM input")).status == "missing"


def scaled_by(factor):
    calls = []

    def helper(frame):
        return frame["kg"] * factor

    def step(frame):
        calls.append(1)
        return frame.assign(kg=helper(frame))

    return step


def test_a_changed_function_counts_whatever_its_code_version(lake):
    product = dr.Product("p", table(kg=[1]), transform=scaled_by(2), code_version="1", outputs=lake)
    dr.run(product)
    assert not dr.preview(product).products and not dr.preview(product.replace(transform=scaled_by(2))).products
    assert dr.preview(product.replace(transform=scaled_by(3))).products["p"].rows == "1 added, 1 removed"


def test_a_failing_product_is_a_finding_and_a_new_one_gets_the_periods_of_its_input(lake):
    products = published(shop(lake))
    found = dr.preview(shop(lake, "SELECT day, nothing FROM input"))
    assert [each.status for each in found.products.values()] == ["error", "skipped"]
    assert "nothing" in found.products["daily"].messages[0]
    new = dr.preview([products[1].replace(id="copy")]).products["copy"]
    assert (new.why, new.runs, new.diff.added) == ("new", 3, 3)


def test_bundles_changes_and_senders(lake):
    def products(factor):
        step = f"SELECT * REPLACE (kg * {factor} AS kg) FROM input"
        contract = dr.Contract({"id": "int64", "kg": "int64", "at": "int64"}, key="id")
        rows = table(id=[1, 2], kg=[1, 2], at=[1, 1])
        head, line = (dr.Product(id, rows, contract=contract, outputs=lake) for id in ("head", "line"))
        merged = dr.Product("merged", rows, transform=step, contract=contract, changes=dr.Changes("at"), outputs=lake)
        sent = dr.Product("sent", "in/{shop}.csv", transform=step, partition_by=dr.Each("shop"), outputs=lake)
        return [dr.Bundle("close", [head, line.replace(transform=step)]), merged, sent]

    close, merged, sent = products(1)
    dr.run(close), dr.run(merged)
    for name in ("north", "south"):
        file(f"in/{name}.csv", "kg", "5")
        dr.run(sent, partition=name)
    found = dr.preview(products(2))
    assert {id: each.rows for id, each in found.products.items()} == {
        "head": "the same",
        "line": "2 changed in kg",
        "merged": "2 changed in kg",
        "sent": "2 added, 2 removed",
    }


@pytest.mark.slow
def test_dbt_is_built_apart_from_production(lake, tmp_path):
    file("p/dbt_project.yml", "name: p")
    file("p/models/s.yml", "sources: [{name: raw, tables: [{name: daily}]}]")
    file("p/models/m.sql", "select sum(kg)::bigint as kg from {{ source('raw', 'daily') }}")
    project, products = dr.DbtProject("p", "p.duckdb"), published(shop(lake))
    mart = dr.Product("mart", project.model("m"), outputs=lake)
    project.build({"raw.daily": lake.release("daily")})
    dr.run(mart)
    before = everything(tmp_path)
    assert not dr.preview([*products, mart]).products
    found = dr.preview([mart, *shop(lake, TOTALS.replace("sum", "max"))]).products["mart"]
    assert (found.why, found.diff.collect()["kg"].to_pylist(), everything(tmp_path)) == ("inputs", [60, 66], before)

    file("p/models/m.sql", "select count(*) as kg from {{ source('raw', 'daily') }}")
    assert {id: each.why for id, each in dr.preview([mart]).products.items()} == {"mart": "dbt"}
