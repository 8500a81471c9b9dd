"""Judging the rows that changes insert or update, until it is settled which of them are set aside.

Setting a row aside can bring up an older version of its key, or make another row fail that needed it.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from dataraft_core.changes.compare import Compared, Comparison
from dataraft_core.changes.merge import Merge, Reading
from dataraft_core.changes.table_checks import check_windows, clashes, control_totals, rules_on_table
from dataraft_core.definition.check import Check
from dataraft_core.definition.rule import Rule
from dataraft_core.delivery.arrange import all_but
from dataraft_core.delivery.pieces import Positions
from dataraft_core.gate.clashes import with_clash
from dataraft_core.gate.findings import Findings
from dataraft_core.gate.gate import Gate
from dataraft_core.gate.promises import judge
from dataraft_core.gate.rows import RowSet, positions_of, row_set, rows_of

MOST_ROUNDS = 20
"""Rows that still fail a window after so many rounds block the delivery."""


@dataclass(frozen=True)
class Round:
    """The verdicts on some versions. Positions count all of the comparison's rows."""

    compared: Compared
    merge: Merge
    found: Findings
    failures: dict[str, RowSet]
    sifted: RowSet
    """The rows that were set aside before the other checks ran."""


@dataclass
class Sifting:
    gate: Gate
    """That of all rows. The changed ones get a gate of their own, whose positions count only them."""
    comparison: Comparison
    reading: Reading
    unplaced: RowSet
    """The rows that lack a key or an order."""
    beyond: RowSet
    """Those whose order is out of line."""
    aside: dict[str, RowSet] = field(default_factory=dict)
    """The rows that each check has set aside."""

    @property
    def set_aside(self) -> RowSet:
        return rows_of(self.aside, self.aside)

    def run(self, publishing: bool) -> tuple[Compared, Round]:
        """Return the comparison of all rows, and the last round."""
        left_out = self.unplaced
        compared = first = self.comparison.without(positions_of(left_out))
        for rounds_left in reversed(range(MOST_ROUNDS)):
            last = self._round(compared, first, publishing)
            more = self._to_set_aside(last, only_sifted=not rounds_left)
            for name, rows in more.items():
                self.aside[name] = rows | self.aside.get(name, RowSet())
            rows = rows_of(more, more)
            older = np.sort(compared.overtaken[np.isin(compared.overtaken_by, positions_of(rows))])
            if not rounds_left or (rows == last.sifted and not len(older)):
                break
            left_out = left_out | rows | self._unfit(older)
            compared = self.comparison.without(positions_of(left_out))
        return first, last

    def checks(self, last: Round, known: RowSet, unnamed: int) -> dict[str, Check]:
        """Return the last round's checks, with all rows that were set aside in any.

        A row counts against a threshold only the first time: not if it is `known`, or one of so many `unnamed` ones.
        """
        product, checks = self.gate.product, dict(last.found.checks)
        total, on_table = last.merge.rows.rows + len(self.set_aside), rules_on_table(product)
        for name, rows in self.aside.items():
            rule, again = product.rules.get(name), min(len(rows), len(rows & known) + unnamed)
            is_sieve = rule is not None and rule.action == "quarantine"
            if checks[name].status == "error" or (checks[name].blocks and (name in on_table or not is_sieve)):
                continue
            new = judge(name, len(rows) - again, total - again, self.gate.promises[name], rule)
            message = f"{new.message}; {again:,} of them were set aside before" if again else new.message
            checks[name] = Check(name, "failed" if new.blocks else "warning", len(rows), total, message, "quarantine")
        return checks

    def _round(self, compared: Compared, first: Compared, publishing: bool) -> Round:
        versions, product = compared.versions, self.gate.product
        changed = np.sort(versions.positions[versions.is_news & ~versions.is_delete])
        found = self._check_rows(changed, publishing)
        sifted = changed[positions_of(found.set_aside)]
        taken = versions.is_news & ~np.isin(versions.positions, sifted)
        merge = replace(Merge.of(self.comparison, self.reading, versions, taken), rows=found.kept)
        if self.reading != "changes":
            merge = merge.deleting_all_but(first.versions.stored_row[first.versions.stored_row >= 0])
        for _, clash in clashes(product, merge):
            found = with_clash(found, product.unique, clash)
        failures = {name: row_set(changed[positions_of(rows)]) for name, rows in found.failures.items()}
        own = replace(self.gate, checks=dict(found.checks), errors=dict(found.errors))
        for name, failing in check_windows(own, merge).items():
            failures[name] = row_set(np.setdiff1d(changed, sifted, assume_unique=True)[failing])
        order_check = merge.stored.changes.order_check
        failures[order_check] = self.beyond & row_set(versions.positions[taken]) if self.beyond else RowSet()
        own.checks[order_check] = judge(
            order_check, len(failures[order_check]), self._delivered, own.promises[order_check]
        )
        return Round(compared, merge, replace(found, checks=own.checks, errors=own.errors), failures, row_set(sifted))

    def _to_set_aside(self, last: Round, only_sifted: bool) -> dict[str, RowSet]:
        """Return the rows that fail a rule which quarantines. One that has waited blocks nothing, and waits on."""
        found, waiting = {}, RowSet(range(self._delivered, self.comparison.rows.rows))
        for name, rows in last.failures.items():
            check = last.found.checks[name]
            if check.action != "quarantine":
                rows = rows & waiting if check.status == "failed" else RowSet()
            if rows := (rows & last.sifted if only_sifted else rows):
                found[name] = rows
        return found

    def _unfit(self, older: Positions) -> RowSet:
        """Return those of some older versions that could not be published either. They stay overtaken."""
        older = older[~self.comparison.is_delete[older]]
        found = self._check_rows(older, publishing=False)
        names = [name for name in found.rejecting if name not in self.gate.product.unique]
        return row_set(older[positions_of(rows_of(found.failures, names))])

    def _check_rows(self, positions: Positions, publishing: bool) -> Findings:
        """Run the contract's constraints and the rules on rows, on those at sorted positions."""
        gate = self.gate
        rows = self.comparison.rows.without(all_but(positions, self.comparison.rows.rows))
        own = replace(gate, checks=dict(gate.checks), failures={}, errors={})
        for name, failing in gate.failures.items():
            own.failures[name] = row_set(np.flatnonzero(np.isin(positions, positions_of(failing))))
            own.checks[name] = judge(name, len(own.failures[name]), rows.rows, gate.checks[name].message)
        rules, others = {}, rules_on_table(gate.product) | control_totals(gate.product)
        for name, rule in gate.product.rules.items():
            if not rows.rows and isinstance(rule, Rule) and not rule.sql:
                # A function need not cope with a table that has no rows.
                own.checks[name] = judge(name, 0, 0, gate.promises[name], rule)
            elif name not in others:
                rules[name] = rule
        return own.check_values(rows, rules, publishing)

    @property
    def _delivered(self) -> int:
        return self.comparison.rows.rows - self.comparison.waiting
