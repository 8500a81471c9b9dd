"""A new run of a delivery that an unfinished run still owes."""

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
    assert feed.written == [table(kg=[2]), table(kg=[1])]


@pytest.mark.parametrize("refusal", ["before any port", "at the lake"])
def test_a_run_that_the_lake_refuses_takes_nothing_over(refusal, lake, monkeypatch):
    if refusal == "at the lake":
        monkeypatch.delattr(dr.Lake, "preflight")
    feed, contract = appending(broken=True), dr.Contract({"kg": "int64"}, version="1")
    product = dr.Product("p", file("in.csv", "kg", "1"), contract=contract, outputs={"lake": lake, "feed": feed})
    first, feed.broken = dr.run(product, stop_on_failure=False), False
    with pytest.raises(dr.PublishError, match="new version"):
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
