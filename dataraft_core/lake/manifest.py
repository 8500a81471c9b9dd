"""A release of changes has a manifest: its files of rows and of deleted keys, in order, each with its range of keys.

The ranges are cell values, so it is a Parquet file that is cleaned with its release, and not a part of the log.
"""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dataraft_core.changes.keyed_files import KeyedFile
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.errors import LakeError
from dataraft_core.lake.table import Table
from dataraft_core.storage.amendments import is_intact
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import check_format

FORMAT = 2
_LISTING = b"dataraft"
_FIELDS = ("name", "sha256", "rows", "weight", "kind", "is_cut")


def manifest_of(key: pa.Schema, rows: Sequence[KeyedFile], deletes: Sequence[KeyedFile]) -> Blob:
    """Return a manifest. It has two rows for each file, its first and its last key, and the rest in its footer."""
    listing: dict[str, Any] = {"format": FORMAT}
    for part, files in (("rows", rows), ("deletes", deletes)):
        listing[part] = [{name: getattr(file, name) for name in _FIELDS} for file in files]
    bounds = pa.concat_tables([key.empty_table(), *(file.bounds for file in (*rows, *deletes))]).combine_chunks()
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, key) as writer:
        writer.write_table(bounds)
        writer.add_key_value_metadata({_LISTING: json.dumps(listing)})
    return Blob("manifest", sink.getvalue())


def read_manifest(
    table: Table, record: ReleaseRecord, key: pa.Schema | None = None
) -> tuple[list[KeyedFile], list[KeyedFile]]:
    """Return a release's files of rows and of deleted keys, with their ranges in the types of `key`."""
    blob = _state_file(table, record, str(record.manifest))
    with blob.open() as content:
        file = pq.ParquetFile(content)
        listing, bounds = check_format(json.loads(file.metadata.metadata[_LISTING]), FORMAT, blob.label), file.read()
    if key:
        bounds = bounds.select(key.names).cast(key)
    entries = [*listing["rows"], *listing["deletes"]]
    files = [KeyedFile(**entry, bounds=bounds.slice(2 * number, 2)) for number, entry in enumerate(entries)]
    return files[: len(listing["rows"])], files[len(listing["rows"]) :]


def read_waiting(table: Table, record: ReleaseRecord) -> Delivery | None:
    """Return the rows that wait in quarantine with a release, if any do."""
    return read_parquet([_state_file(table, record, record.waiting)]) if record.waiting else None


def _state_file(table: Table, record: ReleaseRecord, name: str) -> Blob:
    address = table.merge_state.uri(name)
    try:
        blob = Blob(address, pa.py_buffer(table.merge_state.read(name)))
    except FileNotFoundError:
        raise LakeError(f"{address} is missing. Restore it from a backup.") from None
    if not is_intact(table.merge_state, name, blob.sha256, record.state_files[name]):
        raise LakeError(f"{address} has changed since it was published. Restore it from a backup.")
    return blob
