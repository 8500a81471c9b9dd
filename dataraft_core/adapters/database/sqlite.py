"""SQLite, which has five kinds of value. Dates, times and decimals are stored as text, under a telling type name."""

import contextlib
import decimal
import itertools
import re
import sqlite3
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.adapters.database.fetch import typed
from dataraft_core.adapters.database.names import Location, TableName, unique_name
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.sql import quote
from dataraft_core.definition.types import SCALARS, type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import hold
from dataraft_core.errors import PublishError, SourceError
from dataraft_core.storage.scratch import Scratch

BATCH_ROWS = 8192
_TYPES = {
    "string": "TEXT",
    "bool": "BOOLEAN",
    "int8": "INTEGER_8",
    "int16": "INTEGER_16",
    "int32": "INTEGER_32",
    "int64": "INTEGER",
    "float32": "FLOAT_32",
    "float64": "REAL",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPTZ",
    "binary": "BLOB",
}
_OURS = {declared: SCALARS[name] for name, declared in _TYPES.items()}
_AFFINITIES = {"INT": pa.int64(), "CHAR|CLOB|TEXT": pa.string(), "REAL|FLOA|DOUB": pa.float64()}
_STORED = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
_SPELLINGS = {
    SCALARS["date"]: "2026-05-04",
    SCALARS["timestamp"]: "2026-05-04 12:00:00.000000",
    SCALARS["timestamptz"]: "2026-05-04 12:00:00.000000Z",
}


def connect(location: Location, writing: bool, timeout: float) -> sqlite3.Connection:
    path = Path(location.place)
    if writing:
        path.parent.mkdir(parents=True, exist_ok=True)
    # A reader must be able to roll back what a killed writer left, so it is not read-only.
    return sqlite3.connect(f"{path.as_uri()}?mode={'rwc' if writing else 'rw'}", timeout=timeout, uri=True)


class SqliteSession(Session):
    dialect: ClassVar = "sqlite"
    title: ClassVar = "SQLite"
    parameter: ClassVar = "?"
    strictly: ClassVar = " OR ABORT"
    """A table's own ON CONFLICT clause would drop rows silently."""

    def rows(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        with self._cursor() as cursor:
            return cursor.execute(statement, parameters).fetchall()

    def change(self, statement: str) -> int:
        with self._cursor() as cursor:
            return cursor.execute(statement).rowcount

    def read(self, query: str, scratch: Scratch, stored: Sequence[StoredColumn] = ()) -> Delivery:
        """Any cell may hold any kind of value, so a column's type is known only once all of it is read."""
        with self._view(query) as view, self._cursor() as cursor:
            columns = self.columns(view)
            names, kinds, parts = [column.name for column in columns], [set[type]() for _ in columns], []
            # The plus keeps the connection's own converters away.
            cursor.execute(f"SELECT +{', +'.join(map(quote, names))} FROM {self.sql(view)}")
            while rows := cursor.fetchmany(BATCH_ROWS):
                table = pa.table(list(map(_array, names, zip(*rows, strict=True), kinds)), names)
                parts.append(Delivery(table.schema, (hold(table, scratch),)))
        schema = pa.schema(zip(names, map(_type_of, kinds), strict=True))
        tables = itertools.chain([schema.empty_table()], (_widened(part.collect(), schema) for part in parts))
        wanted = {n: pa.float64() for n, held in enumerate(kinds) if held == {int, float}}
        wanted |= {n: column.arrow for n, column in enumerate(columns) if column.arrow and len(kinds[n]) < 2}
        return typed(Delivery.of(tables, scratch), wanted, scratch)

    def location(self) -> Location:
        path = self.rows("PRAGMA database_list")[0][2]
        return Location.of_file("sqlite", path) if path else Location("sqlite", f":memory:{id(self.connection)}")

    def resolve(self, table: TableName) -> TableName:
        return table._replace(schema=table.schema or "main")

    def columns(self, table: TableName) -> list[StoredColumn]:
        found = self.rows("SELECT name, type FROM pragma_table_xinfo(?2, ?1) WHERE hidden <> 1", *table)
        return [StoredColumn(name, declared, _exact(declared.upper())) for name, declared in found]

    def constraints(self, table: TableName) -> str:
        catalog = self.sql(table._replace(name="sqlite_master"))
        return str(self.rows(f"SELECT sql FROM {catalog} WHERE name = ? COLLATE NOCASE", table.name))

    def sql_type(self, arrow: pa.DataType) -> str | None:
        if pa.types.is_decimal(arrow):
            # Under a name without TEXT, SQLite would turn the digits into a float.
            return f"DECIMAL_TEXT({arrow.precision},{arrow.scale})"
        return _TYPES.get(type_name(arrow))

    def date_literal(self, day: date) -> str:
        return f"'{day.isoformat()}'"

    def check_comparable(self, table: TableName, column: StoredColumn, arrow: pa.DataType) -> None:
        if not (spelling := _SPELLINGS.get(self.carrier(column, arrow))):
            return
        query = f"SELECT 1 FROM {self.sql(table)} WHERE {quote(column.name)} NOT GLOB ? LIMIT 1"
        if self.rows(query, re.sub(r"\d", "?", spelling)):
            raise PublishError(
                f"Rows are matched by {column.name}, which SQLite compares as text, and the table spells it in "
                f"another way. Rewrite its values in the form {spelling}."
            )

    def cascades(self, table: TableName) -> list[TableName]:
        catalog = self.sql(table._replace(name="sqlite_master"))
        found = self.rows(
            f"SELECT t.name FROM pragma_foreign_keys, {catalog} AS t, pragma_foreign_key_list(t.name, ?1) AS k "
            """WHERE foreign_keys AND k."table" = ?2 COLLATE NOCASE AND on_delete NOT IN ('NO ACTION', 'RESTRICT')""",
            *table,
        )
        return [table._replace(name=name) for (name,) in found]

    def carrier(self, column: StoredColumn, arrow: pa.DataType) -> pa.DataType:
        """A column whose type says nothing to SQLite takes any kind of value, but makes digits a float."""
        if column.arrow:
            return column.arrow
        if pa.types.is_decimal(arrow):
            return pa.float64()
        return arrow if type_name(arrow) in _TYPES else pa.string()

    def needs_trial(self, column: StoredColumn, arrow: pa.DataType) -> bool:
        has_no_affinity = not column.declared or "BLOB" in column.declared.upper()
        return column.arrow is None and arrow == pa.string() and not has_no_affinity

    def would_change(self, staged: str, value: str, column: StoredColumn, arrow: pa.DataType) -> bool:
        """Such a column turns text that spells a number into that number, and so does this comparison."""
        return bool(self.rows(f"SELECT 1 FROM {staged} WHERE CAST({value} AS NUMERIC) = {value} LIMIT 1"))

    def cast(self, value: str, column: StoredColumn) -> str:
        return value

    def may_alter_rows(self, table: TableName) -> bool:
        catalog = self.sql(table._replace(name="sqlite_master"))
        listed = f"SELECT * FROM {catalog} UNION ALL SELECT * FROM sqlite_temp_master"
        odd = "type IN ('trigger', 'view') OR sql LIKE '%COLLATE%' OR sql LIKE 'CREATE VIRTUAL%'"
        return bool(self.rows(f"SELECT 1 FROM ({listed}) WHERE tbl_name = ? COLLATE NOCASE AND ({odd})", table.name))

    def row_text(self, values: Sequence[str]) -> str:
        """A whole float may be stored as an integer."""
        whole = "CASE WHEN typeof({0}) = 'real' AND {0} = CAST({0} AS INTEGER) THEN CAST({0} AS INTEGER) ELSE {0} END"
        return _concatenated([f"quote({whole.format(value)})" for value in values])

    def widen(self, table: TableName, column: StoredColumn, wider: StoredColumn) -> None:
        """SQLite cannot alter a type, so the table's definition is edited, as its manual describes."""
        name, schema = quote(column.name), quote(str(table.schema))
        [(version,)] = self.rows(f"PRAGMA {schema}.schema_version")
        self.rows("PRAGMA writable_schema = ON")
        try:
            self.rows(
                f"UPDATE {schema}.sqlite_master SET sql = replace(sql, ?1, ?2) "
                "WHERE type = 'table' AND name = ?3 COLLATE NOCASE",
                f"{name} {column.declared}",
                f"{name} {wider.declared}",
                table.name,
            )
            self.rows(f"PRAGMA {schema}.schema_version = {version + 1}")
        finally:
            self.rows("PRAGMA writable_schema = RESET")
        if wider.arrow and pa.types.is_decimal(wider.arrow):
            # Decimals are compared as text, so the old ones need the digits of the new scale.
            unit, exact = Decimal(1).scaleb(-wider.arrow.scale), decimal.Context(prec=38)
            self.connection.create_function("dataraft_scale", 1, lambda text: str(exact.quantize(Decimal(text), unit)))
            self.rows(f"UPDATE {self.sql(table)} SET {name} = dataraft_scale({name}) WHERE {name} IS NOT NULL")
        elif pa.types.is_floating(wider.arrow):
            self.rows(f"UPDATE {self.sql(table)} SET {name} = {name} * 1.0")

    def may_refuse(self, column: StoredColumn, arrow: pa.DataType) -> bool:
        return arrow in (pa.float32(), pa.float64(), *_SPELLINGS)

    def refusal(self, column: StoredColumn, values: pa.ChunkedArray) -> str | None:
        if pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py():
            return "it holds NaN, which SQLite would store as null. Make those values null in a transform"
        if values.type in _SPELLINGS and not all(map(_has_iso_text, pc.min_max(values).values())):
            return "it holds a time outside the years 1 to 9999, which has no ISO text"
        return None

    def create_schema(self, table: TableName) -> None:
        """SQLite's schemas are attached files, which only the connection's owner can add."""

    def create_index(self, table: TableName, name: str, columns: Sequence[str]) -> None:
        index = self.sql(table._replace(name=name))
        self.rows(f"CREATE INDEX {index} ON {quote(table.name)} ({', '.join(map(quote, columns))})")

    def has_open_work(self) -> bool:
        return self.connection.in_transaction

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.has_open_work() else self._committing("BEGIN")

    def _transaction(self, table: TableName) -> contextlib.AbstractContextManager[None]:
        return self._committing("BEGIN IMMEDIATE")

    def _load(self, name: str, schema: pa.Schema, delivery: Delivery) -> str:
        self.rows(f"CREATE TEMP TABLE {name} ({', '.join(f'{c.name} {self.sql_type(c.type)}' for c in schema)})")
        statement = f"INSERT INTO {name} VALUES ({', '.join('?' * len(schema))})"
        with self._cursor() as cursor:
            for table in delivery.tables():
                for batch in table.to_batches(BATCH_ROWS):
                    cursor.executemany(statement, zip(*map(_plain, batch.columns), strict=True))
        # Knowing how few the rows are, the planner uses the table's indexes.
        self.rows(f"ANALYZE temp.{name}")
        return name

    @contextlib.contextmanager
    def _view(self, query: str) -> Iterator[TableName]:
        """A view tells the declared types of a query's columns, which a cursor does not."""
        view = TableName("temp", unique_name())
        self.rows(f"CREATE VIEW {self.sql(view)} AS {query}")
        try:
            yield view
        finally:
            self.rows(f"DROP VIEW {self.sql(view)}")

    def _cursor(self) -> contextlib.closing[sqlite3.Cursor]:
        cursor = self.connection.cursor()
        cursor.row_factory = None
        return contextlib.closing(cursor)


def _exact(declared: str) -> pa.DataType | None:
    if match := re.fullmatch(r"DECIMAL_TEXT\((\d+),(\d+)\)", declared):
        return pa.decimal128(int(match[1]), int(match[2]))
    by_affinity = (arrow for words, arrow in _AFFINITIES.items() if re.search(words, declared))
    return _OURS.get(declared) or next(by_affinity, None)


def _concatenated(texts: Sequence[str]) -> str:
    """In halves, since SQLite limits the depth of an expression."""
    if len(texts) == 1:
        return texts[0]
    middle = len(texts) // 2
    return f"({_concatenated(texts[:middle])} || ',' || {_concatenated(texts[middle:])})"


def _plain(values: pa.Array) -> list[Any]:
    as_text = pa.types.is_temporal(values.type) or pa.types.is_decimal(values.type)
    return (values.cast(pa.string()) if as_text else values).to_pylist()


def _has_iso_text(moment: pa.Scalar) -> bool:
    try:
        moment.as_py()
    except OverflowError:
        return False
    return True


def _array(name: str, values: Sequence[Any], kinds: set[type]) -> pa.Array:
    """Some of a column's values, whose kinds are added to the `kinds` seen so far."""
    kinds |= set(map(type, values)) - {type(None)}
    if len(kinds) > 1 and bytes in kinds:
        raise SourceError(f"The column {name} mixes blobs with other values. Give it one type with CAST in a query.")
    return pa.array(values, _type_of(kinds)) if len(kinds) < 2 else _as_text(values)


def _type_of(kinds: set[type]) -> pa.DataType:
    """A column of mixed kinds goes on as text, for the contract to judge cell by cell."""
    return _STORED[next(iter(kinds))] if len(kinds) == 1 else pa.string()


def _widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Early rows in the types that later ones called for."""
    pairs = zip(table.columns, schema.types, strict=True)
    columns = [values if values.type == kind else _as_text(values.to_pylist()).cast(kind) for values, kind in pairs]
    return pa.table(columns, schema=schema)


def _as_text(values: Sequence[Any]) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in values], pa.string())
