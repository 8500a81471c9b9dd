"""From a call's arguments to a plan and its options."""

import os
from collections.abc import Mapping
from datetime import date
from typing import Any

from dataraft_core.api import shorthand
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.errors import DefinitionError
from dataraft_core.plan.overrides import replaced_inputs
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.plan.planner import Planner
from dataraft_core.storage.folder import Folder

Path = str | os.PathLike[str]


def plan_for(
    product: Product,
    execution: ExecutionConfig | None = None,
    data: Any = None,
    sources: Mapping[str, Any] | None = None,
    lake: Any = None,
) -> Plan:
    config = config_of(product, execution)
    return Planner(shorthand, config, replaced_inputs(product, data, sources)).plan(product, lake)


def options_for(
    plan: Plan,
    business_date: date | str | None,
    evidence: Path | None = None,
    partition: str | None = None,
    **more: Any,
) -> Options:
    day = None if business_date is None else plan.business_date(business_date)
    return Options(
        day, None if partition is None else plan.partition(partition), evidence=evidence_folder(evidence), **more
    )


def config_of(product: Product, execution: ExecutionConfig | None) -> ExecutionConfig:
    if not isinstance(product, Product):
        raise DefinitionError(f"Expected a Product, but got a {type(product).__name__}.")
    if not isinstance(execution, ExecutionConfig | None):
        raise DefinitionError(f"execution= takes an ExecutionConfig, not a {type(execution).__name__}.")
    return execution or product.execution or ExecutionConfig()


def evidence_folder(evidence: Path | None) -> Folder | None:
    address = evidence or os.environ.get("DATARAFT_EVIDENCE")
    if not address:
        return None
    if not is_path(address):
        raise DefinitionError(f"evidence= takes the path of a folder, not a {type(address).__name__}.")
    return Folder(address)
