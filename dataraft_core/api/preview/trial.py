"""Running one changed product, or one bundle, in the scratch lake."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

from dataraft_core.api import shorthand
from dataraft_core.api.bundles import bundle_plan
from dataraft_core.api.hosted import Published
from dataraft_core.api.planning import options_for
from dataraft_core.api.released import replayed
from dataraft_core.api.state.survey import Look
from dataraft_core.api.values import Values
from dataraft_core.definition.check import Check
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import WITHDRAWN
from dataraft_core.definition.slice import Slice
from dataraft_core.execution.bundle import execute_bundle
from dataraft_core.execution.executor import execute
from dataraft_core.execution.result import BundleResult, Event, Result
from dataraft_core.lake.lake import Lake
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.timeline import slice_of
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.plan.planner import Planner

_WORST_FIRST = ("error", "failed", "warning", "waived", "skipped", "passed")


@dataclass
class Tally:
    """What the runs of one product came to. It keeps none of their rows."""

    statuses: dict[Slice, str] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    blocked: dict[str, list[str]] = field(default_factory=dict)
    messages: dict[str, None] = field(default_factory=dict)

    def note(self, result: Result, run: Slice, checks: Mapping[str, Check]) -> None:
        self.statuses[run] = "completed" if result.ok else result.status
        for name, check in checks.items():
            earlier = self.checks.get(name, replace(check, failed=0, total=0))
            worst = min(earlier, check, key=lambda each: _WORST_FIRST.index(each.status))
            self.checks[name] = replace(worst, failed=earlier.failed + check.failed, total=earlier.total + check.total)
        if blocking := [name for name, check in checks.items() if check.blocks]:
            self.statuses[run] = "blocked"
            self.blocked[run.label(result.definition.dated_by) or "the table"] = blocking
        elif result.status == "error" and len(self.messages) < 3:
            self.messages[str(result.failure).partition("\n")[0]] = None


@dataclass
class Trial:
    looks: Sequence[Look]
    """One product, or the members of a bundle."""
    lake: Lake
    execution: ExecutionConfig
    published: Published
    models: Mapping[tuple[str, str], Any]
    """What is read in place of each dbt model, by the id of its product and the name of the input."""
    progress: Callable[[Event], object]
    tallies: dict[str, Tally] = field(default_factory=dict)

    def run(self, days: Sequence[date | str], remade: bool, rechecked: Sequence[Look]) -> None:
        """Try the slices of some dates, or all that production has.

        Args:
            days: The dates.
            remade: Whether their rows are made again. Otherwise, or if a source is gone, the released ones are used.
            rechecked: The products whose checks have changed. Those are tried on all other released slices too.
        """
        self.tallies = {look.id: Tally() for look in self.looks}
        asked = list(self._slices(days))
        for run in asked:
            is_released = all(self._origin(look, run) for look in self.looks)
            if remade or not is_released or self.looks[0].bundle:
                self._deliver(run)
        for look in rechecked:
            for run in self._released(look):
                if self.tallies[look.id].statuses.get(run, "missing") == "missing":
                    self._replay(look, run, write=run in asked and not look.bundle, is_stand_in=remade and run in asked)

    def _slices(self, days: Sequence[date | str]) -> Iterator[Slice]:
        lead = next((look for look in self.looks if look.hosted.needs_date), self.looks[0])
        released, period = self._released(lead), lead.product.dated_by
        if days and lead.hosted.needs_date:
            spans = [period.span(day) if period else (lead.plan.business_date(day),) * 2 for day in days]
            starts = [start for span in spans for start in (period.each(*span) if period else span[:1])]
            for start in dict.fromkeys(filter(period.expects, starts) if period else starts):
                own = [run for run in released if run.period == start]
                yield from own or Values(lead.plan, lead.hosted.execution).to_run([start])
        elif released:
            yield from released
        else:
            yield from self._first_slices(lead)

    def _first_slices(self, look: Look) -> list[Slice]:
        """Return the slices of a new product: those of the periods that its inputs have."""
        values, period = Values(look.plan, look.hosted.execution), look.product.dated_by
        if not (look.hosted.needs_date and period):
            return [] if look.hosted.needs_date else values.to_run([None])
        starts: set[date] = set()
        for upstream in (each.product for each in look.product.readings.values()):
            found = self.published(upstream)
            if upstream.period and hasattr(found, "release"):
                release = found.release()
                for part in release.record.division.slices(release.partitions()):
                    starts.update(period.each(*period.overlapping(upstream.period, part.period)))
        return values.to_run(sorted(filter(period.expects, starts)))

    def _released(self, look: Look) -> list[Slice]:
        """Return what the runs were for that delivered production's rows."""
        timeline = look.timeline
        if not (timeline and timeline.current):
            return []
        origins = filter(None, map(timeline.origin, timeline.parts))
        summaries = [timeline.summaries[version] for version in sorted({origin.made_in for origin in origins})]
        runs = {slice_of((each.day if look.hosted.needs_date else None, each.value)) for each in summaries}
        return sorted(runs, key=lambda run: (str(run.period), str(run.value)))

    def _production(self, look: Look) -> LakeRelease | None:
        timeline = look.timeline
        return LakeRelease.of(timeline.table, timeline.current) if timeline and timeline.current else None

    def _origin(self, look: Look, run: Slice) -> Any:
        release = self._production(look)
        origin = look.plan.origin(release, run) if release else None
        is_other_date = origin and run.period and not look.product.period and origin.record.business_date != run.period
        return None if is_other_date else origin

    def _plan(self, look: Look) -> Plan:
        return Planner(shorthand, self.execution, self.models, self.published).plan(look.product, self.lake)

    def _options(self, plan: Plan, run: Slice, **more: Any) -> Options:
        options = options_for(plan, run.period, None, run.value, upstream=False, **more)
        return replace(options, evidence=None)

    def _deliver(self, run: Slice) -> None:
        look, origins = self.looks[0], {each: origin for each in self.looks if (origin := self._origin(each, run))}
        more = {
            "carried": tuple(waiver for origin in origins.values() for waiver in origin.record.waivers),
            "archived": {each.id: each.archived(origin.version) for each, origin in origins.items()},
        }
        if look.bundle:
            sources: dict[str, dict[str, Any]] = {}
            for (id, name), model in self.models.items():
                sources.setdefault(id, {})[name] = model
            bundle = bundle_plan(look.bundle, self.execution, sources, None, self.lake, self.published)
            result = self._finish(execute_bundle(bundle, self._options(bundle.own, run, **more)))
        else:
            plan = self._plan(look)
            result = self._finish(execute((plan, self._options(plan, run, full=plan.merges, **more))))
        members = result.members if isinstance(result, BundleResult) else {}
        for id, tally in self.tallies.items():
            checks = {**result.checks, **(members[id].checks if id in members else {})}
            if WITHDRAWN in checks and checks[WITHDRAWN].blocks:
                # The source no longer has what was published.
                tally.statuses[run] = "missing"
            else:
                tally.note(result, run, checks)

    def _replay(self, look: Look, run: Slice, write: bool, is_stand_in: bool) -> None:
        """Put released rows through the gate. Where they only stand in for a source, passing proves nothing."""
        plan, release, tally = self._plan(look), self._production(look), self.tallies[look.id]
        assert release
        partition = plan.change.own(run).partition
        options = replace(self._options(plan, Slice()), write=write and not plan.product.value_column)
        result = self._finish(execute(replayed(plan, release, None if partition is None else [partition], options)))
        tally.note(result, run, result.checks)
        if is_stand_in and result.ok:
            tally.statuses[run] = "missing"

    def _finish(self, events: Iterator[Event]) -> Result:
        for event in events:
            self.progress(event)
        return event.result
