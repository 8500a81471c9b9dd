"""`status`, `sync`, `log`, `verify --ports` and the owner's page. Every command that they offer is run."""

import html
import re
import shutil
import sqlite3
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from state_support import drop
from support import file, program

import dataraft_core as dr

PROJECT = """
products:
  sales:
    owner: team:sales
    source: in/sales_{business_date}.csv
    contract: {columns: {day: date, id: int64, kg: {type: int64, min: 0}}}
    partition_by: {column: day, start: 2026-05-01}
    outputs: {lake: lake, db: {database: "sqlite:///d.db", table: sales}}
  totals:
    owner: team:finance
    source: {product: sales}
    transform: SELECT day, sum(kg)::BIGINT AS kg FROM input GROUP BY day
    partition_by: {column: day, start: 2026-05-01}
"""


@pytest.fixture
def week(dataraft, clock):
    clock("2026-05-08T12:00Z")
    file("dataraft.yaml", PROJECT)
    for day in range(1, 8):
        drop(day, day)
    assert dataraft("run --all -d 2026-05-01..2026-05-07").code == 0


@pytest.fixture
def troubles(dataraft, week):
    """One problem of each kind. Returns the repair of the files."""
    shutil.copy("d.db", "backup.db")
    drop(1, 10), dataraft("run sales -d 2026-05-01 --by team:sales --reason '<b>Recount</b>'")
    drop(2, -2), dataraft("run sales -d 2026-05-02")
    Path(drop(3)).write_bytes(b"\xff\xfe\x00"), dataraft("run sales -d 2026-05-03")
    drop(8, 8), dataraft("run sales -d 2026-05-08")
    shutil.copy("backup.db", "d.db")
    return lambda: (drop(2, 2), drop(3, 3))


def commands_on(page):
    return [html.unescape(text) for text in re.findall("<code>dataraft (.*?)</code>", Path(page).read_text())]


def test_when_all_is_well_it_says_so_in_a_line(dataraft, week):
    answer = dataraft("status")
    assert (answer.code, answer.out) == (0, "All is well with 2 products.\n")
    assert dataraft("sync").out == "No port is behind its lake, and nothing is stale.\n"


def test_the_command_and_the_page_name_each_kind_and_their_commands_put_all_right(dataraft, troubles):
    answer = dataraft("status --html page.html")
    kinds = [line.split()[0] for line in answer.out.splitlines()[:5]]
    assert (answer.code, kinds) == (4, ["blocked", "error", "behind", "missing", "stale"])
    assert (
        answer.actions
        == commands_on("page.html")
        == [
            "run sales --date 2026-05-02",
            "run sales --date 2026-05-03",
            "sync sales",
            "run totals --date 2026-05-08 --no-upstream",
            "sync",
        ]
    )
    page = Path("page.html").read_text()
    for each in dataraft("status --json").json["problems"]:
        assert f"{each['business_date']}: {each['kind']}" in page
    assert "correction by team:sales: 1 row in place of 1 (&lt;b&gt;Recount&lt;/b&gt;)" in page
    troubles()
    assert [dataraft(action).code for action in answer.actions] == [0] * 5
    assert dataraft("status").code == 0


def test_an_owner_gets_their_own_problems_and_exit_code(dataraft, troubles):
    answer = dataraft("status --owner team:finance")
    assert (answer.code, len(answer.actions)) == (5, 2)
    dataraft(answer.actions[0])
    assert dataraft("status totals").code == 7


def test_a_dry_run_says_what_sync_then_does(dataraft, troubles):
    before = dataraft("status").actions
    lines = dataraft("sync --dry-run").out.splitlines()
    assert [line.partition(":")[0] for line in lines] == [
        "Would send sales for 2026-05-01, 2026-05-08",
        "Would rebuild totals for 2026-05-01",
    ]
    assert dataraft("status").actions == before
    assert "totals for 2026-05-01: rebuilt, 1 row" in dataraft("sync").out
    assert len(dataraft("status").actions) == 3


def test_a_blocked_resend_is_given_up_with_the_command_that_its_line_names(dataraft, week):
    drop(2, -2), dataraft("run sales -d 2026-05-02")
    assert dataraft(re.search(r"to keep it: dataraft (.*?)\)", dataraft("status").out)[1]).code == 0
    assert dataraft("status").code == 0


def test_a_product_that_ran_in_memory_and_is_then_corrected_makes_its_consumer_stale(dataraft):
    file("dataraft.yaml", re.sub("    outputs: .*", "", PROJECT))
    drop(1, 1), dataraft("run totals -d 2026-05-01")
    assert dataraft("status").code == 0
    assert (dataraft("run sales -d 2026-05-01").code, dataraft("status").code) == (0, 0)
    drop(1, 10), dataraft("run sales -d 2026-05-01")
    assert (dataraft("status").actions, dataraft("sync").code, dataraft("status").code) == (["sync"], 0, 0)
    assert dr.Lake("lake").release("totals").collect()["kg"].to_pylist() == [10]


def test_a_consumer_does_not_undo_the_correction_of_a_product_with_no_ports(dataraft):
    mart = "  mart: {source: {product: totals}, transform: SELECT sum(kg)::BIGINT AS kg FROM input}"
    file("dataraft.yaml", re.sub("    outputs: .*", "", PROJECT), mart)
    drop(1, 1), dataraft("run --all -d 2026-05-01")
    dataraft(f"run sales -d 2026-05-01 --data {file('fix.csv', 'day,id,kg', '2026-05-01,1,50')}")
    assert (dataraft("sync mart").code, dataraft("status").code) == (0, 0)
    assert dataraft("run mart -d 2026-05-01").code == 0
    assert dr.Lake("lake").release("mart").collect()["kg"].to_pylist() == [50]


def test_the_log_and_the_releases_keep_a_waiver_that_clean_has_passed(dataraft, week):
    drop(2, -2)
    waive = dataraft("run sales -d 2026-05-02").suggested.replace("WHO", "team:ops").replace("WHY", "Return")
    dataraft(waive), drop(1, 10), dataraft("run sales -d 2026-05-01"), dataraft("clean --keep 1 --apply")
    assert "Waived in sales 2026-05-02 by team:ops: min:kg (Return)" in dataraft("releases sales").out
    entries = dataraft("log sales --last 4 --json").json["entries"]
    assert [each["kind"] for each in entries].count("waiver") == 1
    assert re.search(r"2026-05-02 waiver 8-\w+ \w{12} team:ops \S+ min:kg Return", dataraft("log --lake lake").words)


def test_verify_finds_what_another_program_did_to_a_port(dataraft, week):
    assert dataraft("verify --ports").code == 0
    with sqlite3.connect("d.db") as connection:
        connection.execute("DELETE FROM sales WHERE kg = 3")
    answer = dataraft("verify --ports")
    assert (answer.code, dataraft("verify").code, "lacks 1 row" in answer.out) == (6, 0, True)
    assert dataraft(answer.out.strip().rpartition("dataraft ")[2]).code == dataraft("verify --ports").code == 0


def test_a_bundle_is_one_on_the_page_and_its_commands_work(dataraft, clock):
    clock("2026-05-03T12:00Z")
    file("dataraft.yaml", PROJECT, "bundles: {close: {members: [sales, totals]}}")
    drop(1, 1), drop(2, -2), file("d.db/in the way")
    dataraft("run close -d 2026-05-01"), dataraft("run close -d 2026-05-02"), dataraft("status --html page.html")
    page = Path("page.html").read_text()
    assert (page.count("<details"), "2026-05-02: blocked" in page, "2026-05-01: behind" in page) == (1, True, True)
    shutil.rmtree("d.db"), drop(2, 2)
    assert [dataraft(each).code for each in [*commands_on("page.html"), "status"]] == [0, 0, 0]


@pytest.mark.slow
def test_forty_products_fit_a_phone(dataraft, troubles):
    more = PROJECT[PROJECT.index("  totals:") :]
    file("dataraft.yaml", PROJECT, *(more.replace("totals", f"totals_by_region_{number}") for number in range(38)))
    troubles(), dataraft("run --all -d 2026-05-01..2026-05-08")
    drop(4, 40), drop(5, -5), dataraft("run sales -d 2026-05-04..2026-05-05")
    assert len(dataraft("status --html page.html").actions) == 2
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "chromium-browser"))
        page = browser.new_page(viewport={"width": 390, "height": 844})
        page.goto(Path("page.html").absolute().as_uri())
        assert page.locator(".todo").bounding_box()["height"] < 600
        assert page.evaluate("document.documentElement.scrollHeight") < 2.2 * 844
        page.locator("summary").first.click()
        assert page.get_by_text("Waivers, corrections and rollbacks").first.is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 390
