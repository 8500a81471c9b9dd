"""Keeping a bundle's tables in one database in step, once a run has been abandoned there."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from dataraft_core.commit.follower import Follower
from dataraft_core.commit.owed import Due, due_at
from dataraft_core.definition.slice import WHOLE
from dataraft_core.errors import ConflictError, choices


def given_up(follower: Follower) -> list[Due]:
    """Return the deliveries that were abandoned at a port, and whose rows the lake still has."""
    log, name, found = follower.log, follower.port.name, []
    for due in filter(None, (due_at(log, name, position) for position in log.decisions(name))):
        current, slices = log.current_release(), due.release.record.slices
        if due.kind == "abandoned" and current:
            origins = [current] if WHOLE in slices else current.origins([part.partition for part in slices])
            if due.release in origins:
                found.append(due)
    return found


@contextlib.contextmanager
def no_new_orphans(followers: Sequence[Follower], session: Any) -> Iterator[None]:
    """Raise if the block leaves more rows without their parent, in a database that lacks an abandoned delivery."""
    lacking = [due for follower in followers for due in given_up(follower)] if len(followers) > 1 else []
    if not lacking:
        yield
        return
    before = _orphans(followers, session)
    yield
    if _orphans(followers, session) > before:
        releases = choices(f"{due.release.product} {due.release.id}" for due in lacking)
        raise ConflictError(
            f"rows would be left without their parent, since it lacks the abandoned releases {releases}. "
            "Deliver those again."
        )


def _orphans(followers: Sequence[Follower], session: Any) -> int:
    count = 0
    for child in followers:
        for rule in child.plan.product.references.values():
            for parent in followers:
                if parent.plan.id == getattr(rule.to, "id", None):
                    count += child.port.orphans(
                        rule.columns, parent.port, rule.target_columns, child.context(transaction=session)
                    )
    return count
