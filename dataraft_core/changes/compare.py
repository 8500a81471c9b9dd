"""Comparing a delivery with the stored table: which version of each key is the latest, and whether it is news."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.changes.keyed_files import Found
from dataraft_core.changes.keys import equals_next, key_order
from dataraft_core.changes.stored import ANNOUNCED, Stored
from dataraft_core.delivery import pieces
from dataraft_core.delivery.arrange import all_but, arranged
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import Mask, Positions, as_mask
from dataraft_core.delivery.sql import fetch_again
from dataraft_core.storage.scratch import Scratch

Reading = Literal["changes", "full", "restore"]
"""A `full` read wins at an equal order, and its absent rows are deleted. A `restore` wins at any order."""


@dataclass
class Versions:
    """The latest version of each key in a delivery, in key order. Each array has an entry for each."""

    keys: pa.Table
    """The key and the order."""
    positions: Positions
    is_delete: Mask
    is_news: Mask
    """It wins against what is stored, and differs from that."""
    stored_row: Positions
    """The position of the key's stored row, or -1."""
    stored_delete: Positions
    """The position of its stored delete, or -1."""
    ties: Positions
    """The rows of the delivery whose key and order another, different row has too."""
    outdated: int = 0
    """How many are older than the stored row."""


@dataclass(frozen=True)
class Comparison:
    rows: Delivery
    is_delete: Mask
    mistyped: Mask
    """The rows with a cell that was made null, so that their values cannot be compared."""
    stored: Stored
    reading: Reading
    scratch: Scratch

    def versions(self, unplaced: Positions) -> Versions:
        """Compare all rows but the `unplaced`, which lack a key or an order."""
        keys, positions, ties = self._latest(unplaced)
        key, order_by, count = self.stored.rows.key, self.stored.order_by, len(positions)
        stored_row, stored_delete = np.full(count, -1), np.full(count, -1)
        is_delete, is_news = self.is_delete[positions], np.ones(count, bool)
        versions = Versions(keys, positions, is_delete, is_news, stored_row, stored_delete, ties)
        rows = self.stored.rows.find(keys.select(key), [order_by])
        versions.stored_row[rows.wanted] = rows.positions
        self._mark_against_rows(versions, rows)
        if self.reading != "restore":
            deletes = self.stored.deletes.find(keys.select(key), [order_by, ANNOUNCED])
            versions.stored_delete[deletes.wanted] = deletes.positions
            self._mark_against_deletes(versions, deletes)
        return versions

    def _latest(self, unplaced: Positions) -> tuple[pa.Table, Positions, Positions]:
        """Return the key and order of each key's latest row, where those rows are, and the ties among all rows."""
        key = self.stored.rows.key
        keys = self.rows.without(unplaced).collect(self.stored.key_and_order).combine_chunks()
        positions = all_but(unplaced, self.rows.rows)
        order = key_order(keys.select(key))
        in_order = keys.take(order)
        is_overtaken = equals_next(in_order.select(key))
        if not is_overtaken.any():
            return in_order, positions[order], positions[:0]
        order = key_order(keys)
        keys, positions = keys.take(order), positions[order]
        repeated = np.flatnonzero(equals_next(keys))
        first, second = positions[repeated], positions[repeated + 1]
        differ = self.is_delete[first] != self.is_delete[second]
        both_rows = ~self.is_delete[first] & ~self.is_delete[second]
        differ[both_rows] = self._differ(first[both_rows], self.rows, second[both_rows], self.rows.schema.names)
        differ |= both_rows & (self.mistyped[first] != self.mistyped[second])
        is_latest = np.append(~is_overtaken, True)
        return keys.filter(is_latest), positions[is_latest], np.union1d(first[differ], second[differ])

    def _mark_against_rows(self, versions: Versions, found: Found) -> None:
        """Mark the versions that are no news beside a stored row, and those that contradict one."""
        is_older, is_equal = self._by_order(versions, found)
        if self.reading != "restore":
            versions.is_news[found.wanted[is_older]] = False
            versions.outdated = int(is_older.sum())
        deletes, mistyped = versions.is_delete[found.wanted], self.mistyped[versions.positions[found.wanted]]
        comparable = is_equal & ~deletes & ~mistyped
        wanted, held = found.wanted[comparable], self.stored.rows.only(found.positions[comparable])
        own, theirs = versions.positions[wanted], np.arange(len(wanted))
        names = self.rows.schema.names
        differ = self._differ(own, held, theirs, names)
        versions.is_news[wanted[~differ]] = False
        if self.stored.release and (new := set(names) - set(self.stored.release.record.columns)):
            # A value for a column that the table did not have yet contradicts nothing.
            differ = self._differ(own, held, theirs, [name for name in names if name not in new])
        self._mark_ties(versions, np.concatenate([wanted[differ], found.wanted[is_equal & deletes]]))

    def _mark_against_deletes(self, versions: Versions, found: Found) -> None:
        """Mark the versions that are no news beside a stored delete, and those that contradict one."""
        is_older, is_equal = self._by_order(versions, found)
        deletes, announced = versions.is_delete[found.wanted], as_mask(found.rows[ANNOUNCED])
        versions.is_news[found.wanted[is_older | (is_equal & deletes)]] = False
        if self.reading == "changes":
            # This is the very row that a full read has found to be gone.
            versions.is_news[found.wanted[is_equal & ~announced]] = False
        self._mark_ties(versions, found.wanted[is_equal & announced & ~deletes])

    def _mark_ties(self, versions: Versions, tied: Positions) -> None:
        if self.reading == "changes":
            versions.is_news[tied] = False
            versions.ties = np.union1d(versions.ties, versions.positions[tied])

    def _by_order(self, versions: Versions, found: Found) -> tuple[Mask, Mask]:
        """Return which of the versions that were found are older than the stored one, and which are as old."""
        new, old = versions.keys[self.stored.order_by].take(found.wanted), found.rows[self.stored.order_by]
        return as_mask(pc.less(new, old)), as_mask(pc.equal(new, old))

    def _differ(self, own: Positions, other: Delivery, theirs: Positions, names: Sequence[str]) -> Mask:
        """Compare pairs of rows, one of the delivery and one of another, in some columns."""
        sizes = [min(pieces.PIECE_ROWS, len(own) - start) for start in range(0, len(own), pieces.PIECE_ROWS)]
        left = arranged(self.rows.select(names), own, sizes, self.scratch)
        right = arranged(other.select(names), theirs, sizes, self.scratch)
        return np.concatenate([np.zeros(0, bool), *in_parallel(_rows_differ, zip(left, right, strict=True))])


def _rows_differ(tables: tuple[pa.Table, pa.Table]) -> Mask:
    """Compare two tables row by row. A null equals a null, and a NaN a NaN."""
    left, right = tables
    if left.equals(right):
        return np.zeros(left.num_rows, bool)
    count = left.num_columns
    side_by_side = pa.table([*left.columns, *right.columns], names=[f"c{number}" for number in range(2 * count)])
    tests = ", ".join(f"c{number} IS DISTINCT FROM c{count + number}" for number in range(count))
    return as_mask(fetch_again(f"SELECT list_bool_or([{tests}]) FROM input", side_by_side).column(0))
