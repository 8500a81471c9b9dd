"""Walking products, or their plans, from the furthest upstream on."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Protocol, TypeVar

from dataraft_core.definition.product import Product
from dataraft_core.errors import DefinitionError


class _Named(Protocol):
    @property
    def id(self) -> str: ...


Node = TypeVar("Node", bound=_Named)
_UPSTREAM = attrgetter("upstream")


def graph(*roots: Product, needs: Callable[[Product], Iterable[Product]] = _UPSTREAM) -> dict[str, Product]:
    """Return every product that the roots need, by id, each after those that it needs."""
    found: dict[str, Product] = {}
    for product in walk(roots, needs):
        if not _same(found.setdefault(product.id, product), product):
            raise DefinitionError(
                f"Two different products have the id {product.id!r}. Use one definition, or rename one."
            )
    return found


def walk(roots: Iterable[Node], needs: Callable[[Node], Iterable[Node]] = _UPSTREAM) -> Iterator[Node]:
    """Yield each node once, after those that it needs. It does not recurse, so a chain may be of any length."""
    seen: set[int] = set()
    path: dict[str, Node] = {}
    waiting = [iter(roots)]
    while waiting:
        node = next(waiting[-1], None)
        if node is None:
            waiting.pop()
            if path:
                yield path.popitem()[1]
        elif node.id in path:
            raise DefinitionError(f"The products form a cycle: {' -> '.join([*path, node.id])}.")
        elif id(node) not in seen:
            seen.add(id(node))
            path[node.id] = node
            waiting.append(iter(needs(node)))


def _same(first: Product, second: Product) -> bool:
    try:
        return first is second or bool(first == second)
    except (ValueError, TypeError):
        # Comparing data frames gives a frame, not an answer.
        return False
