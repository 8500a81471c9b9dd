"""A table of a dbt schema file as a product. Every test that it declares is either enforced or named."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dataraft_core.adapters.odcs.importing import Imported
from dataraft_core.adapters.yamltext import read_yaml
from dataraft_core.dbt.conditions import condition_of
from dataraft_core.dbt.seeds import contract_type
from dataraft_core.definition import sql
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Reference, Rule
from dataraft_core.errors import DefinitionError, choices, refuse

_OWN_TABLES = ("models", "seeds", "snapshots")
SECTIONS = (*_OWN_TABLES, "sources")
_HARMLESS = (
    "name",
    "description",
    "tags",
    "meta",
    "alias",
    "schema",
    "database",
    "store_failures",
    "store_failures_as",
)
_COUNTING = ("error_if", "warn_if", "limit", "fail_calc")
_CONFIG = ("severity", "where", "enabled", *_COUNTING)


def import_dbt(
    path: str | os.PathLike[str],
    name: str | None = None,
    *,
    references: Mapping[str, Any] | None = None,
    skip_unsupported: bool = False,
) -> Imported:
    """Make a product of one model, seed, snapshot or source table of a dbt schema file.

    Args:
        path: The YAML file.
        name: Chooses among several tables. That of a source may be written `<source>.<table>`.
        references: A product or a source for each table that a relationship points to, by the table's name.
        skip_unsupported: Whether to accept the loss of tests that cannot be enforced.

    Returns:
        The product, with notes on all that it does not simply take over.

    Raises:
        DefinitionError: The file is invalid, `name` does not choose one table, or a test cannot be enforced.
    """
    read_yaml(path)
    try:
        # Read once more as dbt does, for which `no` and `010` are not text.
        importer = _Importer(_chosen(yaml.safe_load(Path(path).read_bytes()), name, path), references or {})
        importer.read()
    except (AttributeError, KeyError, TypeError, yaml.YAMLError) as error:
        raise DefinitionError(f"{path} is not a schema file that dbt would take. Check it with dbt parse.") from error
    return Imported.of(importer.product, importer.notes, importer.skipped, skip_unsupported)


def _chosen(data: Mapping[str, Any], name: str | None, path: object) -> Mapping[str, Any]:
    tables = {table["name"]: table for section in _OWN_TABLES for table in data.get(section) or ()}
    for source in data.get("sources") or ():
        tables |= {f"{source['name']}.{table['name']}": table for table in source.get("tables") or ()}
    found = [name] if name in tables else [label for label, table in tables.items() if name in (None, table["name"])]
    if len(found) != 1:
        raise DefinitionError(f"{path}: choose one of its tables by name: {choices(tables)}.")
    return tables[found[0]]


@dataclass
class _Importer:
    table: Mapping[str, Any]
    references: Mapping[str, Any]
    columns: dict[str, Column] = field(default_factory=dict)
    rules: dict[str, Rule | Reference] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def read(self) -> None:
        members = self.table.get("columns") or []
        loaded_as = (self.table.get("config") or {}).get("column_types") or {}
        members = [*members, *({"name": name} for name in loaded_as if name not in {c["name"] for c in members})]
        for column in members:
            exact = contract_type(str(loaded_as.get(column["name"], "")))
            if declared := exact or _wide_type(str(column.get("data_type") or "")):
                self.columns[column["name"]] = Column(declared, False, description=column.get("description") or None)
        for owner in (*members, self.table):
            column = None if owner is self.table else owner["name"]
            # dbt puts a name into the SQL as it is, so it may be an expression.
            is_expression = column and not owner.get("quote") and not re.fullmatch(r"\w+", column)
            for test, settings in (*_tests(owner), *_constraints(owner)):
                try:
                    if is_expression:
                        self._add(test, None, {"column_name": f"({column})", **settings})
                    else:
                        self._add(test, column, settings)
                except DefinitionError as error:
                    self.skipped.append(f"{test} on {column or self.table['name']}: {str(error).rstrip('.')}.")
        if self.table.get("versions"):
            self.skipped.append(f"the versions of {self.table['name']}: only what they all share is read.")
        if untyped := [column["name"] for column in members if column["name"] not in self.columns]:
            self.notes.append(f"These have no data_type that a contract can name, so any passes: {choices(untyped)}.")

    def product(self) -> Product:
        # dbt's tests pass a table that has more columns, or no rows.
        contract = Contract(self.columns, allow_extra=True, allow_empty=True) if self.columns else None
        id = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", self.table["name"])
        return Product(id, contract=contract, rules=self.rules, description=self.table.get("description") or None)

    def _add(self, test: str, column: str | None, settings: Mapping[str, Any]) -> None:
        given = {**settings, **(settings.get("arguments") or {}), **(settings.get("config") or {})}
        given = {key: value for key, value in given.items() if key not in (*_HARMLESS, "arguments", "config")}
        if given.get("enabled") is False:
            return
        if re.search(r"\{[{%]", str(given)):
            raise DefinitionError("it has a template, which only dbt can fill in")
        if counting := [key for key in _COUNTING if key in given]:
            raise DefinitionError(f"its {choices(counting)} counts failures in dbt's own way")
        action: Any = "warn" if str(given.get("severity")).lower() == "warn" else "block"
        where, arguments = given.get("where"), {key: value for key, value in given.items() if key not in _CONFIG}
        value = arguments.pop("column_name", None)
        if action == "block" and not where and column in self.columns and self._absorbed(test, column, arguments):
            return
        rule: Rule | Reference
        if test == "relationships":
            rule = self._relationship(column or value.strip('()"'), arguments, where, action)
        else:
            rule = Rule(condition_of(test, sql.quote(column) if column else value, arguments, where), action)
            refuse(sql.unknown_tables(sql.condition(rule.check), ["input"]))
        title = settings.get("name") or f"{test.rpartition('.')[2]}_{column or value or 'rows'}"
        name = stem = re.sub(r"[\W_]+", "_", title).strip("_")
        number = 1
        while name in self.rules:
            number += 1
            name = f"{stem}_{number}"
        self.rules[name] = rule

    def _absorbed(self, test: str, name: str, arguments: Mapping[str, Any]) -> bool:
        """Take into the contract a test that says just what one of its own checks does."""
        column, values = self.columns[name], arguments.get("values")
        is_plain = isinstance(values, list) and all(isinstance(value, str) and "'" not in value for value in values)
        if test == "not_null":
            self.columns[name] = column.replace(required=True)
        elif test == "unique":
            self.columns[name] = column.replace(unique=True)
        elif test == "accepted_values" and column.type == "string" and is_plain and len(arguments) == 1:
            if column.allowed:
                return False
            self.columns[name] = column.replace(allowed=list(dict.fromkeys(values or ())))
        else:
            return False
        return True

    def _relationship(self, column: str, arguments: Mapping[str, Any], where: Any, action: Any) -> Rule | Reference:
        if where or arguments.keys() != {"to", "field"}:
            raise DefinitionError("a reference takes only to and field")
        names = re.findall(r"""[(,]\s*['"]([^'"]+)['"]""", arguments["to"]) or [arguments["to"]]
        other, on = names[-1], arguments["field"].strip('"')
        if (to := self.references.get(".".join(names), self.references.get(other))) is not None:
            return Reference(column, to, on, action)
        if other == self.table["name"] and arguments["to"].startswith("ref") == (len(names) == 1):
            value = sql.quote(column)
            return Rule(f"{value} IS NULL OR {value} IN (SELECT {sql.quote(on)} FROM input)", action)
        raise DefinitionError(f"it needs the table {other}. Give that in references= (--reference {other}=SOURCE)")


def _tests(owner: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for entry in (*(owner.get("data_tests") or ()), *(owner.get("tests") or ())):
        if isinstance(entry, str):
            yield entry, {}
        elif "test_name" in entry:
            yield entry["test_name"], {key: value for key, value in entry.items() if key != "test_name"}
        else:
            yield from ((test, settings or {}) for test, settings in entry.items())


def _constraints(owner: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the constraints of a model's contract as the tests that say the same."""
    for entry in owner.get("constraints") or ():
        kind, columns = entry["type"], entry.get("columns")
        if kind in ("not_null", "primary_key"):
            yield from (("not_null", {"column_name": name} if name else {}) for name in columns or [None])
        if kind in ("unique", "primary_key"):
            yield "unique", {"column_name": f"({', '.join(columns)})"} if columns else {}
        elif kind == "check":
            yield "check", {"expression": entry["expression"]}
        elif kind != "not_null":
            yield f"the constraint {kind}", {}


def _wide_type(declared: str) -> str | None:
    """Numbers are wide, since warehouses differ in what `int` and `real` hold."""
    found = contract_type(declared)
    return re.sub(r"^(int|float)\d+$", r"\g<1>64", found) if found else None
