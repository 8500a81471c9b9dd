"""What the tests' child processes do."""

import ctypes
import itertools
import os
import resource
import signal
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import obstore
import pyarrow as pa

import dataraft_core as dr
from dataraft_core.adapters.database.duck import DuckSession
from dataraft_core.adapters.database.postgres import PostgresSession
from dataraft_core.adapters.database.sqlite import SqliteSession
from dataraft_core.adapters.dlt.warehouse import Warehouse
from dataraft_core.definition.protocols import Context
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import locked


def held(port):
    """The rows that a reader of the port sees."""
    rows = port.read(Context("", "p", dr.Contract({"week": "int64", "id": "int64"}))).collect(["week", "id"])
    return sorted((int(row["week"]), int(row["id"])) for row in rows.to_pylist())


def in_children(processes, function, *arguments):
    """Call the function with each set of arguments, all at once and each in a process of its own."""
    with ProcessPoolExecutor(len(arguments), processes) as pool:
        return [future.result() for future in [pool.submit(function, *given) for given in arguments]]


def survives(processes, function, *arguments):
    child = processes.Process(target=function, args=arguments)
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL), f"it ended with {child.exitcode}"
    return child.exitcode == 0


def local_steps():
    """A rename, a deletion, a sync or an SQL statement that changes something."""
    yield from ((Path, "replace"), (Path, "hardlink_to"), (Folder, "delete"), (Folder, "sync"), (dr.Csv, "encode"))
    yield from ((session, "rows", _changes) for session in (DuckSession, SqliteSession))


def postgres_steps():
    """A statement that changes something, the sending of rows, and the commit."""
    yield from ((PostgresSession, "rows", _changes), (PostgresSession, "stage"), (PostgresSession, "add_rows"))
    yield dr.Database, "write"


def dlt_steps():
    """The load, and each statement that changes something."""
    yield from ((Warehouse, "load"), (Warehouse, "rows", _changes), (Warehouse, "drop"))


def database_statements():
    """Every statement, and the sending of rows."""
    for session in (DuckSession, SqliteSession, PostgresSession):
        yield from ((session, name) for name in ("rows", "stage", "add_rows", "commit"))


def dlt_statements():
    """Every statement of ours, and dlt's load."""
    yield from ((Warehouse, "rows"), (Warehouse, "load"))


def all_steps():
    yield from local_steps()
    yield from postgres_steps()


def s3_steps():
    """An object that is put or deleted."""
    yield obstore, "put"
    yield obstore, "delete"


def die_at(step, kinds):
    """Kill this process just after its nth step of these kinds."""
    after_step(step, kinds, lambda: os.kill(os.getpid(), signal.SIGKILL))


def after_step(step, kinds, happen, patch=setattr):
    steps = itertools.count()

    def arm(owner, name, counts=lambda *args: True):
        real = getattr(owner, name)

        def armed(*args, **options):
            answer = real(*args, **options)
            if counts(*args) and next(steps) == step:
                happen()
            return answer

        patch(owner, name, armed)

    for kind in kinds():
        arm(*kind)


def run_failing_at(product, step):
    """Let the nth step report an error, though it took effect. Returns whether the run had fewer steps."""
    failed = []

    def fail():
        failed.append(step)
        raise OSError("the disk is full")

    after_step(step, all_steps, fail)
    dr.run(product, stop_on_failure=False)
    return not failed


def status_of_run(product):
    return dr.run(product, stop_on_failure=False).status


def run(product, step, kinds=local_steps):
    die_at(step, kinds)
    dr.run(product)


def run_on_fakesnow(product, step, kinds):
    with on_fakesnow():
        run(product, step, kinds)


def on_fakesnow():
    from adapters.dlt import fake_snowflake

    return fake_snowflake.running(".")


def retry(product, run_id, step=None):
    die_at(step, local_steps)
    dr.retry_ports(product, run_id)


def publish_all(product, deliveries, execution=None):
    results = (dr.run(product, pa.table(data), execution=execution, stop_on_failure=False) for data in deliveries)
    return [str(result.failure or result.status) for result in results]


def publish_within(product, data, largest_file):
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, resource.RLIM_INFINITY))
    return _outcome(product, data)


def publish_unprivileged(product, data):
    if os.geteuid() == 0:
        # Root gives up its capabilities, and with them its way around a folder's permissions.
        assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
    return _outcome(product, data)


def count_under_lock(address, options, times):
    folder = Folder(address, options)
    for _ in range(times):
        with locked(folder, "turn"):
            seen = int(folder.read("count"))
            time.sleep(0.01)
            folder.write("count", str(seen + 1).encode())


def die_holding_lock(address, options):
    with locked(Folder(address, options), "turn"):
        os.kill(os.getpid(), signal.SIGKILL)


def _changes(session, statement, *parameters):
    return statement.startswith(("DELETE", "INSERT", "ALTER", "COMMIT"))


def _outcome(product, data):
    result = dr.run(product, pa.table(data), stop_on_failure=False)
    return result.run_id, isinstance(result.failure, dr.PublishError), str(result.failure)


class Register:
    """A catalog that notes each run in a file or, if it is `deadly`, kills the process that tells it."""

    def __init__(self, name, deadly=False):
        self.path, self.deadly = Path(name), deadly

    def publish(self, record):
        if self.deadly:
            os.kill(os.getpid(), signal.SIGKILL)
        with self.path.open("a") as notes:
            notes.write(f"{record['run_id']} {record['status']}\n")
