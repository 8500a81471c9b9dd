"""What last blocked each business date, so that the report on a correction can say what was fixed.

A note holds sentences and counts, and no cell value.
"""

from collections.abc import Sequence
from typing import Any

from dataraft_core.definition.slice import Slice
from dataraft_core.execution.run_state import RunState
from dataraft_core.execution.sender.causes import Cause
from dataraft_core.plan.plan import Plan

FORMAT = 1
Note = dict[str, Any]


def read_note(plan: Plan, part: Slice) -> Note | None:
    """Return the note on the latest delivery of a date that was blocked, or that followed a blocked one."""
    return (plan.workdir.folder("problems") / plan.id).read_record(_name(part), FORMAT)


def problems_before(run: RunState) -> list[dict[str, Any]] | None:
    """Return what blocked the delivery that a run's own corrects, or None if it corrects none."""
    note = read_note(run.plan, run.record.slice)
    if not note:
        return None
    if note["digest"] == run.digest:
        return note["before"]
    return note["problems"] if note["blocked"] else None


def remember(run: RunState, causes: Sequence[Cause]) -> None:
    """Note a blocked delivery, with the causes that must be fixed."""
    problems = [{"key": c.key, "sentence": c.sentence, "count": c.count} for c in causes if c.must_fix]
    note = {
        "business_date": run.business_date and run.business_date.isoformat(),
        "partition": run.partition,
        "run_id": run.run_id,
        "at": run.started_at.isoformat(),
        "digest": run.digest,
        "blocked": run.status not in ("published", "cached"),
        "problems": problems,
        "before": problems_before(run),
    }
    (run.plan.workdir.prepared("problems") / run.product).write_record(_name(run.record.slice), note, FORMAT)


def remember_publication(run: RunState) -> None:
    """Note that a date which was blocked is published."""
    note = read_note(run.plan, run.record.slice)
    if note and note["blocked"]:
        remember(run, [])


def _name(part: Slice) -> str:
    return f"{part.file_name}.json"
