"""Backfills the days from 5 February 2013 on through Dagster, under dates that end yesterday.

A blizzard cancelled half of the flights on two of those days.
"""

import importlib
import shutil
from datetime import date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg
from rich.console import Console
from rich.table import Table

import dataraft_core as dr

from . import products
from .products import HERE, HOME, NEW_YORK
from .vendor import correct, deliver

FIRST, LAST = date(2013, 2, 5), date(2013, 2, 11)
REPORT = "first-days"
PORTS = ["flights", "flights_warehouse", "flights_partner"]
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def summary(run: dg.ExecuteInProcessResult, day: str) -> list[str]:
    """One day's row of the table, from what Dagster recorded."""
    events = (event.materialization for event in run.get_asset_materialization_events())
    written = [event for event in events if event.partition == day]
    status, slas, notes = "[red]error", [], []
    for check in run.get_asset_check_evaluations():
        facts: dict[str, Any] = {name: value.value for name, value in check.metadata.items()}
        if check.partition == day and check.check_name == "sla":
            slas.append(facts["status"])
        elif check.partition == day and not check.passed and "failed" in facts:
            colour = "yellow"
            if check.severity == dg.AssetCheckSeverity.ERROR:
                colour, status = "red", "[red]blocked"
            notes.append(f"[{colour}]{check.check_name} {facts['status']}[/] ({facts['failed']} of {facts['total']})")
    rows = 0
    if len(written) == len(PORTS):
        status, rows = "[green]published", written[0].metadata["dagster/partition_row_count"].value
    return [day, status, f"{rows:,}", ", ".join(slas), "\n".join(notes)]


def deliver_recent_days() -> list[str]:
    """Write the vendor's files up to yesterday. In a new folder, first settle by how many weeks they are moved."""
    yesterday = datetime.now(ZoneInfo(NEW_YORK)).date() - timedelta(days=1)
    if not products.WEEKS and not (HOME / "lake").exists():
        HOME.mkdir(parents=True, exist_ok=True)
        products.WEEKS_FILE.write_text(str((yesterday - LAST).days // 7))
        importlib.reload(products)
    last = yesterday if products.WEEKS else LAST
    return deliver(HOME / "inbox", str(FIRST + products.SHIFT), str(last), products.SHIFT)


def restate(days: list[str], console: Console) -> None:
    """Freeze a figure, take in the vendor's correction of one of its days, and ask why the figure has moved."""
    lake, flights = products.lake, products.flights
    if REPORT not in dr.list_reports(lake):
        dr.freeze_report(lake, REPORT, dr.measure(products.mean_delay, lake, between=(days[0], days[-1])))
    correct(HOME / "inbox", days[1])
    with console.status("Taking in a correction"):
        dr.run(flights, business_date=days[1], upstream=False, by="team:flight_data", reason="a clock was an hour slow")
        dr.sync([flights, products.carrier_delays])
    console.print()
    console.print(dr.explain_report(lake, REPORT))
    console.print()


def main() -> None:
    days = deliver_recent_days()
    # The definitions take their dates from the shift, so they are loaded only now.
    from .definitions import defs

    (HOME / "dagster").mkdir(exist_ok=True)
    shutil.copyfile(HERE / "dagster.yaml", HOME / "dagster/dagster.yaml")
    console, job = Console(highlight=False, width=100), defs.resolve_implicit_global_asset_job_def()
    in_range = {"dagster/asset_partition_range_start": days[0], "dagster/asset_partition_range_end": days[-1]}
    with dg.DagsterInstance.from_config(str(HOME / "dagster")) as instance, console.status("Running through Dagster"):
        job.execute_in_process(QUIET, instance, asset_selection=[dg.AssetKey("airports")])
        ports = list(map(dg.AssetKey, PORTS))
        backfill = job.execute_in_process(QUIET, instance, raise_on_error=False, asset_selection=ports, tags=in_range)
        analytics = defs.resolve_job_def("analytics").execute_in_process(QUIET, instance)

    if products.WEEKS:
        console.print(f"These are the real flights from 5 February 2013 on, dated {products.WEEKS} weeks later.")
    table = Table("date", "flights", "rows", "SLAs", "other checks, if not green", box=None)
    for day in days:
        table.add_row(*summary(backfill, day))
    console.print(table)
    for product in ("flights", "carrier_delays"):
        release = products.lake.release(product)
        console.print(f"{product}: {release.rows:,} rows in release {release.id}")
    for metric in ("mean_delay", "cancellations"):
        (event,) = (e for e in analytics.get_asset_materialization_events() if e.asset_key.path[-1] == metric)
        console.print(f"{metric}: {event.materialization.metadata['value'].value:,.6g}")
    restate(days[:3], console)
    console.print("Run `make ui` to see it in Dagster.")


if __name__ == "__main__":
    main()
