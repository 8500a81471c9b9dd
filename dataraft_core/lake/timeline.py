"""Which release delivered each slice of a table, at every version, and whether its rows were other ones."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import NamedTuple

from dataraft_core.commit.attempts import Attempts, Listed, last_failed
from dataraft_core.definition.dates import as_business_date, file_name
from dataraft_core.definition.each import Each
from dataraft_core.definition.made_from import Read
from dataraft_core.definition.period import Period
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.digest import digest_of
from dataraft_core.lake.summary import SAME, Summary, summaries_in, unsummarized
from dataraft_core.lake.table import Table

Part = tuple[str | None, str | None]
"""A slice as text. A table that is divided by neither periods nor an `Each` has one."""


class Origin(NamedTuple):
    """The release that delivered a slice."""

    version: int
    mark: str
    """The same for the same rows."""
    made_in: int
    """The version whose run made those rows. It is an earlier one if this is a rollback."""


class Timeline:
    """One look at a table."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.current: ReleaseRecord | None = table.current()
        self.summaries: dict[int, Summary] = {}
        self.last_of_date: dict[str | None, int] = {}
        """The version of the last release for each business date."""
        self._origins: dict[Part, list[Origin]] = {}
        self._rollbacks: dict[Part, list[Origin]] = {}
        for summary in sorted(all_summaries(table)):
            if self.current and summary.version <= self.current.version:
                self._add(summary)

    @property
    def parts(self) -> Sequence[Part]:
        """All that it holds, in order."""
        return self._sorted[1]

    def origin(self, part: Part, version: int | None = None) -> Origin | None:
        """Return where a slice came from at a version, by default the current one."""
        origins = self._origins.get(part, ())
        place = len(origins) if version is None else bisect.bisect_left(origins, (version + 1,))
        return origins[place - 1] if place else None

    def replacements(self) -> dict[int, str]:
        """Return, for each version that gave a period, a value or a date other rows, the id of the one before."""
        found = {}
        for origins in self._origins.values():
            for old, new in itertools.pairwise(origins):
                before, after = self.summaries[old.version], self.summaries[new.version]
                if old.mark != new.mark and after.kind != "adds" and (after.restored or before.day == after.day):
                    found[new.version] = before.id
        return found

    def origins_between(self, part: Part, after: int, last: int) -> list[Origin]:
        return [origin for origin in self._origins.get(part, ()) if after < origin.version <= last]

    def title(self, part: Part) -> str:
        """Name a slice for people, such as `sales for 2026-05-04`."""
        label = slice_of(part).label(self.current.period if self.current else None)
        return f"{self.table.product} for {label}" if label else self.table.product

    def first_origin(self, part: Part) -> Origin:
        return self._origins[part][0]

    def withdrawal(self, part: Part, old: Origin) -> Origin | None:
        """Return the last rollback that withdrew a delivery, unless its rows have been published again."""
        origins = self._origins[part]
        if origins[-1].mark != old.mark:
            for later in reversed(self._rollbacks.get(part, ())):
                if self.summaries[later.version].restored < old.version < later.version and later.mark != old.mark:
                    return later
        return None

    def parts_read(self, read: Read) -> Sequence[Part]:
        """Return the slices that a reader with the same bounds would get now."""
        periods, parts = self._sorted
        if periods and periods[0]:
            start = bisect.bisect_left(periods, read.first) if read.first else 0
            parts = parts[start : bisect.bisect_right(periods, read.last) if read.last else None]
        return parts if read.value is None else [part for part in parts if part[1] in (None, read.value)]

    def version_of(self, release: str) -> int | None:
        """Return the version of a release, which is named by its id or by its run's. None if it has no such one."""
        version = release.partition("-")[0]
        if version.isdecimal() and (summary := self.summaries.get(int(version))) and summary.id == release:
            return summary.version
        found = self.summaries.get(self.table.snapshot().index.get(release, 0))
        return found.version if found and found.id.endswith(digest_of(release)[:8]) else None

    def reads(self, version: int) -> Iterator[Read]:
        return (Read(*fields) for fields in self.summaries[version].reads)

    @functools.cached_property
    def failed_attempts(self) -> list[Listed]:
        """The last of each slice, even if a release has ended it."""
        return last_failed(Attempts.beside(self.table.folder).listed())

    @functools.cached_property
    def first_periods(self) -> dict[str, date | None]:
        """Each value that it holds, with the first period of that, if there are periods."""
        found: dict[str, date | None] = {}
        for part in self.parts:
            if part[1] and part[1] not in found:
                found[part[1]] = slice_of(part).period
        return found

    def absent(
        self, period: Period | None, each: Each | None, days: Iterable[date | None], version: int | None = None
    ) -> list[Slice]:
        """Return the slices that are expected for some periods, and that it lacks at a version."""
        since, found = self.first_periods if each else {}, []
        for day in days:
            text = file_name(day) if day and period else None
            values: Sequence[str | None] = (each and each.expected(since, day, period)) or [None]
            if each and values == [None] and since:
                continue
            found += [Slice(day, value) for value in values if not self.origin((text, value), version)]
        return found

    @functools.cached_property
    def _sorted(self) -> tuple[list[str], list[Part]]:
        parts = sorted(self._origins, key=lambda part: (part[0] or "", part[1] or ""))
        return [period or "" for period, _ in parts], parts

    def _add(self, summary: Summary) -> None:
        self.summaries[summary.version], self.last_of_date[summary.day] = summary, summary.version
        for period, value, mark in summary.parts:
            origins, made_in = self._origins.setdefault((period, value), []), summary.version
            restored = self.origin((period, value), summary.restored) if summary.restored else None
            if restored:
                made_in = restored.made_in
            if mark == SAME:
                same = restored if summary.restored else self.origin((period, value))
                mark = same.mark if same else summary.id
            elif summary.kind == "adds":
                # What it leaves depends on what was there, unless the last release was this very delivery.
                is_again = origins and self.summaries[origins[-1].version].parts == summary.parts
                mark = origins[-1].mark if is_again else summary.id
            origins.append(Origin(summary.version, mark, made_in))
            if summary.restored:
                self._rollbacks.setdefault((period, value), []).append(origins[-1])


def all_summaries(table: Table) -> list[Summary]:
    """Return those of the index, and of the releases that earlier formats made."""
    indexed = summaries_in(table.snapshot().index)
    return [*indexed, *earlier_summaries(table, indexed)]


def earlier_summaries(table: Table, indexed: Sequence[Summary]) -> list[Summary]:
    versions = unsummarized(table.snapshot().index, indexed)
    table.read_ahead(versions)
    return [Summary.of(table.product, record, {}) for record in map(table.record, versions) if record]


def slice_of(part: Part) -> Slice:
    return Slice(_day(part[0]) if part[0] else None, part[1])


def part_of(own: Slice) -> Part:
    return file_name(own.period) if own.period else None, own.value


@functools.lru_cache(maxsize=10_000)
def _day(text: str) -> date:
    return as_business_date(text)
