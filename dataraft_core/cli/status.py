"""Where each product stands: its release, its unfinished runs, its SLAs and its history."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import date
from typing import Annotated, Any

from rich.text import Text
from typer import Option

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, gravest
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.dates import days_of
from dataraft_core.cli.options import AnyProductId, Dates, File, Json, ProductId
from dataraft_core.cli.progress import working
from dataraft_core.display.text import clock, counted, standing, status_text

RECENT_PERIODS = 7
Page = Annotated[str | None, Option("--html", metavar="PATH", help="Also write a page for the product's owner.")]


def status(
    product: AnyProductId = None,
    dates: Dates = None,
    html: Page = None,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Show current releases, unfinished runs, and how recent or given dates stand against their SLAs.

    It exits with 4 if a run is unfinished, else with 5 if a date is missing.
    """
    with shell_for(file, as_json) as shell:
        records: list[dict[str, Any]] = []
        for chosen in shell.products(product):
            if records:
                shell.show("")
            records.append(_describe(shell, chosen, _asked(chosen, dates, alone=bool(product))))
        oldest = {record["unfinished"][0]["run_id"]: record["product"] for record in records if record["unfinished"]}
        for run_id, owner in oldest.items():
            shell.suggest(f"To finish the oldest unfinished run of {owner}:", "retry", run_id)
        shell.answer({"products": records})
        if html:
            shell.show("", f"Wrote {_write_page(_overviews(shell, product, dates), html)}")


def backtest(
    product: ProductId = None,
    partition: Annotated[str | None, Option(metavar="VALUE", help="The value of the product's Each to judge.")] = None,
    last: Annotated[int, Option(min=1, metavar="N", help="Judge the latest N deliveries.")] = 365,
    planted: Annotated[int, Option(min=0, metavar="N", help="Plant each kind of fault in N of them.")] = 20,
    html: Page = None,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Show what a history rule would have said of the deliveries in the lake, and which faults it would catch."""
    with shell_for(file, as_json) as shell:
        from dataraft_core.api.overview import overview
        from dataraft_core.api.planning import plan_for

        chosen = shell.project.product(product)
        with working(shell, "replaying"):
            outcome = dr.backtest(chosen, partition=partition, last=last, planted=planted)
        shell.answer(outcome.describe())
        shell.show(outcome)
        if html:
            shell.show("", f"Wrote {_write_page([overview(plan_for(chosen), [], outcome.alarms)], html)}")


def _overviews(shell: Shell, id: str | None, dates: Sequence[str] | None) -> list[Any]:
    from dataraft_core.api.overview import overview
    from dataraft_core.api.planning import plan_for

    return [overview(plan_for(each), _asked(each, dates, alone=bool(id))) for each in shell.products(id)]


def _write_page(products: Sequence[Any], path: str) -> str:
    from dataraft_core.definition import sla
    from dataraft_core.definition.address import canonical
    from dataraft_core.display.pages import render
    from dataraft_core.storage.folder import split

    folder, name = split(canonical(path))
    folder.write(name, render("status.html", products=products, now=clock(sla.now())).encode(errors="replace"))
    return folder.uri(name)


def _describe(shell: Shell, product: "dr.Product", days: Sequence[date]) -> dict[str, Any]:
    from dataraft_core.api.planning import plan_for
    from dataraft_core.api.records import standings_of
    from dataraft_core.api.values import Values

    plan = plan_for(product)
    release, unfinished, values = plan.first_port.current_release(), dr.unfinished_runs(product), Values(plan)
    verdicts = [
        (port, verdict)
        for standings in standings_of(plan, (run for day in days or _recent(product) for run in values.expected(day)))
        for port, verdict in standings.items()
        if days or verdict.status != "not_due"
    ]
    shell.show(Text.assemble((product.id, "bold"), ": ", _headline(product, release)))
    if product.each:
        shell.table(["date", "port", product.each.column, "SLA", "deadline"], _rows_of_values(product, verdicts))
    else:
        shell.table(["date", "port", "SLA", "deadline", "delivered"], [_sla_row(product, *each) for each in verdicts])
    if any(verdict.status == "missing" for _, verdict in verdicts):
        shell.code = gravest([shell.code, Exit.MISSING])
    if unfinished:
        shell.code = Exit.PARTIAL
        rows = [[run["run_id"], _period(product, run), _ports(run["ports"])] for run in unfinished]
        shell.table(["unfinished run", "date", "ports"], rows)
    return {
        "product": product.id,
        "release": release and release.describe(),
        "unfinished": unfinished,
        "sla": [{"port": port, **asdict(verdict)} for port, verdict in verdicts],
    }


def _headline(product: "dr.Product", release: "dr.Release | None") -> str:
    if release:
        return f"release {release.id}, {counted(release.rows, 'row')}, published {clock(release.published_at)}"
    return "no release yet" if product.keeps_releases else "its first port keeps no releases"


def _asked(product: "dr.Product", dates: Sequence[str] | None, alone: bool) -> list[date]:
    """Return the dates of `--date`. Among several products, it names the period of each that holds the date."""
    if dates and not alone:
        dates = [text if ".." in text else f"{text}..{text}" for text in dates]
    return days_of(dates, product, any_date=True)


def _recent(product: "dr.Product") -> list[date]:
    """Return the latest periods of a product with an SLA, up to the current one."""
    from dataraft_core.api.due import periods_of, recent_periods, slas_of
    from dataraft_core.definition import sla

    if not slas_of(product):
        return []
    return list(filter(periods_of(product).expects, recent_periods(product, RECENT_PERIODS, sla.now())))


def _sla_row(product: "dr.Product", port: str, verdict: "dr.SlaVerdict") -> list[Any]:
    promise = product.outputs[port].sla
    assert promise
    delivered = clock(verdict.delivered_at, promise.timezone) if verdict.delivered_at else ""
    deadline = clock(verdict.deadline, promise.timezone)
    return [product.label(verdict.business_date), port, standing(verdict), deadline, delivered]


def _rows_of_values(product: "dr.Product", verdicts: Sequence[tuple[str, "dr.SlaVerdict"]]) -> list[list[Any]]:
    """Return one row for all values that stand alike. Those that are well are only counted."""
    from dataraft_core.definition.slice import Slice, labels

    alike: dict[tuple[Any, ...], list[dr.SlaVerdict]] = {}
    for port, verdict in verdicts:
        alike.setdefault((verdict.business_date, port, verdict.gravity, verdict.deadline), []).append(verdict)
    rows = []
    for (day, port, _, deadline), found in sorted(alike.items()):
        promise = product.sla_of(port, found[0].partition)
        assert promise
        named = labels([Slice(value=verdict.partition) for verdict in found], None)
        if len(found) > 3 and found[0].status in ("met", "not_due"):
            named = counted(len(found), "value")
        latest = max(found, key=lambda verdict: verdict.delivered_at or verdict.deadline)
        rows.append([product.label(day), port, named, standing(latest), clock(deadline, promise.timezone)])
    return rows


def _period(product: "dr.Product", run: Mapping[str, Any]) -> str:
    from dataraft_core.definition.slice import Slice

    return Slice.of([run["business_date"], run.get("partition")]).label(product.dated_by)


def _ports(ports: dict[str, str]) -> Text:
    return Text(", ").join(Text.assemble(f"{name} ", status_text(state)) for name, state in ports.items())
