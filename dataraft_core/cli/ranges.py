"""Running a range of business dates, and the table of what became of each."""

from collections.abc import Callable, Generator, Sequence
from datetime import date
from typing import Any

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, gravest
from dataraft_core.cli.console import Shell
from dataraft_core.cli.given import Given
from dataraft_core.cli.outcome import Outcome, tell
from dataraft_core.cli.progress import working
from dataraft_core.display.text import status_text


def deliver_each(
    shell: Shell,
    product: "dr.Product | dr.Bundle",
    days: Sequence[date],
    given: Given,
    begin: Callable[..., Generator["dr.Event"]],
) -> dict[str, Any]:
    """Run the dates and show how each went. Returns that as the command's answer."""
    from dataraft_core.api.backfill import Backfill, status_of

    backfill, ended, partial = Backfill(days), {}, None
    with working(shell, product.id, len(days)) as progress:
        for result in backfill.results(begin, progress):
            ended[result.business_date] = Outcome.of(shell, result)
            if status_of(result) == "partial" and not partial:
                partial = result
    outcomes = {product.label(day): ended[day] for day in days if day in ended}
    if partial:
        tell(shell, partial)
        shell.show("")
    shell.code = gravest([shell.code, *(outcome.code for outcome in outcomes.values())])
    rows = [[day, status_text(each.status), _rows(each), _remarks(shell, each)] for day, each in outcomes.items()]
    shell.table(["date", "status", "rows", "remarks"], rows, right=["rows"])
    shell.show(backfill.summary())
    if blocked := next((day for day, outcome in outcomes.items() if outcome.code is Exit.BLOCKED), None):
        words = ["check", product.id, "--date", blocked, *given.words()]
        shell.suggest("To see the rows that block a date, and whether it can be waived:", *words)
    return {"runs": [outcome.record for outcome in outcomes.values()], "not_run": backfill.not_run}


def _rows(outcome: Outcome) -> str:
    if outcome.code is Exit.OK:
        return f"{outcome.record['rows']:,}"
    return f"{outcome.record['rows_read']:,}" if outcome.record["rows_read"] else ""


def _remarks(shell: Shell, outcome: Outcome) -> str:
    checks = list(outcome.record["checks"])
    for id, member in outcome.record.get("members", {}).items():
        checks += [{**check, "name": f"{id}/{check['name']}"} for check in member["checks"]]
    checks = [check for check in checks if check["status"] != "passed"]
    if outcome.code is Exit.BLOCKED:
        checks = [check for check in checks if check["status"] in ("failed", "error")]
    if outcome.code is not Exit.OK and not (outcome.code is Exit.BLOCKED and checks):
        lines = outcome.record["error"]["message"].splitlines()
        return shell.reword(next(line for line in lines if not line.startswith("No member of ")))
    named = ", ".join(map(_remark, checks[:3]))
    if len(checks) > 3:
        named += f" and {len(checks) - 3} more"
    return named


def _remark(check: dict[str, Any]) -> str:
    if check["total"] > 1:
        return f"{check['name']} {check['status']} ({check['failed']:,} of {check['total']:,})"
    return f"{check['name']} {check['status']}"
