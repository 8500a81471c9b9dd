"""`init`: from the user's own file to a project."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.text import Text
from typer import Argument, Option

import dataraft_core as dr
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.options import DEFAULT_FILE, Json
from dataraft_core.cli.outcome import conclude
from dataraft_core.cli.progress import working
from dataraft_core.display.text import cell, counted
from dataraft_core.errors import BlockedError, DefinitionError, choices

if TYPE_CHECKING:
    from dataraft_core.config.draft import Draft

_PREAMBLE = """\
# The contract is a draft from one delivery: a column is required if no row left it empty.
# Make it say what you know of the data, and give it a new version whenever you change it after a release.
#   a column:  {type: int64, required: false, min: 0, max: 100, allowed: [1, 2], unique: true}
#   a key:     key: [customer, day]
#   rules, beside the contract:  rules: {no_refunds: "amount >= 0"}
# In Dagster it runs whenever its file changes. It can also run with {schedule: "0 7 * * *"} or after_inputs.
# To be told of blocked, late and missing data in Slack or Teams, add:  alerts: {webhook: "${ALERT_WEBHOOK}"}
"""
_FOR_DAGSTER = {
    "definitions.py": f'''\
"""The Dagster code location of the products in {DEFAULT_FILE}."""

from pathlib import Path

import dataraft_dagster as drd

defs = drd.definitions_from_project(Path(__file__).with_name("{DEFAULT_FILE}"))
''',
    "workspace.yaml": "load_from:\n  - python_file: definitions.py\n",
}
_SHOWN_ROWS, _SHOWN_COLUMNS = 3, 8


def _reading(help: str, metavar: str = "TEXT") -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Reading the file, in place of what init would guess")


def init(
    path: Annotated[str, Argument(metavar="FILE", help="A CSV, Parquet, Excel, JSON, JSON lines or zip file.")],
    id: Annotated[str | None, Option(help="The product's id. By default it is made from the file's name.")] = None,
    header: Annotated[str | None, _reading("The header's line, several as 3,4, or none.", "LINES")] = None,
    columns: Annotated[str | None, _reading("Names by position, as day,text,amount.", "NAMES")] = None,
    footer: Annotated[int | None, _reading("How many lines at the end are skipped.", "LINES")] = None,
    comment: Annotated[str | None, _reading("Lines that begin with this are skipped.")] = None,
    delimiter: Annotated[str | None, _reading("One character, or tab.")] = None,
    quote: Annotated[str | None, _reading("The character around a field, or none.")] = None,
    escape: Annotated[str | None, _reading("The character that makes a quote or a delimiter part of a value.")] = None,
    decimal: Annotated[str | None, _reading("The decimal mark: a point or a comma.")] = None,
    date_format: Annotated[str | None, _reading("Such as %d.%m.%Y.")] = None,
    null: Annotated[list[str] | None, _reading("Text that means a missing value. Repeatable.")] = None,
    encoding: Annotated[str | None, _reading("That of a CSV file, if not UTF-8.")] = None,
    sheet: Annotated[str | None, _reading("The sheet of a workbook.")] = None,
    records: Annotated[str | None, _reading("The keys that lead to a JSON document's array, as data.items.")] = None,
    as_json: Json = False,
) -> None:
    """Start a project from your own file: a drafted contract, a product, and a workspace for Dagster.

    It writes dataraft.yaml, definitions.py and workspace.yaml here, and never overwrites a file.
    """
    with shell_for(None, as_json) as shell:
        from dataraft_core.api.shorthand import as_source
        from dataraft_core.config.draft import draft, id_for
        from dataraft_core.config.layout import with_format
        from dataraft_core.config.writing import file_data, product_data, project_text

        shell.wording[r"Set the source's option `(\w+)`(?: to)?"] = r"Give --\1"
        if taken := [name for name in (DEFAULT_FILE, *_FOR_DAGSTER) if _is_taken(name)]:
            raise DefinitionError(
                f"init never overwrites, and this folder has {choices(taken)}. Delete that, or use another folder."
            )
        shell.wording[r"([Ss]et|or|otherwise) (header|footer|delimiter|quote|escape|columns|records)="] = r"\1 --\2 "
        typed = {"header": header, "columns": columns, "footer": footer, "comment": comment, "delimiter": delimiter}
        typed |= {"quote": quote, "escape": escape, "decimal": decimal, "date_format": date_format}
        typed |= {"encoding": encoding, "sheet": sheet, "records": records}
        given = {name: _option(name, value) for name, value in typed.items() if value is not None}
        if null:
            given["null"] = null
        source = with_format(as_source(path)).replace(**given)
        try:
            with working(shell, "reading"):
                drafted = draft(id or id_for(path), source, given)
        except BlockedError as error:
            conclude(shell, error.result)
            shell.show("", "No contract can be drafted from the file as it is. Repair it, and try again.")
            return
        product = drafted.product
        data = {"source": file_data(product.source), **product_data(product), "outputs": {"lake": "lake"}}
        data["runs"] = "on_arrival"
        files = {DEFAULT_FILE: _PREAMBLE + project_text(product.id, data)}
        files |= {name: text for name, text in _FOR_DAGSTER.items() if not os.path.lexists(name)}
        for name, text in files.items():
            with Path(name).open("x", encoding="utf-8") as file:
                file.write(text)
        _present(shell, drafted, list(files))


def _option(name: str, text: Any) -> Any:
    """Return the source's option for what was typed."""
    if name in ("header", "quote") and text.lower() in ("none", "false", "no"):
        return False if name == "header" else None
    if name == "header":
        return [int(line) if line.strip().isdecimal() else line for line in text.strip("[]").split(",")]
    if name == "columns":
        return [column.strip() for column in text.split(",")]
    return "\t" if name == "delimiter" and text in ("tab", "\\t") else text


def _show_lines(shell: Shell, read: "dr.Delivery") -> None:
    """Show the first and the last rows that were taken, and every line that was not."""
    import numpy as np

    positions = np.union1d(
        np.arange(min(_SHOWN_ROWS, read.rows)), np.arange(max(read.rows - _SHOWN_ROWS, 0), read.rows)
    )
    names = read.schema.names[:_SHOWN_COLUMNS]
    lines = read.origin.locate(positions)[1] if read.origin.locate else positions + 1
    taken = (
        [line, *map(cell, row.values())]
        for line, row in zip(lines, read.take(positions, names).to_pylist(), strict=True)
    )
    shell.show("", "The first and the last rows:")
    shell.table(["line" if read.origin.locate else "row", *names], list(taken))
    if skipped := sorted(read.origin.skipped, key=lambda each: (each.file, each.line)):
        shell.show("", "Skipped. If any of this is a row, delete the draft and give --header or --footer:")
        shell.table(["line", "as", "text"], [[each.line, each.why, each.text[:120]] for each in skipped])
    shell.show("")


def _is_taken(name: str) -> bool:
    """Whether a file is in the way.

    What an earlier `init` wrote for Dagster is no obstacle, so a draft can be deleted and made again.
    """
    if name in _FOR_DAGSTER and Path(name).is_file():
        return Path(name).read_text("utf-8", "replace") != _FOR_DAGSTER[name]
    return os.path.lexists(name)


def _present(shell: Shell, drafted: "Draft", files: list[str]) -> None:
    id, contract, rows, notes = drafted.product.id, drafted.product.contract, drafted.read.rows, drafted.notes
    assert contract
    skipped = [{"line": each.line, "why": each.why} for each in drafted.read.origin.skipped]
    shell.answer({"product": id, "contract": contract.describe(), "files": files, "notes": notes, "skipped": skipped})
    roles = {name: "required" for name, column in contract.columns.items() if column.required}
    roles |= dict.fromkeys(contract.key, "key")
    columns = [[name, column.type, roles.get(name, "optional")] for name, column in contract.columns.items()]
    shell.show(Text.assemble((id, "bold"), f": a contract drafted from {counted(rows, 'row')}"))
    shell.table(["column", "type", ""], columns)
    _show_lines(shell, drafted.read)
    shell.show(*notes, "", f"Wrote {choices(files)}.")
    shell.suggest(f"Look over {DEFAULT_FILE}, then publish the first release to ./lake:", "run", id)
    shell.show("", "To open it in Dagster, with the extra `ui` installed:", Text("  dagster dev", "cyan"))
