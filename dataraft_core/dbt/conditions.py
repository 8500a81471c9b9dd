"""dbt's generic tests as SQL conditions that hold for just the rows which the test would not return."""

from collections.abc import Callable, Mapping
from typing import Any

from dataraft_core.definition.sql import literal
from dataraft_core.errors import DefinitionError, choices

Arguments = Mapping[str, Any]


def condition_of(test: str, column: str | None, arguments: Arguments, where: str | None) -> str:
    """Return a condition that is never null. Raises `DefinitionError` if the test is not understood whole.

    Args:
        test: Its name, with that of its package.
        column: The SQL of the column or expression that it is on, if any.
        arguments: Its own arguments.
        where: The condition for the rows that it sees.
    """
    if test not in _TESTS:
        raise DefinitionError("it is a macro that DataRaft does not know")
    spell, known = _TESTS[test]
    if unknown := [name for name in arguments if name not in known]:
        raise DefinitionError(f"its argument {choices(unknown)} is not understood")
    if column is None and test not in _ON_TABLES:
        raise DefinitionError("it names no column")
    where = where and _ended(where)
    try:
        condition = f"({_ended(spell(column, arguments, where))}) IS NOT FALSE"
    except (KeyError, TypeError):
        raise DefinitionError(f"it needs {choices(known)}") from None
    return f"({where}) IS NOT TRUE OR {condition}" if where else condition


def _ended(sql: str) -> str:
    """End a trailing comment."""
    return f"{sql}\n" if "--" in sql else sql


def _once(columns: str, where: str | None) -> str:
    among = f" FILTER (WHERE {where})" if where else ""
    return f"count(*){among} OVER (PARTITION BY {columns}) = 1"


def _unique(column: str, _: Arguments, where: str | None) -> str:
    return f"{column} IS NULL OR {_once(column, where)}"


def _accepted_values(column: str, arguments: Arguments, _: str | None) -> str:
    values = [str(value) for value in _listed(arguments["values"])]
    if arguments.get("quote", True):
        # dbt puts each value between quotes as it is, so one in the value is written twice.
        values = [literal(value.replace("''", "'")) for value in values]
    return f"{column} IN ({', '.join(values)})"


def _accepted_range(column: str, arguments: Arguments, _: str | None) -> str:
    equal = "=" if arguments.get("inclusive", True) else ""
    bounds = ((">", arguments.get("min_value")), ("<", arguments.get("max_value")))
    return " AND ".join(f"{column} {sign}{equal} {bound}" for sign, bound in bounds if bound is not None) or "true"


def _expression_is_true(column: str | None, arguments: Arguments, _: str | None) -> str:
    return f"{column or ''} {arguments['expression']}".strip()


def _combination(_: str | None, arguments: Arguments, where: str | None) -> str:
    return _once(", ".join(_listed(arguments["combination_of_columns"])), where)


def _not_empty(column: str, arguments: Arguments, _: str | None) -> str:
    return f"trim({column}) <> ''" if arguments.get("trim_whitespace", True) else f"{column} <> ''"


def _listed(values: Any) -> list[Any]:
    if not isinstance(values, list):
        raise TypeError
    return values


_ON_TABLES = ("check", "dbt_utils.expression_is_true", "dbt_utils.unique_combination_of_columns")
_TESTS: dict[str, tuple[Callable[..., str], tuple[str, ...]]] = {
    "not_null": (lambda column, *_: f"{column} IS NOT NULL", ()),
    "unique": (_unique, ()),
    "check": (lambda _, arguments, __: arguments["expression"], ("expression",)),
    "accepted_values": (_accepted_values, ("values", "quote")),
    "dbt_utils.accepted_range": (_accepted_range, ("min_value", "max_value", "inclusive")),
    "dbt_utils.expression_is_true": (_expression_is_true, ("expression",)),
    "dbt_utils.unique_combination_of_columns": (_combination, ("combination_of_columns",)),
    "dbt_utils.not_empty_string": (_not_empty, ("trim_whitespace",)),
}
