"""The work done on each batch of a delivery. The local and the Spark engine both run exactly this."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from dataraft_core.definition.rule import Rule
from dataraft_core.definition.sql import Parameters
from dataraft_core.delivery.convert import nan_as_null
from dataraft_core.delivery.pieces import (
    NO_POSITIONS,
    Mask,
    Positions,
    before_dropping,
    decoded,
    stored_numbers,
    whole,
    within,
    without_rows,
)
from dataraft_core.delivery.text import text_bytes
from dataraft_core.gate.expressions import row_failures
from dataraft_core.gate.rows import RowSet, positions_of, row_set, rows_of
from dataraft_core.storage.scratch import Scratch

SAMPLE = ":sample"
RowTest = Callable[[int, pa.Table], Mask | None]
"""Given a batch's first position and its rows: the rows that fail, or None if none does."""


@dataclass
class Tally:
    """What was found in one batch, or in all of them together."""

    failures: dict[str, RowSet] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)
    notes: dict[str, list[Any]] = field(default_factory=dict)
    set_aside: list[pa.Table | None] = field(default_factory=list)
    """Each batch's quarantined rows, or None if there was no room for them."""

    def add(self, other: "Tally") -> None:
        for name, rows in other.failures.items():
            self.failures.setdefault(name, RowSet()).update(rows)
        for name, notes in other.notes.items():
            self.notes.setdefault(name, []).extend(notes)
        self.errors = other.errors | self.errors
        self.set_aside += other.set_aside

    def mark(self, name: str, start: int, failing: Mask | None, dropped: Positions = NO_POSITIONS) -> None:
        """Record the failing rows of a batch. `failing` leaves out the rows at the positions `dropped`."""
        if failing is not None and failing.any():
            self.failures[name] = row_set(before_dropping(np.flatnonzero(failing), dropped) + start)


@dataclass(frozen=True)
class Sieve:
    """Tells which rows of a batch are set aside."""

    checks: Mapping[str, RowSet]
    """The quarantine checks that are judged row by row, each with the rows that it cannot judge."""
    earlier: Positions
    """The rows that were set aside by rules which saw the whole delivery."""
    room: Scratch | None
    """Memory for holding the rows that are set aside."""

    def caught(self, tally: Tally, start: int, rows: int) -> Positions:
        """Return the positions, counted from the batch's start, of its rows that are set aside."""
        judged = {name: tally.failures[name] - spared for name, spared in self.checks.items() if name in tally.failures}
        return np.union1d(within(self.earlier, start, rows), positions_of(rows_of(judged, self.checks)) - start)

    def held(self, aside: pa.Table) -> pa.Table | None:
        """Return the rows that were set aside, if there is room to hold them."""
        return aside if self.room and self.room.spare(aside.nbytes) else None


@dataclass(frozen=True)
class Inspection:
    """Row tests, SQL row rules, and observers whose notes are combined once all batches are seen.

    Tests and quarantine rules get every row. The other rules, which might raise on a row that is set aside, and the
    observers get those that remain.
    """

    tests: Mapping[str, RowTest]
    rules: Mapping[str, Rule]
    parameters: Parameters
    sieve: Sieve
    observers: Mapping[str, Callable[[pa.Table], Any]]
    untrusted: bool
    """The rows come from a sender's binary file, whose strings and decimals may be malformed."""
    sampled: Positions | None = None
    """The positions of the rows that are noted as the `SAMPLE`, unless they are set aside."""

    def __call__(self, start: int, table: pa.Table) -> Tally:
        return self.sift(start, table)[0]

    def sift(self, start: int, table: pa.Table) -> tuple[Tally, pa.Table]:
        """Check a batch. Return what was found, and the rows that remain."""
        table = table.combine_chunks()
        if self.untrusted:
            _validate(table)
        tally, seen = Tally(), without_nan(table)
        for name, test in self.tests.items():
            tally.mark(name, start, test(start, seen))
        self._apply_rules(True, seen, tally, start, NO_POSITIONS)
        caught = self.sieve.caught(tally, start, table.num_rows)
        if len(caught):
            tally.set_aside.append(self.sieve.held(decoded(table.take(caught))))
            table = without_rows(table, caught)
            seen = without_nan(table)
        self._apply_rules(False, seen, tally, start, caught)
        tally.notes = {name: [observe(seen)] for name, observe in self.observers.items()}
        if self.sampled is not None:
            wanted = np.setdiff1d(within(self.sampled, start, table.num_rows + len(caught)), caught)
            tally.notes[SAMPLE] = [decoded(table.take(wanted - np.searchsorted(caught, wanted)))]
        return tally, table

    def _apply_rules(self, sieving: bool, table: pa.Table, tally: Tally, start: int, caught: Positions) -> None:
        rules = {name: rule for name, rule in self.rules.items() if (name in self.sieve.checks) == sieving}
        for name, outcome in row_failures(rules, table, self.parameters).items():
            if isinstance(outcome, Exception):
                tally.errors[name] = outcome
            else:
                tally.mark(name, start, outcome, caught)


def without_nan(table: pa.Table) -> pa.Table:
    """Replace NaN by null, which is what it counts as in every check."""
    for index, arrow in enumerate(table.schema.types):
        if pa.types.is_floating(arrow) and any(map(_may_hold_nan, table.column(index).chunks)):
            table = table.set_column(index, table.field(index).name, nan_as_null(table.column(index)))
    return table


def _validate(table: pa.Table) -> None:
    """Raise if a string or a decimal is malformed."""
    for values in map(whole, table.columns):
        if pa.types.is_dictionary(values.type):
            values = values.dictionary
        is_ascii = values.type == pa.string() and text_bytes(values).max(initial=0) < 128
        if not is_ascii and not pa.types.is_primitive(values.type):
            values.validate(full=True)


def _may_hold_nan(values: pa.Array) -> bool:
    """Whether the buffer holds a NaN. numpy's minimum is NaN if any value is, and is the quickest way to tell."""
    return bool(np.isnan(stored_numbers(values).min(initial=0)))


def combine(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.add(tally)
    return total
