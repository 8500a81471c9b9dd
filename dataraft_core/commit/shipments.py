"""Which writes bring a port what it is owed, and the rows of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from dataraft_core.commit.follower import Follower
from dataraft_core.commit.owed import Due, due_at, in_order
from dataraft_core.commit.receipts import OVERTAKEN, Receipt
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import with_sequence
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import WHOLE, Slice, SliceSet
from dataraft_core.definition.types import arrow_type
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import ResetNeededError, WaitingError
from dataraft_core.prepare.checked import Checked


@dataclass
class Shipment:
    """One write to a port."""

    contents: list[tuple[Due, Sequence[Slice]]]
    """Each delivery of which it has rows, with their slices. The last one gives the write its run."""
    overtaken: list[Due] = field(default_factory=list)
    """The earlier deliveries that the port no longer needs afterwards."""

    @property
    def due(self) -> Due:
        return self.contents[-1][0]

    @property
    def dues(self) -> list[Due]:
        return [due for due, _ in self.contents]


def shipments(follower: Follower, last: int | None) -> Iterator[Shipment]:
    """Yield the writes, in order. A port that does not replace gets no release after the version `last`."""
    if follower.port.mode == "replace":
        yield from _replacements(follower)
        return
    for due in list(follower.owed.values()):
        if last is not None and due.release.version > last:
            return
        if due.is_wanted:
            yield Shipment([(due, _slices(follower, due))])
        elif follower.port.mode == "strict" and any(each.is_wanted for each in follower.owed.values()):
            raise WaitingError(f"it takes deliveries in order, and run {due.run_id} is held back from it.")


def _replacements(follower: Follower) -> list[Shipment]:
    """Return, for each slice that the port is owed, the latest delivery that was meant for it."""
    port, found = follower.port, list[Shipment]()
    held, coming, overtaken = SliceSet(), SliceSet(), []
    for due in reversed(in_order([*_later_deliveries(follower), *follower.owed.values()]).values()):
        slots = _slots(follower, due)
        left = [slot for slot in slots if not held.covers(slot)]
        if not _clears_the_way(follower, due):
            left = [slot for slot in left if not coming.covers(slot)]
        if due.run_id not in follower.owed:
            held.add(slots)
        elif slots and all(map(held.covers, slots)):
            follower.settle([due], Receipt(port.name, "superseded", message=OVERTAKEN))
        elif slots and not left:
            overtaken.append(due)
        elif due.is_wanted:
            # A file that is named by the date is one slot, whatever slices its delivery has.
            found.insert(0, Shipment([(due, _slices(follower, due) if left == slots else left)]))
            coming.add(left)
    if found and port.database_key() is not None and not (port.view and port.view.query.dated):
        # As one write, a key can also move from one slice to another.
        found = [Shipment([content for shipment in found for content in shipment.contents])]
    if found:
        found[-1].overtaken = overtaken[::-1]
    return found


def _clears_the_way(follower: Follower, due: Due) -> bool:
    """Return whether an overtaken delivery must be sent too, since it may give up a key that another slice takes."""
    port = follower.port
    if port.database_key() is not None or not (port.is_lake or port.has("holding")):
        return False
    product = follower.plan.product
    keys_can_move = any(not set(follower.context().partition_columns) <= set(key) for key in product.unique.values())
    return bool(product.partition_by) and keys_can_move and due.release.version not in follower.log.removed()


def _later_deliveries(follower: Follower) -> Iterator[Due]:
    """Yield the deliveries that the port holds, and that may have overtaken one which it is owed."""
    log, name = follower.log, follower.port.name
    current = log.current_release()
    behind = [due for due in follower.owed.values() if not _still_stands(due, current, _slices(follower, due))]
    if not behind:
        return
    versions = range(behind[0].release.version + 1, log.head + 1)
    log.read_ahead(versions)
    for version in versions:
        entry, due = log.entry(version), due_at(log, name, version)
        if isinstance(entry, Release) and not entry.record.publishing and log.position(name, entry.run_id) == version:
            # Its run had a journal, which saw to its ports.
            due = Due.of(entry.run_id, version, entry)
        if due and due.is_wanted and due.run_id not in follower.owed:
            yield due


def _still_stands(due: Due, current: Release | None, slices: Sequence[Slice]) -> bool:
    """Return whether the current release has the very rows that a delivery has in some slices."""
    assert current
    if due.release.version == current.version:
        return True
    if WHOLE in slices:
        return False
    origins = current.origins([part.partition for part in slices])
    return all(origin.version <= due.release.version for origin in origins)


def _slices(follower: Follower, due: Due) -> Sequence[Slice]:
    if due.is_whole and due.release.record.partition_by:
        return follower.plan.change.slices(due.release.partitions())
    return due.release.record.slices


def _slots(follower: Follower, due: Due) -> Sequence[Slice]:
    """Return what a delivery takes up in a port that replaces."""
    if follower.port.dated and not follower.plan.product.period:
        return [due.slice]
    return list(_slices(follower, due))


def packed(
    follower: Follower, shipment: Shipment, context: Context, at_hand: Mapping[str, Checked]
) -> Iterator[tuple[Delivery, Context]]:
    """Yield a shipment's rows as the port gets them. It is one write, unless a port must get each slice by itself."""
    due, port = shipment.due, follower.port
    context = with_shipment(context, shipment)
    slices = [part for _, parts in shipment.contents for part in parts]
    if _takes_one_at_a_time(follower, due, slices):
        for part in slices:
            own = replace(context, business_date=part.period or due.business_date, partitions=(part.partition,))
            if context.each:
                own = replace(own, partition=part.value)
            if context.each and not part.period:
                own = replace(own, business_date=due.release.origins([part.value])[0].record.business_date)
            if due.is_whole or part != slices[-1]:
                own = replace(own, run_id=f"{due.run_id}-{part.file_name}")
            yield port.shown(_rows(follower, [(due, [part])], {}), own)
        return
    rows = _rows(follower, shipment.contents, at_hand)
    is_reset = context.following and context.following.is_reset and port.has("holding")
    if WHOLE not in slices and not is_reset:
        partitions: Any = [part.partition for part in slices]
        if not follower.plan.product.period:
            partitions = pa.array(partitions).cast(rows.schema.field(context.partition_by).type).to_pylist()
        context = replace(context, partitions=tuple(sorted(partitions)))
    yield port.shown(rows, context)


def _takes_one_at_a_time(follower: Follower, due: Due, slices: Sequence[Slice]) -> bool:
    """Return whether a port needs a write for each slice, as a file does that is named by it."""
    plan, port = follower.plan, follower.port
    if not (plan.product.period or port.names_value(plan.context())):
        return False
    if due.is_whole:
        return not port.has("holding")
    return port.mode == "replace" and not port.takes_slices and list(slices) != [plan.change.own(due.slice)]


def with_shipment(context: Context, shipment: Shipment) -> Context:
    """Return the context with the record of a shipment's run, and with the other runs that it stands for."""
    assert context.following
    release, dues = shipment.due.release, [*shipment.overtaken, *shipment.dues]
    following = replace(
        context.following,
        runs=[due.run_id for due in dues[:-1]],
        is_reset=any(due.kind == "reset" for due in dues),
    )
    # A port that is a lake has the rows as a table of its own, and not as changes.
    provenance = replace(release.record, merge=None).provenance()
    return replace(context, following=following, provenance=with_sequence(provenance, release.record.sequence))


def _rows(
    follower: Follower, contents: Sequence[tuple[Due, Sequence[Slice]]], at_hand: Mapping[str, Checked]
) -> Delivery:
    """Return the rows of some deliveries: from memory, from the current release, or else from each one's own."""
    current, found = follower.log.current_release(), list[Delivery]()
    assert current
    standing: list[tuple[Due, Sequence[Slice]]] = []
    for due, slices in contents:
        checked = at_hand.get(due.run_id)
        if checked and checked.delivery and len(slices) == len(due.release.record.slices):
            found.append(checked.delivery)
        elif _still_stands(due, current, slices):
            standing.append((due, slices))
        elif due.release.version in follower.log.removed():
            raise ResetNeededError(f"it lacks release {due.release.id}, which has been cleaned away.")
        else:
            found.append(_read(follower, due.release, [(due, slices)]))
    if standing:
        found.insert(0, _read(follower, current, standing))
    if len(found) == 1:
        return found[0]
    # The table has each column in a type that holds all of its values.
    types = {column.name: column.type for rows in found for column in rows.schema}
    if any(rows.schema != found[0].schema for rows in found) and current.record.partition_by:
        types |= {name: arrow_type(kind) for name, kind in current.record.columns.items() if name in types}
    return stacked(pa.schema(types), *found)


def _read(follower: Follower, release: Release, contents: Sequence[tuple[Due, Sequence[Slice]]]) -> Delivery:
    """Read slices from a release. Its table may keep columns that are no part of these deliveries."""
    slices = [part for _, parts in contents for part in parts]
    rows = Delivery.of(release.verified(None if WHOLE in slices else [part.partition for part in slices]))
    names: list[str] = []
    for due, _ in contents:
        record = due.release.record
        names += record.columns if due.is_whole else record.delivered_columns or record.columns
    contract = follower.plan.product.contract
    if contract and not contract.allow_extra:
        names = list(contract.columns)
    wanted = [name for name in dict.fromkeys(names) if name in rows.schema.names]
    return rows if wanted == rows.schema.names else rows.select(wanted)
