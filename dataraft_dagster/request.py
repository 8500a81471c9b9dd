"""What a Dagster run asks of one product: which ports, which checks and which business date."""

import contextlib
import functools
import zoneinfo
from dataclasses import dataclass
from datetime import date, timedelta
from typing import TYPE_CHECKING

import dagster as dg

from dataraft_core.definition import sla
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Waiver
from dataraft_core.errors import DefinitionError
from dataraft_core.execution.plan import date_users
from dataraft_core.execution.settings import Settings
from dataraft_dagster.checks import SLA
from dataraft_dagster.config import ProductConfig
from dataraft_dagster.label import PORT, PRODUCT, ProductId
from dataraft_dagster.runs import DAGSTER_RUN, run_id_for

if TYPE_CHECKING:
    from dataraft_dagster.resource import DataRaftResource

FILE_TAG = "dataraft/file"
"""`delivery_sensor` names the product and the file that it saw, as `<product>:<path>`."""
DATE_TAG = "dataraft/business_date"


@dataclass(frozen=True)
class Request:
    context: dg.AssetExecutionContext
    resource: "DataRaftResource"
    config: ProductConfig

    @property
    def label(self) -> ProductId:
        return self._specs[0].metadata[PRODUCT]

    @functools.cached_property
    def product(self) -> Product:
        return self.resource.prepared(self.label.product)

    @functools.cached_property
    def keys(self) -> dict[str, dg.AssetKey]:
        """The asset of each port."""
        return {spec.metadata[PORT]: spec.key for spec in self._specs}

    @property
    def primary(self) -> str:
        return next(iter(self.product.outputs))

    @property
    def ports(self) -> list[str]:
        return [port for port in self.product.outputs if self.keys.get(port) in self.context.selected_asset_keys]

    @property
    def wants_gate_checks(self) -> bool:
        return any(key.name != SLA for key in self.context.selected_asset_check_keys)

    def wants_check(self, port: str, name: str) -> bool:
        return dg.AssetCheckKey(self.keys[port], name) in self.context.selected_asset_check_keys

    @property
    def partition(self) -> str | None:
        return self.context.partition_key if self._specs[0].partitions_def and self.context.has_partition_key else None

    @property
    def sensed_file(self) -> str | None:
        owner, _, path = self.context.run.tags.get(FILE_TAG, "").partition(":")
        return path if owner == self.product.id else None

    @functools.cached_property
    def settings(self) -> Settings:
        run_id, waiver = self.context.run.run_id, self.config.waiver
        return self.resource.settings(
            self.product,
            business_date=self._business_date(),
            run_id=run_id_for(run_id, self.product.id),
            ports=self.ports,
            waivers=(Waiver(**waiver.model_dump()),) if waiver else (),
            note={DAGSTER_RUN: run_id},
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
        if self._specs[0].partitions_def:
            raise DefinitionError(f"{product.id} needs one partition for each run. Select one, or launch a backfill.")
        if given := self.config.business_date or tags.get(DATE_TAG):
            return sla.as_date(given)
        if not any(date_users(product, write=True)):
            return None
        # As in Python, a run has one business date, even for those of its products that have no partitions.
        with contextlib.suppress(ValueError):
            return date.fromisoformat(tags.get("dagster/partition", ""))
        due = next((output.sla for output in product.outputs.values() if output.sla), sla.SLA("00:00"))
        return sla.now().astimezone(zoneinfo.ZoneInfo(due.timezone)).date() - timedelta(due.days_after)
