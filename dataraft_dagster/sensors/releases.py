"""A sensor over the lake itself, so it sees every release, whoever published it."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import dagster as dg

from dataraft_core import Bundle, NoReleaseError, Product, Release
from dataraft_core.api.orchestration import REQUESTS_AT_ONCE, Hosted, HostedBundle, frozen, in_parallel, products_in
from dataraft_dagster.internals import has_queued_run
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.sensors.budget import Budget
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
    quiet: dict[str, str] = field(default_factory=dict)
    """For each product that had nothing new, the stamp of its log then."""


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
        budget, hosts = Budget(), {product.id: dataraft.hosted(product) for product in watched}
        with dataraft.redacting():
            stamps = _moved(hosts, state)
        has_moved = False
        for product in (product for product in watched if product.id in stamps):
            if (len(new) >= RELEASES_A_TICK and not latest_only) or (has_moved and budget.is_spent):
                break
            with dataraft.redacting(product):
                hosted, seen, has_moved = hosts[product.id], state.seen.get(product.id), True
                if latest_only:
                    found: Sequence[Release] = _latest_after(hosted, seen)
                else:
                    found = _releases_after(hosted, seen, RELEASES_A_TICK - len(new))
                if found:
                    state.seen[product.id] = (found[-1].version, found[-1].id)
                elif (stamp := stamps[product.id]) and not hosted.is_being_released():
                    state.quiet[product.id] = stamp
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
        for bundle in (bundle for bundle in bundles if job is None and not stamps.keys().isdisjoint(bundle.products)):
            with dataraft.redacting(bundle.as_product):
                made = _releases_after(dataraft.hosted_bundle(bundle), state.seen.get(bundle.id), RELEASES_A_TICK)
                if made:
                    # It may have more.
                    state.quiet.pop(bundle.lead.id, None)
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
        runs = [_request(hosts[release.product], release, partitions) for release in new]
        return dg.SensorResult(runs, cursor=cursor, dynamic_partitions_requests=_joined(added))

    return sensor


def _moved(hosts: Mapping[str, Hosted], state: _State) -> dict[str, str | None]:
    """Return the stamp of each product that may have anything to report. All logs are asked at once."""

    def stamp_of(id: str) -> str | None:
        return hosts[id].log_stamp(state.seen.get(id, (0, ""))[0])

    stamps = dict(zip(hosts, in_parallel(stamp_of, hosts, spare=REQUESTS_AT_ONCE), strict=True))
    waiting = {*state.unfinished, *state.early}
    return {id: stamp for id, stamp in stamps.items() if not stamp or stamp != state.quiet.get(id) or id in waiting}


def _releases_after(hosted: Hosted | HostedBundle, seen: tuple[int, str] | None, most: int) -> Sequence[Any]:
    if seen:
        version, release_id = seen
        found = hosted.releases(version - 1, most + 1)
        # Otherwise the table was made anew, and its versions have started again.
        if found and (found[0].version > version or found[0].id == release_id):
            return [release for release in found if release.version > version][:most]
    return hosted.releases(0, most)


def _latest_after(hosted: Hosted, seen: tuple[int, str] | None) -> list[Release]:
    current = hosted.plan.first_port.current_release() if hosted.plan.ports else None
    return [current] if current and not (seen and seen[1] == current.id) else []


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
