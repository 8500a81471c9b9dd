"""A sensor over the lake itself, so it sees every release, whoever published it."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.execution.journal import Journal
from dataraft_dagster.checks import plain_name
from dataraft_dagster.metadata import release_metadata
from dataraft_dagster.releases import release_tag
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.translator import RESOURCE_KEY, DagsterDataRaftTranslator

RELEASES_A_TICK = 100


def release_sensor(
    products: Product | Sequence[Product],
    job: Any = None,
    *,
    latest_only: bool = False,
    name: str | None = None,
    translator: DagsterDataRaftTranslator | None = None,
    **options: Any,
) -> dg.SensorDefinition:
    """Run `job` (a job or an asset selection) once for each release, bound to that release, from the first on.

    With `latest_only`, one run covers all that are new at a tick. With no job, the sensor reports releases that were
    published outside Dagster as materializations. Other options go to `dagster.sensor`.
    """
    watched: Sequence[Product] = one_or_many(products)
    keys = translator or DagsterDataRaftTranslator()
    name = name or plain_name(f"{watched[0].id}_releases" + (f"_to_{job.name}" if hasattr(job, "name") else ""))

    @dg.sensor(name=name, target=job, required_resource_keys={RESOURCE_KEY}, **options)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        resource: DataRaftResource = context.resources.dataraft
        seen: dict[str, int] = json.loads(context.cursor or "{}")
        new: list[tuple[Product, Release]] = []
        for product in watched:
            releases = _releases_after(resource.prepared(product), seen.get(product.id, 0))
            for release in releases[-1:] if latest_only else releases[: max(RELEASES_A_TICK - len(new), 0)]:
                new.append((product, release))
                seen[product.id] = release.version
        if job is None:
            events = [
                event for product, release in new for event in _materializations(product, release, resource, keys)
            ]
            return dg.SensorResult(asset_events=list(events), cursor=json.dumps(seen))
        if latest_only:
            runs = [dg.RunRequest(run_key=" ".join(release.id for _, release in new))] if new else []
        else:
            dated = _is_partitioned(context, sensor)
            runs = [_request(product, release, dated) for product, release in new]
        return dg.SensorResult(runs, cursor=json.dumps(seen), skip_reason=None if runs else "No new release.")

    return sensor


def _releases_after(product: Product, version: int) -> Sequence[Release]:
    return product.primary.releases(product.id, after=version) if product.keeps_releases else ()


def _request(product: Product, release: Release, dated: bool) -> dg.RunRequest:
    partition = release.provenance["business_date"] if dated else None
    return dg.RunRequest(
        f"{product.id}:{release.id}", tags={release_tag(product.id): release.id}, partition_key=partition
    )


def _is_partitioned(context: dg.SensorEvaluationContext, sensor: dg.SensorDefinition) -> bool:
    job = context.repository_def.get_job(sensor.job_name) if context.repository_def and sensor.job_name else sensor.job
    return getattr(job, "partitions_def", None) is not None


def _materializations(
    product: Product, release: Release, resource: DataRaftResource, keys: DagsterDataRaftTranslator
) -> Iterator[dg.AssetMaterialization]:
    if "dagster_run_id" in release.provenance:
        return
    journal = Journal.load(resource.settings(product).workdir, product.id, release.run_id)
    states = journal.ports if journal else {}
    for port in [
        None,
        *(name for name in list(product.outputs)[1:] if name in states and states[name].status == "published"),
    ]:
        yield dg.AssetMaterialization(
            keys.key_of(product, port),
            description="Published outside Dagster.",
            metadata={"release": release.id} if port else release_metadata(release),
            partition=release.provenance["business_date"] if product.daily else None,
            tags={"dagster/data_version": release.id, "dagster/data_version_is_user_provided": "true"},
        )
