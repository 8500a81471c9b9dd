"""Each request and statement of a run, a retry, a rollback and a cleaning fails in turn.

Afterwards the run is green and other programs read its rows from every port. Or it is not green, the last release is
whole, and a retry or a new run finishes it.
"""

import contextlib
import errno
import functools
import io
import itertools
import random
import shutil
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import adbc_driver_manager
import duckdb
import pyarrow.csv
import pytest
from deltalake import DeltaTable
from s3 import refusal
from support import slow, table

import dataraft_core as dr
from dataraft_core.adapters.database.duck import DuckSession
from dataraft_core.adapters.database.postgres import PostgresSession
from dataraft_core.adapters.database.sqlite import SqliteSession
from dataraft_core.storage import disk

pytestmark = pytest.mark.filterwarnings("ignore:A record of run")
CONTRACT = dr.Contract({"id": "int64"}, key="id")


class Fault:
    """Fails the nth call: before it has any effect or, if its reply is `lost`, afterwards."""

    def __init__(self, step, lost):
        self.step, self.lost, self.fired, self._calls = step, lost, False, itertools.count()

    def strikes(self, changes):
        """Losing the reply of a call that changes nothing is the same as failing it."""
        hit = (changes or not self.lost) and next(self._calls) == self.step
        self.fired |= hit
        return hit

    def arm(self, patch, owner, name, error, changes):
        real = getattr(owner, name)

        def faulty(*arguments, **options):
            if not self.strikes(changes(*arguments) if callable(changes) else changes):
                return real(*arguments, **options)
            if self.lost:
                real(*arguments, **options)
            raise error()

        patch.setattr(owner, name, faulty)


@dataclass
class World:
    product: dr.Product
    readers: dict
    """For each port, what another program reads of it."""
    failing: object
    """Gives a context in which a `Fault` strikes."""

    @property
    def lake(self):
        return self.product.primary

    def seen(self):
        return {name: sorted(read()) for name, read in self.readers.items()}

    def publish(self, *ids):
        return dr.run(self.product, table(id=ids), stop_on_failure=False)

    def unfinished(self, *ids):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dr.Lake, "write", lambda *_: 1 / 0)
            return self.publish(*ids).run_id

    def survives(self, fault, attempt, before, after, run_id=None):
        """Make the attempt under the fault, and hold what follows to the promise."""
        result = None
        with self.failing(fault), contextlib.suppress(dr.DataRaftError, OSError):
            result = attempt()
        if not (result and result.ok):
            assert fault.fired
            seen = self.seen()
            assert all(seen[name] in (before[name], after[name]) for name in seen)
            assert sorted(self.lake.release("p").collect()["id"].to_pylist()) == seen["lake"]
            try:
                assert dr.retry_ports(self.product, run_id or (result.run_id if result else "none")).ok
            except dr.DefinitionError:
                assert seen == before
                assert attempt().ok
        assert self.seen() == after


def by_deltalake(uri, options=None):
    return DeltaTable(uri, storage_options=options).to_pyarrow_dataset().to_table()["id"].to_pylist()


def input_output_error():
    return OSError(errno.EIO, "Input/output error")


@pytest.fixture
def on_disk(lake, tmp_path):
    @contextlib.contextmanager
    def failing(fault):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("info", "names", "open", "read"):
                fault.arm(patch, disk.Disk, name, input_output_error, changes=False)
            for name in ("replace", "hardlink_to", "write_bytes", "mkdir", "rmdir"):
                fault.arm(patch, Path, name, input_output_error, changes=True)
            fault.arm(patch, disk.Disk, "delete", input_output_error, changes=True)
            fault.arm(patch, disk, "sync", input_output_error, changes=True)
            yield

    def snapshot():
        saved = shutil.copytree(tmp_path, f"{tmp_path}-saved")

        def restore():
            for folder in list(tmp_path.iterdir()):
                shutil.rmtree(folder)
            shutil.copytree(saved, tmp_path, dirs_exist_ok=True)

        return restore

    readers = {
        "lake": lambda: by_deltalake(f"{lake.uri}/products/p"),
        "file": lambda: pyarrow.csv.read_csv("out/p.csv")["id"].to_pylist(),
    }
    product = dr.Product("p", contract=CONTRACT, outputs={"lake": lake, "file": "out/p.csv"})
    return World(product, readers, failing), snapshot


@pytest.fixture
def on_s3(s3, bucket, monkeypatch):
    chance = random.Random(13)

    @contextlib.contextmanager
    def failing(fault):
        def answer(request):
            if fault.strikes(changes=request.method not in ("GET", "HEAD")):
                return "lost" if fault.lost else refusal(503, "SlowDown")
            return None

        with pytest.MonkeyPatch.context() as patch, s3.failing(answer):
            # A client that repeats a conditional write is then refused because of its own first attempt.
            patch.setattr("dataraft_core.storage.settings.RETRIES", chance.choice([0, 1]) if fault.lost else 0)
            yield
        s3.end_leases(bucket)

    def read_file():
        content = s3.client.get_object(Bucket=bucket.removeprefix("s3://"), Key="out/p.csv")["Body"].read()
        return pyarrow.csv.read_csv(io.BytesIO(content))["id"].to_pylist()

    for name, value in s3.options.items():
        monkeypatch.setenv(name, value)
    readers = {"lake": lambda: by_deltalake(f"{bucket}/lake/products/p", {"AWS_ALLOW_HTTP": "true"}), "file": read_file}
    ports = {"lake": dr.Lake(f"{bucket}/lake"), "file": dr.Csv(f"{bucket}/out/p.csv")}
    product = dr.Product("p", contract=CONTRACT, outputs=ports, execution=dr.ExecutionConfig(workdir=f"{bucket}/work"))
    return World(product, readers, failing), lambda: s3.snapshot(bucket)


@pytest.fixture(params=["on_disk", slow("on_s3")])
def storage(request, monkeypatch):
    monkeypatch.setattr("dataraft_core.lake.table.CHECKPOINT_INTERVAL", 4)
    return request.getfixturevalue(request.param)


def faults(lost):
    """One fault for each call, until one comes too late to strike."""
    for step in itertools.count():
        yield (fault := Fault(step, lost))
        if not fault.fired:
            assert step > 3
            return


@pytest.mark.parametrize("lost", [False, slow(True)], ids=["error", "lost reply"])
@pytest.mark.parametrize("operation", ["run", slow("retry"), slow("rollback")])
def test_each_storage_request_fails_in_turn(storage, operation, lost):
    world, snapshot = storage
    first = world.publish(1, 2).release
    world.publish(3)
    run_id = world.unfinished(1, 2) if operation == "retry" else None
    attempt = {
        "run": lambda: world.publish(1, 2),
        "retry": lambda: dr.retry_ports(world.product, run_id, stop_on_failure=False),
        "rollback": lambda: dr.rollback(world.product, first.id, by="ops", reason="test", stop_on_failure=False),
    }[operation]
    restore, before = snapshot(), world.seen()
    for fault in faults(lost):
        world.survives(fault, attempt, before, {"lake": [1, 2], "file": [1, 2]}, run_id)
        assert world.lake.release("p").version == 3
        restore()


@pytest.mark.slow
@pytest.mark.parametrize("lost", [False, True], ids=["error", "lost reply"])
def test_each_storage_request_of_a_cleaning_fails_in_turn(storage, lost):
    world, snapshot = storage
    pinned, _, current = (world.publish(id).release for id in (1, 2, 3))
    pinned.pin("audit")
    restore = snapshot()
    for fault in faults(lost):
        with world.failing(fault), contextlib.suppress(dr.DataRaftError, OSError):
            dr.clean(world.product, keep=1, apply=True)
        assert world.seen() == {"lake": [3], "file": [3]}
        assert world.lake.verify().ok
        dr.clean(world.product, keep=1, apply=True)
        assert world.lake.releases("p") == [pinned, current]
        assert pinned.collect() == table(id=[1])
        restore()


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["lost", refusal(503, "SlowDown"), refusal(200, "InternalError")], ids=str)
def test_each_request_of_an_upload_in_parts_fails_in_turn(s3, on_s3, bucket, monkeypatch, answer):
    """S3 may answer the completion of an upload with 200, and only then say that it failed."""

    @contextlib.contextmanager
    def failing(fault):
        def strike(request):
            is_completion = request.method == "POST" and "uploadId" in request.args
            is_part = "uploads" in request.args or "partNumber" in request.args
            counts = is_completion or (is_part and getattr(answer, "status_code", None) != 200)
            return answer if counts and fault.strikes(changes=True) else None

        with s3.failing(strike):
            yield

    monkeypatch.setattr("dataraft_core.storage.settings.RETRIES", 0)
    monkeypatch.setattr("dataraft_core.storage.bucket.SINGLE_PUT_BYTES", 0)
    monkeypatch.setattr("dataraft_core.storage.bucket.PART_BYTES", 3000)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)
    world, ids = on_s3[0], list(range(10_000, 10_800))
    world.failing = failing
    world.publish(1)
    restore, before = s3.snapshot(bucket), world.seen()
    for step in itertools.count():
        world.survives(fault := Fault(step, False), lambda: world.publish(*ids), before, dict.fromkeys(before, ids))
        restore()
        if not fault.fired:
            break
    assert step >= 2


@pytest.mark.slow
@pytest.mark.parametrize("lost", [False, True], ids=["error", "lost reply"])
@pytest.mark.parametrize(("operation", "mode"), [("run", "append"), ("retry", "upsert"), ("rollback", "replace")])
def test_each_database_statement_fails_in_turn(db, lake, operation, mode, lost):
    session, error = {
        "duckdb": (DuckSession, lambda: duckdb.IOException("gone")),
        "sqlite": (SqliteSession, lambda: sqlite3.OperationalError("disk I/O error")),
        "postgres": (PostgresSession, lambda: adbc_driver_manager.OperationalError("server closed", status_code=10)),
    }[db.name]

    @contextlib.contextmanager
    def failing(fault):
        with pytest.MonkeyPatch.context() as patch:
            fault.arm(patch, session, "rows", error, lambda _, text, *rest: not text.strip().startswith("SELECT"))
            for name in ("change", "stage", "read", "commit"):
                fault.arm(patch, session, name, error, changes=name != "read")
            yield

    readers = {"lake": lambda: by_deltalake(f"{lake.uri}/products/p"), "table": lambda: [id for (id,) in db.rows()]}
    world = World(dr.Product("p", contract=CONTRACT, outputs={"lake": lake, "table": db(mode=mode)}), readers, failing)
    releases = [world.publish(id).release for id in (-1, -2)]
    for number, fault in enumerate(faults(lost)):
        before, run_id, ids = world.seen(), None, [number]
        if operation == "run":
            attempt = functools.partial(world.publish, number)
        elif operation == "retry":
            run_id = world.unfinished(number)
            attempt = functools.partial(dr.retry_ports, world.product, run_id, stop_on_failure=False)
        else:
            release, ids = releases[number % 2], [-1 - number % 2]
            attempt = functools.partial(dr.rollback, world.product, release, by="a", reason="b", stop_on_failure=False)
        after = {"lake": ids, "table": ids if mode == "replace" else before["table"] + ids}
        world.survives(fault, attempt, before, after, run_id)
