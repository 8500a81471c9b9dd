"""Dagster's names are plainer than DataRaft's, so two that differ here can be the same there."""

import re
from collections.abc import Iterable, Iterator


def plain_name(text: str) -> str:
    """Dagster allows only letters, digits and underscores in the names of checks, ops and sensors."""
    return re.sub(r"[^A-Za-z0-9_]", "_", text)


def clashes(named: Iterable[tuple[object, str]]) -> Iterator[str]:
    """The problems among pairs of a name in Dagster and the thing that would have it."""
    taken: dict[object, str] = {}
    for name, thing in named:
        if (other := taken.setdefault(name, thing)) != thing:
            yield f"In Dagster, {thing} would have the same name as {other}. Rename one."
