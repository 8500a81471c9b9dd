"""`data=` and `sources=`: which input of which product each of them replaces."""

from collections.abc import Mapping
from typing import Any

from dataraft_core.definition.product import Product, check_input
from dataraft_core.errors import DefinitionError, choices, refuse
from dataraft_core.plan.graph import graph
from dataraft_core.plan.reading import runs_first

Slot = tuple[str, str]
"""A product's id, and the name of one of its inputs."""


def replaced_inputs(
    root: Product, data: Any, sources: Mapping[str, Any] | None, follow_products: bool = True
) -> dict[Slot, Any]:
    """Return what is to be read in place of each input that the options replace.

    Without `follow_products`, `data` takes the place of an upstream product, and not of that product's own input.
    """
    if data is not None and sources is not None:
        if not (isinstance(sources, Mapping) and sources and sources.keys() <= root.rule_inputs.keys()):
            raise DefinitionError("Pass data= or sources=, not both. Only the inputs of rules can go with data=.")
        return replaced_inputs(root, data, None, follow_products) | replaced_inputs(root, None, sources)
    if not isinstance(sources, Mapping | None):
        raise DefinitionError("sources= takes a dict of inputs by name. Pass a lone input as data=.")
    if data is not None:
        check_input("data=", data)
        return {_leaf(root, "data=", follow_products): data}
    if not sources:
        return {}

    products = graph(root, needs=_run_first)
    names = dict.fromkeys([*root.inputs, *root.rule_inputs, *(name for name in products if name != root.id)])
    unknown = [name for name in sources if name not in names]
    refuse(f"sources= has no {name!r} to replace. The names are: {choices(names)}." for name in unknown)
    slots: dict[Slot, Any] = {}
    for name, value in sources.items():
        check_input(f"sources[{name!r}]", value)
        if name in root.inputs and name in products and root.inputs[name] is not products[name]:
            raise DefinitionError(f"sources= is ambiguous: {name!r} is both an input and the id of another product.")
        current = {**products, **root.rule_inputs, **root.inputs}[name]
        slot = (root.id, name)
        if isinstance(current, Product) and current.id in products:
            slot = _leaf(current, f"sources[{name!r}]")
        if slots.setdefault(slot, value) is not value:
            raise DefinitionError(f"sources= replaces the input of {slot[0]} twice.")
    return slots


def _run_first(product: Product) -> list[Product]:
    return [upstream for upstream in product.upstream if runs_first(upstream, product)]


def _leaf(product: Product, option: str, follow_products: bool = True) -> Slot:
    """Return the input at the end of a chain of single inputs. Replacing there keeps every gate on the way."""
    while len(product.inputs) <= 1:
        name, value = next(iter(product.inputs.items()), ("input", None))
        if not (follow_products and isinstance(value, Product)) or not runs_first(value, product):
            return product.id, name
        product = value
    raise DefinitionError(
        f"{option} is ambiguous: {product.id} has the inputs {choices(product.inputs)}. Name one in sources=."
    )
