"""A product's contract and rules as dbt YAML. It uses dbt's own four tests, so the project needs no package."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import duckdb
import pyarrow as pa
import yaml

from dataraft_core.dbt.sites.views import sql_types
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.history import History
from dataraft_core.definition.product import Product, safe_name
from dataraft_core.definition.rule import AnyRule, Reference
from dataraft_core.definition.sql import literal, quote
from dataraft_core.errors import DefinitionError

_PLAIN = re.compile(r"\w[\w -]*")


@dataclass(frozen=True)
class DbtExport:
    """Products as dbt YAML.

    Attributes:
        yaml: The text of the file.
        omitted: Each check that the YAML does not make, as `<product> <check>: <why>`.
    """

    yaml: str
    omitted: Sequence[str]

    def __str__(self) -> str:
        return self.yaml


def export_dbt(product: Product | Sequence[Product], kind: str = "source", *, source: str = "raw") -> DbtExport:
    """Write contracts and rules as dbt YAML with tests. Expressions are DuckDB's SQL.

    Args:
        product: One product or several. A reference is exported only if its target is among them.
        kind: `source` for tables of a dbt source, or `model`.
        source: The name of that dbt source.

    Returns:
        The YAML, and the checks that dbt cannot make.

    Raises:
        DefinitionError: A product has no contract, or `kind` is unknown.
    """
    products = one_or_many(product)
    if kind not in ("source", "model"):
        raise DefinitionError(f"kind is 'source' or 'model', not {kind!r}.")
    if not products or not all(isinstance(each, Product) and each.contract for each in products):
        raise DefinitionError("Only a product with a contract can be exported to dbt.")
    handles = {each.id: f"ref('{each.id}')" for each in products}
    if kind == "source":
        handles = {each.id: f"source('{safe_name(source)}', '{each.id}')" for each in products}
    tables = [_Table(each, each.contract, kind, handles) for each in products]
    entries = [table.entry() for table in tables]
    body = {"sources": [{"name": source, "tables": entries}]} if kind == "source" else {"models": entries}
    omitted = [line for table in tables for line in table.omitted]
    return DbtExport(yaml.safe_dump({"version": 2, **body}, sort_keys=False, allow_unicode=True, width=120), omitted)


@dataclass
class _Table:
    product: Product
    contract: Contract
    kind: str
    handles: dict[str, str]
    omitted: list[str] = field(default_factory=list)
    tests: dict[str | None, list[Any]] = field(default_factory=dict)
    """By column. Those under None are on the table."""
    names: set[str] = field(default_factory=set)

    def entry(self) -> dict[str, Any]:
        enforced = self.kind == "model" and not self.contract.allow_extra
        if not enforced:
            self._omit("schema and types", "dbt enforces columns and types only on a model with no extra columns")
        if not self.contract.allow_empty:
            self._omit("nonempty", "dbt's own tests judge rows, not their number")
        if self.product.partition_by:
            self._omit("partition", "dbt sees the whole table, not one delivery")
        with duckdb.connect() as connection:
            types = sql_types(connection, self.contract.schema)
        for name, column in self.contract.columns.items():
            self._add_column(name, column, types[name])
        if len(key := self.contract.key) == 1:
            self._add("unique_key", "unique", key[0])
        elif key:
            self._add("unique_key", "unique", column_name=f"({', '.join(map(quote, key))})")
        for name, rule in self.product.rules.items():
            self._add_rule(name, rule)
        columns = []
        for name, column in self.contract.columns.items():
            about = _filled(name=_text(name), description=_text(column.description))
            columns.append(about | _filled(data_type=types[name], quote=True, data_tests=self.tests.get(name)))
        return _filled(
            name=self.product.id,
            description=_text(self.product.description or self.contract.description),
            config=enforced and {"contract": {"enforced": True}},
            columns=columns,
            data_tests=self.tests.get(None),
        )

    def _add_column(self, name: str, column: Column, sql_type: str) -> None:
        if column.required:
            self._add(f"not_null:{name}", "not_null", name)
        if column.unique:
            self._add(f"unique:{name}", "unique", name)
        for check, condition in _conditions(self._value(name), column, sql_type):
            # accepted_values neither escapes a quote nor leaves a template alone.
            if check == "allowed" and column.type == "string" and all(map(_PLAIN.fullmatch, column.promises[check])):
                self._add(f"{check}:{name}", "accepted_values", name, values=column.promises[check])
            else:
                self._add_condition(f"{check}:{name}", condition, nulls="pass")

    def _add_rule(self, name: str, rule: AnyRule) -> None:
        warn = rule.action == "warn"
        if isinstance(rule, History):
            self._omit(name, "it needs the earlier deliveries")
        elif rule.action == "quarantine":
            self._omit(name, "dbt cannot set rows aside")
        elif rule.threshold:
            self._omit(name, "dbt tolerates a number of rows, not a share of them")
        elif isinstance(rule, Reference):
            if len(rule.columns) > 1:
                self._omit(name, "dbt's relationships test takes one column")
            elif not isinstance(rule.to, Product) or rule.to.id not in self.handles:
                self._omit(name, "the table that it refers to is not among the exported products")
            else:
                target = _text(quote(rule.target_columns[0]))
                self._add(name, "relationships", rule.columns[0], warn, to=self.handles[rule.to.id], field=target)
        elif not rule.sql:
            self._omit(name, "it is Python code")
        elif rule.sql.scope != "row" or rule.sql.parameters:
            self._omit(name, "it needs other rows or the business date")
        else:
            condition = rule.check.rstrip().rstrip(";")
            if "--" in condition:
                condition += "\n"
            self._add_condition(name, condition, rule.nulls, warn)

    def _add_condition(self, check: str, condition: str, nulls: str, warn: bool = False) -> None:
        """Add a not_null test of an expression that is null for just the rows that fail the condition."""
        if nulls == "pass":
            condition = f"({condition}) IS NOT FALSE"
        self._add(check, "not_null", warn=warn, column_name=f"CASE WHEN {condition} THEN 1 END")

    def _add(self, check: str, test: str, column: str | None = None, warn: bool = False, **arguments: Any) -> None:
        name = re.sub(r"\W", "_", f"{self.kind}_{self.product.id}_{check}", flags=re.ASCII)
        while name in self.names:
            name += "_"
        self.names.add(name)
        is_plain = column and column in self.contract.columns and _PLAIN.fullmatch(column)
        if column and (not is_plain or self._value(column) != quote(column)):
            arguments, column = {"column_name": self._value(column), **arguments}, None
        body = _filled(name=name, arguments=arguments, config=warn and {"severity": "warn"})
        self.tests.setdefault(column, []).append({test: body})

    def _value(self, name: str) -> str:
        """Return SQL for a column's value, in which NaN counts as null."""
        column = self.contract.columns.get(name)
        if column and pa.types.is_floating(column.arrow_type):
            return f"nullif({quote(name)}, 'nan')"
        return quote(name)

    def _omit(self, check: str, why: str) -> None:
        self.omitted.append(f"{self.product.id} {check}: {why}.")


def _conditions(value: str, column: Column, sql_type: str) -> Iterator[tuple[str, str]]:
    promises = column.promises

    def typed(text: str) -> str:
        return f"{literal(text)}::{sql_type}"

    for check, operator in (("min", ">="), ("max", "<=")):
        if check in promises:
            yield check, f"{value} {operator} {typed(promises[check])}"
    if "allowed" in promises:
        yield "allowed", f"{value} IN ({', '.join(map(typed, promises['allowed']))})"
    if column.pattern is not None:
        yield "pattern", f"regexp_full_match({value}, {literal(column.pattern)})"
    length = "octet_length" if column.type == "binary" else "length"
    bounds = ((">=", column.min_length), ("<=", column.max_length))
    if limits := [f"{length}({value}) {operator} {bound}" for operator, bound in bounds if bound is not None]:
        yield "length", " AND ".join(limits)


def _text(text: str | None) -> str | None:
    """Escape text, since dbt renders most of a YAML file as a template."""
    return text and re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)


def _filled(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
