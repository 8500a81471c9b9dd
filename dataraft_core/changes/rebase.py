"""Comparing checked changes again, with a table that has had another release since, or in another process."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from dataraft_core.changes.compare import Comparison
from dataraft_core.changes.merge import Merge
from dataraft_core.changes.stored import ANNOUNCED, Stored
from dataraft_core.changes.table_checks import check_table, clashes
from dataraft_core.definition.check import Check
from dataraft_core.definition.cursor import Cursor
from dataraft_core.definition.record import Merged
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, as_mask
from dataraft_core.errors import UnfitError
from dataraft_core.gate.gate import Gate


def rebased(gate: Gate, deletes: pa.Table, earlier: Merged, stored: Stored) -> Merge:
    """Return the merge of checked changes into a table, and add to the gate's checks what depends on the table.

    Args:
        gate: Has the rows that are inserted or updated. They have passed the checks on rows.
        deletes: The changes' deletes.
        earlier: What their first merge described.
        stored: The table as it is now.

    Raises:
        UnfitError: The table has changed, and either that or these changes are a rollback.
    """
    product, rows, has_moved = gate.product, gate.read, stored.release_id != earlier.onto
    if has_moved and earlier.reading == "restore":
        raise UnfitError("another delivery was published while the rollback was checked.")
    if has_moved and stored.rollbacks != earlier.rollbacks:
        # Rows that were no news then, and those before the cursor, may be news now.
        raise UnfitError("the table was rolled back after these changes were compared with it.")
    both = stacked(rows.schema, rows, Delivery.of(deletes))
    is_delete = np.arange(both.rows) >= rows.rows
    announced = np.concatenate([np.ones(rows.rows, bool), as_mask(deletes[ANNOUNCED])])
    stored, mistyped = stored.for_columns(rows.schema, earlier.reading != "changes"), np.zeros(both.rows, bool)
    comparison = Comparison(both, is_delete, mistyped, stored, earlier.reading, gate.context.scratch)
    versions = comparison.versions(NO_POSITIONS)
    merge = Merge.of(comparison, versions, versions.is_news, announced)
    cursor = Cursor.of(earlier.cursor, product.columns[stored.order_by])
    if not has_moved:
        return replace(merge, cursor=cursor)

    if ties := len(versions.ties):
        gate.checks["unique_key"] = Check("unique_key", "failed", ties, both.rows, gate.promises["unique_key"])
    for name, clash in clashes(product, merge):
        gate.checks[name] = Check(name, "failed", clash.values.num_rows, merge.rows.rows, str(clash))
    check_table(gate, merge)
    return replace(merge, cursor=cursor.joined(stored.cursor))
