"""fakesnow, which runs Snowflake's SQL in this process, with what dlt and these tests need beyond it."""

import contextlib
import re
import warnings
from unittest import mock

import fakesnow
import sqlglot
from dlt import destinations
from fakesnow.cursor import FakeSnowflakeCursor

_EXECUTE, _DESCRIPTION = FakeSnowflakeCursor.execute, FakeSnowflakeCursor.description.fget


def destination():
    return destinations.snowflake({"host": "acme-test", "database": "DB", "username": "tester", "password": "secret"})


@contextlib.contextmanager
def running(folder=None):
    """The database is in memory, or in files that one process at a time can open."""
    additions = {"execute": _execute, "description": property(_description), "fetch_arrow_batches": _arrow_batches}
    # dlt names its schema in quotes, which fakesnow would take for a part of the name.
    with (
        fakesnow.patch(db_path=folder, create_schema_on_connect=False),
        mock.patch.multiple(FakeSnowflakeCursor, create=True, **additions),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
        yield


def _execute(cursor, command, *arguments, **options):
    """Take several statements at once. As in Snowflake, a CREATE, ALTER or DROP first commits what is open."""
    for statement in _statements(command):
        if re.match(r"\s*(CREATE|ALTER|DROP)\b", statement):
            _EXECUTE(cursor, "COMMIT")
        if not _loads(cursor, statement):
            _EXECUTE(cursor, statement, *arguments, **options)
        cursor.is_query = re.match(r"\s*(SELECT|WITH|SHOW)\b", statement, re.IGNORECASE)
    return cursor


def _loads(cursor, statement):
    """Carry out dlt's PUT and COPY, whose stage of a table fakesnow lacks. Only a file with no rows is not Parquet."""
    if put := re.match(r"PUT 'file://(.*?)'", statement):
        cursor._conn.staged = put[1]
    elif (copy := re.match(r"COPY INTO (\S+)", statement)) and cursor._conn.staged.endswith(".parquet"):
        cursor._duck_conn.execute(f"INSERT INTO {copy[1]} BY NAME FROM read_parquet(?)", [cursor._conn.staged])
    return statement.startswith(("PUT ", "COPY INTO "))


def _statements(command):
    ends = [token.end for token in sqlglot.tokenize(command, "snowflake") if token.token_type.name == "SEMICOLON"]
    parts = (command[start + 1 : end] for start, end in zip([-1, *ends], [*ends, None], strict=True))
    return [part for part in parts if part.strip()]


def _description(cursor):
    return _DESCRIPTION(cursor) if cursor.is_query else None


def _arrow_batches(cursor):
    return iter([cursor._arrow_table] if cursor._arrow_table.num_rows else [])
