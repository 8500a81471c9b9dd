"""A product or a contract as an Open Data Contract, from which an import gives the same promises and verdicts."""

import dataclasses
import math
from decimal import Decimal
from typing import Any

import pyarrow as pa

from dataraft_core.adapters.odcs import values
from dataraft_core.adapters.odcs.quality import exported_rule
from dataraft_core.adapters.odcs.relationships import exported_reference
from dataraft_core.adapters.odcs.standard import ENGINE, UNVERSIONED, VERSIONS
from dataraft_core.adapters.odcs.types import exported_type
from dataraft_core.adapters.yamltext import dump_yaml
from dataraft_core.definition.address import scrub
from dataraft_core.definition.compatibility import contract_of
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Rule
from dataraft_core.definition.types import is_number
from dataraft_core.errors import DefinitionError, choices

# "3.0" means its last revision.
_SPELLINGS = {version[1:4]: version for version in VERSIONS} | {version[1:]: version for version in VERSIONS}


def export_odcs(subject: Product | Contract, version: str = "3.2", *, name: str | None = None) -> dict[str, Any]:
    """JSON-ready data in that `version` of the standard. `name` names the table, in place of the product's id."""
    if not (standard := _SPELLINGS.get(str(version).removeprefix("v"))):
        raise DefinitionError(
            f"There is no ODCS version {version!r} to export. The versions are: {choices(_SPELLINGS)}."
        )
    contract = contract_of(subject)
    product = subject if isinstance(subject, Product) else Product("contract", contract=contract)
    name, owner = name or product.id, product.owner or contract.owner
    team = [{"username": owner, "role": "Owner"}] if standard < "v3.1" else {"name": owner}
    return _filled(
        apiVersion=standard,
        kind="DataContract",
        id=name,
        name=name,
        version=contract.version or UNVERSIONED,
        status="active",
        team=team if owner else None,
        schema=[_table(product, contract, name, standard)],
    )


def export_odcs_yaml(subject: Product | Contract, version: str = "3.2", *, name: str | None = None) -> str:
    """As `export_odcs`, as the text of a YAML file."""
    return dump_yaml(export_odcs(subject, version, name=name))


def _table(product: Product, contract: Contract, table: str, standard: str) -> dict[str, Any]:
    nonempty = {"name": "nonempty", "rule" if standard < "v3.1" else "metric": "rowCount", "mustBeGreaterThan": 0}
    quality, relationships = [] if contract.allow_empty else [nonempty], []
    for name, rule in product.rules.items():
        if isinstance(rule, Rule):
            quality.append({"name": name, **exported_rule(rule)})
        elif standard >= "v3.1" and (relationship := exported_reference(name, rule, table)):
            relationships.append(relationship)
        else:
            quality.append({"name": name, "type": "text", "description": rule.summary})
    properties = [
        _filled(
            name=name,
            description=column.description,
            **_constraints(name, column, standard),
            primaryKey=name in contract.key or None,
            primaryKeyPosition=contract.key.index(name) + 1 if name in contract.key else None,
            partitioned=name == product.partition_column or None,
        )
        for name, column in contract.columns.items()
    ]
    settings = _filled(
        allow_extra=contract.allow_extra or None,
        allow_empty=contract.allow_empty or None,
        partition_by=_filled(**scrub(dataclasses.asdict(product.daily))) if product.daily else product.partition_by,
    )
    return _filled(
        name=table,
        logicalType="object",
        physicalType="table",
        description=product.description or contract.description,
        properties=properties,
        quality=quality,
        relationships=relationships,
        customProperties=[{"property": ENGINE, "value": settings}] if settings else None,
    )


def _constraints(name: str, column: Column, standard: str) -> dict[str, Any]:
    """What the standard has no exact words for goes into a quality entry for DataRaft."""
    found = exported_type(column.arrow_type, has_timestamps=standard >= "v3.1")
    options, promises, rest = found.pop("logicalTypeOptions", {}), column.promises, {}
    if column.type == "binary" and not all(map(_is_text, [column.min, column.max, *(column.allowed or ())])):
        raise DefinitionError(f"The column {name} declares bytes that are not UTF-8, which ODCS cannot hold.")
    for bound, option in (("min", "minimum"), ("max", "maximum")):
        if bound not in promises:
            continue
        value = _value(column, promises[bound])
        if pa.types.is_temporal(column.arrow_type) or (is_number(column.arrow_type) and not isinstance(value, str)):
            options[option] = value
        else:
            rest[bound] = value
    for end in ("min", "max"):
        if (length := promises.get(f"{end}_length")) is not None:
            options[end + ("Items" if found["logicalType"] == "array" else "Length")] = length
    if column.pattern is not None:
        options["pattern"] = values.anchored(column.pattern)

    allowed = list(dict.fromkeys(_value(column, spelled) for spelled in promises.get("allowed", ())))
    quality: list[dict[str, Any]] = []
    if len(allowed) < len(promises.get("allowed", ())):
        rest["allowed"] = promises["allowed"]
    elif allowed and standard >= "v3.2":
        found["enum"] = [{"value": value} for value in allowed]
    elif allowed and standard >= "v3.1":
        quality.append({"metric": "invalidValues", "arguments": {"validValues": allowed}, "mustBe": 0})
    elif allowed:
        quality.append({"rule": "validValues", "validValues": allowed, "mustBe": 0})
    if rest:
        quality.append({"type": "custom", "engine": ENGINE, "implementation": rest})
    return found | {
        "logicalTypeOptions": options,
        "required": column.required,
        "unique": column.unique or None,
        "quality": quality,
    }


def _value(column: Column, spelled: str) -> Any:
    """A declared value as JSON holds it. A number that JSON readers would round stays text."""
    arrow = column.arrow_type
    if column.type == "bool":
        return spelled == "true"
    if pa.types.is_floating(arrow):
        return float(spelled) if math.isfinite(float(spelled)) else spelled
    if not is_number(arrow):
        return spelled
    number = Decimal(spelled)
    return int(number) if number == int(number) else float(number) if Decimal(str(float(number))) == number else spelled


def _is_text(value: Any) -> bool:
    return not isinstance(value, bytes) or value.decode(errors="ignore").encode() == value


def _filled(**entries: Any) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value not in (None, [], {})}
