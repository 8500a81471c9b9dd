"""The commands that take a delivery through the gate: check, run and rollback."""

import functools
from typing import Annotated, Any

from typer import Option

import dataraft_core as dr
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.dates import days_of
from dataraft_core.cli.every import run_all
from dataraft_core.cli.finding import bundle_release_named, release_named
from dataraft_core.cli.given import Given
from dataraft_core.cli.options import Data, Dates, File, Json, Members, ProductId, Sources
from dataraft_core.cli.outcome import conclude, offer_waiver
from dataraft_core.cli.progress import working
from dataraft_core.cli.ranges import deliver_each
from dataraft_core.errors import DefinitionError, MissingSourceError, choices

_WAIVER = "Waiver"
Full = Annotated[
    bool, Option("--full", help="For changes: read all of the source, and delete the rows that it no longer has.")
]
NoUpstream = Annotated[
    bool, Option("--no-upstream", help="Read the releases of the products that it needs, and run none of them.")
]
Report = Annotated[
    str | None, Option("--report", metavar="PATH", help="Write a report for the sender: a .html or .xlsx file.")
]


def check(
    product: ProductId = None,
    dates: Dates = None,
    data: Data = None,
    member: Members = None,
    source: Sources = None,
    report: Report = None,
    full: Full = False,
    no_upstream: NoUpstream = False,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Run the gate on a delivery, and write nothing."""
    with shell_for(file, as_json) as shell:
        given = Given(data, member, source, not no_upstream)
        _deliver(shell, shell.subject(product), dates, given, report, write=False, full=full)


def run(
    product: ProductId = None,
    dates: Dates = None,
    data: Data = None,
    member: Members = None,
    source: Sources = None,
    report: Report = None,
    full: Full = False,
    no_upstream: NoUpstream = False,
    every: Annotated[bool, Option("--all", help="Run every product once, each after those that it reads.")] = False,
    cache: Annotated[bool, Option("--cache", help="Skip a delivery that the current release already holds.")] = False,
    waive: Annotated[
        list[str] | None, Option(metavar="CHECK", help="Let this check fail. Repeatable.", rich_help_panel=_WAIVER)
    ] = None,
    digest: Annotated[
        str | None, Option(help="The delivery's digest, which a blocked run shows.", rich_help_panel=_WAIVER)
    ] = None,
    by: Annotated[str | None, Option(help="Who waives it.", rich_help_panel=_WAIVER)] = None,
    reason: Annotated[str | None, Option(help="Why.", rich_help_panel=_WAIVER)] = None,
    new_normal: Annotated[
        bool, Option("--new-normal", help="Start the history again from this delivery.", rich_help_panel=_WAIVER)
    ] = False,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Check a delivery and publish it to the product's ports.

    A range of dates goes on past those that are blocked or missing, and stops at a port that fails.
    """
    with shell_for(file, as_json) as shell:
        instead = Given(data, member, source, not no_upstream)
        given = {"--waive": waive, "--digest": digest, "--by": by, "--reason": reason}
        if every:
            if product or instead or no_upstream or report or cache or full or new_normal or any(given.values()):
                raise DefinitionError(
                    "--all takes no product, --data, --member, --source, --report, --cache, --full, --no-upstream "
                    "or waiver."
                )
            run_all(shell, dates or [])
            return
        if (new_normal or any(given.values())) and (absent := [name for name, value in given.items() if not value]):
            raise DefinitionError(f"A waiver also needs {choices(absent)}. A blocked run shows the whole command.")
        if by == "WHO" or reason == "WHY":
            raise DefinitionError("Put your name in place of WHO, and the reason in place of WHY.")
        waiver = dr.Waiver(waive, digest=digest, by=by, reason=reason, new_normal=new_normal) if waive else None
        _deliver(
            shell,
            _to_publish(shell, product),
            dates,
            instead,
            report,
            write=True,
            waiver=waiver,
            cache=cache,
            full=full,
        )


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
        chosen, release = _to_publish(shell, product), to
        if isinstance(chosen, dr.Bundle):
            release = bundle_release_named(shell, chosen.id, to)
        elif chosen.keeps_releases:
            release = release_named(chosen.primary, chosen.id, to)
        partitions = [*days_of(dates, chosen, any_date=True), *(partition or ())]
        with working(shell, chosen.id) as progress:
            options = {"by": by, "reason": reason, "progress": progress, **shell.run_options}
            result = dr.rollback(chosen, release, partitions=partitions, **options)
        conclude(shell, result)


def _to_publish(shell: Shell, id: str | None) -> "dr.Product | dr.Bundle":
    from dataraft_core.api.planning import plan_for
    from dataraft_core.definition.bundle import products_in
    from dataraft_core.plan.graph import graph

    if id and (bundle := shell.project.bundle_of(id)):
        raise DefinitionError(
            f"{id} is published with its bundle. Name {bundle.id}, and give --member {id} to deliver no other member."
        )
    subject = shell.subject(id)
    own = {product.id: product for product in products_in([subject])}
    for other in graph(*own.values()):
        bundle = None if other in own else shell.project.bundle_of(other)
        # Once the lake knows of the bundle, its members are read as they are released.
        if bundle and not plan_for(shell.project.product(other)).first_port.bundle_id():
            raise MissingSourceError(f"{subject.id} reads {other}, whose bundle has no release. Run {bundle.id} first.")
    return subject


def _deliver(
    shell: Shell, product: "dr.Product | dr.Bundle", dates: Dates, given: Given, report: str | None, **options: Any
) -> None:
    days = days_of(dates, product)
    if report:
        from dataraft_core.execution.sender.write import check_report_name

        check_report_name(report)
        if len(days) > 1:
            raise DefinitionError("--report is about one delivery. Each blocked date of a run gets its own anyway.")
    if options["write"] and given.upstream and not given.data:
        _build_dbt(shell, product)
    options |= given.arguments()
    if len(days) > 1:
        from dataraft_core.api.run import begin

        each = functools.partial(begin, product, evidence=shell.project.evidence, **options)
        shell.answer(deliver_each(shell, product, days, given, each))
        return
    with working(shell, product.id) as progress:
        result = dr.run(
            product, business_date=next(iter(days), None), progress=progress, **options, **shell.run_options
        )
    conclude(shell, result)
    if report:
        shell.show(f"Wrote {result.write_report(report)}")
    offer_waiver(shell, result, given)


def _build_dbt(shell: Shell, subject: "dr.Product | dr.Bundle") -> None:
    from dataraft_core.config.project import dbt_models
    from dataraft_core.definition.bundle import products_in

    models = [model for product in products_in([subject]) for model in dbt_models(product)]
    if unbound := [model.name for model in models if model.project != shell.project.dbt]:
        advice = "To build it first, use a project with its DbtBinding."
        shell.complain("Warning", "yellow", f"{choices(unbound)} is read as dbt last built it. {advice}")
    if len(unbound) < len(models):
        with working(shell, "dbt build"):
            build = shell.project.build_dbt()
        shell.show(repr(build), "")
