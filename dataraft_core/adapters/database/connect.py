"""From an address, a borrowed connection or a factory to a session. Only what is opened here is closed here."""

import contextlib
import sqlite3
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb

from dataraft_core.adapters.database import duck, postgres, sqlite
from dataraft_core.adapters.database.names import Location
from dataraft_core.adapters.database.session import Session
from dataraft_core.errors import DefinitionError, MissingSourceError

_CONNECT: dict[str, Callable[[Location, bool, float], contextlib.AbstractContextManager[Any]]] = {
    "duckdb": duck.connect,
    "sqlite": lambda *arguments: contextlib.closing(sqlite.connect(*arguments)),
    "postgres": lambda *arguments: contextlib.closing(postgres.connect(*arguments)),
}
_SESSIONS = {kind.dialect: kind for kind in (duck.DuckSession, sqlite.SqliteSession, postgres.PostgresSession)}
_LOCK = threading.RLock()
"""Held at a database of unknown place, since threads may share one connection or one DuckDB file."""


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
    """Locate the database, if that can be done without connecting."""
    if isinstance(given, str):
        return Location.parse(given)
    if not hasattr(given, "get_connection"):
        return None
    path: Any = getattr(given, "database", None)
    if hasattr(path, "get_value"):
        path = path.get_value()  # Dagster's EnvVar is a string that holds the variable's name.
    if isinstance(path, str) and not path.startswith((":memory:", "md:")):
        for dialect in ("duckdb", "sqlite"):
            if any(dialect in kind.__name__.lower() for kind in type(given).__mro__):
                return Location.of_file(dialect, str(path))
    return None


@contextlib.contextmanager
def opened(given: Any, writing: bool, timeout: float) -> Iterator[Session]:
    location = known_location(given)
    if location and location.dialect != "postgres" and not writing and not Path(location.place).exists():
        raise MissingSourceError(f"There is no database at {location.place}.")
    with contextlib.ExitStack() as stack:
        if location and location.dialect == "duckdb":
            stack.enter_context(duck.file_lock(location, writing))
        if not location:
            stack.enter_context(_LOCK)
        if isinstance(given, str) and location:
            connection = stack.enter_context(_CONNECT[location.dialect](location, writing, timeout))
        elif is_factory(given):
            connection = duck.with_retries(lambda: _made(given, stack), timeout)
        else:
            connection = given
        if not (kind := session_type(connection)):
            raise DefinitionError(
                f"The factory gave a {type(connection).__name__}, not a duckdb, sqlite3 or ADBC PostgreSQL connection."
            )
        yield kind(connection, timeout)


@contextlib.contextmanager
def offline(given: Any) -> Iterator[Session | None]:
    """Give a session that knows only the kind of database: its types, and what it can never hold. None if unknown."""
    kind = session_type(given)
    if location := known_location(given):
        kind = _SESSIONS[location.dialect]
    if kind is None:
        yield None
    elif kind is duck.DuckSession:
        with duckdb.connect() as connection:
            yield kind(connection, 0)
    else:
        yield kind(None, 0)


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
