"""What a run did, and what its user can do next."""

from dataclasses import dataclass
from typing import Any

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, code_of_result
from dataraft_core.cli.console import Shell, option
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
        day = result.business_date and result.definition.label(result.business_date)
        words = ["run", result.product, *option("--date", day), *option("--data", data)]
        if run.is_full_read:
            words.append("--full")
        words += [word for name in names for word in ("--waive", name)]
        words += ["--digest", run.digest, "--by", "WHO", "--reason", "WHY"]
        shell.suggest("If the data is right as it is, waive that for this delivery alone:", *words)
