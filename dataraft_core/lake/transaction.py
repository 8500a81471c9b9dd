"""The Delta transaction that makes a release, whatever its files are."""

import contextlib
import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from dataraft_core.definition import sla
from dataraft_core.definition.decision import Publishing
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.definition.succession import contract_versions
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import ConflictError, ErasedMeanwhileError, LakeError, UnfitForLakeError, member_alone
from dataraft_core.lake import erasures, evolution, index
from dataraft_core.lake.bundles import take_back
from dataraft_core.lake.foreign import SETTINGS, foreign_change
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.snapshot import Action, DataFile, indexed
from dataraft_core.lake.summary import COMPLETE, Summary, summaries_in
from dataraft_core.lake.table import CREATION, RELEASE, Table, milliseconds
from dataraft_core.lake.timeline import earlier_summaries
from dataraft_core.storage.folder import Folder

ATTEMPTS = 200
_NO_ZONE = "timestampNtz"


@dataclass(frozen=True)
class Attempt:
    """One try to commit on top of the table's snapshot."""

    table: Table
    context: Context
    previous: ReleaseRecord | None
    """The current release."""
    contracts: Mapping[str, str]
    publishing: Publishing | None

    @classmethod
    def on(cls, table: Table, schema: pa.Schema, context: Context) -> "Attempt":
        """Begin an attempt. Raises unless the table is as its last release left it, and suits the product."""
        if not context.transaction and (log := table.bundle()):
            raise UnfitForLakeError(member_alone(table.product, log.bundle))
        previous = release_to_follow(table)
        if previous:
            evolution.refuse_other_partitioning(previous, schema, context)
        used = list(table.snapshot().metadata["partitionColumns"])
        if used != evolution.delta_columns(schema, context):
            raise evolution.other_partitioning(table.product, f"partitioned by {' and '.join(used) or 'no one value'}")
        contracts = contract_versions((previous and previous.contracts) or {}, context, UnfitForLakeError)
        return cls(table, context, previous, contracts, context.publishing() if context.publishing else None)

    def commit(
        self, files: Mapping[str, DataFile], columns: Mapping[str, str], /, **contents: Any
    ) -> ReleaseRecord | None:
        """Leave the table with these files and columns, and return the release's record. None if another came first.

        `contents` are the record's fields that tell of its files.
        """
        table, context = self.table, self.context
        version = table.snapshot().version + 1
        changes, rows = table.snapshot().changes_to(files, milliseconds())
        delivered = ReleaseRecord.of(context.provenance)
        record = replace(
            delivered,
            id=f"{version}-{digest_of(context.run_id)[:8]}",
            version=version,
            sequence=delivered.sequence or 1 + (self.previous.sequence if self.previous else 0),
            run_id=context.run_id,
            uri=table.folder.address,
            published_at=sla.now(),
            table_rows=rows,
            columns=columns,
            contracts=self.contracts,
            partition_column=context.partition_by,
            partitions=context.partitions,
            bundle_version=context.transaction.number if context.transaction else None,
            publishing=self.publishing,
            **contents,
        )
        text = json.dumps(record.stored(), default=str)
        record = ReleaseRecord.of(json.loads(text))
        if not table.commit(
            "WRITE", {RELEASE: text}, [*self._reshaping(columns), *changes, *self._indexing(record, files)]
        ):
            return None
        if context.transaction:
            context.transaction.written[table.product] = record.id
        else:
            table.note_latest()
        return record

    def refuse_erased(self, rows: Delivery, copies_files: bool) -> None:
        """Raise if the commit could bring back what an erasure has removed, or is removing."""
        index = self.table.snapshot().index
        is_news = index.get(erasures.LAST, 0) > (self.context.provenance.get("erased_through") or 0)
        if copies_files and erasures.unfinished_in(index):
            raise ErasedMeanwhileError(
                "an erasure of its table is unfinished. Once sync has finished it, run it again."
            )
        if is_news and self.context.first_port and (copies_files or len(self.table.erased().positions(rows))):
            raise ErasedMeanwhileError("rows of its table were erased while it ran. Run it again.")

    def _reshaping(self, columns: Mapping[str, str]) -> Iterator[Action]:
        """Yield the actions that give the table other columns, and the feature without which some cannot be read."""
        if self.previous and list(self.previous.columns.items()) == list(columns.items()):
            return
        snapshot = self.table.snapshot()
        yield {"metaData": {**snapshot.metadata, "schemaString": _schema_text(columns)}}
        if (protocol := _protocol_for(columns, snapshot.protocol)) != snapshot.protocol:
            yield {"protocol": protocol}

    def _indexing(self, record: ReleaseRecord, files: Mapping[str, DataFile]) -> Iterator[Action]:
        snapshot, run, version = self.table.snapshot(), self.context.slice, record.version
        entries = snapshot.index
        yield indexed(self.context.run_id, version)
        added = snapshot.by_partition({name: files[name] for name in record.files if name in files})
        yield Summary.of(self.table.product, record, added).action()
        if COMPLETE not in entries:
            with contextlib.suppress(LakeError):
                yield from (summary.action() for summary in earlier_summaries(self.table, summaries_in(entries)))
                yield indexed(COMPLETE, version)
        if not self.publishing:
            return
        yield from index.naming(entries, self.publishing.ports, version)
        if run.period:
            first = entries.get(index.first_for(run))
            # A bundle may have taken that commit back.
            if first is None or not self.table.record(first):
                yield indexed(index.first_for(run), version)


def release_to_follow(table: Table) -> ReleaseRecord | None:
    """Return the current release, once the table is known to be as that left it."""
    take_back([table])
    current = table.current()
    if not current:
        table.refuse_foreign()
    if change := foreign_change(table, current):
        raise LakeError(change)
    if current and table.snapshot().rows != LakeRelease.of(table, current).rows:
        raise table.damaged(f"no longer gives release {current.id} the rows that it had")
    return current


@contextlib.contextmanager
def removing_if_erased(staged: Callable[[], Iterable[tuple[Folder, str]]]) -> Iterator[None]:
    """Delete a run's files at once if an erasure stops it, since they may have the erased rows."""
    try:
        yield
    except ErasedMeanwhileError:
        for folder, name in staged():
            folder.delete(name)
        raise


def until_committed(table: Table, run_id: str, attempt: Callable[[], ReleaseRecord | None]) -> ReleaseRecord:
    """Repeat an attempt, on the latest version each time, until it gives a record or the run has one."""
    for _ in range(ATTEMPTS):
        if record := table.record_of_run(run_id) or attempt():
            return record
    raise ConflictError(f"Other writers to {table.folder.address} came first {ATTEMPTS} times in a row.")


def create_if_absent(table: Table, schema: pa.Schema, context: Context) -> None:
    """See to it that there is a table, and that it is one of ours."""
    columns = evolution.table_columns(schema, context, {})
    if table.snapshot().version < 0:
        metadata = {
            "id": str(uuid.uuid4()),
            "name": table.product,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": _schema_text(columns),
            "partitionColumns": evolution.delta_columns(schema, context),
            "createdTime": milliseconds(),
            "configuration": SETTINGS,
        }
        protocol = _protocol_for(columns, {"minReaderVersion": 1, "minWriterVersion": 2})
        # If another writer comes first, its table will do.
        table.commit("CREATE TABLE", {CREATION: table.product}, [{"protocol": protocol}, {"metaData": metadata}])
    if not table.current():
        table.refuse_foreign()


def _schema_text(columns: Mapping[str, str]) -> str:
    from deltalake import Schema

    return Schema.from_arrow(evolution.schema_of(columns)).to_json()


def _protocol_for(columns: Mapping[str, str], protocol: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the protocol with the feature for timestamps without a zone, if these columns need it."""
    if not any(re.search(r"\btimestamp\b(?!:)", kind) for kind in columns.values()):
        return protocol
    if _NO_ZONE in (protocol.get("readerFeatures") or ()):
        return protocol
    features = {kind: [*(protocol.get(kind) or ()), _NO_ZONE] for kind in ("readerFeatures", "writerFeatures")}
    return {"minReaderVersion": 3, "minWriterVersion": 7, **features}
