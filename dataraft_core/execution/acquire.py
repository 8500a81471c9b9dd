"""Turning one input into a delivery, and saying where it came from."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, is_table
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.partitions import partition_values
from dataraft_core.errors import DefinitionError, MissingSourceError, choices
from dataraft_core.execution.result import Result


@dataclass(frozen=True)
class ReleasePart:
    """Some partitions of a release, as an input."""

    release: Release
    partitions: Sequence[Any] | None

    def read(self, context: Context) -> Any:
        return self.release.delivery(self.partitions)

    def describe(self) -> dict[str, Any]:
        return {"kind": "release", **self.release.describe(), "partitions": self.partitions and list(self.partitions)}


def read(part: Any, context: Context) -> Any:
    """What an input holds: a table, a stream or a delivery."""
    if isinstance(part, Result):
        return part.checked()
    if is_table(part) or isinstance(part, Delivery):
        return part
    return part.read(context) if hasattr(part, "read") else call(part, context)


def call(function: Callable[..., Any], context: Context, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, adding `context` and `business_date` if it has parameters of those names."""
    try:
        wanted = list(inspect.signature(function).parameters)[len(args) :]
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:
        return function(*args, **kwargs)
    offered = {"context": context, "business_date": context.business_date}
    kwargs = {name: value for name, value in offered.items() if name in wanted} | kwargs
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        given = choices([*["one table"] * len(args), *(f"{name}=" for name in kwargs)])
        raise DefinitionError(
            f"the function's parameters ({choices(signature.parameters)}) do not fit its arguments ({given})."
        ) from None
    return function(*args, **kwargs)


def current_release(product: Product) -> Release | None:
    try:
        return product.primary.release(product.id)
    except MissingSourceError:
        return None


def part_for(consumer: Product, release: Release, context: Context) -> ReleasePart:
    """A daily consumer of a daily release gets its business date, and any other gets the whole."""
    day = context.business_date
    if not (consumer.daily and day and isinstance(release.provenance.get("partition_by"), dict)):
        return ReleasePart(release, None)
    if release.origin(day) is None:
        raise MissingSourceError(f"{release.product} has not published {day}.")
    return ReleasePart(release, [day])


def partitions_of(result: Result) -> tuple[Any, ...] | None:
    """The partitions that a run's delivery replaces."""
    product = result.definition
    if product.daily and result.business_date:
        return (result.business_date,)
    return partition_values(result.checked(), product.partition_column) if product.partition_column else None
