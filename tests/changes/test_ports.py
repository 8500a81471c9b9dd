"""Every port ends with the lake's table, and all that reads releases reads those of changes."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from change_support import CHANGES, CONTRACT, counts, feed, held, orders, rows_of, send
from support import Breakable, failures, statuses, table

import dataraft_core as dr


@pytest.mark.parametrize("mode", ["replace", "upsert"])
def test_a_database_applies_only_the_changes(db, mode):
    port = dr.Database(db.url, "orders", mode=mode)
    product = orders(outputs={"lake": "lake", "warehouse": port})
    first = send(product, *((id, 1, id) for id in range(5)))
    result = send(product, (0, 2), (1, 2, 11), (9, 2, 9), (77, 1))
    assert result.ports["warehouse"].details["rows"] == 2
    assert held(port) == held() == [(1, 2, 11), (2, 1, 2), (3, 1, 3), (4, 1, 4), (9, 2, 9)]
    assert send(product, (2, 3)).ports["warehouse"].details["rows"] == 0
    assert send(product).ports["warehouse"].details["unchanged"]

    dr.rollback(product, first.release, by="team:ops", reason="A test")
    assert held(port) == held() == [(id, 1, id) for id in range(5)]


@pytest.mark.parametrize("mode", ["replace", "upsert"])
@pytest.mark.parametrize("cleaned", [False, True])
def test_a_database_that_fell_behind_is_brought_to_the_current_table(db, lake, cleaned, mode):
    port = Breakable(dr.Database(db.url, "orders", mode=mode), broken=False)
    product = orders(outputs={"lake": lake, "warehouse": port})
    send(product, *((id, 1, id) for id in range(5)))
    port.broken = True
    for change in [(0, 2), (1, 2, 11), (8, 2, 8)]:
        assert statuses(send(product, change)) == ["published", "failed"]
    assert len(dr.unfinished_runs(product)) == 1
    if cleaned:
        lake.clean(keep=1, apply=True)

    port.broken = False
    result = send(product)
    assert result.status == "cached"
    assert result.ports["warehouse"].details["rows"] == (5 if cleaned else 2)
    assert held(port) == held()
    assert dr.unfinished_runs(product) == []


def test_a_table_that_lost_rows_or_was_written_otherwise_gets_all_rows_again(db):
    port = dr.Database(db.url, "orders")
    product = orders(outputs={"lake": "lake", "warehouse": port})
    send(product, (1, 1, 1), (2, 1, 2))
    for damage in ("DELETE FROM orders WHERE id = 1", "DROP TABLE orders"):
        db.sql(damage)
        send(product)
        assert held(port) == held()
    db.sql("UPDATE orders SET kg = 99 WHERE id = 1")
    send(product, (1, 1, 1), (2, 1, 2), full=True)
    assert held(port) == held()
    dr.run(orders(changes=None, outputs=port), table(id=[5, 6], at=[1, 1], kg=[1, 1]))
    send(product, (3, 2, 3))
    assert held(port) == held()


@pytest.mark.parametrize("name", ["orders.csv", "orders.parquet", "orders.jsonl", "orders.xlsx", "copy"])
def test_a_port_that_is_added_later_gets_the_table(name):
    send(orders(), (1, 1, 1), (2, 1, 2))
    product = orders(outputs={"lake": "lake", "copy": name})
    target = name if "." in name else dr.Lake(name)
    assert "unchanged" not in send(product).ports["copy"].details
    assert held(target) == held()
    assert send(product).ports["copy"].details["unchanged"]
    send(product, (1, 2), (3, 2, 3))
    assert held(target) == [(2, 1, 2), (3, 2, 3)]


def test_a_file_that_was_deleted_is_written_again():
    product = orders(outputs={"lake": "lake", "copy": "orders.csv"})
    send(product, (1, 1, 1))
    Path("orders.csv").unlink()
    send(product)
    assert held("orders.csv") == [(1, 1, 1)]


def test_a_file_that_is_named_by_the_date_gets_the_table_of_that_date():
    port = Breakable(dr.Csv("orders_{business_date}.csv"))
    product = orders(outputs={"lake": "lake", "copy": port})
    monday = send(product, (1, 1, 1), business_date="2026-05-04")
    port.broken = False
    send(product, (2, 2, 2), business_date="2026-05-05")
    dr.retry_ports(product, monday)
    assert held("orders_2026-05-04.csv") == [(1, 1, 1)]
    assert held("orders_2026-05-05.csv") == [(1, 1, 1), (2, 2, 2)]


def race(product, *deliveries):
    """Run deliveries that have all been compared with one release before any is published."""
    checked = threading.Barrier(len(deliveries), timeout=30)

    def run(rows):
        return send(product, *rows, progress=lambda event: event.state == "checked" and checked.wait())

    with ThreadPoolExecutor(len(deliveries)) as pool:
        return list(pool.map(run, deliveries))


@pytest.mark.parametrize("earlier", [[], [(1, 1, 1), (5, 1, 5)]])
def test_runs_that_race_from_one_cursor_lose_nothing(sqlite, earlier):
    port = dr.Database(sqlite.url, "orders")
    product = orders(outputs={"lake": "lake", "warehouse": port, "copy": "orders.csv"})
    send(product, *earlier)
    results = race(product, [(1, 3, 13), (2, 2, 2), (5, 2, 5)], [(1, 2, 12), (3, 2, 3), (5, 4)], [(2, 2, 2)])
    assert all(result.ok for result in results)
    assert held() == held(port) == held("orders.csv") == [(1, 3, 13), (2, 2, 2), (3, 2, 3)]
    assert dr.Lake("lake").release("orders").cursor == 4


def test_the_loser_of_a_race_with_the_same_changes_is_cached():
    send(orders(), (1, 1, 1))
    results = race(orders(), [(2, 2, 2)], [(2, 2, 2)])
    assert {result.status: counts(result) for result in results} == {"published": (1, 0, 0, 0), "cached": (0, 0, 0, 1)}


@pytest.mark.parametrize(
    ("options", "second", "check"),
    [
        ({}, (2, 2, 7), "unique_key"),
        ({"rules": {"light": "sum(kg) < 10"}}, (3, 2, 5), "light"),
        (
            {"contract": CONTRACT.replace(columns={**CONTRACT.columns, "kg": dr.Column("int64", unique=True)})},
            (3, 2, 6),
            "unique:kg",
        ),
    ],
)
def test_the_loser_of_a_race_is_judged_on_the_table_that_the_winner_left(options, second, check):
    send(orders(**options), (1, 1, 1))
    results = {result.status: result for result in race(orders(**options), [(2, 2, 6)], [second])}
    assert failures(results["blocked"]) == {check: 1}
    assert len(held()) == 2
    assert dr.unfinished_runs(orders(**options)) == []


def test_a_run_that_a_rollback_overtakes_does_not_skip_what_was_taken_back():
    rows = [(1, 1, 1)]
    product = orders(lambda cursor: feed(*(row for row in rows if row[1] > (cursor or 0))))
    first = dr.run(product).release
    rows.append((2, 2, 2))
    dr.run(product)
    rows.append((3, 3, 3))
    with pytest.raises(dr.UnfitError, match="the table was rolled back after"):
        dr.run(
            product, progress=lambda step: step.state == "checked" and dr.rollback(product, first, by="a", reason="b")
        )
    dr.run(product)
    assert held() == rows


def test_a_rollback_restores_the_deleted_keys_of_its_release(lake):
    kept = send(orders(), (1, 1, 1), (2, 5)).release
    send(orders(), (1, 6), (2, 7, 2))
    dr.rollback(orders(), kept, by="team:ops", reason="A test")
    lake.clean(keep=1, apply=True)
    assert counts(send(orders(), (1, 2, 9), (2, 4, 9))) == (0, 1, 0, 1)
    assert lake.verify().ok


def test_consumers_references_metrics_and_diff_get_the_whole_table(lake):
    before = send(orders(), (1, 1, 10), (2, 1, 20), (3, 1, 30)).release
    upstream = orders(feed((3, 2), (4, 2, 40), (2, 2, 21)))
    total = dr.Product("total", upstream, transform="SELECT sum(kg)::BIGINT AS kg FROM input")
    assert dr.check(total).collect()["kg"].to_pylist() == [71]
    assert dr.run(total).collect()["kg"].to_pylist() == [71]
    assert len(rows_of(dr.check(dr.Product("again", dr.run(upstream))).collect())) == 3

    lines = dr.Product("lines", table(id=[1, 3, 4]), rules={"known": dr.Reference("id", to=upstream)})
    assert failures(dr.check(lines)) == {"known": 1}
    diff = lake.diff(before, lake.release("orders"))
    assert (diff.added, diff.removed, diff.changed, diff.unchanged) == (1, 1, 1, 1)
    measured = dr.measure(dr.Metric("kg", "sum(kg)", upstream), dr.check(upstream))
    assert measured.value == 71


def test_evidence_has_the_counts_and_no_order():
    result = send(orders(changes=CHANGES), (1, 918273645, 1), evidence="runs")
    record = dr.read_run("runs", result.run_id)
    assert record["changes"]["inserted"] == 1
    assert "918273645" not in json.dumps(record)
