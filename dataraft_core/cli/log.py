"""`log`: all that has happened to a project's products."""

import itertools
from typing import Annotated, Any

from typer import Option

import dataraft_core as dr
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.finding import as_lake, lakes_of
from dataraft_core.cli.options import AnyProductId, File, Json, LakePath, Layer
from dataraft_core.display.text import clock, status_text


def log(
    product: AnyProductId = None,
    last: Annotated[int, Option(min=0, metavar="N", help="List only the newest N. 0 lists all.")] = 50,
    lake: LakePath = None,
    layer: Layer = "products",
    file: File = None,
    as_json: Json = False,
) -> None:
    """List deliveries, blocked attempts, waivers and rollbacks, oldest first, with who did them and why."""
    with shell_for(file, as_json) as shell:
        from dataraft_core.api.log import entries_of

        if lake or not shell.has_project:
            entries = dr.log(lakes_of(shell, lake, layer)[0], product)
        else:
            homes = {each.id: each.primary for each in shell.products(product)}
            homes |= {bundle.id: home for id, home in homes.items() if (bundle := shell.project.bundle_of(id))}
            if product:
                homes = {id: as_lake(home, id) for id, home in homes.items()}
            found = (entries_of(home, id) for id, home in homes.items() if isinstance(home, dr.Lake))
            entries = sorted(itertools.chain.from_iterable(found), key=lambda entry: entry.at)
        shown = entries[-last:]
        headers = ["at", "product", "for", "what", "release", "digest", "by", "account", "detail", "reason"]
        shell.table(headers, [_log_row(shell, entry) for entry in shown])
        if len(shown) < len(entries):
            shell.show(f"The newest {len(shown):,} of {len(entries):,}. --last 0 lists them all.")
        elif not entries:
            shell.show("Nothing has been delivered yet.")
        records = [{**vars(entry), "detail": shell.redact(entry.detail)} for entry in shown]
        shell.answer({"total": len(entries), "entries": records})


def _log_row(shell: Shell, entry: "dr.LogEntry") -> list[Any]:
    from dataraft_core.definition.slice import Slice

    what = [
        clock(entry.at),
        entry.product,
        Slice(entry.business_date, entry.partition).label(None),
        status_text(entry.kind),
    ]
    texts = (
        entry.release,
        (entry.digest or "")[:12],
        entry.by,
        entry.account,
        shell.reword(entry.detail),
        entry.reason,
    )
    return [*what, *(text or "" for text in texts)]
