"""A sensor that notices what no run can: a business date that never arrived. It also raises every alert, once."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg

from dataraft_core import Bundle, Product, SlaVerdict
from dataraft_core.api.orchestration import Hosted, Slice, Values, frozen, periods_of, sla
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.sensors.alerts import Alert, OnAlert, send
from dataraft_dagster.sensors.budget import Budget
from dataraft_dagster.sensors.evaluations import Evaluations
from dataraft_dagster.sensors.jobs import as_slice, as_text, keys_in, with_assets
from dataraft_dagster.specs.checks import SLA
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator
from dataraft_dagster.step.metadata import RUN, STATUS
from dataraft_dagster.step.outcomes import sla_outcome

FOLLOWED_FOR = timedelta(days=90)
"""How long a missing date is watched for a late arrival."""
_REMEMBERED = 200


@dataclass
class _State:
    """The sensor's cursor."""

    judged_until: float
    """Deadlines up to this time have been judged, or passed before the sensor was first started."""
    started: float
    missing: dict[str, int] = field(default_factory=dict)
    """For each `<product> <port> <slice>`, the id of the latest `sla` result that the sensor has looked at."""
    behind: dict[str, float] = field(default_factory=dict)
    """The same as `judged_until`, for each product that a tick had no time left for."""
    observed: dict[str, int] = field(default_factory=dict)
    alerted: list[str] = field(default_factory=list)
    unsent: list[dict[str, Any]] = field(default_factory=list)


def sla_sensor(
    products: Product | Bundle | Sequence[Product | Bundle],
    on_alert: OnAlert = None,
    *,
    name: str = "dataraft_sla",
    translator: DagsterDataRaftTranslator | None = None,
    **options: Any,
) -> dg.SensorDefinition:
    """Return a sensor that turns the `sla` check red for a missing date, and raises the alerts.

    Args:
        products: One product or bundle, or several. Only deadlines that pass after the sensor was first started count.
        on_alert: A function or a `Webhook`, or a list of them. Each is called once for each failed run and each late
            or missing date, and again if it raises.
        name: The sensor's name.
        translator: That of the products' assets.
        **options: Those of `dagster.sensor`.
    """
    keys = translator or DagsterDataRaftTranslator()
    description = "Turns the sla check red for a missing date, and raises the alerts."

    @dg.sensor(name=name, **{"description": description, **options})
    def sensor(context: dg.SensorEvaluationContext, dataraft: DataRaftResource) -> dg.SensorResult:
        now = sla.now()
        state = _State(**json.loads(context.cursor)) if context.cursor else _State(now.timestamp(), now.timestamp())
        tick = _Tick(context, dataraft, keys, state, now, Evaluations(context))
        watched = [each for subject in frozen.one_or_many(products) for each in with_assets(subject)]
        for product in sorted(watched, key=lambda each: state.behind.get(each.id, state.judged_until)):
            if on_alert:
                tick.watch_runs(product)
            with dataraft.redacting(product):
                tick.watch_deadlines(product)
        state.judged_until, state.alerted = now.timestamp(), state.alerted[-_REMEMBERED:]
        state.unsent = send(state.unsent, frozen.one_or_many(on_alert), context)
        return dg.SensorResult(asset_events=list(tick.shown), cursor=json.dumps(asdict(state)))

    return sensor


@dataclass
class _Tick:
    context: dg.SensorEvaluationContext
    resource: DataRaftResource
    keys: DagsterDataRaftTranslator
    state: _State
    now: datetime
    evaluations: Evaluations
    budget: Budget = field(default_factory=Budget)
    has_judged: bool = False
    shown: list[dg.AssetCheckEvaluation] = field(default_factory=list)

    def watch_runs(self, product: Product) -> None:
        """A step that is blocked, or fails at a port, leaves an observation. Its retries leave more of the same."""
        after = self.state.observed.get(product.id)
        wanted = dg.AssetRecordsFilter(
            self.keys.key_of(product), after_storage_id=after, after_timestamp=self.state.started
        )
        for record in self.context.instance.fetch_observations(wanted, limit=_REMEMBERED // 2, ascending=True).records:
            self.state.observed[product.id] = record.storage_id
            if not (seen := record.asset_observation):
                continue
            told: dict[str, Any] = {name: value.value for name, value in seen.metadata.items()}
            identity = f"{told.get(STATUS)} {told.get(RUN)}"
            if told.get(STATUS) in ("blocked", "partial", "error") and identity not in self.state.alerted:
                self.state.alerted.append(identity)
                about = {"run_id": record.run_id, "partition": told.get("partition")}
                alert = Alert(told[STATUS], product.id, told.get("business_date"), seen.description or "", **about)
                self.state.unsent.append(asdict(alert))

    def watch_deadlines(self, product: Product) -> None:
        """Look whether missing dates have come, and judge the deadlines that have passed, a day at a time."""
        ports = [name for name, output in product.outputs.items() if output.sla]
        if not ports:
            return
        hosted, followed = self.resource.hosted(product), list(self.state.missing)
        judged = datetime.fromtimestamp(self.state.behind.pop(product.id, self.state.judged_until), UTC)
        values = hosted.values()
        for port in ports:
            prefix = f"{product.id} {port} "
            runs = [as_slice(slot.removeprefix(prefix)) for slot in followed if slot.startswith(prefix)]
            self._judge_all(hosted, port, runs, may_stop=True)
        while judged < self.now and not (self.has_judged and self.budget.is_spent):
            until, self.has_judged = min(judged + timedelta(days=1), self.now), True
            for port in ports:
                self._judge_all(hosted, port, list(self._newly_due(product, port, values, judged, until)))
            judged = until
        if judged < self.now:
            self.state.behind[product.id] = judged.timestamp()

    def _judge_all(self, hosted: Hosted, port: str, runs: Sequence[Slice], may_stop: bool = False) -> None:
        for run, verdicts in zip(runs, hosted.standings(runs), strict=False):
            self._judge(hosted.product, port, verdicts[port], f"{hosted.product.id} {port} {as_text(run)}")
            if may_stop and self.budget.is_spent:
                return

    def _newly_due(
        self, product: Product, port: str, values: Values, judged: datetime, until: datetime
    ) -> Iterator[Slice]:
        period = periods_of(product)
        promised: list[Any] = []
        for value in (None, *(product.each.sla if product.each else ())):
            if (due := product.sla_of(port, value)) and due not in promised:
                promised.append(due)
                first = period.after(due.latest_due(judged, product.dated_by))
                for day in period.expected(first, due.latest_due(until, product.dated_by)):
                    if due.covers(day, product.dated_by):
                        yield from (run for run in values.expected(day) if product.sla_of(port, run.value) == due)

    def _judge(self, product: Product, port: str, verdict: SlaVerdict, slot: str) -> None:
        run = Slice(verdict.business_date, verdict.partition)
        spec, seen = self.keys.spec_of(product, port), self.state.missing.pop(slot, None)
        missing, outcome = verdict.status == "missing", sla_outcome(product, verdict)
        # A run reports its own date's standing, so a date that is still missing is shown again after it.
        newest, latest = self.evaluations.latest(dg.AssetCheckKey(spec.key, SLA)) or (seen or 0, None)
        hidden = latest and newest != seen and (latest.passed or latest.severity != dg.AssetCheckSeverity.ERROR)
        if missing and self.now - verdict.deadline < FOLLOWED_FOR:
            self.state.missing[slot] = newest
        if not missing or seen is None or hidden:
            self.shown.append(self.evaluations.new(spec.key, keys_in(self.context, spec, product).key(run), outcome))
        if verdict.status == "late" or (missing and seen is None):
            message = f"{product.id} at {port}, {outcome['description']}"
            day = product.label(verdict.business_date)
            alert = Alert("missing" if missing else "late", product.id, day, message, port, partition=run.value)
            self.state.unsent.append(asdict(alert))
