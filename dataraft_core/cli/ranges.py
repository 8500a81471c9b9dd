"""Running a range of business dates or values, and the table of what became of each."""

from collections.abc import Callable, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, gravest
from dataraft_core.cli.console import Shell, option
from dataraft_core.cli.given import Given
from dataraft_core.cli.outcome import Outcome, tell
from dataraft_core.cli.progress import working
from dataraft_core.display.text import status_text

if TYPE_CHECKING:
    from dataraft_core.definition.slice import Slice

_MOST_SHOWN = 12


def deliver_each(
    shell: Shell,
    product: "dr.Product | dr.Bundle",
    runs: Sequence["Slice"],
    given: Given,
    begin: Callable[..., Generator["dr.Event"]],
) -> dict[str, Any]:
    """Run the slices and show how each went. Returns that as the command's answer."""
    from dataraft_core.api.backfill import Backfill, status_of

    backfill, ended, partial = Backfill(runs), {}, None
    with working(shell, product.id, len(runs)) as progress:
        for result in backfill.results(begin, progress):
            ended[result.record.slice] = Outcome.of(shell, result)
            if status_of(result) == "partial" and not partial:
                partial = result
    outcomes = {run: ended[run] for run in runs if run in ended}
    if partial:
        tell(shell, partial)
        shell.show("")
    shell.code = gravest([shell.code, *(outcome.code for outcome in outcomes.values())])
    _show_table(shell, product, outcomes)
    shell.show(backfill.summary())
    if blocked := next((run for run, outcome in outcomes.items() if outcome.code is Exit.BLOCKED), None):
        day = blocked.period and product.label(blocked.period)
        words = ["check", product.id, *option("--date", day), *option("--partition", blocked.value), *given.words()]
        shell.suggest(
            f"To see the rows that block {'one' if blocked.value else 'a date'}, and whether it can be waived:", *words
        )
    not_run = [run if run.value else run.period for run in backfill.not_run]
    return {"runs": [outcome.record for outcome in outcomes.values()], "not_run": not_run}


def _show_table(shell: Shell, product: "dr.Product | dr.Bundle", outcomes: Mapping["Slice", Outcome]) -> None:
    """Of many values, those that simply passed are only counted."""
    each = product.each if isinstance(product, dr.Product) else None
    rows = []
    for (day, value), outcome in outcomes.items():
        remarks = _remarks(shell, outcome)
        if remarks or not each or len(outcomes) <= _MOST_SHOWN:
            named = [*([product.label(day)] if day else []), *([value] if each else [])]
            rows.append([*named, status_text(outcome.status), _rows(outcome), remarks])
    heads = [*(["date"] if any(run.period for run in outcomes) else []), *([each.column] if each else [])]
    shell.table([*heads, "status", "rows", "remarks"], rows, right=["rows"])


def _rows(outcome: Outcome) -> str:
    if outcome.code is Exit.OK:
        return f"{outcome.record['rows']:,}"
    return f"{outcome.record['rows_read']:,}" if outcome.record["rows_read"] else ""


def _remarks(shell: Shell, outcome: Outcome) -> str:
    from dataraft_core.definition.slice import Slice, labels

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
    gaps = [Slice.of(gap) for read in outcome.record["inputs"].values() for gap in read.get("gaps", ())]
    if gaps:
        named = ", ".join(filter(None, [named, f"without {labels(gaps, None, most=3)}"]))
    return named


def _remark(check: dict[str, Any]) -> str:
    if check["total"] > 1:
        return f"{check['name']} {check['status']} ({check['failed']:,} of {check['total']:,})"
    return f"{check['name']} {check['status']}"
