"""Flights to three ports through `dagster asset materialize`: as one run, and as a run for each date."""

import contextlib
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
SAMPLED = ["2013-01-15", "2013-02-15", "2013-03-15"]


@contextlib.contextmanager
def _flights():
    """Yield a folder with a quarter's files, and a function that times `dagster asset materialize` there."""
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        home = Path(folder).resolve()
        days = deliver(home / "inbox", "2013-01-01", "2013-03-31")
        (home / "dagster").mkdir()
        shutil.copy(ROOT / "examples/flights/dagster.yaml", home / "dagster")
        environment = os.environ | {"FLIGHTS_HOME": str(home), "DAGSTER_HOME": str(home / "dagster")}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment["PYTHONPATH"] = f"{home}{os.pathsep}{ROOT}"

        def materialize(*words, module="examples.flights.definitions"):
            command = ["dagster", "asset", "materialize", "-m", module, "--select", *words]
            start = time.perf_counter()
            subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=False)
            return time.perf_counter() - start

        materialize("airports")
        yield home, days, materialize


def one_date():
    """Our own share is the time beyond that of an empty asset. With dbt in the code location, dbt is imported twice."""
    with _flights() as (home, _, materialize):
        (home / "empty.py").write_text("import dagster\n@dagster.asset\ndef empty(): pass")
        (home / "no_dbt.py").write_text(
            "import dataraft_dagster\nfrom examples.flights import products\n"
            "defs = dataraft_dagster.build_definitions([products.flights])"
        )
        empty = statistics.median(materialize("empty", module="empty") for _ in range(3))
        plain = statistics.median(materialize(PORTS, "--partition", day, module="no_dbt") for day in SAMPLED)
        whole = statistics.median(materialize(PORTS, "--partition", day) for day in SAMPLED)
        assert len(dr.Lake(home / "lake").releases("flights")) == 2 * len(SAMPLED)
    with_dbt = f"{whole - empty:.1f} s of {whole:.1f} s with a dbt project"
    return f"{plain - empty:.1f} s of {plain:.1f} s are ours, and {with_dbt}"


def quarter_of_flights():
    """The runs for single dates are a sample. They come first, on the empty lake, which is their fastest form."""
    with _flights() as (home, days, materialize):
        each = statistics.median(materialize(PORTS, "--partition", day) for day in SAMPLED)
        assert len(dr.Lake(home / "lake").release("flights").partitions()) == len(SAMPLED)
        whole = materialize(PORTS, "--partition-range", f"{days[0]}...{days[-1]}")
        published = len(list((home / "outbox").glob("*.csv")))
    return (
        f"{whole:.0f} s as one run ({published} dates published, {len(days) - published} blocked), against "
        f"{each:.1f} s for each date's own: {each * len(days) / whole:.0f} times as fast"
    )
