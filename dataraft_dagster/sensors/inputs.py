"""A sensor that runs a product once its inputs have something new, for just the periods that this touches."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from datetime import date
from typing import Any

import dagster as dg

from dataraft_core import DefinitionError, Product
from dataraft_core.api.orchestration import Hosted, as_business_date, due_date, periods_of, sla
from dataraft_dagster.internals import has_unfinished_run
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.sensors.jobs import has_partition, job_of, newest_record, run_request
from dataraft_dagster.specs.names import plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator

EVENTS_A_TICK = 100


@dataclass
class _State:
    """The sensor's cursor."""

    seen: dict[str, int] = field(default_factory=dict)
    """The id of each input's latest materialization that was read."""
    waiting: dict[str, tuple[float, str]] = field(default_factory=dict)
    """For each business date, or `""`, the time and the run of the latest materialization that calls for it."""


def inputs_sensor(
    product: Product, *, name: str | None = None, translator: DagsterDataRaftTranslator | None = None, **options: Any
) -> dg.SensorDefinition:
    """Return a sensor that runs a product after a product or a dbt model that it reads has been published.

    A period runs once every input holds all that it needs, so a month waits for its last day.

    Args:
        product: The product.
        name: The sensor's name.
        translator: That of the products' assets.
        **options: Those of `dagster.sensor`.

    Raises:
        DefinitionError: The product reads no other product and no dbt model.
    """
    keys = translator or DagsterDataRaftTranslator()
    name, spec, inputs = name or plain_name(f"{product.id}_inputs"), keys.spec_of(product), keys.input_keys(product)
    if not inputs:
        raise DefinitionError(f"inputs_sensor needs {product.id} to read another product or a dbt model.")
    options.setdefault("description", f"Runs {product.id} after its inputs.")

    @dg.sensor(name=name, target=job_of(product, name, keys), **options)
    def sensor(context: dg.SensorEvaluationContext, dataraft: DataRaftResource) -> dg.SensorResult:
        state, instance = _State(**json.loads(context.cursor or "{}")), context.instance
        is_behind = False
        for input_name, key in inputs.items():
            wanted = dg.AssetRecordsFilter(key, after_storage_id=state.seen.get(input_name))
            found = instance.fetch_materializations(wanted, EVENTS_A_TICK, ascending=True)
            is_behind |= found.has_more
            for record in found.records:
                state.seen[input_name] = record.storage_id
                for day in _days_touched(dataraft.hosted(product), product.inputs[input_name], record):
                    if record.timestamp > state.waiting.get(str(day or ""), (0, ""))[0]:
                        state.waiting[str(day or "")] = (record.timestamp, record.run_id)

        runs = []
        # A run that is under way may have read less than the next one would, and yet be published after it.
        if not is_behind and inputs.keys() <= state.seen.keys() and not has_unfinished_run(context, name):
            for text, (cause_time, cause_run) in list(state.waiting.items())[:EVENTS_A_TICK]:
                day = as_business_date(text) if text else None
                # That run may yet publish more, or this product itself.
                is_busy = (run := cause_run and instance.get_run_by_id(cause_run)) and not run.is_finished
                with dataraft.redacting(product):
                    lacks = day and dataraft.hosted(product).lacks_inputs(day, dataraft.hosted)
                del state.waiting[text]
                if is_busy or lacks or not has_partition(spec, day):
                    state.waiting[text] = (cause_time, cause_run)
                elif not _has_read(instance, spec, day, cause_time, cause_run):
                    runs.append(run_request(spec, day, f"{text}:{cause_time}"))
        reason = "No input has anything new."
        if state.waiting:
            reason = f"It waits for the rest of its inputs, for {len(state.waiting):,} of its runs."
        return dg.SensorResult(runs, cursor=json.dumps(asdict(state)), skip_reason=None if runs else reason)

    return sensor


def _has_read(instance: dg.DagsterInstance, spec: dg.AssetSpec, day: date | None, time: float, run_id: str) -> bool:
    """Return whether a product's latest materialization is from the run that published its input, or a later one."""
    record = newest_record(instance, spec, day)
    if not record or not record.run_id or (day and not spec.partitions_def):
        return False
    if record.run_id == run_id:
        return record.timestamp >= time
    run = instance.get_run_record_by_id(record.run_id)
    return bool(run and run.start_time and run.start_time > time and not run.dagster_run.parent_run_id)


def _days_touched(hosted: Hosted, upstream: Any, record: dg.EventLogRecord) -> Iterable[date | None]:
    """Return the business dates of a product that an input's materialization has something new for."""
    product, period = hosted.product, periods_of(hosted.product)
    if not hosted.needs_date:
        return [None]
    if isinstance(upstream, Product) and upstream.period and record.partition_key:
        return period.expected(*period.overlapping(upstream.period, as_business_date(record.partition_key)))
    if any(isinstance(part, Product) and part.period for part in product.inputs.values()):
        # The inputs with periods say which ones there are.
        return []
    return filter(period.covers, [due_date(product, sla.now())])
