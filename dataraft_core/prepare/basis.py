"""What a run of a product with changes starts from: the current table, and the cursor."""

from dataclasses import replace

from dataraft_core.changes.gate import Basis
from dataraft_core.changes.stored import Stored
from dataraft_core.definition.cursor import Cursor
from dataraft_core.plan.plan import Options
from dataraft_core.prepare.checked import Checked


def basis_of(unchecked: Checked, options: Options) -> Basis | None:
    """Look at the first port of a product with changes. It is None for any other product."""
    plan, product = unchecked.plan, unchecked.plan.product
    if not (product.changes and product.contract):
        return None
    stored = Stored.empty(product.contract, product.changes)
    if options.replayed and not options.write:
        return Basis(stored, "restore", None)
    if plan.follows_log:
        stored = plan.first_port.stored_table(unchecked.context, options.write)
    if options.replayed:
        merge = options.replayed.record.merge
        return Basis(
            stored, "restore", None, Cursor.of(merge.cursor if merge else {}, product.columns[stored.order_by])
        )
    return Basis(stored, "full" if options.full else "changes", None if plan.is_overridden else unchecked.started_at)


def with_cursor(unchecked: Checked, basis: Basis | None) -> Checked:
    """Return the run with the order from which its source is read."""
    changes = unchecked.plan.product.changes
    if not (changes and basis and basis.reading == "changes"):
        return unchecked
    return replace(unchecked, context=replace(unchecked.context, cursor=basis.stored.cursor.start(changes.lag)))
