"""From a call's arguments to the plan of a bundle."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from dataraft_core.api import shorthand
from dataraft_core.api.planning import config_of
from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.errors import DefinitionError, choices, refuse
from dataraft_core.plan.bundle import BundlePlan
from dataraft_core.plan.graph import graph
from dataraft_core.plan.inputs import PublishedInput
from dataraft_core.plan.overrides import Slot, replaced_inputs
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.planner import Planner
from dataraft_core.plan.releases import CurrentReleases


def bundle_plan(
    bundle: Bundle,
    execution: ExecutionConfig | None = None,
    sources: Mapping[str, Any] | None = None,
    members: Any = None,
    lake: Any = None,
    published: Callable[[Product], Any] | None = None,
) -> BundlePlan:
    """Plan a bundle. `published` gives the input that stands for an upstream product which is no member."""
    delivered = _delivered(bundle, members)
    plans: dict[str, Plan] = {}
    releases = CurrentReleases()

    def stand_in(product: Product) -> Any:
        if product.id not in bundle.products:
            return published(product) if published else None
        if product.id in delivered:
            return None
        return PublishedInput(lambda: releases.of(plans[product.id].first_port))

    config = config_of(bundle.as_product, execution)
    planner = Planner(shorthand, config, _replaced(bundle, sources, delivered, published is None), stand_in)
    for product in graph(*bundle.members).values():
        if product.id in bundle.products:
            plans[product.id] = planner.plan(bundle.products[product.id], lake)
    bypassed = next(filter(None, (plan.bypassed for plan in plans.values())), None)
    own = replace(planner.plan(bundle.as_product), ports={}, bypassed=bypassed, is_redirected=lake is not None)
    plan = BundlePlan(bundle, own, plans, [id for id in plans if id in delivered])
    refuse(plan.problems())
    return plan


def _delivered(bundle: Bundle, members: Any) -> Collection[str]:
    if members is None:
        return bundle.products.keys()
    ids = [member.id if isinstance(member, Product) else member for member in one_or_many(members)]
    if not ids or not all(id in list(bundle.products) for id in ids):
        raise DefinitionError(f"members= takes a list of the members of {bundle.id}: {choices(bundle.products)}.")
    return ids


def _replaced(
    bundle: Bundle, sources: Mapping[str, Any] | None, delivered: Collection[str], follow_products: bool
) -> dict[Slot, Any]:
    """Return what is read in place of each member's input, and of each input of a rule."""
    if not isinstance(sources, Mapping | None):
        raise DefinitionError("sources= takes a dict of inputs by the ids of the members.")
    slots: dict[Slot, Any] = {}
    for name, value in (sources or {}).items():
        readers = [product for product in (*bundle.members, bundle.as_product) if name in product.rule_inputs]
        if name in bundle.products and name not in delivered:
            refuse([f"sources= has an input for {name}, which members= leaves out."])
        elif name in bundle.products and isinstance(value, Mapping):
            slots |= replaced_inputs(bundle.products[name], None, value)
        elif name in bundle.products:
            slots |= replaced_inputs(bundle.products[name], value, None, follow_products)
        elif readers:
            slots |= {(product.id, name): value for product in readers}
        else:
            refuse([f"sources= has no {name!r} to replace. The members are: {choices(bundle.products)}."])
    return slots
