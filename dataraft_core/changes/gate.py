"""The gate for changes: keys and orders of all rows, the other checks on those that change, then the whole table."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dataraft_core.changes.basis import Basis
from dataraft_core.changes.compare import Comparison
from dataraft_core.changes.findings import ChangeFindings
from dataraft_core.changes.markers import absent_keys, marked
from dataraft_core.changes.merge import Merge
from dataraft_core.changes.orders import Line, is_no_order
from dataraft_core.changes.progress import advanced
from dataraft_core.changes.sifting import Round, Sifting
from dataraft_core.changes.table_checks import check_table, control_totals
from dataraft_core.changes.waiting import still_waiting
from dataraft_core.definition.changes import GUARDED_ROWS, MAX_DELETED, Changes
from dataraft_core.definition.check import Check
from dataraft_core.definition.contract import Contract
from dataraft_core.delivery.arrange import all_but, stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Mask, Positions, as_mask
from dataraft_core.errors import choices
from dataraft_core.gate.findings import Findings
from dataraft_core.gate.gate import Gate
from dataraft_core.gate.promises import NO_ORDER, judge
from dataraft_core.gate.rows import RowSet, positions_of, row_set, rows_of
from dataraft_core.gate.schema_check import ambiguity, schema_check


def inspect_changes(gate: Gate, basis: Basis, publishing: bool) -> Findings:
    """Run all checks of a product with changes. Unless the key or the order is missing, the findings have a merge."""
    contract, changes = gate.product.contract, gate.product.changes
    assert contract and changes
    absent = [name for name in (*contract.key, *changes.order) if name not in gate.read.schema.names]
    if ambiguity(gate.read) or absent:
        findings = gate.run(publishing=False)
        if not findings.blocked:
            failed = Check(
                changes.order_check, "failed", 1, 1, f"{choices(absent)} {NO_ORDER}; there is no such column"
            )
            return replace(findings, checks={**findings.checks, failed.name: failed})
        return findings
    return _ChangeGate(gate, basis, contract, changes).run(publishing)


@dataclass(frozen=True)
class _ChangeGate:
    gate: Gate
    basis: Basis
    contract: Contract
    changes: Changes

    def run(self, publishing: bool) -> Findings:
        gate, basis = self.gate, self.basis
        typed = gate.check_types()
        none = np.zeros(typed.rows, bool)
        marks = none if basis.reading == "restore" else marked(self.changes, self.contract, gate.read, typed)
        is_delete = none if isinstance(marks, Exception) else marks
        typed = self._check_schema(typed, has_rows=not is_delete.all())
        unplaced = self._unplaced(typed)
        left_out = rows_of(unplaced, unplaced)
        comparison, known = self._comparison(typed, is_delete, left_out)
        orders = comparison.rows.collect([self.changes.cursor_column]).column(0)
        beyond = row_set(np.flatnonzero(comparison.line.is_beyond(orders)))

        sifting = Sifting(gate, comparison, basis.reading, left_out, beyond)
        first, last = sifting.run(publishing)
        gate.checks = sifting.checks(last, known, basis.stored.cursor.rows_set_aside)
        gate.errors |= last.found.errors
        failures = {
            name: rows_of(last.failures, [name]) | rows_of(sifting.aside, [name])
            for name in (*last.failures, *sifting.aside)
        }
        delivered = RowSet(range(typed.rows))
        gate.failures = {name: rows & delivered for name, rows in failures.items()}
        is_normal = basis.has_new_normal and not pa.types.is_temporal(orders.type)
        counted = delivered - left_out - sifting.set_aside - (RowSet() if is_normal else beyond)
        merge = self._merge(
            last, sifting, orders if len(counted) == len(orders) else orders.take(positions_of(counted))
        )

        self._check_full_read(last, typed)
        for name, rows in {**unplaced, "unique_key": row_set(np.union1d(first.ties, last.compared.ties))}.items():
            if rows or name == "unique_key":
                gate.failures[name] = rows | gate.failures.get(name, RowSet())
                gate.checks[name] = judge(name, len(gate.failures[name]), typed.rows, self._message(name))
        self._check_nonempty(typed, is_delete)
        for name, rule in control_totals(gate.product).items():
            if gate.can_run(name, rule, typed):
                gate.check_whole(name, rule, typed)
        check_table(gate, merge)
        self._check_marks(marks, merge)

        waited = comparison.rows.without(np.arange(typed.rows))
        earlier = {name: row_set(positions_of(rows - delivered) - typed.rows) for name, rows in sifting.aside.items()}
        return ChangeFindings(
            gate.checks,
            gate.read,
            typed,
            gate.failures,
            gate.errors,
            sifting.set_aside & delivered,
            compared=gate.compared,
            sample=last.found.sample,
            merge=merge,
            earlier=Findings(gate.checks, waited, waited, earlier, set_aside=rows_of(earlier, earlier)),
        )

    def _comparison(self, typed: Delivery, is_delete: Mask, left_out: RowSet) -> tuple[Comparison, RowSet]:
        """Return the comparison of the delivered rows and then the waiting ones, and those whose keys have waited."""
        basis, gate = self.basis, self.gate
        stored = basis.stored.for_columns(typed.schema, basis.reading != "changes")
        placed, column = typed.without(positions_of(left_out)), self.changes.cursor_column
        cursor = basis.stored.cursor.value
        line = Line.of((placed if cursor is None else stacked(typed.schema)).collect([column]).column(0), cursor)
        rows, known, successors = typed, RowSet(), NO_POSITIONS
        if stored.waiting.num_rows:
            waiting, again, replacing = still_waiting(stored, placed.collect(stored.key_and_order), basis.wins, line)
            positions = all_but(positions_of(left_out), typed.rows)
            known, successors = row_set(positions[again]), positions[replacing]
            if basis.reading == "changes" and not gate.checks["schema"].blocks:
                own = [field for field in waiting.schema if waiting[field.name].null_count < waiting.num_rows]
                schema = pa.schema([*typed.schema, *(field for field in own if field.name not in typed.schema.names)])
                rows = stacked(schema, typed, Delivery.of(waiting))
                known |= RowSet(range(typed.rows, rows.rows))
        mistyped, waited = np.zeros(rows.rows, bool), rows.rows - typed.rows
        mistyped[positions_of(rows_of(gate.failures, (f"type:{name}" for name in typed.schema.names)))] = True
        is_delete = np.concatenate([is_delete, np.zeros(waited, bool)])
        scratch = gate.context.scratch
        return Comparison(rows, is_delete, mistyped, stored, basis.wins, scratch, line, waited, successors), known

    def _merge(self, last: Round, sifting: Sifting, orders: pa.ChunkedArray) -> Merge:
        """Return the last round's merge, with the cursor and the waiting rows."""
        rows = sifting.comparison.rows
        waiting = [rows.without(all_but(positions_of(sifting.set_aside), rows.rows))] if sifting.aside else []
        if self.basis.restored and self.basis.restored.set_aside:
            waiting.append(self.basis.restored.set_aside)
        cursor, has_fallen = advanced(self.basis, orders)
        return replace(last.merge.with_waiting(*waiting), cursor=cursor, lowers_cursor=has_fallen)

    def _check_full_read(self, last: Round, typed: Delivery) -> None:
        """Fail the order's check if a file takes rows back, since it may be an old export."""
        versions, name = last.compared.versions, self.changes.order_check
        if self.basis.reading != "full" or self.basis.is_pull:
            return
        if older := row_set(versions.positions[versions.is_news & versions.is_older]) - last.sifted:
            self.gate.failures[name] |= older
            message = (
                f"{self.changes.cursor_column} must not be earlier than that of the table's own row; a full read would "
                "take these rows back. If it is not an old export, waive this check"
            )
            self.gate.checks[name] = judge(name, len(self.gate.failures[name]), typed.rows, message)

    def _check_nonempty(self, typed: Delivery, is_delete: Mask) -> None:
        is_whole = self.basis.reading in ("full", "mirror") or not self.basis.stored.release
        is_empty, message = not typed.rows, self.gate.promises["nonempty"]
        if typed.rows >= GUARDED_ROWS and is_delete.all():
            is_empty, message = True, f"{message}, but deleted= marks each one as a delete"
        failed = is_whole and is_empty and not self.contract.allow_empty
        self.gate.checks["nonempty"] = judge(
            "nonempty", int(failed), 1, message if failed else self.gate.promises["nonempty"]
        )

    def _check_marks(self, marks: Mask | Exception, merge: Merge) -> None:
        """Say so if the condition `deleted` could not be evaluated, or may never be true."""
        gate = self.gate
        if isinstance(marks, Exception):
            gate.record_error(MAX_DELETED, marks)
            gate.checks[MAX_DELETED] = Check(
                MAX_DELETED, "error", message=f"deleted= {gate.checks[MAX_DELETED].message}"
            )
            return
        absent, check = absent_keys(self.changes, gate.read), gate.checks[MAX_DELETED]
        if absent and merge.rows.rows and not merge.stored.deletes.rows and not check.blocks:
            message = f"deleted= needs the key {choices(absent)}, which no record has, and it has never marked a delete"
            gate.checks[MAX_DELETED] = replace(check, status="warning", message=message)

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
        key, order, failures = self.contract.key, self.changes.order, self.gate.failures
        names = list(dict.fromkeys([*key, *order]))
        found = {f"type:{name}": failures.get(f"type:{name}", RowSet()) for name in names}

        def lacking(start: int, table: pa.Table) -> list[Positions]:
            masks = [as_mask(table[name].is_null()) for name in key] + [is_no_order(table[name]) for name in order]
            return [np.flatnonzero(mask) + start for mask in masks]

        batches = list(typed.map(lacking, names))
        checks = [(f"not_null:{name}", name) for name in key] + [(self.changes.order_check, name) for name in order]
        for number, (check, name) in enumerate(checks):
            rows = row_set(np.concatenate([NO_POSITIONS, *(batch[number] for batch in batches)]))
            found[check] = (rows - found[f"type:{name}"]) | found.get(check, RowSet())
        return found

    def _message(self, name: str) -> str:
        if name.startswith("type:"):
            return self.gate.checks[name].message
        if name == self.changes.order_check:
            return f"{choices(self.changes.order)} {NO_ORDER}"
        return self.gate.promises[name]
