"""The arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

DEFAULT_FILE = "dataraft.yaml"

ProductId = Annotated[
    str | None,
    Argument(metavar="PRODUCT", help="The id of a product or a bundle. It may be left out if there is only one."),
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
    Option("--date", "-d", metavar="DATE", help="A date, a month (2026-05) or a range (A..B). Repeatable."),
]
Partitions = Annotated[
    list[str] | None,
    Option("--partition", "-p", metavar="VALUE", help="A value of the product's Each. By default, all. Repeatable."),
]
Data = Annotated[str | None, Option("--data", metavar="PATH", help="Read this file in place of the product's source.")]
Members = Annotated[
    list[str] | None,
    Option("--member", metavar="ID", help="Deliver only this member of a bundle. The others stay. Repeatable."),
]
Sources = Annotated[
    list[str] | None,
    Option("--source", metavar="NAME=PATH", help="Read this file in place of a member or an input. Repeatable."),
]
LakePath = Annotated[
    str | None, Option("--lake", metavar="PATH", help="A lake's folder or address. No project file is needed.")
]
Layer = Annotated[str, Option("--layer", metavar="NAME", help="The layer of --lake that holds the product.")]
