"""What `partition_by` takes, and the mistakes in how a product divides its table or reads those of others."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from dataraft_core.definition import sql
from dataraft_core.definition.contract import Contract
from dataraft_core.definition.each import Each
from dataraft_core.definition.input import Input
from dataraft_core.definition.period import Period, period_of
from dataraft_core.definition.reach import reaches_too_far
from dataraft_core.errors import DefinitionError, choices


def as_partitioning(value: Any) -> Any:
    """Return None, a column's name, a period, an `Each`, or a period and an `Each` in that order."""
    if not isinstance(value, list | tuple):
        if value is None or isinstance(value, Period | Each) or (isinstance(value, str) and value.strip()):
            return value
        raise DefinitionError("It takes a period such as Daily('day'), Each('sender'), a list of both, or a column.")
    if len(value) == 1:
        return as_partitioning(value[0])
    periods = [part for part in value if isinstance(part, Period)]
    values = [part for part in value if isinstance(part, Each)]
    if not (len(value) == 2 and periods and values):
        raise DefinitionError("A list has one period and one Each, as in [Daily('day'), Each('sender')].")
    if periods[0].column.casefold() == values[0].column.casefold():
        raise DefinitionError("The period and Each need a column each.")
    return periods[0], values[0]


def can_partition(arrow: pa.DataType) -> bool:
    return pa.types.is_integer(arrow) or arrow in (pa.string(), pa.date32(), pa.bool_())


def column_problems(contract: Contract, first: str, period: Period | None, each: Each | None) -> Iterator[str]:
    """Yield a problem for each column that cannot divide the table."""
    for name in dict.fromkeys([first, *([each.column] if each else [])]):
        column = contract.columns.get(name)
        if column is None:
            if not contract.allow_extra:
                yield f"partition_by names the column {name!r}, but the columns are: {choices(contract.columns)}."
        elif each and name == each.column:
            if column.arrow_type != pa.string():
                yield f"Each needs a string column, but {name} is {column.type}."
        elif period:
            if not period.fits(column.arrow_type):
                yield f"{type(period).__name__} needs a {period.column_types} column, but {name} is {column.type}."
        elif not can_partition(column.arrow_type):
            yield f"partition_by needs a string, integer, bool or date column, not {column.type}."


def reading_problems(
    name: str, reading: Input, period: Period | None, transform: Sequence[Any], is_only_input: bool
) -> Iterator[str]:
    """Yield each mistake in how a product, which has this period and transform, reads another."""
    upstream = reading.product
    if reading.lookback and not (period and upstream.period):
        yield f"has lookback, which needs both this product and {upstream.id} to have periods."
    if reading.as_of and (upstream.partition_by or not period):
        yield f"has as_of, which needs this product to have periods, and {upstream.id} to have no partitions."
    if reading.partial and not (upstream.each or (period and upstream.period)):
        yield f"is partial, which needs {upstream.id} to have an Each, or both products to have periods."
    if not (period and upstream.period) or upstream.period.rank() > period.rank():
        return
    for number, step in enumerate(transform):
        if isinstance(step, str) and sql.query(step).dated:
            # A later step gets the rows of the one before as `input`.
            tables = {name, "input"} if is_only_input or number else {name}
            if any(reaches_too_far(step, table, upstream.period.column, period, reading.lookback) for table in tables):
                given = f"its own {period.unit}"
                if reading.lookback:
                    given += f" and the {reading.lookback} before"
                yield (
                    f"gives a run only {given}, but the transform asks for earlier rows of {upstream.id}. "
                    f"Say how many {period.unit}s back it needs, with Input({upstream.id}, lookback=...)."
                )


def partitioning_data(partition_by: Any) -> Any:
    """Return `partition_by` as a project file or a contract's document has it. The SLAs of values are left out."""
    if isinstance(partition_by, tuple):
        return list(map(partitioning_data, partition_by))
    if isinstance(partition_by, Period):
        described = partition_by.describe().items()
        return {name: value for name, value in described if value and name != "minute" and value != "UTC"}
    if isinstance(partition_by, Each):
        options = partition_by.describe()
        return {"each": options.pop("column"), **options}
    return partition_by


def partitioning_of(data: Any) -> Any:
    """Read what `partitioning_data` gave."""
    if isinstance(data, list):
        return list(map(partitioning_of, data))
    if not isinstance(data, Mapping):
        return data
    options = dict(data)
    return Each(options.pop("each"), **options) if "each" in options else period_of(options)
