"""`Database`: a table or a query in DuckDB, SQLite or PostgreSQL."""

import contextlib
import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import KW_ONLY, field
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeFloat, StrictBool

from dataraft_core.adapters.database.connect import is_factory, known_location, offline, opened, session_type
from dataraft_core.adapters.database.erase import delete_rows, erasure_record, matching_rows
from dataraft_core.adapters.database.failures import explained
from dataraft_core.adapters.database.modes import mode_problems, table_capabilities
from dataraft_core.adapters.database.names import (
    IN_MEMORY,
    RUNS_TABLE,
    Location,
    TableName,
    parameters_of,
    tables_of,
    with_cursor,
    with_nulls,
    with_parameters,
)
from dataraft_core.adapters.database.runs import Runs
from dataraft_core.adapters.database.session import Session
from dataraft_core.adapters.database.since import changes_in, cursor_literal, rows_since
from dataraft_core.adapters.database.write import (
    count_orphans,
    make_way,
    needs_connection,
    rows_held,
    try_columns,
    try_table,
    write_table,
)
from dataraft_core.definition.frozen import Definition, Text, definition
from dataraft_core.definition.protocols import Capabilities, Context, Holding, LoggedDelivery
from dataraft_core.definition.sql import literal as text_literal
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.matching import Matcher
from dataraft_core.errors import (
    ConflictError,
    DataRaftError,
    DefinitionError,
    MissingSourceError,
    PublishError,
    SourceError,
    UnfitError,
    refuse,
    require,
)
from dataraft_core.storage.scratch import Scratch

_BRIEFLY = 2.0
"""Seconds to wait for a database that is only looked at, so that one which is down holds up no other port."""


@definition
class Database(Definition):
    """A table or a query in DuckDB, SQLite or PostgreSQL, as a source or a target.

    Args:
        url_or_connection: An address, a connection that stays open, or a factory whose connections are closed after
            each use.
        table: `name` or `schema.name`.
        query: For a source: one SELECT in the database's own dialect. It may use `$business_date`, `$period_start`,
            `$period_end` and, for a product with changes, `$cursor`.
        mode: Whether a delivery replaces the rows, is added to them, or updates them by the contract's key.
        adopt: Lets the product change a table that it did not create.
        timeout: Seconds to wait for a connection, or for another program's lock.

    Raises:
        DefinitionError: The address or an option is invalid.
    """

    url_or_connection: Any = field(repr=False)
    table: Text | None = None
    _: KW_ONLY
    query: Text | None = None
    mode: Literal["replace", "append", "upsert"] = "replace"
    adopt: StrictBool = False
    timeout: NonNegativeFloat = 60.0

    def problems(self) -> Iterator[str]:
        given = self.url_or_connection
        if (self.table is None) == (self.query is None):
            yield "A Database needs either table= or query=."
        if self.query and (self.mode != "replace" or self.adopt):
            yield "mode and adopt are for a port, which needs table= instead of query=."
        try:
            if isinstance(given, str):
                Location.parse(given)
            elif hasattr(given, "get_connection") and getattr(given, "database", None) == ":memory:":
                yield IN_MEMORY
            elif not session_type(given) and not is_factory(given):
                yield (
                    "A Database takes an address such as duckdb:///warehouse.duckdb, a duckdb, sqlite3 or ADBC "
                    f"PostgreSQL connection, or a function that makes one, but not a {type(given).__name__}."
                )
        except DefinitionError as error:
            yield from error.problems
        try:
            if self.table and self._table.name.lower() == RUNS_TABLE:
                yield f"The table {RUNS_TABLE} is DataRaft's record of its writes. Name another."
        except DefinitionError as error:
            yield from error.problems

    takes_slices: ClassVar = True

    @property
    def dated(self) -> bool:
        return bool(parameters_of(self.query or "") - {"partition"})

    @property
    def capabilities(self) -> Capabilities:
        if self.query:
            return Capabilities(read=True, lazy=True)
        return table_capabilities(self.mode)

    def validate(self) -> None:
        if (location := known_location(self.url_or_connection)) and location.dialect == "postgres":
            require("adbc_driver_postgresql", "A PostgreSQL database", "postgres")

    def port_problems(self, context: Context) -> Iterator[str]:
        """What keeps it from being a port of the context's product."""
        if self.query:
            yield "A Database with query= can only be read. A port needs table=."
        yield from mode_problems(self.mode, context)

    def addresses(self, context: Context) -> list[str]:
        """The address of each table that it uses. Those behind a factory are unknown."""
        if not (location := self._location()):
            return []
        return [location.plain_address(table) for table in self._tables(location.dialect)]

    def shared_table(self, other: Any) -> str | None:
        """The name of this port's table, if another `Database` reaches it too. It connects only if names are alike."""
        if not isinstance(other, Database) or self.query:
            return None
        name = self._table.name.casefold()
        if name not in (other.query or other._table.name).casefold():
            return None
        here, there = known_location(self.url_or_connection), known_location(other.url_or_connection)
        if here and there and here != there and not here.dialect == there.dialect == "postgres":
            return None
        with contextlib.suppress(SourceError):
            if set(self._places(name)) & set(other._places(name)):
                return self.table
        return None

    def address(self, context: Context) -> str | None:
        """That of the table, or of a query's first table."""
        if not (location := self._location()):
            return None
        return next(map(location.address, self._tables(location.dialect)), None)

    def describe(self) -> dict[str, Any]:
        given = self.url_or_connection
        unknown = "a factory" if is_factory(given) else "a borrowed connection"
        described: dict[str, Any] = {"database": str(known_location(given) or unknown)}
        if self.query:
            return described | {"query": self.query}
        if self.adopt:
            return described | {"table": self.table, "mode": self.mode, "adopt": True}
        return described | {"table": self.table, "mode": self.mode}

    def read(self, context: Context) -> Delivery:
        with self._session(SourceError, "could not be read") as session, session.reading():
            # What a query gives for one date is a log of that date, which may be long past.
            if not context.changes or self.dated:
                return self._read(session, context)
            return changes_in(session, self._tables(session.dialect), context, functools.partial(self._read, session))

    def _read(self, session: Session, context: Context) -> Delivery:
        scratch = context.scratch or Scratch()
        if self.query:
            query = self._query(session, context)
            with session.in_zone(context.parameters(parameters_of(self.query)).zone):
                return session.read(query, scratch)
        table = session.resolve(self._table)
        if not (stored := session.columns(table)):
            raise MissingSourceError(f"{self._title} does not exist.")
        return session.read(
            f"SELECT * FROM {session.sql(table)}{rows_since(session, stored, context)}", scratch, stored
        )

    def preflight(self, delivery: Delivery, context: Context) -> None:
        """What the kind of database can never hold is refused even while it cannot be reached."""
        if self.query:
            return
        if session := context.transaction:
            try_table(session, session.resolve(self._table), delivery, context, self.mode, self.adopt)
            return
        if self._fits_as_before(delivery, context):
            return
        try:
            with self._brief_session() as session:
                if session.has_open_work():
                    raise ConflictError("The connection has an open transaction.")
                with session.reading():
                    columns = try_table(session, session.resolve(self._table), delivery, context, self.mode, self.adopt)
                if (
                    context.answers is not None
                    and context.contract
                    and not needs_connection(session, delivery, columns)
                ):
                    context.answers[self._question(delivery, context)] = (type(session), columns)
        except UnfitError:
            raise
        except DataRaftError:
            with offline(self.url_or_connection) as unconnected:
                if unconnected:
                    try_columns(unconnected, delivery, {})
            raise

    def _fits_as_before(self, delivery: Delivery, context: Context) -> bool:
        """Try a period's rows on the columns that an earlier period of its range found. False if there was none."""
        if not (known := (context.answers or {}).get(self._question(delivery, context))):
            return False
        kind, columns = known
        try_columns(kind(None, 0), delivery, columns)
        return True

    def _question(self, delivery: Delivery, context: Context) -> tuple[Any, ...]:
        return self.database_key(), self.table, context.product, str(delivery.schema)

    def rows_held(self, delivery: Delivery, context: Context) -> dict[Any, int]:
        """Count the rows that the table has in each partition that a delivery would replace."""
        with contextlib.suppress(MissingSourceError), self._brief_session() as session, session.reading():
            return rows_held(session, session.resolve(self._table), delivery, context)
        return {}

    def write(self, delivery: Any, context: Context) -> dict[str, Any]:
        refuse(self.port_problems(context))
        rows = Delivery.of(delivery, context.scratch)
        transaction = contextlib.nullcontext(context.transaction) if context.transaction else self.transaction([self])
        with transaction as session, explained(PublishError, f"{self._title} could not be written"):
            return write_table(session, session.resolve(self._table), rows, context, self.mode, self.adopt)

    def database_key(self) -> object:
        """Return what is the same for all that are known to reach one database."""
        location = known_location(self.url_or_connection)
        return str(location) if location else id(self.url_or_connection)

    @contextlib.contextmanager
    def transaction(self, ports: Sequence["Database"]) -> Iterator[Session]:
        """Open the transaction in which the tables of some ports in this database are written, and commit it."""
        tables, is_committing = sorted((port._table for port in ports), key=lambda table: table.name), False
        try:
            with self._session(PublishError, "could not be written", True) as session, session.writing(tables):
                yield session
                is_committing = True
        except DataRaftError as error:
            # Only a failure of the commit itself leaves the outcome open.
            vars(error)["wrote_nothing"] = not is_committing
            raise

    def committed(self, context: Context) -> dict[str, Any] | None:
        """The receipt of this run's write, if the table that took it still exists."""
        with self._runs(context) as runs:
            return runs.receipt() if runs else None

    def holding(self, context: Context, runs: Collection[str]) -> Holding:
        """Return which of some runs' writes the table has, and how far their lake had come at the last."""
        with self._runs(context) as record:
            return record.holding(runs) if record else Holding({})

    def make_way(self, delivery: Any, context: Context) -> None:
        """Delete, within the context's transaction, the rows that a write will take away."""
        session = context.transaction
        with explained(PublishError, f"{self._title} could not be written"):
            make_way(session, session.resolve(self._table), Delivery.of(delivery), context, self.mode, self.adopt)

    def orphans(self, columns: Sequence[str], parent: "Database", keys: Sequence[str], context: Context) -> int:
        """Count, within the context's transaction, the rows whose values are no keys of another table."""
        session = context.transaction
        with explained(PublishError, f"{self._title} could not be asked"):
            return count_orphans(session, session.resolve(self._table), columns, session.resolve(parent._table), keys)

    def held_release(self, context: Context) -> str | None:
        """Return the release that the table was last brought to, unless it has had other rows since."""
        with self._runs(context) as runs:
            if not runs:
                return None
            return runs.held_release(TableName(runs.ledger.schema, self._table.name))

    def erase(self, matcher: Matcher, context: Context, apply: bool) -> int:
        """Delete the rows of the erasure that is the context's run, or only count them. Returns how many there are."""
        with (
            contextlib.suppress(MissingSourceError),
            self._session(PublishError, "could not be erased", apply) as session,
            session.writing([self._table]) if apply else session.reading(),
        ):
            table = session.resolve(self._table)
            if not (apply and session.exists(table)):
                return matching_rows(session, table, matcher).num_rows
            count, record = delete_rows(session, table, matcher), erasure_record(session, table, context)
            if not record.receipt():
                record.record(count, is_owner=False)
            return count
        return 0

    def has_erased(self, context: Context) -> bool:
        """Return whether the table has had the erasure that is the context's run, or is gone."""
        with self._runs(context) as runs:
            if not runs:
                return True
            assert isinstance(runs.session, Session)
            return bool(erasure_record(runs.session, runs.session.resolve(self._table), context).receipt())

    def delivery_log(self, context: Context) -> list[LoggedDelivery]:
        """Return the deliveries that the table took as the product's first port."""
        with self._runs(context) as runs:
            return runs.deliveries() if runs else []

    def settle(self, context: Context) -> None:
        """Note that the run is over, so that runs from other workdirs need no longer wait for it."""
        if not context.strict_ports_follow:
            return
        with self._session(PublishError, "could not be written", True) as session, session.writing([self._table]):
            table = session.resolve(self._table)
            if session.exists(table):
                Runs.of(session, table, context).settle()

    def __repr__(self) -> str:
        database, *options = self.describe().items()
        return f"Database({', '.join([repr(database[1]), *(f'{name}={value!r}' for name, value in options)])})"

    @property
    def _table(self) -> TableName:
        return TableName.parse(str(self.table))

    @property
    def _title(self) -> str:
        title = f"The table {self.table}" if self.table else "The query"
        if place := known_location(self.url_or_connection):
            return f"{title} in {place}"
        return title

    @contextlib.contextmanager
    def _session(self, kind: type[DataRaftError], outcome: str, writing: bool = False) -> Iterator[Session]:
        with explained(kind, f"{self._title} {outcome}"), opened(self.url_or_connection, writing, self.timeout) as made:
            yield made

    @contextlib.contextmanager
    def _runs(self, context: Context) -> Iterator[Runs | None]:
        """Yield the record of the table's writes once none is under way, or None if there is no such table."""
        with contextlib.ExitStack() as stack:
            runs = None
            with contextlib.suppress(MissingSourceError):
                if not self.query:
                    if session := context.transaction:
                        stack.enter_context(explained(PublishError, f"{self._title} could not be asked"))
                    else:
                        session = stack.enter_context(self._session(PublishError, "could not be asked"))
                        stack.enter_context(session.reading())
                    table = session.resolve(self._table)
                    session.wait_for_writers(table)
                    if session.exists(table):
                        session.require_grants(table, None)
                        runs = Runs.of(session, table, context)
            yield runs

    def _brief_session(self) -> contextlib.AbstractContextManager[Session]:
        return self.replace(timeout=min(self.timeout, _BRIEFLY))._session(SourceError, "could not be looked at")

    def _tables(self, dialect: str) -> list[TableName]:
        return tables_of(self.query, dialect) if self.query else [self._table]

    def _places(self, name: str) -> list[str]:
        """Where those of its tables that have this name really are."""
        with self._brief_session() as session, session.reading():
            return [session.place(table) for table in self._tables(session.dialect) if table.name.casefold() == name]

    def _location(self) -> Location | None:
        if not session_type(self.url_or_connection):
            return known_location(self.url_or_connection)
        # A broken connection is reported when it is used.
        with contextlib.suppress(SourceError), self._session(SourceError, "") as session, session.reading():
            return session.location()
        return None

    def _query(self, session: Session, context: Context) -> str:
        """As a subquery, so that it can only be one statement that returns rows."""

        def literal(name: str) -> str:
            if name == "partition":
                if not context.partition:
                    raise DefinitionError(
                        "The query uses $partition, so the product needs an Each, and the run a partition."
                    )
                return text_literal(context.partition)
            if not context.business_date:
                raise DefinitionError(f"The query uses ${name}, so the run needs a business_date.")
            return session.date_literal(context.parameters([name])[name])

        query = with_parameters(str(self.query), literal)
        if context.changes:
            query = with_nulls(query, context.changes.cursor_column)
        query = with_cursor(query, functools.partial(cursor_literal, session, context))
        return f"SELECT * FROM (\n{query.strip().rstrip(';')}\n) AS source"
