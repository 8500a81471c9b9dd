"""The local engine, which uses this machine's cores."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa

from dataraft_core.delivery import encoding
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import FULLEST
from dataraft_core.errors import DefinitionError
from dataraft_core.gate.batch_checks import Inspection, RowTest, Tally, combine
from dataraft_core.gate.engine import DuplicateFinder
from dataraft_core.gate.keys import Duplicates
from dataraft_core.gate.references import known_values, reference_test
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

R = TypeVar("R")


class LocalEngine:
    """Implements the gate's `Engine`, and also takes in a source's rows and encodes the checked ones."""

    name = "local"

    def take_in(self, data: Any, scratch: Scratch) -> Delivery:
        """Turn what a source returned into a delivery."""
        if hasattr(type(data), "mapInArrow"):
            raise DefinitionError("A Spark DataFrame needs ExecutionConfig(engine='spark'). It is never collected.")
        return Delivery.of(data, scratch)

    def map(
        self, delivery: Delivery, work: Callable[[int, pa.Table], R], columns: Sequence[str], encoded: bool = False
    ) -> Iterator[R]:
        return delivery.map(work, columns, encoded)

    def inspect(
        self, delivery: Delivery, inspection: Inspection, scratch: Scratch, writing: bool
    ) -> tuple[Tally, tuple[Blob, ...]]:
        if not delivery.rows:
            # A rule that names no column of the table is an error even then.
            return replace(inspection, tests={})(0, delivery.schema.empty_table()), ()
        if writing and (inspection.sieve.checks or not delivery.files):
            files = encoding.split_into_files(delivery)
            # One huge piece is quicker to check on all cores, and to write afterwards.
            if len(files) > 1 or delivery.fullness <= FULLEST:
                return _inspect_and_write(delivery, files, inspection, scratch)
        return combine(self.map(delivery, inspection, delivery.schema.names, encoded=True)), ()

    def duplicates(self, columns: Sequence[str], rows: int, scratch: Scratch) -> DuplicateFinder:
        return Duplicates(columns, rows, scratch)

    def reference(self, delivery: Delivery, columns: Sequence[str], target: Delivery, on: Sequence[str]) -> RowTest:
        return reference_test(known_values(target, on, delivery.select(columns).schema))

    def encode(self, delivery: Delivery, scratch: Scratch) -> Delivery:
        return encoding.encoded(delivery, scratch)


def _inspect_and_write(
    delivery: Delivery, files: Sequence[Delivery], inspection: Inspection, scratch: Scratch
) -> tuple[Tally, tuple[Blob, ...]]:
    """Check and write the rows of each of `files`. A batch is written while it is at hand, so it is decoded once."""

    def work(placed: tuple[int, Delivery]) -> tuple[Tally, Blob | None]:
        (start, file), tally = placed, Tally()

        def remaining() -> Iterator[pa.Table]:
            for offset, _, load in file.loaders(None, True):
                found, table = inspection.sift(start + offset, load())
                tally.add(found)
                yield table

        tables = remaining()
        first = next(tables)
        if delivery.files and not tally.set_aside:
            # Most likely no row will be set aside, and the source's files can be published as they came.
            deque(tables, maxlen=0)
            return tally, None
        return tally, encoding.write_blob(file, scratch, itertools.chain([first], tables))

    starts = itertools.accumulate((file.rows for file in files), initial=0)
    tallies, blobs = zip(*in_parallel(work, zip(starts, files, strict=False)), strict=True)
    if not all(blobs):
        return combine(tallies), ()
    return combine(tallies), blobs
