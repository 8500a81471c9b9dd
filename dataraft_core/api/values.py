"""The values of a product's `Each`: those that are expected for a date, and those whose files have come."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from dataraft_core.api.inbox_files import slices_in
from dataraft_core.api.planning import plan_for
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.reading import shares_values


@dataclass(frozen=True)
class Values:
    """One look at a product's lake and sources, for any number of dates. A product with no `Each` needs none."""

    plan: Plan
    execution: ExecutionConfig | None = None
    """Says where an upstream product with no ports is published."""

    def expected(self, day: date | None) -> list[Slice]:
        """Return the slices that are expected for a business date."""
        product = self.plan.product
        if not product.each:
            return [Slice(day)]
        since = {} if product.each.values else self._first_periods
        return [Slice(day, value) for value in product.each.expected(since, day, product.period)]

    def to_run(self, days: Iterable[date | None]) -> list[Slice]:
        """Return the slices that are expected for some business dates, and any others that its sources have."""
        product, runs = self.plan.product, []
        if not product.each:
            return [Slice(day) for day in days]
        since = {} if product.each.values else dict(self._first_periods)
        for day in days:
            found = [value for value in sorted(self._found(day)) if not product.each.problem_of(value)]
            for value in found:
                since.setdefault(value, day if product.period else None)
            expected = product.each.expected(since, day, product.period)
            runs += [Slice(day, value) for value in dict.fromkeys([*expected, *found])]
        return runs

    def refused(self, day: date | None) -> dict[str, str]:
        """Return each name that its sources have for a date and that cannot be delivered, with the reason."""
        each = self.plan.product.each
        return {value: problem for value in sorted(self._found(day)) if each and (problem := each.problem_of(value))}

    @cached_property
    def _release(self) -> Release | None:
        return self.plan.first_port.current_release() if self.plan.ports else None

    @cached_property
    def _first_periods(self) -> Mapping[str, date | None]:
        return self._release.first_periods() if self._release else {}

    def _found(self, day: date | None) -> set[str]:
        return self._by_period.get(day, set()) | self._by_period.get(None, set())

    @cached_property
    def _by_period(self) -> dict[date | None, set[str]]:
        found: dict[date | None, set[str]] = {}
        for part in self._in_sources() if self.plan.product.each else ():
            found.setdefault(part.period, set()).add(part.value)
        return found

    def _in_sources(self) -> Iterator[Slice]:
        """Yield the slices of its files, and those that an input with the same `Each` has published or could."""
        product = self.plan.product
        for source in product.inputs.values():
            if not isinstance(source, Product):
                yield from slices_in(product, source)
            elif shares_values(source.each, product.each):
                upstream = Values(plan_for(source, self.execution), self.execution)
                held = upstream._release
                parts = [*(held.record.division.slices(held.partitions()) if held else ()), *upstream._in_sources()]
                for start, value in parts:
                    if start and source.period and product.period:
                        own = product.period.each(*product.period.overlapping(source.period, start))
                        yield from (Slice(day, value) for day in own)
                    else:
                        yield Slice(value=value)
