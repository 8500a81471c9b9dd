"""A bundle as an orchestrator runs it: by itself, with each product upstream of it read as that has been published."""

import functools
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from dataraft_core.api.bundles import bundle_plan
from dataraft_core.api.hosted import Hosted, Published, hosting_problems
from dataraft_core.api.planning import options_for
from dataraft_core.commit.stored_runs import StoredRun, stored_bundle_run
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import BundleRelease
from dataraft_core.definition.slice import Slice
from dataraft_core.execution.bundle import execute_bundle, retry_bundle
from dataraft_core.execution.result import Event
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.inputs import PlannedInput
from dataraft_core.plan.plan import Options


@dataclass(frozen=True)
class HostedBundle:
    bundle: Bundle
    execution: ExecutionConfig
    evidence: str | None = None

    @property
    def product(self) -> Product:
        """What stands for the bundle in results."""
        return self.bundle.as_product

    @functools.cached_property
    def plan(self) -> BundlePlan:
        """Its members' ports and sources, with nothing behind the products upstream of it."""
        return bundle_plan(self.bundle, self.execution, published=lambda _: PlannedInput())

    @property
    def workdir(self) -> str:
        return self.plan.own.workdir.root.address

    def options(self, run: Slice, **more: Any) -> Options:
        return options_for(self.plan.own, run.period, self.evidence, **more)

    def deliver(
        self,
        options: Options,
        published: Published,
        sources: Mapping[str, Any] | None = None,
        members: Sequence[str] | None = None,
    ) -> Generator[Event]:
        """Read, check and, unless the options say otherwise, publish new deliveries of the members."""
        plan = bundle_plan(self.bundle, self.execution, sources, members, published=published)
        return execute_bundle(plan, options)

    def resume(self, options: Options) -> Generator[Event]:
        return retry_bundle(self.plan, options, {})

    def publication(self, run_id: str) -> StoredRun | None:
        return stored_bundle_run(self.plan, run_id)

    def may_have_published(self, run_id: str) -> bool:
        """Return False: no port is written before the lake has the run."""
        return False

    def releases(self, after: int = 0, most: int | None = None) -> list[BundleRelease]:
        """Return its releases with a later version, oldest first."""
        manifests = self.plan.home.log.manifests(after)
        return [self.plan.home.release_of(each) for each in manifests if each["members"]][::-1][:most]

    def standing_waivers(self, day: date | None) -> tuple[Mapping[str, Any], ...]:
        """Return the waivers under which what is published for a date was let through."""
        releases = [Hosted(member, self.execution).published_release(Slice(day)) for member in self.bundle.members]
        own = [release.record for release in releases if release]
        versions = {record.bundle_version for record in own if record.bundle_version}
        manifests = filter(None, map(self.plan.home.log.manifest, versions))
        return tuple(waiver for record in (*own, *map(Record.of, manifests)) for waiver in record.waivers)


def dating_product(subject: Product | Bundle) -> Product:
    """Return the product whose periods and deadlines say which business dates there are, and which are due."""
    if not isinstance(subject, Bundle):
        return subject
    parts = (subject.lead, *subject.members, subject.as_product)
    return next((part for part in parts if Hosted(part).needs_date), subject.lead)


def bundle_hosting_problems(bundle: Bundle) -> Iterator[str]:
    """Yield what keeps a bundle from running by itself. Its members are also looked up by themselves."""

    def placed(product: Product) -> ExecutionConfig:
        own = product.execution or ExecutionConfig()
        return own.replace(lake=own.lake or "lake")

    plan = HostedBundle(bundle, placed(bundle.as_product)).plan
    for member in bundle.members:
        yield from hosting_problems(member)
        if not plan.is_home(Hosted(member, placed(member)).plan.first_port):
            yield f"Give {member.id} the lake of {bundle.id} as its first port."
    yield from hosting_problems(bundle.as_product)
