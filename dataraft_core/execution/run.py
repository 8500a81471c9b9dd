"""Following one run from its first state to its evidence. Every result is made here."""

import contextlib
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dataraft_core.commit.receipts import UNCHANGED, Progress
from dataraft_core.definition import sla
from dataraft_core.definition.check import Check
from dataraft_core.definition.frozen import FrozenDict
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import (
    ContractError,
    KeyClashError,
    MissingSourceError,
    OutOfOrderError,
    PublishError,
    QualityError,
    ResetNeededError,
    UnfitError,
    WaitingError,
    choices,
    explain,
    wrap,
)
from dataraft_core.execution.attempts import note_attempt
from dataraft_core.execution.catalogs import tell_catalogs
from dataraft_core.execution.evidence import write_evidence
from dataraft_core.execution.rejects import write_rejects
from dataraft_core.execution.result import Event, Result, State
from dataraft_core.execution.sender.memory import remember_publication
from dataraft_core.gate.clashes import with_clash
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.plan.bundle import member_run_id
from dataraft_core.plan.plan import Options
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.stop import RunStoppedError, stopping

_CHECKS_NAMED = 20


class Run:
    def __init__(self, checked: Checked, options: Options, kind: type[Result] = Result) -> None:
        self.options = options
        self.followers: list[str] = []
        """The titles of the runs that are committed after this one, and only if it succeeds."""
        self.is_stand_in = False
        """It has ended with its release, since its source could not be used."""
        self.result = kind(checked.plan, checked.context.run_id, checked.record, checked.started_at)
        self.take(checked)

    def update(self, **changes: Any) -> None:
        self.result = replace(self.result, **changes)

    def take(self, checked: Checked) -> None:
        """Go on with this record and these rows."""
        self.checked = checked
        self.update(
            record=checked.record, findings=checked.findings, delivery=checked.delivery, reject_file=checked.reject_file
        )

    @property
    def has_read(self) -> bool:
        """Whether it began with its source, and so is no retry."""
        return any(state == "reading" for state, _ in self.result.lifecycle)

    def enter(self, state: State, port: str | None = None) -> Event:
        raise_if_interrupted()
        label = f"{state}:{port}" if port else state
        if state != "waiting":
            self.update(lifecycle=(*self.result.lifecycle, (label, sla.now())))
        return Event(self.result, state, port)

    def accept(self, checked: Checked) -> None:
        """Take what the gate found, store its rejected rows, and stop the run if it is blocked."""
        raise_if_interrupted()
        self.take(checked)
        if self.options.write and checked.findings and checked.findings.rejected:
            with stopping(PublishError, f"{self.result.title} could not store its rejected rows"):
                self.take(
                    replace(checked, reject_file=write_rejects(checked.plan, self.result.run_id, checked.findings))
                )
        if checked.record.blocked:
            if self.options.write:
                self.store_report()
            raise self.blocked()

    def stop(self, stopped: RunStoppedError) -> None:
        self.update(status=stopped.status, failure=stopped.failure, error=stopped.cause or stopped.failure)

    def follow(self, progress: Progress) -> Event | None:
        """Take in a step of the run's commit, and return its event if it has one."""
        if progress.state == "ended":
            return self._end(progress)
        self._take_in(progress)
        self._find_release()
        if progress.state != "begun":
            return self.enter(progress.state, progress.port)
        if self.checked.is_new:
            self._write_evidence()
        return None

    def _end(self, progress: Progress) -> Event | None:
        """Take in the last step. A member whose bundle the lake refused for another's sake has no end yet."""
        self._take_in(progress)
        if progress.closed and not progress.error:
            self.update(ports=FrozenDict(), release=None)
            return None
        first = progress.receipts.get(self.checked.plan.first_port.name)
        self.update(status="cached" if first and first.details.get(UNCHANGED) else "published")
        if progress.error:
            try:
                self._stop_at_port(progress, progress.error)
            except RunStoppedError as stopped:
                self.stop(stopped)
        return self.finish()

    def _take_in(self, progress: Progress) -> None:
        unfinished = not progress.closed and any(not receipt.finished for receipt in progress.receipts.values())
        self.update(ports=FrozenDict(progress.receipts), unfinished=unfinished)
        if progress.checked.findings not in (None, self.checked.findings):
            # Its changes were overtaken, and have been through the gate again.
            self.take(progress.checked)
        if progress.checked.delivery:
            # Retained rows have been recalled by now, and changes may have been compared again.
            self.update(
                record=progress.checked.record,
                delivery=progress.checked.delivery,
                release=progress.release or self.result.release,
            )

    def finish(self) -> Event:
        """End the run with its evidence, and then its catalogs. Neither can undo or hold up a publication."""
        self.update(finished_at=sla.now())
        event = self.enter("finished")
        if self.result.failure:
            self.result.failure.result = self.result
        if self.options.write:
            self._only_warn(self._write_evidence)
            if self.result.status in ("published", "cached") and self.checked.is_new:
                self._only_warn(lambda: remember_publication(self.result))
            self._only_warn(self._keep_profile)
            if self.has_read and not self.is_stand_in:
                note_attempt(self.result, self.checked)
            # Catalogs would take a trial for the product's own run.
            if not (self.checked.plan.bypassed and self.checked.plan.product.outputs):
                self._only_warn(lambda: tell_catalogs(self.result))
        return event

    def _find_release(self) -> None:
        """Look up the release that the first port's receipt names."""
        plan, result = self.checked.plan, self.result
        if result.release or not plan.keeps_releases or not (receipt := result.ports.get(plan.first_port.name)):
            return
        if release_id := receipt.details.get("release"):
            # The release of a run that ended long ago may have been cleaned away.
            with contextlib.suppress(MissingSourceError):
                self.update(release=plan.first_port.release(release_id))
        if self.result.delivery is None and self.result.release and not plan.product.changes:
            with contextlib.suppress(MissingSourceError):
                rows = self.result.release.delivery(self.checked.context.partitions)
                self.update(delivery=Delivery.of(rows))

    def _stop_at_port(self, progress: Progress, error: Exception) -> None:
        checked, title, run_id = self.checked, self.result.title, self.result.run_id
        if progress.port is None:
            doing = "could not be published" if checked.is_new else "could not be resumed"
            raise RunStoppedError(wrap(PublishError, f"{title} {doing}", error), error)
        if isinstance(error, KeyClashError) and progress.closed and checked.findings:
            self.update(ports=FrozenDict())
            self.accept(checked.with_findings(with_clash(checked.findings, checked.plan.product.unique, error)))
        if progress.closed and progress.checked.record.blocked:
            self.update(ports=FrozenDict(), delivery=None)
            raise self.blocked()
        whose = "product"
        if checked.record.bundle:
            whose, run_id = "bundle", run_id.removesuffix(member_run_id("", checked.plan.id))
        advice = f"After the repair, call retry_ports({whose}, {run_id!r}), or run: dataraft retry {run_id}"
        if progress.closed:
            advice = f"Then run the {whose} again."
        elif isinstance(error, UnfitError):
            advice = f"Retry if the port can be changed. If not, give this run up with abandon({whose}, {run_id!r})."
        elif isinstance(error, OutOfOrderError):
            advice = f"Give it up with abandon({whose}, {run_id!r}), and run the delivery again if it is still wanted."
        elif isinstance(error, WaitingError):
            advice = advice.replace("After the repair", "Once they can be finished, or are abandoned")
        elif isinstance(error, ResetNeededError):
            owner = checked.record.bundle.id if checked.record.bundle else checked.plan.id
            command = f"dataraft sync {owner} --port {progress.port} --reset"
            advice = f"To load it anew from the current release, run: {command}"
        if progress.advice:
            advice += f"\n{progress.advice}"
        if self.followers:
            advice += f"\nThe runs of {choices(self.followers)} were not begun. Repeat the call for those."
        doing = f"{title} could not be written to the port {progress.port}"
        failure = wrap(PublishError, doing, error, path=checked.plan.ports[progress.port].is_built_in)
        failure.args = (f"{failure}\n{advice}",)
        raise RunStoppedError(failure, error)

    def blocked(self) -> RunStoppedError:
        """Return the stop of a run whose checks block it."""
        result = self.result
        broken = [check for check in result.checks.values() if check.blocks]
        lines = [f"{result.title} is blocked, and nothing was published."]
        lines += map(_line, broken[:_CHECKS_NAMED])
        if len(broken) > _CHECKS_NAMED:
            lines.append(f"- and {len(broken) - _CHECKS_NAMED} more checks")
        if result.reject_file:
            lines.append(f"The failing rows are in {result.reject_file}")
        if result.report_file:
            lines.append(f"A report for the sender is in {result.report_file}")
        kind = QualityError if all(check.name in result.definition.rules for check in broken) else ContractError
        return RunStoppedError(kind("\n".join(lines)), None, "blocked")

    def store_report(self) -> None:
        """Write the sender's report of a blocked run. A failure only warns."""
        from dataraft_core.execution.sender.write import store_report

        self._only_warn(lambda: self.update(report_file=store_report(replace(self.result, status="blocked"))))

    def _keep_profile(self) -> None:
        plan, release, profile = self.checked.plan, self.result.release, self.checked.profile
        if not (profile and release and release.run_id == self.result.run_id and plan.first_port.is_lake):
            return
        # The first load of a table of changes is like none of the deliveries after it.
        if not plan.product.changes or (release.record.merge and release.record.merge.onto):
            plan.first_port.keep_profile(release, profile)

    def _write_evidence(self) -> None:
        if self.options.evidence:
            write_evidence(self.options.evidence, self.result)

    def _only_warn(self, duty: Callable[[], None]) -> None:
        try:
            duty()
        except Exception as error:
            warnings.warn(f"A record of run {self.result.run_id} was not stored: {explain(error)}", stacklevel=2)


def _line(check: Check) -> str:
    if check.total > 1 and check.name != "schema":
        return f"- {check.name}: {check.failed:,} of {check.total:,} rows break: {check.message}"
    return f"- {check.name}: {check.message}"
