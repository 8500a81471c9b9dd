"""Reports: figures that are frozen in the lake, together with the releases that they were measured on."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from dataraft_core.definition import sla
from dataraft_core.display.printed import Printed
from dataraft_core.display.text import grid, plain, waiver_line
from dataraft_core.errors import ConflictError, LakeError, MetricError, MissingSourceError, NoReleaseError, wrap
from dataraft_core.lake.inherited import Inherited
from dataraft_core.lake.lake import Lake
from dataraft_core.lake.lineage import Link, since
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.timeline import Part, Timeline, slice_of
from dataraft_core.metrics import record
from dataraft_core.metrics.measure import measure_again
from dataraft_core.metrics.measurement import Measurement
from dataraft_core.metrics.record import list_reports
from dataraft_core.metrics.verify import verify_report
from dataraft_core.storage.lock import locked

__all__ = ["Report", "freeze_report", "list_reports", "read_report", "verify_report"]


@dataclass(frozen=True, repr=False)
class Report(Printed):
    """Figures that are frozen in a lake. It prints as a table.

    Attributes:
        name: The report's name.
        uri: The address of its file.
        frozen_at: When it was frozen.
        measurements: The figures.
        releases: For each release, its `files` with their digests, and the `deliveries` behind the figures with
            their checks.
        inherited_waivers: Those of the products upstream, and of bundles.
    """

    name: str
    uri: str
    frozen_at: datetime
    measurements: Sequence[Measurement]
    releases: Sequence[Mapping[str, Any]]
    inherited_waivers: Sequence[Mapping[str, Any]] = ()

    @property
    def waivers(self) -> list[dict[str, Any]]:
        """Every waiver behind a figure, with its `product` and `business_date`."""
        own = [
            {"product": entry["product"], "business_date": delivery["business_date"], **waiver}
            | ({"partition": delivery["partition"]} if "partition" in delivery else {})
            for entry in self.releases
            for delivery in entry["deliveries"]
            for waiver in delivery["waivers"] or ()
        ]
        return [*own, *map(dict, self.inherited_waivers)]

    @property
    def gaps(self) -> list[str]:
        """A sentence for each figure whose period lacks business dates."""
        return [each.gaps for each in self.measurements if each.gaps]

    def __rich__(self) -> RenderableType:
        rows = [
            [
                each.title,
                each.summary,
                ", ".join(f"{one.product} {one.id}" for one in each.releases),
                each.metric.approved_by,
            ]
            for each in self.measurements
            if each.release
        ]
        notes = [*self.gaps, *map(waiver_line, self.waivers)]
        title = Text.assemble((f"Report {self.name}", "bold"), f": frozen {self.frozen_at:%Y-%m-%d %H:%M} UTC")
        return Group(title, grid(["figure", "value", "release", "approved by"], rows), *map(plain, notes))


def freeze_report(
    lake: Lake, name: str, measurements: Measurement | Iterable[Measurement], *, allow_gaps: bool = False
) -> Report:
    """Store figures for good, and pin the files behind them. Those are checked, and the figures measured again.

    Args:
        lake: The lake that holds the releases.
        name: The report's name.
        measurements: What `measure` returned for approved metrics.
        allow_gaps: Whether an expected delivery may be missing, here or upstream. The report then records that.

    Returns:
        The stored report. Freezing the same figures again returns it too.

    Raises:
        MetricError: A metric is not approved, a release is damaged, stale or not in this lake, or dates are missing.
            It is also a `ConflictError` if the name is taken by other figures.
    """
    folder, file = record.folder_of(lake), record.file_of(name)
    given = list(measurements) if isinstance(measurements, Iterable) else [measurements]
    if not given or not all(isinstance(each, Measurement) for each in given):
        raise MetricError(f"The report {name} needs a list of one or more measurements, as measure() returns them.")
    given = [_freezable(lake, each) for each in given]
    by_release: dict[Any, list[Measurement]] = {}
    for each in given:
        for release in each.releases:
            by_release.setdefault(release, []).append(each)
    figures = [{"layer": record.layer_of(each.release), **each.describe()} for each in given]

    with locked(folder, "freeze"):
        if not folder.file(file):
            if not allow_gaps:
                _refuse_gaps(name, given)
            read = {release: record.partitions_behind(release, each) for release, each in by_release.items()}
            behind = {release: release.inherited(partitions) for release, partitions in read.items()}
            for release, inherited in behind.items():
                _refuse_stale(name, release, inherited)
            _refuse_two_states(name, read, behind.values())
            releases = [_vouched_for(release, measured) for release, measured in by_release.items()]
            for each in given:
                _require_same_again(lake, each)
            waivers = [
                waiver
                for release, inherited in behind.items()
                for waiver in inherited.waivers()
                if waiver["product"] != release.product
            ]
            _pin(name, read, [link for inherited in behind.values() for link in inherited.links()])
            content = {"measurements": figures, "releases": releases, "inherited_waivers": waivers}
            record.store(lake, name, frozen_at=sla.now().isoformat(), **content)
        elif _questions(record.load(lake, name)["measurements"]) != _questions(figures):
            clash = ConflictError("it is already frozen with other figures, definitions or releases. Use a new name.")
            raise wrap(MetricError, f"The report {name} cannot change", clash)
    return read_report(lake, name)


def read_report(lake: Lake, name: str) -> Report:
    """Return a report as it was frozen. Nothing is recomputed: `verify_report` does that.

    Args:
        lake: The lake, or a copy of it.
        name: The report's name.

    Raises:
        MetricError: There is no such report, or its file has been edited.
    """
    record.require_report(lake, name)
    stored, uri = record.load(lake, name), record.folder_of(lake).uri(record.file_of(name))
    if stored.get("sha256") != record.seal(stored):
        raise MetricError(f"{uri} has been edited since it was frozen. verify_report says what differs.")
    measurements = [record.restored(lake, each) for each in stored["measurements"]]
    frozen_at = datetime.fromisoformat(stored["frozen_at"])
    return Report(name, uri, frozen_at, measurements, stored["releases"], stored.get("inherited_waivers", ()))


def _freezable(lake: Lake, measurement: Measurement) -> Measurement:
    """Return a figure that may be frozen, with the lake's own releases."""
    name, release = measurement.metric.name, measurement.release
    if not measurement.metric.approved_by:
        raise MetricError(f"{name} is not approved, so it cannot be frozen. Give the metric approved_by=.")
    if not isinstance(release, LakeRelease):
        raise MetricError(f"{name} was measured on data that is not published in a lake, so it cannot be frozen.")
    if release.selected is not None:
        raise MetricError(f"{name} was measured on only some partitions. Measure the whole release, with between=.")
    try:
        layer = lake.replace(layer=record.layer_of(release))
        first, *others = (layer.release(each.product, each.id) for each in measurement.releases)
        return replace(measurement, release=first, joined=tuple(others))
    except NoReleaseError as error:
        raise wrap(MetricError, f"{name} cannot be frozen in a lake that lacks its release", error) from error


def _refuse_gaps(name: str, measurements: Sequence[Measurement]) -> None:
    if gaps := [each.gaps for each in measurements if each.gaps]:
        advice = "A report never changes, so publish them first, or pass allow_gaps=True."
        raise wrap(MetricError, f"The report {name} is not frozen", MissingSourceError(f"{gaps[0]} {advice}"))


def _refuse_stale(name: str, release: LakeRelease, inherited: Inherited) -> None:
    if causes := inherited.causes():
        stale = f"release {release.id} of {release.product} is stale, since {since(causes, inherited.lineage)}."
        raise MetricError(f"The report {name} is not frozen: {stale} Rebuild it with sync, and measure again.")


def _pin(name: str, read: Mapping[LakeRelease, list[Any] | None], upstream: Iterable[Link]) -> None:
    """Keep the files that the figures read, and those from which these were made."""
    wanted = dict(read)
    for link in upstream:
        table = link.timeline.table
        found = table.record(link.version)
        assert found
        release = LakeRelease.of(table, found)
        earlier = wanted.get(release, [])
        if earlier is None or not (found.period or found.each):
            wanted[release] = None
        else:
            wanted[release] = [*earlier, *(slice_of(part).partition for part in link.timeline.parts_read(link.read))]
    for release, partitions in wanted.items():
        release.pin_files(f"report-{name[:90]}-{release.id}", partitions)
        if release in read:
            # It may have been cleaned since it was checked.
            release.files(partitions)


def _vouched_for(release: LakeRelease, measurements: list[Measurement]) -> dict[str, Any]:
    """Check a release's files, and return its entry. A report that would not verify is not stored."""
    if damage := release.damage(release.digests(record.partitions_behind(release, measurements))):
        raise wrap(MetricError, f"Release {release.id} of {release.product} is damaged", LakeError(damage[0]))
    return record.account(release, measurements)


def _require_same_again(lake: Lake, measurement: Measurement) -> None:
    stored = record.restored(lake, {"layer": record.layer_of(measurement.release), **measurement.describe()})
    if not stored.agrees_with(measure_again(stored, measurement.releases)):
        raise MetricError(f"{stored.metric.name} comes out differently when measured again, so it cannot be frozen.")


def _refuse_two_states(name: str, read: Mapping[LakeRelease, list[Any] | None], behind: Iterable[Inherited]) -> None:
    """Raise if a figure reads other rows for a slice than another figure does, itself or through a product."""
    seen: dict[tuple[str, Part, str | None], str] = {}

    def note(timeline: Timeline, version: int, parts: Iterable[Part], is_own: bool) -> None:
        summary = timeline.summaries[version]
        for part in parts:
            key = (timeline.table.folder.address, part, summary.day if summary.kind == "dated" else None)
            origin = timeline.origin(part, version)
            if origin and (seen.setdefault(key, origin.mark) if is_own else seen.get(key, origin.mark)) != origin.mark:
                what = timeline.title(part)
                raise MetricError(
                    f"The report {name} is not frozen: its figures rest on two states of {what}. "
                    "Measure them all on the current releases."
                )

    behind = list(behind)
    for (release, partitions), inherited in zip(read.items(), behind, strict=True):
        note(inherited.timeline, release.version, release.parts(partitions) or inherited.timeline.parts, is_own=True)
    for inherited in behind:
        for link in inherited.lineage.behind(inherited.timeline, inherited.origins, lookups=False):
            note(link.timeline, link.version, link.timeline.parts_read(link.read), is_own=False)


def _questions(figures: Iterable[Mapping[str, Any]]) -> set[str]:
    """Return what tells one report from another.

    The order of the figures and a metric's prose make no other report, and `missing` follows from the rest.
    """
    bare = (
        {**each, "metric": {**each["metric"], "description": None}, "missing": None, "inherited": None}
        for each in figures
    )
    return {json.dumps(each, sort_keys=True) for each in bare}
