"""Which rows of which products an erasure is about: those that match, their keys, and the rows that refer to them."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from dataraft_core.api.state.survey import Look
from dataraft_core.definition.contract import Column
from dataraft_core.definition.types import arrow_type
from dataraft_core.delivery.matching import Columns, Matcher, joined_text, texts_of
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.lake.erasing import Scan
from dataraft_core.lake.file_names import run_of

MOST_VALUES = 1_000_000


@dataclass
class Found:
    """What is wanted in one product, and what its lake has of that."""

    look: Look
    wanted: dict[Columns, dict[str, str]] = field(default_factory=dict)
    scan: Scan | None = None

    @property
    def matcher(self) -> Matcher:
        return Matcher({columns: dict(found) for columns, found in self.wanted.items() if found})

    @property
    def key(self) -> Columns:
        contract = self.look.product.contract
        return contract.key if contract else ()


def values_of(where: Any) -> dict[str, list[Any]]:
    """Return the list of values for each column."""
    if not isinstance(where, Mapping) or not where:
        raise DefinitionError("where= names a column and its value or values, as in {'email': address}.")
    found = {name: list(given) if isinstance(given, list | tuple | set) else [given] for name, given in where.items()}
    for name, values in found.items():
        if not values or any(
            value is None or isinstance(value, bool | float) or not str(value).strip() for value in values
        ):
            raise DefinitionError(
                f"Each value of {name} must be text, a whole number or a date, and none may be empty."
            )
    if math.prod(map(len, found.values())) > MOST_VALUES:
        raise DefinitionError(f"An erasure takes at most {MOST_VALUES:,} values.")
    return found


def find(
    looks: Sequence[Look], where: Mapping[str, list[Any]], bundled: Mapping[str, Any], search: bool = True
) -> list[Found]:
    """Return the products in which rows can be matched, upstream ones first.

    `bundled` has the references of their bundles, each with the product that refers.
    """
    found = {look.id: Found(look, dict(_named(look, where))) for look in looks}
    if not any(each.wanted for each in found.values()):
        known = sorted({name for look in looks for name in _types(look)})
        raise DefinitionError(f"No product has the column {' with '.join(where)}. They have: {choices(known)}.")
    references = [(look.product, rule) for look in looks for rule in look.product.references.values()]
    references += bundled.values()
    has_grown = search
    while has_grown:
        sizes = _size(found)
        for each in found.values():
            _search(each)
            is_followed = each.key or any(getattr(rule.to, "id", rule.to) == each.look.id for _, rule in references)
            rows = list(each.scan.matching_rows()) if each.scan and is_followed else []
            _add(each, each.key, rows, each.key, each)
            for other in found.values():
                if (
                    each.key
                    and other.key == each.key
                    and any(up.id == each.look.id for up in other.look.product.upstream)
                ):
                    _add(other, other.key, rows, each.key, each)
            for child, rule in references:
                if getattr(rule.to, "id", rule.to) == each.look.id and child.id in found and child.id != each.look.id:
                    _add(found[child.id], tuple(rule.columns), rows, tuple(rule.target_columns), each)
        has_grown = _size(found) > sizes
    return [each for each in found.values() if each.matcher]


def _size(found: Mapping[str, Found]) -> int:
    return sum(len(values) for each in found.values() for values in each.wanted.values())


def _types(look: Look) -> dict[str, str]:
    """Return the type of each column that a product declares, or that a kept release has."""
    types: dict[str, str] = {}
    if look.timeline and look.timeline.current:
        table = look.timeline.table
        types |= look.timeline.current.columns
        for name in table.folder.names() if not look.product.partition_by else ():
            if (run := run_of(name)) and (record := table.record_of_run(run)):
                types = {**record.columns, **types}
    return types | {name: column.type for name, column in look.product.columns.items()}


def _named(look: Look, where: Mapping[str, list[Any]]) -> Iterator[tuple[Columns, dict[str, str]]]:
    """Yield the texts of the values as a product has them, each with its text as it was given."""
    types = _types(look)
    if not types.keys() >= where.keys():
        return
    pairs = [[(_text(value, types[name], name), str(value)) for value in values] for name, values in where.items()]
    rows = (tuple(zip(*row, strict=True)) for row in itertools.product(*pairs))
    yield tuple(where), {joined_text(texts): joined_text(given) for texts, given in rows}


def _text(value: Any, kind: str, column: str) -> str:
    if kind == "string":
        return str(value)
    try:
        return pa.scalar(Column(kind).value(value), arrow_type(kind)).cast(pa.string()).as_py()
    except (ValueError, TypeError, ArithmeticError, pa.ArrowException):
        raise DefinitionError(f"A value for {column} is not of its type, {kind}.") from None


def _search(found: Found) -> None:
    timeline = found.look.timeline
    if found.matcher and timeline and timeline.current:
        found.scan = found.scan or Scan(timeline.table)
        found.scan.search(found.matcher)


def _add(to: Found, columns: Columns, rows: Sequence[pa.Table], theirs: Columns, source: Found) -> None:
    """Want, in some columns of a product, the values that another's matching rows have in theirs."""
    matcher = source.matcher
    for table in rows if columns else ():
        if set(theirs) <= set(table.column_names):
            for text, owner in zip(texts_of(table, theirs).to_pylist(), matcher.owners(table), strict=True):
                if text is not None:
                    to.wanted.setdefault(columns, {}).setdefault(text, owner)
