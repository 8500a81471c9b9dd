"""What a delivery does to the stored table."""

import functools
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from dataraft_core.changes.compare import Comparison, Precedence, Versions, rows_differ
from dataraft_core.changes.keys import key_order
from dataraft_core.changes.stored import ANNOUNCED, Stored
from dataraft_core.definition.changes import ChangeCounts
from dataraft_core.definition.cursor import Cursor
from dataraft_core.definition.record import Merged
from dataraft_core.delivery.arrange import all_but, stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Mask, Positions

Reading = Literal["changes", "full", "mirror", "restore"]
"""All but `changes` are the whole table: a full read, another product's table, or the release of a rollback."""


@dataclass(frozen=True, eq=False)
class Merge:
    """It holds for one release of the table. After another, the rows and the deletes must be compared again."""

    stored: Stored
    reading: Reading
    wins: Precedence
    rows: Delivery
    """Those that are inserted or updated."""
    order: Positions
    """Their positions, from the least key to the greatest."""
    deletes: pa.Table
    """The key and the order of each new delete, and whether it was announced."""
    replaced: Positions
    """The stored rows that are updated or deleted."""
    outdated: Positions
    """The stored deletes whose keys have a later version now."""
    counts: ChangeCounts
    cursor: Cursor
    waiting: pa.Table
    """The rows that wait in quarantine afterwards, in key order."""
    lowers_cursor: bool = False

    @classmethod
    def of(
        cls, comparison: Comparison, reading: Reading, versions: Versions, taken: Mask, announced: Mask | None = None
    ) -> "Merge":
        """Return the merge of the versions that are `taken`. `announced` marks rows, and is by default all of them."""
        stored, positions = comparison.stored, versions.positions
        is_row, is_delete, is_held = taken & ~versions.is_delete, taken & versions.is_delete, versions.stored_row >= 0
        flags = np.ones(is_delete.sum(), bool) if announced is None else announced[positions[is_delete]]
        counts = ChangeCounts(
            inserted=int((is_row & ~is_held).sum()),
            updated=int((is_row & is_held).sum()),
            deleted=int((is_delete & is_held).sum()),
            unchanged=int((~versions.is_news | (is_delete & ~is_held)).sum()),
        )
        others = all_but(positions[is_row], comparison.rows.rows)
        return cls(
            stored,
            reading,
            comparison.wins,
            comparison.rows.without(others),
            positions[is_row] - np.searchsorted(others, positions[is_row]),
            versions.keys.filter(is_delete).append_column(ANNOUNCED, pa.array(flags)),
            np.sort(versions.stored_row[taken & is_held]),
            np.sort(versions.stored_delete[taken & (versions.stored_delete >= 0)]),
            counts,
            stored.cursor,
            stored.waiting,
        )

    def with_waiting(self, *rows: Delivery) -> "Merge":
        """Return the merge after which these rows wait in quarantine, and no others."""
        waiting = stacked(self.stored.rows.schema, *rows).collect()
        waiting = waiting.take(key_order(waiting.select(self.stored.key_and_order)))
        return replace(self, waiting=waiting, counts=replace(self.counts, set_aside=waiting.num_rows))

    def deleting_all_but(self, present: Positions) -> "Merge":
        """Return the merge that also deletes each stored row whose position is not among these."""
        absent = all_but(present, self.stored.rows.rows)
        keys = self.stored.rows.only(absent).collect(self.stored.key_and_order)
        return replace(
            self,
            deletes=pa.concat_tables([self.deletes, keys.append_column(ANNOUNCED, pa.repeat(False, len(absent)))]),
            replaced=np.union1d(self.replaced, absent),
            counts=replace(self.counts, deleted=self.counts.deleted + len(absent)),
        )

    @property
    def makes_release(self) -> bool:
        """Whether there is anything to store. The delete of a key that never came is, since the key may yet come."""
        if self.reading == "restore" or not self.stored.was_merged or self.stored.has_other_contract:
            return True
        if self.rows.rows or self.deletes.num_rows or self.stored.dropped or self.lowers_cursor:
            return True
        before = self.stored.waiting
        return before.num_rows != self.waiting.num_rows or bool(rows_differ((before, self.waiting)).any())

    @property
    def keeps_rows(self) -> bool:
        """Whether any stored row stays."""
        return len(self.replaced) < self.stored.rows.rows

    @functools.cached_property
    def table(self) -> Delivery:
        """All rows of the table afterwards, in no order."""
        if not self.keeps_rows:
            return self.rows
        return stacked(self.stored.rows.schema, self.stored.rows.without(self.replaced), self.rows)

    def describe(self) -> Merged:
        """Return what a release's record keeps of it."""
        return Merged(
            key=list(self.stored.rows.key),
            order_by=self.stored.changes.describe()["order_by"],
            reading=self.reading,
            onto=self.stored.release_id,
            rollbacks=self.stored.rollbacks + (self.reading == "restore"),
            cursor=self.cursor.describe(),
            dropped=self.stored.ever_dropped,
            wins=self.wins,
        )
