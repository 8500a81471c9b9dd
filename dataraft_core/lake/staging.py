"""Putting a release's files into the table's folder, where no reader sees them until they are committed."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from deltalake.transaction import AddAction

from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import encoded
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.delivery.partitions import split_partitions
from dataraft_core.errors import LakeError
from dataraft_core.lake import uniqueness
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.table import Table, data_file
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch


@dataclass(frozen=True)
class Staged:
    action: AddAction
    sha256: str
    rows: int
    ranges: uniqueness.Ranges


def stage_delivery(table: Table, delivery: Delivery, context: Context) -> list[Staged]:
    column, scratch = context.partition_by, context.scratch or Scratch()
    parts: Mapping[Any, Delivery]
    if not column or context.partitions is None:
        parts = {None: delivery}
    elif len(context.partitions) == 1:
        parts = {context.partitions[0]: delivery}
    else:
        parts = split_partitions(delivery, column, scratch)
    encodings = in_parallel(lambda part: encoded(part, scratch), parts.values())
    files = [(value, blob) for value, part in zip(parts, encodings, strict=True) for blob in part.files]
    return list(in_parallel(lambda item: _stage(table, context, item[0], *item[1]), enumerate(files)))


def stage_widened(
    release: LakeRelease, partitions: Iterable[Any], schema: pa.Schema, context: Context, first_number: int
) -> dict[str, list[Staged]]:
    """The rows of some partitions again, in wider types, by the run that delivered them.

    Delta could note a wider type and leave the files, but many of its readers could then no longer open the table.
    """
    table, staged = release.table, dict[str, list[Staged]]()
    digests, number = release.digests(), first_number
    for value in partitions:
        names, origin = release.files([value]), release.origin(value)
        assert origin
        # New digests must not vouch for rows that were damaged.
        if damage := release.damage({name: digests[name] for name in names}):
            raise LakeError(damage[0])
        rows = read_parquet((Blob(name, (table.folder, name)) for name in names), schema)
        for blob in encoded(rows, Scratch()).files:
            staged.setdefault(origin.run_id, []).append(_stage(table, context, number, value, blob))
            number += 1
    return staged


def partition_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _stage(table: Table, context: Context, number: int, value: Any, blob: Blob) -> Staged:
    name, content = data_file(context.run_id, number, blob.sha256), read_parquet([blob])
    blob.store(table.folder, name)
    values = {context.partition_by: partition_text(value)} if context.partition_by else {}
    statistics = json.dumps({"numRecords": content.rows})
    action = AddAction(name, blob.size, values, time.time_ns() // 1_000_000, True, statistics)
    return Staged(action, blob.sha256, content.rows, uniqueness.key_ranges(content, uniqueness.spanning_keys(context)))
