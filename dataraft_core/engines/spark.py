"""The Spark engine. Executors run the same per-batch code and write the files; Spark shuffles keys and references.

Rows never pass through Spark's own types. A key travels as bytes that are equal exactly when the values are.
"""

import functools
import itertools
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from dataraft_core.definition.sql import quote
from dataraft_core.delivery import encoding, parquet
from dataraft_core.delivery.claims import without_claims
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Mask, Piece, Positions, within
from dataraft_core.delivery.sql import fetch
from dataraft_core.engines.local import LocalEngine
from dataraft_core.errors import require
from dataraft_core.gate.batch_checks import Inspection, RowTest, Tally, without_nan
from dataraft_core.gate.engine import DuplicateFinder
from dataraft_core.gate.references import known_values
from dataraft_core.gate.rows import POSITION, numbered
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

R = TypeVar("R")
_KEYS = pa.schema({"position": pa.int64(), "key": pa.binary()})


class SparkEngine(LocalEngine):
    """Uses the active Spark session, or starts one from Spark's own configuration."""

    name = "spark"

    @functools.cached_property
    def _spark(self) -> Any:
        return require("pyspark.sql", "The Spark engine", "spark").SparkSession.builder.getOrCreate()

    def take_in(self, data: Any, scratch: Scratch) -> Delivery:
        if hasattr(type(data), "mapInArrow"):
            written = data.mapInArrow(functools.partial(_write_partition, scratch), "blob binary").collect()
            blobs = tuple(_owned(pickle.loads(row.blob), scratch) for row in written)
            if not blobs:
                return Delivery.of(data.limit(0).toArrow())
            delivery = parquet.read_parquet(blobs)
            return replace(delivery, origin=replace(delivery.origin, blobs=blobs))
        delivery = Delivery.of(data, scratch)
        blobs = delivery.origin.blobs
        hashed = tuple(map(Blob.hashed_elsewhere, blobs, self._each(blobs, lambda blob: blob.sha256)))
        return replace(delivery, origin=replace(delivery.origin, blobs=hashed), files=())

    def map(
        self, delivery: Delivery, work: Callable[[int, pa.Table], R], columns: Sequence[str], encoded: bool = False
    ) -> Iterator[R]:
        def on_piece(placed: tuple[int, Piece]) -> list[R]:
            return list(itertools.starmap(work, _batches(placed, columns, encoded)))

        return itertools.chain.from_iterable(self._each(list(delivery.placed()), on_piece))

    def inspect(
        self, delivery: Delivery, inspection: Inspection, scratch: Scratch, writing: bool
    ) -> tuple[Tally, tuple[Blob, ...]]:
        inspection = replace(inspection, sieve=replace(inspection.sieve, room=None))
        return super().inspect(delivery, inspection, scratch, writing=False)

    def duplicates(self, columns: Sequence[str], rows: int, scratch: Scratch) -> DuplicateFinder:
        return _Shuffled(lambda delivery: self._keys(delivery, columns, lambda table: table))

    def reference(self, delivery: Delivery, columns: Sequence[str], target: Delivery, on: Sequence[str]) -> RowTest:
        wanted, origin = delivery.select(columns).schema, replace(target.origin, blobs=(), locate=None)

        def converted(table: pa.Table) -> pa.Table:
            return known_values(replace(Delivery.of(table), origin=origin), on, wanted)

        known = self._keys(target, list(dict.fromkeys(on)), converted).select("key")
        orphans = self._keys(delivery, columns, lambda table: table).join(known, "key", "left_anti")
        return functools.partial(_among, _positions(orphans))

    def encode(self, delivery: Delivery, scratch: Scratch) -> Delivery:
        if delivery.files:
            files = self._each(delivery.files, functools.partial(_without_claims, scratch))
            if all(files):
                return replace(delivery, files=tuple(_owned(blob, scratch) for blob in files if blob))
        written = self._each(encoding.split_into_files(delivery), functools.partial(_write_hashed, scratch))
        return replace(delivery, files=tuple(_owned(blob, scratch) for blob in written))

    def _each(self, items: Sequence[Any], work: Callable[[Any], R]) -> list[R]:
        if not items:
            return []
        context = self._spark.sparkContext
        return context.parallelize(items, min(len(items), 4 * context.defaultParallelism)).map(work).collect()

    def _keys(self, delivery: Delivery, columns: Sequence[str], prepare: Callable[[pa.Table], pa.Table]) -> Any:
        """A DataFrame of the position and the key of each row that has no null in it."""
        context = self._spark.sparkContext
        pieces = context.broadcast(list(delivery.placed()))

        def read(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for number in (number for batch in batches for number in batch["id"].to_pylist()):
                for start, table in _batches(pieces.value[number], columns, False):
                    yield from _key_bytes(start, prepare(table)).to_batches()

        count = len(delivery.pieces)
        numbers = self._spark.range(0, count, 1, max(1, min(count, 4 * context.defaultParallelism)))
        return numbers.mapInArrow(read, "position long, key binary")


@dataclass(frozen=True)
class _Shuffled:
    """Finds duplicates by shuffling the DataFrame that `keys` makes of a delivery."""

    keys: Callable[[Delivery], Any]

    @staticmethod
    def observe(table: pa.Table) -> None:
        return None

    def finish(self, notes: Sequence[Any], observed: Delivery, /) -> Positions:
        counted = self.keys(observed).selectExpr("position", "count(*) OVER (PARTITION BY key) AS n")
        return _positions(counted.where("n > 1"))


def _batches(placed: tuple[int, Piece], columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, pa.Table]]:
    start, piece = placed
    for rows, load in piece.loaders(columns, encoded):
        if rows:
            yield start, load()
        start += rows


def _key_bytes(start: int, keys: pa.Table) -> pa.Table:
    ordered = ", ".join(f"{quote(name)}, 'ASC NULLS LAST'" for name in keys.column_names)
    rows = numbered(without_nan(keys), start).drop_null()
    query = f'SELECT "{POSITION}" AS position, create_sort_key({ordered}) AS key FROM input'
    return fetch(query, {"input": rows}).cast(_KEYS)


def _positions(rows: Any) -> Positions:
    return np.sort(rows.select("position").toArrow().column(0).to_numpy())


def _among(positions: Positions, start: int, table: pa.Table) -> Mask:
    return np.isin(np.arange(table.num_rows), within(positions, start, table.num_rows))


def _write_partition(scratch: Scratch, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    if (first := next(batches, None)) is not None:
        blob = _write_hashed(scratch, Delivery.of(itertools.chain([first], batches), scratch))
        yield pa.record_batch({"blob": [pickle.dumps(blob)]})


def _write_hashed(scratch: Scratch, delivery: Delivery) -> Blob:
    blob = encoding.write_blob(delivery, scratch)
    return blob.hashed_elsewhere(blob.sha256)


def _without_claims(scratch: Scratch, blob: Blob) -> Blob | None:
    return without_claims(blob, scratch) if blob.is_senders else blob


def _owned(blob: Blob, scratch: Scratch) -> Blob:
    return blob.hashed_elsewhere(blob.sha256, scratch)
