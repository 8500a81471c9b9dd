"""What changed between two contracts, and whom each change breaks.

A change breaks producers if a delivery that passed could now be blocked. It breaks consumers if something that they
could rely on is no longer promised.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sqlglot

from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.frozen import Definition
from dataraft_core.definition.history import History
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.definition.rule import AnyRule, Rule
from dataraft_core.definition.types import widens
from dataraft_core.errors import DefinitionError, choices


@dataclass(frozen=True)
class Change:
    """One difference. `subject` is a column's name, `key`, `table` or `rule <name>`. Only the first has a `column`."""

    subject: str
    what: str
    breaks_producers: bool
    breaks_consumers: bool
    column: str | None = None

    @property
    def breaking(self) -> bool:
        return self.breaks_producers or self.breaks_consumers

    def __str__(self) -> str:
        sides = {"producers": self.breaks_producers, "consumers": self.breaks_consumers}
        if broken := [side for side, breaks in sides.items() if breaks]:
            return f"{self.subject}: {self.what} (breaks {' and '.join(broken)})"
        return f"{self.subject}: {self.what} (compatible)"


@dataclass(frozen=True)
class ContractDiff:
    """What `diff_contracts` found.

    Attributes:
        old: The earlier contract.
        new: The later one.
        changes: Each difference, and whom it breaks.
    """

    old: Contract
    new: Contract
    changes: tuple[Change, ...]

    @property
    def breaking(self) -> bool:
        """Whether any change breaks producers or consumers."""
        return any(change.breaking for change in self.changes)

    @property
    def version_reused(self) -> bool:
        """The contract's promises changed but its version did not, which a lake that holds the old one refuses."""
        return self.old.version == self.new.version and self.old.fingerprint != self.new.fingerprint

    def describe(self) -> dict[str, Any]:
        """Return the versions, the verdicts and the changes as JSON-ready data."""
        return {
            "old_version": self.old.version,
            "new_version": self.new.version,
            "breaking": self.breaking,
            "version_reused": self.version_reused,
            "changes": [dataclasses.asdict(change) for change in self.changes],
        }

    def __str__(self) -> str:
        lines = [str(change) for change in self.changes]
        if self.version_reused:
            lines.append("The promises changed but the version did not. Give the new contract a new version.")
        return "\n".join(lines) or "No promise changed."


def diff_contracts(old: Contract | Product, new: Contract | Product) -> ContractDiff:
    """Compare two contracts. Prose and order play no part.

    Args:
        old: A contract, or a product that has one.
        new: Its successor. If both are products, their rules are compared too.

    Returns:
        The changes, each with whether it breaks producers and whether it breaks consumers.

    Raises:
        DefinitionError: One of them has no contract.
    """
    before, after = contract_of(old), contract_of(new)
    changes = [*_column_changes(before, after), *_table_changes(before, after)]
    if isinstance(old, Product) and isinstance(new, Product):
        changes += _rule_changes(old.rules, new.rules)
    return ContractDiff(before, after, tuple(changes))


def contract_of(subject: Contract | Product) -> Contract:
    contract = subject.contract if isinstance(subject, Product) else subject
    if not isinstance(contract, Contract):
        given = f"The product {subject.id}" if isinstance(subject, Product) else f"A {type(subject).__name__}"
        raise DefinitionError(f"{given} has no contract. Give a Contract, or a Product that has one.")
    return contract


def _column_changes(old: Contract, new: Contract) -> Iterator[Change]:
    gone, added = _only_in(old, new), _only_in(new, old)
    heirs = {names[0]: added[alike][0] for alike, names in gone.items() if len(names) == len(added[alike]) == 1}
    for name, column in old.columns.items():
        if name in new.columns:
            yield from (Change(name, *found, column=name) for found in _promise_changes(column, new.columns[name]))
        elif name in heirs:
            yield Change(name, f"renamed to {heirs[name]}", column.required or not new.allow_extra, True, name)
        else:
            yield Change(name, "removed", not new.allow_extra, True, name)
    known = {*old.columns, *heirs.values()}
    for name, column in new.columns.items():
        if name not in known:
            yield Change(name, f"added as {_presence(column)} {column.type}", column.required, False, name)


def _only_in(contract: Contract, other: Contract) -> defaultdict[str, list[str]]:
    """The columns that the other lacks, grouped by their promises. One on each side is taken for a rename."""
    found = defaultdict(list)
    for name, column in contract.columns.items():
        if name not in other.columns:
            found[repr(column.promises)].append(name)
    return found


def _promise_changes(old: Column, new: Column) -> Iterator[tuple[str, bool, bool]]:
    """Each change in words, whether it is stricter, and whether it is looser."""
    if old.type != new.type:
        yield f"type changed from {old.type} to {new.type}", not widens(old.arrow_type, new.arrow_type), True
    if old.required != new.required:
        yield f"now {_presence(new)}", new.required, old.required
    if old.unique != new.unique:
        what = "now unique" if new.unique else "no longer unique"
        yield what, new.unique, old.unique
    before, after = old.promises, new.promises
    for name in ("min", "max", "min_length", "max_length", "pattern", "allowed"):
        was, now = before.get(name), after.get(name)
        if was == now or (old.type != new.type and getattr(old, name) == getattr(new, name)):
            continue
        if was is None:
            yield f"{name} added: {_shown(now)}", True, False
        elif now is None:
            yield f"{name} removed: {_shown(was)}", False, True
        elif name == "allowed":
            lost, gained = sorted({*was} - {*now}), sorted({*now} - {*was})
            sides = {"no longer allows": lost, "now allows": gained}
            told = [f"{words} {choices(values)}" for words, values in sides.items() if values]
            yield "; ".join(told), bool(lost), bool(gained)
        else:
            yield f"{name} changed from {was} to {now}", *_moved(name, old, new)


def _presence(column: Column) -> str:
    return "required" if column.required else "optional"


def _shown(limit: Any) -> str:
    return choices(limit) if isinstance(limit, list) else str(limit)


def _moved(name: str, old: Column, new: Column) -> tuple[bool, bool]:
    """Whether a limit became stricter, and whether looser. What cannot be ordered counts as both."""
    was, now = getattr(old, name), getattr(new, name)
    if name in ("min", "max"):
        was, now = old.value(was), new.value(now)
    if name == "pattern" or (type(was) is not type(now)) or (old.type == "timestamp") != (new.type == "timestamp"):
        return True, True
    if name.startswith("min"):
        return now > was, now < was
    return now < was, now > was


def _table_changes(old: Contract, new: Contract) -> Iterator[Change]:
    was, now = set(old.key), set(new.key)
    if was != now:
        # Rows that are unique in some columns are unique in any larger set of them.
        stricter, looser = bool(now) and not (was and was <= now), bool(was) and not (now and now <= was)
        yield Change("key", f"changed from ({choices(old.key)}) to ({choices(new.key)})", stricter, looser)
    if old.allow_extra != new.allow_extra:
        what = "now takes extra columns" if new.allow_extra else "no longer takes extra columns"
        yield Change("table", what, old.allow_extra, False)
    if old.allow_empty != new.allow_empty:
        what = "may now be empty" if new.allow_empty else "may no longer be empty"
        yield Change("table", what, old.allow_empty, new.allow_empty)


def _rule_changes(old: Mapping[str, AnyRule], new: Mapping[str, AnyRule]) -> Iterator[Change]:
    added = {name: rule for name, rule in new.items() if name not in old}
    for name, rule in old.items():
        if name in new:
            yield from _setting_changes(f"rule {name}", rule, new[name])
        elif heir := next((other for other in added if _condition(added[other]) == _condition(rule)), None):
            yield Change(f"rule {name}", f"renamed to {heir}", False, False)
            yield from _setting_changes(f"rule {heir}", rule, added.pop(heir))
        else:
            yield Change(f"rule {name}", "removed", False, rule.action != "warn")
    for name, rule in added.items():
        yield Change(f"rule {name}", f"added, to {rule.action}", rule.action != "warn", False)


def _setting_changes(subject: str, old: AnyRule, new: AnyRule) -> Iterator[Change]:
    stops, stopped = new.action != "warn", old.action != "warn"
    if _condition(old) != _condition(new):
        yield Change(subject, "its condition changed, or cannot be shown to be the same", stops, stopped)
    if isinstance(old, Rule) and isinstance(new, Rule) and old.nulls != new.nulls:
        yield Change(subject, f"nulls now {new.nulls}", stops and new.nulls == "fail", stopped and new.nulls == "pass")
    was, now = _handling(old), _handling(new)
    if was != now:
        (accepted, published), (accepts, publishes) = _tolerance(old), _tolerance(new)
        yield Change(subject, f"changed from {was} to {now}", accepts < accepted, publishes > published)


def _handling(rule: AnyRule) -> str:
    return f"{rule.action} (threshold {rule.threshold})" if rule.threshold else rule.action


def _tolerance(rule: AnyRule) -> tuple[float, float]:
    """The largest fraction of failing rows that a delivery may hold, and that may be published."""
    if rule.action == "warn":
        return 1, 1
    if rule.action == "quarantine":
        return rule.threshold or 0, 0
    return rule.threshold or 0, rule.threshold or 0


def _condition(rule: AnyRule) -> Any:
    """Return what a rule is compared by. SQL becomes a tree, in which spacing, comments and keywords' case are lost."""
    if isinstance(rule, Rule):
        return sqlglot.parse_one(rule.check, dialect="duckdb") if rule.sql else rule.check
    if isinstance(rule, History):
        return frozenset(rule.ignore)
    if isinstance(rule.to, Product):
        return rule.columns, rule.target_columns, rule.to.id
    if is_path(rule.to) or isinstance(rule.to, Definition):
        return rule.columns, rule.target_columns, rule.to
    return rule.columns, rule.target_columns, id(rule.to)
