"""One contender on one job, in a process of its own."""

import multiprocessing
import resource
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.contenders import CONTENDERS
from benchmarks.workloads import DATA, Workload

TEXT_FORMS = {"csv": "CSV"}


@dataclass(frozen=True)
class Cell:
    """`form` is `parquet`, `csv`, `arrow` or `pandas`. `target` is the wanted ratio to the fastest peer."""

    workload: Workload
    form: str
    publish: bool
    target: float = 1.3

    @property
    def name(self) -> str:
        work = self.workload
        job = f"{TEXT_FORMS.get(self.form) or self.form.capitalize()} {'to a release' if self.publish else 'gate'}"
        return ", ".join(
            [job, f"{work.rows:,} rows", *(part for part in (work.shape, work.dirt) if part not in ("orders", "clean"))]
        )

    @property
    def peers(self) -> list[str]:
        if self.form == "pandas":
            return ["pandera on pandas"]
        if self.workload.rows > 1_000_000 and self.workload != Workload(4_000_000):
            # On large tables the other two take the longest, so one job serves to show that.
            return ["pandera", "script"]
        return ["pandera", "dataframely", "duckdb", "script"]

    def path(self) -> Path:
        return self.workload.path(self.form if self.form in TEXT_FORMS else "parquet")


def in_fresh_process(work, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *args).result()


def median_seconds(work, repeats, enough=float("inf"), warm_up=True):
    """`work(folder)` is timed in an empty folder, after one call that loads what is imported lazily.

    It is not repeated once the calls have taken `enough` seconds.
    """
    times = []
    while len(times) < repeats + warm_up and sum(times[warm_up:]) < enough:
        folder = Path(tempfile.mkdtemp(dir=DATA))
        start = time.perf_counter()
        work(folder)
        times.append(time.perf_counter() - start)
        shutil.rmtree(folder)
    return statistics.median(times[warm_up:])


def peak_megabytes():
    """Linux keeps `ru_maxrss` across exec, so a child would report its parent's peak."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure(cell: Cell, contender: str, repeats: int) -> dict:
    # pandera imports pyspark if it can, which would count against its memory.
    sys.modules["pyspark"] = None
    run, data, counts = CONTENDERS[contender](cell.workload.product), cell.path(), {}
    if cell.form in ("arrow", "pandas"):
        data = pq.read_table(data)
        data = data.to_pandas(date_as_object=False) if cell.form == "pandas" else data
    seconds = median_seconds(lambda folder: counts.update(run(data, folder if cell.publish else None)), repeats, 5)
    return {
        "seconds": seconds,
        "megabytes": peak_megabytes(),
        "counts": {name: int(n) for name, n in counts.items() if n},
    }
