"""The exit codes."""

from collections.abc import Iterable
from enum import IntEnum

import dataraft_core as dr
from dataraft_core.errors import DefinitionError, MissingSourceError


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    BLOCKED = 3
    PARTIAL = 4
    MISSING = 5
    MISMATCH = 6
    """A verification failed, or a contract change is breaking."""
    STALE = 7


LEGEND = "Exit codes: " + ", ".join(f"{code.value} {code.name.lower()}" for code in Exit) + "."
_GRAVEST_FIRST = (Exit.PARTIAL, Exit.ERROR, Exit.USAGE, Exit.MISMATCH, Exit.BLOCKED, Exit.MISSING, Exit.STALE, Exit.OK)
OF_PROBLEMS = {
    "behind": Exit.PARTIAL,
    "error": Exit.ERROR,
    "blocked": Exit.BLOCKED,
    "missing": Exit.MISSING,
    "stale": Exit.STALE,
}


def gravest(codes: Iterable[Exit]) -> Exit:
    return min(codes, key=_GRAVEST_FIRST.index, default=Exit.OK)


def code_of_result(result: "dr.Result") -> Exit:
    from dataraft_core.api.backfill import status_of

    if result.ok:
        return Exit.OK
    codes = {"partial": Exit.PARTIAL, "blocked": Exit.BLOCKED, "missing": Exit.MISSING}
    return codes.get(status_of(result), Exit.ERROR)


def code_of_error(error: Exception) -> Exit:
    if isinstance(error, DefinitionError):
        return Exit.USAGE
    if isinstance(error, MissingSourceError):
        return Exit.MISSING
    return Exit.ERROR
