"""Which columns a function of a frame can read, where its code leaves no doubt."""

import dis
import types
from collections.abc import Collection
from typing import Any

_OTHER_CODE = {"LOAD_GLOBAL", "LOAD_DEREF", "IMPORT_NAME", "MAKE_FUNCTION"}
"""Code from outside may find the frame among its caller's variables, as DuckDB does."""
_METHODS_THAT_SEE_VARIABLES = {"eval", "query"}


def used_columns(function: Any, names: Collection[str], attributes: Collection[str]) -> set[str] | None:
    """Return the columns that a function takes from its first parameter, or None if it may do anything else with it.

    Args:
        function: The function.
        names: The frame's columns.
        attributes: The frame's own attributes, which hide columns of the same name.
    """
    if type(function) is not types.FunctionType or not (code := function.__code__).co_argcount:
        return None
    rows, steps, used = code.co_varnames[0], list(dis.get_instructions(code)), set()
    if function.__defaults__ or function.__kwdefaults__ or _METHODS_THAT_SEE_VARIABLES & set(code.co_names):
        return None
    if any(step.opname in _OTHER_CODE for step in steps):
        return None
    for number, step in enumerate(steps):
        touched = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if "FAST" not in step.opname or rows not in touched:
            continue
        if not step.opname.startswith("LOAD_FAST") or rows in touched[:-1]:
            return None
        first, second = [*steps[number + 1 : number + 3], step][:2]
        is_attribute = first.opname == "LOAD_ATTR" and first.argval not in attributes
        is_item = first.opname == "LOAD_CONST" and second.opname == "BINARY_SUBSCR"
        if first.is_jump_target or (is_item and second.is_jump_target):
            return None
        if not (is_attribute or is_item) or not isinstance(first.argval, str) or first.argval not in names:
            return None
        used.add(first.argval)
    return used or None
