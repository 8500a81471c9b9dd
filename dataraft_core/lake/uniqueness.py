"""Keys stay unique across partitions. A file is read only if its range and its hashes both meet the delivery's.

The ranges are cell values, so they are not in the log, which is kept for good. They are in a cache that holds only
files of the current table. A file's name says what it holds, so an entry can be absent but never out of date.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.changes.holders import files_to_search, shared_values
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.errors import KeyClashError, choices
from dataraft_core.lake.table import Table

Ranges = dict[str, list[Any] | None]
"""The least and the greatest value of some columns of a file, with times as integers. None if they are unknown."""

_LONGEST_BOUND = 128


def spanning_keys(context: Context) -> list[tuple[str, ...]]:
    """The unique column sets that two partitions could share."""
    if not context.partition_by or not context.contract:
        return []
    return [key for key in context.contract.unique.values() if not set(context.partition_columns) <= set(key)]


def key_ranges(delivery: Delivery, keys: Iterable[Sequence[str]]) -> Ranges:
    ranges: Ranges = dict.fromkeys(name for key in keys for name in key)
    for name in ranges:
        if _has_range(delivery.schema.field(name).type):
            bounds = [bound for found in delivery.map(_bounds, [name]) for bound in found]
            if bounds and max(len(str(bound)) for bound in bounds) <= _LONGEST_BOUND:
                ranges[name] = [min(bounds), max(bounds)]
    return ranges


def refuse_clashes(
    table: Table, kept: Sequence[str], delivery: Delivery, keys: Sequence[Sequence[str]], new: Collection[Ranges]
) -> None:
    """Raise if the files that stay hold a key of the delivery, whose files have the ranges `new`."""
    for key in keys:
        suspects = kept
        for name in key:
            span = _union([ranges[name] for ranges in new])
            try:
                suspects = _overlapping(suspects, table.key_ranges, name, span)
            except KeyError:
                _learn_ranges(table, kept, delivery, keys)
                suspects = _overlapping(suspects, table.key_ranges, name, span)
        if suspects:
            _refuse_shared(table, suspects, delivery.select(key))


def _overlapping(files: Sequence[str], known: Mapping[str, Ranges], name: str, span: list[Any] | None) -> Sequence[str]:
    """Return the files whose range of a column may meet a span. Raises KeyError if a range is not known."""
    if not span:
        return files
    least, greatest = span
    return [file for file in files if not (own := known[file][name]) or (least <= own[1] and own[0] <= greatest)]


def _learn_ranges(table: Table, files: Sequence[str], delivery: Delivery, keys: Sequence[Sequence[str]]) -> None:
    """Read the ranges that the cache lacks."""
    columns = {name for key in keys for name in key}
    schema = delivery.select(list(columns)).schema
    unknown = [file for file in files if not columns.issubset(table.key_ranges.get(file, ()))]
    found = in_parallel(lambda file: key_ranges(read_parquet([table.blob(file)], schema), keys), unknown)
    table.key_ranges.update(zip(unknown, found, strict=True))


def _refuse_shared(table: Table, files: Sequence[str], new: Delivery) -> None:
    def read(file: str) -> Delivery:
        return read_parquet([table.blob(file)], new.schema)

    shared = shared_values(list(map(read, files_to_search(files, read, new, table.key_hashes()))), new)
    if shared.num_rows:
        message = f"other partitions already hold {shared.num_rows:,} of these ({choices(new.schema.names)})"
        raise KeyClashError(message, shared)


def _has_range(arrow: pa.DataType) -> bool:
    return pa.types.is_integer(arrow) or pa.types.is_temporal(arrow) or arrow == pa.string()


def _bounds(_: int, batch: pa.Table) -> list[Any]:
    values = batch.column(0)
    if pa.types.is_temporal(values.type):
        values = values.cast(f"int{values.type.bit_width}")
    return [bound for bound in pc.min_max(values).as_py().values() if bound is not None]


def _union(ranges: Sequence[list[Any] | None]) -> list[Any] | None:
    if not ranges or None in ranges:
        return None
    bounds = [bound for found in ranges for bound in found or ()]
    return [min(bounds), max(bounds)]
