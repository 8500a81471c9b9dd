"""Runs the benchmarks whose names match, and writes their tables to `.bench/results.md`."""

import argparse
import json
import re
from pathlib import Path

from benchmarks import scale
from benchmarks.cell import Cell, in_fresh_process, measure
from benchmarks.report import chart, peer_table
from benchmarks.workloads import DATA, Workload

SMALL, MEDIUM, LARGE = 10_000, 1_000_000, 10_000_000
SHAPES = ["string key", "sparse key", "composite key", "free-text pattern", "one row group", "1,000 small files"]
CELLS = [
    Cell(Workload(LARGE), "parquet", True, 3),
    Cell(Workload(LARGE), "parquet", False, 2),
    Cell(Workload(LARGE), "arrow", False, 2),
    Cell(Workload(MEDIUM), "csv", True, 2),
    Cell(Workload(MEDIUM), "pandas", False, 8),
    Cell(Workload(LARGE, dirt="dirty"), "parquet", False, 2),
    Cell(Workload(LARGE, dirt="quarantine"), "parquet", True),
    *(
        Cell(Workload(rows, dirt=dirt), "parquet", publish, 1.3 if rows > SMALL else 1)
        for rows in (MEDIUM, SMALL)
        for dirt, publish in (("clean", True), ("clean", False), ("dirty", False), ("quarantine", True))
    ),
    Cell(Workload(SMALL), "csv", True, 1),
    Cell(Workload(MEDIUM, "decimal commas"), "csv", True),
    Cell(Workload(MEDIUM), "jsonl", True),
    *(Cell(Workload(336_776, "flights"), form, True) for form in ("parquet", "csv")),
    *(Cell(Workload(5 * MEDIUM, shape), "parquet", publish) for shape in SHAPES for publish in (False, True)),
    *(Cell(Workload(MEDIUM // 2, "200 columns"), "parquet", publish) for publish in (False, True)),
]


def compare(cell: Cell, ours_only: bool) -> dict:
    in_fresh_process(cell.path)
    names = ["dataraft", *([] if ours_only else cell.peers + ["pandera to Parquet"] * cell.publish)]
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
    DATA.mkdir(parents=True, exist_ok=True)

    stored = Path(".bench/results.json")
    results = json.loads(stored.read_text()) if stored.exists() else {"cells": {}, "scale": {}}
    for cell in (cell for cell in CELLS if re.search(options.pattern, cell.name)):
        results["cells"][cell.name] = compare(cell, options.ours)
    for name, study in scale.STUDIES.items():
        if re.search(options.pattern, name):
            results["scale"][name] = in_fresh_process(study)
            print(name, "|", results["scale"][name])
    if not options.ours:
        stored.write_text(json.dumps(results, indent=1))
        cells = {cell.name: results["cells"][cell.name] for cell in CELLS if cell.name in results["cells"]}
        studies = "".join(f"| {name} | {finding} |\n" for name, finding in results["scale"].items())
        Path(".bench/results.md").write_text(f"{peer_table(cells)}\n| Study | Finding |\n|---|---|\n{studies}")
        chart(cells, ".bench/performance.png")


if __name__ == "__main__":
    main()
