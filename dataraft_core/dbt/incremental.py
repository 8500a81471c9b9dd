"""Which rows of earlier releases an incremental model may still hold.

Beside the releases of its last build, such a model names each earlier one whose rows have been corrected since, for the
periods that no build has made again. Whatever is made from the model is then stale, like any product with an old input.
"""

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from dataraft_core.dbt.graph import Node
from dataraft_core.dbt.window import Window
from dataraft_core.definition.dates import as_business_date
from dataraft_core.definition.made_from import NOTHING, Read
from dataraft_core.errors import DataRaftError
from dataraft_core.lake.diff import Diff, compare
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.timeline import Part, Timeline

Bound = Mapping[str, Any]
"""A source's name, with the product and the release behind it. With `kept`, only for its first to its last period."""


@dataclass(frozen=True)
class Increment:
    """What one build does to an incremental model."""

    node: Node
    adapter: str
    window_vars: Collection[str]
    windows: Sequence[Window] | None = None
    """The stretches of time that it builds, or None if the model itself looks for what is new."""

    @property
    def key(self) -> list[str]:
        key = self.node["config"].get("unique_key") or []
        return [name.casefold() for name in ([key] if isinstance(key, str) else key)]

    def empties_window(self) -> bool:
        """Return whether the model deletes what it had for a window, whatever the new rows are."""
        settings = self.node["config"]
        if any(name in hook["sql"] for hook in settings.get("pre-hook") or () for name in self.window_vars):
            return True
        # In PostgreSQL a batch is merged by key, so a row that is gone from the source stays.
        return is_microbatch(self.node) and self.adapter != "postgres"

    def replaces_by(self, column: str) -> bool:
        """Return whether new rows take the place of all that have the same value in a column."""
        strategy = self.node["config"].get("incremental_strategy")
        if strategy == "insert_overwrite":
            return True
        return strategy in (None, "delete+insert") and self.key == [column.casefold()]


def is_microbatch(node: Node) -> bool:
    return node["config"].get("incremental_strategy") == "microbatch"


@dataclass(frozen=True)
class Source:
    """A bound release, to compare earlier ones with."""

    release: LakeRelease
    _diffs: dict[int, Diff | None] = field(default_factory=dict)

    @functools.cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.release.table)

    def window(self, first: str, last: str) -> Window:
        """Return the time from the start of one period to the end of another, as the period's column has it."""
        period = self.release.period
        assert period
        kind = self.release.schema.field(period.column).type
        bounds = [period.bounds(as_business_date(first), kind)[0], period.bounds(as_business_date(last), kind)[1]]
        for place, bound in enumerate(bounds):
            if isinstance(bound, datetime) and bound.tzinfo:
                bounds[place] = bound.astimezone(ZoneInfo(period.timezone))
        return Window.of(bounds)

    def all_time(self) -> Window | None:
        periods = [period for period, _ in self.timeline.parts if period]
        return self.window(periods[0], periods[-1]) if periods else None

    def kept(self, earlier: Sequence[Bound], increment: Increment) -> Iterator[Bound]:
        """Yield what is left of some earlier releases once the model has been built on this one."""
        earlier = [bound for bound in earlier if bound["release"] != self.release.id]
        if not self.release.period:
            yield from ({**bound, "kept": [None, None]} for bound in earlier if self.correction(bound, increment))
            return
        changed = [self._changed_parts(bound) for bound in earlier]
        lacking = {part for parts in changed for part, had_part in parts.items() if not had_part}
        newest = max((str(part[0]) for part in self._parts if part not in lacking), default="") if earlier else ""
        for bound, parts in zip(earlier, changed, strict=True):
            left = {part[0] for part in parts if not self._is_made_again(part, parts[part], bound, newest, increment)}
            periods = dict.fromkeys(period for period, _ in self._parts)
            for is_left, run in itertools.groupby(periods, key=left.__contains__):
                if is_left:
                    names = list(run)
                    yield {**bound, "kept": [names[0], names[-1]]}

    def correction(self, bound: Bound, increment: Increment) -> Literal["refresh", "by hand"] | None:
        """Say what a model needs that has read an earlier state of a table with no periods.

        It is `by hand` if the model may hold the only copy of rows that were right, which a full refresh would lose.
        """
        timeline, then = self.timeline, self._version(bound)
        if bound["release"] == NOTHING or not self._changed_parts(bound):
            return None
        if not then:
            return "by hand"
        origins = [(part, timeline.origin(part, then)) for part in self._parts]
        is_withdrawn = any(origin and timeline.withdrawal(part, origin) for part, origin in origins)
        if timeline.summaries[self.release.version].kind == "dated":
            return "by hand" if is_withdrawn or self._has_restated_date(then) else None
        if is_withdrawn:
            return "refresh"
        if not (diff := self._diff(then)):
            return "by hand"
        if self.release.record.merge:
            return "refresh" if diff.removed or (diff.changed and not increment.key) else None
        if diff.removed:
            return "by hand"
        return "refresh" if diff.changed else None

    def is_replaced_each_date(self) -> bool:
        return self.timeline.summaries[self.release.version].kind == "dated" and len(self.timeline.last_of_date) > 1

    @functools.cached_property
    def _parts(self) -> list[Part]:
        return [part for part in self.timeline.parts if self.timeline.origin(part, self.release.version)]

    def _version(self, bound: Bound) -> int:
        return self.timeline.version_of(bound["release"]) or 0

    def _changed_parts(self, bound: Bound) -> dict[Part, bool]:
        """Return the slices that differ from an earlier release's, each with whether that release had it."""
        timeline, then, found = self.timeline, self._version(bound), {}
        is_remade = not then and bound["release"] != NOTHING
        for part in timeline.parts_read(Read("", "", "", *bound.get("kept", ()))):
            old, new = timeline.origin(part, then), timeline.origin(part, self.release.version)
            if (old and old.mark) != (new and new.mark):
                found[part] = bool(old) or is_remade
        return found

    def _is_made_again(self, part: Part, had_part: bool, bound: Bound, newest: str, increment: Increment) -> bool:
        """`newest` is the last period that the model has. By itself, it finds only what is later."""
        period, then = str(part[0]), self._version(bound)
        if increment.windows is None:
            return not had_part and period > newest
        if not any(window.covers(self.window(period, period)) for window in increment.windows):
            return False
        if increment.empties_window():
            return True
        day, column = as_business_date(period), str(self.release.partition_column)
        if increment.replaces_by(column) and self.release.partition_rows([day])[day]:
            return True
        beside = self.timeline.parts_read(Read("", "", "", period, period))
        had_period = any(self.timeline.origin(other, then) for other in beside)
        return not had_part and bool(increment.key or not had_period)

    def _has_restated_date(self, then: int) -> bool:
        summaries = self.timeline.summaries
        seen = {summary.day: summary.parts for version, summary in summaries.items() if version <= then}
        later = (summary for version, summary in summaries.items() if then < version <= self.release.version)
        return any(seen.get(summary.day, summary.parts) != summary.parts for summary in later)

    def _diff(self, then: int) -> Diff | None:
        """Return None if the releases cannot be compared, as when the earlier one has been cleaned."""
        if then not in self._diffs:
            table = self.release.table
            record = table.record(then)
            try:
                self._diffs[then] = compare(LakeRelease.of(table, record), self.release, ()) if record else None
            except DataRaftError:
                self._diffs[then] = None
        return self._diffs[then]


def sources_of(bound: Iterable[object]) -> dict[str, Source]:
    """Return the lake's releases among some bindings, by the address of their table."""
    return {each.describe()["uri"]: Source(each) for each in bound if isinstance(each, LakeRelease)}


def kept_rows(
    earlier: Sequence[Bound], now: Sequence[Bound], sources: Mapping[str, Source], increment: Increment
) -> list[Bound]:
    """Return what a model holds of its `earlier` releases after a build on those of `now`."""
    found: list[Bound] = []
    compared = [bound for bound in earlier if bound.get("uri") and not bound.get("lookup")]
    for uri in dict.fromkeys(bound["uri"] for bound in compared):
        own = [bound for bound in compared if bound["uri"] == uri]
        if uri in sources:
            found += sources[uri].kept(own, increment)
        else:
            found += [bound for bound in own if bound not in now]
    return found
