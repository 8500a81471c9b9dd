"""A release: a whole table as it stood at one commit."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pyarrow as pa

from dataraft_core.definition.protocols import Context, Rows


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

    @abstractmethod
    def delivery(self, partitions: Sequence[Any] | None = None) -> Rows:
        """Return the rows, or only those of some partitions."""

    def origin(self, partition: Any) -> "Release | None":
        """Return the release that delivered the rows which this one holds for `partition`, if it holds any."""
        return self

    def origins(self, partitions: Sequence[Any] | None = None) -> Sequence["Release"]:
        """Return the releases that delivered the rows of this one, or of some of its partitions."""
        return [self]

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
