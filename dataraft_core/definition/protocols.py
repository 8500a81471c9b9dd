"""What an adapter implements. An extension is an ordinary class with one of these methods, and registers nothing.

Any adapter may also have `validate()` (no I/O; raises on a mistake), `describe()` (JSON-ready, no secrets),
`address(context)` (where the data lives, no secrets) and `capabilities`.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.frozen import Definition
from dataraft_core.errors import DefinitionError


@dataclass(frozen=True)
class Capabilities:
    """What an adapter claims. `dataraft_core.testing` proves each claim."""

    read: bool = False
    write: bool = False
    lazy: bool = False
    """It reads in batches, never the whole table at once."""
    transactions: bool = False
    """It commits the run id with the data, and answers `committed(context)`."""
    immutable: bool = False
    """It keeps each delivery as a release, and has `release(product_id, id=None)`."""
    idempotent: bool = False
    """Writing a delivery twice leaves the same rows as writing it once."""
    partitions: bool = False
    """It replaces only `context.partitions`."""
    appends: bool = False
    """It adds rows to those it has, so every delivery must land, even one that a later delivery has overtaken."""

    @property
    def replaces(self) -> bool:
        return (self.idempotent or self.partitions) and not self.appends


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
    """The values of the column `partition_by` that this delivery replaces; None for the whole table."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """The checks, inputs and waivers behind the delivery, as JSON-ready data to store with it."""
    overtaken: bool = False
    """A later delivery has already reached this port, so a merging target must not overwrite what it holds."""
    scratch: Any = None
    """Room for a source's snapshot, which lasts as long as the result."""
    first_port: bool = False
    """The target is the product's first port."""

    @property
    def columns(self) -> Mapping[str, Column]:
        """The contract's columns. Empty without a contract."""
        return self.contract.columns if self.contract else {}

    def at_port(self, ports: Iterable[str], name: str) -> "Context":
        return replace(self, first_port=name == next(iter(ports)))


class Rows(Protocol):
    """A delivery, as adapters see it. It can be read any number of times."""

    @property
    def schema(self) -> pa.Schema: ...
    @property
    def rows(self) -> int: ...
    def collect(self, columns: Sequence[str] | None = None) -> pa.Table: ...
    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]: ...
    def to_pandas(self) -> Any: ...


@dataclass(frozen=True)
class Verdict:
    """One finding of a `QualityCheck`: about the rows at the positions `failing_rows`, or about the whole table."""

    name: str
    passed: bool
    failing_rows: Sequence[int] | None = None


@runtime_checkable
class Source(Protocol):
    def read(self, context: Context) -> Any:
        """A table or an iterable of batches. Raise `FileNotFoundError` if the data has not arrived."""


@runtime_checkable
class Transform(Protocol):
    def apply(self, inputs: Mapping[str, Rows], context: Context) -> Any:
        """A table or an iterable of batches. A lone input, or the previous step, is named `input`."""


@runtime_checkable
class QualityCheck(Protocol):
    def evaluate(self, delivery: Rows, context: Context) -> Iterable[Verdict]: ...


@runtime_checkable
class Target(Protocol):
    """May also have `committed(context)`: whether this run's write landed, as True or as the dict it returned."""

    def write(self, delivery: Any, context: Context) -> Mapping[str, Any] | None:
        """Commit all of the rows or none, raising on failure. Returns JSON-ready details with no secrets."""


@runtime_checkable
class TransactionalTarget(Protocol):
    def execute(self, prepare: Callable[[], Rows], context: Context) -> Mapping[str, Any] | None:
        """Open a transaction, write what `prepare()` returns, and commit."""


@runtime_checkable
class Catalog(Protocol):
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


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_input(value: Any) -> bool:
    """Products and results are recognised by a field, since they are defined above this module."""
    if isinstance(value, Definition) and hasattr(value, "outputs"):
        return True
    return is_table(value) or is_path(value) or callable(value) or hasattr(value, "read") or hasattr(value, "collect")
