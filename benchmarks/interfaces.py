"""One job of `paths.py`, timed on three tables from Python, and on one from the command line and in Dagster."""

import pickle
import subprocess
import sys
from pathlib import Path

from benchmarks.cell import median_seconds
from benchmarks.paths import JOBS, SLOW_FORMS, Publishing, Reading
from benchmarks.tables import Table

ROOT = Path(__file__).parent.parent
TABLES = {"sales": ("sales", 1_000_000), "events": ("events", 300_000), "small": ("sales", 10_000)}
_PROJECT = f"""
import pickle, sys
sys.path.append({str(ROOT)!r})
product, metric = pickle.load(open("project.pickle", "rb"))
"""


def timed(name, server):
    """Return the seconds of each contender on each table, and those of DataRaft's other interfaces."""
    found = {}
    for label, (shape, rows) in TABLES.items():
        if any(form in name for form in SLOW_FORMS):
            rows = min(rows, max(rows // 10, 10_000))
        contenders = JOBS[name](Table(shape, rows), **({"server": server} if "PostgreSQL" in name else {}))
        found[label] = {who: median_seconds(work, 3, enough=1.5) for who, work in contenders.items()}
        if label == "sales":
            found |= {"command": _by_command(contenders["dataraft"]), "dagster": _in_dagster(contenders["dataraft"])}
    return found


def _by_command(ours):
    """From its start to its exit. Rows in memory cannot be given to a command."""
    if isinstance(ours, Reading) and not ours.words:
        return None
    if isinstance(ours, Publishing) and not (isinstance(ours.source, Path) or hasattr(ours.source, "read")):
        return None

    def run(folder):
        if isinstance(ours, Reading):
            project, words = ours.project, ours.words
        else:
            project, words = (ours.product_in(folder), None), ["run" if ours.port else "check"]
        (folder / "project.pickle").write_bytes(pickle.dumps(project))
        (folder / "project.py").write_text(_PROJECT)
        command = [Path(sys.executable).with_name("dataraft"), *words, "-f", "project.py"]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)

    return median_seconds(run, 1, warm_up=False)


def _in_dagster(ours):
    """In this process, on an instance with SQLite storage."""
    import dagster as dg

    import dataraft_dagster as drd

    if not isinstance(ours, Publishing) or not ours.port:
        return None

    def run(folder):
        quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
        assets = drd.build_product_assets(ours.product_in(folder))
        dg.materialize([assets], quiet, instance, {"dataraft": drd.DataRaftResource()})

    with dg.instance_for_test() as instance:
        return median_seconds(run, 1)
