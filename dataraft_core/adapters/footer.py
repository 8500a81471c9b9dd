"""Noticing a total or a footnote at the end of a table, which must not be published as a row."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.adapters.cells import filled, holds_values, is_bare_total, is_note, is_total, is_value, is_word
from dataraft_core.delivery.convert import convert
from dataraft_core.delivery.delivery import Delivery, Flaw
from dataraft_core.delivery.notation import settle
from dataraft_core.delivery.pieces import Positions

LOOKED_AT = 60
_AFTER_A_TOTAL = 3


def last_rows(rows: Delivery) -> list[list[str]]:
    return cells_at(rows, np.arange(max(rows.rows - LOOKED_AT, 0), rows.rows))


def cells_at(rows: Delivery, positions: Positions) -> list[list[str]]:
    table = rows.take(positions)
    return [[cell or "" for cell in row] for row in zip(*(column.to_pylist() for column in table.columns), strict=True)]


def footer_rows(rows: Delivery, has_contract: bool) -> int:
    """Return how many of a file's last rows look like totals or notes. Under a contract, only the evident ones do."""
    if rows.rows < 2 or len(rows.schema) < 2:
        return 0
    tail, count = last_rows(rows), 0
    while count < len(tail) - 1:
        *before, last = tail[: len(tail) - count]
        position = rows.rows - count - 1
        if not (_is_note(last, before, has_contract) or _is_total(rows, position, last, before, has_contract)):
            break
        count += 1
    count = max(count, _from_a_total(rows, tail))
    return count if has_contract else max(count, _block_of_notes(tail))


def rows_in_footer(rows: Delivery) -> list[Flaw]:
    """Return a flaw if the footer that was skipped begins with one more row, as in a file that was cut short."""
    first = next((line for line in rows.origin.skipped if line.why == "footer"), None)
    if first is None or not rows.rows or not _is_like_a_row(first.cells, last_rows(rows)):
        return []
    if _states_a_figure(first.cells, rows):
        return []
    remedy = (
        "The file may be cut short. If the line is its footer, add a rule that checks it with SELECT c2 FROM footer"
    )
    return [Flaw(first.file, first.line, "is skipped as the footer, but looks like a row", first.text, remedy)]


def _is_like_a_row(cells: Sequence[str], tail: Sequence[Sequence[str]]) -> bool:
    """Return whether a line has values and words where one of the last rows has them. Its end may be missing."""
    if not any(map(is_value, cells)) or any(is_bare_total(cell) or is_note(cell) for cell in cells):
        return False
    is_whole = len(cells) >= len(tail[0])
    if not is_whole and not is_value(cells[0]):
        return False
    compared = len(tail[0]) if is_whole else max(len(cells) - 1, 1)
    return _kinds(cells[:compared]) in [_kinds(row[:compared]) for row in tail]


def _kinds(cells: Sequence[str]) -> list[tuple[bool, bool]]:
    return [(is_value(cell), is_word(cell)) for cell in cells]


def _states_a_figure(cells: Sequence[str], rows: Delivery) -> bool:
    """Return whether a line gives the sum of a column, or, if it is shorter than a row, their number."""
    if len(cells) < len(rows.schema):
        return any(cell.strip().isdecimal() and int(cell) == rows.rows for cell in cells)
    line = pa.table([[cell] for cell in cells[: len(rows.schema)]], schema=rows.schema)
    with_line = replace(rows, pieces=(*rows.pieces, *Delivery.of(line).pieces))
    return rows.rows > 1 and _holds_a_sum(with_line, rows.rows, cells[: len(rows.schema)], 0)


def _block_of_notes(tail: Sequence[Sequence[str]]) -> int:
    """Return how many last rows of a wide table have at most two cells each, from a first that begins as a note."""
    block = list(itertools.takewhile(lambda row: len(filled(row)) <= 2, reversed(tail)))
    if 0 < len(block) < len(tail) and len(tail[0]) > 3 and any(map(is_note, filled(block[-1])[:1])):
        return len(block)
    return 0


def _is_note(row: Sequence[str], before: Sequence[Sequence[str]], has_contract: bool) -> bool:
    cells = filled(row)
    if not cells or len(cells) > 2 or (len(cells) == 2 and not cells[0].rstrip().endswith(":")):
        return False
    if is_note(cells[0]):
        return True
    fuller = [other for other in before if len(filled(other)) > len(cells)]
    if has_contract or len(fuller) <= len(before) / 2:
        return False
    column = [other[row.index(cells[0])] for other in fuller]
    longest = max(len(cell.split()) for cell in column)
    is_prose = len(cells[0].split()) > max(longest, 2) or cells[0].rstrip().endswith(":")
    return is_prose or (is_word(cells[0]) and holds_values(column)) or (len(row) > 3 and fuller[-1] is not before[-1])


def _is_total(rows: Delivery, position: int, row: Sequence[str], before: Sequence[Sequence[str]], strict: bool) -> bool:
    """Return whether a row is a total. A name that only begins like one needs a sum, or a shape of its own."""
    label = next((number for number, cell in enumerate(row) if is_word(cell)), None)
    if label is None:
        return not strict and not row[0] and position > 2 and _holds_a_sum(rows, position, row, 0)
    if not is_total(row[label]):
        return False
    is_first = not filled(row[:label])
    if (is_first and is_bare_total(row[label])) or _holds_a_sum(rows, position, row, label):
        return True
    columns = list(zip(*before, strict=True))
    has_gaps = any(not cell.strip() and all(column) for cell, column in zip(row, columns, strict=True))
    return not strict and (has_gaps or holds_values(columns[label]))


def _from_a_total(rows: Delivery, tail: Sequence[Sequence[str]]) -> int:
    """Return how many last rows there are from a total that adds up, if only a few follow it, such as an average."""
    for count in range(2, min(len(tail) - 1, _AFTER_A_TOTAL + 2)):
        label = "".join(filled(tail[-count])[:1])
        if is_bare_total(label) and "sub" not in label.lower():
            return count if _holds_a_sum(rows, rows.rows - count, tail[-count], 0) else 0
    return 0


def _holds_a_sum(rows: Delivery, position: int, row: Sequence[str], start: int) -> bool:
    """Return whether a cell of the row at a position, from the column `start` on, is the sum of all those above it."""
    cells = list(zip(rows.schema.names, row, strict=True))[start:]
    targets = {name: pa.float64() for name, cell in cells if is_value(cell)}
    for name, notation in settle(rows, targets).items():
        values = convert(rows.collect([name])[name], pa.float64(), notation)[0]
        total, stated = pc.sum(values[:position]).as_py(), values[position].as_py()
        if total and stated and math.isclose(total, stated, rel_tol=1e-4):
            return True
    return False
