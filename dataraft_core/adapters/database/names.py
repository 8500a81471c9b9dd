"""Database addresses, table names and queries as text. Nothing here connects."""

import csv
import os
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote

import sqlglot
from sqlglot import exp

from dataraft_core.definition.address import canonical, redact
from dataraft_core.errors import DefinitionError

IN_MEMORY = "A database in memory would vanish after each use. Pass its connection instead."

RUNS_TABLE = "_dataraft_runs"

_FILE_URL = re.compile(r"(duckdb|sqlite):///([^?]+)")
_SERVER_URL = re.compile(r"postgres(ql)?://")
_HOST = r"(?:\[[^\]/]*\]|[^/:@,]*)(?::\d*)?"
_OPTIONS = re.compile(rf"^(\w+://(?:[^/]*@)?{_HOST}(?:,{_HOST})*/[^?]*)(\?\w+=.*)")
_QUOTES = r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/"""
_PARAMETER_OUTSIDE_QUOTES = re.compile(rf"{_QUOTES}|\$(business_date|period_start|period_end|partition)\b", re.DOTALL)
_CURSOR_OUTSIDE_QUOTES = re.compile(rf"{_QUOTES}|<>|(?P<comparison>>=?\s*\(?\s*)?(?P<cursor>\$cursor)\b", re.DOTALL)
_NAME = r'(?:\w+|"[^"]*")'
_COLUMN_FROM_CURSOR = re.compile(
    rf"(?P<before>\b(?:WHERE|AND|OR)\s+|\(\s*)(?P<test>(?P<column>(?:{_NAME}\.)*(?P<name>{_NAME}))\s*>=?\s*\$cursor)"
    rf"(?=\s*(?:$|[;)]|--|(?:AND|OR|ORDER|GROUP|LIMIT|UNION)\b))|{_QUOTES}",
    re.DOTALL | re.IGNORECASE,
)


class TableName(NamedTuple):
    schema: str | None
    name: str

    @classmethod
    def parse(cls, text: str) -> "TableName":
        try:
            parts = next(csv.reader([text], delimiter=".", strict=True))
        except csv.Error:
            parts = []
        if not 1 <= len(parts) <= 2 or not all(parts) or "\0" in text:
            raise DefinitionError(f"table {text!r} must be name or schema.name. Put a part that has a dot in quotes.")
        return cls(*parts) if len(parts) == 2 else cls(None, parts[0])


@dataclass(frozen=True)
class Location:
    """One database, spelled the same however it was given."""

    dialect: str
    place: str
    """A file's real path, or a server's `host:port/database`."""
    url: str = field(default="", repr=False)

    @classmethod
    def parse(cls, url: str) -> "Location":
        if _SERVER_URL.match(url):
            # An @ in an option must not be taken for the end of a password.
            url = _OPTIONS.sub(lambda match: match[1] + match[2].replace("@", "%40"), url)
            url = _with_escaped_password(url)
            return cls("postgres", _server(url), url)
        if not (match := _FILE_URL.fullmatch(url)):
            raise DefinitionError(
                "A database address is duckdb:///relative.duckdb, duckdb:////absolute.duckdb, the same with sqlite, "
                "or postgresql://user:password@host/database. For other settings, pass a function that connects."
            )
        if match[2].startswith(":memory:"):
            raise DefinitionError(IN_MEMORY)
        return cls.of_file(match[1], match[2])

    @classmethod
    def of_file(cls, dialect: str, path: str) -> "Location":
        return cls(dialect, os.path.realpath(canonical(path)))

    @classmethod
    def of_connection(cls, dialect: str, path: str | None, connection: object) -> "Location":
        """Locate a connection's file. A database in memory has no path, and is told by its connection."""
        return cls.of_file(dialect, path) if path else cls(dialect, f":memory:{id(connection)}")

    def address(self, table: TableName) -> str:
        default = "public" if self.dialect == "postgres" else "main"
        return self._address(table.schema or default, table.name)

    def plain_address(self, table: TableName) -> str:
        """Return the address, but with no schema if only the server knows it, so that it equals none that names one."""
        if table.schema is None and self.dialect == "postgres":
            return self._address(table.name)
        return self.address(table)

    def _address(self, *names: str) -> str:
        path = ".".join(quote(name, safe="").replace(".", "%2E") for name in names)
        return f"{self}/{folded(path, self.dialect)}"

    def __str__(self) -> str:
        scheme = "postgresql://" if self.dialect == "postgres" else f"{self.dialect}:///"
        return scheme + quote(self.place, safe="/:")


def folded(name: str, dialect: str) -> str:
    """Return one spelling for all that mean the same table. Only PostgreSQL tells letter case apart."""
    return name if dialect == "postgres" else name.lower()


def unique_name() -> str:
    return f"dataraft_{uuid.uuid4().hex}"


def with_parameters(query: str, literal: Callable[[str], str]) -> str:
    """Put `literal(name)` in place of each `$business_date`, `$period_start`, `$period_end` and `$partition`."""
    return _PARAMETER_OUTSIDE_QUOTES.sub(lambda match: literal(match[1]) if match[1] else match[0], query)


def with_cursor(query: str, literal: Callable[[bool], str]) -> str:
    """Put `literal(is_lower_bound)` in place of each `$cursor` of a query. One after `>` or `>=` is such a bound."""

    def replaced(match: re.Match[str]) -> str:
        if not match["cursor"]:
            return match[0]
        return f"{match['comparison'] or ''} {literal(bool(match['comparison']))}"

    return _CURSOR_OUTSIDE_QUOTES.sub(replaced, query)


def with_nulls(query: str, order_by: str) -> str:
    """Let each `<order_by> >= $cursor` of a query also give the rows that have no order, for the gate to see."""

    def replaced(match: re.Match[str]) -> str:
        if not match["test"] or match["name"].strip('"').casefold() != order_by.casefold():
            return match[0]
        return f"{match['before']}({match['test']} OR {match['column']} IS NULL)"

    return _COLUMN_FROM_CURSOR.sub(replaced, query)


def parameters_of(query: str) -> set[str]:
    """Return the names of those that `with_parameters` replaces."""
    return set(filter(None, _PARAMETER_OUTSIDE_QUOTES.findall(query)))


def tables_of(query: str, dialect: str) -> list[TableName]:
    """List the tables that a query names, as far as its text shows them."""
    try:
        tree = sqlglot.parse_one(
            with_cursor(with_parameters(query, lambda _: "NULL"), lambda _: "NULL"), dialect=dialect
        )
    except sqlglot.errors.SqlglotError:
        return []
    for name in tree.find_all(exp.Identifier):
        if not name.quoted:
            name.set("this", name.name.lower())
    made = {TableName(None, step.alias) for step in tree.find_all(exp.CTE)}
    named = (TableName(table.db or None, table.name) for table in tree.find_all(exp.Table) if table.name)
    return [table for table in dict.fromkeys(named) if table not in made]


def _with_escaped_password(url: str) -> str:
    """Percent-encode the password, unless it is so already. It may be written as it is, even with `%`, `@` or `/`."""
    scheme, _, rest = url.partition("://")
    login, _, place = rest.rpartition("@")
    user, _, password = login.partition(":")
    if not password:
        return url
    if re.search(r"%(?![0-9A-Fa-f]{2})", password):
        password = password.replace("%", "%25")
    return f"{scheme}://{quote(user, safe='%')}:{quote(password, safe='%')}@{place}"


def _server(url: str) -> str:
    authority, _, database = redact(url).partition("://")[2].partition("/")
    host, port = re.split(r":(?=\d*$)|$", authority, maxsplit=1)
    options = dict(parse_qsl(url.rpartition("@")[2].partition("?")[2]))
    host = options.get("host", unquote(host).lower())
    if host in ("", "127.0.0.1", "[::1]"):
        host = "localhost"
    return f"{host}:{options.get('port', port or 5432)}/{options.get('dbname', unquote(database))}"
