"""The resource `dataraft`: it runs products, and is the IO manager that loads their releases."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import date
from typing import Any

import dagster as dg
import pyarrow as pa
from pydantic import Field

from dataraft_core.api.overrides import with_destination
from dataraft_core.api.run import settings_for
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.release import Release
from dataraft_core.definition.sla import as_date
from dataraft_core.errors import DefinitionError, NoReleaseError
from dataraft_core.execution.settings import Settings
from dataraft_core.storage.workdir import Workdir
from dataraft_dagster.config import ProductConfig
from dataraft_dagster.failures import redacting
from dataraft_dagster.label import product_of
from dataraft_dagster.releases import bound_release
from dataraft_dagster.request import Request
from dataraft_dagster.runs import ancestry
from dataraft_dagster.step import run_step
from dataraft_dagster.upstream import FirstPort, alone


class DataRaftResource(dg.ConfigurableIOManager, dg.ConfigurableResource):  # type: ignore[type-arg]
    """Every process that runs a step, or retries one, must see the same workdir."""

    workdir: str | None = Field(
        default=None, description="Holds unfinished deliveries and rejected rows. Default: .dataraft"
    )
    evidence: str | None = Field(default=None, description="A folder for one JSON record of each run.")
    lake: str = Field(default="lake", description="Where a product with no ports is published.")
    engine: str | None = Field(default=None, description="local or spark, for products that choose neither.")
    show_values: bool = Field(
        default=False, description="Show failing rows and tracebacks in the UI. They hold cell values."
    )

    def run(
        self, context: dg.AssetExecutionContext, *, data: Any = None, config: ProductConfig | None = None
    ) -> Iterator[Any]:
        """Run the product of a `@dataraft_assets` function. `data` takes the place of its source."""
        return run_step(Request(context, self, config or _config_of(context)), data)

    def release(self, context: dg.AssetExecutionContext, product: Product) -> Release:
        """The release that this run made, else the current one. All steps and retries of a run get the same."""
        return self._release(context.run, context.instance, product)

    def published(self, context: dg.AssetExecutionContext, product: Product) -> Any:
        """A product as an input: its release, or whatever else its first port holds."""
        product = self.prepared(product)
        return self.release(context, product) if product.keeps_releases else FirstPort(product)

    def prepared(self, product: Product) -> Product:
        """The product as it runs here: with adapters for its paths, and with a port."""
        return with_destination(alone(product), None, self.execution_of(product))

    def execution_of(self, product: Product) -> ExecutionConfig:
        own = product.execution or ExecutionConfig()
        return own.replace(
            engine=own.engine or self.engine, lake=own.lake or self.lake, workdir=self.workdir or own.workdir
        )

    def settings(self, product: Product, **more: Any) -> Settings:
        return settings_for(product, self.execution_of(product), evidence=self.evidence, **more)

    def redacting(self, product: Product | None = None) -> AbstractContextManager[None]:
        """A block whose exceptions reach Dagster without their text, which goes to the product's workdir."""
        own = product.execution.workdir if product and product.execution else None
        return redacting(Workdir(self.workdir or own), self.show_values)

    def load_input(self, context: dg.InputContext) -> Any:
        """The release, or a partitioned asset's dates of it, as the annotation asks: pandas, Arrow or `Release`."""
        product = product_of(context.upstream_output.definition_metadata if context.upstream_output else None)
        if product is None:
            raise DefinitionError(f"{context.asset_key.to_user_string()} is not a port of a DataRaft product.")
        wanted = context.dagster_type.typing_type
        wants_release = isinstance(wanted, type) and issubclass(wanted, Release)
        with self.redacting(product):
            product = self.prepared(product)
            if product.keeps_releases or wants_release or product.partition_by:
                release = self._release(context.step_context.dagster_run, context.instance, product)
                if wants_release:
                    return release
                rows = release.delivery(_days(context, product, release))
            else:
                rows = FirstPort(product).read(Context("", product.id))
            return rows.collect() if wanted is pa.Table else rows.to_pandas()

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        raise DefinitionError(
            "Rows reach a port only through the gate. Pass them on: dataraft.run(context, data=rows)."
        )

    def _release(self, run: dg.DagsterRun, instance: dg.DagsterInstance, product: Product) -> Release:
        product = self.prepared(product)
        return bound_release(product, ancestry(run, instance), run.tags, self.settings(product).workdir)


def _config_of(context: dg.AssetExecutionContext) -> ProductConfig:
    """A body's own kind of config is none of our business, even if a field has the name of one of ours."""
    op = context.op_execution_context
    declared = getattr(op.op_def.config_schema.config_type, "fields", {})
    ours = ProductConfig.model_fields.keys()
    given = (op.op_config or {}) if ours <= declared.keys() else {}
    return ProductConfig(**{name: given[name] for name in ours if name in given})


def _days(context: dg.InputContext, product: Product, release: Release) -> list[date] | None:
    if not (product.daily and context.has_partition_key and context.has_asset_partitions):
        return None
    days = [as_date(key) for key in context.asset_partition_keys]
    if len(days) == 1 and release.origin(days[0]) is None:
        raise NoReleaseError(f"{product.id} has not published {days[0]}.")
    return days
