"""Dagster's names are plainer than DataRaft's, so two that differ here can be the same there."""

import re
from collections.abc import Iterable, Iterator

import dagster as dg

RESOURCE_KEY = "dataraft"


def plain_name(text: str) -> str:
    """Dagster allows only letters, digits and underscores in the names of checks, ops and sensors."""
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def unreserved(name: str) -> str:
    """An op or an asset cannot be called `input` or `class`, so it gets a trailing underscore, as in Python."""
    try:
        dg.GraphDefinition(plain_name(name))
    except dg.DagsterInvalidDefinitionError:
        return f"{name}_"
    return name


def op_name(product: str) -> str:
    return unreserved(plain_name(product))


def clashes(named: Iterable[tuple[object, str]]) -> Iterator[str]:
    """The problems among pairs of a name in Dagster and the thing that would have it."""
    taken: dict[object, str] = {}
    for name, thing in named:
        if (other := taken.setdefault(name, thing)) != thing:
            yield f"In Dagster, {thing} would have the same name as {other}. Rename one."
