"""The commands that take a delivery through the gate: check, run and rollback."""

import functools
from collections.abc import Callable, Sequence
from datetime import date
from typing import Annotated, Any

from typer import Option

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, gravest
from dataraft_core.cli.console import Shell, option, shell_for
from dataraft_core.cli.finding import release_named
from dataraft_core.cli.options import Data, Dates, File, Json, ProductId, days_of
from dataraft_core.cli.outcome import Outcome, conclude, offer_waiver, summarize, tell
from dataraft_core.cli.progress import working
from dataraft_core.errors import DefinitionError, choices, refuse

_WAIVER = "Waiver"


def check(
    product: ProductId = None, dates: Dates = None, data: Data = None, file: File = None, as_json: Json = False
) -> None:
    """Run the gate on a delivery, and write nothing."""
    with shell_for(file, as_json) as shell:
        _deliver(shell, shell.project.product(product), dates, data, write=False)


def run(
    product: ProductId = None,
    dates: Dates = None,
    data: Data = None,
    cache: Annotated[bool, Option("--cache", help="Skip a delivery that the current release already holds.")] = False,
    waive: Annotated[
        list[str] | None, Option(metavar="CHECK", help="Let this check fail. Repeatable.", rich_help_panel=_WAIVER)
    ] = None,
    digest: Annotated[
        str | None, Option(help="The delivery's digest, which a blocked run shows.", rich_help_panel=_WAIVER)
    ] = None,
    by: Annotated[str | None, Option(help="Who waives it.", rich_help_panel=_WAIVER)] = None,
    reason: Annotated[str | None, Option(help="Why.", rich_help_panel=_WAIVER)] = None,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Check a delivery and publish it to the product's ports.

    A range of dates goes on past those that are blocked or missing, and stops at a port that fails.
    """
    with shell_for(file, as_json) as shell:
        given = {"--waive": waive, "--digest": digest, "--by": by, "--reason": reason}
        if any(given.values()) and (absent := [name for name, value in given.items() if not value]):
            raise DefinitionError(f"A waiver also needs {choices(absent)}. A blocked run shows the whole command.")
        if by == "WHO" or reason == "WHY":
            raise DefinitionError("Put your name in place of WHO, and the reason in place of WHY.")
        waiver = dr.Waiver(waive, digest=digest, by=by, reason=reason) if waive else None
        _deliver(shell, shell.project.product(product), dates, data, write=True, waiver=waiver, cache=cache)


def rollback(
    to: Annotated[str, Option(metavar="RELEASE", help="The release to go back to: its id, or its version number.")],
    by: Annotated[str, Option(help="Who rolls back.")],
    reason: Annotated[str, Option(help="Why.")],
    product: ProductId = None,
    dates: Dates = None,
    partition: Annotated[
        list[str] | None, Option(metavar="VALUE", help="A partition that is not a business date. Repeatable.")
    ] = None,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Publish an earlier release's rows again, through the gate and every port."""
    with shell_for(file, as_json) as shell:
        chosen = shell.project.product(product)
        release = release_named(chosen.primary, chosen.id, to) if chosen.keeps_releases else to
        partitions = [*days_of(dates), *(partition or ())]
        with working(shell, chosen.id) as progress:
            options = {"by": by, "reason": reason, "progress": progress, **shell.run_options}
            result = dr.rollback(chosen, release, partitions=partitions, **options)
        conclude(shell, result)


def _deliver(shell: Shell, product: "dr.Product", dates: Dates, data: str | None, **options: Any) -> None:
    days = days_of(dates)
    _refuse_strays(product, days)
    if options["write"] and not data:
        _build_dbt(shell, product)
    attempt = functools.partial(dr.run, product, data, **options, **shell.run_options)
    if len(days) > 1:
        _deliver_each(shell, product, days, data, attempt)
        return
    with working(shell, product.id) as progress:
        result = attempt(business_date=next(iter(days), None), progress=progress)
    conclude(shell, result)
    offer_waiver(shell, result, data)


def _build_dbt(shell: Shell, product: "dr.Product") -> None:
    from dataraft_core.config.project import dbt_models

    models = dbt_models(product)
    if unbound := [model.name for model in models if model.project != shell.project.dbt]:
        advice = "To build it first, use a project with its DbtBinding."
        shell.complain("Warning", "yellow", f"{choices(unbound)} is read as dbt last built it. {advice}")
    if len(unbound) < len(models):
        with working(shell, "dbt build"):
            build = shell.project.build_dbt()
        shell.show(repr(build), "")


def _deliver_each(
    shell: Shell, product: "dr.Product", days: Sequence[date], data: str | None, attempt: Callable[..., "dr.Result"]
) -> None:
    outcomes: list[Outcome] = []
    with working(shell, product.id, len(days)) as progress:
        for day in days:
            result = attempt(business_date=day, progress=progress)
            outcomes.append(Outcome.of(shell, result))
            # A port that is down would fail for every later date too, and each would be left to retry.
            if outcomes[-1].code is Exit.PARTIAL:
                break
    if outcomes[-1].code is Exit.PARTIAL:
        tell(shell, result)
        shell.show("")
    shell.code = gravest(outcome.code for outcome in outcomes)
    shell.answer({"runs": [outcome.record for outcome in outcomes], "not_run": days[len(outcomes) :]})
    summarize(shell, outcomes, len(days) - len(outcomes))
    if blocked := next((outcome for outcome in outcomes if outcome.code is Exit.BLOCKED), None):
        words = ["check", product.id, *option("--date", blocked.record["business_date"]), *option("--data", data)]
        shell.suggest("To see the rows that block a date, and whether it can be waived:", *words)


def _refuse_strays(product: "dr.Product", days: Sequence[date]) -> None:
    """Raise if a date is not the product's, so that a range does not stop half-way for that."""
    from dataraft_core.api.planning import plan_for
    from dataraft_core.plan.validation import run_problems

    refuse(problem for day in [*days[:1], *days[-1:]] for problem in run_problems(plan_for(product), day))
