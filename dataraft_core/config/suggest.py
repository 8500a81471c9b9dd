"""Proposing promises that every delivery in the lake has kept, and that the product does not make yet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.api.planning import plan_for
from dataraft_core.definition.contract import Column
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Rule
from dataraft_core.definition.slice import WHOLE
from dataraft_core.definition.types import is_number
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DefinitionError, NoReleaseError
from dataraft_core.gate.batch_checks import without_nan
from dataraft_core.history.exact import FEWEST

_MOST_DELIVERIES, _MOST_ALLOWED, _RAREST_ALLOWED = 365, 12, 5


@dataclass(frozen=True)
class Suggestion:
    subject: str
    """A column or a rule."""
    setting: dict[str, Any]
    evidence: str


@dataclass
class _Seen:
    """What one column has held, in all rows."""

    nulls: int = 0
    negatives: int = 0
    values: dict[str, int] | None = None
    """How often each text has come, while there are few."""
    last_new: int = 0
    """The number of the last delivery that brought a new one."""

    def add(self, cells: pa.ChunkedArray, delivery: int) -> None:
        self.nulls += cells.null_count
        if is_number(cells.type):
            self.negatives += pc.sum(pc.less(cells, 0)).as_py() or 0
        if self.values is None or cells.type != pa.string():
            return
        counted = cells.drop_null().value_counts()
        for entry in counted[: _MOST_ALLOWED + 1].to_pylist():
            if entry["values"] not in self.values:
                self.last_new = delivery
            self.values[entry["values"]] = self.values.get(entry["values"], 0) + entry["counts"]
        if len(self.values) > _MOST_ALLOWED:
            self.values = None


def suggestions(product: Product) -> tuple[int, list[Suggestion]]:
    """Return how many deliveries were read, and what all of their rows have kept to.

    Raises:
        DefinitionError: The product has no contract, or no lake.
        NoReleaseError: It has too few deliveries.
    """
    plan = plan_for(product)
    if not product.contract or not (plan.ports and plan.first_port.is_lake):
        raise DefinitionError(f"Suggestions need {product.id} to have a contract, and a Lake as its first port.")
    earlier = plan.first_port.earlier_deliveries(WHOLE, _MOST_DELIVERIES, may_write=False)
    deliveries = [rows for each in earlier if (rows := each.rows())]
    if len(deliveries) < FEWEST:
        raise NoReleaseError(f"Suggestions need {FEWEST} deliveries of {product.id}, and it has {len(deliveries)}.")
    seen = {name: _Seen(values={}) for name in product.columns}
    for number, rows in enumerate(deliveries):
        _look_at(rows, number, seen)
    found = []
    for name, column in product.columns.items():
        if held := list(_held(column, seen[name], deliveries)):
            settings = {option: value for option, value, _ in held}
            found.append(Suggestion(name, settings, "; ".join(evidence for _, _, evidence in held)))
    origins = plan.first_port.release().origins() if product.period else plan.first_port.releases(0)
    for name, rule in product.rules.items():
        verdicts = [each.record.checks[name] for each in origins if name in each.record.checks]
        is_kept = len(verdicts) >= FEWEST and all(check.status == "passed" for check in verdicts)
        # For a rule that a column is filled, `required` says the same.
        if isinstance(rule, Rule) and rule.action == "warn" and is_kept and not name.endswith("_filled"):
            found.append(Suggestion(f"rule {name}", {"action": "block"}, f"passed in all {len(verdicts):,} deliveries"))
    return len(deliveries), found


def _look_at(rows: Delivery, number: int, seen: dict[str, _Seen]) -> None:
    present = [name for name in seen if name in rows.schema.names]
    for name in seen.keys() - present:
        seen[name].nulls += rows.rows
    for batch in map(without_nan, rows.tables(present)):
        for name in present:
            seen[name].add(batch[name], number)


def _held(column: Column, seen: _Seen, deliveries: Sequence[Delivery]) -> Iterator[tuple[str, Any, str]]:
    """Yield each option that a column could have, with its value and the evidence."""
    rows = sum(each.rows for each in deliveries)
    if not column.required and not seen.nulls:
        yield "required", True, f"filled in all {rows:,} rows"
    if is_number(column.arrow_type) and column.min is None and not seen.negatives and seen.nulls < rows:
        yield "min", 0, "never negative"
    # A value that came late, or only a few times, is a sign that there are more to come.
    is_settled = seen.last_new < len(deliveries) / 4 and min((seen.values or {"": 0}).values()) >= _RAREST_ALLOWED
    if seen.values and column.allowed is None and is_settled:
        yield "allowed", sorted(seen.values), f"no new value in {len(deliveries) - seen.last_new - 1:,} deliveries"
