"""PostgreSQL through ADBC, which moves Arrow batches with COPY."""

import contextlib
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.adapters.database.fetch import streamed, typed
from dataraft_core.adapters.database.names import Location, TableName
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.sql import quote
from dataraft_core.definition.types import SCALARS, type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DefinitionError, require
from dataraft_core.storage.scratch import Scratch

LONGEST_NAME = 63
_TYPES = {
    "string": "text",
    "bool": "boolean",
    "int8": "smallint",
    "int16": "smallint",
    "int32": "integer",
    "int64": "bigint",
    "float32": "real",
    "float64": "double precision",
    "date": "date",
    "timestamp": "timestamp without time zone",
    "timestamptz": "timestamp with time zone",
    "binary": "bytea",
}
_EXACT = {declared: SCALARS[name] for name, declared in _TYPES.items()}
_LISTS = ("string", "bool", "int16", "int32", "int64", "float32", "float64", "date", "timestamp", "timestamptz")
_TABLES = "pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
_THE_TABLE = f"(SELECT c.oid FROM {_TABLES} WHERE nspname = $1 AND relname = $2)"


def connect(location: Location, writing: bool, timeout: float) -> Any:
    driver = require("adbc_driver_postgresql.dbapi", "A PostgreSQL database", "postgres")
    url = location.url
    if "connect_timeout=" not in url:
        url += f"{'&' if '?' in url.rpartition('@')[2] else '?'}connect_timeout={max(2, round(timeout))}"
    connection = driver.connect(url)
    PostgresSession(connection, timeout).rows("SET TimeZone = 'UTC'")
    connection.commit()
    return connection


class PostgresSession(Session):
    dialect: ClassVar = "postgres"
    title: ClassVar = "PostgreSQL"

    def rows(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with self.connection.cursor() as cursor:
            return cursor.execute(statement, parameters or None).fetchall()

    def read(self, query: str, scratch: Scratch, stored: Sequence[StoredColumn] = ()) -> Delivery:
        """What ADBC would garble or flatten comes as text, and is given its type here."""
        columns = stored or self._columns_of(query)
        with self.connection.cursor() as cursor:
            cursor.execute(f"SELECT {', '.join(map(_fetched, columns))} FROM ({query}) AS source")
            delivery = streamed(cursor.fetch_record_batch(), scratch)
        wanted = {
            n: _widest_decimal(delivery, column.name) if column.declared == "numeric" else column.arrow
            for n, column in enumerate(columns)
            if column.arrow
        }
        return typed(delivery, wanted, scratch)

    def location(self) -> Location:
        [(host, port, name)] = self.rows(
            "SELECT coalesce(host(inet_server_addr()), ''), current_setting('port'), current_database()::text"
        )
        return Location("postgres", f"{'localhost' if host in ('', '127.0.0.1', '::1') else host}:{port}/{name}")

    def resolve(self, table: TableName) -> TableName:
        for part in table:
            self.check_name(part or "")
        found = f"SELECT nspname FROM {_TABLES} WHERE c.oid = to_regclass($1)"
        query = f"SELECT coalesce(({found}), current_schema(), 'public')::text"
        return table._replace(schema=table.schema or self.rows(query, quote(table.name))[0][0])

    def columns(self, table: TableName) -> list[StoredColumn]:
        found = self.rows(
            "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute "
            f"WHERE attrelid = {_THE_TABLE} AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            *table,
        )
        return [StoredColumn(name, declared, _exact(declared)) for name, declared in found]

    def constraints(self, table: TableName) -> str:
        query = f"SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = {_THE_TABLE}"
        return str(self.rows(query, *table))

    def cascades(self, table: TableName) -> list[TableName]:
        found = self.rows(
            f"SELECT nspname::text, relname::text FROM {_TABLES} JOIN pg_constraint ON conrelid = c.oid "
            f"WHERE confrelid = {_THE_TABLE} AND confdeltype IN ('c', 'n', 'd')",
            *table,
        )
        return [TableName(*other) for other in found]

    def sql_type(self, arrow: pa.DataType) -> str | None:
        if pa.types.is_decimal(arrow):
            return f"numeric({arrow.precision},{arrow.scale})"
        return f"{self.sql_type(arrow.value_type)}[]" if _is_plain_list(arrow) else _TYPES.get(type_name(arrow))

    def check_name(self, name: str) -> None:
        if len(name.encode()) > LONGEST_NAME:
            raise DefinitionError(f"PostgreSQL would cut the name {name!r} to {LONGEST_NAME} bytes. Use a shorter one.")

    def may_refuse(self, column: StoredColumn) -> bool:
        return column.declared.startswith("character varying(")

    def refusal(self, column: StoredColumn, values: pa.ChunkedArray) -> str | None:
        limit = re.match(r"character varying\((\d+)\)", column.declared)
        values = pc.list_flatten(values) if pa.types.is_list(values.type) else values
        # PostgreSQL cuts off trailing spaces without a word.
        if limit and (pc.max(pc.utf8_length(values)).as_py() or 0) > int(limit[1]):
            return f"it holds text that is too long for {column.declared}. Widen the column"
        return None

    def create_schema(self, table: TableName) -> None:
        """Only if it is absent, since even IF NOT EXISTS needs the privilege."""
        self._lock("")
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = $1", table.schema):
            super().create_schema(table)

    def has_open_work(self) -> bool:
        """ADBC begins a transaction for any query, so only one that has written counts."""
        return not self._idle and self.rows("SELECT txid_current_if_assigned()") != [(None,)]

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        with self._ours() if self._idle else self._undone():
            self._configure()
            yield

    @contextlib.contextmanager
    def _transaction(self, table: TableName) -> Iterator[None]:
        with self._ours():
            self.rows("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            self._lock(table.name)
            self._configure()
            yield
            self.connection.adbc_connection.commit()

    def _configure(self) -> None:
        """For this transaction only. ADBC takes all text for UTF-8, and lists of floats are read from their digits."""
        patience = max(1, round(self.timeout * 1000))
        for setting in ("client_encoding = 'UTF8'", "extra_float_digits = 3", f"lock_timeout = {patience}"):
            self.rows(f"SET LOCAL {setting}")

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        """A part of the owner's transaction, whose settings end with it."""
        self.rows("SAVEPOINT dataraft")
        try:
            yield
        finally:
            # After a failed query, ADBC takes nothing but the owner's rollback.
            with contextlib.suppress(Exception):
                self.rows("ROLLBACK TO dataraft")
                self.rows("RELEASE dataraft")

    @contextlib.contextmanager
    def _ours(self) -> Iterator[None]:
        """A new transaction, which is rolled back unless it was committed."""
        handle = self.connection.adbc_connection
        automatic = handle.get_option("adbc.connection.autocommit") == "true"
        handle.set_autocommit(False)
        try:
            handle.rollback()
            yield
        finally:
            with contextlib.suppress(Exception):
                handle.rollback()
                handle.set_autocommit(automatic)

    @property
    def _idle(self) -> bool:
        return self.connection.adbc_connection.get_option("adbc.postgresql.transaction_status") == "idle"

    def _columns_of(self, query: str) -> list[StoredColumn]:
        """ADBC's own types will not do: it takes money for a whole number."""
        with self.connection.cursor() as cursor:
            names = cursor.adbc_execute_schema(query).names
        types = ", ".join(f"pg_typeof(source.{quote(name)})::text" for name in names)
        [found] = self.rows(f"SELECT {types} FROM (SELECT) AS one LEFT JOIN ({query} LIMIT 0) AS source ON true")
        return [StoredColumn(name, declared, _exact(declared)) for name, declared in zip(names, found, strict=True)]

    def _lock(self, name: str) -> None:
        self.rows(f"SELECT pg_advisory_xact_lock({zlib.crc32(f'dataraft:{name}'.encode())})::text")

    def _load(self, name: str, schema: pa.Schema, delivery: Delivery) -> str:
        """ADBC makes the table, since it never checks the types of one that exists. Decimals travel as digits."""
        sent = pa.schema([(c.name, pa.string() if pa.types.is_decimal(c.type) else c.type) for c in schema])
        tables = delivery.map(lambda _, table: table.rename_columns(sent.names).cast(sent))
        batches = (batch for table in tables for batch in table.combine_chunks().to_batches())
        with self.connection.cursor() as cursor:
            cursor.adbc_ingest(name, pa.RecordBatchReader.from_batches(sent, batches), temporary=True)
        # Knowing how few the rows are, the planner uses the table's indexes.
        self.rows(f"ANALYZE {name}")
        columns = (f"{c.name}::numeric" if pa.types.is_decimal(c.type) else c.name for c in schema)
        return f"(SELECT {', '.join(columns)} FROM {name})"


def _exact(declared: str) -> pa.DataType | None:
    if declared.endswith("[]"):
        item = _exact(declared[:-2])
        return pa.list_(item) if item and _is_plain_list(pa.list_(item)) else None
    if declared.startswith("character varying"):
        return pa.string()
    if declared == "numeric":
        return pa.decimal256(76, 38)
    if (match := re.fullmatch(r"numeric\((\d+),(\d+)\)", declared)) and int(match[2]) <= int(match[1]) <= 38:
        return pa.decimal128(int(match[1]), int(match[2]))
    return _EXACT.get(declared.replace("(6)", ""))


def _is_plain_list(arrow: pa.DataType) -> bool:
    return pa.types.is_list(arrow) and type_name(arrow.value_type) in _LISTS


def _fetched(column: StoredColumn) -> str:
    name, declared = quote(column.name), re.sub(r"\(.*\)", "", column.declared)
    if declared.endswith("[]"):
        return f"to_json({name})::text AS {name}"
    return name if declared in _EXACT else f"{name}::text AS {name}"


def _widest_decimal(delivery: Delivery, name: str) -> pa.DataType:
    """The type for numbers that declare no scale: that of the one with the most digits after its point."""

    def scale(_: int, table: pa.Table) -> int:
        return pc.max(pc.binary_length(pc.replace_substring_regex(table[name], r"^[^.]*\.?", ""))).as_py() or 0

    return pa.decimal128(38, min(38, max(delivery.map(scale, [name]), default=0)))
