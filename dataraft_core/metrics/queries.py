"""Measuring a query on the releases that it names."""

import itertools
from collections.abc import Mapping
from datetime import date
from typing import Any

import pyarrow as pa

from dataraft_core.definition.each import Each
from dataraft_core.definition.made_from import Read
from dataraft_core.definition.period import Period
from dataraft_core.definition.slice import Gap, Slice
from dataraft_core.definition.types import is_number, storable, type_name
from dataraft_core.errors import MetricError, TransformError, wrap
from dataraft_core.lake.inherited import holes
from dataraft_core.lake.lineage import Link
from dataraft_core.lake.pruning import partitions_needed
from dataraft_core.lake.query import BoundQuery
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.timeline import Timeline, slice_of
from dataraft_core.metrics.measurement import Measurement, as_figures
from dataraft_core.metrics.metric import VALUE, Query
from dataraft_core.metrics.selection import Selection

_AHEAD = 400
"""How many periods after a table's last one are looked at, to see whether a query asks for them."""


def measure_query(query: Query, releases: Mapping[str, LakeRelease]) -> Measurement:
    bound = BoundQuery(query.sql, releases)
    try:
        rows = bound.rows(in_order=True)
    except TransformError as error:
        raise wrap(MetricError, f"{query.name} could not be computed", error) from error
    names = [name.casefold() for name in rows.column_names]
    place = names.index(VALUE) if VALUE in names else len(names) - 1
    groups = rows.remove_column(place)
    groups = groups.cast(pa.schema([(field.name, storable(field.type)) for field in groups.schema]))
    if not rows.num_rows:
        raise MetricError(f"{query.name} gives no row, so there is no figure.")
    if len(set(names)) < len(names) or not all(map(_can_be_group, groups.schema.types)):
        raise MetricError(f"{query.name}: each column needs a name of its own, and text, numbers, dates or times.")
    figures = as_figures(query, rows.column(place), bool(groups.column_names))
    table = pa.table([*groups.columns, figures], names=[*groups.column_names, VALUE])
    table = table.sort_by([(name, "ascending") for name in table.column_names])
    count, gaps = 0, list[Gap]()
    for id, partitions in bound.partitions().items():
        count += releases[id].rows if partitions is None else releases[id].only(partitions).rows
        gaps += _gaps_under(bound, releases[id], partitions)
    first, *others = releases.values()
    selection = Selection(tuple(groups.column_names), {}, None, None)
    measured = Measurement(query, selection, first, count, table, (), tuple(dict.fromkeys(gaps)), tuple(others))
    if len(measured.figures) < table.num_rows:
        raise MetricError(f"{query.name} gives several figures for one group. Its other columns must tell them apart.")
    return measured


def _can_be_group(kind: pa.DataType) -> bool:
    return is_number(kind) or type_name(kind) in ("string", "bool", "date", "timestamp", "timestamptz")


def _absent_around(release: LakeRelease, period: Period, timeline: Timeline, bound: BoundQuery) -> list[Slice]:
    """Return the expected slices just after a table's last period, if the query asks for a span that ends there."""
    last = slice_of(timeline.parts[-1]).period
    assert last
    each = Each(**release.record.each) if release.record.each else None
    later = list(itertools.islice(period.each(period.after(last), date(2200, 1, 1)), _AHEAD))
    absent = timeline.absent(period, each, [day for day in later if period.expects(day)], release.version)
    wanted = partitions_needed(bound.query, bound.releases, {release.product: [part.partition for part in absent]})
    chosen = release.record.division.slices(wanted[release.product] or [])
    is_open_ended = bool(absent) and any(part.period == absent[-1].period for part in chosen)
    return [] if is_open_ended and not period.end else list(chosen)


def _gaps_under(bound: BoundQuery, release: LakeRelease, partitions: list[Any] | None) -> list[Gap]:
    """Return the gaps upstream, and the slices that a release lacks although the query would have read them."""
    behind = release.inherited(partitions)
    absent = holes(Link(Read("", release.uri, release.id), behind.timeline, release.version))
    if partitions is not None and (period := release.period):
        absent = list(dict.fromkeys([*absent, *_absent_around(release, period, behind.timeline, bound)]))
    if partitions is not None:
        among = {release.product: [part.partition for part in absent]}
        wanted = set(partitions_needed(bound.query, bound.releases, among)[release.product] or ())
        absent = [part for part in absent if part.partition in wanted]
    return [*behind.gaps(), *(Gap(release.product, *part) for part in absent)]
