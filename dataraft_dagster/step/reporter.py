"""The executor's events and results as Dagster's materializations, check results, observations and failures."""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg

from dataraft_core import Event, Result, SlaVerdict
from dataraft_core.api.orchestration import choices
from dataraft_dagster import internals
from dataraft_dagster.specs.checks import SLA, check_groups
from dataraft_dagster.step import metadata
from dataraft_dagster.step.advice import advice
from dataraft_dagster.step.ancestry import ancestry, beginning, claim_resume
from dataraft_dagster.step.failures import tracebacks
from dataraft_dagster.step.outcomes import gate_outcome, sla_outcome
from dataraft_dagster.step.request import Request

Reports = Generator[Any, None, Result | None]


@dataclass(frozen=True)
class Reporter:
    request: Request

    def publication(self, events: Iterable[Event], run_id: str, forwarding: bool = False) -> Reports:
        """Report each port before the next is written, so that its materialization survives that one's failure."""
        request, written = self.request, set[tuple[str, str]]()
        for event in events:
            result, port = event.result, str(event.port)
            if event.state == "publishing":
                if not written:
                    internals.leave_note(request.context, beginning(run_id))
                written.add((result.run_id, port))
            elif event.state == "committed" and result.run_id == run_id and port in request.selected_ports:
                yield from self._selected_port(result, port, is_new=(run_id, port) in written)
            elif event.state == "committed":
                is_own = result.run_id == run_id and not forwarding
                if (result.run_id, port) in written or (is_own and not self._reported(result, port, by_ancestors=True)):
                    self._other_port(result, port)
        if result.status == "blocked":
            yield from self.gate(result)
            # Dagster would show a check that was planned and not reported as crashed.
            yield from self.standing(request.product.outputs)
        elif result.ok and not forwarding:
            self._observe_unfinished(result)
            yield from self.standing([port for port, receipt in result.ports.items() if not receipt.finished])
        return result

    def gate(self, result: Result) -> Iterator[Any]:
        request = self.request
        for group in check_groups(request.product):
            if request.wants_check(request.first_port, group.name):
                outcome = gate_outcome(group, result.checks, result, request.show_values)
                yield self._check(request.first_port, outcome)

    def standing(self, ports: Collection[str]) -> Iterator[Any]:
        """Report the `sla` check of ports that this run does not write."""
        if ports and (day := self.request.options.business_date):
            verdicts = self.request.hosted.standing(day)
            yield from self._sla({port: verdict for port, verdict in verdicts.items() if port in ports})

    def observe(self, result: Result, status: str) -> None:
        request, details = self.request, metadata.outcome_metadata(result, status)
        key, description = request.keys[request.first_port], str(result.failure or status)
        request.context.log_event(dg.AssetObservation(key, description, details, request.partition))

    def failure(self, result: Result) -> dg.Failure:
        """Return the step's failure. A failed delivery is also observed, which is how `sla_sensor` learns of it."""
        request, blocked = self.request, result.status == "blocked"
        status = "partial" if result.ports and result.status == "error" else result.status
        if request.selected_ports and not request.config.dry_run:
            self.observe(result, status)
            self._observe_unfinished(result)
        if blocked:
            # Bad data stays bad.
            internals.forbid_run_retries(request.context)
        errors = (result.error, *result.rule_errors.values())
        causes = [error for error in errors if error and error is not result.failure]
        details = metadata.outcome_metadata(result, status) | tracebacks(
            causes, result.product, result.workdir, request.show_values
        )
        return dg.Failure(
            "\n".join([*advice(request, result), str(result.failure)]), details, allow_retries=not blocked
        )

    def _observe_unfinished(self, result: Result) -> None:
        """Dagster shows all unwritten ports alike, so each says whether it failed, waits or was held back."""
        request = self.request
        for port, receipt in result.ports.items():
            if port != request.first_port and not receipt.finished:
                description = receipt.message or "Waits for the ports before it."
                details = {metadata.STATUS: receipt.status, metadata.RUN: result.run_id}
                request.context.log_event(
                    dg.AssetObservation(request.keys[port], description, details, request.partition)
                )

    def _selected_port(self, result: Result, port: str, is_new: bool) -> Iterator[Any]:
        request, receipt = self.request, result.ports[port]
        # A retry policy runs the body again in the same run, where a port must not be reported twice.
        if request.context.op_execution_context.retry_number and self._reported(result, port, by_ancestors=False):
            return
        if receipt.status == "superseded":
            request.context.log.warning(f"The port {port} is superseded: {receipt.message}.")
            return
        details = metadata.port_metadata(result, receipt, request.label.input_keys)
        if lacking := self._still_owed(result, port):
            details["still_pending"] = f"The port still lacks the deliveries of the runs {choices(lacking)}."
        if not is_new:
            # It is reported all the same, or its consumers would be skipped.
            details["already_written"] = f"An earlier attempt wrote it at {receipt.committed_at:%Y-%m-%d %H:%M} UTC."
        version = dg.DataVersion(_data_version(result))
        yield dg.MaterializeResult(asset_key=request.keys[port], metadata=details, data_version=version)
        if port == request.first_port:
            if any(check.status != "passed" for check in result.checks.values()):
                claim_resume(request.context.run, request.context.instance)
            yield from self.gate(result)
        if receipt.sla:
            yield from self._sla({port: receipt.sla})

    def _still_owed(self, result: Result, port: str) -> list[str]:
        """Return the other runs whose rows an appending port lacks. A later delivery does not stand for them."""
        if result.plan.ports[port].mode != "append":
            return []
        others = (each for each in self.request.hosted.unfinished() if each.run_id != result.run_id)
        return [each.run_id for each in others if each.ports.get(port) in ("pending", "failed", "unknown")]

    def _other_port(self, result: Result, port: str) -> None:
        """Show a write that is no output of this step: to a port that was not selected, or of an earlier run."""
        request, receipt = self.request, result.ports[port]
        if receipt.status == "published":
            details = metadata.port_metadata(result, receipt, request.label.input_keys)
            partition = request.partition and str(result.business_date)
            tags = internals.data_version_tags(_data_version(result))
            request.context.log_event(dg.AssetMaterialization(request.keys[port], None, details, partition, tags))

    def _sla(self, verdicts: Mapping[str, SlaVerdict]) -> Iterator[Any]:
        for port, verdict in verdicts.items():
            if self.request.wants_check(port, SLA):
                yield self._check(port, sla_outcome(verdict))

    def _check(self, port: str, outcome: Mapping[str, Any]) -> Any:
        request = self.request
        if request.is_partitioned and not request.partition:
            # Dagster takes a result's partition from the run, and this run has none.
            return dg.AssetCheckEvaluation(request.keys[port], partition=str(request.options.business_date), **outcome)
        return dg.AssetCheckResult(asset_key=request.keys[port], **outcome)

    def _reported(self, result: Result, port: str, by_ancestors: bool) -> bool:
        context = self.request.context
        runs = ancestry(context.run, context.instance) if by_ancestors else [context.run.run_id]
        return any(
            event.asset_key == self.request.keys[port]
            and event.metadata.get(metadata.RUN) == dg.MetadataValue.text(result.run_id)
            for run_id in runs
            for event in internals.materializations(run_id, context.instance)
        )


def _data_version(result: Result) -> str:
    return result.release.id if result.release else str(result.digest)
