"""What the gate found: the verdicts, the rows that passed, and the rows that did not."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from dataraft_core.definition.check import Check
from dataraft_core.definition.rule import Waiver
from dataraft_core.delivery.convert import convert
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import NO_POSITIONS, Positions, before_dropping
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.gate.rows import RowSet, positions_of, row_set, rows_of
from dataraft_core.storage.blob import Blob

_CHUNK = 1 << 20
_ADDED = ("_checks", "_row", "_file", "_line", "_text")
"""A column of the data with one of these names gets an underscore after it."""


@dataclass(frozen=True, eq=False)
class Findings:
    """Row positions count the rows as they were read, before any was set aside."""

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

    @property
    def blocked(self) -> bool:
        return any(check.blocks for check in self.checks.values())

    @property
    def kept(self) -> Delivery:
        kept = self.typed.without(positions_of(self.set_aside))
        return replace(kept, files=self.files) if self.files else kept

    @property
    def rejecting(self) -> list[str]:
        """The checks that failed or set rows aside, as opposed to those whose failing rows are tolerated."""
        return [name for name, check in self.checks.items() if check.status == "failed" or check.action == "quarantine"]

    @property
    def rejected(self) -> int:
        return len(rows_of(self.failures, self.rejecting)) + len(self.read.origin.flaws)

    def waive(self, waiver: Waiver, digest: str) -> "Findings":
        named = [check for check in map(self.checks.get, waiver.checks) if check and check.status == "failed"]
        if waiver.digest == digest:
            note = f"waived by {waiver.by}: {waiver.reason}"
            changed = [replace(check, status="waived", message=f"{check.message}; {note}") for check in named]
        else:
            changed = [
                replace(check, message=f"{check.message}; the waiver is for another delivery") for check in named
            ]
        return replace(self, checks={**self.checks, **{check.name: check for check in changed}})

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
        if name is not None and name not in self.checks:
            raise DefinitionError(f"There is no check {name!r}. The checks are: {choices(self.checks)}.")
        names = self.rejecting if name is None else [name]
        rows = rows_of(self.failures, names)
        mistyped = [
            column for column in self.read.schema.names if rows.intersect(rows_of(self.failures, [f"type:{column}"]))
        ]
        flaws = self.read.origin.flaws[:limit] if "schema" in names else ()
        positions = positions_of(rows)[:limit]
        for start in range(0, len(positions) or 1, _CHUNK):
            table = self._explained(
                positions[start : start + _CHUNK], self.rejecting if name is None else None, mistyped
            )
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

    def _explained(self, positions: Positions, names: list[str] | None, mistyped: list[str]) -> pa.Table:
        typed = self._take(positions)
        columns = dict(zip(typed.column_names, typed.columns, strict=True))
        if mistyped:
            original = self.read.take(positions, mistyped)
            columns |= {name: convert(original[name], _plain(original[name].type))[0] for name in mistyped}
        for name in [name for name in _ADDED if name in columns]:
            free = next(name + "_" * n for n in itertools.count(1) if name + "_" * n not in columns)
            columns = {free if key == name else key: values for key, values in columns.items()}
        columns |= {"_checks": self._broken(positions, names), "_row": pa.array(positions + 1)}
        if self.read.origin.locate:
            files, lines = self.read.origin.locate(positions)
            columns |= {"_file": pa.array(files, pa.string()), "_line": pa.array(lines, pa.int64())}
        return pa.table(columns)

    def _broken(self, positions: Positions, names: list[str] | None) -> pa.Array:
        """For each row, the list of the checks that it broke."""
        chosen = row_set(positions)
        broken = [name for name in (self.checks if names is None else names) if name in self.failures]
        hits = [np.searchsorted(positions, positions_of(self.failures[name] & chosen)) for name in broken]
        owners = np.concatenate([NO_POSITIONS, *hits])
        which = np.repeat(np.arange(len(broken)), [len(rows) for rows in hits])[np.argsort(owners, kind="stable")]
        offsets = np.concatenate([[0], np.cumsum(np.bincount(owners, minlength=len(positions)))])
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), pa.array(broken, pa.string()).take(which))


def _plain(arrow: pa.DataType) -> pa.DataType:
    return arrow.value_type if pa.types.is_dictionary(arrow) else arrow
