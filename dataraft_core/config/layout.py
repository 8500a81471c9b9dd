"""Guessing where a file's table is. Only `init` does that, once, and it writes its guess down for a person to see."""

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from dataraft_core.adapters.batch import Expected, numbered_name
from dataraft_core.adapters.cells import filled, holds_values, is_note, is_total, is_value, is_word
from dataraft_core.adapters.csv import Csv
from dataraft_core.adapters.file import File
from dataraft_core.adapters.footer import LOOKED_AT, cells_at, footer_rows, last_rows
from dataraft_core.adapters.header import Record
from dataraft_core.adapters.json_document import Json
from dataraft_core.adapters.tabular import TabularFile
from dataraft_core.api.shorthand import Zip
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.delivery import Delivery, Flaw
from dataraft_core.display.text import counted
from dataraft_core.errors import SourceError, choices
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

_CONTEXT = Context("", "draft")
_MOST_HEADER_LINES = 4


def with_format(source: File) -> File:
    """Return an archive as a source of the format that it holds, and any other source as it is."""
    return source.of_its_format(_CONTEXT) if isinstance(source, Zip) else source


def with_layout(source: File, given: Collection[str]) -> File:
    """Return the source with the options that its first file calls for. Those that were `given` stay."""
    if not isinstance(source, Json | TabularFile):
        return source
    scratch = Scratch()
    blob = source.unpacked(source.snapshots(_CONTEXT, scratch)[:1], _CONTEXT, scratch)[0]
    if isinstance(source, Json):
        return source if source.records else source.replace(records=_only_array(source.arrays(blob)))

    if isinstance(source, Csv) and "comment" not in given and _has_comments(source, blob):
        source = source.replace(comment="#")
    if isinstance(source, Csv) and "delimiter" not in given:
        source = _with_delimiter(source, blob)
        _refuse_fixed_width(source.top_records(blob, Expected()))
    if "header" not in given:
        source = source.replace(**_header_options(source.top_records(blob, Expected()), source.columns))
    if not source.columns:
        source = _with_distinct_names(source, blob)
    rows = source.replace(footer=0).decode((blob,), _CONTEXT, scratch)
    if isinstance(source, Csv) and "quote" not in given and any("quote=None" in f.remedy for f in rows.origin.flaws):
        unquoted = source.replace(quote=None, footer=0).decode((blob,), _CONTEXT, scratch)
        if source.delimiter == "\t" and not unquoted.origin.flaws:
            source, rows = source.replace(quote=None), unquoted
    if "footer" not in given:
        source = source.replace(footer=_footer_lines(rows) or None)
    _refuse_strays(source.decode((blob,), _CONTEXT, scratch) if source.footer else rows, given)
    return source


def _only_array(arrays: Mapping[str, int]) -> str | None:
    if len(arrays) > 1:
        found = [f"{name} ({counted(length, 'record')})" for name, length in arrays.items()]
        raise SourceError(f"The document has several arrays: {choices(found)}. Give --records with the one to read.")
    return next(iter(arrays), "") or None


def _refuse_fixed_width(records: Sequence[Record]) -> None:
    """Raise if no separator was found, and most lines have a gap of several spaces."""
    used = [record.cells for record in records if filled(record.cells)]
    gapped = [cells for cells in used if len(cells) == 1 and "  " in cells[0].strip()]
    if len(gapped) > max(len(used) / 2, 1):
        raise SourceError(
            "The lines have no separator, and may be columns of fixed width. Give --widths, as 10,8,30, "
            "or --delimiter , if they are one column."
        )


def _has_comments(source: Csv, blob: Blob) -> bool:
    """Return whether the file begins with lines of `#`, other than a header that does."""
    used = [record for record in source.top_records(blob, Expected()) if filled(record.cells)]
    marked = list(itertools.takewhile(lambda record: record.cells[0].startswith("#"), used))
    if len(marked) == len(used):
        return len(used) > 50
    return len(marked) > 1 or (len(marked) == 1 and len(marked[0].cells) != len(used[1].cells))


def _with_delimiter(source: Csv, blob: Blob) -> Csv:
    """Choose the delimiter under which most lines have the same several fields, and most of those are whole values."""

    def fit(mark: str) -> tuple[int, int]:
        records = source.replace(delimiter=mark).top_records(blob, Expected())
        widths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
        width, lines = max(widths.items(), key=lambda pair: (pair[0] * pair[1], pair[0]), default=(0, 0))
        return lines, sum(is_value(cell) for record in records if len(record.cells) == width for cell in record.cells)

    # Commas come last, since they stand in numbers and in text more often than the others do.
    marks = {mark: fit(mark) for mark in "\t;|,"}
    best = max(marks, key=marks.__getitem__)
    if not marks[best][0]:
        return source
    return source.replace(delimiter=best)


def _header_options(records: Sequence[Record], columns: Sequence[str]) -> dict[str, Any]:
    """Return `header` and, for a table that has titles but no names, `columns`."""
    used = [record for record in records if filled(record.cells)]
    widths = Counter(len(record.cells) for record in used if len(filled(record.cells)) > 1)
    if not widths:
        return {"header": False if used and is_value(filled(used[0].cells)[0]) else None}
    width = max(widths, key=lambda width: (widths[width] * width, width))
    table = [record for record in used if abs(len(record.cells) - width) <= 1]
    first_row = _first_row(table, width)
    heading = [record for record in table if record.line < first_row.line and _could_name(record)]
    lines = _last_run(heading)
    if len(lines) > 1:
        _refuse_row_in_header([record for record in heading if record.line in lines], first_row)
    if lines:
        return {"header": lines}
    if not any(map(is_value, first_row.cells)):
        return {"header": first_row.line}
    if first_row is used[0]:
        return {"header": False, "columns": columns or _numbered(len(first_row.cells))}
    return {"header": first_row.line - 1, "columns": columns or _numbered(len(first_row.cells))}


def _refuse_row_in_header(header: Sequence[Record], first_row: Record) -> None:
    """Raise if only one word, where a value should be, makes a full line below a full header a part of it."""
    *_, above, last = header
    are_full = min(len(filled(above.cells)), len(filled(last.cells))) >= len(filled(first_row.cells))
    if are_full and sum(map(is_value, first_row.cells)) < 2:
        remedy = f"--header {above.line} if it is, or else --header {above.line},{last.line}"
        raise _unclear(last.line, last.cells, remedy)


def _first_row(table: Sequence[Record], width: int) -> Record:
    """Return the first record that has values where those further down have them. In a table of words, the fullest."""
    body = [record.cells for record in table[len(table) // 2 :] if len(record.cells) == width]
    typed = _value_columns(body)
    usual = sorted(len(filled(cells)) for cells in body)[len(body) // 4] if body else 0
    for record, following in itertools.zip_longest(table, table[1:]):
        cells = [record.cells[n] for n in typed if n < len(record.cells)]
        is_row = any(map(is_value, cells)) and sum(map(is_value, cells)) >= sum(map(is_word, cells))
        is_label = record.cells[0].rstrip().endswith(":") or len(filled(record.cells)) < min(usual, 3)
        if is_row and not is_label and not (following and _names_periods(record.cells, following.cells)):
            return record
    return next(record for record in table if len(filled(record.cells)) >= usual and len(filled(record.cells)) > 1)


def _names_periods(cells: Sequence[str], below: Sequence[str]) -> bool:
    """Return whether a record's values are years or dates in their order, as over a statistic's columns."""
    values = [cell.strip() for cell in cells if is_value(cell)]
    are_years = all(value[:4].isdigit() and 1800 < int(value[:4]) < 2200 and "." not in value[4:5] for value in values)
    in_order = values in (sorted(set(values)), sorted(set(values), reverse=True))
    same_below = (
        [cell[:4].isdigit() and len(cell) == len(values[0]) for cell in below if is_value(cell)] if values else []
    )
    return len(values) > 1 and are_years and in_order and not (values[0][4:5] and all(same_below))


def _could_name(record: Record) -> bool:
    cells = filled(record.cells)
    return len(cells) > 1 and not (cells[0].rstrip().endswith(":") and not cells[1].rstrip().endswith(":"))


def _last_run(heading: Sequence[Record]) -> list[int]:
    """Return the lines of the fullest record above the rows, and of those that touch it and name the same columns."""
    if not heading:
        return []
    fullest = max(reversed(heading[-2 * _MOST_HEADER_LINES :]), key=lambda record: len(filled(record.cells)))
    later = [record for record in heading if record.line > fullest.line]
    run = [fullest, *itertools.takewhile(lambda record: _continues(fullest, record), later)]
    for record in reversed([record for record in heading if record.line < fullest.line]):
        is_title = not any(cell.strip() for cell in record.cells[2:]) and len(record.cells) > 2
        if record.last_line + 1 != run[0].line or is_title or len(run) == _MOST_HEADER_LINES:
            break
        run.insert(0, record)
    return [record.line for record in run]


def _continues(header: Record, record: Record) -> bool:
    """Return whether a record adds to the names above it, and is no heading of the rows below it."""
    only_fills_gaps = not any(a.strip() and b.strip() for a, b in zip(header.cells, record.cells, strict=False))
    if is_value(record.cells[0]):
        return False
    return only_fills_gaps or len(filled(record.cells)) > 2 or not record.cells[0].strip()


def _value_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    columns = enumerate(zip(*rows, strict=True))
    return [number for number, cells in columns if sum(map(is_value, cells)) > sum(map(is_word, cells))]


def _refuse_strays(rows: Delivery, given: Collection[str]) -> None:
    """Raise if the guess leaves names or notes among the first or the last rows: words where the others have values."""
    if rows.rows < 6 or not rows.origin.locate or len(set(rows.schema.names)) < len(rows.schema):
        return
    first = cells_at(rows, np.arange(min(rows.rows, LOOKED_AT)))
    typed = _value_columns(first[len(first) // 2 :])
    stray = None
    if "header" not in given:
        for position, cells in enumerate(first[: len(first) // 2]):
            if sum(is_word(cells[number]) for number in typed) > max(len(typed) / 2, 1):
                stray = position, cells, "--header, with the lines of the names"
    last = last_rows(rows)
    if "footer" not in given and (count := _strays_below(last, typed)):
        stray = stray or (rows.rows - count, last[-count], "--footer, with the number of lines below the table, or 0")
    if stray:
        position, cells, remedy = stray
        raise _unclear(rows.origin.locate(np.array([position]))[1][0], cells, remedy)


def _unclear(line: int, cells: Sequence[str], remedy: str) -> SourceError:
    return SourceError(f"It is not clear whether line {line} is a row: {', '.join(filled(cells))[:80]}. Give {remedy}.")


def _strays_below(last: Sequence[Sequence[str]], typed: Sequence[int]) -> int:
    """Return how many last rows begin with a word where all before them have a value, or are a lone remark."""
    count = len(list(itertools.takewhile(lambda cells: is_word(cells[0]), reversed(last))))
    if 0 < count < len(last) / 2 and holds_values([cells[0] for cells in last[:-count]]):
        return count
    return int(len(typed) > 2 and len(filled(last[-1])) == 1 and is_word(last[-1][0]))


def _with_distinct_names(source: TabularFile, blob: Blob) -> TabularFile:
    """Number the names that a header has more than once."""
    names, seen = [], Counter[str]()
    for number, name in enumerate(next(source.batches(blob, Expected())).table.column_names, 1):
        seen[name.casefold()] += 1
        names.append(
            f"{name} {seen[name.casefold()]}" if name and seen[name.casefold()] > 1 else name or numbered_name(number)
        )
    del seen[""]
    return source.replace(columns=names) if max(seen.values(), default=0) > 1 else source


def _footer_lines(rows: Delivery) -> int:
    """Return how many lines at the end are totals, notes, or lines of another shape that cannot be cut rows."""
    if not rows.rows or not rows.origin.locate or len(set(rows.schema.names)) < len(rows.schema):
        return 0
    count = footer_rows(rows, has_contract=False)
    lines = rows.origin.locate(np.arange(rows.rows - count - 1, rows.rows))[1]
    after = [flaw for flaw in rows.origin.flaws if flaw.line > lines[0] and flaw.is_row]
    if after and not (count and lines[1] < after[0].line) and not _begins_footer(after[0], lines[0], rows):
        return 0
    footer = [*lines[1:], *(line for flaw in after for line in (flaw.line, flaw.line + flaw.text.count("\n")))]
    length = max(footer) - min(footer) + 1 if footer else 0
    # A footer is skipped in every later delivery too, so a wrong guess would lose rows for good.
    last_row, *below = cells_at(rows, np.arange(rows.rows - count - 1, rows.rows))
    for number, cells in enumerate(below):
        is_evident = any(is_total(cell) or is_note(cell) for cell in cells) or lines[1] > lines[0] + 1
        if not is_evident and (number == 0 or len(filled(cells)) >= len(filled(last_row))):
            raise _unclear(lines[number + 1], cells, f"--footer 0 if it is, or else --footer {length}")
    return length


def _begins_footer(flaw: Flaw, last_row: int, rows: Delivery) -> bool:
    cells = filled(flaw.text.replace('"', "").split(rows.origin.delimiter or "\t"))
    if not cells or is_total(cells[0]) or flaw.line > last_row + 1:
        return True
    first_column = rows.take(np.arange(max(rows.rows - 50, 0), rows.rows)).column(0).drop_null().to_pylist()
    is_banner = len(cells) == 1 and (" " in cells[0].strip() or not cells[0][0].isalnum() or cells[0] in ("END", "EOF"))
    return is_word(cells[0]) and (holds_values(first_column) or is_banner)


def _numbered(width: int) -> list[str]:
    return [numbered_name(number) for number in range(1, width + 1)]
