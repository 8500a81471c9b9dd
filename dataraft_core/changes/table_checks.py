"""The checks of a product with changes that are about its table afterwards."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

import numpy as np

from dataraft_core.changes.merge import Merge
from dataraft_core.definition.changes import GUARDED_ROWS, MAX_DELETED
from dataraft_core.definition.check import Check
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Rule
from dataraft_core.delivery.arrange import all_but
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Positions
from dataraft_core.errors import KeyClashError, choices
from dataraft_core.gate.gate import Gate
from dataraft_core.gate.promises import judge
from dataraft_core.gate.rows import RowSet, positions_of


def control_totals(product: Product) -> dict[str, Rule]:
    """Return the rules that set an aggregate against another table. They judge all rows as they came."""
    found = {}
    for name, rule in product.rules.items():
        if isinstance(rule, Rule) and (parsed := rule.sql) and (rule.inputs or rule.reads_footer):
            is_one_verdict = "input" in parsed.tables and not (parsed.is_of_row or parsed.has_window)
            if parsed.scope == "table" or is_one_verdict:
                found[name] = rule
    return found


def rules_on_table(product: Product) -> dict[str, Rule]:
    """Return the rules that see the table afterwards, since one delivery's changes say little of the other rows."""
    found, totals = {}, control_totals(product)
    for name, rule in product.rules.items():
        if not (isinstance(rule, Rule) and rule.sql) or name in totals:
            continue
        if rule.sql.scope == "table" or rule.sql.has_window or "input" in rule.sql.tables:
            found[name] = rule
    return found


def check_windows(gate: Gate, merge: Merge) -> dict[str, Positions]:
    """Add to a gate's checks the rules that set a row against others. Returns the changed rows that fail each.

    A row that stays counts only if it is these changes that make it fail. No rule can set it aside.
    """
    found = {}
    for name, rule in rules_on_table(gate.product).items():
        if not (rule.sql and rule.sql.scope == "window" and gate.can_run(name, rule, merge.rows)):
            continue
        if rule.sql.is_of_row and not (merge.rows.rows or len(merge.replaced)):
            gate.checks[name] = judge(name, 0, 0, gate.promises[name], rule)
            continue
        gate.checks[name], failing = _on_rows(gate, name, rule, merge.table)
        if not len(failing):
            continue
        staying = merge.table.rows - merge.rows.rows
        found[name], others = failing[failing >= staying] - staying, failing[failing < staying]
        if len(others):
            _, before = _on_rows(gate, name, rule, merge.stored.rows.without(NO_POSITIONS))
            others = np.setdiff1d(all_but(merge.replaced, merge.stored.rows.rows)[others], before)
        message = gate.promises[name]
        if len(others):
            message += f"; {len(others):,} of them are rows that the table keeps"
        check = judge(name, len(found[name]) + len(others), merge.rows.rows + len(others), message, rule)
        gate.checks[name] = replace(check, status="failed") if check.failed and rule.action == "quarantine" else check
    return found


def _on_rows(gate: Gate, name: str, rule: Rule, rows: Delivery) -> tuple[Check, Positions]:
    own = replace(gate, checks={}, failures={})
    own.check_whole(name, rule, rows)
    return own.checks[name], positions_of(own.failures.get(name, RowSet()))


def check_table(gate: Gate, merge: Merge) -> None:
    """Add to a gate's checks those of the share of deletes, of a new contract, and of the rules that aggregate."""
    assert gate.product.changes
    deleted, rows = merge.counts.deleted, merge.stored.rows.rows
    is_guarded = rows >= GUARDED_ROWS and merge.reading != "restore"
    if is_guarded and deleted > rows * Fraction(str(gate.product.changes.max_deleted)):
        gate.checks[MAX_DELETED] = Check(MAX_DELETED, "failed", deleted, rows, gate.promises[MAX_DELETED])
    else:
        gate.checks[MAX_DELETED] = Check(MAX_DELETED, "passed", 0, rows, gate.promises[MAX_DELETED])
    if merge.stored.has_other_contract and merge.keeps_rows:
        _check_kept_rows(gate, merge)
    for name, rule in rules_on_table(gate.product).items():
        if rule.sql and rule.sql.scope == "table" and gate.can_run(name, rule, merge.rows):
            gate.check_whole(name, rule, merge.table)


def _check_kept_rows(gate: Gate, merge: Merge) -> None:
    """Check the rows that stay against a new contract, since the release will claim it for them too."""
    kept = merge.stored.rows.without(merge.replaced)
    own = Gate(gate.product, kept, {}, gate.context, gate.engine)
    for name, check in own.check_values(kept, {}, publishing=False).checks.items():
        if check.blocks and not (name in gate.checks and gate.checks[name].blocks):
            gate.checks[name] = replace(check, message=f"{check.message}, also in the rows that the table keeps")


def clashes(product: Product, merge: Merge) -> Iterator[tuple[str, KeyClashError]]:
    """Yield each unique column's check with the new values that the rows which stay already have, if any."""
    for name, columns in product.unique.items():
        if set(columns) >= set(merge.stored.rows.key) or not set(columns) <= set(merge.rows.schema.names):
            continue
        held = merge.stored.rows.holding(merge.rows.select(columns), merge.replaced)
        if held.num_rows:
            yield name, KeyClashError(f"other rows already hold {held.num_rows:,} of these ({choices(columns)})", held)
