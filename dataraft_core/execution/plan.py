"""Validating a whole graph of products before anything is read."""

import fnmatch
import os
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import Any

from dataraft_core.definition import sql
from dataraft_core.definition.address import is_url, scrub
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, capabilities_of, is_table
from dataraft_core.definition.rule import Rule
from dataraft_core.errors import DefinitionError, choices, refuse, wrap
from dataraft_core.execution.describe import address_of
from dataraft_core.execution.settings import Settings
from dataraft_core.gate.promises import waivable


def graph(*roots: Product) -> dict[str, Product]:
    """Every product that the roots need, by id, each after those that it needs."""
    found: dict[str, Product] = {}
    for product in walk(roots):
        if not _same(found.setdefault(product.id, product), product):
            raise DefinitionError(
                f"Two different products have the id {product.id!r}. Use one definition, or rename one."
            )
    return found


def walk(
    roots: Iterable[Product], needs: Callable[[Product], Iterable[Product]] = lambda product: product.upstream
) -> Iterator[Product]:
    """Each definition once, after those that it needs. It does not recurse, so a chain may be of any length."""
    seen: set[int] = set()
    path: dict[str, Product] = {}
    waiting = [iter(roots)]
    while waiting:
        product = next(waiting[-1], None)
        if product is None:
            waiting.pop()
            if path:
                yield path.popitem()[1]
        elif product.id in path:
            raise DefinitionError(f"The products form a cycle: {' -> '.join([*path, product.id])}.")
        elif id(product) not in seen:
            seen.add(id(product))
            path[product.id] = product
            waiting.append(iter(needs(product)))


def validate(root: Product, settings: Settings) -> None:
    products = graph(root)
    problems = list(call_problems(root, settings))
    for product in walk([root], _always_run):
        problems += run_problems(product, settings)
    problems += _waiver_problems(products, settings)
    problems += wiring_problems(products, settings.business_date, with_ports=settings.write)
    refuse(problems)
    if settings.write:
        refuse(_shared_table_problems(products))


def call_problems(root: Product, settings: Settings) -> Iterator[str]:
    if settings.cache and not root.code_version:
        yield f"cache=True needs a code_version on {root.id}, since a change to Python code cannot be seen."
    if settings.cache and settings.write and not root.keeps_releases:
        yield needs_releases(root, "cache=True")
    if unknown := set(settings.ports or ()) - set(root.outputs):
        yield f"{root.id} has no port {choices(unknown)}. Its ports are: {choices(root.outputs)}."


def run_problems(product: Product, settings: Settings) -> Iterator[str]:
    """What keeps one product from running with these settings."""
    day, daily = settings.business_date, product.daily
    if not product.inputs:
        yield f"{product.id} has no source. Give it one, or pass data=."
    if not day and (reasons := list(date_users(product, settings.write))):
        yield f"{product.id} needs a business_date, for {choices(reasons)}."
    if day and daily and not daily.covers(day):
        yield f"{day} is outside the dates of {product.id}: {daily.start or 'any'} to {daily.end or 'any'}."
    for upstream in product.inputs.values():
        whole = isinstance(upstream, Product) and upstream.partition_by and not (daily and upstream.daily)
        if whole and upstream.outputs and not upstream.keeps_releases:
            yield needs_releases(upstream, f"Giving all partitions to {product.id}")


def wiring_problems(products: dict[str, Product], day: date | None = None, with_ports: bool = True) -> Iterator[str]:
    """Mistakes in adapters and their addresses, which hold for any run."""
    taken: dict[str, str] = {}
    for product in products.values():
        context = Context("", product.id, product.contract, day)
        checks = (rule.check for rule in product.rules.values() if isinstance(rule, Rule))
        ports = {name: output.target for name, output in product.outputs.items()} if with_ports else {}
        for adapter in (
            *_sources(product),
            *product.transform,
            *checks,
            *ports.values(),
            *product.catalogs * with_ports,
        ):
            yield from (f"{product.id}: {problem}" for problem in _adapter_problems(adapter))
        sources = [source for part in graph(product).values() for source in _sources(part)] if ports else []
        inputs = [place for source in sources for place in _places(source, context)]
        for name, target in ports.items():
            port = f"the port {name} of {product.id}"
            yield from _target_problems(product, port, target, context)
            for place in _places(target, context):
                if any(_covers(source, place) for source in inputs):
                    yield f"Writing {port} would overwrite an input: {place}."
                if taken.setdefault(place, port) != port:
                    yield f"Both {taken[place]} and {port} write to {place}."


def needs_releases(product: Product, feature: str) -> str:
    return f"{feature} needs releases, so the first port of {product.id} must keep them, as Lake and Rds do."


def is_dated(adapter: Any) -> bool:
    """Whether an adapter's address depends on the business date."""
    return not is_table(adapter) and getattr(adapter, "dated", False) is True


def _always_run(product: Product) -> list[Product]:
    """A referenced product that has a port may already be published, and then it does not run."""
    inputs = product.inputs.values()
    return [other for other in product.upstream if not other.outputs or any(other is part for part in inputs)]


def date_users(product: Product, write: bool) -> Iterator[str]:
    """The parts of a product that cannot do without a business date."""
    if any(map(is_dated, _sources(product))):
        yield "the path of a source"
    if any(isinstance(step, str) and sql.query(step).dated for step in product.transform):
        yield "its transform"
    if write:
        yield from ["its daily partitions"] * bool(product.daily)
        yield from (
            f"the port {name}" for name, output in product.outputs.items() if output.sla or is_dated(output.target)
        )
        yield from (
            f"the rule {name}"
            for name, rule in product.rules.items()
            if isinstance(rule, Rule) and rule.sql and rule.sql.dated
        )


def _shared_table_problems(products: dict[str, Product]) -> Iterator[str]:
    """Two addresses may lead to one table, which only the database can tell. So this may connect, but reads no row."""
    ports = [
        (product, name, output.target) for product in products.values() for name, output in product.outputs.items()
    ]
    for number, (product, name, target) in enumerate(ports):
        if not hasattr(target, "shared_table"):
            continue
        port = f"the port {name} of {product.id}"
        for source in (source for part in graph(product).values() for source in _sources(part)):
            if table := target.shared_table(source):
                yield f"Writing {port} would overwrite an input: the table {table}."
        for other, other_name, other_target in ports[:number]:
            if table := target.shared_table(other_target):
                yield f"Both the port {other_name} of {other.id} and {port} write to the table {table}."


def _waiver_problems(products: dict[str, Product], settings: Settings) -> Iterator[str]:
    if settings.waivers:
        allowed = dict.fromkeys(name for product in products.values() for name in waivable(product))
        for name in (name for waiver in settings.waivers for name in waiver.checks if name not in allowed):
            yield f"{name!r} cannot be waived. Only rules and value constraints can: {choices(allowed)}."


def _target_problems(product: Product, port: str, target: Any, context: Context) -> Iterator[str]:
    able = capabilities_of(target)
    if hasattr(target, "port_problems"):
        yield from target.port_problems(context)
    elif able.read and not able.write:
        yield f"The target of {port} can only be read."
    if product.partition_by and able.replaces and (not able.partitions or (is_dated(target) and not product.daily)):
        remedy = (
            "Put {business_date} in its path, or use a lake or a database"
            if product.daily
            else "Use a lake or a database"
        )
        yield f"Each delivery to {port} would erase the other partitions. {remedy}."


def _adapter_problems(adapter: Any) -> Iterator[str]:
    if hasattr(adapter, "validate") and not is_table(adapter):
        try:
            adapter.validate()
        except DefinitionError as error:
            yield from error.problems
        except (ValueError, TypeError) as error:
            yield f"{type(adapter).__name__} is not valid: {scrub(str(error))}"
        except Exception as error:
            raise wrap(DefinitionError, f"{type(adapter).__name__} is not valid", error) from error


def _sources(product: Product) -> list[Any]:
    parts = (*product.inputs.values(), *(reference.to for reference in product.references.values()))
    return [part for part in parts if not isinstance(part, Product) and not is_table(part)]


def _places(adapter: Any, context: Context) -> list[str]:
    addresses = adapter.addresses(context) if hasattr(adapter, "addresses") else [address_of(adapter, context)]
    return [address if is_url(address) else os.path.realpath(address) for address in filter(None, addresses)]


def _covers(source: str, place: str) -> bool:
    """An input may be a file, a folder or a pattern."""
    return place == source or place.startswith(source + "/") or fnmatch.fnmatchcase(place, source)


def _same(first: Product, second: Product) -> bool:
    try:
        return first is second or bool(first == second)
    except (ValueError, TypeError):
        # Comparing data frames gives a frame, not an answer.
        return False
