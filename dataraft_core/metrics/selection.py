"""Which rows a figure covers and how they are grouped, and the query that follows from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow as pa

from dataraft_core.definition.contract import Column
from dataraft_core.definition.dates import as_span
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.sql import quote
from dataraft_core.definition.types import type_name
from dataraft_core.errors import MetricError, choices
from dataraft_core.metrics.metric import Metric

GRAINS = ("week", "month", "quarter", "year")
"""What the time column can be grouped by, besides its own name for days."""


@dataclass(frozen=True)
class Selection:
    """Which rows a figure covers, and how they are grouped.

    Attributes:
        by: The dimensions to group by, or one of the `GRAINS`.
        where: The values to keep, by dimension.
        at: The one date, if one was given.
        between: The first and the last date, if they were given.
    """

    by: tuple[str, ...]
    where: Mapping[str, tuple[Any, ...]]
    at: date | None
    between: tuple[date, date] | None

    @classmethod
    def of(cls, metric: Metric, by: Any = None, where: Any = None, at: Any = None, between: Any = None) -> "Selection":
        """Return the selection for the arguments of `measure`. Raises `MetricError` unless the metric permits them."""
        if not isinstance(where or {}, Mapping):
            raise MetricError(f"{metric.name}: where= maps dimensions to values, as in {{'carrier': ['AA', 'UA']}}.")
        groups = tuple(dict.fromkeys(one_or_many(by)))
        filters = {name: _several(wanted) for name, wanted in (where or {}).items()}
        dimensions = [name for name in groups if not is_grain(metric, name)]
        if unknown := [name for name in (*dimensions, *filters) if name not in metric.permitted]:
            raise MetricError(f"{metric.name} has no dimension {unknown[0]!r}. It has: {choices(metric.permitted)}.")
        if at is None and between is None:
            return cls(groups, filters, None, None)
        if not metric.time:
            raise MetricError(f"{metric.name} has no time column, so it takes neither at= nor between=.")
        if at is not None and between is not None:
            raise MetricError(f"{metric.name}: give at= or between=, not both.")
        try:
            if between is None:
                first, last = as_span(at)
                if first == last:
                    return cls(groups, filters, first, None)
            else:
                first_named, last_named = between
                first, last = as_span(first_named)[0], as_span(last_named)[1]
        except (ValueError, TypeError):
            raise MetricError(
                f"{metric.name}: at= takes a date, and between= a first and a last date, such as '2013-01-31'."
            ) from None
        if first > last:
            raise MetricError(f"{metric.name}: between= starts on {first}, after its end on {last}.")
        return cls(groups, filters, None, (first, last))

    @property
    def span(self) -> tuple[date, date] | None:
        """The first and the last date, from `at` or `between`."""
        return (self.at, self.at) if self.at else self.between

    def describe(self) -> dict[str, Any]:
        """Return the fields as JSON-ready data."""
        return {
            "by": list(self.by),
            "where": {name: list(map(spelled, values)) for name, values in self.where.items()},
            "at": spelled(self.at),
            "between": self.between and list(map(spelled, self.between)),
        }

    def __str__(self) -> str:
        parts = [f"{name} = {' or '.join(map(str, values))}" for name, values in self.where.items()]
        if self.at:
            parts.append(f"at {self.at}")
        if self.between:
            parts.append(f"{self.between[0]} to {self.between[1]}")
        if self.by:
            parts.append(f"by {choices(self.by)}")
        return ", ".join(parts)


@dataclass(frozen=True)
class ChosenRows:
    """A selection of a table with known columns."""

    metric: Metric
    selection: Selection
    schema: pa.Schema
    dates: Sequence[date] | None = None
    """The only ones that count, if not all do."""

    def __post_init__(self) -> None:
        name, time = self.metric.name, self.metric.time
        for column in self.keys:
            if column not in self.schema.names:
                raise MetricError(f"{name} needs the column {column!r}. There are: {choices(self.schema.names)}.")
            kind = type_name(self.schema.field(column).type)
            if column == time and kind not in ("date", "timestamp", "timestamptz", "string"):
                raise MetricError(f"{name}: the time column {column} must hold dates or timestamps, not {kind}.")
            if kind.startswith(("binary", "list", "struct")):
                raise MetricError(f"{name}: {column} is {kind}, which cannot be a dimension.")

    @property
    def keys(self) -> list[str]:
        """The columns that choose and group the rows."""
        columns = [*self.selection.by, *self.selection.where]
        columns = [str(self.metric.time) if is_grain(self.metric, name) else name for name in columns]
        if self.selection.span or self.metric.kind == "stock":
            columns.append(str(self.metric.time))
        return list(dict.fromkeys(columns))

    def key(self, column: str) -> str:
        """SQL for what a column is filtered and grouped by. Time counts in days."""
        if is_grain(self.metric, column):
            return f"CAST(date_trunc('{column}', {self.key(str(self.metric.time))}) AS DATE)"
        if column != self.metric.time:
            return quote(column)
        if getattr(self.schema.field(column).type, "tz", None):
            # A zone is validated against the time zone database, so it is safe to write out.
            return f"CAST({quote(column)} AT TIME ZONE '{self.metric.timezone}' AS DATE)"
        return f"CAST({quote(column)} AS DATE)"

    def rows(self, columns: Sequence[str], only: str | None = None, table: str = "released") -> tuple[str, list[Any]]:
        """A clause that defines `input` as the chosen rows of a table, and its parameters.

        NaN becomes null, as it does in every check. With `only`, the conditions on other columns are left out.
        """
        conditions = [(text, values) for column, text, values in self._conditions() if only in (None, column)]
        outputs = {name: quote(name) for name in columns}
        for name in columns:
            if pa.types.is_floating(self.schema.field(name).type):
                outputs[name] = f"nullif({quote(name)}, 'nan') AS {quote(name)}"
        where = " AND ".join(text for text, _ in conditions) or "true"
        clause = f"WITH input AS (SELECT * FROM (SELECT {', '.join(outputs.values())} FROM {table}) WHERE {where})"
        return clause, [value for _, values in conditions for value in values]

    def _conditions(self) -> Iterator[tuple[str, str, Sequence[Any]]]:
        for column, wanted in self.selection.where.items():
            values = [self._typed(column, value) for value in wanted if value is not None]
            tests = []
            if values:
                tests.append(f"{self.key(column)} IN ({', '.join(['?'] * len(values))})")
            if len(values) < len(wanted):
                tests.append(f"{quote(column)} IS NULL")
            yield column, f"({' OR '.join(tests) or 'false'})", values
        if self.metric.time and self.selection.span:
            yield self.metric.time, f"{self.key(self.metric.time)} BETWEEN ? AND ?", self.selection.span
        if self.metric.time and self.dates is not None:
            yield self.metric.time, f"list_contains(?::DATE[], {self.key(self.metric.time)})", [self.dates]

    def _typed(self, column: str, value: Any) -> Any:
        """Return a value in its column's type. Left to DuckDB, the filter 2.6 on an integer column could match 3."""
        kind = "date" if column == self.metric.time else self.schema.field(column).type
        declared = Column(kind)
        try:
            return declared.value(value)
        except (ValueError, TypeError, ArithmeticError):
            raise MetricError(f"{self.metric.name}: a filter on {column} is not of type {declared.type}.") from None


def is_grain(metric: Metric, name: str) -> bool:
    """Return whether a name in `by` groups the time column. A dimension of that name comes first."""
    return bool(metric.time) and name in GRAINS and name not in metric.permitted


def spelled(value: Any) -> Any:
    """A value as JSON holds it. Dates and decimals become text, which loses nothing."""
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def _several(wanted: Any) -> tuple[Any, ...]:
    if hasattr(wanted, "tolist"):
        wanted = wanted.tolist()
    if isinstance(wanted, set | frozenset):
        return tuple(sorted(wanted, key=str))
    return (None,) if wanted is None else one_or_many(wanted)
