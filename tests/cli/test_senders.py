"""Many senders through the command."""

from pathlib import Path

import pytest
from sender_support import drop, in_lake, may
from support import file

import dataraft_core as dr

PROJECT = """
products:
  rates:
    source: rates.csv
    outputs: {lake: lake, log: {database: "sqlite:///log.db", table: rates, mode: append}}
  tx:
    source: "in/{shop}/tx_{business_date}.csv"
    contract: {columns: {id: int64, day: date, shop: string, kg: {type: int64, min: 0}}}
    partition_by: [{column: day, start: 2026-05-04}, {each: shop%s}]
    outputs: {lake: {lake: lake, sla: {available_by: "08:00"}}}
  priced:
    inputs: {tx: tx, rates: rates}
    transform: SELECT tx.* FROM tx, rates
    partition_by: [{column: day}, {each: shop}]
    outputs: lake
  totals:
    source: {product: tx, partial: true, lookback: 1}
    transform: SELECT $business_date AS day, count(*) AS n FROM input
    partition_by: {column: day}
    outputs: lake
  strict:
    source: tx
    partition_by: {column: day}
    outputs: lake
"""


@pytest.fixture
def project():
    file("rates.csv", "rate", "2")
    return lambda each="": Path("dataraft.yaml").write_text(PROJECT % each)


def test_with_no_partition_every_value_runs_and_none_holds_up_another(dataraft, project):
    project(", values: [a, b, c]")
    drop("a", 4, 1, kg=-1), drop("b", 4, 2), drop("z", 4, 3)
    answer = dataraft("run tx --date 2026-05-04")
    assert (answer.code, in_lake()) == (3, [("b", 4, 2)])
    assert "1 blocked, 1 published (1 row), 1 missing" in answer.out
    assert "'z' is no shop" in answer.err
    waive = dataraft(answer.suggested).suggested.replace("WHO", "me").replace("WHY", "refund")
    assert (dataraft(waive).code, in_lake()) == (0, [("a", 4, 1), ("b", 4, 2)])
    runs = dataraft("run tx --date 2026-05-04 --partition b --partition c --json").json["runs"]
    assert [(run["partition"], run["status"]) for run in runs] == [("b", "published"), ("c", "missing")]
    assert "b on 2026-05-04" in dataraft("releases tx").out


def test_open_values_are_found_in_the_inbox_and_a_bad_name_is_refused(dataraft, project):
    project()
    assert dataraft("run tx --date 2026-05-04").code == 5
    drop("O'Brien & Co", 4, 1), drop("a|b", 4, 2), drop("new", 5, 3)
    answer = dataraft("run tx --date 2026-05-04..2026-05-05")
    assert (answer.code, in_lake()) == (1, [("O'Brien & Co", 4, 1), ("new", 5, 3)])
    assert "'a|b' cannot name a partition" in answer.err
    assert "2026-05-05 O'Brien & Co missing" in answer.words


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run tx", "tx needs --date"),
        ("run tx --date 2026-05-04 --data a.csv", "tx needs --partition"),
        ("run rates --partition a", "takes no --partition"),
        ("check tx --date 2026-05-04 --report r.html", "about one delivery"),
    ],
)
def test_usage(dataraft, project, line, message):
    project()
    answer = dataraft(line)
    assert (answer.code, message in answer.err) == (2, True)


def test_an_input_that_all_values_share_runs_once(dataraft, project):
    project()
    drop("a", 4, 1), drop("b", 4, 2)
    assert dataraft("run priced --date 2026-05-04").code == 0
    assert (len(in_lake("priced")), len(dr.Lake("lake").releases("rates"))) == (2, 1)


def test_all_goes_on_with_the_senders_that_passed(dataraft, project):
    project()
    drop("a", 4, 1), drop("b", 4, 2)
    assert dataraft("run --all --date 2026-05-04").code == 0
    drop("a", 5, 3), drop("b", 5, 4, kg=-1)
    answer = dataraft("run --all --date 2026-05-05 --json")
    assert (answer.code, sorted(answer.json["not_run"])) == (3, ["priced", "strict"])
    assert in_lake("priced") == [("a", 4, 1), ("a", 5, 3), ("b", 4, 2)]
    assert dr.Lake("lake").release("totals").gaps == [("tx", may(5), "b")]


def test_status_and_its_page_name_who_is_absent(dataraft, project, clock):
    project(', values: [a, b, c], sla: {c: {available_by: "12:00"}}')
    clock("2026-05-04T07:00Z")
    drop("a", 4, 1)
    dataraft("run tx --date 2026-05-04")
    clock("2026-05-04T09:00Z")
    answer = dataraft("status tx --html page.html")
    assert answer.code == 5
    assert all(words in answer.words for words in ("lake a met", "lake b missing", "lake c pending"))
    assert "missing: b; pending: c; 1 on time" in Path("page.html").read_text()


def test_rollback_of_one_sender(dataraft, project):
    project()
    for id in (1, 3):
        drop("a", 4, id), drop("b", 4, id + 1)
        dataraft("run tx --date 2026-05-04")
    assert dataraft("rollback tx --to 2 --date 2026-05-04 --partition b --by me --reason test").code == 0
    assert in_lake() == [("a", 4, 3), ("b", 4, 2)]


@pytest.mark.parametrize(
    ("name", "header", "row", "partition_by"),
    [
        ("{shop}/tx_{day}.csv", "id,day", "{id},{day}", ("day", "sender")),
        ("{shop}/tx_{shop}_{day}.csv", "id,store,day", "{id},{shop},{day}", ("day", "store")),
        ("{shop}/tx_{day}.csv", "id,kg", "{id},1", ("business_date", "sender")),
        ("{shop}/tx.csv", "id,kg", "{id},1", ("sender",)),
    ],
)
def test_init_drafts_it_from_a_folder_of_senders(dataraft, name, header, row, partition_by):
    for shop in ("north", "south", "west"):
        for day in (may(4), may(5)):
            file("in/" + name.format(shop=shop, day=day), header, row.format(id=1, shop=shop, day=day))
    answer = dataraft("init in")
    assert (answer.code, "Each of the 3 folders" in answer.words) == (0, True)
    product = dr.load_project("dataraft.yaml").product("tx")
    assert tuple(part.column for part in (product.period, product.each) if part) == partition_by
    assert dataraft(answer.suggested).code == 0
    assert dr.Lake("lake").release("tx").rows == 3 * len(partition_by)
