"""Comparing a delivery with the stored table: which version of each key is the latest, and whether it is news."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from dataraft_core.changes.keys import equals_next, key_order
from dataraft_core.changes.orders import Line, compared
from dataraft_core.changes.stored import ANNOUNCED, Stored
from dataraft_core.definition import sql
from dataraft_core.delivery import pieces
from dataraft_core.delivery.arrange import all_but, arranged
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import NO_POSITIONS, Mask, Positions, as_mask
from dataraft_core.delivery.sql import fetch_again
from dataraft_core.storage.scratch import Scratch

Precedence = Literal["order", "later", "always"]
"""When a delivered version wins over the stored one: at a greater order, at an equal one too, or at any."""


@dataclass
class Versions:
    """The latest version of each key in a delivery, in key order. Each array has an entry for each."""

    keys: pa.Table
    """The key and the order."""
    positions: Positions
    is_delete: Mask
    is_news: Mask
    """It wins against what is stored, and differs from that."""
    is_older: Mask
    """Its order is less than the stored one."""
    stored_row: Positions
    """The position of the key's stored row, or -1."""
    stored_delete: Positions
    """The position of its stored delete, or -1."""


@dataclass(frozen=True)
class Compared:
    versions: Versions
    ties: Positions
    """The rows of the delivery whose key and order another, different row has too."""
    overtaken: Positions
    """Those of which it has a later version."""
    overtaken_by: Positions
    """For each of those, the latest."""


@dataclass(frozen=True)
class Comparison:
    rows: Delivery
    is_delete: Mask
    mistyped: Mask
    """The rows with a cell that was made null, so that their values cannot be compared."""
    stored: Stored
    wins: Precedence
    scratch: Scratch
    line: Line = field(default_factory=Line)
    waiting: int = 0
    """So many of the last rows were set aside earlier. They won against the table then, and still do."""
    successors: Positions = field(default_factory=lambda: NO_POSITIONS)
    """The rows that take the place of waiting ones. They win too, even if a full read has lowered their key's order."""

    def without(self, left_out: Positions) -> Compared:
        """Compare all rows but those at some sorted positions."""
        keys, order, ties = self._sorted(left_out)
        is_latest = np.ones(len(order), bool)
        if ties is not None:
            is_latest[:-1] = ~equals_next(keys.select(self.stored.rows.key))
            keys = keys.filter(is_latest)
        positions, count = order[is_latest], keys.num_rows
        unmarked = np.ones(count, bool), np.zeros(count, bool), np.full(count, -1), np.full(count, -1)
        versions = Versions(keys, positions, self.is_delete[positions], *unmarked)
        tied = np.concatenate([self._mark_against_rows(versions), self._mark_against_deletes(versions)])
        tied = tied[~self._always_wins(versions.positions[tied])] if self.wins == "order" else tied[:0]
        versions.is_news[tied] = False
        overtaken = np.flatnonzero(~is_latest)
        overtaken_by = positions[np.searchsorted(np.flatnonzero(is_latest), overtaken)]
        ties = np.union1d(NO_POSITIONS if ties is None else ties, positions[tied])
        return Compared(versions, ties, order[overtaken], overtaken_by)

    def _sorted(self, left_out: Positions) -> tuple[pa.Table, Positions, Positions | None]:
        """Return keys and orders sorted, where those rows are, and the ties among them. None if no key repeats."""
        key = self.stored.rows.key
        keys = self.rows.without(left_out).collect(self.stored.key_and_order).combine_chunks()
        positions = all_but(left_out, self.rows.rows)
        order = key_order(keys.select(key))
        in_order = keys.take(order)
        if not equals_next(in_order.select(key)).any():
            return in_order, positions[order], None
        # A delete that repeats a row comes after it.
        order = key_order(keys.append_column(" is delete", pa.array(self.is_delete[positions])))
        keys, positions = keys.take(order), positions[order]
        repeated = np.flatnonzero(equals_next(keys))
        first, second = positions[repeated], positions[repeated + 1]
        is_open = ~self.is_delete[first] & (first < self.rows.rows - self.waiting)
        first, second = first[is_open], second[is_open]
        differ = self.mistyped[first] != self.mistyped[second]
        names, deleted = self.rows.schema.names, self.stored.changes.deleted
        marking = sql.condition(deleted).columns(names) if deleted else []
        is_delete = self.is_delete[second]
        for pairs, columns in ((~is_delete, names), (is_delete, [name for name in names if name not in marking])):
            differ[pairs] |= self._differ(first[pairs], self.rows, second[pairs], columns or key)
        return keys, positions, np.union1d(first[differ], second[differ])

    def _mark_against_rows(self, versions: Versions) -> Positions:
        """Mark the versions that are no news beside a stored row. Returns those that tie with one."""
        found = self.stored.rows.find(versions.keys.select(self.stored.rows.key), self.stored.order)
        versions.stored_row[found.wanted] = found.positions
        is_equal = self._mark_older(versions, found.wanted, found.rows)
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
        return wanted[differ]

    def _mark_against_deletes(self, versions: Versions) -> Positions:
        """Mark the versions that are no news beside a stored delete. Returns those that tie with one."""
        found = self.stored.deletes.find(versions.keys.select(self.stored.rows.key), [*self.stored.order, ANNOUNCED])
        versions.stored_delete[found.wanted] = found.positions
        announced = as_mask(found.rows[ANNOUNCED])
        wanted = found.wanted[announced]
        is_equal, deletes = self._mark_older(versions, wanted, found.rows.filter(announced)), versions.is_delete[wanted]
        versions.is_news[wanted[deletes & (is_equal | versions.is_older[wanted])]] = False
        return wanted[is_equal & ~deletes]

    def _mark_older(self, versions: Versions, wanted: Positions, stored: pa.Table) -> Mask:
        """Mark those of some versions that are older than the stored ones, and return which are as old."""
        order = self.stored.order
        is_older, is_equal = compared(versions.keys.select(order).take(wanted), stored.select(order), self.line)
        older = wanted[is_older]
        versions.is_older[older] = True
        positions = versions.positions[older]
        versions.is_news[older] = self._always_wins(positions) | np.isin(positions, self.successors)
        return is_equal

    def _always_wins(self, positions: Positions) -> Mask:
        return positions >= (0 if self.wins == "always" else self.rows.rows - self.waiting)

    def _differ(self, own: Positions, other: Delivery, theirs: Positions, names: Sequence[str]) -> Mask:
        """Compare pairs of rows, one of the delivery and one of another, in some columns."""
        sizes = [min(pieces.PIECE_ROWS, len(own) - start) for start in range(0, len(own), pieces.PIECE_ROWS)]
        left = arranged(self.rows.select(names), own, sizes, self.scratch)
        right = arranged(other.select(names), theirs, sizes, self.scratch)
        return np.concatenate([np.zeros(0, bool), *in_parallel(rows_differ, zip(left, right, strict=True))])


def rows_differ(tables: tuple[pa.Table, pa.Table]) -> Mask:
    """Compare two tables row by row. A null equals a null, and a NaN a NaN."""
    left, right = tables
    if left.equals(right):
        return np.zeros(left.num_rows, bool)
    count = left.num_columns
    side_by_side = pa.table([*left.columns, *right.columns], names=[f"c{number}" for number in range(2 * count)])
    tests = ", ".join(f"c{number} IS DISTINCT FROM c{count + number}" for number in range(count))
    return as_mask(fetch_again(f"SELECT list_bool_or([{tests}]) FROM input", side_by_side).column(0))
