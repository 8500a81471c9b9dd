"""How a product's recent periods went, for its owner's page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime

from dataraft_core.api.backtest import Backtest, replay_lake
from dataraft_core.api.due import periods_of, recent_periods
from dataraft_core.api.values import Values
from dataraft_core.commit.arrivals import Arrivals
from dataraft_core.commit.stored_runs import unfinished_publications
from dataraft_core.definition import sla
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice, labels
from dataraft_core.display.plot import Plot
from dataraft_core.display.text import clock, counted, standing
from dataraft_core.execution.sender.memory import Note, all_notes, slice_of
from dataraft_core.history.finding import Finding
from dataraft_core.lake.release import LakeRelease
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.validation import date_users

_SHOWN = {"hour": 72, "day": 91, "week": 26, "month": 24, "quarter": 16, "year": 10}
_WORST_FIRST = ("blocked", "missing", "late", "pending", "on time", "published", "not expected")
_LATEST_PROBLEMS, _LATEST_RELEASES = 5, 90


@dataclass(frozen=True)
class Day:
    """One period of the calendar."""

    start: date
    label: str
    state: str
    """`on time`, `late`, `published`, `blocked`, `missing`, `pending` or `not expected`."""
    detail: str


@dataclass(frozen=True)
class Trouble:
    title: str
    lines: list[str]
    is_open: bool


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
    facts: Mapping[str, str]
    unit: str
    days: list[Day]
    rows: list[tuple[str, int | None]]
    """The rows of each period, or of each release."""
    troubles: list[Trouble]
    unusual: list[Unusual] | None
    """The latest first. None if its history was not looked at."""


def overview(plan: Plan, days: list[date], alarms: Mapping[str, Sequence[Finding]] | None = None) -> Overview:
    """Describe the given periods of a product or, with none, its recent ones. `alarms` are those of a backtest."""
    product, notes = plan.product, all_notes(plan)
    release = plan.first_port.current_release()
    if not any(date_users(plan, write=True)):
        days = []
    elif not days:
        days = recent_periods(product, _SHOWN[periods_of(product).unit], sla.now())
    blocked = {slice_of(note) for note in notes if note["blocked"]}
    facts = {}
    if owner := product.owner or (product.contract and product.contract.owner):
        facts["Owner"] = owner
    if release:
        facts["Release"] = f"{release.id}, {counted(release.rows, 'row')}, published {clock(release.published_at)}"
    rows: list[tuple[str, int | None]]
    if isinstance(release, LakeRelease) and release.period:
        rows = [(product.label(day), release.only([day]).rows if release.holds(day) else None) for day in days]
    else:
        after = max(release.version - _LATEST_RELEASES, 0) if release else 0
        rows = [(_title(plan, each), each.rows) for each in plan.first_port.releases(after)]
    values, arrivals, calendar = Values(plan), Arrivals(plan), []
    for day in days:
        runs = sorted({*values.expected(day), *(run for run in blocked if run.period == day)}) or [Slice(day)]
        calendar.append(_of_all({run.value: _day(plan, arrivals, run, run in blocked) for run in runs}))
    troubles = [*_unfinished(plan), *(_trouble(plan, note) for note in notes[:_LATEST_PROBLEMS])]
    unit = periods_of(product).unit
    if alarms is None and product.history_rules and not product.each and isinstance(release, LakeRelease):
        alarms = Backtest.of(product.id, replay_lake(plan, _SHOWN[unit], planted=0)).alarms
    unusual = None if alarms is None else _unusual(alarms)
    return Overview(product.id, product.description or "", facts, unit, calendar, rows, troubles, unusual)


def _unusual(alarms: Mapping[str, Sequence[Finding]]) -> list[Unusual]:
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


def _day(plan: Plan, arrivals: Arrivals, run: Slice, is_blocked: bool) -> Day:
    day = run.period
    assert day
    verdicts = {name: arrivals.standing(port, run) for name, port in plan.ports.items() if port.sla}
    statuses = {verdict.status for verdict in verdicts.values()}
    details = [f"{port}: {standing(verdict).plain}" for port, verdict in verdicts.items()]
    period, is_published = periods_of(plan.product), arrivals.was_delivered(plan.first_port, run)
    if is_blocked and is_published:
        details.append("a later delivery was blocked")
    if is_blocked and not is_published:
        state = "blocked"
    elif not is_published and (not period.expects(day) or statuses == {"not_due"}):
        state, details = "not expected", []
    elif "missing" in statuses or (not is_published and not statuses and day < period.before(period.at(sla.now()))):
        state = "missing"
    elif "late" in statuses:
        state = "late"
    elif not is_published or "pending" in statuses:
        state = "pending"
    else:
        state = "on time" if "met" in statuses else "published"
    return Day(day, plan.product.label(day), state, "; ".join(details))


def _title(plan: Plan, release: Release) -> str:
    return release.record.slice.label(plan.product.dated_by) or clock(release.published_at)


def _unfinished(plan: Plan) -> list[Trouble]:
    troubles = []
    for run in unfinished_publications(plan, asking=True):
        lines = [
            f"The port {name} is {status}."
            for name, status in run.ports.items()
            if status not in ("published", "superseded")
        ]
        title = f"{plan.title(run.record.slice)} is unfinished"
        troubles.append(Trouble(title, [*lines, f"To finish it: dataraft retry {run.run_id}"], is_open=True))
    return troubles


def _trouble(plan: Plan, note: Note) -> Trouble:
    title = plan.title(slice_of(note))
    when = clock(datetime.fromisoformat(note["at"]))
    problems = note["problems"] if note["blocked"] else note["before"] or []
    lines = [f"{each['sentence']} ({each['count']:,})" if each["count"] else each["sentence"] for each in problems]
    if note["blocked"]:
        return Trouble(f"{title} was blocked at {when}", lines, is_open=True)
    return Trouble(f"{title} was blocked, and then published at {when}", lines, is_open=False)
