"""The executor's events and results as Dagster's materializations, check results, observations and failures."""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import dagster as dg

from dataraft_core.api.records import sla_status
from dataraft_core.definition.sla import SlaVerdict
from dataraft_core.execution.result import Result
from dataraft_core.execution.settings import Event
from dataraft_dagster import checks, metadata
from dataraft_dagster.failures import forbid_run_retries, tracebacks
from dataraft_dagster.releases import unfinished_run
from dataraft_dagster.request import Request
from dataraft_dagster.runs import claim_resume

Reports = Generator[Any, None, Result]


@dataclass(frozen=True)
class Reporter:
    request: Request

    def publication(self, events: Iterable[Event]) -> Reports:
        """Each port is reported before the next is written, so that its materialization survives that one's failure."""
        for event in events:
            result = event.result
            if event.state == "committed" and event.port and not self._reported(event.port):
                yield from self._port(result, event.port)
        if result.status == "blocked":
            yield from self.gate(result)
            # Dagster would show a check that was planned and not reported as crashed.
            yield from self.standing(self.request.product.outputs)
        return result

    def gate(self, result: Result) -> Iterator[dg.AssetCheckResult]:
        request = self.request
        for group in checks.check_groups(request.product):
            if request.wants_check(request.primary, group.name):
                outcome = checks.gate_outcome(group, result, request.resource.show_values)
                yield dg.AssetCheckResult(asset_key=request.keys[request.primary], **outcome)

    def standing(self, ports: Collection[str]) -> Iterator[dg.AssetCheckResult]:
        """The `sla` check of ports that this run does not write."""
        product, day = self.request.product, self.request.settings.business_date
        verdicts = sla_status(product, day, execution=self.request.resource.execution_of(product)) if day else {}
        return self._sla({port: verdict for port, verdict in verdicts.items() if port in ports})

    def observe(self, result: Result, status: str) -> None:
        request, details = self.request, metadata.outcome_metadata(result, status)
        key, description = request.keys[request.primary], str(result.failure or status)
        request.context.log_event(dg.AssetObservation(key, description, details, request.partition))

    def failure(self, result: Result) -> dg.Failure:
        """A failed delivery is also observed, which is how `sla_sensor` learns of it."""
        request, blocked = self.request, result.status == "blocked"
        status = "partial" if result.ports and result.status == "error" else result.status
        if request.ports and not request.config.dry_run:
            self.observe(result, status)
            self._observe_unfinished(result)
        if blocked:
            forbid_run_retries(request.context)
        errors = (result.error, *result.rule_errors.values())
        causes = [error for error in errors if error and error is not result.failure]
        details = metadata.outcome_metadata(result, status)
        details |= tracebacks(causes, request.settings.workdir, request.resource.show_values)
        return dg.Failure(f"{result.failure}{self._advice(result)}", details, allow_retries=not blocked)

    def _advice(self, result: Result) -> str:
        request = self.request
        if result.unfinished:
            return "\nIn Dagster, re-execute from failure: only the unfinished ports are written."
        if result.status == "missing" and (run := unfinished_run(request.product, request.settings)):
            return f"\nRun {run[:8]} is unfinished and has kept its rows. Open it, and re-execute from failure."
        return ""

    def _observe_unfinished(self, result: Result) -> None:
        """Dagster shows all unwritten ports as failed, so each says whether it was tried."""
        request = self.request
        for port, receipt in result.ports.items():
            if port != request.primary and port in request.ports and not receipt.finished:
                description = receipt.message or "Waits for the ports before it."
                details = {metadata.STATUS: receipt.status, metadata.RUN: result.run_id}
                request.context.log_event(
                    dg.AssetObservation(request.keys[port], description, details, request.partition)
                )

    def _port(self, result: Result, port: str) -> Iterator[Any]:
        request, receipt = self.request, result.ports[port]
        if receipt.status == "superseded":
            request.context.log.warning(f"The port {port} is superseded: {receipt.message}.")
            return
        yield dg.MaterializeResult(
            asset_key=request.keys[port],
            metadata=metadata.port_metadata(result, receipt, request.label.input_keys),
            data_version=dg.DataVersion(result.release.id if result.release else str(result.digest)),
        )
        if port == request.primary:
            if any(check.status != "passed" for check in result.checks.values()):
                claim_resume(request.context.run, request.context.instance)
            yield from self.gate(result)
        if receipt.sla:
            yield from self._sla({port: receipt.sla})

    def _sla(self, verdicts: Mapping[str, SlaVerdict]) -> Iterator[dg.AssetCheckResult]:
        for port, verdict in verdicts.items():
            if self.request.wants_check(port, checks.SLA):
                yield dg.AssetCheckResult(asset_key=self.request.keys[port], **checks.sla_outcome(verdict))

    def _reported(self, port: str) -> bool:
        """A retry policy runs the body again in the same run, where a port must not be reported twice."""
        context = self.request.context
        if not context.op_execution_context.retry_number:
            return False
        events = context.instance.all_logs(context.run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION)
        return any(event.get_dagster_event().asset_key == self.request.keys[port] for event in events)
