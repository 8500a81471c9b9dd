"""Making a release of a delivery that replaces the table, or some of its partitions."""

from collections.abc import Collection
from operator import itemgetter
from typing import Any

from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import UnfitForLakeError
from dataraft_core.lake import evolution, uniqueness
from dataraft_core.lake.partitions import Layout
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.snapshot import DataFile
from dataraft_core.lake.staging import Staged, stage_delivery, stage_widened
from dataraft_core.lake.table import Table
from dataraft_core.lake.transaction import Attempt, create_if_absent, removing_if_erased, until_committed
from dataraft_core.lake.writers import writing
from dataraft_core.storage.requests import at_once


def publish(table: Table, delivery: Delivery, context: Context) -> ReleaseRecord:
    """Make a release, and return its record. A run that has committed before gets its earlier record."""
    create_if_absent(table, delivery.schema, context)
    if done := table.record_of_run(context.run_id):
        return done
    with writing(table) as confirm:
        staged, _ = at_once(
            table.folder, lambda: stage_delivery(table, delivery, context), table.private.require_conditions
        )

        def attempt() -> ReleaseRecord | None:
            confirm()
            return _commit(Attempt.on(table, delivery.schema, context), delivery, staged)

        with removing_if_erased(lambda: [(table.folder, file.name) for file in staged]):
            return until_committed(table, context.run_id, attempt)


def _commit(attempt: Attempt, delivery: Delivery, staged: list[Staged]) -> ReleaseRecord | None:
    """Try once to commit. Everything that depends on the table's state is checked here."""
    table, context, previous = attempt.table, attempt.context, attempt.previous
    kept, last_period = _kept_files(table, Layout.of(delivery.schema, context), context)
    kept_columns = previous.columns if previous and kept else {}
    columns = evolution.table_columns(delivery.schema, context, kept_columns)
    keys = uniqueness.spanning_keys(context)
    if keys and kept:
        uniqueness.refuse_clashes(table, list(kept), delivery, keys, [file.ranges for file in staged])

    rewritten = []
    is_widened = any(columns[name] != kind for name, kind in kept_columns.items())
    attempt.refuse_erased(delivery, copies_files=is_widened)
    if previous and is_widened:
        release = LakeRelease.of(table, previous)
        others = [value for value in release.partitions() if value not in (context.partitions or ())]
        rewritten = stage_widened(release, others, evolution.schema_of(columns), context, len(staged))
        staged, kept = [*staged, *(file for file, _ in rewritten)], {}

    files = kept | {file.name: file.entry for file in staged}
    table.key_ranges |= {file.name: file.ranges for file in staged if keys}
    return attempt.commit(
        files,
        columns,
        files={file.name: file.sha256 for file in staged},
        rewritten={file.name: run_id for file, run_id in rewritten},
        last_period=last_period,
        delivered_columns=None if delivery.schema.names == list(columns) else delivery.schema.names,
    )


def _kept_files(table: Table, layout: Layout | None, context: Context) -> tuple[dict[str, DataFile], str | None]:
    """Return the files of the partitions that the delivery does not replace, and the last period afterwards."""
    if not layout:
        return {}, None
    snapshot, replaced = table.snapshot(), set(map(layout.key_of, context.partitions or ()))
    held, kept = snapshot.partitions, dict(snapshot.files)
    if context.partition and context.first_port:
        _refuse_other_case(context.partition, set(map(itemgetter(1 if layout.beside else 0), held)))
    for key in replaced:
        for name in held.get(key, ()):
            del kept[name]
    return kept, max(map(itemgetter(0), (*held, *replaced)), default=None) if context.period else None


def _refuse_other_case(value: str, held: Collection[Any]) -> None:
    for other in held:
        if other != value and other.casefold() == value.casefold():
            raise UnfitForLakeError(
                f"It has {other!r} already, and some disks and databases take {value!r} for the same. Rename one."
            )
