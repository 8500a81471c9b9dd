"""The commands that take a delivery through the gate: check, run and rollback."""

from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import dataraft_core as dr
from dataraft_core.cli.console import Shell, shell_for
from dataraft_core.cli.dates import days_of
from dataraft_core.cli.every import run_all
from dataraft_core.cli.finding import bundle_release_named, release_named
from dataraft_core.cli.given import Given
from dataraft_core.cli.options import Data, Dates, File, Json, Members, Partitions, ProductId, Sources
from dataraft_core.cli.outcome import conclude, offer_waiver
from dataraft_core.cli.progress import working
from dataraft_core.cli.ranges import deliver_each
from dataraft_core.cli.slices import every_value, named_slices
from dataraft_core.errors import DefinitionError, MissingSourceError, choices

if TYPE_CHECKING:
    from dataraft_core.definition.slice import Slice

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
    partition: Partitions = None,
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
        _deliver(shell, shell.subject(product), dates, partition, given, report, write=False, full=full)


def run(
    product: ProductId = None,
    dates: Dates = None,
    partition: Partitions = None,
    data: Data = None,
    member: Members = None,
    source: Sources = None,
    report: Report = None,
    full: Full = False,
    no_upstream: NoUpstream = False,
    replay: Annotated[bool, Option("--replay", help="Read the last files of each date from the archive.")] = False,
    full_refresh: Annotated[bool, Option("--full-refresh", help="Build dbt's incremental models anew.")] = False,
    every: Annotated[bool, Option("--all", help="Run every product once, each after those that it reads.")] = False,
    cache: Annotated[bool, Option("--cache", help="Skip a delivery that the current release already holds.")] = False,
    waive: Annotated[
        list[str] | None, Option(metavar="CHECK", help="Let this check fail. Repeatable.", rich_help_panel=_WAIVER)
    ] = None,
    digest: Annotated[
        str | None, Option(help="The delivery's digest, which a blocked run shows.", rich_help_panel=_WAIVER)
    ] = None,
    by: Annotated[str | None, Option(help="Who runs it, for the log. A waiver needs it.")] = None,
    reason: Annotated[str | None, Option(help="Why, for the log. A waiver needs it.")] = None,
    new_normal: Annotated[
        bool, Option("--new-normal", help="Start the history again from this delivery.", rich_help_panel=_WAIVER)
    ] = False,
    file: File = None,
    as_json: Json = False,
) -> None:
    """Check a delivery and publish it to the product's ports.

    A range of dates or partitions goes on past those that are blocked or missing, and stops at a port that fails.
    """
    with shell_for(file, as_json) as shell:
        instead = Given(data, member, source, not no_upstream)
        given = {"--waive": waive, "--digest": digest, "--by": by, "--reason": reason}
        if every:
            if any([product, partition, instead, no_upstream, report, cache, full, replay, new_normal, waive, digest]):
                raise DefinitionError(
                    "--all takes no product, --partition, --data, --member, --source, --report, --cache, --full, "
                    "--replay, --no-upstream or waiver."
                )
            run_all(shell, dates or [], by, reason, full_refresh)
            return
        if (new_normal or waive or digest) and (absent := [name for name, value in given.items() if not value]):
            raise DefinitionError(f"A waiver also needs {choices(absent)}. A blocked run shows the whole command.")
        if by == "WHO" or reason == "WHY":
            raise DefinitionError("Put your name in place of WHO, and the reason in place of WHY.")
        waiver = dr.Waiver(waive, digest=digest, by=by, reason=reason, new_normal=new_normal) if waive else None
        _deliver(
            shell,
            _to_publish(shell, product),
            dates,
            partition,
            instead,
            report,
            full_refresh,
            write=True,
            waiver=waiver,
            cache=cache,
            replay=replay,
            full=full,
            by=by,
            reason=reason,
        )


def rollback(
    to: Annotated[str, Option(metavar="RELEASE", help="The release to go back to: its id, or its version number.")],
    by: Annotated[str, Option(help="Who rolls back.")],
    reason: Annotated[str, Option(help="Why.")],
    product: ProductId = None,
    dates: Dates = None,
    partition: Annotated[
        list[str] | None,
        Option(metavar="VALUE", help="A partition that is no date. Beside dates, its part of those. Repeatable."),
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
        days = days_of(dates, chosen, any_date=True)
        partitions: list[Any] = [*days, *(partition or ())]
        if isinstance(chosen, dr.Product) and chosen.period and chosen.each and partition:
            partitions = [(day, value) for day in days for value in partition]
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
    shell: Shell,
    product: "dr.Product | dr.Bundle",
    dates: Dates,
    values: Partitions,
    given: Given,
    report: str | None,
    full_refresh: bool = False,
    **options: Any,
) -> None:
    days = days_of(dates, product)
    runs = named_slices(product, days, values)
    is_for_all = isinstance(product, dr.Product) and product.each is not None and not values and not given
    if report:
        from dataraft_core.execution.sender.write import check_report_name

        check_report_name(report)
        if len(runs) > 1 or is_for_all:
            raise DefinitionError(
                "--report is about one delivery. Each blocked date or partition of a run gets its own anyway."
            )
    if options["write"] and (given.upstream or full_refresh) and not given.data:
        _build_dbt(shell, product, full_refresh)
    options |= given.arguments()
    if is_for_all and isinstance(product, dr.Product):
        runs = _all_values(shell, product, days, options["write"])
    if len(runs) > 1 or is_for_all:
        from dataraft_core.api.run import begin

        def begin_one(run: "Slice", shared: Any) -> Any:
            return begin(
                product, run.period, partition=run.value, shared=shared, evidence=shell.project.evidence, **options
            )

        shell.answer(deliver_each(shell, product, runs, given, begin_one))
        return
    with working(shell, product.id) as progress:
        [(day, value)] = runs
        result = dr.run(product, business_date=day, partition=value, progress=progress, **options, **shell.run_options)
    conclude(shell, result)
    if report:
        shell.show(f"Wrote {result.write_report(report)}")
    offer_waiver(shell, result, given)


def _all_values(shell: Shell, product: "dr.Product", days: Sequence[date], write: bool) -> list["Slice"]:
    from dataraft_core.api.planning import plan_for
    from dataraft_core.api.values import Values
    from dataraft_core.plan.validation import date_users

    plan = plan_for(product)
    if not days and (users := list(date_users(plan, write))):
        raise DefinitionError(f"{product.id} needs a business_date, for {choices(users)}.")
    return every_value(shell, Values(plan), days or [None])


def _build_dbt(shell: Shell, subject: "dr.Product | dr.Bundle", full_refresh: bool) -> None:
    """Build dbt. A failure stops the run only if it concerns a model that the run reads."""
    from dataraft_core.config.project import dbt_models
    from dataraft_core.definition.bundle import products_in

    models = [model for product in products_in([subject]) for model in dbt_models(product)]
    bound = [model.name for model in models if model.project == shell.project.dbt]
    if unbound := [model.name for model in models if model.name not in bound]:
        advice = "To build it first, use a project with its DbtBinding."
        shell.complain("Warning", "yellow", f"{choices(unbound)} is read as dbt last built it. {advice}")
    if bound:
        with working(shell, "dbt build"):
            build = shell.project.try_dbt(changed_only=True, full_refresh=full_refresh)
        if not all(map(build.has, bound)):
            build.raise_for_status()
        shell.show(repr(build), "")
