"""A sensor that shows in Dagster what `status` finds, wherever it came about."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import dagster as dg

from dataraft_core import Bundle, Product
from dataraft_core.api.orchestration import Finding, Slice, frozen, products_in, slas_of, state_of
from dataraft_dagster import internals
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.sensors.alerts import Alert, OnAlert, send
from dataraft_dagster.sensors.budget import Budget
from dataraft_dagster.sensors.jobs import as_slice, as_text, keys_in
from dataraft_dagster.sensors.looking import Looking, survey_of
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator, ports_of

PROBLEM = "dataraft/problem"
"""In an observation's metadata: the kind of problem."""
SHOWN_A_TICK = 200
_MOST_FOLLOWED, _MOST_OF_ONE_CAUSE = 5_000, 100


@dataclass
class _State(Looking):
    """The sensor's cursor. A problem is named `<kind> <product> <port> <slice>`."""

    since: dict[str, float] = field(default_factory=dict)
    """When each problem was first seen."""
    shown: list[str] = field(default_factory=list)
    unsent: list[dict[str, Any]] = field(default_factory=list)


class _Spot(NamedTuple):
    """One slice of one port."""

    product: Product
    port: str
    slice: Slice

    def named(self, kind: str) -> str:
        return f"{kind} {self.product.id} {self.port} {as_text(self.slice)}"


def status_sensor(
    products: Product | Bundle | Sequence[Product | Bundle],
    on_alert: OnAlert = None,
    *,
    patience_seconds: float = 300,
    name: str = "dataraft_status",
    translator: DagsterDataRaftTranslator | None = None,
    **options: Any,
) -> dg.SensorDefinition:
    """Return a sensor that shows each problem of `status` on its assets, and raises an alert for each cause.

    A port that lacks its rows turns red, and green again once it has them. It starts no run, and writes to no port.

    Args:
        products: One product or bundle, or several.
        on_alert: As for `sla_sensor`. It gets what that sensor does not tell of.
        patience_seconds: For how long a slice may be missing, behind or stale, as while its run has yet to come.
        name: The sensor's name.
        translator: That of the products' assets.
        **options: Those of `dagster.sensor`.
    """
    subjects, keys = frozen.one_or_many(products), translator or DagsterDataRaftTranslator()
    parts = {subject.id: products_in([subject]) for subject in subjects}
    parts |= {product.id: [product] for product in products_in(subjects)}
    defaults = {"description": "Shows what is blocked, missing, behind or stale.", "minimum_interval_seconds": 60}

    @dg.sensor(name=name, **{**defaults, **options})
    def sensor(context: dg.SensorEvaluationContext, dataraft: DataRaftResource) -> dg.SensorResult:
        state = _State(**json.loads(context.cursor or "{}"))
        tick, reason = _Tick(context, dataraft, keys, parts, state), "Nothing has happened."
        if state.is_due(context.instance):
            with dataraft.redacting():
                found = state_of(survey_of(subjects, dataraft))
                tick.follow(found.findings, patience_seconds)
            reason = found.summary
            if tick.red:
                internals.show_as_failed(context.instance, name, list(tick.red), list(dict.fromkeys(tick.red.values())))
        state.unsent = send(state.unsent, frozen.one_or_many(on_alert), context)
        return dg.SensorResult(skip_reason=reason, asset_events=tick.events, cursor=json.dumps(asdict(state)))

    return sensor


@dataclass
class _Tick:
    context: dg.SensorEvaluationContext
    resource: DataRaftResource
    keys: DagsterDataRaftTranslator
    parts: dict[str, list[Product]]
    """The products that the id of a product or a bundle stands for."""
    state: _State
    budget: Budget = field(default_factory=Budget)
    events: list[Any] = field(default_factory=list)
    red: dict[tuple[dg.AssetKey, str | None], str] = field(default_factory=dict)

    def follow(self, findings: Sequence[Finding], patience: float) -> None:
        state, now = self.state, self.state.looked_at
        before, shown, state.since = state.since, set(state.shown), {}
        for finding in findings:
            waited = 0 if finding.kind in ("blocked", "error") else patience
            new = []
            for spot in self._spots(finding):
                name = spot.named(finding.kind)
                if len(state.since) < _MOST_FOLLOWED:
                    state.since[name] = before.get(name, now)
                    if name not in shown and now - state.since[name] >= waited and self._has_time():
                        new += [spot] if self._show(finding, spot) else []
                        shown |= {name} if self._colour(spot) != "IN_PROGRESS" else set()
            self._alert(finding, new)
        still_wrong = {name.partition(" ")[2] for name in state.since if not name.startswith("stale")}
        for name in before.keys() - state.since.keys():
            if not self._has_time():
                state.since[name] = before[name]
            elif name.partition(" ")[2] not in still_wrong:
                self._clear(name)
        state.shown = sorted(shown & state.since.keys())

    def _has_time(self) -> bool:
        """Return whether there is. If not, the next tick looks again."""
        if len(self.events) < SHOWN_A_TICK and not (self.events and self.budget.is_spent):
            return True
        self.state.newest_event = -1
        return False

    def _spots(self, finding: Finding) -> Iterator[_Spot]:
        for concerned in finding.concerned:
            for product in self.parts.get(concerned.product, ()):
                ports = ports_of(product)[: 1 if finding.stands or finding.port == ports_of(product)[0] else None]
                if finding.port:
                    is_concerned = finding.member in (None, product.id) and finding.port in ports_of(product)
                    ports = [finding.port] if is_concerned else []
                slices = concerned.slices[-_MOST_OF_ONE_CAUSE:]
                yield from (_Spot(product, port, part) for part in slices for port in ports)

    def _place(self, spot: _Spot) -> tuple[dg.AssetKey, str | None] | None:
        """Return the asset and the partition, or None if Dagster has no such partition."""
        spec = self.keys.spec_of(spot.product, spot.port)
        partitions = keys_in(self.context, spec, spot.product)
        if not partitions.definition:
            return spec.key, None
        key = partitions.key(spot.slice)
        return (spec.key, key) if key and partitions.can_run(spot.slice) else None

    def _colour(self, spot: _Spot) -> str:
        if not (place := self._place(spot)):
            return ""
        partitions = keys_in(self.context, self.keys.spec_of(spot.product, spot.port), spot.product).definition
        return internals.colour_of(self.context.instance, place[0], partitions, [place[1]])[place[1]]

    def _show(self, finding: Finding, spot: _Spot) -> bool:
        """Show a problem, unless a run is at work on it. Returns whether no failed run has told of it."""
        colour, place = self._colour(spot), self._place(spot)
        if colour == "IN_PROGRESS":
            return False
        key, partition = place or (self.keys.key_of(spot.product, spot.port), None)
        details = {PROBLEM: finding.kind, "next_step": finding.action}
        self.events.append(dg.AssetObservation(key, finding.sentence, details, partition))
        is_red = not finding.stands or finding.kind in ("blocked", "error")
        if place and is_red and colour != "FAILED":
            self.red[place] = f"{finding.sentence} Run: {finding.action}"
        return not (is_red and colour == "FAILED" and finding.kind == "behind")

    def _alert(self, finding: Finding, new: Sequence[_Spot]) -> None:
        if not new or finding.dagster_run_id or (finding.kind == "missing" and slas_of(new[0].product)):
            return
        product, _, (day, value) = new[-1]
        message, label = f"{finding.sentence} Run: {finding.action}", product.label(day) if day else None
        alert = Alert(finding.kind, finding.concerned[0].product, label, message, finding.port, partition=value)
        self.state.unsent.append(asdict(alert))

    def _clear(self, name: str) -> None:
        """Turn a port green whose problem is over, if it has the rows and nothing else has said so."""
        kind, id, port, text = name.split(" ", 3)
        product = next(iter(self.parts.get(id, ())), None)
        if kind == "stale" or not product or port not in ports_of(product):
            return
        spot = _Spot(product, port, as_slice(text))
        if not (place := self._place(spot)) or self._colour(spot) != "FAILED":
            return
        hosted = self.resource.hosted(product)
        release = hosted.published_release(spot.slice)
        stored = hosted.publication(release.run_id) if release else None
        if release and (port == ports_of(product)[0] or (stored and stored.ports.get(port) == "published")):
            tags, details = internals.materialization_tags(release.id), {"release": release.id}
            self.events.append(dg.AssetMaterialization(place[0], "It has its rows.", details, place[1], tags))
