"""Making a release: stage the checked files, then commit them in one Delta transaction."""

import contextlib
import json
import re
import time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, TableFeatures, Transaction
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from dataraft_core.definition import sla
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.succession import contract_versions
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import ConflictError, LakeError, StorageError, UnfitForLakeError
from dataraft_core.lake import evolution, pins, uniqueness
from dataraft_core.lake.foreign import foreign_change
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.staging import Staged, partition_text, stage_delivery, stage_widened
from dataraft_core.lake.table import (
    CHECKPOINT_INTERVAL,
    FORMAT,
    SETTINGS,
    Table,
    count_rows,
    live_files,
    partition_values,
)
from dataraft_core.storage.lease import confirm_locks

ATTEMPTS = 200
_KEEP_THE_LOG = PostCommitHookProperties(cleanup_expired_logs=False)
"""Whatever another program has made of the table's settings."""


def publish(table: Table, delivery: Delivery, context: Context) -> dict[str, Any]:
    """Make a release, and return its record. A run that has committed before gets its earlier record."""
    delta = _opened(table, evolution.table_columns(delivery.schema, context, {}), context)
    if done := table.record_of_run(delta, context.run_id):
        return done
    pins.pin(table, pins.run_pin(context.run_id), context.run_id)
    staged = stage_delivery(table, delivery, context)
    for _ in range(ATTEMPTS):
        with contextlib.suppress(CommitFailedError):
            if record := _commit(table, delta, delivery, staged, context):
                return record
        delta = table.open()
        if done := table.record_of_run(delta, context.run_id):
            return done
    raise ConflictError(f"Other writers to {table.folder.address} came first {ATTEMPTS} times in a row.")


def _opened(table: Table, columns: dict[str, str], context: Context) -> DeltaTable:
    head = table.head()
    if head < 0:
        try:
            return _created(table, columns, context)
        except (CommitFailedError, LakeError, StorageError):
            # Another writer may have come first.
            if table.head() < 0:
                raise
    table.refuse_foreign()
    delta = table.open()
    if delta.version() < head:
        raise table.damaged(f"lacks version {delta.version() + 1}")
    return delta


def _created(table: Table, columns: dict[str, str], context: Context) -> DeltaTable:
    with table.explained(), table.delta_arguments() as arguments:
        delta = DeltaTable.create(
            schema=evolution.schema_of(columns),
            partition_by=evolution.delta_column(evolution.schema_of(columns), context),
            name=table.product,
            configuration={**SETTINGS, "delta.checkpointInterval": str(CHECKPOINT_INTERVAL)},
            commit_properties=CommitProperties({"dataraft_table": table.product}, max_commit_retries=0),
            **arguments,
        )
    table.make_durable(0)
    return delta


def _commit(
    table: Table, delta: DeltaTable, delivery: Delivery, staged: list[Staged], context: Context
) -> dict[str, Any] | None:
    """Try once to commit on top of `delta`'s version. Returns the record, or None if it must be tried again.

    Everything that depends on the table's state is checked here.
    """
    previous, column = table.latest_record(delta.version()), context.partition_by
    if change := foreign_change(table, delta, previous):
        raise LakeError(change)
    if previous:
        evolution.refuse_other_partitioning(previous, delivery.schema, context)
    delta_column = evolution.delta_column(delivery.schema, context)
    if (used_column := next(iter(delta.metadata().partition_columns), None)) != delta_column:
        raise evolution.other_partitioning(table.product, f"partitioned by {used_column or 'no one value'}")
    used = previous["contracts"] if previous else {}
    contracts = contract_versions(used, context, UnfitForLakeError)
    kept, replaced = _split_files(table, delta, previous, context)
    kept_columns = previous["columns"] if previous and kept.num_rows else {}
    columns = evolution.table_columns(delivery.schema, context, kept_columns)
    keys, ranges = uniqueness.spanning_keys(context), {}
    if keys and kept.num_rows:
        ranges = uniqueness.refuse_clashes(table, kept["path"].to_pylist(), delivery, keys, [f.ranges for f in staged])
    if _needs_naive_timestamps(delta, columns):
        with table.explained():
            delta.alter.add_feature(
                TableFeatures.TimestampWithoutTimezone, True, post_commithook_properties=_KEEP_THE_LOG
            )
        return None

    table_rows = count_rows(kept) + sum(file.rows for file in staged)
    rewritten = []
    is_widened = any(columns[name] != kind for name, kind in kept_columns.items())
    # deltalake changes a table's columns only while it overwrites, and without partitions that means all files.
    if previous and kept_columns and (is_widened or (columns != kept_columns and not delta_column)):
        release = LakeRelease.of(table, previous)
        others = [value for value in release.partitions() if value not in (context.partitions or ())]
        rewritten = stage_widened(release, others, evolution.schema_of(columns), context, len(staged))
        staged, ranges = [*staged, *(file for file, _ in rewritten)], {}

    version = delta.version() + 1
    record = {
        **context.provenance,
        "format": FORMAT,
        "id": f"{version}-{digest_of(context.run_id)[:8]}",
        "version": version,
        "run_id": context.run_id,
        "uri": table.folder.address,
        "published_at": sla.now().isoformat(),
        "table_rows": table_rows,
        "columns": columns,
        "contracts": contracts,
        "partition_column": column,
        "partitions": context.partitions,
        "files": {file.action.path: file.sha256 for file in staged},
        "rewritten": {file.action.path: run_id for file, run_id in rewritten},
    }
    text = json.dumps(record, default=str)
    actions: list[AddAction | RemoveAction] = [file.action for file in staged]
    mode, filters = "overwrite", None
    if kept.num_rows and not rewritten:
        if delta_column and context.partitions:
            filters = [(delta_column, "in", list(map(partition_text, context.partitions)))]
        else:
            mode, actions = "append", [*actions, *_removals(replaced)]
    # The version is fixed before the locks are confirmed, so whoever takes them later also commits later.
    confirm_locks()
    with table.explained():
        delta.create_write_transaction(
            actions,
            mode,
            evolution.schema_of(columns),
            partition_by=delta_column,
            partition_filters=filters,
            commit_properties=CommitProperties({"dataraft": text}, 0, [Transaction(context.run_id, version)]),
            post_commithook_properties=_KEEP_THE_LOG,
        )
    table.make_durable(version)
    table.note_latest(version)
    if keys:
        uniqueness.store_ranges(table, ranges | {file.action.path: file.ranges for file in staged})
    return json.loads(text)


def _split_files(
    table: Table, delta: DeltaTable, previous: dict[str, Any] | None, context: Context
) -> tuple[pa.Table, pa.Table]:
    """Return the files of the partitions that stay, and of those that the delivery replaces."""
    if not context.partition_by or not previous:
        nothing = pa.table({"num_records": pa.array([], pa.int64())})
        return nothing, nothing
    with table.explained():
        files = live_files(delta)
    if count_rows(files) != previous["table_rows"]:
        raise table.damaged(f"no longer gives release {previous['id']} the rows that it had")
    if not files.num_rows:
        return files, files
    values = partition_values(files, context.partition_by)
    if pa.types.is_integer(values.type):
        # The delivery may widen the column.
        values = values.cast(pa.int64())
    is_replaced = pc.is_in(values, pa.array(context.partitions or (), values.type))
    return files.filter(pc.invert(is_replaced)), files.filter(is_replaced)


def _removals(files: pa.Table) -> list[RemoveAction]:
    now = time.time_ns() // 1_000_000
    return [RemoveAction(file["path"], True, now, file["size_bytes"], {}) for file in files.to_pylist()]


def _needs_naive_timestamps(delta: DeltaTable, columns: dict[str, str]) -> bool:
    """Whether the table lacks the feature for timestamps without a zone, and these columns need it.

    A table that gains such a column without the feature cannot be read.
    """
    naive = any(re.search(r"\btimestamp\b(?!:)", kind) for kind in columns.values())
    return naive and "timestampNtz" not in (delta.protocol().reader_features or ())
