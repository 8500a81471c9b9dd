"""Making stale slices again, each from the releases that are current and through its gate."""

import functools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dataraft_core.api.backfill import Backfill
from dataraft_core.api.hosted_bundle import HostedBundle
from dataraft_core.api.state.problem import Finding
from dataraft_core.api.state.stale import Stale, findings_of, stale_finding, stale_slices
from dataraft_core.api.state.survey import Look, Survey
from dataraft_core.definition.made_from import Read, all_inputs
from dataraft_core.definition.product import Product
from dataraft_core.definition.slice import Slice
from dataraft_core.errors import DbtError, DefinitionError, MissingSourceError, NoReleaseError, explain
from dataraft_core.execution.result import Event, Result
from dataraft_core.lake.lineage import release_of_same_date
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.timeline import Timeline
from dataraft_core.plan.plan import Rebuild
from dataraft_core.plan.releases import CurrentReleases

REASON = "its inputs had changed"


@dataclass
class Rebuilding:
    survey: Survey
    evidence: Any = None
    progress: Callable[[Event], object] = lambda _: None
    only_asked: bool = False
    """Whether the products upstream of those that were asked for are another's to rebuild."""
    _left: list[Finding] = field(default_factory=list)

    def results(self) -> Iterator[Result]:
        """Rebuild each product after those that it was made from. One whose inputs came out the same is left."""
        self.survey.fetch()
        for ids in self.survey.in_order(Look.products_read):
            looks = [self.survey.looks[id] for id in ids if id in self.survey.asked or not self.only_asked]
            runs: dict[Slice, list[Stale]] = {}
            for stale in (each for look in looks for each in stale_slices(self.survey, look)):
                assert stale.look.timeline
                if not stale.obstacle and self.survey.lineage.own_causes(stale.look.timeline, stale.origin.made_in):
                    runs.setdefault(stale.run, []).append(stale)
            if runs:
                yield from self._rebuild(runs)
                self.survey.look_again(looks)

    def left_over(self) -> list[Finding]:
        """Return, after the `results`, what only a person may rebuild."""
        looks = (look for look in self.survey.looks.values() if look.id in self.survey.lineage.known)
        stale = [each for look in looks for each in stale_slices(self.survey, look) if each.obstacle]
        return [*self._left, *findings_of(self.survey, stale)]

    def _rebuild(self, runs: Mapping[Slice, Sequence[Stale]]) -> Iterator[Result]:
        ready: dict[Slice, Rebuild] = {}
        obstacles: dict[str, list[Stale]] = {}
        try:
            self._build_dbt([each for found in runs.values() for each in found])
        except (DbtError, MissingSourceError) as error:
            obstacles[explain(error).partition("\n")[0]] = [each for found in runs.values() for each in found]
        for run, found in () if obstacles else runs.items():
            try:
                ready[run] = self._as_recorded(found)
            except (NoReleaseError, DefinitionError) as error:
                obstacles.setdefault(str(error), []).extend(found)

        def begin(run: Slice, shared: Any) -> Generator[Event]:
            return self._begin(runs[run], run, ready[run], shared)

        for result in Backfill(sorted(ready, key=lambda run: (str(run.period), str(run.value)))).results(
            begin, self.progress
        ):
            if result.status == "missing":
                why = str(result.failure).splitlines()[-1].replace(f"{result.title} ", "it ").rstrip(".")
                why = f"{why[0].upper()}{why[1:]}, so sync leaves it."
                obstacles.setdefault(why, []).extend(runs[result.record.slice])
            else:
                yield result
        for why, found in obstacles.items():
            for stale in found:
                stale.note_left(why)
            for value in dict.fromkeys(each.part[1] for each in found):
                own = [each for each in found if each.part[1] == value]
                self._left.append(
                    stale_finding(self.survey, own, why, own[0].look.run_command([each.run for each in own]))
                )

    def _begin(self, stale: Sequence[Stale], run: Slice, rebuild: Rebuild, shared: Any) -> Generator[Event]:
        look, published = stale[0].look, functools.partial(self._published, CurrentReleases())
        archived = {each.look.id: each.look.archived(each.origin.made_in) for each in stale}
        more = {"rebuild": rebuild, "shared": shared, "reason": REASON, "archived": archived}
        if look.bundle:
            bundle = HostedBundle(look.bundle, look.hosted.execution, self.evidence)
            members = list(dict.fromkeys(each.look.id for each in stale))
            return bundle.deliver(bundle.options(run, **more), published, members=self._with_readers(look, members))
        hosted = replace(look.hosted, evidence=self.evidence)
        return hosted.deliver(hosted.options(run, **more), published, None)

    def _with_readers(self, look: Look, members: list[str]) -> list[str]:
        """Return some members of a bundle, and those that read them."""
        for id, other in self.survey.looks.items():
            reads = {reading.product.id for reading in other.product.readings.values()}
            if other.bundle is look.bundle and id not in members and reads.intersection(members):
                members.append(id)
        return members

    def _published(self, releases: CurrentReleases, upstream: Product) -> Any:
        """Return the input that stands for a product, or None for one that only ever runs in memory."""
        look = self.survey.looks[upstream.id]
        if not upstream.outputs and not (look.timeline and look.timeline.current):
            return None
        return look.hosted.as_published(releases)

    def _as_recorded(self, slices: Sequence[Stale]) -> Rebuild:
        """Return what must be read as it was. Raises if that cannot be done."""
        releases, digests, values = dict[str, LakeRelease](), dict[str, str](), dict[str, Any]()
        for stale in slices:
            look, timeline, version = stale.look, stale.look.timeline, stale.origin.made_in
            assert timeline
            if look.bundle_id and not look.bundle:
                raise DefinitionError(f"It is published with the bundle {look.bundle_id}, which sync was not given.")
            for each in look.product.readings.values():
                if each.product.outputs and not self.survey.looks[each.product.id].plan.keeps_releases:
                    raise DefinitionError(f"It reads {each.product.id}, which keeps no releases, so sync leaves it.")
            record = timeline.table.record(version)
            if record and look.product.value_column:
                values[look.id] = record.slices
            inputs = all_inputs(look.id, record) if record else {}
            digests |= {name: described["digest"] for name, described in inputs.items() if "digest" in described}
            for link in self.survey.lineage.links(timeline, version):
                of_date = release_of_same_date(timeline, version, link.timeline, link.version)
                if link.read.is_lookup or of_date:
                    release = _kept(link.timeline, link.version if link.read.is_lookup else of_date)
                    if not link.read.is_lookup and release.record.business_date != stale.run.period:
                        raise NoReleaseError(f"{release.product} has no release for that date, so sync leaves it.")
                    releases[link.read.name] = release
        return Rebuild(releases, digests, values)

    def _build_dbt(self, slices: Sequence[Stale]) -> None:
        for look in {each.look for each in slices}:
            for source in (source for source in look.plan.sources if source.has("rebuild")):
                source.raw.rebuild(functools.partial(self._bound_now, look))

    def _bound_now(self, look: Look, bound: Mapping[str, Any]) -> LakeRelease:
        """Return the current release of what was bound to one of dbt's sources."""
        assert look.timeline
        if bound.get("uri"):
            timeline = self.survey.lineage.upstream(look.timeline, Read("", bound["uri"], bound["release"]))
            if timeline.current:
                return LakeRelease.of(timeline.table, timeline.current)
        raise NoReleaseError(f"dbt read {bound['product']}, which has no release in a lake, so sync leaves it.")


def _kept(timeline: Timeline, version: int | None) -> LakeRelease:
    """Return a release that was read or, if a rollback withdrew it, the one that the rollback made."""
    record = timeline.table.record(version or 0)
    assert record
    release = LakeRelease.of(timeline.table, record).unless_withdrawn()
    if release.version in timeline.table.removed():
        raise NoReleaseError(f"The release of {release.product} that it read has been cleaned, so sync leaves it.")
    return release
