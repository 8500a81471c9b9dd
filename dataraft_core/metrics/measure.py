"""Measuring a metric on one release."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition import sql
from dataraft_core.definition.made_from import Read
from dataraft_core.definition.period import Period
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Gap
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.sql import diagnose, fetch
from dataraft_core.errors import MetricError, explain
from dataraft_core.execution.result import Result
from dataraft_core.lake.inherited import holes
from dataraft_core.lake.lake import Lake
from dataraft_core.lake.lineage import Link
from dataraft_core.lake.query import BoundQuery
from dataraft_core.lake.release import LakeRelease
from dataraft_core.metrics.gaps import missing_spans, periods_touched
from dataraft_core.metrics.measurement import Measurement, as_figures
from dataraft_core.metrics.metric import VALUE, Metric, Query
from dataraft_core.metrics.queries import measure_query
from dataraft_core.metrics.selection import ChosenRows, Selection, is_grain


def measure(
    metric: Metric | Query,
    release: Release | Result | Lake,
    *,
    by: str | Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
    at: date | str | None = None,
    between: tuple[date | str, date | str] | None = None,
    as_of: datetime | str | None = None,
) -> Measurement:
    """Compute a metric on one release, or a query on a lake. Only the columns and partitions that it needs are read.

    Args:
        metric: The metric, or a query. That takes a lake, and none of `by`, `where`, `at` and `between`.
        release: A release, or a successful result. That stands for its release or, if it has none, its checked rows.
            A lake stands for its current releases.
        by: The dimensions to group by. `week`, `month`, `quarter` and `year` group the time column by their first days.
        where: For some dimensions, the value or the list of values to keep.
        at: The one date to measure, or a month such as `2026-05`.
        between: The first and the last date or month to measure, both included.
        as_of: With a lake, the instant whose releases are measured.

    Returns:
        The figure, or one for each group.

    Raises:
        MetricError: The metric does not permit an argument, no row matches, there is no figure at all, or a
            stock would be taken over several dates.
    """
    if isinstance(metric, Query):
        if not isinstance(release, Lake) or any(option is not None for option in (by, where, at, between)):
            raise MetricError(f"{metric.name} is a query. It is measured on a lake, and its SQL chooses the rows.")
        return measure_query(metric, release.releases_in(metric.sql, as_of))
    if isinstance(release, Lake):
        if not metric.product_id:
            raise MetricError(f"{metric.name} names no product, so it is measured on a release and not on a lake.")
        release = release.release(metric.product_id, as_of=as_of)
    elif as_of is not None:
        raise MetricError(f"{metric.name}: as_of= goes with a lake, and not with one release.")
    return measure_selection(metric, release, Selection.of(metric, by, where, at, between))


def measure_again(earlier: Measurement, releases: Sequence[Any]) -> Measurement:
    """Put the same question to other releases of the same products."""
    if isinstance(earlier.metric, Query):
        return measure_query(earlier.metric, {release.product: release for release in releases})
    return measure_selection(earlier.metric, releases[0], earlier.selection)


def reads_of(measurement: Measurement, releases: Sequence[Any] | None = None) -> dict[LakeRelease, list[Any] | None]:
    """Return the partitions that a measurement reads of its own releases, or of others. None stands for all."""
    metric = measurement.metric
    releases = [each for each in releases or measurement.releases if isinstance(each, LakeRelease)]
    if isinstance(metric, Metric):
        return {release: partitions_read(metric, release, measurement.selection) for release in releases}
    needed = BoundQuery(metric.sql, {release.product: release for release in releases}).partitions()
    return {release: needed[release.product] for release in releases}


def measure_selection(metric: Metric, source: Release | Result, selection: Selection) -> Measurement:
    """Do what `measure` does, for arguments that are already checked."""
    release = _release_of(metric, source)
    with _explained(metric):
        rows = _rows(metric, release or source, selection)
        chosen = ChosenRows(metric, selection, rows.schema)
        if metric.kind == "stock" and not selection.at and metric.time not in selection.by:
            chosen = _on_last_dates(chosen, rows)
        groups = [chosen.key(name) for name in selection.by]
        outputs = [f"({metric.expression.rstrip().rstrip(';')}\n)", "count(*)"]
        uses = sql.expression(metric.expression).columns(rows.schema.names)
        *keys, values, counts = _select(chosen, rows, outputs, groups, uses).columns
    if not (count := pc.sum(counts).as_py()):
        raise MetricError(f"{metric.name}: no row of {source.product} matches, so there is no figure.")
    table = pa.table([*keys, as_figures(metric, values, bool(groups))], names=[*selection.by, VALUE])
    missing, inherited = missing_spans(release, metric, selection), []
    if isinstance(release, LakeRelease):
        behind = release.inherited(partitions_read(metric, release, selection))
        inherited = behind.gaps(selection.span)
        if release.period and not (selection.span or release.selected or release.period.column in selection.where):
            values = selection.where.get(str(release.record.each_column))
            absent = holes(Link(Read("", release.uri, release.id), behind.timeline, release.version))
            inherited += [Gap(release.product, *part) for part in absent if values is None or part.value in values]
    return Measurement(metric, selection, release, count, table, missing, tuple(inherited))


def latest_date(metric: Metric, release: Release) -> date:
    """The last date on which the metric's time column has a row."""
    selection = Selection.of(metric, by=metric.time)
    with _explained(metric):
        rows = _rows(metric, release, selection)
        chosen = ChosenRows(metric, selection, rows.schema)
        latest = _select(chosen, rows, [f"max({chosen.key(str(metric.time))})"]).column(0)[0].as_py()
    if latest is None:
        raise MetricError(f"{metric.name}: no row of {release.product} has a date, so there is no figure.")
    return latest


def partitions_read(metric: Metric, release: LakeRelease, selection: Selection) -> list[Any] | None:
    """The partitions that can hold a chosen row, or None for all. The query's own conditions pick them."""
    if not (release.period and (each := release.record.each_column)):
        return _chosen_among(metric, release, selection, release.partition_column, release.partitions)
    held = release.partitions()
    starts = _chosen_among(metric, release, selection, release.period.column, lambda: sorted({day for day, _ in held}))
    values = _chosen_among(metric, release, selection, each, lambda: sorted({value for _, value in held}))
    if starts is not None:
        held = [name for name in held if name.period in starts]
    return held if values is None else [name for name in held if name.value in values]


def _chosen_among(
    metric: Metric, release: LakeRelease, selection: Selection, column: str | None, held: Callable[[], list[Any]]
) -> list[Any] | None:
    """Return those of the periods or values of a partition column that can hold a chosen row, or None for all."""
    chosen, period = ChosenRows(metric, selection, release.schema), release.period
    if column not in chosen.keys:
        return None
    arrow = release.schema.field(column).type
    if period and column == period.column and not period.is_one_value(arrow):
        span = _periods_read(metric, release, period, selection)
        return [start for start in held() if span[0] <= start <= span[1]] if span else None
    clause, parameters = chosen.rows([column], only=column)
    values = pa.table({column: pa.array(held(), arrow)})
    return fetch(f"{clause} SELECT * FROM input", {"released": values}, parameters).column(0).to_pylist()


def _periods_read(
    metric: Metric, release: LakeRelease, period: Period, selection: Selection
) -> tuple[date, date] | None:
    if metric.time != period.column or not selection.span:
        return None
    margin = timedelta(0)
    if getattr(release.schema.field(period.column).type, "tz", None) and metric.timezone != period.timezone:
        # The metric's days may begin up to 26 hours before or after the product's.
        margin = timedelta(days=2)
    return periods_touched(period, selection.span, period.timezone, margin)


def _release_of(metric: Metric, source: Any) -> Release | None:
    if not isinstance(source, Release | Result):
        raise MetricError(f"{metric.name} is measured on a release or a result, not on a {type(source).__name__}.")
    if metric.product_id not in (None, source.product):
        raise MetricError(f"{metric.name} is a metric of {metric.product_id}, not of {source.product}.")
    if isinstance(source, Release):
        return source
    if not source.ok:
        raise MetricError(f"{metric.name} cannot be measured on a run whose status is {source.status}.")
    return source.release


def _rows(metric: Metric, source: Release | Result, selection: Selection) -> Delivery:
    if isinstance(source, Result):
        return source.as_input()
    if isinstance(source, LakeRelease):
        return source.delivery(partitions_read(metric, source, selection))
    return Delivery.of(source.delivery())


def _select(
    chosen: ChosenRows, rows: Delivery, outputs: list[str], by: Sequence[str] = (), uses: Sequence[str] = ()
) -> Any:
    """Return a table of the groups `by` and the `outputs` of the chosen rows. Those outputs read the columns `uses`."""
    columns = list(dict.fromkeys([*chosen.keys, *uses])) or rows.schema.names[:1]
    clause, parameters = chosen.rows(columns)
    query = f"{clause} SELECT {', '.join([*by, *outputs])} FROM input"
    if by:
        query += f" GROUP BY {', '.join(by)} ORDER BY {', '.join(by)}"
    return fetch(query, {"released": rows.select(columns)}, parameters)


def _on_last_dates(chosen: ChosenRows, rows: Delivery) -> ChosenRows:
    """Return a stock's rows for the last date of each week, month and so on. With no such groups, it has one date."""
    name, time = chosen.metric.name, str(chosen.metric.time)
    grains = tuple(group for group in chosen.selection.by if is_grain(chosen.metric, group))
    if grains:
        # What has no row on the last date has no balance then, whatever it had before.
        by_time = dataclasses.replace(chosen, selection=dataclasses.replace(chosen.selection, by=grains, where={}))
        last = _select(by_time, rows, [f"max({chosen.key(time)})"], list(map(chosen.key, grains)))
        return dataclasses.replace(chosen, dates=last.columns[-1].to_pylist())
    by_time = dataclasses.replace(chosen, selection=dataclasses.replace(chosen.selection, by=()))
    if (dates := _select(by_time, rows, [f"count(DISTINCT {chosen.key(time)})"]).column(0)[0].as_py()) > 1:
        raise MetricError(
            f"{name} is a stock, so it cannot be taken over {dates:,} dates at once. Give at=, or by={time!r}."
        )
    return chosen


@contextlib.contextmanager
def _explained(metric: Metric) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise MetricError(f"{metric.name} could not be computed: {diagnose(error) or explain(error)}") from error
