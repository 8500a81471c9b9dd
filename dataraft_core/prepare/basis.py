"""What a run of a product with changes starts from: the current table, the cursor, and the kind of its source."""

import inspect
from dataclasses import replace
from typing import Any

from dataraft_core.changes.basis import Basis
from dataraft_core.changes.stored import Stored
from dataraft_core.definition import sla, sql
from dataraft_core.plan.adapter import Adapter
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.reader import Reader


def basis_of(unchecked: Checked, options: Options) -> Basis | None:
    """Look at the first port of a product with changes. It is None for any other product."""
    plan, product, context = unchecked.plan, unchecked.plan.product, unchecked.context
    if not (product.changes and product.contract):
        return None
    stored = Stored.empty(product.contract, product.changes)
    if options.replayed and not options.write:
        return Basis(stored, "restore")
    if plan.follows_log:
        stored = plan.first_port.stored_table(context, options.write)
    if old := options.replayed:
        restored = plan.first_port.stored_table(context, False, old) if old.record.merge else None
        return Basis(stored, "restore", restored=restored)
    name = product.changes.order_check
    has_new_normal = any(waiver.new_normal and name in waiver.checks for waiver in options.waivers)
    reading: Any = "full" if options.full else "changes"
    return Basis(stored, reading, not plan.is_overridden, plan.pulls, has_new_normal=has_new_normal)


def after_reading(basis: Basis, read: Reader) -> Basis:
    """Return the basis with what the inputs say of themselves. The table of another product's changes is mirrored."""
    origins = [rows.origin for rows in read.inputs.values()]
    if not basis.is_own or not all(origin.stands for origin in origins):
        return basis
    if all(origin.stands == "changed" for origin in origins):
        ages = (origin.open_for for origin in origins if origin.open_for is not None)
        open_for = max(ages, default=None)
        if open_for is not None:
            open_for += sla.now() - read.began
        return replace(basis, stands=True, open_for=open_for)
    if all(origin.stands == "whole" for origin in origins) and not _collects(read.plan):
        return replace(basis, reading="full" if basis.reading == "full" else "mirror", is_pull=True, stands=True)
    return basis


def with_cursor(unchecked: Checked, basis: Basis | None) -> Checked:
    """Return the run with the order from which its source is read."""
    if not basis:
        return unchecked
    start = basis.stored.cursor.start(basis.stored.changes.lag) if basis.reading == "changes" else None
    return replace(unchecked, context=replace(unchecked.context, cursor=start))


def _collects(plan: Plan) -> bool:
    """Return whether a product may mean to keep rows that its input no longer gives: each version, or each date's."""
    product = plan.product
    assert product.changes and product.contract
    return product.changes.cursor_column in product.contract.key or any(map(_is_dated, plan.transform))


def _is_dated(step: Any) -> bool:
    if isinstance(step, str):
        return sql.query(step).dated or sql.query(step).volatile
    if Adapter(step).has("apply"):
        return True
    try:
        return not {"business_date", "context"}.isdisjoint(inspect.signature(step).parameters)
    except ValueError:
        return False
