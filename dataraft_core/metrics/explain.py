"""Why the figures of a frozen report are different now."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from dataraft_core.definition import sql
from dataraft_core.definition.period import Monthly, Quarterly, Weekly, Yearly
from dataraft_core.delivery.sql import fetch
from dataraft_core.display import pages
from dataraft_core.display.printed import Printed
from dataraft_core.display.text import SHOWN_ROWS, changed_rows, counted, grid, plain
from dataraft_core.errors import DataRaftError, MetricError, explain
from dataraft_core.lake.lake import Lake
from dataraft_core.lake.lineage import Lineage, since
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.timeline import Part, slice_of
from dataraft_core.metrics import record
from dataraft_core.metrics.causes import Mover, Tracing
from dataraft_core.metrics.measure import measure_again, reads_of
from dataraft_core.metrics.measurement import Measurement
from dataraft_core.metrics.metric import Metric
from dataraft_core.metrics.report import read_report
from dataraft_core.metrics.selection import GRAINS, ChosenRows

Key = tuple[Any, ...]


@dataclass(frozen=True)
class Moved:
    """One figure, or one of its groups, that differs from what was frozen.

    Attributes:
        figure: The name of its metric or query.
        title: That name, with its dates and filters.
        group: Its value in each column by which it is grouped.
        frozen: As it was reported. None if there was no such figure.
        current: As the current releases give it, or None.
        deliveries: Those that moved it.
        others: Those that changed what it was made from, for other dates or groups. They may have a part in it.
    """

    figure: str
    title: str
    group: Mapping[str, Any]
    frozen: Any
    current: Any
    deliveries: Sequence[Mover]
    others: Sequence[Mover] = ()

    @property
    def is_by_code(self) -> bool:
        """Whether only code has moved it, and no data."""
        return bool(self.deliveries) and all(each.kind == "code" for each in (*self.deliveries, *self.others))

    @property
    def sentence(self) -> str:
        """What the figure was, and what it is."""
        name = self.title + "".join(f", {column} {value}" for column, value in self.group.items())
        if self.frozen is None:
            said = f"{name} was not in the report, and is now {self.current:,}."
        elif self.current is None:
            said = f"{name} was reported as {self.frozen:,}, and now has no figure."
        else:
            kinds = {type(self.frozen), type(self.current)}
            change = float(self.current) - float(self.frozen) if float in kinds else self.current - self.frozen
            by = f"{abs(change):,.10g}" if isinstance(change, float) else f"{abs(change):,}"
            said = f"{name} was reported as {self.frozen:,}, and is now {self.current:,}: "
            said += f"{by} {'more' if change > 0 else 'less'}."
        return f"{said} No data has changed. The way in which it is worked out has." if self.is_by_code else said


@dataclass(frozen=True, repr=False)
class Explanation(Printed):
    """What has moved since a report was frozen, and why. It prints in words, with some of the rows.

    Attributes:
        name: The report's name.
        frozen_at: When it was frozen.
        moved: Each figure and group that is different now.
        notes: A sentence for each figure that cannot be measured now, or whose product is stale.
    """

    name: str
    frozen_at: datetime
    moved: Sequence[Moved]
    notes: Sequence[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        """One sentence on the whole report."""
        when = f"since it was frozen on {self.frozen_at:%Y-%m-%d}"
        if not self.moved:
            return f"No figure has moved {when}."
        return f"{counted(len(self.moved), 'figure')} {'has' if len(self.moved) == 1 else 'have'} moved {when}."

    @property
    def deliveries(self) -> list[Mover]:
        """All that moved a figure, oldest first."""
        return sorted({each: None for moved in self.moved for each in moved.deliveries}, key=lambda each: each.at)

    def describe(self) -> dict[str, Any]:
        """Return it as JSON-ready data. It has the figures and their groups, but no row."""
        moved = [
            {name: getattr(each, name) for name in ("figure", "title", "group", "frozen", "current")}
            | {name: [one.describe() for one in getattr(each, name)] for name in ("deliveries", "others")}
            for each in self.moved
        ]
        return {"report": self.name, "frozen_at": self.frozen_at, "moved": moved, "notes": list(self.notes)}

    def html(self) -> str:
        """Return it as a page that is one file."""
        rows = {each: changed_rows(each.diff.sample(100)) for each in self.deliveries[:200] if each.diff}
        return pages.render("explanation.html", explanation=self, rows=rows)

    def __rich__(self) -> RenderableType:
        parts: list[RenderableType] = [Text.assemble((f"Report {self.name}", "bold"), ": ", plain(self.verdict))]
        shown: set[Mover] = set()
        for moved in self.moved[: 5 * SHOWN_ROWS]:
            parts += ["", plain(moved.sentence)]
            for each in moved.deliveries[:SHOWN_ROWS]:
                parts.append(plain(f"- {each.sentence}"))
                if each not in shown and each.diff and each.diff.differs:
                    parts.append(grid(*changed_rows(each.diff.sample(5), only_changed=each.sides[1].record.key)))
                shown.add(each)
            if more := len(moved.deliveries[SHOWN_ROWS:]):
                parts.append(f"- And {more:,} more.")
            if moved.others:
                parts.append(f"- {len(moved.others):,} more, for other dates or groups, may have a part in it.")
        if more := len(self.moved[5 * SHOWN_ROWS :]):
            parts += ["", f"And {counted(more, 'more figure')}."]
        return Group(*parts, *map(plain, self.notes))


def explain_report(lake: Lake, name: str) -> Explanation:
    """Measure a report's figures on the current releases, and follow each that differs to its deliveries.

    Nothing is written.

    Args:
        lake: The lake, or a copy of it.
        name: The report's name.

    Raises:
        MetricError: There is no such report, or its file has been edited.
    """
    report, tracing = read_report(lake, name), Tracing(Lineage())
    moved: list[Moved] = []
    notes = []
    for frozen in report.measurements:
        latest, current = record.current_for(frozen), None
        try:
            current = measure_again(frozen, latest)
        except MetricError as error:
            notes.append(explain(error))
        notes += filter(None, [record.why_amended(frozen)])
        moved += _Figure(frozen, latest, tracing).moved(current)
        for release, partitions in reads_of(frozen, latest).items() if current else ():
            behind = release.inherited(partitions)
            if causes := behind.causes():
                notes.append(f"{release.product} is stale, since {since(causes, behind.lineage)}. sync rebuilds it.")
    return Explanation(name, report.frozen_at, moved, list(dict.fromkeys(notes)))


@dataclass
class _Figure:
    frozen: Measurement
    latest: Sequence[LakeRelease]
    tracing: Tracing

    def moved(self, current: Measurement | None) -> Iterator[Moved]:
        frozen = self.frozen
        for key, (before, after) in frozen.differences(current).items():
            group = dict(zip(frozen.selection.by, key, strict=True))
            found = [each for keys, movers in self._changes if keys is None or key in keys for each in movers]
            found = sorted(dict.fromkeys(found), key=lambda each: each.at)
            span = self._span_of(group)
            found = [each for each in found if not (span and _is_after(each, span))] or found
            own = [each for each in found if _may_be_of(each, group, span)] or found
            others = [each for each in found if each not in own]
            yield Moved(frozen.metric.name, frozen.title, group, before, after, own, others)

    @functools.cached_property
    def _changes(self) -> list[tuple[set[Key] | None, list[Mover]]]:
        """For each slice that was read and differs, the groups that it moves, if they are known, and its movers."""
        found = []
        for (old, _), (new, partitions) in zip(
            reads_of(self.frozen).items(), reads_of(self.frozen, self.latest).items(), strict=True
        ):
            timeline, parts = self.tracing.lineage.timeline(new.table), new.parts(partitions)
            for part in timeline.parts if parts is None else parts:
                if movers := self.tracing.movers(timeline, part, old.version, new.version):
                    found.append((self._groups_moved(old, new, part), movers))
        return found

    def _groups_moved(self, old: LakeRelease, new: LakeRelease, part: Part) -> set[Key] | None:
        """Return the groups in which a slice has other values in the columns that a metric reads."""
        metric, selection, partition = self.frozen.metric, self.frozen.selection, slice_of(part).partition
        if not isinstance(metric, Metric):
            return None
        with contextlib.suppress(DataRaftError):
            sides, queries, values = {}, [], []
            for name, release in (("old", old), ("new", new)):
                rows = release.delivery(None if partition is None else [partition])
                chosen = ChosenRows(metric, selection, rows.schema)
                used = sql.expression(metric.expression).columns(rows.schema.names)
                columns = list(dict.fromkeys([*chosen.keys, *used])) or rows.schema.names[:1]
                clause, parameters = chosen.rows(columns, table=name)
                sides[name] = rows.select(columns)
                queries.append(f"({clause} FROM input)")
                values += parameters
            keys = ", ".join(map(chosen.key, selection.by)) or "1"
            differing = "(FROM a EXCEPT ALL FROM b) UNION ALL (FROM b EXCEPT ALL FROM a)"
            query = f"WITH a AS {queries[0]}, b AS {queries[1]} SELECT DISTINCT {keys} FROM ({differing})"
            if sides["old"].schema.names == sides["new"].schema.names:
                found = zip(*(column.to_pylist() for column in fetch(query, sides, values).columns), strict=True)
                return {key[: len(selection.by)] for key in found}
        return None

    def _span_of(self, group: Mapping[str, Any]) -> tuple[date, date] | None:
        """Return the first and the last date that a figure is about, if it says."""
        time = getattr(self.frozen.metric, "time", None)
        for column, value in group.items():
            if type(value) is date and column in GRAINS:
                return value, _last_day(column, value)
            if type(value) is date and column == time:
                return value, value
        return self.frozen.selection.span


def _last_day(grain: str, first: date) -> date:
    period = {"week": Weekly, "month": Monthly, "quarter": Quarterly, "year": Yearly}[grain]("day")
    return period.days(first)[1]


def _days_of(mover: Mover) -> tuple[date, date] | None:
    period = mover.sides[1].period
    return period.days(mover.business_date) if period and mover.business_date else None


def _is_after(mover: Mover, span: tuple[date, date]) -> bool:
    days = _days_of(mover)
    return days is not None and days[0] > span[1]


def _may_be_of(mover: Mover, group: Mapping[str, Any], span: tuple[date, date] | None) -> bool:
    """Return whether a delivery is for a figure's dates, and has rows of its group as far as it has those columns."""
    days = _days_of(mover)
    if span and days and days[1] < span[0]:
        return False
    shared = {
        name: value for name, value in group.items() if name in mover.sides[1].schema.names and name not in GRAINS
    }
    if not (shared and mover.diff):
        return True
    has_before = "_before" in mover.diff.delivery.schema.names
    rows = mover.diff.delivery.select([*shared, *(["_before"] if has_before else [])]).collect().to_pylist()
    states = (state for row in rows for state in (row, row.get("_before")) if state)
    return any(all(state[name] == value for name, value in shared.items()) for state in states)
