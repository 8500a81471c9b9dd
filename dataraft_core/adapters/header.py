"""A table's header: where `header=` says, where the contract's names are, or else below any plain title."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dataraft_core.adapters.batch import Expected, numbered_name
from dataraft_core.adapters.cells import filled, holds_values, is_value, is_word

SEARCHED_RECORDS = 100
"""A header that is not declared must be among this many records."""


class Record(NamedTuple):
    line: int
    last_line: int
    cells: Sequence[str]


class Doubt(NamedTuple):
    record: Record
    reason: str
    remedy: str


@dataclass(frozen=True)
class Header:
    """The top of a table, down to its `last_line`."""

    names: list[str]
    """Spelled as expected where only letter case or stray spaces differ. A column with no name has an empty one."""
    written: list[str]
    last_line: int
    records: Sequence[Record] = ()
    above: Sequence[Record] = ()
    doubts: list[Doubt] = field(default_factory=list)
    hits: int = 0
    """How many of the expected columns it has."""


def find_header(
    records: Sequence[Record], expected: Expected, declared: tuple[int, ...] | None, columns: Sequence[str]
) -> Header | None:
    """Return the header among a table's first records, or None if they are all empty.

    Args:
        records: The records, empty ones included.
        expected: The columns to look for.
        declared: The header's lines, which are none for a table without one. None if they are not declared.
        columns: Names by position, in place of those in the file.
    """
    used = [record for record in records if filled(record.cells)]
    if declared is not None:
        return _declared(records, used, expected, declared, columns)
    if not used:
        return None
    searched = used[:SEARCHED_RECORDS]
    best, names = searched[0], columns or expected
    if _hits(best.cells, names) < (len(columns) or expected.enough):
        best = max(searched, key=lambda record: _hits(record.cells, names))
    is_named = _hits(best.cells, names) > 0
    if not is_named:
        best = _below_titles(searched)
    above, below = used[: used.index(best)], used[used.index(best) + 1 :]
    header = _header([best], best.cells, expected, columns, above)
    for record in above:
        if _could_be_row(record, header, used, expected):
            remedy = f"Set header={best.line} to skip what stands above it"
            header.doubts.append(Doubt(record, "is a full row, but stands above the header", remedy))
    if columns and not is_named:
        header.doubts.append(Doubt(best, "has none of the names in columns=", _which(best)))
    elif not expected.contract:
        header.doubts.extend(itertools.islice(_doubts(best, below, is_named), 1))
    return header


def _declared(
    records: Sequence[Record], used: list[Record], expected: Expected, lines: tuple[int, ...], columns: Sequence[str]
) -> Header | None:
    last = max(lines, default=0)
    own = [record for record in records if record.line in lines]
    above = [record for record in used if record.line < last and record not in own]
    if columns or not lines:
        width = next((len(record.cells) for record in used if record.line > last), len(columns or expected))
        if not columns and expected.contract and width >= len(expected.contract.columns):
            columns = list(expected.contract.columns)
        names = [*columns, *[""] * (width - len(columns))]
        if not columns:
            names = [numbered_name(number) for number in range(1, width + 1)]
        last = max([last, *(record.last_line for record in own)])
        hits = _hits(names, expected)
        return Header(_spelled(names, expected), names, last, own, above, hits=hits) if names else None
    if len(own) < len(lines) or not any(filled(record.cells) for record in own):
        return None
    by_column = itertools.zip_longest(*(record.cells for record in own), fillvalue="")
    joined = [" ".join(dict.fromkeys(" ".join(cell.split()) for cell in filled(cells))) for cells in by_column]
    return _header(own, own[0].cells if len(own) == 1 else joined, expected, (), above)


def _header(
    own: list[Record], cells: Sequence[str], expected: Expected, columns: Sequence[str], above: list[Record]
) -> Header:
    names = [*columns, *[""] * (len(cells) - len(columns))] if columns else cells
    written = [cell.strip() for cell in names]
    return Header(_spelled(names, expected), written, own[-1].last_line, own, above, hits=_hits(names, expected))


def _below_titles(used: Sequence[Record]) -> Record:
    """Return the first record that could head the table below it."""
    widths = Counter(len(record.cells) for record in used)
    width = max(widths, key=lambda width: (widths[width], width))
    for number, record in enumerate(used):
        cells = filled(record.cells)
        is_lone = len(cells) == 1 and (width >= 3 or (len(record.cells) == width == 2 and not record.cells[1]))
        is_other_width = len(cells) < width and len(record.cells) != width and _is_before_gap(used[number : number + 4])
        is_label = len(cells) == 2 and cells[0].rstrip().endswith(":") and not cells[1].rstrip().endswith(":")
        if not (is_lone or is_other_width or (is_label and width >= 3)):
            return record
    return used[0]


def _is_before_gap(records: Sequence[Record]) -> bool:
    return any(later.line > earlier.last_line + 1 for earlier, later in itertools.pairwise(records))


def _could_be_row(record: Record, header: Header, used: list[Record], expected: Expected) -> bool:
    """Return whether a record above the header is more than a title, and so must not vanish."""
    cells, width = filled(record.cells), len(filled(header.names))
    is_set_apart = _is_before_gap(used[used.index(record) : used.index(header.records[0]) + 1])
    if len(cells) >= width:
        is_label = width == 2 and cells[0].rstrip().endswith(":")
        return not ((width == 1 or is_label) and is_set_apart) and not (is_label and expected.contract)
    if len(record.cells) < width or is_set_apart or cells[0].rstrip().endswith(":"):
        return False
    given = {name for name, cell in zip(header.names, record.cells, strict=False) if cell.strip()}
    if expected.contract and any(name not in given and name in header.names for name in expected.required):
        return False
    return len(cells) > 1 or is_value(cells[0])


def _doubts(header: Record, below: Sequence[Record], is_named: bool) -> Iterator[Doubt]:
    """Yield what speaks against a record being the whole header, where no contract can tell."""
    rows = [record.cells for record in below if len(record.cells) == len(header.cells)]
    columns = list(zip(*rows, strict=True))
    if not is_named:
        repeats = (cell.strip() and cell in column for cell, column in zip(header.cells, columns, strict=False))
        is_label = len(filled(header.cells)) == 2 and filled(header.cells)[0].rstrip().endswith(":")
        if any(map(is_value, header.cells)) or (any(repeats) and list(header.cells) not in map(list, rows)):
            yield Doubt(header, "looks like a row, and not like a header", _which(header))
        elif is_label and rows:
            yield Doubt(header, "looks like a title, and not like a header", "Set header= to the header's line")
    if len(rows) < 2 or rows[0] is not below[0].cells or any(map(is_value, rows[0])):
        return
    heads_values = any(is_word(column[0]) and holds_values(column[1:]) for column in columns)
    names_more = any(
        second.strip() and not first.strip() for first, second in zip(header.cells[1:], rows[0][1:], strict=True)
    )
    if heads_values or names_more:
        remedy = f"Set header=[{header.line}, {below[0].line}] if it is one, or header={header.line} if it is a row"
        yield Doubt(below[0], "looks like a second line of the header", remedy)


def _which(record: Record) -> str:
    return f"Set header=False if the table has none, or header={record.line} if this is it"


def _hits(cells: Sequence[str], names: Collection[str]) -> int:
    return len(set(names).intersection(_spelled(cells, names)))


def _spelled(cells: Sequence[str], expected: Collection[str]) -> list[str]:
    spellings = {_folded(name): name for name in expected}
    if isinstance(expected, Expected) and expected.aliases:
        # Beside the column's own name or another alias, one is left as it is, for the gate to name.
        meant = Counter(expected.aliases.get(_folded(cell), spellings.get(_folded(cell))) for cell in cells)
        spellings |= {alias: name for alias, name in expected.aliases.items() if meant[name] == 1}
    return [spellings.get(_folded(cell), cell.strip()) for cell in cells]


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()
