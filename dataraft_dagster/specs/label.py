"""The metadata by which a step and the IO manager find the product and the port behind an asset."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from dataraft_core import Product

PRODUCT, PORT = "dataraft/product", "dataraft/port"


class ProductId(str):
    """A product's id that remembers the product, so that an asset's metadata reads well and leads back to it."""

    product: Product
    input_keys: Mapping[str, dg.AssetKey]

    @classmethod
    def of(cls, product: Product, input_keys: Mapping[str, dg.AssetKey]) -> "ProductId":
        name = cls(product.id)
        name.product, name.input_keys = product, input_keys
        return name


def product_of(metadata: Mapping[str, Any] | None) -> Product | None:
    value = (metadata or {}).get(PRODUCT)
    return getattr(getattr(value, "value", value), "product", None)
