"""The commands that take a delivery through the gate: check, run, retry and rollback."""

import functools
from collections.abc import Callable, Sequence
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, gravest
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.finding import release_named
from dataraft_core.cli.options import Data, Dates, File, Json, ProductId, days_of
from dataraft_core.cli.outcome import Outcome, conclude, offer_waiver, summarize, tell
from dataraft_core.cli.progress import working
from dataraft_core.errors import DefinitionError, choices, refuse

if TYPE_CHECKING:
    from dataraft_core.definition.product import Product
    from dataraft_core.execution.result import Result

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
        if any(given.values()) and (absent := [option for option, value in given.items() if not value]):
            raise DefinitionError(f"A waiver also needs {choices(absent)}. A blocked run shows the whole command.")
        if by == "WHO" or reason == "WHY":
            raise DefinitionError("Put your name in place of WHO, and the reason in place of WHY.")
        waiver = dr.Waiver(waive, digest=digest, by=by, reason=reason) if waive else None
        _deliver(shell, shell.project.product(product), dates, data, write=True, waiver=waiver, cache=cache)


def retry(
    run_id: Annotated[str | None, Argument(metavar="RUN_ID", help="The run, as `status` lists it.")] = None,
    assume: Annotated[
        list[str] | None,
        Option(metavar="PORT=OUTCOME", help="Settle a port whose outcome is unknown as `published` or `failed`."),
    ] = None,
    abandon: Annotated[bool, Option("--abandon", help="Give the run up. Ports that have its rows keep them.")] = False,
    catalogs: Annotated[bool, Option("--catalogs", help="Send catalogs the records that they missed.")] = False,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Finish a publication that stopped at a port, without reading its source again."""
    with shell_for(file, as_json) as shell:
        if bool(run_id) == catalogs or (catalogs and (assume or abandon)):
            raise DefinitionError("Give either a run id or --catalogs. `dataraft status` lists the unfinished runs.")
        if assume and abandon:
            raise DefinitionError("Give --assume or --abandon, not both.")
        if not run_id:
            _resend(shell)
        elif abandon:
            _abandon(shell, run_id)
        else:
            product = _owner(shell, run_id)
            assumed = {port: outcome for port, _, outcome in (text.partition("=") for text in assume or ())}
            with working(shell, product.id) as progress:
                result = dr.retry_ports(product, run_id, assume=assumed, progress=progress, **_common(shell))
            conclude(shell, result)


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
            options = {"by": by, "reason": reason, "progress": progress, **_common(shell)}
            result = dr.rollback(chosen, release, partitions=partitions, **options)
        conclude(shell, result)


def _common(shell: Shell) -> dict[str, Any]:
    return {"evidence": shell.project.evidence, "stop_on_failure": False}


def _deliver(shell: Shell, product: "Product", dates: Sequence[str] | None, data: str | None, **options: Any) -> None:
    days = days_of(dates)
    _refuse_strays(product, days)
    if options["write"] and not data:
        _build_dbt(shell, product)
    attempt = functools.partial(dr.run, product, data, **options, **_common(shell))
    if len(days) > 1:
        _deliver_each(shell, product, days, data, attempt)
        return
    with working(shell, product.id) as progress:
        result = attempt(business_date=days[0] if days else None, progress=progress)
    conclude(shell, result)
    offer_waiver(shell, result, data)


def _build_dbt(shell: Shell, product: "Product") -> None:
    from dataraft_core.config.project import dbt_models

    models = dbt_models(product)
    if unbound := [model.name for model in models if model.project != shell.project.dbt]:
        stale = (
            f"{choices(unbound)} is read as dbt last built it. To build it first, use a project with its DbtBinding."
        )
        shell.complain("Warning", "yellow", stale)
    if len(unbound) < len(models):
        with working(shell, "dbt build"):
            shell.project.build_dbt()


def _deliver_each(
    shell: Shell, product: "Product", days: Sequence[date], data: str | None, attempt: Callable[..., "Result"]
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
        words = ("check", product.id, "--date", blocked.record["business_date"], *["--data", data] * bool(data))
        shell.suggest("To see the rows that block a date, and whether it can be waived:", *words)


def _refuse_strays(product: "Product", days: Sequence[date]) -> None:
    """A range must not run half-way before one of its dates turns out not to be the product's."""
    from dataraft_core.api.run import settings_for
    from dataraft_core.execution.plan import run_problems

    if product.inputs:
        ends = [*days[:1], *days[-1:]]
        refuse(problem for day in ends for problem in run_problems(product, settings_for(product, business_date=day)))


def _owner(shell: Shell, run_id: str) -> "Product":
    from dataraft_core.api.run import settings_for
    from dataraft_core.definition.product import safe_name
    from dataraft_core.execution.journal import Journal

    for product in map(shell.project.product, shell.project.products):
        if Journal.load(settings_for(product).workdir, product.id, safe_name(run_id)):
            return product
    raise DefinitionError(
        f"No product has a publication {run_id!r} in its workdir. `dataraft status` lists the unfinished runs. "
        "A run that was blocked, or that stopped before its first port, is simply run again."
    )


def _abandon(shell: Shell, run_id: str) -> None:
    product = _owner(shell, run_id)
    if not any(run["run_id"] == run_id for run in dr.unfinished_runs(product)):
        raise DefinitionError(f"Run {run_id} of {product.id} is over, so there is nothing to abandon.")
    dr.abandon(product, run_id)
    shell.answer({"product": product.id, "run_id": run_id, "status": "abandoned"})
    shell.show(f"Run {run_id} of {product.id} is abandoned. Ports that have its rows keep them.")


def _resend(shell: Shell) -> None:
    with working(shell, "catalogs"):
        products = map(shell.project.product, shell.project.products)
        pending = {product.id: dr.resend_catalogs(product) for product in products if product.catalogs}
    left = [f"{id}: {count:,} still pending" for id, count in pending.items() if count]
    shell.code = Exit.PARTIAL if left else Exit.OK
    shell.answer({"pending": pending})
    shell.show(*left or ["No catalog record is pending."])
