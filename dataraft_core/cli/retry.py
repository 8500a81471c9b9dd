"""`retry` and `sync`: finishing or giving up what runs have left undone."""

from typing import Annotated, Any

from typer import Argument, Option

import dataraft_core as dr
from dataraft_core.cli.codes import Exit, gravest
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.dates import days_of
from dataraft_core.cli.options import AnyProductId, Dates, File, Json, Partitions
from dataraft_core.cli.outcome import Outcome, conclude, tell
from dataraft_core.cli.progress import working
from dataraft_core.cli.slices import named_slices
from dataraft_core.errors import BackendError, DefinitionError, PublishError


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
    file: File = None,
    as_json: Json = False,
) -> None:
    """Send each port after a lake what it has missed or lost. With --port, --date sends it a date in any case."""
    with shell_for(file, as_json) as shell:
        outcomes = []
        for subject in [shell.subject(product)] if product or port else shell.subjects():
            for day, value in named_slices(subject, days_of(dates, subject, any_date=True), partition):
                with working(shell, subject.id) as progress:
                    options: dict[str, Any] = {"port": port, "business_date": day, "partition": value, "reset": reset}
                    results = dr.sync(subject, progress=progress, **options, **shell.run_options)
                for result in results:
                    tell(shell, result)
                    outcomes.append(Outcome.of(shell, result))
        shell.code = gravest(outcome.code for outcome in outcomes)
        shell.answer({"runs": [outcome.record for outcome in outcomes]})
        if not outcomes:
            shell.show("No port is behind its lake.")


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
    from dataraft_core.api.retry import is_over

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
