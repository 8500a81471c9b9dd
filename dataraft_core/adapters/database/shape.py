"""Making a table and a delivery fit each other: columns by name, and no value changed."""

import contextlib
from collections.abc import Mapping, Sequence

import pyarrow as pa

from dataraft_core.adapters.database.names import TableName
from dataraft_core.adapters.database.runs import marking_constraint
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.sql import quote
from dataraft_core.definition.types import arrow_type, is_number, storable, type_name, widens
from dataraft_core.delivery.convert import ConvertedPiece, convert
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.json_text import json_texts
from dataraft_core.delivery.pieces import whole
from dataraft_core.errors import DefinitionError, UnfitError


def create_table(session: Session, table: TableName, schema: pa.Schema) -> None:
    columns = ", ".join(_declaration(session, field) for field in schema)
    session.create_schema(table)
    session.rows(f"CREATE TABLE {session.sql(table)} ({columns}, {marking_constraint()})")


def add_column(session: Session, table: TableName, field: pa.Field) -> None:
    session.rows(f"ALTER TABLE {session.sql(table)} ADD COLUMN {_declaration(session, field)}")


def new_column(session: Session, field: pa.Field) -> StoredColumn:
    """Return the column that would be made for a field. Raises if the database has no type for it."""
    session.check_name(field.name)
    with contextlib.suppress(DefinitionError):
        arrow = arrow_type(type_name(storable(field.type)))
        if declared := session.sql_type(arrow):
            exact = None if declared in session.json_types else arrow
            return StoredColumn(field.name, declared, exact)
    raise UnfitError(
        f"A {session.title} port cannot hold {field.name}, of type {type_name(field.type)}. Convert it in a transform."
    )


def matched(schema: pa.Schema, stored: Sequence[StoredColumn]) -> dict[str, StoredColumn]:
    """Find the table's column for each of the delivery's that it has. Letter case counts only to break a tie."""
    folded, exact = {c.name.casefold(): c for c in stored}, {c.name: c for c in stored}
    found = ((name, exact.get(name) or folded.get(name.casefold())) for name in schema.names)
    return {name: column for name, column in found if column}


def too_narrow(
    session: Session, delivery: Delivery, columns: Mapping[str, StoredColumn], context: Context
) -> list[str]:
    """List the columns that would lose nothing in the delivery's wider type, if a contract or a value calls for it."""
    found = []
    for name, column in columns.items():
        field = delivery.schema.field(name)
        if not column.arrow or not widens(column.arrow, storable(field.type)):
            continue
        wider = new_column(session, field)
        is_possible = wider.arrow is not None and wider.declared != column.declared
        if is_possible and (name in context.columns or _problems(session, delivery, {name: column})):
            found.append(name)
    return found


def fitted(session: Session, delivery: Delivery, columns: Mapping[str, StoredColumn]) -> Delivery:
    """Convert rows to the types in which they go to the table's columns. Raises unless every value stays what it is."""
    as_json = [field.name for field in delivery.schema if _goes_as_json(session, field.type, columns[field.name])]
    if as_json:
        delivery = _with_json(delivery, as_json)
        session.refuse_json(delivery.select(as_json))
    if problems := _problems(session, delivery, columns):
        raise UnfitError(" ".join(problems))
    source = delivery.schema
    schema = pa.schema([(field.name, _sent_as(session, field.type, columns[field.name])) for field in source])
    if schema != source:
        delivery = Delivery(schema, tuple(ConvertedPiece(piece, source, schema) for piece in delivery.pieces))

    # Of any other type, only the database can tell which values it keeps.
    plain = [field for field in schema if field.name not in as_json]
    if tried := [field.name for field in plain if session.needs_trial(columns[field.name], field.type)]:
        with session.staging():
            staged = session.stage(delivery.select(tried))
            for position, name in enumerate(tried):
                if session.would_change(staged, f"c{position}", columns[name], schema.field(name).type):
                    raise UnfitError(_would_change(source.field(name), columns[name]))
    return delivery


def _problems(session: Session, delivery: Delivery, columns: Mapping[str, StoredColumn]) -> list[str]:
    """Say why values would not reach their columns unchanged, as far as that shows without asking the database."""
    fields = {name: delivery.schema.field(name) for name in columns}
    sent = {name: _sent_as(session, field.type, columns[name]) for name, field in fields.items()}
    doubtful = [
        name
        for name, column in columns.items()
        if fields[name].type != sent[name] or column.numbers_nulls or session.may_refuse(column, sent[name])
    ]

    def of_column(name: str, values: pa.ChunkedArray) -> str | None:
        if values.null_count and columns[name].numbers_nulls:
            return f"The column {name} has a null, which the table would number. Leave the column out for that."
        if values.null_count == len(values):
            return None
        if not _are_related(values.type, sent[name]):
            return _would_change(fields[name], columns[name])
        converted, invalid = convert(values, sent[name])
        if invalid is not None or converted.null_count != values.null_count:
            return _would_change(fields[name], columns[name])
        if reason := session.refusal(columns[name], converted):
            return f"The column {name} cannot be stored: {reason}."
        return None

    if not doubtful:
        return []
    found = delivery.map(lambda _, table: [of_column(name, table[name]) for name in doubtful], doubtful)
    return list(dict.fromkeys(text for texts in found for text in texts if text))


def _sent_as(session: Session, arrow: pa.DataType, column: StoredColumn) -> pa.DataType:
    sent = session.carrier(column, storable(arrow))
    if not pa.types.is_decimal256(sent):
        return sent
    # The column takes a number of any size and scale.
    if is_number(arrow) and not pa.types.is_floating(arrow):
        return storable(arrow)
    return pa.decimal128(38, 18)


def _are_related(source: pa.DataType, target: pa.DataType) -> bool:
    """Whether values of one type can read back from the other as the same kind of thing. Text is never parsed."""
    if pa.types.is_list(storable(source)) and pa.types.is_list(target):
        return _are_related(source.value_type, target.value_type)
    if pa.types.is_struct(source) and pa.types.is_struct(target) and sorted(source.names) == sorted(target.names):
        return all(_are_related(field.type, target.field(field.name).type) for field in source)
    if source == pa.uuid() or isinstance(source, pa.JsonType):
        return target == pa.string()
    both_numbers = is_number(source) and is_number(target)
    both_times = pa.types.is_temporal(source) and pa.types.is_temporal(target)
    return storable(source) == target or both_numbers or both_times


def _goes_as_json(session: Session, arrow: pa.DataType, column: StoredColumn) -> bool:
    return pa.types.is_nested(arrow) and column.declared in session.json_types


def _with_json(delivery: Delivery, names: Sequence[str]) -> Delivery:
    def spelled(table: pa.Table) -> pa.Table:
        for name in names:
            table = table.set_column(table.column_names.index(name), name, json_texts(whole(table[name])))
        return table

    if not delivery.rows:
        return Delivery.of(spelled(delivery.schema.empty_table()))
    return Delivery.of(delivery.map(lambda _, table: spelled(table)))


def _would_change(field: pa.Field, column: StoredColumn) -> str:
    return (
        f"The column {field.name} is {type_name(field.type)}, and the table's {column.declared or 'untyped'} column "
        "would not keep its values exactly. Change one of the two types, or spell the values as the database does."
    )


def _declaration(session: Session, field: pa.Field) -> str:
    return f"{quote(field.name)} {new_column(session, field).declared}"
