"""Comparing checked changes again, with a table that has had another release since, or in another process."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dataraft_core.changes.compare import Compared, Comparison, Precedence, rows_differ
from dataraft_core.changes.keyed_files import KeyedFiles
from dataraft_core.changes.merge import Merge
from dataraft_core.changes.orders import Line
from dataraft_core.changes.stored import ANNOUNCED, Stored
from dataraft_core.changes.table_checks import check_table, check_windows, clashes
from dataraft_core.changes.waiting import still_waiting
from dataraft_core.definition.check import Check
from dataraft_core.definition.cursor import Cursor, greatest
from dataraft_core.definition.record import Merged
from dataraft_core.delivery.arrange import all_but, stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Mask, as_mask
from dataraft_core.errors import UnfitError
from dataraft_core.gate.gate import Gate


def refuse_rollbacks(earlier: Merged, current: Merged | None) -> None:
    """Raise `UnfitError` if a rollback has overtaken changes, or changes a rollback."""
    if earlier.reading == "restore":
        raise UnfitError("another delivery was published while the rollback was checked.")
    if (current.rollbacks if current else 0) != earlier.rollbacks:
        raise UnfitError("the table was rolled back after these changes were compared with it.")


@dataclass(frozen=True)
class Rebase:
    gate: Gate
    """Has the rows that are inserted or updated. They have passed the checks on rows."""
    earlier: Merged
    """What their first merge described."""
    before: Stored | None
    """The table that they were compared with, if this process still has it."""
    stored: Stored
    """The table as it is now."""

    def merge(self, deletes: pa.Table, waiting: Delivery) -> Merge:
        """Return the merge into the table, and add to the gate's checks what depends on that.

        Raises:
            UnfitError: The table has changed, and it cannot be told whether these changes are the later ones.
        """
        gate, rows, stored, earlier = self.gate, self.gate.read, self.stored, self.earlier
        both = stacked(rows.schema, rows, Delivery.of(deletes))
        announced = np.concatenate([np.ones(rows.rows, bool), as_mask(deletes[ANNOUNCED])])
        comparison, compared = self._compared(both, np.arange(both.rows) >= rows.rows)
        merge = Merge.of(comparison, earlier.reading, compared.versions, compared.versions.is_news, announced)
        cursor = Cursor.of(earlier.cursor, stored.contract.columns[stored.order[0]])
        if not self._has_moved:
            return replace(
                merge.with_waiting(waiting),
                cursor=cursor,
                wins=earlier.wins,
                lowers_cursor=cursor.value != stored.cursor.value,
            )

        if (ties := len(compared.ties)) and earlier.wins == "order":
            gate.checks["unique_key"] = Check("unique_key", "failed", ties, both.rows, gate.promises["unique_key"])
        for name, clash in clashes(gate.product, merge):
            gate.checks[name] = Check(name, "failed", clash.values.num_rows, merge.rows.rows, str(clash))
        check_windows(gate, merge)
        check_table(gate, merge)
        own = self._compared(waiting, np.zeros(waiting.rows, bool))[1].versions
        news = pa.concat_tables(each.keys.filter(each.is_news) for each in (compared.versions, own))
        others = still_waiting(stored, news, earlier.wins, Line())[0]
        merge = merge.with_waiting(
            waiting.without(all_but(own.positions[own.is_news], waiting.rows)), Delivery.of(others)
        )
        # What was left out in favour of the other run's rows is read again.
        lag, joined = stored.changes.lag, Cursor(greatest(cursor.value, stored.cursor.value))
        for each in (cursor, stored.cursor, self.before.cursor if self.before else cursor):
            joined = joined.held_at(each.start(lag))
        return replace(merge, cursor=joined, wins=earlier.wins)

    @property
    def _has_moved(self) -> bool:
        return self.stored.release_id != self.earlier.onto

    def _compared(self, rows: Delivery, is_delete: Mask) -> tuple[Comparison, Compared]:
        """Compare rows with the table. Where orders do not decide, a key that another run has changed stays so."""
        by_order = self._has_moved and self.earlier.reading == "changes" and self.earlier.wins != "always"
        wins: Precedence = "order" if by_order else "always"
        comparison = Comparison(
            rows, is_delete, np.zeros(rows.rows, bool), self.stored, wins, self.gate.context.scratch
        )
        compared = comparison.without(NO_POSITIONS)
        if self._has_moved and not by_order:
            if self.before is None:
                raise UnfitError(
                    "another run was published after this one had read its source, which may have changed."
                )
            keys, order = compared.versions.keys.select(self.stored.rows.key), self.stored.order
            for old, new in ((self.before.rows, self.stored.rows), (self.before.deletes, self.stored.deletes)):
                compared.versions.is_news &= ~rows_differ((_orders(old, keys, order), _orders(new, keys, order)))
        return comparison, compared


def _orders(files: KeyedFiles, keys: pa.Table, order: list[str]) -> pa.Table:
    """Return the order that the files have for each of some sorted keys, or null."""
    found, places = files.find(keys, order), np.full(keys.num_rows, -1)
    places[found.wanted] = np.arange(len(found.wanted))
    return found.rows.take(pa.array(places, mask=places < 0))
