"""The waiver that would let a blocked run through."""

from dataraft_core.execution.run_state import BundleState, RunState
from dataraft_core.gate.promises import checks_to_waive


def waiver_for(result: RunState) -> tuple[list[str], str] | None:
    """Return the checks and the digest that a waiver must name, or None if no waiver would do.

    A bundle's digest joins its own and those of its blocked members with `+`.
    """
    runs = [result, *result.members.values()] if isinstance(result, BundleState) else [result]
    if any(run.status in ("missing", "error") for run in runs):
        return None
    names, digests = list[str](), list[str]()
    for run in runs:
        checks = checks_to_waive(run.definition, run.checks)
        if run.record.blocked and not checks:
            return None
        if checks:
            names += checks
            digests.append(str(run.digest))
    return (list(dict.fromkeys(names)), "+".join(digests)) if names else None
