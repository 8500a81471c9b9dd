"""Reading only what a database has changed since a product's cursor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal

import pyarrow as pa

from dataraft_core.adapters.database import shape
from dataraft_core.adapters.database.names import TableName
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.cursor import just_before, lowest_order
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DefinitionError


def rows_since(session: Session, stored: Sequence[StoredColumn], context: Context) -> str:
    """Return the WHERE clause for a table's changed rows, if any. A row with no order comes too, for the gate to see.

    A table that feeds a transform is read whole, since only the transform knows what its order is made of.
    """
    if context.cursor is None or not (context.changes and context.contract):
        return ""
    order_by = context.changes.cursor_column
    if not (column := shape.matched(pa.schema([(order_by, pa.null())]), stored).get(order_by)):
        return ""
    arrow = context.order_type
    value = session.as_order(quote(column.name), column, arrow)
    bound = session.as_order(_literal(session, context.cursor), None, arrow)
    return f" WHERE {value} >= {bound} OR {value} IS NULL"


def cursor_literal(session: Session, context: Context, is_lower_bound: bool) -> str:
    """Spell `$cursor`. While there is none it is null or, so that `>= $cursor` gives every row, the lowest value."""
    if not context.changes:
        raise DefinitionError("The query uses $cursor, which only the source of a product with changes= has.")
    if context.cursor is not None:
        # With no lag, `> $cursor` would lose the rows that tie with it.
        has_lag = context.changes.lag is None or bool(context.changes.lag)
        return _literal(session, context.cursor if has_lag and context.cursor else just_before(context.cursor))
    if is_lower_bound:
        return _literal(session, lowest_order(context.order_type))
    return "NULL"


def changes_in(
    session: Session, tables: Sequence[TableName], context: Context, read: Callable[[Context], Delivery]
) -> Delivery:
    """Read some tables from the cursor on, and say how long a transaction has been open whose rows are not seen yet."""
    assert context.order_type is not None
    # A transaction stamps its rows with the time at which it began, but draws numbers only as it writes.
    open_for = session.oldest_transaction(None if pa.types.is_temporal(context.order_type) else tables)
    rows = read(context)
    if context.cursor is not None and not rows.rows:
        # Not even the row at the cursor is there, so the source may have been restored, or its sequence reset.
        rows = read(replace(context, cursor=None))
    return replace(rows, origin=replace(rows.origin, stands="changed", open_for=open_for))


def _literal(session: Session, order: date | int | float | Decimal) -> str:
    return session.date_literal(order) if isinstance(order, date) else f"({order})"
