"""The commands that ask a lake something: `sql` and `preview`."""

from typing import Annotated, Any

from typer import Argument, Option

import dataraft_core as dr
from dataraft_core.cli.codes import Exit
from dataraft_core.cli.console import shell_for
from dataraft_core.cli.dates import periods_in
from dataraft_core.cli.finding import lake_for_sql
from dataraft_core.cli.options import Dates, File, Json, LakePath, Layer
from dataraft_core.cli.progress import working
from dataraft_core.display.text import counted

_SHOWN_ROWS = 100
_CODES = {"completed": Exit.OK, "blocked": Exit.BLOCKED, "missing": Exit.MISSING}


def sql(
    query: Annotated[str, Argument(metavar="QUERY", help="One query in DuckDB's SQL. Products go by their ids.")],
    as_of: Annotated[
        str | None, Option(metavar="INSTANT", help="Read the lake as it stood then, such as 2026-05-04T18:00Z.")
    ] = None,
    lake: LakePath = None,
    layer: Layer = "products",
    file: File = None,
    as_json: Annotated[bool, Option("--json", help="Print all rows as one JSON document.")] = False,
) -> None:
    """Run a query on the lake's releases."""
    with shell_for(file, as_json) as shell:
        with working(shell, "reading"):
            rows = lake_for_sql(shell, query, lake, layer).sql(query, as_of)
        if as_json:
            shell.answer({"columns": rows.column_names, "rows": rows.to_pylist()})
        shown = zip(*(column.to_pylist() for column in rows.slice(0, _SHOWN_ROWS).columns), strict=True)
        shell.table(rows.column_names, [["null" if value is None else value for value in row] for row in shown])
        more = f", of which these are the first {_SHOWN_ROWS}. --json has all" if rows.num_rows > _SHOWN_ROWS else ""
        shell.show(f"{counted(rows.num_rows, 'row')}{more}")


def preview(
    dates: Dates = None,
    markdown: Annotated[bool, Option("--markdown", help="Print it for a pull request, with no cell values.")] = False,
    values: Annotated[bool, Option("--values", help="With --markdown, show figures and some rows.")] = False,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Show what changed definitions would do to production, which is only read.

    It exits with 0 if all would be published, 3 if a check would block, 5 if there is no data to try, and otherwise 1.
    """
    with shell_for(file, as_json) as shell:
        from dataraft_core.definition.period import plain_days

        project = shell.project
        days: list[Any] = []
        for text in dates or ():
            days += map(str, periods_in(text, plain_days())) if ".." in text else [text]
        bound = {name: project.product(product.id) for name, product in project.dbt_sources.items()}
        metrics: list[Any] = [*project.metrics.values(), *project.queries.values()]
        with working(shell, "preview") as progress:
            found = dr.preview(
                list(shell.subjects()), business_date=days, metrics=metrics, dbt=bound, progress=progress
            )
        shell.code = _CODES.get(found.status, Exit.ERROR)
        shell.answer(found.describe())
        if markdown and not as_json:
            print(shell.redact(found.markdown(values)), end="", file=shell.out.file)
        else:
            shell.show(found)
