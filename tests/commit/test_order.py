"""Deliveries reach each port in the order of the first, whatever the clock and the working directory say."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from s3 import refusal
from support import Breakable, Recorder, file, statuses, table

import dataraft_core as dr

CONTRACT = dr.Contract({"id": "int64", "kg": "int64"}, key="id")


def failed(product, data=None, **options):
    result = dr.run(product, data, stop_on_failure=False, **options)
    assert result.status == "error"
    return result


def weights(port):
    rows = dr.check(dr.Product("p", getattr(port, "target", port))).collect()
    return dict(zip(rows["id"].to_pylist(), rows["kg"].to_pylist(), strict=True))


def upsert(path="merged.db"):
    return Breakable(dr.Database(f"sqlite:///{path}", table="p", mode="upsert"), broken=False)


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Go to a working directory, which has a workdir of its own."""

    def enter(name):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)

    return enter


@pytest.mark.parametrize("first", [{}, {"lake": "lake"}, {"file": "first.csv"}], ids=["alone", "lake", "file"])
def test_a_run_first_finishes_the_earlier_upserts(first):
    port = upsert()
    product = dr.Product("p", contract=CONTRACT, outputs=first | {"merged": port})
    dr.run(product, table(id=[1, 2], kg=[0, 0]))
    port.broken = True
    earlier, port.broken = failed(product, table(id=[1], kg=[1]), evidence="runs"), False
    dr.run(product, table(id=[2], kg=[2]), evidence="runs")
    assert weights(port) == {1: 1, 2: 2}
    assert dr.unfinished_runs(product) == []
    assert dr.read_run("runs", earlier.run_id)["status"] == "published"
    assert dr.retry_ports(product, earlier).ok


def test_the_retry_of_one_date_does_not_overwrite_the_next_dates_upsert():
    port = upsert()
    contract = dr.Contract({"day": "date", "id": "int64", "kg": "int64"}, key="id")
    outputs = {"files": "out/{business_date}.csv", "merged": port}
    product = dr.Product("p", contract=contract, partition_by=dr.Daily("day"), outputs=outputs)
    port.broken = True
    second, port.broken = failed(product, table(day=["2026-01-02"], id=[1], kg=[2]), business_date="2026-01-02"), False
    dr.run(product, table(day=["2026-01-03"], id=[1], kg=[3]), business_date="2026-01-03")
    dr.retry_ports(product, second)
    assert weights(port) == {1: 3}


def test_a_port_that_waits_stays_pending_and_names_the_earlier_runs(lake):
    feed = Recorder(broken=True)
    product = dr.Product("p", outputs={"lake": lake, "feed": feed})
    first, second, third = (failed(product, table(kg=[kg])) for kg in (1, 2, 3))
    assert statuses(third) == ["published", "pending"]
    assert f"{first.run_id}, {second.run_id}" in third.ports["feed"].message
    assert first.run_id in str(third.failure)

    feed.broken = False
    dr.abandon(product, second)
    assert dr.retry_ports(product, third).ok
    assert feed.written == [table(kg=[1]), table(kg=[3])]


def test_a_run_with_other_settings_does_not_finish_one_that_went_elsewhere():
    test_feed, real_feed = Recorder(broken=True), Recorder()
    failed(dr.Product("p", outputs={"file": "test.csv", "feed": test_feed}), table(kg=[1]))
    dr.run(dr.Product("p", outputs={"file": "real.csv", "feed": real_feed}), table(kg=[2]))
    assert real_feed.written == [table(kg=[2])]


def test_racing_runs_reach_a_strict_port_in_the_order_of_the_lake(lake):
    feed = Recorder()
    product = dr.Product("p", outputs={"lake": lake, "feed": feed})
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda kg: dr.run(product, table(kg=[kg])), range(18)))
    assert feed.written == [release.collect() for release in lake.releases("p")]
    assert len(feed.written) == 18


@pytest.mark.parametrize("first", ["lake", "first.csv"])
def test_a_clock_that_steps_back_changes_no_order(first, monkeypatch):
    def set_clock(minute):
        moment = datetime(2026, 5, 4, 12, minute, tzinfo=UTC)
        monkeypatch.setattr("dataraft_core.definition.sla.now", lambda: moment)
        monkeypatch.setattr(time, "time_ns", lambda: int(moment.timestamp() * 1e9))

    copy = Breakable(dr.Csv("out.csv"))
    product = dr.Product("p", outputs={"first": first, "copy": copy})
    set_clock(10)
    older = failed(product, table(kg=[1]))
    set_clock(8)
    newer, copy.broken = failed(product, table(kg=[2])), False
    assert statuses(dr.retry_ports(product, newer)) == ["published", "published"]
    assert statuses(dr.retry_ports(product, older)) == ["published", "superseded"]


@pytest.mark.parametrize("failing", ["table", "copy"])
def test_a_database_orders_the_runs_of_two_folders(failing, db, enter, tmp_path):
    ports = {
        "table": Breakable(dr.Database(db.url, table="p"), False),
        "copy": Breakable(dr.Lake(tmp_path / "l"), False),
    }
    product = dr.Product("p", contract=CONTRACT, partition_by="id", outputs=ports)
    enter("a")
    ports[failing].broken = True
    older, ports[failing].broken = failed(product, table(id=[1, 2], kg=[1, 1])), False
    enter("b")
    dr.run(product, table(id=[1], kg=[2]))
    enter("a")
    assert dr.retry_ports(product, older.run_id).ok
    for port in ports.values():
        assert weights(port) == {1: 2, 2: 1}


def test_a_strict_port_waits_for_a_run_whose_journal_is_in_another_folder(db, enter):
    feed = Recorder(broken=True)
    product = dr.Product("p", outputs={"table": dr.Database(db.url, table="p"), "feed": feed})
    enter("a")
    older, feed.broken = failed(product, table(kg=[1])), False
    enter("b")
    newer = failed(product, table(kg=[2]))
    assert older.run_id in newer.ports["feed"].message
    enter("a")
    dr.retry_ports(product, older.run_id)
    enter("b")
    dr.retry_ports(product, newer.run_id)
    assert feed.written == [table(kg=[1]), table(kg=[2])]


def test_a_retry_stops_if_another_folder_has_replaced_the_file_that_is_its_first_port(enter, tmp_path):
    copy = Breakable(dr.Csv(tmp_path / "copy.csv"))
    product = dr.Product("p", outputs={"first": tmp_path / "first.csv", "copy": copy})
    enter("a")
    older, copy.broken = failed(product, table(kg=[1])), False
    enter("b")
    dr.run(product, table(kg=[22]))
    enter("a")
    with pytest.raises(dr.ConflictError, match="could undo a newer delivery"):
        dr.retry_ports(product, older)
    assert (tmp_path / "copy.csv").read_text() == "kg\n22\n"


@pytest.mark.parametrize("failing", ["lake", "log"])
def test_the_lake_alone_is_enough_to_finish_a_run(failing, lake):
    log = dr.Database("sqlite:///log.db", table="p", mode="append")
    ports = {"lake": Breakable(lake, False), "log": Breakable(log, False)}
    product = dr.Product("p", outputs=ports)
    ports[failing].broken = True
    run_id, ports[failing].broken = failed(product, table(id=[1], kg=[1])).run_id, False
    shutil.rmtree(".dataraft", ignore_errors=True)
    assert [run["run_id"] for run in dr.unfinished_runs(product)] == [run_id]
    assert statuses(dr.retry_ports(product, run_id)) == ["published", "published"]
    assert weights(log) == {1: 1}
    assert list(Path("lake/products/p/_dataraft").rglob("*.parquet")) == []


def test_a_run_whose_lake_is_down_waits_in_the_workdir_and_keeps_its_place():
    feed = Recorder()
    product = dr.Product("p", outputs={"lake": "lake", "feed": feed})
    file("lake", "a file where the lake should be")
    first, second = (failed(product, table(kg=[kg])) for kg in (1, 2))
    assert statuses(first) == ["failed", "pending"]
    assert statuses(dr.retry_ports(product, first, stop_on_failure=False)) == ["failed", "pending"]
    Path("lake").unlink()
    assert statuses(dr.retry_ports(product, second.run_id)) == ["published", "published"]
    assert feed.written == [table(kg=[1]), table(kg=[2])]
    assert dr.Lake("lake").release("p").collect() == table(kg=[2])
    assert dr.unfinished_runs(product) == []


def test_a_run_that_never_reached_its_lake_does_not_undo_what_came_from_elsewhere(enter, tmp_path):
    product = dr.Product("p", outputs=tmp_path / "lake")
    enter("a")
    file(tmp_path / "lake", "a file where the lake should be")
    older = failed(product, table(kg=[1]))
    (tmp_path / "lake").unlink()
    enter("b")
    dr.run(product, table(kg=[2]))
    enter("a")
    with pytest.raises(dr.ConflictError, match="could undo a newer delivery"):
        dr.retry_ports(product, older.run_id)
    assert dr.Lake(tmp_path / "lake").release("p").collect() == table(kg=[2])


def test_a_run_that_could_not_be_closed_is_closed_by_the_next(lake, monkeypatch):
    def refuse(self, context):
        raise OSError

    product = dr.Product("p", outputs=lake)
    with monkeypatch.context() as patch:
        patch.setattr(dr.Lake, "settle", refuse)
        first = dr.run(product, table(kg=[1]))
    dr.run(product, table(kg=[2]))
    assert dr.unfinished_runs(product) == []
    assert lake.clean(keep=1).releases == [f"p/{first.release.id}"]


def test_a_later_run_does_not_carry_such_a_run_past_the_lake(enter, tmp_path):
    port = upsert(tmp_path / "merged.db")
    product = dr.Product("p", contract=CONTRACT, outputs={"lake": tmp_path / "lake", "merged": port})
    enter("a")
    file(tmp_path / "lake", "a file where the lake should be")
    wrong = failed(product, table(id=[1], kg=[1]))
    (tmp_path / "lake").unlink()
    enter("b")
    dr.run(product, table(id=[1], kg=[2]))
    enter("a")
    dr.run(product, table(id=[2], kg=[3]))
    assert [run["run_id"] for run in dr.unfinished_runs(product)] == [wrong.run_id]
    assert weights(port) == {1: 2, 2: 3}


def test_a_run_stays_in_sight_when_its_lake_becomes_a_later_port(lake):
    ports = {"lake": lake, "feed": Recorder(broken=True)}
    run_id = failed(dr.Product("p", outputs=ports), table(kg=[1])).run_id
    reordered = dr.Product("p", outputs=dict(reversed(ports.items())))
    assert [run["run_id"] for run in dr.unfinished_runs(reordered)] == [run_id]
    with pytest.raises(dr.DefinitionError, match="in that order"):
        dr.retry_ports(reordered, run_id)
    ports["feed"].broken = False
    with pytest.raises(dr.ConflictError, match=f"{run_id} is unfinished, and had lake as its first port"):
        dr.run(reordered, table(kg=[2]))
    dr.abandon(reordered, run_id)
    assert dr.unfinished_runs(reordered) == []
    assert dr.run(reordered, table(kg=[2])).status == "published"


def test_a_run_that_waits_for_its_lake_is_listed_while_that_is_down(bucket, s3):
    product = dr.Product("p", outputs=dr.Lake(f"{bucket}/lake", storage_options=s3.options))
    with s3.failing(lambda request: refusal(403, "AccessDenied")):
        run_id = failed(product, table(kg=[1])).run_id
        with pytest.warns(UserWarning, match="Only the runs that wait"):
            assert [run["run_id"] for run in dr.unfinished_runs(product)] == [run_id]
    assert dr.retry_ports(product, run_id).ok


def test_a_table_that_was_renamed_with_its_product_takes_corrections():
    product = dr.Product("old", contract=CONTRACT, outputs={"lake": "lake", "file": "out.csv"})
    for kg in (1, 2, 3):
        dr.run(product, table(id=[1], kg=[kg]))
    Path("lake/products/old").rename("lake/products/new")
    assert statuses(dr.run(product.replace(id="new"), table(id=[1], kg=[4]))) == ["published", "published"]
    assert weights(dr.Csv("out.csv")) == weights(dr.Lake("lake").release("new")) == {1: 4}
