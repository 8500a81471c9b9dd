"""How far a product with changes has read, and where its next read starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

import pyarrow as pa

from dataraft_core.definition.contract import Column


@dataclass(frozen=True)
class Cursor:
    """What a release keeps of its source's progress. Its orders are values of the column `order_by`."""

    value: Any = None
    """The greatest order that has been published."""
    hold: Any = None
    """The next read starts no later than this, since rows from here on may not have been published."""
    first_set_aside: Any = None
    last_set_aside: Any = None
    rows_set_aside: int = 0
    """So many rows between those two orders are in quarantine, and will be read again."""
    reads_all: bool = False
    """The next read takes all of the source, which has never been asked."""

    @classmethod
    def of(cls, stored: Mapping[str, Any], column: Column) -> "Cursor":
        """Read what `describe` gave."""
        orders = {name: column.value(text) for name, text in stored.items() if isinstance(text, str)}
        return cls(**{**stored, **orders})

    def describe(self) -> dict[str, Any]:
        """Return it as JSON-ready data, with each order as text."""
        orders = {name: getattr(self, name) for name in ("value", "hold", "first_set_aside", "last_set_aside")}
        spelled = {name: str(order) for name, order in orders.items() if order is not None}
        return {**spelled, "rows_set_aside": self.rows_set_aside, "reads_all": self.reads_all}

    def start(self, lag: timedelta | int | None) -> Any:
        """Return the order from which the source is read next, or None for all of it."""
        if self.value is None or self.reads_all:
            return None
        return _least(earlier_by(self.value, lag), self.hold)

    def joined(self, other: "Cursor") -> "Cursor":
        """Return the cursor that has come as far as either, and that reads again what either would."""
        return Cursor(
            _greatest(self.value, other.value),
            _least(self.hold, other.hold),
            _least(self.first_set_aside, other.first_set_aside),
            _greatest(self.last_set_aside, other.last_set_aside),
            self.rows_set_aside + other.rows_set_aside,
            self.reads_all or other.reads_all,
        )


def earlier_by(order: Any, lag: timedelta | int | None) -> Any:
    """Subtract a lag from an order. For a date, a part of a day counts as a whole one."""
    if not lag:
        return order
    if isinstance(lag, timedelta) and not isinstance(order, datetime):
        lag = timedelta(days=math.ceil(lag / timedelta(days=1)))
    try:
        return order - lag
    except OverflowError:
        return order


def just_before(order: Any) -> Any:
    """Return an order from which a source gives this one, even if it compares with `>`."""
    if isinstance(order, date):
        return earlier_by(order, timedelta(seconds=1))
    return order - 1


def lowest_order(arrow: pa.DataType) -> date | int:
    """Return an order of this type that comes before any real one."""
    if pa.types.is_timestamp(arrow):
        return datetime(1, 1, 2, tzinfo=UTC if arrow.tz else None)
    if pa.types.is_date(arrow):
        return date(1, 1, 2)
    return -(2**62)


def _least(*orders: Any) -> Any:
    return min((order for order in orders if order is not None), default=None)


def _greatest(*orders: Any) -> Any:
    return max((order for order in orders if order is not None), default=None)
