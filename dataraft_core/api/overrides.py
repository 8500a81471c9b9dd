"""`data=`, `sources=`, `lake=` and `execution=`: each gives a changed copy of the graph for one run."""

from collections.abc import Mapping
from typing import Any

from dataraft_core.api.shorthand import as_source, resolved, with_parts
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DefinitionError, choices, refuse
from dataraft_core.execution.describe import describe_input
from dataraft_core.execution.plan import graph
from dataraft_core.lake.lake import Lake


def with_inputs(root: Product, data: Any, sources: Mapping[str, Any] | None) -> Product:
    if data is not None and sources is not None:
        raise DefinitionError("Pass data= or sources=, not both.")
    if not isinstance(sources, Mapping | None):
        raise DefinitionError("sources= takes a dict of inputs by name. Pass a lone input as data=.")
    if data is None and not sources:
        return root
    products = graph(root)
    if data is not None:
        return resolved(_replaced(root, {_leaf(root, "data="): data}))
    names = dict.fromkeys([*root.inputs, *(name for name in products if name != root.id)])
    refuse(
        f"sources= has no {name!r} to replace. The names are: {choices(names)}."
        for name in sources or ()
        if name not in names
    )
    slots: dict[tuple[str, str], Any] = {}
    for name, part in (sources or {}).items():
        if name in root.inputs and name in products and root.inputs[name] is not products[name]:
            raise DefinitionError(f"sources= is ambiguous: {name!r} is both an input and the id of another product.")
        current = root.inputs[name] if name in root.inputs else products[name]
        slot = _leaf(current, f"sources[{name!r}]") if isinstance(current, Product) else (root.id, name)
        if slots.setdefault(slot, part) is not part:
            raise DefinitionError(f"sources= replaces the input of {slot[0]} twice.")
    return resolved(_replaced(root, slots))


def with_destination(root: Product, lake: Any, execution: ExecutionConfig) -> Product:
    if lake is not None:
        return resolved(root.replace(outputs=as_lake(lake)))
    if execution.lake is not None and not root.outputs:
        home = as_lake(execution.lake)
        return root.replace(outputs=home.replace(layer=execution.layer) if execution.layer else home)
    return root


def ports_key(product: Product) -> str:
    """Identifies a product's ports. A run that bypassed them records it, so that its retry does not go to them."""
    return digest_of([describe_input(output.target) for output in product.outputs.values()])


def as_lake(lake: Any) -> Any:
    return Lake(lake) if is_path(lake) else lake


def _leaf(product: Product, asker: str) -> tuple[str, str]:
    """The product and input at the end of a chain of single inputs. Replacing there keeps every gate on the way."""
    while len(product.inputs) <= 1:
        name, part = next(iter(product.inputs.items()), ("input", None))
        if not isinstance(part, Product):
            return product.id, name
        product = part
    raise DefinitionError(
        f"{asker} is ambiguous: {product.id} has the inputs {choices(product.inputs)}. Name one in sources=."
    )


def _replaced(root: Product, slots: Mapping[tuple[str, str], Any]) -> Product:
    done: dict[str, Product] = {}
    for product in graph(root).values():

        def change(name: str | None, part: Any, owner: str = product.id) -> Any:
            if name and (owner, name) in slots:
                return as_source(slots[owner, name], replacing=part)
            return done[part.id] if isinstance(part, Product) else part

        fed = (
            product.replace(source=slots[product.id, "input"])
            if not product.inputs and (product.id, "input") in slots
            else product
        )
        done[product.id] = with_parts(fed, change)
    return done[root.id]
