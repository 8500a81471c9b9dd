"""One protocol for every kind of input. A path has become a source by now, and a product is in `plan.py`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from dataraft_core.definition.period import Period
from dataraft_core.definition.protocols import Context, EarlierRun, is_records, is_table
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import ReplacesSlices
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.functions import call
from dataraft_core.delivery.partitions import only_between
from dataraft_core.errors import MissingSourceError
from dataraft_core.plan.adapter import Adapter
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch


class Input:
    """Something that gives a run rows."""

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
class TableInput(Input):
    table: Any

    def read(self, context: Context) -> Any:
        return self.table

    def describe(self, context: Context) -> dict[str, Any]:
        return {"kind": "table"}

    def shared_as(self) -> object:
        return self.table


@dataclass(frozen=True, eq=False)
class SourceInput(Input):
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

    def runs_on_spark(self) -> bool:
        return ".parquet" in getattr(type(self.adapter.raw), "suffixes", ()) or self.adapter.has("release")


@dataclass(frozen=True, eq=False)
class ReleaseInput(Input):
    """A release, or some of its partitions and columns."""

    release: Release
    partitions: Sequence[Any] | None = None
    by_date: bool = False
    """Of a release with periods, only those that overlap the run's own are read."""
    columns: Collection[str] | None = None

    def read(self, context: Context) -> Delivery:
        rows = Delivery.of(self.release.delivery(self._partitions(context)))
        own, consumer = self.release.period, context.period
        if self.by_date and own and consumer and context.business_date and own.rank() < consumer.rank():
            rows = _inside(rows, own, consumer, context.business_date)
        if self.columns is None:
            return rows
        return rows.select([name for name in rows.schema.names if name in self.columns])

    def describe(self, context: Context) -> dict[str, Any]:
        partitions = self._partitions(context)
        period = self.release.period
        names = partitions
        if period and partitions:
            names = list(map(period.named, partitions))
        slices = [part.describe() for part in ReplacesSlices(period).slices(names)]
        return {"kind": "release", **self.release.describe(), "partitions": partitions, "slices": slices}

    def _partitions(self, context: Context) -> Sequence[Any] | None:
        day = context.business_date
        if not (self.by_date and day and context.period and self.release.period):
            return self.partitions
        return self.release.periods_for(context.period, day)


@dataclass(frozen=True, eq=False)
class PublishedInput(Input):
    """A product that does not run. Its release is looked up when it is read, so that having none is `missing`."""

    release: Callable[[], Release]
    by_date: bool = True

    def current(self) -> ReleaseInput:
        return ReleaseInput(self.release(), by_date=self.by_date)


@dataclass(frozen=True, eq=False)
class ResultInput(Input):
    """The rows that passed the gate of an earlier run."""

    result: EarlierRun

    def read(self, context: Context) -> Any:
        return self.result.as_input()

    def describe(self, context: Context) -> dict[str, Any]:
        return self.result.describe_as_input()


@dataclass(frozen=True, eq=False)
class DerivedInput(Input):
    """Rows that DataRaft itself puts together for a run."""

    rows: Callable[[Context], Any]
    description: dict[str, Any]

    def read(self, context: Context) -> Any:
        return self.rows(context)

    def describe(self, context: Context) -> dict[str, Any]:
        return self.description


def _inside(rows: Delivery, own: Period, consumer: Period, start: date) -> Delivery:
    """Leave out the rows of a week, or an hour, that reach beyond a consumer's longer period."""
    arrow = rows.schema.field(own.column).type
    if own.unit == "hour":
        return only_between(rows, own.column, consumer.instants(start))
    if own.unit == "week":
        return only_between(rows, own.column, consumer.replace(timezone=own.timezone).bounds(start, arrow))
    return rows


def input_of(value: Any, by_date: bool = False) -> Input:
    """Wrap what a user gave as an input, other than a path or a product."""
    if isinstance(value, PublishedInput):
        return PublishedInput(value.release, by_date)
    if isinstance(value, Input):
        return value
    if is_table(value) or is_records(value) or isinstance(value, Delivery):
        return TableInput(value)
    if isinstance(value, Release):
        return ReleaseInput(value, by_date=by_date)
    if isinstance(value, EarlierRun):
        return ResultInput(value)
    return SourceInput(Adapter(value))
