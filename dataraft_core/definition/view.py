"""A port's view: a query that gives it its own columns and rows, one row at a time."""

import functools
import hashlib
import hmac
from collections.abc import Iterator
from dataclasses import dataclass, field

import sqlglot
from sqlglot import exp

from dataraft_core.definition import sql
from dataraft_core.definition.masking import masked
from dataraft_core.errors import refuse

_ALLOWED_CLAUSES = ("expressions", "from_", "from", "where")
_HMAC = "sha256($outer_key || unhex(sha256($inner_key || encode(CAST({} AS VARCHAR)))))"


@dataclass(frozen=True)
class View:
    text: str
    token_key: str | None = field(default=None, repr=False)

    @classmethod
    @functools.lru_cache(maxsize=1024)
    def of(cls, text: str, token_key: str | None = None) -> "View":
        """Parse a view. Raises `DefinitionError` unless each of its rows comes from one row of `input`."""
        view = cls(text, token_key)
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
    def identity(self) -> str:
        """Text that differs with its SQL or its key. It tells no more of the key than any token does."""
        if not (self.token_key and self.has_tokens):
            return self.text
        return self.text + hmac.new(self.token_key.encode(), b"\0", "sha256").hexdigest()

    @functools.cached_property
    def has_tokens(self) -> bool:
        return any(map(_is_token, self._select.walk()))

    @functools.cached_property
    def runnable(self) -> str:
        """Its SQL with each `token(x)` spelled out as an HMAC, whose key comes in `token_parameters`."""
        if not self.has_tokens:
            return self.text
        tree = self._select.copy()
        for call in reversed(list(filter(_is_token, tree.walk()))):
            call.replace(sqlglot.parse_one(_HMAC.format(call.expressions[0].sql("duckdb")), dialect="duckdb"))
        return tree.sql("duckdb")

    def token_parameters(self) -> dict[str, bytes]:
        if not self.has_tokens:
            return {}
        key = str(self.token_key).encode()
        block = (hashlib.sha256(key).digest() if len(key) > 64 else key).ljust(64, b"\0")
        return {"inner_key": bytes(byte ^ 0x36 for byte in block), "outer_key": bytes(byte ^ 0x5C for byte in block)}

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
        tokens = list(filter(_is_token, select.walk()))
        if any(len(call.expressions) != 1 or not call.find_ancestor(exp.Alias, exp.Where) for call in tokens):
            yield f"{self.shown!r} must give token one value, and name its column with AS."
        if self.query.volatile:
            yield f"{self.shown!r} reads the clock or chance, so a retry would give the port other rows."
        if is_plain and any(map(_is_named_by_its_constants, select.expressions)):
            yield f"{self.shown!r} would name a column after its expression, constants included. Name it with AS."


def _is_token(node: exp.Expr) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() == "token"


def _is_named_by_its_constants(selected: exp.Expr) -> bool:
    if selected.alias or selected.is_star or isinstance(selected, exp.Columns):
        return False
    return selected.find(exp.Literal) is not None


def _is_target(name: exp.Identifier) -> bool:
    """Return whether a name under a `*` is one that EXCLUDE, REPLACE or RENAME takes away or changes."""
    alias = name.find_ancestor(exp.Alias)
    return alias is None or name is alias.args["alias"] or alias.arg_key == "rename"
