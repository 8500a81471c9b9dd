"""`run --all`: every product and bundle of a project once, each after those that it reads."""

import functools
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any

from rich.text import Text

import dataraft_core as dr
from dataraft_core.cli.codes import code_of_error, gravest
from dataraft_core.cli.console import Shell
from dataraft_core.cli.dates import days_ending_in
from dataraft_core.cli.given import Given
from dataraft_core.cli.outcome import Outcome, offer_waiver, tell
from dataraft_core.cli.progress import working
from dataraft_core.cli.ranges import deliver_each
from dataraft_core.cli.slices import tell_of_refused
from dataraft_core.errors import DbtError, DefinitionError, MissingSourceError, choices, explain, refuse

if TYPE_CHECKING:
    from dataraft_core.api.hosted import Hosted
    from dataraft_core.api.hosted_bundle import HostedBundle
    from dataraft_core.dbt.outcome import Build
    from dataraft_core.definition.slice import Slice


def run_all(shell: Shell, dates: Sequence[str], by: str | None, reason: str | None, full_refresh: bool) -> None:
    """Run the project. A product reads the others as they are published, so none of them runs twice."""
    from dataraft_core.api.hosted import hosting_problems
    from dataraft_core.plan.graph import graph

    declared, whole = shell.project.products, _WholeProject(shell, dates, by, reason, full_refresh)
    refuse(problem for product in declared.values() for problem in hosting_problems(product))
    order = graph(*map(whole.node_of, declared.values()), needs=whole.needs)
    days = {id: whole.days_of(id) for id in order}
    for id, product in order.items():
        whole.run(product, days[id])
        shell.show("")
    shell.answer({"runs": whole.records, "not_run": whole.not_run})


@dataclass
class _WholeProject:
    shell: Shell
    dates: Sequence[str]
    by: str | None
    reason: str | None
    full_refresh: bool
    records: list[dict[str, Any]] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    """The products that were left out, since one that they need had failed."""
    failed: dict[str, set["Slice"]] = field(default_factory=dict)
    """The slices that each product did not publish."""

    def node_of(self, product: "dr.Product") -> "dr.Product":
        """Return what is run for a product: itself, or the one that stands for its bundle."""
        bundle = self.shell.project.bundle_of(product.id)
        return bundle.as_product if bundle else product

    def needs(self, product: "dr.Product") -> list["dr.Product"]:
        upstream = [other for part in self._parts(product) for other in part.upstream]
        if self._models_of(product):
            upstream += self.shell.project.dbt_sources.values()
        is_bundle = product.id in self.shell.project.bundles
        return [node for node in map(self.node_of, upstream) if not (is_bundle and node is product)]

    def days_of(self, id: str) -> Sequence[date | None]:
        """Return the dates for which a product runs: those named, else those that are due. None if it needs none."""
        from dataraft_core.api.due import periods_of
        from dataraft_core.definition import sla

        if absent := [product.id for product in self.shell.products(id) if not self._hosted(product.id).plan.inputs]:
            raise DefinitionError(f"{choices(absent)} has no source, so it cannot be run with --all.")
        hosted = self._dating(id)
        if not hosted.needs_date:
            return [None]
        if self.dates:
            return days_ending_in(self.dates, periods_of(hosted.product))
        return hosted.dates_to_run(sla.now())

    def run(self, product: "dr.Product", days: Sequence[date | None]) -> None:
        shell, title, runs = self.shell, Text(product.id, "bold"), self._slices(product.id, days)
        if not runs:
            shell.show(title.append(": nothing is due", "not bold"))
            return
        wanted = [run for run in runs if not self._failed_before(product, run)]
        self.failed[product.id] = set(runs) - set(wanted)
        if len(wanted) < len(runs) or not all(map(self._is_built, self._models_of(product))):
            causes = [other.id for other in self.needs(product) if self.failed.get(other.id)] or ["dbt"]
            which = "not run"
            if wanted and len(wanted) < len(runs):
                which += f" for {len(runs) - len(wanted):,} of its {'partitions' if product.each else 'dates'}"
            else:
                self.failed[product.id], wanted = set(runs), []
            shell.show(Text.assemble(title, f": {which}, since {choices(causes)} did not succeed"))
            self.not_run.append(product.id)
        attempt = functools.partial(self._deliver, self._runner(product.id))
        if len(wanted) > 1:
            shell.show(title)
            self.records += deliver_each(shell, shell.subject(product.id), wanted, Given(), attempt)["runs"]
        elif wanted:
            from dataraft_core.api.run import finish

            with working(shell, product.id) as progress:
                result = finish(attempt(wanted[0]), stop_on_failure=False, progress=progress)
            outcome = Outcome.of(shell, result)
            shell.code = gravest([shell.code, outcome.code])
            self.records.append(outcome.record)
            tell(shell, result)
            offer_waiver(shell, result, Given())

    def _slices(self, id: str, days: Sequence[date | None]) -> list["Slice"]:
        """Return the runs of some dates. Its values may come from an input, so that must have run."""
        from dataraft_core.definition import sla

        hosted = self._dating(id)
        values = hosted.values()
        tell_of_refused(self.shell, values, days)
        if self.dates:
            return values.to_run(days)
        return hosted.slices_to_run(sla.now())

    def _dating(self, id: str) -> "Hosted":
        from dataraft_core.api.hosted import Hosted
        from dataraft_core.api.hosted_bundle import dating_product

        return Hosted(dating_product(self.shell.subject(id)), self._runner(id).execution)

    def _failed_before(self, product: "dr.Product", run: "Slice") -> bool:
        """Return whether an upstream product failed for what a run cannot do without."""
        from dataraft_core.plan.reading import shares_values

        for upstream in self.needs(product):
            failed = self.failed.get(upstream.id, set())
            if readings := [each for each in product.readings.values() if each.product is upstream]:
                if all(each.partial for each in readings):
                    continue
                if run.period and product.period and upstream.period:
                    first, last = upstream.period.overlapping(product.period, run.period)
                    failed = {part for part in failed if part.period and first <= part.period <= last}
                if shares_values(upstream.each, product.each):
                    failed = {part for part in failed if part.value == run.value}
            if failed:
                return True
        return False

    def _deliver(self, hosted: "Hosted | HostedBundle", run: "Slice", shared: Any = None) -> Generator["dr.Event"]:
        from dataraft_core.definition.product import WITHDRAWN
        from dataraft_core.plan.releases import CurrentReleases

        releases, options = CurrentReleases(), hosted.options(run, shared=shared, by=self.by, reason=self.reason)
        for event in hosted.deliver(options, lambda other: self._hosted(other.id).as_published(releases), None):
            yield event
        # After a rollback the release is right, and those that read it must follow.
        blocking = [name for name, check in event.result.checks.items() if check.blocks]
        if not event.result.ok and blocking != [WITHDRAWN]:
            self.failed[hosted.product.id].add(run)

    def _parts(self, product: "dr.Product") -> list["dr.Product"]:
        bundle = self.shell.project.bundles.get(product.id)
        return [product, *bundle.members] if bundle else [product]

    def _runner(self, id: str) -> "Hosted | HostedBundle":
        from dataraft_core.api.hosted_bundle import HostedBundle

        if id not in self.shell.project.bundles:
            return self._hosted(id)
        bundle = self.shell.project.bundle(id)
        return HostedBundle(bundle, bundle.execution or dr.ExecutionConfig(), self.shell.project.evidence)

    def _hosted(self, id: str) -> "Hosted":
        from dataraft_core.api.hosted import Hosted

        product = self.shell.project.product(id)
        return Hosted(product, product.execution or dr.ExecutionConfig(), self.shell.project.evidence)

    def _models_of(self, product: "dr.Product") -> list[str]:
        """Return the names of those models of the project's dbt that a product reads."""
        from dataraft_core.dbt.project import DbtModel

        inputs = (source for part in self._parts(product) for source in part.inputs.values())
        return [each.name for each in inputs if isinstance(each, DbtModel) and each.project == self.shell.project.dbt]

    def _is_built(self, model: str) -> bool:
        build = self._dbt_build
        return build is not None and (build.ok or build.has(model))

    @functools.cached_property
    def _dbt_build(self) -> "Build | None":
        """Build dbt, once."""
        build = None
        try:
            with working(self.shell, "dbt build"):
                build = self.shell.project.try_dbt(changed_only=True, full_refresh=self.full_refresh)
            build.raise_for_status()
            self.shell.show(repr(build), "")
        except (DbtError, MissingSourceError) as error:
            self.shell.complain("Error", "bold red", explain(error))
            self.shell.code = gravest([self.shell.code, code_of_error(error)])
        return build
