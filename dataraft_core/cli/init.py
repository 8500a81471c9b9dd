"""`init`: from the user's own file to a project."""

import os
from pathlib import Path
from typing import Annotated

from rich.text import Text
from typer import Argument, Option

import dataraft_core as dr
from dataraft_core.cli.console import Shell, counted, shell_for
from dataraft_core.cli.options import DEFAULT_FILE, Json
from dataraft_core.cli.outcome import conclude
from dataraft_core.cli.progress import working
from dataraft_core.errors import BlockedError, DefinitionError, choices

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
_READING = "Reading the file"


def init(
    path: Annotated[str, Argument(metavar="FILE", help="A CSV, Parquet, Excel or JSON lines file.")],
    id: Annotated[str | None, Option(help="The product's id. By default it is made from the file's name.")] = None,
    null: Annotated[
        list[str] | None, Option(help="Text that means a missing value. Repeatable.", rich_help_panel=_READING)
    ] = None,
    encoding: Annotated[str | None, Option(help="That of a CSV file, if not UTF-8.", rich_help_panel=_READING)] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.", rich_help_panel=_READING)] = None,
    as_json: Json = False,
) -> None:
    """Start a project from your own file: a drafted contract, a product, and a workspace for Dagster.

    It writes dataraft.yaml, definitions.py and workspace.yaml here, and never overwrites a file.
    """
    with shell_for(None, as_json) as shell:
        from dataraft_core.api.shorthand import as_source
        from dataraft_core.config.draft import draft, id_for
        from dataraft_core.config.writing import file_data, product_data, project_text

        shell.wording[r"Set the source's option `(\w+)`(?: to)?"] = r"Give --\1"
        if taken := [name for name in (DEFAULT_FILE, *_FOR_DAGSTER) if _is_taken(name)]:
            raise DefinitionError(
                f"init never overwrites, and this folder has {choices(taken)}. Delete that, or use another folder."
            )
        given = {"null": null, "encoding": encoding, "sheet": sheet}
        source = as_source(path).replace(**{name: value for name, value in given.items() if value})
        try:
            with working(shell, "reading"):
                product, rows, notes = draft(id or id_for(path), source)
        except BlockedError as error:
            conclude(shell, error.result)
            shell.show("", "No contract can be drafted from the file as it is. Repair it, and try again.")
            return
        data = {"source": file_data(product.source), **product_data(product), "outputs": {"lake": "lake"}}
        data["runs"] = "on_arrival"
        files = {DEFAULT_FILE: _PREAMBLE + project_text(product.id, data)}
        files |= {name: text for name, text in _FOR_DAGSTER.items() if not os.path.lexists(name)}
        for name, text in files.items():
            with Path(name).open("x", encoding="utf-8") as file:
                file.write(text)
        _present(shell, product, rows, notes, list(files))


def _is_taken(name: str) -> bool:
    """Whether a file is in the way.

    What an earlier `init` wrote for Dagster is no obstacle, so a draft can be deleted and made again.
    """
    if name in _FOR_DAGSTER and Path(name).is_file():
        return Path(name).read_text("utf-8", "replace") != _FOR_DAGSTER[name]
    return os.path.lexists(name)


def _present(shell: Shell, product: "dr.Product", rows: int, notes: list[str], files: list[str]) -> None:
    id, contract = product.id, product.contract
    assert contract
    shell.answer({"product": id, "contract": contract.describe(), "files": files, "notes": notes})
    roles = {name: "required" for name, column in contract.columns.items() if column.required}
    roles |= dict.fromkeys(contract.key, "key")
    columns = [[name, column.type, roles.get(name, "optional")] for name, column in contract.columns.items()]
    shell.show(Text.assemble((id, "bold"), f": a contract drafted from {counted(rows, 'row')}"))
    shell.table(["column", "type", ""], columns)
    shell.show(*notes, "", f"Wrote {choices(files)}.")
    shell.suggest(f"Look over {DEFAULT_FILE}, then publish the first release to ./lake:", "run", id)
    shell.show("", "To open it in Dagster, with the extra `ui` installed:", Text("  dagster dev", "cyan"))
