"""What changed between two contracts, and whom each change breaks.

A change breaks producers if a delivery that passed could now be blocked. It breaks consumers if something that they
could rely on is no longer promised.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import sqlglot

from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.frozen import Definition
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.definition.rule import Reference, Rule
from dataraft_core.errors import DefinitionError, choices

_DIGITS = {"int8": 3, "int16": 5, "int32": 10, "int64": 19}
_EXACT_IN_FLOAT = {"float32": ("int8", "int16"), "float64": ("int8", "int16", "int32", "float32")}


@dataclass(frozen=True)
class Change:
    """`subject` is a column's name, `key`, `table` or `rule <name>`. `column` is None if it is not about one column."""

    subject: str
    what: str
    breaks_producers: bool
    breaks_consumers: bool
    column: str | None = None

    @property
    def breaking(self) -> bool:
        return self.breaks_producers or self.breaks_consumers

    def __str__(self) -> str:
        broken = ["producers"] * self.breaks_producers + ["consumers"] * self.breaks_consumers
        return f"{self.subject}: {self.what} ({'breaks ' + ' and '.join(broken) if broken else 'compatible'})"


@dataclass(frozen=True)
class ContractDiff:
    old: Contract
    new: Contract
    changes: tuple[Change, ...]

    @property
    def breaking(self) -> bool:
        return any(change.breaking for change in self.changes)

    @property
    def version_reused(self) -> bool:
        """The contract's promises changed but its version did not, which a lake that holds the old one refuses."""
        return self.old.version == self.new.version and self.old.fingerprint != self.new.fingerprint

    def describe(self) -> dict[str, Any]:
        return {
            "old_version": self.old.version,
            "new_version": self.new.version,
            "breaking": self.breaking,
            "version_reused": self.version_reused,
            "changes": [dataclasses.asdict(change) for change in self.changes],
        }

    def __str__(self) -> str:
        reused = ["The promises changed but the version did not. Give the new contract a new version."]
        return "\n".join([*map(str, self.changes), *reused * self.version_reused]) or "No promise changed."


def diff_contracts(old: Contract | Product, new: Contract | Product) -> ContractDiff:
    """Compare two contracts. Given two products, their rules are compared too. Prose and order play no part."""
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
            kind = "required" if column.required else "optional"
            yield Change(name, f"added as {kind} {column.type}", column.required, False, name)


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
        yield f"type changed from {old.type} to {new.type}", not _widens(old, new), True
    if old.required != new.required:
        yield f"now {'required' if new.required else 'optional'}", new.required, old.required
    if old.unique != new.unique:
        yield f"{'now' if new.unique else 'no longer'} unique", new.unique, old.unique
    before, after = old.promises, new.promises
    for name in ("min", "max", "min_length", "max_length", "pattern", "allowed"):
        was, now = before.get(name), after.get(name)
        if was == now or (old.type != new.type and getattr(old, name) == getattr(new, name)):
            continue
        if was is None or now is None:
            limit = (before | after)[name]
            shown = choices(limit) if name == "allowed" else limit
            yield f"{name} {'added' if was is None else 'removed'}: {shown}", was is None, now is None
        elif name == "allowed":
            lost, gained = sorted({*was} - {*now}), sorted({*now} - {*was})
            told = [f"no longer allows {choices(lost)}"] * bool(lost) + [f"now allows {choices(gained)}"] * bool(gained)
            yield "; ".join(told), bool(lost), bool(gained)
        else:
            yield f"{name} changed from {was} to {now}", *_moved(name, old, new)


def _moved(name: str, old: Column, new: Column) -> tuple[bool, bool]:
    """Whether a limit became stricter, and whether looser. What cannot be ordered counts as both."""
    was, now = getattr(old, name), getattr(new, name)
    if name in ("min", "max"):
        was, now = old.value(was), new.value(now)
    if name == "pattern" or (type(was) is not type(now)) or (old.type == "timestamp") != (new.type == "timestamp"):
        return True, True
    return (now > was, now < was) if name.startswith("min") else (now < was, now > was)


def _widens(old: Column, new: Column) -> bool:
    """Whether the new type holds every value of the old."""
    was, now = old.arrow_type, new.arrow_type
    if pa.types.is_decimal(now) and pa.types.is_decimal(was):
        return now.scale >= was.scale and now.precision - now.scale >= was.precision - was.scale
    if old.type in _DIGITS and not pa.types.is_floating(now):
        room = now.precision - now.scale if pa.types.is_decimal(now) else _DIGITS.get(new.type, 0)
        return room >= _DIGITS[old.type]
    return old.type in _EXACT_IN_FLOAT.get(new.type, ())


def _table_changes(old: Contract, new: Contract) -> Iterator[Change]:
    was, now = set(old.key), set(new.key)
    if was != now:
        # Rows that are unique in some columns are unique in any larger set of them.
        stricter, looser = bool(now) and not (was and was <= now), bool(was) and not (now and now <= was)
        yield Change("key", f"changed from ({choices(old.key)}) to ({choices(new.key)})", stricter, looser)
    if old.allow_extra != new.allow_extra:
        yield Change(
            "table", f"{'now' if new.allow_extra else 'no longer'} takes extra columns", old.allow_extra, False
        )
    if old.allow_empty != new.allow_empty:
        what = "may now be empty" if new.allow_empty else "may no longer be empty"
        yield Change("table", what, old.allow_empty, new.allow_empty)


def _rule_changes(old: Mapping[str, Rule | Reference], new: Mapping[str, Rule | Reference]) -> Iterator[Change]:
    added = {name: rule for name, rule in new.items() if name not in old}
    for name, rule in old.items():
        heir = name if name in new else next((other for other in added if _same_condition(rule, added[other])), None)
        if heir is None:
            yield Change(f"rule {name}", "removed", False, rule.action != "warn")
            continue
        if added.pop(heir, None):
            yield Change(f"rule {name}", f"renamed to {heir}", False, False)
        yield from (Change(f"rule {heir}", *found) for found in _setting_changes(rule, new[heir]))
    for name, rule in added.items():
        yield Change(f"rule {name}", f"added, to {rule.action}", rule.action != "warn", False)


def _setting_changes(old: Rule | Reference, new: Rule | Reference) -> Iterator[tuple[str, bool, bool]]:
    stops, stopped = new.action != "warn", old.action != "warn"
    if not _same_condition(old, new):
        yield "its condition changed, or cannot be shown to be the same", stops, stopped
    if isinstance(old, Rule) and isinstance(new, Rule) and old.nulls != new.nulls:
        yield f"nulls now {new.nulls}", stops and new.nulls == "fail", stopped and new.nulls == "pass"
    if _handling(old) != _handling(new):
        (accepted, published), (accepts, publishes) = _shares(old), _shares(new)
        yield f"changed from {_handling(old)} to {_handling(new)}", accepts < accepted, publishes > published


def _handling(rule: Rule | Reference) -> str:
    return f"{rule.action} (threshold {rule.threshold})" if rule.threshold else rule.action


def _shares(rule: Rule | Reference) -> tuple[float, float]:
    """The largest share of failing rows that a delivery may hold, and that may be published."""
    accepted = 1 if rule.action == "warn" else rule.threshold or 0
    return accepted, 0 if rule.action == "quarantine" else accepted


def _same_condition(old: Rule | Reference, new: Rule | Reference) -> bool:
    if isinstance(old, Rule) and isinstance(new, Rule):
        return _condition(old) == _condition(new)
    if not (isinstance(old, Reference) and isinstance(new, Reference)):
        return False
    return (old.columns, old.target_columns, _table(old.to)) == (new.columns, new.target_columns, _table(new.to))


def _condition(rule: Rule) -> Any:
    """SQL is compared as a tree, so that spacing, comments and the case of keywords play no part."""
    return sqlglot.parse_one(rule.check, dialect="duckdb") if rule.sql else rule.check


def _table(part: Any) -> Any:
    return part.id if isinstance(part, Product) else part if is_path(part) or isinstance(part, Definition) else id(part)
