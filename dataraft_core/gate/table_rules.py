"""Rules that see the whole delivery: aggregates, windows, subqueries, functions and third-party validators."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from dataraft_core.definition.pandera import is_pandera
from dataraft_core.definition.protocols import Context, QualityCheck, Verdict
from dataraft_core.definition.rule import FOOTER, Rule
from dataraft_core.definition.sql import Parameters, Sql, compared_sides
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.frames import as_argument
from dataraft_core.delivery.functions import call
from dataraft_core.delivery.pieces import NO_POSITIONS, Positions
from dataraft_core.delivery.sql import fetch
from dataraft_core.errors import DataRaftError, choices
from dataraft_core.gate import pandera_schema
from dataraft_core.gate.batch_checks import without_nan
from dataraft_core.gate.expressions import enclosed, failing
from dataraft_core.gate.rows import POSITION, numbered


@dataclass(frozen=True)
class Outcome:
    """The failing rows or, for a verdict on the table, whether it passed."""

    rows: Positions | None = None
    passed: bool = True
    note: str = ""
    compared: Mapping[str, Any] | None = None
    warning: str = ""
    """What failed among the checks that only warn."""


@dataclass(frozen=True, eq=False)
class _AsChecked(Delivery):
    """The rows as checks see them: NaN is null, and a last column may number them."""

    def tables(self, columns: Any = None) -> Iterator[pa.Table]:
        names = self._schema_of(columns).names
        stored = [name for name in names if name != POSITION]
        if POSITION in names:
            return self.map(lambda start, table: numbered(without_nan(table), start), stored)
        return self.map(lambda _, table: without_nan(table), stored)


def evaluate(rule: Rule, delivery: Delivery, tables: Mapping[str, Delivery], context: Context) -> Outcome:
    """Judge a rule. `tables` has those that it reads besides the delivery, which for a bundle has no columns."""
    seen = _AsChecked(delivery.schema, delivery.pieces)
    names = [*rule.inputs, *([FOOTER] if rule.reads_footer else [])]
    others = {name: _AsChecked(tables[name].schema, tables[name].pieces) for name in names}
    if rule.sql:
        return _by_sql(rule, rule.sql, seen, others, context)
    if is_pandera(rule.check):
        return _by_pandera(rule.check, seen)
    if isinstance(rule.check, QualityCheck):
        return _from_verdicts(rule.check.evaluate(seen, context), seen.rows)
    named = {name: as_argument(rows, rule.check, name) for name, rows in others.items()}
    if not seen.schema:
        verdict = call(rule.check, context, **named)
        if not isinstance(verdict, bool | np.bool_ | pa.BooleanScalar):
            raise DataRaftError("it must return one boolean.")
        return _from_flags(verdict, rule, 0)
    return _from_flags(call(rule.check, context, as_argument(seen, rule.check), **named), rule, seen.rows)


def _by_pandera(schema: Any, seen: Delivery) -> Outcome:
    outcome = _from_verdicts(pandera_schema.verdicts_of(schema, seen), seen.rows)
    if outcome.note or not pandera_schema.has_warnings(schema):
        return outcome
    warned = _from_verdicts(pandera_schema.verdicts_of(schema, seen, with_warnings=True), seen.rows)
    return replace(outcome, warning=warned.note)


def _by_sql(rule: Rule, sql: Sql, seen: Delivery, others: Mapping[str, Delivery], context: Context) -> Outcome:
    def used(rows: Delivery) -> Delivery:
        return rows.select(sql.columns(rows.schema.names) or rows.schema.names[:1])

    tables = {name: used(rows) for name, rows in {**others, "input": seen}.items() if rows.schema}
    values = context.parameters(sql.parameters)
    if not seen.schema:
        return _by_query(rule, sql, "", tables, values)
    if sql.scope == "table":
        return _by_query(rule, sql, "FROM input", tables, values)
    if sql.tables:
        # A subquery that uses nothing of the row beside it is a verdict on the table too.
        with contextlib.suppress(duckdb.BinderException):
            return _by_query(rule, sql, "", tables, values)
    rows = tables["input"]
    with_positions = _AsChecked(rows.schema.append(pa.field(POSITION, pa.int64())), rows.pieces)
    judged = f'SELECT "{POSITION}", {enclosed(sql)} AS verdict FROM " numbered" AS input'
    query = f"SELECT * FROM ({judged}) WHERE verdict::BOOLEAN IS NOT TRUE"
    doubtful = fetch(query, {**tables, " numbered": with_positions}, values)
    return Outcome(np.sort(doubtful[POSITION].to_numpy()[failing(doubtful["verdict"], rule)]))


def _by_query(rule: Rule, sql: Sql, source: str, tables: Mapping[str, Delivery], values: Parameters) -> Outcome:
    """Return one verdict on the table and, if that fails, what was compared."""
    outcome = _on_table(fetch(f"SELECT {enclosed(sql)} {source}", tables, values).column(0), rule)
    if outcome.passed or not (sides := compared_sides(sql.text)):
        return outcome
    selected = ", ".join(f"({side}) AS c{number}" for number, side in enumerate(sides))
    needed = values.only([name for name in values if f"${name}" in selected])
    # The values only explain the verdict, so a failure to get them changes nothing.
    with contextlib.suppress(duckdb.Error, ValueError, OverflowError):
        [found] = fetch(f"SELECT {selected} {source} LIMIT 1", tables, needed).to_pylist()
        return replace(outcome, compared=dict(zip(sides, found.values(), strict=True)))
    return outcome


def _on_table(verdict: pa.ChunkedArray | pa.Array, rule: Rule) -> Outcome:
    return Outcome(passed=not failing(verdict, rule).any())


def _from_flags(flags: Any, rule: Rule, rows: int) -> Outcome:
    if hasattr(type(flags), "collect_schema"):
        # A polars frame of one column. One row of it is a verdict on the table.
        table = flags.lazy().collect().to_arrow()
        flags = table.column(0) if table.num_columns == 1 else None
        if flags is not None and len(flags) == 1 and rows != 1:
            return _on_table(flags, rule)
    if isinstance(flags, pa.BooleanScalar):
        return _on_table(pa.array([flags]), rule)
    if isinstance(flags, bool | np.bool_):
        return Outcome(passed=bool(flags))
    if not hasattr(flags, "__len__") or isinstance(flags, str) or getattr(flags, "ndim", 1) != 1 or len(flags) != rows:
        raise DataRaftError(f"it must return one boolean, or one for each of the {rows:,} rows.")
    if hasattr(flags, "sort_index"):
        # A pandas result that was sorted or grouped says by its index which row each verdict is about.
        flags = flags.sort_index()
        if not np.array_equal(flags.index, np.arange(rows)):
            raise DataRaftError("it returned a Series whose index is not that of the rows.")
    if not rows:
        return Outcome(NO_POSITIONS)
    if hasattr(flags, "to_arrow"):
        flags = flags.to_arrow()
    if not isinstance(flags, pa.Array | pa.ChunkedArray):
        flags = pa.array(flags, from_pandas=True)
    return Outcome(np.flatnonzero(failing(flags, rule)))


def _from_verdicts(verdicts: Iterable[Verdict], rows: int) -> Outcome:
    found = list(verdicts)
    if not found or not all(isinstance(verdict, Verdict) for verdict in found):
        raise DataRaftError("evaluate() must return at least one Verdict, and nothing else.")
    named = [_rows_named_by(verdict) for verdict in found]
    failed = [verdict.name for verdict in found if not verdict.passed]
    if not failed:
        return Outcome(NO_POSITIONS)
    note = f"failed: {choices(failed)}"
    if any(not verdict.passed and not len(listed) for verdict, listed in zip(found, named, strict=True)):
        return Outcome(passed=False, note=note)
    positions = np.unique(np.concatenate(named))
    if positions[0] < 0 or positions[-1] >= rows:
        raise DataRaftError("a Verdict names a row that the delivery does not have.")
    return Outcome(positions, note=note)


def _rows_named_by(verdict: Verdict) -> Positions:
    named = NO_POSITIONS if verdict.failing_rows is None else np.asarray(verdict.failing_rows)
    is_flag = isinstance(verdict.passed, bool | np.bool_)
    if not is_flag or (len(named) and (verdict.passed or named.dtype.kind not in "iu")):
        raise DataRaftError("a Verdict needs passed=True or False, and only a failed one lists the positions of rows.")
    return named.astype(np.int64)
