"""What needs action, and where each product stands."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import date
from typing import Annotated, Any

from rich.text import Text
from typer import Option

import dataraft_core as dr
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.dates import days_of
from dataraft_core.cli.options import AnyProductId, Dates, File, Json, ProductId
from dataraft_core.cli.progress import working
from dataraft_core.display.pages import save
from dataraft_core.display.text import SHOWN_ROWS, clock, counted, standing, status_text
from dataraft_core.errors import LakeError

Page = Annotated[str | None, Option("--html", metavar="PATH", help="Also write a page for the product's owner.")]


def status(
    product: AnyProductId = None,
    dates: Dates = None,
    owner: Annotated[str | None, Option(metavar="NAME", help="Look only at this owner's products.")] = None,
    html: Page = None,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Show what is blocked, in error, missing, behind or stale, each with the command that puts it right.

    It exits with 0 only if all is well. With --date, only those dates can be missing.
    """
    with shell_for(file, as_json) as shell:
        from dataraft_core.api.state.status import owned_by, state_of
        from dataraft_core.api.state.survey import Survey

        def asked(each: "dr.Product") -> list[date]:
            return _asked(each, dates, alone=bool(product))

        survey = Survey(owned_by([shell.subject(product)] if product else list(shell.subjects()), owner))
        with working(shell, "looking"):
            state = state_of(survey, asked)
        shell.tell_of(state.findings)
        shell.show(state.summary)
        records = []
        # For all of a project, the details would bury what needs action.
        if as_json or product or dates or len(survey.subjects) == 1:
            for look in survey.asked_for():
                with contextlib.suppress(OSError, LakeError):
                    records.append(_describe(shell, shell.project.product(look.id), asked(look.product)))
        shell.answer({"ok": state.ok, "problems": shell.problems_in(state.findings), "products": records})
        if html:
            shell.show("", f"Wrote {_write_page(shell, survey, state, asked, html)}")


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
        from dataraft_core.api.state.status import state_of
        from dataraft_core.api.state.survey import Survey

        chosen = shell.project.product(product)
        with working(shell, "replaying"):
            outcome = dr.backtest(chosen, partition=partition, last=last, planted=planted)
        shell.answer(outcome.describe())
        shell.show(outcome)
        if html:
            survey = Survey(chosen)
            shell.show("", f"Wrote {_write_page(shell, survey, state_of(survey), lambda _: [], html, outcome)}")


def _write_page(shell: Shell, survey: Any, state: "dr.State", dates: Any, path: str, backtest: Any = None) -> str:
    from dataraft_core.api.overview import overviews
    from dataraft_core.definition import sla
    from dataraft_core.display.pages import render

    products = overviews(survey, state, dates, backtest.alarms if backtest else None)
    values = {"state": state, "products": products, "now": clock(sla.now()), "backtest": backtest}
    page = render("status.html", **values, reword=shell.reword, command=shell.command)
    return save(page, path)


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
    shell.show("", Text.assemble((product.id, "bold"), ": ", _headline(product, release)))
    if product.each:
        shell.table(["date", "port", product.each.column, "SLA", "deadline"], _rows_of_values(product, verdicts))
    else:
        shell.table(["date", "port", "SLA", "deadline", "delivered"], [_sla_row(product, *each) for each in verdicts])
    if unfinished:
        rows = [[run["run_id"], _period(product, run), _ports(run["ports"])] for run in unfinished[:SHOWN_ROWS]]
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
    from dataraft_core.api.state.missing import RECENT_PERIODS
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
