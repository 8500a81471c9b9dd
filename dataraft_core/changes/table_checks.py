"""The checks of a product with changes that are about its table afterwards."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from dataraft_core.changes.merge import Merge
from dataraft_core.definition.changes import GUARDED_ROWS, MAX_DELETED
from dataraft_core.definition.check import Check
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Rule
from dataraft_core.errors import KeyClashError, choices
from dataraft_core.gate.gate import Gate


def rules_on_table(product: Product) -> dict[str, Rule]:
    """Return the rules that aggregate. They judge the whole table, since one delivery's changes say little.

    A control total in a footer or in another input is of the delivery, so such a rule is not among them.
    """
    rules = {name: rule for name, rule in product.rules.items() if isinstance(rule, Rule)}
    rules = {name: rule for name, rule in rules.items() if name not in control_totals(product)}
    return {name: rule for name, rule in rules.items() if rule.sql and rule.sql.scope == "table"}


def control_totals(product: Product) -> dict[str, Rule]:
    """Return the rules that set an aggregate against another table. They judge all rows as they came."""
    rules = {name: rule for name, rule in product.rules.items() if isinstance(rule, Rule) and rule.sql}
    with_others = {name: rule for name, rule in rules.items() if rule.inputs or rule.reads_footer}
    return {name: rule for name, rule in with_others.items() if rule.sql and rule.sql.scope == "table"}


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
        if gate.can_run(name, rule, merge.rows):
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
