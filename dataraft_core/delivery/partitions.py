"""A delivery's rows by the value of one column."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Piece, as_mask, hold, whole
from dataraft_core.errors import DefinitionError
from dataraft_core.storage.scratch import Scratch

MOST_PARTITIONS = 10_000


def partition_values(delivery: Delivery, column: str) -> tuple[Any, ...]:
    return tuple(sorted(partition_sizes(delivery, column)))


def partition_sizes(delivery: Delivery, column: str) -> dict[Any, int]:
    """Count the rows that have each value of a column."""
    sizes = Counter[Any]()
    for found in delivery.map(lambda _, table: pc.value_counts(table[column]), [column]):
        sizes.update(dict(zip(found.field("values").to_pylist(), found.field("counts").to_pylist(), strict=True)))
        if len(sizes) > MOST_PARTITIONS:
            raise DefinitionError(
                f"One delivery may hold {MOST_PARTITIONS:,} partitions, and {column} has more values."
            )
    return dict(sizes)


def only_partitions(delivery: Delivery, column: str, values: Collection[Any]) -> Delivery:
    wanted = pa.array(values, delivery.schema.field(column).type)
    return _only(delivery, column, lambda found: pc.is_in(found, wanted))


def only_between(delivery: Delivery, column: str, bounds: tuple[Any, Any]) -> Delivery:
    """Return the rows from the first of two values up to, but not including, the second."""
    start, end = pa.array(bounds, delivery.schema.field(column).type)
    return _only(delivery, column, lambda found: pc.and_(pc.greater_equal(found, start), pc.less(found, end)))


def _only(delivery: Delivery, column: str, keeps: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> Delivery:
    others = delivery.map(lambda start, table: np.flatnonzero(~as_mask(keeps(table[column]))) + start, [column])
    return delivery.without(np.concatenate([NO_POSITIONS, *others]))


def split_partitions(delivery: Delivery, column: str, scratch: Scratch) -> dict[Any, Delivery]:
    """One delivery for each value, in one pass. Rows keep their order within each."""

    def split(_: int, table: pa.Table) -> list[tuple[Any, Piece]]:
        encoded = whole(table[column]).dictionary_encode()
        codes = encoded.indices.to_numpy()
        grouped = table if (codes[:-1] <= codes[1:]).all() else table.take(np.argsort(codes, kind="stable"))
        ends = np.cumsum(np.bincount(codes)).tolist()
        slices = (hold(grouped.slice(start, end - start), scratch) for start, end in itertools.pairwise([0, *ends]))
        return list(zip(encoded.dictionary.to_pylist(), slices, strict=True))

    pieces = defaultdict(list)
    for value, piece in itertools.chain.from_iterable(delivery.map(split)):
        pieces[value].append(piece)
    return {value: Delivery(delivery.schema, tuple(found)) for value, found in pieces.items()}
