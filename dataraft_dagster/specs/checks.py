"""A product's Dagster checks: a few for the contract, so that a wide table stays readable, and one for each rule."""

from collections.abc import Sequence
from dataclasses import dataclass

from dataraft_core import Product
from dataraft_core.api.orchestration import VALUE_CONSTRAINTS, promises, refuse
from dataraft_dagster.specs.names import clashes, plain_name

SLA = "sla"
_CONTRACT = {
    "contract_schema": (("schema",), "The delivery has the contract's columns, and every record is a whole row."),
    "contract_delivery": (
        ("nonempty", "partition"),
        "The delivery is not empty, belongs to its partition, and undoes nothing that is published.",
    ),
    "contract_types": (("type",), "Every value has its column's type, or converts to it exactly."),
    "contract_not_null": (("not_null",), "Required columns hold no null."),
    "contract_key": (("unique_key", "unique"), "No two rows share the key, or a value of a unique column."),
    "contract_values": (VALUE_CONSTRAINTS, "Values keep to their bounds, allowed sets, patterns and lengths."),
    "contract_changes": (
        ("order", "max_deleted"),
        "Each change has an order that can be believed, and not too many rows are deleted.",
    ),
}
_GROUP_OF = {kind: name for name, (kinds, _) in _CONTRACT.items() for kind in kinds}


@dataclass(frozen=True)
class CheckGroup:
    """One Dagster check, and the names of the gate's checks that it stands for."""

    name: str
    members: Sequence[str]
    description: str
    blocking: bool

    @property
    def occasional(self) -> Sequence[str]:
        """The checks that it also stands for, which a result lists only if they have something to say."""
        return ("max_deleted", "withdrawn", "missing_files", "erased") if self.name == "contract_delivery" else ()


def check_groups(product: Product) -> list[CheckGroup]:
    members: dict[str, list[str]] = {name: [] for name in _CONTRACT}
    for check in promises(product):
        if check not in product.rules:
            members[_GROUP_OF[check.partition(":")[0]]].append(check)
    groups = [CheckGroup(name, found, _CONTRACT[name][1], True) for name, found in members.items() if found]
    groups += [
        CheckGroup(plain_name(name), [name], rule.summary, rule.action != "warn")
        for name, rule in product.rules.items()
    ]
    rules = [(plain_name(name), f"the rule {name!r} of {product.id}") for name in product.rules]
    refuse(clashes([*((name, "a built-in check") for name in (*_CONTRACT, SLA)), *rules]))
    return groups
