"""A rule's SQL in plain words, for someone who has only the files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import sqlglot
from sqlglot import exp

from dataraft_core.definition.rule import FOOTER
from dataraft_core.display.text import cell

_MUST_BE: Mapping[type, str] = {
    exp.EQ: "must equal",
    exp.NEQ: "must not be",
    exp.LT: "must be below",
    exp.LTE: "must be at most",
    exp.GT: "must be above",
    exp.GTE: "must be at least",
}
_AGGREGATES: Mapping[type, str] = {
    exp.Sum: "the sum of",
    exp.Min: "the lowest",
    exp.Max: "the highest",
    exp.Avg: "the average of",
}
_WRAPPERS = (exp.Paren, exp.Cast, exp.Subquery, exp.Alias)


@dataclass(frozen=True)
class RuleWords:
    places: Mapping[str, str]
    """The file of each table, by its case-folded name."""
    header: Callable[[str], str]

    def demand(self, text: str) -> str | None:
        """Say what a rule asks for, if it is made of simple comparisons."""
        tree = sqlglot.parse_one(text, dialect="duckdb").unnest()
        said = []
        for node in tree.flatten() if isinstance(tree, exp.And) else [tree]:
            if type(node) not in _MUST_BE:
                return None
            left, right = self._name(node.this), self._name(node.expression)
            if not (left and right):
                return None
            said.append(f"{left} {_MUST_BE[type(node)]} {right}")
        return _capitalized(", and ".join(said))

    def figures(self, compared: Mapping[str, Any]) -> str:
        """Say what each side of a comparison is and, of two numbers, their difference."""
        said = []
        for number, (side, value) in enumerate(compared.items(), 1):
            name = self._name(sqlglot.parse_one(side, dialect="duckdb")) or f"Figure {number} of the rule"
            said.append(f"{_capitalized(name)} is {'empty' if value is None else cell(value)}.")
        numbers = [Decimal(str(value)) for value in compared.values() if type(value) in (int, float, Decimal)]
        if len(numbers) == len(compared) == 2 and all(number.is_finite() for number in numbers):
            said.append(f"The difference is {abs(numbers[0] - numbers[1]):f}.")
        return " ".join(said)

    def _name(self, node: exp.Expr, table: str | None = None) -> str | None:
        if isinstance(node, _WRAPPERS):
            return self._name(node.this, table)
        if isinstance(node, exp.Literal) or (isinstance(node, exp.Neg) and isinstance(node.this, exp.Literal)):
            return node.sql("duckdb")
        if isinstance(node, exp.Select):
            tables = [each.name.casefold() for each in node.find_all(exp.Table)]
            if tables == [FOOTER] and not node.find(exp.AggFunc):
                return f"the figure {self._place(FOOTER)}"
            is_plain = len(tables) == len(node.expressions) == 1 and not node.args.get("where")
            return self._name(node.expressions[0], tables[0]) if is_plain else None
        if isinstance(node, exp.Column):
            return f"the {node.name} {self._place(table)}" if table else self.header(node.name)
        if isinstance(node, exp.Count) and isinstance(node.this, exp.Star):
            return f"the number of rows {self._place(table)}"
        if type(node) in _AGGREGATES and isinstance(node.this, exp.Column):
            return f"{_AGGREGATES[type(node)]} {self.header(node.this.name)} {self._place(table)}"
        return None

    def _place(self, table: str | None) -> str:
        return f"in {self.places.get(table or 'input') or table or 'the table'}"


def _capitalized(text: str) -> str:
    """A column's name keeps its own letter case."""
    return f"T{text[1:]}" if text.startswith("the ") else text
