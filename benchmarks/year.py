"""The year of flights, file by file to three ports: by DataRaft, and by a loop that keeps its DuckDB connection."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.workloads import DATA

ROOT = Path(__file__).parent.parent
FIRST, LAST = "2013-01-01", "2013-12-31"


def year_of_files():
    """Each side is one process, from its start to its exit."""
    from examples.flights.vendor import deliver

    command = [Path(sys.executable).with_name("dataraft"), "run", "-f", ROOT / "examples/flights/products.py"]
    sides = {
        "ours": [[*command, "airports"], [*command, "flights", "--date", f"{FIRST}..{LAST}"]],
        "loop": [["true"], [sys.executable, "-m", "benchmarks.year"]],
    }
    seconds = {}
    for name, (before, timed) in sides.items():
        with tempfile.TemporaryDirectory(dir=DATA) as home:
            deliver(Path(home, "inbox"), FIRST, LAST)
            options = {"cwd": ROOT, "env": os.environ | {"FLIGHTS_HOME": home}, "capture_output": True}
            subprocess.run(before, check=True, **options)
            start = time.perf_counter()
            subprocess.run(timed, check=False, **options)
            seconds[name] = time.perf_counter() - start
            assert len(list(Path(home, "outbox").glob("*.csv"))) == 361
    ours, loop = seconds.values()
    return (
        f"{ours:.0f} s, against {loop:.0f} s for a pandera, deltalake and DuckDB loop: {loop / ours:.1f} times as fast"
    )


def loop():
    import duckdb
    import polars as pl

    from benchmarks.contenders import pandera_schema, polars_types
    from examples.flights.products import HOME, flights

    sys.modules["pyspark"] = None
    airports = pl.read_csv(HOME / "inbox/airports.csv", null_values="NA")["faa"].implode()
    schema = pandera_schema(flights.replace(rules={"goes_somewhere": "dest <> origin"}))
    (HOME / "outbox").mkdir()
    with duckdb.connect(HOME / "warehouse.duckdb") as warehouse:
        for path in sorted((HOME / "inbox").glob("flights_*.csv")):
            day = path.stem.removeprefix("flights_")
            frame = schema.validate(pl.read_csv(path, schema=polars_types(flights), null_values="NA"), lazy=True)
            if frame["dep_time"].null_count() > 0.2 * len(frame):
                continue
            print(day, (~frame["dest"].is_in(airports)).sum(), "unknown airports")
            options = {"partition_by": ["flight_date"], "predicate": f"flight_date = '{day}'"}
            frame.write_delta(HOME / "lake", mode="overwrite", delta_write_options=options)
            warehouse.register("delivered", frame.to_arrow())
            warehouse.execute(
                "BEGIN; CREATE TABLE IF NOT EXISTS flights AS FROM delivered LIMIT 0; "
                f"DELETE FROM flights WHERE flight_date = '{day}'; INSERT INTO flights FROM delivered; COMMIT"
            )
            frame.write_csv(HOME / "outbox" / path.name)


if __name__ == "__main__":
    loop()
