"""Which products and metrics a change of contract reaches."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from dataraft_core.definition import sql
from dataraft_core.definition.compatibility import ContractDiff
from dataraft_core.definition.lineage import column_lineage
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.definition.rule import Rule
from dataraft_core.errors import choices
from dataraft_core.execution.result import Result


@dataclass(frozen=True)
class Affected:
    """A product or a metric that a change reaches.

    Attributes:
        kind: `product` or `metric`.
        name: The product's id, or the metric's name.
        reason: How the change reaches it.
    """

    kind: Literal["product", "metric"]
    name: str
    reason: str

    def describe(self) -> dict[str, str]:
        """Return the fields as JSON-ready data."""
        return dict(vars(self))

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {self.reason}"


def affected(
    product_id: str, diff: ContractDiff, products: Iterable[Product], metrics: Iterable[Any] = ()
) -> list[Affected]:
    """Find the products and metrics that a change of contract could break or block.

    SQL is read for the columns that it uses. A Python transform is taken to use all of them.

    Args:
        product_id: The product whose contract changes.
        diff: The change, from `diff_contracts`.
        products: Where to look: these products, and all that they are built on.
        metrics: The metrics to look at.

    Returns:
        The products, nearest first, and then the metrics.
    """
    metrics = list(metrics)
    consumers = _consumers([*products, *(metric.product for metric in metrics if isinstance(metric.product, Product))])
    reasons = {}
    for product in consumers[product_id]:
        if why := next(_reasons(product_id, diff, product), None):
            reasons[product.id] = why
    waiting = deque(reasons)
    while waiting:
        upstream = waiting.popleft()
        for product in consumers[upstream]:
            if product.id not in reasons and product.id != product_id:
                reasons[product.id] = f"depends on {upstream}"
                waiting.append(product.id)

    found = [Affected("product", name, reason) for name, reason in reasons.items()]
    for metric in metrics:
        if metric.product_id in reasons:
            found.append(Affected("metric", metric.name, f"is measured on {metric.product_id}"))
        elif metric.product_id == product_id:
            used = [*sql.expression(metric.expression).columns(diff.old.columns), *metric.permitted]
            found += [Affected("metric", metric.name, why) for why in _breaks(product_id, diff, used)]
    return found


def _reasons(product_id: str, diff: ContractDiff, consumer: Product) -> Iterator[str]:
    """Yield the ways in which the change reaches a product that reads the changed one directly."""
    for name, source in consumer.inputs.items():
        if _id(source) == product_id:
            yield from _breaks(product_id, diff, _read_by(consumer, name, list(diff.old.columns)))
            if passed := _surplus(diff, consumer, name):
                yield f"passes on {choices(passed)} of {product_id}, which its own contract lacks"
    for name, rule in consumer.rules.items():
        if isinstance(rule, Rule) and product_id in map(_id, rule.inputs.values()):
            used = rule.sql.columns(diff.old.columns) if rule.sql else diff.old.columns
            yield from (f"its rule {name} {why}" for why in _breaks(product_id, diff, used))
    for name, reference in consumer.references.items():
        if _id(reference.to) == product_id:
            yield from (f"its reference {name} {why}" for why in _breaks(product_id, diff, reference.target_columns))


def _breaks(product_id: str, diff: ContractDiff, used: Collection[str]) -> Iterator[str]:
    """Yield the one reason why the change breaks a reader of these columns, if it does."""
    broken = dict.fromkeys(change.column for change in diff.changes if change.breaks_consumers)
    folded = {name.casefold() for name in used}
    if hit := [name for name in broken if name and name.casefold() in folded]:
        yield f"uses {choices(hit)} of {product_id}"
    elif None in broken:
        yield f"reads {product_id}, which now promises less about its rows"


def _read_by(consumer: Product, name: str, columns: list[str]) -> list[str]:
    """Return those of the columns of the input `name` that the consumer uses."""
    if not consumer.transform or not isinstance(consumer.transform[0], str):
        return columns
    first, *later = (sql.query(step) for step in consumer.transform if isinstance(step, str))
    reading = [first, *(query for query in later if name.casefold() in query.tables - {"input"})]
    return [column for query in reading for column in query.columns(columns)]


def _surplus(diff: ContractDiff, consumer: Product, name: str) -> list[str]:
    """Return the new columns that the consumer passes on into a contract that lacks them. Even optional ones block."""
    if not consumer.contract or consumer.contract.allow_extra:
        return []
    known = {column.casefold() for column in (*diff.old.columns, *consumer.columns)}
    new = {column.casefold() for column in diff.new.columns} - known
    inputs: dict[str, list[str]] = {other: [] for other in consumer.inputs}
    inputs |= {other: list(source.columns) for other, source in consumer.inputs.items() if isinstance(source, Product)}
    made = column_lineage(consumer.transform, inputs | {name: list(diff.new.columns)})
    return [column for column in made if column.casefold() in new]


def _consumers(products: list[Product]) -> defaultdict[str | None, list[Product]]:
    """Return the direct consumers of each id, among these products and all that they are built on."""
    found, seen = defaultdict(list), set()
    waiting = deque(products)
    while waiting:
        product = waiting.popleft()
        if product.id not in seen:
            seen.add(product.id)
            waiting += product.upstream
            for upstream in set(map(_id, product.everything_read)):
                found[upstream].append(product)
    return found


def _id(source: Any) -> str | None:
    if isinstance(source, Product):
        return source.id
    return source.product if isinstance(source, Release | Result) else None
