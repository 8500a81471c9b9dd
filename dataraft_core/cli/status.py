"""Where each product stands: its release, its unfinished runs and its SLAs."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import date, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from rich.text import Text

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, gravest
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.options import AnyProductId, Dates, File, Json, days_of
from dataraft_core.display.text import clock, standing, status_text

RECENT_DAYS = 7


def status(product: AnyProductId = None, dates: Dates = None, file: File = None, as_json: Json = False) -> None:
    """Show current releases, unfinished runs, and how recent or given dates stand against their SLAs.

    It exits with 4 if a run is unfinished, else with 5 if a date is missing.
    """
    with shell_for(file, as_json) as shell:
        days = days_of(dates)
        records: list[dict[str, Any]] = []
        for chosen in shell.products(product):
            if records:
                shell.show("")
            records.append(_describe(shell, chosen, days))
        shell.answer({"products": records})


def _describe(shell: Shell, product: "dr.Product", days: Sequence[date]) -> dict[str, Any]:
    from dataraft_core.api.planning import plan_for

    release, unfinished = plan_for(product).first_port.current_release(), dr.unfinished_runs(product)
    verdicts = [
        (port, verdict)
        for day in days or _recent(product)
        for port, verdict in dr.sla_status(product, day).items()
        if days or verdict.status != "not_due"
    ]
    shell.show(Text.assemble((product.id, "bold"), ": ", _headline(product, release)))
    shell.table(["date", "port", "SLA", "deadline", "delivered"], [_sla_row(product, *each) for each in verdicts])
    if any(verdict.status == "missing" for _, verdict in verdicts):
        shell.code = gravest([shell.code, Exit.MISSING])
    if unfinished:
        shell.code = Exit.PARTIAL
        rows = [[run["run_id"], run["business_date"] or "", _ports(run["ports"])] for run in unfinished]
        shell.table(["unfinished run", "date", "ports"], rows)
        purpose = "To finish it:" if len(rows) == 1 else "To finish the oldest:"
        shell.suggest(purpose, "retry", rows[0][0])
    return {
        "product": product.id,
        "release": release and release.describe(),
        "unfinished": unfinished,
        "sla": [{"port": port, **asdict(verdict)} for port, verdict in verdicts],
    }


def _headline(product: "dr.Product", release: "dr.Release | None") -> str:
    if release:
        return f"release {release.id}, {release.rows:,} rows, published {clock(release.published_at)}"
    return "no release yet" if product.keeps_releases else "its first port keeps no releases"


def _recent(product: "dr.Product") -> list[date]:
    """The product's latest business dates, up to today where its SLA is kept."""
    from dataraft_core.definition import sla

    if not (zones := [output.sla.timezone for output in product.outputs.values() if output.sla]):
        return []
    daily, last = product.daily, sla.now().astimezone(ZoneInfo(zones[0])).date()
    if daily and daily.end:
        last = min(last, daily.end)
    days = [last - timedelta(back) for back in reversed(range(RECENT_DAYS))]
    return [day for day in days if not daily or daily.covers(day)]


def _sla_row(product: "dr.Product", port: str, verdict: "dr.SlaVerdict") -> list[Any]:
    promise = product.outputs[port].sla
    assert promise
    delivered = clock(verdict.delivered_at, promise.timezone) if verdict.delivered_at else ""
    return [verdict.business_date, port, standing(verdict), clock(verdict.deadline, promise.timezone), delivered]


def _ports(ports: dict[str, str]) -> Text:
    return Text(", ").join(Text.assemble(f"{name} ", status_text(state)) for name, state in ports.items())
