"""The commands that compare contracts, and exchange them with other tools."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from rich.text import Text
from typer import Argument, Option

import dataraft_core as dr
from dataraft_core.cli.codes import Exit
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.finding import home_of, release_named
from dataraft_core.cli.options import AnyProductId, File, Json, ProductId
from dataraft_core.cli.progress import working
from dataraft_core.display.text import counted, status_text
from dataraft_core.errors import DefinitionError, NoReleaseError


class Format(StrEnum):
    ODCS = "odcs"
    DBT_SOURCE = "dbt-source"
    DBT_MODEL = "dbt-model"


def suggest(product: ProductId = None, file: File = None, as_json: Json = False) -> None:
    """Propose the promises that every delivery in the lake has kept. It changes no file."""
    with shell_for(file, as_json) as shell:
        from dataraft_core.adapters.yamltext import dump_yaml
        from dataraft_core.config.suggest import suggestions

        chosen = shell.project.product(product)
        with working(shell, "reading"):
            deliveries, found = suggestions(chosen)
        shell.answer({"product": chosen.id, "deliveries": deliveries, "suggestions": list(map(_without_values, found))})
        shell.show(
            Text.assemble((chosen.id, "bold"), f": {counted(len(found), 'suggestion')} from {deliveries:,} deliveries")
        )
        rows = [[each.subject, dump_yaml(each.setting, flow=True).strip(), each.evidence] for each in found]
        shell.table(["for", "add", "since"], rows)
        if found:
            shell.show(
                f"What has held {deliveries:,} times may still fail about once in {deliveries + 2:,} deliveries. "
                "Take only what must hold, and give the contract a new version."
            )


def _without_values(suggestion: Any) -> dict[str, Any]:
    setting = {name: len(value) if name == "allowed" else value for name, value in suggestion.setting.items()}
    return {"for": suggestion.subject, "add": setting, "since": suggestion.evidence}


def diff(
    product: AnyProductId = None,
    against: Annotated[
        str | None, Option(metavar="PATH", help="The old contract: another project file, or an ODCS file.")
    ] = None,
    release: Annotated[
        str | None, Option(metavar="ID", help="The release that has the old contract. By default, the current one.")
    ] = None,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Compare the project's contracts with the released ones, and list whom each change breaks.

    It exits with 6 if a change is breaking, or if the promises changed and the version did not.
    """
    with shell_for(file, as_json) as shell:
        if against and release:
            raise DefinitionError("Give --against or --release, not both.")
        ids = list(shell.project.products)
        if product or release:
            ids = [shell.project.product(product).id]
        earlier = _declared_in(shell, against, product) if against else _released(shell, ids, release)
        if not (olds := {id: old for id, old in earlier.items() if product in (None, id)}):
            raise NoReleaseError(f"{against or 'The current releases'} gave no contract to compare with.")
        records = [_compare(shell, id, olds.get(id)) for id in dict.fromkeys([*ids, *olds])]
        shell.answer({"ok": shell.code is Exit.OK, "products": records})


def import_(
    path: Annotated[str, Argument(metavar="FILE", help="An Open Data Contract, or a dbt schema file.")],
    table: Annotated[str | None, Option(help="The table to import, if the contract has several.")] = None,
    reference: Annotated[
        list[str] | None,
        Option(metavar="TABLE=SOURCE", help="The product or file that a foreign key points to. Repeatable."),
    ] = None,
    skip_unsupported: Annotated[
        bool, Option("--skip-unsupported", help="Accept the loss of rules that cannot be enforced.")
    ] = False,
) -> None:
    """Print an Open Data Contract, or a table of a dbt schema file, as a project file. Add a source and ports to it."""
    with shell_for(None, False) as shell:
        from dataraft_core.adapters.yamltext import load_yaml
        from dataraft_core.config.writing import product_data, project_text
        from dataraft_core.dbt.importing import SECTIONS

        tables = {name: source or name for name, _, source in (text.partition("=") for text in reference or ())}
        data = load_yaml(path)
        is_dbt = isinstance(data, dict) and "apiVersion" not in data and data.keys() & SECTIONS
        read = dr.import_dbt if is_dbt else dr.import_odcs
        imported = read(path, table, references=tables, skip_unsupported=skip_unsupported)
        print(project_text(imported.product.id, product_data(imported.product)), end="")
        for note in imported.notes:
            shell.complain("Note", "yellow", note)


def export(
    product: ProductId = None,
    format: Annotated[Format, Option(help="What to print.")] = Format.ODCS,
    odcs_version: Annotated[str, Option(metavar="VERSION", help="3.0, 3.1 or 3.2.")] = "3.2",
    file: File = None,
) -> None:
    """Print a product's contract and rules as an Open Data Contract, or as dbt YAML with tests."""
    with shell_for(file, False) as shell:
        chosen = shell.project.product(product)
        if format is Format.ODCS:
            print(dr.export_odcs_yaml(chosen, odcs_version), end="")
            return
        exported = dr.export_dbt(chosen, format.removeprefix("dbt-"))
        print(exported.yaml, end="")
        for lost in exported.omitted:
            shell.complain("Not exported", "yellow", lost)


def _released(shell: Shell, ids: list[str], name: str | None) -> dict[str, "dr.Contract"]:
    """Return the contracts of the products' releases. A release records its contract, but not its rules."""
    from dataraft_core.api.planning import plan_for

    if name:
        found = [release_named(*home_of(shell, ids[0]), name)]
    else:
        found = [plan_for(shell.project.product(id)).first_port.current_release() for id in ids]
    recorded = {release.product: release.record.contract for release in found if release}
    parts = ("columns", "key", "version", "allow_extra", "allow_empty")
    return {id: dr.Contract(**{part: record[part] for part in parts}) for id, record in recorded.items() if record}


def _declared_in(shell: Shell, path: str, id: str | None) -> dict[str, "dr.Product"]:
    from dataraft_core.adapters.yamltext import load_yaml

    data = None
    if Path(path).suffix.lower() in (".yaml", ".yml", ".json"):
        data = load_yaml(path)
    if not (isinstance(data, dict) and "apiVersion" in data):
        return {id: product for id, product in dr.load_project(path).products.items() if product.contract}
    id, tables = shell.project.product(id).id, data.get("schema")
    table = id if isinstance(tables, list) and len(tables) > 1 else None
    imported = dr.import_odcs(path, table, references=shell.project.products, skip_unsupported=True)
    for rule in imported.skipped:
        shell.complain("Not compared", "yellow", rule)
    return {id: imported.product}


def _compare(shell: Shell, id: str, old: "dr.Contract | dr.Product | None") -> dict[str, Any]:
    project, title = shell.project, Text.assemble((id, "bold"), ": ")
    if old is None:
        shell.show(title + "no earlier contract")
        return {"product": id, "verdict": "new"}
    if not (new := project.products.get(id)) or not new.contract:
        shell.code = Exit.MISMATCH
        gone = "contract" if new else "product"
        shell.show(title + status_text("breaking") + f", the {gone} is gone")
        return {"product": id, "verdict": "breaking", "removed": True}

    found = dr.diff_contracts(old, new)
    reached = project.affected(id, found)
    verdict = "unchanged"
    if found.breaking:
        verdict = "breaking"
    elif found.changes:
        verdict = "compatible"
    if found.breaking or found.version_reused:
        shell.code = Exit.MISMATCH
    before, after = found.old.version or "none", found.new.version or "none"
    title += status_text(verdict)
    if before != after:
        title += f", version {before} to {after}"
    shell.show(title)
    rows = [[c.subject, c.what, _effect(c.breaks_producers), _effect(c.breaks_consumers)] for c in found.changes]
    shell.table(["subject", "change", "for producers", "for consumers"], rows)
    shell.table(["affected", "why"], [[f"{one.kind} {one.name}", one.reason] for one in reached])
    if found.version_reused:
        shell.show("The promises changed but the version did not. A lake refuses that, so give it a new version.")
    return {"product": id, "verdict": verdict, **found.describe(), "affected": [one.describe() for one in reached]}


def _effect(breaks: bool) -> Text:
    return status_text("breaking") if breaks else status_text("compatible")
