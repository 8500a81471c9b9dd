"""How far a product with changes has read, and where its next read starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

import pyarrow as pa

from dataraft_core.definition.contract import Column

Lag = timedelta | int | None
"""None stands for the default of the order's kind."""

_LATE_COMMIT = timedelta(minutes=5)
_CLOCK_CHANGE = timedelta(hours=1)
_LATE_NUMBERS = 1000


@dataclass(frozen=True)
class Cursor:
    """What a release keeps of its source's progress. Its orders are values of the first column of `order_by`."""

    value: Any = None
    """The greatest order that has been published."""
    hold: Any = None
    """The next read starts no later than this, since rows from here on may not have been published."""
    reads_all: bool = False
    """The next read takes all of the source."""
    read_by: datetime | None = None
    """When the source had last been read."""
    rows_set_aside: int = 0
    """In a release of format 2: so many quarantined rows do not wait with it, but come again with the next read."""

    @classmethod
    def of(cls, stored: Mapping[str, Any], column: Column) -> "Cursor":
        """Read what `describe` gave."""
        value, hold = (column.value(stored[name]) if name in stored else None for name in ("value", "hold"))
        read_by = datetime.fromisoformat(stored["read_by"]) if "read_by" in stored else None
        return cls(value, hold, stored.get("reads_all", False), read_by, stored.get("rows_set_aside", 0))

    def describe(self) -> dict[str, Any]:
        """Return it as JSON-ready data, with each order as text."""
        found = {name: getattr(self, name) for name in ("value", "hold", "read_by")}
        spelled: dict[str, Any] = {name: str(value) for name, value in found.items() if value is not None}
        return spelled | {name: getattr(self, name) for name in ("reads_all", "rows_set_aside") if getattr(self, name)}

    def start(self, lag: Lag) -> Any:
        """Return the order from which the source is read next, or None for all of it."""
        if self.value is None or self.reads_all:
            return None
        return least(earlier_by(self.value, lag), self.hold)

    def held_at(self, start: Any) -> "Cursor":
        """Return the cursor whose next read starts no later than an order or, for None, takes all."""
        hold = least(self.hold, start)
        return Cursor(self.value, hold, self.reads_all or start is None, self.read_by, self.rows_set_aside)


def earlier_by(order: Any, lag: Lag) -> Any:
    """Subtract a lag from an order. For a date, a part of a day counts as a whole one."""
    if lag is None:
        lag = default_lag(order)
    if not lag:
        return order
    if isinstance(lag, timedelta) and not isinstance(order, datetime):
        lag = timedelta(days=math.ceil(lag / timedelta(days=1)))
    try:
        return order - lag
    except OverflowError:
        return order


def default_lag(order: Any) -> timedelta | int:
    """Return how far behind an order a row may still arrive, unless the product says so."""
    if isinstance(order, datetime) and not order.tzinfo:
        return _CLOCK_CHANGE + _LATE_COMMIT
    if isinstance(order, date):
        return _LATE_COMMIT
    # A millionth of a Unix time is half an hour, whatever its unit.
    lag = max(_LATE_NUMBERS, int(abs(order)) // 1_000_000)
    # A source may refuse a negative cursor.
    return min(lag, int(order)) if order >= 0 else lag


def just_before(order: Any) -> Any:
    """Return an order from which a source gives this one, even if it compares with `>`."""
    return earlier_by(order, timedelta(seconds=1) if isinstance(order, date) else 1)


def lowest_order(arrow: pa.DataType) -> date | int:
    """Return an order of this type that comes before any real one."""
    if pa.types.is_timestamp(arrow):
        return datetime(1, 1, 2, tzinfo=UTC if arrow.tz else None)
    if pa.types.is_date(arrow):
        return date(1, 1, 2)
    return -(2**62)


def least(*orders: Any) -> Any:
    """Return the least of some orders, leaving out None."""
    return min((order for order in orders if order is not None), default=None)


def greatest(*orders: Any) -> Any:
    """Return the greatest of some orders, leaving out None."""
    return max((order for order in orders if order is not None), default=None)
