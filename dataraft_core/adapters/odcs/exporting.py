"""A product or a contract as an Open Data Contract, from which an import gives the same promises and verdicts."""

import math
from decimal import Decimal
from typing import Any

import pyarrow as pa

from dataraft_core.adapters.odcs import values
from dataraft_core.adapters.odcs.quality import exported_rule
from dataraft_core.adapters.odcs.relationships import exported_reference
from dataraft_core.adapters.odcs.standard import ENGINE, UNVERSIONED, VERSIONS, filled, own_property
from dataraft_core.adapters.odcs.types import exported_type
from dataraft_core.adapters.yamltext import dump_yaml
from dataraft_core.definition.compatibility import contract_of
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.partitioning import partitioning_data
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Reference, Rule
from dataraft_core.definition.types import is_number
from dataraft_core.errors import DefinitionError, choices

# "3.0" means its last revision.
_SPELLINGS = {version[1:4]: version for version in VERSIONS} | {version[1:]: version for version in VERSIONS}


def export_odcs(subject: Product | Contract, version: str = "3.2", *, name: str | None = None) -> dict[str, Any]:
    """Export a product or a contract as an Open Data Contract. It holds no source, port or SLA.

    Args:
        subject: A contract, or a product that has one. A product's rules are exported too.
        version: The version of the standard, such as `3.0`, `3.1` or `3.2`.
        name: Names the table, in place of the product's id.

    Returns:
        The document as JSON-ready data. Importing it gives the same fingerprint and verdicts.

    Raises:
        DefinitionError: The version is unknown, there is no contract, or a column declares bytes that are not UTF-8.
    """
    if not (standard := _SPELLINGS.get(str(version).removeprefix("v"))):
        known = choices(_SPELLINGS)
        raise DefinitionError(f"There is no ODCS version {version!r} to export. The versions are: {known}.")
    contract = contract_of(subject)
    product = subject if isinstance(subject, Product) else Product("contract", contract=contract)
    name, owner = name or product.id, product.owner or contract.owner
    team: Any = filled(name=owner or None)
    if owner and standard < "v3.1":
        team = [{"username": owner, "role": "Owner"}]
    return filled(
        apiVersion=standard,
        kind="DataContract",
        id=name,
        name=name,
        version=contract.version or UNVERSIONED,
        status="active",
        team=team,
        schema=[_table(product, contract, name, standard)],
    )


def export_odcs_yaml(subject: Product | Contract, version: str = "3.2", *, name: str | None = None) -> str:
    """Export a product or a contract as `export_odcs` does, as YAML.

    Args:
        subject: A contract, or a product that has one.
        version: The version of the standard, such as `3.0`, `3.1` or `3.2`.
        name: Names the table, in place of the product's id.

    Returns:
        The text of a YAML file.

    Raises:
        DefinitionError: As for `export_odcs`.
    """
    return dump_yaml(export_odcs(subject, version, name=name))


def _table(product: Product, contract: Contract, table: str, standard: str) -> dict[str, Any]:
    quality, relationships = [], []
    if not contract.allow_empty:
        word = "rule" if standard < "v3.1" else "metric"
        quality.append({"name": "nonempty", word: "rowCount", "mustBeGreaterThan": 0})
    for name, rule in product.rules.items():
        if isinstance(rule, Rule):
            quality.append({"name": name, **exported_rule(rule)})
        elif (
            isinstance(rule, Reference)
            and standard >= "v3.1"
            and (relationship := exported_reference(name, rule, table))
        ):
            relationships.append(relationship)
        else:
            quality.append({"name": name, "type": "text", "description": rule.summary})
    properties = []
    for name, column in contract.columns.items():
        member = filled(name=name, description=column.description, **_constraints(name, column, standard))
        if name in contract.key:
            member |= {"primaryKey": True, "primaryKeyPosition": contract.key.index(name) + 1}
        if name == product.partition_column:
            member["partitioned"] = True
        properties.append(member)
    settings = filled(allow_extra=contract.allow_extra or None, allow_empty=contract.allow_empty or None)
    if product.partition_by:
        settings["partition_by"] = partitioning_data(product.partition_by)
    return filled(
        name=table,
        logicalType="object",
        physicalType="table",
        description=product.description or contract.description,
        properties=properties,
        quality=quality,
        relationships=relationships,
        **own_property(settings),
    )


def _constraints(name: str, column: Column, standard: str) -> dict[str, Any]:
    """Return a column's type and promises. What the standard has no exact words for is a quality entry for DataRaft."""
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
    unit = "Items" if found["logicalType"] == "array" else "Length"
    options |= filled(**{f"min{unit}": promises.get("min_length"), f"max{unit}": promises.get("max_length")})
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
    found |= filled(logicalTypeOptions=options, required=column.required, unique=column.unique or None)
    return found | filled(quality=quality)


def _value(column: Column, spelled: str) -> Any:
    """Return a declared value as JSON holds it. A number that JSON readers would round stays text."""
    if column.type == "bool":
        return spelled == "true"
    if not is_number(column.arrow_type) or not math.isfinite(float(spelled)):
        return spelled
    if pa.types.is_floating(column.arrow_type):
        return float(spelled)
    number = Decimal(spelled)
    if number == int(number):
        return int(number)
    if Decimal(str(float(number))) == number:
        return float(number)
    return spelled


def _is_text(value: Any) -> bool:
    return not isinstance(value, bytes) or value.decode(errors="ignore").encode() == value
