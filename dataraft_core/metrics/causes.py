"""The deliveries behind a change between two releases, followed upstream to those that came from outside."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any

from dataraft_core.definition.made_from import all_inputs
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.display.text import counted
from dataraft_core.errors import DataRaftError, choices
from dataraft_core.lake.diff import Diff, compare
from dataraft_core.lake.lineage import Lineage, Link
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.timeline import Origin, Part, Timeline, slice_of


@dataclass(frozen=True)
class Mover:
    """A delivery that gave a slice other rows.

    Attributes:
        product: The id of its product.
        business_date: The date that it was for, if it has one.
        partition: Its value, if the product has an `Each`.
        release: The id of the release that it made.
        kind: `correction`, `addition` or `rollback`, or `code` if the same data was put through other code.
        at: When it was published.
        by: Who ran it, as they said.
        reason: Why.
        through: The products by way of which it reached the figure, the nearest to it first.
    """

    product: str
    business_date: date | None
    partition: str | None
    release: str
    kind: str
    at: datetime
    by: str | None
    reason: str | None
    through: tuple[str, ...] = field(compare=False)
    title: str = field(repr=False, compare=False)
    sides: tuple[LakeRelease | None, LakeRelease] = field(repr=False, compare=False)

    @functools.cached_property
    def diff(self) -> Diff | None:
        """The rows that it added, removed and changed. None if they have been cleaned away."""
        try:
            return compare(*self.sides, ())
        except DataRaftError:
            return None

    @property
    def sentence(self) -> str:
        """What happened, for someone who knows no code. It holds no cell value."""
        did = {
            "correction": "was corrected",
            "addition": "arrived",
            "rollback": "was rolled back",
            "code": "was worked out again, with changed code or rules,",
        }
        said = f"{self.title} {did[self.kind]} on {self.at:%Y-%m-%d at %H:%M} UTC"
        said += f" by {self.by}" if self.by else ""
        said += f" ({self.reason})" if self.reason else ""
        reached = f" It reached the figure through {choices(self.through)}." if self.through else ""
        return f"{said}: {self._rows()}.{reached}"

    def describe(self) -> dict[str, Any]:
        """Return it as JSON-ready data, with no cell values."""
        names = ("product", "business_date", "partition", "release", "kind", "at", "by", "reason", "through")
        return {name: getattr(self, name) for name in names} | {"rows": self.diff and self.diff.describe()}

    def _rows(self) -> str:
        if not (diff := self.diff):
            return "its rows have since been cleaned away"
        told = [f"{counted(diff.changed, 'row')} changed in {choices(diff.columns)}"] if diff.changed else []
        told += [
            f"{counted(count, 'row')} {how}"
            for how, count in (("added", diff.added), ("removed", diff.removed))
            if count
        ]
        return ", ".join(told) or "no row differs"


@dataclass
class Tracing:
    lineage: Lineage
    _found: dict[tuple[Timeline, Part, int, int], list[Mover]] = field(default_factory=dict)

    def movers(self, timeline: Timeline, part: Part, then: int, now: int, through: tuple[str, ...] = ()) -> list[Mover]:
        """Return what has made a slice differ between two versions."""
        key = (timeline, part, then, now)
        if key not in self._found:
            self._found[key] = []
            self._found[key] = list(dict.fromkeys(self._movers(timeline, part, then, now, through)))
        return self._found[key]

    def _movers(self, timeline: Timeline, part: Part, then: int, now: int, through: tuple[str, ...]) -> Iterator[Mover]:
        old, new = timeline.origin(part, then), timeline.origin(part, now)
        if not new or (old and old.mark == new.mark):
            return
        links = list(self.lineage.links(timeline, new.made_in))
        if not links or new.made_in != new.version:
            yield from _own_deliveries(timeline, part, then, now, through)
            return
        before = list(self.lineage.links(timeline, old.made_in)) if old else []
        upstream = list(self._of_inputs(before, links, (timeline.table.product, *through)))
        yield from upstream
        has_other_code = bool(old and _has_other_code(timeline, old, new))
        has_other_source = bool(old and _sources(timeline, old) != _sources(timeline, new))
        if has_other_source or not (old or upstream):
            yield _mover(timeline, part, then, new, "correction" if old else "addition", through)
        elif has_other_code or not upstream:
            yield _mover(timeline, part, then, new, "code", through)

    def _of_inputs(self, before: Sequence[Link], links: Sequence[Link], through: tuple[str, ...]) -> Iterator[Mover]:
        for link in links:
            earlier = [each.version for each in before if each.timeline is link.timeline]
            if before and not earlier:
                # An input that the run did not have before is a change of code.
                continue
            if not before and (link.read.is_lookup or not link.read.first):
                # A new slice has come about for its own period, and not for the whole tables that it joins.
                continue
            then = min(earlier, default=0)
            for part in link.timeline.parts_read(link.read):
                yield from self.movers(link.timeline, part, min(then, link.version), max(then, link.version), through)


def _own_deliveries(timeline: Timeline, part: Part, then: int, now: int, through: tuple[str, ...]) -> Iterator[Mover]:
    """Yield each delivery of a slice that brought other rows. Its rows are compared with the last that are kept."""
    origins = timeline.origins_between(part, then, now)
    last, removed = timeline.origin(part, then), timeline.table.removed()
    for origin in origins:
        if last and last.mark == origin.mark:
            continue
        summary = timeline.summaries[origin.version]
        is_next_date = last and summary.kind == "dated" and summary.day != timeline.summaries[last.version].day
        kind = "correction" if last and not is_next_date else "addition"
        if summary.restored:
            kind = "rollback"
        elif last and timeline.summaries[last.made_in].digest == timeline.summaries[origin.made_in].digest:
            kind = "code"
        yield _mover(timeline, part, then, origin, kind, through)
        last = origin
        if origin.version not in removed:
            then = origin.version


def _mover(timeline: Timeline, part: Part, then: int, origin: Origin, kind: str, through: tuple[str, ...]) -> Mover:
    table, own = timeline.table, slice_of(part)
    record = _record(timeline, origin.version)
    earlier = table.latest_record(then)
    # The delivery's own release may have been cleaned, although its rows still stand.
    new = LakeRelease.of(table, timeline.current if timeline.current and timeline.origin(part) == origin else record)
    old = LakeRelease.of(table, earlier) if earlier else None
    if own.partition is not None:
        old, new = old and old.only([own.partition]), new.only([own.partition])
    who = record.rollback or record
    about = (own.period or record.business_date, own.value, record.id, kind, record.published_at, who.by, who.reason)
    return Mover(table.product, *about, through, timeline.title(part), (old, new))


def _record(timeline: Timeline, version: int) -> ReleaseRecord:
    record = timeline.table.record(version)
    assert record
    return record


def _has_other_code(timeline: Timeline, old: Origin, new: Origin) -> bool:
    def code_of(origin: Origin) -> Any:
        record = _record(timeline, origin.made_in)
        models = [(each.get("sql"), each.get("vars")) for each in record.inputs.values()]
        return record.definition and (record.definition["code"], models)

    before, after = code_of(old), code_of(new)
    return bool(before and after and before != after)


def _sources(timeline: Timeline, origin: Origin) -> list[str | None]:
    """Return the digests of a run's inputs that are no products."""
    inputs = all_inputs(timeline.table.product, _record(timeline, origin.made_in))
    return [described["digest"] for described in inputs.values() if "digest" in described]
