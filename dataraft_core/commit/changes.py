"""The commit of a product with changes. The lake merges each delivery, and later ports are brought to its table."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from dataraft_core.changes.rebase import Rebase, refuse_rollbacks
from dataraft_core.commit.follower import Follower
from dataraft_core.commit.shipments import Shipment, with_shipment
from dataraft_core.definition.protocols import Context, Update, left_out_test
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.delivery.sql import derive
from dataraft_core.engines.local import LocalEngine
from dataraft_core.gate.gate import Gate
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.viewing import kept_key
from dataraft_core.prepare.checked import Checked


def on_current_release(checked: Checked) -> Checked:
    """Return the changes as they are merged into the current release. Their record says so if that blocks them.

    A run that another has overtaken goes through its gate again, and a pull reads again for that.
    """
    while (
        (current := checked.context.log.current_release())
        and checked.record.merge
        and current.id != checked.record.merge.onto
    ):
        refuse_rollbacks(checked.record.merge, current.record.merge)
        if not checked.again:
            return _rebased(checked)
        checked = checked.again()
        if checked.record.blocked:
            break
    return checked if checked.is_new else _rebased(checked)


def _rebased(checked: Checked) -> Checked:
    """Return checked changes as they are merged into the current release, without judging their rows again."""
    plan, context, record = checked.plan, checked.context, checked.record
    assert checked.delivery and record.merge and record.changes
    rows, before = checked.delivery, context.merge.stored if context.merge else None
    stored = plan.first_port.stored_table(context, may_write=True).for_columns(
        rows.schema, record.merge.reading != "changes"
    )
    deletes = stored.deletes.schema.empty_table() if checked.deletes is None else checked.deletes
    waiting = stacked(stored.rows.schema, *([] if checked.waiting is None else [Delivery.of(checked.waiting)]))
    gate = Gate(plan.product, rows, {}, context, LocalEngine())
    merge = Rebase(gate, record.merge, before, stored).merge(deletes, waiting)
    checks = dict(record.checks)
    for name, check in gate.checks.items():
        # What was waived stays so, and a warning of waiting rows still holds.
        if checks[name].status == "passed" or (
            check.blocks and (checks[name].status, check.status) != ("waived", "failed")
        ):
            checks[name] = check
    counted = record.changes
    lost = counted.inserted + counted.updated + counted.deleted
    lost -= merge.counts.inserted + merge.counts.updated + merge.counts.deleted
    counts = replace(merge.counts, unchanged=counted.unchanged + lost)
    checked = replace(checked, record=replace(record, checks=checks, rows=merge.rows.rows), delivery=merge.rows)
    return checked.with_merge(replace(merge, counts=counts))


def packed_table(
    follower: Follower, shipment: Shipment, context: Context, at_hand: Mapping[str, Checked]
) -> Iterator[tuple[Delivery, Context]]:
    """Yield the write that brings a port to a release's table, unless it holds that."""
    port, release = follower.port, shipment.due.release
    context, checked = with_shipment(context, shipment), at_hand.get(shipment.due.run_id)
    assert context.following
    records: list[Record] = [
        due.release.record for due in (*shipment.overtaken, shipment.due) if due.run_id == due.release.run_id
    ]
    if checked:
        records.append(checked.record)
    can_merge = port.merges and (not port.view or bool(kept_key(port.view, context)))
    repairs = can_merge and any(record.merge and record.merge.reading == "full" for record in records)
    if context.following.is_reset:
        held = None
    elif port.merges:
        held = port.held_release(context)
    else:
        held = _name(port, release) if follower.mark.stamp == stamp(port, release, context) else None
    if held == _name(port, release) and not repairs:
        return
    old, deleted = _kept_release(follower, held, release) if can_merge else None, None
    if old and not repairs:
        rows, deleted, context = _changes_since(follower, old, release, context, checked)
    else:
        rows, context = port.shown(Delivery.of(release.delivery()), context)
    if port.merges:
        dropped = release.record.merge.dropped if release.record.merge else ()
        left_out = left_out_test([*release.record.columns, *dropped], rows.schema.names)
        context = replace(context, update=Update(_name(port, release), held if old else None, deleted, left_out))
    yield rows, context


def stamp(port: Port, release: Release, context: Context) -> str:
    """Return text that stays the same while a port that cannot be asked holds a release, as it was written."""
    return digest_of(release.id, port.place(context).key, port.fingerprint, port.change_mark(context))


def _name(port: Port, release: Release) -> str:
    """Name a release as the port gets it."""
    return f"{release.id} {digest_of(port.view.identity)[:12]}" if port.view else release.id


def _kept_release(follower: Follower, held: str | None, new: Release) -> Release | None:
    """Return the release that the port holds, if only what differs from it need be sent."""
    version = (held or "").partition("-")[0]
    if not version.isdecimal() or int(version) > follower.log.head:
        return None
    old = follower.log.entry(int(version))
    if not isinstance(old, Release) or held != _name(follower.port, old) or old.version in follower.log.removed():
        return None
    return old if old.record.columns == new.record.columns else None


def _changes_since(
    follower: Follower, old: Release, new: Release, context: Context, checked: Checked | None
) -> tuple[Delivery, pa.Table, Context]:
    """Return the rows that are new or changed since a release, the keys that have gone, and their context."""
    assert context.contract
    key, port = context.contract.key, follower.port
    merge = checked.context.merge if checked and checked.run_id == new.run_id else None
    # A view may drop a row that is only updated, and must not show the keys of rows that it never had.
    if merge and merge.stored.release_id == old.id and not port.view:
        return stacked(merge.stored.rows.schema, merge.rows), merge.deletes.select(key), context
    before, after = follower.plan.first_port.differing_rows(old, new)
    before, (after, context) = port.shown(before, context)[0], port.shown(after, context)
    rows = derive("SELECT * FROM new EXCEPT SELECT * FROM old", {"old": before, "new": after}, None, context.scratch)
    columns, keys = ", ".join(map(quote, key)), {"old": before.select(key), "new": after.select(key)}
    gone = derive(f"SELECT {columns} FROM old ANTI JOIN new USING ({columns})", keys, None, context.scratch)
    return stacked(after.schema, rows), gone.collect().cast(keys["new"].schema), context
