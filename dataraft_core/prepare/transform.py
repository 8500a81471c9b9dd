"""Applying a product's transform steps."""

from collections.abc import Mapping
from typing import Any

from dataraft_core.definition import sql
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.frames import as_argument
from dataraft_core.delivery.functions import call
from dataraft_core.delivery.sql import derive
from dataraft_core.errors import TransformError
from dataraft_core.plan.adapter import Adapter
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.stop import stopping


def transformed(plan: Plan, inputs: Mapping[str, Delivery], context: Context) -> Delivery:
    """Return what the last step gives or, with no transform, the only input."""
    previous = {"input": next(iter(inputs.values()))} if len(inputs) == 1 else {}
    for number, step in enumerate(plan.transform, 1):
        with stopping(TransformError, f"{plan.title(context.slice)} failed in step {number} of its transform"):
            if isinstance(step, str):
                rows = _query(step, {**inputs, **previous}, context)
            elif number == 1 and isinstance(plan.product.source, Mapping):
                rows = _apply(step, inputs, context, by_name=True)
            else:
                rows = _apply(step, previous, context, by_name=False)
            previous = {"input": Delivery.of(rows, context.scratch)}
    return previous["input"]


def _query(query: str, visible: Mapping[str, Delivery], context: Context) -> Delivery:
    parsed = sql.query(query)
    tables = {name: rows for name, rows in visible.items() if name.casefold() in parsed.tables}
    return derive(query, tables, context.parameters(parsed.parameters), context.scratch)


def _apply(step: Any, inputs: Mapping[str, Delivery], context: Context, by_name: bool) -> Any:
    if Adapter(step).has("apply"):
        return step.apply(dict(inputs), context)
    if by_name:
        return call(step, context, **{name: as_argument(rows, step, name) for name, rows in inputs.items()})
    return call(step, context, as_argument(inputs["input"], step))
