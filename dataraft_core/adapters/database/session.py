"""What the adapter needs of a connection. Each kind of database fills in the parts that SQL does not settle."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from dataraft_core.adapters.database.names import Location, TableName, unique_name
from dataraft_core.definition.sql import literal, quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import ConflictError
from dataraft_core.storage.lease import confirm_locks
from dataraft_core.storage.scratch import Scratch


class StoredColumn(NamedTuple):
    name: str
    declared: str
    """The type, in the database's words."""
    arrow: pa.DataType | None
    """The Arrow type whose values it keeps exactly, if there is one."""
    nearest: pa.DataType = pa.string()
    """Otherwise, the type of those values that it keeps: only some of that type read back the same."""
    numbers_nulls: bool = False
    """The database puts a number of its own in the place of a null, as in SQLite's INTEGER PRIMARY KEY."""


@dataclass
class Session(ABC):
    connection: Any
    timeout: float
    _staged: list[str] = field(default_factory=list, init=False)

    dialect: ClassVar[str]
    title: ClassVar[str]
    parameter: ClassVar[str] = "$"
    """What comes before a parameter's number."""
    strictly: ClassVar[str] = ""
    """What follows INSERT and UPDATE so that a broken constraint always raises."""
    drop_staged: ClassVar[str] = "DROP TABLE IF EXISTS"
    json_types: ClassVar[tuple[str, ...]] = ()
    """The types of columns that take lists and structs as JSON."""

    @abstractmethod
    def rows(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Run a statement whose answer, if it has one, is small."""

    @abstractmethod
    def change(self, statement: str) -> int:
        """Run an INSERT, and return how many rows the database says that it added."""

    @abstractmethod
    def read(self, query: str, scratch: Scratch, stored: Sequence[StoredColumn] = ()) -> Delivery:
        """Fetch a query's rows in batches. `stored` describes its columns if they are those of a table."""

    @abstractmethod
    def location(self) -> Location:
        """Ask the database where it is."""

    @abstractmethod
    def resolve(self, table: TableName) -> TableName:
        """The table with its schema, as the catalog spells it."""

    @abstractmethod
    def columns(self, table: TableName) -> list[StoredColumn]:
        """The table's columns, or none if there is no such table."""

    @abstractmethod
    def constraints(self, table: TableName) -> str:
        """Text that includes the table's CHECK constraints."""

    @abstractmethod
    def sql_type(self, arrow: pa.DataType) -> str | None:
        """The type of a new column for these values, if the database has one."""

    @abstractmethod
    def would_change(self, staged: str, value: str, column: StoredColumn, arrow: pa.DataType) -> bool:
        """Whether the column would refuse any `value` of the staged rows, or give it back as another."""

    @abstractmethod
    def may_alter_rows(self, table: TableName) -> bool:
        """Whether the table has a trigger or the like, so that it may hold other rows than it is given."""

    @abstractmethod
    def row_text(self, values: Sequence[str]) -> str:
        """An expression that spells these values, and no others, as one text."""

    @abstractmethod
    def has_open_work(self) -> bool:
        """Whether the connection's owner has a transaction that a commit or a rollback would end."""

    @abstractmethod
    def _load(self, name: str, schema: pa.Schema, delivery: Delivery) -> str:
        """Make the rows a temporary table, whose columns are named as in `schema`. Returns how to select from it."""

    def sql(self, table: TableName) -> str:
        return ".".join(quote(part) for part in table if part)

    def exists(self, table: TableName) -> bool:
        return bool(self.columns(table))

    def date_literal(self, day: date) -> str:
        """Spell a date, a time with no zone or an instant."""
        if isinstance(day, datetime):
            return f"TIMESTAMPTZ '{day}'" if day.tzinfo else f"TIMESTAMP '{day}'"
        return f"DATE '{day.isoformat()}'"

    @contextlib.contextmanager
    def in_zone(self, zone: str) -> Iterator[None]:
        """Enclose a query in which a date stands for midnight in a time zone."""
        if zone == "UTC":
            yield
            return
        [(before,)] = self.rows("SELECT current_setting('TimeZone')")
        self.rows(f"SET TimeZone = {literal(zone)}")
        try:
            yield
        finally:
            # A transaction that has failed takes no statement, and loses the setting anyway.
            with contextlib.suppress(Exception):
                self.rows(f"SET TimeZone = {literal(before)}")

    def as_order(self, value: str, column: StoredColumn | None, arrow: pa.DataType) -> str:
        """Spell a column, or with none a literal, so that it compares as values of this type do, and not as text."""
        if column and column.arrow == pa.string():
            return f"CAST({value} AS {self.sql_type(arrow)})"
        return value

    def oldest_transaction(self, written: Sequence[TableName] | None) -> timedelta | None:
        """Return the age of the oldest open transaction of others, or of those that have written to some tables."""
        return None

    def add_rows(self, table: TableName, rows: Delivery, columns: Mapping[str, StoredColumn]) -> int | None:
        """Add rows to a table without staging them, and return how many. None if they must be staged."""
        return None

    def check_name(self, name: str) -> None:  # noqa: B027
        """Raise if a new column could not have this name."""

    def check_comparable(self, table: TableName, column: StoredColumn, arrow: pa.DataType) -> None:  # noqa: B027
        """Raise if another program's value in the column could mean the same as a new one, and yet not equal it."""

    def referrers(self, table: TableName) -> list[tuple[TableName, bool]]:
        """For each foreign key to a table, its own table and whether it has an ON DELETE action."""
        return []

    def cascades(self, table: TableName) -> list[TableName]:
        """The tables whose rows a foreign key deletes or changes when rows of this one are deleted."""
        return [other for other, has_action in self.referrers(table) if has_action]

    @abstractmethod
    def unique_columns(self, table: TableName) -> list[list[str]]:
        """The columns of each of the table's unique constraints."""

    def has_foreign_key(self, table: TableName) -> bool:
        return "REFERENCES" in self.constraints(table).upper()

    def place(self, table: TableName) -> str:
        """Text that is the same for all sessions, and all names, that reach one table."""
        return self.location().address(self.resolve(table))

    def carrier(self, column: StoredColumn, arrow: pa.DataType) -> pa.DataType:
        """The type in which values of the type `arrow` are sent to the column."""
        return column.arrow or column.nearest

    def needs_trial(self, column: StoredColumn, arrow: pa.DataType) -> bool:
        """Whether only some of the values that are sent in this type read back the same."""
        return column.arrow is None

    def cast(self, value: str, column: StoredColumn) -> str:
        return f"CAST({value} AS {column.declared})"

    def widen(self, table: TableName, column: StoredColumn, wider: StoredColumn) -> None:
        self.rows(f"ALTER TABLE {self.sql(table)} ALTER COLUMN {quote(column.name)} TYPE {wider.declared}")

    def require_grants(self, table: TableName, mode: str | None, has_keys: bool = False) -> None:  # noqa: B027
        """Raise, naming the grant, if the role may not write in this mode or, with no mode, ask about a write."""

    def allow_replication(self, table: TableName, is_ours: bool) -> None:  # noqa: B027
        """See to it that rows can be deleted and updated although the table is replicated."""

    def wait_for_writers(self, table: TableName) -> None:  # noqa: B027
        """Return once no commit to the table is under way, not even one whose client is gone."""

    def run_deferred_triggers(self) -> None:  # noqa: B027
        """Run now what would otherwise change rows at the commit."""

    def refuse_text(self, delivery: Delivery) -> None:  # noqa: B027
        """Raise `UnfitError` for text that the database itself would refuse, whatever its column."""

    def refuse_json(self, delivery: Delivery) -> None:  # noqa: B027
        """Raise `UnfitError` for JSON text that the database cannot hold."""

    def may_refuse(self, column: StoredColumn, arrow: pa.DataType) -> bool:
        """Whether `refusal` needs to see the values that are sent to the column in this type."""
        return False

    def refusal(self, column: StoredColumn, values: pa.ChunkedArray) -> str | None:
        """Why the column would not keep these values, although they are of its type."""
        return None

    def create_schema(self, table: TableName) -> None:
        self.rows(f"CREATE SCHEMA IF NOT EXISTS {self.sql(table._replace(name=''))}")

    def create_index(self, table: TableName, name: str, columns: Sequence[str]) -> None:
        self.rows(f"CREATE INDEX {name} ON {self.sql(table)} ({', '.join(map(quote, columns))})")

    def commit(self) -> None:
        self.rows("COMMIT")

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """Enclose reads, and leave the connection's transaction as it was found."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def writing(self, tables: Sequence[TableName]) -> Iterator[None]:
        """Run one transaction, during which no other port writes to the tables."""
        if self.has_open_work():
            raise ConflictError(
                "The connection has an open transaction, which publishing would end. Commit it or roll it back first."
            )
        with self._transaction(tables), self.staging():
            yield
            # Whoever takes a lost lock must wait for this transaction, and so commits after it.
            confirm_locks()

    @contextlib.contextmanager
    def staging(self) -> Iterator[None]:
        """Drop, when the `with` body ends, what was staged in it."""
        first = len(self._staged)
        try:
            yield
        except BaseException:
            # A failed transaction takes no more statements, but its end drops them too.
            with contextlib.suppress(Exception):
                self._drop_staged(first)
            raise
        self._drop_staged(first)

    def _drop_staged(self, first: int) -> None:
        names, self._staged = self._staged[first:], self._staged[:first]
        for name in names:
            self.rows(f"{self.drop_staged} {name}")

    def stage(self, delivery: Delivery) -> str:
        """Load rows as columns `c0`, `c1` and so on, until `staging` ends. Returns what to put after FROM."""
        name = unique_name()
        self._staged.append(name)
        return self._load(name, pa.schema([(f"c{n}", kind) for n, kind in enumerate(delivery.schema.types)]), delivery)

    def _transaction(self, tables: Sequence[TableName]) -> contextlib.AbstractContextManager[None]:
        return self._committing("BEGIN")

    @contextlib.contextmanager
    def _committing(self, begin: str) -> Iterator[None]:
        try:
            # A signal may come just as it has begun.
            self.rows(begin)
            yield
            self.commit()
        except BaseException:
            # Some failures end the transaction themselves.
            with contextlib.suppress(Exception):
                self.rows("ROLLBACK")
            raise


def grouped(pairs: Sequence[tuple[Any, ...]]) -> list[list[str]]:
    """Return the columns of each index, given each index's name with each of its columns."""
    found: dict[str, list[str]] = {}
    for index, column in pairs:
        found.setdefault(index, []).append(column)
    return list(found.values())
