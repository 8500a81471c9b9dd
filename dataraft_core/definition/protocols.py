"""What an adapter implements. An extension is an ordinary class with one of these methods, and registers nothing.

The optional members, and what stands in for each where it is absent, are those of `plan/adapter.py`.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from dataraft_core.definition.changes import Changes
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.dated_path import DatedPath
from dataraft_core.definition.decision import Publishing
from dataraft_core.definition.each import Each
from dataraft_core.definition.frozen import Definition
from dataraft_core.definition.period import Hourly, Period
from dataraft_core.definition.slice import Slice
from dataraft_core.definition.sql import Parameters
from dataraft_core.errors import DefinitionError


@dataclass(frozen=True)
class Capabilities:
    """What an adapter claims, as its attribute `capabilities`. `check_adapter` proves each claim."""

    read: bool = False
    write: bool = False
    lazy: bool = False
    """It reads in batches, never the whole table at once."""
    transactions: bool = False
    """It commits the run id with the data, and answers `committed(context)`."""
    immutable: bool = False
    """It keeps each delivery as a release, and has `release` and `releases`."""
    idempotent: bool = False
    """Writing a delivery twice leaves the same rows as writing it once."""
    partitions: bool = False
    """It replaces only `context.partitions`."""
    appends: bool = False
    """It adds rows to those it has, so every delivery must land, even one that a later delivery has overtaken."""
    periods: bool = False
    """It replaces all rows inside `context.bounds(...)`, so it takes any period, and not only days in a date column."""

    @property
    def replaces(self) -> bool:
        return (self.idempotent or self.partitions or self.periods) and not self.appends


@dataclass(frozen=True)
class Update:
    """Brings a later port of a product with changes to one release."""

    release: str
    """Names the release, and the view through which the port gets it."""
    since: str | None = None
    """What the port holds, if that is known."""
    deleted: pa.Table | None = None
    """The keys that have gone since. The delivery is then the rows that differ, and otherwise the whole table."""
    is_left_out: Callable[[str], bool] = lambda column: False
    """Says whether a column is one of the product's that the port no longer gets. It must be emptied."""


@dataclass(frozen=True)
class Following:
    """What one write to a port that follows a lake stands for."""

    log: str
    """The identity of the lake's log."""
    current_run: str
    """The run of the lake's current release. A log that lacks it is behind the port."""
    runs: Sequence[str] = ()
    """The other runs whose deliveries the port holds afterwards, or has later ones of."""
    is_reset: bool = False
    """The rows take the place of all that the port has, whatever its mode."""


@dataclass(frozen=True)
class Holding:
    """What a target says that it holds."""

    receipts: Mapping[str, Mapping[str, Any]]
    """The details of each write that it confirms, of the runs that it was asked about."""
    current_run: str | None = None
    """That of its last write which followed the log in question."""


def left_out_test(had: Iterable[str], sent: Iterable[str]) -> Callable[[str], bool]:
    """Return the test for columns that a product had and a port is not sent. A list would tell the port their names."""
    left_out = set(map(str.casefold, had)) - set(map(str.casefold, sent))
    return lambda column: column.casefold() in left_out


@dataclass(frozen=True)
class Context:
    """What an adapter is told about the run."""

    run_id: str
    product: str
    """The product's id."""
    contract: Contract | None = None
    """What the rows must look like. A source that feeds a transform gets None."""
    business_date: date | None = None
    partition_by: str | None = None
    partitions: tuple[Any, ...] | None = None
    """What this delivery replaces: values of `partition_by`, starts of periods, or pairs of both. None for all rows."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """The checks, inputs and waivers behind the delivery, as JSON-ready data to store with it."""
    overtaken: bool = False
    """A later delivery has already reached this port. A target that merges must then not overwrite what it holds."""
    scratch: Any = None
    """Room for a source's snapshot, which lasts as long as the result."""
    first_port: bool = False
    """The target is the product's first port."""
    strict_ports_follow: bool = False
    """The target is the first port, and a later one takes deliveries strictly in order."""
    period: Period | None = None
    """The product's periods. `business_date` is the start of one."""
    period_type: pa.DataType | None = None
    """The type that the product's contract gives their column."""
    footer_is_checked: bool = False
    """A rule of the product reads the footer of its files."""
    changes: Changes | None = None
    """The product's, if the rows are its changes."""
    order_type: pa.DataType | None = None
    """The type that the product's contract gives the first column of their `order_by`."""
    cursor: Any = None
    """The order from which a source of changes is to be read, with the lag taken off. None for all rows."""
    merge: Any = None
    """For the lake that is the first port of a product with changes: what the delivery does to its table."""
    update: Update | None = None
    """For a later port of such a product."""
    transaction: Any = None
    """What the ports that are in one lake or one database share, so that they commit as one."""
    log: Any = None
    """For a lake that is the first port: its log, as the run has read it."""
    publishing: Callable[[], Publishing] | None = None
    """For such a lake: gives what the commit asks of later ports. It is called for each attempt, and may raise."""
    following: Following | None = None
    """For a port that follows such a lake."""
    answers: dict[Any, Any] | None = None
    """Room for what a port need not look up again for each period of a range."""
    each: Each | None = None
    """The product's, if each value of a column is delivered by itself."""
    partition: str | None = None
    """The value that the run is for."""
    archived: Sequence[Any] = ()
    """For a source of files: those of the archive, which it reads in place of its own."""

    @property
    def slice(self) -> Slice:
        """The run's business date and value."""
        return Slice(self.business_date, self.partition)

    @property
    def partition_columns(self) -> tuple[str, ...]:
        """The columns by which the table is divided."""
        if self.partition_by and self.period and self.each:
            return self.partition_by, self.each.column
        return (self.partition_by,) if self.partition_by else ()

    def periods_replaced(self) -> dict[str | None, list[date]]:
        """Return the starts of the periods that the delivery replaces, in order, for each value or else under None."""
        found: dict[str | None, list[date]] = {}
        for name in sorted(self.partitions or ()):
            start, value = name if self.each else (name, None)
            found.setdefault(value, []).append(start)
        return found

    def path(self, template: str) -> DatedPath:
        """Return a path as the product's slices fill it in."""
        period = self.period
        if period is None:
            period = Hourly("hour") if isinstance(self.business_date, datetime) else None
        column = self.each.column if self.each else None
        return DatedPath(template, period, column) if period else DatedPath(template, column=column)

    @property
    def columns(self) -> Mapping[str, Column]:
        """The contract's columns. Empty without a contract."""
        return self.contract.columns if self.contract else {}

    @property
    def unit(self) -> str:
        """What a business date stands for: such as an `hour`, a `day` or a `month`."""
        if self.period:
            return self.period.unit
        return "hour" if isinstance(self.business_date, datetime) else "day"

    def bounds(self, arrow: pa.DataType | None = None) -> tuple[date, date]:
        """Return the start of the run's period, and that of the next one.

        They also take in the closed periods before it, and those that it covers. A target gets just those to replace.

        Args:
            arrow: The type of the column with which they are compared. The default is that of the product's own.

        Raises:
            DefinitionError: The product has no periods, or the run no business date.
        """
        if not self.period:
            raise DefinitionError(f"{self.product} has no period_start or period_end, since it has no periods.")
        if not self.business_date:
            raise DefinitionError("period_start and period_end need a business_date.")
        arrow = arrow or self.period_type
        if arrow is None and self.period.unit != "hour" and self.period.timezone != "UTC":
            raise DefinitionError(
                f"In {self.period.timezone}, period_start and period_end depend on the type of {self.period.column}. "
                "Declare it in a contract."
            )
        starts = [start for starts in self.periods_replaced().values() for start in starts]
        starts = starts or self.period.window(self.business_date)
        arrow = arrow or pa.date32()
        return self.period.bounds(min(starts), arrow)[0], self.period.bounds(max(starts), arrow)[1]

    def parameters(self, names: Collection[str]) -> Parameters:
        """Return the values of those parameters that a query or a function names."""
        values = Parameters(business_date=self.business_date)
        if self.each:
            values["partition"] = self.partition
        if self.changes:
            values["cursor"] = self.cursor
        if "period_start" in names or "period_end" in names:
            values["period_start"], values["period_end"] = self.bounds()
            if self.period and not getattr(values["period_start"], "tzinfo", None):
                values.days_begin_in = self.period.timezone
        return values.only(names)


@dataclass(frozen=True)
class LoggedDelivery:
    """An entry in the log that a first port keeps of its deliveries."""

    position: int
    run_id: str
    committed_at: datetime
    business_date: str | None
    partitions: Sequence[str] | None
    """The `partition_key` of those that it replaced."""
    unsettled: bool
    """Its run has yet to reach a port that takes deliveries strictly in order."""


class Rows(Protocol):
    """A delivery, as adapters see it. It can be read any number of times."""

    @property
    def schema(self) -> pa.Schema: ...
    @property
    def rows(self) -> int: ...
    def collect(self, columns: Sequence[str] | None = None) -> pa.Table: ...
    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]: ...
    def to_pandas(self) -> Any: ...


class EarlierRun(ABC):
    """A result, as the input of another run."""

    @abstractmethod
    def as_input(self) -> Rows:
        """Return the rows that passed its gate or, if those are changes, the table afterwards."""

    @abstractmethod
    def describe_as_input(self) -> dict[str, Any]:
        """Say which run it is, and where its rows are."""


@dataclass(frozen=True)
class Verdict:
    """One finding of a `QualityCheck`.

    Attributes:
        name: What was checked.
        passed: Whether it held.
        failing_rows: The positions of the rows that broke it. Without them, a failure is about the whole table.
    """

    name: str
    passed: bool
    failing_rows: Sequence[int] | None = None


@runtime_checkable
class Source(Protocol):
    """Where a product's rows come from."""

    def read(self, context: Context) -> Any:
        """Return a table or an iterable of batches. Raise `FileNotFoundError` if the data has not arrived."""


@runtime_checkable
class Transform(Protocol):
    """A step between the inputs and the gate."""

    def apply(self, inputs: Mapping[str, Rows], context: Context) -> Any:
        """Return a table or an iterable of batches. A lone input, or the previous step, is named `input`."""


@runtime_checkable
class QualityCheck(Protocol):
    """Another validator, used as a rule."""

    def evaluate(self, delivery: Rows, context: Context) -> Iterable[Verdict]:
        """Return at least one verdict on the delivery."""


@runtime_checkable
class Target(Protocol):
    """Where a port's rows go."""

    def write(self, delivery: Any, context: Context) -> Mapping[str, Any] | None:
        """Commit all of the rows or none, raising on failure. Returns JSON-ready details with no secrets."""


@runtime_checkable
class TransactionalTarget(Protocol):
    """A target that owns its transaction. It can only be the first port."""

    def execute(self, prepare: Callable[[], Rows], context: Context) -> Mapping[str, Any] | None:
        """Open a transaction, write what `prepare()` returns, and commit."""


@runtime_checkable
class Catalog(Protocol):
    """A service that is told of each run. Its failure only warns."""

    def publish(self, record: Mapping[str, Any]) -> None:
        """Announce a run, given its evidence record."""


def capabilities_of(adapter: Any) -> Capabilities:
    claimed = getattr(adapter, "capabilities", None) or Capabilities()
    if not isinstance(claimed, Capabilities):
        raise DefinitionError(f"The capabilities of {type(adapter).__name__} must be a Capabilities(...).")
    return claimed


def is_table(value: Any) -> bool:
    """Anything that speaks Arrow, a lazy polars frame or a Spark DataFrame."""
    return any(hasattr(type(value), mark) for mark in ("__arrow_c_stream__", "collect_schema", "mapInArrow"))


def is_records(value: Any) -> bool:
    """Return whether it is a list of dicts, or of such lists."""
    return isinstance(value, list) and all(isinstance(item, Mapping | list) for item in value[:1])


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_from_dlt(value: Any) -> bool:
    """Return whether it is a resource or a source of dlt, without importing that."""
    return any(kind.__name__ in ("DltResource", "DltSource") for kind in type(value).__mro__)


def is_input(value: Any) -> bool:
    """Return whether it is one of the seven kinds of input. A product is defined above, so a field gives it away."""
    if isinstance(value, Definition) and hasattr(value, "outputs"):
        return True
    if is_records(value) or is_from_dlt(value):
        return True
    return is_table(value) or is_path(value) or callable(value) or hasattr(value, "read") or hasattr(value, "collect")
