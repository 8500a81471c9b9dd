"""One product's step: what was selected decides what the executor is asked, and its events become Dagster's."""

import functools
import traceback
import zoneinfo
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

import dagster as dg

from dataraft_core.api.overrides import with_inputs
from dataraft_core.api.records import sla_status
from dataraft_core.api.released import replayed
from dataraft_core.api.shorthand import resolved, with_parts
from dataraft_core.definition import sla
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.definition.rule import Waiver
from dataraft_core.errors import DataRaftError, DefinitionError
from dataraft_core.execution import resume
from dataraft_core.execution.executor import execute
from dataraft_core.execution.plan import date_users
from dataraft_core.execution.result import Result
from dataraft_core.execution.settings import Event, Settings
from dataraft_dagster import checks, metadata
from dataraft_dagster.config import ProductConfig
from dataraft_dagster.releases import journal_of
from dataraft_dagster.runs import ancestry, refuse_unsafe_executor, run_id_for
from dataraft_dagster.translator import PORT, PRODUCT, ProductId

if TYPE_CHECKING:
    from dataraft_dagster.resource import DataRaftResource

FILE_TAG = "dataraft/file"
"""`delivery_sensor` names the product and the file that it saw, as `<product>:<path>`."""
DATE_TAG = "dataraft/business_date"

Reports = Generator[Any, None, Result]


@dataclass(frozen=True)
class Step:
    context: dg.AssetExecutionContext
    resource: "DataRaftResource"
    config: ProductConfig

    def run(self, data: Any) -> Iterator[Any]:
        try:
            refuse_unsafe_executor(self.context.job_def.executor_def)
            result = yield from self._selected(data)
        except DataRaftError as error:
            failure = dg.Failure(str(error), allow_retries=not isinstance(error, DefinitionError))
        else:
            if result.ok:
                return
            failure = self._failure(result)
        # Raised out here, the failure drags along no exception whose text could hold a cell value.
        raise failure

    def _selected(self, data: Any) -> Reports:
        product, settings, context = self._product, self._settings, self.context
        ports, primary = settings.ports or (), next(iter(product.outputs))
        if ports and self.config.dry_run:
            return (yield from self._dry_run(data))
        journal = journal_of(product, ancestry(context.run, context.instance), settings.workdir)
        if ports and journal and set(ports) <= journal.ports.keys():
            return (yield from self._report(resume.resume(product, replace(settings, run_id=journal.run_id))))
        if primary in ports:
            return (yield from self._report(execute(self._fed(data), settings)))

        release = self.resource.release(context, self._label.product)
        if not ports or any(key.name != checks.SLA for key in context.selected_asset_check_keys):
            result = yield from self._recheck(release)
            if not ports or not result.ok:
                return result
        return (yield from self._report(resume.forward(product, release, settings)))

    def _fed(self, data: Any) -> Product:
        """The product with its upstream products replaced by what they have published, since no step reruns another."""
        owner, _, sensed = self.context.run.tags.get(FILE_TAG, "").partition(":")
        if data is None:
            data = self.config.data or (sensed if owner == self._product.id else None)
        return with_inputs(self._with_published(self._product), data, None)

    def _with_published(self, product: Product) -> Product:
        def published(_: str | None, part: Any) -> Any:
            return self.resource.published(self.context, part) if isinstance(part, Product) else part

        return resolved(with_parts(product, published))

    def _report(self, events: Iterable[Event]) -> Reports:
        """Each port is reported before the next is written, so that its materialization survives that one's failure."""
        for event in events:
            result, port = event.result, event.port
            if event.state == "committed" and port and not self._reported(port):
                receipt = result.ports[port]
                if receipt.status == "superseded":
                    self.context.log.warning(f"The port {port} is superseded: {receipt.message}.")
                    continue
                yield dg.MaterializeResult(
                    asset_key=self._keys[port],
                    metadata=metadata.port_metadata(result, receipt, self._label.input_keys),
                    data_version=dg.DataVersion(result.release.id if result.release else str(result.digest)),
                )
                yield from self._gate_results(result) if self._keys[port] == self._primary_key else ()
                yield from self._sla_results({port: receipt.sla} if receipt.sla else {})
        if result.status == "blocked":
            yield from self._gate_results(result)
        return result

    def _recheck(self, release: Release) -> Reports:
        product, day = self._product, self._settings.business_date
        if not any(key.name != checks.SLA for key in self.context.selected_asset_check_keys):
            result = Result(product, self._settings.run_id, day, status="completed")
        else:
            graph, settings = replayed(product, release, [day] if product.daily else None, self._settings)
            *_, last = execute(self._with_published(graph), replace(settings, write=False))
            result = last.result
            yield from self._gate_results(result) if result.checks else ()
        unsent = (port for port in product.outputs if port not in (self._settings.ports or ()))
        standing = sla_status(product, day, execution=self.resource.execution_of(product)) if day else {}
        yield from self._sla_results({port: standing[port] for port in unsent if port in standing})
        return result

    def _dry_run(self, data: Any) -> Reports:
        """It is an observation, since check results would stand beside a release that they are not about."""
        *_, last = execute(self._fed(data), replace(self._settings, write=False))
        self._observe(last.result, f"dry run: {last.result.status}")
        yield from ()
        return last.result

    def _gate_results(self, result: Result) -> Iterator[dg.AssetCheckResult]:
        for group in checks.check_groups(self._product):
            if dg.AssetCheckKey(self._primary_key, group.name) in self.context.selected_asset_check_keys:
                yield checks.check_result(group, self._primary_key, result, self.resource.show_values)

    def _sla_results(self, verdicts: Mapping[str, sla.SlaVerdict]) -> Iterator[dg.AssetCheckResult]:
        for port, verdict in verdicts.items():
            if dg.AssetCheckKey(self._keys[port], checks.SLA) in self.context.selected_asset_check_keys:
                yield dg.AssetCheckResult(asset_key=self._keys[port], **checks.sla_outcome(verdict))

    def _failure(self, result: Result) -> dg.Failure:
        blocked = result.status == "blocked"
        status = "partial" if result.ports and result.status == "error" else result.status
        details = metadata.outcome_metadata(result, status)
        if self._settings.ports and not self.config.dry_run:
            self._observe(result, status)
        if blocked:
            # Run-level retries look at this tag, and not at `allow_retries`.
            self.context.instance.add_run_tags(
                self.context.run.run_id, {"dagster/retry_on_asset_or_op_failure": "false"}
            )
        causes = [
            error for error in (result.error, *result.rule_errors.values()) if error and error is not result.failure
        ]
        if text := "\n".join("".join(traceback.format_exception(cause)) for cause in causes):
            details |= self._kept_private(result, text)
        advice = "\nIn Dagster, re-execute from failure: only the unfinished ports are written." * (status == "partial")
        return dg.Failure(f"{result.failure}{advice}", details, allow_retries=not blocked)

    def _kept_private(self, result: Result, text: str) -> dict[str, Any]:
        """A traceback may quote cell values, so Dagster gets only the name of a file in the workdir."""
        if self.resource.show_values:
            return {"traceback": dg.MetadataValue.text(text)}
        try:
            folder = self._settings.workdir.prepared("errors")
            folder.write(f"{result.run_id}.txt", text.encode(errors="replace"))
        except OSError:
            return {}
        return {"traceback": dg.MetadataValue.path(folder.uri(f"{result.run_id}.txt"))}

    def _observe(self, result: Result, status: str) -> None:
        details = metadata.outcome_metadata(result, status)
        self.context.log_event(
            dg.AssetObservation(self._primary_key, str(result.failure or status), details, self._partition)
        )

    def _reported(self, port: str) -> bool:
        """A retry policy runs the body again in the same run, where a port must not be reported twice."""
        if not self.context.op_execution_context.retry_number:
            return False
        partitions = [self._partition] if self._partition else None
        found = self.context.instance.fetch_materializations(
            dg.AssetRecordsFilter(self._keys[port], partitions), limit=100
        )
        return any(record.run_id == self.context.run.run_id for record in found.records)

    @functools.cached_property
    def _specs(self) -> list[dg.AssetSpec]:
        specs = [spec for spec in self.context.assets_def.specs if PORT in spec.metadata]
        if not specs:
            raise DefinitionError(
                "dataraft.run(context) belongs in a function that is decorated with @dataraft_assets."
            )
        return specs

    @property
    def _label(self) -> ProductId:
        return self._specs[0].metadata[PRODUCT]

    @functools.cached_property
    def _product(self) -> Product:
        return self.resource.prepared(self._label.product)

    @functools.cached_property
    def _keys(self) -> dict[str, dg.AssetKey]:
        return {spec.metadata[PORT]: spec.key for spec in self._specs}

    @property
    def _partition(self) -> str | None:
        return self.context.partition_key if self._specs[0].partitions_def and self.context.has_partition_key else None

    @property
    def _primary_key(self) -> dg.AssetKey:
        return self._keys[next(iter(self._product.outputs))]

    @functools.cached_property
    def _settings(self) -> Settings:
        context, product = self.context, self._product
        return self.resource.settings(
            product,
            business_date=self._business_date(),
            run_id=run_id_for(context.run.run_id, product.id),
            ports=[port for port in product.outputs if self._keys.get(port) in context.selected_asset_keys],
            waivers=(Waiver(**self.config.waiver.model_dump()),) if self.config.waiver else (),
            note={"dagster_run_id": context.run.run_id},
        )

    def _business_date(self) -> date | None:
        context, product = self.context, self._product
        if self._partition:
            return sla.as_date(self._partition)
        if self._specs[0].partitions_def:
            raise DefinitionError(f"{product.id} needs one partition for each run. Select one, or launch a backfill.")
        if given := self.config.business_date or context.run.tags.get(DATE_TAG):
            return sla.as_date(given)
        if not any(date_users(product, write=True)):
            return None
        # With no partition to say it, the business date is the one that is due today.
        due = next((output.sla for output in product.outputs.values() if output.sla), sla.SLA("00:00"))
        return sla.now().astimezone(zoneinfo.ZoneInfo(due.timezone)).date() - timedelta(due.days_after)
