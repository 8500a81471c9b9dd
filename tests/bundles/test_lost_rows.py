"""A green run of a bundle means that its ports have the rows, whatever happened to them before."""

from datetime import date
from pathlib import Path

import pytest
from bundle_support import close, delivery
from change_support import feed, orders
from support import Breakable, table

import dataraft_core as dr

WHO = {"by": "team:ops", "reason": "A test"}


@pytest.mark.parametrize("db", ["duck", "sqlite"], indirect=True)
@pytest.mark.parametrize("again", ["run", "rollback"])
def test_a_database_that_was_lost_is_written_again(db, again):
    bundle = close(orders_to={"db": db("orders")}, lines_to={"db": db("lines")})
    first = dr.run(bundle, sources=delivery(5))
    assert dr.run(bundle, sources=delivery(5)).status == "cached"
    Path(db.url.partition(":///")[2]).unlink()
    if again == "run":
        dr.run(bundle, sources=delivery(5))
    else:
        dr.rollback(bundle, first.release, **WHO)
    assert (db.rows("total", "orders"), db.rows("net", "lines")) == ([(5,)], [(5,)])


def test_a_month_that_an_upsert_never_got_is_sent_when_it_is_run_again(sqlite):
    port = Breakable(sqlite("orders", mode="upsert"))
    bundle = close(orders_to={"db": port}, partition_by=dr.Monthly("month"))
    january = {"sources": delivery(5, month=date(2026, 1, 1)), "business_date": "2026-01"}
    dr.abandon(bundle, dr.run(bundle, **january, stop_on_failure=False))
    port.broken = False
    dr.run(bundle, sources=delivery(7, first=2, month=date(2026, 2, 1)), business_date="2026-02")
    dr.run(bundle, **january)
    assert sqlite.rows("id, total", "orders") == [(1, 5), (2, 7)]


def test_a_member_with_changes_and_a_view_can_be_left_out(sqlite):
    shown = dr.Output(sqlite("orders"), view="SELECT id, kg FROM input")
    notes = dr.Product("notes", outputs={"lake": "lake", "db": sqlite("notes")})
    bundle = dr.Bundle("both", [orders(outputs={"lake": "lake", "db": shown}), notes])
    dr.run(bundle, sources={"orders": feed((1, 1, 5)), "notes": table(n=[1])})
    dr.run(bundle, sources={"notes": table(n=[2])}, members=["notes"])
    assert sqlite.rows(table="notes") == [(2,)]


def test_an_orphan_that_is_healed_does_not_make_up_for_a_new_one():
    bundle = close(rules={})
    sources = {"orders": table(id=[1], total=[5]), "lines": table(order_id=[1, 2], net=[5, 7])}
    digest = dr.check(bundle, sources=sources).members["lines"].digest
    dr.run(bundle, sources=sources, waiver=dr.Waiver(["known"], digest=digest, **WHO))
    swapped = dr.check(bundle, sources={"orders": table(id=[2], total=[7])}, members=["orders"])
    assert (swapped.status, swapped.checks["references/lines/known"].failed) == ("blocked", 1)
    assert dr.check(bundle, sources={"orders": table(id=[1, 3], total=[5, 1])}, members=["orders"]).ok
