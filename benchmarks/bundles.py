"""A bundle against its members run one by one."""

import statistics
import tempfile
import time

import dataraft_core as dr
from benchmarks.workloads import DATA, Workload

MEMBERS, REPEATS = 20, 5


def twenty_members(rows):
    """Each member is the orders table with all of its checks. Every run delivers other rows than the one before."""
    files = [Workload(rows).path(), Workload(rows + 1).path()]
    times = {"alone": [], "bundle": []}
    with tempfile.TemporaryDirectory(dir=DATA) as folder:
        for repeat in range(REPEATS + 1):
            for way, found in times.items():
                places = {"outputs": f"{folder}/{way}", "execution": dr.ExecutionConfig(workdir=f"{folder}/work")}
                orders = Workload(rows).product.replace(**places)
                # A source of its own for each, or the bundle would read the file only once.
                members = [orders.replace(id=f"t{n}", source=dr.Parquet(files[repeat % 2])) for n in range(MEMBERS)]
                subjects = members if way == "alone" else [dr.Bundle("all", members)]
                start = time.perf_counter()
                statuses = {dr.run(subject).status for subject in subjects}
                found.append(time.perf_counter() - start)
                if statuses != {"published"}:
                    raise SystemExit(f"The runs were {statuses}")
    alone, bundle = (statistics.median(found[1:]) for found in times.values())
    return f"{bundle:.2f} s, against {alone:.2f} s one by one: {bundle / alone:.2f} times as long"
