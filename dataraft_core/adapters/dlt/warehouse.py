"""One dataset of a dlt destination. dlt makes its tables and loads rows; every other statement is our own."""

import contextlib
import copy
import functools
import itertools
import logging
import re
import tempfile
import uuid
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from dataraft_core.adapters.database.names import TableName
from dataraft_core.adapters.dlt.library import load_dlt
from dataraft_core.definition.types import SCALARS, storable, type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import UnfitError

_FETCHED_ROWS = 100_000
_TRANSACTIONAL = ("bigquery", "duckdb", "motherduck", "mssql", "postgres", "redshift", "snowflake", "sqlalchemy")
"""dlt's own flag will not do: it says that Databricks has transactions, and then begins none."""
_DIALECTS = ("mysql", "mariadb", "postgresql", "mssql")
"""Of SQLAlchemy's many, those that are known to have transactions."""


def destination_of(given: Any) -> Any:
    """Return a copy of a destination, or the one of that name, which leaves names as they are."""
    destination = copy.copy(load_dlt().common.destination.Destination.from_reference(given))
    destination.caps_params = {**destination.caps_params, "naming_convention": "direct"}
    destination.config_params = {**destination.config_params, "enable_dataset_name_normalization": False}
    return destination


def kind_of(destination: Any) -> str:
    return destination.destination_type.rpartition(".")[2]


def transaction_problems(destination: Any) -> Iterator[str]:
    """Yield why a failed write could leave half a table there."""
    if (kind := kind_of(destination)) not in _TRANSACTIONAL:
        yield (
            f"dlt's destination {kind} cannot replace rows in one transaction, so a failed write could leave half a "
            f"table. These can: {', '.join(_TRANSACTIONAL)}. Let it read the lake instead."
        )


@contextlib.contextmanager
def connected(given: Any, dataset: str) -> Iterator["Warehouse"]:
    """Connect through a pipeline of its own, so that dlt keeps no state and no half-loaded package."""
    dlt = load_dlt()
    with tempfile.TemporaryDirectory(prefix="dataraft-dlt-") as folder:
        pipeline = dlt.pipeline("dataraft", folder, destination=destination_of(given), dataset_name=dataset)
        pipeline.config.restore_from_destination = False
        # dlt would take Ctrl-C as a wish to end its own load early, and the run would go on.
        pipeline.runtime_config.intercept_signals = False
        try:
            with pipeline.destination_client() as client:
                yield Warehouse(pipeline, client)
        finally:
            if pipeline.is_active:
                pipeline.deactivate()


class _RollBackError(Exception):
    """Makes dlt roll back."""


@dataclass
class Warehouse:
    pipeline: Any
    client: Any
    _may_be_in_transaction: bool = False

    parameter: ClassVar[str] = "$"

    @functools.cached_property
    def dialect(self) -> str:
        """The destination's kind or, behind SQLAlchemy, the database's."""
        kind = kind_of(self.pipeline.destination)
        if kind == "sqlalchemy":
            kind = self.client.sql_client.dialect_name
            if kind not in _DIALECTS:
                raise UnfitError(f"Of SQLAlchemy's databases, a Dlt port takes {', '.join(_DIALECTS)}, but not {kind}.")
        return "mysql" if kind == "mariadb" else kind

    def rows(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]:
        """Run a statement whose answer is small. Its parameters are `$1`, `$2` and so on, in that order."""
        if parameters:
            statement = re.sub(r"\$\d+", "%s", statement.replace("%", "%%"))
        return [tuple(row) for row in self.client.sql_client.execute_sql(statement, *parameters) or ()]

    def tables(self, query: str) -> Iterator[pa.Table]:
        """Fetch a query's rows in batches. Their types are the driver's, and may differ from batch to batch."""
        if self.dialect in ("postgres", "redshift"):
            # Importing pyspark.pandas, as pandera does, makes pyarrow drop the offsets of times.
            self.rows("SET TIME ZONE 'UTC'")
        with self.client.sql_client.execute_query(query) as cursor, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Arrow output on a DB-API result")
            yield from cursor.iter_arrow(_FETCHED_ROWS)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Run one transaction. It is also rolled back on Ctrl-C or Dagster's Terminate, for which dlt does nothing."""
        client, failure = self.client.sql_client, None
        self._may_be_in_transaction = True
        try:
            with contextlib.suppress(_RollBackError), client.begin_transaction():
                try:
                    yield
                except BaseException as error:
                    failure = error
                    raise _RollBackError from error
        except BaseException:
            # The beginning, the commit or the rollback itself was cut short.
            with contextlib.suppress(Exception):
                client.rollback_transaction()
            if failure is None:
                raise
        else:
            self._may_be_in_transaction = False
        if failure:
            raise failure

    @property
    def locks_whole_tables(self) -> bool:
        """Whether a transaction that updates one row keeps all others from changing that table."""
        return self.dialect in ("bigquery", "snowflake", "redshift")

    def sql(self, table: TableName) -> str:
        return self.client.sql_client.make_qualified_table_name(table.name)

    def quote(self, column: str) -> str:
        return self.client.sql_client.escape_column_name(column)

    def keeps_name(self, name: str) -> bool:
        stored = self.client.schema.naming.normalize_path(name)
        return self.client.sql_client.escape_column_name(stored, quote=False) == name

    def has_transactions(self, table: TableName) -> bool:
        """Return whether a change to the table can be rolled back, which in MySQL depends on its engine."""
        if self.dialect != "mysql":
            return True
        query = "SELECT engine FROM information_schema.tables WHERE table_schema = $1 AND table_name = $2"
        return self.rows(query, self.pipeline.dataset_name, table.name) == [("InnoDB",)]

    def columns(self, table: TableName) -> dict[str, Any]:
        """Return dlt's description of each of the table's columns, or none if there is no such table."""
        [(_, columns)] = self.client.get_storage_tables([table.name])
        return dict(columns)

    def schema(self, table: TableName) -> pa.Schema:
        """Return the table's columns, in the types that dlt takes them for."""
        from dlt.common.libs.pyarrow import columns_to_arrow

        return columns_to_arrow(self.columns(table), self.client.capabilities, "UTC")

    def exact(self, value: str, arrow: pa.DataType) -> str:
        """Spell a value so that it equals only the very same one, whatever the database's collation."""
        if storable(arrow) != pa.string():
            return value
        if self.dialect == "mysql":
            return f"CAST({value} AS BINARY)"
        if self._confuses_texts:
            raise UnfitError("The database takes 'a' for 'A' or 'a ', so it cannot replace rows by a column of text.")
        return value

    def load(self, tables: Mapping[TableName, Delivery]) -> None:
        """Add rows to some tables, which dlt creates, or gives the columns that they lack."""
        resources = [self._resource(table, rows) for table, rows in tables.items()]
        with _unlogged():
            self.pipeline.run(resources)

    def drop(self, *tables: TableName) -> None:
        """Drop some tables, unless a transaction may be open: Snowflake and MySQL would commit that first."""
        if self._may_be_in_transaction:
            return
        for table in tables:
            self.rows(f"DROP TABLE IF EXISTS {self.sql(table)}")

    @functools.cached_property
    def _confuses_texts(self) -> bool:
        return self.rows("SELECT CASE WHEN 'a' = 'A' OR 'a' = 'a ' THEN 1 ELSE 0 END") == [(1,)]

    def _resource(self, table: TableName, rows: Delivery) -> Any:
        from dlt.common.libs.pyarrow import py_arrow_to_table_schema_columns

        dlt, schema = load_dlt(), pa.schema([(field.name, sent_as(field)) for field in rows.schema])
        columns = py_arrow_to_table_schema_columns(schema)
        # dlt makes no table for a schema that it has seen before, even if the table has been dropped since.
        columns[schema.names[0]]["x-load"] = uuid.uuid4().hex
        for field in schema:
            if pa.types.is_timestamp(field.type):
                columns[field.name]["timezone"] = field.type.tz is not None
        batches = itertools.chain([schema.empty_table()], (batch.cast(schema) for batch in rows.tables()))
        # Parquet is the quickest form, but dlt's way to PostgreSQL fails on such a file with no rows.
        as_parquet = rows.rows and "parquet" in self.client.capabilities.supported_loader_file_formats
        options = {"columns": columns, "file_format": "parquet" if as_parquet else "preferred"}
        return dlt.resource(batches, name=table.name, write_disposition="append", **options)


def sent_as(field: pa.Field) -> pa.DataType:
    """Return the type in which a column is loaded. Numbers are wide, so that a later contract may widen them."""
    arrow = storable(field.type)
    if pa.types.is_signed_integer(arrow):
        return pa.int64()
    if pa.types.is_floating(arrow):
        return pa.float64()
    if pa.types.is_decimal(arrow) or arrow in SCALARS.values():
        return arrow
    raise UnfitError(
        f"A Dlt port cannot hold {field.name}, of type {type_name(field.type)}. Convert it in the port's view."
    )


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """Keep dlt from logging a driver's errors, which quote cell values. The one that it raises has them all."""

    def never(_: logging.LogRecord) -> bool:
        return False

    logging.getLogger("dlt").addFilter(never)
    try:
        yield
    finally:
        logging.getLogger("dlt").removeFilter(never)
