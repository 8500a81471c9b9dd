"""Giving a column of a SQLite table another type, by making the table again inside the caller's transaction."""

import re

import sqlglot
from sqlglot import TokenType

from dataraft_core.adapters.database.names import TableName, unique_name
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.sql import quote
from dataraft_core.errors import UnfitError, choices

_CREATE = re.compile(r"CREATE (UNIQUE INDEX|INDEX|TRIGGER) ")
"""How SQLite begins the stored statement of an index or a trigger. It leaves out the schema."""


def retype(session: Session, table: TableName, column: StoredColumn, declared: str) -> None:
    """Declare a column anew. The table keeps its rows, other columns, indexes and triggers, and views keep working."""
    if reached := [other.name for other in session.cascades(table)]:
        raise UnfitError(
            f"SQLite widens {column.name} by making the table again, which would change rows of {choices(reached)} "
            "through a foreign key. Publish once with PRAGMA foreign_keys off."
        )
    schema, target, copy = quote(str(table.schema)), session.sql(table), unique_name()
    stored = f"SELECT type, sql FROM {schema}.sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND sql IS NOT NULL"
    statements = session.rows(stored, table.name)
    [definition] = [text for kind, text in statements if kind == "table"]
    # Unlike table_xinfo, this leaves out generated columns.
    names = ", ".join(quote(name) for (name,) in session.rows("SELECT name FROM pragma_table_info(?2, ?1)", *table))

    session.rows(f"CREATE TEMP TABLE {copy} AS SELECT {names} FROM {target}")
    session.rows("PRAGMA defer_foreign_keys = ON")
    session.rows(f"DROP TABLE {target}")
    session.rows(f"CREATE TABLE {target} {_columns_with(definition, column, declared)}")
    session.rows(f"INSERT INTO {target} ({names}) SELECT {names} FROM {copy}")
    session.rows(f"DROP TABLE {copy}")
    for kind, text in statements:
        if kind != "table":
            session.rows(_CREATE.sub(lambda start: f"{start[0]}{schema}.", text, count=1))


def _columns_with(definition: str, column: StoredColumn, declared: str) -> str:
    """Return what follows the name in a CREATE TABLE, with another type for one column."""
    tokens = sqlglot.tokenize(definition, dialect="sqlite")
    opening = next(token.start for token in tokens if token.token_type == TokenType.L_PAREN)
    depth = 0
    for before, name, after in zip(tokens, tokens[1:], tokens[2:], strict=False):
        depth += {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(before.token_type, 0)
        begins_column = depth == 1 and before.token_type in (TokenType.L_PAREN, TokenType.COMMA)
        if begins_column and name.text == column.name and definition.startswith(column.declared, after.start):
            return definition[opening : after.start] + declared + definition[after.start + len(column.declared) :]
    raise UnfitError(f"The definition of {column.name} was not found in its table. Widen that column by hand.")
