"""Ports follow their lake: what heals by itself, what waits for a request, and what is an error."""

import shutil
from datetime import date
from pathlib import Path

import pytest
from bundle_support import close, delivery
from change_support import held, orders, send
from dagster_support import Location
from deltalake import DeltaTable
from support import Breakable, Killed, Mortal, Recorder, slow, statuses, table

import dataraft_core as dr
from dataraft_core.definition.slice import WHOLE, Slice, SliceSet

CONTRACT = dr.Contract({"day": "date", "id": "int64"}, key="id")


def daily(**ports):
    def source(business_date):
        return table(day=[business_date], id=[business_date.day])

    period = dr.Daily("day", start="2026-05-01")
    return dr.Product("p", source, contract=CONTRACT, partition_by=period, outputs={"lake": "lake", **ports})


def run(product, *days, **options):
    return [dr.run(product, business_date=date(2026, 5, day), **options) for day in days][-1]


def ids(db):
    return [id for (id,) in db.rows("id")]


def dump(db):
    """Returns a function that puts the table and DataRaft's record of it back as they now are."""
    db.sql("CREATE TABLE t_dump AS SELECT * FROM t", "CREATE TABLE runs_dump AS SELECT * FROM _dataraft_runs")
    pairs = (("t", "t_dump"), ("_dataraft_runs", "runs_dump"))
    return lambda: db.sql(
        *(each for t, d in pairs for each in (f"DELETE FROM {t}", f"INSERT INTO {t} SELECT * FROM {d}"))
    )


@pytest.mark.parametrize("mode", ["replace", "append", "upsert"])
def test_a_database_that_was_restored_is_listed_and_then_healed_by_the_next_run(db, mode):
    product = daily(db=db(mode=mode))
    run(product, 1)
    restore = dump(db)
    lost = run(product, 2)
    restore()
    assert [(each["run_id"], each["ports"]["db"]) for each in dr.unfinished_runs(product)] == [(lost.run_id, "pending")]
    run(product, 3)
    assert (ids(db), dr.unfinished_runs(product)) == ([1, 2, 3], [])


@pytest.mark.parametrize("dlt_port", [slow("duckdb"), slow("mariadb")], indirect=True)
def test_a_warehouse_that_was_down_is_healed_through_dlt(dlt_port):
    port = Breakable(dlt_port())
    product = daily(warehouse=port)
    run(product, 1, 2, stop_on_failure=False)
    port.broken = False
    run(product, 3)
    assert sorted(dr.check(dr.Product("p", port.target)).collect()["id"].to_pylist()) == [1, 2, 3]
    dr.sync(product, port="warehouse", reset=True)
    assert sorted(dr.check(dr.Product("p", port.target)).collect()["id"].to_pylist()) == [1, 2, 3]


def test_a_lost_database_gets_the_current_rows_even_of_cleaned_releases(sqlite, lake):
    product = daily(db=sqlite())
    run(product, 1, 2, 1, 3)
    lake.clean(keep=1, apply=True)
    Path("store.db").unlink()
    [result] = dr.sync(product)
    assert (result.status, ids(sqlite), dr.sync(product)) == ("published", [1, 2, 3], [])


def test_with_nothing_to_do_sync_writes_nothing(sqlite):
    def written():
        return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}

    product = daily(db=sqlite(), file="out/{business_date}.csv")
    run(product, 1, 2)
    before = written()
    assert (dr.sync([product, dr.Product("q", outputs="q.csv")]), written()) == ([], before)


def test_nothing_is_sent_that_nobody_wanted_sent(sqlite):
    late, feed = Breakable(sqlite()), sqlite("feed", mode="append")
    run(daily(), 1)
    product = daily(file="out/{business_date}.csv", feed=feed, db=late)
    dr.abandon(product, run(product, 2, stop_on_failure=False))
    late.broken = False
    assert Location([product]).run(day="2026-05-03", config={"p": {"hold_back": ["db"]}}).success
    Path("out/2026-05-02.csv").unlink()
    sqlite.sql("DROP TABLE feed")
    run(product, 4)
    dr.sync(product)
    assert (ids(sqlite), sqlite.rows("id", "feed")) == ([4], [(4,)])
    assert sorted(path.stem[-1] for path in Path("out").iterdir()) == ["3", "4"]

    for day in ("2026-05-01", "2026-05-02", "2026-05-03"):
        dr.sync(product, port="db", business_date=day)
    assert (ids(sqlite), dr.unfinished_runs(product)) == ([1, 2, 3, 4], [])
    sqlite.sql("DROP TABLE t")
    dr.sync(product)
    assert ids(sqlite) == [1, 2, 3, 4]


def test_a_port_that_takes_deliveries_in_order_waits_for_one_that_is_held_back(sqlite):
    product = daily(db=sqlite(mode="upsert"))
    location = Location([product])
    assert location.run(day="2026-05-01", config={"p": {"hold_back": ["db"]}}).success
    waiting = run(product, 2, stop_on_failure=False)
    assert (statuses(waiting), "held back" in str(waiting.failure)) == (["published", "pending"], True)
    assert location.run("p_db", day="2026-05-01").success
    assert dr.retry_ports(product, waiting).ok
    assert ids(sqlite) == [1, 2]


@pytest.mark.parametrize("mode", ["replace", "append", "upsert"])
def test_a_port_that_is_ahead_of_its_lake_is_an_error_until_it_is_reset(db, mode):
    product = daily(db=db(mode=mode))
    run(product, 1)
    shutil.copytree("lake", "backup")
    run(product, 2)
    shutil.rmtree("lake")
    Path("backup").rename("lake")
    with pytest.raises(dr.PublishError, match=r"(?s)a release that the lake lacks.*sync p --port db --reset"):
        run(product, 3)
    assert ids(db) == [1, 2]
    dr.sync(product, port="db", reset=True)
    run(product, 4)
    assert (ids(db), dr.unfinished_runs(product)) == ([1, 3, 4], [])


def test_an_upsert_whose_deliveries_were_cleaned_is_an_error_until_it_is_reset(sqlite, lake):
    product = dr.Product("p", contract=CONTRACT, outputs={"lake": lake, "db": sqlite(mode="upsert")})
    for id in (1, 2):
        dr.run(product, table(day=["2026-05-01"], id=[id]))
    lake.clean(keep=1, apply=True)
    Path("store.db").unlink()
    with pytest.raises(dr.PublishError, match=r"(?s)cleaned away.*--reset"):
        dr.sync(product)
    dr.sync(product, port="db", reset=True)
    assert (ids(sqlite), dr.sync(product)) == ([2], [])


def test_a_reset_writes_each_dated_file_and_is_refused_where_rows_cannot_be_taken_back():
    run(daily(), 1, 2)
    product = daily(file="out/{business_date}.csv", feed=Recorder())
    dr.sync(product, port="file", reset=True)
    assert [path.read_text().split()[1] for path in sorted(Path("out").iterdir())] == ["2026-05-01,1", "2026-05-02,2"]
    with pytest.raises(dr.DefinitionError, match="cannot give up its rows"):
        dr.sync(product, port="feed", reset=True)


@pytest.mark.parametrize("fate", [Killed(), None])
def test_the_same_delivery_again_finishes_its_release_and_commits_nothing(sqlite, fate):
    last = Mortal(dr.Csv("out/{business_date}.csv"), broken=fate is None)
    product, last.then = daily(feed=sqlite(mode="append"), file=last), fate
    with pytest.raises((Killed, dr.PublishError)):
        run(product, 1)
    last.broken = False
    again = run(product, 1)
    assert (statuses(again), ids(sqlite)) == (["published"] * 3, [1])
    assert DeltaTable(again.release.uri).version() == again.release.version == 1
    assert dr.retry_ports(product, again.run_id).release == again.release
    assert dr.unfinished_runs(product) == []


def test_the_same_input_with_other_rows_is_not_appended_beside_an_unfinished_run(lake):
    feed, numbers = Recorder(), iter(range(9))
    ports = {"lake": lake, "feed": feed, "down": Recorder(broken=True)}
    product = dr.Product("p", table(kg=[1]), transform=lambda rows: table(kg=[next(numbers)]), outputs=ports)
    first = dr.run(product, stop_on_failure=False)
    with pytest.raises(dr.ConflictError, match=f"dataraft retry {first.run_id}"):
        dr.run(product)
    assert (len(feed.written), len(dr.unfinished_runs(product))) == (1, 1)


@pytest.mark.parametrize(("outcome", "writes"), [("published", 1), ("failed", 2)])
def test_an_intent_is_no_delivery(outcome, writes):
    feed = Mortal(Recorder(), broken=False)
    product, feed.then = daily(feed=feed), Killed()
    with pytest.raises(Killed):
        run(product, 1)
    [cut_off] = dr.unfinished_runs(product)
    assert cut_off["ports"]["feed"] == "unknown"
    assert statuses(run(product, 2, stop_on_failure=False)) == ["published", "pending"]
    dr.retry_ports(product, cut_off["run_id"], assume={"feed": outcome})
    dr.sync(product)
    assert [rows["id"][0].as_py() for rows in feed.written] == [1] * writes + [2]


def test_rows_that_were_altered_in_the_lake_reach_no_port():
    port = Breakable(dr.Csv("out/{business_date}.csv"))
    failed, port.broken = run(daily(file=port), 1, stop_on_failure=False), False
    other = dr.run(daily(), business_date="2026-05-02", lake="other").release
    shutil.copy(Path(other.uri, other.files()[0]), Path(failed.release.uri, failed.release.files()[0]))
    with pytest.raises(dr.PublishError, match="not what passed the gate"):
        dr.retry_ports(daily(file=port), failed.run_id)
    assert not Path("out").exists()


@pytest.mark.parametrize("kind", ["database", "lake"])
def test_a_key_can_move_to_another_day_while_a_port_is_down(sqlite, kind):
    port = Breakable(sqlite() if kind == "database" else dr.Lake("mirror"), broken=False)
    product = daily(copy=port)
    run(product, 1)
    port.broken = True
    for day, id in ((1, 5), (2, 1), (1, 6)):
        dr.run(
            product, table(day=[date(2026, 5, day)], id=[id]), business_date=date(2026, 5, day), stop_on_failure=False
        )
    port.broken = False
    dr.sync(product)
    assert sorted(dr.check(dr.Product("p", port.target)).collect()["id"].to_pylist()) == [1, 6]


def test_the_usual_run_keeps_no_journal_and_no_copy_of_its_rows(sqlite):
    run(daily(db=sqlite()), 1)
    kept = {str(path.relative_to("lake/products/p/_dataraft")) for path in Path("lake").rglob("_dataraft/**/*.json")}
    assert kept == {"latest.json", "ports/db.json", "ledger/port-db/first/2026-05-01.json"}


def test_a_run_with_no_changes_that_fails_at_a_dated_file_can_be_retried_after_a_cleaning(lake):
    port = Breakable(dr.Csv("orders_{business_date}.csv"), broken=False)
    product = orders(outputs={"lake": lake, "copy": port})
    send(product, (1, 1, 1), business_date="2026-05-04")
    port.broken = True
    quiet, port.broken = send(product, business_date="2026-05-05"), False
    dr.run(product, table(id=[2], at=[2], kg=[2], op=["U"]), business_date="2026-05-06", lake=lake)
    lake.clean(keep=1, apply=True)
    assert dr.retry_ports(product, quiet.run_id).ok
    assert (held("orders_2026-05-05.csv"), dr.unfinished_runs(product)) == ([(1, 1, 1)], [])


def test_a_bundle_leaves_no_orphan_in_a_database_that_lacks_an_abandoned_run(sqlite):
    port = Breakable(sqlite("orders"))
    bundle = close(orders_to={"db": port}, lines_to={"db": sqlite("lines")}, rules={}, partition_by=dr.Monthly("month"))
    january = {"sources": delivery(5, month=date(2026, 1, 1)), "business_date": "2026-01"}
    dr.abandon(bundle, dr.run(bundle, **january, stop_on_failure=False))
    port.broken = False
    dr.run(bundle, sources=delivery(7, first=2, month=date(2026, 2, 1)), business_date="2026-02")
    march = delivery(9, first=3, month=date(2026, 3, 1)) | {"lines": delivery(9, month=date(2026, 3, 1))["lines"]}
    with pytest.raises(dr.PublishError, match="without their parent"):
        dr.run(bundle, sources=march, business_date="2026-03")
    assert sqlite.rows("order_id", "lines") == [(2,)]
    dr.run(bundle, **january)
    assert (sqlite.rows("id", "orders"), dr.unfinished_runs(bundle)) == ([(1,), (2,), (3,)], [])


def test_a_bundle_replaces_two_tables_with_a_foreign_key(postgres):
    postgres.sql(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, total BIGINT)",
        "CREATE TABLE lines (order_id BIGINT REFERENCES orders, net BIGINT)",
    )
    bundle = close(orders_to={"db": postgres("orders", adopt=True)}, lines_to={"db": postgres("lines", adopt=True)})
    for first in (1, 2):
        dr.run(bundle, sources=delivery(5, first=first))
    dr.run(bundle, sources={"orders": table(id=[2, 3], total=[4, 1])}, members=["orders"])
    assert (postgres.rows(table="orders"), postgres.rows(table="lines")) == ([(2, 4), (3, 1)], [(2, 5)])


def test_a_partition_is_replaced_under_a_foreign_key_and_takes_no_key_of_another(postgres):
    postgres.sql("CREATE TABLE t (day DATE, id BIGINT PRIMARY KEY)", "CREATE TABLE notes (id BIGINT REFERENCES t)")
    product = daily().replace(outputs=postgres(adopt=True))
    run(product, 1, 2)
    postgres.sql("INSERT INTO notes VALUES (1)")

    def send_first_day(*ids):
        rows = table(day=[date(2026, 5, 1)] * len(ids), id=ids)
        return dr.run(product, rows, business_date="2026-05-01", stop_on_failure=False)

    assert (send_first_day(1, 5).ok, send_first_day(1, 6).ok, send_first_day(1, 2).status) == (True, True, "blocked")
    assert "a foreign key forbids" in str(send_first_day(6).failure)
    assert ids(postgres) == [1, 2, 6]


@pytest.mark.parametrize("changes", [None, dr.Changes("at")], ids=["upsert", "changes"])
def test_two_rows_can_swap_a_unique_value_in_an_adopted_table(db, changes):
    db.sql('CREATE TABLE t (id BIGINT PRIMARY KEY, "at" BIGINT, seat BIGINT NOT NULL UNIQUE, note TEXT)')
    contract = dr.Contract({"id": "int64", "at": "int64", "seat": "int64"}, key="id")
    ports = {"lake": "lake", "db": db(mode="upsert", adopt=True)}
    product = dr.Product("p", contract=contract, changes=changes, outputs=ports)
    dr.run(product, table(id=[1, 2, 3], at=[1] * 3, seat=[10, 20, 30]))
    db.sql("UPDATE t SET note = 'theirs' WHERE id = 1")
    dr.run(product, table(id=[1, 2], at=[2] * 2, seat=[20, 10]))
    assert db.rows("id, seat, note") == [(1, 20, "theirs"), (2, 10, None), (3, 30, None)]


def test_a_release_records_the_slices_that_it_was_made_from(lake):
    days = daily()
    run(days, 1, 2)
    again = dr.Product("again", days, partition_by=dr.Daily("day"), outputs=lake)
    for upstream in (True, False):
        made = run(again, 2, upstream=upstream).release.record
        assert (made.slices, made.input_slices) == ((Slice(date(2026, 5, 2)),), {"input": (Slice(date(2026, 5, 2)),)})
    whole = dr.run(dr.Product("whole", days, outputs=lake), upstream=False, business_date="2026-05-02")
    assert whole.release.record.input_slices == {"input": (WHOLE,)}


def test_slices_cover_and_overlap_as_their_rows_do():
    cells = [(date(2026, 5, day), value) for day in (1, 2, 3) for value in "abc"]
    slices = [Slice(day, value) for day in (None, cells[0][0], cells[3][0]) for value in (None, "a", "b")]

    def rows(part):
        return {(day, value) for day, value in cells if part.period in (None, day) and part.value in (None, value)}

    for first in slices:
        assert Slice.of(first.describe()) == first
        for second in slices:
            assert SliceSet([first]).covers(second) == (rows(first) >= rows(second))
            assert SliceSet([first]).overlaps(second) == bool(rows(first) & rows(second))


@pytest.mark.parametrize("form", ["product", "bundle"])
def test_a_run_waits_behind_one_that_its_lake_still_refuses(lake, form):
    class Picky(Breakable):
        def write(self, delivery, context):
            self.broken = refusing and delivery.rows == 1
            return super().write(delivery, context)

    feed, refusing = Recorder(), True
    product = dr.Product("p", outputs={"lake": Picky(lake), "feed": feed})
    subject = dr.Bundle("one", [product]) if form == "bundle" else product
    given = {"sources": {"p": table(kg=[1])}} if form == "bundle" else {"data": table(kg=[1])}
    first = dr.run(subject, **given, stop_on_failure=False)
    given = {"sources": {"p": table(kg=[2, 3])}} if form == "bundle" else {"data": table(kg=[2, 3])}
    second = dr.run(subject, **given, stop_on_failure=False)
    assert f"waits for the earlier run {first.run_id}" in str(second.failure)
    refusing = False
    dr.retry_ports(subject, second.run_id)
    assert (feed.written, dr.unfinished_runs(subject)) == ([table(kg=[1]), table(kg=[2, 3])], [])
