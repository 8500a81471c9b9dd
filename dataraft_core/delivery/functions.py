"""Calling a user's function: a source, a transform step or a rule."""

import inspect
from collections.abc import Callable
from typing import Any

from dataraft_core.definition.protocols import Context
from dataraft_core.errors import DefinitionError, choices


def call(function: Callable[..., Any], context: Context, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function, adding `context` and each of the run's parameters, such as `business_date`, that it names."""
    try:
        declared = inspect.signature(function).parameters
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:
        return function(*args, **kwargs)
    wanted = [name for name in list(declared)[len(args) :] if name not in kwargs]
    for name in ("period_start", "period_end"):
        # One with a default is the function's own business.
        if name in wanted and declared[name].default is not inspect.Parameter.empty:
            wanted.remove(name)
    kwargs |= context.parameters(wanted)
    if "context" in wanted:
        kwargs["context"] = context
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        given = ["one table" for _ in args] + [f"{name}=" for name in kwargs]
        raise DefinitionError(
            f"the function's parameters ({choices(signature.parameters)}) do not fit its arguments ({choices(given)})."
        ) from None
    return function(*args, **kwargs)
