"""A report as it is stored: one JSON file, `<lake>/_reports/<name>.json`, which is never rewritten."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from dataraft_core.definition.product import safe_name
from dataraft_core.errors import MetricError, choices
from dataraft_core.lake.as_of import current_releases
from dataraft_core.lake.lake import Lake
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.table import ERASURE
from dataraft_core.metrics.measure import reads_of
from dataraft_core.metrics.measurement import Measurement
from dataraft_core.storage.folder import Folder

FORMAT = 2
"""Format 1 lists all files of each release, and no waiver from upstream."""
_OF_A_DELIVERY = ("business_date", "digest", "validation", "checks", "waivers", "inputs")


def folder_of(lake: Lake) -> Folder:
    return lake.folder / "_reports"


def file_of(name: str) -> str:
    return f"{safe_name(name)}.json"


def list_reports(lake: Lake) -> list[str]:
    """Return the names of a lake's frozen reports, in order.

    Args:
        lake: The lake.
    """
    return [file.removesuffix(".json") for file in folder_of(lake).names() if file.endswith(".json")]


def require_report(lake: Lake, name: str) -> None:
    if not folder_of(lake).file(file_of(name)):
        raise MetricError(f"{lake.folder.address} has no report {name!r}. It has: {choices(list_reports(lake))}.")


def load(lake: Lake, name: str) -> dict[str, Any]:
    return folder_of(lake).read_record(file_of(name), FORMAT) or {}


def store(lake: Lake, name: str, **content: Any) -> None:
    record = {"name": name, **content}
    folder_of(lake).write_record(file_of(name), {**record, "sha256": seal(record)}, FORMAT)


def seal(record: Mapping[str, Any]) -> str:
    """Return a checksum, not a signature. It shows up an edit to what cannot be recomputed, such as who approved."""
    content = {key: value for key, value in record.items() if key not in ("format", "sha256")}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def layer_of(release: Any) -> str:
    return release.uri.split("/")[-2]


def release_of(lake: Lake, entry: Mapping[str, Any]) -> LakeRelease:
    """Return the release that an entry names.

    No address is stored, so a report finds its releases in any copy of the lake.
    """
    return lake.replace(layer=entry["layer"]).release(entry["product"], entry["release"])


def place_of(entry: Mapping[str, Any]) -> tuple[str, str, str]:
    return entry["layer"], entry["product"], entry["release"]


def restored(lake: Lake, entry: Mapping[str, Any]) -> Measurement:
    """Return a stored figure, with its releases in this lake."""
    return Measurement.restore(entry, lake.replace(layer=entry["layer"]).release)


def places_of(entry: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Return the layer, the product and the id of each release of a stored figure."""
    return [place_of(entry), *((entry["layer"], *each) for each in entry.get("joined", {}).items())]


def current_for(measurement: Measurement) -> list[LakeRelease]:
    """Return the current release of each product that a figure read."""
    tables = [each.table for each in measurement.releases if isinstance(each, LakeRelease)]
    return list(current_releases(tables).values())


def why_amended(frozen: Measurement) -> str | None:
    """Return a sentence on the last erasure that took rows out of a figure's releases, if one did."""
    for release in frozen.releases:
        if isinstance(release, LakeRelease) and release.amended:
            entry = release.table.stored_in(release.table.info(release.amended), ERASURE, release.amended) or {}
            return (
                f"{frozen.title} stands as it was frozen, but may no longer recompute: rows of {release.product} were "
                f"erased on {entry['at'][:10]} by {entry['by']} ({entry['reason']})."
            )
    return None


def partitions_behind(release: LakeRelease, measurements: Iterable[Measurement]) -> list[Any] | None:
    """Return the partitions that some figures read of a release, or None for all."""
    found: dict[Any, None] = {}
    for each in measurements:
        if (own := reads_of(each).get(release, [])) is None:
            return None
        found |= dict.fromkeys(own)
    return list(found)


def account(release: LakeRelease, measurements: Iterable[Measurement], version: int = FORMAT) -> dict[str, Any]:
    """The files that some figures read of a release, and what the gate found in each delivery behind them."""
    partitions = partitions_behind(release, measurements)
    origins = release.origins(partitions)
    return {
        "layer": layer_of(release),
        "product": release.product,
        "release": release.id,
        "published_at": release.published_at.isoformat(),
        "files": release.digests(partitions if version > 1 else None),
        "deliveries": [_delivery(origin) for origin in sorted(origins, key=lambda origin: origin.version)],
    }


def _delivery(origin: LakeRelease) -> dict[str, Any]:
    described = origin.record.describe()
    return {
        "release": origin.id,
        "run_id": origin.run_id,
        "contract": origin.record.contract_identity,
        **{key: described[key] for key in (*_OF_A_DELIVERY, "partition") if key in described},
    }
