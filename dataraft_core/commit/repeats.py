"""Recognising a delivery that the lake has already, so that a rerun finishes it and doubles no append."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dataraft_core.commit.follower import Follower
from dataraft_core.definition.release import Release
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import content_digest
from dataraft_core.delivery.partitions import split_partitions
from dataraft_core.errors import NotNowError
from dataraft_core.prepare.checked import Checked


@dataclass(frozen=True)
class Repetition:
    """What an earlier release of the same delivery leaves a new run to do."""

    release: Release | None = None
    """If it is given, the run commits nothing, and only finishes this release."""
    spared: Mapping[str, str] = field(default_factory=dict)
    """Otherwise, the ports that must not get the rows again, each with the run that sends them."""


def repetition(checked: Checked, followers: Sequence[Follower], even_if_finished: bool) -> Repetition:
    """Compare a run with the releases that a port is still owed and, if asked, with those that it would replace.

    Raises:
        NotNowError: An unfinished run has the same input and other rows, and a port would add those of both.
    """
    plan, record, partitions = checked.plan, checked.record, checked.context.partitions
    current = checked.context.log.current_release()
    if current is None or plan.merges:
        return Repetition()
    owed = [due.release for follower in followers for due in follower.unmarked().values()]
    unfinished = [release for release in owed if release.record.digest == record.digest]
    if not (unfinished or even_if_finished):
        return Repetition()
    origins = current.origins(partitions) if all(map(current.holds, partitions or ())) else []
    if origins and (even_if_finished or origins[0] in unfinished) and _has_rows(checked, current, origins):
        served = {each.port.name: run for each in followers if (run := _sender(checked, each, origins))}
        if len(served) == len(followers):
            return Repetition(max(origins, key=lambda origin: origin.version))
        return Repetition(spared={name: run for name, run in served.items() if plan.ports[name].repeats})
    if not unfinished or plan.change.slices(partitions) != unfinished[-1].record.slices:
        return Repetition()
    earlier = unfinished[-1]
    served = {
        each.port.name: run for each in followers if each.port.repeats and (run := _sender(checked, each, [earlier]))
    }
    if served and not _has_rows(checked, earlier, [earlier]):
        run_id = earlier.record.bundle.run_id if earlier.record.bundle else earlier.run_id
        raise NotNowError(
            f"run {run_id} of the same input is unfinished, and {next(iter(served))} would add the rows of both. "
            f"Abandon that run, or finish it with: dataraft retry {run_id}"
        )
    # With another delivery in between, a port that takes them in order needs this one again.
    return Repetition(spared={name: run for name, run in served.items() if plan.ports[name].mode == "append"})


def _sender(checked: Checked, follower: Follower, origins: Sequence[Release]) -> str | None:
    """Return the run that has sent a port the rows of some releases as it is defined now, or that will."""
    port, run_id = follower.port, None
    for origin in origins:
        asked = origin.record.publishing
        run_id = asked.spared.get(port.name, origin.run_id) if asked else origin.run_id
        due = follower.due(run_id)
        if due is None:
            # A release of a run that had a journal does not tell. Only a port that appends is harmed by a second write.
            has_it = asked is None and port.mode == "append"
        elif due.kind == "abandoned":
            has_it = port.repeats and bool(port.holding(follower.context(), [run_id]).receipts)
        else:
            is_there = run_id in follower.unmarked() or not port.is_gone(checked.plan.at_port(checked.context, port))
            has_it = port.repeats or (is_there and due.fingerprint == port.fingerprint)
        if not has_it:
            return None
    return run_id


def _has_rows(checked: Checked, release: Release, origins: Sequence[Release]) -> bool:
    """Return whether a release has a run's very rows, from the same input and under the same promises."""
    record = checked.record
    for earlier in (origin.record for origin in origins):
        is_same_input = earlier.digest == record.digest or record.rollback
        if not is_same_input or (earlier.contract, earlier.partition_by) != (record.contract, record.partition_by):
            return False
    # The same input may give other rows, since Python code cannot be compared.
    new, held = checked.delivery, Delivery.of(release.delivery(checked.context.partitions))
    assert new
    if new.rows != held.rows or not set(new.schema.names) <= set(held.schema.names):
        return False
    if checked.context.partition_by and len(checked.context.partitions or ()) > 1:
        # A release has its rows in the order of their partitions.
        new = stacked(new.schema, *split_partitions(new, checked.context).values())
    return content_digest(Delivery(new.schema, new.pieces)) == content_digest(held.select(new.schema.names))
