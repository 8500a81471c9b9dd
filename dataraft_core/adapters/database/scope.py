"""The SQL condition for the rows that a delivery replaces. Its values are staged as rows are, and never spelled."""

from collections.abc import Sequence
from datetime import date
from typing import Any

import pyarrow as pa

from dataraft_core.adapters.database import shape
from dataraft_core.adapters.database.change import ALL, stage_for
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.period import Period
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import PublishError


def partition_scope(session: Session, stored: Sequence[StoredColumn], delivery: Delivery, context: Context) -> str:
    """Return the condition for the rows of a context's partitions."""

    def staged(name: str, values: pa.Array) -> tuple[str, str]:
        """Return a column of the table, and the end of a query whose `c0` has some of its values."""
        named = Delivery.of(pa.table({name: values}))
        if not (columns := shape.matched(named.schema, stored)):
            raise PublishError(f"The table has no column {name} yet, so its rows belong to no partition.")
        return quote(columns[name].name), f"FROM {stage_for(session, named, columns)} AS s"

    def among(name: str, values: Sequence[Any]) -> str:
        column, source = staged(name, pa.array(values))
        return f"{column} IN (SELECT c0 {source})"

    def inside(period: Period, starts: Sequence[date]) -> str:
        arrow = delivery.schema.field(period.column).type
        if len(starts) > 1 and period.is_one_value(arrow):
            return among(period.column, starts)
        spans = (staged(period.column, pa.array(span, arrow)) for span in period.spans(starts, arrow))
        tests = (f"({name} >= (SELECT min(c0) {rows}) AND {name} < (SELECT max(c0) {rows}))" for name, rows in spans)
        return f"({' OR '.join(tests)})"

    if not context.partition_by or context.partitions is None:
        return ALL
    if not context.period:
        return among(context.partition_by, context.partitions)
    alike: dict[tuple[date, ...], list[str | None]] = {}
    for value, starts in context.periods_replaced().items():
        alike.setdefault(tuple(starts), []).append(value)
    tests = []
    for own_starts, values in alike.items():
        test = inside(context.period, own_starts)
        tests.append(f"({test} AND {among(context.each.column, values)})" if context.each else test)
    return f"({' OR '.join(tests) or '1 = 0'})"
