"""The resource `dataraft`: it runs products, and is the IO manager that loads their releases."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import dagster as dg
import pyarrow as pa
from pydantic import Field

from dataraft_core import Bundle, DefinitionError, ExecutionConfig, Product, Release
from dataraft_core.api.orchestration import Hosted, HostedBundle, Slice, with_closed_periods
from dataraft_dagster import internals
from dataraft_dagster.specs.keys import PartitionKeys
from dataraft_dagster.specs.label import product_of
from dataraft_dagster.step.ancestry import bound_release
from dataraft_dagster.step.bundle import BundleStep
from dataraft_dagster.step.config import BundleConfig, ProductConfig
from dataraft_dagster.step.failures import redacting
from dataraft_dagster.step.request import Step
from dataraft_dagster.step.run import run_step


class DataRaftResource(dg.ConfigurableIOManager, dg.ConfigurableResource):  # type: ignore[type-arg]
    """Runs products. Unless a product's first port is a lake, its steps and their retries must see one workdir."""

    workdir: str | None = Field(
        default=None, description="Holds rejected rows, and unfinished deliveries that no lake has. Default: .dataraft"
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
        """Run the product of a `@dataraft_assets` function.

        Args:
            context: The step's context.
            data: Takes the place of the product's source.
            config: Takes the place of the step's run config.

        Returns:
            The step's materializations and check results, to `yield from`.

        Raises:
            dagster.Failure: The delivery was blocked, missing or not written to every port.
        """
        return run_step(Step(context, config or _config_of(context), self.hosted, self.show_values), data)

    def run_bundle(self, context: dg.AssetExecutionContext, bundle: Bundle, config: BundleConfig) -> Iterator[Any]:
        """Run the step that `build_bundle_assets` has made."""
        own = Step(context, config, self.hosted, self.show_values, bundle.id)
        return BundleStep(own, self.hosted_bundle(bundle), config).run()

    def release(self, context: dg.AssetExecutionContext, product: Product) -> Release:
        """Return the release that this run made, else the current one. All steps and retries of a run get the same.

        Raises:
            NoReleaseError: The product has none.
        """
        return bound_release(self.hosted(product), context.run, context.instance)

    def hosted(self, product: Product) -> Hosted:
        """Return the product with this resource's places."""
        return Hosted(product, self.execution_of(product), self.evidence)

    def hosted_bundle(self, bundle: Bundle) -> HostedBundle:
        """Return the bundle with this resource's places."""
        return HostedBundle(bundle, self.execution_of(bundle.as_product), self.evidence)

    def execution_of(self, product: Product) -> ExecutionConfig:
        own = product.execution or ExecutionConfig()
        return own.replace(
            engine=own.engine or self.engine, lake=own.lake or self.lake, workdir=self.workdir or own.workdir
        )

    def redacting(self, product: Product | None = None) -> AbstractContextManager[None]:
        """Return a block whose exceptions reach Dagster without their text, which goes to the product's workdir."""
        if product is None:
            return redacting("", self.workdir, self.show_values)
        return redacting(product.id, self.execution_of(product).workdir, self.show_values)

    def load_input(self, context: dg.InputContext) -> Any:
        """Return the partitions that the consumer asks for as pandas, Arrow, polars or a `Release`."""
        product = product_of(context.upstream_output.definition_metadata if context.upstream_output else None)
        if product is None:
            raise DefinitionError(f"{context.asset_key.to_user_string()} is not a port of a DataRaft product.")
        wanted = context.dagster_type.typing_type
        wants_release = isinstance(wanted, type) and issubclass(wanted, Release)
        with self.redacting(product):
            hosted = self.hosted(product)
            if hosted.plan.keeps_releases or wants_release or product.partition_by:
                release = bound_release(hosted, *internals.run_of_input(context))
                asked = _partitions_asked(context, product, release)
                if wants_release:
                    return release if asked is None else release.only(asked)
                rows = release.delivery(asked)
            else:
                rows = hosted.read_first_port()
            return _converted(rows, wanted)

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        raise DefinitionError(
            "Rows reach a port only through the gate. Pass them on: dataraft.run(context, data=rows)."
        )


def _config_of(context: dg.AssetExecutionContext) -> ProductConfig:
    """A body's own kind of config is none of our business, even if a field has the name of one of ours."""
    ours = ProductConfig.model_fields.keys()
    if not ours <= set(internals.config_fields(context)):
        return ProductConfig()
    given = context.op_execution_context.op_config or {}
    return ProductConfig(**{name: given[name] for name in ours if name in given})


def _partitions_asked(context: dg.InputContext, product: Product, release: Release) -> list[Any] | None:
    """Return the partitions that the consumer's own and its mapping ask for, or None for all that are published."""
    if not ((product.period or product.each) and context.has_asset_partitions) or internals.wants_all_partitions(
        context
    ):
        return None
    keys = PartitionKeys(context.asset_partitions_def, product.each)
    asked = sorted(map(keys.slice, context.asset_partition_keys))
    if product.each and any(release.holds(run.partition) for run in asked):
        # Dagster has every value for every date, also before its first delivery and after its last.
        since, days = release.first_periods(), {run.period for run in asked}
        expected = {Slice(day, value) for day in days for value in product.each.expected(since, day, product.period)}
        asked = [run for run in asked if run in expected or release.holds(run.partition)]
    release.require([run.partition for run in asked])
    return [name for run in asked for name in with_closed_periods(release, run)]


def _converted(rows: Any, wanted: Any) -> Any:
    polars = sys.modules.get("polars")
    if polars and wanted is polars.DataFrame:
        return polars.from_arrow(rows.collect())
    if polars and wanted is polars.LazyFrame:
        return polars.from_arrow(rows.collect()).lazy()
    return rows.collect() if wanted is pa.Table else rows.to_pandas()
