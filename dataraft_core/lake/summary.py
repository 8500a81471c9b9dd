"""What the log's index has of each release, so that a table's state is known without reading the log's entries."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from dataraft_core.definition.dates import file_name
from dataraft_core.definition.made_from import gaps_of, reads_of, waivers_of
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.delivery.digest import digest_of
from dataraft_core.lake.snapshot import Action, Key, indexed

SAME = ""
"""The mark of rows that are those which a rollback restored, or else those that were there before."""
COMPLETE = "summaries complete"
"""In the index once the releases of earlier formats have their summaries too."""
_SUMMARY, _VOID = "summary ", "void "


class Summary(NamedTuple):
    version: int
    id: str
    at: int
    """When it was published, in milliseconds."""
    digest: str
    day: str | None
    value: str | None
    """The business date and the value that its run was for."""
    parts: Sequence[Sequence[Any]]
    """The period and the value of each slice that it replaced, with a mark that is the same for the same rows."""
    reads: Sequence[Sequence[Any]]
    """The fields of each `Read`. A table in the same lake is named `<layer>/<product>`."""
    restored: int
    """The version to which it rolled back, or 0."""
    kind: str
    """`adds` if it changed only some rows of its slice, and `dated` if that slice is the table as of its date."""
    has_notes: bool
    """Its record, or that of its bundle, may have waivers or gaps."""

    @classmethod
    def of(cls, product: str, record: ReleaseRecord, files: Mapping[Key, Sequence[str]]) -> "Summary":
        """Sum up a record. `files` are those that it added, by partition, if they are known."""
        lake = record.uri.rsplit("/", 2)[0] + "/"
        reads = [
            list(read._replace(table=read.table.removeprefix(lake)))
            for read in reads_of(product, record)
            if read.table != record.uri
        ]
        return cls(
            record.version,
            record.id,
            int(record.published_at.timestamp() * 1000),
            str(record.digest)[:12],
            file_name(record.business_date) if record.business_date else None,
            record.partition,
            _parts(record, files),
            reads,
            int(record.rollback.to.partition("-")[0]) if record.rollback else 0,
            _kind(record),
            bool(record.bundle or waivers_of(product, record) or gaps_of(product, record)),
        )

    def action(self) -> Action:
        return indexed(_SUMMARY + json.dumps(self, separators=(",", ":")), self.version)


def voiding(version: int) -> Action:
    """Return the action which says that a commit was taken back, and so never became a release."""
    return indexed(f"{_VOID}{version}", version)


def summaries_in(index: Mapping[str, int]) -> list[Summary]:
    texts = [name[len(_SUMMARY) :] for name in index if name.startswith(_SUMMARY)]
    found = (Summary(*fields) for fields in json.loads(f"[{','.join(texts)}]"))
    return [summary for summary in found if f"{_VOID}{summary.version}" not in index]


def unsummarized(index: Mapping[str, int], summaries: Iterable[Summary]) -> list[int]:
    """Return the versions of the runs that earlier formats committed, unless those have been summed up since."""
    if COMPLETE in index:
        return []
    runs = {version for name, version in index.items() if " " not in name}
    return sorted(runs - {summary.version for summary in summaries})


def _kind(record: ReleaseRecord) -> str:
    if record.merge or (record.partition_column and not record.period and not record.each):
        return "adds"
    is_dated = record.business_date and not record.partition_column and record.is_dated is not False
    return "dated" if is_dated else ""


def _parts(record: ReleaseRecord, files: Mapping[Key, Sequence[str]]) -> list[list[Any]]:
    own = [name for name in record.files if name not in record.rewritten]
    is_restored = record.rollback is not None and record.rows == record.rows_read
    if record.merge:
        counts = record.changes
        is_same = counts is not None and not (counts.inserted or counts.updated or counts.deleted)
        return [[None, None, SAME if record.rollback or (is_same and record.merge.onto) else record.id]]
    if _kind(record) == "adds":
        return [[None, None, record.contents or _mark(record, own)]]
    parts = []
    for part in record.slices:
        period = file_name(part.period) if part.period else None
        if is_restored:
            mark = SAME
        elif len(record.slices) == 1:
            mark = record.contents or _mark(record, own)
        elif names := files.get((str(period), part.value)):
            mark = _mark(record, names)
        else:
            mark = record.id
        parts.append([period, part.value, mark])
    return parts


def _mark(record: ReleaseRecord, files: Iterable[str]) -> str:
    return digest_of(sorted(record.files[name] for name in files))[:12]
