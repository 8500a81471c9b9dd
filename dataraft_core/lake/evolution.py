"""What may change from one release to the next."""

from collections.abc import Mapping

import pyarrow as pa

from dataraft_core.changes.merge import Merge
from dataraft_core.definition.period import partitioning
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.definition.types import arrow_type, type_name, widens
from dataraft_core.errors import DefinitionError, UnfitForLakeError, choices
from dataraft_core.lake.partitions import Layout


def delta_columns(schema: pa.Schema, context: Context) -> list[str]:
    """Return the columns by which Delta partitions the table."""
    layout = Layout.of(schema, context)
    return layout.delta_columns if layout else []


def refuse_other_partitioning(previous: ReleaseRecord, schema: pa.Schema, context: Context) -> None:
    """Raise unless a delivery is cut into partitions as the previous release was."""
    column, stored, period = previous.partition_column, previous.partition_by, context.period
    unit = partitioning(stored)[1]
    was = f"partitioned by {column}" if column else "not partitioned"
    beside: tuple[str, ...] = ()
    is_same = (column, unit) == (context.partition_by, period.kind if period else "day")
    if isinstance(stored, Mapping):
        was = f"partitioned by each {unit} of {column}"
        beside = (previous.each_column,) if previous.each_column else ()
        was += "".join(f" and each {name}" for name in beside)
    is_same = is_same and beside == context.partition_columns[1:]
    if is_same and column:
        # Days of dates and days of timestamps are kept in different ways, and days of instants begin by their zone.
        old, new = arrow_type(previous.columns[column]), schema.field(column).type
        if pa.types.is_timestamp(old) or pa.types.is_timestamp(new):
            was += f", of type {type_name(old)}"
            is_same = old == new
        if is_same and period and isinstance(stored, Mapping) and period.unit != "hour" and getattr(old, "tz", None):
            was += f", in {stored['timezone']}"
            is_same = stored["timezone"] == period.timezone
    if not is_same:
        raise other_partitioning(context.product, was)


def other_partitioning(product: str, was: str) -> UnfitForLakeError:
    return UnfitForLakeError(f"{product} is {was} in the lake, and that cannot change. Publish under a new id.")


def table_columns(schema: pa.Schema, context: Context, kept: Mapping[str, str]) -> dict[str, str]:
    """The table's types after this delivery. `kept` holds those of the partitions that stay, if any do."""
    columns = {field.name: type_name(field.type) for field in schema}
    for name, kind in columns.items():
        try:
            arrow_type(kind)
        except DefinitionError:
            raise UnfitForLakeError(f"A lake cannot hold {name}, of type {kind}. Convert it in a transform.") from None
    if not kept:
        return columns
    folded = {name.casefold() for name in kept}
    problems = []
    for name, kind in columns.items():
        if name in kept:
            if kind != kept[name] and not widens(arrow_type(kept[name]), arrow_type(kind)):
                problems.append(f"{name} is {kind} but was {kept[name]}")
        elif name.casefold() in folded:
            problems.append(f"{name} differs from an earlier column only by letter case")
        elif name in context.columns and context.columns[name].required:
            problems.append(f"the new column {name} is required")
    if problems:
        parts = "rows" if context.changes else "partitions"
        raise UnfitForLakeError(
            f"The delivery does not fit the {parts} that {context.product} keeps: {choices(problems)}. "
            "Declare the earlier types or wider ones and make new columns optional, or publish under a new id."
        )
    return {**kept, **columns}


def merged_columns(merge: Merge, context: Context) -> dict[str, str]:
    """The table's types after a merge."""
    kept = merge.stored.release.record.columns if merge.stored.release and merge.keeps_rows else {}
    kept = {name: kind for name, kind in kept.items() if name not in merge.stored.dropped}
    return table_columns(merge.rows.schema, context, kept)


def schema_of(columns: Mapping[str, str]) -> pa.Schema:
    return pa.schema([(name, arrow_type(kind)) for name, kind in columns.items()])
