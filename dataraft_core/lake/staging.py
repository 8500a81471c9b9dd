"""Putting a release's files into the table's folder, where no reader sees them until they are committed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import encoded
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.delivery.partitions import split_partitions
from dataraft_core.errors import LakeError
from dataraft_core.lake import uniqueness
from dataraft_core.lake.file_names import data_file
from dataraft_core.lake.partitions import Layout
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.snapshot import DataFile
from dataraft_core.lake.table import Table, milliseconds
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch


@dataclass(frozen=True)
class Staged:
    name: str
    entry: DataFile
    sha256: str
    ranges: uniqueness.Ranges


def stage_delivery(table: Table, delivery: Delivery, context: Context) -> list[Staged]:
    scratch = context.scratch or Scratch()
    partitions: Mapping[Any, Delivery] = {None: delivery}
    if context.partition_by and context.partitions is not None:
        partitions = split_partitions(delivery, context)
    encodings = in_parallel(lambda rows: encoded(rows, scratch), partitions.values())
    files = [(value, blob) for value, rows in zip(partitions, encodings, strict=True) for blob in rows.files]

    def stage(number: int) -> Staged:
        value, blob = files[number]
        return _stage(table, context, number, value, blob)

    return list(in_parallel(stage, range(len(files))))


def stage_widened(
    release: LakeRelease, partitions: Iterable[Any], schema: pa.Schema, context: Context, first_number: int
) -> list[tuple[Staged, str]]:
    """Stage some partitions again, in wider types. Returns each file with the run that delivered its rows.

    Delta could note a wider type and leave the files, but many of its readers could then no longer open the table.
    """
    staged: list[tuple[Staged, str]] = []
    table, digests = release.table, release.digests()
    for value in partitions:
        names, origin = release.files([value]), release.origins([value])[0]
        # New digests must not vouch for rows that were damaged.
        if damage := release.damage({name: digests[name] for name in names}):
            raise LakeError(damage[0])
        for blob in encoded(read_parquet(map(table.blob, names), schema), Scratch()).files:
            staged.append((_stage(table, context, first_number + len(staged), value, blob), origin.run_id))
    return staged


def _stage(table: Table, context: Context, number: int, value: Any, blob: Blob) -> Staged:
    content = read_parquet([blob])
    layout = Layout.of(content.schema, context)
    values, period = layout.in_log(value) if layout else ({}, None)
    name = data_file(context.run_id, number, period)
    blob.store(table.folder, name)
    entry = DataFile(blob.size, content.rows, values, milliseconds())
    return Staged(name, entry, blob.sha256, uniqueness.key_ranges(content, uniqueness.spanning_keys(context)))
