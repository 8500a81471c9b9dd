"""One write to one table. All of it happens inside the caller's transaction."""

import itertools
from collections.abc import Sequence
from typing import Any

from dataraft_core.adapters.database import shape
from dataraft_core.adapters.database.change import Change
from dataraft_core.adapters.database.counts import rows_by_partition
from dataraft_core.adapters.database.names import TableName, unique_name
from dataraft_core.adapters.database.runs import Runs
from dataraft_core.adapters.database.scope import partition_scope
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.sql import quote
from dataraft_core.definition.succession import contract_versions, refuse_suspect
from dataraft_core.definition.types import storable
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import ConflictError


def write_table(
    session: Session, table: TableName, delivery: Delivery, context: Context, mode: str, adopt: bool
) -> dict[str, Any]:
    """Returns the receipt. A run that has written this table before gets its earlier one, and changes nothing."""
    is_reset = context.following is not None and context.following.is_reset
    if is_reset:
        mode = "replace"
    keys = spanning_keys(context, mode)
    partition = [context.partition_columns] if context.partition_by and mode == "replace" else []
    update = context.update
    session.require_grants(table, "merge" if update else mode, has_keys=bool(keys))
    stored = session.columns(table)
    if update and update.since and not (stored and Runs.of(session, table, context).last_release()[0] == update.since):
        raise ConflictError(f"The table {table.name} was changed while the rows that it lacks were looked up.")
    if not stored:
        shape.create_table(session, table, delivery.schema)
        Change.of(session, table, session.columns(table), delivery, context).append((), ())
        for columns in (*partition, *keys):
            session.create_index(table, unique_name(), columns)
        return Runs.of(session, table, context).record(delivery.rows, is_owner=True)

    runs = Runs.of(session, table, context)
    if not update and (receipt := runs.receipt()):
        return receipt
    if context.first_port:
        contract_versions(runs.contracts, context)
    matched = shape.matched(delivery.schema, stored)
    added = [name for name in delivery.schema.names if name not in matched]
    is_owner = adopt or runs.owned
    if not is_owner and (mode != "append" or added):
        refused = f"add the column {added[0]} to it" if mode == "append" else "replace its rows"
        raise ConflictError(
            f"{context.product} did not create the table {table.name}, so it will not {refused}. "
            "Name another table, or pass adopt=True to hand this one over."
        )
    if not runs.mark:
        for name in matched.keys() & itertools.chain(*partition, *keys):
            session.check_comparable(table, matched[name], storable(delivery.schema.field(name).type))
    narrow = []
    if runs.mark and is_owner:
        narrow = shape.too_narrow(session, delivery, matched, context)
    for name in narrow:
        session.widen(table, matched[name], shape.new_column(session, delivery.schema.field(name)))
    for name in added:
        shape.add_column(session, table, delivery.schema.field(name))
    if mode != "append":
        session.allow_replication(table, is_ours=bool(runs.mark))

    current = session.columns(table) if added or narrow else stored
    change = Change.of(session, table, current, delivery, context)
    if update and update.deleted is not None:
        gained = change.merge(update.deleted, keys, added)
        return runs.record(delivery.rows, is_owner, table_rows=runs.last_release()[1] + gained)
    if update and (mode == "upsert" or update.since):
        change.delete_others(keys[0])
        # Rows that stay would keep their values in the columns that are no longer sent.
        for name in (quote(column.name) for column in stored if update.is_left_out(column.name)):
            session.rows(f"UPDATE {session.sql(table)} SET {name} = NULL WHERE {name} IS NOT NULL")
        change.upsert(keys, added, only_differing=True)
    elif mode == "replace":
        change.replace(_scope(session, stored, change, delivery, context), keys, added)
    elif mode == "upsert":
        change.upsert(keys, added)
    else:
        change.append(keys, added)
    return runs.record(delivery.rows, is_owner)


def make_way(session: Session, table: TableName, delivery: Delivery, context: Context, mode: str, adopt: bool) -> None:
    """Delete the rows that a write will replace, if the table is the product's to change and has a foreign key."""
    stored = session.columns(table)
    if not stored or mode != "replace" or context.update or not session.has_foreign_key(table):
        return
    if (adopt or Runs.of(session, table, context).owned) and not session.cascades(table):
        session.rows(f"DELETE FROM {session.sql(table)} WHERE {partition_scope(session, stored, delivery, context)}")


def count_orphans(
    session: Session, table: TableName, columns: Sequence[str], parent: TableName, keys: Sequence[str]
) -> int:
    """Count the rows whose values in some columns are no keys of another table. One without those columns has none."""

    def found(name: TableName, wanted: Sequence[str]) -> list[str]:
        held = {column.name.casefold(): column.name for column in session.columns(name)}
        return [quote(held[column.casefold()]) for column in wanted if column.casefold() in held]

    own, others = found(table, columns), found(parent, keys)
    if len(own) < len(columns) or (len(others) < len(keys) and session.exists(parent)):
        return 0
    tests = [f"c.{name} IS NOT NULL" for name in own]
    if others:
        equal = " AND ".join(f"p.{key} = c.{name}" for name, key in zip(own, others, strict=True))
        tests.append(f"NOT EXISTS (SELECT 1 FROM {session.sql(parent)} AS p WHERE {equal})")
    return session.rows(f"SELECT count(*) FROM {session.sql(table)} AS c WHERE {' AND '.join(tests)}")[0][0]


def needs_connection(session: Session, delivery: Delivery, existing: dict[str, StoredColumn]) -> bool:
    """Return whether only the database itself can tell if such rows fit these columns."""
    for column in delivery.schema:
        stored = existing.get(column.name)
        if stored is None or stored.arrow != column.type or session.needs_trial(stored, column.type):
            return True
    return False


def try_table(
    session: Session, table: TableName, delivery: Delivery, context: Context, mode: str, adopt: bool
) -> dict[str, StoredColumn]:
    """Raise `UnfitError` if the table, as it now is, could never take the delivery. Returns the columns that do."""
    stored = session.columns(table)
    columns = shape.matched(delivery.schema, stored)

    def would_erase_rows() -> bool:
        if not stored or mode != "replace":
            return False
        with session.staging():
            scope = partition_scope(session, stored, delivery, context)
            return bool(session.rows(f"SELECT 1 FROM {session.sql(table)} WHERE {scope} LIMIT 1"))

    if stored:
        runs = Runs.of(session, table, context)
        if context.first_port:
            contract_versions(runs.contracts, context)
        if runs.owned or mode == "append" or adopt:
            refuse_suspect(delivery, context, [column.name for column in stored], would_erase_rows)
        if runs.mark and (adopt or runs.owned):
            for name in shape.too_narrow(session, delivery, columns, context):
                del columns[name]
    try_columns(session, delivery, columns)
    return columns


def rows_held(session: Session, table: TableName, delivery: Delivery, context: Context) -> dict[Any, int]:
    """Count the rows that the table has in each of the context's partitions."""
    stored = session.columns(table)
    column = next((each for each in stored if each.name.casefold() == str(context.partition_by).casefold()), None)
    if not stored or (context.partitions is not None and column is None):
        return {}
    with session.staging():
        scope = partition_scope(session, stored, delivery, context)
        name = quote(column.name) if column else ""
        return rows_by_partition(session.rows, f"{session.sql(table)} WHERE {scope}", name, context)


def try_columns(session: Session, delivery: Delivery, existing: dict[str, StoredColumn]) -> None:
    """Raise `UnfitError` unless the values fit these columns, and new ones for the rest."""
    columns = {field.name: existing.get(field.name) or shape.new_column(session, field) for field in delivery.schema}
    session.refuse_text(shape.fitted(session, delivery, columns))


def _scope(
    session: Session, before: Sequence[StoredColumn], change: Change, delivery: Delivery, context: Context
) -> str:
    """The condition for the rows that a delivery replaces. Its column must have been there `before` the write."""
    names = {column.name for column in before}
    stored = [column for column in change.columns.values() if column.name in names]
    return partition_scope(session, stored, delivery, context)


def spanning_keys(context: Context, mode: str) -> list[tuple[str, ...]]:
    """The unique column sets in which the delivery could clash with rows that stay. The contract's key is first."""
    keys = list(context.contract.unique.values()) if context.contract else []
    if mode != "replace" or context.update:
        return keys
    if context.partitions is None:
        return []
    return [key for key in keys if not set(context.partition_columns) <= set(key)]
