"""Trying a history rule on the deliveries that a lake holds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from dataraft_core.api.planning import plan_for
from dataraft_core.definition.history import History
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.slice import Slice
from dataraft_core.display.printed import Printed
from dataraft_core.display.text import grid, line, status_text
from dataraft_core.errors import DefinitionError, NoReleaseError
from dataraft_core.history.baseline import span_of
from dataraft_core.history.exact import FEWEST
from dataraft_core.history.finding import Finding
from dataraft_core.history.replay import Replayed, Tried, replay
from dataraft_core.plan.plan import Plan

_SHOWN_ALARMS = 30


@dataclass(frozen=True, repr=False)
class Backtest(Printed):
    """What a history rule would have said of a product's deliveries. It prints as a report.

    Attributes:
        product: The product's id.
        judged: How many deliveries had enough before them to be judged.
        alarms: The findings of each delivery that has some, by its period or its release.
        tried: What became of each planted fault.
    """

    product: str
    judged: int
    alarms: Mapping[str, Sequence[Finding]]
    tried: Sequence[Tried]

    @classmethod
    def of(cls, product: str, replayed: Sequence[Replayed]) -> "Backtest":
        """Sum up the deliveries that were judged."""
        alarms = {each.label: each.findings for each in replayed if each.findings}
        return cls(product, len(replayed), alarms, [tried for each in replayed for tried in each.tried])

    @property
    def blocked(self) -> list[str]:
        """The deliveries that `action="block"` would have blocked."""
        return [label for label, findings in self.alarms.items() if findings[0].is_strong]

    @property
    def verdict(self) -> str:
        """One sentence on how many deliveries would have been stopped, and how many more warned of."""
        stopped, warned = len(self.blocked), len(self.alarms) - len(self.blocked)
        return f"block would have stopped {stopped:,} of {self.judged:,} deliveries, and warned of {warned:,} more"

    def caught(self, gross: bool, blocked: bool = False) -> float | None:
        """Return the share of the gross or the subtle faults that had a finding, or a strong one. None if none fit."""
        found = [each.is_blocked if blocked else each.is_caught for each in self.tried if each.is_gross == gross]
        return sum(found) / len(found) if found else None

    def describe(self) -> dict[str, Any]:
        """Return it as JSON-ready data, with no cell values."""
        alarms = {label: [finding.sentence for finding in found] for label, found in self.alarms.items()}
        shares = {"gross": self.caught(True), "subtle": self.caught(False), "gross_blocked": self.caught(True, True)}
        return {"product": self.product, "judged": self.judged, "alarms": alarms, "blocked": self.blocked, **shares}

    def __rich__(self) -> RenderableType:
        return Group(*self._sections())

    def _sections(self) -> Iterator[RenderableType]:
        yield Text.assemble((self.product, "bold"), f": {self.verdict}")
        rows = [
            [
                label,
                status_text("failed" if found[0].is_strong else "warning"),
                found[0].in_full,
                str(len(found) - 1 or ""),
            ]
            for label, found in list(self.alarms.items())[-_SHOWN_ALARMS:]
        ]
        if rows:
            yield grid(["delivery", "if it blocks", "finding", "more"], rows)
        if len(rows) < len(self.alarms):
            yield line(f"These are the latest {len(rows)}.")
        gross, subtle, blocked = self.caught(True), self.caught(False), self.caught(True, True)
        if gross is not None:
            yield line(f"\nOf planted faults it catches {gross:.0%} of the gross and {subtle:.0%} of the subtle ones.")
            yield line(f"It can block {blocked:.0%} of the gross ones.")
            yield grid(
                ["fault", "kind", "planted", "caught", "blocked"],
                list(self._by_fault()),
                ["planted", "caught", "blocked"],
            )

    def _by_fault(self) -> Iterator[list[str]]:
        for name in dict.fromkeys(each.fault for each in sorted(self.tried, key=lambda each: not each.is_gross)):
            tried = [each for each in self.tried if each.fault == name]
            caught, blocked = sum(each.is_caught for each in tried), sum(each.is_blocked for each in tried)
            kind = "gross" if tried[0].is_gross else "subtle"
            yield [name, kind, str(len(tried)), f"{caught / len(tried):.0%}", f"{blocked / len(tried):.0%}"]


def backtest(
    product: Product,
    *,
    partition: str | None = None,
    last: int = 365,
    planted: int = 20,
    execution: ExecutionConfig | None = None,
) -> Backtest:
    """Judge each delivery in a product's lake by those before it, as `block` would have. Nothing is written.

    Args:
        product: The product. If it has no history rule, the default one is tried.
        partition: The value whose deliveries are judged, if the product has an `Each`.
        last: How many of the latest deliveries are judged.
        planted: In how many of them each kind of fault is planted, in memory.
        execution: Takes the place of the product's own.

    Raises:
        DefinitionError: Its first port is no lake.
        NoReleaseError: It has too few deliveries.
    """
    if not (isinstance(last, int) and isinstance(planted, int) and last > 0 and planted >= 0):
        raise DefinitionError("last= takes a number of deliveries from 1, and planted= one from 0.")
    plan = plan_for(product, execution)
    if not (plan.ports and plan.first_port.is_lake):
        raise DefinitionError(f"A backtest needs the first port of {product.id} to be a Lake.")
    if product.each and partition is None:
        raise DefinitionError(f"{product.id} needs a partition, since each {product.each.column} has its own history.")
    value = None if partition is None else plan.partition(partition)
    if not (replayed := replay_lake(plan, last, planted, value, blocking=True)):
        raise NoReleaseError(f"A backtest needs over {FEWEST} deliveries of {product.id} in its lake.")
    return Backtest.of(product.id, replayed)


def replay_lake(plan: Plan, last: int, planted: int, value: str | None = None, *, blocking: bool) -> list[Replayed]:
    rule = next(iter(plan.product.history_rules.values()), History())
    deliveries = plan.first_port.earlier_deliveries(Slice(value=value), last + span_of(plan.product), may_write=False)
    return list(replay(plan.product, rule.ignore, deliveries, last, planted, blocking))
