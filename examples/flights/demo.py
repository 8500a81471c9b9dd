"""Materializes 5 to 11 February 2013 through Dagster. A blizzard cancelled half of the flights on two of those days."""

import shutil
from typing import Any

import dagster as dg
from rich.console import Console
from rich.table import Table

from .definitions import defs
from .products import HERE, HOME, lake
from .vendor import deliver

PORTS = ["flights", "flights_warehouse", "flights_partner"]
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def materialize(instance: dg.DagsterInstance, keys: list[str], day: str | None = None) -> dg.ExecuteInProcessResult:
    assets = [dg.AssetKey(key) for key in keys]
    job = defs.resolve_implicit_global_asset_job_def()
    return job.execute_in_process(QUIET, instance, day, raise_on_error=False, asset_selection=assets)


def summary(run: dg.ExecuteInProcessResult) -> list[str]:
    """One day's row of the table, from what Dagster recorded."""
    written = [event.materialization for event in run.get_asset_materialization_events()]
    notes = []
    for check in run.get_asset_check_evaluations():
        facts: dict[str, Any] = {name: value.value for name, value in check.metadata.items()}
        if not check.passed and "failed" in facts:
            colour = "red" if check.severity == dg.AssetCheckSeverity.ERROR else "yellow"
            notes.append(f"[{colour}]{check.check_name} {facts['status']}[/] ({facts['failed']} of {facts['total']})")
    blocked = any("[red]" in note for note in notes)
    status = "[green]published" if run.success else "[red]blocked" if blocked else "[red]error"
    rows = written[0].metadata["dagster/partition_row_count"].value if written else 0
    return [status, f"{rows:,}", f"{len(written)} of {len(PORTS)}", "\n".join(notes)]


def main() -> None:
    days = deliver(HOME / "inbox", "2013-02-05", "2013-02-11")
    (HOME / "dagster").mkdir(exist_ok=True)
    shutil.copyfile(HERE / "dagster.yaml", HOME / "dagster/dagster.yaml")
    console, table = (
        Console(highlight=False),
        Table("date", "flights", "rows", "ports", "checks that are not green", box=None),
    )
    with dg.DagsterInstance.from_config(str(HOME / "dagster")) as instance, console.status("Running through Dagster"):
        materialize(instance, ["airports"])
        for day in days:
            table.add_row(day, *summary(materialize(instance, PORTS, day)))
        analytics = defs.resolve_job_def("analytics").execute_in_process(QUIET, instance)
    console.print(table)
    for product in ("flights", "carrier_delays"):
        release = lake.release(product)
        console.print(f"{product}: {release.rows:,} rows in release {release.id}")
    for metric in ("mean_delay", "cancellations"):
        (event,) = (e for e in analytics.get_asset_materialization_events() if e.asset_key.path[-1] == metric)
        console.print(f"{metric}: {event.materialization.metadata['value'].value:,.6g}")
    console.print("Run `make ui` to see it in Dagster.")


if __name__ == "__main__":
    main()
