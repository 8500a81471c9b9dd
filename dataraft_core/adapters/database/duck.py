"""DuckDB, which reads Arrow in place, and whose files only one process at a time can write."""

import contextlib
import functools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import duckdb
import pyarrow as pa

from dataraft_core.adapters.database.failures import is_held
from dataraft_core.adapters.database.fetch import streamed
from dataraft_core.adapters.database.names import Location, TableName
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.sql import literal, quote
from dataraft_core.definition.types import storable
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import PIECE_ROWS
from dataraft_core.delivery.sql import stoppable
from dataraft_core.storage.folder import split
from dataraft_core.storage.lock import locked
from dataraft_core.storage.scratch import Scratch

OLDEST_READER = "v1.0.0"
"""A new file can be opened by every DuckDB since this one. By default only the one that made it could be sure to."""
BATCH_ROWS = 122_880
"""The size of DuckDB's row groups. It writes such batches on all cores, and once. Others it would write again."""
HAS_TRIGGERS = not duckdb.__version__.startswith("1.")
_SQL_TYPES: dict[pa.DataType, str] = {}
_VIEWS = "(SELECT *, view_name AS table_name FROM duckdb_views())"
_THE_TABLE = "database_name = current_database() AND lower(schema_name) = lower($1) AND lower(table_name) = lower($2)"
_READ_AS = {
    "HUGEINT": "DECIMAL(38,0)",
    "UHUGEINT": "DECIMAL(38,0)",
    "BIGNUM": "VARCHAR",
    "BIT": "VARCHAR",
    "TIME WITH TIME ZONE": "VARCHAR",
}
"""As Arrow, these would wrap around, lose their zone or come as DuckDB's own bytes."""
_GARBLED = re.compile(rf"\b({'|'.join(_READ_AS)})(?=[\[,)]|$)")


@contextlib.contextmanager
def connect(location: Location, writing: bool, timeout: float) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a file. Settings are made afterwards, since DuckDB shares one only among connections opened alike."""
    with contextlib.ExitStack() as stack:

        def attempt() -> duckdb.DuckDBPyConnection:
            with contextlib.suppress(duckdb.Error):
                return stack.enter_context(_attached(Path(location.place), writing))
            if writing and not Path(location.place).exists():
                duckdb.connect(location.place, config={"storage_compatibility_version": OLDEST_READER}).close()
            try:
                connection = stack.enter_context(duckdb.connect(location.place, read_only=not writing))
            except duckdb.ConnectionException:
                connection = stack.enter_context(duckdb.connect(location.place))
            # Given a CSV, JSON or Parquet file, DuckDB opens a database in memory, and what is written there vanishes.
            if not _file_of(connection):
                raise duckdb.IOException("The file is not a DuckDB database.")
            return connection

        yield with_retries(attempt, timeout).execute("SET autoinstall_known_extensions = false; SET TimeZone = 'UTC'")


@contextlib.contextmanager
def _attached(file: Path, writing: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    """Attach a file to an engine that is running, since to start one takes 15 times as long.

    It raises if the file has a name of DuckDB's own, or is open in this process already.
    """
    idle = _idle_engines(os.getpid())
    try:
        engine = idle.pop()
    except IndexError:
        engine = duckdb.connect()
    name = quote(file.name.lstrip(".").partition(".")[0])
    options = (
        f"STORAGE_VERSION {literal(OLDEST_READER)}" if writing and not file.exists() else f"READ_ONLY {not writing}"
    )
    try:
        # As for a file that is opened by itself. The default would be in the working directory.
        engine.execute(f"SET temp_directory = {literal(f'{file}.tmp')}")
        engine.execute(f"ATTACH {literal(str(file))} AS {name} (TYPE duckdb, {options})")
        with engine.cursor() as connection:
            yield connection.execute(f"USE {name}.main")
        # Whoever used the connection may have attached more files.
        for (attached,) in engine.execute("SELECT database_name FROM duckdb_databases() WHERE path <> ''").fetchall():
            engine.execute(f"DETACH {quote(attached)}")
    except BaseException:
        engine.close()
        raise
    idle.append(engine)


@functools.cache
def _idle_engines(process: int) -> list[duckdb.DuckDBPyConnection]:
    return []


def with_retries(attempt: Callable[[], Any], timeout: float) -> Any:
    """Repeat an attempt until the timeout while someone else has the file open. DuckDB itself never waits."""
    give_up = time.monotonic() + timeout
    while True:
        try:
            return attempt()
        except duckdb.Error as error:
            if not is_held(error) or time.monotonic() >= give_up:
                raise
        time.sleep(0.05)


def file_lock(location: Location, writing: bool) -> contextlib.AbstractContextManager[None]:
    """Lock a file against other processes and threads. A reader takes the lock only if a writer has created it."""
    folder, name = split(location.place)
    if writing or os.access(folder.uri(f".{name}.lock"), os.W_OK):
        return locked(folder, f".{name}")
    return contextlib.nullcontext()


class DuckSession(Session):
    dialect: ClassVar = "duckdb"
    title: ClassVar = "DuckDB"
    drop_staged: ClassVar = "DROP VIEW IF EXISTS"

    def rows(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return self.connection.execute(statement, parameters).fetchall()

    def change(self, statement: str) -> int:
        return self.rows(statement)[0][0]

    def read(self, query: str, scratch: Scratch, stored: Sequence[StoredColumn] = ()) -> Delivery:
        found = self.connection.sql(query)
        exact = found.project(", ".join(map(_fetched, found.columns, map(str, found.types))))
        return stoppable(self.connection, lambda: streamed(exact.to_arrow_reader(PIECE_ROWS), scratch))

    def location(self) -> Location:
        return Location.of_connection("duckdb", _file_of(self.connection), self.connection)

    def resolve(self, table: TableName) -> TableName:
        return table._replace(schema=table.schema or self.rows("SELECT current_schema()")[0][0])

    def sql(self, table: TableName) -> str:
        """Name the table with its catalog, since a schema that is named like the file is otherwise ambiguous."""
        return f"{quote(self._catalog)}.{super().sql(table)}"

    def exists(self, table: TableName) -> bool:
        listed = (f"SELECT 1 FROM {kind} WHERE {_THE_TABLE}" for kind in ("duckdb_tables()", _VIEWS))
        return any(self.rows(query, *table) for query in listed)

    def columns(self, table: TableName) -> list[StoredColumn]:
        if not self.exists(table):
            return []
        empty = self.connection.sql(f"SELECT * FROM {self.sql(table)} LIMIT 0")
        return [
            StoredColumn(field.name, declared, self._exact(declared, field.type), _nearest(field.type))
            for declared, field in zip(map(str, empty.types), empty.to_arrow_table().schema, strict=True)
        ]

    def constraints(self, table: TableName) -> str:
        return str(self.rows(f"SELECT sql FROM duckdb_tables() WHERE {_THE_TABLE}", *table))

    def unique_columns(self, table: TableName) -> list[list[str]]:
        query = f"SELECT constraint_column_names FROM duckdb_constraints() WHERE {_THE_TABLE}"
        return [names for (names,) in self.rows(f"{query} AND constraint_type IN ('UNIQUE', 'PRIMARY KEY')", *table)]

    def sql_type(self, arrow: pa.DataType) -> str | None:
        if arrow not in _SQL_TYPES:
            _SQL_TYPES[arrow] = str(self.connection.from_arrow(pa.table({"c": pa.array([], arrow)})).types[0])
        return _SQL_TYPES[arrow]

    def carrier(self, column: StoredColumn, arrow: pa.DataType) -> pa.DataType:
        """Send text as text to a column that reads back as text. A time of day or an interval may come either way."""
        if arrow == pa.string() and column.nearest == pa.string():
            return arrow
        return super().carrier(column, arrow)

    def needs_trial(self, column: StoredColumn, arrow: pa.DataType) -> bool:
        return column.arrow != arrow

    def would_change(self, staged: str, value: str, column: StoredColumn, arrow: pa.DataType) -> bool:
        back = f"TRY_CAST(TRY_CAST({value} AS {column.declared}) AS {self.sql_type(arrow)})"
        return bool(self.rows(f"SELECT 1 FROM {staged} WHERE {back} IS DISTINCT FROM {value} LIMIT 1"))

    def may_alter_rows(self, table: TableName) -> bool:
        has_trigger = HAS_TRIGGERS and self.rows(f"SELECT 1 FROM duckdb_triggers() WHERE {_THE_TABLE}", *table)
        return bool(has_trigger) or "COLLATE" in self.constraints(table)

    def row_text(self, values: Sequence[str]) -> str:
        return f"encode(CAST(row({', '.join(values)}) AS VARCHAR))"

    def create_index(self, table: TableName, name: str, columns: Sequence[str]) -> None:
        """Do nothing. DuckDB skips what it need not read without an index, and one would slow every write."""

    def has_open_work(self) -> bool:
        # Trying BEGIN would abort the owner's transaction.
        return self.rows("SELECT txid_current()") == self.rows("SELECT txid_current()")

    @functools.cached_property
    def _catalog(self) -> str:
        return self.rows("SELECT current_database()")[0][0]

    def _load(self, name: str, schema: pa.Schema, delivery: Delivery) -> str:
        self.connection.register(name, _Renamed(schema, delivery))
        return name

    def _exact(self, declared: str, exported: pa.DataType) -> pa.DataType | None:
        if pa.types.is_integer(exported):
            return exported
        return storable(exported) if self.sql_type(storable(exported)) == declared else None


def _nearest(exported: pa.DataType) -> pa.DataType:
    """Return the type that a column reads back as: text, unless it is a number, a date, an instant or nested."""
    return pa.string() if isinstance(exported, pa.BaseExtensionType) else storable(exported)


def _file_of(connection: duckdb.DuckDBPyConnection) -> str | None:
    query = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
    return connection.execute(query).fetchall()[0][0]


def _fetched(name: str, declared: str) -> str:
    exact = _GARBLED.sub(lambda match: _READ_AS[match[1]], declared)
    return quote(name) if exact == declared else f"CAST({quote(name)} AS {exact}) AS {quote(name)}"


@dataclass(frozen=True)
class _Renamed:
    """A delivery under other column names. Each scan gets a stream of its own, so the database needs no copy."""

    schema: pa.Schema
    delivery: Delivery

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        tables = (table.rename_columns(self.schema.names) for table in self.delivery.tables())
        return pa.RecordBatchReader.from_batches(self.schema, _row_groups(self.schema, tables)).__arrow_c_stream__()


def _row_groups(schema: pa.Schema, tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    held = schema.empty_table()
    for table in tables:
        held = pa.concat_tables([held, table.cast(schema)]) if held.num_rows else table.cast(schema)
        while held.num_rows >= BATCH_ROWS:
            yield from held.slice(0, BATCH_ROWS).combine_chunks().to_batches()
            held = held.slice(BATCH_ROWS)
    yield from held.combine_chunks().to_batches()
