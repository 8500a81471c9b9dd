"""Counting the rows that a delivery would replace in a table."""

from collections.abc import Callable
from typing import Any

from dataraft_core.definition.protocols import Context


def rows_by_partition(
    ask: Callable[[str], list[tuple[Any, ...]]], rows: str, column: str, context: Context
) -> dict[Any, int]:
    """Count some rows by the context's partitions or, under None, all of them.

    Args:
        ask: Runs a query.
        rows: What to put after FROM for the rows of those partitions.
        column: The partition column, in SQL.
        context: Names the partitions.
    """
    if context.partitions is None or context.period:
        [(count,)] = ask(f"SELECT count(*) FROM {rows}")
        return {context.business_date if context.partitions else None: count}
    found = dict(ask(f"SELECT {column}, count(*) FROM {rows} GROUP BY {column}"))
    # SQLite gives a date as text.
    return {value: found.get(value) or found.get(str(value), 0) for value in context.partitions}
