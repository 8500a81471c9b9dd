"""The gate: the schema, then types, then quarantine and every other check on the rows that remain."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb
import pyarrow as pa

from dataraft_core.definition.check import Check
from dataraft_core.definition.history import History
from dataraft_core.definition.partitioning import can_partition
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.rule import AnyRule, Reference, Rule
from dataraft_core.definition.types import arrow_type, storable, type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import before_dropping
from dataraft_core.delivery.sample import sample_positions
from dataraft_core.delivery.sql import diagnose
from dataraft_core.errors import DataRaftError, choices, explain
from dataraft_core.gate import table_rules
from dataraft_core.gate.batch_checks import SAMPLE, Inspection, RowTest, Sieve, Tally
from dataraft_core.gate.conform import conform, period_type, target_schema, with_types
from dataraft_core.gate.constraints import all_of, column_tests, partition_test, period_test, value_test
from dataraft_core.gate.engine import DuplicateFinder, Engine
from dataraft_core.gate.findings import Findings
from dataraft_core.gate.promises import judge, promises
from dataraft_core.gate.rows import RowSet, positions_of, row_set, rows_of
from dataraft_core.gate.schema_check import ambiguity, schema_check
from dataraft_core.storage.blob import Blob

Rules = Mapping[str, Rule | Reference]

_WIDE = 500


@dataclass
class Gate:
    """The checks of one delivery, with what they have found so far."""

    product: Product
    read: Delivery
    references: Mapping[str, Delivery]
    """The table that each reference points to."""
    context: Context
    engine: Engine
    released_types: Mapping[str, str] = field(default_factory=dict)
    """An undeclared column takes its type from here, if that changes none of its values."""
    tables: Mapping[str, Delivery] = field(default_factory=dict)
    """The inputs of the rules, and the footer."""
    verdicts: Mapping[str, Check] = field(default_factory=dict)
    """Those that stand for rules which cannot be judged again."""
    publishes_files: bool = True
    """Whether files that lose no row must still be copied, without all else that their sender put in them."""
    compared: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    promises: dict[str, str] = field(default_factory=dict)
    checks: dict[str, Check] = field(default_factory=dict)
    failures: dict[str, RowSet] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)
    set_aside: RowSet = field(default_factory=RowSet)
    sample: pa.Table | None = None

    def __post_init__(self) -> None:
        self.promises = self.promises or promises(self.product)

    def run(self, publishing: bool = False) -> Findings:
        """Run all of the checks. With `publishing`, the rows may be written as they are checked."""
        if ambiguous := ambiguity(self.read):
            self.checks["schema"] = ambiguous
            nothing = Delivery(pa.schema([]), ())
            return self._findings(replace(nothing, origin=self.read.origin), nothing)
        schema = schema_check(self.read, self.product.contract)
        if self.product.contract or schema.blocks:
            self.checks["schema"] = schema
        return self.check_values(self.check_types(), self.product.rules, publishing)

    def check_values(self, typed: Delivery, all_rules: Mapping[str, AnyRule], publishing: bool) -> Findings:
        """Run the contract's constraints and these rules on rows that have their types."""
        # A history is judged afterwards, on the sample.
        rules = {name: rule for name, rule in all_rules.items() if not isinstance(rule, History)}
        rules = {name: rule for name, rule in rules.items() if self.can_run(name, rule, typed)}
        by_row = {name: rule for name, rule in rules.items() if _is_by_row(rule)}
        by_whole = {name: rule for name, rule in rules.items() if isinstance(rule, Rule) and name not in by_row}
        for name, rule in by_whole.items():
            if rule.action == "quarantine":
                self.check_whole(name, rule, typed)
        self.set_aside = rows_of(self.failures, by_whole)
        writing = publishing and not any(check.blocks for check in self.checks.values())
        if typed.files and not self.publishes_files and not any(rule.action == "quarantine" for rule in rules.values()):
            writing = False
        aside, files = self._check_rows(typed, by_row, writing)
        kept = typed.without(positions_of(self.set_aside))
        for name, rule in by_whole.items():
            if rule.action != "quarantine":
                self.check_whole(name, rule, kept)
        if contract := self.product.contract:
            self._judge("nonempty", int(not kept.rows and not contract.allow_empty), 1)
        return replace(self._findings(self.read, typed), aside=aside, files=files, sample=self.sample)

    def _findings(self, read: Delivery, typed: Delivery) -> Findings:
        checks = {name: check for name, check in self.checks.items() if name not in self.promises}
        for name in self.promises:
            skipped = Check(name, "skipped", message="needs a column that is missing or ambiguous")
            checks[name] = self.checks.get(name, skipped)
        return Findings(checks, read, typed, self.failures, self.errors, self.set_aside, compared=self.compared)

    def check_types(self) -> Delivery:
        """Return the rows in their types. A cell that does not fit fails a check, and is null."""
        present = self.read.schema.names
        folded = {name.casefold() for name in present}
        declared = {}
        for name, column in self.product.columns.items():
            if name in present or not (column.required or name.casefold() in folded):
                declared[name] = column.arrow_type
        hinted = {name: arrow_type(kind) for name, kind in self.read.origin.types.items()}
        declared |= {name: arrow for name, arrow in hinted.items() if name in present and name not in declared}

        is_blocked = "schema" in self.checks and self.checks["schema"].blocks
        if is_blocked and len(present) > _WIDE:
            # It is not worth a millisecond each to find the types of the other columns.
            declared |= {field.name: storable(field.type) for field in self.read.schema if field.name not in declared}

        period = self.product.period
        if period and period.column in present and period.column not in declared:
            declared[period.column] = period_type(self.read, period, self.released_types.get(period.column))

        if self.product.each and self.product.each.column in present:
            declared.setdefault(self.product.each.column, pa.string())
        schema = target_schema(self.read, declared)
        if not self.product.contract:
            schema = pa.schema([schema.field(name) for name in present])
        typed, tally = conform(self.read, schema, self.engine, self.context.scratch)
        undeclared = {name: kind for name, kind in self.released_types.items() if name not in declared}
        schema = with_types(self.read, typed, undeclared)
        if schema != typed.schema:
            typed, tally = conform(self.read, schema, self.engine, self.context.scratch)
        self.failures |= tally.failures
        for column in schema:
            name = f"type:{column.name}"
            if name in self.promises or name in tally.failures:
                reasons = "".join(f"; {reason}" for reason in sorted(set(tally.notes.get(name, ())))[:3])
                message = f"{column.name} must be {type_name(column.type)}{reasons}"
                self.checks[name] = judge(name, len(tally.failures.get(name, ())), typed.rows, message)
        return typed

    def can_run(self, name: str, rule: Rule | Reference, typed: Delivery) -> bool:
        """Return whether a rule has the date and the columns that it needs."""
        if name in self.verdicts:
            self.checks[name] = self.verdicts[name]
            return False
        if isinstance(rule, Rule) and rule.dated and not self.context.business_date:
            self.checks[name] = Check(name, "skipped", message="needs a business date", action=rule.action)
            return False
        absent = [column for column in self.product.columns if column not in typed.schema.names]
        return not _columns_of(rule, absent)

    def _check_rows(self, typed: Delivery, rules: Rules, writing: bool) -> tuple[pa.Table | None, tuple[Blob, ...]]:
        """Run all row-by-row checks in one pass. It decodes every column, so a damaged file never passes.

        Returns the rows that were set aside and the files of the others, as far as the pass could make them.
        """
        scratch = self.context.scratch
        tests = self._contract_tests(typed) | self._reference_tests(typed, rules)
        by_sql = {name: rule for name, rule in rules.items() if isinstance(rule, Rule)}
        sieves = {name: self._mistyped(name, typed) for name, rule in rules.items() if rule.action == "quarantine"}
        keys = {name: key for name, key in self.product.unique.items() if set(key) <= set(typed.schema.names)}
        finders = {name: self.engine.duplicates(key, typed.rows, scratch) for name, key in keys.items()}
        observers = {name: finder.observe for name, finder in finders.items()}
        sieve = Sieve(sieves, positions_of(self.set_aside), scratch)
        untrusted = bool(self.read.origin.blobs) and not self.read.origin.notation
        names = {name for rule in by_sql.values() if rule.sql for name in rule.sql.parameters}
        sampled = sample_positions(typed.rows) if self.product.history_rules else None
        inspection = Inspection(tests, by_sql, self.context.parameters(names), sieve, observers, untrusted, sampled)
        try:
            tally, files = self.engine.inspect(typed, inspection, scratch, writing)
        except (OSError, pa.ArrowException):
            if not writing:
                raise
            # A failure to write must neither hide the verdicts nor be blamed on the source.
            return self._check_rows(typed, rules, writing=False)
        if broken := [name for name in sieves if name in tally.errors]:
            # Such a rule sets no row aside, not even in the batches where it did not raise.
            for name in broken:
                self.record_error(name, tally.errors[name])
            return self._check_rows(typed, {name: rules[name] for name in rules if name not in broken}, writing=False)
        if SAMPLE in tally.notes:
            self.sample = pa.concat_tables(part.cast(typed.schema) for part in tally.notes[SAMPLE])
        self._settle_all([*tests, *by_sql], finders, tally, typed)
        if not tally.set_aside or any(batch is None for batch in tally.set_aside):
            return None, files
        return pa.concat_tables(tally.set_aside), files

    def _settle_all(self, names: list[str], finders: dict[str, DuplicateFinder], tally: Tally, typed: Delivery) -> None:
        """Judge the quarantine checks on all rows, and then the others on those that remain."""
        sieves = [name for name, rule in self.product.rules.items() if name in names and rule.action == "quarantine"]
        for name in sieves:
            self._settle(name, tally.failures.get(name), typed)
        self.set_aside |= rows_of(self.failures, sieves)
        dropped = positions_of(self.set_aside)
        kept = typed.without(dropped)
        for name, finder in finders.items():
            self._settle(name, row_set(before_dropping(finder.finish(tally.notes.pop(name), kept), dropped)), kept)
        for name in names:
            if name in tally.errors:
                self.record_error(name, tally.errors[name])
            elif name not in sieves:
                self._settle(name, tally.failures.get(name, RowSet()) - self.set_aside, kept)

    def _contract_tests(self, rows: Delivery) -> dict[str, RowTest]:
        tests: dict[str, RowTest] = {}
        for name, declared in self.product.columns.items():
            if name in rows.schema.names:
                tests.update(column_tests(name, declared))
        if self.product.partition_by:
            tests |= self._partition_test(rows.schema)
        return tests

    def _partition_test(self, schema: pa.Schema) -> dict[str, RowTest]:
        """Return the test that each row belongs to the run's slice, if that can be judged."""
        period, each, context = self.product.period, self.product.each, self.context
        needs: dict[str, tuple[Callable[[pa.DataType], bool], str]] = {}
        if period:
            needs[period.column] = (period.fits, period.column_types)
        if each:
            needs[each.column] = (pa.types.is_string, "string")
        needs = needs or {str(self.product.partition_column): (can_partition, "string, integer, bool or date")}
        for column, (fits, kinds) in needs.items():
            if column not in schema.names or not fits(schema.field(column).type):
                if "schema" not in self.checks or not self.checks["schema"].blocks:
                    self.record_error("partition", DataRaftError(f"there is no {kinds} column {column}."))
                return {}
        if (period and not context.business_date) or (each and not context.partition):
            lacking = "business date" if period and not context.business_date else "partition"
            self.checks["partition"] = Check("partition", "skipped", message=f"needs a {lacking}")
            return {}
        tests = []
        if period:
            arrow = schema.field(period.column).type
            tests.append(period_test(period.column, arrow, context.bounds(arrow)))
        if each and context.partition:
            tests.append(value_test(each.column, context.partition))
        return {"partition": all_of(tests or [partition_test(str(self.product.partition_column))])}

    def _reference_tests(self, rows: Delivery, rules: Rules) -> dict[str, RowTest]:
        tests = {}
        for name, rule in rules.items():
            if isinstance(rule, Reference):
                try:
                    if absent := [column for column in rule.columns if column not in rows.schema.names]:
                        raise DataRaftError(f"there is no column {choices(absent)}.")
                    if unknown := set(rule.target_columns) - set(self.references[name].schema.names):
                        raise DataRaftError(f"the table that it refers to has no column {choices(unknown)}.")
                    tests[name] = self.engine.reference(rows, rule.columns, self.references[name], rule.target_columns)
                except DataRaftError as error:
                    self.record_error(name, error)
        return tests

    def check_whole(self, name: str, rule: Rule, rows: Delivery) -> None:
        """Judge a rule that sees all of the rows at once."""
        try:
            outcome = table_rules.evaluate(rule, rows, self.tables, self.context)
            if outcome.rows is None and not outcome.passed and rule.action == "quarantine":
                raise DataRaftError("it failed the whole table, so there are no rows to set aside.")
        except Exception as error:
            self.record_error(name, error)
            return
        if outcome.compared:
            self.compared[name] = outcome.compared
        if outcome.note:
            self.promises[name] += f"; {outcome.note}"
        if outcome.rows is None:
            self._judge(name, int(not outcome.passed), 1)
        else:
            self._settle(name, row_set(before_dropping(outcome.rows, positions_of(self.set_aside))), rows)
            if not rule.sql and len(outcome.rows) and not self.checks[name].failed:
                unsure = "it failed only rows with a cell of the wrong type, which cannot be judged"
                self.checks[name] = Check(name, "skipped", message=unsure, action=rule.action)
        if outcome.warning:
            self.checks[name] = Check(name, "warning", 1, 1, f"{self.promises[name]}; {outcome.warning}", "warn")

    def _settle(self, name: str, failing: RowSet | None, rows: Delivery) -> None:
        if failing:
            self.failures[name] = failing - self._mistyped(name, rows)
        self._judge(name, len(self.failures.get(name, ())), rows.rows)

    def _mistyped(self, name: str, rows: Delivery) -> RowSet:
        """The rows that a check cannot judge. A cell of the wrong type is null by now, and has been counted already."""
        if isinstance(rule := self.product.rules.get(name), Rule | Reference):
            columns = _columns_of(rule, rows.schema.names)
        elif name == "partition":
            columns = [str(self.product.partition_column)]
        else:
            columns = [name.partition(":")[2]]
        return rows_of(self.failures, (f"type:{column}" for column in columns))

    def _judge(self, name: str, failed: int, total: int) -> None:
        self.checks[name] = judge(name, failed, total, self.promises[name], self.product.rules.get(name))

    def record_error(self, name: str, error: Exception) -> None:
        self.errors[name] = error
        reason = diagnose(error) or explain(error, path=False)
        rule = self.product.rules.get(name)
        if isinstance(rule, Rule) and rule.inputs and isinstance(error, duckdb.ConversionException):
            reason += " If an input has amounts as text, give its source types=."
        elif isinstance(rule, Rule) and rule.reads_footer and isinstance(error, duckdb.ConversionException):
            reason += " The footer's cells are text as it was written, with its own decimal mark and units."
        self.checks[name] = Check(name, "error", message=f"could not be evaluated: {reason}")


def _is_by_row(rule: Rule | Reference) -> bool:
    return isinstance(rule, Reference) or (rule.sql is not None and rule.sql.scope == "row")


def _columns_of(rule: Rule | Reference, available: list[str]) -> list[str]:
    """Those of the columns that a rule may use. A function may use any."""
    if isinstance(rule, Reference):
        return [name for name in available if name in rule.columns]
    return rule.sql.columns(available) if rule.sql else available
