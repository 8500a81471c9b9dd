"""Keys stay unique across partitions. Each file's key range is in the log, so only files that can clash are read."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.protocols import Context
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.delivery.sql import fetch
from dataraft_core.errors import KeyClashError, choices
from dataraft_core.gate.part import without_nan
from dataraft_core.lake.table import Table
from dataraft_core.storage.blob import Blob

Ranges = Mapping[str, tuple[Any, Any, int]]
"""The least value, the greatest value and the null count of some columns."""

_LONGEST_BOUND = 128


def spanning_keys(context: Context) -> list[tuple[str, ...]]:
    """The unique column sets that two partitions could share."""
    if not context.partition_by or not context.contract:
        return []
    return [key for key in context.contract.unique.values() if context.partition_by not in key]


def key_ranges(delivery: Delivery, keys: Iterable[Sequence[str]]) -> Ranges:
    names = [
        name
        for name in dict.fromkeys(name for key in keys for name in key)
        if _has_range(delivery.schema.field(name).type)
    ]

    def of_part(_: int, table: pa.Table) -> list[tuple[Any, Any, int]]:
        return [(*pc.min_max(column).as_py().values(), column.null_count) for column in table.columns]

    found = {}
    for name, parts in zip(names, zip(*delivery.map(of_part, names), strict=True) if names else (), strict=False):
        lows, highs, nulls = zip(*parts, strict=True)
        if bounds := [bound for bound in lows + highs if bound is not None]:
            found[name] = (min(bounds), max(bounds), sum(nulls))
    return found


def delta_statistics(rows: int, ranges: Ranges) -> dict[str, Any]:
    short = {
        name: found for name, found in ranges.items() if len(str(found[0])) + len(str(found[1])) <= 2 * _LONGEST_BOUND
    }
    return {
        "numRecords": rows,
        "minValues": {name: _statistic(low, timedelta()) for name, (low, _, _) in short.items()},
        "maxValues": {name: _statistic(high, timedelta(microseconds=999)) for name, (_, high, _) in short.items()},
        "nullCount": {name: nulls for name, (_, _, nulls) in short.items()},
    }


def refuse_clashes(
    table: Table, kept: pa.Table, delivery: Delivery, key: Sequence[str], ranges: Sequence[Ranges]
) -> None:
    """`kept` lists the files that stay, and `ranges` are those of the delivery's files."""
    for name in key:
        bounds = [bound for found in ranges if name in found for bound in found[name][:2]]
        if bounds and f"min.{name}" in kept.column_names:
            low, high = (kept[f"{side}.{name}"].cast(delivery.schema.field(name).type) for side in ("min", "max"))
            apart = pc.or_(pc.less(high, min(bounds)), pc.greater(low, max(bounds)))
            kept = kept.filter(pc.invert(apart.fill_null(False)))
    if not kept.num_rows:
        return
    new = delivery.select(key)
    old = read_parquet((Blob(name, (table.folder, name)) for name in kept["path"].to_pylist()), new.schema)
    columns = ", ".join(map(quote, key))
    shared = fetch(f"SELECT {columns} FROM old SEMI JOIN new USING ({columns})", {"old": old, "new": new})
    if (shared := without_nan(shared).drop_null()).num_rows:
        raise KeyClashError(f"other partitions already hold {shared.num_rows:,} of these ({choices(key)})", shared)


def _has_range(arrow: pa.DataType) -> bool:
    return pa.types.is_integer(arrow) or pa.types.is_temporal(arrow) or arrow == pa.string()


def _statistic(value: Any, rounding: timedelta) -> Any:
    """Delta keeps the bounds of timestamps in milliseconds."""
    if isinstance(value, datetime):
        value = min(value, datetime.max.replace(tzinfo=value.tzinfo) - rounding) + rounding
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return value.isoformat() if isinstance(value, date) else value
