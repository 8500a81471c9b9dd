"""What a Dagster run asks of one product: which ports, which checks and which slices."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import dagster as dg

from dataraft_core import DefinitionError, Product, Release, Waiver
from dataraft_core.api.orchestration import Backfill, Hosted, Options, PublishedInput, Slice, choices, due_date, sla
from dataraft_dagster import internals
from dataraft_dagster.specs.checks import SLA
from dataraft_dagster.specs.keys import PartitionKeys
from dataraft_dagster.specs.label import PORT, PRODUCT, ProductId
from dataraft_dagster.step.ancestry import EarlierAttempts, bound_release, run_id_for
from dataraft_dagster.step.config import ProductConfig, StepConfig

FILE_TAG = "dataraft/file"
"""`delivery_sensor` names the product and the file that it saw, as `<product>:<path>`."""
DATE_TAG = "dataraft/business_date"
FULL_TAG = "dataraft/full"
"""Names the product with changes that the run reads in full."""


@dataclass(frozen=True)
class Step:
    """What holds for all slices of a step."""

    context: dg.AssetExecutionContext
    config: StepConfig
    host: Callable[[Product], Hosted]
    """Gives a product the resource's places."""
    show_values: bool
    part: str | None = None
    """In a bundle's step, the id of the member or of the bundle that this is about."""
    _releases: dict[str, Release] = field(default_factory=dict)

    @property
    def label(self) -> ProductId:
        return self._specs[0].metadata[PRODUCT]

    @property
    def product(self) -> Product:
        return self.label.product

    @functools.cached_property
    def hosted(self) -> Hosted:
        return self.host(self.product)

    @functools.cached_property
    def earlier(self) -> EarlierAttempts:
        return EarlierAttempts(self.context.run, self.context.instance)

    @functools.cached_property
    def keys(self) -> dict[str, dg.AssetKey]:
        """The asset of each port."""
        return {spec.metadata[PORT]: spec.key for spec in self._specs}

    @property
    def first_port(self) -> str:
        return self.hosted.plan.first_port.name

    @functools.cached_property
    def selected_ports(self) -> list[str]:
        return [port for port in self.hosted.plan.ports if self.keys.get(port) in self.context.selected_asset_keys]

    @property
    def wants_gate_checks(self) -> bool:
        return any(key.name != SLA for key in self._selected_checks)

    def wants_check(self, port: str, name: str) -> bool:
        return dg.AssetCheckKey(self.keys[port], name) in self._selected_checks

    def release_of(self, product: Product) -> Release:
        """Return the one release of a product that the whole run reads."""
        if product.id not in self._releases:
            self._releases[product.id] = bound_release(self.host(product), self.context.run, self.context.instance)
        return self._releases[product.id]

    def published(self, upstream: Product) -> Any:
        """Return an upstream product as an input: its release, or whatever else its first port holds."""
        hosted = self.host(upstream)
        if hosted.plan.keeps_releases:
            return PublishedInput(functools.partial(self.release_of, upstream))
        return hosted.first_port_input()

    @property
    def is_partitioned(self) -> bool:
        return self._specs[0].partitions_def is not None

    @functools.cached_property
    def is_range(self) -> bool:
        has_partitions = any(spec.partitions_def for spec in self.context.assets_def.specs)
        return has_partitions and internals.is_range(self.context.run)

    @functools.cached_property
    def has_one_partition(self) -> bool:
        """Whether Dagster itself knows the partition of what the step yields."""
        return self.is_partitioned and self.context.has_partition_key

    @property
    def sensed_file(self) -> str | None:
        owner, _, path = self.context.run.tags.get(FILE_TAG, "").partition(":")
        return path if owner == self.product.id else None

    @functools.cached_property
    def partitions(self) -> PartitionKeys:
        return PartitionKeys(self._specs[0].partitions_def, self.product.each)

    def slices(self) -> list[Slice]:
        """Return those of a range."""
        keys = PartitionKeys(self.context.assets_def.partitions_def, self.product.each)
        return sorted(self._slice_of(keys.slice(key)) for key in self.context.partition_keys)

    def only_slice(self) -> Slice:
        """Return that of a step that is not for a range."""
        product = self.product
        if self.has_one_partition:
            return self._slice_of(self.partitions.slice(self.context.partition_key))
        if not self.is_partitioned:
            return Slice(self._business_date())
        # The button that executes all checks names no partition.
        if not self.selected_ports and (latest := self.hosted.latest_slice()):
            return latest
        if not self.selected_ports:
            raise DefinitionError(f"Materialize a partition of {product.id} first: it has none to check.")
        raise DefinitionError(f"Select a partition of {product.id}, or launch a backfill. This run has none.")

    def _slice_of(self, named: Slice) -> Slice:
        """Return the run for what a partition's key names."""
        plan = self.hosted.plan
        day = plan.business_date(named.period) if named.period else self._business_date()
        return Slice(day, None if named.value is None else plan.partition(named.value))

    def _business_date(self) -> date | None:
        """Return that of a run whose partition, if it has one, names none."""
        product, tags, read = self.product, self.context.run.tags, self.hosted.plan.business_date
        if given := self.config.business_date or tags.get(DATE_TAG):
            return read(given)
        if not self.hosted.needs_date:
            return None
        if internals.is_range(self.context.run) and not self.is_partitioned:
            raise DefinitionError(f"Materialize {product.id} by itself. It takes one date, and this run has a range.")
        # As in Python, a run has one business date, even for those of its products that have no partitions.
        with contextlib.suppress(ValueError):
            return date.fromisoformat(tags.get("dagster/partition", ""))
        return due_date(product, sla.now())

    @functools.cached_property
    def reported_on_the_way(self) -> set[tuple[str, str]]:
        """The runs and ports that it has materialized while it was at work on another run."""
        return set()

    @functools.cached_property
    def _selected_checks(self) -> set[dg.AssetCheckKey]:
        return set(self.context.selected_asset_check_keys)

    @functools.cached_property
    def _specs(self) -> list[dg.AssetSpec]:
        specs = [spec for spec in self.context.assets_def.specs if PORT in spec.metadata]
        if specs := [spec for spec in specs if self.part in (None, spec.metadata[PRODUCT])]:
            return specs
        raise DefinitionError("dataraft.run(context) belongs in a function that is decorated with @dataraft_assets.")


@dataclass(frozen=True)
class Request:
    """A step's work on one slice."""

    step: Step
    slice: Slice
    backfill: Backfill | None = None

    @property
    def slice_of_range(self) -> Slice | None:
        """What tells it from the other runs of its range, whenever it is tried again."""
        if not self.step.is_range:
            return None
        return self.step.hosted.plan.change.own(self.slice) if self.slice.value else self.slice

    @property
    def partition(self) -> str | None:
        return self.step.partitions.key(self.slice)

    @functools.cached_property
    def standing_release(self) -> Release | None:
        """The release that delivered what was published for the date before this step."""
        return self.step.hosted.published_release(self.slice)

    @functools.cached_property
    def options(self) -> Options:
        step = self.step
        run_id, later = step.context.run.run_id, list(step.hosted.plan.ports)[1:]
        held = step.config.hold_back if isinstance(step.config, ProductConfig) else []
        if not set(held) <= set(later):
            raise DefinitionError(f"hold_back takes the ports of {step.product.id} after its first: {choices(later)}.")
        return step.hosted.options(
            self.slice,
            run_id=run_id_for(run_id, step.product.id, self.slice_of_range),
            held=held,
            replay=step.config.replay,
            full=step.config.full or (step.context.run.tags.get(FULL_TAG) == step.product.id),
            waivers=self._waivers(),
            earlier_waivers=self.standing_release.record.waivers if self.standing_release else (),
            dagster_run_id=run_id,
            shared=self.backfill.shared if self.backfill else None,
        )

    def _waivers(self) -> tuple[Waiver, ...]:
        waiver = self.step.config.waiver
        if waiver and (waiver.by == "WHO" or waiver.reason == "WHY"):
            raise DefinitionError("Put your name in place of WHO, and the reason in place of WHY.")
        return (Waiver(**waiver.model_dump()),) if waiver else ()
