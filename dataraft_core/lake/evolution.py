"""What may change from one release to the next."""

from collections.abc import Mapping

import pyarrow as pa

from dataraft_core.definition.protocols import Context
from dataraft_core.definition.types import arrow_type, type_name, widens
from dataraft_core.errors import DefinitionError, UnfitForLakeError, choices


def refuse_other_partitioning(used: str | None, context: Context) -> None:
    if used != context.partition_by:
        was = f"partitioned by {used}" if used else "not partitioned"
        raise UnfitForLakeError(
            f"{context.product} is {was} in the lake, and that cannot change. Publish under a new id."
        )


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
        raise UnfitForLakeError(
            f"The delivery does not fit the partitions that {context.product} keeps: {choices(problems)}. "
            "Declare the earlier types or wider ones and make new columns optional, or publish under a new id."
        )
    return {**kept, **columns}


def schema_of(columns: Mapping[str, str]) -> pa.Schema:
    return pa.schema([(name, arrow_type(kind)) for name, kind in columns.items()])
