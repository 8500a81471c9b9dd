"""Adapters, each wrapped once. Only this module asks whether one has an optional member."""

import contextlib
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from dataraft_core.changes.stored import Stored
from dataraft_core.definition.address import scrub
from dataraft_core.definition.dated_path import DATE_MARK
from dataraft_core.definition.period import Period
from dataraft_core.definition.protocols import Capabilities, Context, Holding, LoggedDelivery, Rows, capabilities_of
from dataraft_core.definition.release import BundleRelease, Release
from dataraft_core.definition.sla import SLA
from dataraft_core.definition.slice import Slice
from dataraft_core.definition.succession import refuse_suspect
from dataraft_core.definition.view import View
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.delivery.partitions import partition_values
from dataraft_core.errors import DefinitionError, MissingSourceError, StorageError, UnfitError, wrap
from dataraft_core.history.profile import Delivered, Profile
from dataraft_core.plan.place import Place
from dataraft_core.plan.release_log import ReleaseLog
from dataraft_core.plan.viewing import context_through, rows_through, view_problems
from dataraft_core.storage.folder import Folder


@dataclass(frozen=True, eq=False)
class Adapter:
    """A source, target, step, check or catalog, with a default for each member that it lacks."""

    raw: Any

    @property
    def capabilities(self) -> Capabilities:
        return capabilities_of(self.raw)

    @property
    def dated(self) -> bool:
        """Whether its address depends on the business date."""
        return getattr(self.raw, "dated", False) is True

    @property
    def is_built_in(self) -> bool:
        """Whether its errors may name paths. Those of any other adapter may have been made from a cell."""
        return type(self.raw).__module__.startswith("dataraft_core.")

    def names_value(self, context: Context) -> bool:
        """Return whether it is a file whose path has the value of the product's `Each`."""
        return self.is_built_in and self._call("names_value", context, default=False)

    def has(self, method: str) -> bool:
        return callable(getattr(self.raw, method, None))

    def describe(self) -> dict[str, Any]:
        """Return what it says of itself. Redact that before it is shown or stored, in case it says too much."""
        if hasattr(self.raw, "__qualname__"):
            return {"kind": "function", "name": self.raw.__qualname__}
        said = self._call("describe", default={})
        if not isinstance(said, Mapping):
            said = {"description": said}
        return {"kind": type(self.raw).__name__, **said}

    def place(self, context: Context) -> Place:
        address = self._call("address", context)
        return Place(address and str(address))

    def places(self, context: Context) -> list[Place]:
        """Return each place that it is known to read or write."""
        addresses = self._call("addresses", context) if self.has("addresses") else [self.place(context).address]
        return [Place(str(address)).resolved() for address in addresses if address]

    def locations(self, context: Context) -> Mapping[str, str]:
        """Return what other tools call its places, by how their addresses begin, where that differs."""
        return self._call("locations", context, default={})

    def problems(self, context: Context) -> Iterator[str]:
        """Yield the mistakes that its `validate` finds, and those in its address."""
        kind = type(self.raw).__name__
        if self.names_value(context):
            yield from self.raw.use_problems(context)
        elif self.is_built_in and context.each and context.each.mark in str(self.describe()):
            yield f"This {kind} would take {context.each.mark} as text. Only a file's path can have it."
        if self.is_built_in and not self.dated:
            named = (str(value) for name, value in self.describe().items() if name != "query")
            if any(re.search(r"(\{|%7B)\s*business_date", text) for text in named):
                yield f"This {kind} would take the date in its address as text. Only a file's can have {DATE_MARK}."
        try:
            self._call("validate")
        except DefinitionError as error:
            yield from error.problems
        except (ValueError, TypeError) as error:
            yield f"{kind} is not valid: {scrub(str(error))}"
        except Exception as error:
            raise wrap(DefinitionError, f"{kind} is not valid", error) from error

    def _call(self, method: str, *arguments: Any, default: Any = None) -> Any:
        if not self.has(method):
            return default
        return getattr(self.raw, method)(*arguments)


@dataclass(frozen=True, eq=False)
class Port(Adapter):
    """A target, as one of a product's ports."""

    name: str
    product: str
    is_first: bool = True
    sla: SLA | None = None
    takes_changes: bool = False
    """Its product has changes. The first port merges them, and the others are brought to its table."""
    view: View | None = None

    @property
    def mode(self) -> Literal["replace", "append", "strict"]:
        """What becomes of a late delivery. A target that merges, or declares nothing, must never get one."""
        able = self.capabilities
        if able.replaces or (self.takes_changes and self.merges):
            return "replace"
        if able.appends and not able.idempotent:
            return "append"
        return "strict"

    @property
    def repeats(self) -> bool:
        """Whether writing a delivery twice could add its rows twice."""
        return not self.capabilities.replaces and not self.capabilities.idempotent

    @property
    def can_confirm(self) -> bool:
        """Whether it can say if a run's write landed."""
        return self.has("committed")

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash that changes with its place, its options and its view."""
        return digest_of(self.describe(), self.view and self.view.identity)[:16]

    @property
    def is_lake(self) -> bool:
        return getattr(self.raw, "is_lake", False) is True

    @property
    def takes_files(self) -> bool:
        """Whether it stores a delivery's Parquet files as they are, without reading their rows."""
        return getattr(self.raw, "takes_files", False) is True and not self.view

    @property
    def takes_slices(self) -> bool:
        """Whether one write can replace any of its periods and values, and no others."""
        return getattr(self.raw, "takes_slices", False) is True

    @property
    def merges(self) -> bool:
        """Whether it can be given only what differs from the release that it holds."""
        return self.has("held_release") and self.capabilities.idempotent

    def port_problems(self, context: Context) -> Iterator[str]:
        """Yield what keeps the target from being a port of the product."""
        if self.view:
            by_partition = self.mode == "replace" and not (self.dated or self.names_value(context))
            found = view_problems(self.view, context, by_partition, self.merges and self.capabilities.appends)
            yield from (f"The port {self.name} of {self.product} is not valid: {problem}" for problem in found)
        if self.has("port_problems"):
            yield from self.raw.port_problems(context)
        elif self.capabilities.read and not self.capabilities.write:
            yield f"The target of {self} can only be read."

    def period_problem(self, period: Period, arrow: pa.DataType) -> str | None:
        """Return why it would leave old rows of a period whose column has this type."""
        if self.mode != "replace" or self.capabilities.periods or period.is_one_value(arrow):
            return None
        # An address that is made of the date keeps periods apart, but another's may know nothing of hours.
        if self.dated and (self.is_built_in or period.unit != "hour"):
            return None
        return (
            f"it replaces rows by one value, and a {period.unit} of {period.column} has many. A target that replaces "
            "all rows inside context.bounds() says so with Capabilities(periods=True)."
        )

    def as_source(self) -> Any:
        """Return the source that reads back what it has written."""
        return self._call("as_written", default=self.raw)

    def shared_table(self, other: Adapter) -> str | None:
        """Return the name of its table, if the other adapter reaches that too. This may connect."""
        return self._call("shared_table", other.raw)

    def shown(self, delivery: Delivery, context: Context) -> tuple[Delivery, Context]:
        """Return the rows and the context that it may have. Raises `UnfitError` if its view cannot be applied."""
        if not self.view:
            return delivery, context
        rows = rows_through(self.view, delivery, context)
        context = context_through(self.view, rows, context)
        column = context.each.column if context.each else context.partition_by
        if column and context.partitions and (context.each or not context.period) and self.capabilities.immutable:
            # A release lists the partitions that it replaces, so it gets none that the view has always left out.
            release = self.current_release()
            known = {*partition_values(rows, column), *map(_value, release.partitions() if release else ())}
            context = replace(context, partitions=tuple(name for name in context.partitions if _value(name) in known))
        return rows, context

    def preflight(self, delivery: Rows, context: Context) -> None:
        """Raise `UnfitError` if it could never take the delivery."""
        period = context.period if context.partition_by else None
        if period and (problem := self.period_problem(period, delivery.schema.field(period.column).type)):
            raise UnfitError(problem)
        if self.has("preflight"):
            self.raw.preflight(delivery, context)
        elif self.mode == "replace":
            refuse_suspect(delivery, context, (), lambda: context.partitions != ())

    def write(self, delivery: Rows, context: Context) -> dict[str, Any]:
        """Commit the rows, and return the details for the receipt."""
        if self.is_first and self.has("execute"):
            return _details(self.raw.execute(lambda: delivery, context))
        return _details(self.raw.write(delivery, context))

    def committed(self, context: Context) -> dict[str, Any] | None:
        """Return the details of the run's write, or None unless it is known to have landed."""
        answer = self._call("committed", self._about(context))
        if answer is None or answer is False:
            return None
        return _details(answer)

    def holding(self, context: Context, runs: Collection[str]) -> Holding:
        """Ask which of some runs' writes it has. One that cannot say confirms none."""
        if self.has("holding"):
            return self.raw.holding(self._about(context), runs)
        answers = {run_id: self.committed(replace(context, run_id=run_id)) for run_id in runs}
        return Holding({run_id: details for run_id, details in answers.items() if details is not None})

    def settle(self, context: Context) -> None:
        """Let it drop what it kept for a retry of the run."""
        self._call("settle", self._about(context))

    def release(self, id: str | None = None) -> Release:
        """Return the release with this id, by default the current one. Raises `NoReleaseError` if there is none."""
        return self.raw.release(self.product, id)

    def current_release(self) -> Release | None:
        if not self.capabilities.immutable:
            return None
        try:
            return self.release()
        except MissingSourceError:
            return None

    def releases(self, after: int = 0) -> Sequence[Release]:
        """Return the releases of a later version, oldest first. Of a target that cannot list them, the current one."""
        if self.capabilities.immutable and self.has("releases"):
            return self.raw.releases(self.product, after=after)
        current = self.current_release()
        return [current] if current and current.version > after else []

    def rows_held(self, delivery: Delivery, context: Context) -> Mapping[Any, int] | None:
        """Count its rows in each of the context's partitions or, under None, in all. None if it cannot say."""
        return self._call("rows_held", delivery, context)

    def stored_table(self, context: Context, may_write: bool, release: Release | None = None) -> Stored:
        """Return the table into which a lake merges changes, or that of an earlier release."""
        return self.raw.stored_table(context, may_write, release)

    def differing_rows(self, old: Release, new: Release) -> tuple[Delivery, Delivery]:
        """Return the rows of two of a lake's releases, without those that they are known to share."""
        return self.raw.differing_rows(old, new)

    def held_release(self, context: Context) -> str | None:
        """Return the id of the release whose table a port that merges holds, if it is sure of that."""
        return self.raw.held_release(self._about(context))

    def earlier_deliveries(self, before: Slice, most: int, may_write: bool) -> Sequence[Delivered]:
        """Return the latest deliveries in a lake from before a business date, and of one value, oldest first."""
        return self.raw.earlier_deliveries(self.product, before, most, may_write)

    def keep_profile(self, release: Release, profile: Profile) -> None:
        """Store the profile of the delivery that made one of a lake's releases."""
        self.raw.keep_profile(release, profile)

    def release_log(self) -> ReleaseLog:
        """Return a lake's log of the product. Nothing is read until it is asked."""
        return self.raw.release_log(self.product)

    def bundle_id(self) -> str | None:
        """Return the bundle of which a lake has the product as a member."""
        return self._call("bundle_of", self.product)

    def bundle_home(self, bundle: str) -> Any:
        """Return what a lake keeps of a bundle."""
        return self.raw.bundle_home(bundle)

    def bundle_release(self, bundle: str, id: str | None = None) -> BundleRelease:
        """Return one of a bundle's releases in a lake. Raises `NoReleaseError` if there is none."""
        return self.raw.bundle(bundle, id)

    def database_key(self) -> object | None:
        """Return what the ports that can commit in one transaction have in common, if it is such a one."""
        return self._call("database_key")

    def transaction(self, ports: Sequence["Port"]) -> contextlib.AbstractContextManager[Any]:
        """Enclose the writes of the ports that have this one's `database_key`."""
        return self.raw.transaction([port.raw for port in ports])

    def make_way(self, delivery: Rows, context: Context) -> None:
        """Within a `transaction`, delete the rows that a write will replace."""
        self.raw.make_way(delivery, context)

    def orphans(self, columns: Sequence[str], parent: "Port", keys: Sequence[str], context: Context) -> int:
        """Within a `transaction`, count its rows whose values in some columns are no keys of another port's table."""
        return self.raw.orphans(columns, parent.raw, keys, context)

    def state_folder(self) -> Folder | None:
        """Return the folder, if it offers one, in which all runs of the product keep their journals and their order."""
        return self._call("state_folder", self.product)

    def delivery_log(self, context: Context) -> Sequence[LoggedDelivery]:
        """Return the deliveries that it took as a first port, from any workdir, if it keeps a log of them."""
        return self._call("delivery_log", context, default=())

    def change_mark(self, context: Context) -> str | None:
        """Return text that differs after each write, if it has such a thing."""
        return self._call("change_mark", self._about(context))

    def is_gone(self, context: Context) -> bool:
        """Return whether it is known to hold nothing for the run's date, as a file that someone has deleted."""
        try:
            return self.has("change_mark") and self.change_mark(context) is None
        except (OSError, StorageError):
            return False

    def _about(self, context: Context) -> Context:
        """Return the context for a question about a run. With a view, it says only which run that is."""
        if not self.view:
            return context
        return replace(context, contract=None, provenance={}, partitions=None, changes=None, cursor=None)

    def __str__(self) -> str:
        return f"the port {self.name} of {self.product}"


def _value(partition: Any) -> Any:
    return partition.value if isinstance(partition, Slice) else partition


def _details(answer: Any) -> dict[str, Any]:
    return scrub(dict(answer)) if isinstance(answer, Mapping) else {}
