"""Finding the products whose definitions have changed, and trying them and all that follows from them."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from dataraft_core.api.preview.models import ScratchDbt
from dataraft_core.api.preview.outcome import GRAVEST_FIRST, FigurePreview, Preview, ProductPreview
from dataraft_core.api.preview.scratch import ScratchLake
from dataraft_core.api.preview.trial import Tally, Trial
from dataraft_core.api.state.inputs import runs_in_memory
from dataraft_core.api.state.survey import Look, Subject, Survey
from dataraft_core.dbt.project import DbtModel, DbtProject
from dataraft_core.definition import sql
from dataraft_core.definition.bundle import products_in
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.record import ReleaseRecord
from dataraft_core.errors import (
    DataRaftError,
    DbtError,
    DefinitionError,
    LakeError,
    MetricError,
    MissingSourceError,
    choices,
    explain,
)
from dataraft_core.execution.result import Event
from dataraft_core.interrupts import interruptible
from dataraft_core.lake.diff import compare
from dataraft_core.lake.lake import Lake
from dataraft_core.lake.release import LakeRelease
from dataraft_core.metrics import record
from dataraft_core.metrics.measure import latest_date, measure, measure_again
from dataraft_core.metrics.measurement import Measurement
from dataraft_core.metrics.metric import Metric, Query
from dataraft_core.plan.describe import describe
from dataraft_core.plan.fingerprint import fingerprint
from dataraft_core.plan.graph import graph
from dataraft_core.plan.inputs import PublishedInput
from dataraft_core.plan.releases import CurrentReleases


def preview(
    products: Subject | Sequence[Subject],
    *,
    business_date: date | str | Sequence[date | str] | None = None,
    metrics: Sequence[Metric | Query] = (),
    dbt: Any = None,
    execution: ExecutionConfig | None = None,
    progress: Callable[[Event], object] | None = None,
) -> Preview:
    """Run the products whose definitions differ from their releases', and all downstream, in a scratch lake.

    Production is only read, and no later port, catalog or alert is reached.

    Args:
        products: Products or bundles, as they are defined now. Those upstream of them count too.
        business_date: The dates or months whose rows are made again. By default, all that production has. A changed
            contract or rule is tried on the released rows of all periods in any case.
        metrics: Metrics and queries, to see whether they would move.
        dbt: A `DbtBinding`, or the product behind each of dbt's sources. By default, those of the last builds.
        execution, progress: As for `run`.

    Returns:
        What would change. A product that would be blocked is a finding, not an exception.
    """
    bound = getattr(dbt, "sources", dbt) or {}
    if not isinstance(bound, Mapping) or not all(isinstance(each, Product) for each in bound.values()):
        raise DefinitionError("dbt= takes a DbtBinding, or a product for each source, as in {'raw.orders': orders}.")
    subjects = list(one_or_many(products))
    known = {each.id for each in products_in(subjects)}
    survey = Survey([*subjects, *(each for each in bound.values() if each.id not in known)], execution)
    survey.fetch()
    with tempfile.TemporaryDirectory(prefix="dataraft-preview-") as room, interruptible():
        sources = {name: each.id for name, each in bound.items()}
        work = _Previewing(survey, ScratchLake(Path(room)), sources, progress or (lambda _: None))
        work.run(one_or_many(business_date))
        unchanged = [id for id, look in survey.looks.items() if id not in work.found and look.timeline]
        return Preview(work.found, unchanged, list(work.moved_metrics(metrics)), list(work.moved_figures()))


@dataclass
class _Previewing:
    survey: Survey
    scratch: ScratchLake
    dbt_sources: Mapping[str, str]
    progress: Callable[[Event], object]
    found: dict[str, ProductPreview] = field(default_factory=dict)
    _projects: dict[DbtProject, ScratchDbt] = field(default_factory=dict)
    _releases: CurrentReleases = field(default_factory=CurrentReleases)

    def run(self, days: Sequence[date | str]) -> None:
        for ids in self.survey.in_order(self._read_by):
            looks = [self.survey.looks[id] for id in ids if self._is_published(self.survey.looks[id])]
            found = {look.id: self._why(look) for look in looks}
            if not any(found.values()):
                continue
            reasons = {id: why or "inputs" for id, why in found.items()}
            inputs = {id for look in looks for id in self._read_by(look)} - set(ids)
            try:
                if failed := [id for id in inputs if id in self.found and not self.found[id].diff and self._is_bad(id)]:
                    message = f"It is not tried, since {choices(sorted(failed))} could not be made."
                    self.found |= {
                        id: ProductPreview(id, why, "skipped", messages=[message]) for id, why in reasons.items()
                    }
                else:
                    self._try(looks, reasons, days)
            except (DbtError, DefinitionError) as error:
                lines = explain(error).partition(" See the log")[0].splitlines()
                self.found |= {id: ProductPreview(id, why, "error", messages=lines) for id, why in reasons.items()}

    def moved_metrics(self, metrics: Sequence[Metric | Query]) -> Iterator[FigurePreview]:
        for metric in metrics:
            ids = {metric.product_id} if isinstance(metric, Metric) else sql.query(metric.sql).tables
            if changed := [id for id in self.scratch.lakes if id in ids or id.casefold() in ids]:
                with contextlib.suppress(DataRaftError):
                    lake = self.survey.looks[changed[0]].plan.first_port.raw
                    is_stock = isinstance(metric, Metric) and metric.kind == "stock"
                    at = (
                        latest_date(metric, lake.release(changed[0]))
                        if isinstance(metric, Metric) and is_stock
                        else None
                    )
                    yield from self._moved(measure(metric, lake, at=at), None)

    def moved_figures(self) -> Iterator[FigurePreview]:
        homes: list[Lake] = [self.survey.looks[id].plan.first_port.raw for id in self.scratch.lakes]
        for lake in {lake.folder.address: lake for lake in homes}.values():
            for name in record.list_reports(lake):
                for entry in record.load(lake, name)["measurements"]:
                    if any(product in self.scratch.lakes for _, product, _ in record.places_of(entry)):
                        with contextlib.suppress(MetricError):
                            frozen = record.restored(lake, entry)
                            yield from self._moved(measure_again(frozen, record.current_for(frozen)), name)

    def _moved(self, now: Measurement, report: str | None) -> Iterator[FigurePreview]:
        lakes, then = self.scratch.lakes, None
        releases = [
            lakes[each.product].release(each.product) if each.product in lakes else each for each in now.releases
        ]
        with contextlib.suppress(MetricError):
            then = measure_again(now, releases)
        if moves := {now.group_label(group): pair for group, pair in now.differences(then).items()}:
            yield FigurePreview(now.metric.name, now.title, report, moves)

    def _is_bad(self, id: str) -> bool:
        return self.found[id].status in ("error", "blocked", "skipped")

    def _is_published(self, look: Look) -> bool:
        """Return False for a product that has no lake, or only ever runs in memory for its consumers."""
        if not look.timeline:
            return False
        return bool(look.timeline.current) or not runs_in_memory(look, self.survey.lineage.known)

    def _why(self, look: Look) -> str | None:
        assert look.timeline
        if not (released := look.timeline.current):
            return "new"
        own, then = fingerprint(look.product), released.definition or _as_far_as_known(look.product, released)
        if differing := [name for name in own if own[name] != then.get(name)]:
            return " and ".join(differing)
        with contextlib.suppress(DbtError):
            models = self._models(look).items()
            if not any(self._dbt(each).has_changed(each.name, released.inputs.get(name, {})) for name, each in models):
                return "inputs" if self.found.keys() & self._read_by(look) else None
        return "dbt"

    def _read_by(self, look: Look) -> set[str]:
        """Return the ids of the products upstream of one, and of those that its dbt models read."""
        ids = {each.id for each in graph(look.product).values()} - {look.id}
        for model in self._models(look).values():
            with contextlib.suppress(DbtError):
                ids |= self._dbt(model).products_read(model.name)
        return ids

    def _models(self, look: Look) -> dict[str, DbtModel]:
        return {name: each for name, each in look.product.inputs.items() if isinstance(each, DbtModel)}

    def _dbt(self, model: DbtModel) -> ScratchDbt:
        if model.project not in self._projects:
            sources = self.dbt_sources or self._last_bindings(model.project)
            self._projects[model.project] = ScratchDbt(model.project, self.scratch.room, sources)
        return self._projects[model.project]

    def _last_bindings(self, project: DbtProject) -> dict[str, str]:
        found: dict[str, str] = {}
        for look in self.survey.looks.values():
            released = look.timeline.current if look.timeline else None
            for name, model in self._models(look).items() if released else ():
                if released and model.project == project:
                    bound = released.inputs.get(name, {}).get("built_from", ())
                    found |= {each["source"]: each["product"] for each in bound if each["product"]}
        return found

    def _published(self, upstream: Product) -> Any:
        if upstream.id in self.scratch.lakes:
            return PublishedInput(functools.partial(self.scratch.lakes[upstream.id].release, upstream.id))
        look = self.survey.looks[upstream.id]
        if not upstream.outputs and not (look.timeline and look.timeline.current):
            return None
        return look.hosted.as_published(self._releases)

    def _bound(self, look: Look, dbt: ScratchDbt) -> dict[str, LakeRelease]:
        """Return the release of each product behind dbt's sources. One that was not given is looked for in the lake."""
        found: dict[str, LakeRelease] = {}
        for id in set(dbt.sources.values()):
            other = self.survey.looks.get(id, look)
            with contextlib.suppress(MissingSourceError):
                found[id] = self.scratch.lakes.get(id, other.plan.first_port.raw).release(id)
        return found

    def _try(self, looks: Sequence[Look], reasons: Mapping[str, str], days: Sequence[date | str]) -> None:
        first = looks[0]
        if first.bundle_id and not first.bundle:
            raise DefinitionError(f"It is published with the bundle {first.bundle_id}, which preview was not given.")
        models = {}
        for look in looks:
            for name, model in self._models(look).items():
                models[look.id, name] = self._dbt(model).built(model.name, self._bound(look, self._dbt(model)))
        has_other_inputs = any(self.found.keys() & self._read_by(look) for look in looks)
        lake = self.scratch.copy(first.plan.first_port.raw, [look.id for look in looks], first.bundle_id)
        execution = first.hosted.execution.replace(workdir=self.scratch.room / "work")
        trial = Trial(looks, lake, execution, self._published, models, self.progress)
        remade = has_other_inputs or bool(models) or any(why != "checks" for why in reasons.values())
        trial.run(days, remade, [look for look in looks if "checks" in reasons[look.id]])
        for look in looks:
            self.found[look.id] = _outcome(look, reasons[look.id], trial.tallies[look.id], lake)


def _as_far_as_known(product: Product, released: ReleaseRecord) -> dict[str, str]:
    """Return the fingerprint that a release without one can be shown to have had. Code and rules leave no trace."""
    own, has_same_contract = fingerprint(product), released.contract == describe(product.contract)
    return {
        "code": "" if product.transform else own["code"],
        "checks": own["checks"] if has_same_contract and not product.rules else "",
    }


def _outcome(look: Look, why: str, tally: Tally, lake: Lake) -> ProductPreview:
    assert look.timeline
    statuses, messages = list(tally.statuses.values()), list(tally.messages)
    tried = [status for status in statuses if status != "missing"]
    status = min(tried, key=GRAVEST_FIRST.index, default="missing")
    if not statuses:
        messages.append("It has no release to go by. Name a business date.")
    elif len(tried) < len(statuses):
        messages.append(f"{len(statuses) - len(tried):,} of {len(statuses):,} runs have no source to be tried on.")
    diff, columns = None, {}
    released, made = look.timeline.current, lake.table(look.id).current()
    if made and "completed" in statuses:
        old = LakeRelease.of(look.timeline.table, released) if released else None
        try:
            diff = compare(old, lake.release(look.id), ())
        except LakeError as error:
            messages.append(explain(error))
        pairs = (
            {
                name: (released.columns.get(name), made.columns.get(name))
                for name in {**released.columns, **made.columns}
            }
            if released
            else {}
        )
        columns = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    return ProductPreview(look.id, why, status, tally.checks, diff, tally.blocked, len(tried), columns, messages)
