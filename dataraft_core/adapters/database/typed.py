"""Giving types back to values that a database hands over as text or as plain numbers."""

from collections.abc import Mapping

import pyarrow as pa

from dataraft_core.delivery.convert import convert
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Piece, hold
from dataraft_core.delivery.spelling import Notation
from dataraft_core.storage.scratch import Scratch

_SQL = Notation(decimal=".")


def typed(delivery: Delivery, wanted: Mapping[int, pa.DataType], scratch: Scratch) -> Delivery:
    """Convert the columns at these positions. One with a value that does not fit stays as it is, for the gate."""
    schema, misfitting = delivery.schema, set[int]()
    if not (wanted := {index: arrow for index, arrow in wanted.items() if arrow != schema.types[index]}):
        return delivery

    def converted(_: int, table: pa.Table) -> Piece:
        for index, arrow in wanted.items():
            values = convert(table.column(index), arrow, _SQL)[0]
            if values.null_count > table.column(index).null_count:
                misfitting.add(index)
            table = table.set_column(index, schema.names[index], values)
        return hold(table, scratch)

    pieces = tuple(delivery.map(converted))
    if misfitting:
        return typed(delivery, {index: arrow for index, arrow in wanted.items() if index not in misfitting}, scratch)
    return Delivery(pa.schema([(field.name, wanted.get(n, field.type)) for n, field in enumerate(schema)]), pieces)
