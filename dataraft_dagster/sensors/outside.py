"""Releases that Dagster did not make, such as a rollback, as the events that a step would have reported."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import dagster as dg

from dataraft_core import Bundle, BundleRelease, Product, Release
from dataraft_core.api.orchestration import Hosted, comes_early
from dataraft_dagster.internals import materialization_tags
from dataraft_dagster.sensors.evaluations import Evaluations
from dataraft_dagster.sensors.jobs import keys_in
from dataraft_dagster.specs.checks import check_groups
from dataraft_dagster.specs.keys import period_key
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator
from dataraft_dagster.step.metadata import bundle_metadata, decisions, release_metadata
from dataraft_dagster.step.outcomes import gate_outcome, is_too_early

Unfinished = dict[str, dict[str, list[str]]]
"""By product and run id, the ports already reported of a publication that has more to write."""


def made_outside(
    context: dg.SensorEvaluationContext,
    hosted: Hosted,
    releases: Sequence[Release],
    unfinished: Unfinished,
    keys: DagsterDataRaftTranslator,
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    """A release comes with its own checks, lest an earlier one's stand for it. Later ports follow as they commit."""
    product = hosted.product
    reported, evaluations = unfinished.pop(product.id, {}), Evaluations(context)
    partitions = keys_in(context, keys.spec_of(product), product)
    for release in releases:
        record, key = release.record, keys.key_of(product)
        if not record.dagster_run_id:
            reported[release.run_id] = []
            yield _materialization(key, release_metadata(release), partitions.key(record.slice))
            for group in check_groups(product):
                if not is_too_early(product, group, record.checks):
                    yield evaluations.new(key, partitions.key(record.slice), gate_outcome(group, record.checks))

    for run_id, ports in reported.items():
        if not (found := hosted.publication(run_id)):
            continue
        if found.unfinished:
            unfinished.setdefault(product.id, {})[run_id] = ports
        details = {"release": found.release_id, **decisions(found.record)}
        for port in list(product.outputs)[1:]:
            if port not in ports and found.ports.get(port) == "published":
                ports.append(port)
                yield _materialization(keys.key_of(product, port), details, partitions.key(found.record.slice))


def bundle_made_outside(
    context: dg.SensorEvaluationContext, bundle: Bundle, release: BundleRelease, keys: DagsterDataRaftTranslator
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    """Yield the events of the bundle's own asset."""
    record, key = release.record, keys.key_of(bundle.as_product)
    if not record.dagster_run_id:
        partition = period_key(record.business_date) if bundle.period and record.business_date else None
        evaluations = Evaluations(context)
        yield _materialization(key, bundle_metadata(release), partition)
        for group in check_groups(bundle.as_product):
            yield evaluations.new(key, partition, gate_outcome(group, record.checks))


def is_early(product: Product, release: Release) -> bool:
    """Return whether a release is of a period that has no partition yet. Dagster would forget its materialization."""
    day = release.record.business_date
    return bool(product.period and day and not comes_early(product) and day == product.period.at(datetime.now(UTC)))


def _materialization(key: dg.AssetKey, details: dict[str, Any], day: str | None) -> dg.AssetMaterialization:
    return dg.AssetMaterialization(
        key, "Published outside Dagster.", details, day, materialization_tags(details["release"])
    )
