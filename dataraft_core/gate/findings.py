"""What the gate found: the verdicts, the rows that passed, and the rows that did not."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from dataraft_core.definition.check import Check
from dataraft_core.definition.rule import Waiver
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Positions, before_dropping, plain_array
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.gate.rows import RowSet, positions_of, row_set, rows_of
from dataraft_core.storage.blob import Blob

_BATCH_ROWS = 1 << 20
_ADDED = ("_checks", "_row", "_file", "_line", "_text")


@dataclass(frozen=True, eq=False)
class Findings:
    """The verdicts on one delivery, and its rows. Positions count the rows as read, before any was set aside."""

    checks: Mapping[str, Check]
    read: Delivery
    typed: Delivery
    failures: Mapping[str, RowSet] = field(default_factory=dict)
    errors: Mapping[str, Exception] = field(default_factory=dict)
    set_aside: RowSet = field(default_factory=RowSet)
    aside: pa.Table | None = None
    """The rows that were set aside, if there was room to hold them."""
    files: tuple[Blob, ...] = ()
    """The rows that were kept, if they were written as they were checked."""
    compared: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For a rule that failed the whole table, the value of each side of its comparisons. These are cell values."""
    sample: pa.Table | None = None
    """Some of the rows that were kept, if the product has a history rule."""

    @property
    def blocked(self) -> bool:
        return any(check.blocks for check in self.checks.values())

    @property
    def kept(self) -> Delivery:
        kept = self.typed.without(positions_of(self.set_aside))
        return replace(kept, files=self.files or kept.files)

    @property
    def rejecting(self) -> list[str]:
        """The checks that failed or set rows aside, as opposed to those whose failing rows are tolerated."""
        return [name for name, check in self.checks.items() if check.status == "failed" or check.action == "quarantine"]

    @property
    def rejected(self) -> int:
        return len(rows_of(self.failures, self.rejecting)) + len(self.read.origin.flaws)

    def waive(self, waiver: Waiver, digest: str) -> "Findings":
        checks = dict(self.checks)
        for name, check in self.checks.items():
            # A history that only warns can be told of a new normal too.
            if name in waiver.checks and (
                check.status == "failed" or (waiver.new_normal and check.status == "warning")
            ):
                if waiver.digest == digest:
                    note = f"waived by {waiver.by}: {waiver.reason}"
                    checks[name] = replace(check, status="waived", message=f"{check.message}; {note}")
                else:
                    checks[name] = replace(check, message=f"{check.message}; the waiver is for another delivery")
        return replace(self, checks=checks)

    def fail(self, name: str, kept_positions: Positions, message: str) -> "Findings":
        """Add a failure that only the port could see."""
        rows = row_set(before_dropping(kept_positions, positions_of(self.set_aside)))
        check = Check(name, "failed", len(rows), self.kept.rows, message)
        return replace(self, checks={**self.checks, name: check}, failures={**self.failures, name: rows})

    def quarantined(self) -> pa.Table:
        return self._take(positions_of(self.set_aside))

    def failing_rows(self, name: str | None = None, limit: int | None = None) -> pa.Table:
        return pa.concat_tables(self.failing_batches(name, limit))

    def failing_batches(self, name: str | None = None, limit: int | None = None) -> Iterator[pa.Table]:
        """Tables of one schema: the data's columns, `_checks`, `_row` and, from a text file, `_file` and `_line`.

        A column in which one of the rows has the wrong type shows what was read instead of a null. Records that did
        not become rows are in `_text`.
        """
        if name is None:
            names = listed = self.rejecting
        elif name in self.checks:
            names, listed = [name], list(self.checks)
        else:
            raise DefinitionError(f"There is no check {name!r}. The checks are: {choices(self.checks)}.")
        rows = rows_of(self.failures, names)
        columns = self.read.schema.names
        mistyped = [column for column in columns if rows.intersect(rows_of(self.failures, [f"type:{column}"]))]
        flaws = self.read.origin.flaws[:limit] if "schema" in names else ()
        positions = positions_of(rows)[:limit]
        for start in range(0, len(positions) or 1, _BATCH_ROWS):
            table = self._explained(positions[start : start + _BATCH_ROWS], listed, mistyped)
            if flaws:
                table = table.append_column("_text", pa.nulls(table.num_rows, pa.string()))
            yield table
        if flaws:
            records = [{"_checks": ["schema"], "_file": f.file, "_line": f.line, "_text": f.text} for f in flaws]
            yield pa.Table.from_pylist(records, table.schema)

    def _take(self, positions: Positions) -> pa.Table:
        if self.aside is not None and row_set(positions).issubset(self.set_aside):
            return self.aside.take(np.searchsorted(positions_of(self.set_aside), positions))
        return self.typed.take(positions)

    def _explained(self, positions: Positions, names: list[str], mistyped: list[str]) -> pa.Table:
        typed = self._take(positions)
        columns = dict(zip(typed.column_names, typed.columns, strict=True))
        if mistyped:
            original = self.read.take(positions, mistyped)
            columns |= {name: plain_array(original[name]) for name in mistyped}
        columns = {_free_name(name, columns): values for name, values in columns.items()}
        columns |= {"_checks": self._broken(positions, names), "_row": pa.array(positions + 1)}
        if self.read.origin.locate:
            files, lines = self.read.origin.locate(positions)
            columns |= {"_file": pa.array(files, pa.string()), "_line": pa.array(lines, pa.int64())}
        return pa.table(columns)

    def _broken(self, positions: Positions, names: list[str]) -> pa.Array:
        """List, for each row, those of the named checks that it broke."""
        chosen = row_set(positions)
        broken = [name for name in names if name in self.failures]
        hits = [np.searchsorted(positions, positions_of(self.failures[name] & chosen)) for name in broken]
        owners = np.concatenate([NO_POSITIONS, *hits])
        which = np.repeat(np.arange(len(broken)), [len(rows) for rows in hits])[np.argsort(owners, kind="stable")]
        offsets = np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=len(positions)))])
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(broken, pa.string()).take(which))


def _free_name(name: str, taken: Collection[str]) -> str:
    """Add underscores to the name of a column of the data, if it is that of an added column."""
    if name in _ADDED:
        while name in taken:
            name += "_"
    return name
