"""The gate for changes: keys and orders of all rows, the other checks on those that change, then the whole table."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.changes.compare import Comparison, Reading, Versions
from dataraft_core.changes.merge import Merge
from dataraft_core.changes.progress import advanced, were_set_aside
from dataraft_core.changes.stored import Stored
from dataraft_core.changes.table_checks import check_table, clashes, control_totals, rules_on_table
from dataraft_core.definition import sla, sql
from dataraft_core.definition.changes import MAX_DELETED, Changes
from dataraft_core.definition.check import Check
from dataraft_core.definition.contract import Contract
from dataraft_core.definition.cursor import Cursor
from dataraft_core.definition.rule import Rule
from dataraft_core.delivery.arrange import all_but, stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Mask, Positions, as_mask
from dataraft_core.gate.clashes import with_clash
from dataraft_core.gate.expressions import row_failures
from dataraft_core.gate.findings import Findings
from dataraft_core.gate.gate import Gate
from dataraft_core.gate.promises import judge
from dataraft_core.gate.rows import RowSet, positions_of, row_set, rows_of
from dataraft_core.gate.schema_check import ambiguity, schema_check

FURTHEST_AHEAD = timedelta(days=1)
"""Enough for any time zone. One order beyond it would hide all changes until then."""


@dataclass(frozen=True)
class Basis:
    """What a delivery of changes is compared with, and how."""

    stored: Stored
    reading: Reading
    read_at: datetime | None
    """When the product's own source was asked. None if the rows came from elsewhere."""
    restored: Cursor | None = None
    """The cursor that a rollback goes back to."""


@dataclass(frozen=True, eq=False)
class ChangeFindings(Findings):
    merge: Merge | None = field(default=None, kw_only=True)

    @property
    def kept(self) -> Delivery:
        assert self.merge
        return self.merge.rows


def inspect_changes(gate: Gate, basis: Basis, publishing: bool) -> Findings:
    """Run all checks of a product with changes. Unless the key or the order is missing, the findings have a merge."""
    contract, changes = gate.product.contract, gate.product.changes
    assert contract and changes
    if ambiguity(gate.read) or not {*contract.key, changes.order_by} <= set(gate.read.schema.names):
        findings = gate.run(publishing=False)
        if not findings.blocked:
            failed = Check(changes.order_check, "failed", 1, 1, f"there is no column {changes.order_by}")
            return replace(findings, checks={**findings.checks, failed.name: failed})
        return findings
    return _ChangeGate(gate, basis, contract, changes).run(publishing)


@dataclass(frozen=True)
class _ChangeGate:
    gate: Gate
    """That of all rows. The changed ones get a gate of their own, whose positions count only them."""
    basis: Basis
    contract: Contract
    changes: Changes

    def run(self, publishing: bool) -> Findings:
        gate = self.gate
        typed = gate.check_types()
        is_delete, deletes_error = self._deletes(typed)
        typed = self._check_schema(typed, has_rows=not is_delete.all())
        unplaced = self._unplaced(typed)
        mistyped = np.zeros(typed.rows, bool)
        mistyped[positions_of(rows_of(gate.failures, (f"type:{name}" for name in typed.schema.names)))] = True
        stored = self.basis.stored.for_columns(typed.schema, self.basis.reading != "changes")
        comparison = Comparison(typed, is_delete, mistyped, stored, self.basis.reading, gate.context.scratch)
        versions = comparison.versions(positions_of(rows_of(unplaced, unplaced)))

        changed = np.sort(versions.positions[versions.is_news & ~versions.is_delete])
        found = self._check_changed(typed, changed, publishing)
        merge = self._merge(comparison, versions, changed, found)
        for _, clash in clashes(gate.product, merge):
            found = with_clash(found, gate.product.unique, clash)
        self._take_over(found, changed)
        for name, rows in {**unplaced, "unique_key": row_set(versions.ties)}.items():
            if rows or name in ("unique_key", self.changes.order_check):
                gate.failures[name] = rows | gate.failures.get(name, RowSet())
                gate.checks[name] = judge(name, len(gate.failures[name]), typed.rows, self._message(name))
        is_whole = self.basis.reading == "full" or not stored.release
        is_empty = is_whole and not typed.rows and not self.contract.allow_empty
        gate.checks["nonempty"] = judge("nonempty", int(is_empty), 1, gate.promises["nonempty"])
        for name, rule in control_totals(gate.product).items():
            if gate.can_run(name, rule, typed):
                gate.check_whole(name, rule, typed)
        check_table(gate, merge)
        if deletes_error:
            gate.record_error(MAX_DELETED, deletes_error)
            gate.checks[MAX_DELETED] = Check(
                MAX_DELETED, "error", message=f"deleted= {gate.checks[MAX_DELETED].message}"
            )
        order = gate.checks[self.changes.order_check]
        if self.basis.reading == "full" and versions.outdated and not order.blocks:
            message = "must not be older than the table's own row, which stays. Only a rollback takes an order back"
            gate.checks[order.name] = Check(order.name, "warning", versions.outdated, typed.rows, message)
        set_aside = row_set(changed[positions_of(found.set_aside)])
        return ChangeFindings(
            gate.checks,
            gate.read,
            typed,
            gate.failures,
            gate.errors,
            set_aside,
            found.aside,
            compared=gate.compared,
            sample=found.sample,
            merge=merge,
        )

    def _deletes(self, typed: Delivery) -> tuple[Mask, Exception | None]:
        """Return which rows are deletes, or what the condition raised. Where it is null, a row is no delete."""
        none = np.zeros(typed.rows, bool)
        if not self.changes.deleted or self.basis.reading == "restore":
            return none, None
        condition, rule = sql.condition(self.changes.deleted), {"deleted": Rule(self.changes.deleted)}
        absent = set(condition.names or ()) - {name.casefold() for name in typed.schema.names}
        if absent and self.gate.read.origin.sparse:
            typed = stacked(pa.schema([*typed.schema, *((name, pa.null()) for name in sorted(absent))]), typed)
        markers = self.changes.marker_columns(typed.schema.names, self.contract)

        def others(_: int, table: pa.Table) -> Mask | Exception:
            for name in markers:
                # An empty column has whatever type its reader guessed.
                if table[name].null_count == table.num_rows:
                    table = table.set_column(table.column_names.index(name), name, pa.nulls(table.num_rows))
            return row_failures(rule, table, {})["deleted"]

        outcomes = list(typed.map(others, condition.columns(typed.schema.names) or typed.schema.names[:1]))
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                return none, outcome
        return ~np.concatenate([none[:0], *outcomes]), None

    def _check_schema(self, typed: Delivery, has_rows: bool) -> Delivery:
        """Check the columns, and return the rows with the published ones. A delete needs only a key and an order."""
        read = self.gate.read
        markers = self.changes.marker_columns(read.schema.names, self.contract)
        names = [name for name in read.schema.names if name not in markers]
        columns = {field.name: field.type for field in typed.schema if field.name not in markers}
        if not has_rows:
            names = list(dict.fromkeys([*names, *self.contract.columns]))
            columns = {field.name: field.type for field in self.contract.schema} | columns
        seen = replace(read, schema=pa.schema(dict.fromkeys(names, pa.null())))
        self.gate.checks["schema"] = schema_check(seen, self.contract)
        if list(columns) == typed.schema.names:
            return typed
        return replace(stacked(pa.schema(columns), typed), origin=typed.origin)

    def _unplaced(self, typed: Delivery) -> dict[str, RowSet]:
        """Return, by the check that they fail, the rows whose key or order cannot be used."""
        order_by, failures = self.changes.order_by, self.gate.failures
        names = list(dict.fromkeys([*self.contract.key, order_by]))
        found = {f"type:{name}": failures.get(f"type:{name}", RowSet()) for name in names}

        def lacking(start: int, table: pa.Table) -> list[Positions]:
            masks = [as_mask(table[name].is_null()) for name in self.contract.key]
            return [np.flatnonzero(mask) + start for mask in (*masks, _is_no_order(table[order_by]))]

        batches = list(typed.map(lacking, names))
        checks = [(f"not_null:{name}", name) for name in self.contract.key] + [(self.changes.order_check, order_by)]
        for number, (check, name) in enumerate(checks):
            rows = row_set(np.concatenate([NO_POSITIONS, *(batch[number] for batch in batches)]))
            found[check] = rows - found[f"type:{name}"]
        return found

    def _check_changed(self, typed: Delivery, changed: Positions, publishing: bool) -> Findings:
        """Run the contract's constraints and the rules on rows, on those that are inserted or updated."""
        gate = self.gate
        rows = typed.without(all_but(changed, typed.rows))
        own = replace(gate, checks=dict(gate.checks), failures={}, errors={})
        for name, failing in gate.failures.items():
            own.failures[name] = row_set(np.flatnonzero(np.isin(changed, positions_of(failing))))
            own.checks[name] = judge(name, len(own.failures[name]), rows.rows, gate.checks[name].message)
        rules, on_table = {}, rules_on_table(gate.product) | control_totals(gate.product)
        for name, rule in gate.product.rules.items():
            if not rows.rows and isinstance(rule, Rule) and not rule.sql:
                # A function need not cope with a table that has no rows.
                own.checks[name] = judge(name, 0, 0, gate.promises[name], rule)
            elif name not in on_table:
                rules[name] = rule
        found = own.check_values(rows, rules, publishing)
        return replace(found, checks={**found.checks, **self._quarantine_checks(found)})

    def _quarantine_checks(self, found: Findings) -> dict[str, Check]:
        """Judge again the rules that set too many rows aside. A row that is only read again counted the first time."""
        checks = {}
        for name, rule in self.gate.product.rules.items():
            check = found.checks[name]
            if rule.action == "quarantine" and check.status == "failed":
                orders = found.typed.take(positions_of(found.failures[name]), [self.changes.order_by]).column(0)
                again = were_set_aside(self.basis.stored.cursor, orders)
                if again and not judge(name, check.failed - again, check.total - again, "", rule).blocks:
                    message = f"{check.message}; {again:,} of them were set aside before"
                    checks[name] = replace(check, status="warning", message=message)
        return checks

    def _merge(self, comparison: Comparison, versions: Versions, changed: Positions, found: Findings) -> Merge:
        is_set_aside = np.isin(versions.positions, changed[positions_of(found.set_aside)])
        merge = Merge.of(comparison, versions, versions.is_news & ~is_set_aside)
        if self.basis.reading != "changes":
            merge = merge.deleting_all_but(versions.stored_row[versions.stored_row >= 0])
        orders = versions.keys[self.changes.order_by]
        taken, set_aside = orders.filter(~is_set_aside), orders.filter(is_set_aside)
        cursor = advanced(self.basis.restored or merge.cursor, taken, set_aside, self.changes, self.basis.read_at)
        return replace(merge, rows=found.kept, cursor=cursor)

    def _take_over(self, found: Findings, changed: Positions) -> None:
        """Make what was found in the changed rows the findings of all rows."""
        self.gate.checks = dict(found.checks)
        self.gate.failures = {name: row_set(changed[positions_of(rows)]) for name, rows in found.failures.items()}
        self.gate.errors |= found.errors

    def _message(self, name: str) -> str:
        if name.startswith("type:"):
            return self.gate.checks[name].message
        return self.gate.promises[name]


def _is_no_order(values: pa.ChunkedArray) -> Mask:
    """Find the values that are null, infinite, or too far in the future."""
    if pa.types.is_floating(values.type):
        return ~as_mask(pc.is_finite(values))
    if not pa.types.is_temporal(values.type):
        return as_mask(values.is_null())
    latest = pa.scalar(sla.now() + FURTHEST_AHEAD).cast(values.type, safe=False)
    return as_mask(pc.greater(values, latest), nulls=True)
