"""Making a table and a delivery fit each other: columns by name, and no value changed."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from dataraft_core.adapters.database.names import TableName
from dataraft_core.adapters.database.runs import marking_constraint
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.sql import quote
from dataraft_core.definition.types import arrow_type, is_number, storable, type_name
from dataraft_core.delivery.convert import ConvertedPiece, convert
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DefinitionError, PublishError


def create_table(session: Session, table: TableName, schema: pa.Schema) -> None:
    columns = ", ".join(_declaration(session, field) for field in schema)
    session.create_schema(table)
    session.rows(f"CREATE TABLE {session.sql(table)} ({columns}, {marking_constraint()})")


def add_column(session: Session, table: TableName, field: pa.Field) -> None:
    session.rows(f"ALTER TABLE {session.sql(table)} ADD COLUMN {_declaration(session, field)}")


def matched(schema: pa.Schema, stored: Sequence[StoredColumn]) -> dict[str, StoredColumn]:
    """The table's column for each of the delivery's that it has. Letter case counts only to break a tie."""
    folded, exact = {c.name.casefold(): c for c in stored}, {c.name: c for c in stored}
    found = ((name, exact.get(name) or folded.get(name.casefold())) for name in schema.names)
    return {name: column for name, column in found if column}


def fitted(session: Session, delivery: Delivery, columns: Mapping[str, StoredColumn]) -> Delivery:
    """The rows in the types of the table's columns. Raises unless every value stays what it is."""
    source = delivery.schema
    schema = pa.schema([(field.name, _stored_as(field.type, columns[field.name])) for field in source])

    doubtful = [
        field.name
        for field in source
        if field.type != columns[field.name].arrow or session.may_refuse(columns[field.name])
    ]

    def problems(_: int, table: pa.Table) -> list[str]:
        found = (_problems(session, table[name], columns[name], schema.field(name)) for name in doubtful)
        return [text for texts in found for text in texts]

    if doubtful and (found := dict.fromkeys(text for texts in delivery.map(problems, doubtful) for text in texts)):
        raise PublishError(" ".join(found))
    if schema == source:
        return delivery
    return Delivery(schema, tuple(ConvertedPiece(piece, source, schema) for piece in delivery.pieces))


def _stored_as(arrow: pa.DataType, column: StoredColumn) -> pa.DataType:
    if column.arrow and pa.types.is_decimal256(column.arrow):
        # A number of any size and scale.
        return storable(arrow) if is_number(arrow) and not pa.types.is_floating(arrow) else pa.decimal128(38, 18)
    return column.arrow or pa.string()


def _problems(session: Session, values: pa.ChunkedArray, column: StoredColumn, field: pa.Field) -> Iterator[str]:
    if values.null_count == len(values) and column.arrow:
        return
    source, target = values.type, field.type
    related = column.arrow and (storable(source) == target or (is_number(source) and is_number(target)))
    converted, misfits = convert(values, target) if related else (values, True)
    if misfits is not None or converted.null_count != values.null_count:
        yield (
            f"The column {field.name} is {type_name(source)}, and the table's {column.declared or 'untyped'} column "
            "would not keep its values exactly. Change one of the two types."
        )
    elif reason := session.refusal(column, converted):
        yield f"The column {field.name} cannot be stored: {reason}."


def _declaration(session: Session, field: pa.Field) -> str:
    session.check_name(field.name)
    try:
        declared = session.sql_type(arrow_type(type_name(storable(field.type))))
    except DefinitionError:
        declared = None
    if not declared:
        raise PublishError(
            f"A {session.title} port cannot hold {field.name}, of type {type_name(field.type)}. "
            "Convert it in a transform."
        )
    return f"{quote(field.name)} {declared}"
