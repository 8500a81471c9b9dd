"""What can safely be said of a driver's exception, whose own text may quote cell values and passwords."""

import contextlib
import re
import sqlite3
from collections.abc import Iterator

import duckdb

from dataraft_core.delivery.sql import diagnose
from dataraft_core.errors import BackendError, DataRaftError, explain, wrap

_LOCKED = "another program kept it locked. Close that program's connection, or raise timeout="
_CLOSED = "the connection failed or is closed. Check the address, and that the database is up"
_UNOPENED = "the file cannot be opened. Check its path and permissions, and that it is this kind of database"
_OUTAGES = {
    r"Could not set lock|Conflicting lock|Conflict on|write-write|SQLITE_(BUSY|LOCKED)": _LOCKED,
    r"55P03|40P01|40001|lock timeout": _LOCKED,
    r"57014|due to statement timeout|due to user request": (
        "the server cancelled the statement, as it does after statement_timeout. Raise that, or read fewer rows"
    ),
    r"terminating connection|conflict with recovery": "the server ended the session. Try again",
    r"different configuration": "this process has it open with other settings. Close that connection, or pass it",
    r"password authentication failed|no password supplied|pg_hba|role .* does not exist": "the login was refused",
    r'FATAL: +database ".*" does not exist': "the server has no such database",
    r"No space left|File too large|SQLITE_(FULL|IOERR)|53100": "the disk is full or failing",
    r"SQLITE_(CANTOPEN|NOTADB|CORRUPT)|IOException": _UNOPENED,
    r"ConnectionException|closed database|Failed to connect|server closed|no connection|57P0\d|is not open": _CLOSED,
    r"same thread": "a SQLite connection works only in the thread that made it. Pass the address instead",
}
_REFUSALS = {
    r"NOT NULL constraint|23502": "a NOT NULL column of the table would hold a null",
    r"CHECK constraint|23514": "a row breaks a CHECK constraint of the table",
    r"(?i:foreign key)|23503": "a foreign key forbids the change",
    r"ConstraintException|SQLITE_CONSTRAINT|23\d{3}": "a row breaks a unique key or another constraint of the table",
    r"read-only|SQLITE_READONLY|25006|42501": "the connection is read-only or lacks a privilege",
    r"55000": "its state forbids that. If it is in a publication, give it a primary key or REPLICA IDENTITY FULL",
    r"0A000": "the database does not allow that change. Does a view depend on a column whose type is to be widened?",
    r"2BP01": "a view or another object depends on it. Drop that first",
    r"ParserException|syntax error|42601": "the SQL is not valid there. A query must be one SELECT",
    r"no such table|CatalogException|42P01": "the SQL names a table that does not exist",
    r"no such column|42703": "the SQL names a column that does not exist",
    r"unknown database|3F000": "there is no such schema",
    r"22P05|not decode to UTF": "text does not fit the database's encoding",
    r"Conversion|Out of Range|22[0-9P]{3}|overflow|invalid input syntax": "a value does not fit its type",
}
_GRANTS = {"sequence": "USAGE", "schema": "USAGE", "function": "EXECUTE"}


class StreamError(Exception):
    """A driver failed while it gave rows, which Arrow reports as an error of its own."""


@contextlib.contextmanager
def explained(kind: type[DataRaftError], doing: str) -> Iterator[None]:
    """Raise a driver's exception as `kind`, and as a `BackendError` too if a connection or a lock failed."""
    try:
        yield
    except Exception as error:
        if (signs := _signs(error)) is None:
            raise
        if outage := _first(_OUTAGES, signs):
            raise wrap(kind, doing, BackendError(f"{outage}.")) from error
        reason = f"{explain(error)} Its text is in __cause__."
        if refusal := _missing_grant(error, signs) or _first(_REFUSALS, signs):
            reason = f"{refusal}."
        raise kind(f"{doing}: {diagnose(error) or reason}") from error


def is_held(error: Exception) -> bool:
    """Whether DuckDB could not open a file because someone else has it open."""
    return re.search("Could not set lock|different configuration|already attached|being used", str(error)) is not None


def _missing_grant(error: Exception, signs: str) -> str | None:
    """Say which privilege PostgreSQL misses, if any. Its own text names only the object."""
    if signs != "42501":
        return None
    if match := re.search(r"must be owner of \w+ (\S+)", str(error)):
        return f"only the owner of {match[1]} may alter it. Make the role a member of the one that owns it"
    if match := re.search(r"permission denied for (sequence|table|view|schema|function) (\S+)", str(error)):
        grant = _GRANTS.get(match[1], "SELECT, INSERT or UPDATE")
        return f"the role lacks a privilege: GRANT {grant} ON {match[1].upper().replace('VIEW', 'TABLE')} {match[2]}"
    if "row-level security" in str(error):
        return "a row breaks a policy of row-level security"
    return None


def _signs(error: Exception) -> str | None:
    """Return what to recognise a failure by, or None if no driver raised it."""
    # Without its digits, no number in the text is taken for an SQLSTATE.
    text = re.sub(r"\d", "", str(error))
    if isinstance(error, sqlite3.Error):
        return f"{getattr(error, 'sqlite_errorname', '')} {text}"
    if isinstance(error, duckdb.Error | StreamError):
        return f"{type(error).__name__} {text}"
    if type(error).__module__.startswith("adbc_driver_manager"):
        return getattr(error, "sqlstate", None) or text
    return None


def _first(reasons: dict[str, str], signs: str) -> str | None:
    return next((reason for pattern, reason in reasons.items() if re.search(pattern, signs)), None)
