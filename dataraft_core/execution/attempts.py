"""Leaving a record of a run that failed, and of one that passed without a release."""

import contextlib

from dataraft_core.commit.attempts import FAILED, Attempt, Attempts, slice_attempted
from dataraft_core.commit.retained import Retained
from dataraft_core.definition.slice import WHOLE
from dataraft_core.errors import DataRaftError
from dataraft_core.execution.result import BundleResult, Result
from dataraft_core.prepare.checked import Checked

_LONGEST = 1_000
_CHECKS_NAMED = 5


def note_attempt(result: Result, checked: Checked) -> None:
    """Store how a run ended, unless the log tells. A lake that is out of reach has failed the run already."""
    plan, record = result.plan, result.record
    if record.bundle or record.rollback or not (attempt := _attempt(result)):
        return
    if result.ok and not checked.may_end_failure:
        return
    with contextlib.suppress(OSError, DataRaftError):
        if isinstance(result, BundleResult) and result.members:
            lead = next(iter(result.members.values())).plan
            has_periods = any(member.plan.keeps_each_date for member in result.members.values())
            Attempts.of(lead, plan.id).add(record.slice if has_periods else WHOLE, 0, attempt)
        elif plan.ports:
            if not plan.follows_log and not result.ok:
                plan.workdir.prepared("attempts")
            Attempts.of(plan).add(slice_attempted(plan, record.slice), checked.log_position or 0, attempt)
            if plan.pulls and (log := checked.context.log) and not log.private.local:
                Retained(plan, log).in_lake.flag_failure(not result.ok)


def _attempt(result: Result) -> Attempt | None:
    if result.ok:
        is_in_log = result.plan.follows_log and result.release and result.release.run_id == result.run_id
        return None if is_in_log else Attempt.of("passed", result.run_id, result.record)
    members = getattr(result, "members", {})
    failed_upstream = [run for id, run in result.upstream.items() if not run.ok and id not in members]
    if result.status not in FAILED or result.unfinished or any(run.plan.ports for run in failed_upstream):
        return None
    runs = [result, *members.values(), *failed_upstream]
    message, digest = str(result.failure)[:_LONGEST], None
    if result.status == "blocked":
        message, digest = _broken_checks(result, runs), result.digest
    is_given = any(run.plan.is_given for run in runs)
    return Attempt.of(result.status, result.run_id, result.record, message=message, digest=digest, is_given=is_given)


def _broken_checks(own: Result, runs: list[Result]) -> str:
    named = []
    for run in runs:
        for check in (check for check in run.checks.values() if check.blocks):
            owner = "" if run is own else f" of {run.product}"
            count = f" ({check.failed:,} of {check.total:,} rows)" if check.total > 1 and check.name != "schema" else ""
            named.append(f"{check.name}{owner}{count}")
    more = f" and {len(named) - _CHECKS_NAMED} more" if len(named) > _CHECKS_NAMED else ""
    return f"fails {', '.join(named[:_CHECKS_NAMED])}{more}"[:_LONGEST]
