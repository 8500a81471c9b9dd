"""SQLite, which has five kinds of value. Dates, times and decimals are stored as text, under a telling type name."""

import contextlib
import decimal
import itertools
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.adapters.database.fetch import typed
from dataraft_core.adapters.database.names import Location, TableName, unique_name
from dataraft_core.adapters.database.session import Session, StoredColumn, grouped
from dataraft_core.adapters.database.sqlite_retype import retype
from dataraft_core.definition.sql import quote
from dataraft_core.definition.types import SCALARS, is_number, type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.json_text import clock_parts, joined
from dataraft_core.delivery.pieces import hold
from dataraft_core.errors import PublishError, SourceError
from dataraft_core.storage.scratch import Scratch

BATCH_ROWS = 8192
_VALUES_A_STATEMENT = 2048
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
    path, mode = Path(location.place), "rw"
    if writing:
        mode = "rwc"
        path.parent.mkdir(parents=True, exist_ok=True)
    # A reader must be able to roll back what a killed writer left, so it is not read-only.
    connection = sqlite3.connect(f"{path.as_uri()}?mode={mode}", timeout=timeout, uri=True)
    if writing:
        # Otherwise deleted rows stay in the file's free pages, for whoever is given the file.
        connection.execute("PRAGMA secure_delete = ON")
    return connection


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
        """Fetch all rows, and only then settle the columns' types, since any cell may hold any kind of value."""
        with self._view(query) as view, self._cursor() as cursor:
            columns = self.columns(view)
            names, kinds, fetched = [column.name for column in columns], [set[type]() for _ in columns], []
            # The plus keeps the connection's own converters away.
            cursor.execute(f"SELECT +{', +'.join(map(quote, names))} FROM {self.sql(view)}")
            while rows := cursor.fetchmany(BATCH_ROWS):
                cells = list(itertools.chain.from_iterable(rows))
                by_column = (cells[position :: len(names)] for position in range(len(names)))
                table = pa.table(list(map(_array, names, by_column, kinds)), names)
                fetched.append(Delivery(table.schema, (hold(table, scratch),)))
        schema = pa.schema(zip(names, map(_type_of, kinds), strict=True))
        tables = itertools.chain([schema.empty_table()], (_widened(held.collect(), schema) for held in fetched))
        wanted = {n: pa.float64() for n, held in enumerate(kinds) if held == {int, float}}
        wanted |= {n: column.arrow for n, column in enumerate(columns) if column.arrow and len(kinds[n]) < 2}
        return typed(Delivery.of(tables, scratch), wanted, scratch)

    def add_rows(self, table: TableName, rows: Delivery, columns: Mapping[str, StoredColumn]) -> int | None:
        names = ", ".join(quote(columns[name].name) for name in rows.schema.names)
        return self._insert(f"INSERT{self.strictly} INTO {self.sql(table)} ({names})", rows)

    def location(self) -> Location:
        return Location.of_connection("sqlite", self.rows("PRAGMA database_list")[0][2], self.connection)

    def resolve(self, table: TableName) -> TableName:
        return table._replace(schema=table.schema or "main")

    def columns(self, table: TableName) -> list[StoredColumn]:
        found = self.rows("SELECT name, type, pk FROM pragma_table_xinfo(?2, ?1) WHERE hidden <> 1", *table)
        key = [declared.upper() for _, declared, in_key in found if in_key]
        return [
            StoredColumn(name, declared, _exact(declared.upper()), numbers_nulls=bool(in_key) and key == ["INTEGER"])
            for name, declared, in_key in found
        ]

    def constraints(self, table: TableName) -> str:
        catalog = self.sql(table._replace(name="sqlite_master"))
        return str(self.rows(f"SELECT sql FROM {catalog} WHERE name = ? COLLATE NOCASE", table.name))

    def unique_columns(self, table: TableName) -> list[list[str]]:
        found = self.rows(
            "SELECT i.name, c.name FROM pragma_index_list(?2, ?1) AS i, pragma_index_info(i.name, ?1) AS c "
            'WHERE i."unique" AND c.name IS NOT NULL',
            *table,
        )
        return grouped(found)

    def sql_type(self, arrow: pa.DataType) -> str | None:
        if pa.types.is_decimal(arrow):
            # Under a name without TEXT, SQLite would turn the digits into a float.
            return f"DECIMAL_TEXT({arrow.precision},{arrow.scale})"
        return _TYPES.get(type_name(arrow))

    def date_literal(self, day: date) -> str:
        """Times are compared as text, so this spells them as SQLite's `datetime()` does: in UTC, with no zone."""
        return f"'{str(day).removesuffix('+00:00')}'"

    @contextlib.contextmanager
    def in_zone(self, zone: str) -> Iterator[None]:
        """SQLite has no instants, only text."""
        yield

    def as_order(self, value: str, column: StoredColumn | None, arrow: pa.DataType) -> str:
        """Compare times by the second, however they are spelled, and decimals as the numbers that they are."""
        if pa.types.is_temporal(arrow):
            return f"datetime({value})"
        if column and column.arrow == pa.int64():
            return value
        return f"CAST({value} AS NUMERIC)"

    def check_comparable(self, table: TableName, column: StoredColumn, arrow: pa.DataType) -> None:
        if not (spelling := _SPELLINGS.get(self.carrier(column, arrow))):
            return
        query = f"SELECT 1 FROM {self.sql(table)} WHERE {quote(column.name)} NOT GLOB ? LIMIT 1"
        if self.rows(query, re.sub(r"\d", "?", spelling)):
            raise PublishError(
                f"Rows are matched by {column.name}, which SQLite compares as text, and the table spells it in "
                f"another way. Rewrite its values in the form {spelling}."
            )

    def referrers(self, table: TableName) -> list[tuple[TableName, bool]]:
        catalog = self.sql(table._replace(name="sqlite_master"))
        found = self.rows(
            "SELECT t.name, on_delete NOT IN ('NO ACTION', 'RESTRICT') "
            f"FROM pragma_foreign_keys, {catalog} AS t, pragma_foreign_key_list(t.name, ?1) AS k "
            'WHERE foreign_keys AND k."table" = ?2 COLLATE NOCASE',
            *table,
        )
        return [(table._replace(name=name), bool(has_action)) for name, has_action in found]

    def carrier(self, column: StoredColumn, arrow: pa.DataType) -> pa.DataType:
        """Choose the type to send. A column whose type means nothing to SQLite takes any, but makes digits a float."""
        if column.arrow:
            return column.arrow
        if pa.types.is_decimal(arrow):
            return pa.float64()
        return arrow if type_name(arrow) in _TYPES else pa.string()

    def needs_trial(self, column: StoredColumn, arrow: pa.DataType) -> bool:
        has_no_affinity = not column.declared or "BLOB" in column.declared.upper()
        return column.arrow is None and arrow == pa.string() and not has_no_affinity

    def would_change(self, staged: str, value: str, column: StoredColumn, arrow: pa.DataType) -> bool:
        """Whether any text spells a number. Such a column turns it into that number, and so does this comparison."""
        return bool(self.rows(f"SELECT 1 FROM {staged} WHERE CAST({value} AS NUMERIC) = {value} LIMIT 1"))

    def cast(self, value: str, column: StoredColumn) -> str:
        return value

    def may_alter_rows(self, table: TableName) -> bool:
        catalog = self.sql(table._replace(name="sqlite_master"))
        listed = f"SELECT * FROM {catalog} UNION ALL SELECT * FROM sqlite_temp_master"
        odd = "type IN ('trigger', 'view') OR sql LIKE '%COLLATE%' OR sql LIKE 'CREATE VIRTUAL%'"
        return bool(self.rows(f"SELECT 1 FROM ({listed}) WHERE tbl_name = ? COLLATE NOCASE AND ({odd})", table.name))

    def row_text(self, values: Sequence[str]) -> str:
        """Spell a whole float as an integer, since it may be stored as one."""
        whole = "CASE WHEN typeof({0}) = 'real' AND {0} = CAST({0} AS INTEGER) THEN CAST({0} AS INTEGER) ELSE {0} END"
        return _concatenated([f"quote({whole.format(value)})" for value in values])

    def widen(self, table: TableName, column: StoredColumn, wider: StoredColumn) -> None:
        """Make the table again, since SQLite cannot alter a type."""
        retype(self, table, column, wider.declared)
        name = quote(column.name)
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
        if values.type in _SPELLINGS:
            try:
                pc.min_max(values).as_py()
            except OverflowError:
                return "it holds a time outside the years 1 to 9999, which has no ISO text"
        return None

    def create_schema(self, table: TableName) -> None:
        """Do nothing. SQLite's schemas are attached files, which only the connection's owner can add."""

    def create_index(self, table: TableName, name: str, columns: Sequence[str]) -> None:
        index = self.sql(table._replace(name=name))
        self.rows(f"CREATE INDEX {index} ON {quote(table.name)} ({', '.join(map(quote, columns))})")

    def has_open_work(self) -> bool:
        return self.connection.in_transaction

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self.has_open_work() else self._committing("BEGIN")

    def _transaction(self, tables: Sequence[TableName]) -> contextlib.AbstractContextManager[None]:
        return self._committing("BEGIN IMMEDIATE")

    def _load(self, name: str, schema: pa.Schema, delivery: Delivery) -> str:
        self.rows(f"CREATE TEMP TABLE {name} ({', '.join(f'{c.name} {self.sql_type(c.type)}' for c in schema)})")
        self._insert(f"INSERT INTO {name}", delivery)
        # Knowing how few the rows are, the planner uses the table's indexes.
        self.rows(f"ANALYZE temp.{name}")
        return name

    def _insert(self, start: str, rows: Delivery) -> int:
        """Add many rows with each statement, which takes half as long as one at a time."""
        width, added = len(rows.schema), 0
        most_values = min(self.connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER), _VALUES_A_STATEMENT)
        step, row = max(most_values // width, 1) * width, f"({', '.join('?' * width)})"
        with self._cursor() as cursor:
            for values in _row_after_row(rows):
                for first in range(0, len(values), step):
                    part = values[first : first + step]
                    added += cursor.execute(f"{start} VALUES {', '.join([row] * (len(part) // width))}", part).rowcount
        return added

    @contextlib.contextmanager
    def _view(self, query: str) -> Iterator[TableName]:
        """Make a temporary view of a query. It tells the declared types of the columns, which a cursor does not."""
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
    """Join SQL texts with commas, in halves, since SQLite limits the depth of an expression."""
    if len(texts) == 1:
        return texts[0]
    middle = len(texts) // 2
    return f"({_concatenated(texts[:middle])} || ',' || {_concatenated(texts[middle:])})"


def _row_after_row(rows: Delivery) -> Iterator[list[Any]]:
    """Yield the values of each batch as one list, in the order in which a statement takes them."""
    for table in rows.tables():
        for batch in table.to_batches(BATCH_ROWS):
            values: list[Any] = [None] * (batch.num_rows * batch.num_columns)
            for position, column in enumerate(batch.columns):
                values[position :: batch.num_columns] = _plain(column)
            yield values


def _plain(values: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(values.type):
        values = joined(*clock_parts(values))
    elif pa.types.is_temporal(values.type) or pa.types.is_decimal(values.type):
        values = values.cast(pa.string())
    if values.null_count and is_number(values.type):
        return values.to_pylist()
    # This is several times as quick, but would make floats of numbers with nulls.
    return values.to_numpy(zero_copy_only=False).tolist()


def _array(name: str, values: Sequence[Any], kinds: set[type]) -> pa.Array:
    """Make an array of some of a column's values, and add their kinds to the `kinds` seen so far."""
    kinds |= set(map(type, values)) - {type(None)}
    if len(kinds) < 2:
        return pa.array(values, _type_of(kinds))
    if bytes in kinds:
        raise SourceError(f"The column {name} mixes blobs with other values. Give it one type with CAST in a query.")
    return _as_text(values)


def _type_of(kinds: set[type]) -> pa.DataType:
    """Choose a column's type. One of mixed kinds goes on as text, for the contract to judge cell by cell."""
    return _STORED[next(iter(kinds))] if len(kinds) == 1 else pa.string()


def _widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Convert early rows to the types that later ones called for."""
    for index, field in enumerate(schema):
        if table[index].type != field.type:
            table = table.set_column(index, field, _as_text(table[index].to_pylist()).cast(field.type))
    return table


def _as_text(values: Sequence[Any]) -> pa.Array:
    return pa.array([None if value is None else str(value) for value in values], pa.string())
