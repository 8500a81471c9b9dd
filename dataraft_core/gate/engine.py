"""What the gate asks of the engine on which its checks run."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Positions
from dataraft_core.gate.batch_checks import Inspection, RowTest, Tally
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

R = TypeVar("R")


class DuplicateFinder(Protocol):
    """Finds the rows that share a key. `observe` sees each batch, and `finish` gets all that it returned."""

    def observe(self, table: pa.Table) -> Any: ...
    def finish(self, notes: Sequence[Any], observed: Delivery, /) -> Positions: ...


class Engine(Protocol):
    def map(self, delivery: Delivery, work: Callable[[int, pa.Table], R], columns: Sequence[str]) -> Iterator[R]:
        """Call `work(position of the first row, rows)` for each batch. The results come in order."""

    def inspect(
        self, delivery: Delivery, inspection: Inspection, scratch: Scratch, writing: bool
    ) -> tuple[Tally, tuple[Blob, ...]]:
        """Inspect each batch. With `writing`, the rows that remain may come back as Parquet files."""

    def duplicates(self, columns: Sequence[str], rows: int, scratch: Scratch) -> DuplicateFinder:
        """Return a finder of repeated values in these columns."""

    def reference(self, delivery: Delivery, columns: Sequence[str], target: Delivery, on: Sequence[str]) -> RowTest:
        """Return a test for the rows whose `columns` are not among the target's `on`."""
