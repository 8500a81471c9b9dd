"""A measured figure, with all that it takes to measure it again."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
from rich.console import Group, RenderableType

from dataraft_core.definition.contract import Column
from dataraft_core.definition.dates import as_business_date
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Gap, Slice, absent_by_product, labels
from dataraft_core.definition.types import type_name
from dataraft_core.delivery import frames
from dataraft_core.display.printed import Printed
from dataraft_core.display.text import SHOWN_ROWS, counted, grid, plain
from dataraft_core.errors import MetricError, choices
from dataraft_core.metrics.gaps import Span, absent_values, each_missing, missing_spans
from dataraft_core.metrics.metric import VALUE, Metric
from dataraft_core.metrics.selection import Selection, spelled

_COUNTED = 10_000
TOLERANCE = 1e-12
"""On one machine a figure comes out the same to the bit. Another's mathematics library may round differently."""


@dataclass(frozen=True, repr=False)
class Measurement(Printed):
    """A metric's figures on one release. It prints as a short report.

    Attributes:
        metric: The metric.
        selection: The `by`, `where`, `at` and `between` that were asked for.
        release: The release that was measured. None if the rows were never published.
        rows: How many rows the figures cover.
        table: The `by` columns and `value`.
        missing: The expected periods in `between` for which the release has no delivery, as `(first, last)` pairs.
        inherited: The slices that products upstream lacked and, with no dates asked for, the holes in its own.
    """

    metric: Metric
    selection: Selection
    release: Release | None
    rows: int
    table: pa.Table
    missing: tuple[Span, ...] = ()
    inherited: tuple[Gap, ...] = ()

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
        absent, lacks = absent_values(release, self.metric, self.selection), []
        if self.missing and release.period:
            partly = {part.period for part in absent}
            days = (day for day in each_missing(release.period, self.missing) if day not in partly)
            lacks = _dates_named(list(map(release.period.label, islice(days, _COUNTED + 6))))
        if absent:
            lacks.append(labels(absent, release.period))
        reasons = [f"{release.product} has no rows for {', nor for '.join(lacks)}"] if lacks else []
        for product, named in absent_by_product(self.inherited).items():
            when = "has" if product == release.product else f"was made when {product} had"
            reasons.append(f"{release.product} {when} no rows for {named}")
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
    def restore(cls, described: Mapping[str, Any], release: Release) -> "Measurement":
        """Return the measurement of `release` for which `describe` gave `described`."""
        metric = Metric(**described["metric"])
        selection = Selection.of(metric, *(described[name] for name in ("by", "where", "at", "between")))
        columns = {}
        for name, kind in described["columns"].items():
            column = Column(kind)
            cells = [None if row[name] is None else column.value(row[name]) for row in described["values"]]
            columns[name] = pa.array(cells, column.arrow_type)
        if "missing" in described:
            missing = tuple((as_business_date(first), as_business_date(last)) for first, last in described["missing"])
        else:
            missing = missing_spans(release, metric, selection)
        inherited = tuple(Gap(product, *Slice.of(part)) for product, *part in described.get("inherited", ()))
        return cls(metric, selection, release, described["rows"], pa.table(columns), missing, inherited)

    def agrees_with(self, other: "Measurement") -> bool:
        """Return whether both have the same groups, figures and gaps. Floats may differ by `TOLERANCE`."""
        groups = list(self.selection.by)
        if (self.table.shape, self.rows, self.missing) != (other.table.shape, other.rows, other.missing):
            return False
        for one, two in zip(self.table[VALUE].to_pylist(), other.table[VALUE].to_pylist(), strict=True):
            if one != two and not (isinstance(one, float) and math.isclose(one, two, rel_tol=TOLERANCE)):
                return False
        return self.table.select(groups).to_pylist() == other.table.select(groups).to_pylist()

    def __rich__(self) -> RenderableType:
        origin = f"release {self.release.id} of {self.release.product}" if self.release else "unpublished data"
        parts: list[RenderableType] = [
            plain(f"{self.title}: {self.summary}, from {counted(self.rows, 'row')} of {origin}")
        ]
        if self.gaps:
            parts.append(plain(self.gaps))
        if self.selection.by:
            shown = self.table.slice(0, 2 * SHOWN_ROWS).to_pylist()
            parts.append(grid(self.table.column_names, [list(row.values()) for row in shown]))
            if more := self.table.num_rows - len(shown):
                parts.append(f"  and {more:,} more")
        return Group(*parts)


def _dates_named(days: Sequence[str]) -> list[str]:
    """Name the first of some dates, and count the others."""
    if len(days) > _COUNTED + 5:
        return [f"{choices(days[:5])} and over {_COUNTED:,} more"]
    if len(days) > 5:
        return [f"{choices(days[:5])} and {len(days) - 5:,} more dates"]
    return [choices(days)] if days else []
