"""What can be measured: a metric, which is one aggregate of one product, or a query."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, fields
from typing import Any, Literal

from dataraft_core.definition import sql
from dataraft_core.definition.dates import Zone
from dataraft_core.definition.frozen import Definition, Names, Text, definition
from dataraft_core.definition.product import Name, Product
from dataraft_core.errors import choices

VALUE = "value"
"""The column of a measurement that holds the figures."""


@definition
class Metric(Definition):
    """An SQL aggregate over a product's rows, such as `avg(arr_delay)`.

    Attributes:
        name: The metric's name.
        expression: One aggregate that gives a number. It cannot read files or the clock.
        product: A product or its id. Other products' releases are then refused.
        dimensions: The columns that `by` and `where` may name. The time column always may.
        time: A column of dates, timestamps or ISO text. It is filtered and grouped by day.
        kind: Required with `time`. A `flow` adds up over dates, as sales do. A `stock`, such as a balance, holds for
            one date at a time.
        timezone: Where a day begins, if the time column holds instants. By default that of the product's periods,
            else UTC.
        approved_by: Who approved the definition. Only an approved metric can be frozen.
        description: What it means.

    Raises:
        DefinitionError: The expression or another argument is wrong.
    """

    name: Name
    expression: Text
    product: Product | Name | None = None
    _: KW_ONLY
    dimensions: Names = ()
    time: Text | None = None
    kind: Literal["flow", "stock"] | None = None
    timezone: Zone | None = None
    approved_by: Text | None = None
    description: str | None = None

    def __post_init__(self) -> None:
        default = "UTC"
        if isinstance(self.product, Product) and self.product.period:
            default = self.product.period.timezone
        object.__setattr__(self, "timezone", self.timezone or default)
        super().__post_init__()

    @property
    def product_id(self) -> str | None:
        """The id of the product, if the metric names one."""
        return self.product.id if isinstance(self.product, Product) else self.product

    @property
    def permitted(self) -> tuple[str, ...]:
        """The columns that `by` and `where` may name."""
        return tuple(dict.fromkeys([*self.dimensions, *filter(None, [self.time])]))

    def describe(self) -> dict[str, Any]:
        """Return JSON-ready arguments that make the same metric again."""
        described = {field.name: getattr(self, field.name) for field in fields(self)}
        return described | {"product": self.product_id, "dimensions": list(self.dimensions)}

    def problems(self) -> Iterator[str]:
        """Yield the mistakes in the expression, and those that involve more than one field."""
        return (f"Metric {self.name}: {problem}" for problem in self._problems())

    def _problems(self) -> Iterator[str]:
        parsed = sql.expression(self.expression)
        if parsed.scope != "table":
            yield f"{self.expression!r} must aggregate the rows, as 'sum(amount)' does."
        if parsed.volatile or parsed.parameters:
            yield "the expression depends on the clock, on chance or on the run's date, so it could not be recomputed."
        if self.time and not self.kind:
            yield "time= needs kind='flow' (it adds up over dates) or kind='stock' (one date at a time)."
        if self.kind == "stock" and not self.time:
            yield "a stock needs time=, the column that holds its date."
        if VALUE in map(str.casefold, self.permitted):
            yield f"a dimension cannot be named {VALUE!r}, which is the column of the figures."
        if isinstance(self.product, Product) and self.product.contract and not self.product.contract.allow_extra:
            for name in self.permitted:
                if name not in self.product.columns:
                    yield f"{self.product_id} has no column {name!r}. It has: {choices(self.product.columns)}."


@definition
class Query(Definition):
    """A figure that needs joins or windows: one SQL query over the products of a lake, named by their ids.

    Its figures are in the column `value` or, if it has none of that name, in its last. Other columns name the groups.

    Attributes:
        name: The query's name.
        sql: The query. It cannot read files or the clock.
        approved_by: Who approved the definition. Only an approved query can be frozen.
        description: What it means.

    Raises:
        DefinitionError: It is not one query, or could not be recomputed.
    """

    name: Name
    sql: Text
    _: KW_ONLY
    approved_by: Text | None = None
    description: str | None = None

    def describe(self) -> dict[str, Any]:
        """Return JSON-ready arguments that make the same query again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def problems(self) -> Iterator[str]:
        """Yield the mistakes in the SQL."""
        parsed = sql.query(self.sql)
        if parsed.volatile or parsed.parameters:
            yield f"Query {self.name}: it depends on the clock, on chance or on a parameter, so it could change."
        if not parsed.tables:
            yield f"Query {self.name}: it reads no product."
