"""One look at the lakes of some products. All that it needs of a store is fetched at once."""

import contextlib
import graphlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dataraft_core.api.hosted import Hosted
from dataraft_core.api.planning import config_of
from dataraft_core.api.state.problem import Concerned, Finding, Kind, date_options
from dataraft_core.commit.attempts import Attempts, Listed
from dataraft_core.commit.owed import Mark
from dataraft_core.commit.retained import Retained
from dataraft_core.commit.shared import Shared
from dataraft_core.definition.bundle import Bundle, products_in
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.errors import DataRaftError
from dataraft_core.lake.lineage import Lineage
from dataraft_core.lake.timeline import Timeline
from dataraft_core.plan.graph import graph
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.validation import date_users
from dataraft_core.storage.archive import Archive
from dataraft_core.storage.blob import Blob

Subject = Product | Bundle
REQUESTS_AT_ONCE = 32


@dataclass(eq=False)
class Look:
    """One product."""

    hosted: Hosted
    bundle: Bundle | None = None
    shared: Shared = field(default_factory=Shared)

    @property
    def plan(self) -> Plan:
        return self.hosted.plan

    @property
    def product(self) -> Product:
        return self.hosted.product

    @property
    def id(self) -> str:
        return self.product.id

    @cached_property
    def timeline(self) -> Timeline | None:
        """None unless its first port is a lake."""
        return self._read_timeline()

    def _read_timeline(self) -> Timeline | None:
        log: Any = self.shared.log(self.plan) if self.plan.follows_log else None
        return Timeline(log.table) if log else None

    @cached_property
    def bundle_id(self) -> str | None:
        if self.bundle:
            return self.bundle.id
        current = self.timeline.current if self.timeline else None
        return self.plan.bundle_id() if current and current.bundle else None

    @property
    def run_as(self) -> str:
        """The id by which a command runs it."""
        return self.bundle_id or self.id

    @property
    def attempts(self) -> Attempts:
        return Attempts.of(self.plan, self.bundle_id)

    @cached_property
    def listed(self) -> list[Listed]:
        return self.attempts.listed()

    @cached_property
    def has_retained(self) -> bool:
        return not Retained(self.plan, self.shared.log(self.plan)).is_empty()

    def fetch(self) -> None:
        """Read what a look at it will ask for. What cannot be read fails again then."""
        with contextlib.suppress(OSError, DataRaftError):
            # They are assigned, since in Python 3.11 only one thread at a time can work out a `cached_property`.
            self.timeline = self._read_timeline()
            if self.timeline:
                log = self.shared.log(self.plan)
                self.listed = self.attempts.listed()
                self.has_retained = not Retained(self.plan, log).is_empty()
                for follower in self.shared.followers(self.plan):
                    follower.mark = Mark.read(log, follower.port.name)

    def products_read(self) -> set[str]:
        """Return the ids of its inputs. Only records tell what dbt has read."""
        timeline, ids = self.timeline, {other.id for other in self.product.upstream}
        if timeline and timeline.current:
            ids |= {each.product for each in timeline.reads(timeline.current.version)}
        return ids

    def archived(self, version: int) -> dict[str, list[Blob]]:
        """Return the files that the run of a release read, by input, if the archive has them."""
        record = self.timeline.table.record(version) if self.timeline and self.product.archive else None
        if not (record and self.timeline):
            return {}
        return Archive(self.timeline.table.private).of_run(record.run_id, record.slice)

    def finding(self, kind: Kind, slices: Sequence[Slice], reason: str, command: Sequence[str], **more: Any) -> Finding:
        """Return a finding about the product or, if it has one, its bundle."""
        concerned = Concerned(self.run_as, self.product.dated_by, slices)
        if more.get("port") and self.bundle_id:
            reason, more["member"] = (
                reason.replace(f"port {more['port']}", f"port {self.id}/{more['port']}", 1),
                self.id,
            )
        return Finding(kind, [concerned], reason, command, **more)

    def run_command(self, slices: Sequence[Slice], is_given: bool = False) -> list[str]:
        """Return the command that runs each of the slices' dates for each of their values."""
        words = ["run", self.run_as, *date_options((part.period for part in slices), self.product.dated_by)]
        for value in sorted({part.value for part in slices} - {None}):
            words += ["--partition", value]
        if not self.bundle_id and (is_given or not self.product.inputs):
            return [*words, "--data", "FILE"]
        return [*words, "--no-upstream"] if self._reads_releases() else words

    def _reads_releases(self) -> bool:
        """Return whether a run finds what it needs in the releases of its inputs, so that those need not run."""
        own = self.bundle.products if self.bundle else {self.id: self.product}
        read = [each.product for product in own.values() for each in product.readings.values()]
        plans = [Hosted(each, self.hosted.execution).plan for each in read if each.id not in own]
        plans = [plan for plan in plans if plan.product.outputs or (plan.ports and plan.first_port.current_release())]
        if any(any(date_users(plan, write=False)) and not (plan.product.partition_by or plan.merges) for plan in plans):
            # Such a table holds one date.
            return False
        return bool(plans) and all(plan.keeps_releases for plan in plans)


class Survey:
    """The products that were asked for, and all that they read."""

    def __init__(self, subjects: Subject | Sequence[Subject], execution: ExecutionConfig | None = None) -> None:
        self.subjects: Sequence[Subject] = one_or_many(subjects)
        asked: dict[str, Look] = {}
        for subject in self.subjects:
            bundle = subject if isinstance(subject, Bundle) else None
            config = config_of(subject.as_product if isinstance(subject, Bundle) else subject, execution)
            asked |= {each.id: Look(Hosted(each, config), bundle) for each in products_in([subject])}
        self.asked = asked.keys()
        self.looks: dict[str, Look] = {}
        """Each after those that it reads."""
        self._add(asked)
        self.lineage = Lineage()

    def fetch(self) -> None:
        looks = [look for look in self.looks.values() if look.plan.ports]
        if any(look.plan.follows_log and not look.plan.first_port.raw.folder.local for look in looks):
            list(in_parallel(Look.fetch, looks, spare=REQUESTS_AT_ONCE))
        self._link()

    def look_again(self, looks: Iterable[Look]) -> None:
        """Forget what was read of some products."""
        for look in looks:
            self.looks[look.id] = Look(look.hosted, look.bundle)
        self._link()

    def asked_for(self) -> Iterator[Look]:
        return (look for look in self.looks.values() if look.id in self.asked and look.plan.ports)

    def in_order(self, read_by: Callable[[Look], set[str]]) -> list[list[str]]:
        """Return the ids of the products in lakes, each after those that it reads, with a bundle's members together."""
        looks = [look for look in self.looks.values() if look.id in self.lineage.known]
        unit_of = {look.id: look.bundle.id if look.bundle else look.id for look in looks}
        units: dict[str, list[str]] = {}
        order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
        for look in looks:
            unit = unit_of[look.id]
            order.add(unit, *({unit_of[other] for other in read_by(look) if other in unit_of} - {unit}))
            units.setdefault(unit, []).append(look.id)
        try:
            return [units[unit] for unit in order.static_order()]
        except graphlib.CycleError:
            return list(units.values())

    def _add(self, asked: dict[str, Look]) -> None:
        def needs(product: Product) -> list[Product]:
            found = [asked[other.id].product if other.id in asked else other for other in product.upstream]
            for other in found:
                own, reader = other.execution, configs[product.id]
                configs.setdefault(other.id, own.replace(lake=own.lake or reader.lake) if own else reader)
            return found

        configs = {id: look.hosted.execution for id, look in asked.items()}
        for id, product in graph(*(look.product for look in asked.values()), needs=needs).items():
            self.looks[id] = asked.get(id) or Look(Hosted(product, configs[id]))

    def _link(self) -> None:
        known, lookups = {}, set()
        for id, look in self.looks.items():
            lookups |= {f"{id}/{name}" for name, reading in look.product.readings.items() if reading.is_lookup}
            with contextlib.suppress(OSError, DataRaftError):
                if look.timeline:
                    known[id] = look.timeline
        self.lineage = Lineage(known, lookups)
