"""Joining the batches that a reader gives, from all files of a source, into one delivery of text."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from dataraft_core.adapters.batch import MOST_FLAWS, Batch, Expected, Lines, numbered_name
from dataraft_core.definition.types import is_number
from dataraft_core.delivery.convert import ConvertedPiece
from dataraft_core.delivery.delivery import Delivery, Flaw, Origin, Skipped
from dataraft_core.delivery.pieces import Piece, Positions, hold, within
from dataraft_core.delivery.spelling import Notation
from dataraft_core.errors import SourceError, choices
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

_MOST_SKIPPED = 10_000


@dataclass
class Joined:
    expected: Expected
    sparse: bool
    """Whether a record may leave out columns, which are then null."""
    declared_notation: Callable[[str | None], Notation]
    names: list[str] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
    _unused: set[str] = field(default_factory=set)
    """Columns with neither a name nor a value, such as those that a trailing separator makes."""
    _strings: set[str] = field(default_factory=set)
    _numbers: set[str] = field(default_factory=set)
    _texts: set[str] = field(default_factory=set)
    _headers: dict[str, str] = field(default_factory=dict)
    _delimiters: set[str | None] = field(default_factory=set)
    _pieces: list[tuple[Piece, pa.Schema]] = field(default_factory=list)
    _lines: list[tuple[str, Lines]] = field(default_factory=list)
    _skipped: list[Skipped] = field(default_factory=list)

    def add_file(self, batches: Iterable[Batch], scratch: Scratch) -> tuple[Delivery, list[Flaw]]:
        """Take in a file's batches. Returns its own rows, and its flaws for the caller to add."""
        first_piece, first_batch, flaws = len(self._pieces), len(self._lines), list[Flaw]()
        first_skipped = len(self._skipped)
        for batch in batches:
            self._add(batch, scratch)
            flaws += batch.flaws
            if len(self.flaws) + len(flaws) > MOST_FLAWS:
                first = [*self.flaws, *flaws][0]
                raise too_many_flaws(first.file, f"line {first.line} {first.reason}")
        return self._rows(first_piece, first_batch, first_skipped), flaws

    def delivery(self, blobs: tuple[Blob, ...], types: Mapping[str, str]) -> Delivery:
        rows = self._rows(0, 0, 0)
        origin = replace(
            rows.origin,
            blobs=blobs,
            types=dict.fromkeys(self._strings, "string") | dict(types),
            flaws=tuple(self.flaws),
            headers=self._headers,
            sparse=self.sparse,
        )
        return replace(rows, origin=origin)

    def _add(self, batch: Batch, scratch: Scratch) -> None:
        names = [name or numbered_name(number) for number, name in enumerate(batch.table.column_names, 1)]
        table, unnamed = batch.table.rename_columns(names), set(names) - set(batch.table.column_names)
        if not self._lines:
            self.names, self._unused = names, unnamed
        elif names != self.names:
            self._unused |= unnamed - set(self.names)
            if not self.sparse:
                self._refuse_other_columns(batch.place, names)
            self.names += [name for name in names if name not in self.names]
        self._unused -= {name for name in self._unused & set(names) if table[name].null_count < table.num_rows}
        self._strings.update(batch.strings)
        self._numbers.update(batch.numbers)
        self._texts.update(batch.texts)
        self._delimiters.add(batch.delimiter)
        self._headers = dict(zip(names, batch.headers, strict=False)) | self._headers
        room = _MOST_SKIPPED - len(self._skipped)
        # Rules may read a footer, so none of that is left out.
        self._skipped += (line for number, line in enumerate(batch.skipped) if number < room or line.why == "footer")
        if table.num_rows:
            self._pieces.append((hold(table, scratch), table.schema))
        self._lines.append((batch.place, batch.lines))

    def _refuse_other_columns(self, place: str, names: list[str]) -> None:
        """Files may differ only in the contract's optional columns."""
        optional = self.expected.keys() - self.expected.required if self.expected.contract else set()
        differing = (set(names) ^ set(self.names)) - optional - self._unused
        if differing or len(set(names)) < len(names):
            # What stands where the header should be may well be data, so only the contract's names are repeated.
            named = f": {choices(sorted(differing))}" if differing and differing <= self.expected.keys() else ""
            raise SourceError(
                f"{place} does not have the same columns as {self._lines[0][0]}{named}. "
                "A column that only some files have must be optional in a contract. "
                "If they are different tables, name the files to read, as in data.zip/sales*.csv."
            )

    def _rows(self, first_piece: int, first_batch: int, first_skipped: int) -> Delivery:
        schema = pa.schema([(name, pa.string()) for name in self.names if name not in self._unused])
        pieces = [
            piece if set(schema.names) <= set(own.names) else ConvertedPiece(piece, own, schema)
            for piece, own in self._pieces[first_piece:]
        ]
        origin = Origin(
            notation=self.declared_notation(None),
            locate=functools.partial(_locate, self._lines[first_batch:]),
            skipped=tuple(self._skipped[first_skipped:]),
            notations={name: self._notation(name) for name in self.names},
            delimiter=next((mark for mark in ";,\t|" if mark in self._delimiters), None),
            texts={name for name, arrow in self.expected.items() if not is_number(arrow)} | self._strings,
        )
        return Delivery(schema, tuple(pieces), origin)

    def _notation(self, name: str) -> Notation:
        declared = self.declared_notation(name)
        if not declared.decimal and {",", ";"} <= self._delimiters:
            # Files from two kinds of program cannot settle each other's numbers.
            return replace(declared, mixed=True)
        if declared.decimal or name not in self._numbers:
            return declared
        return replace(declared, mixed=True) if name in self._texts else replace(declared, decimal=".")


def too_many_flaws(file: str, example: str) -> SourceError:
    return SourceError(f"Over {MOST_FLAWS:,} lines of {file} are not rows: {example}.")


def _locate(batches: Sequence[tuple[str, Lines]], positions: Positions) -> tuple[list[str], list[int]]:
    """Return the place and the line of the rows at sorted positions."""
    places, found, start = [], [], 0
    for place, lines in batches:
        rows = within(positions, start, len(lines))
        places += [place] * len(rows)
        if isinstance(lines, range):
            found += (lines.start + rows).tolist()
        else:
            found += lines[rows].tolist()
        start += len(lines)
    return places, found
