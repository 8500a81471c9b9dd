"""Where each product stands: its release, its unfinished runs and its SLAs."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from rich.text import Text

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, gravest
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.options import AnyProductId, Dates, File, Json, days_of
from dataraft_core.display.text import clock, standing, status_text

if TYPE_CHECKING:
    from dataraft_core.definition.product import Product
    from dataraft_core.definition.release import Release
    from dataraft_core.definition.sla import SlaVerdict

RECENT_DAYS = 7


def status(product: AnyProductId = None, dates: Dates = None, file: File = None, as_json: Json = False) -> None:
    """Show current releases, unfinished runs, and how recent or given dates stand against their SLAs.

    It exits with 4 if a run is unfinished, else with 5 if a date is missing.
    """
    with shell_for(file, as_json) as shell:
        days = days_of(dates)
        records: list[dict[str, Any]] = []
        for id in [product] if product else shell.project.products:
            if records:
                shell.show("")
            records.append(_describe(shell, shell.project.product(id), days))
        shell.answer({"products": records})


def _describe(shell: Shell, product: "Product", days: Sequence[date]) -> dict[str, Any]:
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
        shell.suggest("To finish it:" if len(rows) == 1 else "To finish the oldest:", "retry", rows[0][0])
    return {
        "product": product.id,
        "release": release and release.describe(),
        "unfinished": unfinished,
        "sla": [{"port": port, **asdict(verdict)} for port, verdict in verdicts],
    }


def _headline(product: "Product", release: "Release | None") -> str:
    if release:
        return f"release {release.id}, {release.rows:,} rows, published {clock(release.published_at)}"
    return "no release yet" if product.keeps_releases else "its first port keeps no releases"


def _recent(product: "Product") -> list[date]:
    """The product's latest business dates, up to today where its SLA is kept."""
    from dataraft_core.definition import sla

    if not (zones := [output.sla.timezone for output in product.outputs.values() if output.sla]):
        return []
    daily, today = product.daily, sla.now().astimezone(ZoneInfo(zones[0])).date()
    last = min(today, daily.end) if daily and daily.end else today
    days = [last - timedelta(back) for back in reversed(range(RECENT_DAYS))]
    return [day for day in days if not daily or daily.covers(day)]


def _sla_row(product: "Product", port: str, verdict: "SlaVerdict") -> list[Any]:
    promise = product.outputs[port].sla
    assert promise
    moments = (moment and clock(moment, promise.timezone) for moment in (verdict.deadline, verdict.delivered_at))
    return [verdict.business_date, port, standing(verdict), *(moment or "" for moment in moments)]


def _ports(ports: dict[str, str]) -> Text:
    return Text(", ").join(Text.assemble(f"{name} ", status_text(state)) for name, state in ports.items())
