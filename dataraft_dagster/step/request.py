"""What a Dagster run asks of one product: which ports, which checks and which business date."""

import contextlib
import functools
import zoneinfo
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import dagster as dg

from dataraft_core import DefinitionError, Product, Waiver
from dataraft_core.api.orchestration import Hosted, Options, choices, sla
from dataraft_dagster.specs.checks import SLA
from dataraft_dagster.specs.label import PORT, PRODUCT, ProductId
from dataraft_dagster.step.ancestry import DAGSTER_RUN, bound_release, run_id_for
from dataraft_dagster.step.config import ProductConfig

FILE_TAG = "dataraft/file"
"""`delivery_sensor` names the product and the file that it saw, as `<product>:<path>`."""
DATE_TAG = "dataraft/business_date"


@dataclass(frozen=True)
class Request:
    context: dg.AssetExecutionContext
    config: ProductConfig
    host: Callable[[Product], Hosted]
    """Gives a product the resource's places."""
    show_values: bool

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
    def keys(self) -> dict[str, dg.AssetKey]:
        """The asset of each port."""
        return {spec.metadata[PORT]: spec.key for spec in self._specs}

    @property
    def first_port(self) -> str:
        return self.hosted.plan.first_port.name

    @property
    def selected_ports(self) -> list[str]:
        return [port for port in self.hosted.plan.ports if self.keys.get(port) in self.context.selected_asset_keys]

    @property
    def wants_gate_checks(self) -> bool:
        return any(key.name != SLA for key in self.context.selected_asset_check_keys)

    def wants_check(self, port: str, name: str) -> bool:
        return dg.AssetCheckKey(self.keys[port], name) in self.context.selected_asset_check_keys

    def published(self, upstream: Product) -> Any:
        """Return an upstream product as an input: its release, or whatever else its first port holds."""
        hosted = self.host(upstream)
        if hosted.plan.keeps_releases:
            return bound_release(hosted, self.context.run, self.context.instance)
        return hosted.first_port_input()

    @property
    def is_partitioned(self) -> bool:
        return self._specs[0].partitions_def is not None

    @property
    def partition(self) -> str | None:
        if self.is_partitioned and self.context.has_partition_key:
            return self.context.partition_key
        return None

    @property
    def sensed_file(self) -> str | None:
        owner, _, path = self.context.run.tags.get(FILE_TAG, "").partition(":")
        return path if owner == self.product.id else None

    @functools.cached_property
    def options(self) -> Options:
        run_id, waiver, later = self.context.run.run_id, self.config.waiver, list(self.hosted.plan.ports)[1:]
        if waiver and (waiver.by == "WHO" or waiver.reason == "WHY"):
            raise DefinitionError("Put your name in place of WHO, and the reason in place of WHY.")
        if not set(self.config.hold_back) <= set(later):
            raise DefinitionError(f"hold_back takes the ports of {self.product.id} after its first: {choices(later)}.")
        return self.hosted.options(
            self._business_date(),
            run_id=run_id_for(run_id, self.product.id),
            held=self.config.hold_back,
            waivers=(Waiver(**waiver.model_dump()),) if waiver else (),
            notes={DAGSTER_RUN: run_id},
        )

    @functools.cached_property
    def _specs(self) -> list[dg.AssetSpec]:
        if specs := [spec for spec in self.context.assets_def.specs if PORT in spec.metadata]:
            return specs
        raise DefinitionError("dataraft.run(context) belongs in a function that is decorated with @dataraft_assets.")

    def _business_date(self) -> date | None:
        product, tags = self.product, self.context.run.tags
        if self.partition:
            return sla.as_date(self.partition)
        if self.is_partitioned:
            # The button that executes all checks names no partition.
            if not self.selected_ports and (latest := self.hosted.latest_date()):
                return latest
            raise DefinitionError(f"{product.id} needs one partition for each run. Select one, or launch a backfill.")
        if given := self.config.business_date or tags.get(DATE_TAG):
            return sla.as_date(given)
        if not self.hosted.needs_date:
            return None
        # As in Python, a run has one business date, even for those of its products that have no partitions.
        with contextlib.suppress(ValueError):
            return date.fromisoformat(tags.get("dagster/partition", ""))
        due = next((output.sla for output in product.outputs.values() if output.sla), sla.SLA("00:00"))
        return sla.now().astimezone(zoneinfo.ZoneInfo(due.timezone)).date() - timedelta(due.days_after)
