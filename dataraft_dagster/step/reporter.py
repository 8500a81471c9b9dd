"""The executor's events and results as Dagster's materializations, check results, observations and failures."""

import re
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import dagster as dg

from dataraft_core import Event, Result, SlaVerdict
from dataraft_core.api.orchestration import WAITING, choices
from dataraft_dagster import internals
from dataraft_dagster.specs.checks import SLA, check_groups
from dataraft_dagster.step import metadata
from dataraft_dagster.step.advice import advice
from dataraft_dagster.step.ancestry import beginning, claim_resume
from dataraft_dagster.step.failures import tracebacks
from dataraft_dagster.step.outcomes import gate_outcome, is_too_early, sla_outcome
from dataraft_dagster.step.request import Request, Step

Reports = Generator[Any, None, Result | None]
_RETRY_PORTS = re.compile(r"\nAfter the repair, call retry_ports.*")
"""In Dagster, a re-execution does that."""


@dataclass
class Reporter:
    """Reports on one slice."""

    request: Request
    materialized: set[str] = field(default_factory=set)
    """The selected ports that have a materialization in this run."""
    has_unreported_checks: bool = False
    stands: str = ""
    """For a bundle that has failed, that its earlier release is still there."""
    _checked: set[tuple[str, str]] = field(default_factory=set)
    _targets: dict[str, Any] = field(default_factory=dict)

    @property
    def step(self) -> Step:
        return self.request.step

    def publication(self, events: Generator[Event], run_id: str, forwarding: bool = False) -> Reports:
        """Report each port before the next is written, so that its materialization survives that one's failure."""
        try:
            return (yield from self._publication(events, run_id, forwarding))
        finally:
            # If reporting fails, the run must let go of its lock before a retry in this process asks for it.
            events.close()

    def _publication(self, events: Iterable[Event], run_id: str, forwarding: bool) -> Reports:
        step, written = self.step, set[tuple[str, str]]()
        for event in events:
            result, port = event.result, str(event.port)
            if event.state == "waiting":
                yield WAITING
            elif event.state == "publishing":
                if not written:
                    internals.leave_note(step.context, beginning(run_id))
                written.add((result.run_id, port))
            elif event.state == "committed" and result.run_id == run_id and port in step.selected_ports:
                yield from self._selected_port(result, port, is_new=(run_id, port) in written)
            elif event.state == "committed":
                is_own = result.run_id == run_id and not forwarding
                if (result.run_id, port) in written or (
                    is_own and not step.earlier.reported(step.keys[port], run_id, by_ancestors=True)
                ):
                    self._other_port(result, port)
        if forwarding:
            return result
        if result.ok:
            self.observe_unfinished(result)
        if result.status == "blocked":
            yield from self.gate(result)
        yield from self.standing(step.product.outputs.keys() - self.materialized)
        return result

    def materialize(self, result: Result, port: str, details: Mapping[str, Any]) -> Iterator[Any]:
        if self.step.is_range:
            yield self._materialization(result, port, details)
        else:
            version = dg.DataVersion(_version(result))
            yield dg.MaterializeResult(asset_key=self.step.keys[port], metadata=details, data_version=version)
        self.materialized.add(port)

    def is_overtaken(self, result: Result) -> bool:
        """Return whether the date has a later release than a run's. To report the run's would show it as the latest."""
        own, standing = result.release, self.request.standing_release
        return bool(own and standing and standing.published_at > own.published_at)

    def gate(self, result: Result) -> Iterator[Any]:
        step = self.step
        for group in check_groups(step.product):
            if is_too_early(step.product, group, result.checks):
                self.has_unreported_checks = True
            elif step.wants_check(step.first_port, group.name):
                outcome = gate_outcome(group, result.checks, result, step.show_values)
                yield from self._check(step.first_port, outcome, group.blocking)

    def standing(self, ports: Collection[str]) -> Iterator[Any]:
        """Report the `sla` check of ports that this run does not write."""
        if ports and self.request.slice.period:
            [verdicts] = self.step.hosted.standings([self.request.slice])
            yield from self._sla({port: verdict for port, verdict in verdicts.items() if port in ports})

    def observe(self, result: Result, status: str, more: Mapping[str, Any] | None = None) -> None:
        step, details = self.step, {**metadata.outcome_metadata(result, status), **(more or {})}
        key, description = step.keys[step.first_port], str(result.failure or status)
        if step.config.dry_run and result.failure:
            description = f"Only a dry run. {description}"
        if not result.ok:
            details["next_step"] = "\n".join(advice(self.request, result))
        step.context.log_event(dg.AssetObservation(key, description, details, self.request.partition))

    def observe_in_failed_bundle(self, result: Result, bundle: Result) -> None:
        """Say why a member has no materialization. The bundle's own event is the one that raises an alert."""
        why = f"the bundle {bundle.product} {'is blocked' if bundle.status == 'blocked' else 'has failed'}"
        description = f"It passed its own checks, but was not released, since {why}."
        details = {metadata.RUN: result.run_id}
        if result.failure:
            description, details = str(result.failure), metadata.run_metadata(result)
        key = self.step.keys[self.step.first_port]
        self.step.context.log_event(dg.AssetObservation(key, description, details, self.request.partition))

    def fails(self, result: Result) -> bool:
        """Return whether a result fails the step. A dry run never turns a published partition red."""
        if self.step.config.dry_run and self.step.selected_ports and self.request.standing_release and not result.ok:
            self.step.context.log.warning(f"Only a dry run, so the release stands. {result.failure}")
            return False
        return not result.ok

    def failure(self, result: Result) -> dg.Failure:
        """Return the step's failure. A failed delivery is also observed, which is how `sla_sensor` learns of it."""
        step = self.step
        status = "partial" if (result.ports or result.unfinished) and result.status == "error" else result.status
        errors = (result.error, *result.rule_errors.values())
        causes = [error for error in errors if error and error is not result.failure]
        hidden = tracebacks(causes, result.product, result.workdir, step.show_values)
        if step.selected_ports and not step.config.dry_run:
            self.observe(result, status, hidden)
            self.observe_unfinished(result)
            self.colour_later_ports(result)
        description = "\n".join(
            [_RETRY_PORTS.sub("", str(result.failure)), *advice(self.request, result), self.stands]
        ).rstrip()
        # Bad data stays bad.
        can_retry = result.status != "blocked"
        return dg.Failure(description, metadata.outcome_metadata(result, status) | hidden, allow_retries=can_retry)

    def observe_unfinished(self, result: Result) -> None:
        """Dagster shows all unwritten ports alike, so each says whether it failed, waits or was held back."""
        step = self.step
        for port, receipt in result.ports.items():
            if port != step.first_port and not receipt.finished:
                description = receipt.message or "Waits for the ports before it."
                details = {metadata.STATUS: receipt.status, metadata.RUN: result.run_id}
                step.context.log_event(
                    dg.AssetObservation(step.keys[port], description, details, self.request.partition)
                )

    def colour_later_ports(self, result: Result) -> None:
        """After a failure, see to it that each later port is red if it lacks the rows, and only then."""
        step, partition = self.step, self.request.partition
        standing = None if result.ports else self.request.standing_release
        stored = step.hosted.publication(standing.run_id) if standing else None
        for port in (port for port in list(step.keys)[1:] if port not in self.materialized):
            if port in result.ports:
                has_rows = result.ports[port].finished
            else:
                has_rows = standing is not None and (not stored or stored.ports.get(port) in ("published", None))
            if has_rows and port in step.selected_ports:
                internals.unplan_materialization(step.context, step.keys[port], partition)
            elif not has_rows and port not in step.selected_ports and step.first_port in step.selected_ports:
                internals.plan_materialization(step.context.instance, step.context.run, step.keys[port], partition)

    def _selected_port(self, result: Result, port: str, is_new: bool) -> Iterator[Any]:
        step, receipt, key = self.step, result.ports[port], self.step.keys[port]
        if (result.run_id, port) in step.reported_on_the_way:
            self.materialized.add(port)
            yield from self._sla({port: receipt.sla} if receipt.sla else {})
            return
        # A retry policy runs the body again in the same run, where a port must not be reported twice.
        if step.context.op_execution_context.retry_number and step.earlier.reported(key, result.run_id, False):
            self.materialized.add(port)
            return
        if receipt.status == "superseded":
            step.context.log.warning(f"The port {port} is superseded: {receipt.message}.")
            return
        if not is_new and self.is_overtaken(result):
            step.context.log.warning(f"The port {port} is not reported again, since a later release has replaced this.")
            return
        details = metadata.port_metadata(result, receipt, step.label.input_keys)
        if lacking := self._still_owed(result, port):
            details["still_pending"] = f"The port still lacks the deliveries of the runs {choices(lacking)}."
        if not is_new:
            # It is reported all the same, or its consumers would be skipped.
            details["already_written"] = f"An earlier attempt wrote it at {receipt.committed_at:%Y-%m-%d %H:%M} UTC."
        yield from self.materialize(result, port, details)
        if port == step.first_port:
            if any(check.status != "passed" for check in result.checks.values()):
                claim_resume(step.context.run, step.context.instance)
            yield from self.gate(result)
        if receipt.sla:
            yield from self._sla({port: receipt.sla})

    def _still_owed(self, result: Result, port: str) -> list[str]:
        """Return the other runs whose rows an appending port lacks. A later delivery does not stand for them."""
        if result.plan.ports[port].mode != "append":
            return []
        others = (each for each in self.step.hosted.unfinished() if each.run_id != result.run_id)
        return [each.run_id for each in others if each.ports.get(port) in ("pending", "failed", "unknown")]

    def _other_port(self, result: Result, port: str) -> None:
        """Show a write that is no output of this step: to a port that was not selected, or of an earlier run."""
        receipt = result.ports[port]
        if receipt.status == "published":
            details = metadata.port_metadata(result, receipt, self.step.label.input_keys)
            event, context = self._materialization(result, port, details), self.step.context
            if port not in self.step.selected_ports:
                # Otherwise an earlier run that failed stays the asset's latest.
                internals.plan_materialization(context.instance, context.run, event.asset_key, event.partition)
            context.log_event(event)
            if self.step.is_range:
                self.step.reported_on_the_way.add((result.run_id, port))

    def _materialization(self, result: Result, port: str, details: Mapping[str, Any]) -> dg.AssetMaterialization:
        partition = self.step.partitions.key(result.record.slice)
        tags = internals.materialization_tags(_version(result), self.step.context.run)
        return dg.AssetMaterialization(self.step.keys[port], None, details, partition, tags)

    def _sla(self, verdicts: Mapping[str, SlaVerdict]) -> Iterator[Any]:
        for port, verdict in verdicts.items():
            if self.step.wants_check(port, SLA):
                yield from self._check(port, sla_outcome(self.step.product, verdict), blocking=False)

    def _check(self, port: str, outcome: Mapping[str, Any], blocking: bool) -> Iterator[Any]:
        """Yield a check's result, unless it has one for this date."""
        step, key, partition = self.step, self.step.keys[port], self.request.partition
        if (port, outcome["check_name"]) in self._checked:
            return
        self._checked.add((port, outcome["check_name"]))
        if not step.is_range and (not partition or step.has_one_partition):
            yield dg.AssetCheckResult(asset_key=key, **outcome)
            return
        # Dagster takes a result's partition from the run, and this run has several or none.
        if port not in self._targets:
            self._targets[port] = internals.check_target(step.context.instance, key, partition)
        yield dg.AssetCheckEvaluation(
            key, target_materialization_data=self._targets[port], blocking=blocking, partition=partition, **outcome
        )


def _version(result: Result) -> str:
    return result.release.id if result.release else str(result.digest)
