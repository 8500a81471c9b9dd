"""Definitions, adapters and results as JSON-ready data with no secrets and no rows."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from dataraft_core.definition.address import scrub
from dataraft_core.definition.contract import Contract
from dataraft_core.definition.frozen import Definition
from dataraft_core.definition.lineage import Lineage, column_lineage
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, is_path, is_table
from dataraft_core.definition.rule import Reference, Rule, Waiver
from dataraft_core.definition.types import type_name
from dataraft_core.execution.result import Receipt, Result


def describe(subject: Any) -> Any:
    match subject:
        case Result():
            return _result(subject)
        case Product():
            return _product(subject)
        case Rule():
            return _fields(subject) | {"check": describe_step(subject.check)}
        case Reference():
            return _fields(subject) | {"to": describe_input(subject.to)}
        case Contract() | Waiver():
            return subject.describe()
        case Definition() if not hasattr(subject, "describe"):
            return _fields(subject)
    return describe_input(subject)


def describe_input(part: Any) -> dict[str, Any]:
    """An input or an adapter. What an adapter says of itself is scrubbed, in case it says too much."""
    if isinstance(part, Product):
        return {"kind": "product", "product": part.id}
    if isinstance(part, Result):
        address = next((receipt.address for receipt in part.ports.values()), None)
        held = part.release.describe() if part.release else {"address": address}
        return {"kind": "result", "product": part.product, "run_id": part.run_id, **held}
    if is_path(part):
        return {"kind": "path", "path": scrub(str(part))}
    if is_table(part):
        return {"kind": "table"}
    if hasattr(part, "__qualname__"):
        return {"kind": "function", "name": part.__qualname__}
    said = part.describe() if hasattr(part, "describe") else {}
    return {"kind": type(part).__name__, **scrub(said if isinstance(said, Mapping) else {"description": said})}


def describe_port(product: Product, context: Context) -> dict[str, Any]:
    """A product's first port, read as an input."""
    return describe_input(product.primary) | {"product": product.id, "address": address_of(product.primary, context)}


def describe_step(step: Any) -> Any:
    return step if isinstance(step, str) else describe_input(step)


def address_of(adapter: Any, context: Context) -> str | None:
    address = getattr(adapter, "address", None)
    return scrub(address(context)) if callable(address) else None


def provenance(result: Result) -> dict[str, Any]:
    """What is stored with a delivery, so that it can be accounted for without the evidence folder."""
    product = result.definition
    return {
        "business_date": scrub(result.business_date),
        "digest": result.digest,
        "engine": result.engine,
        "code_version": product.code_version,
        "contract": product.contract.describe() if product.contract else None,
        "partition_by": describe(product.partition_by) if product.daily else product.partition_by,
        "validation": result.validation,
        "rows_read": result.rows_read,
        "rows": result.rows,
        "checks": [check.describe() for check in result.checks.values()],
        "waivers": result.waivers,
        "inputs": result.inputs,
    }


def lineage_of(result: Result) -> Lineage:
    inputs = {name: result.inputs.get(name, {}).get("columns", ()) for name in result.definition.inputs}
    traced = {name.casefold(): made for name, made in column_lineage(result.definition.transform, inputs).items()}
    names = result.delivery.schema.names if result.delivery else ()
    return {name: traced[name.casefold()] for name in names if traced.get(name.casefold())}


def _result(result: Result) -> dict[str, Any]:
    product, schema = result.definition, result.delivery.schema if result.delivery else ()
    declared = product.columns
    return {
        "run_id": result.run_id,
        "product": product.id,
        "owner": product.owner,
        "description": product.description,
        "status": result.status,
        "started_at": result.started_at.isoformat(),
        "finished_at": result.finished_at.isoformat() if result.finished_at else None,
        "lifecycle": [{"state": state, "at": at.isoformat()} for state, at in result.lifecycle],
        **provenance(result),
        "columns": [
            {
                "name": field.name,
                "type": type_name(field.type),
                "description": getattr(declared.get(field.name), "description", None),
            }
            for field in schema
        ],
        "column_lineage": {name: scrub(made) for name, made in lineage_of(result).items()},
        "ports": {name: _receipt(receipt) for name, receipt in result.ports.items()},
        "release": result.release.describe() if result.release else None,
        "upstream": {name: {"run_id": run.run_id, "status": run.status} for name, run in result.upstream.items()},
        "reject_file": result.reject_file,
        "workdir": result.workdir,
        "error": result.failure and {"kind": type(result.failure).__name__, "message": str(result.failure)},
    }


def _receipt(receipt: Receipt) -> dict[str, Any]:
    return scrub(dataclasses.asdict(receipt))


def _product(product: Product) -> dict[str, Any]:
    return {
        "id": product.id,
        "inputs": {name: describe_input(part) for name, part in product.inputs.items()},
        "transform": [describe_step(step) for step in product.transform],
        "contract": product.contract.describe() if product.contract else None,
        "rules": {name: describe(rule) for name, rule in product.rules.items()},
        "outputs": {name: describe(output) for name, output in product.outputs.items()},
        "partition_by": describe(product.partition_by) if product.daily else product.partition_by,
        "catalogs": [describe_input(catalog) for catalog in product.catalogs],
        "code_version": product.code_version,
        "execution": product.execution and describe(product.execution),
        "owner": product.owner,
        "description": product.description,
    }


def _fields(subject: Definition) -> dict[str, Any]:
    def described(value: Any) -> Any:
        is_part = isinstance(value, Definition) or any(
            hasattr(value, verb) for verb in ("write", "execute", "read", "evaluate")
        )
        return describe(value) if is_part else None if is_table(value) or callable(value) else scrub(value)

    return {field.name: described(getattr(subject, field.name)) for field in dataclasses.fields(subject)}
