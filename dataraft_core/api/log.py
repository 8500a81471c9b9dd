"""All that has happened in a lake, from its logs and its records of failed attempts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime

from dataraft_core.commit.attempts import Attempt, Attempts
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.decision import Decision
from dataraft_core.definition.product import Product, safe_name
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.display.text import counted
from dataraft_core.errors import DefinitionError, LakeError, choices
from dataraft_core.lake.lake import Lake
from dataraft_core.lake.table import ERASURE, Table
from dataraft_core.lake.timeline import Timeline
from dataraft_core.storage.bundle_log import BundleLog


@dataclass(frozen=True)
class LogEntry:
    """One thing that happened to a product or a bundle. It holds no cell value.

    Attributes:
        at: When.
        product: The id of the product or the bundle.
        kind: `delivery`, `waiver`, `rollback`, `erasure`, `lifted`, `blocked` or `error`, or what was decided for a
            port or a failed run: `requested`, `held`, `reset` or `abandoned`.
        business_date: The date of the delivery, if it has one.
        partition: Its value, if the product has an `Each`.
        detail: The rows and what they replaced, the checks that failed or were waived, or the ports.
        run_id: The run.
        release: The id of the release, if one was made. It may have been cleaned since.
        digest: Identifies the delivery.
        by: Who the caller said did it.
        reason: Why.
        account: The user of the process that ran it.
        replaced: The id of the release whose slice it took the place of, if that had other rows.
    """

    at: datetime
    product: str
    kind: str
    business_date: date | None
    partition: str | None
    detail: str
    run_id: str
    release: str | None = None
    digest: str | None = None
    by: str | None = None
    reason: str | None = None
    account: str | None = None
    replaced: str | None = None


def log(lake: Lake, product: str | Product | Bundle | None = None) -> list[LogEntry]:
    """List deliveries, failed attempts, waivers and rollbacks, oldest first. `clean` shortens none of it.

    Args:
        lake: The lake.
        product: The only product or bundle to list, or its id. By default, all of the lake's layer.

    Raises:
        LakeError: Nothing is known of the product, or a log is damaged.
    """
    if not isinstance(lake, Lake):
        raise DefinitionError(f"log takes a Lake, not a {type(lake).__name__}.")
    layer = lake.folder / lake.layer
    if product is None:
        ids = sorted({*lake.products(), *Attempts.owners_in(layer), *BundleLog.names_in(layer)})
    else:
        ids = [safe_name(product if isinstance(product, str) else product.id)]
        manifest = BundleLog.in_layer(layer, ids[0]).current()
        ids += manifest["members"] if manifest else ()
    entries = [entry for id in ids for entry in entries_of(lake, id)]
    if product is not None and not entries:
        raise LakeError(f"The layer {lake.layer} has no product {ids[0]!r}. It has: {choices(lake.products())}.")
    return sorted(entries, key=lambda entry: entry.at)


def entries_of(lake: Lake, id: str, only_notable: bool = False) -> Iterator[LogEntry]:
    """Yield those of one product, or a bundle's own. With `only_notable`, no entry is read for a first delivery."""
    yield from _of_table(lake, id, only_notable)
    for manifest in BundleLog.in_layer(lake.folder / lake.layer, id).manifests():
        if manifest["members"]:
            at, record = datetime.fromisoformat(manifest["published_at"]), Record.of(manifest)
            yield from _waivers(_entry(id, record, at, manifest["run_id"], manifest["id"]), record)
    attempts = Attempts.beside(lake.table(id).folder)
    listed = [each for each in attempts.listed() if each.status not in ("passed", "left")]
    yield from (_of_attempt(id, attempt) for attempt in attempts.read(listed))


def _of_table(lake: Lake, id: str, only_notable: bool) -> Iterator[LogEntry]:
    stored = lake.release_log(id)
    timeline = Timeline(stored.table)
    replaced = timeline.replacements()
    versions = list(range(1, stored.head + 1))
    if only_notable:
        versions = [
            each.version
            for each in timeline.summaries.values()
            if each.has_notes or each.restored or each.version in replaced
        ]
    yield from _erasures(stored.table)
    stored.read_ahead(versions)
    for found in map(stored.entry, versions):
        if isinstance(found, Release):
            record = found.record
            entry = _entry(id, record, found.published_at, found.run_id, found.id)
            entry = replace(entry, replaced=replaced.get(found.version))
            if rollback := record.rollback:
                detail = f"to {rollback.to}, {entry.detail}"
                yield replace(entry, kind="rollback", detail=detail, by=rollback.by, reason=rollback.reason)
            else:
                yield entry
                yield from _waivers(entry, record)
        elif isinstance(found, Decision):
            at, detail = datetime.fromisoformat(found.at), f"the port {choices(found.ports)}"
            yield LogEntry(at, id, found.kind, found.business_date, None, detail, found.run_id)


def _erasures(table: Table) -> Iterator[LogEntry]:
    for name, version in table.snapshot().index.items():
        if name.startswith(("erasure done ", "erasure lifted ")):
            entry = table.stored_in(table.info(version), ERASURE, version) or {}
            kind, detail = "lifted", "erased rows may be delivered again"
            if entry["stage"] == "done":
                kind, detail = "erasure", f"{counted(entry['rows'], 'row')} of all kept releases"
            who = {name: entry[name] for name in ("by", "reason", "account")}
            yield LogEntry(
                datetime.fromisoformat(entry["at"]), table.product, kind, None, None, detail, entry["id"], **who
            )


def _entry(id: str, record: Record, at: datetime, run_id: str, release: str) -> LogEntry:
    detail = str(record.changes) if record.changes else counted(record.rows, "row")
    if record.rows_replaced and not record.changes:
        detail += f" in place of {record.rows_replaced:,}"
    who = (record.digest, record.by, record.reason, record.account)
    return LogEntry(at, id, "delivery", record.business_date, record.partition, detail, run_id, release, *who)


def _waivers(delivery: LogEntry, record: Record) -> Iterator[LogEntry]:
    for waiver in record.waivers:
        said = {"detail": choices(waiver["checks"]), "by": waiver["by"], "reason": waiver["reason"]}
        yield replace(delivery, kind="waiver", replaced=None, **said)


def _of_attempt(id: str, attempt: Attempt) -> LogEntry:
    at, who = datetime.fromisoformat(attempt.at), (attempt.digest, attempt.by, attempt.reason, attempt.account)
    day, detail = attempt.slice.period, attempt.message.partition("\n")[0] or "the attempt that failed"
    return LogEntry(at, id, attempt.status, day, attempt.partition, detail, attempt.run_id, None, *who)
