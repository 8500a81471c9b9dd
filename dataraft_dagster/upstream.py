"""Upstream products as a step sees them: only what they have published, since each has a step of its own."""

from dataclasses import dataclass
from typing import Any

from dataraft_core.api.run import run
from dataraft_core.api.shorthand import resolved, with_parts
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.execution.describe import describe_port


def alone(product: Product) -> Product:
    """The product with adapters for its paths, and nothing behind its upstream ones, however long their chain is."""

    def cut(_: str | None, part: Any) -> Any:
        return part.replace(source=None, transform=(), rules={}) if isinstance(part, Product) else part

    return resolved(with_parts(product, cut))


@dataclass(frozen=True)
class FirstPort:
    """Reads the primary port of a product that keeps no releases."""

    product: Product

    def read(self, context: Context) -> Delivery:
        """In the contract's types, which a text file or SQLite does not keep."""
        product, types = self.product, None
        if product.contract:
            columns = {name: Column(column.type, required=False) for name, column in product.contract.columns.items()}
            types = Contract(columns, allow_extra=True, allow_empty=True)
        reader = Product(product.id, product.primary, contract=types)
        return run(reader, business_date=context.business_date, write=False).checked()

    def describe(self) -> dict[str, Any]:
        return describe_port(self.product, Context("", self.product.id))
