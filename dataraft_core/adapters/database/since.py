"""Reading only what a database has changed since a product's cursor."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from dataraft_core.adapters.database import shape
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.cursor import earlier_by, lowest_order
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.sql import quote
from dataraft_core.errors import DefinitionError

POSTGRES_LAG = timedelta(minutes=5)
"""A transaction there stamps its rows when it begins, and may commit after one that began later."""


def rows_since(session: Session, stored: Sequence[StoredColumn], context: Context) -> str:
    """Return the WHERE clause for a table's changed rows, if any. A row with no order comes too, for the gate to see.

    A table that feeds a transform is read whole, since only the transform knows what its order is made of.
    """
    if context.cursor is None or not (context.changes and context.contract):
        return ""
    order_by = context.changes.order_by
    if not (column := shape.matched(pa.schema([(order_by, pa.null())]), stored).get(order_by)):
        return ""
    arrow = context.order_type
    value = session.as_order(quote(column.name), column, arrow)
    bound = session.as_order(_literal(session, _start(session, context)), None, arrow)
    return f" WHERE {value} >= {bound} OR {value} IS NULL"


def cursor_literal(session: Session, context: Context, is_lower_bound: bool) -> str:
    """Spell `$cursor`. While there is none it is null or, so that `>= $cursor` gives every row, the lowest value."""
    if not context.changes:
        raise DefinitionError("The query uses $cursor, which only the source of a product with changes= has.")
    if context.cursor is not None:
        return _literal(session, _start(session, context))
    if is_lower_bound:
        return _literal(session, lowest_order(context.order_type))
    return "NULL"


def _start(session: Session, context: Context) -> Any:
    assert context.changes
    if context.changes.lag is None and session.dialect == "postgres" and isinstance(context.cursor, datetime):
        return earlier_by(context.cursor, POSTGRES_LAG)
    return context.cursor


def _literal(session: Session, order: date | int | float | Decimal) -> str:
    return session.date_literal(order) if isinstance(order, date) else f"({order})"
