"""The work done on each part of a delivery. The local and the Spark engine both run exactly this."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from dataraft_core.definition.rule import Rule
from dataraft_core.delivery.convert import nan_as_null
from dataraft_core.delivery.pieces import Mask, stored_numbers, whole
from dataraft_core.delivery.text import text_bytes
from dataraft_core.gate.expressions import row_failures
from dataraft_core.gate.rows import RowSet, row_set

RowTest = Callable[[int, pa.Table], Mask | None]
"""Given a part's first position and its rows: the rows that fail, or None if none does."""


@dataclass
class Tally:
    """What was found in one part, or in all of them together."""

    failures: dict[str, RowSet] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)
    notes: dict[str, list[Any]] = field(default_factory=dict)

    def add(self, other: "Tally") -> None:
        for name, rows in other.failures.items():
            self.failures.setdefault(name, RowSet()).update(rows)
        for name, notes in other.notes.items():
            self.notes.setdefault(name, []).extend(notes)
        self.errors = other.errors | self.errors

    def mark(self, name: str, start: int, failing: Mask | None) -> None:
        if failing is not None and failing.any():
            self.failures[name] = row_set(np.flatnonzero(failing) + start)


@dataclass(frozen=True)
class Inspection:
    """Row tests, SQL row rules, and observers whose notes are combined once all parts are seen."""

    tests: Mapping[str, RowTest]
    rules: Mapping[str, Rule]
    business_date: date | None
    observers: Mapping[str, Callable[[pa.Table], Any]] = field(default_factory=dict)
    untrusted: bool = False
    """The rows come from a sender's binary file, whose strings and decimals may be malformed."""

    def __call__(self, start: int, table: pa.Table) -> Tally:
        table = table.combine_chunks()
        for column in table.columns if self.untrusted else ():
            _validate(whole(column))
        table = without_nan(table)
        tally = Tally(notes={name: [observe(table)] for name, observe in self.observers.items()})
        for name, test in self.tests.items():
            tally.mark(name, start, test(start, table))
        for name, outcome in row_failures(self.rules, table, self.business_date).items():
            if isinstance(outcome, Exception):
                tally.errors[name] = outcome
            else:
                tally.mark(name, start, outcome)
        return tally


def without_nan(table: pa.Table) -> pa.Table:
    """NaN counts as null in every check."""
    for index, arrow in enumerate(table.schema.types):
        if pa.types.is_floating(arrow) and any(map(_may_hold_nan, table.column(index).chunks)):
            table = table.set_column(index, table.field(index).name, nan_as_null(table.column(index)))
    return table


def _validate(values: pa.Array) -> None:
    values = values.dictionary if pa.types.is_dictionary(values.type) else values
    is_ascii = values.type == pa.string() and text_bytes(values).max(initial=0) < 128
    if not is_ascii and not pa.types.is_primitive(values.type):
        values.validate(full=True)


def _may_hold_nan(values: pa.Array) -> bool:
    """numpy's minimum is NaN if any value is, and is the quickest way to tell."""
    return bool(np.isnan(stored_numbers(values).min(initial=0)))


def combine(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.add(tally)
    return total
