"""The standard's quality entries, to and from rules."""

import contextlib
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import sqlglot
from sqlglot import exp

from dataraft_core.adapters.odcs import values
from dataraft_core.adapters.odcs.columns import Draft
from dataraft_core.adapters.odcs.standard import COMPARISONS, ENGINE, OPERATORS, filled, own_property, own_settings
from dataraft_core.definition import sql
from dataraft_core.definition.contract import Column
from dataraft_core.definition.rule import Action, Rule
from dataraft_core.errors import DefinitionError, choices

_PLACEHOLDER = re.compile(r"\$?\{(?:(object|table|model)|property|column|field)\}")
_ARGUMENTS = {
    "rowCount": (),
    "nullValues": (),
    "missingValues": ("missingValues",),
    "invalidValues": ("validValues", "pattern"),
    "duplicateValues": ("properties",),
}


def action_of(entry: Mapping[str, Any]) -> Action:
    return "warn" if entry.get("severity", "").lower() in ("info", "warn", "warning") else "block"


def tolerates_none(entry: Mapping[str, Any]) -> bool:
    return 0 in (entry.get("mustBe"), entry.get("mustBeLessOrEqualTo"))


def imported_rule(
    entry: Mapping[str, Any], table: Mapping[str, Any], drafts: Mapping[str, Draft], on: Draft | None
) -> Rule:
    """Make the rule for an entry of the table, or of its property `on`. Raises a `DefinitionError` if there is none."""
    settings = {"action": action_of(entry), "description": entry.get("description")}
    if entry.get("type") == "custom":
        if entry["engine"] != ENGINE or not isinstance(entry["implementation"], Mapping):
            raise DefinitionError(f"needs the engine {entry['engine']}")
        return Rule(**{**settings, **entry["implementation"]})
    if entry.get("type") == "sql":
        return _as_exported(entry) or Rule(_compared(f"({_query(entry['query'], table, on)})", entry), **settings)
    if "metric" not in entry:
        raise DefinitionError("is prose, with nothing to run")
    check, threshold = _metric(entry, drafts, on)
    return Rule(check, threshold=threshold, **settings)


def exported_rule(rule: Rule) -> dict[str, Any]:
    """Make a rule's entry: a query that other tools can run if one says the same, or else one for DataRaft alone."""
    severity = "warning" if rule.action == "warn" else "error"
    if not rule.sql:
        return {"type": "text", "description": f"Checked in Python: {rule.summary}", "severity": severity}
    if rule.inputs or rule.reads_footer:
        return {"type": "text", "description": f"Checked against other tables: {rule.summary}", "severity": severity}
    shared = filled(severity=severity, description=rule.description or None)
    exact = filled(check=rule.check, action=rule.action, threshold=rule.threshold, nulls=rule.nulls)
    needs_dataraft = rule.sql.scope == "window" or rule.sql.tables or rule.sql.parameters or rule.action == "quarantine"
    if needs_dataraft or rule.sql.names is None:
        return {"type": "custom", "engine": ENGINE, "implementation": exact, **shared}
    check = sqlglot.parse_one(rule.check, dialect="duckdb").sql("duckdb", comments=False)
    broken = f"CASE WHEN ({check}) THEN 0 ELSE 1 END"
    if rule.nulls == "pass":
        broken = f"CASE WHEN NOT ({check}) THEN 1 ELSE 0 END"
    aggregate, limit = "sum", filled(mustBe=0)
    if rule.threshold:
        aggregate, limit = "avg", filled(mustBeLessOrEqualTo=rule.threshold)
    measured = broken if rule.sql.scope == "table" else f"coalesce({aggregate}({broken}), 0)"
    query = f"SELECT {measured} FROM {{object}}"
    if "input" in rule.sql.names:
        query += " AS input"
    return {"type": "sql", "query": query, **limit, **shared, **own_property(exact)}


def _as_exported(entry: Mapping[str, Any]) -> Rule | None:
    """Return the rule that an entry was exported from, unless the entry has been edited since."""
    if not (exact := own_settings(entry)):
        return None
    rule = Rule(**{**exact, "description": entry.get("description")})
    again = exported_rule(rule)
    given = dict(entry) | {key: float(value) for key, value in entry.items() if isinstance(value, Decimal)}
    if any(str(again.get(key)) != str(given.get(key)) for key in ("query", "severity", *OPERATORS)):
        return None
    return rule


def _query(text: str, table: Mapping[str, Any], on: Draft | None) -> str:
    """Rewrite the query to read `input` wherever it named the table."""

    def named(mark: re.Match[str]) -> str:
        if mark[1]:
            return sql.quote(table["name"])
        if on is None:
            raise DefinitionError(f"uses {mark[0]} outside a property")
        return sql.quote(on.name)

    own = {table["name"].casefold(), table.get("physicalName", table["name"]).casefold()}
    tree = sqlglot.parse_one(sql.query(_PLACEHOLDER.sub(named, text)).text, dialect="duckdb")
    own -= {cte.alias.casefold() for cte in tree.find_all(exp.CTE)}
    for node in list(tree.find_all(exp.Table)):
        if node.name.casefold() in own:
            node.replace(exp.table_("input").as_(node.alias_or_name, quoted=True))
    return tree.sql("duckdb", comments=False)


def _metric(entry: Mapping[str, Any], drafts: Mapping[str, Draft], on: Draft | None) -> tuple[str, float | None]:
    """Return a metric's check and threshold: on rows where that is exact, to show which fail, or else on the table."""
    metric, arguments, unit = entry["metric"], entry.get("arguments", {}), entry.get("unit", "rows")
    if unknown := arguments.keys() - _ARGUMENTS[metric]:
        raise DefinitionError(f"has arguments that {metric} does not take: {choices(sorted(unknown))}")
    if unit not in ("rows", "percent") or (metric, unit) == ("rowCount", "percent"):
        raise DefinitionError(f"cannot be counted in {unit}")
    if metric == "rowCount":
        count = "count(*)"
    elif metric == "duplicateValues":
        count = _duplicates(arguments, drafts, on)
    elif on is None:
        raise DefinitionError(f"needs a property, since {metric} is about one column")
    else:
        good, most = _good(metric, arguments, on), entry.get("mustBeLessOrEqualTo")
        if tolerates_none(entry):
            return good, None
        if unit == "percent" and most is not None and 0 < most <= 100:
            return good, float(Decimal(most) / 100)
        count = f"count(*) FILTER (WHERE NOT ({good}))"
    if unit == "percent":
        return _compared(f"100 * {count}", entry, " * greatest(count(*), 1)"), None
    return _compared(count, entry), None


def _duplicates(arguments: Mapping[str, Any], drafts: Mapping[str, Draft], on: Draft | None) -> str:
    """Return SQL that counts the rows that repeat an earlier one."""
    if on and not arguments:
        return f"(count({sql.quote(on.name)}) - count(DISTINCT {sql.quote(on.name)}))"
    names = [str(name) for name in _listed(arguments, "properties", list(drafts))]
    if not names or set(names) - set(drafts):
        raise DefinitionError(f"must name some of these properties: {choices(drafts)}")
    return f"(count(*) - count(DISTINCT row({', '.join(sql.quote(drafts[name].name) for name in names)})))"


def _good(metric: str, arguments: Mapping[str, Any], on: Draft) -> str:
    """Return the condition for a row that the metric does not count. It is never null."""
    name = sql.quote(on.name)
    if metric == "nullValues":
        return f"{name} IS NOT NULL"
    if metric == "missingValues":
        listed, marks = _listed(arguments, "missingValues", [None, ""]), []
        for value in listed:
            # A marker such as N/A cannot occur in a column of numbers: it would have failed the type check.
            with contextlib.suppress(DefinitionError):
                if value is not None:
                    marks.append(values.constant(on.column, value))
        other = f"{name} NOT IN ({', '.join(marks)})" if marks else "true"
        if None in listed:
            return f"{name} IS NOT NULL AND {other}"
        return f"{name} IS NULL OR {other}"
    demands = []
    if valid := [value for value in _listed(arguments, "validValues", []) if value is not None]:
        demands.append(f"{name} IN ({', '.join(values.constant(on.column, value) for value in valid)})")
    if arguments.get("pattern") is not None:
        pattern = Column(on.column.type, pattern=values.whole(arguments["pattern"])).pattern
        demands.append(f"regexp_full_match({name}, {sql.literal(str(pattern))})")
    if not demands:
        raise DefinitionError("needs validValues or a pattern among its arguments")
    return f"{name} IS NULL OR {' AND '.join(demands)}"


def _listed(arguments: Mapping[str, Any], name: str, default: list[Any]) -> list[Any]:
    if not isinstance(found := arguments.get(name, default), list):
        raise DefinitionError(f"needs a list as {name}")
    return found


def _compared(measured: str, entry: Mapping[str, Any], scale: str = "") -> str:
    """Return SQL that holds a measure to the entry's limits. The standard leaves both ends out of `mustBeBetween`."""
    operator = next(name for name in OPERATORS if name in entry)
    limits = [entry[operator]] if operator in COMPARISONS else entry[operator]
    if not all(isinstance(limit, int | Decimal) for limit in limits):
        raise DefinitionError(f"needs a number as {operator}")
    spelled = [f"{limit:f}" if isinstance(limit, Decimal) else str(limit) for limit in sorted(limits)]
    if operator in COMPARISONS:
        return f"{measured} {COMPARISONS[operator]} {spelled[0]}{scale}"
    between = f"{measured} > {spelled[0]}{scale} AND {measured} < {spelled[1]}{scale}"
    return between if operator == "mustBeBetween" else f"NOT ({between})"
