"""A bundle: several products that are released all or none."""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY
from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator

from dataraft_core.definition.frozen import Definition, Frozen, FrozenDict, Text, definition
from dataraft_core.definition.history import History
from dataraft_core.definition.period import Period
from dataraft_core.definition.port import ExecutionConfig
from dataraft_core.definition.product import Name, Product
from dataraft_core.definition.protocols import QualityCheck
from dataraft_core.definition.rule import Reference, Rule
from dataraft_core.errors import DefinitionError, choices


def _members(value: Any) -> Any:
    if not isinstance(value, list | tuple) or not all(isinstance(member, Product) for member in value):
        raise DefinitionError("It takes a list of products.")
    return tuple(value)


def _rule(value: Any) -> Rule:
    if isinstance(value, Reference):
        raise DefinitionError("A reference is a rule of the member that has the columns.")
    if isinstance(value, History):
        raise DefinitionError("A history is a rule of each member.")
    return value if isinstance(value, Rule) else Rule(value)


@definition
class Bundle(Definition):
    """Products that are checked together, and released all or none.

    Args:
        id: The bundle's name, of letters, digits, `_`, `-` and `.`.
        members: The products. They have one lake as first port, and those with periods have the same ones.
        rules: Checks by name, each one verdict on the members' whole tables as they would be afterwards. SQL names
            them by their ids, and a function gets them as keyword arguments.
        execution: Where it runs. The default is that of the first member that has one.
        owner: Who answers for it.
        description: What it holds.

    Raises:
        DefinitionError: With every mistake that was found.
    """

    id: Name
    members: Annotated[tuple[Any, ...], BeforeValidator(_members)]
    _: KW_ONLY
    rules: Annotated[Mapping[Text, Annotated[Rule, BeforeValidator(_rule)]], Frozen] = FrozenDict()
    execution: ExecutionConfig | None = None
    owner: str | None = None
    description: str | None = None

    @functools.cached_property
    def products(self) -> Mapping[str, Product]:
        """The members by id."""
        return FrozenDict({member.id: member for member in self.members})

    @property
    def lead(self) -> Product:
        """The member whose periods and deadlines say which business date is due."""

        def rank(member: Product) -> tuple[bool, bool]:
            return member.dated_by is None, not any(output.sla for output in member.outputs.values())

        return min(self.members, key=rank)

    @property
    def period(self) -> Period | None:
        """The periods of its members, if any has some."""
        return next((member.period for member in (self.lead, *self.members) if member.period), None)

    @property
    def references(self) -> Mapping[str, tuple[Product, Reference]]:
        """Each reference from one member to another, with the member that has it, by the name of the bundle's check."""
        found = {}
        for member in self.members:
            for name, reference in member.references.items():
                if isinstance(reference.to, Product) and reference.to.id in self.products:
                    found[f"references/{member.id}/{name}"] = (member, reference)
        return found

    @functools.cached_property
    def as_product(self) -> Product:
        """What stands for it in results and reports: a product with no table of its own, and the bundle's checks."""
        rules: dict[str, Rule | Reference] = {}
        for name, rule in self.rules.items():
            read = {member.id: member for member in self.members if rule.reads(member.id)}
            rules[name] = rule.replace(inputs={**read, **rule.inputs})
        for name, (member, reference) in self.references.items():
            columns = ", ".join(reference.columns)
            description = f"{reference.to.id} must keep each {columns} that {member.id} uses"
            rules[name] = reference.replace(description=description)
            if reference.action == "quarantine":
                # Rows that are published cannot be set aside.
                rules[name] = reference.replace(description=description, action="block", threshold=None)
        execution = self.execution or next((member.execution for member in self.members if member.execution), None)
        return Product(
            self.id, self.lead, rules=rules, execution=execution, owner=self.owner, description=self.description
        )

    def label(self, business_date: date) -> str:
        """Return a business date's name for people, such as `2026-05` for a month."""
        return self.lead.label(business_date)

    def problems(self) -> Iterator[str]:
        """Yield a message for each mistake in the members or the rules."""
        if found := [*self._member_problems(), *self._rule_problems()]:
            yield from (f"Bundle {self.id}: {problem}" for problem in found)
            return
        try:
            _ = self.as_product
        except DefinitionError as error:
            yield from (problem.replace("Product", "Bundle", 1) for problem in error.problems)

    def _member_problems(self) -> Iterator[str]:
        if not self.members:
            yield "it needs at least one member."
        folded = Counter(name.casefold() for name in (self.id, *(member.id for member in self.members)))
        if repeated := [name for name, count in folded.items() if count > 1]:
            yield f"it and each of its members need an id of their own, unlike {choices(repeated)}."
        places = [member.execution or ExecutionConfig() for member in self.members if not member.outputs]
        if len({(str(place.lake), place.layer) for place in places}) > 1:
            yield "its members must share one lake, and one layer of it, as their first port."
        for member in self.members:
            if member.each or (member.period and member.period.restated):
                yield f"its members are released for one period at a time, so {member.id} cannot have Each or covers."
        periods = {member.id: member.period.replace(column="period") for member in self.members if member.period}
        if any(period != next(iter(periods.values())) for period in periods.values()):
            yield f"{choices(periods)} must have the same periods, with one start, end, time zone and calendar."

    def _rule_problems(self) -> Iterator[str]:
        for name, rule in self.rules.items():
            if isinstance(rule.check, QualityCheck):
                yield f"the rule {name} must be SQL or a function."
            elif not any(rule.reads(member.id) for member in self.members):
                example = f"(SELECT count(*) FROM {self.members[0].id}) > 0" if self.members else "a query"
                yield f"the rule {name} must read a member, as in {example}."
            if rule.action == "quarantine" or rule.threshold is not None:
                yield f"the rule {name} is one verdict, so it takes no threshold and cannot quarantine."
            if rule.reads("input") or rule.reads_footer:
                yield f"the rule {name} cannot read input or footer, which only a member's own rules have."
            if taken := rule.inputs.keys() & self.products.keys():
                yield f"the rule {name} has an input with the name of the member {choices(taken)}."

    def __repr__(self) -> str:
        return f"Bundle({self.id!r}, members={list(self.products)}, rules={list(self.rules)})"


def products_in(subjects: Iterable[Product | Bundle]) -> list[Product]:
    """Return the products, with its members in place of each bundle."""
    return [product for each in subjects for product in (each.members if isinstance(each, Bundle) else [each])]


def sharing_problems(bundles: Collection[Bundle], products: Collection[str]) -> Iterator[str]:
    """Yield each member that two bundles have, and each id that a bundle has and another or a product too."""
    ids = Counter([*products, *(bundle.id for bundle in bundles)])
    yield from (f"The bundle {id} needs an id of its own." for id, count in ids.items() if count > 1)
    members = Counter(id for bundle in bundles for id in bundle.products)
    yield from (f"{id} can be a member of only one bundle." for id, count in members.items() if count > 1)
