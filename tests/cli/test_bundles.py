"""A bundle in a project file, through each command."""

from pathlib import Path

import pytest
from support import file

import dataraft_core as dr
import dataraft_dagster as drd

PROJECT = """
products:
  orders:
    source: in/orders_{business_date:%Y%m}.csv
    contract: {key: id, columns: {id: int64, month: date, total: int64}}
    partition_by: {column: month, every: month, start: 2026-01}
  lines:
    source: in/lines_{business_date:%Y%m}.csv
    contract: {columns: {order_id: int64, month: date, net: int64}}
    rules:
      positive: net > 0
      known: {reference: order_id, to: orders, on: id}
    partition_by: {column: month, every: month, start: 2026-01}
    outputs: {lake: lake, partner: "out/lines_{business_date:%Y%m}.csv"}
  revenue:
    source: lines
    transform: SELECT month, sum(net)::BIGINT AS net FROM input GROUP BY month
    partition_by: {column: month, every: month, start: 2026-01}
bundles:
  close:
    members: [orders, lines]
    rules:
      adds_up: (SELECT sum(total) FROM orders) = (SELECT sum(net) FROM lines)
    runs: on_arrival
metrics:
  net: {expression: sum(net), product: lines}
  total: {expression: sum(total), product: orders}
"""


@pytest.fixture(autouse=True)
def project(own_folder):
    Path("dataraft.yaml").write_text(PROJECT)


def arrive(month, total, net=None):
    file(f"in/orders_20260{month}.csv", "id,month,total", f"{month},2026-0{month}-01,{total}")
    file(f"in/lines_20260{month}.csv", "order_id,month,net", f"{month},2026-0{month}-01,{net or total}")


def test_run_releases_rollback_verify_and_clean(dataraft):
    for total in (5, 6):
        arrive(1, total)
        ran = dataraft("run close -d 2026-01")
        assert (ran.code, "2 of 2 members published" in ran.words) == (0, True)
    assert dataraft("rollback close --to 1 -d 2026-01 --by team:ops --reason Wrong").code == 0
    assert "rolled back to 1-" in dataraft("releases close").words
    assert [each["values"] for each in dataraft("measure net total --json").json["measurements"]] == [
        [{"value": 5}]
    ] * 2
    assert "6 releases" in dataraft("verify close").words
    assert [each["product"] for each in dataraft("status close --json").json["products"]] == ["orders", "lines"]
    assert len(dataraft("clean lines --keep 1 --apply --json").json["releases"]) == 4
    assert dataraft("releases close --json").json["total"] == 1


def test_a_blocked_run_shows_all_problems_and_the_command_that_waives_them(dataraft):
    arrive(1, 5, -1)
    blocked = dataraft("run close -d 2026-01 --report report.xlsx")
    assert (blocked.code, Path("report.xlsx").exists()) == (3, True)
    assert all(name in blocked.out for name in ("positive", "adds_up"))
    assert dataraft(blocked.suggested.replace("WHO", "team:finance").replace("WHY", "Credit")).code == 0


def test_a_range_names_the_member_that_blocks(dataraft):
    arrive(1, 5)
    arrive(2, 5, -1)
    ran = dataraft("run close -d 2026-01..2026-03")
    assert "lines/positive failed" in ran.words
    assert "1 published (2 rows), 1 blocked, 1 missing" in ran.words


def test_a_member_is_delivered_only_through_its_bundle(dataraft):
    arrive(1, 5)
    assert "--member lines" in dataraft("run lines -d 2026-01").err
    dataraft("run close -d 2026-01")
    file("split.csv", "order_id,month,net", "1,2026-01-01,2", "1,2026-01-01,3")
    assert dataraft("check lines -d 2026-01 --data split.csv").code == 0
    assert dataraft("run close -d 2026-01 --member lines --source lines=split.csv").code == 0
    assert dr.Lake("lake").release("lines").rows == 2
    assert "published alone again: orders, lines" in dataraft("dissolve close").words


def test_retry_finishes_a_port(dataraft):
    arrive(1, 5)
    file("out/lines_202601.csv/in-the-way", "")
    failed = dataraft("run close -d 2026-01")
    assert (failed.code, dataraft("status close").actions) == (4, ["sync close"])
    Path("out/lines_202601.csv").rename("gone")
    assert (dataraft(failed.suggested).code, Path("out/lines_202601.csv").is_file()) == (0, True)


def test_run_all_runs_the_bundle_before_its_consumers(dataraft):
    arrive(1, 5)
    runs = dataraft("run --all -d 2026-01 --json").json["runs"]
    assert [(run["product"], run["status"]) for run in runs] == [("close", "published"), ("revenue", "published")]
    arrive(2, 5, 4)
    assert dataraft("run --all -d 2026-02 --json").json["not_run"] == ["revenue"]


def test_a_consumer_of_a_member_reads_its_release(dataraft):
    arrive(1, 5)
    assert "Run close first" in dataraft("run revenue -d 2026-01").err
    dataraft("run close -d 2026-01")
    arrive(1, 6)
    assert dataraft("run revenue -d 2026-01").code == 0
    assert dr.Lake("lake").release("revenue").collect()["net"].to_pylist() == [5]


def test_the_project_is_a_code_location():
    repository = drd.definitions_from_project().get_repository_def()
    assert "close_deliveries" in [sensor.name for sensor in repository.sensor_defs]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[orders, lines]", "[orders, line]", "no product 'line'"),
        ("  close:", "  revenue:", "an id of its own"),
        ("bundles:", "bundles:\n  other: {members: orders}", "only one bundle"),
        ("runs: on_arrival", "runs: after_inputs", "not after_inputs"),
        ("  lines:\n", "  lines:\n    runs: on_arrival\n", "move the runs of lines"),
    ],
)
def test_mistakes_are_named(old, new, message):
    Path("dataraft.yaml").write_text(PROJECT.replace(old, new))
    with pytest.raises(dr.DefinitionError, match=message):
        dr.load_project()
