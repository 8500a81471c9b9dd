"""Definitions and adapters as JSON-ready data with no rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

from dataraft_core.definition.address import scrub
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.calendar import Calendar
from dataraft_core.definition.changes import Changes
from dataraft_core.definition.contract import Contract
from dataraft_core.definition.each import Each
from dataraft_core.definition.history import History
from dataraft_core.definition.masking import masked
from dataraft_core.definition.period import Period, plain_days
from dataraft_core.definition.port import ExecutionConfig, Output
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, is_path
from dataraft_core.definition.rule import Reference, Rule, Waiver
from dataraft_core.definition.sla import SLA
from dataraft_core.plan.inputs import SourceInput, input_of

Redact = Callable[[Any], Any]
_BY_FIELD = (Rule, Reference, History, Output, SLA, ExecutionConfig)


def describe(subject: Any, redact: Redact = scrub) -> Any:
    """Describe a definition, an adapter or a step. What adapters and options say goes through `redact`."""
    if subject is None:
        return None
    if isinstance(subject, str):
        return masked(subject) if redact is scrub else subject
    if isinstance(subject, Product):
        return _product(subject, redact)
    if isinstance(subject, Bundle):
        rules = {name: describe(rule, redact) for name, rule in subject.rules.items()}
        members = {member.id: _product(member, redact) for member in subject.members}
        about = {"owner": subject.owner, "description": subject.description}
        return {"id": subject.id, "members": members, "rules": rules, **about}
    if isinstance(subject, Contract | Waiver | Period | Each | Changes):
        return subject.describe()
    if isinstance(subject, _BY_FIELD):
        return {
            field.name: _field(subject, field.name, redact)
            for field in dataclasses.fields(subject)
            if field.name != "token_key"
        }
    return describe_part(subject, redact)


def describe_part(part: Any, redact: Redact = scrub) -> dict[str, Any]:
    """Describe an input or an adapter, as the user gave it."""
    if isinstance(part, Product):
        return {"kind": "product", "product": part.id}
    if is_path(part):
        return {"kind": "path", "path": redact(str(part))}
    source = input_of(part)
    if not isinstance(source, SourceInput):
        return redact(source.describe(Context("", "")))
    described = redact(source.adapter.describe())
    if any(map(source.adapter.has, ("read", "write", "execute"))):
        described["capabilities"] = dataclasses.asdict(source.adapter.capabilities)
    return described


def describe_partitioning(product: Product) -> dict[str, Any] | str | None:
    """Describe a product's periods or, if it has none, name the column that divides its table."""
    return product.period.describe() if product.period else product.partition_column


def _product(product: Product, redact: Redact) -> dict[str, Any]:
    options = {name: reading.options for name, reading in product.readings.items()}
    return {
        "id": product.id,
        "inputs": {name: describe_part(part, redact) | options.get(name, {}) for name, part in product.inputs.items()},
        "transform": [describe(step, redact) for step in product.transform],
        "contract": describe(product.contract),
        "rules": {name: describe(rule, redact) for name, rule in product.rules.items()},
        "outputs": {name: describe(output, redact) for name, output in product.outputs.items()},
        "partition_by": describe_partitioning(product),
        **({"each": product.each.describe()} if product.each else {}),
        "changes": describe(product.changes),
        "max_deleted": product.max_deleted,
        **({"archive": True} if product.archive else {}),
        **({"retention": product.retention.describe()} if product.retention else {}),
        "catalogs": [describe_part(catalog, redact) for catalog in product.catalogs],
        "code_version": product.code_version,
        "execution": describe(product.execution, redact),
        "owner": product.owner,
        "description": product.description,
    }


def _field(subject: Any, name: str, redact: Redact) -> Any:
    value = getattr(subject, name)
    if name == "view":
        return subject.shown_view
    if name in ("check", "sla"):
        return describe(value, redact)
    if name == "inputs":
        return {each: describe_part(part, redact) for each, part in value.items()}
    if isinstance(value, Calendar):
        return value.describe(plain_days().years)
    if name in ("to", "target", "lake") and value is not None and (name == "to" or not is_path(value)):
        return describe_part(value, redact)
    return redact(value)
