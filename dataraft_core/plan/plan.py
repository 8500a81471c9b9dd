"""A plan says what a product reads and where it writes. Options say what one run of it is asked to do."""

import contextlib
import functools
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from dataraft_core.definition import sla, sql
from dataraft_core.definition.check import Check
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.dates import as_date
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import BundleRunName, Rollback
from dataraft_core.definition.release import Release
from dataraft_core.definition.rule import Waiver
from dataraft_core.definition.sla import SLA
from dataraft_core.definition.slice import WHOLE, MergesByKey, ReplacesSlices, Slice, TableChange
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DefinitionError
from dataraft_core.plan.adapter import Adapter, Port
from dataraft_core.plan.inputs import PlannedInput, SourceInput
from dataraft_core.plan.reading import Reading
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.workdir import Workdir


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A product as it will run. Its inputs, transform and ports are those here, and not the product's own."""

    product: Product
    inputs: Mapping[str, PlannedInput]
    references: Mapping[str, PlannedInput]
    """The table that each reference points to, by the name of its rule."""
    transform: tuple[Any, ...]
    ports: Mapping[str, Port]
    engine: str
    workdir: Workdir
    bypassed: str | None = None
    """The `ports_key` of the product's own ports, if the run goes elsewhere. Its retry must not go to them."""
    is_redirected: bool = False
    """The call names its one port, which may be the product's own. Nothing else is written."""
    overridden: Mapping[str, PlannedInput] = field(default_factory=dict)
    """The product's own sources in whose place it reads something else."""
    rule_inputs: Mapping[str, PlannedInput] = field(default_factory=dict)
    is_given: bool = False
    """One of its inputs, or of its rules', came with the call."""

    @property
    def id(self) -> str:
        return self.product.id

    @property
    def is_overridden(self) -> bool:
        return bool(self.overridden)

    @property
    def first_port(self) -> Port:
        """Only for a plan with ports."""
        return next(iter(self.ports.values()))

    @functools.cached_property
    def change(self) -> TableChange:
        """How a delivery changes the table."""
        product = self.product
        if product.changes and product.contract:
            return MergesByKey(product.contract.key)
        return ReplacesSlices(product.period, product.each.column if product.each else product.value_column)

    def origin(self, release: Release, run: Slice) -> Release | None:
        """Return the release that delivered what a release holds for a run, which is itself if a run has no slice."""
        own = self.change.own(run).partition
        return release if own is None else release.origin(own)

    def sla_of(self, port: Port, value: str | None) -> SLA | None:
        return port.sla and self.product.sla_of(port.name, value)

    def fills_column(self, name: str, context: Context) -> bool:
        """Return whether an input is one value's own, so that it gets the column of `Each` if it lacks that."""
        if not context.partition:
            return False
        is_given = name in self.overridden or not self.product.inputs
        return (is_given and len(self.inputs) == 1) or self.overridden.get(name, self.inputs[name]).names_value(context)

    @functools.cached_property
    def contract_of_files(self) -> Contract | None:
        """The contract as such an input is read by it."""
        contract, each = self.product.contract, self.product.each
        if not (contract and each and each.column in contract.columns):
            return contract
        columns = {**contract.columns, each.column: contract.columns[each.column].replace(required=False)}
        return contract.replace(columns=columns, key=())

    @functools.cached_property
    def contract_before_transform(self) -> Contract | None:
        """The types of the columns that SQL steps hand on untouched, by which the only input is read.

        Where a step may drop rows, those may hold anything, so only strings are known.
        """
        contract = self.product.contract
        steps = [sql.passing_through(step) if isinstance(step, str) else None for step in self.transform]
        known = [step for step in steps if step]
        if not (contract and known) or len(known) < len(steps) or len(self.inputs) != 1:
            return None
        used, keeps_rows = {name for names, _ in known for name in names}, all(keeps for _, keeps in known)
        columns = {}
        for name, column in contract.columns.items():
            is_untouched = used.isdisjoint(each.casefold() for each in (name, *column.aliases))
            if is_untouched and (keeps_rows or column.type == "string"):
                columns[name] = Column(column.type, required=False, aliases=column.aliases)
        return Contract(columns, allow_extra=True, allow_empty=True) if columns else None

    @property
    def merges(self) -> bool:
        return isinstance(self.change, MergesByKey)

    @property
    def pulls(self) -> bool:
        """Whether it asks its own source for the changes since a cursor, and so can ask again."""
        if not self.product.changes or self.is_overridden:
            return False
        return all(isinstance(each, SourceInput) and not each.has_files for each in self.inputs.values())

    @property
    def keeps_each_date(self) -> bool:
        """Whether a later date's delivery does not stand for an earlier one's, in the table or at any port."""
        if self.product.period or self.product.value_column or self.merges:
            return True
        return any(port.dated or port.mode != "replace" for port in self.ports.values())

    @property
    def is_derived(self) -> bool:
        """Whether it reads a product or a dbt model, and so can go stale."""
        return bool(self.product.readings) or any(source.has("rebuild") for source in self.sources)

    @property
    def later_ports(self) -> list[Port]:
        return list(self.ports.values())[1:]

    @property
    def follows_log(self) -> bool:
        """Whether its first port is a lake, whose log the other ports follow."""
        return bool(self.ports) and self.first_port.is_lake

    @property
    def keeps_releases(self) -> bool:
        return bool(self.ports) and self.first_port.capabilities.immutable

    @property
    def reads_rows_to_write(self) -> bool:
        """Whether publishing reads the checked rows once more: to split them into partitions, or for a port."""
        is_split = self.product.value_column is not None or bool(self.product.period and self.product.period.restated)
        return is_split or not all(port.takes_files for port in self.ports.values())

    @property
    def publishes_files(self) -> bool:
        """Whether a port may publish a delivery's Parquet files themselves. If none does, they are only retained."""
        return any(port.takes_files or not port.is_built_in for port in self.ports.values())

    @property
    def upstream(self) -> list["Plan"]:
        """The plans of the products that it reads or refers to."""
        return [each.plan for each in self._reads() if isinstance(each, ProductInput)]

    @property
    def sources(self) -> list[Adapter]:
        """The adapters that it reads."""
        return [each.adapter for each in self._reads() if isinstance(each, SourceInput)]

    def context(self, run_id: str = "", run: Slice = WHOLE, **more: Any) -> Context:
        """Return what adapters are told about a run of this plan."""
        product, column = self.product, self.product.partition_column
        if product.period and (declared := product.columns.get(product.period.column)):
            more["period_type"] = declared.arrow_type
        if product.changes:
            order_type = product.columns[product.changes.cursor_column].arrow_type
            more |= {"changes": product.changes, "order_type": order_type}
        if product.each:
            more |= {"each": product.each, "partition": run.value}
        return Context(run_id, self.id, product.contract, run.period, column, period=product.period, **more)

    def bundle_id(self) -> str | None:
        """Return the bundle of which its lake has it as a member. A lake that is down will say so itself."""
        with contextlib.suppress(OSError):
            return self.first_port.bundle_id() if self.ports else None
        return None

    def business_date(self, value: Any) -> date:
        """Read a business date as a user gave it. Raises `DefinitionError` unless it names one period."""
        period = self.product.dated_by
        return period.named(value) if period else as_date(value)

    def partition(self, value: Any) -> str:
        """Read a value of the product's `Each` as a user gave it."""
        if not self.product.each:
            raise DefinitionError(f"{self.id} has no Each in partition_by, so it takes no partition.")
        return self.product.each.named(value)

    def at_port(self, context: Context, port: Port) -> Context:
        """Return a run's context as one of its ports gets it."""
        strict_ports_follow = any(other.mode == "strict" and not other.is_first for other in self.ports.values())
        if not port.is_first:
            context = replace(context, merge=None, log=None)
        return replace(context, first_port=port.is_first, strict_ports_follow=port.is_first and strict_ports_follow)

    def title(self, run: Slice) -> str:
        """Name a run in a message."""
        return self.id if run == WHOLE else f"{self.id} for {run.label(self.product.dated_by)}"

    def _reads(self) -> list[PlannedInput]:
        return [*self.inputs.values(), *self.rule_inputs.values(), *self.references.values()]


@dataclass(frozen=True, eq=False)
class ProductInput(PlannedInput):
    """Another product. The executor runs it if need be, and puts its result or its release in this input's place."""

    plan: Plan
    reading: Reading

    @property
    def whole(self) -> bool:
        """Whether all of its periods are wanted, and not only the run's."""
        return not (self.reading.by_date and self.plan.product.period)


def ports_key(ports: Mapping[str, Port]) -> str:
    """Return a hash that tells one set of ports from another."""
    return digest_of([port.describe() for port in ports.values()])


def new_run_id() -> str:
    return f"{sla.now():%Y%m%dT%H%M%S}-{secrets.token_hex(5)}"


@dataclass(frozen=True)
class Rebuild:
    """What a run that makes a stale slice again must read as the first one did. Inputs are `<consumer>/<input>`."""

    releases: Mapping[str, Release]
    """Those of its lookups."""
    digests: Mapping[str, str]
    """Those of the sources that are no products."""
    values: Mapping[str, Collection[Slice]]
    """For a product that a plain column divides, those that it had. A run replaces only the values that it brings."""


@dataclass(frozen=True)
class Options:
    business_date: date | None = None
    partition: str | None = None
    write: bool = True
    evidence: Folder | None = None
    cache: bool = False
    full: bool = False
    """Products with changes read all of their source, and delete the rows that it lacks."""
    upstream: bool = True
    """Upstream products run. Otherwise they are read as they are released."""
    is_upstream: bool = False
    """It runs only because another product reads it, so its release will do if its source will not."""
    is_trial: bool = False
    """It feeds a run that is sent elsewhere, so its rows will replace nothing."""
    has_arrived: bool = False
    """The data that it is given is a file of its own source, and so no correction."""
    replayed: Release | None = None
    """The release whose rows are the input: of a rollback or, if nothing is written, of a second check."""
    waivers: tuple[Waiver, ...] = ()
    run_id: str = field(default_factory=new_run_id)
    held: Collection[str] = ()
    """The ports that are left pending on purpose."""
    carried: tuple[Mapping[str, Any], ...] = ()
    """Waivers recorded with the released rows that this run reads again. They hold whatever the digest."""
    verdicts: Mapping[str, Check] = field(default_factory=dict)
    """For released rows that are read again, those of the rules whose other tables came with the delivery."""
    earlier_waivers: tuple[Mapping[str, Any], ...] = ()
    """Those of the release that stands. They hold again only if this is the very delivery that they name."""
    rollback: Rollback | None = None
    bundle: BundleRunName | None = None
    dagster_run_id: str | None = None
    by: str | None = None
    reason: str | None = None
    rebuild: Rebuild | None = None
    replay: bool = False
    """Products with an archive read their slice's last files from there."""
    archived: Mapping[str, Mapping[str, Sequence[Any]]] = field(default_factory=dict)
    """The archived files to read in place of sources, by the product's id and the input's name."""
    shared: Any = None
    """For a period of a range: what it shares with the others, so that later ports catch up once for many."""

    @property
    def slice(self) -> Slice:
        return Slice(self.business_date, self.partition)
