"""How the recent periods of products and bundles went, for their owner's page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

from dataraft_core.api.backtest import Backtest, replay_lake
from dataraft_core.api.due import periods_of, recent_periods
from dataraft_core.api.hosted_bundle import dating_product
from dataraft_core.api.log import LogEntry, entries_of
from dataraft_core.api.state.problem import Problem, State
from dataraft_core.api.state.status import Dates, owners_of
from dataraft_core.api.state.survey import Look, Subject, Survey
from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.definition import sla
from dataraft_core.definition.bundle import products_in
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice, labels
from dataraft_core.display.plot import Plot
from dataraft_core.display.text import clock, counted, standing
from dataraft_core.errors import DataRaftError
from dataraft_core.execution.sender.memory import read_note
from dataraft_core.history.finding import Finding
from dataraft_core.lake.release import LakeRelease
from dataraft_core.plan.plan import Plan

_SHOWN = {"hour": 72, "day": 91, "week": 26, "month": 24, "quarter": 16, "year": 10}
_WORST_FIRST = (
    *("error", "blocked", "missing", "behind", "stale"),
    *("late", "pending", "on time", "published", "not expected"),
)
_LATEST_RELEASES, _MOST_EVENTS, _MOST_CAUSES = 90, 100, 5

Alarms = Mapping[str, Sequence[Finding]]


@dataclass(frozen=True)
class Day:
    """One period of the calendar."""

    start: date
    label: str
    state: str
    """A kind of problem, or else `on time`, `late`, `published`, `pending` or `not expected`."""
    detail: str
    events: str = ""
    """The kinds of its waivers, corrections and rollbacks."""


@dataclass(frozen=True)
class Happening:
    """A waiver, a correction, a rollback or a failed attempt."""

    what: str
    label: str
    entry: LogEntry


@dataclass(frozen=True)
class Unusual:
    """A finding of the history rule."""

    label: str
    sentence: str
    is_strong: bool
    plot: Plot


@dataclass(frozen=True)
class Overview:
    product: str
    about: str
    state: str
    """The worst kind of its problems, or `well`."""
    facts: Mapping[str, str]
    unit: str = "day"
    days: Sequence[Day] = ()
    rows: Sequence[tuple[str, int | None]] = ()
    """The rows of each period, or of each release."""
    happenings: Sequence[Happening] = ()
    """The latest first."""
    causes: Sequence[str] = ()
    """What blocks its deliveries, as their senders were told."""
    unusual: list[Unusual] | None = None
    """The latest first. None if its history was not looked at."""


def overviews(survey: Survey, state: State, dates: Dates, alarms: Alarms | None = None) -> list[Overview]:
    """Describe each product and bundle, those with problems first. `alarms` are those of a backtest."""
    found = []
    for subject in (subject for subject in survey.subjects if subject.id in state.products):
        looks = [survey.looks[product.id] for product in products_in([subject])]
        ids = {
            subject.id,
            *(look.id for look in looks),
            *(look.run_as for look in looks if look.id in survey.lineage.known),
        }
        problems = [problem for problem in state.problems if problem.product in ids]
        worst = min((problem.kind for problem in problems), key=_WORST_FIRST.index, default="well")
        facts = {"Owner": ", ".join(owners_of(subject))} if owners_of(subject) else {}
        overview = Overview(subject.id, subject.description or "", worst, facts)
        try:
            found.append(_detailed(overview, subject, looks, problems, dates, alarms))
        except (OSError, DataRaftError):
            # That its lake cannot be read is among the problems.
            found.append(overview)
    return sorted(found, key=lambda overview: overview.state == "well")


def _detailed(
    overview: Overview,
    subject: Subject,
    looks: Sequence[Look],
    problems: Sequence[Problem],
    dates: Dates,
    alarms: Alarms | None,
) -> Overview:
    lead = next((look for look in looks if look.id == dating_product(subject).id), looks[0])
    plan, unit, facts = lead.plan, periods_of(lead.product).unit, dict(overview.facts)
    for look in looks:
        if held := look.plan.first_port.current_release():
            told = f"{held.id}, {counted(held.rows, 'row')}, published {clock(held.published_at)}"
            facts["Release" if look.id == subject.id else look.id] = told
    days = (
        list(dates(lead.product) or recent_periods(lead.product, _SHOWN[unit], sla.now()))
        if lead.hosted.needs_date
        else []
    )
    happenings, release = _happenings(subject, looks, lead), plan.first_port.current_release()
    if alarms is None and plan.product.history_rules and not plan.product.each and isinstance(release, LakeRelease):
        alarms = Backtest.of(plan.id, replay_lake(plan, _SHOWN[unit], planted=0, blocking=False)).alarms
    return replace(
        overview,
        facts=facts,
        unit=unit,
        days=_calendar(lead, days, problems, happenings),
        rows=_rows(plan, release, days),
        happenings=happenings[:_MOST_EVENTS],
        causes=_causes(lead, [problem for problem in problems if problem.kind == "blocked"]),
        unusual=None if alarms is None else _unusual(alarms),
    )


def _happenings(subject: Subject, looks: Sequence[Look], lead: Look) -> list[Happening]:
    ids = dict.fromkeys([subject.id, *(look.id for look in looks)]) if lead.timeline else ()
    entries = [entry for id in ids for entry in entries_of(lead.plan.first_port.raw, id, only_notable=True)]
    found = []
    for entry in sorted(entries, key=lambda entry: entry.at, reverse=True):
        label = Slice(entry.business_date, entry.partition).label(lead.product.dated_by)
        if entry.product != subject.id:
            label = f"{label} {entry.product}".strip()
        if entry.kind != "delivery" or entry.replaced:
            found.append(Happening("correction" if entry.kind == "delivery" else entry.kind, label, entry))
    return found


def _calendar(
    look: Look, days: Sequence[date], problems: Sequence[Problem], happenings: Sequence[Happening]
) -> list[Day]:
    plan, values, calendar = look.plan, look.hosted.values(), []
    arrivals = Arrivals(plan, look.shared.log(plan) if plan.follows_log else None)
    by_day: dict[date | None, dict[Slice, Problem]] = {}
    for problem in sorted(problems, key=lambda problem: _WORST_FIRST.index(problem.kind), reverse=True):
        by_day.setdefault(problem.business_date, {})[problem.slice] = problem
    has_begun = False
    for day in days:
        wrong = by_day.get(day, {})
        runs = sorted({*values.expected(day), *wrong}, key=lambda run: run.value or "") or [Slice(day)]
        found = _of_all({run.value: _day(plan, arrivals, run, wrong.get(run)) for run in runs})
        has_begun |= found.state not in ("pending", "not expected")
        if found.state == "pending" and not has_begun and day != days[-1]:
            found = replace(found, state="not expected", detail="")
        kinds = (each.what for each in happenings if each.entry.business_date == day)
        noted = dict.fromkeys(kind for kind in kinds if kind in ("waiver", "correction", "rollback"))
        calendar.append(replace(found, events=", ".join(noted)))
    return calendar


def _rows(plan: Plan, release: Release | None, days: Sequence[date]) -> list[tuple[str, int | None]]:
    if isinstance(release, LakeRelease) and release.period:
        return [(plan.product.label(day), release.only([day]).rows if release.holds(day) else None) for day in days]
    after = max(release.version - _LATEST_RELEASES, 0) if release else 0
    return [(_title(plan, each), each.rows) for each in plan.first_port.releases(after)]


def _causes(look: Look, blocked: Sequence[Problem]) -> list[str]:
    """Return what the reports for the senders said, if this machine has written them."""
    causes = []
    for problem in blocked[-_MOST_CAUSES:]:
        note, label = read_note(look.plan, problem.slice), problem.slice.label(look.product.dated_by)
        for each in note["problems"] if note else ():
            sentence = f"{each['sentence']} ({each['count']:,})" if each["count"] else each["sentence"]
            causes.append(f"{label}: {sentence}" if label else sentence)
    return causes


def _unusual(alarms: Alarms) -> list[Unusual]:
    found = [(label, each) for label in reversed(list(alarms)) for each in alarms[label]]
    return [Unusual(label, each.sentence, each.is_strong, Plot.of(each.course, each.usual)) for label, each in found]


def _of_all(days: Mapping[str | None, Day]) -> Day:
    """Return a period as its worst value stands, and say which values are not well."""
    worst = min(days.values(), key=lambda day: _WORST_FIRST.index(day.state))
    if None in days:
        return worst
    details = []
    for state in _WORST_FIRST:
        if values := [Slice(value=value) for value, day in days.items() if day.state == state]:
            is_well = _WORST_FIRST.index(state) > _WORST_FIRST.index("pending")
            details.append(f"{len(values):,} {state}" if is_well else f"{state}: {labels(values, None)}")
    return replace(worst, detail="; ".join(details))


def _day(plan: Plan, arrivals: Arrivals, run: Slice, problem: Problem | None) -> Day:
    day = run.period
    assert day
    if problem:
        return Day(day, plan.product.label(day), problem.kind, f"the port {problem.port}" if problem.port else "")
    verdicts = {name: arrivals.standing(port, run) for name, port in plan.ports.items() if port.sla}
    statuses = {verdict.status for verdict in verdicts.values()}
    details = [f"{port}: {standing(verdict).plain}" for port, verdict in verdicts.items()]
    if arrivals.was_delivered(plan.first_port, run):
        state = "late" if "late" in statuses else "on time" if statuses == {"met"} else "published"
    elif not periods_of(plan.product).expects(day) or (statuses and "pending" not in statuses):
        state, details = "not expected", []
    else:
        state = "pending"
    return Day(day, plan.product.label(day), state, "; ".join(details))


def _title(plan: Plan, release: Release) -> str:
    return release.record.slice.label(plan.product.dated_by) or clock(release.published_at)
