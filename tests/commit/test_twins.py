"""A new run of a delivery that an unfinished run still owes."""

from pathlib import Path

import pytest
import xlsxwriter
from support import Breakable, Recorder, file, statuses, table

import dataraft_core as dr


def appending(broken=False):
    feed = Recorder(broken)
    feed.capabilities = dr.Capabilities(write=True, appends=True)
    return feed


def test_two_sheets_of_one_workbook_are_two_deliveries(lake):
    with xlsxwriter.Workbook("book.xlsx") as book:
        for sheet, kg in (("Jan", 1), ("Feb", 2)):
            book.add_worksheet(sheet).write_column(0, 0, ["kg", kg])
    feed = appending(broken=True)
    product = dr.Product("p", outputs={"lake": lake, "feed": feed})
    january, feed.broken = dr.run(product, dr.Excel("book.xlsx", sheet="Jan"), stop_on_failure=False), False
    february = dr.run(product, dr.Excel("book.xlsx", sheet="Feb"))
    dr.retry_ports(product, january)
    assert january.digest != february.digest
    assert feed.written == [table(kg=[1]), table(kg=[2])]


@pytest.mark.parametrize("refusal", ["before any port", "at the lake"])
def test_a_run_that_the_lake_refuses_takes_nothing_over(refusal, lake, monkeypatch):
    if refusal == "at the lake":
        monkeypatch.delattr(dr.Lake, "preflight")
    feed, contract = appending(broken=True), dr.Contract({"kg": "int64"}, version="1")
    product = dr.Product("p", file("in.csv", "kg", "1"), contract=contract, outputs={"lake": lake, "feed": feed})
    first, feed.broken = dr.run(product, stop_on_failure=False), False
    with pytest.raises(dr.PublishError, match=r"new version|of the same input is unfinished"):
        dr.run(product.replace(contract=dr.Contract({"kg": dr.Column("int64", min=0)}, version="1")))
    assert statuses(dr.retry_ports(product, first)) == ["published", "published"]
    assert feed.written == [table(kg=[1])]
    assert dr.unfinished_runs(product) == []


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("first_port", ["lake", "appending"])
def test_twins_that_both_failed_at_the_first_port_append_once(order, first_port, lake):
    first = Breakable(lake if first_port == "lake" else appending())
    feed = appending()
    product = dr.Product("p", table(kg=[1]), outputs={"first": first, "feed": feed})
    runs = [dr.run(product, stop_on_failure=False) for _ in range(2)]
    first.broken = False
    for number in order:
        assert dr.retry_ports(product, runs[number]).ok
    assert feed.written == [table(kg=[1])]
    if first_port == "appending":
        assert first.written == [table(kg=[1])]
    assert dr.unfinished_runs(product) == []


def test_a_twin_that_began_while_the_lake_was_down_appends_once():
    feed = appending(broken=True)
    product = dr.Product("p", table(kg=[1]), outputs={"lake": "lake", "feed": feed})
    first = dr.run(product, stop_on_failure=False)
    Path("lake").rename("away")
    file("lake", "a file where the lake should be")
    second, feed.broken = dr.run(product, stop_on_failure=False), False
    Path("lake").unlink()
    Path("away").rename("lake")
    for run in (first, second):
        assert dr.retry_ports(product, run).ok
    assert feed.written == [table(kg=[1])]


def test_a_repaired_first_port_does_not_hide_a_twin():
    feed = appending()
    file("blocked", "a file where a folder should be")
    product = dr.Product("p", table(kg=[1]), outputs={"first": "blocked/out.csv", "feed": feed})
    first = dr.run(product, stop_on_failure=False)
    repaired = product.replace(outputs={"first": "out.csv", "feed": feed})
    dr.run(repaired)
    dr.retry_ports(repaired, first)
    assert feed.written == [table(kg=[1])]


def test_a_run_that_gives_fewer_partitions_takes_nothing_over(lake):
    mirror = Breakable(dr.Lake("mirror"))
    product = dr.Product("p", table(week=[1, 2]), partition_by="week", outputs={"lake": lake, "mirror": mirror})
    first, mirror.broken = dr.run(product, stop_on_failure=False), False
    dr.run(product.replace(transform="FROM input WHERE week = 1"))
    dr.retry_ports(product, first)
    assert mirror.release("p").collect() == table(week=[1, 2])


def test_a_delivery_that_comes_again_after_another_is_no_repetition(lake):
    first, feed = Breakable(lake), Recorder()
    product = dr.Product("p", outputs={"lake": first, "feed": feed})
    runs = [dr.run(product, table(kg=[kg]), stop_on_failure=False) for kg in (1, 2, 1)]
    first.broken = False
    for run in runs:
        dr.retry_ports(product, run)
    assert feed.written[-1] == lake.release("p").collect() == table(kg=[1])


def test_a_run_that_was_taken_over_is_not_green_before_its_twin():
    feed = appending(broken=True)
    product = dr.Product("p", table(kg=[1]), outputs={"first": "out.csv", "feed": feed})
    first, second = (dr.run(product, stop_on_failure=False) for _ in range(2))
    feed.broken = False
    with pytest.raises(dr.ConflictError, match=f"{second.run_id} took the delivery over"):
        dr.retry_ports(product, first)
    assert dr.retry_ports(product, second).ok
    assert dr.retry_ports(product, first).ok
