"""Asking every port, before any is written, whether it could ever take a delivery."""

from collections.abc import Collection
from typing import Any

from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, capabilities_of
from dataraft_core.definition.succession import refuse_suspect
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import PublishError, SuspectError, UnfitError, wrap
from dataraft_core.interrupts import raise_if_interrupted


def preflight(product: Product, delivery: Delivery, context: Context, ports: Collection[str] | None) -> list[str]:
    """Raise the first port's refusal. Returns the ports that could tell: one that is down fails when it is written."""
    answered = []
    for name, output in product.outputs.items():
        if ports is not None and name not in ports:
            continue
        try:
            if ask_port(output.target, delivery, context.at_port(product.outputs, name)):
                answered.append(name)
        except SuspectError:
            raise
        except UnfitError as error:
            raise wrap(PublishError, f"the port {name} refuses it", error) from error
    return answered


def ask_port(target: Any, delivery: Delivery, context: Context) -> bool:
    """Raise `UnfitError` if the target refuses the delivery. Returns whether it could tell."""
    try:
        if hasattr(target, "preflight"):
            target.preflight(delivery, context)
        elif capabilities_of(target).replaces:
            refuse_suspect(delivery, context, (), lambda: context.partitions != ())
    except UnfitError:
        raise
    except Exception:
        raise_if_interrupted()
        return False
    return True
