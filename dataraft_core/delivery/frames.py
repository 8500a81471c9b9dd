"""Between users' tables (pandas, polars, Arrow, streams) and Arrow, losing nothing."""

import inspect
import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from dataraft_core.definition.protocols import Rows
from dataraft_core.delivery.convert import convert
from dataraft_core.delivery.from_pandas import from_pandas
from dataraft_core.delivery.used_columns import used_columns
from dataraft_core.errors import DataRaftError

_PLAIN = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def as_table(data: Any) -> pa.Table | None:
    """An Arrow table, if `data` is a table that is already in memory."""
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        return _plain(from_pandas(data))
    if "polars" in sys.modules and isinstance(data, sys.modules["polars"].DataFrame | sys.modules["polars"].LazyFrame):
        return _plain(data.lazy().collect().to_arrow())
    return _plain(pa.table(data)) if isinstance(data, pa.Table | pa.RecordBatch) else None


def as_stream(data: Any) -> tuple[pa.Schema, Iterator[pa.Table]]:
    """The schema and the tables of an Arrow stream, or of an iterable of tables."""
    if hasattr(type(data), "__arrow_c_stream__"):
        if not isinstance(data, pa.RecordBatchReader):
            data = pa.RecordBatchReader.from_stream(data)
        data = itertools.chain([data.schema.empty_table()], data)
    elif isinstance(data, str | dict) or not isinstance(data, Iterable):
        data = [data]
    tables = map(_one_table, data)
    if (first := next(tables, None)) is None:
        raise DataRaftError("The stream held no batch, so its columns are unknown. Yield an empty table instead.")
    return first.schema, itertools.chain([first], (_like(first.schema, table) for table in tables))


def to_pandas(table: pa.Table) -> Any:
    """Convert to pandas. Integers and booleans get nullable types, so a null never makes them floats or objects."""
    import pandas as pd

    def dtype(arrow: pa.DataType) -> Any:
        if pa.types.is_integer(arrow):
            return pd.api.types.pandas_dtype(str(arrow).replace("uint", "UInt").replace("int", "Int"))
        if pa.types.is_boolean(arrow):
            return pd.BooleanDtype()
        return pd.ArrowDtype(arrow) if pa.types.is_nested(arrow) else None

    # The copy is writable, and writing to it cannot reach the rows that are being checked.
    return table.to_pandas(types_mapper=dtype).copy()


def as_argument(rows: Rows, function: Callable[..., Any], name: str | None = None) -> Any:
    """The rows in the form that a parameter (by default the first) asks for: Arrow, polars, else pandas."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:
        return rows.to_pandas()
    first = next(iter(parameters), "")
    wanted = _spelled(getattr(parameters.get(name or first), "annotation", None))
    if wanted in ("pl.DataFrame", "polars.DataFrame"):
        import polars as pl

        return pl.from_arrow(rows.collect(), rechunk=False)
    if wanted in ("pl.LazyFrame", "polars.LazyFrame"):
        return _lazy_frame(rows)
    if wanted.rpartition(".")[2] == "Table":
        return rows.collect()
    import pandas as pd

    # Dates and decimals become Python objects, which takes far longer than most functions do.
    used = used_columns(function, rows.schema.names, dir(pd.DataFrame)) if name in (None, first) else None
    if not used:
        return rows.to_pandas()
    return to_pandas(rows.collect([column for column in rows.schema.names if column in used]))


def _spelled(annotation: Any) -> str:
    if isinstance(annotation, type):
        package = annotation.__module__.partition(".")[0]
        return f"{package}.{annotation.__name__}" if package in ("polars", "pyarrow") else ""
    return annotation if isinstance(annotation, str) else ""


def _lazy_frame(rows: Rows) -> Any:
    """Return a polars frame that loads only the columns which its query uses."""
    import polars as pl
    from polars.io.plugins import register_io_source

    def frames(columns: list[str] | None, condition: Any, most: int | None, _: int | None) -> Iterator[Any]:
        frame = pl.DataFrame(pl.from_arrow(rows.collect(columns or None), rechunk=False))
        if most is not None:
            frame = frame.head(most)
        yield frame if condition is None else frame.filter(condition)

    return register_io_source(frames, schema=pl.DataFrame(pl.from_arrow(rows.schema.empty_table())).schema)


def _one_table(data: Any) -> pa.Table:
    if (table := as_table(data)) is None:
        raise DataRaftError(f"Expected a pandas, Arrow or polars table, but got a {type(data).__name__}.")
    return table


def _like(schema: pa.Schema, table: pa.Table) -> pa.Table:
    if table.schema == schema:
        return table
    if sorted(table.column_names) == sorted(schema.names):
        converted = [convert(table[field.name], field.type) for field in schema]
        if all(invalid is None for _, invalid in converted):
            return pa.table([values for values, _ in converted], schema=schema)
    raise DataRaftError("A later batch has other columns or types than the first. Give all batches one schema.")


def _plain(table: pa.Table) -> pa.Table:
    """Drop metadata and nullability claims, and replace view types, which few kernels support."""
    columns = [column.cast(_PLAIN[column.type]) if column.type in _PLAIN else column for column in table.columns]
    return pa.table(columns, names=table.column_names)
