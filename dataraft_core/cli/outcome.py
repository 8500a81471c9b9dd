"""What a run did, and what its user can do next."""

from dataclasses import dataclass
from typing import Any

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, code_of_result
from dataraft_core.cli.console import Shell, option
from dataraft_core.cli.given import Given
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
    upstream = _upstream(result)
    for run in upstream:
        if not run.ok or run.ports:
            shell.show(run.renderable(shell.reword), "")
    shell.show(result.renderable(shell.reword))
    for run in (*upstream, result):
        if run.unfinished and not isinstance(run.error, UnfitError):
            shell.suggest("After the repair, this writes the remaining ports:", "retry", run.run_id)


def offer_waiver(shell: Shell, result: "dr.Result", given: Given) -> None:
    """If waivers alone would let the delivery through, show the command that gives them."""
    from dataraft_core.execution.waiving import waiver_for

    blocked = [run for run in (result, *_upstream(result)) if run.status == "blocked"]
    blocked = [run for run in blocked if run.checks or isinstance(run, dr.BundleResult)]
    if len(blocked) != 1 or shell.project.bundle_of(result.product) or not (waiver := waiver_for(blocked[0])):
        return
    names, digest = waiver
    day = result.business_date and result.definition.label(result.business_date)
    words = ["run", result.product, *option("--date", day), *option("--partition", result.partition), *given.words()]
    if blocked[0].is_full_read:
        words.append("--full")
    words += [word for name in names for word in ("--waive", name)]
    words += ["--digest", digest, "--by", "WHO", "--reason", "WHY"]
    shell.suggest("If the data is right as it is, waive that for this delivery alone:", *words)
    if blocked[0].definition.history_rules.keys() & set(names):
        shell.show("If later deliveries will be like this one, add --new-normal.")


def _upstream(result: "dr.Result") -> list["dr.Result"]:
    """Return the runs of the products that it read. A bundle's members are part of its own."""
    return [run for id, run in result.upstream.items() if id not in getattr(result, "members", ())]
