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
from dataraft_core.definition.period import Period
from dataraft_core.definition.protocols import Context, Rows
from dataraft_core.definition.record import Record, ReleaseRecord
from dataraft_core.errors import DefinitionError, NoReleaseError, choices

_NAMED = 10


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

    def periods_for(self, consumer: Period, start: date) -> list[date]:
        """Return those of its periods that overlap one of a consumer. A closed one that it lacks is left out.

        Raises:
            NoReleaseError: An expected one is not published.
        """
        assert self.period
        if self.period.unit == consumer.unit:
            return self.require([start])
        overlapping = self.period.each(*self.period.overlapping(consumer, start))
        return self.require([day for day in overlapping if self.period.covers(day) or self.holds(day)])

    def holds(self, partition: Any) -> bool:
        """Return whether a partition has been published, even with no rows."""
        return self.origin(partition) is not None

    def require(self, days: Sequence[date]) -> list[date]:
        """Return these periods. Raises `NoReleaseError` unless it holds them all."""
        assert self.period
        if missing := [self.period.label(day) for day in days if not self.holds(day)]:
            named = choices(missing[:_NAMED])
            if len(missing) > _NAMED:
                named += f" and {len(missing) - _NAMED:,} more"
            raise NoReleaseError(f"{self.product} has not published {named}.")
        return list(days)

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
