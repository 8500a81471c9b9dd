"""Writing a product as a project file."""

import dataclasses
from collections.abc import Mapping
from textwrap import indent
from typing import Any

from dataraft_core.adapters.file import File
from dataraft_core.adapters.yamltext import Document, dump_yaml
from dataraft_core.config.environment import escaped
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.frozen import Definition
from dataraft_core.definition.history import History
from dataraft_core.definition.partitioning import partitioning_data
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import AnyRule, Reference


def project_text(id: str, product: dict[str, Any]) -> str:
    """A project file with one product."""
    return dump_yaml({"version": 1, "products": {id: escaped(product)}})


def product_text(id: str, product: dict[str, Any], evidence: Mapping[str, str]) -> str:
    """One product of a project file, with a comment above each of its rules that has evidence."""
    text = dump_yaml({id: escaped({name: value for name, value in product.items() if name != "rules"})}, flow=True)
    rules = ""
    for name, rule in product.get("rules", {}).items():
        rules += f"# {evidence[name]}\n{dump_yaml({name: escaped(rule)}, flow=True)}"
    return text + (f"  rules:\n{indent(rules, '    ')}" if rules else "")


def with_product(project: Document, text: str, product: str) -> str | None:
    """Return the text of a project file with one more product, and all else as it is. None if it has no such place."""
    lines, others = text.splitlines(keepends=True), project.data.get("products")
    if not isinstance(others, dict) or not others:
        return None
    heading, first = project.line(("products",)), project.line(("products", next(iter(others))))
    margin = lines[first - 1].removesuffix(lines[first - 1].lstrip(" "))
    if first == heading or not margin or "{" in lines[heading - 1]:
        return None
    ending = "\r\n" if lines[heading - 1].endswith("\r\n") else "\n"
    return "".join([*lines[:heading], indent(product, margin).replace("\n", ending), *lines[heading:]])


def file_data(file: File) -> dict[str, Any]:
    """A file adapter, with the options that are set."""
    options = {name: _listed(value) for name, value in file.describe().items() if value not in ({}, ())}
    return {type(file).__name__.lower(): options.pop("path"), **options}


def product_data(product: Product) -> dict[str, Any]:
    """All but a product's source and ports. It has no Python code, and its references are to products or paths."""
    data: dict[str, Any] = {
        "description": product.description,
        "owner": product.owner,
        "transform": list(product.transform),
        "contract": product.contract and _contract_data(product.contract),
        "rules": {name: _rule_data(rule) for name, rule in product.rules.items()},
        "partition_by": partitioning_data(product.partition_by),
    }
    return {name: value for name, value in data.items() if value}


def _contract_data(contract: Contract) -> dict[str, Any]:
    data = _declared(contract)
    del data["columns"]
    return data | {"columns": {name: _column_data(column) for name, column in contract.columns.items()}}


def _column_data(column: Column) -> Any:
    data = _declared(column)
    data |= {name: column.promises[name] for name in ("min", "max") if not isinstance(data.get(name, 0), int)}
    if not all(isinstance(value, int | str) for value in column.allowed or ()):
        data["allowed"] = column.promises["allowed"]
    return data if len(data) > 1 else column.type


def _rule_data(rule: AnyRule) -> Any:
    data = _declared(rule)
    if isinstance(rule, History):
        return {"history": rule.action, **{name: value for name, value in data.items() if name != "action"}}
    if isinstance(rule, Reference):
        return {"reference": data.pop("columns"), **data, "to": getattr(rule.to, "id", rule.to)}
    return data if len(data) > 1 else rule.check


def _declared(subject: Definition) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    values = ((field, getattr(subject, field.name)) for field in dataclasses.fields(subject))
    return {field.name: _listed(value) for field, value in values if value != field.default}


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
