"""Real servers on loopback, each in a process group of its own that is ended by id."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import ROOT


@pytest.fixture(scope="module")
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            return probe.getsockname()[1]

    return find


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    (folder / "dagster").mkdir()
    (folder / "dagster/dagster.yaml").write_text((ROOT / "examples/flights/dagster.yaml").read_text())
    return folder


@pytest.fixture(scope="module")
def start(home):
    """Starts a program in `home`, with its output in a log there."""
    started = []

    def start(*command, **environment):
        environment |= {"DAGSTER_HOME": str(home / "dagster"), "FLIGHTS_HOME": str(home), "PYTHONPATH": str(ROOT)}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with (home / f"{len(started)}.log").open("w") as log:
            options = {"stdout": log, "stderr": log, "cwd": home, "env": os.environ | environment}
            started.append(subprocess.Popen(list(map(str, command)), start_new_session=True, **options))
        return started[-1]

    yield start
    for process in reversed(started):
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, ending)
                process.wait(15)


@pytest.fixture(scope="module")
def eventually():
    def wait(probe, seconds=240):
        """The first true value of `probe()`."""
        give_up = time.monotonic() + seconds
        while time.monotonic() < give_up:
            with contextlib.suppress(OSError):
                if found := probe():
                    return found
            time.sleep(0.5)
        return pytest.fail(f"line {probe.__code__.co_firstlineno} never came true")

    return wait
