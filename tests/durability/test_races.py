import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from durability import children
from durability.children import held, in_children
from support import statuses, table

import dataraft_core as dr
from dataraft_core.commit.journals import Journals
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import LockedError, locked
from dataraft_core.storage.workdir import Workdir

pytestmark = pytest.mark.slow

CONTRACT = dr.Contract({"week": "int64", "id": "int64"}, key="id")
WAREHOUSE = dr.Database("duckdb:///store.duckdb", table="p")


def delivery(week, number):
    return {"week": [week] * 3, "id": [number * 3 + n for n in range(3)]}


def rows_of(deliveries):
    return sorted(row for data in deliveries for row in zip(data["week"], data["id"], strict=True))


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return Folder(tmp_path / "locks")
    return Folder(f"{request.getfixturevalue('bucket')}/locks", request.getfixturevalue("s3_server"))


def test_eight_processes_publish_eighty_partitions(processes, lake):
    product = dr.Product("p", contract=CONTRACT, partition_by="week", outputs={"lake": lake, "warehouse": WAREHOUSE})
    deliveries = [delivery(week, week) for week in range(80)]
    outcomes = in_children(processes, children.publish_all, *((product, deliveries[n::8]) for n in range(8)))
    assert outcomes == [["published"] * 10] * 8
    assert held(lake) == held(WAREHOUSE) == rows_of(deliveries)
    assert (len(lake.releases("p")), lake.verify().ok, dr.unfinished_runs(product)) == (80, True, [])


@pytest.mark.parametrize("first", ["lake", "warehouse", "file"])
def test_racing_runs_of_one_table_leave_all_ports_agreeing(processes, lake, first):
    replacing = {"lake": lake, "warehouse": WAREHOUSE, "file": dr.Csv("out.csv")}
    log = dr.Database("sqlite:///log.db", table="p", mode="append")
    product = dr.Product("p", contract=CONTRACT, outputs={first: replacing[first], "log": log} | replacing)
    deliveries = [delivery(1, number) for number in range(12)]
    outcomes = in_children(processes, children.publish_all, *((product, deliveries[n::4]) for n in range(4)))
    assert outcomes == [["published"] * 3] * 4
    assert held(lake) == held(WAREHOUSE) == held(replacing["file"]) in [rows_of([data]) for data in deliveries]
    assert held(log) == rows_of(deliveries)


def test_racing_runs_of_overlapping_partitions_leave_all_ports_agreeing(processes, lake):
    product = dr.Product("p", contract=CONTRACT, partition_by="week", outputs={"lake": lake, "warehouse": WAREHOUSE})
    deliveries = [{"week": [n % 3, (n + 1) % 3], "id": [2 * n, 2 * n + 1]} for n in range(16)]
    outcomes = in_children(processes, children.publish_all, *((product, deliveries[n::4]) for n in range(4)))
    assert outcomes == [["published"] * 4] * 4
    assert (held(lake), len(held(lake))) == (held(WAREHOUSE), 3)


def test_racing_writers_on_s3_lose_nothing(processes, bucket, s3_server):
    lake = dr.Lake(f"{bucket}/lake", storage_options=s3_server)
    product = dr.Product("p", contract=CONTRACT, partition_by="week", outputs={"lake": lake, "warehouse": WAREHOUSE})
    work = [[delivery(0, n), delivery(n, n + 3)] for n in (1, 2, 3)]
    outcomes = in_children(processes, children.publish_all, *((product, deliveries) for deliveries in work))
    assert outcomes == [["published"] * 2] * 3
    assert held(lake) == held(WAREHOUSE)
    assert (held(lake)[3:], len(lake.releases("p"))) == (rows_of(own for _, own in work), 6)


def test_forty_writers_to_one_product_on_s3_all_finish(processes, bucket, s3_server):
    lake = dr.Lake(f"{bucket}/lake", storage_options=s3_server)
    product = dr.Product("p", contract=CONTRACT, partition_by="week", outputs=lake)
    deliveries = [delivery(week, week) for week in range(40)]
    outcomes = in_children(processes, children.publish_all, *((product, [data]) for data in deliveries))
    assert outcomes == [["published"]] * 40
    assert held(lake) == rows_of(deliveries)


def test_a_commit_that_nobody_could_confirm_is_not_overwritten_by_an_older_run(lake):
    class Flaky:
        """Goes down before a write, or just after its commit."""

        capabilities, down, drops = WAREHOUSE.capabilities, False, False

        def write(self, delivery, context):
            self.committed(context)
            WAREHOUSE.write(delivery, context)
            self.down = self.drops
            return self.committed(context)

        def committed(self, context):
            if self.down:
                raise ConnectionError
            return WAREHOUSE.committed(context)

    port = Flaky()
    product = dr.Product("p", outputs={"lake": lake, "warehouse": port})
    port.down = True
    older = dr.run(product, table(**delivery(1, 1)), stop_on_failure=False)
    port.down, port.drops = False, True
    newer = dr.run(product, table(**delivery(1, 2)), stop_on_failure=False)
    port.down = port.drops = False
    assert all(dr.retry_ports(product, run).ok for run in (newer, older))
    assert held(WAREHOUSE) == held(lake)


def test_a_database_that_was_down_gets_only_the_latest_delivery(lake):
    def connect():
        raise dr.BackendError("it is down.")

    product = dr.Product("p", outputs={"lake": lake, "warehouse": dr.Database(connect, table="p")})
    older, newer = (dr.run(product, table(**delivery(1, n)), stop_on_failure=False) for n in (1, 2))
    repaired = product.replace(outputs={"lake": lake, "warehouse": WAREHOUSE})
    assert [statuses(dr.retry_ports(repaired, run))[1] for run in (older, newer)] == ["superseded", "published"]
    assert held(WAREHOUSE) == held(lake)


def test_a_lock_admits_one_process_at_a_time(processes, folder):
    folder.write("count", b"0")
    in_children(processes, children.count_under_lock, *[(folder.address, folder.options, 3)] * 4)
    assert folder.read("count") == b"12"


def test_a_held_lock_outlasts_its_lease_and_that_of_a_killed_process_frees_itself(processes, folder, monkeypatch):
    monkeypatch.setattr("dataraft_core.storage.lease.LEASE", 2.0)
    child = processes.Process(target=children.die_holding_lock, args=(folder.address, folder.options))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    with locked(folder, "turn", timeout=30):
        time.sleep(0 if folder.local else 3.5)
        with pytest.raises(LockedError, match="Another process holds"), locked(folder, "turn", timeout=0):
            pass


def test_a_run_can_be_waited_for_while_its_folder_is_removed(folder, monkeypatch):
    for name, value in folder.options.items():
        monkeypatch.setenv(name, value)
    workdir, inside = Workdir(folder.address), set()

    def visit(number):
        with Journals(workdir, "p").locked("run"):
            inside.add(number)
            time.sleep(0.001)
            alone = inside == {number}
            inside.remove(number)
            return alone

    visits = 600 if folder.local else 12
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(visit, range(visits)))
