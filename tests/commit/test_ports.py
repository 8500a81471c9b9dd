import errno
import os
from datetime import UTC, date, datetime
from pathlib import Path

import pytest
from support import Breakable, Counted, Killed, Recorder, file, files_here, statuses, table

import dataraft_core as dr


class Dying(Recorder):
    def write(self, delivery, context):
        super().write(delivery, context)
        if len(self.written) == 1:
            raise Killed


def failed_run(product, *args, **options):
    with pytest.raises(dr.PublishError, match="retry") as caught:
        dr.run(product, *args, **options)
    return caught.value.result


def test_the_first_failure_stops_the_rest_and_a_retry_finishes_them():
    source, a, b, c = Counted(table(kg=[1])), Recorder(), Recorder(broken=True), Recorder()
    product = dr.Product("p", source, outputs={"a": a, "b": b, "c": c})
    first = failed_run(product, evidence="runs")
    assert (first.status, statuses(first)) == ("error", ["published", "failed", "pending"])
    assert [run["run_id"] for run in dr.unfinished_runs(product)] == [first.run_id]

    b.broken = False
    second = dr.retry_ports(product, first.run_id, evidence="runs")
    assert (second.run_id, statuses(second), second.collect()) == (first.run_id, ["published"] * 3, table(kg=[1]))
    assert second.ports["a"].committed_at == first.ports["a"].committed_at
    assert dr.retry_ports(product, second).status == dr.read_run("runs", first.run_id)["status"] == "published"
    assert ([len(port.written) for port in (a, b, c)], source.reads) == ([1, 1, 1], 1)
    assert not [name for name in files_here() if "unfinished/p" in name]


def test_a_retry_refuses_a_changed_contract_or_order_but_takes_a_repaired_address():
    file("blocked", "a file where a folder should be")
    ports = {"lake": "lake", "copy": "blocked/out.csv"}
    product = dr.Product("p", table(kg=[1]), contract=dr.Contract({"kg": "int64"}), outputs=ports)
    result = failed_run(product)
    for change in ({"contract": dr.Contract({"kg": "int32"})}, {"outputs": dict(reversed(ports.items()))}):
        with pytest.raises(dr.DefinitionError):
            dr.retry_ports(product.replace(**change), result)
    assert dr.retry_ports(product.replace(outputs=ports | {"copy": "out.csv"}), result).release == result.release
    assert Path("out.csv").read_text() == "kg\n1\n"


def test_retained_rows_that_were_tampered_with_are_never_published():
    port = Recorder(broken=True)
    product = dr.Product("p", table(kg=[1]), outputs=port)
    result, port.broken = failed_run(product), False
    next(Path(".dataraft/unfinished").rglob("*.parquet")).write_bytes(b"other")
    with pytest.raises(dr.PublishError, match="not what passed the gate"):
        dr.retry_ports(product, result)
    dr.abandon(product, result)
    assert (port.written, dr.unfinished_runs(product)) == ([], [])


@pytest.mark.parametrize(("outcome", "writes"), [("published", 1), ("failed", 2)])
def test_a_target_that_cannot_answer_is_unknown_until_someone_looks(outcome, writes):
    port = Dying()
    product = dr.Product("p", table(kg=[1]), outputs={"feed": port})
    with pytest.raises(Killed):
        dr.run(product)
    run_id = dr.unfinished_runs(product)[0]["run_id"]
    result = dr.retry_ports(product, run_id, stop_on_failure=False)
    assert (result.status, statuses(result), len(port.written)) == ("error", ["unknown"], 1)
    assert dr.retry_ports(product, run_id, assume={"feed": outcome}).status == "published"
    assert len(port.written) == writes


def test_a_fresh_run_that_would_append_twice_is_refused_and_names_the_retry():
    feed = Recorder()
    product = dr.Product("p", table(kg=[1]), outputs={"feed": feed, "down": Recorder(broken=True)})
    first = failed_run(product)
    with pytest.raises(dr.ConflictError, match=f"dataraft retry {first.run_id}"):
        dr.run(product)
    assert len(feed.written) == 1


def test_a_fresh_run_takes_over_a_delivery_that_was_never_appended():
    feed = Recorder(broken=True)
    product = dr.Product("p", table(kg=[1]), outputs={"file": "out.csv", "feed": feed})
    first, feed.broken = failed_run(product), False
    dr.run(product)
    assert (statuses(dr.retry_ports(product, first)), len(feed.written)) == (["published", "superseded"], 1)


@pytest.mark.parametrize("primary", ["lake", "first.parquet"])
def test_a_late_retry_never_replaces_later_data_but_appends_land(primary):
    copy, feed = Breakable(dr.Csv("out.csv")), Recorder()
    feed.capabilities = dr.Capabilities(write=True, appends=True)
    product = dr.Product("p", outputs={"primary": primary, "copy": copy, "feed": feed})
    old, copy.broken = failed_run(product, table(kg=[1])), False
    dr.run(product, table(kg=[2]))
    retried = dr.retry_ports(product, old)
    assert (retried.status, statuses(retried)) == ("published", ["published", "superseded", "published"])
    order = [1, 2] if primary == "lake" else [2, 1]
    assert (Path("out.csv").read_text(), feed.written) == ("kg\n2\n", [table(kg=[kg]) for kg in order])


def test_a_late_retry_of_the_primary_does_not_undo_a_correction(lake):
    port = Breakable(lake)
    product = dr.Product("p", outputs=port)
    old, port.broken = failed_run(product, table(kg=[1])), False
    dr.run(product, table(kg=[2]))
    assert (statuses(dr.retry_ports(product, old)), lake.release("p").collect()) == (["superseded"], table(kg=[2]))


def test_a_late_retry_still_writes_the_partitions_that_nothing_overtook(lake):
    mirror = Breakable(dr.Lake("mirror"))
    product = dr.Product("p", partition_by="week", outputs={"lake": lake, "mirror": mirror})
    old, mirror.broken = failed_run(product, table(week=[1, 2], kg=[5, 6])), False
    dr.run(product, table(week=[1], kg=[7]))
    dr.retry_ports(product, old)
    assert mirror.release("p").collect() == lake.release("p").collect() == table(week=[1, 2], kg=[7, 6])


def test_a_later_date_does_not_supersede_another_dates_file():
    copy = Breakable(dr.Csv("out/{business_date}.csv"))
    product = dr.Product("p", table(kg=[1]), outputs={"lake": "lake", "copy": copy})
    old, copy.broken = failed_run(product, business_date="2026-05-01"), False
    dr.run(product, business_date="2026-05-02")
    assert statuses(dr.retry_ports(product, old)) == ["published", "published"]


def test_a_transactional_target_gets_only_checked_rows_and_must_come_first():
    class Owner:
        seen = None

        def execute(self, prepare, context):
            self.seen = prepare().collect()

    owner = Owner()
    product = dr.Product("p", rules={"r": "kg > 0"}, outputs={"owner": owner, "copy": "out.csv"})
    assert (dr.run(product, table(kg=[-1]), stop_on_failure=False).status, owner.seen) == ("blocked", None)
    assert (dr.run(product, table(kg=[1])).status, owner.seen) == ("published", table(kg=[1]))
    with pytest.raises(dr.DefinitionError, match="first port"):
        product.replace(outputs={"copy": "out.csv", "owner": owner})


@pytest.mark.parametrize("primary", ["lake", "out/{business_date}.csv"])
def test_a_dates_standing_is_that_of_its_first_publication(primary, monkeypatch):
    def at(day, hour, minute=0):
        monkeypatch.setattr(
            "dataraft_core.definition.sla.now", lambda: datetime(2026, 5, day, hour, minute, tzinfo=UTC)
        )

    port = dr.Output(primary, sla=dr.SLA("08:00"))
    product = dr.Product(
        "p", lambda business_date: table(day=[business_date]), partition_by=dr.Daily("day"), outputs=port
    )
    at(3, 7)
    assert dr.run(product, business_date="2026-05-03").ports["primary"].sla.status == "met"
    at(4, 7, 50)
    assert dr.run(product, business_date="2026-05-03").ports["primary"].sla.status == "met"
    at(4, 8)
    assert dr.sla_status(product, date(2026, 5, 4))["primary"].status == "missing"
    at(4, 9)
    assert dr.run(product, business_date="2026-05-04").ports["primary"].sla.status == "late"


def test_a_full_disk_at_any_write_gives_a_clear_error_and_leaves_the_last_release_whole(lake, monkeypatch):
    product, real_sync = dr.Product("p", outputs=lake), os.fsync
    for room in range(100):
        before, left = dr.run(product, table(kg=[room])).release, iter(range(room))

        def sync(descriptor, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "full")
            real_sync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", sync)
            result = dr.run(product, table(kg=[-room - 1] * 2), stop_on_failure=False)
        assert lake.release("p").collect() in (before.collect(), table(kg=[-room - 1] * 2))
        if result.ok:
            break
        assert "No space left on device" in str(result.failure)
    assert (result.ok, room > 3, lake.verify().ok) == (True, True, True)


def test_a_run_whose_end_could_not_be_recorded_is_finished_by_a_retry(monkeypatch):
    product = dr.Product("p", table(x=[1]), outputs=(target := Recorder()))
    with monkeypatch.context() as patch:
        patch.setattr("dataraft_core.commit.journal.Journal.close", lambda journal: None)
        run_id = dr.run(product).run_id
    assert statuses(dr.retry_ports(product, run_id)) == ["published"]
    assert (len(target.written), dr.unfinished_runs(product)) == (1, [])


def test_a_retry_does_not_publish_to_a_port_that_the_run_bypassed(lake):
    product = dr.Product("p", table(kg=[1]), outputs=lake)
    Path("trial").touch()
    failed = dr.run(product, lake="trial", stop_on_failure=False)
    Path("trial").unlink()
    with pytest.raises(dr.DefinitionError, match="instead of the ports"):
        dr.retry_ports(product, failed.run_id)
    assert dr.retry_ports(product, failed).release == dr.Lake("trial").release("p")
    assert lake.releases("p") == []


def test_no_retry_is_advised_where_none_could_succeed(lake):
    dr.run(dr.Product("p", table(kg=[1]), contract=dr.Contract({"kg": "int64"}), outputs=lake))
    with pytest.raises(dr.LakeError, match="cannot go on without one") as caught:
        dr.run(dr.Product("p", table(kg=[1]), outputs=lake))
    assert "retry" not in str(caught.value)


def test_a_finished_run_stays_published_once_its_release_is_cleaned(lake):
    product = dr.Product("p", table(kg=[1]), outputs=lake)
    first, _ = dr.run(product), dr.run(product)
    lake.clean(keep=1, apply=True)
    assert dr.retry_ports(product, first.run_id).status == "published"


def test_a_rollback_that_stops_names_the_dates_that_it_did_not_begin(lake):
    copy = Breakable(dr.Lake("copy"), broken=False)
    product = dr.Product(
        "p",
        lambda business_date: table(day=[business_date]),
        partition_by=dr.Daily("day"),
        outputs={"lake": lake, "copy": copy},
    )
    days = ["2026-05-04", "2026-05-05"]
    release, copy.broken = [dr.run(product, business_date=day) for day in days][-1].release, True
    with pytest.raises(dr.PublishError, match="p for 2026-05-05 were not begun"):
        dr.rollback(product, release, partitions=days, by="team:ops", reason="A test")


def test_a_path_that_a_target_made_from_a_cell_is_not_repeated(lake):
    class ByName:
        def write(self, delivery, context):
            Path("absent", delivery.collect()["name"][0].as_py()).touch()

    result = failed_run(dr.Product("p", table(name=["MARKER"]), outputs={"lake": lake, "files": ByName()}))
    assert "MARKER" not in str(dr.inspect(result))
    assert "MARKER" not in next(Path("lake").rglob("files.json")).read_text()
