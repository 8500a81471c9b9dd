"""A bundle over time: its ports, retries, rollbacks and cleaning, and products that join or leave it."""

import threading
from datetime import date
from pathlib import Path

import pytest
from bundle_support import ADDS_UP, by_member, close, delivery, sums
from change_support import feed, held, orders
from deltalake import DeltaTable
from support import Breakable, Recorder, table

import dataraft_core as dr

WHO = {"by": "team:ops", "reason": "A test"}


def in_database(db, **options):
    return close(orders_to={"warehouse": db("orders")}, lines_to={"warehouse": db("lines")}, **options)


def with_breakable_lines(lake):
    bundle, port = close(lake), Breakable(lake, broken=False)
    orders, lines = bundle.members
    return bundle.replace(members=[orders, lines.replace(outputs={"lake": port})]), port


def test_a_failed_write_to_the_lake_is_taken_back_and_can_be_retried(lake):
    bundle, port = with_breakable_lines(lake)
    first = dr.run(bundle, sources=delivery(5))
    port.broken, wider = True, {**delivery(6), "orders": table(id=[1], total=[6], note=["new"])}
    failed = dr.run(bundle, sources=wider, stop_on_failure=False)
    assert (failed.status, failed.unfinished) == ("error", True)
    assert (lake.bundle("close"), lake.release("orders")) == (first.release, first.release["orders"])
    assert DeltaTable(lake.release("orders").uri).file_uris() == DeltaTable(lake.release("orders").uri, 1).file_uris()
    assert [run["run_id"] for run in dr.unfinished_runs(bundle)] == [failed.run_id]
    port.broken = False
    assert sums(dr.retry_ports(bundle, failed.run_id).release) == (6, 6)
    assert [release.rows for release in lake.releases("orders")] == [1, 1]
    assert lake.verify().ok


def test_an_abandoned_run_leaves_nothing(lake):
    bundle, port = with_breakable_lines(lake)
    port.broken = True
    dr.abandon(bundle, dr.run(bundle, sources=delivery(5), stop_on_failure=False))
    assert (dr.unfinished_runs(bundle), lake.releases("orders")) == ([], [])
    assert dr.run(bundle.members[0], delivery(4)["orders"]).status == "published"


def test_tables_in_one_database_commit_together(db):
    dr.run(in_database(db), sources=delivery(5))
    db.sql("DROP TABLE lines", "CREATE TABLE lines (order_id BIGINT, net BIGINT CHECK (net < 6))")
    failed = dr.run(in_database(db), sources=delivery(6), stop_on_failure=False)
    assert (failed.status, db.rows(table="orders")) == ("error", [(1, 5)])
    db.sql("DROP TABLE lines")
    result = dr.retry_ports(in_database(db), failed)
    assert (result.status, db.rows(table="orders"), db.rows(table="lines")) == ("published", [(1, 6)], [(1, 6)])


@pytest.mark.slow
def test_a_reader_who_joins_in_postgresql_never_sees_a_mix(postgres):
    bundle, seen, stop = in_database(postgres), set(), threading.Event()
    dr.run(bundle, sources=delivery(1))

    def read():
        while not stop.is_set():
            seen.update(postgres.sql("SELECT total, net FROM orders FULL JOIN lines ON id = order_id"))

    reader = threading.Thread(target=read)
    reader.start()
    try:
        for total in range(2, 16):
            dr.run(bundle, sources=delivery(*[total] * total))
    finally:
        stop.set()
        reader.join()
    assert len(seen) > 5
    assert all(total == net for total, net in seen)


def test_a_later_port_takes_the_runs_in_order(lake):
    port = Recorder(broken=True)
    bundle = close(lines_to={"partner": port})
    first, second = (dr.run(bundle, sources=delivery(total), stop_on_failure=False) for total in (5, 6))
    assert (first.unfinished, second.unfinished, sums(lake.bundle("close"))) == (True, True, (6, 6))
    assert [run["run_id"] for run in dr.unfinished_runs(bundle.members[1])] == [first.run_id, second.run_id]
    port.broken = False
    assert dr.retry_ports(bundle, second).status == "published"
    assert (port.written[-1]["net"].to_pylist(), dr.unfinished_runs(bundle)) == ([6], [])


def test_a_retry_tells_of_the_members_that_were_unchanged():
    port = Recorder()
    bundle = close(lines_to={"partner": port})
    dr.run(bundle, sources=delivery(5))
    port.broken, split = True, {**delivery(5), "lines": table(order_id=[1, 1], net=[2, 3])}
    failed = dr.run(bundle, sources=split, stop_on_failure=False)
    port.broken = False
    assert by_member(dr.retry_ports(bundle, failed.run_id)) == {"orders": "cached", "lines": "published"}


def test_a_member_is_not_published_alone(lake):
    bundle = close()
    first = dr.run(bundle, sources=delivery(5))
    orders = bundle.members[0]
    for call in (
        lambda: dr.run(orders, delivery(6)["orders"]),
        lambda: dr.rollback(orders, first.release["orders"], **WHO),
    ):
        with pytest.raises(dr.DataRaftError, match="bundle close"):
            call()
    assert dr.check(orders, delivery(6)["orders"]).ok
    assert (lake.release("orders"), dr.unfinished_runs(orders)) == (first.release["orders"], [])


def test_a_consumer_reads_the_members_as_released(lake):
    bundle = close()
    dr.run(bundle, sources=delivery(5, 7))
    mart = dr.Product("mart", bundle.members[0], transform="SELECT count(*) AS n FROM input")
    assert dr.check(mart).collect()["n"].to_pylist() == [2]


def test_products_with_releases_join_and_leave(lake):
    bundle = close(rules={})
    orders, lines = bundle.members
    alone = dr.run(orders, delivery(5)["orders"]).release
    joined = dr.run(bundle, sources={"lines": delivery(5)["lines"]}, members=["lines"])
    assert joined.release["orders"] == alone
    dr.run(dr.Bundle("close", [orders]), sources={"orders": delivery(6)["orders"]})
    assert list(lake.bundle("close")) == ["orders"]
    assert dr.run(lines.replace(rules={}), delivery(6)["lines"]).status == "published"
    lake.dissolve("close")
    assert dr.run(orders, delivery(7)["orders"]).status == "published"
    assert sums(lake.bundle("close", joined.release.id)) == (5, 5)


def test_a_product_is_in_one_bundle_at_a_time():
    bundle = close()
    dr.run(bundle, sources=delivery(5))
    with pytest.raises(dr.ConflictError, match="member of the bundle close"):
        dr.run(bundle.replace(id="other"), sources=delivery(6))
    assert dr.unfinished_runs(bundle.replace(id="other")) == []


def test_rollback_takes_all_members_and_ports_back(lake, duck):
    bundle = in_database(duck)
    first = dr.run(bundle, sources=delivery(5))
    dr.run(bundle, sources=delivery(6, 7))
    result = dr.rollback(bundle, first.release.id, **WHO)
    assert (sums(lake.bundle("close")), duck.rows(table="lines")) == ((5, 5), [(1, 5)])
    assert result.release.provenance["rollback"]["to"] == first.release.id


def test_rollback_of_a_month_is_checked_with_the_other_months(lake):
    bundle = close(partition_by=dr.Monthly("month", start="2026-01"))
    january, february = date(2026, 1, 1), date(2026, 2, 1)
    first = dr.run(bundle, sources=delivery(5, month=january), business_date="2026-01")
    dr.run(bundle, sources=delivery(6, 1, month=january), business_date="2026-01")
    dr.run(bundle, sources=delivery(10, first=3, month=february), business_date="2026-02")
    assert sums(dr.rollback(bundle, first.release, partitions="2026-01", **WHO).release) == (15, 15)
    # A line of February now belongs to an order that January did not have at first.
    dr.run(bundle, sources=delivery(7, 1, month=january), business_date="2026-01")
    late = table(order_id=[2], net=[10], month=[february])
    dr.run(bundle, sources={"lines": late}, members=["lines"], business_date="2026-02")
    assert dr.rollback(bundle, first.release, partitions="2026-01", stop_on_failure=False, **WHO).status == "blocked"


def test_clean_keeps_whole_releases_of_the_bundle(lake):
    bundle = close(rules={})
    for net in range(1, 5):
        dr.run(bundle, sources={"orders": table(id=[1], total=[min(net, 3)]), "lines": table(order_id=[1], net=[net])})
    dr.clean(bundle, keep=2, apply=True)
    assert [sums(release) for release in lake.bundle_releases("close")] == [(3, 3), (3, 4)]
    assert (len(lake.releases("orders")), lake.verify().ok) == (1, True)


def test_a_member_takes_changes(lake, sqlite):
    member = orders(outputs={"lake": lake, "warehouse": sqlite("orders")})
    control = dr.Product("control", outputs={"lake": lake, "warehouse": sqlite("control")})
    bundle = dr.Bundle("stock", [member, control], rules={"kg": "(SELECT sum(kg) FROM orders) = (FROM control)"})

    def send(total, *rows):
        return dr.run(bundle, sources={"orders": feed(*rows), "control": table(kg=[total])}, stop_on_failure=False)

    assert send(30, (1, 1, 10), (2, 1, 20)).status == "published"
    assert send(30, (1, 2)).status == "blocked"
    assert send(25, (1, 2), (3, 2, 5)).status == "published"
    assert send(25, (1, 2), (3, 2, 5)).status == "cached"
    assert held() == held(sqlite("orders")) == [(2, 1, 20), (3, 2, 5)]


def test_a_bundle_in_an_object_store(bucket, s3_server):
    lake = dr.Lake(f"{bucket}/lake", storage_options=s3_server)
    bundle, port = with_breakable_lines(lake)
    dr.run(bundle, sources=delivery(5))
    port.broken = True
    failed = dr.run(bundle, sources=delivery(6), stop_on_failure=False)
    assert sums(lake.bundle("close")) == (5, 5)
    port.broken = False
    assert sums(dr.retry_ports(bundle, failed.run_id).release) == (6, 6)


def test_the_same_rows_go_to_a_port_with_a_new_view_but_are_not_appended_again(sqlite):
    for view in ("SELECT * FROM input", "SELECT id FROM input", "SELECT id FROM input"):
        ports = {"log": sqlite("log", mode="append"), "partner": dr.Output("orders.csv", view=view)}
        result = dr.run(close(orders_to=ports), sources=delivery(5))
    assert (Path("orders.csv").read_text().split(), sqlite.rows(table="log")) == (["id", "1"], [(1, 5)])
    assert result.status == "cached"


def test_a_deleted_file_is_written_again_although_the_rows_are_the_same():
    bundle = close(orders_to={"partner": "orders.csv"})
    dr.run(bundle, sources=delivery(5))
    Path("orders.csv").unlink()
    again = dr.run(bundle, sources=delivery(5))
    assert by_member(again) == {"orders": "published", "lines": "cached"}
    assert Path("orders.csv").read_text().split() == ["id,total", "1,5"]


def test_an_unchanged_members_file_that_cannot_be_reached_holds_up_no_other_member():
    bundle = close(orders_to={"partner": "out/orders.csv"})
    dr.run(bundle, sources=delivery(5))
    Path("out").rename("away")
    Path("out").symlink_to("out")
    again = dr.run(bundle, sources={**delivery(5), "lines": table(order_id=[1, 1], net=[2, 3])})
    assert by_member(again) == {"orders": "cached", "lines": "published"}


@pytest.mark.parametrize(
    ("rule", "verdict"), [(ADDS_UP, "passed"), (dr.Rule(f"NOT {ADDS_UP}", action="warn"), "warning")]
)
def test_a_release_of_a_bundle_stores_the_verdict_of_its_run(rule, verdict):
    result = dr.run(close(rules={"more": rule}), sources=delivery(5))
    assert (result.validation, result.release.provenance["validation"]) == (verdict, verdict)


def test_a_member_that_a_database_lacks_cannot_be_left_out(sqlite):
    bundle = in_database(sqlite)
    dr.run(bundle, sources=delivery(5))
    sqlite.sql("CREATE TRIGGER no BEFORE INSERT ON lines BEGIN SELECT raise(ABORT, 'no'); END")
    dr.abandon(bundle, dr.run(bundle, sources=delivery(6), stop_on_failure=False))
    sqlite.sql("DROP TRIGGER no")
    split = table(order_id=[1, 1], net=[2, 4])
    with pytest.raises(dr.ConflictError, match="Deliver orders too"):
        dr.run(bundle, sources={"lines": split}, members=["lines"])
    dr.run(bundle, sources={**delivery(6), "lines": split})
    assert sqlite.rows(table="orders") == [(1, 6)]


def test_a_month_and_a_member_with_no_periods_are_rolled_back_apart(lake):
    bundle = close(partition_by=dr.Monthly("month", start="2026-01"))
    bundle = bundle.replace(members=[*bundle.members, dr.Product("shops", outputs=lake)])
    releases = []
    for total in (1, 2):
        sources = {**delivery(total, month=date(2026, 1, 1)), "shops": table(shop=range(total))}
        releases.append(dr.run(bundle, sources=sources, business_date="2026-01").release)
    month = dr.rollback(bundle, releases[0], partitions="2026-01", **WHO).release
    assert (sums(month), month["shops"].rows) == ((1, 1), 2)
    assert dr.rollback(bundle, releases[0], **WHO).release["shops"].rows == 1
