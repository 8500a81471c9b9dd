"""Making a release of a delivery that replaces the table, or some of its partitions."""

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.lake import evolution, pins, uniqueness
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.staging import Staged, partition_text, stage_delivery, stage_widened
from dataraft_core.lake.table import Table, count_rows, partition_values
from dataraft_core.lake.transaction import Attempt, Record, opened, removals, until_committed


def publish(table: Table, delivery: Delivery, context: Context) -> Record:
    """Make a release, and return its record. A run that has committed before gets its earlier record."""
    delta = opened(table, delivery.schema, context)
    if done := table.record_of_run(delta, context.run_id):
        return done
    pins.pin(table, pins.run_pin(context.run_id), context.run_id)
    staged = stage_delivery(table, delivery, context)
    return until_committed(table, delta, context.run_id, lambda delta: _commit(table, delta, delivery, staged, context))


def _commit(
    table: Table, delta: DeltaTable, delivery: Delivery, staged: list[Staged], context: Context
) -> Record | None:
    """Try once to commit on top of `delta`'s version. Returns the record, or None if it must be tried again.

    Everything that depends on the table's state is checked here.
    """
    attempt = Attempt.on(table, delta, delivery.schema, context)
    previous, delta_column = attempt.previous, evolution.delta_column(delivery.schema, context)
    kept, replaced = _split_files(attempt)
    kept_columns = previous["columns"] if previous and kept.num_rows else {}
    columns = evolution.table_columns(delivery.schema, context, kept_columns)
    keys, ranges = uniqueness.spanning_keys(context), {}
    if keys and kept.num_rows:
        ranges = uniqueness.refuse_clashes(table, kept["path"].to_pylist(), delivery, keys, [f.ranges for f in staged])
    if attempt.gains_feature(columns):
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

    contents = {
        "table_rows": table_rows,
        "columns": columns,
        "files": {file.action.path: file.sha256 for file in staged},
        "rewritten": {file.action.path: run_id for file, run_id in rewritten},
    }
    if context.period and context.partitions:
        latest_kept = [pc.max(partition_values(kept, context.period.column)).as_py()] if kept.num_rows else []
        contents["last_period"] = max([*latest_kept, *context.partitions])
    added = [file.action for file in staged]
    if not kept.num_rows or rewritten:
        record = attempt.commit(added, "overwrite", contents)
    elif delta_column and context.partitions:
        filters = [(delta_column, "in", list(map(partition_text, context.partitions)))]
        record = attempt.commit(added, "overwrite", contents, filters)
    else:
        record = attempt.commit([*added, *removals(replaced)], "append", contents)
    if keys:
        uniqueness.store_ranges(table, ranges | {file.action.path: file.ranges for file in staged})
    return record


def _split_files(attempt: Attempt) -> tuple[pa.Table, pa.Table]:
    """Return the files of the partitions that stay, and of those that the delivery replaces."""
    context = attempt.context
    if not context.partition_by or not attempt.previous:
        nothing = pa.table({"num_records": pa.array([], pa.int64())})
        return nothing, nothing
    files = attempt.live_files()
    if not files.num_rows:
        return files, files
    values = partition_values(files, context.partition_by)
    if pa.types.is_integer(values.type):
        # The delivery may widen the column.
        values = values.cast(pa.int64())
    is_replaced = pc.is_in(values, pa.array(context.partitions or (), values.type))
    return files.filter(pc.invert(is_replaced)), files.filter(is_replaced)
