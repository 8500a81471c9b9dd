"""The gaps and the waivers behind some slices of a release: its own, and those of everything upstream."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from dataraft_core.commit.attempts import periods_failed
from dataraft_core.definition.each import Each
from dataraft_core.definition.made_from import gaps_of, waivers_of
from dataraft_core.definition.period import Period, plain_days
from dataraft_core.definition.record import Record, ReleaseRecord
from dataraft_core.definition.slice import Gap, Slice
from dataraft_core.lake.file_names import run_of
from dataraft_core.lake.lineage import Cause, Lineage, Link, origins_read
from dataraft_core.lake.timeline import Origin, Part, Timeline, part_of, slice_of


@dataclass(frozen=True)
class Inherited:
    lineage: Lineage
    timeline: Timeline
    origins: Sequence[Origin]

    @classmethod
    def of(cls, lineage: Lineage, timeline: Timeline, version: int, parts: Iterable[Part] | None = None) -> "Inherited":
        """Return what is behind some slices of a release, by default all."""
        found = (timeline.origin(part, version) for part in (timeline.parts if parts is None else parts))
        return cls(lineage, timeline, list(filter(None, found)))

    def links(self) -> Iterator[Link]:
        return self.lineage.behind(self.timeline, self.origins)

    def causes(self) -> set[Cause]:
        """Return why any of the slices is stale."""
        return {cause for origin in self.origins for cause in self.lineage.causes(self.timeline, origin.made_in)}

    def gaps(self, days: tuple[date, date] | None = None) -> list[Gap]:
        """Return what partial inputs lacked, the holes in tables that were read whole, and absent senders.

        With `days`, a first and a last date, a table that was read whole had to have those periods too.
        """
        links = list(self.links())
        found = [gap for timeline, record in self._noted(links) for gap in gaps_of(timeline.table.product, record)]
        for link in {(link.timeline, link.version, link.read._replace(name="")): link for link in links}.values():
            found += [Gap(link.read.product, *part) for part in holes(link, days)]
        return list(dict.fromkeys(found))

    def waivers(self) -> list[dict[str, Any]]:
        """Return each waiver, with the `product` and the `business_date` of its delivery."""
        found = []
        for timeline, record in self._noted(self.links()):
            found += waivers_of(timeline.table.product, record)
            if record.bundle and record.bundle_version:
                manifest = timeline.table.bundle_log(record.bundle.id).manifest(record.bundle_version)
                found += waivers_of(record.bundle.id, Record.of(manifest or {}))
        return list({repr(waiver): waiver for waiver in found}.values())

    def _noted(self, links: Iterable[Link]) -> Iterator[tuple[Timeline, ReleaseRecord]]:
        """Yield the records of the deliveries that may have gaps or waivers."""
        origins = {self.timeline: set(self.origins)}
        for link in links:
            origins.setdefault(link.timeline, set()).update(origins_read(link))
        for timeline, own in origins.items():
            noted = {version for version, summary in timeline.summaries.items() if summary.has_notes}
            if noted:
                versions = sorted(noted.intersection(each for origin in own for each in _deliveries(timeline, origin)))
                timeline.table.read_ahead(versions)
                yield from ((timeline, record) for record in map(timeline.table.record, versions) if record)


def _deliveries(timeline: Timeline, origin: Origin) -> list[int]:
    """Return the versions that have rows in a slice."""
    table = timeline.table
    if timeline.summaries[origin.version].kind != "adds" or not (record := table.record(origin.version)):
        return [origin.version, origin.made_in]
    runs = set(record.waived_in)
    for file in () if record.merge else table.snapshot_at(origin.version).files:
        if writer := table.record_of_run(run_of(file) or ""):
            runs.add(writer.rewritten.get(file, writer.run_id))
    return [origin.version, *(table.snapshot().index.get(run, 0) for run in runs)]


def holes(link: Link, days: tuple[date, date] | None = None) -> list[Slice]:
    """Return the slices that a release lacked, of those that were read of it. Which values count is judged now."""
    timeline, read, record = link.timeline, link.read, link.timeline.current
    if not (record and (period := record.period)) or (read.first and (read.value or not record.each)):
        return []
    if read.first:
        held = {slice_of(part).period for part in timeline.parts_read(read) if timeline.origin(part, link.version)}
        starts = sorted(filter(period.expects, filter(None, held)))
    else:
        starts = sorted({*_periods_begun(link, period), *(_periods_touched(period, days) if days else ())})
        starts = [start for start in starts if not read.last or str(part_of(Slice(start))[0]) <= read.last]
    absent = timeline.absent(period, Each(**record.each) if record.each else None, starts, link.version)
    return [part for part in absent if read.value in (None, part.value)]


def _periods_touched(period: Period, days: tuple[date, date]) -> list[date]:
    local = plain_days(period.timezone)
    # An open-ended range is often written with the least or the greatest date.
    first = period.overlapping(local, max(days[0], date(1990, 1, 1)))[0]
    return list(period.expected(first, period.overlapping(local, min(days[1], date(2100, 1, 1)))[1]))


def _periods_begun(link: Link, period: Period) -> list[date]:
    """Return the expected periods from the first that a table had to the last, and those whose delivery had failed."""
    timeline = link.timeline
    held = [slice_of(part).period for part in timeline.parts if timeline.origin(part, link.version)]
    starts = set(period.expected(min(filter(None, held)), max(filter(None, held))))
    failed = periods_failed(timeline.failed_attempts, link.version)
    return sorted(starts.union(filter(period.expects, failed)))
