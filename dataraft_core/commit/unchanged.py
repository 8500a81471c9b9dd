"""Recognising which of a member's ports have its rows already, or are about to get them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from dataraft_core.commit.ledger import Ledger
from dataraft_core.commit.order import slots_of
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import content_digest
from dataraft_core.errors import DataRaftError
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.bundle import port_marks
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.checked import Checked

Owed = Collection[tuple[str, str]]
"""Each member and port that unfinished runs have yet to write."""


def ports_with_rows(checked: Checked, release: Release | None, owed: Owed) -> list[str]:
    """Return the ports that have this very delivery, as they are defined now. Unless the lake has it, none does."""
    plan, context = checked.plan, checked.context
    if release is None or plan.product.changes or not all(map(release.holds, context.partitions or ())):
        return []
    origins = release.origins(context.partitions)
    if not _holds_rows(checked, release, origins):
        return []
    found = [plan.first_port.name]
    for name, mark in port_marks(plan).items():
        port = plan.ports[name]
        # A release from before the product joined does not tell. Only a port that appends is harmed by a second write.
        unknown = {name: mark} if port.mode == "append" else {}
        is_same = all(each.provenance.get("bundle", {}).get("ports", unknown).get(name) == mark for each in origins)
        if is_same and ((plan.id, name) in owed or _has(plan, port, context, origins)):
            found.append(name)
    return found


def ports_behind(plan: Plan, release: Release, ports: Sequence[Port], context: Context, owed: Owed) -> Iterator[Port]:
    """Yield those of a member's ports that lack what its release holds for the context, and that no run owes it."""
    for port in ports:
        if (plan.id, port.name) in owed:
            continue
        if plan.product.changes:
            # With a view, the name of what a port holds has the view's digest after the release's id.
            if (port.held_release(context) or release.id).partition(" ")[0] != release.id:
                yield port
        elif (origins := release.origins(context.partitions)) and not _has(plan, port, context, origins):
            yield port


def _has(plan: Plan, port: Port, context: Context, origins: Sequence[Release]) -> bool:
    """Return whether a port has been sent the deliveries that made these releases, and is still there."""
    if port.is_gone(context):
        return False
    if port.can_confirm and port.mode != "append" and not _confirms(port, context, origins):
        return False
    slots, sequences = slots_of(port, context), [origin.provenance["sequence"] for origin in origins]
    heads = sorted(head.sequence for head in Ledger(plan).heads(port, slots).values())
    return len(heads) == len(slots) and heads[0] >= min(sequences) and heads[-1] >= max(sequences)


def _confirms(port: Port, context: Context, origins: Sequence[Release]) -> bool:
    """Ask a target whether it has the writes of these releases' runs. One that is down confirms nothing."""
    try:
        return all(port.committed(replace(context, run_id=origin.run_id)) is not None for origin in origins)
    except (DataRaftError, OSError):
        return False


def _holds_rows(checked: Checked, release: Release, origins: Sequence[Release]) -> bool:
    record = checked.record
    for earlier in (Record.of(origin.provenance) for origin in origins):
        is_same_input = earlier.digest == record.digest or "rollback" in record.notes
        if not is_same_input or (earlier.contract, earlier.partition_by) != (record.contract, record.partition_by):
            return False
    # The same input may give other rows, since Python code cannot be compared.
    new, held = checked.delivery, Delivery.of(release.delivery(checked.context.partitions))
    assert new
    if not origins or new.rows != held.rows or not set(new.schema.names) <= set(held.schema.names):
        return False
    return content_digest(Delivery(new.schema, new.pieces)) == content_digest(held.select(new.schema.names))
