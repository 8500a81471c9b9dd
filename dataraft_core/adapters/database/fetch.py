"""Taking in a query's rows, and giving types back to those that come as text or as plain numbers."""

from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.adapters.database.failures import StreamError
from dataraft_core.definition.types import is_list
from dataraft_core.delivery.convert import convert
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Piece, hold
from dataraft_core.delivery.spelling import Notation
from dataraft_core.errors import SourceError
from dataraft_core.storage.scratch import Scratch

_SQL = Notation(decimal=".")


def streamed(reader: pa.RecordBatchReader, scratch: Scratch) -> Delivery:
    """Hold a driver's rows as a delivery."""
    return Delivery.of(_batches(reader), scratch)


def typed(delivery: Delivery, wanted: Mapping[int, pa.DataType], scratch: Scratch) -> Delivery:
    """Convert the columns at these positions. One with a value that does not fit stays as it is, for the gate."""
    schema, invalid = delivery.schema, set[int]()
    if not (wanted := {index: arrow for index, arrow in wanted.items() if arrow != schema.types[index]}):
        return delivery

    def converted(_: int, table: pa.Table) -> Piece:
        for index, arrow in wanted.items():
            values = convert(table.column(index), arrow, _SQL)[0]
            if values.null_count > table.column(index).null_count:
                invalid.add(index)
            table = table.set_column(index, schema.names[index], values)
        return hold(table, scratch)

    pieces = tuple(delivery.map(converted))
    if invalid:
        return typed(delivery, {index: arrow for index, arrow in wanted.items() if index not in invalid}, scratch)
    return Delivery(pa.schema([(field.name, wanted.get(n, field.type)) for n, field in enumerate(schema)]), pieces)


def _batches(reader: pa.RecordBatchReader) -> Iterator[pa.Table | pa.RecordBatch]:
    yield reader.schema.empty_table()
    try:
        for batch in reader:
            for name, values in zip(batch.schema.names, batch.columns, strict=True):
                if _has_infinity(values):
                    raise SourceError(f"The column {name} holds an infinite time. Make it null or finite in a query.")
            yield batch
    except (OSError, pa.ArrowException) as error:
        raise StreamError(*error.args) from error


def _has_infinity(values: pa.Array) -> bool:
    """Whether a time is at the very end of its type's range. Arrow has no infinite times, so drivers give those."""
    kind = values.type
    if is_list(kind):
        return _has_infinity(values.flatten())
    if pa.types.is_struct(kind):
        return any(map(_has_infinity, values.flatten()))
    # In nanoseconds, ordinary times come near the end too. The last one is no whole microsecond, so the gate fails it.
    if not pa.types.is_date(kind) and not (pa.types.is_timestamp(kind) and kind.unit != "ns"):
        return False
    ends = pc.min_max(values.view(f"int{kind.bit_width}")).as_py().values()
    return any(abs(end or 0) >> (kind.bit_width - 2) for end in ends)
