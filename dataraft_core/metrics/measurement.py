"""A measured figure, with all that it takes to measure it again."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from rich.console import Group, RenderableType

from dataraft_core.definition.contract import Column
from dataraft_core.definition.dates import as_business_date
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Gap, Slice, absent_by_product, labels
from dataraft_core.definition.types import is_number, type_name
from dataraft_core.delivery import frames
from dataraft_core.display.printed import Printed
from dataraft_core.display.text import SHOWN_ROWS, counted, grid, plain
from dataraft_core.errors import MetricError, choices
from dataraft_core.metrics.gaps import Span, absent_values, each_missing, missing_spans
from dataraft_core.metrics.metric import VALUE, Metric, Query
from dataraft_core.metrics.selection import Selection, spelled

_COUNTED = 10_000
TOLERANCE = 1e-12
"""On one machine a figure comes out the same to the bit. Another's mathematics library may round differently."""


@dataclass(frozen=True, repr=False)
class Measurement(Printed):
    """A metric's figures on one release. It prints as a short report.

    Attributes:
        metric: The metric or the query.
        selection: The `by`, `where`, `at` and `between` that were asked for.
        release: The release that was measured. None if the rows were never published. Of a query, the first.
        rows: How many rows the figures cover.
        table: The `by` columns and `value`.
        missing: The expected periods in `between` for which the release has no delivery, as `(first, last)` pairs.
        inherited: The slices that products upstream lacked and, with no dates asked for, the holes in its own.
        joined: The other releases that a query read.
    """

    metric: Metric | Query
    selection: Selection
    release: Release | None
    rows: int
    table: pa.Table
    missing: tuple[Span, ...] = ()
    inherited: tuple[Gap, ...] = ()
    joined: tuple[Release, ...] = ()

    @property
    def releases(self) -> list[Release]:
        """All that were read."""
        return [self.release, *self.joined] if self.release else []

    @property
    def figures(self) -> dict[tuple[Any, ...], Any]:
        """Each figure, by its values in the `by` columns."""
        rows = self.table.to_pylist()
        return {tuple(row[name] for name in self.selection.by): row[VALUE] for row in rows}

    def differences(self, other: "Measurement | None") -> dict[tuple[Any, ...], tuple[Any, Any]]:
        """Return both figures of each group in which another measurement differs. None stands for no figure."""
        own, theirs = self.figures, other.figures if other else {}
        pairs = {group: (own.get(group), theirs.get(group)) for group in {**own, **theirs}}
        return {group: pair for group, pair in pairs.items() if not _are_equal(*pair)}

    def group_label(self, group: Sequence[Any]) -> str:
        """Name a group for people, such as `shop north`."""
        return ", ".join(f"{name} {value}" for name, value in zip(self.selection.by, group, strict=True))

    @property
    def value(self) -> Any:
        """The one figure: an int, a float or an exact Decimal. Raises `MetricError` if there are groups."""
        if self.selection.by:
            groups = choices(self.selection.by)
            raise MetricError(f"{self.metric.name} by {groups} has a figure for each group. Use collect().")
        return self.table[VALUE][0].as_py()

    @property
    def title(self) -> str:
        """The metric's name, and the selection."""
        return f"{self.metric.name} ({self.selection})".removesuffix(" ()")

    @property
    def summary(self) -> str:
        """The figure as text, or how many groups there are."""
        return f"{self.table.num_rows:,} groups" if self.selection.by else f"{self.value:,}"

    @property
    def gaps(self) -> str | None:
        """What is missing, as a sentence, if anything is."""
        release = self.release
        if not release:
            return None
        absent = absent_values(release, self.metric, self.selection) if isinstance(self.metric, Metric) else []
        lacks = []
        if self.missing and release.period:
            partly = {part.period for part in absent}
            days = (day for day in each_missing(release.period, self.missing) if day not in partly)
            lacks = _dates_named(list(map(release.period.label, islice(days, _COUNTED + 6))))
        if absent:
            lacks.append(labels(absent, release.period))
        reasons = [f"{release.product} has no rows for {', nor for '.join(lacks)}"] if lacks else []
        for product, named in absent_by_product(self.inherited).items():
            if self.joined or product == release.product:
                reasons.append(f"{product} has no rows for {named}")
            else:
                reasons.append(f"{release.product} was made when {product} had no rows for {named}")
        return f"{self.title} is incomplete: {', and '.join(reasons)}." if reasons else None

    def collect(self) -> pa.Table:
        """Return the `by` columns and `value`, in the order of the former."""
        return self.table

    def to_pandas(self) -> Any:
        """Return the table of `collect` as a pandas frame."""
        return frames.to_pandas(self.table)

    def describe(self) -> dict[str, Any]:
        """Return the figures and all that it takes to measure them again, as JSON-ready data."""
        return {
            "metric": self.metric.describe(),
            **self.selection.describe(),
            "product": self.release and self.release.product,
            "release": self.release and self.release.id,
            **({"joined": {each.product: each.id for each in self.joined}} if self.joined else {}),
            "rows": self.rows,
            "missing": [list(map(spelled, span)) for span in self.missing],
            **(
                {"inherited": [[gap.product, *Slice(*gap[1:]).describe()] for gap in self.inherited]}
                if self.inherited
                else {}
            ),
            "columns": {field.name: type_name(field.type) for field in self.table.schema},
            "values": [{name: spelled(cell) for name, cell in row.items()} for row in self.table.to_pylist()],
        }

    @classmethod
    def restore(cls, described: Mapping[str, Any], find: Callable[[str, str], Release]) -> "Measurement":
        """Return the measurement for which `describe` gave `described`. `find` gives a product's release by its id."""
        release = find(described["product"], described["release"])
        joined = tuple(find(product, id) for product, id in described.get("joined", {}).items())
        metric: Metric | Query
        if "sql" in described["metric"]:
            metric, selection = Query(**described["metric"]), Selection(tuple(described["by"]), {}, None, None)
        else:
            metric = Metric(**described["metric"])
            selection = Selection.of(metric, *(described[name] for name in ("by", "where", "at", "between")))
        columns = {}
        for name, kind in described["columns"].items():
            column = Column(kind)
            cells = [None if row[name] is None else column.value(row[name]) for row in described["values"]]
            columns[name] = pa.array(cells, column.arrow_type)
        if "missing" in described or isinstance(metric, Query):
            missing = tuple((as_business_date(first), as_business_date(last)) for first, last in described["missing"])
        else:
            missing = missing_spans(release, metric, selection)
        inherited = tuple(Gap(product, *Slice.of(part)) for product, *part in described.get("inherited", ()))
        return cls(metric, selection, release, described["rows"], pa.table(columns), missing, inherited, joined)

    def agrees_with(self, other: "Measurement") -> bool:
        """Return whether both have the same groups, figures and gaps. Floats may differ by `TOLERANCE`."""
        if (self.table.shape, self.rows, self.missing) != (other.table.shape, other.rows, other.missing):
            return False
        return self.figures.keys() == other.figures.keys() and not self.differences(other)

    def __rich__(self) -> RenderableType:
        origin = " and ".join(f"release {each.id} of {each.product}" for each in self.releases) or "unpublished data"
        parts: list[RenderableType] = [
            plain(f"{self.title}: {self.summary}, from {counted(self.rows, 'row')} of {origin}")
        ]
        if self.gaps:
            parts.append(plain(self.gaps))
        if empty := [self.group_label(group) for group, value in self.figures.items() if value is None]:
            parts.append(plain(f"There is no figure for {'; '.join(empty[:SHOWN_ROWS])}."))
        if self.selection.by:
            shown = self.table.slice(0, 2 * SHOWN_ROWS).to_pylist()
            parts.append(grid(self.table.column_names, [list(row.values()) for row in shown]))
            if more := self.table.num_rows - len(shown):
                parts.append(f"  and {more:,} more")
        return Group(*parts)


def as_figures(metric: Metric | Query, values: pa.ChunkedArray, has_groups: bool) -> pa.ChunkedArray:
    """A group whose figure is null, infinite or no number has none. That is an error only if no group has one."""
    if not is_number(values.type):
        raise MetricError(f"{metric.name} must be a number, but its expression gives {type_name(values.type)}.")
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_finite(values), values, None)
    if values.null_count == len(values):
        which = "only figures that are" if has_groups else "a figure that is"
        raise MetricError(
            f"{metric.name} has {which} null, infinite or not a number. "
            "Either it divides by zero, or every value that it aggregates is null."
        )
    if not pa.types.is_floating(values.type) and not getattr(values.type, "scale", 0):
        # DuckDB gives a sum of integers as a decimal.
        with contextlib.suppress(pa.ArrowInvalid):
            return values.cast(pa.int64())
    return values


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, float) and other is not None:
        return math.isclose(one, other, rel_tol=TOLERANCE)
    return one == other


def _dates_named(days: Sequence[str]) -> list[str]:
    """Name the first of some dates, and count the others."""
    if len(days) > _COUNTED + 5:
        return [f"{choices(days[:5])} and over {_COUNTED:,} more"]
    if len(days) > 5:
        return [f"{choices(days[:5])} and {len(days) - 5:,} more dates"]
    return [choices(days)] if days else []
