"""Applying a product's transform steps."""

from collections.abc import Mapping
from typing import Any

from dataraft_core.definition import sql
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.frames import as_argument
from dataraft_core.delivery.sql import derive
from dataraft_core.execution.acquire import call


def apply_step(
    product: Product, number: int, inputs: Mapping[str, Delivery], previous: Delivery | None, context: Context
) -> Delivery:
    """Run one step. `previous` is the last step's output, or the product's only input."""
    step: Any = product.transform[number]
    lone = {"input": previous} if previous else {}
    if isinstance(step, str):
        parsed = sql.query(step)
        tables = {name: rows for name, rows in {**inputs, **lone}.items() if name.casefold() in parsed.tables}
        return derive(step, tables, {"business_date": context.business_date} if parsed.dated else None, context.scratch)
    named = number == 0 and isinstance(product.source, Mapping)
    if hasattr(step, "apply"):
        output = step.apply(dict(inputs) if named else lone, context)
    elif named:
        output = call(step, context, **{name: as_argument(rows, step, name) for name, rows in inputs.items()})
    else:
        output = call(step, context, as_argument(lone["input"], step))
    return Delivery.of(output, context.scratch)
