"""A delivery's rows in another order or other columns, without holding all of them in memory."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dataraft_core.delivery import pieces
from dataraft_core.delivery.convert import ConvertedPiece
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import Piece, Positions, hold, within
from dataraft_core.storage.scratch import Scratch


def stacked(schema: pa.Schema, *deliveries: Delivery) -> Delivery:
    """Return the rows of some deliveries, one after another, in one schema. A column that one lacks is null."""
    found: list[Piece] = []
    for rows in deliveries:
        if rows.schema == schema:
            found += rows.pieces
        else:
            found += (ConvertedPiece(piece, rows.schema, schema) for piece in rows.pieces)
    return Delivery(schema, tuple(found))


def renamed(rows: Delivery, names: Mapping[str, str]) -> Delivery:
    """Return the same rows, with new names for some columns."""
    if all(old == new for old, new in names.items()):
        return rows
    old_names = {new: old for old, new in names.items()}
    schema = pa.schema([field.with_name(names.get(field.name, field.name)) for field in rows.schema])
    origin = rows.origin
    origin = replace(
        origin,
        types={names.get(name, name): kind for name, kind in origin.types.items()},
        notations={names.get(name, name): notation for name, notation in origin.notations.items()},
        headers={**old_names, **{names.get(name, name): text for name, text in origin.headers.items()}},
    )
    return Delivery(schema, tuple(_RenamedPiece(piece, old_names) for piece in rows.pieces), origin)


@dataclass(frozen=True, eq=False)
class _RenamedPiece:
    piece: Piece
    old_names: Mapping[str, str]

    @property
    def rows(self) -> int:
        return self.piece.rows

    @property
    def size(self) -> int:
        return self.piece.size

    def loaders(self, columns: Sequence[str], encoded: bool) -> Iterator[tuple[int, pieces.Loader]]:
        for rows, load in self.piece.loaders([self.old_names.get(name, name) for name in columns], encoded):
            yield rows, functools.partial(_with_names, load, columns)


def _with_names(load: pieces.Loader, names: Sequence[str]) -> pa.Table:
    return load().rename_columns(names) if names else load()


def all_but(positions: Positions, rows: int) -> Positions:
    """Return the other positions among so many rows, sorted."""
    others = np.ones(rows, bool)
    others[positions] = False
    return np.flatnonzero(others)


def arranged(delivery: Delivery, positions: Positions, sizes: Iterable[int], scratch: Scratch) -> Iterator[pa.Table]:
    """Yield the rows at distinct positions, in the order given, as one table for each of the `sizes`."""
    tables, waiting = _in_order(delivery, positions, scratch), delivery.schema.empty_table()
    for size in sizes:
        while waiting.num_rows < size:
            waiting = pa.concat_tables([waiting, next(tables)]) if waiting.num_rows else next(tables)
        yield waiting.slice(0, size)
        waiting = waiting.slice(size)


def _in_order(delivery: Delivery, positions: Positions, scratch: Scratch) -> Iterator[pa.Table]:
    if (positions[1:] > positions[:-1]).all():
        return _picked(delivery, positions)
    if len(positions) <= pieces.PIECE_ROWS:
        return iter([_reordered(delivery.take(np.sort(positions)), positions)])
    return _through_buckets(delivery, positions, scratch)


def _picked(delivery: Delivery, positions: Positions) -> Iterator[pa.Table]:
    """Yield the rows at sorted positions. Only the batches that hold one are loaded."""

    def pick(batch: tuple[Positions, pieces.Loader]) -> pa.Table:
        offsets, table = batch[0], batch[1]()
        return table if len(offsets) == table.num_rows else table.take(offsets)

    batches = ((within(positions, start, rows), load) for start, rows, load in delivery.loaders(None, False))
    return in_parallel(pick, (batch for batch in batches if len(batch[0])))


def _through_buckets(delivery: Delivery, positions: Positions, scratch: Scratch) -> Iterator[pa.Table]:
    """Deal the rows out to buckets in one pass, and then put each bucket in order."""
    parts = np.array_split(positions, range(pieces.PIECE_ROWS, len(positions), pieces.PIECE_ROWS))
    bucket_of = np.full(delivery.rows, len(parts), np.min_scalar_type(len(parts)))
    for number, part in enumerate(parts):
        bucket_of[part] = number

    def deal(start: int, table: pa.Table) -> list[tuple[int, Piece]]:
        buckets = bucket_of[start : start + table.num_rows]
        ends = np.cumsum(np.bincount(buckets, minlength=len(parts)))[: len(parts)].tolist()
        grouped = table.take(np.argsort(buckets, kind="stable")[: ends[-1]])
        spans = enumerate(itertools.pairwise([0, *ends]))
        return [(number, hold(grouped.slice(low, high - low), scratch)) for number, (low, high) in spans if high > low]

    dealt = defaultdict(list)
    for number, piece in itertools.chain.from_iterable(delivery.map(deal)):
        dealt[number].append(piece)

    def ordered(number: int) -> pa.Table:
        return _reordered(Delivery(delivery.schema, tuple(dealt.pop(number))).collect(), parts[number])

    return in_parallel(ordered, range(len(parts)))


def _reordered(table: pa.Table, positions: Positions) -> pa.Table:
    """Put rows that are in the order of their positions into the order in which those are listed."""
    ranks = np.empty(len(positions), np.int64)
    ranks[np.argsort(positions)] = np.arange(len(positions))
    return table.combine_chunks().take(ranks)
