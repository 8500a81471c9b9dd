"""The year of flights to three ports through `dagster asset materialize`: as one run, and as a run for each date."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dataraft_core as dr
from benchmarks.workloads import DATA
from examples.flights.vendor import deliver

ROOT = Path(__file__).parent.parent
PORTS = "flights,flights_warehouse,flights_partner"
SAMPLED = ["2013-01-15", "2013-04-15", "2013-07-15", "2013-10-15", "2013-12-15"]


def year_of_flights():
    """The runs for single dates are a sample. They come first, on the empty lake, which is their fastest form."""
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        home = Path(folder).resolve()
        days = deliver(home / "inbox", "2013-01-01", "2013-12-31")
        (home / "dagster").mkdir()
        shutil.copy(ROOT / "examples/flights/dagster.yaml", home / "dagster")
        environment = os.environ | {"FLIGHTS_HOME": str(home), "DAGSTER_HOME": str(home / "dagster")}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

        def materialize(*words):
            command = ["dagster", "asset", "materialize", "-m", "examples.flights.definitions", "--select", *words]
            start = time.perf_counter()
            subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=False)
            return time.perf_counter() - start

        materialize("airports")
        each = statistics.median(materialize(PORTS, "--partition", day) for day in SAMPLED)
        assert len(dr.Lake(home / "lake").release("flights").partitions()) == len(SAMPLED)
        whole = materialize(PORTS, "--partition-range", f"{days[0]}...{days[-1]}")
        published = len(list((home / "outbox").glob("*.csv")))
    return (
        f"{whole:.0f} s as one run ({published} dates published, {len(days) - published} blocked), against "
        f"{each:.1f} s for each date's own: {each * len(days) / whole:.0f} times as fast"
    )
