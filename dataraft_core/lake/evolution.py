"""What may change from one release to the next."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from dataraft_core.definition.protocols import Context
from dataraft_core.definition.types import arrow_type, type_name
from dataraft_core.errors import DefinitionError, UnfitError, choices


def contract_versions(previous: Mapping[str, Any] | None, context: Context) -> dict[str, str]:
    """The fingerprint of every contract version used so far. A version never changes its meaning."""
    used, contract = dict(previous["contracts"]) if previous else {}, context.contract
    if contract is None:
        if used:
            raise UnfitError(f"{context.product} was released under a contract, so it cannot go on without one.")
        return used
    if used.setdefault(contract.version or "", contract.fingerprint) != contract.fingerprint:
        label = f"version {contract.version}" if contract.version else "no version"
        raise UnfitError(
            f"{context.product} was released under a different contract with {label}. Give this one a new version."
        )
    return used


def table_columns(schema: pa.Schema, context: Context, kept: Mapping[str, str]) -> dict[str, str]:
    """The table's types after this delivery. `kept` holds those of the partitions that stay, if any do."""
    columns = {field.name: type_name(field.type) for field in schema}
    for name, kind in columns.items():
        try:
            arrow_type(kind)
        except DefinitionError:
            raise UnfitError(f"A lake cannot hold {name}, of type {kind}. Convert it in a transform.") from None
    if not kept:
        return columns
    folded = {name.casefold() for name in kept}
    declared = context.contract.columns if context.contract else {}
    added = [name for name in columns if name not in kept]
    problems = [
        f"{name} is {kind} but was {kept[name]}" for name, kind in columns.items() if kept.get(name, kind) != kind
    ]
    problems += [
        f"{name} differs from an earlier column only by letter case" for name in added if name.casefold() in folded
    ]
    problems += [f"the new column {name} is required" for name in added if name in declared and declared[name].required]
    if problems:
        raise UnfitError(
            f"The delivery does not fit the partitions that {context.product} keeps: {choices(problems)}. "
            "Declare the earlier types and make new columns optional, or publish under a new id."
        )
    return {**kept, **columns}
