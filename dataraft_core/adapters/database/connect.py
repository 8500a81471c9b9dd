"""From an address, a borrowed connection or a factory to a session. Only what is opened here is closed here."""

import contextlib
import functools
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

from dataraft_core.adapters.database import duck, postgres, sqlite
from dataraft_core.adapters.database.names import Location
from dataraft_core.adapters.database.session import Session
from dataraft_core.errors import DefinitionError, MissingSourceError

_CONNECT = {"duckdb": duck.connect, "sqlite": sqlite.connect, "postgres": postgres.connect}
_TURN = threading.RLock()
"""Threads take turns at databases of unknown place, since they may share one connection or one DuckDB file."""


def session_type(connection: Any) -> type[Session] | None:
    if isinstance(connection, duckdb.DuckDBPyConnection):
        return duck.DuckSession
    if isinstance(connection, sqlite3.Connection):
        return sqlite.SqliteSession
    is_postgres = hasattr(type(connection), "adbc_connection") and "sqlite" not in type(connection).__module__
    return postgres.PostgresSession if is_postgres else None


def is_factory(given: Any) -> bool:
    # A SQLite connection is callable too.
    return hasattr(given, "get_connection") or (callable(given) and not hasattr(given, "cursor"))


def known_location(given: Any) -> Location | None:
    """Where the database is, if that can be told without connecting."""
    if isinstance(given, str):
        return Location.parse(given)
    path = getattr(given, "database", None) if hasattr(given, "get_connection") else None
    # Dagster's EnvVar is a string that holds the variable's name.
    path = path.get_value() if path is not None and hasattr(path, "get_value") else path
    is_file = isinstance(path, str) and not path.startswith((":memory:", "md:"))
    dialects = (name for name in ("duckdb", "sqlite") for kind in type(given).__mro__ if name in kind.__name__.lower())
    return Location.of_file(dialect, str(path)) if is_file and (dialect := next(dialects, None)) else None


@contextlib.contextmanager
def opened(given: Any, writing: bool, timeout: float) -> Iterator[Session]:
    location = known_location(given)
    if location and location.dialect != "postgres" and not writing and not Path(location.place).exists():
        raise MissingSourceError(f"There is no database at {location.place}.")
    with contextlib.ExitStack() as stack:
        if location and location.dialect == "duckdb":
            stack.enter_context(duck.turn(location, writing))
        if not location:
            stack.enter_context(_TURN)
        if isinstance(given, str) and location:
            connection = _CONNECT[location.dialect](location, writing, timeout)
            stack.callback(connection.close)
        elif is_factory(given):
            connection = duck.patiently(functools.partial(_made, given, stack), timeout)
        else:
            connection = given
        if not (kind := session_type(connection)):
            raise DefinitionError(
                f"The factory gave a {type(connection).__name__}, not a duckdb, sqlite3 or ADBC PostgreSQL connection."
            )
        yield kind(connection, timeout)


@contextlib.contextmanager
def offline(given: Any) -> Iterator[Session | None]:
    """A session that knows only the kind of database: its types, and what it can never hold. None for a factory."""
    location, kind = known_location(given), session_type(given)
    dialect = location.dialect if location else kind and kind.dialect
    if dialect == "duckdb":
        with duckdb.connect() as connection:
            yield duck.DuckSession(connection, 0)
    elif dialect == "sqlite":
        yield sqlite.SqliteSession(None, 0)
    else:
        yield postgres.PostgresSession(None, 0) if dialect else None


def _made(factory: Any, stack: contextlib.ExitStack) -> Any:
    if hasattr(factory, "process_config_and_initialize_cm"):
        factory = stack.enter_context(factory.process_config_and_initialize_cm())
    made = factory.get_connection() if hasattr(factory, "get_connection") else factory()
    if session_type(made) or not hasattr(made, "__enter__"):
        stack.callback(getattr(made, "close", bool))
        return made
    connection = made.__enter__()
    # It is never told of a failure, since some, such as DuckDBResource's, would then leave the connection open.
    stack.callback(made.__exit__, None, None, None)
    return connection
