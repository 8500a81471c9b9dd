"""Making a release: stage the checked files, then commit them in one Delta transaction."""

import contextlib
import json
import re
import time
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, TableFeatures, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import AddAction

from dataraft_core.definition import sla
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.types import arrow_type
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.delivery.encoding import encoded
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.delivery.partitions import split_partitions
from dataraft_core.errors import ConflictError, LakeError, UnfitError
from dataraft_core.lake import evolution, pins, uniqueness
from dataraft_core.lake.table import FORMAT, Table, data_file, live_files
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

ATTEMPTS = 200
_FOREVER = "interval 36500 days"
_SETTINGS = {
    # By default Delta forgets commits after 30 days, and with them the releases.
    "delta.enableExpiredLogCleanup": "false",
    "delta.logRetentionDuration": _FOREVER,
    "delta.deletedFileRetentionDuration": _FOREVER,
    "delta.checkpointInterval": "20",
}


@dataclass(frozen=True)
class _Staged:
    action: AddAction
    sha256: str
    rows: int
    ranges: uniqueness.Ranges


def publish(table: Table, delivery: Delivery, context: Context) -> dict[str, Any]:
    """Returns the release's record. A run that has committed before gets its earlier record."""
    delta = _opened(table, evolution.table_columns(delivery.schema, context, {}), context)
    if done := table.record_of_run(delta, context.run_id):
        return done
    pins.pin(table, pins.run_pin(context.run_id), context.run_id)
    staged = _stage(table, delivery, context)
    for _ in range(ATTEMPTS):
        with contextlib.suppress(CommitFailedError):
            if record := _commit(table, delta, delivery, staged, context):
                return record
        delta = table.open()
        if done := table.record_of_run(delta, context.run_id):
            return done
    raise ConflictError(f"Other writers to {table.folder.address} came first {ATTEMPTS} times in a row.")


def foreign_change(table: Table, delta: DeltaTable, previous: dict[str, Any] | None) -> str | None:
    """What is wrong, if another program has changed the table since its last release."""
    released = previous["version"] if previous else 0
    if released == delta.version() or set(table.open(released).file_uris()) == set(delta.file_uris()):
        return None
    return (
        f"Another program changed {table.folder.address} after its last release, so it holds unchecked rows. "
        f"Restore version {released} with DeltaTable.restore."
    )


def _opened(table: Table, columns: dict[str, str], context: Context) -> DeltaTable:
    if not table.exists:
        try:
            return DeltaTable.create(
                table.folder.address,
                _schema(columns),
                partition_by=context.partition_by,
                name=table.product,
                configuration=_SETTINGS,
                storage_options=table.delta_options,
                commit_properties=CommitProperties({"dataraft_table": table.product}, max_commit_retries=0),
            )
        except DeltaError:
            if not table.exists:
                raise
    if not table.is_ours:
        raise LakeError(
            f"{table.folder.address} is a Delta table that DataRaft did not create. Use another id or layer."
        )
    return table.open()


def _stage(table: Table, delivery: Delivery, context: Context) -> list[_Staged]:
    column, scratch, keys = context.partition_by, context.scratch or Scratch(), uniqueness.spanning_keys(context)
    parts: dict[Any, Delivery] = {None: delivery}
    if column and context.partitions is not None:
        single = len(context.partitions) == 1
        parts = {context.partitions[0]: delivery} if single else split_partitions(delivery, column, scratch)
    files = in_parallel(lambda part: [(part[0], blob) for blob in encoded(part[1], scratch).files], parts.items())

    def stage(numbered: tuple[int, tuple[Any, Blob]]) -> _Staged:
        number, (value, blob) = numbered
        name, content = data_file(context.run_id, number), read_parquet([blob])
        blob.store(table.folder, name)
        ranges = uniqueness.key_ranges(content, keys)
        statistics = json.dumps(uniqueness.delta_statistics(content.rows, ranges))
        values = {column: _partition_text(value)} if column else {}
        action = AddAction(name, blob.size, values, time.time_ns() // 1_000_000, True, statistics)
        return _Staged(action, blob.sha256, content.rows, ranges)

    return list(in_parallel(stage, enumerate([file for found in files for file in found])))


def _commit(
    table: Table, delta: DeltaTable, delivery: Delivery, staged: list[_Staged], context: Context
) -> dict[str, Any] | None:
    """One attempt on top of `delta`'s version. Everything that depends on the table's state is checked here."""
    previous, column = table.latest_record(delta.version()), context.partition_by
    if change := foreign_change(table, delta, previous):
        raise LakeError(change)
    if (used := delta.metadata().partition_columns) != [column] * bool(column):
        was = f"partitioned by {used[0]}" if used else "not partitioned"
        raise UnfitError(f"{table.product} is {was} in the lake, and that cannot change. Publish under a new id.")
    contracts = evolution.contract_versions(previous, context)
    kept = _kept_files(delta, context) if previous and column else pa.table({"num_records": pa.array([], pa.int64())})
    columns = evolution.table_columns(
        delivery.schema, context, previous["columns"] if previous and kept.num_rows else {}
    )
    for key in uniqueness.spanning_keys(context) if kept.num_rows else ():
        uniqueness.refuse_clashes(table, kept, delivery, key, [file.ranges for file in staged])
    if _needs_naive_timestamps(delta, columns):
        delta.alter.add_feature(TableFeatures.TimestampWithoutTimezone, allow_protocol_versions_increase=True)
        return None

    version = delta.version() + 1
    record = {
        **context.provenance,
        "format": FORMAT,
        "id": f"{version}-{digest_of(context.run_id)[:8]}",
        "version": version,
        "run_id": context.run_id,
        "published_at": sla.now().isoformat(),
        "table_rows": (pc.sum(kept["num_records"]).as_py() or 0) + sum(file.rows for file in staged),
        "columns": columns,
        "contracts": contracts,
        "partition_column": column,
        "partitions": context.partitions,
        "files": {file.action.path: file.sha256 for file in staged},
    }
    text = json.dumps(record, default=str)
    replaced = (
        [(column, "in", list(map(_partition_text, context.partitions)))] if column and context.partitions else None
    )
    delta.create_write_transaction(
        [file.action for file in staged],
        "append" if column and not replaced else "overwrite",
        _schema(columns),
        partition_by=column,
        partition_filters=replaced,
        commit_properties=CommitProperties({"dataraft": text}, 0, [Transaction(context.run_id, version)]),
    )
    table.make_durable(version)
    return json.loads(text)


def _kept_files(delta: DeltaTable, context: Context) -> pa.Table:
    files = live_files(delta)
    values = files[f"partition.{context.partition_by}"]
    return files.filter(pc.invert(pc.is_in(values, pa.array(context.partitions or (), values.type))))


def _needs_naive_timestamps(delta: DeltaTable, columns: dict[str, str]) -> bool:
    """Delta needs a table feature for them, and a table that gains such a column without it cannot be read."""
    naive = any(re.search(r"\btimestamp\b(?!:)", kind) for kind in columns.values())
    return naive and "timestampNtz" not in (delta.protocol().reader_features or ())


def _schema(columns: dict[str, str]) -> pa.Schema:
    return pa.schema([(name, arrow_type(kind)) for name, kind in columns.items()])


def _partition_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
