"""Runs the benchmarks whose names match, and writes their tables to `.bench/results.md`."""

import argparse
import compileall
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import interfaces, scale
from benchmarks.cell import Cell, in_fresh_process, measure
from benchmarks.paths import JOBS
from benchmarks.report import chart, path_table, peer_table
from benchmarks.workloads import DATA, Workload

SMALL, MEDIUM, LARGE = 10_000, 1_000_000, 10_000_000
CELLS = [
    Cell(Workload(LARGE), "parquet", True, 3),
    Cell(Workload(LARGE, "encoded again"), "parquet", True, 2.5),
    Cell(Workload(LARGE), "parquet", False, 2),
    Cell(Workload(MEDIUM), "csv", True),
    Cell(Workload(MEDIUM), "pandas", False, 2),
    Cell(Workload(4 * MEDIUM), "parquet", True, 2),
    Cell(Workload(4 * MEDIUM, dirt="dirty"), "parquet", False, 2),
    Cell(Workload(4 * MEDIUM, dirt="quarantine"), "parquet", True),
    Cell(Workload(SMALL), "parquet", True, 1),
    Cell(Workload(336_776, "flights"), "csv", True),
    *(Cell(Workload(2 * MEDIUM, shape), "parquet", True) for shape in ("string key", "1,000 small files")),
    Cell(Workload(MEDIUM // 4, "200 columns"), "parquet", True),
]


def compare(cell: Cell, ours_only: bool) -> dict:
    in_fresh_process(cell.path)
    names = ["dataraft", *([] if ours_only else cell.peers)]
    repeats = 21 if cell.workload.rows <= SMALL else 5 if cell.workload.rows <= MEDIUM else 3
    found = {name: in_fresh_process(measure, cell, name, repeats) for name in names}
    for name, result in found.items():
        if result["counts"] != found["dataraft"]["counts"]:
            raise SystemExit(
                f"{cell.name}: {name} counts {result['counts']}, but DataRaft {found['dataraft']['counts']}"
            )
    print(
        cell.name,
        *(f"| {name} {result['seconds']:.3f} s {result['megabytes']:.0f} MB" for name, result in found.items()),
    )
    return {"target": cell.target, "peers": cell.peers, "results": found}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression, such as 'CSV|Dagster'")
    parser.add_argument("--ours", action="store_true", help="time DataRaft alone, and store nothing")
    options = parser.parse_args()
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    sys.path.append(str(interfaces.ROOT / "tests"))
    from adapters.database.server import running_postgres

    DATA.mkdir(parents=True, exist_ok=True)
    # An installed package, such as each peer, comes with its bytecode. A checkout may be set to write none.
    for package in ("dataraft_core", "dataraft_dagster"):
        compileall.compile_dir(interfaces.ROOT / package, quiet=1)

    stored = Path(".bench/results.json")
    results = json.loads(stored.read_text()) if stored.exists() else {"cells": {}, "paths": {}, "scale": {}}
    for cell in (cell for cell in CELLS if re.search(options.pattern, cell.name)):
        results["cells"][cell.name] = compare(cell, options.ours)
    if jobs := [name for name in JOBS if re.search(options.pattern, name)]:
        with running_postgres() as server:
            for name in jobs:
                results["paths"][name] = in_fresh_process(interfaces.timed, name, server)
                print(name, "|", results["paths"][name])
    # These are counts and not times, so they can share the cores.
    trials = {name: trial for name, trial in scale.TRIALS.items() if re.search(options.pattern, name)}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results["scale"] |= zip(trials, pool.map(in_fresh_process, trials.values()), strict=True)
    for name, study in scale.STUDIES.items():
        if re.search(options.pattern, name):
            results["scale"][name] = in_fresh_process(study)
            print(name, "|", results["scale"][name])
    if not options.ours:
        stored.write_text(json.dumps(results, indent=1))
        cells = {cell.name: results["cells"][cell.name] for cell in CELLS if cell.name in results["cells"]}
        studies = "".join(f"| {name} | {finding} |\n" for name, finding in results["scale"].items())
        tables = [peer_table(cells), path_table(results["paths"]), f"| Study | Finding |\n|---|---|\n{studies}"]
        Path(".bench/results.md").write_text("\n".join(tables))
        chart(cells, results["paths"], ".bench/performance.png")


if __name__ == "__main__":
    main()
