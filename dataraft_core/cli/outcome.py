"""What a run did, and what its user can do next."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, code_of_result
from dataraft_core.cli.console import Shell, option
from dataraft_core.display.text import status_text
from dataraft_core.errors import UnfitError


@dataclass(frozen=True)
class Outcome:
    """What is kept of one date of a range. A result holds its rows, so it is let go."""

    code: Exit
    record: dict[str, Any]

    @classmethod
    def of(cls, shell: Shell, result: "dr.Result") -> "Outcome":
        record = dr.inspect(result)
        if record["error"]:
            record["error"]["message"] = shell.redact(record["error"]["message"])
        return cls(code_of_result(result), record)

    @property
    def status(self) -> str:
        return "partial" if self.code is Exit.PARTIAL else self.record["status"]


def conclude(shell: Shell, result: "dr.Result") -> None:
    """End a command with the report of its one run."""
    outcome = Outcome.of(shell, result)
    shell.code = outcome.code
    shell.answer(outcome.record)
    tell(shell, result)


def tell(shell: Shell, result: "dr.Result") -> None:
    from dataraft_core.execution.report import renderable

    for run in result.upstream.values():
        if not run.ok or run.ports:
            shell.show(renderable(run, shell.reword), "")
    shell.show(renderable(result, shell.reword))
    for run in (*result.upstream.values(), result):
        if run.unfinished and not isinstance(run.error, UnfitError):
            shell.suggest("After the repair, this writes the remaining ports:", "retry", run.run_id)


def offer_waiver(shell: Shell, result: "dr.Result", data: str | None) -> None:
    """If waivers alone would let the delivery through, show the command that gives them."""
    from dataraft_core.gate.promises import checks_to_waive

    blocked = [run for run in (result, *result.upstream.values()) if run.status == "blocked" and run.checks]
    if len(blocked) != 1:
        return
    run = blocked[0]
    if names := checks_to_waive(run.definition, run.checks):
        words = ["run", result.product, *option("--date", result.business_date), *option("--data", data)]
        words += [word for name in names for word in ("--waive", name)]
        words += ["--digest", run.digest, "--by", "WHO", "--reason", "WHY"]
        shell.suggest("If the data is right as it is, waive that for this delivery alone:", *words)


def summarize(shell: Shell, outcomes: Sequence[Outcome], not_run: int) -> None:
    rows = [
        [outcome.record["business_date"], status_text(outcome.status), _rows(outcome), _remarks(shell, outcome)]
        for outcome in outcomes
    ]
    counts = Counter(outcome.status for outcome in outcomes) + Counter({"not run": not_run})
    passed = sum(outcome.record["rows"] for outcome in outcomes if outcome.code is Exit.OK)
    totals = []
    for status, count in counts.items():
        totals.append(f"{count:,} {status}")
        if status in ("published", "completed"):
            totals[-1] += f" ({passed:,} rows)"
    shell.table(["date", "status", "rows", "remarks"], rows, right=["rows"])
    shell.show(", ".join(totals))


def _rows(outcome: Outcome) -> str:
    if outcome.code is Exit.OK:
        return f"{outcome.record['rows']:,}"
    return f"{outcome.record['rows_read']:,}" if outcome.record["rows_read"] else ""


def _remarks(shell: Shell, outcome: Outcome) -> str:
    checks = [check for check in outcome.record["checks"] if check["status"] != "passed"]
    if outcome.code is Exit.BLOCKED:
        checks = [check for check in checks if check["status"] in ("failed", "error")]
    if outcome.code is not Exit.OK and not (outcome.code is Exit.BLOCKED and checks):
        return shell.reword(outcome.record["error"]["message"].splitlines()[0])
    named = ", ".join(map(_remark, checks[:3]))
    if len(checks) > 3:
        named += f" and {len(checks) - 3} more"
    return named


def _remark(check: dict[str, Any]) -> str:
    if check["total"] > 1:
        return f"{check['name']} {check['status']} ({check['failed']:,} of {check['total']:,})"
    return f"{check['name']} {check['status']}"
