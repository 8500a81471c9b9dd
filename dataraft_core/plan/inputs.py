"""One protocol for every kind of input. A path has become a source by now, and a product is in `plan.py`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataraft_core.definition.protocols import Context, EarlierRun, is_records, is_table
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.functions import call
from dataraft_core.errors import MissingSourceError
from dataraft_core.plan.adapter import Adapter
from dataraft_core.plan.reading import AS_IT_IS, Held, Reading
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.remote import is_web
from dataraft_core.storage.scratch import Scratch


class PlannedInput:
    """Something that gives a run rows."""

    def resolved(self, context: Context) -> "PlannedInput":
        """Return the input that is read and described in its place, once the run is known."""
        return self

    def names_value(self, context: Context) -> bool:
        """Return whether it is files whose path has the value of the product's `Each`."""
        return False

    def read(self, context: Context) -> Any:
        """Return a table, a stream of batches or a delivery."""
        raise NotImplementedError

    def describe(self, context: Context) -> dict[str, Any]:
        """Say what is read. Redact that before it is shown or stored."""
        raise NotImplementedError

    def shared_as(self) -> object | None:
        """Return the user's object, if every product that names it must get the same rows from one read."""
        return None

    @property
    def has_files(self) -> bool:
        """Whether it is a source of files."""
        return False

    def files(self, context: Context) -> Sequence[Blob]:
        """Return the files that it has now, without reading their rows."""
        return ()

    def runs_on_spark(self) -> bool:
        """Return whether Spark's executors can get the rows without the driver reading them all."""
        return True


@dataclass(frozen=True, eq=False)
class TableInput(PlannedInput):
    table: Any

    def read(self, context: Context) -> Any:
        return self.table

    def describe(self, context: Context) -> dict[str, Any]:
        return {"kind": "table"}

    def shared_as(self) -> object:
        return self.table


@dataclass(frozen=True, eq=False)
class SourceInput(PlannedInput):
    """A source adapter, or a function."""

    adapter: Adapter

    def read(self, context: Context) -> Any:
        if self.adapter.has("read"):
            return self.adapter.raw.read(context)
        return call(self.adapter.raw, context)

    def describe(self, context: Context) -> dict[str, Any]:
        described = self.adapter.describe()
        if address := self.adapter.place(context).address:
            described["address"] = address
        return described

    def names_value(self, context: Context) -> bool:
        return self.adapter.names_value(context)

    def shared_as(self) -> object | None:
        """A store of releases gives each product its own."""
        return None if self.adapter.capabilities.immutable else self.adapter.raw

    def files(self, context: Context) -> Sequence[Blob]:
        if not self.has_files:
            return ()
        try:
            return self.adapter.raw.snapshots(context, Scratch(copies="none"))
        except MissingSourceError:
            return ()

    @property
    def has_files(self) -> bool:
        return self.adapter.has("snapshots")

    @property
    def takes_all_files(self) -> bool:
        """Whether its delivery is every file that it finds in a folder."""
        return self.has_files and self.adapter.raw.files == "all" and not is_web(self.adapter.raw.path)

    def runs_on_spark(self) -> bool:
        return ".parquet" in getattr(type(self.adapter.raw), "suffixes", ()) or self.adapter.has("release")


@dataclass(frozen=True, eq=False)
class ReleaseInput(PlannedInput):
    """A release, or some of its partitions and columns."""

    release: Release
    partitions: Sequence[Any] | None = None
    reading: Reading = AS_IT_IS
    columns: Collection[str] | None = None
    gaps: Sequence[Slice] = ()
    scope: Sequence[str | None] = (None, None, None)

    def resolved(self, context: Context) -> "ReleaseInput":
        if self.partitions is not None:
            return self
        release, options = self.reading.release_for(self.release, context), self.reading.options
        held = Held.of(release, options.product if options else None)
        partitions, gaps = self.reading.chosen(held, context)
        return replace(self, release=release, partitions=partitions, gaps=gaps, scope=self.reading.scope(held, context))

    def read(self, context: Context) -> Delivery:
        rows = self.reading.inside(Delivery.of(self.release.delivery(self.partitions)), self.release.period, context)
        if self.columns is None:
            return rows
        return rows.select([name for name in rows.schema.names if name in self.columns])

    def describe(self, context: Context) -> dict[str, Any]:
        division, names = self.release.record.division, self.partitions
        if division.period and not division.column and names:
            names = list(map(division.period.named, names))
        slices = [part.describe() for part in division.slices(names)]
        described = {"kind": "release", **self.release.describe(), "slices": slices, "scope": list(self.scope)}
        if not (division.period and division.column):
            described["partitions"] = self.partitions
        if self.reading.is_partial:
            described["gaps"] = [part.describe() for part in self.gaps]
        return described


@dataclass(frozen=True, eq=False)
class PublishedInput(PlannedInput):
    """A product that does not run. Its release is looked up when it is read, so that having none is `missing`."""

    release: Callable[[], Release]
    reading: Reading = AS_IT_IS

    def resolved(self, context: Context) -> ReleaseInput:
        return ReleaseInput(self.release(), reading=self.reading).resolved(context)


@dataclass(frozen=True, eq=False)
class ResultInput(PlannedInput):
    """The rows that passed the gate of an earlier run."""

    result: EarlierRun

    def read(self, context: Context) -> Any:
        return self.result.as_input()

    def describe(self, context: Context) -> dict[str, Any]:
        return self.result.describe_as_input()


@dataclass(frozen=True, eq=False)
class DerivedInput(PlannedInput):
    """Rows that DataRaft itself puts together for a run."""

    rows: Callable[[Context], Any]
    description: dict[str, Any]

    def read(self, context: Context) -> Any:
        return self.rows(context)

    def describe(self, context: Context) -> dict[str, Any]:
        return self.description


def input_of(value: Any, reading: Reading = AS_IT_IS) -> PlannedInput:
    """Wrap what a user gave as an input, other than a path or a product."""
    if isinstance(value, PublishedInput):
        return PublishedInput(value.release, reading)
    if isinstance(value, PlannedInput):
        return value
    if is_table(value) or is_records(value) or isinstance(value, Delivery):
        return TableInput(value)
    if isinstance(value, Release):
        return ReleaseInput(value, reading=reading)
    if isinstance(value, EarlierRun):
        return ResultInput(value)
    return SourceInput(Adapter(value))
