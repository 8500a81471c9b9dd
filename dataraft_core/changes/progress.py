"""Moving the cursor past what a delivery publishes, and holding it back for what that may have left out."""

import itertools
from datetime import date, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.changes.basis import Basis
from dataraft_core.definition import sla
from dataraft_core.definition.cursor import Cursor, earlier_by, greatest, least

DOUBTED_ROWS = 100
"""So many rows may carry a wrong order without hiding any others."""
_WESTMOST = timedelta(hours=12)
_LEAP = 1000


def advanced(basis: Basis, orders: pa.ChunkedArray) -> tuple[Cursor, bool]:
    """Return the cursor after a delivery, and whether that must be stored even if no row changes.

    `orders` are those of the rows and deletes that it publishes, or that the table has already.
    """
    before, lag, is_whole = basis.stored.cursor, basis.stored.changes.lag, basis.reading != "changes"
    top, last_start = pc.max(orders).as_py(), before.start(lag)
    if basis.restored:
        return basis.restored.cursor, False
    if top is None:
        return (Cursor() if is_whole else before), False
    value = top if is_whole or basis.stands else greatest(top, before.value)
    has_fallen = basis.reading == "full" and before.value is not None and value < before.value
    if not basis.is_own:
        # The source has not been asked for what it had up to these orders.
        return Cursor(value, None, False, before.read_by, before.rows_set_aside).held_at(last_start), has_fallen
    cursor = Cursor(value, read_by=sla.now())
    start = earlier_by(least(top, _last_sure(orders, before)), lag)
    is_anew = is_whole or (basis.stands and last_start is not None and top < last_start)
    if is_anew and basis.reading != "mirror" and last_start is not None:
        has_fallen = has_fallen or start < last_start
    if basis.open_for is not None:
        unseen = _before_open_rows(top, basis.open_for, basis)
        if unseen is None:
            return cursor.held_at(None), has_fallen
        start = least(start, unseen)
    if not is_anew:
        start = greatest(start, last_start)
    return (cursor.held_at(start) if start < cursor.start(lag) else cursor), has_fallen


def _last_sure(orders: pa.ChunkedArray, before: Cursor) -> Any:
    """Return the greatest order that no wrong clock or stray number can have put ahead of the source's next rows."""
    now = sla.now()
    if pa.types.is_date(orders.type):
        return (now - _WESTMOST).date()
    if pa.types.is_timestamp(orders.type) and orders.type.tz:
        return now
    latest = sorted(orders.take(pc.top_k_unstable(orders, DOUBTED_ROWS + 1)).to_pylist())
    if pa.types.is_timestamp(orders.type):
        # The zone is unknown, so any time of the last hours may still lie ahead there.
        now = now.replace(tzinfo=None)
        return min(now, greatest(now - _WESTMOST, latest[0] if len(latest) > DOUBTED_ROWS else None))
    if len(latest) <= DOUBTED_ROWS and before.value is not None:
        latest = sorted([before.value, *latest])
    return next((low for low, high in itertools.pairwise(latest) if high - low > abs(low) + _LEAP), None)


def _before_open_rows(top: Any, open_for: timedelta, basis: Basis) -> Any:
    """Return an order below all that an open transaction has given its rows, or None if none is known."""
    before, lag, began = basis.stored.cursor, basis.stored.changes.lag, sla.now() - open_for
    if isinstance(top, datetime) and top.tzinfo:
        return earlier_by(began, lag)
    if isinstance(top, date):
        return earlier_by(earlier_by(top, open_for), lag)
    if before.read_by and before.read_by < began:
        # It has drawn its numbers since the last read.
        return earlier_by(before.value, lag)
    return before.start(lag)
