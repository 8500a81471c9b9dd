"""The deliveries that were blocked or failed, and that nothing has taken the place of."""

from collections.abc import Iterator

from dataraft_core.api.state.problem import Finding, Kind
from dataraft_core.api.state.survey import Look
from dataraft_core.commit.attempts import Attempt, Listed, last_failed, slice_attempted
from dataraft_core.definition.slice import WHOLE, Slice
from dataraft_core.lake.timeline import Timeline, part_of, slice_of


def open_attempts(look: Look) -> list[Attempt]:
    listed, timeline = last_failed(look.listed), look.timeline
    if not (listed and timeline) or look.bundle_id:
        return look.attempts.read(listed)
    delivered = _last_versions(look, timeline)
    listed = [each for each in listed if delivered.get(each.slice_name, 0) <= each.after]
    attempts = zip(listed, look.attempts.read(listed), strict=True)
    return [attempt for each, attempt in attempts if not _is_covered(look, timeline, each, attempt)]


def failures(look: Look, attempts: list[Attempt]) -> Iterator[Finding]:
    """Yield one finding for the dates that failed alike."""
    alike: dict[tuple[object, ...], list[Attempt]] = {}
    for attempt in attempts:
        cause = attempt.message.partition(" (")[0] if attempt.status == "blocked" else _cause(look, attempt)
        key = (attempt.status, cause, attempt.partition, _stands(look, attempt), attempt.dagster_run_id is None)
        is_alone = attempt.is_given or not look.product.inputs
        alike.setdefault((attempt.run_id,) if is_alone else key, []).append(attempt)
    for found in alike.values():
        last, slices = max(found, key=lambda attempt: attempt.at), [attempt.slice for attempt in found]
        kind: Kind = "blocked" if last.status == "blocked" else "error"
        cause, stands = last.message if kind == "blocked" else _cause(look, last), _stands(look, last)
        reason = f"{'it' if len(found) == 1 else 'the latest'} {cause.rstrip('.')}."
        if stands:
            reason += f" The earlier delivery stands (to keep it: dataraft retry {last.run_id} --abandon)."
        reason += " Correct it first." if kind == "blocked" else " Repair that first."
        command = look.run_command(slices, last.is_given)
        yield look.finding(kind, slices, reason, command, dagster_run_id=last.dagster_run_id, stands=stands)


def _cause(look: Look, attempt: Attempt) -> str:
    """Return the first line of an error, without the name of its run."""
    label = attempt.slice.label(look.product.dated_by)
    _, title, cause = attempt.message.partition(f"{look.run_as} for {label} " if label else f"{look.run_as} ")
    return (cause if title else f"failed: {attempt.message}").partition("\n")[0]


def _stands(look: Look, attempt: Attempt) -> bool:
    """Return whether readers have an earlier delivery of the slice that failed."""
    timeline = look.timeline
    if not (timeline and timeline.current):
        return False
    if look.product.period or look.product.each:
        return timeline.origin(part_of(look.plan.change.own(attempt.slice))) is not None
    return slice_attempted(look.plan, attempt.slice) == WHOLE or part_of(attempt.slice)[0] in timeline.last_of_date


def _last_versions(look: Look, timeline: Timeline) -> dict[str, int]:
    """Return the version of each slice's last release, by the name under which its attempts are listed."""
    runs = {(each.day, each.value): each.version for each in timeline.summaries.values()}
    found: dict[str, int] = {}
    for run, version in runs.items():
        name = slice_attempted(look.plan, slice_of(run)).file_name
        found[name] = max(version, found.get(name, 0))
    if timeline.current and not look.product.partition_by:
        found[WHOLE.file_name] = timeline.current.version
    return found


def _is_covered(look: Look, timeline: Timeline, listed: Listed, attempt: Attempt) -> bool:
    """Return whether a later business date's delivery has brought the slice's rows."""
    if not look.product.period:
        return False
    origin = timeline.origin(part_of(Slice(attempt.slice.period, attempt.partition)))
    return origin is not None and origin.version > listed.after
