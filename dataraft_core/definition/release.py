"""A release: a whole table as it stood at one commit."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

import pyarrow as pa

from dataraft_core.definition.contract import Column
from dataraft_core.definition.cursor import Cursor
from dataraft_core.definition.made_from import gaps_of, waivers_of
from dataraft_core.definition.period import Period
from dataraft_core.definition.protocols import Context, Rows
from dataraft_core.definition.record import Record, ReleaseRecord
from dataraft_core.definition.slice import Gap, Slice, labels
from dataraft_core.errors import DefinitionError, NoReleaseError, choices


@dataclass(frozen=True)
class Release(ABC):
    """A whole table as it stood at one commit. It reads the same for as long as it is kept, and can be an input.

    Attributes:
        product: The product's id.
        id: Names the release for good.
        version: Grows with each release of the product.
        uri: Where its rows are.
        rows: How many rows the whole table has.
        published_at: When it was committed.
        run_id: The run that made it.
        provenance: That run's `contract`, `checks`, `inputs`, `waivers`, `digest` and `business_date`.
    """

    product: str
    id: str
    version: int
    uri: str
    rows: int
    published_at: datetime
    run_id: str
    provenance: Mapping[str, Any] = field(repr=False, compare=False)

    @functools.cached_property
    def record(self) -> ReleaseRecord:
        """Its `provenance` as a typed value."""
        return ReleaseRecord.of(self.provenance)

    @abstractmethod
    def delivery(self, partitions: Sequence[Any] | None = None) -> Rows:
        """Return the rows, or only those of some partitions."""

    def verified(self, partitions: Sequence[Any] | None = None) -> Rows:
        """Return the same rows as `delivery`, once they are known to be those that were published."""
        return self.delivery(partitions)

    def partitions(self) -> list[Any]:
        """Return the partitions that it holds, in order: the values of their column, or the starts of their periods."""
        if self.period:
            return sorted({day for origin in self.origins() if (day := origin.record.business_date)})
        column = str(self.record.partition_by)
        return sorted(self.collect([column])[column].unique().to_pylist())

    def partition_rows(self, partitions: Sequence[Any]) -> dict[Any, int]:
        """Count the rows of each of some partitions."""
        return {name: self.delivery([name]).rows if self.holds(name) else 0 for name in partitions}

    def origin(self, partition: Any) -> "Release | None":
        """Return the release that delivered the rows which this one holds for `partition`, if it holds any."""
        return self

    def origins(self, partitions: Sequence[Any] | None = None) -> Sequence["Release"]:
        """Return the releases that delivered the rows of this one, or of some of its partitions."""
        return [self]

    @property
    def period(self) -> Period | None:
        """The periods into which it is partitioned, with the calendar that they had then."""
        return self.record.period

    @property
    def cursor(self) -> Any:
        """The greatest `order_by` that a product with changes has published up to here, or None."""
        merge = self.record.merge
        if not merge:
            return None
        return Cursor.of(merge.cursor, Column(self.record.columns[merge.order[0]])).value

    def holds(self, partition: Any) -> bool:
        """Return whether a partition has been published, even with no rows."""
        return self.origin(partition) is not None

    def require(self, partitions: Sequence[Any]) -> list[Any]:
        """Return these partitions. Raises `NoReleaseError` unless it holds them all."""
        if absent := [name for name in partitions if not self.holds(name)]:
            raise unpublished(self.product, self.record.division.slices(absent), self.period)
        return list(partitions)

    def first_periods(self) -> dict[str, date | None]:
        """Return each value of its `Each` that it holds, with the first period of that, if there are periods."""
        found: dict[str, date | None] = {}
        for part in self.record.division.slices(self.partitions()) if self.record.each else ():
            found.setdefault(part.value, part.period)
        return found

    @property
    def gaps(self) -> list[Gap]:
        """The expected slices of other products that were missing when its rows were made."""
        return gaps_of(self.product, self.record)

    @property
    def waivers(self) -> list[dict[str, Any]]:
        """The waivers behind its rows, each with the `product` and the `business_date` of its delivery."""
        return [waiver for origin in self.origins() for waiver in waivers_of(self.product, origin.record)]

    def of_date(self, business_date: date) -> "Release":
        """Return this release or, if each business date replaces its table, the last one of that date, if any."""
        return self

    def unless_withdrawn(self) -> "Release":
        """Return this release or, if a rollback has withdrawn it, the release that the rollback made."""
        return self

    def as_of(self, instant: datetime) -> "Release":
        """Return the release that was current at an instant: this one, or an earlier one."""
        raise DefinitionError(f"The releases of {self.product} are in no lake, so they cannot be read as of a time.")

    def only(self, partitions: Sequence[Any]) -> "Release":
        """Return a view of the release that has only some of its partitions."""
        raise DefinitionError(f"The releases of {self.product} cannot be cut down to some partitions. Ask for a table.")

    def read(self, context: Context) -> Rows:
        return self.delivery()

    def collect(self, columns: Sequence[str] | None = None) -> pa.Table:
        """Return the rows as an Arrow table, with all columns or only these."""
        return self.delivery().collect(columns)

    def to_pandas(self) -> Any:
        """Return the rows as a pandas frame."""
        return self.delivery().to_pandas()

    def describe(self) -> dict[str, Any]:
        """Return what names the release, as JSON-ready data."""
        identity = {"product": self.product, "release": self.id, "version": self.version, "uri": self.uri}
        return {**identity, "rows": self.rows, "published_at": self.published_at.isoformat()}


def unpublished(product: str, slices: Sequence[Slice], period: Period | None) -> NoReleaseError:
    """Return the error for slices that a reader cannot do without."""
    return NoReleaseError(f"{product} has not published {labels(slices, period)}.")


@dataclass(frozen=True)
class BundleRelease(Mapping[str, Release]):
    """The releases of a bundle's members that belong together, by the members' ids.

    Attributes:
        bundle: The bundle's id.
        id: Names it for good.
        version: Grows with each release of the bundle.
        published_at: When it was committed.
        run_id: The run that made it.
        release_ids: The id of each member's release. It is None for a member that has never been delivered.
        provenance: That run's `checks`, `waivers`, `digest` and `business_date`.
    """

    bundle: str
    id: str
    version: int
    published_at: datetime
    run_id: str
    release_ids: Mapping[str, str | None] = field(compare=False)
    provenance: Mapping[str, Any] = field(repr=False, compare=False)
    _find: Callable[[str, str], Release] = field(repr=False, compare=False)

    @functools.cached_property
    def record(self) -> Record:
        """Its `provenance` as a typed value."""
        return Record.of(self.provenance)

    def __getitem__(self, member: str) -> Release:
        """Return a member's release. Raises `NoReleaseError` if that has been cleaned away."""
        if not (release_id := self.release_ids.get(member)):
            raise KeyError(f"Release {self.id} of {self.bundle} has no {member!r}. It has: {choices(self)}.")
        return self._find(member, release_id)

    def __contains__(self, member: object) -> bool:
        return member in set(self)

    def __iter__(self) -> Iterator[str]:
        return (member for member, release_id in self.release_ids.items() if release_id)

    def __len__(self) -> int:
        return len(list(iter(self)))

    def describe(self) -> dict[str, Any]:
        """Return what names it and its members' releases, as JSON-ready data."""
        identity = {"bundle": self.bundle, "release": self.id, "version": self.version}
        return {**identity, "members": dict(self.release_ids), "published_at": self.published_at.isoformat()}
