"""A bundle's step: one run of the bundle, which is then reported member by member."""

import contextlib
import functools
import graphlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import dagster as dg

from dataraft_core import BundleResult, DefinitionError, Event
from dataraft_core.api.orchestration import WAITING, HostedBundle, dating_product, member_run_id
from dataraft_dagster import internals
from dataraft_dagster.step import metadata
from dataraft_dagster.step.ancestry import claim_resume
from dataraft_dagster.step.config import BundleConfig
from dataraft_dagster.step.failures import redacting, refuse_unsafe_executor
from dataraft_dagster.step.reporter import Reporter, Reports
from dataraft_dagster.step.request import Request, Step
from dataraft_dagster.step.run import run_one, run_range


@dataclass
class BundleStep:
    own: Step
    """That of the bundle's own asset."""
    hosted: HostedBundle
    config: BundleConfig
    _unwritten: set[dg.AssetKey] = field(default_factory=set)
    """The assets that some period has left without a materialization."""

    @functools.cached_property
    def members(self) -> dict[str, Step]:
        """Each after those whose assets it depends on, as Dagster wants them reported."""
        products = self.hosted.bundle.products
        reads = {id: [other.id for other in each.upstream if other.id in products] for id, each in products.items()}
        return {id: replace(self.own, part=id) for id in graphlib.TopologicalSorter(reads).static_order()}

    def run(self) -> Iterator[Any]:
        own = self.own
        with redacting(own.product.id, self.hosted.execution.workdir, own.show_values):
            refuse_unsafe_executor(own.context.job_def.executor_def)
            if internals.is_subset(own.context):
                raise DefinitionError(f"The assets of {own.product.id} are released together. Select all of them.")
            # A resume of a bundle selects all of its assets, as "re-execute all" does.
            claim_resume(own.context.run, own.context.instance)
            if own.is_range:
                yield from run_range(own, self._publish)
                keys = [key for step in (*self.members.values(), own) for key in step.keys.values()]
                yield from (internals.silent_output(key) for key in keys if key not in self._unwritten)
            else:
                yield from run_one(own, self._dating.only_slice(), self._publish)
                if self.config.members:
                    internals.unplan_checks(own.context)

    @property
    def _dating(self) -> Step:
        return self.members.get(dating_product(self.hosted.bundle).id, self.own)

    def _publish(self, report: Reporter) -> Reports:
        """Run one business date. Nothing is reported before its end, since no member is released before all are."""
        events = []
        with contextlib.closing(self._events(report.request)) as running:
            for event in running:
                if event.state == "waiting":
                    yield WAITING
                else:
                    events.append(event)
        result = events[-1].result
        assert isinstance(result, BundleResult)
        if self.config.dry_run:
            report.observe(result, f"dry run: {result.status}")
            self._unwritten |= self.own.context.selected_asset_keys
            return result
        is_overtaken, day = False, report.request.slice
        if not result.ok and not result.unfinished and Request(self._dating, day).standing_release:
            report.stands = "What was published before stands, and consumers still get those rows."
        for id, step in self.members.items():
            member = Reporter(Request(step, report.request.slice))
            if result.ok and id in result.members and member.is_overtaken(result.members[id]):
                is_overtaken = True
            own_events = [event for event in events if event.result.product == id]
            if own_events:
                yield from member.publication((event for event in own_events), member_run_id(result.run_id, id))
            if id in result.members and not result.members[id].ok:
                member.observe_unfinished(result.members[id])
            if id in result.members and not result.ok and not result.members[id].ports:
                member.observe_in_failed_bundle(result.members[id], result)
                member.colour_later_ports(result.members[id])
            report.has_unreported_checks |= member.has_unreported_checks
            self._unwritten |= {key for port, key in step.keys.items() if port not in member.materialized}
        if is_overtaken:
            self._unwritten |= set(self.own.keys.values())
        else:
            yield from self._own(report, result)
        return result

    def _events(self, request: Request) -> Generator[Event]:
        own, config = self.own, self.config
        options = replace(request.options, earlier_waivers=self.hosted.standing_waivers(request.slice.period))
        if config.dry_run:
            options = replace(options, write=False)
        else:
            run_id, begun = own.earlier.run_to_continue(self.hosted, request.slice_of_range)
            if begun:
                return self.hosted.resume(replace(options, run_id=run_id))
        return self.hosted.deliver(options, own.published, config.sources, config.members or None)

    def _own(self, report: Reporter, result: BundleResult) -> Iterator[Any]:
        """Report the bundle's own asset, which is materialized once every port has the release."""
        if result.ok and result.release:
            details = metadata.run_metadata(result) | metadata.bundle_metadata(result.release)
            yield from report.materialize(result, self.own.first_port, details)
        else:
            self._unwritten |= set(self.own.keys.values())
        if result.ok or result.status == "blocked":
            yield from report.gate(result)
