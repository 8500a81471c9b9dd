"""The Delta transaction that makes a release, whatever its files are."""

import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, TableFeatures, Transaction
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction

from dataraft_core.definition import sla
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.succession import contract_versions
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import ConflictError, LakeError, StorageError, UnfitForLakeError, member_alone
from dataraft_core.lake import evolution
from dataraft_core.lake.foreign import foreign_change
from dataraft_core.lake.table import CHECKPOINT_INTERVAL, FORMAT, SETTINGS, Table, count_rows, live_files
from dataraft_core.storage.failures import ExpiredError
from dataraft_core.storage.lease import confirm_locks

ATTEMPTS = 200
KEEP_THE_LOG = PostCommitHookProperties(cleanup_expired_logs=False)
"""Whatever another program has made of the table's settings."""

Record = dict[str, Any]


@dataclass(frozen=True)
class Attempt:
    """One try to commit on top of `delta`'s version."""

    table: Table
    delta: DeltaTable
    context: Context
    previous: Record | None
    """The current release."""
    contracts: Mapping[str, str]

    @classmethod
    def on(cls, table: Table, delta: DeltaTable, schema: pa.Schema, context: Context) -> "Attempt":
        """Begin an attempt. Raises unless the table is as its last release left it, and suits the product."""
        if not context.transaction and (log := table.bundle()):
            raise UnfitForLakeError(member_alone(table.product, log.bundle))
        if pending := table.unreleased(delta.version()):
            raise ConflictError(
                f"Run {pending['bundle']['run_id']} of the bundle {pending['bundle']['id']} is unfinished."
            )
        previous = table.latest_record(delta.version())
        if change := foreign_change(table, delta, previous):
            raise LakeError(change)
        if previous:
            evolution.refuse_other_partitioning(previous, schema, context)
        used_column = next(iter(delta.metadata().partition_columns), None)
        if used_column != evolution.delta_column(schema, context):
            raise evolution.other_partitioning(table.product, f"partitioned by {used_column or 'no one value'}")
        used = previous["contracts"] if previous else {}
        return cls(table, delta, context, previous, contract_versions(used, context, UnfitForLakeError))

    def live_files(self) -> pa.Table:
        """Return the files of the current release, which there must be."""
        assert self.previous
        with self.table.explained():
            files = live_files(self.delta)
        if count_rows(files) != self.previous["table_rows"]:
            raise self.table.damaged(f"no longer gives release {self.previous['id']} the rows that it had")
        return files

    def gains_feature(self, columns: Mapping[str, str]) -> bool:
        """Add the feature for timestamps without a zone, if these columns need it. The attempt is then over.

        A table that gains such a column without the feature cannot be read.
        """
        naive = any(re.search(r"\btimestamp\b(?!:)", kind) for kind in columns.values())
        if not naive or "timestampNtz" in (self.delta.protocol().reader_features or ()):
            return False
        with self.table.explained():
            self.delta.alter.add_feature(
                TableFeatures.TimestampWithoutTimezone, True, post_commithook_properties=KEEP_THE_LOG
            )
        return True

    def commit(
        self,
        actions: Sequence[AddAction | RemoveAction],
        mode: Literal["append", "overwrite"],
        contents: Mapping[str, Any],
        filters: list[tuple[str, str, Any]] | None = None,
    ) -> Record:
        """Commit, and return the release's record. `contents` has its `table_rows`, `columns` and `files`."""
        table, context, version = self.table, self.context, self.delta.version() + 1
        record = {
            **context.provenance,
            "format": FORMAT,
            "id": f"{version}-{digest_of(context.run_id)[:8]}",
            "version": version,
            "run_id": context.run_id,
            "uri": table.folder.address,
            "published_at": sla.now().isoformat(),
            "contracts": self.contracts,
            "partition_column": context.partition_by,
            "partitions": context.partitions,
            **contents,
        }
        if context.transaction:
            record["bundle_version"] = context.transaction.number
        text, schema = json.dumps(record, default=str), evolution.schema_of(contents["columns"])
        # The version is fixed before the locks are confirmed, so whoever takes them later also commits later.
        confirm_locks()
        with table.explained():
            self.delta.create_write_transaction(
                list(actions),
                mode,
                schema,
                partition_by=evolution.delta_column(schema, context),
                partition_filters=filters,
                commit_properties=CommitProperties({"dataraft": text}, 0, [Transaction(context.run_id, version)]),
                post_commithook_properties=KEEP_THE_LOG,
            )
        table.make_durable(version)
        if context.transaction:
            context.transaction.written[table.product] = record
        else:
            table.note_latest(version)
        return json.loads(text)


def until_committed(
    table: Table, delta: DeltaTable, run_id: str, attempt: Callable[[DeltaTable], Record | None]
) -> Record:
    """Repeat an attempt, on the latest version each time, until it gives a record or the run has one."""
    for number in range(ATTEMPTS):
        try:
            if record := attempt(delta):
                return record
        except CommitFailedError:
            pass
        except ExpiredError:
            # deltalake keeps the keys that it had before the files were uploaded.
            if number:
                raise
        delta = table.open()
        if done := table.record_of_run(delta, run_id):
            return done
    raise ConflictError(f"Other writers to {table.folder.address} came first {ATTEMPTS} times in a row.")


def opened(table: Table, schema: pa.Schema, context: Context) -> DeltaTable:
    """Return the table at its latest version. It is created if there is none."""
    columns, head = evolution.table_columns(schema, context, {}), table.head()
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


def addition(name: str, size: int, rows: int, partition: Mapping[str, str] | None = None) -> AddAction:
    """Return the action that adds a file. It has no statistics but the count, since the log is kept for good."""
    return AddAction(name, size, partition or {}, time.time_ns() // 1_000_000, True, json.dumps({"numRecords": rows}))


def removals(files: pa.Table) -> list[RemoveAction]:
    """Return the actions that remove some of the `live_files`."""
    now = time.time_ns() // 1_000_000
    return [RemoveAction(file["path"], True, now, file["size_bytes"], {}) for file in files.to_pylist()]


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
