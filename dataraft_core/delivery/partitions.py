"""A delivery's rows by the value of one column, or by their periods."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.period import Period
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, LabelledPiece, Piece, Positions, as_mask, hold, whole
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


def only_between(delivery: Delivery, column: str, bounds: tuple[Any, Any]) -> Delivery:
    """Return the rows from the first of two values up to, but not including, the second."""
    start, end = pa.array(bounds, delivery.schema.field(column).type)
    return _only(delivery, column, lambda found: pc.and_(pc.greater_equal(found, start), pc.less(found, end)))


def _only(delivery: Delivery, column: str, keeps: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> Delivery:
    others = delivery.map(lambda start, table: np.flatnonzero(~as_mask(keeps(table[column]))) + start, [column])
    return delivery.without(np.concatenate([NO_POSITIONS, *others]))


def only_periods(delivery: Delivery, period: Period, starts: Sequence[date]) -> Delivery:
    """Return the rows of some periods."""
    numbered = _numbering(delivery, period, starts)
    return _only(delivery, period.column, lambda values: pa.chunked_array([numbered(values) >= 0]))


def period_sizes(delivery: Delivery, period: Period, starts: Sequence[date]) -> dict[date, int]:
    """Count the rows of each of some periods, which are in order."""
    numbered, counts = _numbering(delivery, period, starts), np.zeros(len(starts) + 1, np.int64)
    for numbers in delivery.map(lambda _, table: numbered(table[period.column]), [period.column]):
        counts += np.bincount(numbers + 1, minlength=len(counts))
    return dict(zip(starts, counts[1:].tolist(), strict=True))


def only_partitions(delivery: Delivery, context: Context) -> Delivery:
    """Return the rows of a context's partitions. With periods, those are of one value at most."""
    if context.period:
        return only_periods(delivery, context.period, list(_by_period(context)))
    wanted = pa.array(context.partitions, delivery.schema.field(context.partition_by).type)
    return _only(delivery, str(context.partition_by), lambda found: pc.is_in(found, wanted))


def split_partitions(delivery: Delivery, context: Context) -> dict[Any, Delivery]:
    """Return one delivery for each of a context's partitions, in one pass. Rows keep their order in each."""
    names, column = sorted(context.partitions or ()), str(context.partition_by)
    if len(names) < 2:
        return dict.fromkeys(names, delivery)
    numbered = _numbering(delivery, context.period, list(_by_period(context))) if context.period else None
    scratch = context.scratch or Scratch()

    def split(_: int, table: pa.Table) -> list[tuple[Any, Piece]]:
        encoded = (pa.array(numbered(table[column])) if numbered else whole(table[column])).dictionary_encode()
        codes = encoded.indices.to_numpy()
        grouped = table if (codes[:-1] <= codes[1:]).all() else table.take(np.argsort(codes, kind="stable"))
        ends = np.cumsum(np.bincount(codes)).tolist()
        slices = (hold(grouped.slice(start, end - start), scratch) for start, end in itertools.pairwise([0, *ends]))
        found = [names[each] if numbered else each for each in encoded.dictionary.to_pylist()]
        return list(zip(found, slices, strict=True))

    # A period is published even with no rows.
    pieces: dict[Any, list[Piece]] = {name: [] for name in names if context.period}
    for name, piece in itertools.chain.from_iterable(delivery.map(split)):
        pieces.setdefault(name, []).append(piece)
    return {name: Delivery(delivery.schema, tuple(pieces[name])) for name in sorted(pieces)}


def with_value(delivery: Delivery, column: str, value: str) -> Delivery:
    """Return the rows with one more column, unless they have it. It has one value throughout."""
    if not delivery.schema.names or column.casefold() in map(str.casefold, delivery.schema.names):
        return delivery
    pieces = tuple(LabelledPiece(piece, piece.rows, piece.size, {column: value}) for piece in delivery.pieces)
    return Delivery(delivery.schema.append(pa.field(column, pa.string())), pieces, delivery.origin)


def _by_period(context: Context) -> Iterator[date]:
    for starts in context.periods_replaced().values():
        yield from starts


def _numbering(delivery: Delivery, period: Period, starts: Sequence[date]) -> Callable[[pa.ChunkedArray], Positions]:
    """Return what gives each value of the period's column the place of its period among some in order, or else -1."""
    arrow = delivery.schema.field(period.column).type
    edges = pa.array([edge for start in starts for edge in period.bounds(start, arrow)], arrow)

    def numbered(values: pa.ChunkedArray) -> Positions:
        places = np.searchsorted(edges.to_numpy(zero_copy_only=False), values.to_numpy(), side="right")
        return np.where(places % 2, places // 2, -1)

    return numbered
