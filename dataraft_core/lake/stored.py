"""A table in the lake, as a delivery of changes is compared with it."""

from dataclasses import replace

import pyarrow as pa

from dataraft_core.changes.keyed_files import KeyedFile
from dataraft_core.changes.rewrite import weight_of
from dataraft_core.changes.stored import Stored
from dataraft_core.definition.changes import Changes
from dataraft_core.definition.contract import Contract
from dataraft_core.definition.cursor import Cursor
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.errors import UnfitForLakeError, choices
from dataraft_core.lake import evolution
from dataraft_core.lake.manifest import read_manifest, read_waiting
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.table import Table


def stored_table(table: Table, release: LakeRelease | None, context: Context, may_write: bool) -> Stored:
    """Return a release as changes find it. Raises `UnfitError` if the product's changes cannot be merged into it."""
    contract, changes = context.contract, context.changes
    assert contract and changes
    empty, hashes = Stored.empty(contract, changes), table.key_hashes(may_write)
    rows = replace(empty.rows, folder=table.folder, hashes=hashes)
    deletes = replace(empty.deletes, folder=table.merge_state, hashes=hashes)
    if release is None:
        return replace(empty, rows=rows, deletes=deletes)
    record = release.record
    evolution.refuse_other_partitioning(record, contract.schema, context)
    _refuse_other_key(table.product, record, contract, changes)
    known = pa.schema([field for field in contract.schema if field.name in record.columns])
    kept = {name: kind for name, kind in record.columns.items() if contract.allow_extra or name in contract.columns}
    rows = replace(rows, schema=evolution.schema_of(evolution.table_columns(known, context, kept)))
    if not record.merge:
        return replace(empty, rows=replace(rows, files=_unsorted_files(release)), deletes=deletes, release=release)
    row_files, delete_files = read_manifest(table, record, pa.schema(map(contract.schema.field, contract.key)))
    cursor = Cursor.of(record.merge.cursor, contract.columns[changes.cursor_column])
    rows, deletes = replace(rows, files=row_files), replace(deletes, files=delete_files)
    return Stored(rows, deletes, contract, changes, release, cursor, read_waiting(table, record))


def _refuse_other_key(product: str, record: ReleaseRecord, contract: Contract, changes: Changes) -> None:
    if merge := record.merge:
        if (merge.key, merge.order) != (list(contract.key), changes.order):
            raise UnfitForLakeError(
                f"{product} is merged by ({choices(merge.key)}) in the order of {choices(merge.order)}, and that "
                "cannot change. Publish under a new id."
            )
    elif set(record.key) != set(contract.key):
        raise UnfitForLakeError(
            f"The current release of {product} was not checked for the key ({choices(contract.key)}). "
            "Publish the whole table once with this contract and no changes=, or use a new id."
        )


def _unsorted_files(release: LakeRelease) -> list[KeyedFile]:
    """Return the files of a release that was published without changes."""
    found = []
    for name, sha256 in release.digests().items():
        if (rows := release.read_files([name])).rows:
            found.append(KeyedFile(name, sha256, rows.rows, weight_of(rows), "unsorted", None))
    return found
