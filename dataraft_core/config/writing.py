"""Writing a product as a project file."""

import dataclasses
from typing import Any

from dataraft_core.adapters.file import File
from dataraft_core.adapters.yamltext import dump_yaml
from dataraft_core.config.environment import escaped
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.frozen import Definition
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Reference, Rule


def project_text(id: str, product: dict[str, Any]) -> str:
    """A project file with one product."""
    return dump_yaml({"version": 1, "products": {id: escaped(product)}})


def file_data(file: File) -> dict[str, Any]:
    """A file adapter, with the options that are set."""
    options = {name: _listed(value) for name, value in file.describe().items() if value not in ({}, ())}
    return {type(file).__name__.lower(): options.pop("path"), **options}


def product_data(product: Product) -> dict[str, Any]:
    """All but a product's source and ports. Its rules must be SQL, or references to a product or a path."""
    data: dict[str, Any] = {
        "description": product.description,
        "owner": product.owner,
        "contract": product.contract and _contract_data(product.contract),
        "rules": {name: _rule_data(rule) for name, rule in product.rules.items()},
        "partition_by": product.partition_by,
    }
    if product.period:
        data["partition_by"] = {name: value for name, value in product.period.describe().items() if value}
        if product.period.timezone == "UTC":
            del data["partition_by"]["timezone"]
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


def _rule_data(rule: Rule | Reference) -> Any:
    data = _declared(rule)
    if isinstance(rule, Reference):
        return {"reference": data.pop("columns"), **data, "to": getattr(rule.to, "id", rule.to)}
    return data if len(data) > 1 else rule.check


def _declared(subject: Definition) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    values = ((field, getattr(subject, field.name)) for field in dataclasses.fields(subject))
    return {field.name: _listed(value) for field, value in values if value != field.default}


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value
