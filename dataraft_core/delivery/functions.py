"""Calling a user's function: a source, a transform step or a rule."""

import inspect
from collections.abc import Callable
from typing import Any

from dataraft_core.definition.protocols import Context
from dataraft_core.errors import DefinitionError, choices


def call(function: Callable[..., Any], context: Context, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, adding `context` and `business_date` if it has parameters of those names."""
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
        given = ["one table" for _ in args] + [f"{name}=" for name in kwargs]
        raise DefinitionError(
            f"the function's parameters ({choices(signature.parameters)}) do not fit its arguments ({choices(given)})."
        ) from None
    return function(*args, **kwargs)
