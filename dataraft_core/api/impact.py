"""Which products and metrics a change of contract reaches."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from dataraft_core.definition import sql
from dataraft_core.definition.compatibility import ContractDiff
from dataraft_core.definition.lineage import column_lineage
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.errors import choices
from dataraft_core.execution.result import Result


@dataclass(frozen=True)
class Affected:
    """A product or a metric, and how the change reaches it."""

    kind: Literal["product", "metric"]
    name: str
    reason: str

    def describe(self) -> dict[str, str]:
        return dataclasses.asdict(self)

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {self.reason}"


def affected(
    product_id: str, diff: ContractDiff, products: Iterable[Product], metrics: Iterable[Any] = ()
) -> list[Affected]:
    """The products that could break or be blocked by the change, nearest first, and then the metrics.

    SQL is read for the columns that it uses. A Python transform is taken to use all of them.
    """
    metrics = list(metrics)
    consumers = _consumers([*products, *(metric.product for metric in metrics if isinstance(metric.product, Product))])
    impact = _Impact(product_id, diff)
    reasons = {product.id: why for product in consumers[product_id] if (why := next(impact.on_product(product), None))}
    waiting = deque(reasons)
    while waiting:
        upstream = waiting.popleft()
        for product in consumers[upstream]:
            if product.id not in reasons and product.id != product_id:
                reasons[product.id] = f"depends on {upstream}"
                waiting.append(product.id)

    found = [Affected("product", name, reason) for name, reason in reasons.items()]
    for metric in metrics:
        measured = _id(metric.product) or metric.product
        if measured in reasons:
            found.append(Affected("metric", metric.name, f"is measured on {measured}"))
        elif measured == product_id and (why := impact.on_metric(metric)):
            found.append(Affected("metric", metric.name, why))
    return found


@dataclass(frozen=True)
class _Impact:
    """What the change means for those that read the product directly."""

    product: str
    diff: ContractDiff

    def on_product(self, consumer: Product) -> Iterator[str]:
        for name, part in consumer.inputs.items():
            if _id(part) == self.product:
                yield from filter(None, [self._through(self._read_by(consumer, name)), self._surplus(consumer, name)])
        for name, reference in consumer.references.items():
            if _id(reference.to) == self.product and (why := self._through(reference.target_columns)):
                yield f"its reference {name} {why}"

    def on_metric(self, metric: Any) -> str | None:
        measured = sql.expression(metric.expression).columns(self.diff.old.columns)
        return self._through([*measured, *metric.dimensions, metric.time])

    def _through(self, used: Collection[str | None]) -> str | None:
        broken = dict.fromkeys(change.column for change in self.diff.changes if change.breaks_consumers)
        folded = {name.casefold() for name in used if name}
        if hit := [name for name in broken if name and name.casefold() in folded]:
            return f"uses {choices(hit)} of {self.product}"
        return f"reads {self.product}, which now promises less about its rows" if None in broken else None

    def _read_by(self, consumer: Product, name: str) -> list[str]:
        columns, steps = list(self.diff.old.columns), consumer.transform
        if not steps or not isinstance(steps[0], str):
            return columns
        queries = [sql.query(step) for step in steps if isinstance(step, str)]
        reading = [queries[0], *(query for query in queries[1:] if name.casefold() in query.tables - {"input"})]
        return [column for query in reading for column in query.columns(columns)]

    def _surplus(self, consumer: Product, name: str) -> str | None:
        """Even an optional new column blocks a consumer that passes it on into a contract that lacks it."""
        if not consumer.contract or consumer.contract.allow_extra:
            return None
        known = {column.casefold() for column in (*self.diff.old.columns, *consumer.contract.columns)}
        inputs = {other: list(_columns(part)) for other, part in consumer.inputs.items()}
        made = column_lineage(consumer.transform, inputs | {name: list(self.diff.new.columns)})
        new = {column.casefold() for column in self.diff.new.columns} - known
        passed = [column for column in made if column.casefold() in new]
        return f"passes on {choices(passed)} of {self.product}, which its own contract lacks" if passed else None


def _consumers(products: list[Product]) -> defaultdict[str, list[Product]]:
    """The direct consumers of each id, among these products and all that they are built on."""
    found, seen = defaultdict(list), set()
    waiting = deque(products)
    while waiting:
        if (product := waiting.popleft()).id not in seen:
            seen.add(product.id)
            waiting += product.upstream
            parts = [*product.inputs.values(), *(reference.to for reference in product.references.values())]
            for upstream in dict.fromkeys(filter(None, map(_id, parts))):
                found[upstream].append(product)
    return found


def _id(part: Any) -> str | None:
    return part.id if isinstance(part, Product) else part.product if isinstance(part, Release | Result) else None


def _columns(part: Any) -> Iterable[str]:
    return part.contract.columns if isinstance(part, Product) and part.contract else ()
