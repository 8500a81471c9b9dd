"""Recognising a member's delivery that all of its ports have, or are about to get."""

from dataraft_core.commit.ledger import Ledger
from dataraft_core.commit.order import slots_of
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import content_digest
from dataraft_core.prepare.checked import Checked


def is_unchanged(checked: Checked, release: Release | None, owed: set[tuple[str, str]]) -> bool:
    """Return whether the release holds these very rows. `owed` has the ports that unfinished runs have yet to write."""
    plan, partitions, record = checked.plan, checked.context.partitions, checked.record
    if release is None or plan.product.changes or not all(map(release.holds, partitions or ())):
        return False
    origins = release.origins(partitions)
    for earlier in (Record.of(origin.provenance) for origin in origins):
        is_same_input = earlier.digest == record.digest or "rollback" in record.notes
        if not is_same_input or (earlier.contract, earlier.partition_by) != (record.contract, record.partition_by):
            return False
    sequence, ledger = max((origin.provenance["sequence"] for origin in origins), default=0), Ledger(plan)
    for port in list(plan.ports.values())[1:]:
        slots = slots_of(port, checked.context)
        heads = ledger.heads(port, slots).values()
        is_current = len(heads) == len(slots) and all(head.sequence >= sequence for head in heads)
        if not is_current and (plan.id, port.name) not in owed:
            return False
    # The same input may give other rows, since Python code cannot be compared.
    new, held = checked.delivery, Delivery.of(release.delivery(partitions))
    assert new
    if new.rows != held.rows or not set(new.schema.names) <= set(held.schema.names):
        return False
    return content_digest(Delivery(new.schema, new.pieces)) == content_digest(held.select(new.schema.names))
