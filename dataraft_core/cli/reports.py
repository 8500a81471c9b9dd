"""The commands that measure metrics, freeze them as a report, and verify that."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import dataraft_core as dr
from dataraft_core.cli.codes import Exit
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.dates import span_of
from dataraft_core.cli.finding import as_lake, home_of, lake_for_sql, lakes_of, release_named
from dataraft_core.cli.options import File, LakePath
from dataraft_core.cli.progress import working
from dataraft_core.display.pages import save
from dataraft_core.errors import DefinitionError, choices

if TYPE_CHECKING:
    from dataraft_core.metrics.measurement import Measurement

Name = Annotated[str, Argument(metavar="NAME", help="The report's name.")]
Metrics = Annotated[list[str], Argument(metavar="METRIC", help="Metrics or queries of the project.")]
Period = Annotated[
    str | None, Option("--date", "-d", metavar="DATE", help="A date, a month or a range: 2026-01..2026-03.")
]
Groups = Annotated[
    list[str] | None,
    Option("--by", metavar="COLUMN", help="A figure for each value, or each week, month, quarter or year."),
]
ReleaseName = Annotated[
    str | None, Option("--release", metavar="ID", help="A release id or version number. By default, the current one.")
]
FiguresJson = Annotated[bool, Option("--json", help="Print the figures as one JSON document.")]


def measure(
    metrics: Metrics,
    period: Period = None,
    by: Groups = None,
    release: ReleaseName = None,
    file: File = None,
    as_json: FiguresJson = False,
) -> None:
    """Compute metrics on a release."""
    with shell_for(file, as_json) as shell:
        figures = _measured(shell, metrics, period, by, release)
        shell.answer({"measurements": [figure.describe() | {"gaps": figure.gaps} for figure in figures]})
        shell.show(*figures)


def freeze(
    name: Name,
    metrics: Metrics,
    period: Period = None,
    by: Groups = None,
    release: ReleaseName = None,
    allow_gaps: Annotated[bool, Option("--allow-gaps", help="Accept a period with dates that have no rows.")] = False,
    file: File = None,
    as_json: FiguresJson = False,
) -> None:
    """Measure metrics, and store the figures for good in the lake of their products."""
    with shell_for(file, as_json) as shell:
        figures = _measured(shell, metrics, period, by, release)
        lake = as_lake(*home_of(shell, figures[0].releases[0].product))
        with working(shell, "freezing"):
            report = dr.freeze_report(lake, name, figures, allow_gaps=allow_gaps)
        shell.answer({"report": name, "uri": report.uri, "measurements": [figure.describe() for figure in figures]})
        shell.show(report)


def verify(name: Name, lake: LakePath = None, file: File = None, as_json: FiguresJson = False) -> None:
    """Check a frozen report's digests and recompute its figures. A copy of the lake is all that it needs."""
    with shell_for(file, as_json) as shell:
        with working(shell, "verifying"):
            outcome = dr.verify_report(_lake_with(shell, name, lake), name)
        figures = [
            {
                "metric": figure.frozen.metric.name,
                "matches": figure.matches,
                "gaps": figure.frozen.gaps,
                "values": figure.rows(),
            }
            for figure in outcome.figures
        ]
        if not outcome.ok:
            shell.code = Exit.MISMATCH
        verdict = {"report": name, "ok": outcome.ok, "files": outcome.files, "findings": outcome.findings}
        shell.answer({**verdict, "figures": figures})
        shell.show(outcome)


def explain(
    name: Name,
    html: Annotated[str | None, Option(metavar="PATH", help="Also write it as a page.")] = None,
    lake: LakePath = None,
    file: File = None,
    as_json: FiguresJson = False,
) -> None:
    """Say which figures of a frozen report are different now, and which deliveries and rows have moved them."""
    with shell_for(file, as_json) as shell:
        with working(shell, "comparing"):
            explanation = dr.explain_report(_lake_with(shell, name, lake), name)
        if as_json:
            shell.answer(explanation.describe())
        shell.show(explanation)
        if html:
            shell.show("", f"Wrote {save(explanation.html(), html)}")


def _lake_with(shell: Shell, report: str, path: str | None) -> "dr.Lake":
    if not (lakes := lakes_of(shell, path)):
        raise DefinitionError("No product of this project publishes to a lake. Name one with --lake.")
    return next((lake for lake in lakes if report in dr.list_reports(lake)), lakes[0])


def _measured(
    shell: Shell, names: Sequence[str], period: str | None, by: Sequence[str] | None, release: str | None
) -> list["Measurement"]:
    queries = shell.project.queries
    metrics = [name for name in names if name not in queries]
    if (period or by or release) and not metrics:
        raise DefinitionError("A query chooses its own rows, so it takes no --date, --by or --release.")
    figures = _of_metrics(shell, metrics, period, by, release) if metrics else []
    asked = [queries[name] for name in dict.fromkeys(names) if name in queries]
    return [*figures, *(dr.measure(query, lake_for_sql(shell, query.sql)) for query in asked)]


def _of_metrics(
    shell: Shell, names: Sequence[str], period: str | None, by: Sequence[str] | None, release: str | None
) -> list["Measurement"]:
    """Measure the named metrics.

    Metrics of one product or bundle are all measured on the same release, even if another is published meanwhile.
    """
    from dataraft_core.api.planning import plan_for
    from dataraft_core.plan.releases import CurrentReleases

    declared = shell.project.metrics
    if unknown := [name for name in names if name not in declared]:
        raise DefinitionError(
            f"There is no metric {choices(unknown)}. The metrics are: {choices([*declared, *shell.project.queries])}."
        )
    metrics = [declared[name] for name in dict.fromkeys(names)]
    products = {metric.product_id for metric in metrics}
    if release and len(products) > 1:
        raise DefinitionError("--release names a release of one product, but these metrics are of several.")
    current, releases = CurrentReleases(), {}
    for named in products:
        home, id = home_of(shell, named)
        port = plan_for(shell.project.product(id)).first_port
        releases[named] = release_named(home, id, release) if release else current.of(port)
    at = between = None
    if period:
        between = span_of(period)
        if between[0] == between[1]:
            at, between = between[0], None
    with working(shell, "measuring"):
        return [dr.measure(metric, releases[metric.product_id], by=by, at=at, between=between) for metric in metrics]
