"""`retry` and `sync`: finishing or giving up what runs have left undone."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Option

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, gravest
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.dates import days_of
from dataraft_core.cli.given import Given
from dataraft_core.cli.options import AnyProductId, Dates, File, Json, Partitions
from dataraft_core.cli.outcome import Outcome, conclude, offer_waiver, tell
from dataraft_core.cli.progress import working
from dataraft_core.cli.slices import named_slices
from dataraft_core.display.text import counted
from dataraft_core.errors import BackendError, DefinitionError, PublishError

_NOTHING_TO_DO = "No port is behind its lake, and nothing is stale."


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
                result = dr.retry_ports(product, run_id, assume=assumed, progress=progress, **shell.run_options)
            conclude(shell, result)


def sync(
    product: AnyProductId = None,
    port: Annotated[str | None, Option(metavar="NAME", help="Write only this port.")] = None,
    dates: Dates = None,
    partition: Partitions = None,
    reset: Annotated[
        bool, Option("--reset", help="Load the port anew from the current release, in place of all that it has.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what it would do.")] = False,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Send each port what it has missed or lost, and rebuild what is stale.

    With --port, nothing is rebuilt, and --date sends the port a date in any case.
    """
    with shell_for(file, as_json) as shell:
        subjects = [shell.subject(product)] if product or port else list(shell.subjects())
        if dry_run:
            if port or dates or partition or reset:
                raise DefinitionError("--dry-run takes no --port, --date, --partition or --reset.")
            _preview(shell, subjects)
            return
        outcomes, not_erased = _sync_ports(shell, subjects, port, dates, partition, reset)
        left = [] if port else _rebuild(shell, subjects, outcomes)
        shell.code = gravest([*(outcome.code for outcome in outcomes), Exit.PARTIAL if not_erased else Exit.OK])
        for sentence in not_erased:
            shell.show(sentence)
        shell.tell_of(left)
        shell.answer({"runs": [outcome.record for outcome in outcomes], "problems": shell.problems_in(left)})
        if not (outcomes or left or not_erased):
            shell.show("No port is behind its lake." if port else _NOTHING_TO_DO)


def _preview(shell: Shell, subjects: Sequence[Any]) -> None:
    findings = [each for each in dr.status(subjects).findings if each.kind in ("behind", "stale")]
    for finding in (each for each in findings if each.is_for_sync):
        shell.show(f"Would {'rebuild' if finding.kind == 'stale' else 'send'} {finding.sentence}")
    shell.tell_of(each for each in findings if not each.is_for_sync)
    shell.code = Exit.OK
    shell.answer({"runs": [], "problems": shell.problems_in(findings)})
    if not findings:
        shell.show(_NOTHING_TO_DO)


def _sync_ports(
    shell: Shell, subjects: Sequence[Any], port: str | None, dates: Dates, values: Partitions, reset: bool
) -> tuple[list[Outcome], list[str]]:
    """Return the outcome of each run, and a sentence for each port that is still owed an erasure."""
    from dataraft_core.api.sync import sync_ports

    outcomes = []
    not_erased: list[str] = []
    for subject in subjects:
        for day, value in named_slices(subject, days_of(dates, subject, any_date=True), values):
            with working(shell, subject.id) as progress:
                asked = (subject, port, day, value, reset, shell.project.evidence, None, progress)
                results = list(sync_ports(*asked, not_erased=not_erased.append))
            for result in results:
                tell(shell, result)
                outcomes.append(Outcome.of(shell, result))
    return outcomes, not_erased


def _rebuild(shell: Shell, subjects: Sequence[Any], outcomes: list[Outcome]) -> list[Any]:
    """Add the outcome of each rebuild, and return the findings that need a person."""
    from dataraft_core.api.state.rebuild import Rebuilding
    from dataraft_core.api.state.survey import Survey

    rebuilding = Rebuilding(Survey(subjects), shell.project.evidence)
    for result in rebuilding.results():
        outcomes.append(Outcome.of(shell, result))
        if result.ok:
            shell.show(f"{result.title}: rebuilt, {counted(result.rows, 'row')}")
        else:
            tell(shell, result)
            offer_waiver(shell, result, Given(upstream=False))
    return rebuilding.left_over()


def _owner(shell: Shell, run_id: str) -> "dr.Product | dr.Bundle":
    from dataraft_core.api.retry import has_run

    outage = None
    # A member may have a run of its own from before it joined.
    owners: list[dr.Product | dr.Bundle] = [*map(shell.project.bundle, shell.project.bundles), *shell.products()]
    for product in owners:
        try:
            if has_run(product, run_id):
                return product
        except (BackendError, PublishError) as error:
            # Another product's first port must not stand in the way.
            outage = error
    raise outage or DefinitionError(
        f"No product has a publication {run_id!r} in its lake or its workdir. `dataraft status` lists the unfinished "
        "runs. A run that was blocked, or that stopped before its first port, is simply run again."
    )


def _abandon(shell: Shell, run_id: str) -> None:
    from dataraft_core.api.retry import has_failed_attempt, is_over

    if failed := next((each for each in shell.subjects() if has_failed_attempt(each, run_id)), None):
        dr.abandon(failed, run_id)
        shell.answer({"product": failed.id, "run_id": run_id, "status": "abandoned"})
        shell.show(f"Run {run_id} of {failed.id} is abandoned, so `status` no longer waits for its correction.")
        return
    product = _owner(shell, run_id)
    if is_over(product, run_id):
        raise DefinitionError(f"Run {run_id} of {product.id} is over, so there is nothing to abandon.")
    dr.abandon(product, run_id)
    shell.answer({"product": product.id, "run_id": run_id, "status": "abandoned"})
    shell.show(f"Run {run_id} of {product.id} is abandoned. Ports that have its rows keep them.")


def _resend(shell: Shell) -> None:
    with working(shell, "catalogs"):
        pending = {product.id: dr.resend_catalogs(product) for product in shell.products() if product.catalogs}
    left = [f"{id}: {count:,} still pending" for id, count in pending.items() if count]
    if left:
        shell.code = Exit.PARTIAL
    shell.answer({"pending": pending})
    shell.show(*left or ["No catalog record is pending."])
