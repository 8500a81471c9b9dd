"""What the adapter needs of a connection. Each kind of database fills in the parts that SQL does not settle."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from dataraft_core.adapters.database.names import Location, TableName, unique_name
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import ConflictError
from dataraft_core.storage.scratch import Scratch


class StoredColumn(NamedTuple):
    name: str
    declared: str
    """The type, in the database's words."""
    arrow: pa.DataType | None
    """The Arrow type whose values it keeps exactly, if there is one."""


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

    @abstractmethod
    def rows(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Run a statement whose answer, if it has one, is small."""

    @abstractmethod
    def read(self, query: str, scratch: Scratch, stored: Sequence[StoredColumn] = ()) -> Delivery:
        """A query's rows, fetched in batches. `stored` describes its columns if they are those of a table."""

    @abstractmethod
    def location(self) -> Location: ...

    @abstractmethod
    def resolve(self, table: TableName) -> TableName:
        """The table with its schema, as the catalog spells it."""

    @abstractmethod
    def columns(self, table: TableName) -> list[StoredColumn]:
        """Empty if there is no such table."""

    @abstractmethod
    def constraints(self, table: TableName) -> str:
        """Text that includes the table's CHECK constraints."""

    @abstractmethod
    def sql_type(self, arrow: pa.DataType) -> str | None:
        """The type of a new column for these values, if the database has one."""

    @abstractmethod
    def has_open_work(self) -> bool:
        """Whether the connection's owner has a transaction that a commit or a rollback would end."""

    @abstractmethod
    def _transaction(self, table: TableName) -> contextlib.AbstractContextManager[None]: ...

    @abstractmethod
    def _load(self, name: str, schema: pa.Schema, delivery: Delivery) -> str:
        """Make the rows a temporary table, whose columns are named as in `schema`. Returns how to select from it."""

    def sql(self, table: TableName) -> str:
        return ".".join(quote(part) for part in table if part)

    def date_literal(self, day: date) -> str:
        return f"DATE '{day.isoformat()}'"

    def check_name(self, name: str) -> None:  # noqa: B027
        """Raise if a new column could not have this name."""

    def check_comparable(self, table: TableName, column: StoredColumn) -> None:  # noqa: B027
        """Raise if another program's value in the column could mean the same as a new one, and yet not equal it."""

    def cascades(self, table: TableName) -> list[TableName]:
        """The tables whose rows a foreign key deletes or changes when rows of this one are deleted."""
        return []

    def may_refuse(self, column: StoredColumn) -> bool:
        """Whether `refusal` needs to see the column's values."""
        return False

    def refusal(self, column: StoredColumn, values: pa.ChunkedArray) -> str | None:
        """Why the column would not keep these values, although they are of its type."""
        return None

    def create_schema(self, table: TableName) -> None:
        self.rows(f"CREATE SCHEMA IF NOT EXISTS {self.sql(table._replace(name=''))}")

    def create_index(self, table: TableName, name: str, columns: Sequence[str]) -> None:
        self.rows(f"CREATE INDEX {name} ON {self.sql(table)} ({', '.join(map(quote, columns))})")

    def reading(self) -> contextlib.AbstractContextManager[None]:
        """Leaves the connection's transaction as it was found."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def writing(self, table: TableName) -> Iterator[None]:
        """One transaction, during which no other port writes to the table."""
        if self.has_open_work():
            raise ConflictError(
                "The connection has an open transaction, which publishing would end. Commit it or roll it back first."
            )
        with self._transaction(table):
            yield
            for name in self._staged:
                self.rows(f"{self.drop_staged} {name}")

    def stage(self, delivery: Delivery) -> str:
        """What to put after FROM for these rows, in columns `c0`, `c1` and so on. It ends with the transaction."""
        self._staged.append(name := unique_name())
        return self._load(name, pa.schema([(f"c{n}", kind) for n, kind in enumerate(delivery.schema.types)]), delivery)

    @contextlib.contextmanager
    def _committing(self, begin: str) -> Iterator[None]:
        self.rows(begin)
        try:
            yield
            self.rows("COMMIT")
        except BaseException:
            # Some failures end the transaction themselves.
            with contextlib.suppress(Exception):
                self.rows("ROLLBACK")
            raise
