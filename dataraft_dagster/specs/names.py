"""Dagster's names are plainer than DataRaft's, so two that differ here can be the same there."""

import keyword
import re
from collections.abc import Iterable, Iterator

RESOURCE_KEY = "dataraft"
_RESERVED = {
    *("arg_dict", "bool", "conf", "config", "context", "dict", "float", "input", "input_arg_dict", "int", "meta"),
    *("output", "output_arg_dict", "str", "type"),
}


def plain_name(text: str) -> str:
    """Dagster allows only letters, digits and underscores in the names of checks, ops and sensors."""
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def unreserved(name: str) -> str:
    """An op or an asset cannot be called `input` or `class`, so it gets a trailing underscore, as in Python."""
    plain = plain_name(name)
    return f"{name}_" if plain in _RESERVED or keyword.iskeyword(plain) else name


def op_name(product: str) -> str:
    return unreserved(plain_name(product))


def clashes(named: Iterable[tuple[object, str]]) -> Iterator[str]:
    """The problems among pairs of a name in Dagster and the thing that would have it."""
    taken: dict[object, str] = {}
    for name, thing in named:
        if (other := taken.setdefault(name, thing)) != thing:
            yield f"In Dagster, {thing} would have the same name as {other}. Rename one."
