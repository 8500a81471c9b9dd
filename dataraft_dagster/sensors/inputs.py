"""A sensor that runs a product once its inputs have something new, for just the periods that this touches."""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from typing import Any

import dagster as dg

from dataraft_core import DefinitionError, Input, Product
from dataraft_core.api.orchestration import (
    Hosted,
    Slice,
    Values,
    due_date,
    periods_of,
    shares_values,
    sla,
)
from dataraft_dagster.internals import has_unfinished_run
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.sensors.jobs import as_slice, as_text, job_of, keys_in, newest_record, run_request
from dataraft_dagster.specs.names import plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator

EVENTS_A_TICK = 100


@dataclass
class _State:
    """The sensor's cursor."""

    seen: dict[str, int] = field(default_factory=dict)
    """The id of each input's latest materialization that was read."""
    waiting: dict[str, tuple[float, str]] = field(default_factory=dict)
    """For each slice, as text, the time and the run of the latest materialization that calls for it."""

    def note(self, runs: Iterable[Slice], cause: dg.EventLogRecord) -> None:
        for text in map(as_text, runs):
            if cause.timestamp > self.waiting.get(text, (0, ""))[0]:
                self.waiting[text] = (cause.timestamp, cause.run_id)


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
        hosted, partitions, is_behind = dataraft.hosted(product), keys_in(context, spec, product), False
        touching = _Touching(hosted, hosted.values())
        for input_name, key in inputs.items():
            wanted = dg.AssetRecordsFilter(key, after_storage_id=state.seen.get(input_name))
            found = instance.fetch_materializations(wanted, EVENTS_A_TICK, ascending=True)
            is_behind |= found.has_more
            for record in found.records:
                state.seen[input_name] = record.storage_id
                reading, published = product.readings.get(input_name), Slice()
                if reading and record.partition_key and (reading.product.period or reading.product.each):
                    theirs = keys_in(context, keys.spec_of(reading.product), reading.product)
                    published = theirs.slice(record.partition_key)
                with dataraft.redacting(product):
                    touched = touching.slices(reading, published)
                state.note(touched, record)
        runs, started = [], []
        # A run that is under way may have read less than the next one would, and yet be published after it.
        if not is_behind and inputs.keys() <= state.seen.keys() and not has_unfinished_run(context, name):
            for text, (cause_time, cause_run) in list(state.waiting.items())[:EVENTS_A_TICK]:
                part = as_slice(text)
                # That run may yet publish more, or this product itself.
                is_busy = (run := cause_run and instance.get_run_by_id(cause_run)) and not run.is_finished
                with dataraft.redacting(product):
                    lacks = hosted.lacks_inputs(part, dataraft.hosted)
                del state.waiting[text]
                if is_busy or lacks or not partitions.can_run(part):
                    state.waiting[text] = (cause_time, cause_run)
                elif (part.period and not partitions.time) or not _has_read(
                    instance, spec, partitions.key(part), cause_time, cause_run
                ):
                    runs.append(run_request(partitions, part, f"{text}:{cause_time}"))
                    started.append(part)
        reason = "No input has anything new."
        if state.waiting:
            reason = f"It waits for the rest of its inputs, for {len(state.waiting):,} of its runs."
        added, cursor = partitions.additions(started, instance), json.dumps(asdict(state))
        return dg.SensorResult(runs, None if runs else reason, cursor, dynamic_partitions_requests=added)

    return sensor


def _has_read(instance: dg.DagsterInstance, spec: dg.AssetSpec, key: str | None, time: float, run_id: str) -> bool:
    """Return whether a product's latest materialization is from the run that published its input, or a later one."""
    record = newest_record(instance, spec, key)
    if not record or not record.run_id:
        return False
    if record.run_id == run_id:
        return record.timestamp >= time
    run = instance.get_run_record_by_id(record.run_id)
    return bool(run and run.start_time and run.start_time > time and not run.dagster_run.parent_run_id)


@dataclass(frozen=True)
class _Touching:
    """Tells which slices of a product an input's materialization has something new for."""

    hosted: Hosted
    values: Values

    def slices(self, reading: Input | None, published: Slice) -> list[Slice]:
        """`reading` is None for a dbt model."""
        product, upstream = self.hosted.product, reading.product if reading else None
        own, restated = self._days(reading, published.period)

        def of(day: date | None) -> list[Slice]:
            if upstream and shares_values(upstream.each, product.each):
                return [Slice(day, published.value)]
            return self.values.expected(day)

        # Any other period gets its first run once its own input comes.
        again = [run for day in restated for run in of(day) if self.hosted.published_release(run)]
        return [*(run for day in own for run in of(day)), *again]

    def _days(self, reading: Input | None, day: date | None) -> tuple[Sequence[date | None], Sequence[date]]:
        """Return the business dates that overlap the input's period, and the others that read any of its rows."""
        product, period = self.hosted.product, periods_of(self.hosted.product)
        if not self.hosted.needs_date:
            return [None], []
        if reading and (theirs := reading.product.period) and day:
            first, last = period.overlapping(theirs, day)
            own, earliest = list(period.expected(first, last)), period.overlapping(theirs, theirs.window(day)[0])[0]
            later = period.expected(period.after(last), period.at(sla.now()))
            others = [*period.expected(earliest, last), *itertools.islice(later, reading.lookback + period.restated)]
            return own, [each for each in others if each not in own and product.period]
        if any(each.product.period for each in product.readings.values()):
            # The inputs with periods say which ones there are.
            return [], []
        return list(filter(period.expects, [due_date(product, sla.now())])), []
