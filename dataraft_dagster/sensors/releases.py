"""A sensor over the lake itself, so it sees every release, whoever published it."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import dagster as dg

from dataraft_core import Bundle, NoReleaseError, Product, Release
from dataraft_core.api.orchestration import Hosted, HostedBundle, frozen, products_in
from dataraft_dagster.internals import has_queued_run
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.sensors.jobs import keys_in
from dataraft_dagster.sensors.outside import Unfinished, bundle_made_outside, is_early, made_outside
from dataraft_dagster.specs.keys import PartitionKeys
from dataraft_dagster.specs.names import plain_name
from dataraft_dagster.specs.staleness import all_dates_key
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator
from dataraft_dagster.step.ancestry import release_tag

RELEASES_A_TICK = 100


@dataclass
class _State:
    """The sensor's cursor."""

    seen: dict[str, tuple[int, str]] = field(default_factory=dict)
    """The version and id of each product's latest release that was handled."""
    unfinished: Unfinished = field(default_factory=dict)
    early: dict[str, list[str]] = field(default_factory=dict)
    """The ids of each product's releases that wait for their partition to appear."""


def release_sensor(
    products: Product | Bundle | Sequence[Product | Bundle],
    job: Any = None,
    *,
    latest_only: bool = False,
    name: str | None = None,
    translator: DagsterDataRaftTranslator | None = None,
    **options: Any,
) -> dg.SensorDefinition:
    """Return a sensor that runs a job once for each release, bound to that release, from the first on.

    Args:
        products: One product or several. A bundle stands for its members.
        job: A job or an asset selection. With none, the sensor reports releases that were published outside Dagster
            as materializations, with their checks.
        latest_only: Whether one run covers all releases that are new at a tick.
        name: The sensor's name.
        translator: That of the products' assets.
        **options: Those of `dagster.sensor`.
    """
    watched = products_in(frozen.one_or_many(products))
    bundles = [each for each in frozen.one_or_many(products) if isinstance(each, Bundle)]
    keys = translator or DagsterDataRaftTranslator()
    if not name and hasattr(job, "name"):
        name = plain_name(f"{watched[0].id}_releases_to_{job.name}")
    name = name or plain_name(f"{watched[0].id}_releases")
    description = "Shows releases that were made outside Dagster." if job is None else "Runs after new releases."

    @dg.sensor(name=name, target=job, **{"description": description, **options})
    def sensor(context: dg.SensorEvaluationContext, dataraft: DataRaftResource) -> dg.SensorResult:
        # Behind a backfill, each tick would otherwise queue the same build once more.
        if latest_only and has_queued_run(context, name):
            return dg.SensorResult(skip_reason="Its last run is still queued, and will read the current releases.")
        state = _State(**json.loads(context.cursor or "{}"))
        new: list[Release] = []
        events: list[Any] = []
        added: list[Any] = []
        partitions = None if job is None or latest_only else _partitions_of(context, sensor)
        for product in watched:
            with dataraft.redacting(product):
                hosted = dataraft.hosted(product)
                found = _releases_after(hosted, state.seen.get(product.id))
                found = found[-1:] if latest_only else found[: max(RELEASES_A_TICK - len(new), 0)]
                if found:
                    state.seen[product.id] = (found[-1].version, found[-1].id)
                if found and job is None:
                    events += _all_dates_shown(context, keys.key_of(product), found[-1])
                if job is None or partitions:
                    found = _with_partitions(hosted, found, state)
                new += found
                if product.each and found:
                    own = (
                        PartitionKeys(partitions, product.each)
                        if partitions
                        else keys_in(context, keys.spec_of(product), product)
                    )
                    added += own.additions((release.record.slice for release in found), context.instance)
                if job is None:
                    events += made_outside(context, hosted, found, state.unfinished, keys)
        for bundle in bundles if job is None else ():
            with dataraft.redacting(bundle.as_product):
                made = _releases_after(dataraft.hosted_bundle(bundle), state.seen.get(bundle.id))[:RELEASES_A_TICK]
                for release in made:
                    state.seen[bundle.id] = (release.version, release.id)
                    events += bundle_made_outside(context, bundle, release, keys)
        cursor = json.dumps(asdict(state))
        if job is None:
            return dg.SensorResult(asset_events=events, cursor=cursor, dynamic_partitions_requests=_joined(added))
        if not new:
            return dg.SensorResult([], cursor=cursor, skip_reason="No new release.")
        if latest_only:
            return dg.SensorResult([dg.RunRequest(run_key=" ".join(release.id for release in new))], cursor=cursor)
        hosts = {product.id: dataraft.hosted(product) for product in watched}
        runs = [_request(hosts[release.product], release, partitions) for release in new]
        return dg.SensorResult(runs, cursor=cursor, dynamic_partitions_requests=_joined(added))

    return sensor


def _releases_after(hosted: Hosted | HostedBundle, seen: tuple[int, str] | None) -> Sequence[Any]:
    if seen:
        version, release_id = seen
        found = hosted.releases(after=version - 1)
        # Otherwise the table was made anew, and its versions have started again.
        if found and (found[0].version > version or found[0].id == release_id):
            return [release for release in found if release.version > version]
    return hosted.releases()


def _all_dates_shown(context: dg.SensorEvaluationContext, product: dg.AssetKey, release: Release) -> list[Any]:
    """Return the event that shows the current release on the asset for all of a product's dates, if it has one."""
    key = all_dates_key(product)
    if not context.repository_def or key not in context.repository_def.assets_defs_by_key:
        return []
    return [dg.AssetMaterialization(key, metadata={"release": release.id, "dagster/row_count": release.rows})]


def _with_partitions(hosted: Hosted, found: Sequence[Release], state: _State) -> list[Release]:
    """Return the new and the waiting releases whose partitions exist by now, and let the others wait."""
    product, waiting = hosted.product, []
    for release_id in state.early.pop(product.id, []):
        with contextlib.suppress(NoReleaseError):
            waiting.append(hosted.plan.first_port.release(release_id))
    ready, early = [], {}
    for release in [*waiting, *found]:
        if is_early(product, release):
            early[release.record.slice] = release.id
        else:
            ready.append(release)
    if early:
        state.early[product.id] = list(early.values())
    return ready


def _request(hosted: Hosted, release: Release, partitions: Any) -> dg.RunRequest:
    partition = PartitionKeys(partitions, hosted.product.each).key(release.record.slice)
    tags = {release_tag(product): release_id for product, release_id in hosted.released_with(release).items()}
    return dg.RunRequest(f"{release.product}:{release.id}", tags=tags, partition_key=partition)


def _joined(requests: Sequence[dg.AddDynamicPartitionsRequest]) -> list[dg.AddDynamicPartitionsRequest]:
    """Products may share their dynamic partitions, and Dagster refuses to add a key twice."""
    keys: dict[str, set[str]] = {}
    for request in requests:
        keys.setdefault(request.partitions_def_name, set()).update(request.partition_keys)
    return [dg.AddDynamicPartitionsRequest(name, sorted(new)) for name, new in keys.items()]


def _partitions_of(context: dg.SensorEvaluationContext, sensor: dg.SensorDefinition) -> Any:
    """Return those of the sensor's job, or None."""
    if context.repository_def and sensor.job_name:
        return context.repository_def.get_job(sensor.job_name).partitions_def
    return getattr(sensor.job, "partitions_def", None)
