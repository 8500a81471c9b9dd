"""The job with which a sensor or a schedule runs a product, and the request for one slice."""

from typing import Any

import dagster as dg

from dataraft_core import Bundle, Product
from dataraft_core.api.orchestration import Slice, products_in
from dataraft_dagster.specs.keys import PartitionKeys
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


def keys_in(context: Any, spec: dg.AssetSpec, subject: Product | Bundle) -> PartitionKeys:
    """Return an asset's partitions as a sensor or a schedule finds them. Those of an `Each` may be the user's own."""
    each = subject.each if isinstance(subject, Product) else None
    if each and context.repository_def and (assets := context.repository_def.assets_defs_by_key.get(spec.key)):
        return PartitionKeys(assets.partitions_def, each)
    return PartitionKeys(spec.partitions_def, each)


def run_request(keys: PartitionKeys, run: Slice, run_key: str | None, **tags: str) -> dg.RunRequest:
    if run.period and not keys.time:
        tags[DATE_TAG] = str(run.period)
    return dg.RunRequest(run_key, tags=tags, partition_key=keys.key(run))


def as_text(run: Slice) -> str:
    """Spell a slice for a sensor's cursor or a run's key. `as_slice` reads it back."""
    return f"{run.period or ''}|{run.value}" if run.value else str(run.period or "")


def as_slice(text: str) -> Slice:
    day, _, value = text.partition("|")
    return Slice.of([day, value or None])


def newest_record(instance: dg.DagsterInstance, spec: dg.AssetSpec, key: str | None = None) -> dg.EventLogRecord | None:
    """Return an asset's newest materialization, or a partition's."""
    wanted = dg.AssetRecordsFilter(spec.key, [key] if key else None)
    return next(iter(instance.fetch_materializations(wanted, 1).records), None)


def latest_materialization(instance: dg.DagsterInstance, spec: dg.AssetSpec) -> int:
    """Return the id of an asset's newest materialization, or 0."""
    record = newest_record(instance, spec)
    return record.storage_id if record else 0
