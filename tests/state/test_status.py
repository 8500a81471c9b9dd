"""What is blocked, in error, missing or behind."""

import shutil
import sqlite3
from datetime import datetime
from pathlib import Path

import pytest
from sender_support import send, tx
from state_support import DAILY, build, deliver, drop, made_from, mart_of, may, problems, sales_with, stamps
from support import Breakable, file, table

import dataraft_core as dr


@pytest.fixture
def clock(monkeypatch):
    return lambda at: monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: datetime.fromisoformat(at))


def promised(**options):
    return sales_with(outputs=dr.Output(dr.Lake("lake"), sla=dr.SLA("08:00", days_after=1)), **options)


def test_all_is_well_and_asking_writes_nothing():
    sales = sales_with()
    assert (dr.status(sales).ok, Path("lake").exists()) == (True, False)
    deliver(sales, 1, 5)
    before = stamps()
    assert (repr(dr.status(sales)), stamps()) == ("All is well with 1 product.", before)


def test_a_blocked_day_is_known_to_any_machine_with_no_cell_value_until_it_is_corrected():
    sales = sales_with()
    deliver(sales, 1, 5), deliver(sales, 2, -987654)
    shutil.rmtree(".dataraft"), shutil.rmtree("in")
    [problem] = dr.status(sales).problems
    assert (problem.kind, problem.business_date, problem.action) == (
        "blocked",
        may(2),
        "dataraft run sales --date 2026-05-02",
    )
    assert "min:kg" in problem.reason
    assert not any(b"987654" in path.read_bytes() for path in Path("lake/products/_attempts").rglob("*.json"))
    deliver(sales, 2, 9)
    assert dr.status(sales).ok


def test_an_unreadable_file_is_an_error_and_an_absent_one_leaves_no_record():
    sales = sales_with()
    Path(drop(1, 1)).write_bytes(b"day,id,kg\n\xff\xfe,1,1\n")
    for day in (1, 2):
        dr.run(sales, business_date=may(day), stop_on_failure=False)
    assert problems(sales) == [("error", "sales", 1)]


def test_a_blocked_resend_says_that_the_day_stands_and_can_be_given_up():
    sales = sales_with()
    deliver(sales, 1, 5)
    blocked = deliver(sales, 1, -5)
    assert f"stands (to keep it: dataraft retry {blocked.run_id} --abandon)" in dr.status(sales).problems[0].reason
    dr.abandon(sales, blocked)
    assert (dr.status(sales).ok, dr.log(dr.Lake("lake"))[-1].kind) == (True, "abandoned")


def test_a_run_that_makes_no_release_ends_a_failure_too():
    sales = sales_with(code_version="1")
    deliver(sales, 1, 5), deliver(sales, 1, -5)
    assert (deliver(sales, 1, 5, cache=True).status, dr.status(sales).ok) == ("cached", True)


def test_a_consumer_that_reads_the_release_in_place_of_a_lost_file_ends_no_failure():
    sales = sales_with()
    deliver(sales, 1, 5), deliver(sales, 1, -5)
    shutil.rmtree("in")
    dr.run(made_from(sales), business_date=may(1))
    assert problems(sales) == [("blocked", "sales", 1)]


def test_a_check_and_a_failure_upstream_leave_no_record_with_the_consumer():
    sales = sales_with()
    totals = made_from(sales)
    drop(1, -1)
    dr.check(sales, business_date=may(1))
    assert problems(sales, totals) == []
    dr.run(totals, business_date=may(1), stop_on_failure=False)
    assert problems(sales, totals) == [("blocked", "sales", 1)]


@pytest.mark.parametrize(("mode", "left"), [("replace", []), ("append", [("blocked", "sales", 1)])])
def test_a_later_date_stands_for_a_blocked_one_only_if_every_port_replaces(mode, left):
    sales = sales_with(
        partition_by=None, outputs={"lake": "lake", "db": dr.Database("sqlite:///d.db", table="s", mode=mode)}
    )
    deliver(sales, 1, -1), deliver(sales, 2, 2)
    assert problems(sales) == left


def test_with_no_sla_only_a_hole_or_a_date_that_is_asked_for_is_missing():
    sales = sales_with()
    deliver(sales, 2, 1), deliver(sales, 5, 1)
    assert problems(sales) == [("missing", "sales", 3), ("missing", "sales", 4)]
    assert dr.status(sales).problems[0].action == "dataraft run sales --date 2026-05-03..2026-05-04"
    assert (problems(sales, business_date=may(9)), problems(sales, business_date=may(5))) == (
        [("missing", "sales", 9)],
        [],
    )


def test_an_sla_says_when_a_date_is_missing(clock):
    sales = promised()
    clock("2026-05-03T07:59Z")
    deliver(sales, 1, 1)
    assert dr.status(sales).ok
    clock("2026-05-03T08:01Z")
    assert [each.reason for each in dr.status(sales).problems] == ["it was due at 2026-05-03 08:00 UTC."]


def test_days_before_a_product_with_no_start_existed_are_not_missing(clock):
    sales = promised(partition_by=dr.Daily("day"))
    clock("2026-05-21T09:00Z")
    deliver(sales, 20, 1)
    assert dr.status(sales).ok


def test_a_closed_day_is_not_missing():
    sales = sales_with(partition_by=DAILY.replace(calendar=dr.Calendar()))
    deliver(sales, 1, 1), deliver(sales, 4, 1)
    assert dr.status(sales).ok


def test_an_absent_sender_is_named():
    product = tx(None)
    send(product, "a", 1, 1), send(product, "b", 1, 2), send(product, "a", 2, 3), send(product, "it's new", 2, 4)
    [problem] = dr.status(product).problems
    assert (problem.slice, problem.action) == ((may(2), "b"), "dataraft run tx --date 2026-05-02 --partition b")


def test_a_derived_day_is_missing_once_its_input_is_there_but_not_from_before_it_began():
    sales = sales_with()
    totals = made_from(sales)
    deliver(sales, 1, 1), deliver(sales, 3, 1), build(totals, 3), deliver(sales, 2, 1), deliver(sales, 4, 1)
    assert problems(sales, totals) == [("missing", "totals", 2), ("missing", "totals", 4)]
    assert (
        dr.status(totals).problems[0].action == "dataraft run totals --date 2026-05-02 --date 2026-05-04 --no-upstream"
    )


def test_a_port_is_behind_when_it_failed_and_when_it_was_restored_from_a_backup():
    sales = sales_with(
        outputs={"lake": "lake", "db": dr.Database("sqlite:///d.db", table="s"), "out": "out/{business_date}.csv"}
    )
    deliver(sales, 1, 1)
    shutil.copy("d.db", "backup.db")
    Path("out/2026-05-02.csv").mkdir()
    deliver(sales, 2, 2)
    assert [(each.kind, each.port, each.action) for each in dr.status(sales).problems] == [
        ("behind", "out", "dataraft sync sales")
    ]
    Path("out/2026-05-02.csv").rmdir(), shutil.copy("backup.db", "d.db")
    assert [(each.business_date, each.port) for each in dr.status(sales).problems] == [(may(2), "db"), (may(2), "out")]
    dr.sync(sales)
    assert (dr.status(sales).ok, sqlite3.connect("d.db").execute("SELECT count(*) FROM s").fetchall()) == (True, [(2,)])


def test_a_port_that_cannot_say_what_it_has_is_an_error():
    sales = sales_with(outputs={"lake": "lake", "db": dr.Database("sqlite:///d.db", table="s")})
    deliver(sales, 1, 1)
    Path("d.db").write_text("This is no database." * 100)
    assert [(each.kind, each.port) for each in dr.status(sales).problems] == [("error", "db")]


def test_a_damaged_lake_hides_no_other_problem():
    sales, other = sales_with(), dr.Product("other", table(kg=[1]), outputs="lake")
    dr.run(other), deliver(sales, 1, -1)
    Path("lake/products/other/_delta_log/00000000000000000001.json").unlink()
    assert problems(sales, other) == [("blocked", "sales", 1), ("error", "other", None)]


def test_a_product_with_no_lake_has_its_failures_and_its_unfinished_runs():
    port = Breakable(dr.Csv("api.csv"))
    product = dr.Product("p", rules={"sign": "kg > 0"}, outputs={"file": "p.csv", "api": port})
    dr.run(product, table(kg=[-1]), stop_on_failure=False)
    assert [(each.kind, each.action) for each in dr.status(product).problems] == [
        ("blocked", "dataraft run p --data FILE")
    ]
    port.broken = False
    dr.run(product, table(kg=[1]))
    assert dr.status(product).ok
    port.broken = True
    run = dr.run(product, table(kg=[2]), stop_on_failure=False)
    assert [(each.kind, each.action) for each in dr.status(product).problems] == [
        ("behind", f"dataraft retry {run.run_id}")
    ]


def test_a_bundle_is_one():
    members = [sales_with(), dr.Product("shops", file("shops.csv", "n", "1"), outputs="lake")]
    bundle = dr.Bundle("close", members)
    deliver(bundle, 1, 1), deliver(bundle, 2, -1), deliver(bundle, 4, 1)
    state = dr.status(bundle)
    assert [(each.kind, each.product, each.action) for each in state.problems] == [
        ("blocked", "close", "dataraft run close --date 2026-05-02"),
        ("missing", "close", "dataraft run close --date 2026-05-03"),
    ]
    assert ("min:kg of sales" in state.problems[0].reason, problems(*members)) == (True, problems(bundle))
    deliver(bundle, 2, 1), deliver(bundle, 3, 1)
    assert dr.status(bundle).ok


def test_an_owner_sees_only_their_products_and_what_those_lack():
    sales = sales_with(owner="team:sales")
    mart = mart_of(sales, owner="team:finance")
    deliver(sales, 1, 1), deliver(sales, 2, -1), build(mart)
    assert problems(sales, mart) == problems(sales, mart, owner="team:sales") == [("blocked", "sales", 2)]
    [problem] = dr.status([sales, mart], owner="team:finance").problems
    assert (problem.product, problem.reason) == ("mart", "it was made when sales had no rows for 2026-05-02.")
    with pytest.raises(dr.DefinitionError, match="The owners are: team:finance, team:sales"):
        dr.status([sales, mart], owner="finance")
