"""A port's view: a query that gives it its own columns and rows, one row at a time."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import sqlglot
from sqlglot import exp

from dataraft_core.definition import sql
from dataraft_core.definition.masking import masked
from dataraft_core.errors import refuse

_ALLOWED_CLAUSES = ("expressions", "from_", "from", "where")


@dataclass(frozen=True)
class View:
    text: str

    @classmethod
    @functools.lru_cache(maxsize=1024)
    def of(cls, text: str) -> "View":
        """Parse a view. Raises `DefinitionError` unless each of its rows comes from one row of `input`."""
        view = cls(text)
        refuse(sql.unknown_tables(view.query, ["input"]))
        refuse(view._problems())
        return view

    @property
    def query(self) -> sql.Sql:
        return sql.query(self.text)

    @property
    def shown(self) -> str:
        """Its text for people. What it computes with may be a secret, such as a salt, so those constants are masked."""
        return masked(self.text, everywhere=True)

    @property
    def filters(self) -> bool:
        """Whether it may leave rows out."""
        return self._select.args.get("where") is not None

    def keeps(self, column: str) -> bool:
        """Return whether it passes a column on unchanged, under its own name."""
        folded, found = column.casefold(), False
        for selected in self._select.expressions:
            value = selected.unalias()
            star = value.this if isinstance(value, exp.Column) else value
            if isinstance(star, exp.Star):
                changed = {name.name.casefold() for name in star.find_all(exp.Identifier) if _is_target(name)}
                found |= folded not in changed and not star.args.get("ilike")
            elif selected.output_name.casefold() == folded:
                is_column = isinstance(value, exp.Column) and value.name.casefold() == folded
                return is_column and selected.output_name == column
        return found

    @functools.cached_property
    def _select(self) -> exp.Expr:
        return sqlglot.parse_one(self.text, dialect="duckdb")

    def _problems(self) -> Iterator[str]:
        select = self._select
        clauses = [name for name, clause in select.args.items() if clause]
        tables = list(select.find_all(exp.Table))
        is_plain = isinstance(select, exp.Select) and set(clauses) <= set(_ALLOWED_CLAUSES) and len(tables) == 1
        across_rows = (exp.Subquery, exp.Exists, exp.Window, exp.Explode, exp.Unnest, exp.TableSample, exp.Pivot)
        if not is_plain or select.find(*across_rows) or sql.aggregates(select):
            yield (
                f"{self.shown!r} must work row by row: SELECT ... FROM input, and perhaps WHERE. For joins, groups, "
                "windows or a limit, make another product."
            )
        if self.query.volatile:
            yield f"{self.shown!r} reads the clock or chance, so a retry would give the port other rows."
        if is_plain and any(map(_is_named_by_its_constants, select.expressions)):
            yield f"{self.shown!r} would name a column after its expression, constants included. Name it with AS."


def _is_named_by_its_constants(selected: exp.Expr) -> bool:
    if selected.alias or selected.is_star or isinstance(selected, exp.Columns):
        return False
    return selected.find(exp.Literal) is not None


def _is_target(name: exp.Identifier) -> bool:
    """Return whether a name under a `*` is one that EXCLUDE, REPLACE or RENAME takes away or changes."""
    alias = name.find_ancestor(exp.Alias)
    return alias is None or name is alias.args["alias"] or alias.arg_key == "rename"
