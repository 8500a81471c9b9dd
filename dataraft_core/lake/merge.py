"""Making a release of changes: write the files that they touch again, and commit those with a new manifest."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from dataraft_core.changes.keyed_files import KeyedFile
from dataraft_core.changes.merge import Merge
from dataraft_core.changes.rewrite import rewritten
from dataraft_core.changes.stored import ANNOUNCED
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Record, ReleaseRecord
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import write_blob
from dataraft_core.errors import OvertakenError, UnfitForLakeError
from dataraft_core.lake import evolution
from dataraft_core.lake.file_names import data_file, run_of
from dataraft_core.lake.manifest import manifest_of, read_manifest
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.snapshot import DataFile
from dataraft_core.lake.table import Table, milliseconds
from dataraft_core.lake.transaction import Attempt, create_if_absent, removing_if_erased, until_committed
from dataraft_core.lake.writers import writing
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.scratch import Scratch


def publish_changes(table: Table, merge: Merge, context: Context) -> ReleaseRecord:
    """Make a release, and return its record. A run that has committed before gets its earlier record."""
    create_if_absent(table, merge.rows.schema, context)
    if done := table.record_of_run(context.run_id):
        return done
    columns = evolution.merged_columns(merge, context)
    previous = merge.stored.release.record.columns if merge.stored.release else {}
    # All files have the table's columns, so that none keeps the values of one that was dropped.
    rewrites_all = list(columns.items()) != list(previous.items())
    old, new = replace(merge.stored.rows, schema=evolution.schema_of(columns)), _Staged(table.folder, context.run_id)
    scratch = context.scratch or Scratch()

    with writing(table) as confirm, _deleted_keys(table, merge, context) as deletes:
        rows = rewritten(
            old, merge.replaced, merge.rows, new.store, scratch, order=merge.order, rewrites_all=rewrites_all
        )
        manifest = manifest_of(_key_schema(merge), rows, deletes)
        private = _Staged(table.merge_state, context.run_id)
        name, waiting = private.store(0, manifest), None
        state_files = {name: manifest.sha256, **{file.name: file.sha256 for file in deletes}}
        if merge.waiting.num_rows:
            blob = write_blob(Delivery.of(merge.waiting), scratch)
            waiting = private.store(1, blob)
            state_files[waiting] = blob.sha256

        def commit() -> ReleaseRecord | None:
            confirm()
            attempt = Attempt.on(table, merge.rows.schema, context)
            attempt.refuse_erased(merge.rows, copies_files=True)
            if (attempt.previous and attempt.previous.id) != merge.stored.release_id:
                raise OvertakenError("Another release was published after the changes were compared with the table.")
            live = table.snapshot().files
            files = {
                file.name: live.get(file.name) or DataFile(new.sizes[file.name], file.rows, {}, milliseconds())
                for file in rows
            }
            return attempt.commit(
                files,
                columns,
                files={file.name: file.sha256 for file in rows if file.name in new.sizes},
                manifest=name,
                waiting=waiting,
                state_files=state_files,
                waived_in=_runs_with_waivers(merge),
            )

        def staged() -> list[tuple[Folder, str]]:
            folders = (table.folder, table.merge_state)
            return [(each, name) for each in folders for name in each.names() if run_of(name) == context.run_id]

        with removing_if_erased(staged):
            return until_committed(table, context.run_id, commit)


@dataclass
class _Staged:
    """A run's new files in one folder."""

    folder: Folder
    run_id: str
    sizes: dict[str, int] = field(default_factory=dict)

    def store(self, number: int, blob: Blob) -> str:
        name = data_file(self.run_id, number % 100_000)
        blob.store(self.folder, name)
        self.sizes[name] = blob.size
        return name


@contextlib.contextmanager
def _deleted_keys(table: Table, merge: Merge, context: Context) -> Iterator[Sequence[KeyedFile]]:
    """Yield the new release's files of deleted keys. Those of a rollback are its old release's, kept meanwhile."""
    if merge.reading != "restore":
        store, scratch = _Staged(table.merge_state, context.run_id).store, context.scratch or Scratch()
        announced = Delivery.of(merge.deletes.filter(merge.deletes[ANNOUNCED]))
        yield rewritten(merge.stored.deletes, merge.outdated, announced, store, scratch)
        return
    rollback = Record.of(context.provenance).rollback
    record = table.record_with_id(rollback.to) if rollback else None
    if record is None or record.version in table.removed():
        raise UnfitForLakeError("the release to roll back to is not kept in this lake.")
    with LakeRelease.of(table, record).pinned("rollback"):
        yield read_manifest(table, record, _key_schema(merge))[1] if record.merge else []


def _key_schema(merge: Merge) -> pa.Schema:
    return pa.schema(map(merge.deletes.schema.field, merge.stored.rows.key))


def _runs_with_waivers(merge: Merge) -> list[str]:
    """Return the earlier runs whose waived rows the table may still hold."""
    if not merge.stored.release or not merge.keeps_rows:
        return []
    return [origin.run_id for origin in merge.stored.release.origins() if origin.record.waivers]
