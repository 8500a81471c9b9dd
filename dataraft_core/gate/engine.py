"""Where the per-part work runs. The local engine uses this machine's cores."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from dataraft_core.definition.product import Product
from dataraft_core.delivery import parquet
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Positions, piece_rows
from dataraft_core.errors import DefinitionError
from dataraft_core.gate.keys import Duplicates
from dataraft_core.gate.part import RowTest
from dataraft_core.gate.references import known_values, reference_test
from dataraft_core.storage.scratch import Scratch

R = TypeVar("R")
_FEW_FILES = 16


class DuplicateFinder(Protocol):
    def observe(self, table: pa.Table) -> Any: ...
    def finish(self, notes: Sequence[Any], /) -> Positions: ...


class Engine:
    """Another engine overrides these methods, and nothing else."""

    name = "local"

    def problems(self, product: Product) -> Iterator[str]:
        """The parts of a product that this engine cannot run."""
        return iter(())

    def take_in(self, data: Any, scratch: Scratch) -> Delivery:
        """What a source returned, as a delivery."""
        if hasattr(type(data), "mapInArrow"):
            raise DefinitionError("A Spark DataFrame needs ExecutionConfig(engine='spark'). It is never collected.")
        return Delivery.of(data, scratch)

    def map(
        self, delivery: Delivery, work: Callable[[int, pa.Table], R], columns: Sequence[str], encoded: bool = False
    ) -> Iterator[R]:
        return delivery.map(work, columns, encoded)

    def duplicates(self, delivery: Delivery, columns: Sequence[str], scratch: Scratch) -> DuplicateFinder:
        return Duplicates(delivery, columns, scratch)

    def reference(self, delivery: Delivery, columns: Sequence[str], target: Delivery, on: Sequence[str]) -> RowTest:
        return reference_test(known_values(target, on, delivery.select(columns).schema))

    def encode(self, delivery: Delivery, scratch: Scratch) -> Delivery:
        """The delivery with its Parquet files. Many tiny ones are written again, as they would slow every reader."""
        count = len(delivery.files)
        tiny = count > _FEW_FILES and delivery.rows < count * piece_rows(len(delivery.schema)) // 8
        return parquet.encoded(replace(delivery, files=()) if tiny else delivery, scratch)


def engine_named(name: str) -> Engine:
    return importlib.import_module("dataraft_core.gate.spark").SparkEngine() if name == "spark" else Engine()
