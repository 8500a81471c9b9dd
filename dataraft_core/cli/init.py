"""`init`: from the user's own file to a project."""

import os
import re
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.text import Text
from typer import Argument, Option

import dataraft_core as dr
from dataraft_core.cli.console import Shell, option, shell_for
from dataraft_core.cli.options import DEFAULT_FILE, Json
from dataraft_core.cli.outcome import conclude
from dataraft_core.cli.progress import working
from dataraft_core.display.text import cell, counted
from dataraft_core.errors import BlockedError, DefinitionError, choices

if TYPE_CHECKING:
    from dataraft_core.config.draft import Draft
    from dataraft_core.config.file_set import FileSet

_PREAMBLE = """\
# A draft: only the types and the key block a delivery, and the rules warn. `dataraft contract suggest` later says more.
# Make it say what you know of the data, and give the contract a new version whenever you change it after a release.
#   a column:  {type: int64, required: true, min: 0, max: 100, allowed: [1, 2], unique: true}
#   a key:     key: [customer, day]
#   a rule that blocks:  no_refunds: "amount >= 0"
# In Dagster a product runs on_arrival of its file, with {schedule: "0 7 * * *"}, or after_inputs.
# To be told of blocked, late and missing data in Slack or Teams, add:  alerts: {webhook: "${ALERT_WEBHOOK}"}
version: 1
products:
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
_SHOWN_ROWS, _SHOWN_COLUMNS, _SHOWN_SKIPPED = 3, 8, 200


def _reading(help: str, metavar: str = "TEXT") -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Reading the file, in place of what init would guess")


def init(
    paths: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="CSV, Parquet, Excel, JSON or zip files of one table, their folder, a database, or a dbt project.",
        ),
    ],
    table: Annotated[str | None, Option(help="The table, if the source is a database.", metavar="NAME")] = None,
    id: Annotated[str | None, Option(help="The product's id. By default it is made from the file's name.")] = None,
    header: Annotated[str | None, _reading("The header's line, several as 3,4, or none.", "LINES")] = None,
    columns: Annotated[str | None, _reading("Names by position, as day,text,amount.", "NAMES")] = None,
    footer: Annotated[int | None, _reading("How many lines at the end are skipped.", "LINES")] = None,
    comment: Annotated[str | None, _reading("Lines that begin with this are skipped.")] = None,
    delimiter: Annotated[str | None, _reading("One character, or tab.")] = None,
    widths: Annotated[str | None, _reading("For columns of fixed width, that of each, as 10,8,30.", "NUMBERS")] = None,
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
    """Draft a product from your own files or table. A date in the files' names makes each of them a period.

    A folder of folders with such files makes each of those a sender. A dbt project gets a product for each seed.

    It writes dataraft.yaml, definitions.py and workspace.yaml here, or adds to the dataraft.yaml that is here.
    """
    with shell_for(None, as_json) as shell:
        from dataraft_core.config.draft import draft

        shell.wording[r"Set the source's option `(\w+)`(?: to)?"] = r"Give --\1"
        if not Path(DEFAULT_FILE).is_file() and (taken := list(filter(_is_taken, (DEFAULT_FILE, *_FOR_DAGSTER)))):
            raise DefinitionError(
                f"init never overwrites, and this folder has {choices(taken)}. Delete that, or use another folder."
            )
        shell.wording[r"([Ss]et|or|otherwise) (header|footer|delimiter|quote|escape|columns|records)="] = r"\1 --\2 "
        typed = {"header": header, "columns": columns, "footer": footer, "comment": comment, "delimiter": delimiter}
        typed |= {"quote": quote, "escape": escape, "decimal": decimal, "date_format": date_format}
        typed |= {"encoding": encoding, "sheet": sheet, "records": records, "widths": widths}
        given = {name: _option(name, value) for name, value in typed.items() if value is not None}
        if null:
            given["null"] = null
        if Path(paths[0], "dbt_project.yml").is_file():
            if len(paths) > 1 or table or id or given:
                raise DefinitionError("For a dbt project, give its folder and nothing else.")
            _init_dbt(shell, paths[0])
            return
        source, files, named = _source(paths, table, given)
        try:
            with working(shell, "reading"):
                drafted = draft(id or named, source, given, files)
        except BlockedError as error:
            conclude(shell, error.result)
            shell.show("", "No contract can be drafted from the file as it is. Repair it, and try again.")
            return
        _present(shell, drafted, _write(drafted), files)


def _init_dbt(shell: Shell, folder: str) -> None:
    from dataraft_core.adapters.yamltext import dump_yaml
    from dataraft_core.config.dbt_draft import draft_dbt
    from dataraft_core.config.environment import escaped

    if Path(DEFAULT_FILE).is_file():
        raise DefinitionError(f"init drafts a dbt project into a new {DEFAULT_FILE}, and this folder has one.")
    with working(shell, "dbt parse"):
        drafted = draft_dbt(folder)
    sections = {"version": 1, "products": drafted.products, "dbt": drafted.dbt}
    written = _write_new(dump_yaml(escaped(sections), flow=True))
    shell.answer({"products": list(drafted.products), "files": written, "notes": drafted.notes})
    shell.show(f"Drafted {counted(len(drafted.products), 'product')}, each bound in the place of its seed.")
    shell.show(*drafted.notes, "", f"Wrote {choices(written)}.")
    shell.show("To release a model, add a product with `source: {dbt_model: NAME}`.")
    shell.suggest(f"Look over {DEFAULT_FILE}, then publish to ./lake:", "run", "--all")


def _source(paths: list[str], table: str | None, given: dict[str, Any]) -> tuple[Any, "FileSet | None", str]:
    """Return what is read, the files behind it, and an id for its product."""
    from dataraft_core.api.shorthand import as_source
    from dataraft_core.config.draft import id_for
    from dataraft_core.config.file_set import file_set
    from dataraft_core.config.layout import with_format

    if table or paths[0].startswith(("duckdb:", "sqlite:", "postgres:", "postgresql:")):
        if not table or len(paths) > 1 or given:
            raise DefinitionError("For a database, give one address and --table, and no option for reading files.")
        return dr.Database(paths[0], table=table), None, id_for(f"{table.rpartition('.')[2]}.table")
    files = file_set(paths)
    named = id_for(files.own_path or (files.dated.template if files.dated else files.path))
    if "widths" in given:
        return dr.FixedWidth(files.path, **given), files, named
    return with_format(as_source(files.path)).replace(**given), files, named


def _write(drafted: "Draft") -> list[str]:
    """Write the product into a new project, or into the one that is here. Returns the names of the files."""
    from dataraft_core.config.writing import file_data, product_data, product_text

    product, source = drafted.product, drafted.product.source
    if isinstance(source, dr.Database):
        address = _variable_of(product) or source.url_or_connection
        data: dict[str, Any] = {"source": {"database": address, "table": source.table}}
        runs: Any = {"schedule": "0 7 * * *"}
    else:
        data, runs = {"source": file_data(source)}, "on_arrival"
    data |= {"outputs": {"lake": "lake"}, "runs": runs, **product_data(product)}
    text = product_text(product.id, data, drafted.evidence)
    if variable := _variable_of(product):
        text = text.replace(f"database: {variable}", f'database: "${{{variable}}}"', 1)
    if Path(DEFAULT_FILE).is_file():
        _add_to_project(product.id, text)
        return [DEFAULT_FILE]
    return _write_new(_PREAMBLE + textwrap.indent(text, "  "))


def _write_new(project: str) -> list[str]:
    files = {DEFAULT_FILE: project}
    files |= {name: text for name, text in _FOR_DAGSTER.items() if not os.path.lexists(name)}
    for name, text in files.items():
        with Path(name).open("x", encoding="utf-8") as file:
            file.write(text)
    return list(files)


def _variable_of(product: "dr.Product") -> str | None:
    """Return the name of the variable that stands for its source's address, if that has a password."""
    from dataraft_core.definition.address import redact

    source = product.source
    if isinstance(source, dr.Database) and redact(str(source.url_or_connection)) != source.url_or_connection:
        return "DATABASE_OF_" + re.sub(r"\W", "_", product.id).upper()
    return None


def _add_to_project(id: str, product: str) -> None:
    from dataraft_core.adapters.yamltext import read_yaml
    from dataraft_core.config.writing import with_product
    from dataraft_core.definition.address import canonical
    from dataraft_core.storage.folder import split

    project, text = read_yaml(DEFAULT_FILE), Path(DEFAULT_FILE).read_bytes().decode("utf-8", "surrogateescape")
    extended = with_product(project, text, product) if isinstance(project.data, dict) else None
    if extended is None:
        raise DefinitionError(f"init adds to {DEFAULT_FILE} only if that has `products:` with one on the lines below.")
    if id in {*project.data["products"], *(project.data.get("bundles") or ())}:
        raise DefinitionError(f"{DEFAULT_FILE} has {id} already. Delete that draft, or give another --id.")
    folder, name = split(canonical(Path(DEFAULT_FILE).resolve()))
    folder.write(name, extended.encode("utf-8", "surrogateescape"))


def _option(name: str, text: Any) -> Any:
    """Return the source's option for what was typed."""
    if name in ("header", "quote") and text.lower() in ("none", "false", "no"):
        return False if name == "header" else None
    if name in ("header", "widths"):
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
    if skipped := sorted(read.origin.skipped, key=lambda each: (each.file, each.line))[:_SHOWN_SKIPPED]:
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


def _present(shell: Shell, drafted: "Draft", written: list[str], files: "FileSet | None") -> None:
    product, contract, notes = drafted.product, drafted.product.contract, list(drafted.notes)
    assert contract
    dates = None
    if product.period and files:
        dates = "..".join(dict.fromkeys(map(product.label, (files.days[0], files.days[-1]))))
        notes.append(f"Each file is one {product.period.unit}, by the column {product.period.column}.")
    if product.each and files:
        notes.append(
            f"Each of the {len(files.senders):,} folders is one {product.each.column}, which is checked and published "
            "by itself. A new folder is taken as it comes."
        )
    if variable := _variable_of(product):
        notes.append(f"The address has a password, so it is not written down. Put it in the variable {variable}.")
    skipped = [{"line": each.line, "why": each.why} for each in drafted.read.origin.skipped]
    described = {"product": product.id, "contract": contract.describe()}
    shell.answer({**described, "files": written, "notes": notes, "skipped": skipped})
    roles = {name: "required" for name, column in contract.columns.items() if column.required}
    roles |= dict.fromkeys(contract.key, "key")
    columns = [[name, column.type, roles.get(name, "")] for name, column in contract.columns.items()]
    shell.show(Text.assemble((product.id, "bold"), f": a contract drafted from {counted(drafted.read.rows, 'row')}"))
    shell.table(["column", "type", ""], columns)
    _show_lines(shell, drafted.read)
    shell.show(*notes, "", f"Wrote {choices(written)}.")
    shell.suggest(f"Look over {DEFAULT_FILE}, then publish to ./lake:", "run", product.id, *option("--date", dates))
    shell.show("", "To open it in Dagster, with the extra `ui` installed:", Text("  dagster dev", "cyan"))
