"""A product as an orchestrator runs it: by itself, with each upstream product read as that has been published."""

import contextlib
import functools
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

from dataraft_core.api import shorthand
from dataraft_core.api.binding import bound_release
from dataraft_core.api.due import due_date, due_now, periods_of
from dataraft_core.api.planning import options_for
from dataraft_core.api.records import standings_of
from dataraft_core.api.released import replayed
from dataraft_core.api.run import run
from dataraft_core.api.values import Values
from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.commit.journaled.forward import forward
from dataraft_core.commit.journaled.store import Store
from dataraft_core.commit.shared import Shared
from dataraft_core.commit.stored_runs import StoredRun, stored_run, unfinished_publications
from dataraft_core.commit.unfinished import request
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.definition.sla import SlaVerdict
from dataraft_core.definition.slice import Slice
from dataraft_core.definition.types import type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DataRaftError, DefinitionError, MissingSourceError, member_alone
from dataraft_core.execution.executor import execute
from dataraft_core.execution.publishing import retry, send
from dataraft_core.execution.result import Event, Result
from dataraft_core.execution.upstream import describe_first_port
from dataraft_core.lake.release import releases_of
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.inputs import DerivedInput, PlannedInput, PublishedInput
from dataraft_core.plan.overrides import replaced_inputs
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.plan.planner import Planner
from dataraft_core.plan.reading import Reading
from dataraft_core.plan.releases import CurrentReleases
from dataraft_core.plan.validation import date_users, needs_releases, wiring_problems
from dataraft_core.plan.viewing import declared_schema
from dataraft_core.storage.workdir import Workdir

_DEFAULTS = ExecutionConfig()
Published = Callable[[Product], Any]
"""Gives the release, or the `first_port_input`, that stands for an upstream product."""


@dataclass(frozen=True)
class Hosted:
    product: Product
    execution: ExecutionConfig = _DEFAULTS
    evidence: str | None = None

    @functools.cached_property
    def plan(self) -> Plan:
        """Its ports and its own sources, with nothing behind its upstream products."""
        return self._plan(lambda _: PlannedInput())

    @property
    def needs_date(self) -> bool:
        return any(date_users(self.plan, write=True))

    @property
    def workdir(self) -> str:
        return self.plan.workdir.root.address

    def options(self, run: Slice, **more: Any) -> Options:
        return options_for(self.plan, run.period, self.evidence, run.value, **more)

    def deliver(self, options: Options, published: Published, data: Any) -> Generator[Event]:
        """Read, check and, unless the options say otherwise, publish a new delivery."""
        return execute((self._plan(published, data), options))

    def resume(self, options: Options) -> Generator[Event]:
        return retry(self.plan, options, {})

    def send_on(
        self, ports: Collection[str], options: Options, release: Callable[[], Release]
    ) -> tuple[str, Generator[Event]]:
        """Send later ports what unfinished runs owe them for the date, and then what the release holds for it.

        Returns the id of the run that comes last, and the events.
        """
        plan = self.plan
        if plan.follows_log:
            if bundle := plan.bundle_id():
                raise DefinitionError(member_alone(plan.id, bundle))
            part = request(plan, options.shared or Shared(), release(), options.slice, ports)
            return part.checked.run_id, (event for event in send(part, options, ports))
        owing = [journal for journal in Store(plan).unfinished() if not journal.owes(plan.first_port.name)]
        owing = [journal for journal in owing if any(map(journal.owes, ports))]
        if self.product.period:
            owing = [journal for journal in owing if journal.record.business_date == options.business_date]
        if owing and not plan.keeps_releases:
            last = owing[-1].run_id
        else:
            last = forward(plan, release(), options.business_date, ports)
        options = replace(options, held=[name for name in plan.ports if name not in ports])

        def events() -> Generator[Event]:
            for run_id in (journal.run_id for journal in owing if journal.run_id != last):
                for event in self.resume(replace(options, run_id=run_id)):
                    yield event
                if not event.result.ok:
                    return
            yield from self.resume(replace(options, run_id=last))

        return last, events()

    def recheck(self, release: Release, options: Options, published: Published) -> Result:
        """Run the gate on what a release holds for the run's slice."""
        own = self.plan.change.own(options.slice).partition
        partitions = None if own is None else [own]
        *_, last = execute(replayed(self._plan(published), release, partitions, replace(options, write=False)))
        return last.result

    def standings(self, runs: Iterable[Slice]) -> Iterator[dict[str, SlaVerdict]]:
        return standings_of(self.plan, runs)

    def values(self) -> Values:
        """Take a look at which values are expected."""
        return Values(self.plan, self.execution)

    def publication(self, run_id: str) -> StoredRun | None:
        return stored_run(self.plan, run_id)

    def unfinished(self) -> list[StoredRun]:
        return unfinished_publications(self.plan)

    def may_have_published(self, run_id: str) -> bool:
        """Return whether a run that began, and of which nothing is stored, could have written a port."""
        # A first port that keeps the journals is never written before it has the run's.
        return not Store(self.plan).is_shared or self.plan.first_port.committed(self.plan.context(run_id)) is not None

    def releases(self, after: int = 0, most: int | None = None) -> Sequence[Release]:
        """Return the releases of a later version, oldest first: all, or the first so many."""
        if self.plan.follows_log:
            return releases_of(self.plan.first_port.raw.table(self.product.id), after, most)
        return self.plan.first_port.releases(after)[:most] if self.plan.ports else ()

    def log_stamp(self, version: int) -> str | None:
        """Return text that changes with its lake's log from a version on, with one request. None without a lake."""
        if not self.plan.follows_log:
            return None
        return digest_of(self.plan.first_port.raw.table(self.product.id).log.folder.files_after(f"{version:020}"))[:16]

    def is_being_released(self) -> bool:
        """Return whether its log ends with a commit that its bundle has yet to release."""
        table = self.plan.first_port.raw.table(self.product.id)
        return table.unreleased(table.snapshot().version) is not None

    def published_release(self, run: Slice) -> Release | None:
        """Return the release that delivered what is published for a run, if there is one and it can be looked up."""
        with contextlib.suppress(OSError, DataRaftError):
            release = self.plan.first_port.current_release()
            return self.plan.origin(release, run) if release else None
        return None

    def slices_to_run(self, at: datetime) -> list[Slice]:
        """Return the slices that are due at a moment. If none is, those of the latest date that are not published."""
        values = self.values()
        if not self.needs_date:
            return values.to_run([None])
        runs = values.to_run(self.dates_to_run(at))
        if due_now(self.product, at):
            return runs
        arrivals = Arrivals(self.plan)
        return [run for run in runs if not arrivals.was_delivered(self.plan.first_port, run)]

    def dates_to_run(self, at: datetime) -> list[date]:
        """Return the business dates that are due at a moment or, if none is, the latest one."""
        return due_now(self.product, at) or list(filter(periods_of(self.product).expects, [due_date(self.product, at)]))

    def lacks_inputs(self, run: Slice, host: Callable[[Product], "Hosted"]) -> bool:
        """Return whether an input has yet to publish a slice that a run waits for."""
        for options in self.product.readings.values():
            upstream = options.product
            if upstream.each or (self.product.period and upstream.period):
                reading = Reading(self.product.period is not None, options)
                try:
                    PublishedInput(host(upstream).plan.first_port.release, reading).resolved(self.plan.context(run=run))
                except MissingSourceError:
                    return True
        return False

    def latest_slice(self) -> Slice | None:
        """Return the latest business date that the current release holds, with one of its values."""
        if not (release := self.plan.first_port.current_release()):
            return None
        if release.period:
            return max(release.record.division.slices(release.partitions()), default=None)
        runs = [origin.record.slice for origin in release.origins() if origin.record.business_date]
        return max(runs, default=release.record.slice if release.record.partition else None)

    def bound_release(self, reader: str, release_id: str | None) -> Release:
        """Return the release with this id or else the one that was current when this reader first asked."""
        if not self.plan.keeps_releases:
            raise DefinitionError(needs_releases(self.product.id, f"Reading {self.product.id} in Dagster"))
        return self.plan.first_port.release(release_id) if release_id else bound_release(self.plan, reader)

    def release_made(self, run_id_of: Callable[[str], str]) -> str | None:
        """Return the id of the release that a run left. `run_id_of` names the run for a product or a bundle."""
        if found := self.publication(run_id_of(self.product.id)):
            return found.release_id
        if self.plan.ports and (bundle := self.plan.first_port.bundle_id()):
            release = self.plan.first_port.bundle_home(bundle).release_of_run(run_id_of(bundle))
            return release.release_ids.get(self.product.id) if release else None
        return None

    def released_with(self, release: Release) -> dict[str, str]:
        """Return the id of a release, and of those of its bundle's other members that belong to it, by product."""
        found = {release.product: release.id}
        if bundle := release.record.bundle:
            manifest = self.plan.first_port.bundle_home(bundle.id).log.manifest(release.record.bundle_version)
            found |= {member: id for member, id in (manifest["members"] if manifest else {}).items() if id}
        return found

    def as_published(self, releases: CurrentReleases) -> Any:
        """Return the input that stands for it: its current release, or whatever else its first port holds."""
        if self.plan.keeps_releases:
            return PublishedInput(functools.partial(releases.of, self.plan.first_port))
        return self.first_port_input()

    def first_port_input(self) -> PlannedInput:
        """Return its first port as an input, for a product that keeps no releases."""
        description = describe_first_port(self.plan, self.plan.context())
        return DerivedInput(lambda context: self.read_first_port(context.business_date), description)

    def read_first_port(self, business_date: date | None = None) -> Delivery:
        """Read its first port in the contract's types, which a text file or SQLite does not keep."""
        types = None
        if self.product.contract:
            columns = {name: Column(column.type, required=False) for name, column in self.product.columns.items()}
            types = Contract(columns, allow_extra=True, allow_empty=True)
        reader = Product(self.product.id, self.plan.first_port.as_source(), contract=types)
        return run(reader, business_date=business_date, write=False).checked()

    def _plan(self, published: Published, data: Any = None) -> Plan:
        replaced = replaced_inputs(self.product, data, None, follow_products=False)
        return Planner(shorthand, self.execution, replaced, published).plan(self.product)


def targets_of(product: Product) -> dict[str, Port]:
    """Return a product's own ports, without planning the rest of it."""
    return Planner(shorthand, _DEFAULTS).ports(product, product.outputs)


def view_columns(product: Product, port: str) -> dict[str, str]:
    """Return the type of each column of a port's view, as far as the contract tells them."""
    plan = Hosted(product).plan
    view = plan.ports[port].view
    schema = declared_schema(view, plan.context()) if view else None
    return {field.name: type_name(field.type) for field in schema or ()}


def hosting_problems(product: Product) -> Iterator[str]:
    """Yield what keeps a product from running by itself."""
    yield from wiring_problems([Hosted(product).plan])
    for upstream in product.upstream:
        plan = Hosted(upstream).plan
        if not plan.ports or plan.keeps_releases:
            continue
        readable = plan.first_port.has("read") and not upstream.partition_by
        # A port that adds rows would hand its consumer all earlier deliveries again.
        is_input = any(upstream is source for source in product.inputs.values())
        if not readable or (is_input and plan.first_port.mode != "replace"):
            yield needs_releases(upstream.id, f"In Dagster, {product.id} reads what was published. That")


def shared_place_problems(products: Collection[Product]) -> Iterator[str]:
    """Yield each place that two of the products write to. In a lake, each has a table of its own."""
    sharing = [product for product in products if not all(port.is_lake for port in targets_of(product).values())]
    return wiring_problems(Hosted(product).plan for product in sharing)


def keep_private(text: str, product: str, workdir: str | None) -> str | None:
    """Store text that may hold cell values in a workdir. Returns its address, or None if it could not be stored."""
    # Named by its content, so what fails again and again leaves one file.
    name = f"{product}@{digest_of(text)[:16]}.txt"
    try:
        folder = Workdir(workdir).prepared("errors")
        folder.write(name, text.encode(errors="replace"))
    except (OSError, DataRaftError):
        return None
    return folder.uri(name)
