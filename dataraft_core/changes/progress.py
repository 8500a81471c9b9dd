"""Moving the cursor past what a delivery publishes, and holding it back for what that may have left out."""

from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.changes import Changes
from dataraft_core.definition.cursor import Cursor, earlier_by, just_before


def advanced(
    before: Cursor, taken: pa.ChunkedArray, set_aside: pa.ChunkedArray, changes: Changes, read_at: datetime | None
) -> Cursor:
    """Return the cursor after a delivery.

    Args:
        before: The cursor of the release that it is merged into.
        taken: The orders of the rows and deletes that it publishes, or that the table has already.
        set_aside: The orders of its quarantined rows.
        changes: The product's.
        read_at: When it was read from the product's own source. None if it came from elsewhere.
    """
    cursor = Cursor(pc.max(taken).as_py()).joined(Cursor(before.value))
    if len(set_aside):
        first, last = pc.min(set_aside).as_py(), pc.max(set_aside).as_py()
        held = Cursor(
            hold=just_before(first), first_set_aside=first, last_set_aside=last, rows_set_aside=len(set_aside)
        )
        cursor = cursor.joined(held)
    if read_at is None:
        # The source has not been asked for what it had up to these orders.
        start = before.start(changes.lag)
        return cursor.joined(before).joined(Cursor(hold=start, reads_all=start is None))
    if isinstance(cursor.value, datetime) and cursor.value.tzinfo and cursor.value > read_at:
        # A clock that runs ahead must not hide the rows that others write until then.
        return cursor.joined(Cursor(hold=earlier_by(read_at, changes.lag)))
    return cursor


def were_set_aside(cursor: Cursor, orders: pa.ChunkedArray) -> int:
    """Return how many of the rows with these orders an earlier delivery has set aside already."""
    if not cursor.rows_set_aside:
        return 0
    first, last = pa.array([cursor.first_set_aside, cursor.last_set_aside], orders.type)
    between = pc.and_(pc.greater_equal(orders, first), pc.less_equal(orders, last))
    return min(cursor.rows_set_aside, pc.sum(between).as_py() or 0)
