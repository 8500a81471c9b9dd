"""Finding a query that asks for earlier periods than its product is given. It would quietly sum too few."""

import functools
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import sqlglot
from sqlglot import exp

from dataraft_core.definition.period import Period

_LAST_OF_ALL = datetime(2023, 12, 31, 12, tzinfo=UTC)
"""A day that ends a week, a month, a quarter and a year, so that "since the start of" reaches furthest back."""
_PROBED_DAYS = 4000


def reaches_too_far(query: str, table: str, column: str, period: Period, lookback: int) -> bool:
    """Return whether a condition of a query takes rows of a table from before a run's period and its lookback.

    Args:
        query: The query.
        table: The name of the input.
        column: The column of its periods.
        period: The consumer's periods.
        lookback: How many of them it is given before its own.
    """
    period = period.replace(start=None, end=None, calendar=None, timezone="UTC")
    for condition in _conditions(sqlglot.parse_one(query, dialect="duckdb"), table.casefold(), column.casefold()):
        probe = condition.transform(lambda node: exp.column("probe") if isinstance(node, exp.Column) else node)
        taken = _taken_before(probe, period.replace(column="probe"), lookback)
        # With a lookback, a condition such as `day < $business_date` only picks among the periods that are given.
        if any(taken) and not (lookback and taken[-1]):
            return True
    return False


def _conditions(tree: exp.Expr, table: str, column: str) -> Iterator[exp.Expr]:
    """Yield the parts of each condition that compare the column, and nothing else, with the run's dates."""
    for clause in tree.find_all(exp.Where, exp.Having, exp.Join, exp.If):
        condition = clause.args.get("on") if isinstance(clause, exp.Join) else clause.this
        if condition is None:
            continue
        parts = list(condition.flatten()) if isinstance(condition, exp.And) else [condition]
        own = [part for part in parts if _is_only_about(part, tree, table, column)]
        if any(part.find(exp.Placeholder) for part in own):
            yield exp.and_(*own)


def _is_only_about(part: exp.Expr, tree: exp.Expr, table: str, column: str) -> bool:
    columns = list(part.find_all(exp.Column))
    if not columns or part.find(exp.Select) or any(each.name.casefold() != column for each in columns):
        return False
    steps = {step.alias.casefold() for step in tree.find_all(exp.CTE)}
    if {each.name.casefold() for each in tree.find_all(exp.Table)} - steps == {table}:
        return True
    select = part.parent_select
    sources = [each for each in tree.find_all(exp.Table) if each.parent_select is select]
    names = {each.alias_or_name.casefold() for each in sources if each.name.casefold() == table}
    return bool(names) and all(each.table.casefold() in ("", *names) for each in columns)


@functools.lru_cache(maxsize=256)
def _taken_before(probe: exp.Expr, period: Period, lookback: int) -> list[bool]:
    """Say for each day or hour before those that a run is given, the latest first, whether a condition takes it."""
    import duckdb

    start = period.at(_LAST_OF_ALL)
    first = period.window(period.back(start, lookback))[0]
    step = timedelta(hours=1) if period.unit == "hour" else timedelta(days=1)
    values = {"business_date": start, "period_start": period.window(start)[0], "period_end": period.after(start)}
    used = {node.name: values.get(node.name) for node in probe.find_all(exp.Placeholder)}
    kind = "TIMESTAMPTZ" if period.unit == "hour" else "DATE"
    probes = f"SELECT CAST($first - n * $step AS {kind}) AS probe FROM range(1, {_PROBED_DAYS}) AS steps(n)"
    query = f"SELECT coalesce({probe.sql('duckdb')}, false) FROM ({probes}) ORDER BY probe DESC"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        connection.execute("SET TimeZone = 'UTC'; SET enable_external_access = false")
        try:
            return [taken for (taken,) in connection.execute(query, used | {"first": first, "step": step}).fetchall()]
        except duckdb.Error:
            # It needs another type of column, or is wrong. A run will say so.
            return []
