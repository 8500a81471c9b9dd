"""Settling how each column of text writes its numbers. The outcome does not depend on where batches end."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.types import is_number, is_text
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import plain_array
from dataraft_core.delivery.spelling import CURRENCY, SPACES, Notation, amount_pattern
from dataraft_core.delivery.text import matches, text_bytes

VOTERS = 101
"""The first so many values that have one reading decide, so that one stray value does not condemn all the others."""
_FIRST_LOOK = 1000
Mapper = Callable[[Delivery, Callable[[int, pa.Table], Any], Sequence[str]], Iterable[Any]]


def _cell(number: str) -> str:
    return rf"\s*(?:{amount_pattern(f'(?:{number})', CURRENCY)})\s*"


def _only_with(mark: str, group: str) -> str:
    """Return a pattern for the numbers that can be read only with this decimal mark."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}{SPACES}]\d{{3}})+"
    return (
        rf"\d*[{mark}](?:\d{{1,2}}|\d{{4,}})|(?:0\d*|\d{{4,}})?[{mark}]\d{{3}}|{grouped}[{mark}]\d+"
        rf"|[1-9]\d{{0,2}}(?:[{group}]\d{{3}}){{2,}}"
    )


_POINT, _COMMA = _cell(_only_with(".", ",")), _cell(_only_with(",", "."))
_AMBIGUOUS = _cell(r"[1-9]\d{0,2}[.,]\d{3}")
_AMOUNT = _cell(rf"[\d.,][\d.,{SPACES}]*")


@dataclass
class _Evidence:
    """What some cells of a column show, in the order of their rows."""

    marks: list[str] = field(default_factory=list)
    currencies: list[str] = field(default_factory=list)
    ambiguous: set[str] = field(default_factory=set)
    """The marks of values such as `1,234`. They are looked for only where nothing else tells."""

    def add(self, later: "_Evidence") -> None:
        self.marks = (self.marks + later.marks)[:VOTERS]
        self.currencies = (self.currencies + later.currencies)[:VOTERS]
        self.ambiguous |= later.ambiguous


def settle(
    delivery: Delivery, targets: Mapping[str, pa.DataType], map_batches: Mapper = Delivery.map
) -> dict[str, Notation]:
    """Return the notation of each column that is to get a type. One that stays in doubt has `commas_seen`."""
    origin, stored = delivery.origin, dict(zip(delivery.schema.names, delivery.schema.types, strict=True))
    notations = {name: origin.notation_of(name) for name in targets}
    numbers = [name for name, target in targets.items() if is_number(target) and is_text(stored[name])]
    evidence, doubtful = _evidence(delivery, numbers, map_batches), []
    for name, found in evidence.items():
        known = replace(notations[name], currency=_commonest(found.currencies))
        if known.decimal:
            notations[name] = known
        elif known.mixed:
            notations[name] = replace(known, commas_seen=_has_decimal_comma(delivery, name))
        elif found.marks:
            notations[name] = replace(known, decimal=_commonest(found.marks), commas_seen=False)
        else:
            notations[name] = replace(known, commas_seen="," in found.ambiguous)
            if found.ambiguous == {"."}:
                doubtful.append(name)
    if doubtful and _commas_elsewhere(delivery, targets, evidence, map_batches):
        notations |= {name: replace(notations[name], commas_seen=True) for name in doubtful}
    return notations


def _commas_elsewhere(
    delivery: Delivery, targets: Mapping[str, pa.DataType], seen: Mapping[str, _Evidence], map_batches: Mapper
) -> bool:
    """Return whether the rest of a file speaks for decimal commas: by a number, or by semicolons and nothing else."""
    others = []
    if delivery.origin.notation:
        others = [name for name in delivery.schema.names if name not in targets and name not in delivery.origin.texts]
    found = [*seen.values(), *_evidence(delivery, others, map_batches).values()]
    marks = {_commonest(each.marks) for each in found}
    return "," in marks or (delivery.origin.delimiter == ";" and "." not in marks)


def _evidence(delivery: Delivery, names: Sequence[str], map_batches: Mapper) -> dict[str, _Evidence]:
    evidence = {name: _Evidence() for name in names}
    if names:
        for batch in map_batches(delivery, _look_at_batch, names):
            for name, found in batch.items():
                evidence[name].add(found)
    return evidence


def _look_at_batch(_: int, table: pa.Table) -> dict[str, _Evidence]:
    return {name: _look_at(plain_array(table[name]).cast(pa.string())) for name in table.column_names}


def _look_at(text: pa.Array) -> _Evidence:
    found, codes = _Evidence(), text_bytes(text)
    if (codes == ord(".")).any() or (codes == ord(",")).any():
        voters = _first(text, f"{_POINT}|{_COMMA}")
        found.marks = pc.if_else(matches(voters, _POINT), ".", ",").to_pylist()
        if not found.marks:
            unclear = text_bytes(text.filter(matches(text, _AMBIGUOUS)))
            found.ambiguous = {mark for mark in ".," if (unclear == ord(mark)).any()}
    if codes.max(initial=0) > ord("9") or (codes == ord("$")).any():
        priced = _first(text, rf".*(?:{CURRENCY}).*", also=_AMOUNT)
        found.currencies = pc.extract_regex(priced, f"(?P<unit>{CURRENCY})").field("unit").to_pylist()
    return found


def _first(text: pa.Array, pattern: str, also: str | None = None) -> pa.Array:
    """Return the first `VOTERS` values that match. As a rule they are among the first few."""
    for part in (text[:_FIRST_LOOK], text):
        found = part.filter(matches(part, pattern))
        if also:
            found = found.filter(matches(found, also))
        if len(found) >= VOTERS or len(part) == len(text):
            break
    return found[:VOTERS]


def _has_decimal_comma(delivery: Delivery, name: str) -> bool:
    return any(delivery.map(functools.partial(_any_match, _COMMA), [name]))


def _any_match(pattern: str, _: int, table: pa.Table) -> bool:
    return bool(pc.any(matches(table.column(0), pattern)).as_py())


def _commonest(votes: Sequence[Any]) -> Any:
    """Return the value with the most votes, and of those the first. None if there is no vote."""
    return Counter(votes).most_common(1)[0][0] if votes else None
