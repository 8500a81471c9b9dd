"""`erase`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import dataraft_core as dr
from dataraft_core.cli.codes import Exit
from dataraft_core.cli.console import shell_for
from dataraft_core.cli.options import File, Json
from dataraft_core.cli.progress import working
from dataraft_core.errors import DefinitionError


def erase(
    by: Annotated[str, Option(help="Who erases, for the log.")],
    reason: Annotated[str, Option(help="Why, for the log. It must not name the person.")],
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="A value that rows have exactly. Repeatable.")
    ] = None,
    where_file: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=PATH", help="A file with a value on each line, or - for standard input. Repeatable."),
    ] = None,
    apply: Annotated[bool, Option("--apply", help="Erase them. Without this, nothing changes.")] = False,
    lift: Annotated[bool, Option("--lift", help="Let rows with these values be delivered again.")] = False,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Preview erasing a person's rows from all of the project's releases, ports and private files.

    It exits with 4 if a port could not be reached.
    """
    with shell_for(file, as_json) as shell:
        values: dict[str, list[str]] = {}
        for column, value in map(_pair, where or ()):
            values.setdefault(column, []).append(value)
        for column, path in map(_pair, where_file or ()):
            text = sys.stdin.read() if path == "-" else Path(path).read_text("utf-8-sig")
            values.setdefault(column, []).extend(line.strip() for line in text.splitlines() if line.strip())
        if not values:
            raise DefinitionError("Give --where COLUMN=VALUE, or --where-file COLUMN=PATH.")
        options: dict[str, Any] = {
            "by": by,
            "reason": reason,
            "dbt": shell.project.dbt,
            "evidence": shell.project.evidence,
        }
        with working(shell, "erasing" if apply else "looking"):
            erasure = dr.erase(list(shell.subjects()), values, apply=apply, lift=lift, **options)
        if erasure.behind:
            shell.code = Exit.PARTIAL
        shell.answer(vars(erasure))
        shell.show(erasure)
        if not apply:
            shell.show("", "Nothing has changed. To go ahead, add --apply. It cannot be undone.")


def _pair(text: str) -> tuple[str, str]:
    column, _, value = text.partition("=")
    if not (column and value):
        raise DefinitionError("--where takes COLUMN=VALUE, and --where-file COLUMN=PATH.")
    return column, value
