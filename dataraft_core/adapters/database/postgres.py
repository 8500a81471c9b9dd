"""PostgreSQL through ADBC, which moves Arrow batches with COPY."""

import contextlib
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, ClassVar
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.adapters.database.fetch import streamed, typed
from dataraft_core.adapters.database.grants import require_grants
from dataraft_core.adapters.database.names import Location, TableName
from dataraft_core.adapters.database.postgres_types import (
    declared_type,
    exact_type,
    fetched,
    nearest_type,
    widest_decimal,
)
from dataraft_core.adapters.database.session import Session, StoredColumn, grouped
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.json_text import arrays_of
from dataraft_core.delivery.text import text_bytes
from dataraft_core.errors import DefinitionError, UnfitError, require
from dataraft_core.storage.scratch import Scratch

LONGEST_NAME = 63
BATCH_ROWS = 1 << 14
"""ADBC encodes a whole batch before it sends any, so small ones keep the server busy meanwhile."""
_TABLES = "pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
_THE_TABLE = f"(SELECT c.oid FROM {_TABLES} WHERE nspname = $1 AND relname = $2)"
_COLUMNS = f"""
    WITH RECURSIVE typed AS (
        SELECT attnum, attname, format_type(atttypid, atttypmod) AS declared, atttypid AS base, atttypmod AS modifier
        FROM pg_attribute WHERE attrelid = {_THE_TABLE} AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT attnum, attname, declared, typbasetype, typtypmod
        FROM typed JOIN pg_type ON oid = base WHERE typtype = 'd'
    )
    SELECT attname::text, declared, format_type(base, modifier)
    FROM typed JOIN pg_type ON oid = base WHERE typtype <> 'd' ORDER BY attnum
"""
"""Each column's name, its type, and the type that is behind it if that is a domain."""
_MAY_ALTER = f"""
    WITH RECURSIVE family(id) AS (
        SELECT {_THE_TABLE} UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id
    )
    SELECT bool_or(
        relkind NOT IN ('r', 'p') OR relhasrules OR row_security_active(id)
        OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = id AND NOT tgisinternal AND tgenabled <> 'D')
        OR EXISTS (
            SELECT FROM pg_attribute JOIN pg_collation ON pg_collation.oid = attcollation
            WHERE attrelid = id AND NOT collisdeterministic
        )
    ) FROM family JOIN pg_class ON pg_class.oid = id
"""
_LACKS_IDENTITY = f"""
    SELECT 1 FROM pg_class c WHERE oid = {_THE_TABLE} AND relreplident = 'd'
    AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
    AND EXISTS (SELECT FROM pg_publication_tables WHERE schemaname = $1 AND tablename = $2)
"""
_MAY_SEE_ACTIVITY = """
    SELECT count(*) = 2 FROM pg_class
    WHERE oid IN (to_regclass('pg_stat_activity'), to_regclass('pg_locks')) AND has_table_privilege(oid, 'SELECT')
"""
_OLDEST_TRANSACTION = """
    SELECT extract(epoch FROM clock_timestamp() - min(xact_start))::float8 FROM pg_stat_activity
    WHERE datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'
"""
"""The server leaves out the times of the transactions that the role may not see."""


class LongNameError(UnfitError, DefinitionError):
    """A name is longer than PostgreSQL keeps."""


def connect(location: Location, writing: bool, timeout: float) -> Any:
    driver = require("adbc_driver_postgresql.dbapi", "A PostgreSQL database", "postgres")
    url = location.url
    if "connect_timeout=" not in url:
        separator = "&" if "?" in url.rpartition("@")[2] else "?"
        url += f"{separator}connect_timeout={max(2, round(timeout))}"
    try:
        connection = driver.connect(url)
    except driver.Error as error:
        error.args = (_redact(str(error), location),)
        raise
    PostgresSession(connection, timeout).rows("SET TimeZone = 'UTC'")
    connection.commit()
    return connection


class PostgresSession(Session):
    dialect: ClassVar = "postgres"
    title: ClassVar = "PostgreSQL"
    json_types: ClassVar = ("jsonb", "json")

    def rows(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with self.connection.cursor() as cursor:
            return cursor.execute(statement, parameters or None).fetchall()

    def change(self, statement: str) -> int:
        with self.connection.cursor() as cursor:
            cursor.adbc_statement.set_sql_query(statement)
            return cursor.adbc_statement.execute_update()

    def read(self, query: str, scratch: Scratch, stored: Sequence[StoredColumn] = ()) -> Delivery:
        """Fetch a query's rows. What ADBC would garble or flatten comes as text, and is given its type here."""
        columns = stored or self._columns_of(query)
        with self.connection.cursor() as cursor:
            cursor.execute(f"SELECT {', '.join(map(fetched, columns))} FROM ({query}) AS source")
            delivery = streamed(cursor.fetch_record_batch(), scratch)
        wanted = {index: column.arrow for index, column in enumerate(columns) if column.arrow}
        for index, column in enumerate(columns):
            if column.declared == "numeric":
                wanted[index] = widest_decimal(delivery, column.name)
        return typed(delivery, wanted, scratch)

    def oldest_transaction(self, written: Sequence[TableName] | None) -> timedelta | None:
        if self.rows(_MAY_SEE_ACTIVITY) != [(True,)]:
            return None
        query = _OLDEST_TRANSACTION
        if written is not None:
            plain = f"SELECT oid::text FROM pg_class WHERE oid = {_THE_TABLE} AND relkind = 'r' AND NOT relhassubclass"
            ids = [id for table in written for (id,) in self.rows(plain, *self.resolve(table))]
            query += " AND backend_xid IS NOT NULL"
            # Behind a view, or a function, any table may be the one.
            if ids and len(ids) == len(written):
                locks = f"mode = 'RowExclusiveLock' AND relation IN ({', '.join(ids)})"
                query += f" AND pid IN (SELECT pid FROM pg_locks WHERE {locks})"
        [(seconds,)] = self.rows(query)
        return None if seconds is None else timedelta(seconds=max(seconds, 0))

    def add_rows(self, table: TableName, rows: Delivery, columns: Mapping[str, StoredColumn]) -> int | None:
        """Copy rows that have just their columns' types, since ADBC does not check that."""
        for field in rows.schema:
            if not _is_copied_exactly(field.type) or self.sql_type(field.type) != columns[field.name].declared:
                return None
        if self.rows(f"SELECT 1 FROM pg_attribute WHERE attrelid = {_THE_TABLE} AND attidentity = 'a'", *table):
            return None
        schema = pa.schema([(columns[field.name].name, field.type) for field in rows.schema])
        with self.connection.cursor() as cursor:
            return cursor.adbc_ingest(table.name, _stream(rows, schema), "append", db_schema_name=table.schema)

    def location(self) -> Location:
        query = "SELECT coalesce(host(inet_server_addr()), ''), current_setting('port'), current_database()::text"
        [(host, port, name)] = self.rows(query)
        if host in ("", "127.0.0.1", "::1"):
            host = "localhost"
        return Location("postgres", f"{host}:{port}/{name}")

    def resolve(self, table: TableName) -> TableName:
        for part in table:
            self.check_name(part or "")
        found = f"SELECT nspname FROM {_TABLES} WHERE c.oid = to_regclass($1)"
        query = f"SELECT coalesce(({found}), current_schema(), 'public')::text"
        return table._replace(schema=table.schema or self.rows(query, quote(table.name))[0][0])

    def columns(self, table: TableName) -> list[StoredColumn]:
        found = self.rows(_COLUMNS, *table)
        return [
            StoredColumn(name, declared, exact_type(declared), nearest_type(base)) for name, declared, base in found
        ]

    def place(self, table: TableName) -> str:
        """Tell the server by the time of its start, since it has many addresses."""
        query = "SELECT extract(epoch FROM pg_postmaster_start_time())::text, current_database()::text"
        return str((*self.rows(query), *self.resolve(table)))

    def would_change(self, staged: str, value: str, column: StoredColumn, arrow: pa.DataType) -> bool:
        back = self.cast(value, column)
        if arrow == pa.string():
            # Unlike a cast, this spells a value as clients get it: with the padding of char(n), for one.
            back = f"concat({back})"
        elif arrow == pa.list_(pa.string()):
            back = f"{back}::text[]"
        try:
            return bool(self.rows(f"SELECT 1 FROM {staged} AS s WHERE {back} <> {value} LIMIT 1"))
        except Exception as error:
            if str(getattr(error, "sqlstate", "")).startswith(("22", "23")):
                return True
            raise

    def may_alter_rows(self, table: TableName) -> bool:
        return self.rows(_MAY_ALTER, *table) == [(True,)]

    def row_text(self, values: Sequence[str]) -> str:
        return f'ROW({", ".join(values)})::text COLLATE "C"'

    def run_deferred_triggers(self) -> None:
        self.rows("SET CONSTRAINTS ALL IMMEDIATE")

    def require_grants(self, table: TableName, mode: str | None, has_keys: bool = False) -> None:
        require_grants(self, table, mode, has_keys)

    def allow_replication(self, table: TableName, is_ours: bool) -> None:
        """Let whole rows identify those of a published table of ours, since it has no primary key."""
        if is_ours and self.rows(_LACKS_IDENTITY, *table):
            self.rows(f"ALTER TABLE {self.sql(table)} REPLICA IDENTITY FULL")

    def wait_for_writers(self, table: TableName) -> None:
        self._lock(table.name)

    def refuse_text(self, delivery: Delivery) -> None:
        names = [field.name for field in delivery.schema if field.type in (pa.string(), pa.list_(pa.string()))]
        for name, values in arrays_of(delivery, names):
            if _has_nul(_texts(values)):
                raise UnfitError(f"The column {name} has a NUL character, which does not fit PostgreSQL's text.")

    def refuse_json(self, delivery: Delivery) -> None:
        for name, values in arrays_of(delivery, delivery.schema.names):
            if pc.any(pc.match_substring_regex(values, r"(^|[^\\])(\\\\)*\\u0000")).as_py():
                raise UnfitError(f"The column {name} has a NUL character, which does not fit PostgreSQL's jsonb.")

    def constraints(self, table: TableName) -> str:
        query = f"SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = {_THE_TABLE}"
        return str(self.rows(query, *table))

    def unique_columns(self, table: TableName) -> list[list[str]]:
        found = self.rows(
            "SELECT indexrelid::text, attname::text FROM pg_index "
            "JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY(indkey) "
            f"WHERE indrelid = {_THE_TABLE} AND indisunique AND indimmediate",
            *table,
        )
        return grouped(found)

    def referrers(self, table: TableName) -> list[tuple[TableName, bool]]:
        found = self.rows(
            f"SELECT nspname::text, relname::text, confdeltype IN ('c', 'n', 'd') FROM {_TABLES} "
            f"JOIN pg_constraint ON conrelid = c.oid WHERE confrelid = {_THE_TABLE}",
            *table,
        )
        return [(TableName(schema, name), has_action) for schema, name, has_action in found]

    def sql_type(self, arrow: pa.DataType) -> str | None:
        return declared_type(arrow)

    def check_name(self, name: str) -> None:
        if len(name.encode()) > LONGEST_NAME:
            raise LongNameError(f"PostgreSQL would cut the name {name!r} to {LONGEST_NAME} bytes. Use a shorter one.")

    def may_refuse(self, column: StoredColumn, arrow: pa.DataType) -> bool:
        return column.declared.startswith("character varying(")

    def refusal(self, column: StoredColumn, values: pa.ChunkedArray) -> str | None:
        limit = re.match(r"character varying\((\d+)\)", column.declared)
        # PostgreSQL cuts off trailing spaces without a word.
        if limit and (pc.max(pc.utf8_length(_texts(values))).as_py() or 0) > int(limit[1]):
            return f"it holds text that is too long for {column.declared}. Widen the column"
        return None

    def create_schema(self, table: TableName) -> None:
        """Create the schema only if it is absent, since even IF NOT EXISTS needs the privilege."""
        self._lock("")
        if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = $1", table.schema):
            super().create_schema(table)

    def has_open_work(self) -> bool:
        """Count only a transaction that has written, since ADBC begins one for any query."""
        return not self._idle and self.rows("SELECT txid_current_if_assigned()") != [(None,)]

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        transaction = self._ours() if self._idle else self._undone()
        with transaction:
            self._configure()
            yield

    @contextlib.contextmanager
    def _transaction(self, tables: Sequence[TableName]) -> Iterator[None]:
        with self._ours():
            self.rows("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            for table in tables:
                self._lock(table.name)
            self._configure()
            yield
            self.commit()

    def commit(self) -> None:
        self.connection.adbc_connection.commit()

    def _configure(self) -> None:
        """Set up this transaction. ADBC takes all text for UTF-8, and lists of floats are read from their digits."""
        milliseconds = max(1, round(self.timeout * 1000))
        for setting in ("client_encoding = 'UTF8'", "extra_float_digits = 3", f"lock_timeout = {milliseconds}"):
            self.rows(f"SET LOCAL {setting}")

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        """Work within the owner's transaction, and undo all settings afterwards."""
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
        """Begin a new transaction, which is rolled back unless it was committed."""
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
        """Ask the server for a query's types. ADBC's will not do: it takes money for a whole number."""
        with self.connection.cursor() as cursor:
            names = cursor.adbc_execute_schema(query).names
        types = ", ".join(f"pg_typeof(source.{quote(name)})::text" for name in names)
        [found] = self.rows(f"SELECT {types} FROM (SELECT) AS one LEFT JOIN ({query} LIMIT 0) AS source ON true")
        return [StoredColumn(name, declared, exact_type(declared)) for name, declared in zip(names, found, strict=True)]

    def _lock(self, name: str) -> None:
        self.rows(f"SELECT pg_advisory_xact_lock({zlib.crc32(f'dataraft:{name}'.encode())})::text")

    def _load(self, name: str, schema: pa.Schema, delivery: Delivery) -> str:
        """Let ADBC make the table, since it never checks the types of one that exists. Decimals travel as digits."""
        sent, columns = schema, schema.names
        for index, field in enumerate(schema):
            if pa.types.is_decimal(field.type):
                sent = sent.set(index, field.with_type(pa.string()))
                columns[index] += "::numeric"
        with self.connection.cursor() as cursor:
            cursor.adbc_ingest(name, _stream(delivery, sent), temporary=True)
        # Knowing how few the rows are, the planner uses the table's indexes.
        self.rows(f"ANALYZE {name}")
        return f"(SELECT {', '.join(columns)} FROM {name})"


def _is_copied_exactly(kind: pa.DataType) -> bool:
    """Return whether ADBC's own encoding of these values can be trusted.

    Its encoding of decimals through their digits has changed values without an error. Since 1.13 it computes on the
    whole number instead, if that fits 128 bits together with up to three more zeros.
    """
    if not pa.types.is_decimal(kind):
        return not pa.types.is_nested(kind)
    version = require("adbc_driver_postgresql", "A PostgreSQL database", "postgres").__version__
    is_recent = tuple(map(int, version.split(".")[:2])) >= (1, 13)
    return is_recent and pa.types.is_decimal128(kind) and kind.precision <= 35


def _stream(rows: Delivery, schema: pa.Schema) -> pa.RecordBatchReader:
    tables = rows.map(lambda _, table: table.rename_columns(schema.names).cast(schema).combine_chunks())
    return pa.RecordBatchReader.from_batches(
        schema, (batch for table in tables for batch in table.to_batches(BATCH_ROWS))
    )


def _redact(text: str, location: Location) -> str:
    """Hide what libpq quotes of an address that it cannot use, since any of it may belong to a password."""

    def masked(quoted: re.Match[str]) -> str:
        is_given = quoted[1] in location.url or quoted[1] in unquote(location.url)
        return '"***"' if is_given and quoted[1] not in location.place else quoted[0]

    return re.sub(r'"(.+?)"(?!\w)', masked, text.replace(location.url, str(location)))


def _has_nul(texts: pa.Array) -> bool:
    return not text_bytes(texts).all() and bool(pc.any(pc.match_substring(texts, "\0")).as_py())


def _texts(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the strings of a column of strings, or of lists of them."""
    return pc.list_flatten(values) if pa.types.is_list(values.type) else values
