"""The local engine, which uses this machine's cores."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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
        with _AsTheyCame(delivery, scratch) as own:
            if writing and (inspection.sieve.checks or not delivery.files):
                files = encoding.split_into_files(delivery)
                # One huge piece is quicker to check on all cores, and to write afterwards.
                if len(files) > 1 or delivery.fullness <= FULLEST:
                    return _inspect_and_write(delivery, files, inspection, scratch, own)
            if writing:
                own.begin()
            tally = combine(self.map(delivery, inspection, delivery.schema.names, encoded=True))
            return tally, own.files(tally)

    def duplicates(self, columns: Sequence[str], rows: int, scratch: Scratch) -> DuplicateFinder:
        return Duplicates(columns, rows, scratch)

    def reference(self, delivery: Delivery, columns: Sequence[str], target: Delivery, on: Sequence[str]) -> RowTest:
        return reference_test(known_values(target, on, delivery.select(columns).schema))

    def encode(self, delivery: Delivery, scratch: Scratch) -> Delivery:
        return encoding.encoded(delivery, scratch)


class _AsTheyCame(ThreadPoolExecutor):
    """Copies the rows of a sender's files beside the gate, since they will most likely be published as they are."""

    def __init__(self, delivery: Delivery, scratch: Scratch) -> None:
        super().__init__(1)
        self._delivery = delivery
        self._scratch = scratch
        self._guard = threading.Lock()
        self._begun: Future[tuple[Blob, ...]] | None = None

    def begin(self) -> None:
        """Begin to copy, unless that has begun or there is too little to be worth a thread."""
        with self._guard:
            if not self._begun and self._delivery.fullness > 1:
                self._begun = self.submit(encoding.copier_of(self._delivery, self._scratch))

    def files(self, tally: Tally) -> tuple[Blob, ...]:
        """Return the copies, if they were begun and no row has been set aside."""
        return self._begun.result() if self._begun and not tally.set_aside else ()


def _inspect_and_write(
    delivery: Delivery, files: Sequence[Delivery], inspection: Inspection, scratch: Scratch, own: _AsTheyCame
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
            own.begin()
            deque(tables, maxlen=0)
            return tally, None
        return tally, encoding.write_blob(file, scratch, itertools.chain([first], tables))

    starts = itertools.accumulate((file.rows for file in files), initial=0)
    tallies, blobs = zip(*in_parallel(work, zip(starts, files, strict=False)), strict=True)
    tally = combine(tallies)
    return tally, blobs if all(blobs) else own.files(tally)
