"""Rows of changes that are set aside, and wait with the release."""

import shutil
from pathlib import Path

import pytest
from change_support import CONTRACT, counts, feed, held, orders, rows_of, send
from support import Breakable, file

import dataraft_core as dr

LIGHT = {"light": dr.Rule("kg < 100", "quarantine", 0.5)}


def test_a_row_waits_through_runs_and_cleaning_until_it_passes(lake):
    dr.run(dr.Product("known", [{"kg": 1}], outputs=lake))
    known = dr.Product("known", outputs=lake)
    product = orders(rules={"known": dr.Reference("kg", known, action="quarantine", threshold=0.5)})
    send(product, (1, 1, 1), (2, 1, 2))
    for changes, status in (([(3, 2, 1)], "published"), ([], "cached")):
        result = send(product, *changes)
        assert (result.status, result.validation, result.changes.set_aside) == (status, "warning", 1)
        assert rows_of(result.quarantined()) == rows_of(result.failing_rows()) == [(2, 1, 2)]
        assert "an earlier row" in repr(result)
        lake.clean(keep=1, apply=True)
        shutil.rmtree(".dataraft")

    dr.run(known, [{"kg": 1}, {"kg": 2}])
    result = send(product)
    assert (counts(result), result.validation) == ((1, 0, 0, 0), "passed")
    assert held() == [(1, 1, 1), (2, 1, 2), (3, 2, 1)]
    assert lake.verify().ok


@pytest.mark.parametrize(
    ("changes", "options", "table", "waiting"),
    [
        ([(2, 6, 6)], {}, [(2, 6, 6)], 0),
        ([(2, 5, 5)], {}, [(2, 5, 5)], 0),
        ([(2, 6)], {}, [], 0),
        ([(2, 4, 4)], {}, [(2, 4, 4)], 1),
        ([(2, 6, 600)], {}, [], 1),
        ([(1, 1, 1)], {"full": True}, [], 0),
    ],
)
def test_a_version_that_is_no_older_or_a_full_read_takes_its_place(changes, options, table, waiting):
    send(orders(rules=LIGHT), (1, 1, 1), (2, 5, 500))
    assert send(orders(rules=LIGHT), *changes, **options).ok
    assert held() == [(1, 1, 1), *table]
    assert send(orders(rules=LIGHT)).changes.set_aside == waiting


def test_the_latest_good_version_is_published_beside_a_bad_one():
    export = file("a.csv", "id,at,kg,op", "1,1,1,U", "1,2,2,U", "1,3,-3,U", "1,4,400,U", "1,5,500,U")
    result = dr.run(orders(rules=LIGHT), export)
    assert (held(), result.failing_rows()["_line"].to_pylist()) == ([(1, 2, 2)], [6])
    assert dr.run(orders(rules=LIGHT), export).status == "cached"
    assert (counts(send(orders())), held()) == ((0, 1, 0, 0), [(1, 5, 500)])


def test_a_waiting_row_counts_against_the_threshold_only_once():
    send(orders(rules=LIGHT), (1, 1, 1), (2, 1, 200))
    assert send(orders(rules=LIGHT), (3, 2, 3), (4, 2, 400)).checks["light"].failed == 2
    assert send(orders(rules=LIGHT), (5, 3, 500)).status == "blocked"


def test_a_waiting_row_that_now_breaks_another_check_blocks_nothing():
    send(orders(rules=LIGHT), (1, 1, 1), (2, 1, 200))
    result = send(orders(rules={"light": "kg < 100"}), (3, 2, 3))
    assert (result.status, result.checks["light"].status, result.changes.set_aside) == ("published", "warning", 1)
    assert send(orders(rules={"light": "kg < 100"}), (4, 2, 400)).status == "blocked"


def test_a_rollback_rewinds_the_waiting_rows():
    product = orders(rules=LIGHT)
    first = send(product, (1, 1, 1), (2, 1, 200)).release
    send(product, (2, 2, 2), (3, 2, 300))
    dr.rollback(product, first, by="team:ops", reason="A test")
    assert rows_of(send(product).quarantined()) == [(2, 1, 200)]


def test_the_rows_that_a_retained_run_set_aside_wait_too(lake):
    port = Breakable(lake, broken=False)
    product = orders(rules=LIGHT, outputs=port)
    send(product, (1, 1, 1), (2, 1, 200))
    port.broken = True
    failed = send(product, (3, 2, 3), (4, 2, 400))
    port.broken = False
    dr.retry_ports(product, failed.run_id)
    assert rows_of(send(product).quarantined()) == [(2, 1, 200), (4, 2, 400)]


def test_waiting_rows_lose_a_column_that_is_dropped(lake):
    noted = CONTRACT.replace(columns={**CONTRACT.columns, "note": "string"})
    rows = feed((1, 1, 1), (2, 1, 200)).append_column("note", [["seen", "Confidential"]])
    dr.run(orders(contract=noted, rules=LIGHT), rows)
    assert send(orders(contract=CONTRACT.replace(version="2"), rules=LIGHT)).changes.set_aside == 1
    lake.clean(keep=1, apply=True)
    assert not [path for path in Path("lake").rglob("*.parquet") if b"Confidential" in path.read_bytes()]


@pytest.mark.parametrize(("again", "table", "waiting"), [((2, 3, 500), [(2, 9, 9)], 1), ((2, 4, 4), [(2, 4, 4)], 0)])
def test_a_row_that_waits_after_its_source_was_restored_is_not_lost_to_the_stored_order(again, table, waiting):
    source = [(1, 9, 9), (2, 9, 9), (3, 9, 9)]
    product = orders(rules={"light": dr.Rule("kg < 100", "quarantine", 1)}).replace(source=lambda: feed(*source))
    dr.run(product)
    source[1] = (2, 3, 500)
    assert dr.run(product, full=True).changes.set_aside == 1

    source[1] = again
    assert dr.run(product).changes.set_aside == waiting
    assert held() == [(1, 9, 9), *table, (3, 9, 9)]
