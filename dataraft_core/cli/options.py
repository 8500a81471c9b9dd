"""The arguments and options that several commands share."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import Annotated

from typer import Argument, Option

from dataraft_core.errors import DefinitionError

DEFAULT_FILE = "dataraft.yaml"
LONGEST_RANGE = 10_000

ProductId = Annotated[
    str | None, Argument(metavar="PRODUCT", help="The product's id. It may be left out if there is only one.")
]
AnyProductId = Annotated[str | None, Argument(metavar="PRODUCT", help="One product's id. By default, all of them.")]
File = Annotated[
    str | None,
    Option(
        "--file",
        "-f",
        envvar="DATARAFT_FILE",
        metavar="PATH",
        help="The project: a YAML file, a Python file or a module.",
        show_default=DEFAULT_FILE,
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document, with no cell values.")]
Dates = Annotated[
    list[str] | None,
    Option("--date", "-d", metavar="DATE", help="A business date, or a range: 2026-05-01..2026-05-31. Repeatable."),
]
Data = Annotated[str | None, Option("--data", metavar="PATH", help="Read this file in place of the product's source.")]
LakePath = Annotated[
    str | None, Option("--lake", metavar="PATH", help="A lake's folder or address. No project file is needed.")
]
Layer = Annotated[str, Option("--layer", metavar="NAME", help="The layer of --lake that holds the product.")]


def span_of(text: str) -> tuple[date, date]:
    """The first and the last date of a range. One date is both."""
    from dataraft_core.definition.sla import as_date

    ends = text.split("..", 1)
    first, last = as_date(ends[0]), as_date(ends[-1])
    if first > last:
        raise DefinitionError(f"The range {text} ends before it starts.")
    return first, last


def days_of(written: Sequence[str] | None) -> list[date]:
    """The dates that `--date` names, each once and in order. A range includes both of its ends."""
    days: set[date] = set()
    for text in written or ():
        first, last = span_of(text)
        if (count := (last - first).days + 1) > LONGEST_RANGE:
            raise DefinitionError(f"The range {text} is longer than the limit of {LONGEST_RANGE:,} days.")
        days.update(first + timedelta(n) for n in range(count))
    return sorted(days)
