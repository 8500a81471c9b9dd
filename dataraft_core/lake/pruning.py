"""Which partitions of a release a query can get a row from, going by the conditions in its WHERE clauses."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

import duckdb
import pyarrow as pa
from sqlglot import exp

from dataraft_core.definition import sql
from dataraft_core.definition.period import Period
from dataraft_core.delivery.sql import fetch
from dataraft_core.lake.release import LakeRelease

_BOUNDS = (exp.GT, exp.GTE, exp.LT, exp.LTE)


def partitions_needed(
    query: str, releases: Mapping[str, LakeRelease], among: Mapping[str, list[Any]] | None = None
) -> dict[str, list[Any] | None]:
    """Return the partitions to read of each product, or None for all. `among` has others than a release holds."""
    by_name = {id.casefold(): release for id, release in releases.items()}
    needed: dict[str, list[Any] | None] = {}
    for table in sql.table_nodes(query):
        release = by_name[table.name.casefold()]
        own = _needed_by(table, release, by_name, (among or {}).get(release.product))
        earlier = needed.get(release.product, [])
        needed[release.product] = None if own is None or earlier is None else list(dict.fromkeys([*earlier, *own]))
    return needed


def _needed_by(
    table: exp.Table, release: LakeRelease, known: Mapping[str, LakeRelease], held: list[Any] | None
) -> list[Any] | None:
    period, record = release.period, release.record
    columns = dict.fromkeys(filter(None, [release.partition_column, record.each_column]))
    conditions = {column: list(_conditions(table, column, known)) for column in columns}
    if not any(conditions.values()):
        return None
    held = release.partitions() if held is None else held
    for column, own in conditions.items():
        kind, slices = release.schema.field(column).type, record.division.slices(held)
        if period and column == period.column:
            keys: list[Any] = [part.period for part in slices]
            chosen = _periods_matching(own, column, kind, period, sorted(set(keys)))
        else:
            keys = [part.value for part in slices] if period else held
            chosen = _matching(own, column, kind, list(dict.fromkeys(keys)))
        held = [name for name, key in zip(held, keys, strict=True) if key in chosen]
    return held


def _conditions(table: exp.Table, column: str, known: Mapping[str, LakeRelease]) -> Iterator[exp.Expr]:
    """Yield the conditions that each row of a table must meet, and that name only one of its columns."""
    select, alias = table.parent and table.parent.parent, table.args.get("alias")
    if not (isinstance(select, exp.Select) and isinstance(table.parent, exp.From | exp.Join)):
        return
    joins = select.args.get("joins") or []
    # These joins pair rows by what else the table has, and the others change what its columns mean.
    if any(join.method.upper() in ("ASOF", "POSITIONAL") or join.side.upper() == "FULL" for join in joins):
        return
    if (alias and alias.columns) or any(map(table.args.get, ("pivots", "sample", "joins"))):
        return
    others = [part.this for part in (select.args["from_"], *joins) if part.this is not table]
    is_only_one = all(_lacks(other, column, known) for other in others)
    qualifiers = {table.alias_or_name.casefold(), *([""] if is_only_one else [])}
    where = select.args.get("where")
    waiting = [where.this] if where else []
    while waiting:
        condition = waiting.pop().unnest()
        named = list(condition.find_all(exp.Column))
        if isinstance(condition, exp.And):
            waiting += [condition.left, condition.right]
        elif condition.find(exp.Query, exp.Columns) or sql.is_volatile(condition):
            continue
        elif named and all(
            each.name.casefold() == column.casefold() and each.table.casefold() in qualifiers for each in named
        ):
            yield condition.transform(
                lambda node: exp.column(column, quoted=True) if isinstance(node, exp.Column) else node
            )


def _lacks(source: exp.Expr, column: str, known: Mapping[str, LakeRelease]) -> bool:
    if not (isinstance(source, exp.Table) and sql.is_input(source)) or source.alias_column_names:
        return False
    return column.casefold() not in map(str.casefold, known[source.name.casefold()].schema.names)


def _periods_matching(
    conditions: list[exp.Expr], column: str, kind: pa.DataType, period: Period, starts: list[Any]
) -> set[Any]:
    if period.is_one_value(kind):
        return _matching(conditions, column, kind, starts)
    bounds = {start: period.bounds(start, kind) for start in starts}
    if kind == pa.date32():
        days = {
            first + timedelta(n): start for start, (first, end) in bounds.items() for n in range((end - first).days)
        }
        return {days[day] for day in _matching(conditions, column, kind, list(days))}
    # A bound holds for some time in a period only if it holds for its first or its last moment.
    ends: dict[Any, Any] = {}
    for start, (first, end) in bounds.items():
        assert isinstance(end, datetime)
        ends |= {first: start, end - timedelta(microseconds=1): start}
    chosen = set(starts)
    for bound in (bound for condition in conditions for bound in _as_bounds(condition)):
        chosen &= {ends[moment] for moment in _matching([bound], column, kind, list(ends))}
    return chosen


def _as_bounds(condition: exp.Expr) -> list[exp.Expr]:
    """Return the comparisons of a time, or of its date, with a constant that follow from a condition."""
    subject = condition.this
    if isinstance(subject, exp.Cast) and subject.is_type("date"):
        subject = subject.this
    if not isinstance(subject, exp.Column) or len(list(condition.find_all(exp.Column))) > 1:
        return []
    if isinstance(condition, _BOUNDS):
        return [condition]
    if isinstance(condition, exp.EQ):
        low = high = condition.expression
    elif isinstance(condition, exp.Between) and not condition.args.get("symmetric"):
        low, high = condition.args["low"], condition.args["high"]
    else:
        return []
    return [condition.this >= low, condition.this <= high]


def _matching(conditions: list[exp.Expr], column: str, kind: pa.DataType, values: list[Any]) -> set[Any]:
    """Return the values for which all conditions hold.

    A condition that null meets tells nothing, since an outer join makes nulls of rows that are left out.
    """
    if not conditions:
        return set(values)
    tests = ", ".join(f"({condition.sql('duckdb')}) IS TRUE" for condition in conditions)
    try:
        verdicts = fetch(f"SELECT {tests} FROM input", {"input": pa.table({column: pa.array([*values, None], kind)})})
    except duckdb.Error:
        return set(values)
    telling = [column.to_pylist() for column in verdicts.columns if not column[-1].as_py()]
    return {value for place, value in enumerate(values) if all(verdict[place] for verdict in telling)}
