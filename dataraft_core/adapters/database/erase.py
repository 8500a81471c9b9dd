"""Deleting an erasure's rows from a table, and knowing that this was done."""

from dataclasses import replace

import pyarrow as pa

from dataraft_core.adapters.database.names import TableName
from dataraft_core.adapters.database.runs import Runs
from dataraft_core.adapters.database.session import Session
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.matching import Matcher
from dataraft_core.errors import PublishError
from dataraft_core.storage.scratch import Scratch


def matching_rows(session: Session, table: TableName, matcher: Matcher) -> pa.Table:
    """Return the matching rows, in the columns by which they match."""
    stored = {column.name: column for column in session.columns(table)}
    if not (names := matcher.columns(pa.schema(dict.fromkeys(stored, pa.string())))):
        return pa.table({})
    query = f"SELECT {', '.join(map(quote, names))} FROM {session.sql(table)}"
    rows = session.read(query, Scratch(), [stored[name] for name in names])
    return rows.take(matcher.positions(rows), names)


def delete_rows(session: Session, table: TableName, matcher: Matcher) -> int:
    """Delete the matching rows within a transaction, and return how many there were."""
    found, stored = matching_rows(session, table, matcher), {column.name: column for column in session.columns(table)}
    for columns in matcher.usable(found.schema) if found.num_rows else ():
        own = found.filter(replace(matcher, wanted={columns: matcher.wanted[columns]}).mask(found)).select(columns)
        if own.num_rows:
            sent = ", ".join(session.cast(f"c{place}", stored[name]) for place, name in enumerate(columns))
            among = f"SELECT {sent} FROM {session.stage(Delivery.of(own))} AS s"
            session.rows(f"DELETE FROM {session.sql(table)} WHERE ({', '.join(map(quote, columns))}) IN ({among})")
    if found.num_rows and matching_rows(session, table, matcher).num_rows:
        raise PublishError("it still has the rows after they were deleted, as with a trigger or a policy.")
    return found.num_rows


def erasure_record(session: Session, table: TableName, context: Context) -> Runs:
    """Return the record of a table's erasures. It lies beside that of its writes, so a backup has both or neither."""
    runs = Runs.of(session, table, Context(context.run_id, context.product, first_port=False))
    return replace(runs, table=f"{runs.table} erasures")
