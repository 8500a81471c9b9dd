"""The slices whose inputs have changed since they were made, and those that were made without all of theirs."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from dataraft_core.api.state.problem import Concerned, Finding, date_options
from dataraft_core.api.state.survey import Look, Survey
from dataraft_core.commit.attempts import Attempt, Listed
from dataraft_core.definition import sla
from dataraft_core.definition.slice import Gap, Slice, absent_by_product
from dataraft_core.lake.inherited import Inherited
from dataraft_core.lake.lineage import Cause, since
from dataraft_core.lake.timeline import Origin, Part, slice_of


class Stale(NamedTuple):
    """One stale slice."""

    look: Look
    part: Part
    origin: Origin
    causes: frozenset[Cause]

    @property
    def run(self) -> Slice:
        """What the run that made it was for."""
        assert self.look.timeline
        summary = self.look.timeline.summaries[self.origin.made_in]
        run = slice_of((summary.day, summary.value))
        return run if self.look.hosted.needs_date else Slice(value=run.value)

    @property
    def obstacle(self) -> str | None:
        """Why only a person may rebuild it."""
        plan = self.look.plan
        if self.origin.made_in != self.origin.version:
            return "It was rolled back, which sync does not undo."
        if plan.merges:
            return "It has changes, which sync does not make again."
        if adding := next((port for port in plan.ports.values() if port.mode != "replace"), None):
            return f"Its port {adding.name} would get the rows a second time, so sync leaves it."
        return None

    @property
    def left_as(self) -> Listed:
        """The name of the record with which `sync` says that it could not rebuild this delivery."""
        return Listed(f"{self.look.id}-{self.origin.version}", 1, self.origin.version, "left")

    def why_left(self) -> str | None:
        if self.left_as not in self.look.listed:
            return None
        return self.look.attempts.read([self.left_as])[0].message

    def note_left(self, why: str) -> None:
        if self.left_as not in self.look.listed:
            self.look.attempts.put(self.left_as, Attempt("left", "", sla.now().isoformat(), message=why))


def stale_slices(survey: Survey, look: Look) -> Iterator[Stale]:
    if not (timeline := look.timeline):
        return
    for part in timeline.parts:
        origin = timeline.origin(part)
        is_derived = origin and timeline.summaries[origin.made_in].reads
        if origin and is_derived and (causes := survey.lineage.causes(timeline, origin.made_in)):
            yield Stale(look, part, origin, causes)


def findings_of(survey: Survey, slices: Sequence[Stale]) -> Iterator[Finding]:
    """Yield a finding for what only a person may rebuild, and then one for all else that has the same origin."""
    by_hand: dict[tuple[str, str, str | None], list[Stale]] = {}
    by_sync: dict[frozenset[str], list[Stale]] = {}
    for each in slices:
        if obstacle := each.obstacle or each.why_left():
            by_hand.setdefault((each.look.id, obstacle, each.part[1]), []).append(each)
        else:
            by_sync.setdefault(frozenset(cause.product for cause in each.causes), []).append(each)
    for found in by_sync.values():
        yield stale_finding(survey, found, "", ["sync"])
    for (_, obstacle, _), found in by_hand.items():
        yield stale_finding(survey, found, obstacle, found[0].look.run_command([each.run for each in found]))


def stale_finding(survey: Survey, slices: Sequence[Stale], remark: str, command: Sequence[str]) -> Finding:
    causes = {cause for each in slices for cause in each.causes}
    sentences = [f"since it was made, {since(causes, survey.lineage)}.", remark]
    beside = {id for each in slices if len(each.look.product.inputs) > 1 for id in _read_by(each.look)}
    whole = (each.product for each in causes if each.part == (None, None) and each.how == "was replaced")
    if tables := sorted(beside.intersection(whole)):
        sentences.append(f"If {tables[0]} is only looked up, read it as Input({tables[0]}, lookup=True).")
    by_product: dict[Look, list[Slice]] = {}
    for each in slices:
        by_product.setdefault(each.look, []).append(slice_of(each.part))
    concerned = [Concerned(look.id, look.product.period, parts) for look, parts in by_product.items()]
    return Finding("stale", concerned, " ".join(filter(None, sentences)), command, stands=True)


def _read_by(look: Look) -> list[str]:
    return [reading.product.id for reading in look.product.readings.values()]


def made_with_gaps(survey: Survey, look: Look, stale: Collection[Part]) -> Iterator[Finding]:
    """Yield what a product lacks since one upstream does, if that one was not asked about. Stale slices aside."""
    timeline = look.timeline
    if not (timeline and timeline.current and any(summary.reads for summary in timeline.summaries.values())):
        return
    others = {id for id, other in survey.looks.items() if id not in survey.asked}
    if not others and survey.lineage.known.keys() >= {
        read.product for read in timeline.reads(timeline.current.version)
    }:
        return
    lacking: dict[tuple[Gap, ...], list[Slice]] = {}
    for part in (part for part in timeline.parts if part not in stale):
        gaps = Inherited.of(survey.lineage, timeline, timeline.current.version, [part]).gaps()
        if gaps := [gap for gap in gaps if gap.product not in survey.asked]:
            lacking.setdefault(tuple(gaps), []).append(slice_of(part))
    if lacking:
        absent = absent_by_product(dict.fromkeys(gap for gaps in lacking for gap in gaps))
        reason = " and ".join(f"{product} had no rows for {named}" for product, named in absent.items())
        concerned = [Concerned(look.id, look.product.period, [part for parts in lacking.values() for part in parts])]
        first = next(iter(absent))
        days = (gap.business_date for gaps in lacking for gap in gaps if gap.product == first)
        command = ["status", first, *date_options(days, survey.lineage.period_of(first))]
        yield Finding("missing", concerned, f"it was made when {reason}.", command, stands=True)
