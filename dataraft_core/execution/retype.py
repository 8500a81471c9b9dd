"""Fitting a delivery to the types of a table's other partitions, where that changes no value."""

from dataclasses import replace

import pyarrow as pa

from dataraft_core.definition.product import Product
from dataraft_core.definition.types import arrow_type, is_number
from dataraft_core.delivery.convert import ConvertedPiece, convert
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.partitions import only_partitions, partition_values
from dataraft_core.errors import DataRaftError
from dataraft_core.execution.acquire import current_release, partitions_of
from dataraft_core.execution.result import Result
from dataraft_core.gate.findings import Findings


def in_released_types(product: Product, findings: Findings) -> Delivery | None:
    """The rows as they were read, to be checked again with those types declared. None if no type would change."""
    read, typed = findings.read, findings.typed
    declared = {*(product.columns), *read.origin.types}
    inferred = [name for name in typed.schema.names if name not in declared]
    if not (inferred and product.partition_by and product.keeps_releases):
        return None
    released = _released_types(product)

    def should_become(name: str, wanted: pa.DataType) -> bool:
        stays_text = read.origin.notation is not None and wanted == pa.string()
        return typed.schema.field(name).type != wanted and (stays_text or _keeps_values(typed, name, wanted))

    types = {
        name: kind for name, kind in released.items() if name in inferred and should_become(name, arrow_type(kind))
    }
    return replace(read, origin=replace(read.origin, types={**read.origin.types, **types})) if types else None


def as_if_published(result: Result) -> Delivery:
    """The whole table that a partitioned product would hold after a run that wrote nothing."""
    product, new = result.definition, result.checked()
    if not (release := current_release(product)):
        return new
    old, column = Delivery.of(release.delivery()), str(product.partition_column)
    kept = only_partitions(old, column, set(partition_values(old, column)) - set(partitions_of(result) or ()))
    if not kept.rows:
        return new
    # The lake has been asked, so each of the new types is the old one or wider.
    schema = pa.schema({field.name: field.type for field in (*old.schema, *new.schema)})
    pieces = (ConvertedPiece(piece, rows.schema, schema) for rows in (kept, new) for piece in rows.pieces)
    return Delivery(schema, tuple(pieces))


def _released_types(product: Product) -> dict[str, str]:
    try:
        release = current_release(product)
    except (DataRaftError, OSError):
        # The port will say so itself, once the rows are retained for a retry.
        return {}
    return release.provenance.get("columns", {}) if release else {}


def _keeps_values(rows: Delivery, name: str, wanted: pa.DataType) -> bool:
    """An empty column fits any type, and numbers fit another type of number if all are exact."""
    found = rows.schema.field(name).type

    def fits(_: int, table: pa.Table) -> bool:
        if table[name].null_count == table.num_rows:
            return True
        return is_number(found) and is_number(wanted) and convert(table[name], wanted)[1] is None

    return found == wanted or all(rows.map(fits, [name]))
