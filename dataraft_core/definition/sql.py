"""Reading users' SQL without running it: what it uses, how much of a table it needs, and whether it is allowed."""

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import sqlglot
from sqlglot import exp

from dataraft_core.definition.masking import masked
from dataraft_core.errors import DefinitionError, choices, refuse

# DuckDB aggregates and clocks that sqlglot parses as unknown functions.
_AGGREGATES = frozenset(
    "arbitrary arg_max_null arg_max_nulls_last arg_min_null arg_min_nulls_last bitstring_agg count_star entropy favg "  # noqa: SIM905
    "fsum geomean geometric_mean histogram histogram_exact kahan_sum kurtosis_pop mad mean product reservoir_quantile "
    "sem sumkahan wavg weighted_avg".split()
)
_CLOCKS = ("now", "today", "age", "ago", "current_", "get_current_", "transaction_timestamp", "uuid", "gen_random_")
_CLOCK_NODES = (exp.CurrentDate, exp.CurrentTime, exp.CurrentTimestamp, exp.Localtime, exp.Localtimestamp)
_NEVER_BOOLEAN = (
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Neg, exp.Pow, exp.DPipe, exp.Literal),
    *(exp.Count, exp.Sum, exp.Avg, exp.Abs, exp.Length, exp.Round, exp.Upper, exp.Lower, exp.Tuple),
)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.NullSafeEQ, exp.NullSafeNEQ)
DATE_PARAMETERS = ("business_date", "period_start", "period_end")
_GENERATORS = ("range", "generate_series", "unnest")


class Parameters(dict[str, Any]):
    """The values of a query's parameters."""

    days_begin_in = "UTC"
    """The time zone of the bounds, if those are dates or local times."""

    @property
    def zone(self) -> str:
        """The time zone in which the query must run, so that an instant is compared with the right midnight."""
        return self.days_begin_in if "period_start" in self or "period_end" in self else "UTC"

    def only(self, names: Collection[str]) -> "Parameters":
        chosen = Parameters({name: value for name, value in self.items() if name in names})
        chosen.days_begin_in = self.days_begin_in
        return chosen


@dataclass(frozen=True)
class Sql:
    """One parsed expression or query."""

    text: str
    scope: Literal["row", "window", "table"]
    """`row` needs one row at a time; `window` sees other rows; `table` aggregates them to one value."""
    names: frozenset[str] | None
    """Every name that could be a column, case-folded; None if the SQL can use any column."""
    tables: frozenset[str]
    parameters: frozenset[str]
    volatile: bool
    has_window: bool
    is_of_row: bool
    """Whether it names a column outside of any subquery."""

    @property
    def dated(self) -> bool:
        return not self.parameters.isdisjoint(DATE_PARAMETERS)

    def columns(self, available: Collection[str]) -> list[str]:
        return [name for name in available if self.names is None or name.casefold() in self.names]


@functools.lru_cache(maxsize=4096)
def expression(text: str) -> Sql:
    """One expression over the table `input`."""
    sql = _any_expression(text)
    refuse(unknown_tables(sql, ["input"]))
    return sql


def _any_expression(text: str) -> Sql:
    tree = _parse(text)
    is_query = isinstance(tree, exp.Query) and not isinstance(tree, exp.Subquery)
    if is_query or not isinstance(tree, exp.Condition | exp.Subquery | exp.Filter | exp.AtTimeZone | exp.Escape):
        raise DefinitionError(f"{masked(text)!r} must be one SQL expression, such as 'amount >= 0'.")
    return _summarize(text, tree)


@functools.lru_cache(maxsize=4096)
def condition(text: str) -> Sql:
    """One expression that can be true or false. Whoever owns it must refuse the tables that it may not read."""
    sql = _any_expression(text)
    if isinstance(_parse(text).unnest(), _NEVER_BOOLEAN):
        raise DefinitionError(
            f"{masked(text)!r} is neither true nor false. Compare it with something, as in 'amount >= 0'."
        )
    if any(map(_multiplies, _parse(text).walk())):
        raise DefinitionError(
            f"{masked(text)!r} gives several verdicts at once. Write a rule for each column, or use "
            "list_bool_and for a list."
        )
    return sql


@functools.lru_cache(maxsize=4096)
def query(text: str) -> Sql:
    tree = _parse(text)
    if not isinstance(tree, exp.Query | exp.Pivot | exp.Values) or tree.find(exp.Into, exp.DML):
        raise DefinitionError(f"{masked(text)!r} must be one SQL query, such as 'SELECT * FROM input'.")
    return _summarize(text, tree)


def table_nodes(text: str) -> list[exp.Table]:
    """Return each place in a query that names one of its inputs."""
    return [node for node in _parse(text).find_all(exp.Table, bfs=False) if is_input(node)]


def is_input(node: exp.Table) -> bool:
    """Return whether a table is neither a function nor one that the query itself defines."""
    return isinstance(node.this, exp.Identifier) and (bool(node.db) or node.name.casefold() not in _ctes_seen_by(node))


def columns_used(text: str, table: str, available: Collection[str]) -> list[str]:
    """Return those of a table's columns that a query of several tables may use."""
    tree, own = _parse(text), [node for node in table_nodes(text) if node.name.casefold() == table.casefold()]
    as_rows = {node.alias_or_name.casefold() for node in own}
    if (
        any(column.name.casefold() in as_rows and not column.table for column in tree.find_all(exp.Column))
        or any(join.method.upper() == "NATURAL" for join in tree.find_all(exp.Join))
        or any(node.alias_column_names for node in own)
        or tree.find(exp.Pivot, exp.Summarize)
    ):
        return list(available)
    return query(text).columns(available)


def is_volatile(tree: exp.Expr) -> bool:
    return any(map(_is_volatile, tree.walk()))


def compared_sides(text: str) -> list[str]:
    """Return the sides of the comparisons that a condition is made of, other than constants."""
    found, waiting = [], [_parse(text)]
    while waiting:
        node = waiting.pop(0).unnest()
        if isinstance(node, exp.And | exp.Or | exp.Not):
            waiting = [*node.iter_expressions(), *waiting]
        elif isinstance(node, _COMPARISONS):
            found += [side.sql("duckdb") for side in node.iter_expressions() if side.find(exp.Column, exp.Star)]
    return list(dict.fromkeys(found))


def aggregates(tree: exp.Expr) -> bool:
    """Return whether a parsed query has an aggregate function anywhere."""
    return any(map(_is_aggregate, tree.walk()))


def unknown_tables(sql: Sql, inputs: Collection[str]) -> Iterator[str]:
    for table in sorted(sql.tables - {name.casefold() for name in inputs}):
        yield f"{masked(sql.text)!r} reads {table!r}, but it can read only: {choices(inputs)}."


def literal(text: str) -> str:
    """Text as SQL, for statements that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def quote(name: str) -> str:
    """A name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


@functools.lru_cache(maxsize=64)
def _parse(text: str) -> exp.Expr:
    try:
        trees = sqlglot.parse(text, dialect="duckdb")
    except sqlglot.errors.SqlglotError as error:
        details = getattr(error, "errors", None)
        place = f" near line {details[0]['line']}, column {details[0]['col']}" if details else ""
        raise DefinitionError(f"{masked(text)!r} is not valid SQL{place}.") from None
    statements = [tree for tree in trees if tree and not isinstance(tree, exp.Semicolon)]
    if len(statements) != 1:
        raise DefinitionError(f"{masked(text)!r} must be exactly one SQL statement.")
    return statements[0]


def _summarize(text: str, tree: exp.Expr) -> Sql:
    nodes = list(tree.walk())
    parameters = {node.name for node in nodes if isinstance(node, exp.Placeholder)}
    if parameters - {*DATE_PARAMETERS, "partition"}:
        raise DefinitionError(
            f"{masked(text)!r} has an unknown parameter. There are $business_date, $period_start, $period_end and "
            "$partition."
        )
    tables = set()
    for node in nodes:
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            tables |= {".".join(part.name for part in node.parts).casefold()} - _ctes_seen_by(node)
        elif isinstance(node, exp.Table) and not _generates_rows(node.this):
            raise DefinitionError(f"{masked(text)!r} calls a table function. SQL here reads its inputs, never files.")
    names = frozenset(node.name.casefold() for node in nodes if isinstance(node, exp.Identifier))
    return Sql(
        text=text,
        scope=_scope(nodes),
        names=None if any(map(_uses_any_column, nodes)) else names,
        tables=frozenset(tables),
        parameters=frozenset(parameters),
        volatile=any(map(_is_volatile, nodes)),
        has_window=any(isinstance(node, exp.Window) for node in nodes),
        is_of_row=any(isinstance(node, exp.Column) and not node.find_ancestor(exp.Select) for node in nodes),
    )


def _ctes_seen_by(node: exp.Expr) -> set[str]:
    """Name the common table expressions that a node can read.

    Inside `WITH orders AS (...)`, the name `orders` still means the input, unless the WITH is recursive.
    """
    seen = set()
    while parent := node.parent:
        for clause in parent.iter_expressions():
            if isinstance(clause, exp.With) and clause is not node:
                seen |= {cte.alias.casefold() for cte in clause.expressions}
        if isinstance(parent, exp.With):
            visible = parent.expressions if parent.recursive else parent.expressions[: node.index]
            seen |= {cte.alias.casefold() for cte in visible}
        node = parent
    return seen


def _multiplies(node: exp.Expr) -> bool:
    """Whether it turns the expression around it into several columns or rows."""
    spreads = isinstance(node, exp.Columns) and not node.args.get("unpack")
    return (spreads or isinstance(node, exp.Explode | exp.Unnest)) and not node.find_ancestor(exp.Select)


def _scope(nodes: list[exp.Expr]) -> Literal["row", "window", "table"]:
    if any(not node.find_ancestor(exp.Window, exp.Select) for node in filter(_is_aggregate, nodes)):
        return "table"
    return "window" if any(isinstance(node, exp.Window | exp.Query) for node in nodes) else "row"


def _is_aggregate(node: exp.Expr) -> bool:
    return isinstance(node, exp.AggFunc) or _unknown_function(node) in _AGGREGATES


def _uses_any_column(node: exp.Expr) -> bool:
    if isinstance(node, exp.Star):
        return not isinstance(node.parent, exp.Count)
    whole_row = isinstance(node, exp.Column) and node.name.casefold() == "input"
    return whole_row or isinstance(node, exp.Columns | exp.PositionalColumn)


def _is_volatile(node: exp.Expr) -> bool:
    return isinstance(node, (*_CLOCK_NODES, exp.Rand, exp.Uuid, exp.TableSample)) or _unknown_function(node).startswith(
        _CLOCKS
    )


def _generates_rows(node: exp.Expr) -> bool:
    return isinstance(node, exp.GenerateSeries | exp.Unnest) or _unknown_function(node) in _GENERATORS


def _unknown_function(node: exp.Expr) -> str:
    return node.name.lower() if isinstance(node, exp.Anonymous) else ""


@functools.lru_cache(maxsize=1024)
def passing_through(text: str) -> tuple[frozenset[str], bool] | None:
    """For `SELECT ..., * FROM input`, return the case-folded names that it uses, and whether it keeps every row.

    Any other column reaches its result as it came. For any other query, return None.
    """
    select = _parse(text)
    if not isinstance(select, exp.Select) or len(list(select.find_all(exp.Select))) > 1:
        return None
    stars = [node for node in select.expressions if isinstance(node, exp.Star)]
    tables = [table.name.casefold() for table in select.find_all(exp.Table)]
    if tables != ["input"] or len(stars) != 1 or list(filter(_uses_any_column, select.walk())) != stars:
        return None
    if stars[0].args.get("ilike"):
        return None
    clauses = {name for name, value in select.args.items() if value}
    names = frozenset(node.name.casefold() for node in select.find_all(exp.Identifier))
    return names, clauses <= {"expressions", "from", "from_", "order"}
