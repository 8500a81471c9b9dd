"""`Dlt`: a table in any SQL destination of dlt that has transactions."""

import contextlib
import itertools
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, field
from typing import Annotated, Any, ClassVar, Literal

import pyarrow as pa
from pydantic import Field, StrictBool

from dataraft_core.adapters.database.modes import mode_problems, table_capabilities
from dataraft_core.adapters.database.names import TableName
from dataraft_core.adapters.database.runs import Runs
from dataraft_core.adapters.dlt.library import load_dlt
from dataraft_core.adapters.dlt.locations import table_location
from dataraft_core.adapters.dlt.warehouse import connected, destination_of, kind_of, sent_as, transaction_problems
from dataraft_core.adapters.dlt.write import Write
from dataraft_core.definition.address import redact
from dataraft_core.definition.frozen import Definition, definition
from dataraft_core.definition.protocols import Capabilities, Context, Holding, LoggedDelivery
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import (
    BackendError,
    DataRaftError,
    DefinitionError,
    MissingSourceError,
    PublishError,
    SourceError,
    choices,
    refuse,
    wrap,
)

_PLACE = ("host", "port", "database", "project_id", "url")
_Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,62}$")]


@definition
class Dlt(Definition):
    """A table in a warehouse that dlt reaches, such as Snowflake, BigQuery or MariaDB, as a target or a source.

    Args:
        destination: A destination of dlt, or its name. dlt looks up credentials that it is not given.
        dataset: The schema or dataset, in letters, digits and underscores.
        table: The table's name, likewise.
        mode: Whether a delivery replaces the rows, is added to them, or updates them by the contract's key.
        adopt: Lets the product change a table that it did not create.

    Raises:
        DefinitionError: The destination is unknown, or has no transactions.
        DependencyError: The extra `dlt` is not installed.
    """

    destination: Any = field(repr=False)
    _: KW_ONLY
    dataset: _Name
    table: _Name
    mode: Literal["replace", "append", "upsert"] = "replace"
    adopt: StrictBool = False

    def problems(self) -> Iterator[str]:
        errors = load_dlt().common.exceptions
        try:
            destination = destination_of(self.destination)
        except (errors.DltException, AttributeError):
            yield "The destination is one of dlt.destinations, or its name, such as 'snowflake'."
        else:
            yield from transaction_problems(destination)

    takes_slices: ClassVar = True

    @property
    def capabilities(self) -> Capabilities:
        return table_capabilities(self.mode)

    def port_problems(self, context: Context) -> Iterator[str]:
        return mode_problems(self.mode, context)

    def address(self, context: Context) -> str:
        """Name the table. Of a destination only a digest is shown, since its settings hold secrets."""
        destination = destination_of(self.destination)
        given = destination.config_params.get("credentials")
        if isinstance(given, str | os.PathLike):
            parts = [redact(os.fspath(given))]
        else:
            settings = given if isinstance(given, Mapping) else {name: getattr(given, name, None) for name in _PLACE}
            parts = [str(settings.get(name)) for name in _PLACE]
        place = digest_of(destination.destination_name, parts)[:12]
        return f"{kind_of(destination)}://{place}/{self.dataset}.{self.table}"

    def describe(self) -> dict[str, Any]:
        kind = kind_of(destination_of(self.destination))
        return {"destination": kind, "dataset": self.dataset, "table": self.table, "mode": self.mode}

    def read(self, context: Context) -> Delivery:
        with self._opened(SourceError, "could not be read", context) as write:
            warehouse = write.warehouse
            if not warehouse.columns(write.table):
                raise MissingSourceError(f"{self._title} does not exist.")
            stored = warehouse.schema(write.table)
            query = f"SELECT {', '.join(map(warehouse.quote, stored.names))} FROM {warehouse.sql(write.table)}"
            tables = (table.rename_columns(stored.names) for table in warehouse.tables(query))
            first = next(tables, stored.empty_table())
            types = [_read_as(field, first[field.name].type, context, warehouse.dialect) for field in stored]
            schema = pa.schema(zip(stored.names, types, strict=True))
            return Delivery.of((table.cast(schema) for table in itertools.chain([first], tables)), context.scratch)

    def preflight(self, delivery: Delivery, context: Context) -> None:
        for column in delivery.schema:
            sent_as(column)
        with self._opened(SourceError, "could not be looked at", context) as write:
            write.refuse_unfit(delivery)

    def rows_held(self, delivery: Delivery, context: Context) -> dict[Any, int]:
        """Count the rows that the table has in each partition that a delivery would replace."""
        with self._opened(SourceError, "could not be looked at", context) as write:
            return write.rows_held(delivery)

    def locations(self, context: Context) -> dict[str, str]:
        """Return what other tools call the table, by its address."""
        location = table_location(destination_of(self.destination), self.dataset, self.table)
        return {self.address(context): location} if location else {}

    def write(self, delivery: Any, context: Context) -> dict[str, Any]:
        refuse(self.port_problems(context))
        rows = Delivery.of(delivery, context.scratch)
        with self._opened(PublishError, "could not be written", context) as write:
            write.refuse_unfit(rows)
            return write.run(rows)

    def committed(self, context: Context) -> dict[str, Any] | None:
        """Return the receipt of this run's write, if there has been one."""
        with self._runs(context) as runs:
            return runs.receipt() if runs else None

    def holding(self, context: Context, runs: Collection[str]) -> Holding:
        """Return which of some runs' writes the table has, and how far their lake had come at the last."""
        with self._runs(context) as record:
            return record.holding(runs) if record else Holding({})

    def held_release(self, context: Context) -> str | None:
        """Return the release that the table was last brought to, unless it has had other rows since."""
        with self._runs(context) as runs:
            return runs.held_release(TableName(None, self.table)) if runs else None

    def delivery_log(self, context: Context) -> list[LoggedDelivery]:
        """Return the deliveries that the table took as the product's first port."""
        with self._runs(context) as runs:
            return runs.deliveries() if runs else []

    def settle(self, context: Context) -> None:
        """Note that the run is over, and drop what a killed attempt has staged."""
        with self._opened(PublishError, "could not be written", context) as write:
            if write.warehouse.columns(write.table):
                write.drop_staged()
                if context.strict_ports_follow:
                    write.runs().settle()

    @property
    def _title(self) -> str:
        return f"The table {self.dataset}.{self.table} in {self.describe()['destination']}"

    @contextlib.contextmanager
    def _runs(self, context: Context) -> Iterator[Runs | None]:
        with self._opened(PublishError, "could not be asked", context) as write:
            yield write.runs() if write.warehouse.columns(write.table) else None

    @contextlib.contextmanager
    def _opened(self, kind: type[DataRaftError], outcome: str, context: Context) -> Iterator[Write]:
        """Connect. dlt's errors are not repeated, since they quote values and credentials."""
        from dlt.common.configuration.exceptions import ConfigFieldMissingException

        doing, is_connected = f"{self._title} {outcome}", False
        try:
            with connected(self.destination, self.dataset) as warehouse:
                is_connected = True
                mode = "replace" if context.following and context.following.is_reset else self.mode
                yield Write(warehouse, TableName(None, self.table), context, mode, self.adopt)
        except DataRaftError:
            raise
        except ConfigFieldMissingException as error:
            lacking = DefinitionError(f"dlt found no {choices(error.fields)} in its settings or the environment.")
            raise wrap(kind, doing, lacking) from error
        except Exception as error:
            if is_connected:
                raise kind(f"{doing}: it raised {type(error).__name__}. Its text is in __cause__.") from error
            outage = BackendError("the connection failed. Check the credentials, and that the database is up.")
            raise wrap(kind, doing, outage) from error


def _read_as(stored: pa.Field, fetched: pa.DataType, context: Context, dialect: str) -> pa.DataType:
    """Return a column's type. dlt cannot always tell whether a time has a zone, and MySQL has no flags or instants."""
    if dialect == "mysql" and stored.name in context.columns:
        declared = context.columns[stored.name].arrow_type
        is_flag = pa.types.is_integer(stored.type) and pa.types.is_boolean(declared)
        if is_flag or (pa.types.is_timestamp(stored.type) and pa.types.is_timestamp(declared)):
            return declared
    return fetched if pa.types.is_timestamp(fetched) else stored.type
