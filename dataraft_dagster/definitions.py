"""A whole code location from products, a dbt project and metrics. It is made of public parts only."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from dataraft_core import Bundle, DefinitionError, Metric, Product
from dataraft_core.api.orchestration import (
    DbtModel,
    choices,
    frozen,
    graph,
    products_in,
    refuse,
    shared_place_problems,
    sharing_problems,
)
from dataraft_dagster.assets import build_product_assets
from dataraft_dagster.bundle import build_bundle_assets
from dataraft_dagster.dbt import build_dbt_assets
from dataraft_dagster.metrics import build_metric_assets
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.sensors.alerts import OnAlert
from dataraft_dagster.sensors.releases import release_sensor
from dataraft_dagster.sensors.sla import sla_sensor
from dataraft_dagster.sensors.status import status_sensor
from dataraft_dagster.sensors.sync import sync_sensor
from dataraft_dagster.specs.assets import Labels, specs_of
from dataraft_dagster.specs.dbt import DbtBinding, unbound_seed_problems
from dataraft_dagster.specs.names import RESOURCE_KEY, clashes, op_name
from dataraft_dagster.specs.staleness import with_staleness
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator, ports_of
from dataraft_dagster.step.dbt import CHANGED_ONLY
from dataraft_dagster.step.failures import refuse_unsafe_executor

_ANALYTICS = "Builds dbt, the products made from it, and the metrics on the current releases."
_DEFAULT_RESOURCE = DataRaftResource()
"""Dagster merges two sets of definitions only if they have the very same resource."""


def build_definitions(
    products: Product | Bundle | Sequence[Product | Bundle],
    *,
    name: str | None = None,
    external: Product | Bundle | Sequence[Product | Bundle] = (),
    dbt: DbtBinding | None = None,
    metrics: Sequence[Metric] = (),
    resource: DataRaftResource | None = None,
    on_alert: OnAlert = None,
    retry_policy: dg.RetryPolicy | None = None,
    backfill_policy: dg.BackfillPolicy | None = None,
    translator: DagsterDataRaftTranslator | None = None,
    assets: Iterable[Any] = (),
    sensors: Iterable[dg.SensorDefinition] = (),
    schedules: Iterable[Any] = (),
    resources: Mapping[str, Any] | None = None,
    executor: Any = None,
) -> dg.Definitions:
    """Assets for the products and for all that they need, with the sensors that keep Dagster true to the lake.

    dbt, the products made from it, and metrics form the job `analytics`, which a sensor starts after new releases. In
    a run of their own, they build on the published dates even when another date is blocked.

    Args:
        products: One product or bundle, or several. Their upstream products are included.
        name: Goes before the names of that job and of the sensors, so that the result can be merged with another.
        external: Products that another code location runs. They are only read here, and so is all upstream of them.
        dbt: A dbt project, and the products that its sources read.
        metrics: Each becomes an asset.
        resource: Says where the products run. The default publishes those with no ports to `./lake`.
        on_alert: A function or a `Webhook`, or a list of them, for each failed run and each late or missing date.
        retry_policy: That of each product's step.
        backfill_policy: That of each product with periods. By default a range is one run.
        translator: Changes keys, groups and the like.
        assets, sensors, schedules, resources, executor: Your own, which are passed on to Dagster.

    Raises:
        DefinitionError: Two products share a name or a place, or one cannot run in Dagster.
    """
    refuse_unsafe_executor(executor)
    translator = translator or DagsterDataRaftTranslator()
    bound: list[Any] = [metric.product for metric in metrics]
    analytics = []
    if dbt:
        bound = [*dbt.sources.values(), *bound]
    bundles = [each for each in frozen.one_or_many(products) if isinstance(each, Bundle)]
    read = [*(part for bundle in bundles for part in bundle.as_product.upstream), *bound]
    every = graph(*products_in(frozen.one_or_many(products)), *(part for part in read if isinstance(part, Product)))
    refuse(sharing_problems(bundles, every))
    if unknown := [part for part in bound if isinstance(part, str) and part not in every]:
        raise DefinitionError(f"There is no product {choices(unknown)}. The products are: {choices(every)}.")
    metrics = [
        metric.replace(product=every[metric.product]) if isinstance(metric.product, str) else metric
        for metric in metrics
    ]

    prefix = f"{name}_" if name else ""
    job_name = f"{prefix}analytics" if dbt or metrics else None
    refuse(_conflicts(every | {bundle.id: bundle.as_product for bundle in bundles}, job_name, translator))
    policies: dict[str, Any] = {"retry_policy": retry_policy, "backfill_policy": backfill_policy}
    theirs = graph(*products_in(frozen.one_or_many(external)))
    bundles = [bundle for bundle in bundles if theirs.keys().isdisjoint(bundle.products)]
    bundled = {member.id for member in products_in(bundles)}
    alone = [product for id, product in every.items() if id not in bundled and id not in theirs]
    built = {product.id: build_product_assets(product, translator=translator, **policies) for product in alone}
    built |= {bundle.id: build_bundle_assets(bundle, translator=translator, **policies) for bundle in bundles}
    subjects: list[Product | Bundle] = [*alone, *bundles]
    if dbt:
        analytics.append(build_dbt_assets(dbt, translator=translator))
        if analytics[0].partitions_def:
            raise DefinitionError(
                "The job analytics has no partitions. Define partitioned models with build_dbt_assets."
            )
        refuse(unbound_seed_problems(dbt, every.values()))
    analytics += [build_metric_assets(metric, translator=translator) for metric in metrics]

    running: dict[str, Any] = {"translator": translator, "default_status": dg.DefaultSensorStatus.RUNNING}
    watchers = []
    if subjects:
        watchers.append(release_sensor(subjects, name=f"{prefix}dataraft_releases", **running))
        watchers.append(status_sensor(subjects, on_alert, name=f"{prefix}dataraft_status", **running))
        watchers.append(sync_sensor(subjects, name=f"{prefix}dataraft_sync"))
    if on_alert or any(output.sla for product in products_in(subjects) for output in product.outputs.values()):
        watchers.append(sla_sensor(subjects, on_alert, name=f"{prefix}dataraft_sla", **running))
    jobs = []
    if job_name:
        derived = _made_from_dbt(every.values())
        for bundle in bundles:
            if not bundle.period and derived & bundle.products.keys():
                derived |= {bundle.id, *bundle.products}
        members = [*analytics, *(asset for id, asset in built.items() if id in derived)]
        tags = {CHANGED_ONLY: "true"}
        jobs.append(
            dg.define_asset_job(job_name, dg.AssetSelection.assets(*members), description=_ANALYTICS, tags=tags)
        )
        ids = dict.fromkeys(getattr(part, "id", part) for part in bound)
        if feeding := [every[product] for product in ids if product not in derived]:
            watchers.append(
                release_sensor(feeding, jobs[0], latest_only=True, name=f"{job_name}_on_release", **running)
            )
    read_only = [specs_of(product, translator, (), {}, Labels())[0][0] for product in theirs.values()]
    return dg.Definitions(
        assets=[*with_staleness([*built.values(), *analytics], every.values(), translator), *read_only, *assets],
        jobs=jobs,
        sensors=[*watchers, *sensors],
        schedules=list(schedules),
        resources={RESOURCE_KEY: resource or _DEFAULT_RESOURCE, **(resources or {})},
        executor=executor,
    )


def _conflicts(
    products: Mapping[str, Product], job: str | None, translator: DagsterDataRaftTranslator
) -> Iterator[str]:
    """What no product shows by itself: a name or a port's address that another one has too."""
    ops = [(op_name(name), f"the product {name}") for name in products]
    yield from clashes([(job, "the job of dbt and metrics, which takes a prefix from name="), *ops])
    yield from clashes(
        (translator.key_of(product, port), f"the port {port} of {product.id}")
        for product in products.values()
        for port in ports_of(product)
    )
    yield from shared_place_problems(products.values())


def _made_from_dbt(products: Iterable[Product]) -> set[str]:
    """The unpartitioned products that read a dbt model, directly or through others. Upstream ones come first."""
    derived: set[str] = set()
    for product in products:
        for source in product.inputs.values():
            if not (product.period or product.each) and (
                isinstance(source, DbtModel) or (isinstance(source, Product) and source.id in derived)
            ):
                derived.add(product.id)
    return derived
