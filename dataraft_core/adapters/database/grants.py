"""What a PostgreSQL role needs for a write, so that a refusal can name the grant that is missing."""

from collections.abc import Iterator, Sequence
from typing import Any

from dataraft_core.adapters.database.names import RUNS_TABLE, TableName
from dataraft_core.adapters.database.session import Session
from dataraft_core.errors import PublishError

_NEEDS = {
    "replace": ("SELECT", "INSERT", "DELETE"),
    "upsert": ("SELECT", "INSERT", "UPDATE"),
    "append": ("INSERT",),
    "merge": ("SELECT", "INSERT", "UPDATE", "DELETE"),
}
_GENERAL = """
    SELECT quote_ident(current_user), quote_ident(current_database()), quote_ident($1),
           has_database_privilege(current_database(), 'TEMPORARY'),
           has_database_privilege(current_database(), 'CREATE'),
           has_schema_privilege(n.oid, 'USAGE'), has_schema_privilege(n.oid, 'CREATE')
    FROM (SELECT) AS one LEFT JOIN pg_namespace n ON nspname = $1
"""
_OF_TABLE = """
    SELECT format('%I.%I', nspname, relname), has_any_column_privilege(c.oid, 'SELECT'),
           has_any_column_privilege(c.oid, 'INSERT'), has_any_column_privilege(c.oid, 'UPDATE'),
           has_table_privilege(c.oid, 'DELETE'),
           row_security_active(c.oid) AND NOT coalesce((
               SELECT bool_or(polpermissive AND pg_get_expr(polqual, c.oid) = 'true') AND bool_and(polpermissive)
               FROM pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND (
                   0 = ANY (polroles)
                   OR EXISTS (SELECT FROM unnest(polroles) r WHERE r <> 0 AND pg_has_role(r, 'USAGE'))
               )
           ), false)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2
"""


def require_grants(session: Session, table: TableName, mode: str | None, has_keys: bool) -> None:
    """Raise unless the role can write the table in this mode or, with no mode, read the record of its writes."""
    [(role, database, schema, temporary, may_add_schema, usage, may_add_table)] = session.rows(_GENERAL, table.schema)
    own, runs = (next(iter(session.rows(_OF_TABLE, table.schema, name)), None) for name in (table.name, RUNS_TABLE))
    missing = []
    if usage is False:
        missing.append(f"USAGE ON SCHEMA {schema}")
    if runs and mode:
        missing += _lacking(runs, ("SELECT", "INSERT"))
    elif runs:
        missing += _lacking(runs, ("SELECT",))
    if mode:
        if not temporary:
            missing.append(f"TEMPORARY ON DATABASE {database}")
        if usage is None and not may_add_schema:
            missing.append(f"CREATE ON DATABASE {database}")
        if may_add_table is False and not (own and runs):
            missing.append(f"CREATE ON SCHEMA {schema}")
        if own and mode == "append" and (has_keys or session.may_alter_rows(table)):
            missing += _lacking(own, ("SELECT", "INSERT"))
        elif own:
            missing += _lacking(own, _NEEDS[mode])
    if missing:
        grants = " ".join(f"GRANT {grant} TO {role};" for grant in missing)
        if own and not runs and not may_add_table:
            grants += f" CREATE is needed once, for the table {RUNS_TABLE}, in which DataRaft records its writes."
        elif RUNS_TABLE in grants:
            grants += f" The table {RUNS_TABLE} is DataRaft's record of its writes."
        raise PublishError(f"The role {role} lacks a privilege. An owner can give it: {grants}")
    if mode and own and own[-1] and (mode != "append" or has_keys):
        raise PublishError(
            f"Row-level security may hide rows of {own[0]} from {role}, so a write could not be confirmed. Give the "
            f"role a policy for all rows, as in: CREATE POLICY dataraft ON {own[0]} TO {role} USING (true);"
        )


def _lacking(table: Sequence[Any], needs: Sequence[str]) -> Iterator[str]:
    name, *held, _ = table
    has = dict(zip(("SELECT", "INSERT", "UPDATE", "DELETE"), held, strict=True))
    if lacking := [privilege for privilege in needs if not has[privilege]]:
        yield f"{', '.join(lacking)} ON {name}"
