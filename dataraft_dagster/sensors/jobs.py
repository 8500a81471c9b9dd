"""The job with which a sensor or a schedule runs a product, and the request for one business date."""

from datetime import date
from typing import Any

import dagster as dg

from dataraft_core import Bundle, Product
from dataraft_core.api.orchestration import products_in
from dataraft_dagster.specs.partitions import partition_key
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator, ports_of
from dataraft_dagster.step.request import DATE_TAG


def job_of(subject: Product | Bundle, name: str, keys: DagsterDataRaftTranslator) -> Any:
    assets = [keys.key_of(product, port) for product in with_assets(subject) for port in ports_of(product)]
    return dg.define_asset_job(f"{name}_job", assets, description=f"Checks and publishes {subject.id}.")


def with_assets(subject: Product | Bundle) -> list[Product]:
    """Return the product or, for a bundle, its members and the product that stands for it."""
    return [*subject.members, subject.as_product] if isinstance(subject, Bundle) else [subject]


def leading_spec(subject: Product | Bundle, keys: DagsterDataRaftTranslator) -> dg.AssetSpec:
    """Return an asset that has the partitions of the product's or the bundle's job."""
    return keys.spec_of(max(products_in([subject]), key=lambda product: product.period is not None))


def run_request(spec: dg.AssetSpec, day: date | None, run_key: str | None, **tags: str) -> dg.RunRequest:
    if day and spec.partitions_def:
        return dg.RunRequest(run_key, tags=tags, partition_key=partition_key(day))
    if day:
        tags[DATE_TAG] = str(day)
    return dg.RunRequest(run_key, tags=tags)


def has_partition(spec: dg.AssetSpec, day: date | None) -> bool:
    """Return whether Dagster can run the business date yet."""
    return not (day and spec.partitions_def) or spec.partitions_def.has_partition_key(partition_key(day))


def newest_record(
    instance: dg.DagsterInstance, spec: dg.AssetSpec, day: date | None = None
) -> dg.EventLogRecord | None:
    """Return an asset's newest materialization, or a partition's."""
    partitions = [partition_key(day)] if day and spec.partitions_def else None
    return next(iter(instance.fetch_materializations(dg.AssetRecordsFilter(spec.key, partitions), 1).records), None)


def latest_materialization(instance: dg.DagsterInstance, spec: dg.AssetSpec) -> int:
    """Return the id of an asset's newest materialization, or 0."""
    record = newest_record(instance, spec)
    return record.storage_id if record else 0
