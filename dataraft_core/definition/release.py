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
    """It reads the same for as long as it is kept, and can be any product's input."""

    product: str
    id: str
    version: int
    uri: str
    rows: int
    published_at: datetime
    run_id: str
    provenance: Mapping[str, Any] = field(repr=False, compare=False)
    """The `contract`, `checks`, `inputs`, `waivers`, `digest` and `business_date` of the delivery that made it."""

    @abstractmethod
    def delivery(self, partitions: Sequence[Any] | None = None) -> Rows:
        """The rows, or only those of some partitions."""

    def origin(self, partition: Any) -> "Release | None":
        """The release that delivered the rows which this one holds for `partition`, if it holds any."""
        return self

    def origins(self, partitions: Sequence[Any] | None = None) -> Sequence["Release"]:
        """The releases that delivered the rows of this one, or of some of its partitions."""
        return [self]

    def read(self, context: Context) -> Rows:
        return self.delivery()

    def collect(self, columns: Sequence[str] | None = None) -> pa.Table:
        return self.delivery().collect(columns)

    def to_pandas(self) -> Any:
        return self.delivery().to_pandas()

    def describe(self) -> dict[str, Any]:
        identity = {"product": self.product, "release": self.id, "version": self.version, "uri": self.uri}
        return {**identity, "rows": self.rows, "published_at": self.published_at.isoformat()}
